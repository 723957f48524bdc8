// From a warp's sums to the output. Each warp works alone, a box of 16 rows at a time, which it
// passes through shared memory to make its rows contiguous.
#pragma once

#include "kernels/gemm/tiles.cuh"

namespace vo::gemm {

constexpr int kOutputBoxBytes = kWarpRows * kBoxRowBytes;
constexpr int kBoxWords = kOutputBoxBytes / 4 / kWarp; // of a lane

// A tile's sums start as its bias, of which a lane holds two columns in each box.
template <typename T, int kColumns>
class Bias {
  public:
    __device__ Bias(const void *data, int columns)
        : data_(static_cast<const uint16_t *>(data)), last_(columns - 1) {}

    __device__ bool exists() const { return data_; }

    // This only asks for it, so do other work before `spread`.
    __device__ __forceinline__ void load(int column) {
#pragma unroll
        for (int i = 0; i < 2 * kBoxes; i++)
            held_[i / 2][i % 2] =
                !data_ ? 0
                       : data_[min(column + i / 2 * kBoxColumns + threadIdx.x % kWarp * 2 + i % 2,
                                   last_)];
    }

    __device__ __forceinline__ void spread(Sums<kColumns> &sums) const {
        if (!data_)
            return;
#pragma unroll
        for (int word = 0; word < kColumns / 4; word += 2) {
            const uint32_t *held = held_[word / kBoxWords];
            const Pack<uint32_t, 1> pair = {
                __shfl_sync(~0U, held[0] | held[1] << 16, holder(word % kBoxWords))};
#pragma unroll
            for (int i = 0; i < 4; i++)
                sums.values[2 * word + i] = float_in<T>(pair, i % 2);
        }
    }

  private:
    static constexpr int kBoxes = kColumns / kBoxColumns;
    const uint16_t *data_;
    unsigned last_;
    uint32_t held_[kBoxes][2];
};

// For all multiplying warps of a cluster with one tile, whose depth is in parts. The parts take
// turns to own a warp's rows, and the owner gets the others' sums through its block's stages. Tells
// whether this warp is the owner.
template <int kColumns>
__device__ __forceinline__ bool gather_parts(Sums<kColumns> &sums, const Tiling &t, int track,
                                             int warp, uint4 *stages) {
    constexpr int kPacks = kColumns / 8;
    using Four = Pack<float, 4>;
    const int layer = warp & (t.layers - 1), turn = warp >> (__ffs(t.layers) - 1);
    const int owner = layer * t.tracks + (turn & (t.tracks - 1)), own = t.part(track);
    Four *mail =
        reinterpret_cast<Four *>(stages) + turn * t.parts() * kPacks * kWarp + threadIdx.x % kWarp;
    const auto meet = [&](auto arrive_in_cluster) {
        if (t.layers == 1)
            return __barrier_sync_count(1, kMultiplyingWarps * kWarp);
        arrive_in_cluster();
        __cluster_barrier_wait();
    };
    meet([] { __cluster_barrier_arrive_relaxed(); }); // all stages are free
    if (own != owner) {
        auto *there = static_cast<Four *>(
            __cluster_map_shared_rank(mail, t.layers == 1 ? blockIdx.x : layer));
#pragma unroll
        for (int i = 0; i < kPacks; i++)
            store(there + (own * kPacks + i) * kWarp,
                  Four{sums.values[4 * i], sums.values[4 * i + 1], sums.values[4 * i + 2],
                       sums.values[4 * i + 3]});
    }
    meet([] { __cluster_barrier_arrive(); });
    if (own != owner)
        return false;
#pragma unroll 1
    for (int part = 0; part < t.parts(); part++) {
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

// It takes a tile's sums as rounded words, and writes them during the next tile's product.
template <typename T, int kColumns>
class Writer {
  public:
    __device__ Writer(const Arguments &a, uint32_t buffer, Limits<T> limits)
        : output_(a.output), epilogue_(a.epilogue), buffer_(kept(buffer)), limits_(limits) {}

    // Once the previous tile is finished.
    __device__ __forceinline__ void take(const Sums<kColumns> &sums, int row, int column) {
        uint32_t words[kColumns / 4];
        with_activation(epilogue_.act, [&](auto activate) {
#pragma unroll
            for (int i = 0; i < kColumns / 4; i++)
                words[i] = word_of<T>([&](int k) { return activate(sums.values[k]); }, i);
        });
        row_ = row;
        column_ = column;
        end_ = row < output_.rows ? min(column + kColumns, output_.columns) : 0;
        if (kHeld < kColumns / 4 && column_ < end_)
            write(words);
#pragma unroll
        for (int i = 0; i < kHeld; i++)
            held_[i] = words[kColumns / 4 - kHeld + i];
    }

    __device__ __forceinline__ void write_box() {
        if (column_ >= end_)
            return;
        write(held_);
        // Registers cannot be indexed.
#pragma unroll
        for (int i = kBoxWords; i < kHeld; i++)
            held_[i - kBoxWords] = held_[i];
    }

    __device__ __forceinline__ void finish() {
#pragma unroll 1
        while (column_ < end_)
            write_box();
    }

  private:
    // There are registers for three boxes. A fourth is written at once.
    static constexpr int kHeld = kColumns < 256 ? kColumns / 4 : 3 * kBoxWords;

    __device__ __forceinline__ void write(uint32_t *box) {
        clip_box(box);
        if (output_.grain) {
            put_box(box);
            __syncwarp();
            if (output_.grain == 8)
                copy_box<8>(row_, column_);
            else if (output_.grain == 4)
                copy_box<4>(row_, column_);
            else
                copy_box<2>(row_, column_);
        } else {
            store_box(box);
        }
        column_ += kBoxColumns;
    }

    __device__ __forceinline__ void clip_box(uint32_t *box) const {
        if (varies_by_column(epilogue_.clip)) {
            const auto held =
                Limits<T>::at(epilogue_.clip, column_ + threadIdx.x % kWarp * 2, output_.columns);
#pragma unroll
            for (int i = 0; i < kBoxWords; i++)
                box[i] = held.of_lane(holder(i))(box[i]);
        } else if (epilogue_.clip.low.data) {
#pragma unroll
            for (int i = 0; i < kBoxWords; i++)
                box[i] = limits_(box[i]);
        }
    }

    __device__ __forceinline__ void put_box(const uint32_t *box) const {
        __syncwarp();
#pragma unroll
        for (int step = 0; step < kBoxWords / 4; step++) {
            const uint32_t *own = box + 4 * step;
            stmatrix(buffer_ + step_offset(0) ^ step * kStepBytes,
                     {own[0], own[1], own[2], own[3]});
        }
    }

    __device__ __forceinline__ void store_box(const uint32_t *box) {
        TensorMap::await_stores();
        put_box(box);
        fence_proxy_async();
        __syncwarp();
        const auto [down, y] = divide(row_, output_.sheet_rows);
        const auto [across, x] = divide(column_, output_.sheet_columns);
        if (is_elected())
            output_.map.store(buffer_, {x, y, across, down});
    }

    // Where rows do not start on 16 bytes, or a box may lie in several sheets.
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
                *reinterpret_cast<Bits<kGrain> *>(to) =
                    *in_shared<const Bits<kGrain>>(buffer_ + swizzled(i, own / 8) + own % 8 * 2);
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
    uint32_t buffer_;
    Limits<T> limits_;
    uint32_t held_[kHeld];
    int row_ = 0, column_ = 0, end_ = 0; // of the boxes that are left
};

} // namespace vo::gemm
