// How a warpgroup's tile of pixels gets from memory into tensor-core operands: in chunks of
// channels, through two stages in shared memory that asynchronous copies keep filled. A stage holds
// lines as they lie in memory, pixels in NHWC and channels in NCHW, with their packs swizzled.
#pragma once

#include "kernels/cuda/ptx/cp_async.cuh"
#include "kernels/cuda/ptx/warps.cuh"
#include "kernels/ops/upscale/cuda/pixels.cuh"

namespace vo {

constexpr int kStages = 2;

template <int kSteps>
constexpr int kStageBytes = kTilePixels *kSteps *kStepWords * 4;

struct Input {
    const void *data;
    int channels;
    int pitch; // between pixels, in NHWC
    int grain; // the bytes that can be copied at once: 16, 4 or 2
};

// With kRagged, the channels may end within a chunk.
template <typename T, bool kChannelsLast, bool kPaired, int kSteps, bool kRagged>
class Stages {
  public:
    static constexpr int kChannels = kSteps * kStepWords * 4 / sizeof(T);

    __device__ Stages(const Input &input, const Pixels &pixels, uint32_t memory, int warp)
        : input_(input), pixels_(pixels), warp_(warp),
          memory_(memory + warp / 4 * kStages * kStageBytes<kSteps>) {}

    // For the whole warpgroup, as are the rest. A tile that does not exist gives zeros.
    __device__ void ask(int stage, int first_pixel, int first_channel) const {
        if (input_.grain == 16)
            copy<16>(stage, first_pixel, first_channel);
        else if (sizeof(T) == 4 || input_.grain == 4)
            copy<4>(stage, first_pixel, first_channel);
        else
            copy<sizeof(T)>(stage, first_pixel, first_channel);
        cp_async_commit_group();
    }

    // Has L2 fetch a chunk. Each thread touches 128 bytes of one line.
    __device__ void prefetch(int first_pixel, int first_channel) const {
        constexpr int kAcross = kLineBytes / 128;
        const int line = thread_index() % kWarpgroup / kAcross;
        const int place = thread_index() % kAcross * 128 / sizeof(T);
        const int channel = first_channel + (kChannelsLast ? place : line);
        const Source from = source(first_pixel + (kChannelsLast ? line : place));
        if (line < kLines && from.left > 0 && channel < input_.channels)
            prefetch_to_l2(from.at + channel * channel_stride());
    }

    // Waits for the older of the two stages.
    __device__ Operand<kSteps> take(int stage) const {
        cp_async_wait_group<kStages - 1>();
        meet();
        Operand<kSteps> rows;
#pragma unroll
        for (int step = 0; step < kSteps; step++)
            rows.steps[step] =
                kChannelsLast ? read_pixels(stage, step) : read_channels(stage, step);
        return rows;
    }

    // Needed between taking a stage and asking for it again.
    __device__ void meet() const {
        bar_sync(1 + warp_ / 4, kWarpgroup);
    }

  private:
    static constexpr int kLines = kChannelsLast ? kTilePixels : kChannels;
    static constexpr int kLineBytes = kStageBytes<kSteps> / kLines;

    struct Source {
        const T *at;
        int left; // pixels that exist from there on
    };

    // In NHWC, images without a gap are as one.
    __device__ Source source(int pixel) const {
        const auto [image, offset] = divide(pixel, pixels_.pitch);
        const int plane = pixels_.plane, after = pixels_.images - image;
        const int left =
            after <= 0
                ? 0
                : (kChannelsLast && plane == pixels_.pitch.value ? after * plane : plane) - offset;
        const int64_t start = kChannelsLast ? int64_t(image * plane + offset) * input_.pitch
                                            : int64_t(image * plane) * input_.channels + offset;
        return {static_cast<const T *>(input_.data) + start, left};
    }

    __device__ int64_t channel_stride() const {
        return kChannelsLast ? 1 : pixels_.plane;
    }

    // The lines that one access reads have the same bytes in different banks.
    __device__ uint32_t address(int stage, int line, int byte) const {
        const int key = kChannelsLast || sizeof(T) == 2 ? line % 8 : line % 4 * 2;
        return memory_ + stage * kStageBytes<kSteps> + line * kLineBytes + (byte ^ key * 16);
    }

    // A thread keeps its place within the lines.
    template <int kGrain>
    __device__ void copy(int stage, int first_pixel, int first_channel) const {
        constexpr int kAcross = kLineBytes / kGrain, kDown = kWarpgroup / kAcross;
        const int byte = thread_index() % kAcross * kGrain,
                  own = thread_index() % kWarpgroup / kAcross;
        const int place = byte / sizeof(T), channel = first_channel + (kChannelsLast ? place : own);
        const auto pixel_in = [](int line) {
            return line / 16 * 16 + pixel_in_warp<kPaired>(line % 8, line / 8 % 2);
        };
        const Source from = source(first_pixel + (kChannelsLast ? pixel_in(own) : place));
        const char *start =
            opaque(reinterpret_cast<const char *>(from.at + channel * channel_stride()));
        const Stride<T, kChannelsLast, kRagged> stride =
            uint32_t(kChannelsLast ? input_.pitch : pixels_.plane) * sizeof(T);
#pragma unroll(kGrain == 16 ? kLines / kDown : kGrain == 2 ? 32 : 8)
        for (int line = 0; line < kLines; line += kDown) {
            const uint32_t step = kChannelsLast ? pixel_in(line) : line;
            const bool exists =
                int(kChannelsLast ? step : 0) < from.left &&
                (!kRagged || int(kChannelsLast ? 0 : step) < input_.channels - channel);
            const uint32_t to = kDown % 8 ? address(stage, own + line, byte)
                                          : address(stage, own, byte) + line * kLineBytes;
            copy_one<kGrain>(to, start + uint64_t(step) * stride, exists);
        }
    }

    template <int kGrain>
    __device__ static void copy_one(uint32_t to, const char *from, bool exists) {
        if constexpr (kGrain == 2)
            *in_shared<uint16_t>(to) = exists ? __ldg(reinterpret_cast<const uint16_t *>(from)) : 0;
        else
            cp_async<kGrain>(to, from, exists);
    }

    __device__ Fragment read_pixels(int stage, int step) const {
        const int lane = threadIdx.x % kWarp;
        return ldmatrix(
            address(stage, warp_ % 4 * kWarpRows + lane % 16, lane / 16 * 16 + step % 4 * 32) +
            step / 4 * 128);
    }

    __device__ Fragment read_channels(int stage, int step) const {
        constexpr int kPerWord = 4 / sizeof(T);
        const int group = threadIdx.x % kWarp / 4, place = threadIdx.x % 4;
        Fragment words;
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const auto read = [&](auto word, int channel, int row) {
                const int pixel = warp_ % 4 * kWarpRows + pixel_in_warp<kPaired>(group, row);
                const uint32_t at = address(stage, place * kPerWord + channel, pixel * sizeof(T)) +
                                    (2 * step + half) * 4 * kPerWord * kLineBytes;
                return *in_shared<const decltype(word)>(at);
            };
            uint2 rows;
            if constexpr (sizeof(T) == 2) {
                const uint32_t even = read(0U, 0, 0), odd = read(0U, 1, 0);
                rows = {__byte_perm(even, odd, 0x5410), __byte_perm(even, odd, 0x7632)};
            } else {
                rows = kPaired ? read(uint2(), 0, 0) : uint2{read(0U, 0, 0), read(0U, 0, 1)};
            }
            words[2 * half] = rows.x, words[2 * half + 1] = rows.y;
        }
        return words;
    }

    const Input &input_;
    const Pixels &pixels_;
    int warp_;
    uint32_t memory_;
};

} // namespace vo
