/* A run of blocks is read, and then they are transformed side by side. A block has at most 4 x 4 pixels, which only as
 * many of its coefficients show. A side of 2 takes the outer two of four pixels, and a side of 1 the first. */
#include "reduced.h"

#include "scratch.h"

enum {
    SIDE = REDUCED_SIDE,
    RUN_BLOCKS = RUN_WIDTH - 1,
    PADDING = RUN_BLOCKS * LONGEST_BLOCK + 16, /* the end of the data is checked once a run */
    SHOWN = 25,                                /* every coefficient that can show is among so many at a block's start */
};

/* By row and column, where a coefficient is in the order of the file. */
static const uint8_t ZIGZAG[SIDE][SIDE] = {{0, 1, 5, 6}, {2, 4, 7, 13}, {3, 8, 12, 17}, {9, 11, 18, 24}};

/* The cosines of one and of three eighths of pi, over that of two. */
static const float NEAR = 1.30656296f, FAR = 0.54119610f;
static const float MIDDLE = 128.5f; /* the level of no coefficients, and a half that makes truncating round */
static const float MOST_STEP = 2048; /* far beyond any level. With it, a pixel's sum always fits 32 bits */

/* One block of an MCU. */
typedef struct {
    int component;
    int across, down; /* its pixels; 0 if it is only to be stepped over */
    uint8_t *out;     /* in the first wanted MCU row, at its left end */
    size_t stride, mcu_width, mcu_row;
} Block;

/* A run starts with an MCU, so each of its columns always has the same block of one. */
typedef struct {
    _Alignas(64) Run run;
    float steps[SIDE][SIDE][RUN_WIDTH]; /* of each coefficient, in levels */
    uint32_t rows[SIDE][RUN_WIDTH];     /* of pixels, the leftmost in the lowest byte */
    const Huffman *tables[RUN_WIDTH];
    Block blocks[MCU_BLOCKS];
    int count;
    bool transforms;
} Work;

/* What makes `waves` give a frequency its height on a side of so many pixels. */
static float scale_of(int frequency, int side) { return frequency >= side ? 0 : frequency && side == 2 ? 1 / NEAR : 1; }

INLINE void waves(float *a, float *b, float *c, float *d)
{
    float outer = *a + *c, inner = *a - *c, outer_odd = *b * NEAR + *d * FAR, inner_odd = *b * FAR - *d * NEAR;
    *a = outer + outer_odd;
    *b = inner + inner_odd;
    *c = inner - inner_odd;
    *d = outer - outer_odd;
}

INLINE uint32_t level(float value)
{
    int32_t whole = (int32_t)value; /* first, since a compiler makes four instructions of each bound on a float */
    return CLAMP(whole, 0, 255);
}

INLINE void transform(Work *work)
{
    for (int i = 0; i < RUN_WIDTH; i++) {
        float p[SIDE][SIDE];
#pragma GCC unroll 16
        for (int n = 0; n < SIDE * SIDE; n++)
            p[n / SIDE][n % SIDE] = work->run[ZIGZAG[n / SIDE][n % SIDE]][i] * work->steps[n / SIDE][n % SIDE][i];
        p[0][0] += MIDDLE;
#pragma GCC unroll 4
        for (int u = 0; u < SIDE; u++)
            waves(&p[0][u], &p[1][u], &p[2][u], &p[3][u]);
#pragma GCC unroll 4
        for (int y = 0; y < SIDE; y++) {
            waves(&p[y][0], &p[y][1], &p[y][2], &p[y][3]);
            uint32_t row = 0;
#pragma GCC unroll 4
            for (int x = 0; x < SIDE; x++)
                row |= level(p[y][x]) << 8 * x;
            work->rows[y][i] = row;
        }
    }
}

INLINE void write_row(uint8_t *out, uint32_t row, int across)
{
    uint8_t levels[SIDE] = {row, row >> (across == 2 ? 24 : 8), row >> 16, row >> 24};
    memcpy(out, levels, across);
}

/* The same block of several MCUs in a row, from column `i` of the run. */
INLINE void write_blocks(const Work *work, const Block *block, int i, int mcus, uint8_t *out, int across)
{
    size_t width = block->mcu_width, count = work->count;
    for (int y = 0; y < block->down; y++, out += block->stride) {
        const uint32_t *rows = &work->rows[block->down == 2 ? y * (SIDE - 1) : y][i];
#pragma GCC unroll 2
        for (int x = 0; x < mcus; x++)
            write_row(out + x * width, rows[x * count], across);
    }
}

/* `x` and `y` are those of the run's first MCU. */
INLINE void write_run(Work *work, int x, int y, int mcus, Span columns)
{
    int first = GREATER(x, columns.start), wanted = LESSER(x + mcus, columns.start + columns.size) - first;
    if (y < 0 || wanted <= 0)
        return;
    if (work->transforms)
        transform(work);
    else
        for (int i = 0; i < RUN_WIDTH; i++)
            work->rows[0][i] = level(work->run[0][i] * work->steps[0][0][i] + MIDDLE);
    for (int b = 0, count = work->count; b < count; b++) {
        const Block block = work->blocks[b];
        if (!block.across)
            continue;
        uint8_t *out = block.out + y * block.mcu_row + first * block.mcu_width;
        int i = (first - x) * count + b;
        if (block.across == SIDE)
            write_blocks(work, &block, i, wanted, out, SIDE);
        else if (block.across == 2)
            write_blocks(work, &block, i, wanted, out, 2);
        else
            write_blocks(work, &block, i, wanted, out, 1);
    }
}

INLINE int16_t add_up_blocks(int16_t *changes, int mcus, int count, int16_t sum, int blocks)
{
    for (int x = 0; x < mcus; x++, changes += count)
        for (int b = 0; b < blocks; b++)
            changes[b] = sum = (int16_t)(sum + changes[b]);
    return sum;
}

/* Turns the changes of each component's first coefficient into its values. */
INLINE void add_up(Work *work, const Scan *scan, int mcus, int16_t dc[])
{
    int16_t *column = work->run[0];
    for (int c = 0, count = work->count; c < scan->count; c++) {
        int blocks = scan->components[c].blocks[0] * scan->components[c].blocks[1];
        dc[c] = blocks == 1   ? add_up_blocks(column, mcus, count, dc[c], 1) /* the usual ones, unrolled */
                : blocks == 4 ? add_up_blocks(column, mcus, count, dc[c], 4)
                              : add_up_blocks(column, mcus, count, dc[c], blocks);
        column += blocks;
    }
}

INLINE bool decode_mcus_body(const Scan *scan, Work *work, const uint8_t *data, const uint8_t *end)
{
    Bits bits = bits_at(data);
    int16_t dc[REDUCED_COMPONENTS] = {0};
    int interval = scan->restart_interval ? scan->restart_interval : INT32_MAX, before_restart = interval, restarts = 0;
    for (int y = -scan->wanted[1].start; y < scan->wanted[1].size; y++) {
        for (int x = 0, mcus; x < scan->mcus_across; x += mcus, before_restart -= mcus) {
            if (!before_restart) {
                const uint8_t *marker = unread(&bits);
                if (marker[0] != 0xff || marker[1] != 0xd0 + restarts++ % 8)
                    return false;
                bits = bits_at(marker + 2);
                memset(dc, 0, sizeof dc);
                before_restart = interval;
            }
            mcus = LESSER(LESSER(RUN_BLOCKS / work->count, scan->mcus_across - x), before_restart);
            if (work->transforms)
                memset(work->run, 0, SHOWN * sizeof *work->run);
            if (!read_blocks(&bits, work->tables, mcus * work->count, &work->run) || unread(&bits) > end)
                return false;
            add_up(work, scan, mcus, dc);
            write_run(work, x, y, mcus, scan->wanted[0]);
        }
    }
    return true;
}
VECTORISED(bool, decode_mcus, (const Scan *scan, Work *work, const uint8_t *data, const uint8_t *end),
           (scan, work, data, end))

static bool has_dc_alone(const Component *part) { return !part->out || part->side[0] * part->side[1] == 1; }

static bool is_read_alike(const Component *a, const Component *b)
{
    return has_dc_alone(a) == has_dc_alone(b) && !memcmp(&a->dc, &b->dc, sizeof a->dc) &&
           !memcmp(&a->ac, &b->ac, sizeof a->ac);
}

static bool prepare(Work *work, const Scan *scan)
{
    Huffman *built = scratch(SCRATCH_HUFFMAN, REDUCED_COMPONENTS * sizeof(Huffman));
    const Huffman *tables[REDUCED_COMPONENTS];
    for (int c = 0; built && c < scan->count; c++) {
        const Component *part = &scan->components[c];
        int across = part->blocks[0], down = part->blocks[1];
        bool shares = c && is_read_alike(part, part - 1); /* so that fewer tables fill the processor's first cache */
        tables[c] = shares ? tables[c - 1] : &built[c];
        if (work->count + across * down > MCU_BLOCKS ||
            !(shares || huffman_build(&built[c], &part->dc, &part->ac, has_dc_alone(part))))
            return false;
        work->transforms |= !has_dc_alone(part);
        size_t width = part->side[0], row = part->side[1] * part->stride;
        for (int i = 0; i < across * down; i++) {
            work->blocks[work->count++] = (Block){
                .component = c,
                .across = part->out ? part->side[0] : 0,
                .down = part->side[1],
                .out = part->out ? part->out + i / across * row + i % across * width : NULL,
                .stride = part->stride,
                .mcu_width = across * width,
                .mcu_row = down * row,
            };
        }
    }
    for (int i = 0; built && i < RUN_WIDTH; i++) {
        const Block *block = &work->blocks[i % work->count];
        work->tables[i] = tables[block->component];
        for (int v = 0; v < SIDE; v++)
            for (int u = 0; u < SIDE; u++)
                work->steps[v][u][i] = LESSER(scan->components[block->component].quant[v * 8 + u] / 8.0f, MOST_STEP) *
                                       scale_of(u, block->across) * scale_of(v, block->down);
    }
    return built;
}

bool decode_reduced(const Scan *scan)
{
    Work work = {0};
    uint8_t *data = scratch(SCRATCH_STREAM, scan->size + PADDING);
    if (!data || !prepare(&work, scan))
        return false;
    size_t size = unstuff(scan->data, scan->size, data);
    memset(data + size, 0, PADDING);
    return decode_mcus(scan, &work, data, data + size);
}
