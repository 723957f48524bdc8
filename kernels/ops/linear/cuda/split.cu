// The f32 linear layer in one launch of the wgmma GEMM, on split factors. The weight is packed
// in parts, at twice its size, so the tensor cores limit it only from some hundred rows on.
#include "kernels/gemm/split_weights.cuh"
#include "kernels/ops/linear/cuda/staging.cuh"

namespace vo {
namespace {

constexpr int kThreads = 256;
// Packed are the rows of parts and then the bias, padded with zeros.
struct Layout {
    const visops_linear_desc *desc;

    int64_t padded_out() const { return vo_round_up(desc->out, gemm::kPermutedColumns); }
    int64_t outputs() const { return (desc->gate ? 2 : 1) * padded_out(); }
    int64_t pitch() const { return LinearLayout{desc}.weight_pitch(); }
    int64_t bias_offset() const { return 2 * outputs() * pitch(); }
    int64_t bytes() const { return LinearLayout{desc}.bytes(bias_offset() + outputs()); }
};

struct Packing {
    const float *weight, *bias;
    uint32_t *parts;
    float *padded_bias;
    WideDivisor pitch;
    int64_t in, out, padded_out, outputs;
};

template <typename Math>
__global__ void __launch_bounds__(kThreads) split_weight(const Packing a) {
    const auto [output, column] = divide(int64_t(blockIdx.x) * kThreads + threadIdx.x, a.pitch);
    await_turn();
    if (output >= a.outputs)
        return;
    const bool is_second = output >= a.padded_out; // of a gate's halves
    const int64_t row = is_second ? output - a.padded_out + a.out : output;
    const bool exists = row < (is_second ? 2 : 1) * a.out;
    const float weight = exists && column < a.in ? a.weight[row * a.in + column] : 0;
    gemm::SplitWeights<Math>::put(a.parts, a.pitch.value, output, column, weight);
    if (column == 0)
        a.padded_bias[output] = a.bias && exists ? a.bias[row] : 0;
}

struct State {
    CooperativeGemm gemm;
    Launch<Packing> packer;
    RaggedInput input;
};

visops_status propose(const vo_problem *problem, const vo_device *device, const visops_preference *,
                      vo_proposal *proposal) {
    const visops_linear_desc *d = linear_desc_of(problem);
    VO_TRY(accept_split(d));
    return CooperativeGemm::propose(gemm_shape_of(d), device, proposal->config);
}

visops_status prepare(vo_kernel *kernel) {
    const Layout layout = {linear_desc_of(kernel->problem)};
    State &state = state_of<State>(kernel);
    VO_TRY(accept_split(layout.desc));
    VO_TRY(state.gemm.prepare(kernel, gemm_shape_of(layout.desc)));
    kernel->guarantee.error_bound =
        vo_linear_error_bound(layout.desc, kernel->guarantee.error_bound);
    VO_TRY(accept_blocks(vo_ceil_div(layout.outputs() * layout.pitch(), kThreads)));
    const bool pairs = state.gemm.pairs_parts();
    VO_TRY(state.packer.load(
        kernel->device, pairs ? split_weight<PairedTf32> : split_weight<SplitTf32>, kThreads, 0));
    vo_text name = VO_TEXT(kernel->packed_layout);
    vo_append(&name, pairs ? "rows of parts" : "rows of tf32 parts");
    kernel->workspace_bytes = kernel->packed_bytes = layout.bytes();
    VO_TRY(state.input.prepare(kernel));
    return accept_workspace(kernel);
}

visops_status pack(const vo_kernel *kernel, const vo_call *call, void *packed) {
    const Layout layout = {linear_desc_of(kernel->problem)};
    return state_of<State>(kernel).packer(
        dim3(unsigned(vo_ceil_div(layout.outputs() * layout.pitch(), kThreads))), call->stream,
        {static_cast<const float *>(call->data[LINEAR_WEIGHT]),
         static_cast<const float *>(call->data[LINEAR_BIAS]), static_cast<uint32_t *>(packed),
         static_cast<float *>(packed) + layout.bias_offset(), WideDivisor(layout.pitch()),
         layout.desc->in, layout.desc->out, layout.padded_out(), layout.outputs()});
}

visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const Layout layout = {static_cast<const visops_linear_desc *>(call->desc)};
    const State &state = state_of<State>(kernel);
    if (!call->packed)
        VO_TRY(pack(kernel, call, call->workspace));
    const auto *packed = static_cast<const float *>(call->packed ? call->packed : call->workspace);
    Gemm gemm = gemm_of(call, {{packed, layout.pitch()},
                               layout.desc->bias ? packed + layout.bias_offset() : nullptr});
    VO_TRY(state.input.mend(call, gemm, true));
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
