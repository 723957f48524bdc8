// Attention of any shape, without tensor cores. A warp takes one head of one query, by an online
// softmax: each lane scores a key, and then sums some columns of those 32 keys' values. Every warp
// reads all its keys and values, so the caches limit it.
#include "kernels/cuda/reduce.cuh"
#include "kernels/ops/attention/attention.h"

#include <float.h>

namespace vo {
namespace {

static_assert(ATTENTION_CUDA_KEYS == kWarp);
constexpr int kWarps = 4;
constexpr int kColumnsOfLane = 4,
              kColumns = kWarp * kColumnsOfLane; // wider heads take several warps

struct Query {
    int64_t batch, y, x, head, first_column;
};

VO_INLINE int64_t warp_count(const attention_shape &s) {
    return s.batch * s.heads * vo_ceil_div(s.width, kColumns) * s.rows * s.query_columns;
}

// Neighbours share their keys.
__device__ Query query_of(const attention_shape &s, int64_t warp) {
    const int64_t row = warp / s.query_columns, grid = row / s.rows;
    const int64_t slices = vo_ceil_div(s.width, kColumns), head = grid / slices;
    return {head / s.heads, row % s.rows, warp % s.query_columns, head % s.heads,
            grid % slices * kColumns};
}

template <typename T>
__device__ T *token(const attention_tokens &tokens, const Query &query, int64_t y, int64_t x) {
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
    const T *q = token<T>(a.q, query, query.y, query.x);
    const T *k = token<T>(attention_is_padding(&s, y, x) ? a.pad_k : a.k, query, y, x);
    float bias = 0;
    if (s.has_bias)
        bias = float(token<T>(a.bias, query, 0, query.x)[x]);
    if (s.is_relative) {
        const T *down =
            static_cast<const T *>(a.rel_h) + (query.y - y + s.window_rows - 1) * s.width;
        const T *across =
            static_cast<const T *>(a.rel_w) + (query.x - x + s.window_columns - 1) * s.width;
        bias = dot(q, down, s.width) + dot(q, across, s.width);
    }
    return fmaf(dot(q, k, s.width), float(s.scale), bias);
}

template <typename T>
__device__ void attend(const attention_call &a, const Query &query, attention_window keys) {
    const attention_shape &s = a.shape;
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
            token<T>(attention_is_padding(&s, y, x) ? a.pad_v : a.v, query, y, x));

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
    T *output = token<T>(a.output, query, query.y, query.x);
#pragma unroll
    for (int i = 0; i < kColumnsOfLane; i++)
        if (column + i * kWarp < s.width)
            output[column + i * kWarp] = T(total == 0 ? 0 : sums[i] / total);
}

template <typename T>
__global__ void __launch_bounds__(kWarps *kWarp) direct(const __grid_constant__ attention_call a) {
    const attention_shape &s = a.shape;
    await_turn();
    for (int64_t warp = int64_t(blockIdx.x) * kWarps + threadIdx.x / kWarp; warp < warp_count(s);
         warp += int64_t(gridDim.x) * kWarps) {
        const Query query = query_of(s, warp);
        attention_segment segment = {};
        attend<T>(a, query,
                  s.segments ? attention_seek_segment(&a, query.x, &segment)
                             : attention_keys_of(&s, attention_queries_with(&s, query.y, query.x)));
    }
}

visops_status prepare(vo_kernel *kernel) {
    const attention_shape shape = vo_attention_shape(kernel->problem);
    kernel->guarantee.error_bound = vo_attention_error_bound(&shape, ATTENTION_CUDA_KEYS);
    const auto function =
        with_float_type(shape.dtype, [](auto zero) { return &direct<decltype(zero)>; });
    return state_of<Launch<attention_call>>(kernel).load(kernel->device, function, kWarps * kWarp,
                                                         0);
}

visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const attention_call a = vo_attention_call(kernel, call);
    return state_of<Launch<attention_call>>(kernel)(
        strided_grid(vo_ceil_div(warp_count(a.shape), kWarps)), call->stream, a);
}

} // namespace
} // namespace vo

extern "C" const vo_variant vo_attention_direct_cuda = {
    .name = "direct",
    .revision = 1,
    .backend = VISOPS_BACKEND_CUDA,
    .prepare = vo::prepare,
    .run = vo::run,
};
