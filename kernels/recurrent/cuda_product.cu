// The products' host side, the pass that splits their factors, and the product without cuBLASLt.
#include "kernels/recurrent/cuda_product.cuh"

#include "kernels/common/fma_tiles.cuh"

namespace vo::recurrent {
namespace product {

struct Splitting {
    static constexpr int kThreads = 256, kColumns = 4; // of a thread

    const float *from;
    __nv_bfloat16 *to;
    int64_t rows, columns, to_rows;
    WideDivisor row_threads;
    bool of_weight;
};

// Tensor cores truncate their running sum, so the terms go from the smallest to the largest.
__global__ void __launch_bounds__(Splitting::kThreads) split(const Splitting a) {
    using Parts = Pack<__nv_bfloat16, Splitting::kColumns>;
    const auto [row, place] =
        divide(int64_t(blockIdx.x) * Splitting::kThreads + threadIdx.x, a.row_threads);
    await_turn();
    if (row >= a.to_rows)
        return;
    Parts high, middle, low;
#pragma unroll
    for (int i = 0; i < Splitting::kColumns; i++) {
        const int64_t column = place * Splitting::kColumns + i;
        float rest = row < a.rows && column < a.columns ? a.from[row * a.columns + column] : 0;
        rest -= float(high[i] = rest);
        rest -= float(middle[i] = rest);
        low[i] = rest;
    }
    const Parts of_input[] = {low, high, middle, middle, high, high};
    const Parts of_weight[] = {high, low, middle, high, middle, high};
    Parts *to = reinterpret_cast<Parts *>(a.to) + place;
#pragma unroll
    for (int term = 0; term < ProductShape::kSplitTerms; term++)
        store(to + (row * ProductShape::kSplitTerms + term) * a.row_threads.value,
              Parts(a.of_weight ? of_weight[term] : of_input[term]));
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
    const bool splits = shape.route == Route::SPLIT;
    const int64_t in = shape.padded_in() * (splits ? ProductShape::kSplitTerms : 1),
                  out = shape.padded_out();
    return {.dtype = splits ? VISOPS_BF16 : shape.dtype,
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
        VO_TRY(split_.load(device, split, Splitting::kThreads, 0));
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
    if (shape.route != Route::SPLIT)
        return copy({{from, shape.in}, rows, shape.in, to, to_rows, shape.padded_in()}, stream);
    const int64_t row_threads = shape.padded_in() / Splitting::kColumns;
    const int64_t blocks = vo_ceil_div(to_rows * row_threads, Splitting::kThreads);
    VO_TRY(accept_blocks(blocks));
    return split_(dim3(unsigned(blocks)), stream,
                  {static_cast<const float *>(from), static_cast<__nv_bfloat16 *>(to), rows,
                   shape.in, to_rows, WideDivisor(row_threads), of_weight});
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
