// What the variants of combine and gather share. Both make each row of the output from a row of an
// input, which an index may choose, and from one of another operand, which may repeat.
#pragma once

#include "kernels/activation.h"
#include "kernels/addend.h"
#include "visops/combine.h"
#include "visops/gather.h"

enum { COMBINE_INPUT, COMBINE_OTHER, COMBINE_OUTPUT };
enum { GATHER_TABLE, GATHER_INDEX, GATHER_ADDEND, GATHER_OUTPUT };

typedef struct combine_size {
    int64_t rows, columns;
} combine_size;

typedef struct combine_call {
    int64_t rows, columns;
    vo_repeated_rows input, other, output;
    const void *index;
    visops_dtype dtype;
    visops_activation act;
    bool has_long_index, multiplies;
} combine_call;

// Where a row's input starts, or -1 for zeros.
VO_INLINE int64_t combine_source(const combine_call *call, int64_t row) {
    if (call->index)
        row = call->has_long_index ? ((const int64_t *)call->index)[row]
                                   : ((const int32_t *)call->index)[row];
    return row >= 0 && row < call->input.count ? row * call->input.pitch : -1;
}

VO_BEGIN_C
extern const vo_operator vo_combine, vo_gather;

extern const vo_variant vo_combine_packs_cuda;
VO_DECLARE_CPU_VARIANT(vo_combine_rows);
extern const vo_variant *const vo_combine_variants[];

// Dense rows are joined into as few as the other operand's period allows.
combine_call vo_combine_call(const vo_kernel *kernel, const vo_call *call);
combine_size vo_combine_size(const vo_problem *problem);
double vo_combine_error_bound(const vo_problem *problem);
VO_END_C
