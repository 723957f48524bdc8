// One output's coefficients along one axis, as a warp works them out together.
#pragma once

#include "kernels/ops/resample/cuda/pixels.cuh"

namespace vo::pillow {

class Filter {
  public:
    // For a whole warp. Lanes take the heights side by side, and all add them in Pillow's order.
    __device__ Filter(resample_axis axis, int output)
        : axis_(axis), filter_(pillow_filter_of(axis, output)) {
        for (int start = first(); start < end(); start += kWarp) {
            const double own = pillow_height(axis, filter_, start + threadIdx.x % kWarp);
            for (int lane = 0; lane < min(kWarp, end() - start); lane++)
                sum_ += __shfl_sync(~0U, own, lane);
        }
    }

    __device__ int first() const { return filter_.first; }
    __device__ int end() const { return filter_.end; }

    __device__ int32_t coefficient(int pixel) const {
        return pixel >= first() && pixel < end()
                   ? pillow_coefficient(pillow_height(axis_, filter_, pixel), sum_)
                   : 0;
    }

  private:
    resample_axis axis_;
    pillow_filter filter_;
    double sum_ = 0;
};

inline visops_status accept(const resample_job &job) {
    return job.rounds ? VISOPS_OK : vo_decline("it needs round=pillow");
}

} // namespace vo::pillow
