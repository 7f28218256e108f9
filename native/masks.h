/* Segmentation: from scores to a mask of class numbers, and from a mask to its segments. */
#pragma once

#include "tensor.h"

typedef struct {
    size_t pixels, left, top, right, bottom;
} Segment;

/* `scores` has a row for each pixel, and 1 to 256 columns. */
void argmax(const Tensor *scores, float threshold, uint8_t *mask);

void measure_segments(const uint8_t *mask, size_t width, size_t height, Segment segments[256]);
