#include "kernels/ops/upscale/shared.h"

static const vo_field fields[] = {
    UPSCALE_FIELDS(conv_desc, VO_EXTENT(conv_desc, c), .flags = VO_REQUIRED | VO_NOT_A_SIZE,
                   .help = "input channels"),
    {VO_EXTENT(conv_desc, out), .flags = VO_REQUIRED | VO_NOT_A_SIZE, .help = "output channels"},
    {VO_FIELD(conv_desc, act, VO_FIELD_CHOICE), VO_ACTIVATION_CHOICES, .help = "applied last"},
    VO_PITCHED_FIELD(conv_desc, VO_CHANNEL_SLICES),
    VO_WEIGHT_DTYPE_FIELD(conv_desc, VO_NARROW_WEIGHTS),
    {0},
};

static visops_status settle(void *desc) {
    const conv_desc *d = desc;
    return vo_accept_narrow_weights(d->dtype, d->weight_dtype);
}

static void describe(const void *desc, visops_tensor *tensors) {
    const conv_desc *d = desc;
    tensors[CONV_INPUT] = visops_image(NULL, d->dtype, d->layout, d->n, d->c, d->h, d->w);
    tensors[CONV_WEIGHT] = upscale_weight(d->weight_dtype, d->c, d->out);
    tensors[CONV_BIAS] = visops_vector(NULL, d->weight_dtype, d->out);
    tensors[CONV_OUTPUT] =
        visops_image(NULL, d->dtype, d->layout, d->n, d->out, 2 * d->h, 2 * d->w);
}

static void classify(const void *desc, visops_sku *sku) {
    const conv_desc *d = desc;
    sku->layout = d->layout;
    sku->epilogue = vo_activation_names[d->act];
}

static vo_headroom headroom(const vo_problem *largest, const vo_device *device) {
    enum { OUTPUTS_AT_ONCE = 4 * 96 };
    if (device->identity.kind != VISOPS_DEVICE_CPU)
        return (vo_headroom){0, 0};
    return (vo_headroom){upscale_most_scratch(device, conv_desc_of(largest)->c + OUTPUTS_AT_ONCE),
                         0};
}

static double flops(const void *desc) {
    const conv_desc *d = desc;
    return 8.0 * (double)(d->n * d->h * d->w) * (double)d->c * (double)d->out;
}

double vo_conv_error_bound(const conv_desc *d, upscale_losses losses) {
    return vo_activated_error_bound(d->dtype, d->act, upscale_sum_loss(d->c, losses));
}

static const vo_variant *const variants[] = {
#ifdef VO_WITH_CUDA
    &vo_conv_gemm_cuda,
    &vo_conv_pingpong_cuda,
    &vo_conv_wgmma_cuda,
    &vo_conv_wgmma_repacked_cuda,
    &vo_conv_mma_cuda,
    &vo_conv_mma_repacked_cuda,
    &vo_conv_cublaslt,
    &vo_conv_thin_cuda,
    &vo_conv_tiled_cuda,
#endif
    VO_CPU_VARIANT(vo_conv_strips),
    NULL,
};

const vo_operator vo_conv_transpose2x2 = {
    .name = "conv_transpose2x2",
    .category = "convolution",
    .summary = "doubles height and width by a transposed 2x2 convolution",
    .defaults = &(const conv_desc)VISOPS_CONV_TRANSPOSE2X2_DESC_INIT,
    .first_desc_size = VO_SIZE_THROUGH(conv_desc, out),
    .fields = fields,
    .operands = {{"input", .role = VISOPS_INPUT, .sizes = "n c h w", .view = VO_PIXELS},
                 {"weight", .role = VISOPS_WEIGHT, .sizes = "- out", .stored_as = {"weight"}},
                 {"bias", .role = VISOPS_WEIGHT, .optional = true, .stored_as = {"bias"}},
                 {"output", .role = VISOPS_OUTPUT, .sizes = "- out", .view = VO_PIXELS}},
    .variants = variants,
    .default_order = vo_conv_default_order,
    .settle = settle,
    .describe = describe,
    .classify = classify,
    .headroom = headroom,
    .reference = vo_conv_reference,
    .flops = flops,
};
