// The engine of sm_90a: four warps multiply at once, and the tensor cores read the weights from
// shared memory themselves. Registers and weights are laid out as in mma.cuh.
#pragma once

#include "kernels/cuda/ptx/mma.cuh"

#define VO_SUMS_4(constraint, i)                                                                   \
    constraint(d[i]), constraint(d[(i) + 1]), constraint(d[(i) + 2]), constraint(d[(i) + 3])
#define VO_SUMS_16(constraint, i)                                                                  \
    VO_SUMS_4(constraint, i), VO_SUMS_4(constraint, (i) + 4), VO_SUMS_4(constraint, (i) + 8),      \
        VO_SUMS_4(constraint, (i) + 12)
#define VO_SUMS_32(constraint, i) VO_SUMS_16(constraint, i), VO_SUMS_16(constraint, (i) + 16)
#define VO_SUMS_OF_64(constraint) VO_SUMS_32(constraint, 0)
#define VO_SUMS_OF_128(constraint) VO_SUMS_OF_64(constraint), VO_SUMS_32(constraint, 32)
#define VO_SUMS_OF_192(constraint) VO_SUMS_OF_128(constraint), VO_SUMS_32(constraint, 64)
#define VO_SUMS_OF_256(constraint) VO_SUMS_OF_192(constraint), VO_SUMS_32(constraint, 96)

#define VO_REGISTERS_OF_64                                                                         \
    "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, "   \
    "%20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define VO_REGISTERS_OF_128                                                                        \
    VO_REGISTERS_OF_64                                                                             \
    ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49, " \
    "%50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define VO_REGISTERS_OF_192                                                                        \
    VO_REGISTERS_OF_128                                                                            \
    ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, %80, %81, " \
    "%82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"
#define VO_REGISTERS_OF_256                                                                        \
    VO_REGISTERS_OF_192                                                                            \
    ", %96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, "     \
    "%111, %112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, "   \
    "%126, %127"
#define VO_FACTORS_OF_64 "{%32, %33, %34, %35}, %36"
#define VO_FACTORS_OF_128 "{%64, %65, %66, %67}, %68"
#define VO_FACTORS_OF_192 "{%96, %97, %98, %99}, %100"
#define VO_FACTORS_OF_256 "{%128, %129, %130, %131}, %132"
#define VO_ADDS_OF_64 "%37"
#define VO_ADDS_OF_128 "%69"
#define VO_ADDS_OF_192 "%101"
#define VO_ADDS_OF_256 "%133"

// clang-format off
#define VO_WGMMA(columns, depth, type, options, constraint)                                        \
    asm volatile("{ .reg .pred adds; setp.ne.u32 adds, " VO_ADDS_OF_##columns ", 0;\n"             \
                 "wgmma.mma_async.sync.aligned.m64n" #columns depth ".f32." type "." type          \
                 " {" VO_REGISTERS_OF_##columns "}, " VO_FACTORS_OF_##columns                      \
                 ", adds, 1, 1" options "; }"                                                      \
                 : VO_SUMS_OF_##columns(constraint)                                                \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(weights), "r"(int(adds)))
// clang-format on
#define VO_WGMMA_IN_MATH(columns, constraint)                                                      \
    if constexpr (std::is_same_v<Math, __half>)                                                    \
        VO_WGMMA(columns, "k16", "f16", ", 0", constraint);                                        \
    else if constexpr (std::is_same_v<Math, __nv_bfloat16>)                                        \
        VO_WGMMA(columns, "k16", "bf16", ", 0", constraint);                                       \
    else                                                                                           \
        VO_WGMMA(columns, "k8", "tf32", "", constraint)
#define VO_WGMMA_ON(columns)                                                                       \
    if (is_fresh) {                                                                                \
        VO_WGMMA_IN_MATH(columns, "=f");                                                           \
    } else {                                                                                       \
        VO_WGMMA_IN_MATH(columns, "+f");                                                           \
    }

namespace vo {

struct Wgmma {
    static constexpr int kCapability = 90;

    template <bool kFresh, int kStored, typename Math, int kSteps, int kColumns, typename Work>
    __device__ static void multiply(Sums<kColumns> &sums, const Factors<Math, kSteps> &factors,
                                    uint32_t weights, Work meanwhile) {
        static_assert(kStored == kParts<Math>);
        // In units of 16 bytes: the address, then the distances between tiles of 8 columns by 4
        // words, along the depth and across it.
        const uint64_t start = (weights >> 4 & 0x3fff) | 8 << 16 | 16ULL << 32;
        Factors<Math, kSteps> settled = factors;
        settle(settled);
        if (!kFresh)
            settle(sums);
        asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
        bool is_fresh = kFresh;
        for_each_term<Math, kSteps>([&](int step, int part, int weight_part) {
            const int bytes = (step * kParts<Math> + weight_part) * kPartBytes<kColumns>;
            issue<Math>(sums.values, settled.of[step][part], start + bytes / 16, !is_fresh,
                        is_fresh);
            is_fresh = false;
        });
        asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
        meanwhile();
        await(sums);
    }

    // The rest are for a kernel that keeps several products in flight. Its weights are a box of
    // tensor_map.cuh, with `pitch` bytes from 8 columns to the next. A step further on is 2 more.
    __device__ static uint64_t swizzled_weights(uint32_t box, uint64_t pitch = 1024) {
        return (box >> 4 & 0x3fff) | 1 << 16 | pitch / 16 << 32 | 1ULL << 62;
    }

    // Adds to the sums or replaces them. They and the factors must be left alone until the product
    // is awaited.
    template <typename Math, int kSteps, int kColumns>
    __device__ __forceinline__ static void
    start(Sums<kColumns> &sums, Pack<uint32_t, 4> (&factors)[kSteps], uint64_t weights, bool adds) {
#pragma unroll
        for (int i = 0; i < 4 * kSteps; i++)
            asm volatile("" : "+r"(factors[i / 4][i % 4]));
        asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
        for (int step = 0; step < kSteps; step++)
            issue<Math>(sums.values, factors[step], weights + 2 * step, adds || step);
        asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
    }

    template <int kPending>
    __device__ static void await() {
        asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
    }

    template <int kColumns>
    __device__ static void await(Sums<kColumns> &sums) {
        await<0>();
        settle(sums);
    }

    // These keep the compiler from moving work on the registers past the fence or the wait.
    template <int kColumns>
    __device__ static void settle(Sums<kColumns> &sums) {
#pragma unroll
        for (float &value : sums.values)
            asm volatile("" : "+f"(value));
    }

  private:
    template <typename Math, int kSteps>
    __device__ static void settle(Factors<Math, kSteps> &factors) {
#pragma unroll
        for (int i = 0; i < kSteps * kParts<Math> * 4; i++)
            asm volatile("" : "+r"(factors.of[i / 4 % kSteps][i / 4 / kSteps][i % 4]));
    }

    // `is_fresh` is a constant, which tells the compiler that the sums are not read.
    template <typename Math, int kSums>
    __device__ __forceinline__ static void issue(float (&d)[kSums], Pack<uint32_t, 4> a,
                                                 uint64_t weights, bool adds,
                                                 bool is_fresh = false) {
        if constexpr (kSums == 32) {
            VO_WGMMA_ON(64)
        } else if constexpr (kSums == 64) {
            VO_WGMMA_ON(128)
        } else if constexpr (kSums == 96) {
            VO_WGMMA_ON(192)
        } else {
            VO_WGMMA_ON(256)
        }
    }
};

} // namespace vo
