// The 16-bit linear layer in one launch of the Hopper product. Only factors whose rows do not start
// on 16 bytes are copied first.
#include "kernels/ops/linear/cuda/staging.cuh"

namespace vo {
namespace {

struct State {
    GemmLaunch gemm;
    Staging staging;
    RaggedInput input;
};

GemmShape shape_of(const visops_linear_desc *d) {
    return {d->dtype, d->rows, d->out, d->in};
}

visops_status propose(const vo_problem *problem, const vo_device *device, const visops_preference *,
                      vo_proposal *proposal) {
    VO_TRY(accept_16_bits(linear_desc_of(problem)->dtype));
    proposal->cost = 1.3;
    return GemmLaunch::propose(shape_of(linear_desc_of(problem)), device, proposal->config);
}

visops_status prepare(vo_kernel *kernel) {
    const visops_linear_desc *d = linear_desc_of(kernel->problem);
    const LinearLayout layout = {d};
    State &state = state_of<State>(kernel);
    VO_TRY(accept_16_bits(d->dtype));
    VO_TRY(state.gemm.prepare(kernel, shape_of(d), d->act));
    VO_TRY(state.input.prepare(kernel));
    VO_TRY(state.staging.prepare(kernel, layout.is_ragged(d->in)));
    return accept_workspace(kernel);
}

visops_status pack(const vo_kernel *kernel, const vo_call *call, void *packed) {
    return state_of<State>(kernel).staging.pack(call, packed);
}

visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const State &state = state_of<State>(kernel);
    Weights weights;
    VO_TRY(state.staging.find_weights(call, weights));
    Gemm gemm = gemm_of(call, weights);
    VO_TRY(state.input.mend(call, gemm));
    return state.gemm(kernel->config, gemm, call->stream);
}

} // namespace
} // namespace vo

extern "C" const vo_variant vo_linear_wgmma_cuda = {
    .name = "wgmma",
    .revision = 1,
    .backend = VISOPS_BACKEND_CUDA,
    .least_capability = vo::GemmLaunch::kCapability,
    .knobs = VO_GEMM_KNOBS,
    .propose = vo::propose,
    .prepare = vo::prepare,
    .pack = vo::pack,
    .run = vo::run,
};
