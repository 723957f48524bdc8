// Packs one element in each thread. It runs once for a model, so its speed matters little.
#include "kernels/ops/upscale/cuda/taps.cuh"

namespace vo {

struct Taps::Arguments {
    const void *weight, *bias;
    void *packed;
    int64_t c, out, pitch;

    __host__ __device__ int64_t weights() const { return 4 * out * pitch; }
    __host__ __device__ int64_t elements() const { return weights() + 4 * out; }
};

namespace {

constexpr int kThreads = 256;

template <typename T>
__global__ void __launch_bounds__(kThreads) pack_elements(const Taps::Arguments p) {
    await_turn();
    const auto *weight = static_cast<const T *>(p.weight), *bias = static_cast<const T *>(p.bias);
    for (int64_t i = int64_t(blockIdx.x) * kThreads + threadIdx.x; i < p.elements();
         i += int64_t(gridDim.x) * kThreads) {
        const int64_t row = i / p.pitch, k = i % p.pitch;
        T value = 0;
        if (i < p.weights() && k < p.c)
            value = weight[(k * p.out + row % p.out) * 4 + row / p.out];
        else if (i >= p.weights() && bias)
            value = bias[(i - p.weights()) % p.out];
        static_cast<T *>(p.packed)[i] = value;
    }
}

} // namespace

visops_status Taps::prepare(vo_kernel *kernel) {
    const conv_desc *d = conv_desc_of(kernel->problem);
    const int size = vo_dtypes[d->dtype].size;
    vo_text layout = VO_TEXT(kernel->packed_layout);
    vo_append(&layout, "rows by tap");
    kernel->packed_bytes = vo_round_up(weight_bytes(d) + 4 * d->out * size, VO_BUFFER_ALIGNMENT);
    kernel->workspace_bytes += kernel->packed_bytes;
    return launch_.load(kernel->device,
                        size == 4 ? pack_elements<uint32_t> : pack_elements<uint16_t>, kThreads, 0);
}

visops_status Taps::pack(const vo_call *call, void *packed) const {
    const auto *d = static_cast<const conv_desc *>(call->desc);
    const Arguments a = {
        call->data[CONV_WEIGHT], call->data[CONV_BIAS], packed, d->c, d->out, pitch(d)};
    return launch_(strided_grid(vo_ceil_div(a.elements(), kThreads)), call->stream, a);
}

} // namespace vo
