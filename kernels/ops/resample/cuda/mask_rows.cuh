// From logits to a mask's bytes, bits and statistics, for a piece of a row in which each of kLanes
// lanes holds 16 pixels. A pixel comes as the difference threshold - logit, so its sign bit says
// whether it is set. A NaN that arithmetic makes has no sign bit.
#pragma once

#include "kernels/cuda/ragged.cuh"
#include "kernels/cuda/reduce.cuh"
#include "kernels/ops/resample/masks.h"

namespace vo {

constexpr int kInLane = 16;

using Differences = Pack<float, kInLane>;
using Bytes = Pack<uint32_t, kInLane / 4>; // 0 or 1 for each pixel

// Bytes of all ones or zeros. In prmt's selector `kPicks`, b takes the sign of the first number and
// f the second's.
template <int kPicks>
__device__ __forceinline__ uint32_t spread_signs(float first, float second) {
    uint32_t signs;
    asm("prmt.b32 %0, %1, %2, %3;"
        : "=r"(signs)
        : "r"(__float_as_uint(first)), "r"(__float_as_uint(second)), "n"(kPicks));
    return signs;
}

__device__ __forceinline__ Bytes bytes_of(const Differences &s) {
    Bytes bytes;
#pragma unroll
    for (int i = 0; i < kInLane; i += 4)
        bytes[i / 4] = (spread_signs<0xfb>(s[i], s[i + 1]) & 0x0101) |
                       (spread_signs<0xfb00>(s[i + 2], s[i + 3]) & 0x01010000);
    return bytes;
}

// The first pixel is the lowest.
__device__ __forceinline__ uint32_t bits_of(const Bytes &bytes) {
    const auto eight = [&](int i) {
        return __dp4a(bytes[i], 0x08040201U, __dp4a(bytes[i + 1], 0x80402010U, 0U));
    };
    return eight(0) | eight(2) << 8;
}

__device__ __forceinline__ uint4 spread_bits(uint32_t bits) {
    Pack<uint32_t, 4> words;
#pragma unroll
    for (int i = 0; i < 4; i++)
        words[i] = (bits >> 4 * i & 15) * 0x00204081 & 0x01010101;
    return bit_cast<uint4>(words);
}

// `length` pixels from `to` on, wherever that lies.
template <int kLanes>
__device__ __forceinline__ void write_bytes(uint8_t *to, int length, uint32_t bits) {
    const int lane = threadIdx.x % kLanes, head = min(-phase_of(to) & (kPackBytes - 1), length);
    const int packs = unsigned(length - head) / kPackBytes;
    // Half of the 32 turns are for the bytes before the first pack, and half for those after the
    // last.
#pragma unroll
    for (int first = 0; first < 2 * kPackBytes; first += kLanes) {
        const int turn = first + lane;
        const bool is_early = turn < kPackBytes;
        const unsigned pixel = is_early ? turn : head + (packs - 1) * kPackBytes + turn;
        const uint32_t holder = __shfl_sync(~0U, bits, pixel / kInLane, kLanes);
        if (int(pixel) < (is_early ? head : length))
            to[pixel] = holder >> pixel % kInLane & 1;
    }
    bits = (bits | __shfl_down_sync(~0U, bits, 1, kLanes) << kInLane) >> head;
    if (lane < packs)
        store_streaming(reinterpret_cast<uint4 *>(to + head) + lane, spread_bits(bits));
}

template <int kLanes>
__device__ __forceinline__ void write_bits(uint8_t *to, int length, uint32_t bits) {
    const int lane = threadIdx.x % kLanes;
#pragma unroll
    for (int i = 0; i < 2; i++)
        if (lane * kInLane + 8 * i < length)
            to[2 * lane + i] = uint8_t(__brev(bits) >> (24 - 8 * i));
}

// Counts negative numbers by adding their signs in pairs, each as 16 ones.
struct SignCount {
    uint32_t sum = 0;

    __device__ __forceinline__ void add(const Differences &s, float shift) {
#pragma unroll
        for (int i = 0; i < kInLane; i += 2)
            sum += spread_signs<0xffbb>(s[i] + shift, s[i + 1] + shift);
    }

    __device__ int total() const {
        const uint32_t low = -sum & 0xffff;
        return low + ((low * 0xffff - sum) >> 16);
    }
};

// A lane's pixels over up to 255 rows.
struct LaneStats {
    Bytes in_column = {}; // how many are set
    SignCount above_high, above_low;
    int top = INT32_MAX, bottom = 0;

    __device__ __forceinline__ void add(int y, const Bytes &bytes, const Differences &s,
                                        float margin) {
#pragma unroll
        for (int i = 0; i < kInLane / 4; i++)
            in_column[i] += bytes[i];
        above_high.add(s, margin);
        above_low.add(s, -margin);
        if (bytes[0] | bytes[1] | bytes[2] | bytes[3]) {
            top = min(top, y);
            bottom = y;
        }
    }

    // For a whole warp, whose pieces start in column `left`. Integer atomics give the same result
    // in any order.
    template <int kLanes>
    __device__ void add_to(int left, mask_stats *stats) const {
        const int lane = threadIdx.x % kLanes, first = left + lane * kInLane;
        int counts[3] = {0, above_high.total(), above_low.total()};
        Bytes is_used;
#pragma unroll
        for (int i = 0; i < kInLane / 4; i++) {
            counts[0] = __dp4a(in_column[i], 0x01010101U, unsigned(counts[0]));
            is_used[i] = __vsetne4(in_column[i], 0);
        }
        const uint32_t columns = bits_of(is_used);
        const int box[4] = {columns ? mask_mirrored(first + __ffs(columns) - 1) : 0,
                            mask_mirrored(top), columns ? first + 31 - __clz(columns) : 0, bottom};
        int count = 0, extreme = 0;
#pragma unroll
        for (int i = 0; i < 4; i++) {
            const int sum = i < 3 ? sum_in_warp<kLanes>(counts[i]) : 0,
                      most = max_in_warp<kLanes>(box[i]);
            count = lane == i ? sum : count;
            extreme = lane == i ? most : extreme;
        }
        if (count)
            atomicAdd(&stats->counts[lane], count);
        if (extreme)
            atomicMax(&stats->box[lane], extreme);
    }
};

// For a whole block, which adds its warps' partials for `count` masks. All masks' statistics lie in
// a few lines of L2, which take only about one atomic a cycle.
__device__ __forceinline__ void add_stats(mask_stats *to, const mask_stats *partials, int count) {
    const int mask = threadIdx.x / 4, i = threadIdx.x % 4;
    __syncthreads();
    if (mask >= count)
        return;
    if (i < 3 && partials[mask].counts[i])
        atomicAdd(&to[mask].counts[i], partials[mask].counts[i]);
    if (partials[mask].box[i])
        atomicMax(&to[mask].box[i], partials[mask].box[i]);
}

} // namespace vo
