/* libjpeg reads every header. The scan goes to the reduced decoder where that can take it, else to libjpeg. */
#define _GNU_SOURCE /* memmem */
#include "jpeg.h"

#include <setjmp.h>
#include <stdio.h>

#include <jpeglib.h>

#include <jerror.h>

#include "orientation.h"
#include "reduced.h"
#include "scratch.h"

enum { MAX_SCANS = 100 }; /* encoders write about ten, and each can cost a pass over the whole picture */

#if JPEG_LIB_VERSION >= 70
#define SCALED_SIZE(component) ((component)->DCT_h_scaled_size)
#else
#define SCALED_SIZE(component) ((component)->DCT_scaled_size)
#endif

typedef struct {
    struct jpeg_decompress_struct info; /* first, so that callbacks can find the rest */
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    jmp_buf escape;
    JpegStatus status;
    int orientation;
    bool unended;  /* the file lacks its end marker */
    bool may_skip; /* the scans of a progressive file that hold only detail too fine to show */
    int skipped;   /* the number of the latest that was */
    Jpeg *jpeg;
    int planes;
    int mcus[2];
    Span wanted[2]; /* in MCUs */
} Decoder;

/* What a motion-JPEG frame means when it has no tables: [AC or not][chroma or not]. */
static JHUFF_TBL standard_tables[2][2];

_Atomic bool reduced_enabled = true;

void jpeg_setup(void)
{
    struct jpeg_error_mgr errors;
    struct jpeg_compress_struct info = {.err = jpeg_std_error(&errors)};
    jpeg_create_compress(&info);
    info.in_color_space = JCS_RGB;
    info.input_components = 3;
    jpeg_set_defaults(&info);
    for (int i = 0; i < 2; i++) {
        standard_tables[0][i] = *info.dc_huff_tbl_ptrs[i];
        standard_tables[1][i] = *info.ac_huff_tbl_ptrs[i];
    }
    jpeg_destroy_compress(&info);
}

static _Noreturn void stop(Decoder *decoder, JpegStatus status)
{
    decoder->status = status;
    longjmp(decoder->escape, 1);
}

static _Noreturn void refuse(Decoder *decoder, const char *fault)
{
    snprintf(decoder->jpeg->fault, sizeof decoder->jpeg->fault, "%s", fault);
    stop(decoder, JPEG_FAULTY);
}

static _Noreturn void cut_short(Decoder *decoder)
{
    refuse(decoder, "the JPEG is cut short: its data ends before the picture does; send the whole file");
}

static void on_error(j_common_ptr info)
{
    Decoder *decoder = (Decoder *)info;
    if (info->err->msg_code == JERR_OUT_OF_MEMORY)
        stop(decoder, JPEG_NO_MEMORY);
    char cause[JMSG_LENGTH_MAX];
    info->err->format_message(info, cause);
    snprintf(decoder->jpeg->fault, sizeof decoder->jpeg->fault, "the JPEG is damaged or of an unsupported kind (%s)",
             cause);
    stop(decoder, JPEG_FAULTY);
}

/* libjpeg only warns when pixels are lost, and paints them grey. Other warnings, as for stray bytes, are harmless. */
static void on_message(j_common_ptr info, int level)
{
    Decoder *decoder = (Decoder *)info;
    int code = info->err->msg_code;
    if (level >= 0 || (code == JWRN_HIT_MARKER && decoder->skipped == decoder->info.input_scan_number))
        return;
    if ((code == JWRN_JPEG_EOF && !decoder->unended) || code == JWRN_HIT_MARKER)
        cut_short(decoder);
    if (code == JWRN_HUFF_BAD_CODE || code == JWRN_MUST_RESYNC)
        on_error(info);
}

/* Puts the source at the marker that ends this scan. libjpeg then warns, and leaves the scan's coefficients zero. */
static void skip_scan(Decoder *decoder)
{
    struct jpeg_source_mgr *source = decoder->info.src;
    const uint8_t *at = source->next_input_byte, *end = at + source->bytes_in_buffer;
    while ((at = memchr(at, 0xff, end - at)) && at + 1 < end && !at[1])
        at += 2;
    source->next_input_byte = at ? at : end;
    source->bytes_in_buffer = end - source->next_input_byte;
    decoder->skipped = decoder->info.input_scan_number;
}

static void on_progress(j_common_ptr common)
{
    Decoder *decoder = (Decoder *)common;
    j_decompress_ptr info = &decoder->info;
    if (info->input_scan_number > MAX_SCANS)
        refuse(decoder, "the JPEG has more than 100 scans; save it again as a baseline JPEG");
    if (!decoder->may_skip || !info->Ss || info->input_iMCU_row || info->restart_interval ||
        decoder->skipped == info->input_scan_number)
        return;
    const jpeg_component_info *component = info->cur_comp_info[0];
    if (component->component_index >= decoder->planes || SCALED_SIZE(component) == 1)
        skip_scan(decoder);
}

/* Reads an APP1 segment where it lies; having libjpeg save it would copy it. */
static boolean on_app1(j_decompress_ptr info)
{
    Decoder *decoder = (Decoder *)info;
    const uint8_t *segment = info->src->next_input_byte;
    if (info->src->bytes_in_buffer < 2)
        cut_short(decoder);
    size_t size = GREATER(segment[0] << 8 | segment[1], 2);
    if (size > info->src->bytes_in_buffer)
        cut_short(decoder);
    if (!decoder->orientation)
        decoder->orientation = exif_orientation(segment + 2, size - 2);
    info->src->next_input_byte += size;
    info->src->bytes_in_buffer -= size;
    return TRUE;
}

static Colour colour_of(Decoder *decoder)
{
    switch (decoder->info.jpeg_color_space) {
    case JCS_GRAYSCALE: return COLOUR_GREY;
    case JCS_YCbCr: return COLOUR_YCC;
    case JCS_RGB: return COLOUR_RGB;
    case JCS_CMYK: return COLOUR_CMYK;
    case JCS_YCCK: return COLOUR_YCCK;
    default: refuse(decoder, "the JPEG is neither grey, colour nor CMYK");
    }
}

static bool has_end(const uint8_t *data, size_t size)
{
    size_t tail = LESSER(size, 64); /* where it nearly always is */
    return memmem(data + size - tail, tail, "\xff\xd9", 2) || memmem(data, size, "\xff\xd9", 2);
}

/* Without an end marker only the data can show that it is whole, so all of it is read, but for any zeros at its end:
 * those are what a half-filled buffer holds, and they would pass for pixels. */
static void expect_no_end(Decoder *decoder)
{
    enum { OWN_ZEROS = 2 };
    struct jpeg_source_mgr *source = decoder->info.src;
    size_t size = source->bytes_in_buffer;
    while (size && !source->next_input_byte[size - 1])
        size--;
    source->bytes_in_buffer = LESSER(size + OWN_ZEROS, source->bytes_in_buffer);
    decoder->unended = true;
    if (decoder->info.arith_code) /* such data may end anywhere */
        cut_short(decoder);
}

/* A file of several scans can stop cleanly between two of them. */
static bool has_every_scan(j_decompress_ptr info)
{
    for (int c = 0; c < info->num_components; c++) {
        if (!info->comp_info[c].quant_table)
            return false;
        for (int k = 0; info->coef_bits && k < DCTSIZE2; k++)
            if (info->coef_bits[c][k])
                return false;
    }
    return true;
}

static int blocks_of(const Decoder *decoder, int c, int axis)
{
    const jpeg_component_info *component = &decoder->info.comp_info[c];
    return axis ? component->v_samp_factor : component->h_samp_factor;
}

static int mcu_pixels(const Decoder *decoder, int axis)
{
    return DCTSIZE * (axis ? decoder->info.max_v_samp_factor : decoder->info.max_h_samp_factor);
}

/* The shortest side of a decoded block that keeps a model's accuracy. Luma needs a sample for each pixel of the tensor,
 * and 1.3 where that is cheap: resampling at a ratio near 1 blurs, which cost MobileNet v2 3 pictures in 200. Chroma
 * needs half as many, as in the 4:2:0 pictures that models learn from. */
static int side_needed(const Decoder *decoder, int c, int axis)
{
    const Plan *plan = &decoder->jpeg->plan;
    double samples = (double)plan->region[axis].size * blocks_of(decoder, c, axis) / mcu_pixels(decoder, axis);
    bool chroma = c > 0 && decoder->jpeg->picture.colour == COLOUR_YCC;
    int side = 1;
    while (side < DCTSIZE && samples * side < plan->resized[axis] * (chroma ? 0.5 : side < REDUCED_SIDE ? 1.3 : 1))
        side *= 2;
    return side;
}

/* At most: the wanted rows, and for a file of several scans every coefficient, which libjpeg keeps to the last scan. */
static long long bytes_needed(Decoder *decoder)
{
    long long side = GREATER(side_needed(decoder, 0, 0), side_needed(decoder, 0, 1)), bytes = 0;
    for (int c = 0; c < decoder->info.num_components; c++) {
        long long across = (long long)decoder->mcus[0] * blocks_of(decoder, c, 0) * blocks_of(decoder, c, 1);
        long long scaled = LESSER(side * blocks_of(decoder, 0, 0) / blocks_of(decoder, c, 0), DCTSIZE);
        bytes += across * decoder->wanted[1].size * GREATER(scaled, side) * GREATER(scaled, side);
        if (jpeg_has_multiple_scans(&decoder->info))
            bytes += across * decoder->mcus[1] * (long long)sizeof(JBLOCK);
    }
    return bytes;
}

/* Makes room for the wanted MCU rows of each plane, given the sides of its decoded blocks. */
static void lay_out(Decoder *decoder, int sides[][2], uint8_t *out[])
{
    Plane *planes = decoder->jpeg->picture.planes;
    size_t starts[4], size = 0;
    for (int c = 0; c < decoder->planes; c++) {
        Plane *plane = &planes[c];
        for (int axis = 0; axis < 2; axis++) {
            plane->samples[axis] = blocks_of(decoder, c, axis) * sides[c][axis];
            plane->per[axis] = mcu_pixels(decoder, axis);
        }
        plane->step = 1;
        plane->stride = ((size_t)decoder->mcus[0] * plane->samples[0] + 31) / 32 * 32;
        plane->first_row = decoder->wanted[1].start * plane->samples[1];
        starts[c] = size;
        size += plane->stride * decoder->wanted[1].size * plane->samples[1];
    }
    uint8_t *block = scratch(SCRATCH_PLANES, size);
    if (!block)
        stop(decoder, JPEG_NO_MEMORY);
    decoder->jpeg->picture_bytes = size;
    for (int c = 0; c < decoder->planes; c++)
        planes[c].data = out[c] = block + starts[c];
}

static bool copy_table(HuffmanSpec *spec, JHUFF_TBL *const tables[], int number, bool ac)
{
    const JHUFF_TBL *table = number < NUM_HUFF_TBLS ? tables[number] : NULL;
    if (!table && number >= 2)
        return false;
    table = table ? table : &standard_tables[ac][number];
    memcpy(spec->counts, table->bits + 1, sizeof spec->counts);
    memcpy(spec->symbols, table->huffval, sizeof spec->symbols);
    return true;
}

static bool try_reduced(Decoder *decoder)
{
    j_decompress_ptr info = &decoder->info;
    int count = info->num_components, sides[REDUCED_COMPONENTS][2];
    bool common = !info->progressive_mode && !info->arith_code && info->data_precision == 8 &&
                  count <= REDUCED_COMPONENTS && info->comps_in_scan == count;
    if (!common || side_needed(decoder, 0, 0) > REDUCED_SIDE || side_needed(decoder, 0, 1) > REDUCED_SIDE)
        return false;
    Scan scan = {
        .data = info->src->next_input_byte,
        .size = info->src->bytes_in_buffer,
        .mcus_across = decoder->mcus[0],
        .wanted = {decoder->wanted[0], decoder->wanted[1]},
        .restart_interval = info->restart_interval,
        .count = count,
    };
    for (int c = 0; c < count; c++) {
        const jpeg_component_info *given = &info->comp_info[c];
        Component *component = &scan.components[c];
        if (info->cur_comp_info[c] != given || given->quant_tbl_no >= NUM_QUANT_TBLS ||
            !info->quant_tbl_ptrs[given->quant_tbl_no] ||
            !copy_table(&component->dc, info->dc_huff_tbl_ptrs, given->dc_tbl_no, false) ||
            !copy_table(&component->ac, info->ac_huff_tbl_ptrs, given->ac_tbl_no, true))
            return false;
        component->quant = info->quant_tbl_ptrs[given->quant_tbl_no]->quantval;
        for (int axis = 0; axis < 2; axis++) {
            component->blocks[axis] = blocks_of(decoder, c, axis);
            component->side[axis] = sides[c][axis] = LESSER(side_needed(decoder, c, axis), REDUCED_SIDE);
        }
    }
    if (count == 1 && scan.components[0].blocks[0] * scan.components[0].blocks[1] > 1)
        return false; /* a lone component is not stored in such MCUs, whatever its header says */
    uint8_t *out[REDUCED_COMPONENTS];
    lay_out(decoder, sides, out);
    for (int c = 0; c < decoder->planes; c++) {
        scan.components[c].out = out[c];
        scan.components[c].stride = decoder->jpeg->picture.planes[c].stride;
    }
    return decode_reduced(&scan);
}

static void decode_by_libjpeg(Decoder *decoder)
{
    j_decompress_ptr info = &decoder->info;
    info->raw_data_out = TRUE;
    info->do_block_smoothing = FALSE;
    info->scale_num = GREATER(side_needed(decoder, 0, 0), side_needed(decoder, 0, 1));
    info->scale_denom = DCTSIZE;
    for (int c = decoder->planes; c < info->num_components; c++)
        info->comp_info[c].component_needed = FALSE;
    decoder->may_skip &= info->progressive_mode && !info->arith_code && !decoder->unended;
    jpeg_start_decompress(info);
    if ((decoder->unended || decoder->skipped > 0) && !has_every_scan(info))
        cut_short(decoder);

    int sides[4][2];
    uint8_t *out[4];
    for (int c = 0; c < decoder->planes; c++)
        sides[c][0] = sides[c][1] = SCALED_SIZE(&info->comp_info[c]);
    lay_out(decoder, sides, out);

    JSAMPROW rows[4][MAX_SAMP_FACTOR * DCTSIZE] = {0};
    JSAMPARRAY image[4] = {rows[0], rows[1], rows[2], rows[3]};
    for (int y = -decoder->wanted[1].start; y < decoder->wanted[1].size; y++) {
        for (int c = 0; c < decoder->planes; c++) {
            const Plane *plane = &decoder->jpeg->picture.planes[c];
            info->comp_info[c].component_needed = y >= 0; /* rows above a crop are read but not transformed */
            for (int row = 0; row < plane->samples[1]; row++)
                rows[c][row] = out[c] + (GREATER(y, 0) * plane->samples[1] + row) * plane->stride;
        }
        if (!jpeg_read_raw_data(info, image, MAX_SAMP_FACTOR * DCTSIZE))
            cut_short(decoder);
    }
}

/* A plan whose region holds every crop, at the finest scale that any of them needs. */
static Plan plan_for_all(const Jpeg *jpeg, int orientation, const double *crops, size_t count, const Target *target)
{
    Plan all = plan_fit(jpeg->width, jpeg->height, orientation, crops, target);
    double zoom[2] = {0, 0};
    for (size_t i = 0; count > 1 && i < count; i++) {
        Plan plan = plan_fit(jpeg->width, jpeg->height, orientation, crops + 4 * i, target);
        for (int axis = 0; axis < 2; axis++) {
            Span one = plan.region[axis], *held = &all.region[axis];
            int start = LESSER(one.start, held->start);
            *held = (Span){start, GREATER(one.start + one.size, held->start + held->size) - start};
            zoom[axis] = GREATER(zoom[axis], (double)plan.resized[axis] / one.size);
            all.resized[axis] = (int)(held->size * zoom[axis] + 0.5); /* sides of 16 and 14 bits, so this fits */
        }
    }
    return all;
}

static void decode(Decoder *decoder, const uint8_t *data, size_t size, JpegLimits limits, const double *crops,
                   size_t count, const Target *target)
{
    j_decompress_ptr info = &decoder->info;
    Jpeg *jpeg = decoder->jpeg;
    if (setjmp(decoder->escape))
        return;
    jpeg_create_decompress(info); /* afresh, or one picture's tables would stand in for the next one's */
    info->progress = &decoder->progress;
    jpeg_mem_src(info, data, size);
    jpeg_set_marker_processor(info, JPEG_APP0 + 1, on_app1);
    jpeg_read_header(info, TRUE);
    jpeg->width = info->image_width;
    jpeg->height = info->image_height;
    if ((int64_t)jpeg->width * jpeg->height > limits.pixels)
        stop(decoder, JPEG_TOO_LARGE);
    if (!has_end(info->src->next_input_byte, info->src->bytes_in_buffer))
        expect_no_end(decoder);

    jpeg->picture = (Picture){.colour = colour_of(decoder)};
    jpeg->plan = plan_for_all(jpeg, GREATER(decoder->orientation, 1), crops, count, target);
    decoder->planes = planes_needed(jpeg->picture.colour, target);
    for (int axis = 0; axis < 2; axis++) {
        int pixels = mcu_pixels(decoder, axis);
        decoder->mcus[axis] = ((axis ? jpeg->height : jpeg->width) + pixels - 1) / pixels;
        decoder->wanted[axis] = plane_span(&(Plane){.samples = {1, 1}, .per = {pixels, pixels}}, &jpeg->plan, axis);
    }
    if (decoder->unended)
        decoder->wanted[1].size = decoder->mcus[1] - decoder->wanted[1].start;
    if ((jpeg->needed_bytes = bytes_needed(decoder)) > limits.bytes)
        stop(decoder, JPEG_NEEDS_ROOM);
    if (!reduced_enabled || decoder->unended || !try_reduced(decoder))
        decode_by_libjpeg(decoder);
}

JpegStatus jpeg_decode(const uint8_t *data, size_t size, JpegLimits limits, const double *crops, size_t count,
                       const Target *target, Jpeg *jpeg)
{
    for (bool may_skip = true;; may_skip = false) { /* only all of a file's scans can show that it is faulty */
        Decoder decoder = {.jpeg = jpeg, .status = JPEG_DECODED, .may_skip = may_skip, .skipped = -1};
        decoder.progress.progress_monitor = on_progress;
        decoder.info.err = jpeg_std_error(&decoder.errors);
        decoder.errors.error_exit = on_error;
        decoder.errors.emit_message = on_message;
        decode(&decoder, data, size, limits, crops, count, target);
        jpeg_destroy_decompress(&decoder.info);
        if (decoder.status != JPEG_FAULTY || decoder.skipped < 0)
            return decoder.status;
    }
}
