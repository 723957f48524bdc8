#include "kernels/ops/rgb/shared.h"

#include "core/dtype.h"

#include <math.h>

static const vo_field fields[] = {
    RGB_FIELDS,
    {VO_FIELD(visops_rgb_decode_desc, out, VO_FIELD_DTYPE),
     .allowed = 1U << VISOPS_F32 | 1U << VISOPS_U8, .help = "type of the frames"},
    {0},
};

static void describe(const void *desc, visops_tensor *tensors) {
    tensors[RGB_INPUT] = vo_rgb_views(desc);
    tensors[RGB_OUTPUT] = vo_rgb_frames(desc, ((const visops_rgb_decode_desc *)desc)->out);
}

static void classify(const void *desc, visops_sku *sku) {
    sku->auxiliary_dtype = ((const visops_rgb_decode_desc *)desc)->out;
}

static void reference(const void *untyped, const visops_tensor *tensors, int operand,
                      vo_expected *elements, int64_t count) {
    (void)operand;
    const visops_rgb_decode_desc *d = untyped;
    const int64_t f = d->factor, *strides = tensors[RGB_INPUT].strides;
    for (vo_expected *element = elements; element < elements + count; element++) {
        int64_t at[4];
        vo_tensor_position(&tensors[RGB_OUTPUT], element->offset, at);
        const int64_t view = (at[0] * f + at[1] % f) * f + at[2] % f;
        const float x = (float)vo_load(d->dtype, tensors[RGB_INPUT].data,
                                       view * strides[0] + at[3] * strides[1] +
                                           at[1] / f * strides[2] + at[2] / f);
        // fmaxf turns NaN into its other argument.
        const float level = d->encoding == VISOPS_ENCODING_UNIT
                                ? x * 255
                                : rintf((fminf(fmaxf(x, -1), 1) + 1) * 127.5F);
        element->value = d->out == VISOPS_U8 ? rintf(fminf(fmaxf(level, 0), 255)) : level;
        element->scale = 1;
    }
}

static const vo_variant *const variants[] = {
#ifdef VO_WITH_CUDA
    &vo_rgb_tiles_cuda,
#endif
    VO_CPU_VARIANT(vo_rgb_decode_interleave),
    NULL,
};

const vo_operator vo_rgb_decode = {
    .name = "rgb_decode",
    .category = "conversion",
    .summary = "turns planar views back into frames",
    .defaults = &(const visops_rgb_decode_desc)VISOPS_RGB_DECODE_DESC_INIT,
    .first_desc_size = VO_SIZE_THROUGH(visops_rgb_decode_desc, reserved),
    .fields = fields,
    .operands = {{"input", .role = VISOPS_INPUT, .sizes = "n - h w"},
                 {"output", .role = VISOPS_OUTPUT, .view = VO_FRAMES, .folds = true}},
    .variants = variants,
    .settle = vo_rgb_settle,
    .describe = describe,
    .classify = classify,
    .reference = reference,
};
