// How a warp's 16 pixels come from memory into tensor-core operands, and how the pixels that they
// turn into go back. Nothing passes through shared memory: a product's depth and columns may be in
// any order, so the weights are packed in the one that makes each lane's accesses wide.
#pragma once

#include "kernels/common/launch.cuh"
#include "kernels/common/mma.cuh"

namespace vo {

// The four lanes of a group take turns with runs of channels. This is the channel in a lane's slot.
template <int kRun>
__host__ __device__ constexpr int channel_in(int place, int slot) {
    return slot / kRun * 4 * kRun + place * kRun + slot % kRun;
}

// Keeps the compiler from moving what follows from a number out of the loops, where it would hold
// registers that the sums need.
__device__ __forceinline__ int afresh(int number) {
    asm volatile("" : "+r"(number));
    return number;
}

__device__ __forceinline__ int lane_place() {
    return threadIdx.x % 4;
}

__device__ __forceinline__ int lane_group() {
    return threadIdx.x % kWarp / 4;
}

// The input's pixels, numbered through all images.
struct Pixels {
    ExactDivisor<int> pitch; // from one image to the next: `plane`, or more to leave a gap
    ExactDivisor<int> width;
    int images, plane;
    bool paired; // a lane's two pixels are neighbours in one image, and not 8 apart
};

// A lane's two pixels. One that does not exist stands on one that does, so it can be read.
struct Spot {
    int image[2], offset[2];
    bool exists[2];

    __device__ Spot(const Pixels &pixels, int warp_tile) {
#pragma unroll
        for (int row = 0; row < 2; row++) {
            const int own = pixels.paired ? 2 * lane_group() + row : lane_group() + 8 * row;
            const Division<int> at = divide(warp_tile * kWarpRows + own, pixels.pitch);
            exists[row] = at.quotient < pixels.images && at.remainder < pixels.plane;
            image[row] = min(at.quotient, pixels.images - 1);
            offset[row] = exists[row] ? at.remainder : 0;
        }
    }
};

// The hint fetches the whole line, of which other lanes and warps want the rest.
template <typename Word>
__device__ __forceinline__ Word load_input(const void *at) {
    Word w;
    if constexpr (sizeof w == 16)
        asm volatile("ld.global.L2::128B.v4.b32 {%0, %1, %2, %3}, [%4];"
                     : "=r"(w.x), "=r"(w.y), "=r"(w.z), "=r"(w.w)
                     : "l"(at));
    else if constexpr (sizeof w == 8)
        asm volatile("ld.global.L2::128B.v2.b32 {%0, %1}, [%2];" : "=r"(w.x), "=r"(w.y) : "l"(at));
    else if constexpr (sizeof w == 4)
        asm volatile("ld.global.L2::128B.b32 %0, [%1];" : "=r"(w) : "l"(at));
    else
        asm volatile("ld.global.L2::128B.b16 %0, [%1];" : "=h"(w) : "l"(at));
    return w;
}

struct Input {
    const void *data;
    int channels;
    bool is_wide; // whole packs of channels can be loaded in NHWC, or pairs of pixels in NCHW
};

// Reads kWords for each of a lane's pixels at a time. With kRagged, the channels may end there.
template <typename T, bool kChannelsLast, int kWords, bool kRagged>
class Reader {
  public:
    __device__ Reader(const Input &input, int plane) : input_(input), plane_(plane) {}

    __device__ void seek(const Spot &spot) {
#pragma unroll
        for (int row = 0; row < 2; row++)
            at_[row] = static_cast<const T *>(input_.data) +
                       int64_t(spot.image[row]) * plane_ * input_.channels +
                       int64_t(spot.offset[row]) * (kChannelsLast ? input_.channels : 1) +
                       distance(channel_in<kRun>(lane_place(), 0));
    }

    // Starts the loads, which `take` waits for.
    __device__ void ask(int first_channel) {
        plane_ = afresh(plane_);
        const int left = input_.channels - first_channel - channel_in<kRun>(lane_place(), 0);
        const T *const at[] = {opaque(at_[0] + distance(first_channel)),
                               at_[1] + distance(first_channel)};
        const auto load = [&](auto word, int row, int slot) {
            const int channel = channel_in<kRun>(0, slot);
            return !kRagged || channel < left
                       ? load_input<decltype(word)>(at[row] + distance(channel))
                       : word;
        };
        auto &words = loaded_.words;
        if (!input_.is_wide) {
#pragma unroll
            for (int i = 0; i < 2 * kWords; i++) {
                const int word = i / 2, which = i % 2;
                if constexpr (sizeof(T) == 4)
                    words[which][word] = load(0U, which, word);
                else if constexpr (kChannelsLast)
                    words[which][word] = join(load(uint16_t(), which, 2 * word),
                                              load(uint16_t(), which, 2 * word + 1));
                else
                    words[which][word] = join(load(uint16_t(), 0, i), load(uint16_t(), 1, i));
            }
        } else if constexpr (kChannelsLast) {
#pragma unroll
            for (int i = 0; i < kWords / 2; i++) {
                const uint4 pack = load(uint4(), i % 2, i / 2 * kRun);
                uint32_t *to = &words[i % 2][i / 2 * 4];
                to[0] = pack.x, to[1] = pack.y, to[2] = pack.z, to[3] = pack.w;
            }
        } else if constexpr (sizeof(T) == 4) {
#pragma unroll
            for (int word = 0; word < kWords; word++) {
                const uint2 pair = load(uint2(), 0, word);
                words[0][word] = pair.x, words[1][word] = pair.y;
            }
        } else {
#pragma unroll
            for (int slot = 0; slot < 2 * kWords; slot++)
                words[slot % 2][slot / 2] = load(0U, 0, slot);
        }
    }

    __device__ Rows<kWords> take() const {
        // In NCHW, a word was loaded as two pixels of a channel, and must hold two channels of one.
        Rows<kWords> rows = loaded_;
        if constexpr (!kChannelsLast && sizeof(T) == 2) {
#pragma unroll
            for (int i = 0; i < 2 * kWords; i++)
                rows.words[i % 2][i / 2] = __byte_perm(
                    loaded_.words[0][i / 2], loaded_.words[1][i / 2], i % 2 ? 0x7632 : 0x5410);
        }
        return rows;
    }

    // Has L2 fetch the channels from kFirst to kEnd.
    template <int kFirst, int kEnd>
    __device__ void prefetch() const {
        const int own = channel_in<kRun>(lane_place(), 0), lane = threadIdx.x % kWarp;
        constexpr int kEach = kChannelsLast ? 128 / sizeof(T) : 1,
                      kAskers = kChannelsLast ? 8 : kWarp;
        const int turn = kChannelsLast ? lane_place() * 2 : lane;
#pragma unroll
        for (int first = kFirst; first < kEnd; first += kAskers * kEach)
#pragma unroll
            for (int i = 0; i < (kChannelsLast ? 4 : 1); i++)
                if (const int channel = first + (turn + i / 2) * kEach; channel < kEnd)
                    asm volatile(
                        "prefetch.global.L2 [%0];" ::"l"(at_[i % 2] + distance(channel - own)));
    }

  private:
    static constexpr int kRun = kVector<T>;

    __device__ int64_t distance(int channels) const {
        return kChannelsLast ? channels : int64_t(channels) * plane_;
    }

    __device__ static uint32_t join(uint16_t low, uint16_t high) {
        return low | uint32_t(high) << 16;
    }

    const Input &input_;
    int plane_;
    const T *at_[2];
    Rows<kWords> loaded_;
};

enum class Access : char {
    kElements,
    kRuns,      // each run of a Patch at once
    kPairedRuns // and both pixels' together, as they lie side by side
};

// An image with kScale times the input's rows and columns.
struct Enlarged {
    void *data;
    int64_t pitch; // between images
    int channels;
    Access access;
};

// A lane's share of one row of such an image: kScale columns for each of its two pixels, in kSlots
// channels. Its runs, which are contiguous in memory, are kRun channels in NHWC and the columns in
// NCHW.
template <typename T, bool kChannelsLast, int kScale, int kSlots, int kRun = kVector<T>>
class Patch {
  public:
    __device__ Patch(const Enlarged &image, const Pixels &pixels, const Spot &spot, int row_below,
                     int first_channel = 0)
        : image_(image), spot_(spot), plane_(afresh(pixels.plane) * kScale * kScale) {
        const int channel = first_channel + channel_in<kRun>(afresh(lane_place()), 0);
        left_ = image.channels - channel;
#pragma unroll
        for (int row = 0; row < 2; row++) {
            const Division<int> at = divide(afresh(spot.offset[row]), pixels.width);
            const int offset =
                ((at.quotient * kScale + row_below) * pixels.width.value + at.remainder) * kScale;
            at_[row] = static_cast<T *>(image.data) + afresh(spot.image[row]) * image.pitch +
                       distance(offset, channel);
        }
    }

    // These two take value(pixel, column, slot), a reference to a float.
    template <typename Value>
    __device__ void store(Value value) const {
        if (image_.access == Access::kElements) {
            for_each_run([&](int row, int x, int slot, T *at) {
#pragma unroll
                for (int k = 0; k < kLength; k++)
                    if (spot_.exists[row] && has(slot + k * kChannelsLast))
                        at[k] = T(in_run(value, row, x, slot, k));
            });
        } else if (kCanPair && image_.access == Access::kPairedRuns) {
            for_each_run([&](int row, int x, int slot, T *at) {
                if (row == 0 && spot_.exists[0] && has(slot))
                    store_run<kCanPair ? 2 * kLength : kLength>(at, [&](int k) {
                        return in_run(value, k / kLength, x, slot, k % kLength);
                    });
            });
        } else {
            for_each_run([&](int row, int x, int slot, T *at) {
                if (spot_.exists[row] && has(slot))
                    store_run<kLength>(at, [&](int k) { return in_run(value, row, x, slot, k); });
            });
        }
    }

    // The image must have all the channels.
    template <typename Value>
    __device__ void add_to(Value value, float weight) const {
        const auto add = [&](auto load_run) {
            for_each_run([&](int row, int x, int slot, const T *at) {
                const Run run = load_run(at);
#pragma unroll
                for (int k = 0; k < kLength; k++) {
                    float &sum = in_run(value, row, x, slot, k);
                    sum = fmaf(float_in<T>(run, k), weight, sum);
                }
            });
        };
        if (image_.access == Access::kElements)
            add([](const T *at) { return load_elements<Run>(at); });
        else
            add([](const T *at) { return load(reinterpret_cast<const Run *>(at)); });
    }

  private:
    static constexpr int kLength = kChannelsLast ? kRun : kScale;
    using Run = Pack<uint32_t, kLength * sizeof(T) / 4>;
    static constexpr bool kCanPair = !kChannelsLast && sizeof(Run) < 16;

    __device__ int64_t distance(int pixels, int channels) const {
        return kChannelsLast ? int64_t(pixels) * image_.channels + channels
                             : int64_t(channels) * plane_ + pixels;
    }

    __device__ bool has(int slot) const {
        return channel_in<kRun>(0, slot) < left_;
    }

    template <typename Value>
    __device__ static float &in_run(Value value, int row, int x, int slot, int k) {
        return kChannelsLast ? value(row, x, slot + k) : value(row, k, slot);
    }

    template <typename Visit>
    __device__ void for_each_run(Visit visit) const {
        constexpr int kColumns = kChannelsLast ? kScale : 1, kStride = kChannelsLast ? kRun : 1;
#pragma unroll
        for (int row = 0; row < 2; row++)
#pragma unroll
            for (int x = 0; x < kColumns; x++)
#pragma unroll
                for (int slot = 0; slot < kSlots; slot += kStride)
                    visit(row, x, slot, at_[row] + distance(x, channel_in<kRun>(0, slot)));
    }

    template <int kCount, typename Source>
    __device__ static void store_run(T *at, Source source) {
        Pack<uint32_t, kCount * sizeof(T) / 4> words;
#pragma unroll
        for (int i = 0; i < int(sizeof words / 4); i++)
            words[i] = word_of<T>(source, i);
        store_streaming(reinterpret_cast<decltype(words) *>(at), words);
    }

    const Enlarged &image_;
    const Spot &spot_;
    T *at_[2];
    int plane_, left_;
};

} // namespace vo
