// Products on tensor cores: 16 rows in a warp's registers, times weights in shared memory.
//
// Everything is counted in 32-bit words, which makes the dtypes alike. A step is 8 words deep. Lane
// 4 * group + place holds rows `group` and `group + 8`: of each step's factors, words `place` and
// `place + 4`; of each 8 columns of sums, `2 * place` and the next.
#pragma once

#include "kernels/common/arrivals.cuh"

namespace vo {

// A kernel's arithmetic is __half, __nv_bfloat16 or one of these two, which store floats.
struct Tf32 {};
struct SplitTf32 {}; // x = high + low, and three products: all but low * low

template <typename Math>
using Element = std::conditional_t<std::is_empty_v<Math>, float, Math>;
template <typename Math>
constexpr int kParts = std::is_same_v<Math, SplitTf32> ? 2 : 1;
template <typename Math>
constexpr int kPerWord = 4 / sizeof(Element<Math>);

constexpr int kStepWords = 8, kWarpRows = 16;

// A lane's words or sums lie alternately in its two rows; this numbers them within one.
template <int kWords>
struct Rows {
    uint32_t words[2][kWords];
};

template <int kColumns>
struct Sums {
    float values[kColumns / 2];

    __device__ float &at(int row, int slot) { return values[slot / 2 * 4 + row * 2 + slot % 2]; }
};

// The high part first.
template <typename Math>
__device__ __forceinline__ Pack<uint32_t, kParts<Math>> parts_of(uint32_t word) {
    if constexpr (!std::is_empty_v<Math>) {
        return {word};
    } else {
        const float x = __uint_as_float(word);
        uint32_t high = word;
        // The high part stays finite, so that an infinity goes whole into the low one.
#if __CUDA_ARCH__ >= 900
        float limited = x;
        if (kParts<Math> == 2)
            asm("min.xorsign.abs.f32 %0, %0, 0f7F7FE000;" : "+f"(limited));
        asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(high) : "f"(limited));
#elif __CUDA_ARCH__ >= 800
        if (kParts<Math> == 2)
            asm("cvt.rna.satfinite.tf32.f32 %0, %1;" : "=r"(high) : "f"(x));
        else
            asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(high) : "f"(x));
#else
        // On sm_90, earlier code still packs the weights of sm_90a's kernels.
        const uint32_t size = word & 0x7fffffff;
        const uint32_t limited = kParts<Math> == 2 ? min(size, 0x7f7fe000U) : size;
        high = limited > 0x7f800000 ? 0x7fffffff : (word ^ size) | ((limited + 0x1000) & ~0x1fffU);
#endif
        if constexpr (kParts<Math> == 1)
            return {high};
        else
            return {high, __float_as_uint(x - __uint_as_float(high))};
    }
}

template <typename Math, int kSteps>
struct Factors {
    Pack<uint32_t, 4> of[kSteps][kParts<Math>];

    __device__ explicit Factors(const Rows<2 * kSteps> &rows) {
#pragma unroll
        for (int i = 0; i < 4 * kSteps; i++) {
            const auto parts = parts_of<Math>(rows.words[i % 2][i / 2]);
#pragma unroll
            for (int part = 0; part < kParts<Math>; part++)
                of[i / 4][part][i % 4] = parts[part];
        }
    }
};

// Calls term(step, part of the factors, part of the weights) for each product, the small ones
// first.
template <typename Math, int kSteps, typename Term>
__device__ __forceinline__ void for_each_term(Term term) {
#pragma unroll
    for (int step = 0; step < kSteps * (kParts<Math> - 1); step++) {
        term(step, 1, 0);
        term(step, 0, 1);
    }
#pragma unroll
    for (int step = 0; step < kSteps; step++)
        term(step, 0, 0);
}

// Weights lie as [step][part][8 columns][4 words of depth][column][word]. These are the bytes of
// one part of one step.
template <int kColumns>
constexpr int kPartBytes = kColumns *kStepWords * 4;

// One step of 8 columns.
template <typename Math>
__device__ __forceinline__ void
multiply_step([[maybe_unused]] float *sums, [[maybe_unused]] Pack<uint32_t, 4> a,
              [[maybe_unused]] uint32_t b0, [[maybe_unused]] uint32_t b1) {
#if __CUDA_ARCH__ >= 800
#define VO_MMA(depth, type)                                                                        \
    asm("mma.sync.aligned.m16n8" depth ".row.col.f32." type "." type ".f32 {%0, %1, %2, %3}, "     \
        "{%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                                            \
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                               \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
    if constexpr (std::is_same_v<Math, __half>)
        VO_MMA("k16", "f16");
    else if constexpr (std::is_same_v<Math, __nv_bfloat16>)
        VO_MMA("k16", "bf16");
    else
        VO_MMA("k8", "tf32");
#undef VO_MMA
#endif
}

// Four tiles of 8 rows by 4 words. Each lane gives the address of one row in shared memory.
__device__ __forceinline__ Pack<uint32_t, 4> load_matrices(uint32_t row) {
    Pack<uint32_t, 4> w;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(w[0]), "=r"(w[1]), "=r"(w[2]), "=r"(w[3])
                 : "r"(row)
                 : "memory");
    return w;
}

// The reverse, from sm_90 on.
__device__ __forceinline__ void store_matrices(uint32_t row, Pack<uint32_t, 4> w) {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row),
                 "r"(w[0]), "r"(w[1]), "r"(w[2]), "r"(w[3])
                 : "memory");
}

// The engine of sm_80, on which each warp reads the weights for itself.
struct Mma {
    static constexpr int kCapability = 80;

    // Adds to the sums, or with kFresh replaces them. `meanwhile` is other work, which an engine
    // may overlap with the product.
    template <bool kFresh, typename Math, int kSteps, int kColumns, typename Work>
    __device__ static void multiply(Sums<kColumns> &sums, const Factors<Math, kSteps> &factors,
                                    uint32_t weights, Work meanwhile) {
        meanwhile();
        if (kFresh)
            sums = {};
        const uint32_t own = weights + threadIdx.x % 32 * 16;
        for_each_term<Math, kSteps>([&](int step, int part, int weight_part) {
            const uint32_t start = own + (step * kParts<Math> + weight_part) * kPartBytes<kColumns>;
#pragma unroll
            for (int i = 0; i < kColumns / 16; i++) {
                const Pack<uint32_t, 4> b = load_matrices(start + i * kPartBytes<16>);
                multiply_step<Math>(&sums.values[8 * i], factors.of[step][part], b[0], b[1]);
                multiply_step<Math>(&sums.values[8 * i + 4], factors.of[step][part], b[2], b[3]);
            }
        });
    }
};

// Tensor cores truncate after every step. That bias would show in f32, so there each batch of steps
// starts from zero, and the FMA units add it.
template <typename Engine, typename Math, int kSteps, int kColumns, typename Work>
__device__ __forceinline__ void add_product(Sums<kColumns> &sums,
                                            const Factors<Math, kSteps> &factors, uint32_t weights,
                                            Work meanwhile) {
    if constexpr (kParts<Math> == 1) {
        Engine::template multiply<false>(sums, factors, weights, meanwhile);
    } else {
        Sums<kColumns> batch;
        Engine::template multiply<true>(batch, factors, weights, meanwhile);
#pragma unroll
        for (int i = 0; i < kColumns / 2; i++)
            sums.values[i] += batch.values[i];
    }
}

// Calls `function` with a value of the arithmetic for this dtype.
template <typename Function>
auto with_math(visops_dtype dtype, bool tf32, Function function) {
    if (dtype == VISOPS_F32)
        return tf32 ? function(Tf32()) : function(SplitTf32());
    return dtype == VISOPS_F16 ? function(__half()) : function(__nv_bfloat16());
}

} // namespace vo
