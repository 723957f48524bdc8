// The passes around an f32 product on f16 tensor cores. Each row of either factor is scaled and cut
// into the parts of halves.cuh, and the three products that matter lie side by side.
#pragma once

#include "kernels/ops/recurrent/cuda/halves.cuh"

namespace vo::recurrent {

struct PlainRows {
    const float *data;
    int64_t count, length;
};

// How a row differs from the usual one, whose sums need nothing after the product.
struct alignas(4) RowNote {
    int16_t shift; // of its scale
    bool is_wide;  // some element keeps fewer than 22 bits
    bool has_nan;
};

struct SplitRows;

namespace split {
struct Splitting;
struct Finishing;
} // namespace split

class Splitter {
  public:
    static constexpr int kTerms = 3;
    // The usual scales, which the product undoes. They suit inputs up to 32, and weights up to 4.
    static constexpr int kInputExponent = 10, kWeightExponent = 13;

    visops_status load(const vo_device *device);
    // What `to` has beyond `from` is zeros.
    visops_status split(PlainRows from, SplitRows to, bool of_weight, void *stream) const;
    // Undoes the other scales in the first `columns` of each row of sums, and computes those again
    // that the parts could not hold.
    visops_status finish(PlainRows given, SplitRows input, SplitRows weight, int64_t columns,
                         float *sums, void *stream) const;

  private:
    Launch<split::Splitting> split_;
    Launch<split::Finishing> finish_;
};

struct SplitRows {
    __half *data;          // [row, term, element]
    int64_t count, length; // a weight's are both multiples of 8

    __device__ RowNote *notes() const {
        return reinterpret_cast<RowNote *>(data + count * Splitter::kTerms * length);
    }
    // Of a weight: its rows as they were given.
    __device__ float *plain() const { return reinterpret_cast<float *>(notes() + count); }
};

} // namespace vo::recurrent
