// Where a warp's sums go: to the output, or with split keys to the workspace, to be joined.
#pragma once

#include "kernels/ops/attention/cuda/softmax.cuh"
#include "kernels/ops/attention/cuda/tasks.cuh"

namespace vo::attention {

// A row for each of [batch, queries, heads, splits].
struct Partials {
    struct alignas(8) Statistics {
        float maximum, total;
    };

    float *sums;
    Statistics *statistics;
};

// What every kernel on tensor cores gets.
struct Work {
    attention_call call;
    Tasks tasks;
    Partials partials;
    float factor;    // from a score in the accumulator to the exponent of its weight
    float bias_gain; // from a relative bias to such a score
};

// Neighbouring lanes trade words, so that a quad writes a whole sector.
template <typename T, int kN>
__device__ __forceinline__ void store_row(Accumulator<kN> &sums, int half, T *row, int columns) {
    const auto value = [&](int slot) { return sums.at(half, slot); };
    const bool is_odd = threadIdx.x % 2;
    const int own = sizeof(T) == 4 ? sums.column_of(0) : is_odd * 8 + threadIdx.x % 4 / 2 * 4;
    uint2 *to = opaque(reinterpret_cast<uint2 *>(row + own));
    constexpr int kSectorColumns = 32 / sizeof(T);
#pragma unroll
    for (int i = 0; i < kN / kSectorColumns; i++) {
        uint2 words = {word_of<T>(value, 2 * i), word_of<T>(value, 2 * i + 1)};
        if (sizeof(T) == 2) {
            const uint32_t traded = __shfl_xor_sync(~0U, is_odd ? words.x : words.y, 1);
            words = {is_odd ? traded : words.x, is_odd ? words.y : traded};
        }
        if (i * kSectorColumns < columns - own)
            __stwb(to + 4 * i, words);
    }
}

// These are for a whole warp, which has the task's queries from `row` on, in its head `head`.
template <typename T, int kN>
__device__ __forceinline__ void store_results(const attention_call &call, const Task &task, int row,
                                              int head, int column, const OnlineSoftmax<T> &softmax,
                                              Accumulator<kN> &sums) {
    const Raster &r = task.queries;
    const attention_tokens &output = call.output;
    T *corner = task.head_in<T>(output, head) + column;
    softmax.normalise(sums);
#pragma unroll
    for (int half = 0; half < 2; half++) {
        const auto [y, x] = r.at(task.first_query + row + sums.row_of(half));
        store_row(sums, half,
                  corner + unsigned(r.top + y) * output.y + unsigned(r.left + x) * output.x,
                  y < r.rows && x < r.columns ? int(call.shape.width) - column : 0);
    }
}

template <typename T, int kN>
__device__ __forceinline__ void store_sums(const Work &work, const Task &task, int row, int head,
                                           int column, const OnlineSoftmax<T> &softmax,
                                           Accumulator<kN> &sums) {
    const attention_shape &s = work.call.shape;
    const int splits = work.tasks.cut().splits;
    if (splits == 1)
        return store_results(work.call, task, row, head, column, softmax, sums);
#pragma unroll
    for (int half = 0; half < 2; half++) {
        const int query = task.first_query + row + sums.row_of(half);
        const bool exists = query < task.queries.columns;
        const int64_t partial =
            ((task.batch * s.query_columns + query) * s.heads + task.head + head) * splits +
            task.split;
        const float total = softmax.total(half);
        store_row(sums, half, work.partials.sums + partial * s.width + column,
                  exists ? int(s.width) - column : 0);
        if (exists && column == 0 && threadIdx.x % 4 == 0)
            work.partials.statistics[partial] = {softmax.maximum[half], total};
    }
}

} // namespace vo::attention
