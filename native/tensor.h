/* Reading a model's output where it lies. Thresholds are turned into stored values, so little is dequantised. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef enum { TYPE_UINT8, TYPE_INT8, TYPE_FLOAT32, TYPE_INT64 } Type;

typedef struct {
    const void *data;
    Type type;
    size_t count, rows, columns; /* `columns` is the last axis, and `rows` all the others */
    float scale;                 /* above 0 */
    int zero_point;
} Tensor;

typedef struct {
    float real;
    int byte; /* the least byte that reaches it, with int8 shifted to 0..255; 256 if none does */
} Threshold;

/* One byte a class; a NULL `flags` allows all. */
typedef struct {
    const uint8_t *flags;
    size_t count;
} Allowed;

static inline bool is_allowed(Allowed allowed, size_t label)
{
    return !allowed.flags || (label < allowed.count && allowed.flags[label]);
}

static inline float real_at(const Tensor *tensor, size_t i)
{
    if (tensor->type == TYPE_FLOAT32)
        return ((const float *)tensor->data)[i];
    int stored = tensor->type == TYPE_INT8 ? ((const int8_t *)tensor->data)[i] : ((const uint8_t *)tensor->data)[i];
    return (float)(stored - tensor->zero_point) * tensor->scale;
}

Threshold threshold_for(const Tensor *tensor, float real);

/* Whether any of `count` values from `start` reaches the threshold. */
bool any_reaches(const Tensor *tensor, size_t start, size_t count, Threshold threshold);

/* Sets marks[i] where value `start + i` reaches the threshold, and leaves the other marks alone. */
void mark_reaching(const Tensor *tensor, size_t start, size_t count, Threshold threshold, uint8_t *marks);

/* Writes a mark for each candidate: whether a class from `first` on reaches the threshold. A candidate is a row of
 * `scores`, or a column if `channels_first`. */
void mark_candidates(const Tensor *scores, bool channels_first, size_t first, Threshold threshold, uint8_t *marks);

/* From one map to another of the same type and channels. A `planar` map has a plane for each channel. */
void copy_cell(const Tensor *source, size_t cell, const Tensor *target, size_t slot, size_t channels, bool planar);
