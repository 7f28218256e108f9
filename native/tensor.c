#include "tensor.h"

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
