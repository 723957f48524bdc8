// The weights of a convolution as the B of its implicit GEMM.
#pragma once

#include "kernels/ops/conv/cuda/lowering.cuh"

namespace vo {

// Packed are the matrix, the bias for each of its columns, and with phases the original weight.
class ConvWeights {
  public:
    enum Form { kWhole, kPairedParts, kTf32Parts }; // the last two as in split_weights.cuh

    // The workspace starts with room for weights that come unpacked.
    visops_status prepare(vo_kernel *kernel, const Lowering &lowering, Form form);
    visops_status pack(const vo_call *call, void *packed) const;
    // Fills in B, the bias and the original weight.
    visops_status describe(const vo_call *call, Gemm &gemm) const;

    struct Arguments;

  private:
    visops_status write(const vo_call *call, void *to) const;

    Launch<Arguments> launch_;
    bool uses_tma_;
    int64_t columns_, pitch_, bias_offset_, original_offset_;
};

} // namespace vo
