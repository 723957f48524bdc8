#include "kernels/ops/rgb/shared.h"

#include "core/dtype.h"

static const vo_field fields[] = {RGB_FIELDS, {0}};

static void describe(const void *desc, visops_tensor *tensors) {
    tensors[RGB_INPUT] = vo_rgb_frames(desc, VISOPS_U8);
    tensors[RGB_OUTPUT] = vo_rgb_views(desc);
}

static void classify(const void *desc, visops_sku *sku) {
    (void)desc;
    sku->auxiliary_dtype = VISOPS_U8;
}

static void reference(const void *untyped, const visops_tensor *tensors, int operand,
                      vo_expected *elements, int64_t count) {
    (void)operand;
    const rgb_desc *d = untyped;
    const int64_t f = d->factor;
    for (vo_expected *element = elements; element < elements + count; element++) {
        int64_t at[4];
        vo_tensor_position(&tensors[RGB_OUTPUT], element->offset, at);
        const int64_t frame = at[0] / (f * f), y = at[2] * f + at[0] / f % f,
                      x = at[3] * f + at[0] % f;
        const float byte = (float)vo_load(VISOPS_U8, tensors[RGB_INPUT].data,
                                          ((frame * d->h + y) * d->w + x) * 3 + at[1]);
        float rounded;
        vo_store(d->dtype, &rounded, 0,
                 d->encoding == VISOPS_ENCODING_UNIT ? byte / 255 : byte / 127.5F - 1);
        element->value = vo_load(d->dtype, &rounded, 0);
        element->scale = 1;
    }
}

static const vo_variant *const variants[] = {
#ifdef VO_WITH_CUDA
    &vo_rgb_tiles_cuda,
#endif
    VO_CPU_VARIANT(vo_rgb_encode_planes),
    NULL,
};

const vo_operator vo_rgb_encode = {
    .name = "rgb_encode",
    .category = "conversion",
    .summary = "turns frames of bytes into planar views",
    .defaults = &(const visops_rgb_encode_desc)VISOPS_RGB_ENCODE_DESC_INIT,
    .first_desc_size = VO_SIZE_THROUGH(visops_rgb_encode_desc, encoding),
    .fields = fields,
    .never_borrows = true,
    .operands = {{"input", .role = VISOPS_INPUT, .sizes = "n h w", .view = VO_FRAMES,
                  .folds = true},
                 {"output", .role = VISOPS_OUTPUT}},
    .variants = variants,
    .settle = vo_rgb_settle,
    .describe = describe,
    .classify = classify,
    .reference = reference,
};
