/* Class-by-class non-maximum suppression, hard or Gaussian. */
#pragma once

#include "ranking.h"

typedef struct {
    float threshold, iou, sigma;
    size_t max_results;
    Allowed allowed;
} Selection;

typedef struct {
    float box[4]; /* finite corners */
    int32_t row;  /* in the tensor; candidates come in its order */
    int32_t label;
    float score;
} Candidate;

/* A found `row` is a position in `candidates`. */
typedef struct {
    Candidate *candidates;
    size_t count;
    Ranking ranking;
} Detections;

/* Fills the ranking. With float32 `scores`, each candidate competes in every class by its row there; with NULL, in its
 * own label alone. False when out of memory. */
bool suppress(Detections *detections, size_t classes, const float *scores, const Selection *selection);
