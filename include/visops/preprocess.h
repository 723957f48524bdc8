/* From frames of bytes to a network's input: input u8 [n, h, w, 3] -> output [n, 3, canvas]. Each
 * frame is resized to `size` without rounding, becomes (x / 255 - mean) / std in RGB order, and
 * lies at `offset` on a canvas of `fill`. The input may have a row and an image pitch. Each side is
 * from 1 to 2^29. In either operand, n may come as several axes, or be left out for one frame. */
#ifndef VISOPS_PREPROCESS_H
#define VISOPS_PREPROCESS_H

#include "visops/frame.h"
#include "visops/plan.h"

typedef int32_t visops_channel_order;
enum { VISOPS_ORDER_RGB = 0, VISOPS_ORDER_BGR = 1 };

typedef struct visops_preprocess_desc {
    uint64_t struct_size;
    visops_dtype dtype;         /* of the output: f32, f16 or bf16 */
    int32_t align;              /* of the tensors' data, in bytes */
    visops_layout layout;       /* of the output */
    int32_t antialias;          /* 1 widens the filter when shrinking */
    int64_t n;                  /* the most frames in a call */
    int64_t h, w;               /* of a frame */
    int64_t size[2];            /* height, width */
    int64_t canvas[2];          /* zeros follow `size` */
    int64_t offset[2];          /* from the top and the left; the frame must fit */
    double fill;                /* written as it is */
    double mean[3], std[3];     /* of red, green and blue; std is by default 1, and never 0 */
    visops_channel_order order; /* of a frame */
    int32_t reserved;           /* 0 */
} visops_preprocess_desc;

/* The fields up to `packed`, and `threads`, are those of visops_args. */
typedef struct visops_preprocess_args {
    uint64_t struct_size;
    void *workspace;
    uint64_t workspace_size;
    void *stream;
    const visops_packed *packed; /* NULL: there are no weights */
    const visops_tensor *input, *output;
    const visops_threads *threads;
} visops_preprocess_args;

/* clang-format off */
#define VISOPS_PREPROCESS_DESC_INIT \
    {sizeof(visops_preprocess_desc), VISOPS_F32, 16, VISOPS_NCHW, 0, 0, 0, 0, \
     {0, 0}, {0, 0}, {0, 0}, 0.0, {0.0, 0.0, 0.0}, {1.0, 1.0, 1.0}, VISOPS_ORDER_RGB, 0}
#define VISOPS_PREPROCESS_ARGS_INIT {sizeof(visops_preprocess_args), 0, 0, 0, 0, 0, 0, 0}
/* clang-format on */

VISOPS_API visops_status visops_preprocess_select(visops_context *context,
                                                  const visops_preprocess_desc *desc,
                                                  const visops_preference *preference,
                                                  visops_plan **plan);
VISOPS_API visops_status visops_preprocess_select_range(visops_context *context,
                                                        const visops_preprocess_desc *least,
                                                        const visops_preprocess_desc *most,
                                                        const visops_preference *preference,
                                                        visops_plan **plan);
VISOPS_API visops_status visops_preprocess_can_implement(const visops_plan *plan,
                                                         const visops_preprocess_args *args);
VISOPS_API visops_status visops_preprocess_run(const visops_plan *plan,
                                               const visops_preprocess_args *args);

#endif
