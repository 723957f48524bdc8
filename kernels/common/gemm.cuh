// The matrix product of Hopper, for f16 and bf16:
// output [rows, columns] = epilogue(clip(input [rows, depth]) * weight [columns, depth]^T).
#pragma once

#include "kernels/common/epilogue.h"
#include "kernels/common/launch.cuh"
#include "kernels/common/tensor_map.cuh"

// The knobs of a variant that runs it.
// clang-format off
#define VO_GEMM_KNOBS                                                                              \
    {{"rows", 2, {64, 128}}, {"columns", 4, {64, 128, 192, 256}}, {"cluster", 6, {0, 1, 2, 3, 4, 5}}}
// clang-format on

namespace vo {

struct Matrix {
    const void *data;
    int64_t pitch; // elements from row to row
};

struct GemmShape {
    visops_dtype dtype;
    int64_t rows, columns, depth;
};

struct Gemm {
    GemmShape shape;
    Matrix input, weight; // their rows start on 16 bytes
    vo_clip input_clip;
    vo_epilogue epilogue;
    // The output is cut into sheets of this size, each dense, which follow each other row by row.
    void *output;
    int64_t sheet_rows, sheet_columns;
};

namespace gemm {
struct Arguments;
}

class GemmLaunch {
  public:
    static constexpr int kCapability = 90;

    static visops_status propose(const GemmShape &shape, const vo_device *device,
                                 vo_config &config);
    // Sets the kernel's error bound. Later calls may have fewer rows.
    visops_status prepare(vo_kernel *kernel, const GemmShape &shape, visops_activation act);
    visops_status operator()(const vo_config &config, const Gemm &gemm, void *stream) const;

  private:
    Launch<gemm::Arguments> launch_;
    TensorMap::Encoder encoder_;
    int stages_, resident_clusters_;
};

} // namespace vo
