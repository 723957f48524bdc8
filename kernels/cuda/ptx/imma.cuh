// mma.sync on bytes, with sums in 32-bit integers. Its fragments are those of mma.cuh, so a step
// has 32 of K.
#pragma once

#include "kernels/cuda/ptx/mma.cuh"

#define VO_IMMA(type)                                                                              \
    if constexpr (kArch >= 80) {                                                                   \
        asm("mma.sync.aligned.m16n8k32.row.col.s32.u8." type ".s32 {%0, %1, %2, %3}, "             \
            "{%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                                        \
            : "+r"(d[0]), "+r"(d[1]), "+r"(d[2]), "+r"(d[3])                                       \
            : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b.x), "r"(b.y));                     \
    } else {                                                                                       \
        _Pragma("unroll") for (int i = 0; i < 4; i++) asm(                                         \
            "mma.sync.aligned.m8n8k16.row.col.s32.u8." type                                        \
            ".s32 {%0, %1}, {%2}, {%3}, {%0, %1};" : "+r"(d[i % 2 * 2]),                           \
            "+r"(d[i % 2 * 2 + 1]) : "r"(a[i]), "r"(i < 2 ? b.x : b.y));                           \
    }

namespace vo {

// d += A * B, for an unsigned A and a B of uint8_t or int8_t. sm_75 takes it in four quarters.
template <typename Byte>
__device__ __forceinline__ void imma_sync(int32_t (&d)[4], Fragment a, uint2 b) {
    if constexpr (std::is_signed_v<Byte>) {
        VO_IMMA("s8")
    } else {
        VO_IMMA("u8")
    }
}

} // namespace vo

#undef VO_IMMA
