/* Moves channels into blocks of pixels, as PyTorch's pixel_shuffle: with a factor f,
 * input [n, c, h, w] -> output [n, c / f^2, f h, f w], where
 *
 *     output[k, f y + i, f x + j] = input[f^2 k + f i + j, y, x].
 *
 * `inverse` goes the other way, to [n, f^2 c, h / f, w / f]. Exact. */
#ifndef VISOPS_PIXEL_SHUFFLE_H
#define VISOPS_PIXEL_SHUFFLE_H

#include "visops/plan.h"

typedef struct visops_pixel_shuffle_desc {
    uint64_t struct_size;
    visops_dtype dtype; /* f32, f16 or bf16 */
    int32_t align;      /* of the tensors' data, in bytes */
    int64_t n;          /* the most images in a call */
    int64_t c, h, w;    /* of the input */
    int64_t factor;
    visops_layout layout;
    int32_t inverse;  /* 1 is pixel_unshuffle */
    int32_t pitched;  /* 1 takes channel slices of wider images, in NHWC */
    int32_t reserved; /* 0 */
} visops_pixel_shuffle_desc;

/* The fields up to `packed`, and `threads`, are those of visops_args. */
typedef struct visops_pixel_shuffle_args {
    uint64_t struct_size;
    void *workspace;
    uint64_t workspace_size;
    void *stream;
    const visops_packed *packed; /* NULL: there are no weights */
    const visops_tensor *input, *output;
    const visops_threads *threads;
} visops_pixel_shuffle_args;

/* clang-format off */
#define VISOPS_PIXEL_SHUFFLE_DESC_INIT \
    {sizeof(visops_pixel_shuffle_desc), VISOPS_F32, 16, 0, 0, 0, 0, 0, VISOPS_NCHW, 0, 0, 0}
#define VISOPS_PIXEL_SHUFFLE_ARGS_INIT \
    {sizeof(visops_pixel_shuffle_args), 0, 0, 0, 0, 0, 0, 0}
/* clang-format on */

VISOPS_API visops_status visops_pixel_shuffle_select(visops_context *context,
                                                     const visops_pixel_shuffle_desc *desc,
                                                     const visops_preference *preference,
                                                     visops_plan **plan);
VISOPS_API visops_status visops_pixel_shuffle_select_range(visops_context *context,
                                                           const visops_pixel_shuffle_desc *least,
                                                           const visops_pixel_shuffle_desc *most,
                                                           const visops_preference *preference,
                                                           visops_plan **plan);
VISOPS_API visops_status visops_pixel_shuffle_can_implement(const visops_plan *plan,
                                                            const visops_pixel_shuffle_args *args);
VISOPS_API visops_status visops_pixel_shuffle_run(const visops_plan *plan,
                                                  const visops_pixel_shuffle_args *args);

#endif
