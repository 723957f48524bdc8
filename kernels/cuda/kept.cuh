// The compiler would rather work a value out again in a loop than keep it in a register. It cannot
// see through these, and learns from the first that a warp's lanes agree.
#pragma once

#include <cstdint>

namespace vo {

__device__ __forceinline__ uint32_t kept(uint32_t value) {
    return __shfl_sync(~0U, value, 0);
}

__device__ __forceinline__ uint32_t kept_by_lane(uint32_t value) {
    return __shfl_sync(~0U, value, threadIdx.x);
}

} // namespace vo
