// How a convolution becomes an implicit GEMM.
#pragma once

#include "kernels/gemm/gemm.cuh"
#include "kernels/ops/conv/conv.h"

namespace vo {

struct Lowering {
    const visops_conv2d_desc *d;
    bool uses_tma;

    int size() const { return int(visops_dtype_size(d->dtype)); }
    bool is_planar() const { return d->layout == VISOPS_NCHW; }
    bool is_whole_packs(int64_t elements) const {
        return !is_planar() && d->align >= 16 && elements * size() % 16 == 0;
    }

    // Windows that tile the image, and whose pixels are short or far apart. A tap is then a whole
    // row of the kernel, or where that cannot be read in place the whole kernel.
    bool has_patches() const {
        return conv2d_tiles_its_input(d) &&
               (d->c * size() < kSwizzleBytes ||
                vo_max(d->stride[0], d->stride[1]) > TensorMapEncoder::PixelAxis::kMostStep);
    }

    // Padding may then add a half to K, which costs less than a copy.
    bool has_patch_rows() const {
        const int64_t row = d->kernel[1] * d->c;
        return has_patches() && is_whole_packs(row) && !d->pitched &&
               d->kernel[0] <= TensorMapEncoder::PixelAxis::kMostOverhang &&
               2 * padded(row) <= 3 * row;
    }

    // In 16 bits, only a planar addend can be read in their order. Their weights have 16 taps for
    // 9, and must fit the workspace.
    bool has_phases() const {
        const auto is_same_3 = [&](int axis) {
            return d->kernel[axis] == 3 && d->stride[axis] == 1 && d->dilation[axis] == 1 &&
                   d->padding[axis] == 1 && d->padding_end[axis] == 1;
        };
        return d->upsample && is_same_3(0) && is_same_3(1) && d->out % kBoxColumns == 0 &&
               (16 - 9) * d->c * d->out * size() < 30 * VO_MIB &&
               (!d->add || is_planar() || d->dtype == VISOPS_F32);
    }

    int64_t taps() const {
        return has_patch_rows() ? d->kernel[0]
               : has_patches()  ? 1
               : has_phases()   ? 4
                                : conv2d_taps(d);
    }
    int64_t tap_channels() const { return has_patches() ? conv2d_depth(d) / taps() : d->c; }
    int64_t tap_depth() const { return padded(tap_channels()); }
    int64_t columns() const { return has_phases() ? 4 * d->out : d->out; }

    GemmShape shape() const {
        const bool adds_rows = d->add && !is_planar();
        return {.dtype = d->dtype,
                .m = has_phases() ? d->n * d->h * d->w : conv2d_output_pixels(d),
                .n = columns(),
                .k = (taps() - 1) * tap_depth() + tap_channels(),
                .act = d->act,
                .combines = adds_rows,
                .is_residual = adds_rows && is_whole_packs(d->out),
                .is_implicit = true,
                .is_planar = is_planar(),
                .has_phases = has_phases()};
    }

  private:
    int64_t padded(int64_t channels) const {
        return vo_round_up(channels, (uses_tma ? kSwizzleBytes : 16) / size());
    }
};

} // namespace vo
