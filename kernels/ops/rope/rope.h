// What the variants of rope share.
#pragma once

#include "kernels/addend.h"
#include "visops/rope.h"

enum { ROPE_INPUT, ROPE_COS, ROPE_SIN, ROPE_GAMMA, ROPE_OUTPUT };

// Strides count elements.
typedef struct rope_heads {
    void *data;
    int64_t row, head;
} rope_heads;

typedef struct rope_call {
    int64_t rows, heads, width;
    int64_t parts, turned, part_heads;
    int64_t span; // from a pair's first element to its second
    rope_heads input, output;
    vo_repeated_rows cos, sin;
    const void *gamma; // a head's for each part that turns; may be NULL
    double eps;
    visops_dtype dtype, gamma_dtype; // the second is the first, or f32
    bool normalises;
} rope_call;

static inline int64_t rope_span(const visops_rope_desc *d) {
    return d->pairing == VISOPS_PAIR_ADJACENT
               ? 1
               : d->width / (d->pairing == VISOPS_PAIR_HALVES ? 2 : 4);
}

// A head is blocks of two spans, whose pairs take the tables' columns in turn.
VO_INLINE int64_t rope_first_of_pair(int64_t span, int64_t pair) {
    return 2 * pair - pair % span;
}

VO_BEGIN_C
extern const vo_operator vo_rope;

extern const vo_variant vo_rope_pairs_cuda, vo_rope_exchange_cuda, vo_rope_warps_cuda;
VO_DECLARE_CPU_VARIANT(vo_rope_heads);

rope_call vo_rope_call(const vo_call *call);
// For every `prepare`: asks for gamma's type, and states the error bound where so many lanes share
// a head's squares.
void vo_rope_prepare(vo_kernel *kernel, int64_t lanes);
VO_END_C
