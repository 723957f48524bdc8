// The epilogue of a split product. Its main loop is several times as long as one in 16 bits, so it
// is not hidden. A quad's outputs fill whole sectors, and go straight from its registers.
#pragma once

#include "kernels/gemm/clip.cuh"
#include "kernels/gemm/problem.cuh"
#include "kernels/gemm/split.cuh"

namespace vo::gemm {

// A B of plain floats.
struct PlainWeights {
    static constexpr int kRun = 2; // neighbouring columns that a lane gets
    static constexpr bool kPadsBias = false;

    __device__ static float at(const Matrix &b, int column, int k) {
        return static_cast<const float *>(b.data)[column * b.pitch + k];
    }
};

template <typename Weights, int kN>
class F32Epilogue {
  public:
    __device__ F32Epilogue(const Problem &p, Limits<float> limits) : p_(p), limits_(limits) {}

    // As in the epilogue of 16 bits.
    __device__ void prefetch(int column, bool takes_bias = true) {
        bias_column_ = takes_bias && p_.epilogue.bias ? column : p_.n;
    }

    __device__ __forceinline__ void begin(Accumulator<kN> &sums) const {
        const float *bias = static_cast<const float *>(p_.epilogue.bias) + bias_column_;
#pragma unroll
        for (int slot = 0; slot < kSlots; slot += kBiasRun) {
            using Run = Pack<float, kBiasRun>;
            const bool exists = column_of(slot) < p_.n - bias_column_;
            const Run run =
                exists ? load(reinterpret_cast<const Run *>(bias + column_of(slot))) : Run();
#pragma unroll
            for (int i = 0; i < kBiasRun; i++)
                sums.at(0, slot + i) = sums.at(1, slot + i) = run[i];
        }
    }

    __device__ __forceinline__ void finish(Accumulator<kN> &sums, int row, int column,
                                           uint32_t) const {
        if (__builtin_expect(!is_surely_finite(sums), 0))
            mend_overflows(sums, row, column);
        with_activation(p_.epilogue.act, [&](auto activate) {
#pragma unroll
            for (float &sum : sums.values)
                sum = activate(sum);
        });
        const vo_clip &clip = p_.epilogue.clip;
        if (varies_by_column(clip))
            clip_all(sums, [&](int own) { return Limits<float>::at(clip, column + own, p_.n); });
        else if (clip.low.data)
            clip_all(sums, [&](int) { return limits_; });
        if (p_.output.grain >= kRun * 4)
            store<kRun>(sums, row, column);
        else
            store<1>(sums, row, column);
    }

  private:
    static constexpr int kSlots = Accumulator<kN>::kSlots, kRun = Weights::kRun;
    static constexpr int kBiasRun = Weights::kPadsBias ? kRun : 1;

    __device__ static int column_of(int slot) {
        return (slot / kRun * 4 + threadIdx.x % 4) * kRun + slot % kRun;
    }

    // Without parts, and in f64, as one long chain in f32 would round too often.
    __device__ __forceinline__ float plain_sum(int row, int column) const {
        const float *a = static_cast<const float *>(p_.a.data) + row * p_.a.pitch;
        double sum = p_.epilogue.bias ? static_cast<const float *>(p_.epilogue.bias)[column] : 0;
#pragma unroll 1
        for (int k = 0; k < p_.k && !isnan(sum); k++)
            sum += double(clipped<float>(p_.a_clip, k, a[k])) * Weights::at(p_.b, column, k);
        return float(sum);
    }

    // See kSplitScale.
    __device__ __forceinline__ void mend_overflows(Accumulator<kN> &sums, int first_row,
                                                   int first_column) const {
        Accumulator<kN> mended = sums; // in local memory
#pragma unroll 1
        for (int i = 0; i < kN / 2; i++) {
            const int half = i % 2, slot = i / 2;
            const int row = first_row + sums.row_of(half), column = first_column + column_of(slot);
            if (!isfinite(mended.at(half, slot)) && row < p_.m && column < p_.n)
                mended.at(half, slot) = plain_sum(row, column);
        }
        sums = mended;
    }

    template <typename LimitsAt>
    __device__ __forceinline__ static void clip_all(Accumulator<kN> &sums, LimitsAt limits_at) {
#pragma unroll
        for (int slot = 0; slot < kSlots; slot++) {
            const Limits<float> limits = limits_at(column_of(slot));
#pragma unroll
            for (int half = 0; half < 2; half++)
                sums.at(half, slot) = __uint_as_float(limits(__float_as_uint(sums.at(half, slot))));
        }
    }

    template <int kAtOnce>
    __device__ __forceinline__ void store(Accumulator<kN> &sums, int first_row, int column) const {
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const int row = first_row + sums.row_of(half), end = row < p_.m ? p_.n - column : 0;
            float *line =
                reinterpret_cast<float *>(p_.output.data) + row * p_.output.pitch + column;
#pragma unroll
            for (int slot = 0; slot < kSlots; slot += kAtOnce) {
                Pack<float, kAtOnce> run;
#pragma unroll
                for (int i = 0; i < kAtOnce; i++)
                    run[i] = sums.at(half, slot + i);
                if (column_of(slot) < end)
                    __stwb(reinterpret_cast<Bits<4 * kAtOnce> *>(line + column_of(slot)),
                           bit_cast<Bits<4 * kAtOnce>>(run));
            }
        }
    }

    const Problem &p_;
    Limits<float> limits_;
    int bias_column_;
};

} // namespace vo::gemm
