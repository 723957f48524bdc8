// The weights as the halo kernels keep them, and the order of K.
//
// K goes tap by tap, each with a pixel's channels padded to whole cells or steps. The packed
// weights have a row for each step and part, laid out as in multiply.cuh, so that a block's columns
// are one run of each row. The bias follows, in f32.
#pragma once

#include "kernels/cuda/launch.cuh"
#include "kernels/gemm/multiply.cuh"
#include "kernels/ops/conv/conv.h"

namespace vo::halo {

// How pixels lie in shared memory: see packs.cuh and cells.cuh.
enum class Form { kPacks, kCells };

constexpr int kCellBytes = 8, kStepCells = kStepBytes / kCellBytes;
constexpr int kFewestColumns = 32, kMostColumns = 64; // of a block

// Among 32 columns, the channels are in the order that makes a lane's slots whole packs, and a
// quad's packs neighbours.
template <typename T>
__device__ __forceinline__ int channel_of(int slot, int place_in_quad) {
    return (slot / kVector<T> * 4 + place_in_quad) * kVector<T> + slot % kVector<T>;
}

struct WeightLayout {
    Form form;
    int groups, inputs, outputs; // the channels are those of one group
    int taps, pixel_bytes, steps, parts;

    WeightLayout() = default;
    WeightLayout(const visops_conv2d_desc *d, Form pixels_form);

    __host__ __device__ int rows() const { return steps * parts; }
    __host__ __device__ int group_columns() const {
        return (outputs + kMostColumns - 1) & -kMostColumns;
    }
    __host__ __device__ int64_t row_bytes() const {
        return int64_t(groups) * group_columns() * kStepBytes;
    }
    __host__ __device__ int64_t bias_offset() const { return rows() * row_bytes(); }
};

struct Packing {
    WeightLayout layout;
    const void *weight, *bias;
    uint32_t *packed;
};

class WeightPacker {
  public:
    // Sets the kernel's packed layout, and its workspace for weights that come unpacked.
    visops_status prepare(vo_kernel *kernel, const WeightLayout &layout, bool pairs_parts);
    visops_status operator()(const vo_call *call, void *packed) const;
    // A launch that does nothing, after which kernels may load the weights without waiting.
    visops_status settle(void *stream) const;

  private:
    Launch<Packing> launch_;
    WeightLayout layout_;
};

} // namespace vo::halo
