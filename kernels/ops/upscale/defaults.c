// Which variant of conv_transpose2x2 runs when nothing is tuned. mask_upscale follows its list.
#include "kernels/ops/upscale/upscale.h"

#include "core/dtype.h"
#include "kernels/gemm/defaults.h"

// Whether `thin` has a block for each multiprocessor, without which it cannot keep DRAM busy. Its
// blocks have 128 threads, each with 16 bytes of pixels for one output channel.
static bool thin_fills_device(const conv_desc *d, const vo_device *device) {
    const int64_t plane_packs = vo_ceil_div(d->h * d->w * vo_dtypes[d->dtype].size, 16);
    return vo_ceil_div(d->n * plane_packs, 128) * d->out >= device->identity.units;
}

// `gemm` stores by TMA where its boxes stay within rows of the output. Elsewhere threads store
// them, which only a long K hides. But `wgmma` fares worse still on wide pixels that are unaligned.
// Memory limits narrow and shallow slices, and only `wgmma` prefetches the sectors that they share.
static bool gemm_beats_wgmma(const conv_desc *d) {
    const bool stores_by_tma = d->w % 16 == 0 && d->out % 32 == 0;
    const bool is_thin_slice = d->pitched && d->out <= 32 && d->c <= 128;
    return (stores_by_tma && !is_thin_slice) || d->c > 768 || (d->out > 8 && d->out % 8);
}

// An input that is not aligned to 16 bytes comes in narrow copies, once for every 32 output
// channels, and cp.async has none below 4 bytes. A repacked copy takes one such reading, and a
// launch.
static bool repacking_pays(const conv_desc *d) {
    const int64_t line = d->layout == VISOPS_NHWC ? d->c : d->h * d->w;
    const int64_t offsets = d->align | line * vo_dtypes[d->dtype].size;
    const bool is_f32 = d->dtype == VISOPS_F32;
    if (offsets % 4 && !is_f32)
        return true;
    const double readings = (double)vo_ceil_div(d->out, 32);
    const double elements = (double)d->n * (double)d->c * (double)d->h * (double)d->w;
    return offsets % 16 && readings >= 4 && readings * elements > 4e6;
}

void vo_conv_default_order(const vo_problem *problem, const vo_device *device,
                           const visops_preference *preference, vo_order *order) {
    (void)preference;
    if (device->identity.kind == VISOPS_DEVICE_CPU)
        return;
    const conv_desc *d = conv_desc_of(problem);

    // With the few output channels that `thin` takes, a tensor-core tile is mostly padding.
    if (thin_fills_device(d, device))
        VO_PREFER(order, "thin");
    if (gemm_beats_wgmma(d) && vo_ping_pong_pays(d->n * d->h * d->w, 4 * d->out, device))
        VO_PREFER(order, "pingpong");
    if (gemm_beats_wgmma(d))
        VO_PREFER(order, "gemm");
    if (repacking_pays(d))
        VO_PREFER(order, "wgmma_repacked");
    VO_PREFER(order, "wgmma", "gemm", "wgmma_repacked");

    // Without wgmma, cuBLASLt goes ahead of the mma.sync main loop.
    VO_PREFER(order, "cublaslt", "thin");
    if (repacking_pays(d))
        VO_PREFER(order, "mma_repacked");
}
