// The two kernels of `passes`, which take any slices and never wait for each other's blocks.
#pragma once

#include "kernels/ops/norm/cuda/slices.cuh"

namespace vo {

class TwoPasses {
  public:
    visops_status load(const vo_kernel *kernel, const Slicing &slicing, int threads);
    // The workspace holds Moments for each set of each slice.
    visops_status operator()(const Sliced &a, void *stream) const;

  private:
    Launch<Sliced> first_, second_;
};

} // namespace vo
