// How the resident blocks of a team pass their moments to each other, round after round, through
// the workspace. A letter carries its round in the same 16-byte word, so it needs no flag and no
// fence, and the reader polls for it.
#pragma once

#include "kernels/ops/norm/cuda/slices.cuh"

namespace vo {

class Mail {
  public:
    static int64_t workspace_bytes(const Slicing &slicing, int teams) {
        return int64_t(teams) * kBoxes * slicing.sets * (slicing.parts + 1) * sizeof(Letter);
    }

    __device__ Mail(const Sliced &a, int team, int part) : a_(a), team_(team), part_(part) {}

    // All blocks must have done this before any collects.
    __device__ void clear() const {
        for (int i = threadIdx.x; i < kBoxes * a_.slicing.sets; i += blockDim.x) {
            *at(i, i / kBoxes, part_) = {};
            if (part_ == 0)
                *at(i, i / kBoxes, a_.slicing.parts) = {};
        }
    }

    __device__ void send(int round, const Scratch &scratch) const {
        for (int set = threadIdx.x; set < a_.slicing.sets; set += blockDim.x)
            post(round, set, part_, scratch.moments[set]);
    }

    // For a whole block; the scratch's statistics are ready on return. If each block would read
    // many letters, the blocks share the sets and pass on the wholes.
    __device__ void collect(int round, const Scratch &scratch) const {
        const int sets = a_.slicing.sets, parts = a_.slicing.parts;
        if (sets == 1 || sets * parts <= blockDim.x)
            return gather(a_, scratch,
                          [&](int set, int sender) { return receive(round, set, sender); });
        if (part_ < sets)
            reduce_sets(
                (sets - part_ + parts - 1) / parts, parts,
                [&](int own, int sender) { return receive(round, part_ + own * parts, sender); },
                [&](int own, Moments whole) { post(round, part_ + own * parts, parts, whole); });
        for (int set = threadIdx.x; set < sets; set += blockDim.x)
            scratch.statistics[set] = a_.norm.eps.statistics(receive(round, set, parts));
        __syncthreads();
    }

  private:
    // A block sends a round only after it has collected the one before, which all have then sent.
    static constexpr int kBoxes = 2;

    struct alignas(16) Letter {
        Moments moments;
        uint32_t round; // counted from 1
    };

    // The workspace is [team, box, set, sender], with one more sender for the whole.
    __device__ Letter *at(int round, int set, int sender) const {
        return static_cast<Letter *>(a_.workspace) +
               ((team_ * kBoxes + round % kBoxes) * a_.slicing.sets + set) *
                   (a_.slicing.parts + 1) +
               sender;
    }

    __device__ void post(int round, int set, int sender, Moments moments) const {
        const auto words = bit_cast<ulonglong2>(Letter{moments, uint32_t(round + 1)});
        asm volatile("{ .reg .b128 word;\n"
                     "mov.b128 word, {%1, %2};\n"
                     "st.relaxed.gpu.b128 [%0], word; }" ::"l"(at(round, set, sender)),
                     "l"(words.x), "l"(words.y)
                     : "memory");
    }

    __device__ Moments receive(int round, int set, int sender) const {
        ulonglong2 words;
        do
            asm volatile("{ .reg .b128 word;\n"
                         "ld.relaxed.gpu.b128 word, [%2];\n"
                         "mov.b128 {%0, %1}, word; }"
                         : "=l"(words.x), "=l"(words.y)
                         : "l"(at(round, set, sender))
                         : "memory");
        while (bit_cast<Letter>(words).round != uint32_t(round + 1));
        return bit_cast<Letter>(words).moments;
    }

    const Sliced &a_;
    int team_, part_;
};

} // namespace vo
