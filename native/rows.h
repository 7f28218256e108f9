/* The loops over one row that a fit is made of. All are in fixed point. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum {
    DOWN_ONE = 1 << 8,    /* the whole weight, between two rows */
    ACROSS_ONE = 1 << 14, /* and between two columns */
    MATRIX_ONE = 1 << 14,
    PAIR = 8,       /* bytes that hold two pixels of red, green and blue, and two more */
    ROW_MARGIN = 6, /* samples that `blend_across` may read beyond the last that it mixes */
};

typedef struct {
    int black, luma, red_cr, green_cb, green_cr, blue_cb;
} Matrix;

/* Mixes two rows, giving `weight` to the lower. Results are levels times 128, so they fit a signed 16-bit lane. */
void blend_down(const uint8_t *upper, const uint8_t *lower, int weight, int count, int16_t *out);

/* The same for the PAIR bytes at each of `count` places, whose results follow one another. */
void blend_picked(const uint8_t *upper, const uint8_t *lower, int weight, const int32_t *places, int count,
                  int16_t *out);

/* out[i] mixes row[at[i]] and row[at[i] + step] by weights[2i] and weights[2i + 1]. `at` never falls. */
void blend_across(const int16_t *row, int step, const int32_t *at, const int16_t *weights, int count, uint8_t *out);

/* These convert in place. */
void ycc_to_rgb(uint8_t *y, uint8_t *cb, uint8_t *cr, int count, Matrix matrix);
void expand_luma(uint8_t *y, int count, Matrix matrix);
void rgb_to_luma(uint8_t *red, const uint8_t *green, const uint8_t *blue, int count);
void apply_black(uint8_t *ink, const uint8_t *black, int count, uint8_t flip);

/* Packs three rows into one, flipping the bits of `flip` in each byte. */
void interleave(const uint8_t *red, const uint8_t *green, const uint8_t *blue, int count, uint8_t flip, uint8_t *out);

/* The same with a fourth byte, of 255, and no flip. */
void interleave_opaque(const uint8_t *red, const uint8_t *green, const uint8_t *blue, int count, uint8_t *out);
