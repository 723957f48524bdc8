#include "kernels/ops/conv/conv.h"

#include "core/dtype.h"

#include <inttypes.h>

enum { MAX_SIDE = 1 << 15 }; // of a kernel, a stride, a dilation or the padding

#define EXTENT(member) VO_EXTENT(visops_conv2d_desc, member)
#define PAIR(member, least)                                                                        \
    VO_FIELD(visops_conv2d_desc, member, VO_FIELD_EXTENTS), .low = (least), .high = MAX_SIDE
#define FLAG(member) VO_FIELD(visops_conv2d_desc, member, VO_FIELD_FLAG)

static const vo_field fields[] = {
    VO_COMMON_FIELDS(VO_FLOAT_DTYPES),
    {VO_FIELD(visops_conv2d_desc, layout, VO_FIELD_CHOICE), VO_LAYOUT_CHOICES,
     .help = "memory order of the images"},
    {EXTENT(n), .flags = VO_REQUIRED | VO_LIVE, .live_operand = CONV2D_INPUT,
     .help = "most images in a call"},
    {EXTENT(c), .flags = VO_REQUIRED | VO_NOT_A_SIZE, .help = "input channels"},
    {EXTENT(h), .low = 1, .flags = VO_REQUIRED, .help = "height of the input"},
    {EXTENT(w), .low = 1, .flags = VO_REQUIRED, .help = "width of the input"},
    {EXTENT(out), .flags = VO_REQUIRED | VO_NOT_A_SIZE, .help = "output channels"},
    {PAIR(kernel, 1), .flags = VO_REQUIRED | VO_NOT_A_SIZE, .help = "taps, height first"},
    {PAIR(stride, 1), .flags = VO_NOT_A_SIZE, .help = "from one window to the next"},
    {PAIR(padding, 0), .flags = VO_NOT_A_SIZE, .help = "zeros above and on the left"},
    {PAIR(padding_end, 0), .flags = VO_NOT_A_SIZE, .follows = "padding",
     .help = "zeros below and on the right"},
    {PAIR(dilation, 1), .flags = VO_NOT_A_SIZE, .help = "from one tap to the next"},
    {EXTENT(groups), .low = 1, .flags = VO_NOT_A_SIZE,
     .help = "of channels, each with a convolution of its own"},
    {FLAG(bias), .help = "1 adds a bias"},
    {VO_FIELD(visops_conv2d_desc, act, VO_FIELD_CHOICE), VO_ACTIVATION_CHOICES,
     .help = "applied to the sums"},
    VO_ADD_FIELD(visops_conv2d_desc, "adds an addend before or after the activation"),
    {FLAG(upsample), .help = "1 convolves the input's nearest 2x enlargement"},
    VO_PITCHED_FIELD(visops_conv2d_desc, VO_CHANNEL_SLICES),
    VO_WEIGHT_DTYPE_FIELD(visops_conv2d_desc, VO_NARROW_WEIGHTS),
    {0},
};

static int64_t padded_extent(const visops_conv2d_desc *d, int axis) {
    return (axis ? d->w : d->h) * (d->upsample ? 2 : 1) + d->padding[axis] + d->padding_end[axis];
}

static int64_t window_extent(const visops_conv2d_desc *d, int axis) {
    return d->dilation[axis] * (d->kernel[axis] - 1) + 1;
}

static visops_status settle(void *untyped) {
    const visops_conv2d_desc *d = untyped;
    if (d->c % d->groups || d->out % d->groups)
        return vo_invalid("groups=%" PRId64 ": does not divide %s=%" PRId64, d->groups,
                          d->c % d->groups ? "c" : "out", d->c % d->groups ? d->c : d->out);
    if (window_extent(d, 0) > padded_extent(d, 0) || window_extent(d, 1) > padded_extent(d, 1))
        return vo_invalid("kernel=%" PRId64 "x%" PRId64 ": spans %" PRId64 "x%" PRId64
                          " pixels, and the padded image has %" PRId64 "x%" PRId64,
                          d->kernel[0], d->kernel[1], window_extent(d, 0), window_extent(d, 1),
                          padded_extent(d, 0), padded_extent(d, 1));
    return vo_accept_narrow_weights(d->dtype, d->weight_dtype);
}

// Deduction also describes drafts whose kernel does not fit.
conv2d_axis vo_conv2d_axis(const visops_conv2d_desc *d, int axis) {
    const int64_t room = padded_extent(d, axis) - window_extent(d, axis);
    return (conv2d_axis){.input = axis ? d->w : d->h,
                         .output = room < 0 ? 0 : room / vo_max(d->stride[axis], 1) + 1,
                         .kernel = (int)d->kernel[axis],
                         .stride = (int)d->stride[axis],
                         .padding = (int)d->padding[axis],
                         .dilation = (int)d->dilation[axis]};
}

static void describe(const void *untyped, visops_tensor *tensors) {
    const visops_conv2d_desc *d = untyped;
    const int64_t oh = vo_conv2d_axis(d, 0).output, ow = vo_conv2d_axis(d, 1).output;
    tensors[CONV2D_INPUT] = visops_image(NULL, d->dtype, d->layout, d->n, d->c, d->h, d->w);
    tensors[CONV2D_WEIGHT] = visops_image(NULL, d->weight_dtype, VISOPS_NCHW, d->out,
                                          d->c / vo_max(d->groups, 1), d->kernel[0], d->kernel[1]);
    tensors[CONV2D_BIAS] = visops_vector(NULL, d->weight_dtype, d->bias ? d->out : 0);
    tensors[CONV2D_ADDEND] =
        visops_image(NULL, d->dtype, d->layout, d->add ? d->n : 0, d->out, oh, ow);
    tensors[CONV2D_OUTPUT] = visops_image(NULL, d->dtype, d->layout, d->n, d->out, oh, ow);
}

static void classify(const void *untyped, visops_sku *sku) {
    const visops_conv2d_desc *d = untyped;
    sku->layout = d->layout;
    sku->epilogue = vo_activation_names[d->act];
}

static double flops(const void *desc) {
    const visops_conv2d_desc *d = desc;
    return 2.0 * (double)conv2d_output_pixels(d) * (double)d->out * (double)conv2d_depth(d);
}

conv2d_strides vo_conv2d_strides(const vo_call *call, int operand) {
    const int64_t *shape = call->tensors[operand].shape, pixels = shape[2] * shape[3];
    if (((const visops_conv2d_desc *)call->desc)->layout == VISOPS_NCHW)
        return (conv2d_strides){shape[1] * pixels, pixels, 1};
    return (conv2d_strides){pixels * vo_pitch(call, operand), 1, vo_pitch(call, operand)};
}

// An addend takes one more rounding, before the activation or after it.
double vo_conv2d_error_bound(const visops_conv2d_desc *d, double error) {
    return vo_activated_error_bound(d->dtype, d->act, error + (d->add ? 2 * VO_ROUNDING : 0));
}

int64_t vo_conv2d_most_workspace(const visops_conv2d_desc *d) {
    const int64_t elements = d->n * d->c * d->h * d->w + d->out * conv2d_depth(d);
    return elements * (int64_t)visops_dtype_size(d->dtype) + (32 << 20);
}

visops_status vo_conv2d_accept_workspace(const vo_kernel *kernel) {
    const visops_conv2d_desc *d = conv2d_desc_of(kernel->problem);
    // The frame adds room for the weights that it widens, and for aligning each part.
    const bool widens = kernel->weight_dtypes[CONV2D_WEIGHT] != d->weight_dtype;
    const int64_t added = widens * d->out * (conv2d_depth(d) + 1) * (int64_t)sizeof(float) +
                          4 * (int64_t)VO_BUFFER_ALIGNMENT;
    if (kernel->workspace_bytes + added > vo_conv2d_most_workspace(d))
        return vo_decline("its workspace would exceed one input, one weight and 32 MiB");
    return VISOPS_OK;
}

static const vo_variant *const variants[] = {
#ifdef VO_WITH_CUDA
    &vo_conv2d_wgmma_cuda,
    &vo_conv2d_pingpong_cuda,
    &vo_conv2d_split_cuda,
    &vo_conv2d_mma_cuda,
    &vo_conv2d_depthwise_cuda,
    &vo_conv2d_taps_cuda,
    &vo_conv2d_halo_cuda,
    &vo_conv2d_stem_cuda,
    &vo_conv2d_stem_mma_cuda,
    &vo_conv2d_direct_cuda,
#endif
    VO_CPU_VARIANT(vo_conv2d_depthwise),
    VO_CPU_VARIANT(vo_conv2d_direct),
    NULL,
};

const vo_operator vo_conv2d = {
    .name = "conv2d",
    .category = "convolution",
    .summary = "convolves images, with a bias, an activation and an addend",
    .defaults = &(const visops_conv2d_desc)VISOPS_CONV2D_DESC_INIT,
    .first_desc_size = VO_SIZE_THROUGH(visops_conv2d_desc, reserved),
    .fields = fields,
    .operands = {{"input", .role = VISOPS_INPUT, .sizes = "n c h w", .view = VO_PIXELS},
                 {"weight", .role = VISOPS_WEIGHT, .sizes = "out - kernel kernel",
                  .stored_as = {"weight"}, .joins = true},
                 {"bias", .role = VISOPS_WEIGHT, .switched_by = "bias", .stored_as = {"bias"},
                  .joins = true},
                 {"addend", .role = VISOPS_INPUT, .view = VO_PIXELS, .switched_by = "add"},
                 {"output", .role = VISOPS_OUTPUT, .sizes = "- out", .view = VO_PIXELS,
                  .in_place_of = "addend"}},
    .variants = variants,
    .settle = settle,
    .describe = describe,
    .classify = classify,
    .default_order = vo_conv2d_default_order,
    .reference = vo_conv2d_reference,
    .flops = flops,
};
