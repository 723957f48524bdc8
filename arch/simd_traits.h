// What the CPU kernels may assume of each instruction set. They derive their tiles and their code
// paths from this table, and never from the width of a vector.
#pragma once

#include <stdbool.h>

#if defined(VO_AVX512)
#define VO_BY_ISA(avx512, avx2, portable) avx512
#elif defined(VO_AVX2)
#define VO_BY_ISA(avx512, avx2, portable) avx2
#else
#define VO_BY_ISA(avx512, avx2, portable) portable
#endif

// clang-format off
//                                    AVX-512  AVX2   portable
#define VO_VECTOR_BYTES     VO_BY_ISA(64,      32,    16)
enum {
    VO_VECTOR_REGISTERS   = VO_BY_ISA(32,      16,    16),
    // Independent vectors that elementwise code interleaves, to hide the latency of an FMA.
    VO_BATCH              = VO_BY_ISA(4,       8,     8),
    VO_FMA_IS_FUSED       = VO_BY_ISA(true,    true,  false),
    // One instruction converts a vector to or from f16.
    VO_HAS_F16_CONVERSION = VO_BY_ISA(true,    true,  false),
    // One instruction picks any of 16 bytes.
    VO_HAS_BYTE_SHUFFLE   = VO_BY_ISA(true,    true,  false),
    // It has non-temporal stores.
    VO_CAN_STREAM         = VO_BY_ISA(true,    true,  false),
    // A product consumes its operands faster than the hardware prefetches them from L2.
    VO_NEEDS_L1_PREFETCH  = VO_BY_ISA(true,    false, false),
};
// clang-format on
