// The linear layer in one launch of a GEMM on tensor cores. Only operands whose rows do not start
// on 16 bytes are copied first, and an input whose norm the GEMM cannot take itself.
#include "kernels/gemm/variant.cuh"
#include "kernels/ops/linear/cuda/staging.cuh"

namespace vo {
namespace {

template <typename Launcher>
class Operands {
    static constexpr bool kUsesTma = std::is_base_of_v<WgmmaGemm, Launcher>;

  public:
    // In f32, wgmma needs split weights, which is the variant `split`.
    static visops_status accept(const vo_problem *problem) {
        const visops_linear_desc *d = linear_desc_of(problem);
        if (kUsesTma)
            return accept_16_bits(d->dtype);
        return d->dtype == VISOPS_F32 ? accept_split(d) : VISOPS_OK;
    }

    static GemmShape shape_of(const vo_problem *problem) {
        GemmShape shape = gemm_shape_of(linear_desc_of(problem));
        shape.normalises_a =
            std::is_same_v<Launcher, CooperativeGemm> && linear_fuses_norm(linear_desc_of(problem));
        return shape;
    }

    visops_status prepare(vo_kernel *kernel, const Launcher &) {
        const visops_linear_desc *d = linear_desc_of(kernel->problem);
        kernel->guarantee.error_bound = vo_linear_error_bound(d, kernel->guarantee.error_bound);
        normalises_ = shape_of(kernel->problem).normalises_a;
        if (normalises_)
            kernel->workspace_bytes =
                LinearLayout{d}.terms_bytes(); // of weights that come unpacked
        else
            VO_TRY(input_.prepare(kernel));
        VO_TRY(staging_.prepare(kernel, LinearLayout{d}.is_ragged(d->in)));
        return accept_workspace(kernel);
    }

    visops_status pack(const vo_call *call, void *packed) const {
        return staging_.pack(call, packed);
    }

    visops_status describe(const vo_call *call, Gemm &gemm) const {
        Weights weights;
        VO_TRY(staging_.find_weights(call, weights));
        gemm = gemm_of(call, weights);
        gemm.weights_are_settled = call->packed;
        return normalises_ ? describe_norm(call, gemm) : input_.mend(call, gemm, kUsesTma);
    }

  private:
    visops_status describe_norm(const vo_call *call, Gemm &gemm) const {
        const auto *d = static_cast<const visops_linear_desc *>(call->desc);
        const void *terms =
            call->packed ? static_cast<const char *>(call->packed) + LinearLayout{d}.terms_offset()
                         : call->workspace;
        gemm.shape.normalises_a = true;
        gemm.epilogue.bias = nullptr;
        gemm.norm = {row_norm_of(d), float(d->eps), 1 / float(d->in),
                     static_cast<const float2 *>(terms)};
        return call->packed ? VISOPS_OK : staging_.write_terms(call, call->workspace);
    }

    Staging staging_;
    StagedInput input_;
    bool normalises_; // in the GEMM
};

template <typename Launcher>
using Variant = GemmVariant<Launcher, Operands<Launcher>>;

} // namespace
} // namespace vo

extern "C" const vo_variant vo_linear_wgmma_cuda = vo::Variant<vo::CooperativeGemm>::complete(
    {.name = "wgmma", .revision = 2, .knobs = VO_COOPERATIVE_KNOBS});
extern "C" const vo_variant vo_linear_pingpong_cuda = vo::Variant<vo::PingPongGemm>::complete(
    {.name = "pingpong", .revision = 1, .knobs = VO_PING_PONG_KNOBS});
extern "C" const vo_variant vo_linear_mma_cuda =
    vo::Variant<vo::MmaGemm>::complete({.name = "mma", .revision = 1, .knobs = VO_MMA_KNOBS});
