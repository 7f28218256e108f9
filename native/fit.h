/* Fitting a picture of any origin to a tensor: orient, crop, resize, convert and quantise, a row at a time.
 *
 * "Stored" coordinates are the picture's as it lies in memory, at full size; "upright" ones follow its orientation. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef enum { RESIZE_STRETCH, RESIZE_LETTERBOX, RESIZE_CROP, RESIZE_CORNER, RESIZE_PAD } Resize;

typedef struct {
    int width, height, channels;
    bool planar;
    Resize resize;
    int fill;
    int item_size;     /* 1 or 4 */
    const void *table; /* [channels][256] items */
    void *out;
    bool bgr;
    int lead[2]; /* how far left of the centre and above it a letterboxed picture lies, if it has the room */
} Target;

typedef struct {
    int start, size;
} Span;

/* Which part of a picture goes to which part of the tensor. Each pair is x, then y. */
typedef struct {
    int orientation;
    int upright[2];
    Span region[2];  /* the part of the picture to read, in stored pixels */
    int resized[2];  /* its size after resizing, still as stored */
    Span content[2]; /* where it lies in the tensor */
    double scale[2], offset[2]; /* from fractions of the tensor to fractions of the upright picture */
} Plan;

typedef struct {
    const uint8_t *data; /* the first sample of row `first_row` */
    size_t stride;
    int step; /* bytes from one sample to the next */
    int first_row;
    int samples[2], per[2]; /* along each axis there are `samples` for every `per` stored pixels */
} Plane;

typedef enum { COLOUR_GREY, COLOUR_RGB, COLOUR_YCC, COLOUR_CMYK, COLOUR_YCCK } Colour;

typedef struct {
    Colour colour;
    bool limited_range, bt709;
    Plane planes[4];
} Picture;

/* `crop` is left, top, right and bottom as finite fractions of the upright picture. It covers at least one pixel. */
Plan plan_fit(int width, int height, int orientation, const double crop[4], const Target *target);

/* The samples of a plane that a plan reads along an axis. */
Span plane_span(const Plane *plane, const Plan *plan, int axis);

/* How many planes a fit reads. Luma is enough for a grey tensor. */
int planes_needed(Colour colour, const Target *target);

Picture packed_picture(const uint8_t *pixels, int width, int channels);
Picture frame_picture(const uint8_t *planes, int width, int height, bool full_range, bool bt709);

/* Fills the whole tensor. False when out of memory. */
bool fit(const Picture *picture, const Plan *plan, const Target *target);
