#include "jpeg_writer.h"

#include <setjmp.h>
#include <stdio.h>

#include <jpeglib.h>

typedef struct {
    struct jpeg_compress_struct info; /* first, so that the callback can find the rest */
    struct jpeg_error_mgr errors;
    jmp_buf escape;
} Encoder;

static void on_error(j_common_ptr info) { longjmp(((Encoder *)info)->escape, 1); }

static bool encode(Encoder *encoder, const uint8_t *pixels, int width, int height, int quality, uint8_t **file,
                   unsigned long *size)
{
    j_compress_ptr info = &encoder->info;
    if (setjmp(encoder->escape)) {
        if (info->dest)
            info->dest->term_destination(info); /* which says where the file has moved to as it grew */
        return false;
    }
    jpeg_create_compress(info);
    jpeg_mem_dest(info, file, size);
    info->image_width = width;
    info->image_height = height;
    info->input_components = 3;
    info->in_color_space = JCS_RGB;
    jpeg_set_defaults(info);
    jpeg_set_quality(info, quality, TRUE);
    jpeg_start_compress(info, TRUE);
    while (info->next_scanline < info->image_height)
        jpeg_write_scanlines(info, &(JSAMPROW){(JSAMPROW)pixels + (size_t)info->next_scanline * width * 3}, 1);
    jpeg_finish_compress(info);
    return true;
}

bool jpeg_encode(const uint8_t *pixels, int width, int height, int quality, uint8_t **file, unsigned long *size)
{
    Encoder encoder = {0};
    encoder.info.err = jpeg_std_error(&encoder.errors);
    encoder.errors.error_exit = on_error;
    *file = NULL;
    *size = 0;
    bool done = encode(&encoder, pixels, width, height, quality, file, size);
    jpeg_destroy_compress(&encoder.info);
    return done;
}
