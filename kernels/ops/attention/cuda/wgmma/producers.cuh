// The producers of the wgmma kernel, which fill the rings of rings.cuh.
#pragma once

#include "kernels/cuda/ptx/cp_async.cuh"
#include "kernels/cuda/ptx/warps.cuh"
#include "kernels/ops/attention/cuda/wgmma/rings.cuh"

namespace vo::attention {

template <typename LoadKeys, typename LoadValues>
__device__ __forceinline__ void in_ring_order(int last_tile, LoadKeys keys, LoadValues values) {
#pragma unroll 1
    for (int tile = last_tile; tile >= -1; tile--) {
        if (tile >= 0)
            keys(tile);
        if (tile < last_tile)
            values(tile + 1);
    }
}

// One warp, for sequences and whole grids. TMA gives zeros beyond their ends and their width.
template <typename Shape>
class TmaProducer {
  public:
    static constexpr int kWarps = 1;

    __device__ explicit TmaProducer(const WgmmaArguments &a) : a_(a), rings_(a) {}

    __device__ __forceinline__ void take(const Task &task) {
        load_tokens(rings_.queries, a_.q, task, task.queries.left + task.first_query,
                    a_.work.tasks.cut().queries);
        if constexpr (Shape::kIsRelative) {
            load_table(a_.rel_w);
            load_table(a_.rel_h);
        }
        const int first = task.keys.left + task.first_key, keys = task.end_key - task.first_key;
        in_ring_order(
            rings_.last_tile_of(task),
            [&](int tile) { load_tokens(rings_.tiles, a_.k, task, first + tile * kKeys, kKeys); },
            [&](int tile) {
                if (a_.work.call.shape.segments && keys < (tile + 1) * kKeys)
                    load_last_values(task, first + tile * kKeys, keys - tile * kKeys);
                else
                    load_tokens(rings_.tiles, a_.v, task, first + tile * kKeys, kKeys);
            });
    }

  private:
    static constexpr int kKeys = Shape::kKeys;

    template <typename LoadBox>
    __device__ __forceinline__ static void load(Ring &ring, int rows, LoadBox load_box) {
        ring.producer_acquire(ring.at);
        if (elect_one()) {
            const Mbarrier full = ring.full(ring.at);
            full.arrive_expect_tx(tile_bytes(Shape::kWidth, rows));
#pragma unroll
            for (int box = 0; box < boxes_of(Shape::kWidth); box++)
                load_box(ring.address(ring.at) + box * rows * kSwizzleBytes, box * kBoxColumns,
                         full);
        }
        ring.advance();
    }

    __device__ __forceinline__ static void load_tokens(Ring &ring, const CUtensorMap &map,
                                                       const Task &task, int first, int rows) {
        const Point at = Shape::kIsRelative ? Point{first / kGridPitch, 0} : Point{0, first};
        load(ring, rows, [&](uint32_t box, int column, Mbarrier full) {
            tma_load(box, map, {column, at.x, at.y, task.head, task.batch}, full);
        });
    }

    // The next segment's values may be NaN, which a weight of 0 would not hide.
    __device__ __forceinline__ void load_last_values(const Task &task, int first, int count) {
        load(rings_.tiles, kKeys, [&](uint32_t box, int column, Mbarrier full) {
#pragma unroll 1
            for (int row = 0; row < kKeys; row++)
                tma_load(box + row * kSwizzleBytes, a_.v_token,
                         {column, row < count ? first + row : -1, 0, task.head, 0}, full);
        });
    }

    __device__ __forceinline__ void load_table(const CUtensorMap &map) {
        load(rings_.tiles, kKeys, [&](uint32_t box, int column, Mbarrier full) {
            tma_load(box, map, {column, 0}, full);
        });
    }

    const WgmmaArguments &a_;
    Rings<Shape> rings_;
};

// A warpgroup, for windows, whose padding TMA cannot make. It copies a row of a window at a time by
// cp.async, and each thread one pack of one column's tokens.
template <typename Shape>
class GatheringProducer {
  public:
    static constexpr int kWarps = 4;

    __device__ explicit GatheringProducer(const WgmmaArguments &a) : a_(a), rings_(a) {}
    __device__ ~GatheringProducer() {
        cp_async_commit_group();
        cp_async_wait_group<0>();
    }

    __device__ __forceinline__ void take(const Task &task) {
        const attention_call &call = a_.work.call;
        const int rows = a_.work.tasks.cut().queries / kWindowPitch;
        gather_tokens(rings_.queries, task, task.queries, call.q, call.q,
                      task.first_query / kWindowPitch, rows);
        gather_table(call.rel_w, int(call.shape.window_columns));
        gather_table(call.rel_h, int(call.shape.window_rows));
        const auto gather_from = [&](const attention_tokens &tokens,
                                     const attention_tokens &padding) {
            return [&](int tile) {
                gather_tokens(rings_.tiles, task, task.keys, tokens, padding, tile * kRows, kRows);
            };
        };
        in_ring_order(rings_.last_tile_of(task), gather_from(call.k, call.pad_k),
                      gather_from(call.v, call.pad_v));
    }

  private:
    static constexpr int kRows = Shape::kRowsOfTile, kPacks = kWarpgroup / kWindowPitch;
    static_assert(kPacks * 16 == kSwizzleBytes);

    __device__ static int own_x() { return threadIdx.x / kPacks; }
    __device__ static int own_column() { return threadIdx.x % kPacks * 8; }

    // Rows from `count` on are zeros. The stage has room for `box_rows`.
    template <typename Source>
    __device__ __forceinline__ void gather(Ring &ring, int box_rows, int rows, int count,
                                           Source source) const {
        ring.producer_acquire(ring.at);
        const uint32_t own = ring.address(ring.at) + swizzled(own_x(), threadIdx.x % kPacks);
#pragma unroll 7
        for (int row = 0; row < rows; row++) {
            const uint16_t *token = source(row);
#pragma unroll
            for (int box = 0; box < boxes_of(Shape::kWidth); box++)
                if (const int column = box * kBoxColumns + own_column(); column < Shape::kWidth)
                    cp_async<16>(own + (box * box_rows + row) * kWindowPitch * kSwizzleBytes,
                                 token + column,
                                 row < count && column < int(a_.work.call.shape.width));
        }
        ring.full(ring.at).arrive_after_cp_async();
        ring.advance();
    }

    __device__ __forceinline__ void gather_tokens(Ring &ring, const Task &task, const Raster &r,
                                                  const attention_tokens &tokens,
                                                  const attention_tokens &padding, int first_row,
                                                  int rows) const {
        const attention_shape &s = a_.work.call.shape;
        const int y = r.top + first_row, x = r.left + own_x();
        const int inside = x < int(s.key_columns) ? int(s.rows) - y : 0;
        const uint16_t *top = task.head_in<uint16_t>(tokens) + y * tokens.y + x * tokens.x;
        const uint16_t *pad = task.head_in<uint16_t>(padding);
        gather(ring, rows, rows, own_x() < r.columns ? r.rows - first_row : 0,
               [&](int row) { return row < inside ? top + row * tokens.y : pad; });
    }

    __device__ __forceinline__ void gather_table(const void *table, int window) {
        const int width = int(a_.work.call.shape.width);
        gather(rings_.tiles, kRows, Shape::kTableRows / kWindowPitch,
               (2 * window - 1 - own_x() + kWindowPitch - 1) / kWindowPitch, [&](int row) {
                   return static_cast<const uint16_t *>(table) +
                          (row * kWindowPitch + own_x()) * width;
               });
    }

    const WgmmaArguments &a_;
    Rings<Shape> rings_;
};

} // namespace vo::attention
