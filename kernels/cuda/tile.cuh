// Moves rows between global memory, where they start and end anywhere, and a block's shared memory.
// A row keeps its phase there, so the copies are aligned packs on both sides.
#pragma once

#include "kernels/cuda/ptx/cp_async.cuh"
#include "kernels/cuda/ragged.cuh"

namespace vo {

// A block's threads, whose number is a power of two, shared among rows.
struct Teams {
    int lanes, lane;
    int count, own;

    __device__ Teams(int rows, int fewest_lanes) {
        const int shift = max(__clz(rows - 1) - __clz(blockDim.x - 1), __ffs(fewest_lanes) - 1);
        lanes = 1 << shift;
        lane = threadIdx.x & (lanes - 1);
        count = blockDim.x >> shift;
        own = threadIdx.x >> shift;
    }
};

__device__ __noinline__ inline void fetch_packs_anywhere(uint4 *to, int stride, const char *from,
                                                         int64_t step, int count, Bounds bounds) {
#pragma unroll 1
    for (; count > 0; count--, to += stride, from += step) {
        if (phase_of(from) || from < bounds.begin || from + kPackBytes > bounds.end)
            *to = Window(from, bounds).bits(bounds);
        else
            cp_async_word(to, reinterpret_cast<const uint4 *>(from));
    }
}

// Starts copying packs to shared memory: the `count` at `from`, `from + step`, ... go to `to`,
// `to + stride`, ... With kAnywhere, they may be out of phase or overhang the bounds.
template <bool kAnywhere>
__device__ __forceinline__ void fetch_packs(uint4 *to, int stride, const char *from, int64_t step,
                                            int count, Bounds bounds) {
    if (kAnywhere && (phase_of(from) || from < bounds.begin ||
                      from + (count - 1) * step + kPackBytes > bounds.end))
        return fetch_packs_anywhere(to, stride, from, step, count, bounds);
#pragma unroll 2
    for (; count > 0; count--, to += stride, from += step)
        cp_async_word(to, reinterpret_cast<const uint4 *>(from));
}

// Until this thread's own packs have arrived.
__device__ __forceinline__ void await_packs() {
    cp_async_commit_group();
    cp_async_wait_group<0>();
}

__device__ __forceinline__ void await_tile() {
    await_packs();
    __syncthreads();
}

// The packs that a row of a tile needs at any phase, and that the next row stays clear of.
VO_INLINE int row_room(int64_t bytes) {
    return packs_for(bytes) + 2;
}

template <typename T>
class Tile {
  public:
    // `memory` holds `room` packs for each row. `length` and `pitch` are in elements.
    __device__ Tile(uint4 *memory, int room, const T *global, int64_t pitch, int rows, int length)
        : start_(reinterpret_cast<char *>(memory) + phase_of(global)),
          global_(const_cast<T *>(global)), pitch_(pitch),
          shared_pitch_((room - 1) * kPackBytes + int(pitch * sizeof(T) % kPackBytes)), rows_(rows),
          length_(length) {}

    // One row.
    __device__ Tile(uint4 *memory, const T *global, int length)
        : Tile(memory, 1, global, 0, 1, length) {}

    __device__ T *row(int index) const {
        return reinterpret_cast<T *>(start_ + index * shared_pitch_);
    }

    // For a whole block; the tile is ready after await_tile.
    __device__ __forceinline__ void fetch(Bounds bounds) const {
        const Teams teams(rows_, kLinePacks);
        for (int index = teams.own; index < rows_; index += teams.count) {
            const char *from = reinterpret_cast<const char *>(global_ + index * pitch_);
            const int phase = phase_of(from), packs = packs_for(phase + length_ * int(sizeof(T)));
            uint4 *to = reinterpret_cast<uint4 *>(reinterpret_cast<char *>(row(index)) - phase);
            fetch_packs<true>(to + teams.lane, teams.lanes, from - phase + teams.lane * kPackBytes,
                              teams.lanes * kPackBytes,
                              (packs - teams.lane + teams.lanes - 1) >> (__ffs(teams.lanes) - 1),
                              bounds);
        }
    }

    // For a whole block; first waits for its writes to the tile.
    __device__ __forceinline__ void store() const {
        const Teams teams(rows_, kLinePacks);
        __syncthreads();
        for (int index = teams.own; index < rows_; index += teams.count) {
            T *to = global_ + index * pitch_;
            const Span span(to, length_);
#pragma unroll 2
            for (int pack = teams.lane; pack < int(span.packs); pack += teams.lanes)
                reinterpret_cast<uint4 *>(to + span.head)[pack] =
                    reinterpret_cast<const uint4 *>(row(index) + span.head)[pack];
#pragma unroll 1
            for (int edge = teams.lane; edge < span.edges; edge += teams.lanes)
                to[int(span.edge(edge))] = row(index)[int(span.edge(edge))];
        }
    }

  private:
    char *start_;
    T *global_;
    int64_t pitch_;
    int shared_pitch_; // in bytes
    int rows_, length_;
};

} // namespace vo
