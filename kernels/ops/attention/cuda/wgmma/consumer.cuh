// A consumer warpgroup of the persistent kernel, which takes 64 queries of each task.
//
//     tensor cores     S1 = Q K1   O += P2 V2   |   S0 = Q K0   O += P1 V1
//     other units                  P1 from S1   |               P0 from S0
//
// The warpgroups also take turns at the tensor cores, so that one's softmax runs beside another's
// products.
#pragma once

#include "kernels/cuda/kept.cuh"
#include "kernels/cuda/ptx/warps.cuh"
#include "kernels/ops/attention/cuda/wgmma/rings.cuh"

namespace vo::attention {

// Each warpgroup starts its products when the one before it has started its own.
class Turns {
  public:
    __device__ Turns(int group, int groups) : group_(group), groups_(groups) {
        if (group + 1 == groups)
            pass();
    }

    __device__ void wait() const {
        if (groups_ > 1)
            bar_sync(kFirstBarrier + group_, 2 * kWarpgroup);
    }

    __device__ void pass() const {
        if (groups_ > 1)
            bar_arrive(kFirstBarrier + (group_ + 1 == groups_ ? 0 : group_ + 1), 2 * kWarpgroup);
    }

  private:
    static constexpr int kFirstBarrier = 1;

    int group_, groups_;
};

template <typename T, typename Shape>
class Consumer {
  public:
    __device__ Consumer(const WgmmaArguments &a, int warp)
        : a_(a), rings_(a), turns_(warp / 4, a.groups),
          row_((Shape::kSharesQueries ? warp % 4 : warp) * kWarpRows),
          column_(Shape::kSharesQueries ? warp / 4 * kColumns : 0),
          bias_(rings_.end() + warp * kBiasBytes) {}

    __device__ __forceinline__ void take(const Task &task) {
        const int last = rings_.last_tile_of(task);
        OnlineSoftmax<T> softmax;
        Accumulator<kColumns> sums = {};

        queries_ = next_in(rings_.queries);
        own_queries_ = kept(queries_.address + (row_ & -kWarpgroupRows) * kSwizzleBytes);
        if constexpr (Shape::kIsRelative)
            take_tables(task);
        const int last_keys = task.end_key - task.first_key - last * kKeys;
        Weights weights = !Shape::kIsRelative && last_keys <= kFewKeys
                              ? weigh_last<kFewKeys>(softmax, last, last_keys)
                              : weigh_last<kKeys>(softmax, last, last_keys);
#pragma unroll 1
        for (int tile = last - 1; tile >= 0; tile--) {
            Accumulator<kKeys> scores;
            begin(scores, tile);
            const Tile keys = next_in(rings_.tiles);
            turns_.wait();
            start_scores(scores, keys);
            const Tile values = start_sums(sums, weights, next_in(rings_.tiles));
            turns_.pass();
            finish_scores<1>(scores, keys);
            const RowPair decay = softmax.weigh(scores, a_.work.factor);
            finish_sums(sums, weights, values);
            weights = as_operand<T, kKeys / 16>(scores);
            scale_rows(sums, decay);
        }
        release(queries_);
        finish_sums(sums, weights, start_sums(sums, weights, next_in(rings_.tiles)));
        store_sums(a_.work, task, row_, 0, column_, softmax, sums);
    }

  private:
    static constexpr int kKeys = Shape::kKeys, kBoxBytes = kKeys * kSwizzleBytes;
    static constexpr int kColumns = Shape::kWidth / (Shape::kSharesQueries ? 2 : 1);
    static constexpr int kFewKeys = 16; // a class token often has the last tile to itself
    using Weights = Operand<kKeys / 16>;

    struct Tile {
        uint32_t address;
        Mbarrier empty;
    };

    __device__ __forceinline__ static Tile next_in(Ring &ring) {
        const Tile tile = {ring.consumer_wait(ring.at), ring.empty(ring.at)};
        ring.advance();
        return tile;
    }

    __device__ __forceinline__ static void release(Tile tile) {
        if (elect_one())
            tile.empty.arrive();
    }

    // The last tile has `count` keys, and at most kCount.
    template <int kCount>
    __device__ __forceinline__ Weights weigh_last(OnlineSoftmax<T> &softmax, int tile, int count) {
        Accumulator<kCount> scores;
        begin(scores, tile);
        finish_scores<0>(scores, start_scores(scores, next_in(rings_.tiles)));
        if (!Shape::kIsRelative && count < kCount)
            mask_from(scores, count);
        softmax.weigh(scores, a_.work.factor);
        const auto own = as_operand<T, kCount / 16>(scores);
        Weights weights = {};
#pragma unroll
        for (int step = 0; step < kCount / 16; step++)
            weights.steps[step] = own.steps[step];
        return weights;
    }

    template <int kCount>
    __device__ __forceinline__ Tile start_scores(Accumulator<kCount> &scores, Tile keys,
                                                 bool accumulates = Shape::kIsRelative) const {
        const auto a = MatrixDescriptor::swizzled(own_queries_);
        const auto b = MatrixDescriptor::swizzled(keys.address);
        const int query_box_bytes = a_.work.tasks.cut().queries * kSwizzleBytes;
        fence_registers(scores.values);
        wgmma_fence();
#pragma unroll
        for (int step = 0; step < Shape::kWidth / 16; step++) {
            const int box = step / 4, offset = step % 4 * kStepBytes;
            wgmma<T>(scores.values, a + (box * query_box_bytes + offset),
                     b + (box * kBoxBytes + offset), accumulates || step);
        }
        wgmma_commit_group();
        return keys;
    }

    template <int kLaterGroups, int kCount>
    __device__ __forceinline__ static void finish_scores(Accumulator<kCount> &scores, Tile keys) {
        wgmma_wait_group<kLaterGroups>();
        fence_registers(scores.values);
        release(keys);
    }

    __device__ __forceinline__ Tile start_sums(Accumulator<kColumns> &sums, Weights &weights,
                                               Tile values) const {
        const auto b = MatrixDescriptor::swizzled(
            values.address + column_ / kBoxColumns * kBoxBytes, 8 * kSwizzleBytes, kBoxBytes);
        fence(sums, weights);
        wgmma_fence();
#pragma unroll
        for (int step = 0; step < kKeys / 16; step++)
            wgmma<T, Major::kN>(sums.values, weights.steps[step], b + step * 16 * kSwizzleBytes,
                                true);
        wgmma_commit_group();
        return values;
    }

    __device__ __forceinline__ static void finish_sums(Accumulator<kColumns> &sums,
                                                       Weights &weights, Tile values) {
        wgmma_wait_group<0>();
        fence(sums, weights);
        release(values);
    }

    __device__ __forceinline__ static void fence(Accumulator<kColumns> &sums, Weights &weights) {
        fence_registers(sums.values);
#pragma unroll
        for (int step = 0; step < kKeys / 16; step++)
            fence_registers(weights.steps[step]);
    }

    // The bias along x is the same in every tile, and moves on to registers. It masks the padding.
    __device__ __forceinline__ void take_tables(const Task &task) {
        const auto take = [&](int upper, int lower, int keys) {
            Accumulator<kKeys> products;
            finish_scores<0>(products, start_scores(products, next_in(rings_.tiles), false));
            __syncwarp();
            bias_.file(products, 0, {upper + keys - 1, lower + keys - 1}, keys, a_.work.bias_gain);
            bias_.mask(keys, kGridPitch);
            __syncwarp();
        };
        const auto [y, x] = task.queries.at(task.first_query + row_ + Accumulator<8>::row_of(0));
        take(x, x + 8, task.keys.columns);
#pragma unroll
        for (int slot = 0; slot < kAcross; slot++)
            across_[slot] = bias_.at(Accumulator<kKeys>::column_of(slot));
        take(y, y, task.keys.rows);
    }

    template <int kCount>
    __device__ __forceinline__ void begin(Accumulator<kCount> &scores, int tile) const {
        if constexpr (Shape::kIsRelative) {
#pragma unroll
            for (int slot = 0; slot < scores.kSlots; slot++) {
                const RowPair down = bias_.at(2 * tile + slot / kAcross);
#pragma unroll
                for (int half = 0; half < 2; half++)
                    scores.at(half, slot) = down[half] + across_[slot % kAcross][half];
            }
        }
    }

    static constexpr int kAcross = kGridPitch / 4; // slots of a row

    const WgmmaArguments &a_;
    Rings<Shape> rings_;
    Turns turns_;
    int row_, column_; // the warp's first, within a task
    Tile queries_;
    uint32_t own_queries_; // the warpgroup's rows of them
    AxisBias bias_;
    RowPair across_[kAcross];
};

} // namespace vo::attention
