// The f32 weight in the parts of split_weights.cuh, as all variants that read those pack it.
#pragma once

#include "kernels/ops/linear/cuda/staging.cuh"

namespace vo {

struct PartsPacking;

class PartsStaging {
  public:
    // Sets the packed layout, and a workspace for weights that come unpacked and a ragged input.
    visops_status prepare(vo_kernel *kernel, bool pairs);
    visops_status pack(const vo_call *call, void *packed) const;
    // Fills in the Gemm, after any copies.
    visops_status describe(const vo_call *call, Gemm &gemm, bool uses_tma) const;

  private:
    Launch<PartsPacking> packer_;
    StagedInput input_;
};

} // namespace vo
