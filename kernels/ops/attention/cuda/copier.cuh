// Copies of a task's tokens to shared memory, by cp.async. A row there has the task's heads side by
// side, each padded with zeros to kWidth, and a thread keeps to one pack of the rows. A tile is any
// type whose at(row, pack) gives an address.
#pragma once

#include "kernels/cuda/ptx/cp_async.cuh"
#include "kernels/ops/attention/cuda/tasks.cuh"

namespace vo::attention {

// What L2 does with the tokens that a block copies.
enum class Reuse {
    kShared, // other tasks read them too
    kOnce,   // no other task does, so they are evicted first
    // As kOnce, and L2 also prefetches the adjacent heads, whose blocks walk the same keys.
    kStreamed
};

template <Reuse kReuse>
__device__ __forceinline__ void copy_pack(uint32_t to, const void *from, bool exists) {
    if constexpr (kReuse == Reuse::kShared)
        cp_async<16>(to, from, exists);
    else
        cp_async<kReuse == Reuse::kStreamed>(to, from, exists, L2Policy::evict_first());
}

template <typename T, int kWidth>
class Copier {
  public:
    static constexpr int kPacks = kWidth / kVector<T>; // of a head

    __device__ Copier(const attention_call &call, const Task &task, int heads, int thread,
                      int threads)
        : call_(call), task_(task) {
        const Divisor packs(heads * kPacks);
        const auto [row, pack] = divide(thread, packs);
        step_ = divide(threads, packs).quotient;
        first_ = row < step_ ? row : INT32_MAX;
        pack_ = pack;
        head_ = heads > 1 ? pack / kPacks : 0;
        column_ = (pack - head_ * kPacks) * kVector<T>;
        exists_ = column_ < call.shape.width && task.head + head_ < call.shape.heads;
    }

    // Calls visit(address in the tile, address in the tensor, whether it exists there).
    template <typename Tile, typename Visit>
    __device__ __forceinline__ void for_queries(const attention_tokens &tokens, Tile tile,
                                                int first, int count, Visit visit) const {
        const Raster &r = task_.queries;
        T *corner = own(tokens) + r.top * tokens.y + r.left * tokens.x;
        for_rows(count, [&](int row) {
            const auto [y, x] = r.at(first + row);
            visit(tile.at(row, pack_), corner + y * tokens.y + x * tokens.x,
                  exists_ && first + row < r.count());
        });
    }

    template <Reuse kReuse = Reuse::kShared, typename Tile>
    __device__ __forceinline__ void fetch_queries(Tile tile, int first, int count) const {
        for_queries(call_.q, tile, first, count, [](uint32_t to, const T *from, bool exists) {
            copy_pack<kReuse>(to, from, exists);
        });
    }

    // Zeros follow the task's last key.
    template <Reuse kReuse = Reuse::kShared, typename Tile>
    __device__ __forceinline__ void fetch_keys(Tile key_tile, Tile value_tile, int first,
                                               int count) const {
        const Raster &r = task_.keys;
        const attention_tokens &k = call_.k, &v = call_.v;
        const int left = exists_ ? task_.end_key - first : 0;
        const T *keys = opaque(own(k)), *values = opaque(own(v));
        const auto fetch = [&](int row, const T *key, const T *value, bool exists) {
            copy_pack<kReuse>(key_tile.at(row, pack_), key, exists);
            copy_pack<kReuse>(value_tile.at(row, pack_), value, exists);
        };
        if (kReuse == Reuse::kStreamed || !call_.shape.is_windowed)
            return for_rows(count, [&](int row) {
                const unsigned x = r.left + first + row;
                fetch(row, keys + x * k.x, values + x * v.x, row < left);
            });
        const T *pad_k = opaque(own(call_.pad_k)), *pad_v = opaque(own(call_.pad_v));
        for_rows(count, [&](int row) {
            const Point at = r.at(first + row);
            const unsigned y = r.top + at.y, x = r.left + at.x;
            const bool is_inside =
                y < unsigned(call_.shape.rows) && x < unsigned(call_.shape.key_columns);
            fetch(row, is_inside ? keys + y * k.y + x * k.x : pad_k,
                  is_inside ? values + y * v.y + x * v.x : pad_v, row < left && at.x < r.columns);
        });
    }

    template <typename Tile>
    __device__ __forceinline__ void fetch_tables(Tile rel_h, Tile rel_w, int first,
                                                 int count) const {
        const attention_shape &s = call_.shape;
        for_rows(count, [&](int row) {
            const int at = (first + row) * int(s.width) + column_;
            cp_async<16>(rel_h.at(row, pack_), static_cast<const T *>(call_.rel_h) + at,
                         exists_ && first + row < 2 * int(s.window_rows) - 1);
            cp_async<16>(rel_w.at(row, pack_), static_cast<const T *>(call_.rel_w) + at,
                         exists_ && first + row < 2 * int(s.window_columns) - 1);
        });
    }

  private:
    __device__ T *own(const attention_tokens &tokens) const {
        return task_.head_in<T>(tokens, head_) + column_;
    }

    template <typename Visit>
    __device__ __forceinline__ void for_rows(int count, Visit visit) const {
#pragma unroll 2
        for (int row = first_; row < count; row += step_)
            visit(row);
    }

    const attention_call &call_;
    const Task &task_;
    int first_, step_, pack_, head_, column_;
    bool exists_;
};

} // namespace vo::attention
