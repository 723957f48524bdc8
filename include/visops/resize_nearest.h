/* Nearest-neighbour resizing, as PyTorch's: input [n, c, h, w] -> output [n, c, size[0], size[1]].
 * Each side is from 1 to 2^29. It copies bits. */
#ifndef VISOPS_RESIZE_NEAREST_H
#define VISOPS_RESIZE_NEAREST_H

#include "visops/plan.h"

typedef int32_t visops_nearest_rule;
enum {
    VISOPS_NEAREST_FLOOR = 0, /* the pixel under an output's top left corner: PyTorch's `nearest` */
    VISOPS_NEAREST_CENTRE = 1 /* the one under its centre: `nearest-exact` */
};

typedef struct visops_resize_nearest_desc {
    uint64_t struct_size;
    visops_dtype dtype; /* f32, f16, bf16 or u8 */
    int32_t align;      /* of the tensors' data, in bytes */
    visops_layout layout;
    visops_nearest_rule rule;
    int64_t n;       /* the most images in a call */
    int64_t c, h, w; /* of the input */
    int64_t size[2]; /* height, width */
} visops_resize_nearest_desc;

/* The fields up to `packed`, and `threads`, are those of visops_args. */
typedef struct visops_resize_nearest_args {
    uint64_t struct_size;
    void *workspace;
    uint64_t workspace_size;
    void *stream;
    const visops_packed *packed; /* NULL: there are no weights */
    const visops_tensor *input, *output;
    const visops_threads *threads;
} visops_resize_nearest_args;

/* clang-format off */
#define VISOPS_RESIZE_NEAREST_DESC_INIT \
    {sizeof(visops_resize_nearest_desc), VISOPS_F32, 16, VISOPS_NCHW, VISOPS_NEAREST_FLOOR, \
     0, 0, 0, 0, {0, 0}}
#define VISOPS_RESIZE_NEAREST_ARGS_INIT {sizeof(visops_resize_nearest_args), 0, 0, 0, 0, 0, 0, 0}
/* clang-format on */

VISOPS_API visops_status visops_resize_nearest_select(visops_context *context,
                                                      const visops_resize_nearest_desc *desc,
                                                      const visops_preference *preference,
                                                      visops_plan **plan);
VISOPS_API visops_status visops_resize_nearest_select_range(visops_context *context,
                                                            const visops_resize_nearest_desc *least,
                                                            const visops_resize_nearest_desc *most,
                                                            const visops_preference *preference,
                                                            visops_plan **plan);
VISOPS_API visops_status visops_resize_nearest_can_implement(
    const visops_plan *plan, const visops_resize_nearest_args *args);
VISOPS_API visops_status visops_resize_nearest_run(const visops_plan *plan,
                                                   const visops_resize_nearest_args *args);

#endif
