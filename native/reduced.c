/* There is no inverse transform as such. A block has at most 16 pixels and only a handful of coefficients that are not
 * zero, so each adds its own pattern to the pixels as it is read, in time that the bit reader leaves idle anyway. */
#include "reduced.h"

#include "scratch.h"

#if defined(__x86_64__)
#include <emmintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

/* The end of the data is checked once an MCU, which takes at most 64 codes of 31 bits for each block. */
enum { PADDING = MCU_BLOCKS * 256, PIXELS = REDUCED_SIDE * REDUCED_SIDE };

typedef float Floats __attribute__((vector_size(16)));

/* The row and column, in octal, of each coefficient in the order of the file, up to the last that 4 x 4 pixels show. */
enum { SHOWN = 25 };
static const uint8_t ZIGZAG[SHOWN] = {000, 001, 010, 020, 011, 002, 003, 012, 021, 030, 040, 031, 022,
                                      013, 004, 005, 014, 023, 032, 041, 050, 060, 051, 042, 033};

typedef struct {
    Floats patterns[SHOWN][PIXELS / 4]; /* what one step of each coefficient adds to the pixels, row by row */
    unsigned last;                      /* the last coefficient that adds anything */
    int dc_step;
    Huffman dc, ac;
} Tables;

/* One block of an MCU. */
typedef struct {
    const Tables *tables;
    int component;
    int shape;    /* 0 if it is only to be stepped over */
    uint8_t *out; /* in the first wanted MCU row, at its left end */
    size_t stride, mcu_width, mcu_row;
} Block;

#define SHAPE(across, down) ((across) * 8 + (down))

/* cos(n * pi / 16), from a table so that no maths library has a say in the result. */
static float cosine(int n)
{
    static const float quarter[9] = {1,           0.98078528f, 0.92387953f, 0.83146961f, 0.70710678f,
                                     0.55557023f, 0.38268343f, 0.19509032f, 0};
    n %= 32;
    n = n > 16 ? 32 - n : n;
    return n > 8 ? -quarter[16 - n] : quarter[n];
}

/* A frequency's wave at the centre of pixel `i` of `side`. */
static float wave(int frequency, int i, int side)
{
    return cosine(frequency ? (2 * i + 1) * frequency * 8 / side : 4) / 2;
}

static bool prepare(Tables *tables, const Component *component)
{
    int across = component->side[0], down = component->side[1];
    tables->dc_step = component->quant[0];
    memset(tables->patterns, 0, sizeof tables->patterns);
    for (int k = 0; k < SHOWN; k++) {
        int u = ZIGZAG[k] % 8, v = ZIGZAG[k] / 8;
        if (u >= across || v >= down)
            continue;
        tables->last = k;
        for (int i = 0; i < across * down; i++) {
            float weight = wave(u, i % across, across) * wave(v, i / across, down);
            tables->patterns[k][i / 4][i % 4] = weight * component->quant[ZIGZAG[k]];
        }
    }
    return huffman_build(&tables->dc, &component->dc, false) && huffman_build(&tables->ac, &component->ac, true);
}

/* Truncates to levels. The sums of a hostile file can pass any integer, hence the first clamp. */
INLINE void to_levels(const Floats sums[4], uint8_t levels[PIXELS])
{
#if defined(__x86_64__)
    __m128i whole[4];
    for (int i = 0; i < 4; i++)
        whole[i] = _mm_cvttps_epi32(_mm_min_ps(sums[i], _mm_set1_ps(255)));
    __m128i bytes = _mm_packus_epi16(_mm_packs_epi32(whole[0], whole[1]), _mm_packs_epi32(whole[2], whole[3]));
    memcpy(levels, &bytes, PIXELS);
#elif defined(__aarch64__)
    uint16x4_t words[4];
    for (int i = 0; i < 4; i++)
        words[i] = vqmovn_u32(vcvtq_u32_f32(sums[i]));
    uint8x8_t low = vqmovn_u16(vcombine_u16(words[0], words[1]));
    vst1q_u8(levels, vcombine_u8(low, vqmovn_u16(vcombine_u16(words[2], words[3]))));
#else
    for (int i = 0; i < PIXELS; i++)
        levels[i] = CLAMP(sums[i / 4][i % 4], 0, 255);
#endif
}

/* Reads a block's AC coefficients into its pixels. Returns as `skip_block` does. */
INLINE unsigned read_block(Bits *bits, const Block *block, int dc, uint8_t *out, int across, int down)
{
    const Tables *tables = block->tables;
    int groups = (across * down + 3) / 4;
    Floats sums[4] = {0};
    for (int g = 0; g < groups; g++)
        sums[g] = tables->patterns[0][0] * (float)dc + 128.5f;
    unsigned k = 0, last = tables->last;
    for (;;) {
        int value;
        k += read_code(bits, &tables->ac, &value);
        if (k > last)
            break;
        for (int g = 0; g < groups; g++)
            sums[g] += tables->patterns[k][g] * (float)value;
    }
    uint8_t levels[PIXELS];
    to_levels(sums, levels);
    size_t stride = block->stride;
    for (int y = 0; y < down; y++)
        memcpy(out + y * stride, levels + y * across, across);
    return k;
}

INLINE bool decode_block(Bits *bits, const Block *block, int shape, int16_t *dc, size_t offset)
{
    const Tables *tables = block->tables;
    int change;
    unsigned faults = read_code(bits, &tables->dc, &change), k = 0;
    int level = *dc = (int16_t)(*dc + change);
    if (shape == SHAPE(1, 1)) {
        level = ((level * tables->dc_step + 4) >> 3) + 128;
        block->out[offset] = CLAMP(level, 0, 255);
    } else if (shape) {
        switch (shape) {
#define CASE(across, down)                                                     \
    case SHAPE(across, down):                                                  \
        k = read_block(bits, block, level, block->out + offset, across, down); \
        break;
            CASE(1, 2) CASE(1, 4) CASE(2, 1) CASE(2, 2) CASE(2, 4) CASE(4, 1) CASE(4, 2) CASE(4, 4)
#undef CASE
        }
    }
    return skip_block(bits, &tables->ac, k) < BAD_CODE && faults != BAD_CODE;
}

INLINE bool decode_mcus_body(const Scan *scan, const Block *blocks, int count, const uint8_t *data, const uint8_t *end)
{
    Bits bits = bits_at(data);
    int16_t dc[REDUCED_COMPONENTS] = {0};
    int since_restart = 0, restarts = 0;
    Span columns = scan->wanted[0], rows = scan->wanted[1];
    for (int y = -rows.start; y < rows.size; y++) {
        for (int x = 0; x < scan->mcus_across; x++) {
            if (scan->restart_interval && since_restart++ == scan->restart_interval) {
                const uint8_t *marker = unread(&bits);
                if (marker[0] != 0xff || marker[1] != 0xd0 + restarts++ % 8)
                    return false;
                bits = bits_at(marker + 2);
                memset(dc, 0, sizeof dc);
                since_restart = 1;
            }
            bool wanted = y >= 0 && x >= columns.start && x < columns.start + columns.size;
            for (const Block *block = blocks; block < blocks + count; block++) {
                size_t offset = y * block->mcu_row + x * block->mcu_width;
                if (RARELY(!decode_block(&bits, block, wanted ? block->shape : 0, &dc[block->component], offset)))
                    return false;
            }
            if (RARELY(unread(&bits) > end))
                return false;
        }
    }
    return true;
}
VECTORISED(bool, decode_mcus,
           (const Scan *scan, const Block *blocks, int count, const uint8_t *data, const uint8_t *end),
           (scan, blocks, count, data, end))

static bool is_alike(const Component *a, const Component *b)
{
    return a->quant == b->quant && !memcmp(a->side, b->side, sizeof a->side) && !memcmp(&a->dc, &b->dc, sizeof a->dc) &&
           !memcmp(&a->ac, &b->ac, sizeof a->ac);
}

bool decode_reduced(const Scan *scan)
{
    Tables *tables = scratch(SCRATCH_HUFFMAN, REDUCED_COMPONENTS * sizeof(Tables));
    uint8_t *data = scratch(SCRATCH_STREAM, scan->size + PADDING);
    if (!tables || !data)
        return false;
    Block blocks[MCU_BLOCKS];
    int count = 0;
    for (int c = 0; c < scan->count; c++) {
        const Component *part = &scan->components[c];
        int across = part->blocks[0], down = part->blocks[1];
        if (count + across * down > MCU_BLOCKS || !prepare(&tables[c], part))
            return false;
        const Tables *own = &tables[c];
        if (c == 2 && is_alike(part, part - 1)) /* so that fewer tables share the processor's first cache */
            own--;
        size_t width = part->side[0], row = part->side[1] * part->stride;
        for (int i = 0; i < across * down; i++) {
            blocks[count++] = (Block){
                .tables = own,
                .component = c,
                .shape = part->out ? SHAPE(part->side[0], part->side[1]) : 0,
                .out = part->out ? part->out + i / across * row + i % across * width : NULL,
                .stride = part->stride,
                .mcu_width = across * width,
                .mcu_row = down * row,
            };
        }
    }
    size_t size = unstuff(scan->data, scan->size, data);
    memset(data + size, 0, PADDING);
    return decode_mcus(scan, blocks, count, data, data + size);
}
