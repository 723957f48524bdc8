// The asynchronous tensor core instructions of sm_90a. A warpgroup of four warps multiplies 64 rows
// by N columns by one step of K, and each warp holds 16 of the rows as in mma.cuh. B is in shared
// memory, and A there or in registers.
#pragma once

#include "kernels/cuda/ptx/mma.cuh"
#include "kernels/cuda/ptx/wgmma_widths.cuh"

namespace vo {

constexpr int kWarpgroupRows = 4 * kWarpRows;

// Which axis of B is contiguous in shared memory. Only 16-bit types may be N-major.
enum class Major { kK, kN };

// An operand in shared memory, which wgmma reads as core matrices of 8 rows by 16 bytes.
struct MatrixDescriptor {
    uint64_t bits;

    // A tile of swizzle.cuh, with `stride` bytes from 8 rows to the next. An N-major B has a tile
    // for each 64 columns, `tile_stride` apart.
    __device__ static MatrixDescriptor swizzled(uint32_t address, int stride = 1024,
                                                int tile_stride = 16) {
        return {unswizzled(address, tile_stride, stride).bits | 1ULL << 62};
    }

    // Dense core matrices, so many bytes apart along K and across it.
    __device__ static MatrixDescriptor unswizzled(uint32_t address, int along_k, int across_k) {
        return {(address >> 4 & 0x3fff) | uint64_t(along_k / 16) << 16 |
                uint64_t(across_k / 16) << 32};
    }

    __device__ MatrixDescriptor operator+(int bytes) const { return {bits + bytes / 16}; }
};

// All operands are declared as outputs, which gives those before the accumulator fixed numbers.
#define VO_FIRST_NAMES(a, b, c, d) "%" #a ", %" #b ", %" #c ", %" #d
#define VO_NEXT_NAMES(...) ", " VO_FIRST_NAMES(__VA_ARGS__)
#define VO_REGISTERS(i, j, k, l) , "+f"(d[i - 7]), "+f"(d[j - 7]), "+f"(d[k - 7]), "+f"(d[l - 7])
// clang-format off
#define VO_WGMMA(n, k, type, a_operand, transposes)                                                \
    asm volatile("{ .reg .pred adds; setp.ne.u32 adds, %6, 0;\n"                                   \
                 "wgmma.mma_async.sync.aligned.m64n" #n k ".f32." type "." type                    \
                 " {" VO_N##n(VO_FIRST_NAMES, VO_NEXT_NAMES) "}, " a_operand ", %5, adds, 1, 1"    \
                 transposes "; }"                                                                  \
                 : "+r"(words[0]), "+r"(words[1]), "+r"(words[2]), "+r"(words[3]),                 \
                   "+l"(tile.bits), "+l"(b.bits), "+r"(adds) VO_N##n(VO_REGISTERS, VO_REGISTERS))
// clang-format on
#define VO_WGMMA_FROM_A(n, k, type, a_transposes, b_transposes)                                    \
    if constexpr (kInRegisters)                                                                    \
        VO_WGMMA(n, k, type, "{%0, %1, %2, %3}", b_transposes);                                    \
    else                                                                                           \
        VO_WGMMA(n, k, type, "%4", a_transposes b_transposes)
#define VO_WGMMA_OF_16_BITS(n, type)                                                               \
    if constexpr (kMajor == Major::kK) {                                                           \
        VO_WGMMA_FROM_A(n, "k16", type, ", 0", ", 0");                                             \
    } else {                                                                                       \
        VO_WGMMA_FROM_A(n, "k16", type, ", 0", ", 1");                                             \
    }
#define VO_WGMMA_IF_WIDTH(n)                                                                       \
    if constexpr (2 * kValues == n) {                                                              \
        if constexpr (std::is_same_v<Math, __half>) {                                              \
            VO_WGMMA_OF_16_BITS(n, "f16")                                                          \
        } else if constexpr (std::is_same_v<Math, __nv_bfloat16>) {                                \
            VO_WGMMA_OF_16_BITS(n, "bf16")                                                         \
        } else {                                                                                   \
            VO_WGMMA_FROM_A(n, "k8", "tf32", "", "");                                              \
        }                                                                                          \
    }

// Starts d = A * B, or d += A * B. A is a Fragment or a MatrixDescriptor, and N is any multiple of
// 8 up to 256. The registers of both must be left alone until the product has been waited for.
template <typename Math, Major kMajor = Major::kK, int kValues, typename A>
__device__ __forceinline__ void wgmma(float (&d)[kValues], A a, MatrixDescriptor b,
                                      bool accumulates) {
    static_assert(kValues % 4 == 0 && kValues <= 128);
    static_assert(kMajor == Major::kK || !std::is_same_v<Math, Tf32>);
    constexpr bool kInRegisters = std::is_same_v<A, Fragment>;
    Fragment words = {};
    MatrixDescriptor tile = {};
    if constexpr (kInRegisters)
        words = a;
    else
        tile = a;
    int adds = accumulates;
    VO_EACH_N(VO_WGMMA_IF_WIDTH)
}

#undef VO_WGMMA_IF_WIDTH
#undef VO_WGMMA_OF_16_BITS
#undef VO_WGMMA_FROM_A
#undef VO_WGMMA
#undef VO_REGISTERS
#undef VO_NEXT_NAMES
#undef VO_FIRST_NAMES

// Before a group's first product.
__device__ __forceinline__ void wgmma_fence() {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

__device__ __forceinline__ void wgmma_commit_group() {
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// For all groups but the latest `kPending`.
template <int kPending>
__device__ __forceinline__ void wgmma_wait_group() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

// These keep the compiler from moving work on the registers past the fence or the wait.
template <int kValues>
__device__ __forceinline__ void fence_registers(float (&d)[kValues]) {
#pragma unroll
    for (int i = 0; i < kValues; i++)
        asm volatile("" : "+f"(d[i]));
}

__device__ __forceinline__ void fence_registers(Fragment &a) {
#pragma unroll
    for (uint32_t &word : a.values)
        asm volatile("" : "+r"(word));
}

// One group: the product over some steps of K, which lie side by side in a swizzled B.
template <typename Math, int kValues, int kSteps>
__device__ __forceinline__ void wgmma_group(float (&d)[kValues], Fragment (&a)[kSteps],
                                            MatrixDescriptor b, bool accumulates) {
#pragma unroll
    for (Fragment &fragment : a)
        fence_registers(fragment);
    wgmma_fence();
#pragma unroll
    for (int step = 0; step < kSteps; step++)
        wgmma<Math>(d, a[step], b + step * kStepBytes, accumulates || step);
    wgmma_commit_group();
}

} // namespace vo
