/* The geometry of a fit. */
#include <math.h>

#include "fit.h"
#include "orientation.h"
#include "vectors.h"

enum { LEAST_BAR = 4 }; /* pixels. A detector misses things that touch the edge of its input */

static Span crop_span(double from, double to, int size)
{
    int start = (int)lrint(CLAMP(from, 0, 1) * size), end = (int)lrint(CLAMP(to, 0, 1) * size);
    start = LESSER(start, size - 1);
    return (Span){start, GREATER(end - start, 1)};
}

static Span centred(Span span, double wanted)
{
    int size = (int)lrint(CLAMP(wanted, 1, span.size));
    return (Span){span.start + (span.size - size) / 2, size};
}

Plan plan_fit(int width, int height, int orientation, const double crop[4], const Target *target)
{
    bool turned = is_transposed(orientation);
    Plan plan = {.orientation = orientation, .upright = {turned ? height : width, turned ? width : height}};
    int tensor[2] = {target->width, target->height};
    Span seen[2];
    double zoom[2];
    for (int axis = 0; axis < 2; axis++) {
        seen[axis] = crop_span(crop[axis], crop[axis + 2], plan.upright[axis]);
        zoom[axis] = (double)tensor[axis] / seen[axis].size;
    }
    for (int axis = 0; axis < 2; axis++) {
        Span content = {0, tensor[axis]}, region = seen[axis];
        if (target->resize == RESIZE_LETTERBOX || target->resize == RESIZE_CORNER)
            content = centred(content, region.size * LESSER(zoom[0], zoom[1]));
        else if (target->resize == RESIZE_PAD)
            content = centred(content, region.size * LESSER(1, LESSER(zoom[0], zoom[1])));
        else if (target->resize == RESIZE_CROP)
            region = centred(region, tensor[axis] / GREATER(zoom[0], zoom[1]));
        if (target->resize == RESIZE_CORNER || target->resize == RESIZE_PAD)
            content.start = 0;
        else if (content.start >= target->lead[axis] + LEAST_BAR)
            content.start -= target->lead[axis];

        double pixel = (double)region.size / content.size;
        plan.content[axis] = content;
        plan.scale[axis] = pixel * tensor[axis] / plan.upright[axis];
        plan.offset[axis] = (region.start - pixel * content.start) / plan.upright[axis];

        if (is_mirrored(orientation, axis))
            region.start = plan.upright[axis] - region.start - region.size;
        plan.region[axis ^ turned] = region;
        plan.resized[axis ^ turned] = content.size;
    }
    return plan;
}

Span plane_span(const Plane *plane, const Plan *plan, int axis)
{
    Span region = plan->region[axis];
    int samples = plane->samples[axis], per = plane->per[axis];
    int start = region.start * samples / per;
    return (Span){start, ((region.start + region.size) * samples + per - 1) / per - start};
}

int planes_needed(Colour colour, const Target *target)
{
    if (colour == COLOUR_GREY || (colour == COLOUR_YCC && target->channels == 1))
        return 1;
    return colour == COLOUR_CMYK || colour == COLOUR_YCCK ? 4 : 3;
}

Picture packed_picture(const uint8_t *pixels, int width, int channels)
{
    Picture picture = {.colour = channels == 1 ? COLOUR_GREY : COLOUR_RGB};
    for (int c = 0; c < LESSER(channels, 3); c++)
        picture.planes[c] = (Plane){pixels + c, (size_t)width * channels, channels, 0, {1, 1}, {1, 1}};
    return picture;
}

Picture frame_picture(const uint8_t *planes, int width, int height, bool full_range, bool bt709)
{
    size_t half = (width + 1) / 2;
    const uint8_t *cb = planes + (size_t)width * height, *cr = cb + half * ((height + 1) / 2);
    return (Picture){
        .colour = COLOUR_YCC,
        .limited_range = !full_range,
        .bt709 = bt709,
        .planes = {{planes, width, 1, 0, {1, 1}, {1, 1}},
                   {cb, half, 1, 0, {1, 1}, {2, 2}},
                   {cr, half, 1, 0, {1, 1}, {2, 2}}},
    };
}
