// One exchange among the blocks of a cluster. Each stores its values straight into the others'
// shared memory, where an mbarrier counts the bytes, so it takes one hop and no fence. A block that
// is alone skips all of it, and only that runs before sm_90.
#pragma once

#include "kernels/cuda/ptx/cluster.cuh"
#include "kernels/cuda/reduce.cuh"

namespace vo {

class Cluster {
  public:
    static constexpr int kMaxBlocks = 16;

    // For every thread, as it starts. `blocks` is a power of two.
    __device__ explicit Cluster(int blocks) : blocks_(blocks) {
        if (blocks == 1)
            return;
        if (threadIdx.x == 0)
            mbarrier().init();
        cluster_arrive_relaxed();
    }

    // For every thread. Returns the `count` values of all blocks as [value, block], for which
    // `table` has room in shared memory. Thread i % blockDim.x reads own[i].
    template <typename Value>
    __device__ __forceinline__ const Value *share(const Value *own, int count, Value *table) const {
        if (blocks_ == 1)
            return own;
        cluster_wait(); // all mbarriers are initialised
        if (threadIdx.x == 0)
            mbarrier().arrive_expect_tx(blocks_ * count * int(sizeof(Value)));
        for (int i = threadIdx.x; i < count; i += blockDim.x)
            send_to_all(own[i], table + i * blocks_ + (blockIdx.x & (blocks_ - 1)));
        mbarrier().wait_in_cluster(0);
        return table;
    }

    // For every thread. Merges the values of each block's first thread.
    template <typename Value>
    __device__ __forceinline__ Value reduce(Value value) const {
        __shared__ Value table[kMaxBlocks];
        if (blocks_ == 1)
            return value;
        return reduce_in_warp(share(&value, 1, table)[threadIdx.x & (blocks_ - 1)], blocks_);
    }

  private:
    __device__ static Mbarrier mbarrier() {
        __shared__ uint64_t state;
        return {shared_address(&state)};
    }

    template <typename Value>
    __device__ __forceinline__ void send_to_all(Value value, Value *place) const {
        const auto words = bit_cast<Words<Value>>(value);
#pragma unroll 1
        for (int block = 0; block < blocks_; block++) {
            const Mbarrier theirs = {mapa(block, mbarrier().address)};
#pragma unroll
            for (int i = 0; i < VO_COUNT(words.at); i++)
                st_async(mapa(block, shared_address(place)) + 4 * i, words.at[i], theirs);
        }
    }

    int blocks_;
};

} // namespace vo
