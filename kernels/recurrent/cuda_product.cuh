// The products of the recurrent operators, with f32 results: for each of `batches`,
// sums [rows, out] = input [rows, in] * weight [out, in]^T. They run on what `linear` runs on.
#pragma once

#include "kernels/common/cublaslt.h"
#include "kernels/common/pass.cuh"

namespace vo::recurrent {

enum class Route {
    PLAIN, // cuBLASLt, on the dtype itself
    TF32,
    // cuBLASLt on the tensor cores at the accuracy of f32. Each factor is three bf16 parts, and the
    // six products that matter lie side by side along `in`.
    SPLIT,
    // The same in three products of two f16 parts, for an input that is a bounded state. The sums
    // must then be multiplied by their columns' scales.
    HALVES,
    TILES // the FMA units, without cuBLASLt
};

struct ProductShape {
    visops_dtype dtype;
    Route route;
    int64_t in, out;
    int batches;

    int terms() const { return route == Route::SPLIT ? 6 : route == Route::HALVES ? 3 : 1; }
    visops_dtype factor_dtype() const {
        return route == Route::SPLIT ? VISOPS_BF16 : route == Route::HALVES ? VISOPS_F16 : dtype;
    }
    // Rows are padded with zeros, as cuBLASLt is fast only on whole packs of 16 bytes.
    int64_t padded_in() const { return vo_round_up(in, 8); }
    int64_t padded_out() const { return vo_round_up(out, 8); }
    int64_t row_bytes() const { return padded_in() * terms() * visops_dtype_size(factor_dtype()); }
    // The packed weight is its rows, and then any scales.
    int64_t scales_offset() const { return batches * padded_out() * row_bytes(); }
    int64_t weight_bytes() const {
        return vo_round_up(scales_offset() + (route == Route::HALVES) * padded_out() * 4,
                           VO_BUFFER_ALIGNMENT);
    }
};

namespace product {
struct Splitting;
struct Tiles;
} // namespace product

// The kernels around the products of one plan.
class Products {
  public:
    visops_status load(const vo_device *device, visops_dtype dtype, Route route);
    // Raises `workspace_bytes` to what the product needs, for up to `rows` rows.
    static visops_status prepare(const vo_device *device, const ProductShape &shape, int64_t rows,
                                 vo_lt_state &algorithm, int64_t &workspace_bytes);

    visops_status pack_weight(const ProductShape &shape, const void *weight, char *packed,
                              void *stream) const;
    // Gives dense rows the form that the product takes.
    visops_status stage_input(const ProductShape &shape, const void *input, int64_t rows,
                              void *staged, void *stream) const;
    // Each batch has `rows` rows, and those of the sums are `padded_out` long.
    visops_status multiply(const ProductShape &shape, const vo_lt_state &algorithm, int64_t rows,
                           const vo_lt_operands &operands, void *stream) const;

    PassLaunch copy;

  private:
    visops_status write_rows(const ProductShape &shape, bool of_weight, const void *from,
                             int64_t rows, void *to, int64_t to_rows, void *stream) const;

    Launch<product::Splitting> split_;
    Launch<product::Tiles> tiles_;
};

} // namespace vo::recurrent
