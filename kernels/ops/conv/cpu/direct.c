// Any convolution, one output element at a time.
#include "arch/simd.h"
#include "core/dtype.h"
#include "kernels/ops/conv/conv.h"

static void convolve_row(const void *argument, int64_t task, int worker) {
    (void)worker;
    const vo_call *call = argument;
    const visops_conv2d_desc *d = call->desc;
    const conv2d_axis ay = vo_conv2d_axis(d, 0), ax = vo_conv2d_axis(d, 1);
    const conv2d_strides in = vo_conv2d_strides(call, CONV2D_INPUT),
                         add = vo_conv2d_strides(call, CONV2D_ADDEND),
                         to = vo_conv2d_strides(call, CONV2D_OUTPUT);
    const int64_t image = task / ay.output, oy = task % ay.output, channels = d->c / d->groups;
    for (int64_t out = 0; out < d->out; out++)
        for (int64_t ox = 0; ox < ax.output; ox++) {
            const int64_t first = out / (d->out / d->groups) * channels,
                          pixel = oy * ax.output + ox;
            double sum = d->bias ? vo_load(d->dtype, call->data[CONV2D_BIAS], out) : 0;
            for (int64_t k = 0; k < conv2d_depth(d); k++) {
                const int64_t y =
                    (oy * ay.stride - ay.padding + k / ax.kernel % ay.kernel * ay.dilation) >>
                    d->upsample;
                const int64_t x =
                    (ox * ax.stride - ax.padding + k % ax.kernel * ax.dilation) >> d->upsample;
                if (y >= 0 && y < d->h && x >= 0 && x < d->w)
                    sum += vo_load(d->dtype, call->data[CONV2D_WEIGHT], out * conv2d_depth(d) + k) *
                           vo_load(d->dtype, call->data[CONV2D_INPUT],
                                   image * in.image + (first + k / conv2d_taps(d)) * in.channel +
                                       (y * d->w + x) * in.pixel);
            }
            const double addend =
                d->add ? vo_load(d->dtype, call->data[CONV2D_ADDEND],
                                 image * add.image + out * add.channel + pixel * add.pixel)
                       : 0;
            sum = vo_activation_reference(d->act, d->add == VISOPS_ADD_BEFORE ? sum + addend : sum);
            vo_store(d->dtype, call->data[CONV2D_OUTPUT],
                     image * to.image + out * to.channel + pixel * to.pixel,
                     d->add == VISOPS_ADD_AFTER ? sum + addend : sum);
        }
}

static visops_status prepare(vo_kernel *kernel) {
    kernel->guarantee.error_bound =
        vo_conv2d_error_bound(conv2d_desc_of(kernel->problem), VO_ROUNDING);
    return VISOPS_OK;
}

static visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const visops_conv2d_desc *d = call->desc;
    vo_parallel(kernel->device, kernel->device->threads, d->n * vo_conv2d_axis(d, 0).output,
                convolve_row, call);
    return VISOPS_OK;
}

const vo_variant VO_SIMD_NAME(vo_conv2d_direct) = {
    .name = "direct",
    .revision = 1,
    .backend = VISOPS_BACKEND_CPU,
    .isa = VO_ISA,
    .takes_pitches = true,
    .prepare = prepare,
    .run = run,
};
