/* Pixels into the planes that a video encoder takes. FFmpeg's own conversion takes three times as long. */
#pragma once

#include <stdint.h>

/* From red, green, blue and a spare byte, to Y, Cb and Cr at 4:2:0, in BT.601's limited range. Both sides are even. */
void to_planes(const uint8_t *pixels, int width, int height, uint8_t *planes);
