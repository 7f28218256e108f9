/* Reading a JPEG's Huffman-coded blocks, several coefficients to a look-up. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "vectors.h"

enum {
    PEEK_BITS = 10, /* with more, little is gained, and a file with tables of its own takes longer to start */
    BLOCK_COEFFICIENTS = 64,
    RUN_WIDTH = 64,
    LONGEST_BLOCK = 256, /* bytes: 64 codes of 16 bits, with values of 15 */
};

/* A table as the file gives it: how many codes there are of each length from 1 to 16, and their symbols. */
typedef struct {
    uint8_t counts[16], symbols[256];
} HuffmanSpec;

typedef struct {
    HuffmanSpec spec;
    uint32_t limits[17];             /* by length: the first 16-bit pattern that needs a longer code */
    int32_t bases[17];               /* by length: from a code to the position of its symbol */
    uint8_t lengths[1 << PEEK_BITS]; /* of the code that these bits start; 0 if it is longer */
} Codes;

/* The coefficients whose codes lie in the next PEEK_BITS. The last one's value may run past those. */
typedef struct {
    int16_t first;
    uint16_t first_advance; /* in a Run, from the coefficient before */
    uint16_t advance;       /* the same for the last */
    uint16_t offset;        /* from all its bits as a number to the last value */
} Step;

/* By the next PEEK_BITS. Each look-up waits for the one before, so all that it needs of that lies in one small table. */
typedef struct {
    uint8_t bits[1 << PEEK_BITS]; /* how many a step takes, plus ENDS if its block ends there */
    Step steps[1 << PEEK_BITS];
} Steps;

/* Blocks side by side, so that one vector holds the same coefficient of several. Rows are in the file's order. */
typedef int16_t Run[BLOCK_COEFFICIENTS][RUN_WIDTH];

/* What reads the blocks of one component. */
typedef struct {
    Steps ac_steps, dc_steps;
    Codes dc, ac;
    bool dc_alone, built;
} Huffman;

/* Does nothing if it was last built from the same, as it is for every frame of a camera. With `dc_alone`, a block's
 * other coefficients are stepped over, and come out as anything. False if a spec is unsound. */
bool huffman_build(Huffman *huffman, const HuffmanSpec *dc, const HuffmanSpec *ac, bool dc_alone);

/* Copies a scan up to the marker that ends it, without its stuffed zeros. Restart markers stay. Returns the length. */
size_t unstuff(const uint8_t *scan, size_t size, uint8_t *out);

/* Unread bits lie at the top of `window`. At least PEEK_BITS are always left, so no look-up waits for a refill. */
typedef struct {
    uint64_t window;
    const uint8_t *next;
    unsigned count;
} Bits;

Bits bits_at(const uint8_t *start);

/* The first byte of which no bit has been read. */
INLINE const uint8_t *unread(const Bits *bits) { return bits->next - bits->count / 8; }

/* Reads `count` blocks, which is less than RUN_WIDTH, each by its own of `tables`, which has one more. A block's first
 * coefficient comes as a change, and zeros may be left unwritten. It reads at most LONGEST_BLOCK for each block, and 16
 * bytes more. False after bits that are no code. */
bool read_blocks(Bits *bits, const Huffman *const *tables, size_t count, Run *run);
