// The products' host side, and the product without cuBLASLt.
#include "kernels/ops/recurrent/cuda/product.cuh"

#include "kernels/gemm/fma_tiles.cuh"

namespace vo::recurrent {
namespace product {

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
            .keeps_f32 = true,
            .exponent = shape.route == Route::SPLIT
                            ? -Splitter::kInputExponent - Splitter::kWeightExponent
                            : 0};
}

} // namespace product

using namespace product;

visops_status Products::load(const vo_device *device, visops_dtype dtype, Route route) {
    if (route == Route::SPLIT)
        VO_TRY(splitter_.load(device));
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
    return splitter_.split({static_cast<const float *>(from), rows, shape.in},
                           {static_cast<__half *>(to), to_rows, shape.padded_in()}, of_weight,
                           stream);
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

visops_status Products::finish(const ProductShape &shape, const void *input, int64_t rows,
                               const vo_lt_operands &operands, void *stream) const {
    if (shape.route != Route::SPLIT || !shape.in || !shape.out || !rows)
        return VISOPS_OK;
    const auto split_rows = [&](const void *parts, int64_t count) {
        return SplitRows{static_cast<__half *>(const_cast<void *>(parts)), count,
                         shape.padded_in()};
    };
    return splitter_.finish({static_cast<const float *>(input), rows, shape.in},
                            split_rows(operands.input, rows),
                            split_rows(operands.weight, shape.padded_out()), shape.out,
                            static_cast<float *>(operands.output), stream);
}

} // namespace vo::recurrent
