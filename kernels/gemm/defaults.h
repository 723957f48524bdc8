// What the default rules of operators know of the GEMM.
#pragma once

#include "arch/device.h"

// Its tiles are smaller than cooperative ones, and the last epilogue is never hidden. That takes
// more than three waves to repay.
static inline bool vo_ping_pong_pays(int64_t m, int64_t n, const vo_device *device) {
    return (double)vo_ceil_div(m, 128) * (double)vo_ceil_div(n, 128) >
           3.0 * (double)device->identity.units;
}
