#include "tensor.h"

#include <string.h>

#include "vectors.h"

Threshold threshold_for(const Tensor *tensor, float real)
{
    int lowest = tensor->type == TYPE_INT8 ? -128 : 0, byte = 0;
    while (tensor->type != TYPE_FLOAT32 && byte < 256 &&
           !((float)(lowest + byte - tensor->zero_point) * tensor->scale >= real))
        byte++;
    return (Threshold){real, byte};
}

INLINE bool any_reaches_body(const Tensor *tensor, size_t start, size_t count, Threshold threshold)
{
    if (tensor->type == TYPE_FLOAT32) {
        const float *values = (const float *)tensor->data + start;
        int any = 0;
        for (size_t i = 0; i < count; i++)
            any |= values[i] >= threshold.real ? -1 : 0;
        return any;
    }
    const uint8_t *bytes = (const uint8_t *)tensor->data + start;
    uint8_t flip = tensor->type == TYPE_INT8 ? 0x80 : 0, most = 0;
    for (size_t i = 0; i < count; i++) {
        uint8_t byte = bytes[i] ^ flip;
        most = GREATER(most, byte);
    }
    return most >= threshold.byte;
}
VECTORISED(bool, any_reaches, (const Tensor *tensor, size_t start, size_t count, Threshold threshold),
           (tensor, start, count, threshold))

INLINE void mark_reaching_body(const Tensor *tensor, size_t start, size_t count, Threshold threshold,
                               uint8_t *restrict marks)
{
    if (tensor->type == TYPE_FLOAT32) {
        const float *values = (const float *)tensor->data + start;
        for (size_t i = 0; i < count; i++)
            marks[i] |= values[i] >= threshold.real;
    } else if (threshold.byte < 256) {
        const uint8_t *bytes = (const uint8_t *)tensor->data + start;
        uint8_t flip = tensor->type == TYPE_INT8 ? 0x80 : 0, least = threshold.byte;
        for (size_t i = 0; i < count; i++)
            marks[i] |= (uint8_t)(bytes[i] ^ flip) >= least;
    }
}
VECTORISED(void, mark_reaching, (const Tensor *tensor, size_t start, size_t count, Threshold threshold, uint8_t *marks),
           (tensor, start, count, threshold, marks))

void mark_candidates(const Tensor *scores, bool channels_first, size_t first, Threshold threshold, uint8_t *marks)
{
    enum { GROUP = 16 }; /* rows; most groups hold nothing, and one long run vectorises far better than short ones */
    size_t rows = scores->rows, columns = scores->columns;
    memset(marks, 0, channels_first ? columns : rows);
    for (size_t label = first; channels_first && label < rows; label++)
        mark_reaching(scores, label * columns, columns, threshold, marks);
    for (size_t group = 0; !channels_first && group < rows; group += GROUP) {
        size_t end = LESSER(group + GROUP, rows);
        if (!any_reaches(scores, group * columns, (end - group) * columns, threshold))
            continue;
        for (size_t row = group; row < end; row++)
            marks[row] = any_reaches(scores, row * columns + first, columns - first, threshold);
    }
}

void copy_cell(const Tensor *source, size_t cell, const Tensor *target, size_t slot, size_t channels, bool planar)
{
    size_t item = source->type == TYPE_FLOAT32 ? sizeof(float) : 1;
    size_t planes = planar ? channels : 1, run = planar ? item : channels * item;
    size_t from = source->count / planes * item, to = target->count / planes * item;
    for (size_t plane = 0; plane < planes; plane++)
        memmove((char *)target->data + plane * to + slot * run, (char *)source->data + plane * from + cell * run, run);
}
