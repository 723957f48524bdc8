// Copies by the bulk copy engine of sm_90, which older GPUs make with their threads.
// Addresses and sizes are multiples of 16 bytes.
#pragma once

#include "kernels/cuda/ptx/memory.cuh"

namespace vo {

// For a whole block, as its last step: waits for its writes to `rows` in shared memory, which lie
// `pitch` apart, and copies them one after another to `output`.
__device__ __forceinline__ void flush_rows(uint4 *output, const uint4 *rows, int count, int length,
                                           int pitch) {
#if __CUDA_ARCH__ >= 900
    fence_proxy_async();
    __syncthreads();
    for (int row = threadIdx.x; row < count; row += blockDim.x)
        asm volatile("{ .reg .b64 streaming;\n"
                     "createpolicy.fractional.L2::evict_first.b64 streaming;\n"
                     "cp.async.bulk.global.shared::cta.bulk_group.L2::cache_hint"
                     " [%0], [%1], %2, streaming;\n"
                     "cp.async.bulk.commit_group;\n"
                     "cp.async.bulk.wait_group.read 0; }"
                     :
                     : "l"(__cvta_generic_to_global(output + row * length)),
                       "r"(shared_address(rows + row * pitch)), "r"(length * 16)
                     : "memory");
#else
    __syncthreads();
    for (int row = threadIdx.x / warpSize; row < count; row += blockDim.x / warpSize)
        for (int i = threadIdx.x % warpSize; i < length; i += warpSize)
            __stcs(output + row * length + i, rows[row * pitch + i]);
#endif
}

} // namespace vo
