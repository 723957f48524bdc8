// Mean and variance without cancellation: distances are always taken from a running mean (Welford),
// and partial moments are merged through the distance between their means (Chan). Where squares
// leave the range of f32, a thread measures its values again in f64, and merges go through f64 too.
#pragma once

#include "kernels/cuda/activation.cuh"
#include "kernels/cuda/reduce.cuh"
#include "kernels/variance.h"

namespace vo {

struct Moments {
    float count, mean;
    // Of the distances from the mean. If they do not fit, minus the standard deviation, which does.
    float squares;

    __device__ static Moments of_f64(float count, double mean, double squares) {
        const bool fits = squares == 0 || vo_squares_fit(float(squares));
        return {count, float(mean),
                fits ? float(squares) : -max_or_nan(float(sqrt(squares / count)), FLT_TRUE_MIN)};
    }

    __device__ double squares_in_f64() const {
        return squares < 0 ? double(squares) * squares * count : squares;
    }
};

__device__ __noinline__ inline Moments merge_in_f64(Moments a, Moments b) {
    const double distance = double(b.mean) - a.mean,
                 step = distance * (double(b.count) / (a.count + b.count));
    return Moments::of_f64(a.count + b.count, a.mean + step,
                           a.squares_in_f64() + b.squares_in_f64() + step * a.count * distance);
}

__device__ __forceinline__ Moments merge(Moments a, Moments b) {
    const float count = a.count + b.count;
    const float distance = b.mean - a.mean;
    // An exact share of 1 keeps the mean of equal values exact.
    const float step = distance * (a.count ? b.count * fast_reciprocal(count) : 1);
    const float squares = fmaf(step * a.count, distance, a.squares + b.squares);
    const bool underflows = squares < VO_LEAST_SQUARES && distance != 0 && a.count * b.count != 0;
    if (__builtin_expect(fminf(a.squares, b.squares) < 0 || squares > VO_MOST_SQUARES || underflows,
                         0))
        return merge_in_f64(a, b);
    return {count, a.mean + step, squares};
}

// Adds the first `count` values of a pack.
template <int N>
__device__ __forceinline__ void add_values(Moments &moments, const Pack<float, N> &values,
                                           int count = N) {
    const float centre = moments.count ? moments.mean : values[0];
    float sum = 0, squares = 0;
#pragma unroll
    for (int i = 0; i < N; i++) {
        const float distance = i < count ? values[i] - centre : 0;
        sum += distance;
        squares = fmaf(distance, distance, squares);
    }
    moments.count += float(count);
    const float step = sum * fast_reciprocal(moments.count);
    moments.mean = centre + step;
    moments.squares += fmaf(-step, sum, squares);
}

// The moments of each position in a thread's packs, apart from the others.
template <int N>
struct LaneMoments {
    float count = 0;
    Pack<float2, N> lanes = {}; // mean and squares

    __device__ __forceinline__ void add(const Pack<float, N> &values) {
        const float share = fast_reciprocal(++count); // exactly 1 at first
#pragma unroll
        for (int i = 0; i < N; i++) {
            const float distance = values[i] - lanes[i].x;
            lanes[i].x = fmaf(distance, share, lanes[i].x);
            lanes[i].y = fmaf(distance, values[i] - lanes[i].x, lanes[i].y);
        }
    }

    __device__ Moments operator[](int lane) const {
        return {count, lanes[lane].x, lanes[lane].y};
    }
};

__device__ __noinline__ inline Moments moments_about(float pivot, float count, double sum,
                                                     double squares) {
    return Moments::of_f64(count, pivot + sum / count, squares - sum * (sum / count));
}

struct Statistics {
    float half_mean, double_gain; // the gain is 1 / sqrt(variance + eps)

    // Halves, as the distance between two finite numbers can overflow. Subtracting first gives
    // exactly 0 where all values are equal.
    __device__ __forceinline__ float standardise(float x) const {
        return fmaf(x, 0.5F, -half_mean) * double_gain;
    }
};

__device__ __noinline__ inline float double_gain_in_f64(Moments moments, double eps) {
    return float(2 * vo_norm_gain(moments.squares_in_f64() / moments.count, eps));
}

// What a norm adds to the variance, which also decides how small a sum of squares can be trusted.
class Eps {
  public:
    Eps(double eps) : exact_(eps), rounded_(float(eps)), least_(vo_least_squares(eps)) {}

    __device__ __forceinline__ bool trusts(float squares) const {
        return squares >= least_ && squares <= VO_MOST_SQUARES;
    }

    // What add_values or LaneMoments have measured must pass through this, or `trusts`, before it
    // is merged. The values were value(0), value(1) and so on.
    template <typename Value>
    __device__ __forceinline__ Moments checked(Moments moments, Value value) const {
        if (__builtin_expect(trusts(moments.squares) || !moments.count, 1))
            return moments;
        const float pivot = value(0);
        double sum = 0, squares = 0;
#pragma unroll 1
        for (int i = 0; i < int(moments.count) && !isnan(squares); i++) {
            const double distance = double(float(value(i))) - pivot;
            sum += distance;
            squares = fma(distance, distance, squares);
        }
        return moments_about(pivot, moments.count, sum, squares);
    }

    __device__ __forceinline__ Statistics statistics(Moments moments) const {
        const float variance = fmaf(moments.squares, fast_reciprocal(moments.count), rounded_);
        const bool is_rare =
            moments.squares < 0 || variance < VO_LEAST_SQUARES || variance > VO_MOST_SQUARES;
        return {0.5F * moments.mean, __builtin_expect(is_rare, 0)
                                         ? double_gain_in_f64(moments, exact_)
                                         : 2 * rsqrtf(variance)};
    }

  private:
    double exact_;
    float rounded_, least_;
};

} // namespace vo
