// The recurrent product on tensor cores: its arithmetic, and w_hh as their registers hold it.
//
// A tile is the 16 rows of a product, for one gate. A lane's two rows are the two units that it
// advances, or in f32 the high and the low part of its one unit. The 8 columns are the states of 8
// sequences, or in f32 the two parts of 4. They lie in chunks of [column][16 bytes of K].
//
// The steps of a tile or a slice are not those of time, but those of mma.sync: two chunks of K.
#pragma once

#include "kernels/gemm/split.cuh"
#include "kernels/ops/recurrent/cuda/cells.cuh"
#include "kernels/ops/recurrent/cuda/halves.cuh"
#include "kernels/ops/recurrent/cuda/stack.cuh"

namespace vo::recurrent {

constexpr int kColumns = 8, kColumnBytes = 16, kChunkBytes = kColumns * kColumnBytes,
              kStepChunks = 2;
constexpr int kQuads = 8, kQuadLanes = 4; // a quad has the same rows, and a lane one sequence

__device__ __forceinline__ int own_quad() {
    return threadIdx.x % kWarp / kQuadLanes;
}

// Besides types and counts, each of these three gives
//   rows_of(weights)        the factors in a lane's two rows, from its units' weights
//   column_at(i)            where in a chunk the product's column i lies
//   fold(sums, half)        the units' sums, for the lane's first or second sequence
//   words_of(states, quad)  what a lane sends of its units' states, for a whole warp
//   place(member)           and where among its tile's chunks; the next word is a column further on
//
// The two with parts scale each row of weights by its RowRange, and the states by kStateScale. A
// scaled sum below kLeastTrusted may owe too much to what the parts of tiny states have lost.
template <typename T>
struct Whole {
    using Element = T;
    using Factor = T;
    using Math = T;
    static constexpr int kParts = 1, kUnits = 2, kWords = 1;

    __device__ static Pack<T, 2> rows_of(Pack<float, 2> weights) { return convert<T>(weights); }
    __device__ static int column_at(int i) { return i / 2 + i % 2 * kQuadLanes; }
    __device__ static Pack<float, 2> fold(Pack<float, 4> sums, int half) {
        return {sums[half], sums[2 + half]};
    }
    __device__ static Pack<uint32_t, 1> words_of(Pack<float, 2> states, int = 0) {
        return {word_of<T>([&](int i) { return states[i]; }, 0)};
    }
    __device__ static int place(int member) {
        return own_quad() / 4 * kChunkBytes + member * kColumnBytes + own_quad() % 4 * 4;
    }
};

struct TwoTf32 {
    using Element = float;
    using Factor = float;
    using Math = Tf32;
    static constexpr int kParts = 2, kUnits = 1, kWords = 2;
    static constexpr float kStateScale = 1, kLeastTrusted = 0x1p-93F;

    __device__ static Pack<float, 2> rows_of(Pack<float, 1> weight) {
        return bit_cast<Pack<float, 2>>(words_of(weight));
    }
    __device__ static int column_at(int i) { return i; }
    __device__ static Pack<float, 1> fold(Pack<float, 4> sums, int) {
        return {sums[0] + (sums[1] + sums[2])};
    }
    __device__ static Pack<uint32_t, 2> words_of(Pack<float, 1> state, int = 0) {
        return split_tf32(state[0]);
    }
    __device__ static int place(int member) { return Whole<__half>::place(2 * member); }
};

// As precise with half the registers, products and traffic, for states of up to 64.
struct TwoHalves {
    using Element = float;
    using Factor = __half;
    using Math = __half;
    static constexpr int kParts = 2, kUnits = 1, kWords = 1;
    static constexpr float kStateScale = 0x1p10F, kLeastTrusted = 0x1p6F;
    static constexpr float kLowStateScale = 0x1p11F;

    __device__ static Pack<__half, 2> rows_of(Pack<float, 1> weight) {
        return {__half(weight[0]), __half(low_part(weight[0]))};
    }
    __device__ static int column_at(int i) { return i; }
    __device__ static Pack<float, 1> fold(Pack<float, 4> sums, int) {
        return {fmaf(sums[1], 1 / kLowStateScale, sums[0] + sums[2])};
    }
    // Of two neighbouring units, the first sends the high parts and the second the low ones.
    __device__ static Pack<uint32_t, 1> words_of(Pack<float, 1> state, int quad) {
        const float own = state[0] * kStateScale, other = __shfl_xor_sync(~0U, own, kQuadLanes);
        const float own_low = low_part(own) * kLowStateScale;
        const float other_low = low_part(other) * kLowStateScale;
        const bool is_second = quad & 1;
        return Whole<__half>::words_of({is_second ? other_low : own, is_second ? own_low : other});
    }
    __device__ static int place(int member) {
        return (2 * member + own_quad() % 2) * kColumnBytes + own_quad() / 2 * 4;
    }
};

// Calls `function` with values of the arithmetic and the cell. Only ReLU's state can grow.
template <typename Function>
auto with_arithmetic(const recurrent_shape &s, Function function) {
    return with_cell(s.cell, [&](auto cell) {
        using Single =
            std::conditional_t<std::is_same_v<decltype(cell), Elman<true>>, TwoTf32, TwoHalves>;
        if (s.dtype == VISOPS_F32)
            return function(Single(), cell);
        return s.dtype == VISOPS_F16 ? function(Whole<__half>(), cell)
                                     : function(Whole<__nv_bfloat16>(), cell);
    });
}

// A layer's w_hh is [direction, tile, step, gate, lane] packs. With parts, there follow the factors
// that undo each row's scales, and w_hh as it was given.
struct Fragments {
    int parts, tile_chunks;
    int directions, tiles, steps, gates, hidden;

    Fragments() = default;
    explicit Fragments(const recurrent_shape &s);

    __host__ __device__ int first_pack(int direction, int tile, int step) const {
        return ((direction * tiles + tile) * steps + step) * gates * kWarp;
    }
    __host__ __device__ int scale_index(int direction, int gate, int unit) const {
        return 4 * first_pack(directions, 0, 0) + (direction * gates + gate) * tiles * kQuads +
               unit;
    }
    __host__ __device__ int64_t plain_index(int direction, int gate, int unit) const {
        return scale_index(directions, 0, 0) +
               (int64_t(direction * gates + gate) * hidden + unit) * hidden;
    }
    int64_t bytes() const {
        return 4 * (parts > 1 ? plain_index(directions, 0, 0) : scale_index(0, 0, 0));
    }
};

class FragmentPacker {
  public:
    struct Arguments;

    visops_status load(const vo_device *device, const recurrent_shape &s);
    visops_status operator()(const recurrent_shape &s, const void *w_hh, char *packed,
                             void *stream) const;

  private:
    Launch<Arguments> launch_;
};

} // namespace vo::recurrent
