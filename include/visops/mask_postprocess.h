/* From logits to masks: input [n, h, w] -> masks u8 [n, size[0], row], stats i32 [n, 7]. Logits are
 * resized bilinearly to `canvas`, if there is one, and its `crop` at `offset` to `size`. A mask
 * holds the pixels above `threshold`. Each side is from 1 to 2^29, and a mask has under 2^31
 * pixels. In each operand, n may come as several axes, such as the [n, masks] of mask_upscale, or
 * be left out for one mask. */
#ifndef VISOPS_MASK_POSTPROCESS_H
#define VISOPS_MASK_POSTPROCESS_H

#include "visops/plan.h"

typedef int32_t visops_mask_format;
enum {
    VISOPS_MASK_U8 = 0,  /* a row is size[1] bytes of 0 or 1 */
    VISOPS_MASK_BITS = 1 /* eight pixels to a byte, the first in the top bit; zeros pad each row */
};

/* A row of `stats`. The box is inclusive, and zeros for an empty mask. */
enum {
    VISOPS_MASK_AREA = 0,
    VISOPS_MASK_ABOVE_HIGH = 1, /* pixels above threshold + margin */
    VISOPS_MASK_ABOVE_LOW = 2,  /* pixels above threshold - margin */
    VISOPS_MASK_X1 = 3,
    VISOPS_MASK_Y1 = 4,
    VISOPS_MASK_X2 = 5,
    VISOPS_MASK_Y2 = 6,
    VISOPS_MASK_STATS = 7
};

typedef struct visops_mask_postprocess_desc {
    uint64_t struct_size;
    visops_dtype dtype; /* of the logits: f32, f16 or bf16 */
    int32_t align;      /* of the tensors' data, in bytes; `stats` needs none */
    int64_t n;          /* the most masks in a call */
    int64_t h, w;       /* of the logits */
    int64_t canvas[2];  /* height, width; zeros resize only once */
    int64_t crop[2];    /* within `canvas`; zeros follow it */
    int64_t size[2];    /* of a mask */
    double threshold;
    double margin; /* 0 or more; by default 1 */
    visops_mask_format out;
    int32_t reserved;  /* 0 */
    int64_t offset[2]; /* of the crop on the canvas, from the top and the left */
} visops_mask_postprocess_desc;

/* The fields up to `packed`, and `threads`, are those of visops_args. */
typedef struct visops_mask_postprocess_args {
    uint64_t struct_size;
    void *workspace;
    uint64_t workspace_size;
    void *stream;
    const visops_packed *packed; /* NULL: there are no weights */
    const visops_tensor *input, *masks, *stats;
    const visops_threads *threads;
} visops_mask_postprocess_args;

/* clang-format off */
#define VISOPS_MASK_POSTPROCESS_DESC_INIT \
    {sizeof(visops_mask_postprocess_desc), VISOPS_F32, 16, 0, 0, 0, {0, 0}, {0, 0}, {0, 0}, \
     0.0, 1.0, VISOPS_MASK_U8, 0, {0, 0}}
#define VISOPS_MASK_POSTPROCESS_ARGS_INIT \
    {sizeof(visops_mask_postprocess_args), 0, 0, 0, 0, 0, 0, 0, 0}
/* clang-format on */

VISOPS_API visops_status visops_mask_postprocess_select(visops_context *context,
                                                        const visops_mask_postprocess_desc *desc,
                                                        const visops_preference *preference,
                                                        visops_plan **plan);
VISOPS_API visops_status visops_mask_postprocess_select_range(
    visops_context *context, const visops_mask_postprocess_desc *least,
    const visops_mask_postprocess_desc *most, const visops_preference *preference,
    visops_plan **plan);
VISOPS_API visops_status visops_mask_postprocess_can_implement(
    const visops_plan *plan, const visops_mask_postprocess_args *args);
VISOPS_API visops_status visops_mask_postprocess_run(const visops_plan *plan,
                                                     const visops_mask_postprocess_args *args);

#endif
