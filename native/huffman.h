/* Reading a JPEG's Huffman-coded bits, with tables that can step over several coefficients at once. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "vectors.h"

enum {
    PEEK_BITS = 10,
    SKIP_BITS = 12,
    END_OF_BLOCK = 128, /* an advance that ends any block */
    BAD_CODE = 255,     /* the advance of bits that are no code */
    NO_SKIP = 127,      /* the advance of a skip that is not in the table */
};

/* A table as the file gives it: how many codes there are of each length from 1 to 16, and their symbols. */
typedef struct {
    uint8_t counts[16], symbols[256];
} HuffmanSpec;

typedef struct {
    uint8_t bits;    /* of the code and its value together; 0 if the code is longer than PEEK_BITS */
    uint8_t advance; /* the zeros before the coefficient, plus one */
    uint8_t length;  /* of the code */
    uint8_t size;    /* of the value */
} Code;

typedef struct {
    uint8_t bits, advance;
} Skip;

typedef struct {
    Code codes[1 << PEEK_BITS];
    Skip skips[1 << SKIP_BITS]; /* every code that starts these bits, taken together */
    uint32_t limits[17];        /* by length: the first 16-bit pattern that needs a longer code */
    int32_t bases[17];          /* by length: from a code to the position of its symbol */
    HuffmanSpec spec;
    bool ac, built;
} Huffman;

/* Does nothing if the table was last built from the same spec, as it is for every frame of a camera. False if the spec
 * is unsound. */
bool huffman_build(Huffman *table, const HuffmanSpec *spec, bool ac);

Code huffman_long_code(const Huffman *table, uint64_t window);

/* Copies a scan up to the marker that ends it, without its stuffed zeros. Restart markers stay. Returns the length. */
size_t unstuff(const uint8_t *scan, size_t size, uint8_t *out);

/* Unread bits lie at the top of `window`. Any code leaves at least 25, so no look-up waits for a refill. */
typedef struct {
    uint64_t window;
    const uint8_t *next;
    unsigned count;
} Bits;

INLINE void refill(Bits *bits)
{
    uint64_t word;
    memcpy(&word, bits->next, 8);
#if __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__
    word = __builtin_bswap64(word);
#endif
    bits->window |= word >> bits->count;
    bits->next += (63 - bits->count) >> 3;
    bits->count |= 56;
}

INLINE Bits bits_at(const uint8_t *start)
{
    Bits bits = {0, start, 0};
    refill(&bits);
    return bits;
}

/* The first byte of which no bit has been read. */
INLINE const uint8_t *unread(const Bits *bits) { return bits->next - bits->count / 8; }

INLINE void drop(Bits *bits, unsigned count)
{
    bits->window <<= count;
    bits->count -= count;
}

/* Reads a code and its value. Returns the code's advance. */
INLINE unsigned read_code(Bits *bits, const Huffman *table, int *value)
{
    const Code *code = &table->codes[bits->window >> (64 - PEEK_BITS)];
    unsigned total = code->bits, advance = code->advance, length = code->length, size = code->size;
    refill(bits);
    if (RARELY(!total)) {
        Code slow = huffman_long_code(table, bits->window);
        total = slow.bits, advance = slow.advance, length = slow.length, size = slow.size;
    }
    /* A value that starts with a 0 bit is negative, and stored as the complement of its magnitude. */
    uint64_t rest = bits->window << length;
    int64_t negative = ~(int64_t)rest >> 63;
    int magnitude = (int)((rest ^ negative) >> 1 >> (63 - size));
    *value = (magnitude ^ (int)negative) - (int)negative;
    drop(bits, total);
    return advance;
}

/* Steps over the rest of a block whose coefficient `k` has been read. Returns BAD_CODE or more after a bad code. */
INLINE unsigned skip_block(Bits *bits, const Huffman *table, unsigned k)
{
    while (k < 63) {
        const Skip *skip = &table->skips[bits->window >> (64 - SKIP_BITS)];
        unsigned total = skip->bits, advance = skip->advance;
        if (RARELY(k + advance % END_OF_BLOCK >= 63)) { /* a full block has no end code, so a skip could overrun it */
            int unused;
            k += read_code(bits, table, &unused);
        } else {
            refill(bits);
            drop(bits, total);
            k += advance;
        }
    }
    return k;
}
