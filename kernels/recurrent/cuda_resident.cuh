// The persistent kernel. In a turn, the warps wait for a group's states and multiply them by the
// weights in their registers. The owners then advance their cells and send the new states; with one
// slice, the sums never leave their registers. The latency of that chain limits it, so all else is
// done while the states travel.
//
// An Exchange takes the states to all blocks of the team:
//   send(turn, words)   in the warps that own the turn's group
//   receive(turn)       in all warps; gives a box in which their slices are complete
#pragma once

#include "kernels/recurrent/cuda_units.cuh"

namespace vo::recurrent {

template <template <typename, int> class Exchange, typename Arithmetic, typename Cell, int kSteps>
__global__ void __launch_bounds__(most_threads(weight_registers(Cell::kGates, kSteps)), 1)
    take_steps(const __grid_constant__ Arguments a) {
    const Team &team = a.team;
    Seat seat(a);
    // Columns, chunks and slices that only pad stay zero.
    for (int i = threadIdx.x; i < a.shared_bytes / 16; i += blockDim.x)
        in_shared<uint4>(shared_memory())[i] = {};
    __syncthreads();
    await_turn();

    seat.count_turns(a);
    Units<Arithmetic, Cell> units(a, seat);
    const Slice<Arithmetic, Cell::kGates, kSteps> slice(a, seat);
    const Partials<Arithmetic, Cell::kGates> partials(team, seat);
    Exchange<Arithmetic, kSteps> exchange(a, seat);
    if (seat.group >= 0 && seat.turns)
        exchange.send(seat.group, units.words());

#pragma unroll 1
    for (int turn = 0; turn < seat.turns; turn++) {
        const auto sums = slice.multiply(exchange.receive(turn));
        auto shares = sums.shares(0);
        if (team.slices > 1) {
            partials.give(turn, 0, shares);
            if (Arithmetic::kParts == 1 && team.halves > 1)
                partials.give(turn, 1, sums.shares(1));
            if ((turn & (team.groups - 1)) != seat.group) {
                pass_by(TURN_BARRIERS + box_of(turn), blockDim.x);
                continue;
            }
            meet(TURN_BARRIERS + box_of(turn), blockDim.x);
            shares = partials.take(turn);
        }
        units.advance(shares);
        const auto words = units.words();
        if (turn + team.groups < seat.turns)
            exchange.send(turn + team.groups, words);
        units.move_on();
    }
    units.finish(Seat(a));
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
