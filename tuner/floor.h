// The floor: the larger of a problem's bytes at the device's copy rate and its FLOPs at the
// device's matrix rate.
#pragma once

#include "core/dtype.h"
#include "tuner/fixture.h"

// In bytes and FLOPs a second. Each is measured when it is first needed.
typedef struct vo_rates {
    double copy;
    double matrix[VO_DTYPE_COUNT][VISOPS_MATH_TF32 + 1];
} vo_rates;

visops_status vo_floor_seconds(visops_context *context, const vo_fixture *fixture, visops_math math,
                               vo_rates *rates, double *seconds);
