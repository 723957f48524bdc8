// What the variants of reverse share.
#pragma once

#include "kernels/operator.h"
#include "visops/reverse.h"

enum { REVERSE_INPUT, REVERSE_OUTPUT };

// The problem in its fewest axes, innermost first. Flipped axes and kept ones alternate, none but a
// lone one has an extent of 1, and the innermost counts units.
typedef struct reverse_shape {
    int64_t extents[VISOPS_MAX_RANK];
    int64_t bytes; // of the whole tensor
    int rank;
    int unit; // the most bytes, a power of two up to 8, that stay together and are aligned
    bool flips_innermost;
} reverse_shape;

VO_BEGIN_C
extern const vo_operator vo_reverse;

extern const vo_variant vo_reverse_packs_cuda, vo_reverse_tiles_cuda;
VO_DECLARE_CPU_VARIANT(vo_reverse_windows);

// The unit does not depend on the live count.
reverse_shape vo_reverse_shape(const void *desc);
VO_END_C

VO_INLINE bool reverse_flips(const reverse_shape *shape, int axis) {
    return shape->flips_innermost == (axis % 2 == 0);
}
