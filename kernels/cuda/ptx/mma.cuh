// The warp-level tensor core instructions of sm_80: mma.sync, and moving its fragments.
//
// Counting in 32-bit words makes the dtypes alike. One product, a *step*, is 16 rows by 8 columns
// by 8 words of K. A warp is 8 quads of 4 lanes, and lane q of quad g holds:
//   of A             words q and q + 4 of rows g and g + 8, the rows alternating
//   of B             words q and q + 4 of column g
//   of the result    columns 2q and 2q + 1 of row g, then those of row g + 8
#pragma once

#include "kernels/cuda/pack.cuh"
#include "kernels/cuda/ptx/memory.cuh"

namespace vo {

// The operands' type is __half, __nv_bfloat16 or this: floats, whose last 13 bits are ignored.
struct Tf32 {};

constexpr int kWarpRows = 16, kStepWords = 8, kStepBytes = 4 * kStepWords;

// A lane's words of A in one step.
using Fragment = Pack<uint32_t, 4>;

__device__ __forceinline__ uint32_t round_to_tf32(float x) {
    uint32_t bits = __float_as_uint(x);
    if constexpr (kArch >= 90)
        asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(bits) : "f"(x));
    else if constexpr (kArch >= 80)
        asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(x));
    else // on sm_90, earlier code still packs the weights of sm_90a's kernels
        bits = isnan(x) ? 0x7fffffff : (bits + 0x1000) & ~0x1fffU;
    return bits;
}

#define VO_MMA(k, type)                                                                            \
    asm("mma.sync.aligned.m16n8" k ".row.col.f32." type "." type ".f32 {%0, %1, %2, %3}, "         \
        "{%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                                            \
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])                                           \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))

// d[0..3] += A * B
template <typename Math>
__device__ __forceinline__ void mma_sync(float *d, Fragment a, uint32_t b0, uint32_t b1) {
    if constexpr (kArch >= 80 && std::is_same_v<Math, __half>)
        VO_MMA("k16", "f16");
    else if constexpr (kArch >= 80 && std::is_same_v<Math, __nv_bfloat16>)
        VO_MMA("k16", "bf16");
    else if constexpr (kArch >= 80)
        VO_MMA("k8", "tf32");
}

#undef VO_MMA

// Four matrices of 8 rows by 4 words. Each lane gives the address of one row in shared memory.
__device__ __forceinline__ Fragment ldmatrix(uint32_t row) {
    Fragment w;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(w[0]), "=r"(w[1]), "=r"(w[2]), "=r"(w[3])
                 : "r"(row)
                 : "memory");
    return w;
}

// The same with each matrix of 16-bit elements transposed, for a B whose N is contiguous.
__device__ __forceinline__ Fragment ldmatrix_trans(uint32_t row) {
    Fragment w;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(w[0]), "=r"(w[1]), "=r"(w[2]), "=r"(w[3])
                 : "r"(row)
                 : "memory");
    return w;
}

// The reverse of ldmatrix. Before sm_90, each lane fetches its rows' addresses and stores its own
// words.
__device__ __forceinline__ void stmatrix(uint32_t row, Fragment w) {
    if constexpr (kArch >= 90) {
        asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row),
                     "r"(w[0]), "r"(w[1]), "r"(w[2]), "r"(w[3])
                     : "memory");
    } else {
#pragma unroll
        for (int i = 0; i < 4; i++)
            in_shared<uint32_t>(
                __shfl_sync(~0U, row, 8 * i + threadIdx.x % 32 / 4))[threadIdx.x % 4] = w[i];
    }
}

} // namespace vo
