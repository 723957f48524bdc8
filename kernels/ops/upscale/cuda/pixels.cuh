// Which pixels and channels a lane holds. A product's rows and columns may be in any order, so they
// are in the one that makes each lane's accesses wide, and the weights are packed to match.
#pragma once

#include "kernels/cuda/kept.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/gemm/multiply.cuh"

#include <type_traits>

namespace vo {

constexpr int kTilePixels = 4 * kWarpRows;

// The four lanes of a group take turns with runs of channels. This is the channel in a lane's slot.
__host__ __device__ constexpr int channel_in(int run, int place, int slot) {
    return slot / run * 4 * run + place * run + slot % run;
}

// Keeps the compiler from moving what follows from a number out of the loops, where it would hold
// registers that the sums need.
__device__ __forceinline__ int afresh(int number) {
    asm volatile("" : "+r"(number));
    return number;
}

__device__ __forceinline__ int thread_index() {
    return afresh(threadIdx.x) & (kMaxThreads - 1);
}

__device__ __forceinline__ int lane_place() {
    return thread_index() % 4;
}

__device__ __forceinline__ int lane_group() {
    return thread_index() % kWarp / 4;
}

// In a uniform register.
__device__ __forceinline__ int warp_index() {
    return kept(threadIdx.x / kWarp);
}

// The input's pixels, numbered through all images.
struct Pixels {
    ExactDivisor<int> pitch; // from one image to the next: `plane`, or up to a whole tile more
    ExactDivisor<int> width;
    int images, plane;
};

// The bytes from line to line: pixels in NHWC, and planes in NCHW. Only the widest pitch of floats
// needs over 32 bits, and only the kernels that take ragged channels take pitches.
template <typename T, bool kChannelsLast, bool kRagged>
using Stride =
    std::conditional_t<(kChannelsLast && kRagged && VO_MAX_PITCH * sizeof(T) > UINT32_MAX),
                       uint64_t, uint32_t>;

// Where a pixel's outputs in a planar row are under 16 bytes, a lane has two neighbours, so that it
// can store both at once. Otherwise they are 8 apart, which leaves no gaps in the warp's stores.
template <typename T, bool kPlanarOutput, int kScale>
constexpr bool kPairs = (kPlanarOutput && kScale * sizeof(T) < 16);

template <bool kPaired>
__device__ __forceinline__ int pixel_in_warp(int group, int row) {
    return kPaired ? 2 * group + row : group + 8 * row;
}

// A lane's two pixels. One that does not exist stands on one that does, so it can be read.
struct Spot {
    int image[2];
    int corner[2]; // in an image that is enlarged s times, the pixel starts at s * (s * corner + x)
    int x[2];
    bool exists[2];

    template <bool kPaired>
    __device__ static Spot of(const Pixels &pixels, int first) {
        Spot spot;
#pragma unroll
        for (int row = 0; row < 2; row++) {
            const Division<int> at =
                divide(first + pixel_in_warp<kPaired>(lane_group(), row), pixels.pitch);
            spot.exists[row] = at.quotient < pixels.images && at.remainder < pixels.plane;
            spot.image[row] = min(at.quotient, pixels.images - 1);
            const int offset = min(at.remainder, pixels.plane - 1);
            spot.x[row] = divide(offset, pixels.width).remainder;
            spot.corner[row] = offset - spot.x[row];
        }
        return spot;
    }

    // With one of the pixels as the first.
    __device__ Spot only(bool second) const {
        const auto pick = [=](const auto &pair) { return second ? pair[1] : pair[0]; };
        return {{pick(image)}, {pick(corner)}, {pick(x)}, {pick(exists)}};
    }
};

} // namespace vo
