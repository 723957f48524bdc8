// The 128-byte swizzle, the layout in shared memory that TMA, wgmma and ldmatrix agree on. A tile
// starts on 1,024 bytes and has rows of 128, whose eight packs are permuted by the row's number.
// The same pack of eight rows then lies in all 32 banks.
#pragma once

#include <cstdint>

namespace vo {

constexpr int kSwizzleBytes = 128;
constexpr int kBoxColumns = kSwizzleBytes / 2; // in 16 bits

__device__ __forceinline__ int swizzled(int row, int pack) {
    return row * kSwizzleBytes + (pack ^ row % 8) * 16;
}

// A lane's address for ldmatrix or stmatrix on the first 32 bytes of 16 rows. XOR moves it along
// the rows, by multiples of 32 bytes.
__device__ __forceinline__ int fragment_offset() {
    return swizzled(threadIdx.x % 16, threadIdx.x % 32 / 16);
}

} // namespace vo
