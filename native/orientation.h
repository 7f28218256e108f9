/* EXIF orientations, 1 to 8: a stored picture is made upright by transposing it, then mirroring it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

static inline bool is_transposed(int orientation) { return orientation >= 5; }

/* Whether an upright axis runs against the stored one. */
static inline bool is_mirrored(int orientation, int axis)
{
    if (axis == 0)
        return orientation == 2 || orientation == 3 || orientation == 6 || orientation == 7;
    return orientation == 3 || orientation == 4 || orientation == 7 || orientation == 8;
}

/* The orientation in the body of an APP1 segment, or 0 if it has none that can be read. */
int exif_orientation(const uint8_t *segment, size_t size);
