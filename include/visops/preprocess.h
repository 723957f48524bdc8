/* From frames of bytes to a network's input: input u8 [n, h, w, 3], or as `format` says -> output
 * [n, 3, canvas], or with `patch` [n, patches, features]. Each frame is resized to `size`, becomes
 * (x / 255 - mean) / std in RGB order, and lies at `offset` on a canvas of `fill`, which crops what
 * sticks out. Input and chroma may each have a row and an image pitch. Each side is from 1 to 2^29.
 * In each operand, n may come as several axes, or be left out for one frame. */
#ifndef VISOPS_PREPROCESS_H
#define VISOPS_PREPROCESS_H

#include "visops/frame.h"
#include "visops/plan.h"

typedef int32_t visops_channel_order;
enum { VISOPS_ORDER_RGB = 0, VISOPS_ORDER_BGR = 1 };

typedef int32_t visops_frame_filter;
enum { VISOPS_FILTER_BILINEAR = 0, VISOPS_FILTER_BICUBIC = 1, VISOPS_FILTER_LANCZOS = 2 };

typedef int32_t visops_frame_rounding;
enum {
    VISOPS_ROUND_NONE = 0,
    VISOPS_ROUND_PILLOW = 1 /* the bytes of Pillow's resize; it implies `antialias` */
};

typedef int32_t visops_frame_format;
enum {
    VISOPS_FORMAT_RGB8 = 0,  /* input [n, h, w, 3] */
    VISOPS_FORMAT_RGBA8 = 1, /* input [n, h, w, 4], whose alpha is ignored */
    VISOPS_FORMAT_GREY8 = 2, /* input [n, h, w] */
    VISOPS_FORMAT_NV12 = 3   /* input [n, h, w], and chroma [n, h / 2, w / 2, 2] */
};

typedef int32_t visops_yuv_matrix;
enum { VISOPS_MATRIX_BT601 = 0, VISOPS_MATRIX_BT709 = 1 };

typedef int32_t visops_yuv_range;
enum { VISOPS_RANGE_LIMITED = 0, VISOPS_RANGE_FULL = 1 };

/* Of a patch's features. */
typedef int32_t visops_patch_order;
enum {
    VISOPS_PATCH_CHW = 0, /* channel, time, row, column */
    VISOPS_PATCH_HWC = 1  /* time, row, column, channel */
};

typedef struct visops_preprocess_desc {
    uint64_t struct_size;
    visops_dtype dtype;         /* of the output: f32, f16, bf16, or u8 without normalising */
    int32_t align;              /* of the tensors' data, in bytes; `chroma` needs none */
    visops_layout layout;       /* of the output */
    int32_t antialias;          /* 1 widens the filter when shrinking */
    int64_t n;                  /* the most frames in a call */
    int64_t h, w;               /* of a frame */
    int64_t size[2];            /* height, width */
    int64_t canvas[2];          /* zeros follow `size` */
    int64_t offset[2];          /* from the top and the left; may be negative */
    double fill;                /* written as it is, in all channels */
    double mean[3], std[3];     /* of red, green and blue; std is by default 1, and never 0 */
    visops_channel_order order; /* of a frame in RGB8 or RGBA8 */
    visops_frame_filter filter;
    visops_frame_rounding round;
    visops_frame_format format;
    visops_yuv_matrix matrix; /* of NV12 */
    visops_yuv_range range;   /* likewise */
    int32_t patch;            /* a patch's side; 0 writes an image */
    visops_patch_order patch_order;
    int32_t merge;   /* patches go by blocks with so many on a side; by default 1 */
    int32_t repeat;  /* the times that a patch holds the frame; by default 1 */
    double fills[3]; /* of red, green and blue, in place of `fill` */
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
    const visops_tensor *chroma; /* for NV12 */
} visops_preprocess_args;

/* clang-format off */
#define VISOPS_PREPROCESS_DESC_INIT \
    {sizeof(visops_preprocess_desc), VISOPS_F32, 16, VISOPS_NCHW, 0, 0, 0, 0, \
     {0, 0}, {0, 0}, {0, 0}, 0.0, {0.0, 0.0, 0.0}, {1.0, 1.0, 1.0}, VISOPS_ORDER_RGB, \
     VISOPS_FILTER_BILINEAR, VISOPS_ROUND_NONE, VISOPS_FORMAT_RGB8, VISOPS_MATRIX_BT601, \
     VISOPS_RANGE_LIMITED, 0, VISOPS_PATCH_CHW, 1, 1, {0.0, 0.0, 0.0}}
#define VISOPS_PREPROCESS_ARGS_INIT {sizeof(visops_preprocess_args), 0, 0, 0, 0, 0, 0, 0, 0}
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
