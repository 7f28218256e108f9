#include "huffman.h"

static Code code_of(const Huffman *table, int length, uint8_t symbol)
{
    int zeros = symbol >> 4, size = symbol & 15;
    bool ends = table->ac && size == 0 && zeros != 15;
    return (Code){length + size, ends ? END_OF_BLOCK : zeros + 1, length, size};
}

static bool build_codes(Huffman *table)
{
    memset(table->codes, 0, sizeof table->codes);
    uint32_t pattern = 0; /* the next code, at the top of 16 bits */
    int position = 0;
    for (int length = 1; length <= 16; length++) {
        uint32_t width = 1u << (16 - length);
        table->bases[length] = position - (int)(pattern / width);
        for (int i = 0; i < table->spec.counts[length - 1]; i++, position++, pattern += width) {
            if (position == 256 || pattern + width >= 1u << 16 || (!table->ac && table->spec.symbols[position] > 15))
                return false;
            Code code = code_of(table, length, table->spec.symbols[position]);
            for (uint32_t j = 0; j < width >> (16 - PEEK_BITS); j++)
                table->codes[(pattern >> (16 - PEEK_BITS)) + j] = code;
        }
        table->limits[length] = pattern;
    }
    return true;
}

/* A skip needs only its codes to lie within SKIP_BITS: the last value may run past them. */
static void build_skips(Huffman *table)
{
    for (uint32_t pattern = 0; pattern < 1u << SKIP_BITS; pattern++) {
        unsigned bits = 0, advance = 0;
        while (bits < SKIP_BITS && advance < 32) {
            Code code = table->codes[pattern << (32 - SKIP_BITS) << bits >> (32 - PEEK_BITS)];
            if (!code.bits || bits + code.length > SKIP_BITS)
                break;
            bits += code.bits;
            advance += code.advance;
        }
        table->skips[pattern] = (Skip){bits, bits ? advance : NO_SKIP};
    }
}

bool huffman_build(Huffman *table, const HuffmanSpec *spec, bool ac)
{
    if (table->built && table->ac == ac && !memcmp(&table->spec, spec, sizeof *spec))
        return true;
    table->spec = *spec;
    table->ac = ac;
    table->built = build_codes(table);
    if (table->built && ac)
        build_skips(table);
    return table->built;
}

Code huffman_long_code(const Huffman *table, uint64_t window)
{
    uint32_t pattern = window >> 48;
    int length = PEEK_BITS + 1;
    for (int shorter = PEEK_BITS + 1; shorter <= 16; shorter++)
        length += pattern >= table->limits[shorter];
    if (length > 16)
        return (Code){.advance = BAD_CODE};
    return code_of(table, length, table->spec.symbols[table->bases[length] + (int)(pattern >> (16 - length))]);
}

size_t unstuff(const uint8_t *scan, size_t size, uint8_t *out)
{
    const uint8_t *end = scan + size, *mark;
    size_t length = 0;
    while (end - scan > 1 && (mark = memchr(scan, 0xff, end - scan - 1))) {
        memcpy(out + length, scan, mark - scan);
        length += mark - scan;
        uint8_t kind = mark[1];
        scan = mark + (kind == 0xff ? 1 : 2);
        if (kind == 0xff) /* padding before a marker */
            continue;
        if (kind != 0 && (kind & 0xf8) != 0xd0)
            break;
        out[length++] = 0xff;
        if (kind)
            out[length++] = kind;
    }
    return length;
}
