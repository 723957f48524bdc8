// A block's copies of a task's tokens to shared memory, by cp.async. A row there has the task's
// heads side by side, each padded with zeros to kWidth, and a thread keeps to one pack of the rows.
#pragma once

#include "kernels/cuda/ptx/cp_async.cuh"
#include "kernels/ops/attention/cuda/mma/warp.cuh"
#include "kernels/ops/attention/cuda/tasks.cuh"

namespace vo::attention {

inline int row_pitch(const attention_shape &s, int padded_width, int heads) {
    return heads * padded_width * int(visops_dtype_size(s.dtype)) + 16;
}

template <typename T, int kWidth>
class Copier {
  public:
    __device__ Copier(const attention_call &call, const Task &task, int heads)
        : call_(call), task_(task), pitch_((heads * kPacks + 1) * 16) {
        const Divisor packs(heads * kPacks);
        const auto [row, pack] = divide(int(threadIdx.x), packs);
        step_ = divide(int(blockDim.x), packs).quotient;
        first_ = row < step_ ? row : INT32_MAX;
        offset_ = pack * 16;
        head_ = pack / kPacks;
        column_ = pack % kPacks * kVector<T>;
        exists_ = column_ < call.shape.width && task.head + head_ < call.shape.heads;
    }

    __device__ Rows rows_of(uint32_t tile, int head) const {
        return {tile + head * kPacks * 16, pitch_};
    }

    // Calls visit(address in the tile, address in the tensor, whether it exists there).
    template <typename Visit>
    __device__ __forceinline__ void for_queries(const attention_tokens &tokens, uint32_t tile,
                                                int count, Visit visit) const {
        const Raster &r = task_.queries;
        T *corner = own(tokens) + r.top * tokens.y + r.left * tokens.x;
        for_rows(tile, count, [&](int row, uint32_t address) {
            const auto [y, x] = r.at(task_.first_query + row);
            visit(address, corner + y * tokens.y + x * tokens.x,
                  exists_ && task_.first_query + row < r.count());
        });
    }

    __device__ __forceinline__ void fetch_queries(uint32_t tile, int count) const {
        for_queries(call_.q, tile, count, [](uint32_t to, const T *from, bool exists) {
            cp_async<16>(to, from, exists);
        });
    }

    // Up to `most` from `first` on, and zeros up to a whole step. The values go `most` rows
    // further.
    __device__ __forceinline__ void fetch_keys(uint32_t tile, int first, int most) const {
        const Raster &r = task_.keys;
        const attention_tokens &k = call_.k, &v = call_.v;
        const int left = task_.end_key - first, count = min(most, (left + 15) & -16);
        const T *keys = own(k), *values = own(v);
        const auto fetch = [&](uint32_t to, const T *key, const T *value, bool exists) {
            cp_async<16>(to, key, exists_ && exists);
            cp_async<16>(to + most * pitch_, value, exists_ && exists);
        };
        if (!call_.shape.is_windowed)
            return for_rows(tile, count, [&](int row, uint32_t to) {
                const int x = r.left + first + row;
                fetch(to, keys + x * k.x, values + x * v.x, row < left);
            });
        for_rows(tile, count, [&](int row, uint32_t to) {
            const Point at = r.at(first + row);
            const int y = r.top + at.y, x = r.left + at.x;
            const bool is_inside = y < int(call_.shape.rows) && x < int(call_.shape.key_columns);
            fetch(to, is_inside ? keys + y * k.y + x * k.x : own(call_.pad_k),
                  is_inside ? values + y * v.y + x * v.x : own(call_.pad_v),
                  row < left && at.x < r.columns);
        });
    }

    // The rows of rel_h in the place of keys, and those of rel_w in that of values.
    __device__ __forceinline__ void fetch_tables(uint32_t tile, int first, int most) const {
        const attention_shape &s = call_.shape;
        for_rows(tile, most, [&](int row, uint32_t to) {
            const int at = (first + row) * int(s.width) + column_;
            cp_async<16>(to, static_cast<const T *>(call_.rel_h) + at,
                         exists_ && first + row < 2 * s.window_rows - 1);
            cp_async<16>(to + most * pitch_, static_cast<const T *>(call_.rel_w) + at,
                         exists_ && first + row < 2 * s.window_columns - 1);
        });
    }

  private:
    static constexpr int kPacks = kWidth / kVector<T>;

    __device__ T *own(const attention_tokens &tokens) const {
        return task_.head_in<T>(tokens, head_) + column_;
    }

    template <typename Visit>
    __device__ __forceinline__ void for_rows(uint32_t tile, int count, Visit visit) const {
#pragma unroll 1
        for (int row = first_; row < count; row += step_)
            visit(row, tile + row * pitch_ + offset_);
    }

    const attention_call &call_;
    const Task &task_;
    int pitch_, first_, step_, offset_, head_, column_;
    bool exists_;
};

} // namespace vo::attention
