// What a product with a normalised A needs to know of each row of B: its sum, and its bias.
#pragma once

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/matrix.cuh"

namespace vo {

// A sum is NaN where the row's magnitudes, unless all are 0, add up to more than this or to less
// than its reciprocal.
constexpr float kMostColumnSum = 0x1p60F;

struct ColumnTerms {
    Matrix b;
    const void *bias; // or NULL
    int64_t n, k;
    float2 *to; // an even count of them

    static int64_t bytes(int64_t n) { return vo_round_up(n, 2) * int64_t(sizeof(float2)); }
};

class ColumnTermsLaunch {
  public:
    visops_status load(const vo_device *device, visops_dtype dtype);
    visops_status operator()(const ColumnTerms &terms, void *stream) const;

  private:
    Launch<ColumnTerms> launch_;
};

} // namespace vo
