// How the resident blocks of a team exchange their partial moments, round after round, through the
// workspace. A message carries its round in the same 16-byte word, so it needs no flag and no
// fence, and the reader polls for it.
#pragma once

#include "kernels/ops/norm/cuda/slices.cuh"

namespace vo {

class Exchange {
  public:
    static int64_t workspace_bytes(const Slicing &slicing, int teams) {
        return int64_t(teams) * kBuffers * slicing.sets * (slicing.slices + 1) * sizeof(Message);
    }

    __device__ Exchange(const Sliced &a, int team, int rank) : a_(a), team_(team), rank_(rank) {}

    // All blocks must have done this before any collects.
    __device__ void clear() const {
        for (int i = threadIdx.x; i < kBuffers * a_.slicing.sets; i += blockDim.x) {
            *at(i, i / kBuffers, rank_) = {};
            if (rank_ == 0)
                *at(i, i / kBuffers, a_.slicing.slices) = {};
        }
    }

    __device__ void send(int round, const Scratch &scratch) const {
        for (int set = threadIdx.x; set < a_.slicing.sets; set += blockDim.x)
            publish(round, set, rank_, scratch.moments[set]);
    }

    // For a whole block; the scratch's statistics are ready on return. If each block would read
    // many messages, each reduces some of the sets and publishes their totals.
    __device__ void collect(int round, const Scratch &scratch) const {
        const int sets = a_.slicing.sets, slices = a_.slicing.slices;
        if (sets == 1 || sets * slices <= blockDim.x)
            return merge_partials(a_, scratch,
                                  [&](int set, int sender) { return receive(round, set, sender); });
        if (rank_ < sets)
            reduce_sets(
                (sets - rank_ + slices - 1) / slices, slices,
                [&](int own, int sender) { return receive(round, rank_ + own * slices, sender); },
                [&](int own, Moments whole) {
                    publish(round, rank_ + own * slices, slices, whole);
                });
        for (int set = threadIdx.x; set < sets; set += blockDim.x)
            scratch.statistics[set] = a_.norm.eps.statistics(receive(round, set, slices));
        __syncthreads();
    }

  private:
    // Double buffering suffices: a block sends a round only after it has collected the one before,
    // which all have then sent.
    static constexpr int kBuffers = 2;

    struct alignas(16) Message {
        Moments moments;
        uint32_t round; // counted from 1
    };

    // The workspace is [team, buffer, set, sender], with one more sender for the total.
    __device__ Message *at(int round, int set, int sender) const {
        return static_cast<Message *>(a_.workspace) +
               ((team_ * kBuffers + round % kBuffers) * a_.slicing.sets + set) *
                   (a_.slicing.slices + 1) +
               sender;
    }

    __device__ void publish(int round, int set, int sender, Moments moments) const {
        const auto words = bit_cast<ulonglong2>(Message{moments, uint32_t(round + 1)});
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
        while (bit_cast<Message>(words).round != uint32_t(round + 1));
        return bit_cast<Message>(words).moments;
    }

    const Sliced &a_;
    int team_, rank_;
};

} // namespace vo
