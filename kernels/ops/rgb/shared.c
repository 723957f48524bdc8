#include "kernels/ops/rgb/shared.h"

#include <inttypes.h>

const char *const vo_encoding_names[VISOPS_ENCODING_SYMMETRIC + 1] = {"unit", "symmetric"};

visops_status vo_rgb_settle(void *untyped) {
    const rgb_desc *d = untyped;
    if (d->h % d->factor || d->w % d->factor)
        return vo_invalid("%s=%" PRId64 " is not a multiple of factor=%" PRId32,
                          d->h % d->factor ? "h" : "w", d->h % d->factor ? d->h : d->w, d->factor);
    return VISOPS_OK;
}

visops_tensor vo_rgb_views(const rgb_desc *d) {
    return visops_image(NULL, d->dtype, VISOPS_NCHW, d->n * d->factor * d->factor, 3,
                        d->h / d->factor, d->w / d->factor);
}

visops_tensor vo_rgb_frames(const rgb_desc *d, visops_dtype dtype) {
    return visops_frames(NULL, dtype, d->n, d->h, d->w, 3 * d->w);
}

rgb_shape vo_rgb_shape(const vo_problem *problem, const vo_call *call) {
    const rgb_desc *d = call ? call->desc : &problem->desc;
    const int operand = problem->op == &vo_rgb_encode ? RGB_INPUT : RGB_OUTPUT;
    visops_tensor dense[2];
    if (!call)
        problem->op->describe(d, dense);
    const visops_tensor *frames = call ? &call->tensors[operand] : &dense[operand];
    return (rgb_shape){.frames = d->n,
                       .rows = d->h / d->factor,
                       .cells = d->w / d->factor,
                       .row_pitch = frames->strides[1],
                       .image_pitch = frames->strides[0],
                       .factor = d->factor,
                       .encoding = d->encoding,
                       .view_dtype = d->dtype,
                       .frame_dtype = frames->dtype};
}
