// What the variants of conv2d share.
#pragma once

#include "kernels/activation.h"
#include "kernels/addend.h"
#include "kernels/operator.h"
#include "visops/conv2d.h"

enum { CONV2D_INPUT, CONV2D_WEIGHT, CONV2D_BIAS, CONV2D_ADDEND, CONV2D_OUTPUT };

// Tap t of output o lies at o * stride - padding + t * dilation, in the input after its
// enlargement.
typedef struct conv2d_axis {
    int64_t input, output; // the extents; the first is before any enlargement
    int kernel, stride, padding, dilation;
} conv2d_axis;

// In elements, for either layout. A row of pixels follows the one above without a gap.
typedef struct conv2d_strides {
    int64_t image, channel, pixel;
} conv2d_strides;

VO_BEGIN_C
extern const vo_operator vo_conv2d;

extern const vo_variant vo_conv2d_wgmma_cuda, vo_conv2d_pingpong_cuda, vo_conv2d_split_cuda,
    vo_conv2d_mma_cuda;
extern const vo_variant vo_conv2d_depthwise_cuda, vo_conv2d_taps_cuda;
extern const vo_variant vo_conv2d_halo_cuda, vo_conv2d_stem_cuda, vo_conv2d_stem_mma_cuda;
extern const vo_variant vo_conv2d_direct_cuda;

VO_DECLARE_CPU_VARIANT(vo_conv2d_depthwise);
VO_DECLARE_CPU_VARIANT(vo_conv2d_direct);

// Axis 0 is the height.
conv2d_axis vo_conv2d_axis(const visops_conv2d_desc *d, int axis);
conv2d_strides vo_conv2d_strides(const vo_call *call, int operand);
// For a kernel whose sums, with their bias, are within `error` of their scale.
double vo_conv2d_error_bound(const visops_conv2d_desc *d, double error);
// One input, one weight and 32 MiB.
int64_t vo_conv2d_most_workspace(const visops_conv2d_desc *d);
visops_status vo_conv2d_accept_workspace(const vo_kernel *kernel);

void vo_conv2d_reference(const void *desc, const visops_tensor *tensors, int operand,
                         vo_expected *elements, int64_t count);
void vo_conv2d_default_order(const vo_problem *problem, const vo_device *device,
                             const visops_preference *preference, vo_order *order);
VO_END_C

static inline const visops_conv2d_desc *conv2d_desc_of(const vo_problem *problem) {
    return (const visops_conv2d_desc *)&problem->desc;
}

// The pixels that so many neighbouring outputs' windows span.
static inline int64_t conv2d_span(conv2d_axis axis, int64_t outputs) {
    return (outputs - 1) * axis.stride + (int64_t)(axis.kernel - 1) * axis.dilation + 1;
}

static inline int64_t conv2d_taps(const visops_conv2d_desc *d) {
    return d->kernel[0] * d->kernel[1];
}

// The terms of each sum, which is the K of the product.
static inline int64_t conv2d_depth(const visops_conv2d_desc *d) {
    return d->c / d->groups * conv2d_taps(d);
}

// Whether its windows are patches of several pixels, which lie side by side.
static inline bool conv2d_tiles_its_input(const visops_conv2d_desc *d) {
    for (int i = 0; i < 2; i++)
        if (d->kernel[i] != d->stride[i] || d->dilation[i] > 1 || d->padding[i] ||
            d->padding_end[i])
            return false;
    return !d->upsample && conv2d_taps(d) > 1;
}

static inline int64_t conv2d_output_pixels(const visops_conv2d_desc *d) {
    return d->n * vo_conv2d_axis(d, 0).output * vo_conv2d_axis(d, 1).output;
}
