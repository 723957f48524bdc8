// Blocks that read, then reduce, then write all get their data at about the same time if they start
// together, and DRAM idles while they all reduce. Starting the first wave in turns, at about the
// rate that DRAM can serve it, lets the first blocks write while the last still read.
#pragma once

#include "kernels/cuda/launch.cuh"

namespace vo {

class Pace {
  public:
    Pace() = default;

    // Each of `turns` turns reads `bytes`, and gets `percent` of the time that takes at DRAM's
    // peak.
    Pace(const vo_device *device, int percent, int64_t bytes, int turns)
        : cycles_(float(percent * bytes * device->cycles_per_byte / 100)), turns_(turns) {}

    __device__ __forceinline__ void await(int turn) const {
        const auto start = uint32_t(clock()), delay = turn < turns_ ? uint32_t(turn * cycles_) : 0;
        while (uint32_t(clock()) - start < delay)
            __nanosleep(100);
    }

  private:
    float cycles_;
    int turns_;
};

} // namespace vo
