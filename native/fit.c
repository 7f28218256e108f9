/* Each plane is resized on its own, by plain bilinear sampling at half-pixel centres, as models are trained and
 * tested. Colour is converted afterwards, at the tensor's size. Orientation costs nothing: it is the direction in
 * which rows are written. */
#include "fit.h"

#include <math.h>
#include <string.h>

#include "orientation.h"
#include "rows.h"
#include "scratch.h"
#include "vectors.h"

enum { LEAST_PICKED_PITCH = 5 };

/* The taps of one plane along one axis. */
typedef struct {
    Span span;
    double origin, pitch;
} Axis;

typedef struct {
    Axis across, down;
    int32_t *at;
    int16_t *weights;
    uint8_t *levels; /* the current row, resized */
    int32_t *picked; /* where each pair of pixels lies in a row, if only those are blended; else NULL */
} Sampler;

/* Where resized rows go, counted in items of the tensor. */
typedef struct {
    ptrdiff_t origin, pixel, row, channel;
    int flip; /* 0 or 0x80 if rows can be packed without the table, else -1 */
} Writer;

static Axis axis_of(const Plane *plane, const Plan *plan, int axis)
{
    Span span = plane_span(plane, plan, axis), region = plan->region[axis];
    double density = (double)plane->samples[axis] / plane->per[axis];
    double pitch = density * region.size / plan->resized[axis];
    return (Axis){span, density * region.start - span.start + pitch / 2 - 0.5, pitch};
}

/* The first of the two samples for position `i`, counted from the span's start, and the weight of the second. */
static int tap(const Axis *axis, int i, int one, int *weight)
{
    double position = CLAMP(axis->origin + i * axis->pitch, 0, axis->span.size - 1);
    int first = (int)position;
    *weight = (int)((position - first) * one + 0.5);
    return first;
}

static Matrix matrix_of(const Picture *picture)
{
    double red = picture->bt709 ? 0.2126 : 0.299, blue = picture->bt709 ? 0.0722 : 0.114, green = 1 - red - blue;
    double chroma = 2 * MATRIX_ONE * (picture->limited_range ? 255.0 / 224 : 1);
    return (Matrix){
        .black = picture->limited_range ? 16 : 0,
        .luma = lrint(MATRIX_ONE * (picture->limited_range ? 255.0 / 219 : 1)),
        .red_cr = lrint(chroma * (1 - red)),
        .green_cb = lrint(chroma * (1 - blue) * blue / green),
        .green_cr = lrint(chroma * (1 - red) * red / green),
        .blue_cb = lrint(chroma * (1 - blue)),
    };
}

/* Most 8-bit models take levels as they are, or less 128. */
static int plain_flip(const Target *target)
{
    const uint8_t *table = target->table;
    int differs = 0;
    for (int i = 0; i < target->channels * 256; i++)
        differs |= table[i] ^ table[0] ^ (uint8_t)i;
    return differs || (target->channels == 4 && table[0]) ? -1 : table[0];
}

static Writer writer_of(const Plan *plan, const Target *target)
{
    ptrdiff_t pixel = target->planar ? 1 : target->channels, origin = 0;
    ptrdiff_t strides[2] = {pixel, pixel * target->width};
    for (int axis = 0; axis < 2; axis++) {
        Span content = plan->content[axis];
        bool mirrored = is_mirrored(plan->orientation, axis);
        origin += strides[axis] * (content.start + (mirrored ? content.size - 1 : 0));
        strides[axis] *= mirrored ? -1 : 1;
    }
    bool turned = is_transposed(plan->orientation);
    bool packed = target->item_size == 1 && target->channels >= 3 && !target->planar && strides[turned] == pixel;
    ptrdiff_t channel = target->planar ? (ptrdiff_t)target->width * target->height : 1;
    return (Writer){origin, strides[turned], strides[!turned], channel, packed ? plain_flip(target) : -1};
}

INLINE void look_up(char *out, ptrdiff_t stride, const char *table, const uint8_t *levels, int count, int item_size)
{
    for (int i = 0; i < count; i++)
        memcpy(out + i * stride * item_size, table + levels[i] * item_size, item_size);
}

static void write_row(const Target *target, const Writer *writer, int y, uint8_t *const levels[4], int count)
{
    char *row = (char *)target->out + (writer->origin + y * writer->row) * target->item_size;
    if (writer->flip >= 0) {
        if (target->channels == 4)
            interleave_opaque(levels[0], levels[1], levels[2], count, (uint8_t *)row);
        else
            interleave(levels[0], levels[1], levels[2], count, writer->flip, (uint8_t *)row);
        return;
    }
    for (int c = 0; c < target->channels; c++) {
        const char *table = (const char *)target->table + c * 256 * target->item_size;
        if (target->item_size == 1)
            look_up(row + c * writer->channel, writer->pixel, table, levels[c], count, 1);
        else
            look_up(row + c * writer->channel * 4, writer->pixel, table, levels[c], count, 4);
    }
}

/* Paints the whole tensor, by copying its first row: quicker than finding the bars. */
static void paint_bars(const Target *target, uint8_t *grey, uint8_t *opaque)
{
    Plan whole = {.orientation = 1};
    Writer writer = writer_of(&whole, target);
    memset(grey, target->fill, target->width);
    write_row(target, &writer, 0, (uint8_t *[]){grey, grey, grey, opaque}, target->width);
    size_t bytes = writer.row * target->item_size;
    for (int c = 0; c < (target->planar ? target->channels : 1); c++) {
        char *first = (char *)target->out + c * writer.channel * target->item_size;
        for (int y = 1; y < target->height; y++)
            memcpy(first + y * bytes, first, bytes);
    }
}

/* Few of a large RGB array's pixels count. If they are far enough apart, the first three samplers read only those. */
static void pick_pairs(Sampler *samplers, int count, int32_t *picked)
{
    if (samplers->across.pitch < LEAST_PICKED_PITCH || samplers->at[count - 1] + PAIR > 3 * samplers->across.span.size)
        return;
    samplers->picked = memcpy(picked, samplers->at, count * sizeof *picked);
    for (int x = 0; x < count; x++)
        samplers[0].at[x] = samplers[1].at[x] = samplers[2].at[x] = x * PAIR;
}

static void blend_rows(const Plane *plane, const Sampler *sampler, int y, int count, int16_t *blended)
{
    int weight, row = sampler->down.span.start + tap(&sampler->down, y, DOWN_ONE, &weight);
    Span span = sampler->across.span;
    const uint8_t *upper = plane->data + (row - plane->first_row) * plane->stride + (size_t)span.start * plane->step;
    const uint8_t *lower = weight ? upper + plane->stride : upper;
    if (sampler->picked)
        blend_picked(upper, lower, weight, sampler->picked, count, blended);
    else
        blend_down(upper, lower, weight, span.size * plane->step, blended);
}

/* For a plane that has the wanted size already. */
static bool copy_row(const Plane *plane, const Sampler *sampler, int y, int count)
{
    Axis across = sampler->across, down = sampler->down;
    if (plane->step != 1 || across.pitch != 1 || down.pitch != 1 || across.origin || down.origin ||
        count > across.span.size || y >= down.span.size)
        return false;
    const uint8_t *row = plane->data + (down.span.start + y - plane->first_row) * plane->stride;
    memcpy(sampler->levels, row + across.span.start, count);
    return true;
}

/* Leaves red, green and blue in the first three rows, or grey in the first. */
static void convert(const Picture *picture, Matrix matrix, int planes, int channels, const Sampler *s, int count)
{
    if (planes == 1) {
        if (picture->limited_range)
            expand_luma(s[0].levels, count, matrix);
        return;
    }
    if (picture->colour == COLOUR_YCC || picture->colour == COLOUR_YCCK)
        ycc_to_rgb(s[0].levels, s[1].levels, s[2].levels, count, matrix);
    for (int c = 0; planes == 4 && c < 3; c++) /* JPEG stores inks inverted, and YCCK inverts them again */
        apply_black(s[c].levels, s[3].levels, count, picture->colour == COLOUR_YCCK ? 0xff : 0);
    if (channels == 1)
        rgb_to_luma(s[0].levels, s[1].levels, s[2].levels, count);
}

bool fit(const Picture *picture, const Plan *plan, const Target *target)
{
    int planes = planes_needed(picture->colour, target), count = plan->resized[0];
    int step = picture->planes[0].step;
    size_t longest = GREATER(target->width, target->height), widest = 0;
    Sampler samplers[4];
    for (int p = 0; p < planes; p++) {
        samplers[p].across = axis_of(&picture->planes[p], plan, 0);
        samplers[p].down = axis_of(&picture->planes[p], plan, 1);
        widest = GREATER(widest, (size_t)samplers[p].across.span.size);
    }
    size_t blended_bytes = ((widest + 1) * step + ROW_MARGIN) * sizeof(int16_t); /* the last tap reads one further */
    char *block = scratch(SCRATCH_ROWS, (size_t)(planes * 8 + 4) * count + blended_bytes + (planes + 1) * longest);
    if (!block)
        return false;
    for (int p = 0; p < planes; p++) {
        Sampler *sampler = &samplers[p];
        sampler->picked = NULL;
        sampler->at = carve(&block, count * sizeof(int32_t));
        sampler->weights = carve(&block, count * 2 * sizeof(int16_t));
        for (int x = 0, weight; x < count; x++) {
            sampler->at[x] = step * tap(&sampler->across, x, ACROSS_ONE, &weight);
            sampler->weights[2 * x] = ACROSS_ONE - weight;
            sampler->weights[2 * x + 1] = weight;
        }
    }
    int32_t *picked = carve(&block, count * sizeof(int32_t));
    if (step == 3 && planes == 3)
        pick_pairs(samplers, count, picked);
    int16_t *blended = carve(&block, blended_bytes);
    for (int p = 0; p < planes; p++)
        samplers[p].levels = carve(&block, longest);
    uint8_t *opaque = memset(block, 255, longest);
    uint8_t *levels[4] = {samplers[0].levels, samplers[planes > 1].levels, samplers[planes > 1 ? 2 : 0].levels, opaque};
    if (target->bgr && target->channels > 1) {
        levels[0] = levels[2];
        levels[2] = samplers[0].levels;
    }

    if (plan->content[0].size < target->width || plan->content[1].size < target->height)
        paint_bars(target, levels[0], opaque);
    Writer writer = writer_of(plan, target);
    Matrix matrix = matrix_of(picture);
    for (int y = 0; y < plan->resized[1]; y++) {
        for (int p = 0; p < planes; p++) {
            if (copy_row(&picture->planes[p], &samplers[p], y, count))
                continue;
            int lane = p % step; /* packed channels are blended down together */
            if (lane == 0)
                blend_rows(&picture->planes[p], &samplers[p], y, count, blended);
            blend_across(blended + lane, step, samplers[p].at, samplers[p].weights, count, samplers[p].levels);
        }
        convert(picture, matrix, planes, target->channels, samplers, count);
        write_row(target, &writer, y, levels, count);
    }
    return true;
}
