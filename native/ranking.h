/* The best results so far, in this thread's scratch memory. */
#pragma once

#include "tensor.h"

typedef struct {
    float score;
    int32_t row, label;
} Found;

typedef struct {
    Found *found;
    size_t count, room;
    size_t cap;  /* 0 for none */
    float floor; /* nothing below this can still be among the best */
} Ranking;

static inline Ranking new_ranking(size_t cap, float threshold) { return (Ranking){.cap = cap, .floor = threshold}; }

/* False when out of memory. */
bool ranking_add(Ranking *ranking, Found found);

/* Sorts by score, then row, then label, and applies the cap. */
void ranking_settle(Ranking *ranking);

bool top_k(const Tensor *scores, Allowed allowed, Ranking *ranking);
