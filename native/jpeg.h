/* From a JPEG file to planes that are no larger than a tensor needs. */
#pragma once

#include "fit.h"

typedef enum { JPEG_DECODED, JPEG_FAULTY, JPEG_TOO_LARGE, JPEG_NEEDS_ROOM, JPEG_NO_MEMORY } JpegStatus;

typedef struct {
    long long pixels, bytes;
} JpegLimits;

typedef struct {
    Picture picture; /* in this thread's scratch memory, which starts with the first plane */
    size_t picture_bytes;
    Plan plan; /* of a lone crop. With several, its region holds them all */
    int width, height; /* as stored */
    long long needed_bytes;
    char fault[300];   /* a sentence for the sender */
} Jpeg;

/* Cleared to measure the reduced decoder against libjpeg. */
extern _Atomic bool reduced_enabled;

/* Call once, before any decoding. */
void jpeg_setup(void);

/* Decodes enough for each of `count` crops, which is at least 1. */
JpegStatus jpeg_decode(const uint8_t *data, size_t size, JpegLimits limits, const double *crops, size_t count,
                       const Target *target, Jpeg *jpeg);
