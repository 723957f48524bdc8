// One thread's walk down a column of bins, for one pack of channels-last pixels.
//
// The column's taps across stay in registers. So do the sums across of the last two rows, which is
// all that a bin can share with the one above. Each row is therefore read once for a column.
#pragma once

#include "kernels/ops/roi_align/cuda/table.cuh"

namespace vo {

// A bin's taps down: weights for the two rows that are held, and the taps on new rows.
template <typename real>
struct alignas(16) Step {
    static constexpr real kUnused = -1;

    real before_last, last;
    int first, end;
};

// `above` is empty for the bin where a walk starts.
template <typename real>
__device__ Step<real> step_to(const roi_tap<real> *taps, roi_span bin, roi_span above) {
    const roi_tap<real> *const own = taps + bin.first, *const after =
                                                           taps + above.first + above.count;
    const int most = min(bin.count, above.count), end = bin.first + bin.count;
    if (most >= 2 && own[0].pixel == after[-2].pixel && own[1].pixel == after[-1].pixel)
        return {own[0].weight, own[1].weight, bin.first + 2, end};
    if (most >= 1 && own[0].pixel == after[-1].pixel)
        return {Step<real>::kUnused, own[0].weight, bin.first + 1, end};
    return {Step<real>::kUnused, Step<real>::kUnused, bin.first, end};
}

constexpr int kMaxHeld = 4;

template <typename T, int N, int kHeld>
class Column {
    using real = Real<T>;
    using Words = Bits<sizeof(Pack<T, N>)>;

    const Words *corner;

    const roi_tap<real> *taps;
    int count;
    roi_tap<real> held[kHeld];
    Words words[kHeld] = {}; // those without a tap stay zero

  public:
    // Taps down and across hold offsets from `origin`, in packs.
    __device__ Column(const Words *origin, const roi_tap<real> *first, int tap_count)
        : corner(opaque(origin)), taps(first), count(tap_count) {
#pragma unroll
        for (int t = 0; t < kHeld; t++)
            held[t] = t < count ? taps[t] : roi_tap<real>{};
    }

    __device__ Pack<real, N> sum_across(int row) {
#pragma unroll
        for (int t = 0; t < kHeld; t++)
            if (t < count)
                words[t] = __ldg(corner + unsigned(row + held[t].pixel));
        Pack<real, N> sums = scale(held[0].weight, bit_cast<Pack<T, N>>(words[0]));
#pragma unroll
        for (int t = 1; t < kHeld; t++)
            accumulate(sums, held[t].weight, bit_cast<Pack<T, N>>(words[t]));
        if constexpr (kHeld == kMaxHeld) {
#pragma unroll 1
            for (int first = kHeld; first < count; first += kHeld) {
#pragma unroll
                for (int t = 0; t < kHeld; t++)
                    if (first + t < count)
                        words[t] = __ldg(corner + unsigned(row + taps[first + t].pixel));
#pragma unroll
                for (int t = 0; t < kHeld; t++)
                    if (first + t < count)
                        accumulate(sums, taps[first + t].weight, bit_cast<Pack<T, N>>(words[t]));
            }
        }
        return sums;
    }

    // emit(sums) takes each bin in turn. There is at least one.
    template <typename Emit>
    __device__ void walk(const Step<real> *steps, int step_count, const roi_tap<real> *down,
                         Emit emit) {
        Pack<real, N> before_last = {}, last = {};
        const Step<real> *const end = steps + step_count;
#pragma unroll 1
        do {
            const Step<real> step = *steps;
            Pack<real, N> sums = {};
            if (step.before_last >= 0)
                accumulate(sums, step.before_last, before_last);
            if (step.last >= 0)
                accumulate(sums, step.last, last);
#pragma unroll 1
            for (const roi_tap<real> *at = down + step.first; at != down + step.end; at++) {
                const roi_tap<real> tap = *at;
                before_last = last;
                last = sum_across(tap.pixel);
                accumulate(sums, tap.weight, last);
            }
            emit(whole_mean<T>(sums));
        } while (++steps != end);
    }
};

} // namespace vo
