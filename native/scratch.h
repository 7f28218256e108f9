/* Working memory that each thread keeps from one request to the next, and frees when it ends. */
#pragma once

#include <stddef.h>

typedef enum {
    SCRATCH_PLANES,
    SCRATCH_STREAM,
    SCRATCH_HUFFMAN,
    SCRATCH_ROWS,
    SCRATCH_CANDIDATES,
    SCRATCH_TREE,
    SCRATCH_FOUND,
    SCRATCH_USES
} ScratchUse;

/* At least `size` bytes, or NULL. Growing keeps the contents; a first allocation is zeroed. */
void *scratch(ScratchUse use, size_t size);

/* Ends a request: gives back whatever an unusually large one took. */
void scratch_trim(void);

/* Cuts the next `size` bytes off a block. Sizes are asked for widest type first, which keeps them aligned. */
static inline void *carve(char **block, size_t size)
{
    void *piece = *block;
    *block += size;
    return piece;
}
