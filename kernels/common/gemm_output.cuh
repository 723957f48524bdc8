// From a warp's sums to the output. Each warp works alone, a box of 16 rows at a time, which it
// passes through shared memory to make its rows contiguous.
#pragma once

#include "kernels/common/gemm_tiles.cuh"

namespace vo::gemm {

constexpr int kOutputBoxBytes = kWarpRows * kBoxRowBytes;

// Of a lane's row, for ldmatrix and stmatrix on the 16 columns of a step.
__device__ __forceinline__ int step_offset(int step) {
    return swizzled(threadIdx.x % 16, 2 * step + threadIdx.x % kWarp / 16);
}

// For all multiplying warps of a cluster that has one tile. Its blocks take turns to own a warp's
// rows, and the owner gets the others' sums through its stages. Tells whether this warp is the
// owner.
template <int kColumns>
__device__ __forceinline__ bool gather_parts(Sums<kColumns> &sums, int parts, int warp,
                                             uint4 *stages) {
    constexpr int kPacks = kColumns / 8;
    using Four = Pack<float, 4>;
    const unsigned owner = warp % parts;
    Four *own = reinterpret_cast<Four *>(sums.values);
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
    (void)own;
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
    __device__ Writer(const Arguments &a, char *buffers)
        : output_(a.output), epilogue_(a.epilogue), buffers_(buffers) {
        if (epilogue_.clip.low.data)
            limits_ = Limits<T>::of(epilogue_.clip);
    }

    // A lane holds the bias of two columns of each box. This asks for them ahead of `write`.
    __device__ __forceinline__ void load_bias(int column) {
#pragma unroll
        for (int i = 0; i < 2 * kBoxes; i++) {
            const int own = column + i / 2 * kBoxColumns + threadIdx.x % kWarp * 2 + i % 2;
            if (epilogue_.bias)
                bias_[i / 2][i % 2] =
                    static_cast<const uint16_t *>(epilogue_.bias)[min(own, output_.columns - 1)];
        }
    }

    __device__ __forceinline__ void write(Sums<kColumns> &sums, int row, int column) {
        if (row >= output_.rows)
            return;
#pragma unroll
        for (int box = 0; box < kBoxes; box++, column += kBoxColumns) {
            if (column >= output_.columns)
                break;
            Sums<kBoxColumns> part;
#pragma unroll
            for (int i = 0; i < kBoxColumns / 2; i++)
                part.values[i] = sums.values[box * kBoxColumns / 2 + i];
            if (epilogue_.bias)
                add_bias(part, bias_[box][0] | bias_[box][1] << 16);
            with_activation<false>(epilogue_.act, [&](auto activate) {
#pragma unroll
                for (float &sum : part.values)
                    sum = activate(sum);
            });
            Words words;
#pragma unroll
            for (int i = 0; i < kWords; i++)
                words[i] = word_of<T>([&](int k) { return part.values[k]; }, i);
            if (epilogue_.clip.low.data)
                clip(words, column);
            store_box(words, row, column);
        }
    }

    __device__ void finish() const {
        TensorMap::await_stores<0>();
    }

  private:
    static constexpr int kBoxes = kColumns / kBoxColumns, kWords = kBoxColumns / 4;
    using Words = Pack<uint32_t, kWords>; // alternately of a lane's two rows

    // The lane that holds the vectors' entries for a word.
    __device__ static int holder(int word) {
        return word / 2 * 4 + threadIdx.x % 4;
    }

    __device__ __forceinline__ static void add_bias(Sums<kBoxColumns> &part, uint32_t held) {
#pragma unroll
        for (int word = 0; word < kWords; word += 2) {
            const Pack<uint32_t, 1> pair = {__shfl_sync(~0U, held, holder(word))};
#pragma unroll
            for (int i = 0; i < 4; i++)
                part.values[2 * word + i] += float_in<T>(pair, i % 2);
        }
    }

    __device__ __forceinline__ void clip(Words &words, int column) const {
        const auto apply = [&](auto limits_of) {
#pragma unroll
            for (int word = 0; word < kWords; word += 2) {
                const Limits<T> limits = limits_of(word);
                words[word] = limits(words[word]);
                words[word + 1] = limits(words[word + 1]);
            }
        };
        if (!varies_by_column(epilogue_.clip))
            return apply([&](int) { return limits_; });
        const auto held =
            Limits<T>::at(epilogue_.clip, column + threadIdx.x % kWarp * 2, output_.columns);
        apply([&](int word) { return held.of_lane(holder(word)); });
    }

    __device__ __forceinline__ void store_box(const Words &words, int row, int column) {
        char *box = buffers_ + turn_ * kOutputBoxBytes;
        turn_ = turn_ + 1 < output_.buffers ? turn_ + 1 : 0;
        if (output_.buffers == 1)
            TensorMap::await_stores<0>();
        else if (output_.buffers == 2)
            TensorMap::await_stores<1>();
        else
            TensorMap::await_stores<kBoxes - 1>();
        __syncwarp();
#pragma unroll
        for (int step = 0; step < kWords / 4; step++)
            store_matrices(shared_address(box) + step_offset(step), slice<4>(words, 4 * step));
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
        __syncwarp();
        if (!output_.grain) {
            const auto [down, y] = divide(row, output_.sheet_rows);
            const auto [across, x] = divide(column, output_.sheet_columns);
            if (threadIdx.x % kWarp == 0)
                output_.map.store(shared_address(box), {x, y, across, down});
        } else if (output_.grain == 8) {
            copy_box<8>(box, row, column);
        } else if (output_.grain == 4) {
            copy_box<4>(box, row, column);
        } else {
            copy_box<2>(box, row, column);
        }
    }

    // Where rows do not start on 16 bytes, or a box may lie in several sheets.
    template <int kGrain>
    __device__ __forceinline__ void copy_box(const char *box, int row, int column) const {
        constexpr int kLanes = kGrain == 8 ? kWarp / 2 : kWarp; // in a row
        const int height = output_.sheet_rows.value, width = output_.sheet_columns.value;
        const int lane = threadIdx.x % kWarp, rows = min(kWarpRows, output_.rows - row);
        const int own_end = min(kBoxColumns, output_.columns - column) * int(sizeof(T));
#pragma unroll 1
        for (int byte = lane % kLanes * kGrain; byte < own_end; byte += kLanes * kGrain) {
            const auto [across, x] = divide(column + byte / int(sizeof(T)), output_.sheet_columns);
            T *top = reinterpret_cast<T *>(output_.data) + int64_t(across) * height * width + x;
#pragma unroll 4
            for (int i = lane / kLanes; i < rows; i += kWarp / kLanes) {
                const int y = divide(row + i, output_.sheet_rows).remainder;
                *reinterpret_cast<Bits<kGrain> *>(top + int64_t(row + i - y) * output_.columns +
                                                  int64_t(y) * width) =
                    *reinterpret_cast<const Bits<kGrain> *>(box + swizzled(i, byte / 16) +
                                                            byte % 16);
            }
        }
    }

    const Output &output_;
    const vo_epilogue &epilogue_;
    char *buffers_;
    int turn_ = 0;
    Limits<T> limits_ = {};
    uint32_t bias_[kBoxes][2] = {};
};

} // namespace vo::gemm
