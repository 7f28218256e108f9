#include "huffman.h"

enum { LAST_ROW = (BLOCK_COEFFICIENTS - 1) * RUN_WIDTH }; /* which no step may reach */
enum { ENDS = 64, LONGEST_STEP = (56 - PEEK_BITS) / 2 }; /* so that two steps, and a look-up, need one refill */

typedef struct {
    unsigned length;  /* 0 for bits that are no code */
    unsigned size;    /* of the value that follows */
    unsigned advance; /* the zeros before the coefficient, plus one for any but a block's first */
    bool ends;
} Code;

static bool build_codes(Codes *codes, const HuffmanSpec *spec, bool ac)
{
    *codes = (Codes){.spec = *spec};
    uint32_t pattern = 0; /* the next code, at the top of 16 bits */
    int position = 0;
    for (int length = 1; length <= 16; length++) {
        uint32_t width = 1u << (16 - length);
        codes->bases[length] = position - (int)(pattern / width);
        for (int i = 0; i < spec->counts[length - 1]; i++, position++, pattern += width) {
            if (position == 256 || pattern + width >= 1u << 16 || (!ac && spec->symbols[position] > 15))
                return false;
            memset(codes->lengths + (pattern >> (16 - PEEK_BITS)), length, width >> (16 - PEEK_BITS));
        }
        codes->limits[length] = pattern;
    }
    return true;
}

/* The one at the top of `window`. */
INLINE Code code_at(const Huffman *huffman, bool ac, uint64_t window)
{
    const Codes *codes = ac ? &huffman->ac : &huffman->dc;
    uint32_t pattern = window >> 48, length = codes->lengths[pattern >> (16 - PEEK_BITS)];
    if (!length) {
        length = PEEK_BITS + 1;
        for (int shorter = PEEK_BITS + 1; shorter <= 16; shorter++)
            length += pattern >= codes->limits[shorter];
        if (length > 16)
            return (Code){0};
    }
    unsigned symbol = codes->spec.symbols[codes->bases[length] + (int)(pattern >> (16 - length))];
    unsigned zeros = symbol >> 4, size = symbol & 15;
    bool ends = ac && size == 0 && zeros != 15;
    return (Code){length, size, ends ? 1 : zeros + ac, ends};
}

/* A value that starts with a 0 bit is negative, and stored as the complement of its magnitude. */
INLINE int value_after(Code code, uint64_t window)
{
    uint64_t rest = window << code.length;
    int64_t negative = ~(int64_t)rest >> 63;
    int magnitude = (int)((rest ^ negative) >> 1 >> (63 - code.size));
    return (magnitude ^ (int)negative) - (int)negative;
}

static void build_step(Huffman *huffman, bool ac, uint64_t pattern)
{
    uint64_t window = pattern << (64 - PEEK_BITS);
    bool ends = false;
    Step step = {.advance = LAST_ROW};
    unsigned bits = 0, advance = 0;
    for (int read = 0; (read < 2 || huffman->dc_alone) && bits < PEEK_BITS && advance < LAST_ROW / 2; read++) {
        Code code = code_at(huffman, ac || read, window << bits);
        bool signs = code.size && (!huffman->dc_alone || !(ac || read)); /* the offset depends on its first bit */
        if (!code.length || bits + code.length + signs > PEEK_BITS || bits + code.length + code.size > LONGEST_STEP)
            break;
        int value = value_after(code, window << bits);
        bits += code.length + code.size;
        step.advance = advance += code.advance * RUN_WIDTH;
        step.offset = value - (window >> (64 - bits));
        if (!read) {
            step.first = value;
            step.first_advance = advance;
        }
        if ((ends = code.ends))
            break;
    }
    Steps *table = ac ? &huffman->ac_steps : &huffman->dc_steps;
    table->bits[pattern] = bits + ends * ENDS;
    table->steps[pattern] = step;
}

bool huffman_build(Huffman *huffman, const HuffmanSpec *dc, const HuffmanSpec *ac, bool dc_alone)
{
    if (huffman->built && huffman->dc_alone == dc_alone && !memcmp(&huffman->dc.spec, dc, sizeof *dc) &&
        !memcmp(&huffman->ac.spec, ac, sizeof *ac))
        return true;
    huffman->dc_alone = dc_alone;
    huffman->built = build_codes(&huffman->dc, dc, false) && build_codes(&huffman->ac, ac, true);
    for (uint64_t pattern = 0; huffman->built && pattern < 1u << PEEK_BITS; pattern++) {
        build_step(huffman, false, pattern);
        build_step(huffman, true, pattern);
    }
    return huffman->built;
}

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

INLINE void drop(Bits *bits, unsigned count)
{
    bits->window <<= count;
    bits->count -= count;
}

Bits bits_at(const uint8_t *start)
{
    Bits bits = {0, start, 0};
    refill(&bits);
    return bits;
}

/* Together these keep the compiler from making a branch of a choice between two values. */
#define COMPUTED(value) __asm__("" : "+r"(value))
#define EITHER(condition) __builtin_expect_with_probability(condition, 0, 0.5)

typedef struct {
    const Steps *steps;
    size_t block, at; /* in the Run: a column, and where that block's latest coefficient lies */
} Place;

/* For a long code, or a block so full that it has no code for its end. False after bits that are no code. */
INLINE bool read_code(Bits *bits, const Huffman *const *tables, Place *place, int16_t *coefficients)
{
    const Huffman *huffman = tables[place->block];
    refill(bits);
    Code code = code_at(huffman, place->steps == &huffman->ac_steps, bits->window);
    if (!code.length)
        return false;
    place->at = LESSER(place->at + code.advance * RUN_WIDTH, LAST_ROW + place->block);
    coefficients[place->at] = value_after(code, bits->window);
    drop(bits, code.length + code.size);
    bool ends = code.ends || place->at >= LAST_ROW;
    place->at = ends ? ++place->block : place->at;
    place->steps = ends ? &tables[place->block]->dc_steps : &huffman->ac_steps;
    return true;
}

/* False if it takes `read_code`. No processor can foresee where a block ends, and a wrong guess costs as much as three
 * steps. So that is no branch. */
INLINE bool read_step(Bits *bits, const Huffman *const *tables, Place *place, int16_t *coefficients, bool refills)
{
    size_t pattern = bits->window >> (64 - PEEK_BITS), taken = place->steps->bits[pattern];
    const Step *step = &place->steps->steps[pattern];
    const Steps *ac_steps = &tables[place->block]->ac_steps, *dc_steps = &tables[place->block + 1]->dc_steps;
    size_t reached = place->at + step->advance;
    if (refills)
        refill(bits);
    if (RARELY(reached >= LAST_ROW))
        return false;
    int16_t last = (bits->window >> (-taken & 63)) + step->offset;
    coefficients[place->at + step->first_advance] = step->first;
    coefficients[reached] = last; /* at a block's end, a zero */
    drop(bits, taken % ENDS);
    place->block += taken / ENDS;
    COMPUTED(dc_steps);
    COMPUTED(ac_steps);
    place->steps = EITHER(taken >= ENDS) ? dc_steps : ac_steps;
    COMPUTED(taken);
    COMPUTED(reached);
    place->at = EITHER(taken >= ENDS) ? place->block : reached;
    return true;
}

INLINE bool read_blocks_body(Bits *given, const Huffman *const *tables, size_t count, Run *run)
{
    Bits bits = *given;
    int16_t *coefficients = (int16_t *)run;
    for (Place place = {&tables[0]->dc_steps, 0, 0}; place.block < count;) {
        bool stepped = read_step(&bits, tables, &place, coefficients, true) &&
                       (place.block >= count || read_step(&bits, tables, &place, coefficients, false));
        if (!stepped && !read_code(&bits, tables, &place, coefficients))
            return false;
    }
    *given = bits;
    return true;
}
VECTORISED(bool, read_blocks, (Bits *bits, const Huffman *const *tables, size_t count, Run *run),
           (bits, tables, count, run))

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
