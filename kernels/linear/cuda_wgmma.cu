// The linear layer in one launch of the Hopper product. Only factors whose rows do not start on 16
// bytes are copied first.
#include "kernels/linear/cuda_staging.cuh"

namespace vo {
namespace {

struct State {
    GemmLaunch gemm;
    Staging staging;
};

GemmShape shape_of(const visops_linear_desc *d) {
    return {d->dtype, d->rows, d->out, d->in};
}

visops_status propose(const vo_problem *problem, const vo_device *device, const visops_preference *,
                      vo_proposal *proposal) {
    proposal->cost = 1.3;
    return GemmLaunch::propose(shape_of(linear_desc_of(problem)), device, proposal->config);
}

visops_status prepare(vo_kernel *kernel) {
    const visops_linear_desc *d = linear_desc_of(kernel->problem);
    const LinearLayout layout = {d};
    State &state = state_of<State>(kernel);
    VO_TRY(state.gemm.prepare(kernel, shape_of(d), d->act));
    if (layout.is_ragged(d->in))
        kernel->workspace_bytes = layout.bytes(d->rows * layout.padded(d->in));
    VO_TRY(state.staging.prepare(kernel, layout.is_ragged(d->in)));
    return accept_workspace(kernel);
}

visops_status pack(const vo_kernel *kernel, const vo_call *call, void *packed) {
    return state_of<State>(kernel).staging.pack(call, packed);
}

visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const auto *d = static_cast<const visops_linear_desc *>(call->desc);
    const LinearLayout layout = {d};
    const State &state = state_of<State>(kernel);
    Weights weights;
    VO_TRY(state.staging.find_weights(call, weights));
    Gemm gemm = {shape_of(d),
                 {call->data[LINEAR_INPUT], d->in},
                 weights.matrix,
                 vo_linear_input_clip(call),
                 vo_linear_epilogue(call),
                 call->data[LINEAR_OUTPUT],
                 d->rows,
                 d->out};
    gemm.epilogue.bias = weights.bias;
    if (layout.is_ragged(d->in)) {
        VO_TRY(state.staging.copy_input(call, gemm.input.data, d->rows, call->workspace,
                                        layout.padded(d->in)));
        gemm.input = {call->workspace, layout.padded(d->in)};
        gemm.input_clip = {};
    }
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
