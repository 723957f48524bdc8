/* Bilinear resizing, as PyTorch's: input [n, c, h, w] -> output [n, c, size[0], size[1]]. Each side
 * is from 1 to 2^29. With `pitched`, input and output may be channel slices of wider NHWC images,
 * each with a pixel pitch of its own. */
#ifndef VISOPS_RESIZE_BILINEAR_H
#define VISOPS_RESIZE_BILINEAR_H

#include "visops/plan.h"

typedef struct visops_resize_bilinear_desc {
    uint64_t struct_size;
    visops_dtype dtype; /* f32, f16 or bf16 */
    int32_t align;      /* of the tensors' data, in bytes */
    visops_layout layout;
    int32_t antialias; /* 1 widens the filter when shrinking */
    int64_t n;         /* the most images in a call */
    int64_t c, h, w;   /* of the input */
    int64_t size[2];   /* height, width */
    int32_t pitched;   /* 1 takes channel slices of wider images, in NHWC */
    int32_t corners;   /* 1 is PyTorch's align_corners */
} visops_resize_bilinear_desc;

/* The fields up to `packed`, and `threads`, are those of visops_args. */
typedef struct visops_resize_bilinear_args {
    uint64_t struct_size;
    void *workspace;
    uint64_t workspace_size;
    void *stream;
    const visops_packed *packed; /* NULL: there are no weights */
    const visops_tensor *input, *output;
    const visops_threads *threads;
} visops_resize_bilinear_args;

/* clang-format off */
#define VISOPS_RESIZE_BILINEAR_DESC_INIT \
    {sizeof(visops_resize_bilinear_desc), VISOPS_F32, 16, VISOPS_NCHW, 0, 0, 0, 0, 0, {0, 0}, 0, 0}
#define VISOPS_RESIZE_BILINEAR_ARGS_INIT {sizeof(visops_resize_bilinear_args), 0, 0, 0, 0, 0, 0, 0}
/* clang-format on */

VISOPS_API visops_status visops_resize_bilinear_select(visops_context *context,
                                                       const visops_resize_bilinear_desc *desc,
                                                       const visops_preference *preference,
                                                       visops_plan **plan);
VISOPS_API visops_status visops_resize_bilinear_select_range(
    visops_context *context, const visops_resize_bilinear_desc *least,
    const visops_resize_bilinear_desc *most, const visops_preference *preference,
    visops_plan **plan);
VISOPS_API visops_status visops_resize_bilinear_can_implement(
    const visops_plan *plan, const visops_resize_bilinear_args *args);
VISOPS_API visops_status visops_resize_bilinear_run(const visops_plan *plan,
                                                    const visops_resize_bilinear_args *args);

#endif
