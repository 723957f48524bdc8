// conv_transpose2x2 and mask_upscale.
#include "kernels/ops/upscale/reference.h"

#include "core/dtype.h"

#include <inttypes.h>

// clang-format off
#define IMAGE_FIELDS(type, ...)                                                                    \
    VO_COMMON_FIELDS(VO_FLOAT_DTYPES),                                                             \
    {VO_FIELD(type, layout, VO_FIELD_CHOICE), VO_LAYOUT_CHOICES,                                   \
     .help = "memory order of the images"},                                                        \
    {VO_EXTENT(type, n), .flags = VO_REQUIRED | VO_LIVE, .help = "most images in a call"},         \
    {__VA_ARGS__},                                                                                 \
    {VO_EXTENT(type, h), .flags = VO_REQUIRED, .help = "the input's height"},                      \
    {VO_EXTENT(type, w), .flags = VO_REQUIRED, .help = "the input's width"}
// clang-format on

static const vo_field conv_fields[] = {
    IMAGE_FIELDS(conv_desc, VO_EXTENT(conv_desc, c), .flags = VO_REQUIRED | VO_NOT_A_SIZE,
                 .help = "input channels"),
    {VO_EXTENT(conv_desc, out), .flags = VO_REQUIRED | VO_NOT_A_SIZE, .help = "output channels"},
    {VO_FIELD(conv_desc, act, VO_FIELD_CHOICE), VO_ACTIVATION_CHOICES, .help = "applied last"},
    {0},
};

static const vo_field mask_fields[] = {
    IMAGE_FIELDS(mask_desc, VO_FIELD(mask_desc, c, VO_FIELD_INTEGER), .low = 8,
                 .high = MASK_MAX_CHANNELS, .flags = VO_REQUIRED | VO_NOT_A_SIZE,
                 .help = "input channels, a multiple of 8"),
    {VO_FIELD(mask_desc, eps, VO_FIELD_POSITIVE), .flags = VO_OR_ZERO | VO_NOT_IN_KEY,
     .help = "added to the variance"},
    {VO_FIELD(mask_desc, skips, VO_FIELD_FLAG), .help = "1 adds skip1 and skip0, as SAM 2 does"},
    {VO_FIELD(mask_desc, masks, VO_FIELD_INTEGER), .high = INT64_C(1) << 20, .flags = VO_NOT_A_SIZE,
     .help = "rows of hyper for each image; 0 writes the features instead"},
    {0},
};

static visops_tensor kernel_tensor(visops_dtype dtype, int64_t from, int64_t to) {
    return visops_dense(NULL, dtype, 4, (const int64_t[]){from, to, 2, 2});
}

static void describe_conv(const void *desc, visops_tensor *tensors) {
    const conv_desc *d = desc;
    tensors[CONV_INPUT] = visops_image(NULL, d->dtype, d->layout, d->n, d->c, d->h, d->w);
    tensors[CONV_WEIGHT] = kernel_tensor(d->dtype, d->c, d->out);
    tensors[CONV_BIAS] = visops_vector(NULL, d->dtype, d->out);
    tensors[CONV_OUTPUT] =
        visops_image(NULL, d->dtype, d->layout, d->n, d->out, 2 * d->h, 2 * d->w);
}

static void describe_mask(const void *desc, visops_tensor *tensors) {
    const mask_desc *d = desc;
    const int64_t hidden = d->c / 4, features = d->c / 8;
    tensors[MASK_INPUT] = visops_image(NULL, d->dtype, d->layout, d->n, d->c, d->h, d->w);
    tensors[MASK_CONV1_WEIGHT] = kernel_tensor(d->dtype, d->c, hidden);
    tensors[MASK_CONV1_BIAS] = tensors[MASK_GAMMA] = tensors[MASK_BETA] =
        visops_vector(NULL, d->dtype, hidden);
    tensors[MASK_CONV2_WEIGHT] = kernel_tensor(d->dtype, hidden, features);
    tensors[MASK_CONV2_BIAS] = visops_vector(NULL, d->dtype, features);
    const int64_t skipped = d->skips ? d->n : 0;
    tensors[MASK_SKIP1] =
        visops_image(NULL, d->dtype, d->layout, skipped, hidden, 2 * d->h, 2 * d->w);
    tensors[MASK_SKIP0] =
        visops_image(NULL, d->dtype, d->layout, skipped, features, 4 * d->h, 4 * d->w);
    tensors[MASK_HYPER] =
        visops_dense(NULL, d->dtype, 3, (const int64_t[]){d->n, d->masks, features});
    tensors[MASK_OUTPUT] = visops_image(NULL, d->dtype, d->masks ? VISOPS_NCHW : d->layout, d->n,
                                        d->masks ? d->masks : features, 4 * d->h, 4 * d->w);
}

static visops_status settle_mask(void *desc) {
    const mask_desc *d = desc;
    return d->c % 8 ? vo_invalid("c=%" PRId64 " is not a multiple of 8", d->c) : VISOPS_OK;
}

static void classify_conv(const void *desc, visops_sku *sku) {
    const conv_desc *d = desc;
    sku->layout = d->layout;
    sku->epilogue = vo_activation_names[d->act];
}

static void classify_mask(const void *desc, visops_sku *sku) {
    const mask_desc *d = desc;
    sku->layout = d->layout;
    sku->epilogue = d->masks ? "masks" : "none";
}

static double conv_flops(const void *desc) {
    const conv_desc *d = desc;
    return 8.0 * (double)(d->n * d->h * d->w) * (double)d->c * (double)d->out;
}

static double mask_flops(const void *desc) {
    const mask_desc *d = desc;
    return (double)(d->n * d->h * d->w) * (double)(d->c * (3 * d->c + 4 * d->masks));
}

static double sum_loss(int64_t terms, upscale_losses losses) {
    return (double)(terms + 2) * losses.step + losses.factors;
}

double vo_conv_error_bound(const conv_desc *d, upscale_losses losses) {
    return vo_activated_error_bound(d->dtype, d->act, sum_loss(d->c, losses));
}

double vo_mask_error_bound(const mask_desc *d, upscale_losses losses) {
    const double activation = losses.gelu + losses.stored;
    const double norm = ((double)d->c / 4 + 8) * 0x1p-24;
    const double hidden = VO_ACTIVATION_SLOPE * (sum_loss(d->c, losses) + norm) + activation;
    const double features =
        VO_ACTIVATION_SLOPE * (hidden + sum_loss(d->c / 4, losses)) + activation;
    return vo_activated_error_bound(d->dtype, VISOPS_ACT_NONE,
                                    d->masks ? features + sum_loss(d->c / 8, losses)
                                             : features - losses.stored);
}

static const vo_variant *const conv_variants[] = {
#ifdef VO_WITH_CUDA
    &vo_conv_gemm_cuda,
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

static const vo_variant *const mask_variants[] = {
#ifdef VO_WITH_CUDA
    &vo_mask_wgmma_cuda,
    &vo_mask_mma_cuda,
    &vo_mask_staged_cuda,
#endif
    VO_CPU_VARIANT(vo_mask_strips),
    NULL,
};

const vo_operator vo_conv_transpose2x2 = {
    .name = "conv_transpose2x2",
    .category = "convolution",
    .summary = "doubles height and width by a transposed 2x2 convolution",
    .defaults = &(const conv_desc)VISOPS_CONV_TRANSPOSE2X2_DESC_INIT,
    .first_desc_size = VO_SIZE_THROUGH(conv_desc, out),
    .fields = conv_fields,
    .operands = {{"input", .role = VISOPS_INPUT},
                 {"weight", .role = VISOPS_WEIGHT, .stored_as = {"weight"}},
                 {"bias", .role = VISOPS_WEIGHT, .optional = true, .stored_as = {"bias"}},
                 {"output", .role = VISOPS_OUTPUT}},
    .variants = conv_variants,
    .default_order = vo_conv_default_order,
    .describe = describe_conv,
    .classify = classify_conv,
    .reference = vo_conv_reference,
    .flops = conv_flops,
};

// In the original checkpoints and in Hugging Face's.
#define SAM_WEIGHT(name, layer, module, part)                                                      \
    {                                                                                              \
        name, .role = VISOPS_WEIGHT, .stored_as = { "output_upscaling." layer part, module part }  \
    }

const vo_operator vo_mask_upscale = {
    .name = "mask_upscale",
    .category = "convolution",
    .summary = "upscales four times as Segment Anything's mask decoder does",
    .defaults = &(const mask_desc)VISOPS_MASK_UPSCALE_DESC_INIT,
    .first_desc_size = VO_SIZE_THROUGH(mask_desc, eps),
    .fields = mask_fields,
    .operands = {{"input", .role = VISOPS_INPUT},
                 SAM_WEIGHT("conv1_weight", "0", "upscale_conv1", ".weight"),
                 SAM_WEIGHT("conv1_bias", "0", "upscale_conv1", ".bias"),
                 SAM_WEIGHT("ln_gamma", "1", "upscale_layer_norm", ".weight"),
                 SAM_WEIGHT("ln_beta", "1", "upscale_layer_norm", ".bias"),
                 SAM_WEIGHT("conv2_weight", "3", "upscale_conv2", ".weight"),
                 SAM_WEIGHT("conv2_bias", "3", "upscale_conv2", ".bias"),
                 {"skip1", .role = VISOPS_INPUT, .switched_by = "skips", .broadcasts = true},
                 {"skip0", .role = VISOPS_INPUT, .switched_by = "skips", .broadcasts = true},
                 {"hyper", .role = VISOPS_INPUT, .switched_by = "masks"},
                 {"output", .role = VISOPS_OUTPUT}},
    .variants = mask_variants,
    .settle = settle_mask,
    .describe = describe_mask,
    .classify = classify_mask,
    .generate = vo_mask_generate,
    .reference = vo_mask_reference,
    .cohort = vo_mask_cohort,
    .flops = mask_flops,
};
