// The epilogue of a split product. Its main loop is several times as long as one in 16 bits, so it
// is not hidden. A quad's outputs fill whole sectors, and go straight from its registers.
#pragma once

#include "kernels/gemm/clip.cuh"
#include "kernels/gemm/epilogue/addend.cuh"
#include "kernels/gemm/split.cuh"

namespace vo::gemm {

// A B of plain floats.
struct PlainWeights {
    static constexpr int kRun = 2; // neighbouring columns that a lane gets
    static constexpr bool kPadsBias = false;

    __device__ static int second_half(int n) { return n; }

    __device__ static float at(const Matrix &b, int column, int k) {
        return static_cast<const float *>(b.data)[column * b.pitch + k];
    }
};

// Where the rows of A, the addend and the output lie, if they are plain matrices.
struct MatrixRows {
    __device__ static int column_stride(const Problem &) { return 1; }
    __device__ static bool are_in_order(const Problem &) { return true; }

    __device__ static float *output_at(const Problem &p, int row, int column) {
        return reinterpret_cast<float *>(p.output.data) + row * p.output.pitch + column;
    }

    // It exists even for a row beyond the output.
    __device__ static const float *addend_at(const Problem &p, int row, int column) {
        return addend_row<float>(p, row) + column;
    }

    // Without parts, and in f64, as one long chain in f32 would round too often.
    template <typename WeightAt>
    __device__ __forceinline__ static float plain_sum(const Problem &p, int row, int column,
                                                      WeightAt weight_at) {
        const float *a = static_cast<const float *>(p.a.data) + row * p.a.pitch;
        double sum = p.epilogue.bias ? static_cast<const float *>(p.epilogue.bias)[column] : 0;
#pragma unroll 1
        for (int k = 0; k < p.k && !isnan(sum); k++)
            sum += double(clipped<float>(p.a_clip, k, a[k])) * weight_at(k);
        return float(sum);
    }
};

// Without kMayCombine, it has no code for a gate, a gain and an addend.
template <typename Weights, int kN, bool kMayCombine, typename Rows = MatrixRows>
class F32Epilogue {
  public:
    static constexpr int kColumns = kN, kFetchedColumns = 0;
    static constexpr bool kFetchesAll = false, kCanHalve = false, kCanRehearse = false;

    __device__ F32Epilogue(const Problem &p, Limits<float> limits) : p_(p), limits_(limits) {}

    // All these are as in the epilogue of 16 bits.
    __device__ bool gates() const { return kMayCombine && p_.epilogue.gates; }
    __device__ bool adds() const { return kMayCombine && p_.epilogue.add; }
    __device__ int output_columns(int sums) const { return sums >> gates(); }

    __device__ void prefetch(int column, bool takes_bias = true) {
        bias_column_ = takes_bias && p_.epilogue.bias ? column : p_.n;
    }

    __device__ void fetch(int, int, bool = true) const {}

    __device__ __forceinline__ void prefetch_addend(int row, int column, int = 0) const {
        if (Rows::are_in_order(p_))
            gemm::prefetch_addend<float>(p_, row, column, column + width_from(column));
    }

    __device__ __forceinline__ void begin(Accumulator<kN> &sums) const {
        const float *bias = static_cast<const float *>(p_.epilogue.bias) + bias_column_;
#pragma unroll
        for (int slot = 0; slot < kSlots; slot += kBiasRun) {
            using Run = Pack<float, kBiasRun>;
            const bool exists = output_column_of(slot) < p_.n - bias_column_;
            const Run run =
                exists ? load(reinterpret_cast<const Run *>(bias + weight_row_of(slot))) : Run();
#pragma unroll
            for (int i = 0; i < kBiasRun; i++)
                sums.at(0, slot + i) = sums.at(1, slot + i) = run[i];
        }
    }

    __device__ __forceinline__ void finish(Accumulator<kN> &sums, int row, int column, uint32_t,
                                           bool = false) const {
        const bool combines = kMayCombine && p_.combines;
        // Most problems pass each of the two outer conditions in one jump.
        const vo_epilogue &e = p_.epilogue;
        if (const bool is_finite = is_surely_finite(sums); !is_finite | combines) {
            if (!is_finite)
                mend_overflows(sums, row, column);
            if (adds() && e.add == VISOPS_ADD_BEFORE)
                add(sums, row, column);
            if (gates())
                clip(sums, column);
        }
        with_activation(e.act, [&](auto activate) {
#pragma unroll
            for (int i = 0; i < kHalfValues; i++)
                sums.values[i] = activate(sums.values[i]);
            if (gates())
                return;
#pragma unroll
            for (int i = kHalfValues; i < 2 * kHalfValues; i++)
                sums.values[i] = activate(sums.values[i]);
        });
        if (bool(e.clip.low.data) | combines) {
            if (!gates())
                clip(sums, column);
            if (combines)
                combine(sums, row, column);
        }
        if (p_.output.grain >= kRun * 4)
            store<kRun>(sums, row, column);
        else
            store<1>(sums, row, column);
    }

  private:
    static constexpr int kSlots = Accumulator<kN>::kSlots, kRun = Weights::kRun;
    static constexpr int kBiasRun = Weights::kPadsBias ? kRun : 1;
    static constexpr int kHalfValues = kN / 4; // of a gate

    __device__ static int column_of(int slot) {
        return (slot / kRun * 4 + threadIdx.x % 4) * kRun + slot % kRun;
    }

    __device__ bool is_second(int slot) const {
        return gates() && slot >= kSlots / 2;
    }

    // These two count from the tile's first column in the output.
    __device__ int output_column_of(int slot) const {
        return column_of(slot) - (is_second(slot) ? kN / 2 : 0);
    }

    __device__ int weight_row_of(int slot) const {
        return output_column_of(slot) + (is_second(slot) ? Weights::second_half(p_.n) : 0);
    }

    // Runs lie in rows that are dense.
    template <int kAtOnce>
    __device__ auto offset_of(int slot) const {
        return column_of(slot) * (kAtOnce > 1 ? 1 : Rows::column_stride(p_));
    }

    __device__ int width_from(int column) const {
        return min(p_.n - column, output_columns(kN));
    }

    // See kSplitScale.
    __device__ __forceinline__ void mend_overflows(Accumulator<kN> &sums, int first_row,
                                                   int first_column) const {
        Accumulator<kN> mended = sums; // in local memory
#pragma unroll 1
        for (int i = 0; i < kN / 2; i++) {
            const int half = i % 2, slot = i / 2;
            const int row = first_row + sums.row_of(half);
            const int column = first_column + weight_row_of(slot);
            if (!isfinite(mended.at(half, slot)) && row < p_.m &&
                first_column + output_column_of(slot) < p_.n)
                mended.at(half, slot) = Rows::plain_sum(
                    p_, row, column, [&](int k) { return Weights::at(p_.b, column, k); });
        }
        sums = mended;
    }

    __device__ __forceinline__ void clip(Accumulator<kN> &sums, int column) const {
        const vo_clip &clip = p_.epilogue.clip;
        if (varies_by_column(clip))
            clip_all(sums, [&](int slot) {
                const int first = is_second(slot) ? p_.n : 0;
                return Limits<float>::at(clip, first + column + output_column_of(slot),
                                         first + p_.n);
            });
        else if (clip.low.data)
            clip_all(sums, [&](int) { return limits_; });
    }

    template <typename LimitsAt>
    __device__ __forceinline__ static void clip_all(Accumulator<kN> &sums, LimitsAt limits_at) {
#pragma unroll
        for (int slot = 0; slot < kSlots; slot++) {
            const Limits<float> limits = limits_at(slot);
#pragma unroll
            for (int half = 0; half < 2; half++)
                sums.at(half, slot) = __uint_as_float(limits(__float_as_uint(sums.at(half, slot))));
        }
    }

    __device__ __forceinline__ void combine(Accumulator<kN> &sums, int row, int column) const {
        const vo_epilogue &e = p_.epilogue;
        if (gates()) {
#pragma unroll
            for (int i = 0; i < kHalfValues; i++)
                sums.values[i] *= sums.values[kHalfValues + i];
        }
        if (e.gain) {
            const float *gains = static_cast<const float *>(e.gain) + column;
#pragma unroll
            for (int slot = 0; slot < kSlots; slot++) {
                const float gain = column_of(slot) < p_.n - column ? gains[column_of(slot)] : 0;
                sums.at(0, slot) *= gain;
                sums.at(1, slot) *= gain;
            }
        }
        if (e.add == VISOPS_ADD_AFTER)
            add(sums, row, column);
    }

    __device__ __forceinline__ void add(Accumulator<kN> &sums, int row, int column) const {
        if (p_.addend_has_packs)
            add<kRun>(sums, row, column);
        else
            add<1>(sums, row, column);
    }

    template <int kAtOnce>
    __device__ __forceinline__ void add(Accumulator<kN> &sums, int first_row, int column) const {
        using Run = Pack<float, kAtOnce>;
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const float *line = Rows::addend_at(p_, first_row + sums.row_of(half), column);
#pragma unroll
            for (int slot = 0; slot < kSlots; slot += kAtOnce) {
                const Run run =
                    column_of(slot) < width_from(column)
                        ? load(reinterpret_cast<const Run *>(line + offset_of<kAtOnce>(slot)))
                        : Run();
#pragma unroll
                for (int i = 0; i < kAtOnce; i++)
                    sums.at(half, slot + i) += run[i];
            }
        }
    }

    template <int kAtOnce>
    __device__ __forceinline__ void store(Accumulator<kN> &sums, int first_row, int column) const {
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const int row = first_row + sums.row_of(half),
                      end = row < p_.m ? width_from(column) : 0;
            float *line = Rows::output_at(p_, row, column);
#pragma unroll
            for (int slot = 0; slot < kSlots; slot += kAtOnce) {
                Pack<float, kAtOnce> run;
#pragma unroll
                for (int i = 0; i < kAtOnce; i++)
                    run[i] = sums.at(half, slot + i);
                if (column_of(slot) < end)
                    __stwb(reinterpret_cast<Bits<4 * kAtOnce> *>(line + offset_of<kAtOnce>(slot)),
                           bit_cast<Bits<4 * kAtOnce>>(run));
            }
        }
    }

    const Problem &p_;
    Limits<float> limits_;
    int bias_column_;
};

} // namespace vo::gemm
