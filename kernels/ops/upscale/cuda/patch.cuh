// Between a lane's sums and the enlarged images, straight from and to global memory.
#pragma once

#include "kernels/ops/upscale/cuda/pixels.cuh"

namespace vo {

enum class Access : char {
    kElements,
    kRuns,      // each run of a Patch at once
    kPairedRuns // and both pixels' together, as they lie side by side
};

// An image with some times the input's rows and columns.
struct Enlarged {
    void *data;
    int64_t image_pitch;
    int channels;
    int pitch; // between pixels, in NHWC
    Access access;
};

// A lane's share of one row of such an image: kScale columns for each of its two pixels, in kSlots
// channels. Its runs, which are contiguous in memory, are kRun channels in NHWC and the columns in
// NCHW. With kRagged, the image's channels may end among the slots.
//
// Values come two columns at a time, as value(pixel, column, slot), a reference to a float.
template <typename T, bool kChannelsLast, int kScale, int kSlots, bool kRagged,
          int kRun = kVector<T>>
class Patch {
  public:
    template <typename Value>
    __device__ void set(int first_x, Value value) {
        for_each_piece([&](int pixel, int x, int slot) {
#pragma unroll
            for (int i = 0; i < kPieceWords; i++)
                run(pixel, first_x + x, slot)[kChannelsLast ? i : first_x / 2 * kPieceWords + i] =
                    word_of<T>([&](int k) { return in_piece(value, pixel, x, slot, k); }, i);
        });
    }

    __device__ void store(const Enlarged &image, const Pixels &pixels, const Spot &spot, int row,
                          int first_channel = 0) {
        const Place place(image, pixels, spot, row, first_channel);
        if (kCanPair && image.access == Access::kPairedRuns) {
            if (spot.exists[0])
                for_each_run([&](int x, int slot) {
                    if (place.has(slot))
                        store_words(place.at(0, x, slot), pair(x, slot));
                });
            return;
        }
        if constexpr (kCanPair && sizeof(Run) == 4) {
            if (image.access == Access::kRuns)
                return store_traded(image, pixels, spot, row, first_channel);
        }
#pragma unroll
        for (int pixel = 0; pixel < 2; pixel++) {
            if (spot.exists[pixel] && image.access != Access::kElements) {
                for_each_run([&](int x, int slot) {
                    if (place.has(slot))
                        store_words(place.at(pixel, x, slot), run(pixel, x, slot));
                });
            } else if (spot.exists[pixel]) {
                for_each_run([&](int x, int slot) {
                    auto *to = reinterpret_cast<Bits<sizeof(T)> *>(place.at(pixel, x, slot));
#pragma unroll
                    for (int k = 0; k < kLength; k++)
                        if (place.has(slot + k * kChannelsLast))
                            to[k] = run(pixel, x, slot)[k * sizeof(T) / 4] >> k * sizeof(T) % 4 * 8;
                });
            }
        }
    }

    // Adds the image to the values.
    template <typename Value>
    __device__ static void add(const Enlarged &image, const Pixels &pixels, const Spot &spot,
                               int row, int first_x, Value value) {
        static_assert(!kRagged);
        using Piece = Pack<uint32_t, kPieceWords>;
        const Place place(image, pixels, spot, row, 0);
        const auto add_pieces = [&](auto load_piece) {
            for_each_piece([&](int pixel, int x, int slot) {
                const Piece piece = load_piece(place.at(pixel, first_x + x, slot));
#pragma unroll
                for (int k = 0; k < kPieceLength; k++)
                    in_piece(value, pixel, x, slot, k) += float_in<T>(piece, k);
            });
        };
        if (image.access == Access::kElements)
            add_pieces([](const T *at) { return load_elements<Piece>(at); });
        else
            add_pieces([](const T *at) { return load(reinterpret_cast<const Piece *>(at)); });
    }

  private:
    // A piece is what two columns have of a run.
    static constexpr int kLength = kChannelsLast ? kRun : kScale,
                         kPieceLength = kChannelsLast ? kRun : 2;
    static constexpr int kPieceWords = kPieceLength * sizeof(T) / 4,
                         kStride = kChannelsLast ? kRun : 1;
    static constexpr bool kCanPair = kPairs<T, !kChannelsLast, kScale>;
    using Run = Pack<uint32_t, kLength * sizeof(T) / 4>;

    class Place {
      public:
        __device__ Place(const Enlarged &image, const Pixels &pixels, const Spot &spot, int row,
                         int first_channel) {
            const int channel = first_channel + channel_in(kRun, lane_place(), 0);
            left_ = image.channels - channel;
            stride_ =
                uint32_t(afresh(kChannelsLast ? image.pitch : pixels.plane * kScale * kScale)) *
                sizeof(T);
#pragma unroll
            for (int pixel = 0; pixel < 2; pixel++) {
                const int offset = (afresh(spot.corner[pixel]) * kScale + row * pixels.width.value +
                                    spot.x[pixel]) *
                                   kScale;
                start_[pixel] = move(static_cast<T *>(image.data) +
                                         afresh(spot.image[pixel]) * image.image_pitch,
                                     offset, channel);
            }
        }

        __device__ T *at(int pixel, int x, int slot) const {
            return move(start_[pixel], x, channel_in(kRun, 0, slot));
        }

        __device__ bool has(int slot) const {
            return !kRagged || channel_in(kRun, 0, slot) < left_;
        }

      private:
        __device__ T *move(T *from, uint32_t pixels, uint32_t channels) const {
            char *line = reinterpret_cast<char *>(from) +
                         uint64_t(kChannelsLast ? pixels : channels) * stride_;
            return reinterpret_cast<T *>(line) + (kChannelsLast ? channels : pixels);
        }

        T *start_[2];
        Stride<T, kChannelsLast, kRagged> stride_;
        int left_;
    };

    // Storing one of each lane's two pixels would half fill every sector, twice. So two lanes
    // trade: each takes one of the pixels, in the channels of both.
    __device__ void store_traded(const Enlarged &image, const Pixels &pixels, const Spot &spot,
                                 int row, int first_channel) {
        const bool is_odd = lane_place() % 2;
        const Spot own = spot.only(is_odd);
        first_channel -= is_odd * kRun;
        const Place even(image, pixels, own, row, first_channel),
            odd(image, pixels, own, row, first_channel + kRun);
        for_each_run([&](int x, int slot) {
            const uint32_t left = run(0, x, slot)[0], right = run(1, x, slot)[0];
            const uint32_t traded = __shfl_xor_sync(~0U, is_odd ? left : right, 1);
            if (own.exists[0] && even.has(slot))
                store_words(even.at(0, x, slot), is_odd ? traded : left);
            if (own.exists[0] && odd.has(slot))
                store_words(odd.at(0, x, slot), is_odd ? right : traded);
        });
    }

    __device__ Run &run(int pixel, int x, int slot) {
        return runs_[pixel][kChannelsLast ? x : 0][slot / kStride];
    }

    __device__ auto pair(int x, int slot) {
        if constexpr (kCanPair)
            return Pack<Run, 2>{{run(0, x, slot), run(1, x, slot)}};
        else
            return Pack<Run, 1>{{run(0, x, slot)}};
    }

    template <typename Value>
    __device__ static float &in_piece(Value value, int pixel, int x, int slot, int k) {
        return kChannelsLast ? value(pixel, x, slot + k) : value(pixel, k, slot);
    }

    template <int kColumns = kScale, typename Visit>
    __device__ static void for_each_run(Visit visit) {
#pragma unroll
        for (int x = 0; x < (kChannelsLast ? kColumns : 1); x++)
#pragma unroll
            for (int slot = 0; slot < kSlots; slot += kStride)
                visit(x, slot);
    }

    template <typename Visit>
    __device__ static void for_each_piece(Visit visit) {
#pragma unroll
        for (int pixel = 0; pixel < 2; pixel++)
            for_each_run<2>([&](int x, int slot) { visit(pixel, x, slot); });
    }

    // With a wide stride, the compiler would cut some stores into words, which costs up to a fifth.
    template <typename Words>
    __device__ static void store_words(T *at, const Words &words) {
        if constexpr (sizeof(Stride<T, kChannelsLast, kRagged>) > 4) {
            const auto [x, y, z, w] = bit_cast<uint4>(words);
            asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(at), "r"(x), "r"(y),
                         "r"(z), "r"(w));
        } else {
            vo::store(reinterpret_cast<Words *>(at), words);
        }
    }

    Run runs_[2][kChannelsLast ? kScale : 1][kSlots / kStride];
};

} // namespace vo
