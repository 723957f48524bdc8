// What the variants of copy share.
#pragma once

#include "kernels/operator.h"
#include "visops/copy.h"

enum { COPY_INPUT, COPY_OUTPUT };

typedef struct copy_axis {
    int64_t extent;
    int64_t input, output; // the strides
} copy_axis;

// A call in its fewest axes, in the order of the output's memory. The first is a row, and is dense
// in both operands. No other has an extent of 1.
typedef struct copy_call {
    copy_axis axes[VISOPS_MAX_RANK];
    int rank;
    const void *input;
    void *output;
    float scale, shift;
    bool moves_bits;
} copy_call;

VO_BEGIN_C
extern const vo_operator vo_copy;

extern const vo_variant vo_copy_packs_cuda;
VO_DECLARE_CPU_VARIANT(vo_copy_rows);

copy_call vo_copy_call(const vo_call *call);
int64_t vo_copy_elements(const vo_problem *problem);
double vo_copy_error_bound(const vo_problem *problem);
VO_END_C
