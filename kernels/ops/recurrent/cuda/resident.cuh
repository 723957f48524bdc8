// The persistent kernel. In a step, the warps wait for the states and multiply them by the weights
// in their registers. The owners then advance their cells and send the new states; with one slice,
// the sums never leave their registers. The latency of that chain limits it, and as a scheduler has
// only a warp or two, every instruction in it counts.
//
// An Exchange takes the states to all blocks of the team:
//   send(step, words)        in the owners
//   receive(step, group)     in all warps; their slices of the group's states are then in the box
//   anticipate(step, group)  in all warps, once before they receive that, or close
//   close(step)              in all warps, in place of receiving the last states
#pragma once

#include "kernels/ops/recurrent/cuda/units.cuh"

namespace vo::recurrent {

template <template <typename, int> class Exchange, typename Arithmetic, typename Cell, int kSteps>
__global__ void __launch_bounds__(most_threads(weight_registers(Cell::kGates, kSteps)), 1)
    take_steps(const __grid_constant__ Arguments a) {
    const Team &team = a.team;
    Seat seat(a);
    // Columns, chunks and slices that only pad stay zero.
    for (int i = threadIdx.x; i < team.shared_bytes / 16; i += blockDim.x)
        in_shared<uint4>(shared_memory())[i] = {};
    __syncthreads();

    await_previous_kernel();
    seat.count_steps(a);
    Units<Arithmetic, Cell> units(a, seat);
    const Slice<Arithmetic, Cell::kGates, kSteps> slice(a, seat);
    Exchange<Arithmetic, kSteps> exchange(a, seat);
    const auto advance = [&](int step, const Shares<Arithmetic, Cell::kGates> &shares) {
        units.advance(a, step, shares);
        exchange.send(step + 1, units.words());
        units.move_on(step);
        if (exchange.kPolls)
            units.warm_cache(step);
    };
    if (seat.group >= 0)
        exchange.send(0, units.words());

    if (team.slices == 1) {
#pragma unroll 1
        for (int step = 0; step < seat.steps; step++) {
            exchange.anticipate(step, 0);
            exchange.receive(step, 0);
            advance(step, slice.multiply(step, 0).shares(0));
        }
    } else {
        const Partials<Arithmetic, Cell::kGates> partials(a, seat);
        exchange.anticipate(0, 0);
#pragma unroll 1
        for (int step = 0, group = 0; step < seat.steps;) {
            exchange.receive(step, group);
            const auto sums = slice.multiply(step, group * team.group_bytes);
            partials.give(step, group * team.halves, sums.shares(0));
            if (Arithmetic::kParts == 1 && team.halves > 1)
                partials.give(step, group * team.halves + 1, sums.shares(1));
            __syncthreads();

            const int next_group = team.groups - 1 - group, next_step = step + !next_group;
            if (group == seat.group) {
                const auto shares = partials.take(step);
                exchange.anticipate(next_step, next_group);
                advance(step, shares);
            } else {
                exchange.anticipate(next_step, next_group);
            }
            step = next_step;
            group = next_group;
        }
    }
    // Any earlier, its blocks would hold multiprocessors that other streams need.
    admit_next_kernel();
    units.finish(a);
    exchange.close(seat.steps);
}

using Kernel = void (*)(Arguments);

constexpr int kSliceSteps[] = {4, 8, 12, 16, 32};

// Null if no kernel holds slices of so many steps.
template <template <typename, int> class Exchange, int kIndex = 0>
Kernel kernel_for(const recurrent_shape &s, int steps) {
    if constexpr (kIndex == VO_COUNT(kSliceSteps))
        return nullptr;
    else if (steps != kSliceSteps[kIndex])
        return kernel_for<Exchange, kIndex + 1>(s, steps);
    else
        return with_arithmetic(s, [](auto arithmetic, auto cell) -> Kernel {
            using Cell = decltype(cell);
            if constexpr (weight_registers(Cell::kGates, kSliceSteps[kIndex]) <=
                          kMostWeightRegisters)
                return &take_steps<Exchange, decltype(arithmetic), Cell, kSliceSteps[kIndex]>;
            else
                return nullptr;
        });
}

} // namespace vo::recurrent
