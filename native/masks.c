#include "masks.h"

#include <math.h>
#include <string.h>

#include "vectors.h"

enum { GROUP = 8 };

/* Takes several pixels a class at a time, so that the comparisons go side by side and never branch. */
INLINE void argmax_floats(const float *scores, size_t classes, int pixels, uint8_t *mask)
{
    float most[GROUP];
    int32_t best[GROUP] = {0};
    for (int i = 0; i < pixels; i++)
        most[i] = -INFINITY;
    for (size_t label = 0; label < classes; label++) {
#pragma GCC unroll 1
        for (int i = 0; i < pixels; i++) {
            float score = scores[i * classes + label];
            int32_t wins = -(score > most[i]);
            best[i] = (wins & (int32_t)label) | (~wins & best[i]);
            most[i] = GREATER(score, most[i]);
        }
    }
    for (int i = 0; i < pixels; i++)
        mask[i] = best[i];
}

INLINE uint8_t argmax_bytes(const uint8_t *scores, int classes, uint8_t flip)
{
    uint16_t most = 0; /* the score, then the complement of its class, so that ties go to the lower */
    for (int label = 0; label < classes; label++) {
        uint16_t key = (scores[label] ^ flip) << 8 | (255 - label);
        most = GREATER(most, key);
    }
    return ~most;
}

INLINE void argmax_body(const Tensor *scores, float threshold, uint8_t *mask)
{
    size_t pixels = scores->rows, classes = scores->columns, i = 0;
    if (classes == 1) {
        mark_reaching(scores, 0, pixels, threshold_for(scores, threshold), memset(mask, 0, pixels));
    } else if (scores->type == TYPE_FLOAT32) {
        for (; i + GROUP <= pixels; i += GROUP)
            argmax_floats((const float *)scores->data + i * classes, classes, GROUP, mask + i);
        for (; i < pixels; i++)
            argmax_floats((const float *)scores->data + i * classes, classes, 1, mask + i);
    } else {
        uint8_t flip = scores->type == TYPE_INT8 ? 0x80 : 0;
        for (; i < pixels; i++)
            mask[i] = argmax_bytes((const uint8_t *)scores->data + i * classes, classes, flip);
    }
}
VECTORISED(void, argmax, (const Tensor *scores, float threshold, uint8_t *mask), (scores, threshold, mask))

void measure_segments(const uint8_t *mask, size_t width, size_t height, Segment segments[256])
{
    for (int label = 0; label < 256; label++)
        segments[label] = (Segment){.left = width, .top = height};
    for (size_t y = 0; y < height; y++, mask += width) {
        for (size_t start = 0, end = 0; start < width; start = end) {
            uint8_t label = mask[end++];
            while (end < width && mask[end] == label)
                end++;
            Segment *segment = &segments[label];
            segment->pixels += end - start;
            segment->left = LESSER(segment->left, start);
            segment->right = GREATER(segment->right, end);
            segment->top = LESSER(segment->top, y);
            segment->bottom = y + 1;
        }
    }
}
