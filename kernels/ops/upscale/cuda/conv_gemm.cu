// conv_transpose2x2 on the wgmma GEMM, in NHWC. A row of pixels gives two rows of the output,
// which are two panels, or with gaps between the pixels two pairs of them. Its tiles are wider than
// slabs, so deep problems read the input less often.
#include "kernels/gemm/variant.cuh"
#include "kernels/ops/upscale/cuda/taps.cuh"

namespace vo {
namespace {

class Operands {
  public:
    static visops_status accept(const vo_problem *problem) {
        const conv_desc *d = conv_desc_of(problem);
        VO_TRY(accept_16_bits(d->dtype));
        return d->layout == VISOPS_NHWC && d->align >= 16 && d->c % 8 == 0
                   ? VISOPS_OK
                   : vo_decline("it needs layout=nhwc, and pixels that start on 16 bytes");
    }

    static GemmShape shape_of(const vo_problem *problem) { return shape_of(conv_desc_of(problem)); }
    visops_status prepare(vo_kernel *kernel, const WgmmaGemm &) { return taps_.prepare(kernel); }
    visops_status pack(const vo_call *call, void *packed) const { return taps_.pack(call, packed); }

    visops_status describe(const vo_call *call, Gemm &gemm) const {
        const auto *d = static_cast<const conv_desc *>(call->desc);
        const char *packed;
        VO_TRY(taps_.find(call, packed));
        gemm = {.shape = shape_of(d),
                .a = {call->data[CONV_INPUT], vo_pitch(call, CONV_INPUT)},
                .b = {packed, Taps::pitch(d)},
                .epilogue = {packed + Taps::weight_bytes(d), d->act},
                .output = Panels::of_phases(call->data[CONV_OUTPUT], vo_pitch(call, CONV_OUTPUT),
                                            d->w, d->out)};
        return VISOPS_OK;
    }

  private:
    static GemmShape shape_of(const conv_desc *d) {
        return {d->dtype, d->n * d->h * d->w, 4 * d->out, d->c, d->act};
    }

    Taps taps_;
};

template <typename Launcher>
using Variant = GemmVariant<Launcher, Operands>;

} // namespace
} // namespace vo

extern "C" const vo_variant vo_conv_gemm_cuda = vo::Variant<vo::CooperativeGemm>::complete(
    {.name = "gemm", .revision = 2, .knobs = VO_COOPERATIVE_KNOBS});
extern "C" const vo_variant vo_conv_pingpong_cuda = vo::Variant<vo::PingPongGemm>::complete(
    {.name = "pingpong", .revision = 1, .knobs = VO_PING_PONG_KNOBS});
