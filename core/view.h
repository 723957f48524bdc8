// Tensors as views of larger buffers: folded axes, pitches, and whether two of them overlap.
#pragma once

#include "core/sizes.h"

enum { VO_MAX_PITCH = 1 << 30 }; // elements; frames and dense rows may have more

// Which of an operand's strides each call may choose.
typedef enum vo_view {
    VO_DENSE,
    VO_ROWS,   // that of a matrix's rows, or of a vector's elements
    VO_PIXELS, // that of an NHWC image's pixels, from which those of its rows and images follow
    VO_FRAMES, // those of the rows and of the images of frames [n, h, w] or [n, h, w, c]
    VO_STRIDED // all but the last, as of tokens [..., heads, width]; each token counts as a row
} vo_view;

// The runs of a tensor's elements in memory.
typedef struct vo_rows {
    int64_t count, length, pitch; // in elements
} vo_rows;

// The bytes that a tensor or a buffer holds: `count` runs in each of `images`.
typedef struct vo_footprint {
    uintptr_t start;
    int64_t length, count, pitch, images, image_pitch;
} vo_footprint;

VO_BEGIN_C
// The extent of an axis, with the tensor's leading axes folded so that it has `rank` of them. It is
// -1 if they hold a negative number or overflow.
int64_t vo_folded_extent(const visops_tensor *tensor, int rank, int axis);
int64_t vo_folded_stride(const visops_tensor *tensor, int rank, int axis);
// The tensor with `count` leading axes in place of its first, whose extent is their product.
visops_tensor vo_unfolded(const visops_tensor *tensor, const int64_t *extents, int count);

// The strides of axes of extent 1 do not count.
bool vo_same_strides(const visops_tensor *a, const visops_tensor *b);
// Whether it is dense with its axes in some order.
bool vo_is_permuted(const visops_tensor *tensor);
// Whether, in some order, each of a strided view's axes steps over all those within it.
bool vo_is_nested(const visops_tensor *tensor);

// A dense view is one row, and the images of frames are taken to follow without a further gap.
vo_rows vo_rows_of(const visops_tensor *tensor, vo_view view);
// The pitch that `given` has as a view of `dense`'s shape, whose leading axes it may unfold.
int64_t vo_given_pitch(const visops_tensor *given, const visops_tensor *dense, vo_view view);
void vo_set_pitch(visops_tensor *tensor, vo_view view, int64_t pitch);

// That of a strided view with gaps at more than two levels includes the innermost ones.
vo_footprint vo_footprint_of(const visops_tensor *tensor, vo_view view, const void *data);
// From its first byte to the end of its last.
int64_t vo_footprint_span(const vo_footprint *footprint);
// Whether they share a byte.
bool vo_overlap(const vo_footprint *a, const vo_footprint *b);
VO_END_C

// The others need the key pitched=1.
static inline bool vo_needs_no_key(vo_view view) {
    return view == VO_FRAMES || view == VO_STRIDED;
}

static inline vo_footprint vo_buffer_footprint(const void *data, int64_t bytes) {
    const vo_footprint footprint = {(uintptr_t)data, bytes, 1, bytes, 1, bytes};
    return footprint;
}
