/* From packed RGB pixels to a baseline JPEG. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* False when out of memory. The caller frees `*file` either way. */
bool jpeg_encode(const uint8_t *pixels, int width, int height, int quality, uint8_t **file, unsigned long *size);
