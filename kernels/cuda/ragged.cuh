// Wide accesses to data that starts and ends anywhere. Stores are aligned packs, with the few
// elements at either end done one by one. Loads can start at any byte.
#pragma once

#include "kernels/cuda/pack.cuh"

namespace vo {

constexpr int kPackBytes = 16;
constexpr int kLinePacks = 8; // in a cache line, and in a row of shared memory's banks

VO_INLINE int packs_for(int64_t bytes) {
    return int(uint64_t(bytes + kPackBytes - 1) / kPackBytes);
}

// How far an address lies past the start of its pack.
VO_INLINE int phase_of(const void *address) {
    return int(reinterpret_cast<uintptr_t>(address) % kPackBytes);
}

// Adjacent elements, as whole aligned packs between a head and a tail. Those two are the edges.
template <typename T>
struct Span {
    int head, edges;
    int64_t packs;

    __host__ __device__ Span(const T *data, int64_t count)
        : head(int(vo_min(count, (kPackBytes - phase_of(data)) % kPackBytes / sizeof(T)))),
          edges(head + int(uint64_t(count - head) % kVector<T>)),
          packs(uint64_t(count - head) / kVector<T>) {}

    // These give an element's position in the span.
    __device__ int64_t pack(int64_t index) const { return head + index * kVector<T>; }
    __device__ int64_t edge(int index) const {
        return index < head ? index : packs * kVector<T> + index;
    }
};

// Stores the elements of a pack from `first` to before `end`.
template <typename T>
__device__ __forceinline__ void store_part(T *address, uint4 bits, int first, int end) {
    const auto elements = bit_cast<Pack<T, kVector<T>>>(bits);
#pragma unroll
    for (int i = 0; i < kVector<T>; i++)
        if (i >= first && i < end)
            address[i] = elements[i];
}

// A tensor's bytes. A wide load may take more than its thread needs, but nothing outside these.
struct Bounds {
    const char *begin, *end;

    Bounds() = default;
    __host__ __device__ Bounds(const void *data, int64_t bytes)
        : begin(static_cast<const char *>(data)), end(begin + bytes) {}
};

// The 16 bytes from `phase` on in two adjacent packs.
__device__ __forceinline__ uint4 realign(uint4 low, uint4 high, int phase) {
    uint32_t words[8] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
#pragma unroll
    for (int i = 0; i < 6; i++)
        words[i] = phase & 8 ? words[i + 2] : words[i];
#pragma unroll
    for (int i = 0; i < 5; i++)
        words[i] = phase & 4 ? words[i + 1] : words[i];
#pragma unroll
    for (int i = 0; i < 4; i++)
        words[i] = __funnelshift_r(words[i], words[i + 1], 8 * phase);
    return {words[0], words[1], words[2], words[3]};
}

// Bytes outside the bounds read as zeros.
__device__ __noinline__ inline uint4 load_clipped(const char *address, Bounds bounds) {
    uint4 bits = {};
#pragma unroll 4
    for (int i = 0; i < kPackBytes; i++) {
        const bool inside = address + i >= bounds.begin && address + i < bounds.end;
        bits = realign(bits, {inside ? uint8_t(address[i]) : 0U}, 1);
    }
    return bits;
}

// A load of 16 bytes at any address, as the two packs that they lie in; L1 serves the neighbour's
// load of the second. Making it starts the load and `bits` waits, so several can be in flight.
// With kAligned, the bytes must be one pack inside the bounds. With kStreams, caches drop it first.
template <bool kAligned = false, bool kStreams = false>
struct Window {
    const char *address;
    uint4 low, high;
    bool clipped;

    Window() = default;
    __device__ __forceinline__ Window(const void *start, Bounds bounds)
        : address(static_cast<const char *>(start)) {
        const int phase = kAligned ? 0 : phase_of(address);
        const char *first = address - phase;
        clipped = !kAligned && (first < bounds.begin || first + 2 * kPackBytes > bounds.end);
        const uint4 *packs = reinterpret_cast<const uint4 *>(first);
        low = clipped ? uint4() : kStreams ? __ldcs(packs) : packs[0];
        high = clipped || !phase ? uint4() : packs[1];
    }

    __device__ __forceinline__ uint4 bits(Bounds bounds) const {
        if (kAligned)
            return low;
        return clipped ? load_clipped(address, bounds) : realign(low, high, phase_of(address));
    }
};

// Calls use(index, bits) for index = first, first + step, ... below `end`, with the 16 bytes at
// `base + index * pitch`. kBatch loads are in flight at once; those past the end repeat the first.
template <bool kAligned, int kBatch, bool kStreams = false, typename T, typename Use>
__device__ __forceinline__ void for_each_pack(const T *base, int64_t pitch, int first, int end,
                                              int step, Bounds bounds, Use use) {
    for (; first < end; first += kBatch * step) {
        Window<kAligned, kStreams> windows[kBatch];
#pragma unroll
        for (int i = 0; i < kBatch; i++)
            windows[i] = {
                base + unsigned(first + i * step < end ? first + i * step : first) * pitch, bounds};
#pragma unroll
        for (int i = 0; i < kBatch; i++)
            if (first + i * step < end)
                use(first + i * step, windows[i].bits(bounds));
    }
}

} // namespace vo
