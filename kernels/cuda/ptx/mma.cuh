// Products on tensor cores: 16 rows in a warp's registers, times weights in shared memory.
//
// Everything is counted in 32-bit words, which makes the dtypes alike. A step is 8 words deep. Lane
// 4 * group + place holds rows `group` and `group + 8`: of each step's factors, words `place` and
// `place + 4`; of each 8 columns of sums, `2 * place` and the next.
#pragma once

#include "kernels/cuda/ptx/mbarrier.cuh"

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

__device__ __forceinline__ uint32_t round_to_tf32(float x) {
    uint32_t bits = __float_as_uint(x);
#if __CUDA_ARCH__ >= 900
    asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(bits) : "f"(x));
#elif __CUDA_ARCH__ >= 800
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(x));
#else
    // On sm_90, earlier code still packs the weights of sm_90a's kernels.
    bits = isnan(x) ? 0x7fffffff : (bits + 0x1000) & ~0x1fffU;
#endif
    return bits;
}

// The high part first. A product of parts is not finite if x is not, or rounds to infinity.
__device__ __forceinline__ Pack<uint32_t, 2> split_tf32(float x) {
    const uint32_t high = round_to_tf32(x);
    return {high, __float_as_uint(x - __uint_as_float(high))};
}

// Both factors of a split product are scaled up, so that the smallest keep their low parts. The
// largest then overflow, and a kernel computes each sum that is not finite again, without parts.
constexpr float kSplitScale = 0x1p16F, kSplitUnscale = 1 / (kSplitScale * kSplitScale);

template <typename Math>
__device__ __forceinline__ Pack<uint32_t, kParts<Math>> parts_of(uint32_t word) {
    if constexpr (kParts<Math> == 2)
        return split_tf32(__uint_as_float(word) * kSplitScale);
    else
        return {std::is_same_v<Math, Tf32> ? round_to_tf32(__uint_as_float(word)) : word};
}

// For that, a weight whose parts would not be finite is packed as a NaN and itself.
__device__ __forceinline__ Pack<uint32_t, 2> recoverable(Pack<uint32_t, 2> parts, uint32_t word) {
    return isfinite(__uint_as_float(parts[0])) ? parts : Pack<uint32_t, 2>{0x7fffffff, word};
}

__device__ __forceinline__ float recover(float high, float low) {
    return isnan(high) ? low : (high + low) / kSplitScale;
}

template <typename Math, int kSteps>
struct Factors {
    Pack<uint32_t, 4> of[kSteps][kParts<Math>];
    Rows<2 * kSteps> whole;

    __device__ explicit Factors(const Rows<2 * kSteps> &rows) : whole(rows) {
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
mma_sync([[maybe_unused]] float *sums, [[maybe_unused]] Pack<uint32_t, 4> a,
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
__device__ __forceinline__ Pack<uint32_t, 4> ldmatrix(uint32_t row) {
    Pack<uint32_t, 4> w;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(w[0]), "=r"(w[1]), "=r"(w[2]), "=r"(w[3])
                 : "r"(row)
                 : "memory");
    return w;
}

// The reverse, from sm_90 on.
__device__ __forceinline__ void stmatrix(uint32_t row, Pack<uint32_t, 4> w) {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row),
                 "r"(w[0]), "r"(w[1]), "r"(w[2]), "r"(w[3])
                 : "memory");
}

// The engine of sm_80, on which each warp reads the weights for itself.
struct Mma {
    static constexpr int kCapability = 80;

    // Adds to the sums, or with kFresh replaces them. `meanwhile` is other work, which an engine
    // may overlap with the product. This one also takes weights that are stored whole, as one part.
    template <bool kFresh, int kStored, typename Math, int kSteps, int kColumns, typename Work>
    __device__ static void multiply(Sums<kColumns> &sums, const Factors<Math, kSteps> &factors,
                                    uint32_t weights, Work meanwhile) {
        meanwhile();
        if (kFresh)
            sums = {};
        const uint32_t own = weights + threadIdx.x % 32 * 16;
        for_each_term<Math, kSteps>([&](int step, int part, int weight_part) {
            const uint32_t start =
                own + (step * kStored + weight_part % kStored) * kPartBytes<kColumns>;
#pragma unroll
            for (int i = 0; i < kColumns / 16; i++) {
                Pack<uint32_t, 4> b = ldmatrix(start + i * kPartBytes<16>);
#pragma unroll
                for (uint32_t &word : b.values)
                    word = kStored < kParts<Math> ? parts_of<Math>(word)[weight_part] : word;
                mma_sync<Math>(&sums.values[8 * i], factors.of[step][part], b[0], b[1]);
                mma_sync<Math>(&sums.values[8 * i + 4], factors.of[step][part], b[2], b[3]);
            }
        });
    }
};

// False if a sum is not finite, and for some that are only huge. It takes two in an instruction.
template <int kColumns>
__device__ __forceinline__ bool are_surely_finite(const Sums<kColumns> &sums) {
    float products[2] = {};
#pragma unroll
    for (int i = 0; i < kColumns / 4; i++)
        products[i % 2] = fmaf(sums.values[2 * i], sums.values[2 * i + 1], products[i % 2]);
    return isfinite(products[0] + products[1]);
}

// For a whole warp: adds a split product of `rows` to the sums. weight(word, place, column) gives
// the other factor of that word in that place's lanes.
template <int kColumns, int kWords, typename Weight>
__device__ __forceinline__ void add_split(Sums<kColumns> &sums, Sums<kColumns> product,
                                          const Rows<kWords> &rows, Weight weight) {
    if (__builtin_expect(__any_sync(~0U, !are_surely_finite(product)), 0)) {
        Sums<kColumns> plain; // in local memory
#pragma unroll 1
        for (int slot = 0; slot < kColumns / 4; slot++) {
            const int column = slot / 2 * 8 + threadIdx.x % 4 * 2 + slot % 2;
            float of_row[2] = {};
#pragma unroll 1
            for (int place = 0; place < 4; place++) {
#pragma unroll
                for (int i = 0; i < 2 * kWords; i++)
                    of_row[i % 2] =
                        fmaf(__uint_as_float(__shfl_sync(~0U, rows.words[i % 2][i / 2], place, 4)),
                             weight(i / 2, place, column), of_row[i % 2]);
            }
            plain.at(0, slot) = of_row[0], plain.at(1, slot) = of_row[1];
        }
#pragma unroll
        for (int i = 0; i < kColumns / 2; i++) {
            if (!isfinite(product.values[i])) {
                sums.values[i] += plain.values[i];
                product.values[i] = 0;
            }
        }
    }
#pragma unroll
    for (int i = 0; i < kColumns / 2; i++)
        sums.values[i] = fmaf(product.values[i], kSplitUnscale, sums.values[i]);
}

// Tensor cores truncate after every step. That bias would show in f32, so there each batch of steps
// starts from zero, and the FMA units add it.
template <typename Engine, int kStored, typename Math, int kSteps, int kColumns, typename Work>
__device__ __forceinline__ void add_product(Sums<kColumns> &sums,
                                            const Factors<Math, kSteps> &factors, uint32_t weights,
                                            Work meanwhile) {
    if constexpr (kParts<Math> == 1) {
        Engine::template multiply<false, kStored>(sums, factors, weights, meanwhile);
    } else {
        Sums<kColumns> batch;
        Engine::template multiply<true, kStored>(batch, factors, weights, meanwhile);
        add_split(sums, batch, factors.whole, [&](int word, int place, int column) {
            const uint32_t high = weights + word / 2 * kStored * kPartBytes<kColumns> +
                                  column / 8 * kPartBytes<8> + word % 2 * kPartBytes<4> +
                                  column % 8 * 16 + place * 4;
            const float first = *in_shared<const float>(high);
            return kStored == 1
                       ? first
                       : recover(first, *in_shared<const float>(high + kPartBytes<kColumns>));
        });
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
