// The linear layer in one launch of a GEMM on tensor cores. Only operands whose rows do not start
// on 16 bytes are copied first.
#include "kernels/gemm/variant.cuh"
#include "kernels/ops/linear/cuda/staging.cuh"

namespace vo {
namespace {

template <bool kUsesTma>
class Operands {
  public:
    // In f32, wgmma needs split weights, which is the variant `split`.
    static visops_status accept(const vo_problem *problem) {
        const visops_linear_desc *d = linear_desc_of(problem);
        if (kUsesTma)
            return accept_16_bits(d->dtype);
        return d->dtype == VISOPS_F32 ? accept_split(d) : VISOPS_OK;
    }

    static GemmShape shape_of(const vo_problem *problem) {
        return gemm_shape_of(linear_desc_of(problem));
    }

    visops_status prepare(vo_kernel *kernel) {
        const visops_linear_desc *d = linear_desc_of(kernel->problem);
        kernel->guarantee.error_bound = vo_linear_error_bound(d, kernel->guarantee.error_bound);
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
        return input_.mend(call, gemm, kUsesTma);
    }

  private:
    Staging staging_;
    RaggedInput input_;
};

template <typename Launcher>
using Variant = GemmVariant<Launcher, Operands<std::is_base_of_v<WgmmaGemm, Launcher>>>;

} // namespace
} // namespace vo

extern "C" const vo_variant vo_linear_wgmma_cuda = vo::Variant<vo::CooperativeGemm>::complete(
    {.name = "wgmma", .revision = 2, .knobs = VO_COOPERATIVE_KNOBS});
extern "C" const vo_variant vo_linear_pingpong_cuda = vo::Variant<vo::PingPongGemm>::complete(
    {.name = "pingpong", .revision = 1, .knobs = VO_PING_PONG_KNOBS});
extern "C" const vo_variant vo_linear_mma_cuda =
    vo::Variant<vo::MmaGemm>::complete({.name = "mma", .revision = 1, .knobs = VO_MMA_KNOBS});
