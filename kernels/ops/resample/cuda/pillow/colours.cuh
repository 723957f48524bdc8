// Brings some rows of a frame, in any format and at any address, into shared memory as a plane of
// lines for each colour. A thread takes quads: four adjacent pixels, and so a word of each colour.
#pragma once

#include "kernels/cuda/ragged.cuh"
#include "kernels/ops/resample/cuda/pillow/bands.cuh"

namespace vo::pillow {

using Colours = Pack<uint32_t, FRAME_CHANNELS + 1>;

// Whole words of a row. At an odd address, they come from the aligned words that they lie in.
template <int kWords, bool kIsAligned>
struct Words {
    uint32_t words[kWords + !kIsAligned], shift;

    __device__ __forceinline__ void fetch(const uint8_t *from) {
        const int phase = kIsAligned ? 0 : reinterpret_cast<uintptr_t>(from) % 4;
        shift = 8 * phase;
#pragma unroll
        for (int i = 0; i < VO_COUNT(words); i++)
            words[i] = i < kWords || phase
                           ? __ldg(reinterpret_cast<const uint32_t *>(from - phase) + i)
                           : 0;
    }

    __device__ __forceinline__ uint32_t operator[](int i) const {
        if constexpr (kIsAligned)
            return words[i];
        else
            return __funnelshift_r(words[i], words[i + 1], shift);
    }
};

template <visops_frame_format kFormat, bool kIsAligned>
struct Quad {
    static constexpr int kPixelBytes = kFormat == VISOPS_FORMAT_RGB8    ? 3
                                       : kFormat == VISOPS_FORMAT_RGBA8 ? 4
                                                                        : 1;

    Words<kPixelBytes, kIsAligned> w;
    Words<1, kIsAligned> chroma;

    // In the order of a pixel's bytes.
    __device__ __forceinline__ Colours colours(const resample_job &job) const {
        Colours planes;
#pragma unroll
        for (int c = 0; c < FRAME_CHANNELS; c++) {
            if constexpr (kFormat == VISOPS_FORMAT_GREY8) {
                planes[c] = w[0];
            } else if constexpr (kFormat == VISOPS_FORMAT_RGB8) {
                constexpr uint32_t kFirst[] = {0x0630, 0x0741, 0x0052},
                                   kSecond[] = {0x5210, 0x6210, 0x7410};
                planes[c] = __byte_perm(__byte_perm(w[0], w[1], kFirst[c]), w[2], kSecond[c]);
            } else if constexpr (kFormat == VISOPS_FORMAT_RGBA8) {
                planes[c] = __byte_perm(__byte_perm(w[0], w[1], 0x40 + 0x11 * c),
                                        __byte_perm(w[2], w[3], 0x40 + 0x11 * c), 0x5410);
            } else {
                const auto byte = [](uint32_t word, int i) {
                    return int32_t(__byte_perm(word, 0, 0x4440 + i));
                };
                int32_t levels[4];
#pragma unroll
                for (int i = 0; i < 4; i++)
                    levels[i] = yuv_unclamped_byte(&job.to_bytes, c, byte(w[0], i),
                                                   byte(chroma[0], i & 2), byte(chroma[0], i | 1));
                planes[c] = word_of_levels(levels);
            }
        }
        return planes;
    }
};

// Where a call's frames lie.
struct Frames {
    Bounds input, chroma;
    bool is_aligned;   // rows of both start on words
    bool has_far_rows; // they are 4 GiB or more apart
};

// A tile's window, which goes to the planes in chunks of kLines rows.
template <visops_frame_format kFormat>
class Window {
  public:
    __device__ Window(const resample_job &job, const Frames &frames, int image,
                      resample_window down, resample_window across)
        : job_(job), frames_(frames), image_(image), left_(across.first),
          quads_((across.end - left_ + 3) / 4),
          input_(static_cast<const uint8_t *>(job.input) + image * job.input_image +
                 left_ * job.input_pixel),
          chroma_(job.chroma + image * job.chroma_image + left_),
          has_margins_(has_margins(down.first, down.end - 1)) {}

    // For a whole block, so that only the first chunk waits for DRAM.
    __device__ __forceinline__ void prefetch(int top, int end) const {
        constexpr int kLineBytes = kLinePacks * kPackBytes, kLanes = 4;
        const int bytes = min(4 * quads_.value, job_.x.in - left_) * kPixelBytes;
#pragma unroll 1
        for (int row = top + threadIdx.x / kLanes; row < end; row += blockDim.x / kLanes)
#pragma unroll 1
            for (int at = threadIdx.x % kLanes * kLineBytes; at < bytes; at += kLanes * kLineBytes)
                prefetch_to_l2(input_ + row * job_.input_row + at);
    }

    // For a whole block. The planes' lines are `pitch` words apart.
    __device__ __forceinline__ void fetch(int top, int last, uint32_t planes, int pitch) const {
        if (__builtin_expect(!has_margins_, 0) && !has_margins(top, last))
            fetch_bytes(top, last, planes, pitch);
        else if (frames_.is_aligned)
            fetch_quads<true>(top, last, planes, pitch);
        else
            fetch_quads<false>(top, last, planes, pitch);
    }

  private:
    static constexpr int kPixelBytes = Quad<kFormat, true>::kPixelBytes;
    static constexpr bool kHasChroma = kFormat == VISOPS_FORMAT_NV12;

    // Whether the words of these rows' quads lie within the tensors.
    __device__ __forceinline__ bool has_margins(int top, int last) const {
        const auto holds = [&](Bounds bounds, const uint8_t *first, const uint8_t *latest) {
            const auto word_of = [](const void *at) {
                return reinterpret_cast<const char *>(reinterpret_cast<uintptr_t>(at) &
                                                      ~uintptr_t(3));
            };
            return word_of(first) >= bounds.begin &&
                   word_of(latest + 4 * kPixelBytes * quads_.value + 3) <= bounds.end;
        };
        return !frames_.has_far_rows &&
               holds(frames_.input, input_ + top * job_.input_row,
                     input_ + last * job_.input_row) &&
               (!kHasChroma || holds(frames_.chroma, chroma_ + top / 2 * job_.chroma_row,
                                     chroma_ + last / 2 * job_.chroma_row));
    }

    // A thread has the same quad of several rows in flight. Those past the last repeat it.
    template <bool kIsAligned>
    __device__ __forceinline__ void fetch_quads(int top, int last, uint32_t planes,
                                                int pitch) const {
        constexpr int kBatch = 4;
        const int line = 4 * pitch, plane = job_.reverses ? -kLines * line : kLines * line;
        const uint32_t first_plane = planes + job_.reverses * 2 * kLines * line;
#pragma unroll 1
        for (int item = threadIdx.x; item < ((last - top) / kBatch + 1) * quads_.value;
             item += blockDim.x) {
            const auto [strip, quad] = divide(item, quads_);
            const uint8_t *const pixels = opaque(input_ + 4 * kPixelBytes * quad);
            Quad<kFormat, kIsAligned> batch[kBatch];
#pragma unroll
            for (int i = 0; i < kBatch; i++) {
                const uint32_t row = min(top + strip * kBatch + i, last);
                batch[i].w.fetch(pixels + uint64_t(row) * uint32_t(job_.input_row));
                if (kHasChroma)
                    batch[i].chroma.fetch(chroma_ + 4 * quad +
                                          uint64_t(row / 2) * uint32_t(job_.chroma_row));
            }
            const uint32_t to = first_plane + strip * kBatch * line + 4 * quad;
#pragma unroll
            for (int i = 0; i < kBatch; i++) {
                const Colours colours = batch[i].colours(job_);
#pragma unroll
                for (int c = 0; c < FRAME_CHANNELS; c++)
                    *in_shared<uint32_t>(to + (c * plane + i * line)) = colours[c];
            }
        }
    }

    __device__ __forceinline__ void fetch_bytes(int top, int last, uint32_t planes,
                                                int pitch) const {
        const int width = min(4 * quads_.value, job_.x.in - left_);
#pragma unroll 1
        for (int item = threadIdx.x; item < (last + 1 - top) * width; item += blockDim.x) {
            const int row = item / width, x = item % width;
#pragma unroll
            for (int c = 0; c < FRAME_CHANNELS; c++)
                *in_shared<uint8_t>(planes + (c * kLines + row) * 4 * pitch + x) =
                    uint8_t(frame_colour(&job_, image_, top + row, left_ + x, c));
        }
    }

    const resample_job &job_;
    const Frames &frames_;
    int image_, left_;
    Divisor quads_;                  // of a row
    const uint8_t *input_, *chroma_; // in row 0
    bool has_margins_;
};

} // namespace vo::pillow
