// Output slices that share 32-byte sectors with their gaps. L2 must read a sector that is written
// in part, and is much faster if a prefetch has asked for it than if the store must.
#pragma once

#include "kernels/cuda/ptx/memory.cuh"

namespace vo {

constexpr int kSectorBytes = 32;

inline bool shares_sectors(const void *data, int64_t row_bytes, int64_t pitch_bytes) {
    return pitch_bytes > row_bytes &&
           (reinterpret_cast<uintptr_t>(data) | row_bytes | pitch_bytes) % kSectorBytes;
}

// Enough to repay prefetching in a kernel that reads as much as it writes.
inline bool shares_many_sectors(const void *data, int64_t row_bytes, int64_t pitch_bytes) {
    return row_bytes <= 1024 && shares_sectors(data, row_bytes, pitch_bytes);
}

// For a unit that may be the first or the last of its row.
template <typename Unit>
__device__ __forceinline__ bool is_in_shared_sector(const Unit *unit, bool is_first, bool is_last) {
    return (is_first && reinterpret_cast<uintptr_t>(unit) % kSectorBytes) ||
           (is_last && reinterpret_cast<uintptr_t>(unit + 1) % kSectorBytes);
}

// From sm_90 on, L2 reads the sector alone, where prefetch_to_l2 takes its line. But a warp's lanes
// take turns with this, so it suits only kernels that have instructions to spare.
__device__ __forceinline__ void prefetch_sector(const void *address) {
    if constexpr (kArch >= 90)
        prefetch_pack_to_l2(static_cast<const char *>(address) -
                            reinterpret_cast<uintptr_t>(address) % 16);
    else
        prefetch_to_l2(address);
}

} // namespace vo
