// A warp's epilogue in 16 bits, for 16 rows by N columns. The accumulator starts from the bias, and
// ends in a chain of steps.
#pragma once

#include "kernels/gemm/epilogue/bias.cuh"
#include "kernels/gemm/epilogue/combining.cuh"

namespace vo::gemm {

struct NoOperands {
    static constexpr int kColumns = kBoxColumns;

    __device__ void fetch(const Problem &, Place) {}
    __device__ NoOperands land(const Problem &, Place, uint32_t) const { return {}; }
};

// Those of a Gemm. A gate, a gain and an addend have kernels of their own, as a jump over unused
// code misses the instruction cache, which is much of a short kernel's epilogue.
template <typename T, bool kUsesTma, bool kCombining>
struct LinearSteps {
    using Element = T;
    using Operands = std::conditional_t<kCombining, Lookahead<T, kUsesTma>, NoOperands>;
    static constexpr bool kCombines = kCombining, kMayGate = kCombining,
                          kMayBeStraight = !kCombining;

    // For one box, with what its Operands gave, and with a gate's second half.
    template <typename Landed, int kSecond>
    __device__ __forceinline__ static auto of(const Problem &p, Limits<T> limits, uint32_t buffer,
                                              Landed landed, const Accumulator<kSecond> &second) {
        const vo_epilogue &e = p.epilogue;
        const Store<kUsesTma> store = {p, buffer};
        if constexpr (kCombines) {
            const ClipFloats<T> clip = {p, limits, landed.bounds[0], 0};
            const Gate<T, kSecond> gate = {second, {p, limits, landed.bounds[1], p.n}};
            const auto result =
                chain(only_if(e.add == VISOPS_ADD_BEFORE, Add<T>{buffer}), only_if(e.gates, clip),
                      Activate{e.act}, only_if(e.gates, gate), only_if(!e.gates, clip));
            return chain(only_if(!p.keeps_sums, result), only_if(e.gain, Scale<T>{landed.gains}),
                         only_if(e.add == VISOPS_ADD_AFTER, Add<T>{buffer}), Round<T>(), store);
        } else {
            return chain(Activate{e.act}, Round<T>(), Clip<T>{e.clip, limits}, store);
        }
    }

    // In straight code, the predicate that tells the sigmoid from SiLU would cost spills.
    __device__ static bool can_be_straight(const Problem &p) {
        return !p.epilogue.clip.low.data && p.epilogue.act != VISOPS_ACT_SIGMOID;
    }

    // Calls `function` with the steps before the store, in a form that has no branch.
    template <typename Function>
    __device__ __forceinline__ static void with_straight(const Problem &p, Function function) {
        const visops_activation act = p.epilogue.act;
        __builtin_assume(act != VISOPS_ACT_SIGMOID);
        with_activation<Precision::k16Bits>(act, [&](auto activate) {
            function(chain(EachValue<decltype(activate)>{activate}, Round<T>()));
        });
    }
};

template <typename Steps, int kN>
class Epilogue {
    using T = typename Steps::Element;

  public:
    static constexpr int kColumns = kN, kFetchedColumns = Steps::Operands::kColumns;
    static constexpr bool kFetchesAll = Steps::kCombines && kFetchedColumns == kN;
    static constexpr bool kCanHalve = kN % (2 * kBoxColumns) == 0;
    static constexpr bool kCanRehearse =
        kN <= 2 * kBoxColumns; // wider tiles stagger their epilogues

    static constexpr int kBufferBoxes = kN / kBoxColumns; // for a warp that takes many tiles

    __device__ Epilogue(const Problem &p, Limits<T> limits) : p_(p), limits_(limits) {}

    __device__ bool gates() const { return Steps::kMayGate && p_.epilogue.gates; }
    __device__ bool adds() const { return Steps::kCombines && p_.epilogue.add; }

    // With a gate, a tile has two columns of sums for each of the output's.
    __device__ int output_columns(int sums) const { return sums >> gates(); }

    // With this, it finishes only the first half of an accumulator.
    __device__ void halve(bool does) { is_halved_ = does; }

    // Well before `begin`. Of those that split K, only the first takes the bias.
    __device__ __forceinline__ void prefetch(int column, bool takes_bias = true) {
        bias_.load(takes_bias ? p_.epilogue.bias : nullptr, column, p_.n, gates());
    }

    // Before each `finish`, and best long before: starts to load the first operands.
    __device__ __forceinline__ void fetch(int row, int column, bool finishes = true) {
        operands_ = {};
        if (finishes)
            operands_.fetch(p_, place_of(row, column));
    }

    __device__ typename Steps::Operands &operands() { return operands_; }

    // Has the addend come to L2, from `skipped` columns on.
    __device__ __forceinline__ void prefetch_addend(int row, int column, int skipped = 0) const {
        gemm::prefetch_addend<T>(p_, row, column + skipped, place_of(row, column).end);
    }

    // As `fetch`, for two accumulators that lie `row_step` apart.
    __device__ __forceinline__ void fetch_slices(int row, int row_step, int column, uint32_t) {
        fetch(row, column);
        if (adds()) {
            prefetch_addend(row, column, kFetchedColumns);
            prefetch_addend(row + row_step, column);
        }
    }

    // A tile earlier still.
    __device__ void prefetch_slices(int, int, int) const {}

    // wgmma could ignore the accumulator in place of these zeros. But ptxas would then keep the
    // last tile's values alive, and leave its epilogue too few registers to overlap its
    // instructions.
    __device__ __forceinline__ void begin(Accumulator<kN> &d) const {
        if (p_.epilogue.bias)
            bias_.spread(d);
        else
            d = {};
    }

    // `buffer` is kBoxBytes of shared memory for the warp. A box is stored while the next is
    // computed, as a multiprocessor stores only 32 bytes a cycle.
    //
    // Unrolled, the boxes' code would overflow the instruction cache. As registers cannot be
    // indexed, the loop shifts the accumulator.
    //
    // A rehearsal needs a tensor map, as it takes one whole box below the output, which TMA drops.
    __device__ __forceinline__ void finish(Accumulator<kN> &d, int row, int column, uint32_t buffer,
                                           bool is_rehearsal = false) {
        constexpr int kBoxValues = kBoxColumns / 2, kRest = kN % kBoxColumns;
        Place at = is_rehearsal ? Place{p_.m, 0, kBoxColumns} : place_of(row, column);
#pragma unroll 1
        for (int box = 0; box < kN / kBoxColumns && at.column < at.end;
             box++, at.column += kBoxColumns) {
            finish_box<kBoxColumns>(d, at, buffer);
#pragma unroll
            for (int i = kBoxValues; i < kN / 2; i++)
                d.values[i - kBoxValues] = d.values[i];
        }
        if constexpr (kRest > 0) {
            if (at.column < at.end)
                finish_box<kRest>(d, at, buffer);
        }
    }

    // For a warp that takes many tiles, whose accumulators lie `row_step` apart. `buffer` holds one
    // of them. Alone on its scheduler, such a warp pays for every latency. So where TMA stores the
    // whole tile, the code is straight, and the boxes of an accumulator share one fence.
    template <int kSlices>
    __device__ __forceinline__ void finish(Accumulator<kN> (&d)[kSlices], int row, int row_step,
                                           int column, uint32_t buffer) {
        if constexpr (Steps::kMayBeStraight) {
            if (p_.output.has_map && column + kN <= p_.n && Steps::can_be_straight(p_))
                return Steps::with_straight(p_, [&](auto steps) {
#pragma unroll
                    for (int slice = 0; slice < kSlices; slice++)
                        finish_straight(steps, d[slice],
                                        {row + slice * row_step, column, column + kN}, buffer);
                });
        }
#pragma unroll 1
        for (int slice = 0; slice < kSlices; slice++) {
            finish(d[0], row + slice * row_step, column, buffer);
            fetch(row + (slice + 1) * row_step, column, slice + 1 < kSlices);
#pragma unroll
            for (int later = 1; later < kSlices; later++)
                d[later - 1] = d[later];
        }
    }

  private:
    __device__ Place place_of(int row, int column) const {
        return {row, column,
                row < p_.m ? min(column + (output_columns(kN) >> is_halved_), p_.n) : 0};
    }

    // The box that `d` starts with.
    template <int kWidth>
    __device__ __forceinline__ void finish_box(const Accumulator<kN> &d, Place at,
                                               uint32_t buffer) {
        const auto landed = operands_.land(p_, at, buffer);
        if (kN > kFetchedColumns && kWidth == kBoxColumns)
            operands_.fetch(p_, {at.row, at.column + kBoxColumns, at.end});
        constexpr int kSecond = kN / 2 < kBoxColumns ? kN / 2 : kBoxColumns;
        Steps::of(p_, limits_, buffer, landed,
                  columns_of<kSecond>(d, kN / 2))(columns_of<kWidth>(d), at);
    }

    template <typename Straight>
    __device__ __forceinline__ void finish_straight(Straight steps, const Accumulator<kN> &d,
                                                    Place at, uint32_t buffer) const {
        constexpr int kBoxes = kN / kBoxColumns;
        RoundedBox boxes[kBoxes];
#pragma unroll
        for (int i = 0; i < kBoxes; i++)
            boxes[i] = steps(columns_of<kBoxColumns>(d, i * kBoxColumns),
                             Place{at.row, at.column + i * kBoxColumns, at.end});
        tma_store_wait_read();
        __syncwarp();
#pragma unroll
        for (int i = 0; i < kBoxes; i++)
            stage_box(boxes[i], buffer + i * kBoxBytes);
        store_by_tma<kBoxes>(p_.output, at, buffer);
    }

    const Problem &p_;
    Limits<T> limits_;
    Bias<T, kN> bias_;
    typename Steps::Operands operands_;
    bool is_halved_ = false;
};

} // namespace vo::gemm
