// The producer-consumer pipeline: a ring of stages in shared memory, each with two mbarriers.
// `full` completes a phase when the stage's bytes have landed, and `empty` when all its consumers
// have released it. Each side walks the ring with a Cursor of its own.
#pragma once

#include "kernels/cuda/ptx/mbarrier.cuh"

namespace vo {

struct Pipeline {
    struct Barriers {
        uint64_t full, empty;
    };

    struct Cursor {
        int stage, phase;
    };

    uint32_t barriers, memory; // of the first stage
    int stages, stage_bytes;

    // One thread for each stage, before a barrier of all producers and consumers.
    __device__ void init(int stage, int producers, int consumers) const {
        full({stage}).init(producers);
        empty({stage}).init(consumers);
    }

    __device__ uint32_t address(Cursor at) const { return memory + at.stage * stage_bytes; }

    __device__ Mbarrier full(Cursor at) const {
        return {barriers + at.stage * uint32_t(sizeof(Barriers))};
    }

    __device__ Mbarrier empty(Cursor at) const { return {full(at).address + Mbarrier::kBytes}; }

    __device__ void advance(Cursor &at) const {
        const bool wraps = at.stage + 1 == stages;
        at = {wraps ? 0 : at.stage + 1, at.phase ^ wraps};
    }

    // Until the stage's previous contents have been released. In the first lap, it returns at once.
    __device__ void producer_acquire(Cursor at) const { empty(at).wait(at.phase - 1); }

    // Gives the stage's address, once it is full.
    __device__ uint32_t consumer_wait(Cursor at) const {
        full(at).wait(at.phase);
        return address(at);
    }
};

} // namespace vo
