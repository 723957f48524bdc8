// One pass over a matrix, for the steps that a product does not take itself: it copies, pads and
// applies an epilogue, between any two pitches.
#pragma once

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/matrix.cuh"
#include "kernels/epilogue.h"

namespace vo {

struct Pass {
    Matrix from;
    int64_t rows, columns;
    void *to;                    // may be `from` itself
    int64_t to_rows, to_columns; // what these add is zeros
    vo_epilogue epilogue;        // of which it takes the bias, the activation and the clip
    int64_t to_gap;              // elements after each row, which stay as they are
};

namespace pass {
struct Arguments;
}

class PassLaunch {
  public:
    visops_status load(const vo_device *device, visops_dtype dtype, bool from_f32 = false);
    visops_status operator()(const Pass &pass, void *stream) const;
    visops_status do_nothing(void *stream) const; // but wait for the previous kernel

  private:
    Launch<pass::Arguments> launch_;
    int from_size_, to_size_;
};

} // namespace vo
