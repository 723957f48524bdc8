// Packing: a thread takes one element of the matrix.
#include "kernels/ops/conv/cuda/weights.cuh"

#include "kernels/gemm/split_weights.cuh"

namespace vo {

struct ConvWeights::Arguments {
    const void *weight, *bias;
    void *matrix, *padded_bias;
    int64_t count;
    WideDivisor pitch;
    ExactDivisor<int> tap_depth, out;
    // K goes over pixels and then their channels, so NCHW's patches count as one long pixel.
    ExactDivisor<int> channels;
    int tap_channels, pixels, columns;
    bool has_phases;
};

namespace {

using Arguments = ConvWeights::Arguments;

constexpr int kThreads = 256;

template <typename T>
__device__ float element_at(const Arguments &a, int column, int k) {
    const auto [tap, within] = divide(k, a.tap_depth);
    if (column >= a.columns || within >= a.tap_channels)
        return 0;
    const auto [pixel, channel] = divide(tap * a.tap_channels + within, a.channels);
    const auto [phase, out] = divide(column, a.out);
    const T *kernel =
        static_cast<const T *>(a.weight) + (int64_t(out) * a.channels.value + channel) * a.pixels;
    if (!a.has_phases)
        return kernel[pixel];
    float sum = 0;
    for (int i = 0; i < 9; i++)
        if (2 * tap_of_phase(phase / 2, i / 3) + tap_of_phase(phase % 2, i % 3) == tap)
            sum += float(kernel[i]);
    return sum;
}

template <typename Math>
__global__ void __launch_bounds__(kThreads) pack_weights(const Arguments a) {
    using T = Element<Math>;
    const int64_t index = int64_t(blockIdx.x) * kThreads + threadIdx.x;
    const auto [column, k] = divide(index, a.pitch);
    await_turn();
    if (index >= a.count)
        return;
    const float weight = element_at<T>(a, int(column), int(k));
    if constexpr (kParts<Math> == 2)
        gemm::SplitWeights<Math>::put(static_cast<uint32_t *>(a.matrix), a.pitch.value, column, k,
                                      weight);
    else
        static_cast<T *>(a.matrix)[index] = T(weight);
    if (k == 0 && a.bias)
        static_cast<T *>(a.padded_bias)[column] =
            column < a.columns ? static_cast<const T *>(a.bias)[column % a.out.value] : T();
}

int64_t original_bytes(const Lowering &l) {
    return l.has_phases() ? l.d->out * conv2d_depth(l.d) * l.size() : 0;
}

} // namespace

visops_status ConvWeights::prepare(vo_kernel *kernel, const Lowering &l, Form form) {
    static const char *const names[] = {"taps", "pairs", "parts"};
    const auto bytes = [&](int64_t count) {
        return vo_round_up(count * l.size(), VO_BUFFER_ALIGNMENT);
    };
    uses_tma_ = l.uses_tma;
    columns_ = vo_round_up(l.columns(), gemm::kPermutedColumns);
    pitch_ = l.taps() * l.tap_depth();
    bias_offset_ = bytes((form == kWhole ? 1 : 2) * columns_ * pitch_);
    original_offset_ = bias_offset_ + bytes(columns_);
    vo_text name = VO_TEXT(kernel->packed_layout);
    vo_append(&name, "%s %dx%d%s", names[form], int(l.taps()), int(l.tap_depth()),
              l.has_patches() && l.is_planar() ? " planar" : "");
    kernel->packed_bytes = original_offset_ + original_bytes(l);
    kernel->workspace_bytes = original_offset_;
    VO_TRY(accept_blocks(vo_ceil_div(columns_ * pitch_, kThreads)));
    const auto whole =
        with_float_type(l.d->dtype, [](auto zero) { return &pack_weights<decltype(zero)>; });
    return launch_.load(kernel->device,
                        form == kWhole         ? whole
                        : form == kPairedParts ? pack_weights<PairedTf32>
                                               : pack_weights<SplitTf32>,
                        kThreads, 0);
}

visops_status ConvWeights::write(const vo_call *call, void *to) const {
    const Lowering l = {static_cast<const visops_conv2d_desc *>(call->desc), uses_tma_};
    const int64_t pixels = l.has_patches() && l.is_planar() ? 1 : conv2d_taps(l.d);
    const auto divisor = [](int64_t value) { return ExactDivisor<int>(int(value)); };
    return launch_(dim3(unsigned(vo_ceil_div(columns_ * pitch_, kThreads))), call->stream,
                   {call->data[CONV2D_WEIGHT], call->data[CONV2D_BIAS], to,
                    static_cast<char *>(to) + bias_offset_, columns_ * pitch_, WideDivisor(pitch_),
                    divisor(l.tap_depth()), divisor(l.d->out), divisor(conv2d_depth(l.d) / pixels),
                    int(l.tap_channels()), int(pixels), int(l.columns()), l.has_phases()});
}

// The last launch lets later kernels start only once the others have ended, so they may load packed
// weights without waiting.
visops_status ConvWeights::pack(const vo_call *call, void *packed) const {
    const Lowering l = {static_cast<const visops_conv2d_desc *>(call->desc), uses_tma_};
    if (l.has_phases())
        VO_TRY_CUDA(cudaMemcpyAsync(static_cast<char *>(packed) + original_offset_,
                                    call->data[CONV2D_WEIGHT], original_bytes(l), cudaMemcpyDefault,
                                    static_cast<cudaStream_t>(call->stream)));
    VO_TRY(write(call, packed));
    return launch_(dim3(1), call->stream, {});
}

visops_status ConvWeights::describe(const vo_call *call, Gemm &gemm) const {
    if (!call->packed)
        VO_TRY(write(call, call->workspace));
    const auto *packed = static_cast<const char *>(call->packed ? call->packed : call->workspace);
    gemm.b = {packed, pitch_};
    gemm.weights_are_settled = call->packed;
    if (static_cast<const visops_conv2d_desc *>(call->desc)->bias)
        gemm.epilogue.bias = packed + bias_offset_;
    if (gemm.shape.has_phases)
        gemm.windows.original_weight =
            call->packed ? packed + original_offset_ : call->data[CONV2D_WEIGHT];
    return VISOPS_OK;
}

} // namespace vo
