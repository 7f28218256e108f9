/* Comparing each kept box with all the others is quadratic. So the boxes go into one k-d tree, shared by all classes,
 * which is also a tournament: each node knows the best live score beneath it. The root names the next box to keep, and
 * one walk then suppresses its neighbours and mends the tournament, passing by every node that is dead or cannot
 * overlap it enough. Soft suppression must still visit each pair of live boxes that overlap at all. */
#include "nms.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "scratch.h"
#include "vectors.h"

enum { LANES = 32 };

/* Scores are held as keys: integers in the same order, which compilers can vectorise a maximum of. */
#define DEAD INT32_MIN
#define MAX_DECAY 87.0f /* past which a score is 0 */

typedef struct {
    float left[LANES], top[LANES], right[LANES], bottom[LANES], area[LANES];
    int32_t key[LANES];
    int32_t candidate[LANES]; /* -1 in unused lanes */
} Leaf;

/* A node over the leaves [low, high) is followed by its left subtree, then its right. */
typedef struct {
    int64_t best; /* the key, then the complement of the candidate, so that ties go to the earlier */
    float box[4], least_area;
} Node;

typedef struct {
    Node *nodes;
    Leaf *leaves;
    int32_t *order; /* the candidate in each lane, while building */
    int32_t *leaf_of;
    const Candidate *candidates;
    size_t count;
    uint32_t random;
} Tree;

typedef struct {
    float box[4], area;
    int32_t candidate, leaf;
    float iou, sigma, threshold;
} Keeper;

INLINE int32_t key_of(float score)
{
    int32_t bits;
    score += 0.0f; /* -0 becomes 0 */
    memcpy(&bits, &score, 4);
    return bits ^ ((bits >> 31) & INT32_MAX);
}

INLINE float score_of(int32_t key)
{
    float score;
    key ^= (key >> 31) & INT32_MAX;
    memcpy(&score, &key, 4);
    return score;
}

INLINE float area_of(float left, float top, float right, float bottom)
{
    float width = right - left, height = bottom - top;
    return GREATER(width, 0.0f) * GREATER(height, 0.0f);
}

INLINE float shared_area(const float box[4], float left, float top, float right, float bottom)
{
    return area_of(GREATER(box[0], left), GREATER(box[1], top), LESSER(box[2], right), LESSER(box[3], bottom));
}

/* `when ? yes : no`, written so that the compiler cannot make a branch of it and give up vectorising. */
INLINE int32_t choose(bool when, int32_t yes, int32_t no) { return (-when & yes) | (~-when & no); }

/* exp(-x) for x from 0 to MAX_DECAY, to a float's precision; libm's cannot be vectorised, and differs between CPUs. */
INLINE float decay(float x)
{
    int32_t halvings = (int32_t)(x * 1.44269504f + 0.5f);
    float r = (float)halvings * 0.693359375f - x - (float)halvings * 2.12194440e-4f;
    float tail = 1 / 24.0f + r * (1 / 120.0f + r * (1 / 720.0f));
    return (1 + r * (1 + r * (1 / 2.0f + r * (1 / 6.0f + r * tail)))) * score_of((127 - halvings) << 23);
}

INLINE int64_t best_in(const Leaf *leaf)
{
    int32_t most = DEAD, first = INT32_MAX;
    for (int i = 0; i < LANES; i++)
        most = GREATER(most, leaf->key[i]);
    for (int i = 0; i < LANES; i++) {
        int32_t candidate = (leaf->candidate[i] | -(leaf->key[i] != most)) & INT32_MAX;
        first = LESSER(first, candidate);
    }
    return (int64_t)most * ((int64_t)1 << 32) + (uint32_t)~first;
}

INLINE float iou_with(const Keeper *keeper, const Leaf *leaf, int i)
{
    float shared = shared_area(keeper->box, leaf->left[i], leaf->top[i], leaf->right[i], leaf->bottom[i]);
    float iou = shared / (keeper->area + leaf->area[i] - shared);
    return GREATER(iou, 0.0f); /* and not NaN, as between two empty boxes */
}

INLINE int64_t suppress_leaf_body(Leaf *restrict leaf, const Keeper *restrict keeper)
{
    if (keeper->sigma > 0) {
        float exponents[LANES];
        for (int i = 0; i < LANES; i++) {
            float iou = iou_with(keeper, leaf, i), exponent = iou * iou / keeper->sigma;
            exponents[i] = exponent < MAX_DECAY ? exponent : MAX_DECAY;
        }
        int32_t least = key_of(keeper->threshold);
        for (int i = 0; i < LANES; i++) {
            int32_t key = leaf->key[i], decayed = key_of(score_of(choose(key > 0, key, 0)) * decay(exponents[i]));
            decayed = choose((decayed >= key_of(FLT_MIN)) & (exponents[i] < MAX_DECAY), decayed, 0);
            key = choose((key > 0) & (exponents[i] > 0), decayed, key);
            leaf->key[i] = choose((key < least) | (leaf->candidate[i] == keeper->candidate), DEAD, key);
        }
    } else {
        for (int i = 0; i < LANES; i++) {
            bool goes = (iou_with(keeper, leaf, i) > keeper->iou) | (leaf->candidate[i] == keeper->candidate);
            leaf->key[i] = goes ? DEAD : leaf->key[i];
        }
    }
    return best_in(leaf);
}
VECTORISED(int64_t, suppress_leaf, (Leaf *leaf, const Keeper *keeper), (leaf, keeper))

INLINE bool may_change(const Node *node, const Keeper *keeper)
{
    float shared = shared_area(keeper->box, node->box[0], node->box[1], node->box[2], node->box[3]);
    int32_t key = (int32_t)(node->best >> 32);
    if (keeper->sigma > 0)
        return (key > 0) & (shared > 0);
    float spare = node->least_area - shared, least_union = keeper->area + GREATER(spare, 0.0f);
    return (key != DEAD) & (keeper->iou < 1) & (shared * 1.0001f > keeper->iou * least_union); /* room for rounding */
}

static void suppress_around(Leaf *leaves, Node *node, int low, int high, const Keeper *keeper)
{
    if (high - low == 1) {
        node->best = suppress_leaf(&leaves[low], keeper);
        return;
    }
    int middle = (low + high) / 2;
    Node *left = node + 1, *right = node + 2 * (middle - low);
    if (((keeper->leaf >= low) & (keeper->leaf < middle)) | may_change(left, keeper))
        suppress_around(leaves, left, low, middle, keeper);
    if (((keeper->leaf >= middle) & (keeper->leaf < high)) | may_change(right, keeper))
        suppress_around(leaves, right, middle, high, keeper);
    node->best = GREATER(left->best, right->best);
}

static int64_t hold_tournament(const Leaf *leaves, Node *node, int low, int high)
{
    if (high - low == 1)
        return node->best = best_in(&leaves[low]);
    int middle = (low + high) / 2;
    int64_t left = hold_tournament(leaves, node + 1, low, middle);
    int64_t right = hold_tournament(leaves, node + 2 * (middle - low), middle, high);
    return node->best = GREATER(left, right);
}

/* Reorders [first, last] so that nothing before `middle` has a greater `edge` than anything after it. */
static void split(Tree *tree, ptrdiff_t first, ptrdiff_t last, ptrdiff_t middle, int edge)
{
    int32_t *order = tree->order;
    while (first < last) {
        tree->random = tree->random * 1664525u + 1013904223u;
        float pivot = tree->candidates[order[first + (tree->random >> 4) % (last - first + 1)]].box[edge];
        ptrdiff_t i = first, j = last;
        while (i <= j) {
            while (tree->candidates[order[i]].box[edge] < pivot)
                i++;
            while (tree->candidates[order[j]].box[edge] > pivot)
                j--;
            if (i <= j) {
                int32_t held = order[i];
                order[i++] = order[j];
                order[j--] = held;
            }
        }
        if (middle > j && middle < i)
            return;
        if (middle <= j)
            last = j;
        else
            first = i;
    }
}

static void fill_leaf(Tree *tree, int number, size_t first, size_t end)
{
    Leaf *leaf = memset(&tree->leaves[number], 0, sizeof(Leaf));
    memset(leaf->candidate, 0xff, sizeof leaf->candidate);
    for (size_t i = 0; i < end - first; i++) {
        int32_t candidate = leaf->candidate[i] = tree->order[first + i];
        const float *box = tree->candidates[candidate].box;
        leaf->left[i] = box[0], leaf->top[i] = box[1], leaf->right[i] = box[2], leaf->bottom[i] = box[3];
        leaf->area[i] = area_of(box[0], box[1], box[2], box[3]);
        tree->leaf_of[candidate] = number;
    }
}

static void build(Tree *tree, Node *node, int low, int high)
{
    size_t first = (size_t)low * LANES, end = LESSER((size_t)high * LANES, tree->count);
    float least[4] = {FLT_MAX, FLT_MAX, FLT_MAX, FLT_MAX}, most[4] = {-FLT_MAX, -FLT_MAX, -FLT_MAX, -FLT_MAX};
    float least_area = FLT_MAX;
    for (size_t i = first; i < end; i++) {
        const float *box = tree->candidates[tree->order[i]].box;
        for (int edge = 0; edge < 4; edge++) {
            least[edge] = LESSER(least[edge], box[edge]);
            most[edge] = GREATER(most[edge], box[edge]);
        }
        least_area = LESSER(least_area, area_of(box[0], box[1], box[2], box[3]));
    }
    *node = (Node){.box = {least[0], least[1], most[2], most[3]}, .least_area = least_area};
    if (high - low == 1) {
        fill_leaf(tree, low, first, end);
        return;
    }
    int widest = 0, middle = (low + high) / 2;
    for (int edge = 1; edge < 4; edge++)
        widest = most[edge] - least[edge] > most[widest] - least[widest] ? edge : widest;
    split(tree, first, end - 1, (ptrdiff_t)middle * LANES, widest);
    build(tree, node + 1, low, middle);
    build(tree, node + 2 * (middle - low), middle, high);
}

/* Gives each box its score in one class. Returns whether any reaches `floor`. */
static bool enter_class(Tree *tree, int leaves, size_t label, size_t classes, const float *scores, float floor)
{
    bool any = false;
    for (Leaf *leaf = tree->leaves; leaf < tree->leaves + leaves; leaf++) {
        for (int i = 0; i < LANES; i++) {
            float score = NAN;
            if (leaf->candidate[i] >= 0) {
                const Candidate *candidate = &tree->candidates[leaf->candidate[i]];
                if (scores)
                    score = scores[candidate->row * classes + label];
                else if ((size_t)candidate->label == label)
                    score = candidate->score;
            }
            leaf->key[i] = score >= floor ? key_of(score) : DEAD;
            any |= score >= floor;
        }
    }
    return any;
}

static bool keep_class(Tree *tree, int leaves, int32_t label, const Selection *selection, Ranking *ranking)
{
    hold_tournament(tree->leaves, tree->nodes, 0, leaves);
    for (size_t kept = 0;;) {
        int32_t key = (int32_t)(tree->nodes->best >> 32), candidate = ~(int32_t)tree->nodes->best;
        if (key == DEAD || score_of(key) < ranking->floor)
            return true;
        if (!ranking_add(ranking, (Found){score_of(key), candidate, label}))
            return false;
        const float *box = tree->candidates[candidate].box;
        Keeper keeper = {
            .box = {box[0], box[1], box[2], box[3]},
            .area = area_of(box[0], box[1], box[2], box[3]),
            .candidate = candidate,
            .leaf = tree->leaf_of[candidate],
            .iou = selection->iou,
            .sigma = selection->sigma,
            .threshold = ranking->floor,
        };
        suppress_around(tree->leaves, tree->nodes, 0, leaves, &keeper);
        /* Later boxes of this class lose even a tie with these, which the floor alone would let through. */
        if (++kept == ranking->cap)
            return true;
    }
}

bool suppress(Detections *detections, size_t classes, const float *scores, const Selection *selection)
{
    Ranking *ranking = &detections->ranking;
    *ranking = new_ranking(selection->max_results, selection->threshold);
    size_t count = detections->count, leaves = (count + LANES - 1) / LANES;
    if (!count)
        return true;
    char *block = scratch(SCRATCH_TREE, leaves * (2 * sizeof(Node) + sizeof(Leaf)) + 2 * count * sizeof(int32_t));
    if (!block)
        return false;
    Tree tree = {.candidates = detections->candidates, .count = count};
    tree.nodes = carve(&block, 2 * leaves * sizeof(Node));
    tree.leaves = carve(&block, leaves * sizeof(Leaf));
    tree.order = carve(&block, count * sizeof(int32_t));
    tree.leaf_of = carve(&block, count * sizeof(int32_t));
    for (size_t i = 0; i < count; i++)
        tree.order[i] = (int32_t)i;
    build(&tree, tree.nodes, 0, leaves);

    for (size_t label = 0; label < classes; label++) {
        if (is_allowed(selection->allowed, label) &&
            enter_class(&tree, leaves, label, classes, scores, ranking->floor) &&
            !keep_class(&tree, leaves, label, selection, ranking))
            return false;
    }
    ranking_settle(ranking);
    return true;
}
