// The products of the recurrent operators, with f32 results: for each of `batches`,
// sums [rows, out] = input [rows, in] * weight [out, in]^T. They run on what `linear` runs on.
#pragma once

#include "kernels/cuda/pass.cuh"
#include "kernels/gemm/cublaslt.h"
#include "kernels/ops/recurrent/cuda/split.cuh"

namespace vo::recurrent {

enum class Route {
    PLAIN, // cuBLASLt, on the dtype itself
    TF32,
    SPLIT, // cuBLASLt on the f16 parts of split.cuh, at the accuracy of f32
    TILES  // the FMA units, without cuBLASLt
};

struct ProductShape {
    visops_dtype dtype;
    Route route;
    int64_t in, out;
    int batches;

    int terms() const { return route == Route::SPLIT ? Splitter::kTerms : 1; }
    visops_dtype factor_dtype() const { return route == Route::SPLIT ? VISOPS_F16 : dtype; }
    // Rows are padded with zeros, as cuBLASLt is fast only on whole packs of 16 bytes.
    int64_t padded_in() const { return vo_round_up(in, 8); }
    int64_t padded_out() const { return vo_round_up(out, 8); }
    int64_t row_bytes() const { return padded_in() * terms() * visops_dtype_size(factor_dtype()); }
    // Split rows are followed by their notes, and a split weight then by itself as it was given.
    int64_t staged_bytes(int64_t rows) const {
        return rows * (row_bytes() + (route == Route::SPLIT ? sizeof(RowNote) : 0));
    }
    int64_t weight_bytes() const {
        const int64_t given = route == Route::SPLIT ? out * in * sizeof(float) : 0;
        return vo_round_up(staged_bytes(batches * padded_out()) + given, VO_BUFFER_ALIGNMENT);
    }
};

namespace product {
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
    // Makes a split product's sums those of `input`, whose staged form is among the operands.
    visops_status finish(const ProductShape &shape, const void *input, int64_t rows,
                         const vo_lt_operands &operands, void *stream) const;

    PassLaunch copy;

  private:
    visops_status write_rows(const ProductShape &shape, bool of_weight, const void *from,
                             int64_t rows, void *to, int64_t to_rows, void *stream) const;

    Splitter splitter_;
    Launch<product::Tiles> tiles_;
};

} // namespace vo::recurrent
