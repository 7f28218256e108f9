/* Decoding a baseline JPEG scan straight to small planes.
 *
 * At a reduced size nearly all of libjpeg's time goes on reading, one by one, coefficients that are then thrown away.
 * This decoder reads the few that the smaller block can show and steps over the rest, several to a look-up. It takes
 * only sound scans of the common kind; libjpeg decodes all others, and names their faults. */
#pragma once

#include "fit.h"
#include "huffman.h"

enum { REDUCED_COMPONENTS = 3, REDUCED_SIDE = 4, MCU_BLOCKS = 10 };

typedef struct {
    int blocks[2];         /* in an MCU, across and down */
    int side[2];           /* of a decoded block: 1, 2 or 4 */
    const uint16_t *quant; /* 64 steps, row by row */
    HuffmanSpec dc, ac;
    uint8_t *out; /* whole MCU rows, from the first wanted one; NULL if the component is not wanted */
    size_t stride;
} Component;

typedef struct {
    const uint8_t *data;
    size_t size;
    int mcus_across;
    Span wanted[2]; /* in MCUs */
    int restart_interval;
    int count;
    Component components[REDUCED_COMPONENTS];
} Scan;

/* False if the scan is in any way unsound, or memory ran out. */
bool decode_reduced(const Scan *scan);
