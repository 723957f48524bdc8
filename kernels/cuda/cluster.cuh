// One exchange among the blocks of a cluster. Each stores its values straight into the others'
// shared memory, where a barrier counts the bytes, so it takes one hop and no fence. A block that
// is alone skips all of it, and only that runs before sm_90.
#pragma once

#include "kernels/cuda/ptx/mbarrier.cuh"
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
            arrivals().open();
#if __CUDA_ARCH__ >= 900
        __cluster_barrier_arrive_relaxed();
#endif
    }

    // For every thread. Returns the `count` values of all blocks as [value, block], for which
    // `table` has room in shared memory. Thread i % blockDim.x reads own[i].
    template <typename Value>
    __device__ __forceinline__ const Value *share(const Value *own, int count, Value *table) const {
        if (blocks_ == 1)
            return own;
#if __CUDA_ARCH__ >= 900
        __cluster_barrier_wait(); // all barriers are open
#endif
        if (threadIdx.x == 0)
            arrivals().expect(blocks_ * count * int(sizeof(Value)));
        for (int i = threadIdx.x; i < count; i += blockDim.x)
            send_to_all(own[i], table + i * blocks_ + (blockIdx.x & (blocks_ - 1)));
        arrivals().await(0);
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
    __device__ static Mbarrier arrivals() {
        __shared__ uint64_t state;
        return {shared_address(&state)};
    }

    template <typename Value>
    __device__ __forceinline__ void send_to_all(Value value, Value *place) const {
        const auto words = bit_cast<Words<Value>>(value);
#pragma unroll 1
        for (int block = 0; block < blocks_; block++) {
            const Mbarrier theirs = {mapa(block, arrivals().address)};
#pragma unroll
            for (int i = 0; i < VO_COUNT(words.at); i++)
                theirs.send(mapa(block, shared_address(place)) + 4 * i, words.at[i]);
        }
    }

    int blocks_;
};

} // namespace vo
