#include "video_writer.h"

#include <endian.h>
#include <stddef.h>
#include <string.h>

#include "vectors.h"

enum { SHIFT = 15, EVEN_BYTES = 0x00ff00ff };

INLINE uint32_t pixel_at(const uint8_t *row, size_t x)
{
    uint32_t pixel;
    memcpy(&pixel, row + 4 * x, 4);
    return le32toh(pixel);
}

INLINE void luma_row(const uint8_t *row, size_t count, uint8_t *restrict out)
{
    for (size_t x = 0; x < count; x++) {
        uint32_t pixel = pixel_at(row, x);
        int red = pixel & 0xff, green = pixel >> 8 & 0xff, blue = pixel >> 16 & 0xff;
        out[x] = (8414 * red + 16519 * green + 3208 * blue + (33 << (SHIFT - 1))) >> SHIFT;
    }
}

/* Each from the sum of four pixels, whose red and blue are added up in one word. */
INLINE void chroma_row(const uint8_t *upper, const uint8_t *lower, size_t count, uint8_t *restrict cb,
                       uint8_t *restrict cr)
{
    for (size_t x = 0; x < count; x++) {
        uint32_t four[4] = {pixel_at(upper, 2 * x), pixel_at(upper, 2 * x + 1), pixel_at(lower, 2 * x),
                            pixel_at(lower, 2 * x + 1)};
        uint32_t outer = 0, inner = 0;
        for (int i = 0; i < 4; i++) {
            outer += four[i] & EVEN_BYTES;
            inner += four[i] & 0xff00;
        }
        int red = outer & 0xffff, green = inner >> 8, blue = outer >> 16, middle = 257 << (SHIFT + 1);
        cb[x] = (14392 * blue - 4857 * red - 9535 * green + middle) >> (SHIFT + 2);
        cr[x] = (14392 * red - 12052 * green - 2340 * blue + middle) >> (SHIFT + 2);
    }
}

INLINE void to_planes_body(const uint8_t *pixels, int width, int height, uint8_t *planes)
{
    size_t side = width, area = side * height;
    for (size_t y = 0; y < (size_t)height; y += 2) {
        const uint8_t *upper = pixels + 4 * y * side;
        uint8_t *cb = planes + area + y * side / 4;
        luma_row(upper, 2 * side, planes + y * side);
        chroma_row(upper, upper + 4 * side, side / 2, cb, cb + area / 4);
    }
}
VECTORISED(void, to_planes, (const uint8_t *pixels, int width, int height, uint8_t *planes),
           (pixels, width, height, planes))
