// Splitting the weight: a thread takes one element.
#include "kernels/ops/linear/cuda/parts.cuh"

#include "kernels/gemm/split_weights.cuh"

namespace vo {

struct PartsPacking {
    const float *weight, *bias;
    uint32_t *parts;
    float *padded_bias;
    WideDivisor pitch;
    int64_t in, out, padded_out, outputs;
};

namespace {

constexpr int kThreads = 256;

// Packed are the rows of parts and then the bias, padded with zeros.
struct Layout {
    const visops_linear_desc *desc;

    int64_t padded_out() const { return vo_round_up(desc->out, gemm::kPermutedColumns); }
    int64_t outputs() const { return (desc->gate ? 2 : 1) * padded_out(); }
    int64_t pitch() const { return LinearLayout{desc}.weight_pitch(); }
    int64_t bias_offset() const { return 2 * outputs() * pitch(); }
    int64_t blocks() const { return vo_ceil_div(outputs() * pitch(), kThreads); }
    int64_t bytes() const { return LinearLayout{desc}.bytes(bias_offset() + outputs()); }
};

template <typename Math>
__global__ void __launch_bounds__(kThreads) split_weight(const PartsPacking a) {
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

} // namespace

visops_status PartsStaging::prepare(vo_kernel *kernel, bool pairs) {
    const Layout layout = {linear_desc_of(kernel->problem)};
    VO_TRY(accept_blocks(layout.blocks()));
    VO_TRY(packer_.load(kernel->device, pairs ? split_weight<PairedTf32> : split_weight<SplitTf32>,
                        kThreads, 0));
    vo_text name = VO_TEXT(kernel->packed_layout);
    vo_append(&name, pairs ? "rows of parts" : "rows of tf32 parts");
    kernel->workspace_bytes = kernel->packed_bytes = layout.bytes();
    VO_TRY(input_.prepare(kernel));
    return accept_workspace(kernel);
}

visops_status PartsStaging::pack(const vo_call *call, void *packed) const {
    const Layout layout = {static_cast<const visops_linear_desc *>(call->desc)};
    return packer_(
        dim3(unsigned(layout.blocks())), call->stream,
        {static_cast<const float *>(call->data[LINEAR_WEIGHT]),
         static_cast<const float *>(call->data[LINEAR_BIAS]), static_cast<uint32_t *>(packed),
         static_cast<float *>(packed) + layout.bias_offset(), WideDivisor(layout.pitch()),
         layout.desc->in, layout.desc->out, layout.padded_out(), layout.outputs()});
}

visops_status PartsStaging::describe(const vo_call *call, Gemm &gemm, bool uses_tma) const {
    const Layout layout = {static_cast<const visops_linear_desc *>(call->desc)};
    if (!call->packed)
        VO_TRY(pack(call, call->workspace));
    const auto *packed = static_cast<const float *>(call->packed ? call->packed : call->workspace);
    gemm = gemm_of(call, {{packed, layout.pitch()},
                          layout.desc->bias ? packed + layout.bias_offset() : nullptr});
    return input_.mend(call, gemm, uses_tma);
}

} // namespace vo
