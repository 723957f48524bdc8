// A norm without gamma and beta, of a row of any width and any values. It calls no function, so a
// kernel with wgmma may use it too.
#pragma once

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/matrix.cuh"
#include "kernels/cuda/reduce.cuh"

#include <cfloat>

namespace vo {

struct RowNorm {
    bool centres;
    float root_of_eps;

    static RowNorm of(bool centres, double eps) {
        return {centres, eps > 0 ? fmaxf(float(sqrt(eps)), FLT_TRUE_MIN) : 0};
    }
};

// The row is scaled by a power of two, which keeps its squares within f32.
struct Standardiser {
    float scale, mean, gain;

    __device__ __forceinline__ float operator()(float x) const {
        return fmaf(x, scale, -mean) * gain;
    }

    // For a whole warp. An infinity makes the row NaN.
    template <int kUnroll, typename T>
    __device__ __forceinline__ static Standardiser of(const T *row, int64_t width, RowNorm norm) {
        const auto add = [](float a, float b) { return a + b; };
        const auto reduce = [&](auto term, auto combine) {
            float result = 0;
#pragma unroll kUnroll
            for (int64_t i = threadIdx.x % kWarp; i < width; i += kWarp)
                result = combine(result, term(float(row[i])));
            return combine_by_shuffles(result, combine);
        };
        const float peak =
            reduce([](float x) { return fabsf(x); }, [](float a, float b) { return fmaxf(a, b); });
        const int exponent = __float_as_int(fmaxf(peak, norm.root_of_eps)) >> 23;
        const float scale = __int_as_float(254 - min(max(exponent, 1), 253) << 23);
        const float share = __fdividef(1, float(width)), root = norm.root_of_eps * scale;
        // Distances from one of the values, so that the mean of equal ones is exact.
        float mean = norm.centres ? float(row[0]) * scale : 0;
        if (norm.centres)
            mean += share * reduce([&](float x) { return fmaf(x, scale, -mean); }, add);
        const float squares = reduce([&](float x) { return square(fmaf(x, scale, -mean)); }, add);
        const float variance = fmaf(squares, share, root * root);
        if (isinf(variance) || (variance == 0 && norm.root_of_eps == 0))
            return {scale, mean, NAN};
        // As in vo_norm_gain, a subnormal deviation counts as the smallest normal one.
        return {scale, mean, rsqrtf(fmaxf(variance, fmaxf(square(FLT_MIN * scale), FLT_MIN)))};
    }

  private:
    __device__ static float square(float x) {
        return x * x;
    }
};

// A copy of a matrix with standardised rows, which it pads with zeros.
struct Standardising {
    Matrix from;
    int64_t rows, columns;
    void *to;
    int64_t to_columns;
    RowNorm norm;
};

class StandardiseLaunch {
  public:
    visops_status load(const vo_device *device, visops_dtype dtype);
    visops_status operator()(const Standardising &copy, void *stream) const;

  private:
    Launch<Standardising> launch_;
};

} // namespace vo
