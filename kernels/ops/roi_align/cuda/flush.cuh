// A block's results from shared memory to the output: by TMA, or before sm_90 by its threads.
#pragma once

#include "kernels/cuda/ptx/tma.cuh"

namespace vo {

// For a whole block, as its last step: waits for its writes to `rows` in shared memory, which lie
// `pitch` apart, and copies them one after another to `output`.
__device__ __forceinline__ void flush_rows(uint4 *output, const uint4 *rows, int count, int length,
                                           int pitch) {
    fence_proxy_async();
    __syncthreads();
    if constexpr (kArch >= 90) {
        for (int row = threadIdx.x; row < count; row += blockDim.x) {
            tma_store(output + row * length, shared_address(rows + row * pitch), length * 16,
                      L2Policy::evict_first());
            tma_store_commit_group();
            tma_store_wait_read();
        }
    } else {
        for (int row = threadIdx.x / warpSize; row < count; row += blockDim.x / warpSize)
            for (int i = threadIdx.x % warpSize; i < length; i += warpSize)
                __stcs(output + row * length + i, rows[row * pitch + i]);
    }
}

} // namespace vo
