#include "kernels/ops/upscale/shared.h"

#include "core/dtype.h"

#include <inttypes.h>

static const vo_field fields[] = {
    UPSCALE_FIELDS(mask_desc, VO_FIELD(mask_desc, c, VO_FIELD_INTEGER), .low = 8,
                   .high = MASK_MAX_CHANNELS, .flags = VO_REQUIRED | VO_NOT_A_SIZE,
                   .help = "input channels, a multiple of 8"),
    {VO_FIELD(mask_desc, eps, VO_FIELD_POSITIVE), .flags = VO_OR_ZERO | VO_NOT_IN_KEY,
     .help = "added to the variance"},
    {VO_FIELD(mask_desc, skips, VO_FIELD_FLAG), .help = "1 adds skip1 and skip0, as SAM 2 does"},
    {VO_FIELD(mask_desc, masks, VO_FIELD_INTEGER), .high = INT64_C(1) << 20, .flags = VO_NOT_A_SIZE,
     .help = "rows of hyper for each image; 0 writes the features instead"},
    VO_WEIGHT_DTYPE_FIELD(mask_desc, VO_NARROW_WEIGHTS),
    {0},
};

static visops_status settle(void *desc) {
    const mask_desc *d = desc;
    VO_TRY(vo_accept_narrow_weights(d->dtype, d->weight_dtype));
    return d->c % 8 ? vo_invalid("c=%" PRId64 " is not a multiple of 8", d->c) : VISOPS_OK;
}

static void describe(const void *desc, visops_tensor *tensors) {
    const mask_desc *d = desc;
    const int64_t hidden = d->c / 4, features = d->c / 8;
    tensors[MASK_INPUT] = visops_image(NULL, d->dtype, d->layout, d->n, d->c, d->h, d->w);
    tensors[MASK_CONV1_WEIGHT] = upscale_weight(d->weight_dtype, d->c, hidden);
    tensors[MASK_CONV1_BIAS] = tensors[MASK_GAMMA] = tensors[MASK_BETA] =
        visops_vector(NULL, d->weight_dtype, hidden);
    tensors[MASK_CONV2_WEIGHT] = upscale_weight(d->weight_dtype, hidden, features);
    tensors[MASK_CONV2_BIAS] = visops_vector(NULL, d->weight_dtype, features);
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

static void classify(const void *desc, visops_sku *sku) {
    const mask_desc *d = desc;
    sku->layout = d->layout;
    sku->epilogue = d->masks ? "masks" : "none";
}

// `staged` takes as many images at once as fit its batch, which smaller ones may fill better.
static vo_headroom headroom(const vo_problem *largest, const vo_device *device) {
    const mask_desc *d = mask_desc_of(largest);
    if (device->identity.kind == VISOPS_DEVICE_CPU)
        return (vo_headroom){upscale_most_scratch(device, 3 * d->c + 256), 0};
    const int64_t between_steps = 3 * d->n * d->c * d->h * d->w * vo_dtypes[d->dtype].size;
    return (vo_headroom){between_steps > MASK_BATCH_BYTES ? MASK_BATCH_BYTES : 0, 0};
}

static double flops(const void *desc) {
    const mask_desc *d = desc;
    return (double)(d->n * d->h * d->w) * (double)(d->c * (3 * d->c + 4 * d->masks));
}

double vo_mask_error_bound(const mask_desc *d, upscale_losses losses) {
    const double activation = losses.gelu + losses.stored;
    const double norm = ((double)d->c / 4 + 8) * 0x1p-24;
    const double hidden =
        VO_ACTIVATION_SLOPE * (upscale_sum_loss(d->c, losses) + norm) + activation;
    const double features =
        VO_ACTIVATION_SLOPE * (hidden + upscale_sum_loss(d->c / 4, losses)) + activation;
    return vo_activated_error_bound(d->dtype, VISOPS_ACT_NONE,
                                    d->masks ? features + upscale_sum_loss(d->c / 8, losses)
                                             : features - losses.stored);
}

static const vo_variant *const variants[] = {
#ifdef VO_WITH_CUDA
    &vo_mask_wgmma_cuda,
    &vo_mask_mma_cuda,
    &vo_mask_staged_cuda,
#endif
    VO_CPU_VARIANT(vo_mask_strips),
    NULL,
};

// In the original checkpoints and in Hugging Face's.
#define SAM_WEIGHT(name, layer, module, suffix)                                                    \
    {                                                                                              \
        name, .role = VISOPS_WEIGHT, .stored_as = {                                                \
            "output_upscaling." layer suffix,                                                      \
            module suffix                                                                          \
        }                                                                                          \
    }

const vo_operator vo_mask_upscale = {
    .name = "mask_upscale",
    .category = "convolution",
    .summary = "upscales four times as Segment Anything's mask decoder does",
    .defaults = &(const mask_desc)VISOPS_MASK_UPSCALE_DESC_INIT,
    .first_desc_size = VO_SIZE_THROUGH(mask_desc, eps),
    .fields = fields,
    .operands = {{"input", .role = VISOPS_INPUT, .sizes = "n c h w"},
                 SAM_WEIGHT("conv1_weight", "0", "upscale_conv1", ".weight"),
                 SAM_WEIGHT("conv1_bias", "0", "upscale_conv1", ".bias"),
                 SAM_WEIGHT("ln_gamma", "1", "upscale_layer_norm", ".weight"),
                 SAM_WEIGHT("ln_beta", "1", "upscale_layer_norm", ".bias"),
                 SAM_WEIGHT("conv2_weight", "3", "upscale_conv2", ".weight"),
                 SAM_WEIGHT("conv2_bias", "3", "upscale_conv2", ".bias"),
                 {"skip1", .role = VISOPS_INPUT, .switched_by = "skips", .broadcasts = 1},
                 {"skip0", .role = VISOPS_INPUT, .switched_by = "skips", .broadcasts = 1},
                 {"hyper", .role = VISOPS_INPUT, .sizes = "- masks", .switched_by = "masks"},
                 {"output", .role = VISOPS_OUTPUT}},
    .variants = variants,
    .settle = settle,
    .describe = describe,
    .classify = classify,
    .headroom = headroom,
    .generate = vo_mask_generate,
    .reference = vo_mask_reference,
    .cohort = vo_mask_cohort,
    .flops = flops,
};
