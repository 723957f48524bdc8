// The convolution as an implicit GEMM on tensor cores. It reads an NHWC input in place, if the
// pixels are whole packs. Any other is first copied to that form, at its own size.
#include "kernels/cuda/repack.cuh"
#include "kernels/gemm/variant.cuh"
#include "kernels/ops/conv/cuda/patches.cuh"
#include "kernels/ops/conv/cuda/weights.cuh"

#include "core/dtype.h"

namespace vo {
namespace {

enum class Dtypes { k16Bits, kF32, kAll };

WindowAxis window_axis(int64_t input, int64_t output, int64_t kernel, int stride = 1,
                       int padding = 0, int dilation = 1) {
    return {int(input),
            stride,
            padding,
            dilation,
            ExactDivisor<int>(int(output)),
            ExactDivisor<int>(int(kernel))};
}

WindowAxis window_axis(const Lowering &l, int axis) {
    const conv2d_axis a = vo_conv2d_axis(l.d, axis);
    return l.has_phases()
               ? window_axis(a.input, a.input, 2, 1, 1)
               : window_axis(a.input, a.output, a.kernel, a.stride, a.padding, a.dilation);
}

visops_status accept_for_tma(const Lowering &l) {
    using Limits = TensorMapEncoder::PixelAxis;
    const visops_conv2d_desc *d = l.d;
    if (d->upsample && !l.has_phases())
        return vo_decline("with upsample=1 it takes 3x3 kernels that keep the size, a multiple of "
                          "64 outputs, and no addend");
    for (int i = 0; i < 2 && !l.has_patches(); i++) {
        const int64_t reach = (d->kernel[i] - 1) * d->dilation[i];
        const int64_t overhang = vo_max(vo_max(d->padding[i], d->padding_end[i] - reach),
                                        reach - d->padding_end[i] + d->stride[i]);
        if (d->stride[i] > Limits::kMostStep || reach > Limits::kMostOffset ||
            overhang > Limits::kMostOverhang)
            return vo_decline(
                "TMA takes strides up to 8, and windows and padding of about 127 pixels");
    }
    return VISOPS_OK;
}

// Shorter sums on the FMA units are closer than those of split factors.
visops_status accept_f32(const Lowering &l) {
    const int least = l.uses_tma ? 256 : 64;
    return l.d->dtype == VISOPS_F32 && conv2d_depth(l.d) >= least
               ? VISOPS_OK
               : vo_decline("it takes f32 with sums of %d terms or more", least);
}

template <typename Launcher, Dtypes kDtypes>
class Operands {
    static constexpr bool kUsesTma = std::is_base_of_v<WgmmaGemm, Launcher>;

  public:
    static visops_status accept(const vo_problem *problem) {
        const Lowering l = {conv2d_desc_of(problem), kUsesTma};
        const visops_conv2d_desc *d = l.d;
        if (kDtypes == Dtypes::k16Bits)
            VO_TRY(accept_16_bits(d->dtype));
        else if (kDtypes == Dtypes::kF32 || d->dtype == VISOPS_F32)
            VO_TRY(accept_f32(l));
        if (d->groups > 1)
            return vo_decline("it takes groups=1");
        if (!d->c || vo_max(d->h, d->w) > 1 << 29 || d->n * d->h * d->w > INT32_MAX)
            return vo_decline("it needs a channel, and counts the input's pixels in 32 bits");
        const GemmShape shape = l.shape();
        if (kDtypes == Dtypes::k16Bits && shape.combines && !shape.is_residual)
            return vo_decline("it needs an addend whose pixels start on 16 bytes");
        return kUsesTma ? accept_for_tma(l) : VISOPS_OK;
    }

    static GemmShape shape_of(const vo_problem *problem) {
        return Lowering{conv2d_desc_of(problem), kUsesTma}.shape();
    }

    visops_status prepare(vo_kernel *kernel, const Launcher &launcher) {
        const Lowering l = {conv2d_desc_of(kernel->problem), kUsesTma};
        widen_error_bound(l, kernel->guarantee.error_bound);
        VO_TRY(weights_.prepare(kernel, l,
                                kDtypes != Dtypes::kF32  ? ConvWeights::kWhole
                                : launcher.pairs_parts() ? ConvWeights::kPairedParts
                                                         : ConvWeights::kTf32Parts));
        copy_offset_ = kernel->workspace_bytes;
        // Patches always have room for a copy, which a size nearby in a range may need.
        if (l.has_patches()) {
            VO_TRY(copy_patches_.load(kernel->device, l));
            kernel->workspace_bytes += PatchCopier::bytes(l);
        } else if (!reads_in_place(l)) {
            VO_TRY(repack_.load(kernel->device, l.d->dtype, images_of(l)));
            kernel->workspace_bytes += repack_.bytes(images_of(l));
        }
        return vo_conv2d_accept_workspace(kernel);
    }

    visops_status pack(const vo_call *call, void *packed) const {
        return weights_.pack(call, packed);
    }

    visops_status describe(const vo_call *call, Gemm &gemm) const {
        const Lowering l = {static_cast<const visops_conv2d_desc *>(call->desc), kUsesTma};
        const visops_conv2d_desc *d = l.d;
        const GemmShape shape = l.shape();
        gemm = {.shape = shape,
                .epilogue = {.act = d->act,
                             .add = d->add,
                             .addend = {call->data[CONV2D_ADDEND], shape.m,
                                        vo_conv2d_strides(call, CONV2D_ADDEND).pixel}},
                .output = panels_of(call, l),
                .windows = {.channels = int(l.tap_channels()),
                            .tap_depth = ExactDivisor<int>(int(l.tap_depth())),
                            .enlargement = d->upsample && !shape.has_phases,
                            .image_rows = ExactDivisor<int>(int(shape.m / d->n)),
                            .phase_columns = ExactDivisor<int>(int(d->out)),
                            .is_planar = shape.is_planar}};
        VO_TRY(weights_.describe(call, gemm));
        return l.has_patches() ? describe_patches(call, l, gemm) : describe_pixels(call, l, gemm);
    }

  private:
    // The summed weights of phases are rounded.
    static void widen_error_bound(const Lowering &l, double &bound) {
        const double roundoff = vo_dtypes[l.d->dtype].roundoff;
        const double error = l.has_phases() ? roundoff + 3 * VO_ROUNDING : 0;
        bound += (1 + bound) * (vo_conv2d_error_bound(l.d, error) - roundoff);
    }

    static bool reads_in_place(const Lowering &l) {
        const visops_conv2d_desc *d = l.d;
        return l.has_patches()
                   ? l.has_patch_rows() && d->h % d->kernel[0] == 0 && d->w % d->kernel[1] == 0
                   : l.is_whole_packs(d->c);
    }

    static Images images_of(const Lowering &l, Matrix pixels = {}) {
        const int64_t gap = pixels.data && !l.is_planar() ? pixels.pitch - l.d->c : 0;
        return {pixels.data, l.d->n, l.d->c, l.d->h * l.d->w, l.is_planar(), gap};
    }

    // Planes, and rows of f32, are placed by the Windows.
    static Panels panels_of(const vo_call *call, const Lowering &l) {
        const visops_conv2d_desc *d = l.d;
        const int64_t pitch = vo_conv2d_strides(call, CONV2D_OUTPUT).pixel;
        if (!l.has_phases() || l.is_planar() || d->dtype == VISOPS_F32)
            return {call->data[CONV2D_OUTPUT], pitch, l.shape().m, l.columns()};
        return Panels::of_phases(call->data[CONV2D_OUTPUT], pitch, d->w, d->out);
    }

    visops_status describe_pixels(const vo_call *call, const Lowering &l, Gemm &gemm) const {
        gemm.windows.y = window_axis(l, 0);
        gemm.windows.x = window_axis(l, 1);
        gemm.windows.images = int(l.d->n);
        const Matrix input = {call->data[CONV2D_INPUT],
                              vo_conv2d_strides(call, CONV2D_INPUT).pixel};
        gemm.a = input;
        if (reads_in_place(l))
            return VISOPS_OK;
        gemm.a = {copy_in(call), repack_.packs_in_pixel(l.d->c) * 16 / l.size()};
        return repack_(images_of(l, input), copy_in(call), call->stream);
    }

    // A pixel is a row of a patch, or all of it. In place, each line of patches counts as an image,
    // and in the copy each patch.
    visops_status describe_patches(const vo_call *call, const Lowering &l, Gemm &gemm) const {
        const int64_t across = reads_in_place(l) ? l.d->w / l.d->kernel[1] : 1;
        gemm.windows.y = window_axis(l.taps(), 1, l.taps());
        gemm.windows.x = window_axis(across, across, 1);
        gemm.windows.images = int(gemm.shape.m / across);
        gemm.a = {reads_in_place(l) ? call->data[CONV2D_INPUT] : copy_in(call),
                  PatchCopier::pitch(l) / l.taps()};
        return reads_in_place(l) ? VISOPS_OK : copy_patches_(call, l, copy_in(call));
    }

    void *copy_in(const vo_call *call) const {
        return static_cast<char *>(call->workspace) + copy_offset_;
    }

    ConvWeights weights_;
    Repacker repack_;
    PatchCopier copy_patches_;
    int64_t copy_offset_;
};

template <typename Launcher, Dtypes kDtypes>
using Variant = GemmVariant<Launcher, Operands<Launcher, kDtypes>>;

} // namespace
} // namespace vo

using vo::Dtypes, vo::Variant;

extern "C" const vo_variant vo_conv2d_wgmma_cuda =
    Variant<vo::CooperativeGemm, Dtypes::k16Bits>::complete(
        {.name = "wgmma", .revision = 1, .knobs = VO_IMPLICIT_KNOBS});
extern "C" const vo_variant vo_conv2d_pingpong_cuda =
    Variant<vo::PingPongGemm, Dtypes::k16Bits>::complete(
        {.name = "pingpong", .revision = 1, .knobs = VO_PING_PONG_KNOBS});
extern "C" const vo_variant vo_conv2d_split_cuda =
    Variant<vo::CooperativeGemm, Dtypes::kF32>::complete(
        {.name = "split", .revision = 1, .knobs = VO_SPLIT_KNOBS});
extern "C" const vo_variant vo_conv2d_mma_cuda = Variant<vo::MmaGemm, Dtypes::kAll>::complete(
    {.name = "mma", .revision = 1, .knobs = {{"rows", 2, {64, 128}}, {"columns", 2, {64, 128}}}});
