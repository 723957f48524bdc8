// The f32 linear layer in one launch of the wgmma GEMM, on split factors. The weight is packed
// in parts, at twice its size, so the tensor cores limit it only from some hundred rows on.
#include "kernels/ops/linear/cuda/parts.cuh"

namespace vo {
namespace {

struct State {
    CooperativeGemm gemm;
    PartsStaging staging;
};

visops_status propose(const vo_problem *problem, const vo_device *device, const visops_preference *,
                      vo_proposal *proposal) {
    const visops_linear_desc *d = linear_desc_of(problem);
    VO_TRY(accept_split(d));
    return CooperativeGemm::propose(gemm_shape_of(d), device, proposal->config);
}

visops_status prepare(vo_kernel *kernel) {
    const visops_linear_desc *d = linear_desc_of(kernel->problem);
    State &state = state_of<State>(kernel);
    VO_TRY(accept_split(d));
    VO_TRY(state.gemm.prepare(kernel, gemm_shape_of(d)));
    kernel->guarantee.error_bound = vo_linear_error_bound(d, kernel->guarantee.error_bound);
    return state.staging.prepare(kernel, state.gemm.pairs_parts());
}

visops_status pack(const vo_kernel *kernel, const vo_call *call, void *packed) {
    return state_of<State>(kernel).staging.pack(call, packed);
}

visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const State &state = state_of<State>(kernel);
    Gemm gemm;
    VO_TRY(state.staging.describe(call, gemm, true));
    return state.gemm(gemm, call->stream);
}

} // namespace
} // namespace vo

extern "C" const vo_variant vo_linear_split_cuda = {
    .name = "split",
    .revision = 3,
    .backend = VISOPS_BACKEND_CUDA,
    .least_capability = vo::CooperativeGemm::kCapability,
    .takes_pitches = true,
    .knobs = VO_SPLIT_KNOBS,
    .propose = vo::propose,
    .prepare = vo::prepare,
    .pack = vo::pack,
    .run = vo::run,
};
