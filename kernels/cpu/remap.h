// Copies a strided view of bytes to a dense output. A negative stride flips an axis, and a stride
// of 0 repeats.
#pragma once

#include "kernels/cpu/stream.h"

#define vo_remap_run VO_ISA_NAME(vo_remap_run)

enum { VO_REMAP_MAX_RANK = VISOPS_MAX_RANK + 1 };

typedef struct vo_remap_axis {
    int64_t extent, stride;
} vo_remap_axis;

typedef struct vo_remap {
    vo_source input;
    int64_t start; // the input byte that comes first in the output
    int rank;
    // Innermost first, with a stride of 1. Each other stride is 0, or plus or minus the bytes that
    // the axes before it cover.
    vo_remap_axis axes[VO_REMAP_MAX_RANK];
} vo_remap;

void vo_remap_run(const vo_remap *remap, const vo_device *device, void *output, bool streams);
