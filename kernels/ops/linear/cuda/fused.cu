// The linear layer in one launch of a GEMM on tensor cores. Only operands whose rows do not start
// on 16 bytes are copied first.
#include "kernels/ops/linear/cuda/staging.cuh"

namespace vo {
namespace {

template <typename Launcher>
struct State {
    Launcher gemm;
    Staging staging;
    RaggedInput input;
};

// In f32, wgmma needs split weights, which is the variant `split`.
template <typename Launcher>
visops_status accept(const visops_linear_desc *d) {
    if (std::is_base_of_v<WgmmaGemm, Launcher>)
        return accept_16_bits(d->dtype);
    return d->dtype == VISOPS_F32 ? accept_split(d) : VISOPS_OK;
}

template <typename Launcher>
visops_status propose(const vo_problem *problem, const vo_device *device, const visops_preference *,
                      vo_proposal *proposal) {
    const visops_linear_desc *d = linear_desc_of(problem);
    VO_TRY(accept<Launcher>(d));
    return Launcher::propose(gemm_shape_of(d), device, proposal->config);
}

template <typename Launcher>
visops_status prepare(vo_kernel *kernel) {
    const visops_linear_desc *d = linear_desc_of(kernel->problem);
    auto &state = state_of<State<Launcher>>(kernel);
    VO_TRY(accept<Launcher>(d));
    VO_TRY(state.gemm.prepare(kernel, gemm_shape_of(d)));
    VO_TRY(state.input.prepare(kernel));
    VO_TRY(state.staging.prepare(kernel, LinearLayout{d}.is_ragged(d->in)));
    return accept_workspace(kernel);
}

template <typename Launcher>
visops_status pack(const vo_kernel *kernel, const vo_call *call, void *packed) {
    return state_of<State<Launcher>>(kernel).staging.pack(call, packed);
}

template <typename Launcher>
visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const auto &state = state_of<State<Launcher>>(kernel);
    Weights weights;
    VO_TRY(state.staging.find_weights(call, weights));
    Gemm gemm = gemm_of(call, weights);
    VO_TRY(state.input.mend(call, gemm));
    return state.gemm(gemm, call->stream);
}

template <typename Launcher>
constexpr vo_variant with_functions(vo_variant variant) {
    variant.backend = VISOPS_BACKEND_CUDA;
    variant.least_capability = Launcher::kCapability;
    variant.propose = propose<Launcher>;
    variant.prepare = prepare<Launcher>;
    variant.pack = pack<Launcher>;
    variant.run = run<Launcher>;
    return variant;
}

} // namespace
} // namespace vo

extern "C" const vo_variant vo_linear_wgmma_cuda = vo::with_functions<vo::CooperativeGemm>(
    {.name = "wgmma", .revision = 2, .knobs = VO_COOPERATIVE_KNOBS});
extern "C" const vo_variant vo_linear_pingpong_cuda = vo::with_functions<vo::PingPongGemm>(
    {.name = "pingpong", .revision = 1, .knobs = VO_PING_PONG_KNOBS});
extern "C" const vo_variant vo_linear_mma_cuda =
    vo::with_functions<vo::MmaGemm>({.name = "mma", .revision = 1, .knobs = VO_MMA_KNOBS});
