// From a warp's sums to the output. Each warp works alone, a box of 16 rows at a time, which it
// passes through shared memory to make its rows contiguous.
#pragma once

#include "kernels/common/gemm_tiles.cuh"

namespace vo::gemm {

constexpr int kOutputBoxBytes = kWarpRows * kBoxRowBytes;
constexpr int kBoxWords = kOutputBoxBytes / 4 / kWarp; // of a lane

// A tile's sums start as its bias, of which a lane holds two columns in each box.
template <typename T, int kColumns>
class Bias {
  public:
    __device__ Bias(const void *data, int columns)
        : data_(static_cast<const uint16_t *>(data)), last_(columns - 1) {}

    // This only asks for it, so call it a tile ahead.
    __device__ __forceinline__ void load(int column) {
        if (!data_)
            return;
#pragma unroll
        for (int i = 0; i < 2 * kBoxes; i++)
            held_[i / 2][i % 2] =
                data_[min(column + i / 2 * kBoxColumns + threadIdx.x % kWarp * 2 + i % 2, last_)];
    }

    __device__ __forceinline__ Sums<kColumns> spread() const {
        Sums<kColumns> sums;
        if (!data_)
            return {};
#pragma unroll
        for (int word = 0; word < kColumns / 4; word += 2) {
            const uint32_t *held = held_[word / kBoxWords];
            const Pack<uint32_t, 1> pair = {
                __shfl_sync(~0U, held[0] | held[1] << 16, holder(word % kBoxWords))};
#pragma unroll
            for (int i = 0; i < 4; i++)
                sums.values[2 * word + i] = float_in<T>(pair, i % 2);
        }
        return sums;
    }

  private:
    static constexpr int kBoxes = kColumns / kBoxColumns;
    const uint16_t *data_;
    unsigned last_;
    uint32_t held_[kBoxes][2] = {};
};

// For all multiplying warps of a cluster that has one tile. Its blocks take turns to own a warp's
// rows, and the owner gets the others' sums through its stages. Tells whether this warp is the
// owner.
template <int kColumns>
__device__ __forceinline__ bool gather_parts(Sums<kColumns> &sums, int parts, int warp,
                                             uint4 *stages) {
    constexpr int kPacks = kColumns / 8;
    using Four = Pack<float, 4>;
    const unsigned owner = warp % parts;
    Four *mail = reinterpret_cast<Four *>(stages) + warp / parts * parts * kPacks * kWarp +
                 threadIdx.x % kWarp;
    __cluster_barrier_arrive_relaxed(); // all stages are free
    __cluster_barrier_wait();
    if (owner != blockIdx.x) {
        auto *there = static_cast<Four *>(__cluster_map_shared_rank(mail, owner));
#pragma unroll
        for (int i = 0; i < kPacks; i++)
            store(there + (blockIdx.x * kPacks + i) * kWarp,
                  Four{sums.values[4 * i], sums.values[4 * i + 1], sums.values[4 * i + 2],
                       sums.values[4 * i + 3]});
    }
    __cluster_barrier_arrive();
    __cluster_barrier_wait();
    if (owner != blockIdx.x)
        return false;
    for (unsigned part = 0; part < parts; part++) {
        if (part == owner)
            continue;
#pragma unroll
        for (int i = 0; i < kPacks; i++) {
            const Four theirs = load(mail + (part * kPacks + i) * kWarp);
#pragma unroll
            for (int k = 0; k < 4; k++)
                sums.values[4 * i + k] += theirs[k];
        }
    }
    return true;
}

template <typename T, int kColumns>
class Writer {
  public:
    __device__ Writer(const Arguments &a, uint32_t buffers)
        : output_(a.output), epilogue_(a.epilogue), buffers_(kept(buffers)),
          limits_(Limits<T>::of(a.epilogue.clip)) {}

    __device__ __forceinline__ void write(Sums<kColumns> &sums, int row, int column) {
        if (row >= output_.rows)
            return;
        Words words;
        with_activation<false>(epilogue_.act, [&](auto activate) {
#pragma unroll
            for (int i = 0; i < kColumns / 4; i++)
                words[i] = word_of<T>([&](int k) { return activate(sums.values[k]); }, i);
        });
        if (varies_by_column(epilogue_.clip)) {
            clip_by_column(words, column);
        } else if (epilogue_.clip.low.data) {
#pragma unroll
            for (int i = 0; i < kColumns / 4; i++)
                words[i] = limits_(words[i]);
        }
        if (output_.grain)
            copy_boxes(words, row, column);
        else
            store_boxes(words, row, column);
    }

  private:
    static constexpr int kBoxes = kColumns / kBoxColumns;
    using Words = uint32_t[kColumns / 4];

    __device__ __forceinline__ void clip_by_column(Words &words, int column) const {
#pragma unroll
        for (int box = 0; box < kBoxes; box++) {
            const auto held =
                Limits<T>::at(epilogue_.clip, column + box * kBoxColumns + threadIdx.x % kWarp * 2,
                              output_.columns);
#pragma unroll
            for (int i = 0; i < kBoxWords; i++)
                words[box * kBoxWords + i] = held.of_lane(holder(i))(words[box * kBoxWords + i]);
        }
    }

    __device__ __forceinline__ static void put(uint32_t buffer, const Words &words, int box) {
#pragma unroll
        for (int step = 0; step < kBoxWords / 4; step++) {
            const uint32_t *own = words + box * kBoxWords + 4 * step;
            store_matrices(buffer + step_offset(0) ^ step * kStepBytes,
                           {own[0], own[1], own[2], own[3]});
        }
    }

    // As many boxes at a time as there are buffers.
    __device__ __forceinline__ void store_boxes(const Words &words, int row, int column) const {
        if (output_.buffers >= kBoxes) {
            store_boxes<0, kBoxes>(words, row, column);
        } else if constexpr (kBoxes > 2) {
            store_boxes<0, 2>(words, row, column);
            store_boxes<2, kBoxes>(words, row, column);
        }
    }

    template <int kFirst, int kEnd>
    __device__ __forceinline__ void store_boxes(const Words &words, int row, int column) const {
        TensorMap::await_stores<0>();
        __syncwarp();
#pragma unroll
        for (int box = kFirst; box < kEnd; box++)
            put(buffers_ + (box - kFirst) * kOutputBoxBytes, words, box);
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
        __syncwarp();
        if (!is_elected())
            return;
        const auto [down, y] = divide(row, output_.sheet_rows);
#pragma unroll
        for (int box = kFirst; box < kEnd; box++) {
            const auto [across, x] = divide(column + box * kBoxColumns, output_.sheet_columns);
            output_.map.store(buffers_ + (box - kFirst) * kOutputBoxBytes, {x, y, across, down});
        }
    }

    // Where rows do not start on 16 bytes, or a box may lie in several sheets.
    __device__ __forceinline__ void copy_boxes(const Words &words, int row, int column) const {
#pragma unroll
        for (int box = 0; box < kBoxes; box++, column += kBoxColumns) {
            __syncwarp();
            put(buffers_, words, box);
            __syncwarp();
            if (output_.grain == 8)
                copy_box<8>(row, column);
            else if (output_.grain == 4)
                copy_box<4>(row, column);
            else
                copy_box<2>(row, column);
        }
    }

    template <int kGrain>
    __device__ __forceinline__ void copy_box(int row, int column) const {
        constexpr int kLanes = kGrain == 8 ? kWarp / 2 : kWarp; // in a row
        constexpr int kStride = kWarp / kLanes;
        const int height = output_.sheet_rows.value, width = output_.sheet_columns.value;
        const int lane = threadIdx.x % kWarp, end = min(kBoxColumns, output_.columns - column);
        const auto offset_of = [&](int i) {
            const int y = divide(row + i, output_.sheet_rows).remainder;
            return int64_t(row + i - y) * output_.columns + int64_t(y) * width;
        };
        const bool is_whole = divide(row, output_.sheet_rows).remainder + kWarpRows <= height;
#pragma unroll 1
        for (int own = lane % kLanes * kGrain / 2; own < end; own += kLanes * kGrain / 2) {
            const auto [across, x] = divide(column + own, output_.sheet_columns);
            T *top = reinterpret_cast<T *>(output_.data) + int64_t(across) * height * width + x;
            const auto copy = [&](int i, T *to) {
                *reinterpret_cast<Bits<kGrain> *>(to) = *static_cast<const Bits<kGrain> *>(
                    __cvta_shared_to_generic(buffers_ + swizzled(i, own / 8) + own % 8 * 2));
            };
            if (is_whole) {
                top += offset_of(lane / kLanes);
#pragma unroll
                for (int i = 0; i < kWarpRows; i += kStride)
                    copy(i + lane / kLanes, top + int64_t(i) * width);
            } else {
#pragma unroll 1
                for (int i = lane / kLanes; i < min(kWarpRows, output_.rows - row); i += kStride)
                    copy(i, top + offset_of(i));
            }
        }
    }

    const Output &output_;
    const vo_epilogue &epilogue_;
    uint32_t buffers_;
    Limits<T> limits_;
};

} // namespace vo::gemm
