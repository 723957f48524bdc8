// The matrix product of Hopper:
// output [rows, columns] = epilogue(clip(input [rows, depth]) * weight [columns, depth]^T).
// An f32 weight comes in the parts of gemm_parts.cuh, and its output is one sheet.
#pragma once

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/matrix.cuh"
#include "kernels/cuda/ptx/tma.cuh"
#include "kernels/epilogue.h"

// The knobs of a variant that runs it.
// clang-format off
#define VO_GEMM_KNOBS_WITH(...) {{"rows", 2, {64, 128}}, {"columns", __VA_ARGS__}, {"cluster", 6, {0, 1, 2, 3, 4, 5}}}
#define VO_GEMM_KNOBS VO_GEMM_KNOBS_WITH(4, {64, 128, 192, 256})
#define VO_GEMM_F32_KNOBS VO_GEMM_KNOBS_WITH(2, {64, 128})
// clang-format on

namespace vo {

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

inline visops_status accept_16_bits(visops_dtype dtype) {
    return dtype == VISOPS_F32 ? vo_decline("it takes f16 and bf16") : VISOPS_OK;
}

namespace gemm {
struct Arguments;
}

class GemmLaunch {
  public:
    static constexpr int kCapability = 90;

    static visops_status propose(const GemmShape &shape, const vo_device *device,
                                 vo_config &config);
    // Sets the kernel's guarantee. Later calls may have fewer rows.
    visops_status prepare(vo_kernel *kernel, const GemmShape &shape, visops_activation act);
    visops_status operator()(const vo_config &config, const Gemm &gemm, void *stream) const;

  private:
    Launch<gemm::Arguments> launch_;
    TensorMap::Encoder encoder_;
    int stages_, resident_clusters_;
};

} // namespace vo
