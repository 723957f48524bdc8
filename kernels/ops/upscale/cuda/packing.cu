// A thread for each packed word, which gathers what belongs there.
#include "kernels/ops/upscale/cuda/packing.cuh"

namespace vo {
namespace {

constexpr int kThreads = 256;

// Takes digits off a number, the lowest first.
struct Digits {
    int64_t rest;

    __device__ int take(int base) {
        const int digit = int(rest % base);
        rest /= base;
        return digit;
    }
};

__host__ __device__ int64_t count_words(const PackedMatrix &m) {
    return int64_t(m.blocks) * m.steps * m.columns * kStepWords;
}

template <typename Math>
__device__ void pack_word(const PackedMatrix &m, int64_t index, char *packed) {
    using T = Element<Math>;
    Digits digits{index};
    const int place = digits.take(4), column = digits.take(8), half = digits.take(2);
    const int slot = 2 * digits.take(m.columns / 8) + column % 2;
    const int64_t all_steps = digits.rest;
    const int word = 2 * digits.take(m.steps) + half;
    const int64_t taps = digits.rest * (m.columns / 4 / m.slots) + slot / m.slots;
    const int64_t to = taps / 4 * 4 * m.slots + channel_in(kVector<T>, column / 2, slot % m.slots);

    Pack<T, kPerWord<Math>> values;
    for (int i = 0; i < kPerWord<Math>; i++) {
        const int64_t from = channel_in(m.run, place, word * kPerWord<Math> + i);
        values[i] = from < m.from && to < m.to
                        ? static_cast<const T *>(m.weight)[(from * m.to + to) * 4 + taps % 4]
                        : T(0.F);
    }
    auto parts = packed_parts_of<Math>(bit_cast<uint32_t>(values));
    const int stored = m.stays_whole ? 1 : kParts<Math>;
    if (stored < kParts<Math>)
        parts[0] = bit_cast<uint32_t>(values);
    const int part_words = m.columns * kStepWords;
    for (int part = 0; part < stored; part++)
        reinterpret_cast<uint32_t *>(
            packed + m.offset)[(all_steps * stored + part) * part_words + index % part_words] =
            parts[part];
}

template <typename T>
__device__ void pack_float(const PackedVectors &v, int64_t index, char *packed) {
    Digits digits{index};
    const int odd = digits.take(2);
    const auto *source = static_cast<const T *>(digits.take(2) ? v.second : v.first);
    const int place = digits.take(4), slot = 2 * digits.take(v.slots / 2) + odd;
    const int64_t channel = digits.rest * 4 * v.slots + channel_in(kVector<T>, place, slot);
    reinterpret_cast<float *>(packed + v.offset)[index] =
        source && channel < v.count ? float(source[channel]) : 0;
}

template <typename Math>
__global__ void __launch_bounds__(kThreads) pack(const __grid_constant__ Packing p) {
    await_turn();
    const int64_t first = int64_t(blockIdx.x) * kThreads + threadIdx.x,
                  stride = int64_t(gridDim.x) * kThreads;
    for (const PackedMatrix &m : p.matrices)
        for (int64_t i = first; i < count_words(m); i += stride)
            pack_word<Math>(m, i, p.packed);
    for (const PackedVectors &v : p.vectors)
        for (int64_t i = first; i < int64_t(v.blocks) * v.slots * 8; i += stride)
            pack_float<Element<Math>>(v, i, p.packed);
}

} // namespace

visops_status Packer::load(const vo_device *device, visops_dtype dtype, bool tf32) {
    const auto function = with_math(dtype, tf32, [](auto math) { return &pack<decltype(math)>; });
    return launch_.load(device, function, kThreads, 0);
}

visops_status Packer::operator()(void *stream, const Packing &packing) const {
    return launch_(strided_grid(vo_ceil_div(count_words(packing.matrices[0]), kThreads)), stream,
                   packing);
}

} // namespace vo
