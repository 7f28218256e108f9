/* Telling a change in the scene from noise, flicker and changing light. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { MOTION_GRID = 128, MOTION_MAX_SIDE = 16384 };

/* Starts zeroed. */
typedef struct {
    int width, height;
    float reference[MOTION_GRID * MOTION_GRID], current[MOTION_GRID * MOTION_GRID], change[MOTION_GRID * MOTION_GRID];
    uint16_t sums[MOTION_MAX_SIDE];
} MotionGate;

bool motion_moved(MotionGate *gate, const uint8_t *luma, int width, int height, size_t stride);
