// One query's attention without tensor cores, by an online softmax: each lane of a warp scores a
// key, and then sums some columns of those 32 keys' values.
#pragma once

#include "kernels/cuda/reduce.cuh"
#include "kernels/ops/attention/attention.h"

#include <float.h>

namespace vo::attention {

static_assert(ATTENTION_CUDA_KEYS == kWarp);
constexpr int kColumnsOfLane = 4, kDirectColumns = kWarp * kColumnsOfLane;

struct Query {
    int64_t batch, y, x, head, first_column;
    int most_columns = kDirectColumns;
};

template <typename T>
__device__ T *token_of(const attention_tokens &tokens, const Query &query, int64_t y, int64_t x) {
    return static_cast<T *>(tokens.data) + attention_offset(&tokens, query.batch, y, x, query.head);
}

template <typename T>
__device__ float dot(const T *a, const T *b, int64_t width) {
    float sum = 0;
    for (int64_t i = 0; i < width; i++)
        sum = fmaf(float(a[i]), float(b[i]), sum);
    return sum;
}

template <typename T>
__device__ float score_of(const attention_call &a, const Query &query, int64_t y, int64_t x) {
    const attention_shape &s = a.shape;
    const T *q = token_of<T>(a.q, query, query.y, query.x);
    const T *k = token_of<T>(attention_is_padding(&s, y, x) ? a.pad_k : a.k, query, y, x);
    float bias = 0;
    if (s.has_bias)
        bias = float(token_of<T>(a.bias, query, 0, query.x)[x]);
    if (s.is_relative) {
        const T *down =
            static_cast<const T *>(a.rel_h) + (query.y - y + s.window_rows - 1) * s.width;
        const T *across =
            static_cast<const T *>(a.rel_w) + (query.x - x + s.window_columns - 1) * s.width;
        bias = dot(q, down, s.width) + dot(q, across, s.width);
    }
    return fmaf(dot(q, k, s.width), float(s.scale), bias);
}

// For a whole warp. It writes up to kDirectColumns columns, or as few as the query says.
template <typename T>
__device__ __noinline__ void attend_directly(const attention_call &a, Query query) {
    const attention_shape &s = a.shape;
    attention_segment segment = {};
    const attention_window keys =
        s.segments ? attention_seek_segment(&a, query.x, &segment)
                   : attention_keys_of(&s, attention_queries_with(&s, query.y, query.x));
    const int lane = threadIdx.x % kWarp;
    const int64_t key_count = keys.rows * keys.columns, column = query.first_column + lane;
    // A finite maximum makes a masked key's weight 0, and not NaN.
    float maximum = -FLT_MAX, total = 0, sums[kColumnsOfLane] = {};
    for (int64_t first = 0; first < key_count; first += kWarp) {
        const int count = int(vo_min(kWarp, key_count - first));
        const int64_t key = first + min(lane, count - 1);
        const int64_t y = keys.top + key / keys.columns, x = keys.left + key % keys.columns;
        const float score = lane < count ? score_of<T>(a, query, y, x) : -INFINITY;
        const auto own_values = reinterpret_cast<unsigned long long>(
            token_of<T>(attention_is_padding(&s, y, x) ? a.pad_v : a.v, query, y, x));

        const float before = maximum;
        maximum = fmaxf(maximum,
                        combine_by_shuffles(score, [](float u, float v) { return fmaxf(u, v); }));
        const float weight = expf(score - maximum), decay = expf(before - maximum);
        total =
            fmaf(total, decay, combine_by_shuffles(weight, [](float u, float v) { return u + v; }));

        float block[kColumnsOfLane] = {};
        for (int from = 0; from < count; from++) {
            const float share = __shfl_sync(~0U, weight, from);
            const T *values = reinterpret_cast<const T *>(__shfl_sync(~0U, own_values, from));
#pragma unroll
            for (int i = 0; i < kColumnsOfLane; i++)
                if (column + i * kWarp < s.width)
                    block[i] = fmaf(share, float(values[column + i * kWarp]), block[i]);
        }
#pragma unroll
        for (int i = 0; i < kColumnsOfLane; i++)
            sums[i] = fmaf(sums[i], decay, block[i]);
    }
    T *output = token_of<T>(a.output, query, query.y, query.x);
#pragma unroll
    for (int i = 0; i < kColumnsOfLane; i++)
        if (column + i * kWarp < s.width && lane + i * kWarp < query.most_columns)
            output[column + i * kWarp] = T(total == 0 ? 0 : sums[i] / total);
}

} // namespace vo::attention
