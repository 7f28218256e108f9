#include "orientation.h"

#include <string.h>

enum { ORIENTATION_TAG = 0x0112, TYPE_LONG = 4, ENTRY_BYTES = 12 };

static uint32_t number(const uint8_t *at, int bytes, bool big_endian)
{
    uint32_t value = 0;
    for (int i = 0; i < bytes; i++)
        value = value << 8 | at[big_endian ? i : bytes - 1 - i];
    return value;
}

int exif_orientation(const uint8_t *segment, size_t size)
{
    if (size < 14 || memcmp(segment, "Exif\0\0", 6))
        return 0;
    const uint8_t *tiff = segment + 6;
    size -= 6;
    bool big = tiff[0] == 'M';
    size_t at = number(tiff + 4, 4, big);
    if (at > size - 2)
        return 0;
    uint32_t entries = number(tiff + at, 2, big);
    for (at += 2; entries && at + ENTRY_BYTES <= size; entries--, at += ENTRY_BYTES) {
        if (number(tiff + at, 2, big) == ORIENTATION_TAG) {
            uint32_t value = number(tiff + at + 8, number(tiff + at + 2, 2, big) == TYPE_LONG ? 4 : 2, big);
            return value <= 8 ? (int)value : 0;
        }
    }
    return 0;
}
