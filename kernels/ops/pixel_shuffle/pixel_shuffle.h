// What the variants of pixel_shuffle share.
//
// In either layout, one operand is woven from strands of the other: it takes an element of each in
// turn. In NCHW a row of the larger image is woven from `factor` rows of the smaller one. In NHWC a
// pixel of the smaller image is woven from factor² pixels of the larger one.
#pragma once

#include "kernels/operator.h"
#include "visops/pixel_shuffle.h"

enum { SHUFFLE_INPUT, SHUFFLE_OUTPUT };
enum { WEAVE_RANK = 5 };

typedef struct weave_axis {
    int64_t extent;
    int64_t woven, strands; // the strides
} weave_axis;

// The axes are in the order of the woven operand's memory, innermost first. Those before `along`
// choose a strand, that one runs along the strands, and the rest choose a woven row.
typedef struct weave {
    weave_axis axes[WEAVE_RANK];
    int along;
    int woven, strands; // the operands
} weave;

VO_BEGIN_C
extern const vo_operator vo_pixel_shuffle;

extern const vo_variant vo_pixel_shuffle_tiles_cuda, vo_pixel_shuffle_columns_cuda;
VO_DECLARE_CPU_VARIANT(vo_pixel_shuffle_rows);

// `call` gives the pitches, and may be NULL for dense operands.
weave vo_weave(const void *desc, const vo_call *call);
int64_t vo_pixel_shuffle_bytes(const vo_problem *problem); // of either operand
VO_END_C
