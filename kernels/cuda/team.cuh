// Teams of threads that each hold a row in registers.
#pragma once

#include "kernels/cuda/launch.cuh"

namespace vo {

// A team is any number of a warp's lanes, or else a whole block.
struct TeamLayout {
    Divisor lanes;
    int in_warp, in_block;
    int threads; // of a block

    TeamLayout() = default;
    TeamLayout(int team_lanes, int block_threads)
        : lanes(team_lanes), in_warp(kWarp / team_lanes),
          in_block(in_warp ? in_warp * (block_threads / kWarp) : 1),
          threads(in_warp ? block_threads : team_lanes) {}

    visops_status accept(int64_t teams) const {
        return teams <= INT32_MAX - kMaxThreads
                   ? VISOPS_OK
                   : vo_decline("it counts its teams of threads in 32 bits");
    }

    dim3 grid(int64_t teams) const { return dim3(unsigned(vo_ceil_div(teams, in_block))); }
};

// Threads without a row, as a warp's spare lanes are, still take part in every call.
template <bool kMayBeBlock>
struct Team {
    int lanes, lane;
    int index; // in the grid; INT32_MAX for spare lanes

    __device__ explicit Team(const TeamLayout &layout) : lanes(layout.lanes.value) {
        const auto [own, within] = divide(threadIdx.x % kWarp, layout.lanes);
        lane = is_block() ? threadIdx.x : within;
        index = is_block() || own < layout.in_warp
                    ? blockIdx.x * layout.in_block + threadIdx.x / kWarp * layout.in_warp + own
                    : INT32_MAX;
    }

    __device__ bool is_block() const { return kMayBeBlock && lanes > kWarp; }

    // Every thread gets the same bits.
    template <int N>
    __device__ __forceinline__ Pack<float, N> sum(Pack<float, N> values) const {
        const int first = is_block() ? 0 : threadIdx.x % kWarp - lane;
        const int last = min(first + lanes, kWarp) - 1;
#pragma unroll
        for (int distance = 1; distance < kWarp; distance *= 2)
#pragma unroll
            for (int i = 0; i < N; i++)
                asm volatile("{ .reg .pred within; .reg .f32 further;\n"
                             "shfl.sync.down.b32 further|within, %0, %1, %2, 0xffffffff;\n"
                             "@within add.f32 %0, %0, further; }"
                             : "+f"(values[i])
                             : "r"(distance), "r"(last));
        if (is_block())
            return sum_of_warps(values);
#pragma unroll
        for (int i = 0; i < N; i++)
            values[i] = __shfl_sync(~0U, values[i], first);
        return values;
    }

    // For a warp: calls `function` with the index of each team that wants it, one after another.
    // Only a block's first warp does so.
    template <typename Function>
    __device__ __forceinline__ void for_each_team(bool wants, Function function) const {
        for (uint32_t left = __ballot_sync(~0U, wants && !lane); left; left &= left - 1)
            function(__shfl_sync(~0U, index, __ffs(left) - 1));
    }

  private:
    template <int N>
    __device__ __forceinline__ Pack<float, N> sum_of_warps(Pack<float, N> of_first_lane) const {
        __shared__ Pack<float, N> of_warp[kMaxThreads / kWarp];
        __syncthreads(); // an earlier call may still be reading
        if (threadIdx.x % kWarp == 0)
            of_warp[threadIdx.x / kWarp] = of_first_lane;
        __syncthreads();
        Pack<float, N> sums = of_warp[0];
#pragma unroll 1
        for (int warp = 1; warp < lanes / kWarp; warp++)
#pragma unroll
            for (int i = 0; i < N; i++)
                sums[i] += of_warp[warp][i];
        return sums;
    }
};

// Keeps an address in registers, where the compiler would work it out anew for each access.
template <typename T>
__device__ __forceinline__ T *kept_global(T *pointer) {
    pointer = opaque(pointer);
    __builtin_assume(__isGlobal(pointer));
    return pointer;
}

// Of a team's row, of which this thread has `values`.
template <typename Team, int kPacks, int N>
__device__ __forceinline__ float sum_of_squares(const Team &team,
                                                const Pack<float, N> (&values)[kPacks]) {
    Pack<float, 1> squares = {};
#pragma unroll
    for (int i = 0; i < kPacks * N; i++)
        squares[0] = fmaf(values[i / N][i % N], values[i / N][i % N], squares[0]);
    return team.sum(squares)[0];
}

} // namespace vo
