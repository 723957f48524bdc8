// The main loops of a consumer warp. Each keeps one group of wgmma in flight while it starts the
// next, and releases a stage when its last group is done.
#pragma once

#include "kernels/gemm/clip.cuh"
#include "kernels/gemm/split.cuh"
#include "kernels/gemm/wgmma/stages.cuh"

namespace vo::gemm {

constexpr int kBlockSteps = kSwizzleBytes / kStepBytes;

// A warp has an accumulator for each slice of 64 rows that its warpgroup takes.
template <int kN, int kSlices>
__device__ __forceinline__ void fence_slices(Accumulator<kN> (&d)[kSlices]) {
#pragma unroll
    for (Accumulator<kN> &slice : d)
        fence_registers(slice.values);
}

// A group of products must last as long as it takes to start the next. That calls for a whole
// k-block, but with A in registers wider tiles have room for only half.
constexpr int kWidestInOneGroup = 128;

constexpr int kSliceBytes = kWarpgroupRows * kSwizzleBytes;

// In 16 bits, with both operands in shared memory. With kSkipsPadding, it leaves out the steps that
// only pad an implicit GEMM's few channels to a k-block.
template <typename T, int kN, int kSlices, bool kSkipsPadding = false>
class PlainMainloop {
  public:
    using Element = T;
    using Result = Accumulator<kN>[kSlices];
    static constexpr int kRowsOfColumn = 1;
    static constexpr bool kHasSlack = true; // for other instructions between its products
    static constexpr bool kNormalises = false;

    __device__ PlainMainloop(const Problem &p, int warp, Limits<T>)
        : a_(kept(warp / 4 * kSliceBytes)), b_(kept(p.scheduler.tile_m * kSwizzleBytes)),
          channels_(p.windows.channels) {}

    __device__ __forceinline__ void operator()(Result &d, Consumer &consumer, int first, int end,
                                               Handover handover) const {
        (*this)(d, consumer, first, end, handover, [](int, Consumer::Stage) {});
    }

    // Calls meanwhile(k_block, stage) while the tensor cores have each.
    template <typename Meanwhile>
    __device__ __forceinline__ void operator()(Result &d, Consumer &consumer, int first, int end,
                                               Handover handover, Meanwhile meanwhile) const {
        constexpr int kStepChannels = kStepBytes / sizeof(T);
        if (!kSkipsPadding || __builtin_expect(channels_ > 3 * kStepChannels, 1))
            multiply<kBlockSteps>(d, consumer, first, end, handover, meanwhile);
        else if (channels_ > 2 * kStepChannels)
            multiply<3>(d, consumer, first, end, handover, meanwhile);
        else
            multiply<2>(d, consumer, first, end, handover, meanwhile);
    }

  private:
    template <int kSteps, typename Meanwhile>
    __device__ __forceinline__ void multiply(Result &d, Consumer &consumer, int first, int end,
                                             Handover handover, Meanwhile meanwhile) const {
        Consumer::Stage previous = {};
        int k_block = first;
        fence_slices(d);
#pragma unroll 1
        do {
            handover.before(k_block);
            const Consumer::Stage stage = consumer.wait();
            const auto a = MatrixDescriptor::swizzled(stage.address + a_),
                       b = MatrixDescriptor::swizzled(stage.address + b_);
            wgmma_fence();
#pragma unroll
            for (int step = 0; step < kSteps; step++)
#pragma unroll
                for (int i = 0; i < kSlices; i++)
                    wgmma<T>(d[i].values, a + (i * kSliceBytes + step * kStepBytes),
                             b + step * kStepBytes, true);
            wgmma_commit_group();
            wgmma_wait_group<1>();
            if (k_block > first)
                consumer.release(previous);
            previous = stage;
            meanwhile(k_block, stage);
        } while (++k_block < end);
        handover.after_last();
        wgmma_wait_group<0>();
        fence_slices(d);
        consumer.release(previous);
    }

    uint32_t a_, b_; // in a stage
    const int &channels_;
};

// What a main loop knows if A passes through its registers.
template <typename T>
struct RegisterSource {
    const Problem &p;
    uint32_t a, b; // in a stage
    Limits<T> uniform;
    bool varies; // the limits, from column to column

    __device__ RegisterSource(const Problem &problem, int warp, Limits<T> limits)
        : p(problem), a(kept_by_lane(warp * kWarpRows * kSwizzleBytes + fragment_offset())),
          b(kept(p.scheduler.tile_m * kSwizzleBytes)), uniform(limits),
          varies(kept(varies_by_column(p.a_clip) || limits.spoil_padding())) {}

    __device__ __forceinline__ Fragment read(Consumer::Stage stage, int step) const {
        return ldmatrix(stage.address + a ^ step * kStepBytes);
    }

    // A lane holds those of one word.
    __device__ __forceinline__ Limits<T> limits_of(int k_block) const {
        return Limits<T>::at(p.a_clip,
                             (k_block * kWarp + threadIdx.x % kWarp) * (4 / int(sizeof(T))), p.k);
    }
};

// In 16 bits, with A clipped on its way through registers, which reads no more shared memory than
// wgmma would itself. While one group is in the tensor cores, the next is read and clipped. Every
// instruction in this loop delays a product.
template <typename T, int kN>
class ClippingMainloop {
  public:
    using Element = T;
    using Result = Accumulator<kN>[1];
    static constexpr int kRowsOfColumn = 1;
    static constexpr bool kHasSlack = false, kNormalises = false;

    __device__ ClippingMainloop(const Problem &p, int warp, Limits<T> limits)
        : source_(p, warp, limits) {}

    __device__ __forceinline__ void operator()(Result &d, Consumer &consumer, int first, int end,
                                               Handover handover) const {
        if (source_.varies)
            multiply<true>(d, consumer, first, end, handover);
        else
            multiply<false>(d, consumer, first, end, handover);
    }

  private:
    static constexpr int kGroups = kN <= kWidestInOneGroup ? 1 : 2; // of a k-block
    static constexpr int kSteps = kBlockSteps / kGroups;
    using Group = Fragment[kSteps];

    template <bool kVaries>
    __device__ __forceinline__ void multiply(Result &d, Consumer &consumer, int k_block, int end,
                                             Handover handover) const {
        Consumer::Stage stage = consumer.wait(), previous = {};
        Group unclipped, even, odd;
        Limits<T> limits = source_.uniform;
        bool is_first = true;
        const auto goes_on_after = [&](Group &a, int group) {
            if (kVaries && group == 0)
                limits = source_.limits_of(k_block);
            clip<kVaries>(a, unclipped, limits, group);
            const Consumer::Stage own = stage;
            wgmma_group<T>(d[0].values, a,
                           MatrixDescriptor::swizzled(own.address + source_.b) +
                               group * kSteps * kStepBytes,
                           true);
            const bool ends_block = group == kGroups - 1, goes_on = !ends_block || ++k_block < end;
            if (goes_on) {
                if (ends_block) {
                    if (kGroups > 1)
                        handover.before(k_block);
                    stage = consumer.wait();
                }
                read(unclipped, stage, (group + 1) % kGroups);
            }
            wgmma_wait_group<1>();
            if (group == 0) {
                if (!is_first)
                    consumer.release(previous);
                previous = own;
            }
            is_first = false;
            return goes_on;
        };
        read(unclipped, stage, 0);
        fence_slices(d);
#pragma unroll 1
        while (goes_on_after(even, 0) && goes_on_after(odd, kGroups - 1)) {
        }
        handover.after_last();
        wgmma_wait_group<0>();
        fence_slices(d);
        consumer.release(previous);
    }

    __device__ __forceinline__ void read(Group &a, Consumer::Stage stage, int group) const {
#pragma unroll
        for (int i = 0; i < kSteps; i++)
            a[i] = source_.read(stage, group * kSteps + i);
    }

    template <bool kVaries>
    __device__ __forceinline__ static void clip(Group &to, Group &from, Limits<T> held, int group) {
#pragma unroll
        for (int i = 0; i < 4 * kSteps; i += 2) {
            const Limits<T> limits = kVaries ? held.of_word(group * 4 * kSteps + i) : held;
            asm volatile("" : "+r"(from[i / 4][i % 4]), "+r"(from[i / 4][i % 4 + 1]));
            to[i / 4][i % 4] = limits(from[i / 4][i % 4]);
            to[i / 4][i % 4 + 1] = limits(from[i / 4][i % 4 + 1]);
        }
    }

    RegisterSource<T> source_;
};

} // namespace vo::gemm
