#include "embedding.h"

#include "vectors.h"

enum { COLUMNS = 256 }; /* summed at a time, as doubles so that a long list loses no precision */

bool embedding_mean(const Tensor *table, const float *scales, const int64_t *ids, size_t count, float *out,
                    int64_t *bad_id)
{
    for (size_t first = 0; first < table->columns; first += COLUMNS) {
        size_t width = LESSER(table->columns - first, COLUMNS);
        double sums[COLUMNS] = {0};
        for (size_t n = 0; n < count; n++) {
            int64_t id = ids[n];
            if ((uint64_t)id >= table->rows) {
                *bad_id = id;
                return false;
            }
            const uint8_t *row = (const uint8_t *)table->data + id * table->columns + first;
            for (size_t i = 0; i < width; i++)
                sums[i] += (row[i] - 128) * (double)scales[id];
        }
        for (size_t i = 0; i < width; i++)
            out[first + i] = (float)(sums[i] / count);
    }
    return true;
}
