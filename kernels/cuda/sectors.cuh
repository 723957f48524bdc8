// Output slices that share 32-byte sectors with their gaps. L2 must read a sector that is written
// in part.
#pragma once

#include "kernels/cuda/ptx/memory.cuh"

namespace vo {

constexpr int kSectorBytes = 32;

inline bool shares_sectors(const void *data, int64_t row_bytes, int64_t pitch_bytes) {
    return pitch_bytes > row_bytes &&
           (reinterpret_cast<uintptr_t>(data) | row_bytes | pitch_bytes) % kSectorBytes;
}

// For a unit that may be the first or the last of its row.
template <typename Unit>
__device__ __forceinline__ bool is_in_shared_sector(const Unit *unit, bool is_first, bool is_last) {
    return (is_first && reinterpret_cast<uintptr_t>(unit) % kSectorBytes) ||
           (is_last && reinterpret_cast<uintptr_t>(unit + 1) % kSectorBytes);
}

} // namespace vo
