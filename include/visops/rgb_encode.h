/* From frames of bytes to planar views: input u8 [n, h, w, 3] -> output [n f f, 3, h / f, w / f].
 * View (b f + dy) f + dx holds the pixels [y f + dy, x f + dx] of frame b. The input may have a row
 * and an image pitch. Exact to the bit. */
#ifndef VISOPS_RGB_ENCODE_H
#define VISOPS_RGB_ENCODE_H

#include "visops/frame.h"
#include "visops/plan.h"

typedef struct visops_rgb_encode_desc {
    uint64_t struct_size;
    visops_dtype dtype; /* of the views: f32, f16 or bf16 */
    int32_t align;      /* of the tensors' data, in bytes */
    int64_t n;          /* the most frames in a call */
    int64_t h, w;       /* of a frame: multiples of `factor`; all three are up to 2^40 */
    int32_t factor;     /* f, from 1, the default, to 256 */
    visops_encoding encoding;
} visops_rgb_encode_desc;

/* The fields up to `packed`, and `threads`, are those of visops_args. */
typedef struct visops_rgb_encode_args {
    uint64_t struct_size;
    void *workspace;
    uint64_t workspace_size;
    void *stream;
    const visops_packed *packed; /* NULL: there are no weights */
    const visops_tensor *input, *output;
    const visops_threads *threads;
} visops_rgb_encode_args;

/* clang-format off */
#define VISOPS_RGB_ENCODE_DESC_INIT \
    {sizeof(visops_rgb_encode_desc), VISOPS_F32, 16, 0, 0, 0, 1, VISOPS_ENCODING_UNIT}
#define VISOPS_RGB_ENCODE_ARGS_INIT {sizeof(visops_rgb_encode_args), 0, 0, 0, 0, 0, 0, 0}
/* clang-format on */

VISOPS_API visops_status visops_rgb_encode_select(visops_context *context,
                                                  const visops_rgb_encode_desc *desc,
                                                  const visops_preference *preference,
                                                  visops_plan **plan);
VISOPS_API visops_status visops_rgb_encode_select_range(visops_context *context,
                                                        const visops_rgb_encode_desc *least,
                                                        const visops_rgb_encode_desc *most,
                                                        const visops_preference *preference,
                                                        visops_plan **plan);
VISOPS_API visops_status visops_rgb_encode_can_implement(const visops_plan *plan,
                                                         const visops_rgb_encode_args *args);
VISOPS_API visops_status visops_rgb_encode_run(const visops_plan *plan,
                                               const visops_rgb_encode_args *args);

#endif
