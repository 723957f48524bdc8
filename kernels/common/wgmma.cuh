// The engine of sm_90a: four warps multiply at once, and the tensor cores read the weights from
// shared memory themselves. Registers and weights are laid out as in mma.cuh.
#pragma once

#include "kernels/common/mma.cuh"

#define VO_SUMS_4(constraint, i)                                                                   \
    constraint(d[i]), constraint(d[(i) + 1]), constraint(d[(i) + 2]), constraint(d[(i) + 3])
#define VO_SUMS_16(constraint, i)                                                                  \
    VO_SUMS_4(constraint, i), VO_SUMS_4(constraint, (i) + 4), VO_SUMS_4(constraint, (i) + 8),      \
        VO_SUMS_4(constraint, (i) + 12)
#define VO_SUMS_OF_64(constraint) VO_SUMS_16(constraint, 0), VO_SUMS_16(constraint, 16)
#define VO_SUMS_OF_128(constraint)                                                                 \
    VO_SUMS_OF_64(constraint), VO_SUMS_16(constraint, 32), VO_SUMS_16(constraint, 48)

#define VO_FIRST_32                                                                                \
    "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, "   \
    "%20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define VO_OPERANDS_OF_64 "{" VO_FIRST_32 "}, {%32, %33, %34, %35}, %36"
#define VO_OPERANDS_OF_128                                                                         \
    "{" VO_FIRST_32 ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, "     \
    "%46, %47, %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63}, "  \
    "{%64, %65, %66, %67}, %68"

#define VO_WGMMA(columns, depth, type, options, constraint, keeps)                                 \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #columns depth ".f32." type "." type          \
                 " " VO_OPERANDS_OF_##columns ", " keeps ", 1, 1" options ";"                      \
                 : VO_SUMS_OF_##columns(constraint)                                                \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(weights))
#define VO_WGMMA_IN_MATH(columns, constraint, keeps)                                               \
    if constexpr (std::is_same_v<Math, __half>)                                                    \
        VO_WGMMA(columns, "k16", "f16", ", 0", constraint, keeps);                                 \
    else if constexpr (std::is_same_v<Math, __nv_bfloat16>)                                        \
        VO_WGMMA(columns, "k16", "bf16", ", 0", constraint, keeps);                                \
    else                                                                                           \
        VO_WGMMA(columns, "k8", "tf32", "", constraint, keeps)

namespace vo {

struct Wgmma {
    static constexpr int kCapability = 90;

    template <bool kFresh, typename Math, int kSteps, int kColumns, typename Work>
    __device__ static void multiply(Sums<kColumns> &sums, const Factors<Math, kSteps> &factors,
                                    uint32_t weights, Work meanwhile) {
        // In units of 16 bytes: the address, then the distances between tiles of 8 columns by 4
        // words, along the depth and across it.
        const uint64_t start = (weights >> 4 & 0x3fff) | 8 << 16 | 16ULL << 32;
        Factors<Math, kSteps> settled = factors;
        settle(settled);
        if (!kFresh)
            settle(sums);
        asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
        bool replaces = kFresh;
        for_each_term<Math, kSteps>([&](int step, int part, int weight_part) {
            const int bytes = (step * kParts<Math> + weight_part) * kPartBytes<kColumns>;
            issue<Math>(sums.values, settled.of[step][part], start + bytes / 16, replaces);
            replaces = false;
        });
        asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
        meanwhile();
        asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
        settle(sums);
    }

  private:
    // These keep the compiler from moving work on the registers past the fence or the wait.
    template <int kColumns>
    __device__ static void settle(Sums<kColumns> &sums) {
#pragma unroll
        for (float &value : sums.values)
            asm volatile("" : "+f"(value));
    }

    template <typename Math, int kSteps>
    __device__ static void settle(Factors<Math, kSteps> &factors) {
#pragma unroll
        for (int i = 0; i < kSteps * kParts<Math> * 4; i++)
            asm volatile("" : "+r"(factors.of[i / 4 % kSteps][i / 4 / kSteps][i % 4]));
    }

    template <typename Math>
    __device__ static void issue(float (&d)[32], Pack<uint32_t, 4> a, uint64_t weights,
                                 bool replaces) {
        if (replaces) {
            VO_WGMMA_IN_MATH(64, "=f", "0");
        } else {
            VO_WGMMA_IN_MATH(64, "+f", "1");
        }
    }

    template <typename Math>
    __device__ static void issue(float (&d)[64], Pack<uint32_t, 4> a, uint64_t weights,
                                 bool replaces) {
        if (replaces) {
            VO_WGMMA_IN_MATH(128, "=f", "0");
        } else {
            VO_WGMMA_IN_MATH(128, "+f", "1");
        }
    }
};

} // namespace vo
