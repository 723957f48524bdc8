// The products' host side, the pass that splits their factors, and the product without cuBLASLt.
#include "kernels/recurrent/cuda_product.cuh"

#include "kernels/common/fma_tiles.cuh"
#include "kernels/recurrent/cuda_halves.cuh"

namespace vo::recurrent {
namespace product {

struct Splitting {
    static constexpr int kWarps = 8, kColumns = 4; // the latter of a lane, at a time

    const float *from;
    void *to;
    float *scales;
    int64_t rows, columns, to_rows, to_columns;
    bool of_weight, into_halves;
};

template <typename T, int kCount>
struct Terms {
    T of[kCount];
};

// These two give a factor's part in each product. As tensor cores truncate their running sum, the
// products go from the smallest to the largest.
__device__ __forceinline__ Terms<__nv_bfloat16, 6> thirds_of(float x, bool of_weight) {
    constexpr float kLargest = 0x1.fep127F; // of bf16
    const __nv_bfloat16 zero = 0, high = fminf(fmaxf(x, -kLargest), kLargest);
    const __nv_bfloat16 middle = x - float(high), low = x - float(high) - float(middle);
    if (of_weight)
        return {high, low, middle, high, middle, high};
    // Gates saturate at an infinity, unless it meets parts of both signs.
    if (isinf(x))
        return {x, zero, zero, zero, zero, zero};
    return {low, high, middle, middle, high, high};
}

__device__ __forceinline__ Terms<__half, 3> halves_of(float x, bool of_weight) {
    if (of_weight)
        return {x / kLowStateScale, low_part(x), x};
    return {low_part(x) * kLowStateScale, x, x};
}

// A warp takes a row.
__global__ void __launch_bounds__(Splitting::kWarps *kWarp) split(const Splitting a) {
    const int64_t row = int64_t(blockIdx.x) * Splitting::kWarps + threadIdx.x / kWarp;
    const auto value = [&](int64_t column) {
        return row < a.rows && column < a.columns ? a.from[row * a.columns + column] : 0;
    };
    const auto write = [&](auto terms_of, float scale) {
        using Factors = decltype(terms_of(0, false).of);
        using Parts = Pack<std::remove_extent_t<Factors>, Splitting::kColumns>;
        constexpr int kTerms = std::extent_v<Factors>;
        const int64_t count = a.to_columns / Splitting::kColumns;
#pragma unroll 2
        for (int64_t at = threadIdx.x % kWarp; at < count; at += kWarp) {
            Parts parts[kTerms];
#pragma unroll
            for (int i = 0; i < Splitting::kColumns; i++) {
                const auto terms =
                    terms_of(value(at * Splitting::kColumns + i) * scale, a.of_weight);
#pragma unroll
                for (int term = 0; term < kTerms; term++)
                    parts[term][i] = terms.of[term];
            }
#pragma unroll
            for (int term = 0; term < kTerms; term++)
                store(static_cast<Parts *>(a.to) + (row * kTerms + term) * count + at, parts[term]);
        }
    };
    await_turn();
    if (row >= a.to_rows)
        return;
    if (!a.into_halves)
        return write(thirds_of, 1);
    const int exponent = a.of_weight ? scale_exponent(value, a.columns) : 0;
    if (a.of_weight && threadIdx.x % kWarp == 0)
        a.scales[row] = ldexpf(1, -exponent);
    write(halves_of, ldexpf(1, exponent));
}

struct Tiles {
    const void *input, *weight;
    float *sums;
    FmaTiles tiles;
};

template <typename T>
__global__ void __launch_bounds__(FmaTiles::kThreads) multiply_tiles(const Tiles a) {
    const FmaTiles &t = a.tiles;
    const auto lines_of = [&](const void *data, int64_t count) {
        return [=, &t](int64_t index) {
            return Line<T>{static_cast<const T *>(data) + (blockIdx.y * count + index) * t.depth,
                           1};
        };
    };
    await_turn();
    t.multiply(lines_of(a.input, t.rows), lines_of(a.weight, t.columns),
               [&](int64_t row, int64_t column, FmaTiles::Sums sums) {
                   float *to = a.sums + (blockIdx.y * t.rows + row) * t.columns + column;
                   store(reinterpret_cast<FmaTiles::Sums *>(to), sums);
               });
}

vo_lt_product for_cublaslt(const ProductShape &shape, int64_t rows) {
    const int64_t in = shape.padded_in() * shape.terms(), out = shape.padded_out();
    return {.dtype = shape.factor_dtype(),
            .align = 16,
            .rows = rows,
            .in = in,
            .out = out,
            .batches = shape.batches,
            .input_pitch = in,
            .weight_pitch = in,
            .output_pitch = out,
            .input_step = rows * in,
            .weight_step = out * in,
            .output_step = rows * out,
            .keeps_f32 = true};
}

} // namespace product

using namespace product;

visops_status Products::load(const vo_device *device, visops_dtype dtype, Route route) {
    if (route == Route::SPLIT)
        VO_TRY(split_.load(device, split, Splitting::kWarps * kWarp, 0));
    if (route == Route::TILES) {
        const auto function =
            with_float_type(dtype, [](auto zero) { return &multiply_tiles<decltype(zero)>; });
        VO_TRY(tiles_.load(device, function, FmaTiles::kThreads, 0));
    }
    return copy.load(device, dtype);
}

visops_status Products::prepare(const vo_device *device, const ProductShape &shape, int64_t rows,
                                vo_lt_state &algorithm, int64_t &workspace_bytes) {
    if (shape.route == Route::TILES)
        return VISOPS_OK;
    const vo_lt_uses uses = {{for_cublaslt(shape, rows), for_cublaslt(shape, 1)}, 2};
    return vo_lt_prepare_proposal(&uses, device, shape.route == Route::TF32, &algorithm,
                                  &workspace_bytes);
}

visops_status Products::write_rows(const ProductShape &shape, bool of_weight, const void *from,
                                   int64_t rows, void *to, int64_t to_rows, void *stream) const {
    if (!shape.in || !to_rows)
        return VISOPS_OK;
    if (shape.terms() == 1)
        return copy({{from, shape.in}, rows, shape.in, to, to_rows, shape.padded_in()}, stream);
    auto *scales =
        reinterpret_cast<float *>(static_cast<char *>(to) + of_weight * shape.scales_offset());
    return split_(dim3(unsigned(vo_ceil_div(to_rows, Splitting::kWarps))), stream,
                  {static_cast<const float *>(from), to, scales, rows, shape.in, to_rows,
                   shape.padded_in(), of_weight, shape.route == Route::HALVES});
}

visops_status Products::pack_weight(const ProductShape &shape, const void *weight, char *packed,
                                    void *stream) const {
    const int64_t given_bytes = shape.out * shape.in * visops_dtype_size(shape.dtype);
    for (int i = 0; i < shape.batches; i++)
        VO_TRY(write_rows(shape, true, static_cast<const char *>(weight) + i * given_bytes,
                          shape.out, packed + i * shape.padded_out() * shape.row_bytes(),
                          shape.padded_out(), stream));
    return VISOPS_OK;
}

visops_status Products::stage_input(const ProductShape &shape, const void *input, int64_t rows,
                                    void *staged, void *stream) const {
    return write_rows(shape, false, input, rows, staged, rows, stream);
}

visops_status Products::multiply(const ProductShape &shape, const vo_lt_state &algorithm,
                                 int64_t rows, const vo_lt_operands &operands, void *stream) const {
    if (!rows)
        return VISOPS_OK;
    if (shape.route != Route::TILES) {
        const vo_lt_product product = for_cublaslt(shape, rows);
        return vo_lt_run(&algorithm, &product, &operands, stream);
    }
    const FmaTiles tiles = {rows, shape.padded_out(), shape.padded_in()};
    return tiles_(dim3(tiles.grid().x, shape.batches), stream,
                  {operands.input, operands.weight, static_cast<float *>(operands.output), tiles});
}

} // namespace vo::recurrent
