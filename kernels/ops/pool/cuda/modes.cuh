// The two modes of pool2d, as types: what a window starts from, takes in, and ends as.
#pragma once

#include "kernels/cuda/launch.cuh"
#include "kernels/ops/pool/pool.h"

#include <cfloat>
#include <cmath>

namespace vo {

struct Largest {
    static constexpr float kNeutral = -INFINITY;

    // NaN wins, and 0 beats -0.
    static __device__ __forceinline__ float join(float a, float b) {
#if __CUDA_ARCH__ >= 800
        float larger;
        asm("max.NaN.f32 %0, %1, %2;" : "=f"(larger) : "f"(a), "f"(b));
        return larger;
#else
        return isnan(a) || isnan(b) ? NAN : fmaxf(a, b);
#endif
    }
    static __device__ __forceinline__ float take(const pool_shape &, float pooled, float x) {
        return join(pooled, x);
    }
    static __device__ __forceinline__ float finish(const pool_shape &, float pooled) {
        return pooled;
    }
};

struct Mean {
    static constexpr float kNeutral = 0;

    static __device__ __forceinline__ float join(float a, float b) { return a + b; }
    static __device__ __forceinline__ float take(const pool_shape &shape, float pooled, float x) {
        return fmaf(x, shape.share, pooled);
    }
    // A mean of finite numbers is finite, even where their sum has rounded up.
    static __device__ __forceinline__ float finish(const pool_shape &shape, float pooled) {
        const float mean = pooled / shape.divisor;
        return isinf(mean) && !isinf(pooled) ? copysignf(FLT_MAX, mean) : mean;
    }
};

// Calls `function` with a value of the problem's element type, and one of its mode.
template <typename Function>
visops_status with_type_and_mode(const vo_problem *problem, Function function) {
    return with_float_type(problem->desc.common.dtype, [&](auto zero) {
        return vo_pool_shape(&problem->desc).is_mean ? function(zero, Mean())
                                                     : function(zero, Largest());
    });
}

} // namespace vo
