// Which variant of conv2d runs when nothing is tuned.
#include "kernels/ops/conv/conv.h"

#include "core/dtype.h"

// These beat the GEMM where its tiles are narrow or it pads many channels, as long as the weights
// leave room for the patches of several teams.
static void prefer_resident_weights(const visops_conv2d_desc *d, vo_order *order) {
    const int64_t inputs = d->c / d->groups, outputs = d->out / d->groups;
    const conv2d_axis y = vo_conv2d_axis(d, 0), x = vo_conv2d_axis(d, 1);
    // The elements under 8x8 outputs.
    const double patch = (double)inputs * (double)conv2d_span(y, 8) * (double)conv2d_span(x, 8);
    if (y.output * x.output < 32 || y.stride > 4 || x.stride > 4 || patch > 20000 ||
        conv2d_depth(d) > (outputs <= 32 ? 1728 : 1152))
        return;
    if (outputs <= 64 || 4 * vo_round_up(inputs, 64) >= 5 * inputs)
        VO_PREFER(order, "halo", "stem", "stem_mma");
}

static void prefer_gemm(const visops_conv2d_desc *d, const vo_device *device, vo_order *order) {
    // TMA pads each tap to 128 bytes, and mma.sync only to 16.
    if (d->c * vo_dtypes[d->dtype].size <= 32 && !conv2d_tiles_its_input(d))
        VO_PREFER(order, "mma");
    // From a second wave on, ping-pong hides an epilogue, unless its 128 columns are much padding.
    const int64_t across = vo_ceil_div(d->out, 128);
    if (vo_ceil_div(conv2d_output_pixels(d), 128) * across > device->identity.units &&
        6 * d->out >= across * 128 * 5)
        VO_PREFER(order, "pingpong");
    VO_PREFER(order, "wgmma", "pingpong", "split", "mma");
}

// The GEMM's tiles would be mostly empty. `taps` reads the pixels between its taps too.
static void prefer_thin(const visops_conv2d_desc *d, vo_order *order) {
    VO_PREFER(order, "depthwise");
    const bool skips_pixels = d->stride[0] > d->kernel[0] || d->stride[1] > d->kernel[1] ||
                              d->dilation[0] * d->dilation[1] > 4;
    if (d->out <= 8 && d->c > 8 && !skips_pixels)
        VO_PREFER(order, "taps");
}

void vo_conv2d_default_order(const vo_problem *problem, const vo_device *device,
                             const visops_preference *preference, vo_order *order) {
    (void)preference;
    if (device->identity.kind == VISOPS_DEVICE_CPU)
        return;
    const visops_conv2d_desc *d = conv2d_desc_of(problem);
    prefer_thin(d, order);
    prefer_resident_weights(d, order);
    prefer_gemm(d, device, order);
}
