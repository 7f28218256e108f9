#include "ranking.h"

#include <stdlib.h>

#include "scratch.h"
#include "vectors.h"

static int better_first(const void *left, const void *right)
{
    const Found *a = left, *b = right;
    if (a->score != b->score)
        return a->score > b->score ? -1 : 1;
    return a->row != b->row ? a->row - b->row : a->label - b->label;
}

void ranking_settle(Ranking *ranking)
{
    if (ranking->count > 1)
        qsort(ranking->found, ranking->count, sizeof(Found), better_first);
    if (ranking->cap && ranking->count >= ranking->cap) {
        ranking->count = ranking->cap;
        ranking->floor = ranking->found[ranking->cap - 1].score;
    }
}

bool ranking_add(Ranking *ranking, Found found)
{
    if (ranking->count == ranking->room) {
        ranking->room = GREATER(2 * ranking->room, 64);
        ranking->found = scratch(SCRATCH_FOUND, ranking->room * sizeof(Found));
        if (!ranking->found)
            return false;
    }
    ranking->found[ranking->count++] = found;
    if (ranking->count == 2 * ranking->cap)
        ranking_settle(ranking);
    return true;
}

bool top_k(const Tensor *scores, Allowed allowed, Ranking *ranking)
{
    for (size_t i = 0; i < scores->count; i++) {
        float score = real_at(scores, i);
        /* A tie with the floor loses to the earlier class, and most of a quantised output is one tie at 0. */
        bool full = ranking->cap && ranking->count >= ranking->cap;
        if ((full ? score > ranking->floor : score >= ranking->floor) && is_allowed(allowed, i) &&
            !ranking_add(ranking, (Found){score, 0, (int32_t)i}))
            return false;
    }
    ranking_settle(ranking);
    return true;
}
