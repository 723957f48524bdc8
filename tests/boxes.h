// Rows of (image, x1, y1, x2, y2) that the RoIAlign suites share.
#pragma once

#include "tests/support.h"

#include "kernels/ops/roi_align/roi_align.h"
#include "tuner/verify.h"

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
static inline double seconds_for_box(const visops_plan *plan, float low, float high) {
    vo_fixture fixture;
    vo_finding finding;
    assert_ok(vo_fixture_create(&test_context->device, &plan->problem, 1, &fixture));
    const float box[ROI_BOX_VALUES] = {0, low, low, high, high};
    memcpy(fixture.host[ROI_BOXES].data, box, sizeof box);
    assert_ok(vo_fixture_place_for_checking(&fixture));
    assert_ok(vo_verify(&fixture, plan, &finding));
    vo_fixture_destroy(&fixture);
    return finding.seconds;
}
