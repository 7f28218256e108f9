/* Looking up rows of a quantised embedding table. */
#pragma once

#include "tensor.h"

/* Writes the mean of the rows. False, with `bad_id` set, if one lies outside the table. */
bool embedding_mean(const Tensor *table, const float *scales, const int64_t *ids, size_t count, float *out,
                    int64_t *bad_id);
