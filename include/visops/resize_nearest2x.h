/* Nearest-neighbour upscaling: input [n, c, h, w] -> output [n, c, 2h, 2w]. Exact. With
 * `pitched`, each may be a channel slice of a wider NHWC image, with a pixel pitch of its own. */
#ifndef VISOPS_RESIZE_NEAREST2X_H
#define VISOPS_RESIZE_NEAREST2X_H

#include "visops/plan.h"

typedef struct visops_resize_nearest2x_desc {
    uint64_t struct_size;
    visops_dtype dtype; /* f32, f16 or bf16 */
    int32_t align;      /* of the tensors' data, in bytes */
    int64_t n;          /* the most images in a call */
    int64_t c, h, w;    /* of the input */
    visops_layout layout;
    int32_t pitched; /* 1 takes channel slices of wider images, in NHWC */
} visops_resize_nearest2x_desc;

/* The fields up to `packed`, and `threads`, are those of visops_args. */
typedef struct visops_resize_nearest2x_args {
    uint64_t struct_size;
    void *workspace;
    uint64_t workspace_size;
    void *stream;
    const visops_packed *packed; /* NULL: there are no weights */
    const visops_tensor *input, *output;
    const visops_threads *threads;
} visops_resize_nearest2x_args;

/* clang-format off */
#define VISOPS_RESIZE_NEAREST2X_DESC_INIT \
    {sizeof(visops_resize_nearest2x_desc), VISOPS_F32, 16, 0, 0, 0, 0, VISOPS_NCHW, 0}
#define VISOPS_RESIZE_NEAREST2X_ARGS_INIT \
    {sizeof(visops_resize_nearest2x_args), 0, 0, 0, 0, 0, 0, 0}
/* clang-format on */

VISOPS_API visops_status visops_resize_nearest2x_select(visops_context *context,
                                                        const visops_resize_nearest2x_desc *desc,
                                                        const visops_preference *preference,
                                                        visops_plan **plan);
VISOPS_API visops_status visops_resize_nearest2x_select_range(
    visops_context *context, const visops_resize_nearest2x_desc *least,
    const visops_resize_nearest2x_desc *most, const visops_preference *preference,
    visops_plan **plan);
VISOPS_API visops_status visops_resize_nearest2x_can_implement(
    const visops_plan *plan, const visops_resize_nearest2x_args *args);
VISOPS_API visops_status visops_resize_nearest2x_run(const visops_plan *plan,
                                                     const visops_resize_nearest2x_args *args);

#endif
