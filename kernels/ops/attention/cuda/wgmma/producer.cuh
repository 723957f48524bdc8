// The producer warp of the persistent kernel, which fills the rings of rings.cuh. TMA gives zeros
// beyond a tensor's tokens and its width.
#pragma once

#include "kernels/cuda/ptx/warps.cuh"
#include "kernels/ops/attention/cuda/wgmma/rings.cuh"

namespace vo::attention {

template <typename Shape>
class Producer {
  public:
    __device__ explicit Producer(const WgmmaArguments &a) : a_(a), rings_(a) {}

    __device__ __forceinline__ void take(const Task &task) {
        load_tokens(rings_.queries, a_.q, task, task.queries.left + task.first_query,
                    a_.work.tasks.cut().queries);
        if constexpr (Shape::kIsRelative) {
            load_table(a_.rel_w);
            load_table(a_.rel_h);
        }
        const int first = task.keys.left + task.first_key, keys = task.end_key - task.first_key;
        const int last = rings_.last_tile_of(task);
        load_tokens(rings_.tiles, a_.k, task, first + last * kKeys, kKeys);
#pragma unroll 1
        for (int offset = last * kKeys; offset >= 0; offset -= kKeys) {
            if (offset > 0)
                load_tokens(rings_.tiles, a_.k, task, first + offset - kKeys, kKeys);
            if (a_.work.call.shape.segments && keys - offset < kKeys)
                load_last_values(task, first + offset, keys - offset);
            else
                load_tokens(rings_.tiles, a_.v, task, first + offset, kKeys);
        }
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

} // namespace vo::attention
