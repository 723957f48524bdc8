// Packing weights for the tensor-core variants.
#pragma once

#include "kernels/ops/upscale/cuda/pixels.cuh"

namespace vo {

// A lane has `slots` output channels for each tap (i, j) of the kernel. A block of columns holds as
// many taps as fit, and the next blocks hold the other taps and then further channels.
struct PackedMatrix {
    const void *weight; // [from, to, 2, 2]
    int from, to;
    int run; // of the channels in the factors
    int slots;
    int blocks, columns, steps;
    int64_t offset;   // in bytes, as below
    bool stays_whole; // in a split product
};

// For each block and each pair of slots, a float4 for each place: the pair of `first`, then that of
// `second`. A bias goes in both, which fills the sums of both rows with one load.
struct PackedVectors {
    const void *first, *second; // NULL gives zeros
    int count, slots, blocks;
    int64_t offset;
};

template <int kSlots>
constexpr int kVectorsBytes = kSlots / 2 * 4 * sizeof(float4);

struct Packing {
    char *packed;
    PackedMatrix matrices[2]; // those left out have no blocks
    PackedVectors vectors[3];
};

class Packer {
  public:
    visops_status load(const vo_device *device, visops_dtype dtype, bool tf32);
    visops_status operator()(void *stream, const Packing &packing) const;

  private:
    Launch<Packing> launch_;
};

// Volatile, or the compiler would keep what it loads in registers that the sums need.
__device__ __forceinline__ float4 load_vectors(uint32_t vectors, int pair) {
    float4 v;
    asm volatile("ld.volatile.shared.v4.f32 {%0, %1, %2, %3}, [%4];"
                 : "=f"(v.x), "=f"(v.y), "=f"(v.z), "=f"(v.w)
                 : "r"(vectors + threadIdx.x % 4 * 16 + pair * kVectorsBytes<2>));
    return v;
}

template <int kColumns, int kSlots>
__device__ __forceinline__ Accumulator<kColumns> load_bias(uint32_t vectors) {
    Accumulator<kColumns> sums;
#pragma unroll
    for (int pair = 0; pair < kSlots / 2; pair++) {
        const float4 bias = load_vectors(vectors, pair);
#pragma unroll
        for (int slot = 2 * pair; slot < kColumns / 4; slot += kSlots) {
            float *to = &sums.values[2 * slot];
            to[0] = bias.x, to[1] = bias.y, to[2] = bias.z, to[3] = bias.w;
        }
    }
    return sums;
}

} // namespace vo
