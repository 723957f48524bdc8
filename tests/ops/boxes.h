// What the RoIAlign records share. A box is a row of (image, x1, y1, x2, y2).
#pragma once

#include "tests/support.h"

#include "kernels/ops/roi_align/roi_align.h"

#include <math.h>

// With n=1, none of these gives anything.
static const double bad_rows[][ROI_BOX_VALUES] = {
    {1, 0, 0, 5, 5},         {-1, 0, 0, 5, 5},       {NAN, 0, 0, 5, 5},
    {3e9, 0, 0, 5, 5},       {INFINITY, 0, 0, 5, 5}, {0, 0, 0, INFINITY, 5},
    {0, 0, -INFINITY, 5, 5}, {0, NAN, 0, 5, 5},      {0, 0, 0, 5, NAN},
};

// Huge, inverted, empty, outside and at the edges, for two maps of 37x52.
static const double strange_rows[][ROI_BOX_VALUES] = {
    {0, 0, 0, 1e9, 1e9},
    {0, -1e9, -1e9, 1e9, 1e9},
    {0, -3e7, -5e6, 4e7, 30},
    {0, -1e30, -1e30, 1e30, 1e30},
    {0, -3e38, 0, 3e38, 5},
    {0, 0, 0, 52, 37},
    {0, -20, -20, 90, 70},
    {0, 30, 25, 4, 2},
    {0, 70, 50, -20, -9},
    {0, 5, 5, 5, 5},
    {0, 100, 100, 120, 120},
    {0, -30, -30, -5, -5},
    {0, -1, -1, 0, 0},
    {0, 51, 36, 53, 38},
    {0, -1e31, -1e31, 100, 100},
    {0, -3e38, -3e38, 0, 0},
    {0, -1e305, -1e305, 100, 100},
    {0, 3e38, 3e38, -4, -4},
    {1.5, 3, 3, 3.001, 30},
};

#define ROWS(operand, rows)                                                                        \
    .values[operand] = (const double *)(rows),                                                     \
    .counts[operand] = (int64_t)VO_COUNT(rows) * ROI_BOX_VALUES

// Of an f32 plan, forward or backward, whose one box reaches from `low` to `high` on both axes.
double seconds_for_box(const visops_plan *plan, float low, float high);

// A sweep, whose state is the start of a line.
void in_every_dtype_and_layout(void **state);

void draw_roi_align(vo_random *random, vo_text *line);
// The same, and gives the map's height and width.
void draw_pooling(vo_random *random, vo_text *line, int *map);
