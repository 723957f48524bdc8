// A thread makes one aligned pack of the result, or as much of one as lies in its row. Memory
// limits it.
#include "kernels/cuda/pass.cuh"

#include "kernels/cuda/ragged.cuh"
#include "kernels/gemm/clip.cuh"

namespace vo {
namespace pass {

constexpr int kThreads = 256;

struct Arguments : Pass {
    Bounds bounds;
    WideDivisor row_packs;
};

template <typename From, typename T>
__device__ __forceinline__ Floats<T> load_floats(const From *from, Bounds bounds) {
    Floats<T> values;
#pragma unroll
    for (int first = 0; first < kVector<T>; first += kVector<From>) {
        const Floats<From> loaded = widen<From>(Window<>(from + first, bounds).bits(bounds));
#pragma unroll
        for (int i = 0; i < kVector<From>; i++)
            values[first + i] = loaded[i];
    }
    return values;
}

// The pack that starts at `column`, which may lie before its row.
template <typename From, typename T>
__device__ __forceinline__ uint4 make_pack(const Arguments &a, int64_t row, int64_t column) {
    const vo_epilogue &e = a.epilogue;
    Floats<T> values = load_floats<From, T>(
        static_cast<const From *>(a.from.data) + row * a.from.pitch + column, a.bounds);
    if (e.bias)
        accumulate(values, 1.0F,
                   load_floats<T, T>(static_cast<const T *>(e.bias) + column,
                                     Bounds(e.bias, a.columns * sizeof(T))));
    with_activation(e.act, [&](auto activate) { values = activate(values); });
    const bool overhangs = a.columns - column < kVector<T>;
    if (overhangs) {
#pragma unroll
        for (int i = 0; i < kVector<T>; i++)
            values[i] = column + i < a.columns ? values[i] : 0;
    }
    auto words = bit_cast<Pack<uint32_t, 4>>(narrow<T>(values));
    if (!e.clip.low.data)
        return bit_cast<uint4>(words);
    const bool varies = varies_by_column(e.clip) || overhangs;
    const Limits<T> limits = Limits<T>::of(e.clip);
#pragma unroll
    for (int i = 0; i < 4; i++)
        words[i] = (varies ? Limits<T>::at(e.clip, column + i * kVector<T> / 4, a.columns)
                           : limits)(words[i]);
    return bit_cast<uint4>(words);
}

template <typename From, typename T>
__global__ void __launch_bounds__(kThreads) copy(const Arguments a) {
    const auto [row, pack] = divide(int64_t(blockIdx.x) * kThreads + threadIdx.x, a.row_packs);
    T *to = static_cast<T *>(a.to) + row * (a.to_columns + a.to_gap);
    const int64_t column = pack * kVector<T> - phase_of(to) / int(sizeof(T));
    await_turn();
    if (row >= a.to_rows || column >= a.to_columns)
        return;
    const uint4 bits =
        row < a.rows && column < a.columns ? make_pack<From, T>(a, row, column) : uint4();
    if (column >= 0 && column + kVector<T> <= a.to_columns)
        *reinterpret_cast<uint4 *>(to + column) = bits;
    else
        store_part(to + column, bits, int(vo_max(-column, 0)),
                   int(vo_min(a.to_columns - column, kVector<T>)));
}

} // namespace pass

visops_status PassLaunch::load(const vo_device *device, visops_dtype dtype, bool from_f32) {
    to_size_ = int(visops_dtype_size(dtype));
    from_size_ = from_f32 ? 4 : to_size_;
    const auto function = with_float_type(dtype, [=](auto zero) {
        using T = decltype(zero);
        return from_f32 ? &pass::copy<float, T> : &pass::copy<T, T>;
    });
    return launch_.load(device, function, pass::kThreads, 0);
}

visops_status PassLaunch::do_nothing(void *stream) const {
    return launch_(1, stream, {{}, {nullptr, 0}, WideDivisor(1)});
}

visops_status PassLaunch::operator()(const Pass &p, void *stream) const {
    const int64_t row_bytes = p.to_columns * to_size_;
    const bool is_ragged = phase_of(p.to) || (row_bytes + p.to_gap * to_size_) % kPackBytes;
    const int64_t row_packs = vo_ceil_div(row_bytes, kPackBytes) + is_ragged;
    const int64_t blocks = vo_ceil_div(p.to_rows * row_packs, pass::kThreads);
    VO_TRY(accept_blocks(blocks));
    return launch_(dim3(unsigned(blocks)), stream,
                   {p,
                    {p.from.data, ((p.rows - 1) * p.from.pitch + p.columns) * from_size_},
                    WideDivisor(row_packs)});
}

} // namespace vo
