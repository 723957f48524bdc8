#include "kernels/ops/pool/pool.h"

#include "core/dtype.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>

enum { MAX_SIDE = 1 << 30 }; // of a window, a step or the padding

static const char *const mode_names[] = {[VISOPS_POOL_MAX] = "max", [VISOPS_POOL_MEAN] = "mean"};

#define EXTENT(member) VO_EXTENT(visops_pool2d_desc, member)
#define PAIR(member)                                                                               \
    VO_FIELD(visops_pool2d_desc, member, VO_FIELD_EXTENTS), .high = MAX_SIDE, .flags = VO_NOT_A_SIZE

static const vo_field fields[] = {
    VO_COMMON_FIELDS(VO_FLOAT_DTYPES),
    {VO_FIELD(visops_pool2d_desc, layout, VO_FIELD_CHOICE), VO_LAYOUT_CHOICES,
     .help = "memory order of the images"},
    {EXTENT(n), .flags = VO_REQUIRED | VO_LIVE, .live_operand = POOL_INPUT,
     .help = "most images in a call"},
    {EXTENT(c), .flags = VO_REQUIRED, .help = "channels"},
    {EXTENT(h), .low = 1, .flags = VO_REQUIRED, .help = "height of the input"},
    {EXTENT(w), .low = 1, .flags = VO_REQUIRED, .help = "width of the input"},
    {PAIR(kernel), .help = "of a window, height first; from 1, unless whole=1"},
    {PAIR(stride), .follows = "kernel", .help = "from one window to the next; likewise"},
    {PAIR(padding), .help = "on each side, up to half the kernel"},
    {VO_FIELD(visops_pool2d_desc, mode, VO_FIELD_CHOICE), .names = mode_names,
     .high = VISOPS_POOL_MEAN, .help = "a mean counts the padding as zeros"},
    VO_PITCHED_FIELD(visops_pool2d_desc, VO_CHANNEL_SLICES),
    {VO_FIELD(visops_pool2d_desc, whole, VO_FIELD_FLAG),
     .help = "1 pools each whole image, and ignores kernel, stride and padding"},
    {0},
};

static visops_status accept_pair(const char *key, const int64_t pair[2]) {
    return pair[0] && pair[1]
               ? VISOPS_OK
               : vo_invalid("%s=%" PRId64 "x%" PRId64 ": must be from 1, unless whole=1", key,
                            pair[0], pair[1]);
}

static visops_status settle_whole(visops_pool2d_desc *d) {
    for (int i = 0; i < 2; i++)
        d->kernel[i] = d->stride[i] = d->padding[i] = 0;
    return vo_max(d->h, d->w) <= MAX_SIDE ? VISOPS_OK
                                          : vo_invalid("whole=1: h and w must be at most 2^30");
}

static visops_status settle(void *untyped) {
    visops_pool2d_desc *d = untyped;
    if (d->whole)
        return settle_whole(d);
    VO_TRY(accept_pair("kernel", d->kernel));
    VO_TRY(accept_pair("stride", d->stride));
    const int64_t padded[] = {d->h + 2 * d->padding[0], d->w + 2 * d->padding[1]};
    for (int i = 0; i < 2; i++) {
        if (2 * d->padding[i] > d->kernel[i])
            return vo_invalid("padding=%" PRId64 "x%" PRId64
                              ": must be at most half of kernel=%" PRId64 "x%" PRId64,
                              d->padding[0], d->padding[1], d->kernel[0], d->kernel[1]);
        if (d->kernel[i] > padded[i])
            return vo_invalid("kernel=%" PRId64 "x%" PRId64
                              ": is larger than the padded image, which is %" PRId64 "x%" PRId64,
                              d->kernel[0], d->kernel[1], padded[0], padded[1]);
    }
    return VISOPS_OK;
}

// Deduction also describes drafts whose kernel does not fit.
static pool_axis axis_of(const visops_pool2d_desc *d, int i) {
    const int64_t input = i ? d->w : d->h, room = input + 2 * d->padding[i] - d->kernel[i];
    if (d->whole)
        return (pool_axis){input, 1, (int)input, (int)input, 0};
    return (pool_axis){input, room < 0 ? 0 : room / vo_max(d->stride[i], 1) + 1, (int)d->kernel[i],
                       (int)d->stride[i], (int)d->padding[i]};
}

static void describe(const void *untyped, visops_tensor *tensors) {
    const visops_pool2d_desc *d = untyped;
    tensors[POOL_INPUT] = visops_image(NULL, d->dtype, d->layout, d->n, d->c, d->h, d->w);
    tensors[POOL_OUTPUT] = visops_image(NULL, d->dtype, d->layout, d->n, d->c, axis_of(d, 0).output,
                                        axis_of(d, 1).output);
}

static void classify(const void *desc, visops_sku *sku) {
    sku->layout = ((const visops_pool2d_desc *)desc)->layout;
}

static void pool_element(const visops_pool2d_desc *d, const visops_tensor *input, const int64_t *at,
                         vo_expected *element) {
    const int64_t top = at[2] * d->stride[0] - d->padding[0],
                  left = at[3] * d->stride[1] - d->padding[1], *strides = input->strides;
    const int64_t height = d->whole ? d->h : d->kernel[0], width = d->whole ? d->w : d->kernel[1];
    double largest = -INFINITY, sum = 0, magnitudes = 0;
    for (int64_t y = vo_max(top, 0); y < vo_min(top + height, d->h); y++)
        for (int64_t x = vo_max(left, 0); x < vo_min(left + width, d->w); x++) {
            const double value =
                vo_load(d->dtype, input->data,
                        at[0] * strides[0] + at[1] * strides[1] + y * strides[2] + x * strides[3]);
            if (isnan(value) || value > largest || (value == largest && !signbit(value)))
                largest = value;
            sum += value;
            magnitudes += fabs(value);
        }
    const double taps = (double)(height * width);
    element->value = d->mode == VISOPS_POOL_MEAN ? sum / taps : largest;
    // A term's share may be a quarter of its weight, and loses bits among the subnormals.
    element->scale = d->mode == VISOPS_POOL_MEAN ? magnitudes / taps + 4 * (double)FLT_MIN : 1;
}

static void reference(const void *desc, const visops_tensor *tensors, int operand,
                      vo_expected *elements, int64_t count) {
    (void)operand;
    for (vo_expected *element = elements; element < elements + count; element++) {
        int64_t at[4];
        vo_tensor_position(&tensors[POOL_OUTPUT], element->offset, at);
        pool_element(desc, &tensors[POOL_INPUT], at, element);
    }
}

pool_shape vo_pool_shape(const void *untyped) {
    const visops_pool2d_desc *d = untyped;
    const bool is_planar = d->layout == VISOPS_NCHW;
    const pool_axis y = axis_of(d, 0), x = axis_of(d, 1);
    const int64_t taps = (int64_t)y.kernel * x.kernel;
    const float share = 0.5F / (float)vo_power_of_two(taps);
    return (pool_shape){.images = is_planar ? d->n * d->c : d->n,
                        .depth = is_planar ? 1 : d->c,
                        .y = y,
                        .x = x,
                        .share = share,
                        .divisor = (float)taps * share,
                        .is_mean = d->mode == VISOPS_POOL_MEAN};
}

int64_t vo_pool_pitch(const vo_call *call, int operand) {
    return ((const visops_pool2d_desc *)call->desc)->layout == VISOPS_NCHW
               ? 1
               : vo_pitch(call, operand);
}

double vo_pool_error_bound(const vo_problem *problem) {
    const pool_shape shape = vo_pool_shape(&problem->desc);
    return shape.is_mean ? vo_error_bound(problem->desc.common.dtype, pool_taps(&shape) + 2) : 0;
}

static const vo_variant *const variants[] = {
#ifdef VO_WITH_CUDA
    &vo_pool_windows_cuda,
    &vo_pool_tiles_cuda,
#endif
    VO_CPU_VARIANT(vo_pool_lines),
    VO_CPU_VARIANT(vo_pool_pixels),
    NULL,
};

const vo_operator vo_pool2d = {
    .name = "pool2d",
    .category = "reduction",
    .summary = "takes the largest value or the mean of each window",
    .defaults = &(const visops_pool2d_desc)VISOPS_POOL2D_DESC_INIT,
    .first_desc_size = VO_SIZE_THROUGH(visops_pool2d_desc, whole),
    .fields = fields,
    .operands = {{"input", .role = VISOPS_INPUT, .sizes = "n c h w", .view = VO_PIXELS},
                 {"output", .role = VISOPS_OUTPUT, .view = VO_PIXELS}},
    .variants = variants,
    .settle = settle,
    .describe = describe,
    .classify = classify,
    .default_order = vo_pool_default_order,
    .reference = reference,
};
