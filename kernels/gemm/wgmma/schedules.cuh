// How the two consumer warpgroups of a block share its tiles.
#pragma once

#include "kernels/gemm/clip.cuh"
#include "kernels/gemm/wgmma/split_k.cuh"

namespace vo::gemm {

// Both work on each tile, 64 rows each. If the tile has only 64, they split K, each with a pipeline
// of its own. Near the end of a wide, unsplit tile in 16 bits, the second lets the first go ahead,
// so that each is in its epilogue while the other multiplies.
template <typename Mainloop, typename Epilogue>
struct Cooperative {
    static constexpr int kBufferBoxes = 1;

    __device__ static int warps_of_stage(const Scheduler &s) { return s.tile_m / kWarpRows; }

    __device__ __forceinline__ static void consume(const Problem &p, const Stages &stages,
                                                   int block_warp) {
        const Scheduler &s = p.scheduler;
        const int pipeline = block_warp * s.pipelines / kConsumerWarps,
                  split = s.split_of(pipeline);
        const int warp = block_warp - pipeline * kConsumerWarps / 2;
        const int first = s.first_k_block(split), end = s.first_k_block(split + 1);
        const Handover handover = !stages.lead ? Handover()
                                  : warp < 4 ? Handover{Handover::kNever, kNoBarrier, kSecondsTurn}
                                             : Handover{end - stages.lead, kSecondsTurn};
        Consumer consumer(stages, s, pipeline);
        const uint32_t buffer = stages.buffer_of(s, block_warp);
        Tile tile = s.at(blockIdx.y);
        // Without bounds, a settled bias is all that it reads before its first tile.
        if (!p.weights_are_settled || p.a_clip.low.data || p.epilogue.clip.low.data)
            await_previous_kernel();

        const UniformLimits<typename Mainloop::Element> limits(p.a_clip, p.epilogue.clip);
        Epilogue epilogue(p, limits.output);
        const auto column_of = [&](Tile tile) {
            return epilogue.output_columns(tile.column / Mainloop::kRowsOfColumn);
        };
        epilogue.prefetch(column_of(tile), first == 0);
        const Mainloop mainloop(p, warp, limits.input);
        // Two splits in one block finish half of the columns each, which keeps all warps busy.
        const bool halves =
            Epilogue::kCanHalve && s.pipelines == 2 && s.cluster.k == 1 && !epilogue.gates();
        if constexpr (Epilogue::kCanHalve)
            epilogue.halve(halves);
        const bool finishes = halves || split == owner_of_rows(s, warp);
        // The instruction cache starts cold, and only running code fills it.
        bool is_rehearsal = Epilogue::kCanRehearse && kept(stages.rehearses);
#pragma unroll 1
        for (int number = blockIdx.y; number < s.count; is_rehearsal = false) {
            const int row = tile.row + warp * kWarpRows,
                      column = column_of(tile) + halves * pipeline * Epilogue::kColumns / 2;
            if (!is_rehearsal)
                await_previous_kernel();
            epilogue.fetch(row, column, !kFetchesLate && finishes && !is_rehearsal);
            typename Mainloop::Result d;
            if (is_rehearsal) {
                d[0] = {};
            } else {
                epilogue.begin(d[0]);
                if constexpr (Mainloop::kNormalises) {
                    epilogue.operands().rows = mainloop(d, consumer, first, end, handover);
                } else if constexpr (kFetchesLate) {
                    const int late = finishes ? max(end - kFetchLead, (3 * first + end) / 4) : end;
                    mainloop(d, consumer, first, end, handover, [&](int k_block, Consumer::Stage) {
                        if (k_block == late)
                            epilogue.fetch(row, column);
                    });
                } else {
                    // Once the pipeline has started, so that its first loads do not queue behind
                    // these.
                    if (Epilogue::kColumns > Epilogue::kFetchedColumns && epilogue.adds() &&
                        finishes) {
                        consumer.peek();
                        epilogue.prefetch_addend(row, column, Epilogue::kFetchedColumns);
                    }
                    mainloop(d, consumer, first, end, handover);
                }
                tile = s.at(number += gridDim.y);
                epilogue.prefetch(column_of(tile), number < s.count);
                if (kFetchesLate && stages.looks_ahead && number < s.count)
                    epilogue.prefetch_addend(tile.row + warp * kWarpRows, column_of(tile));
                if (halves)
                    reduce_halves(d[0], pipeline, warp);
                else if (s.splits() > 1)
                    reduce_split_k(d[0], s, split, warp);
            }
            if (finishes || is_rehearsal)
                epilogue.finish(d[0], row, column, buffer, is_rehearsal);
        }
    }

  private:
    // The main loop then starts the loads of the epilogue's operands, up to so many k-blocks before
    // its end. Before it, they would delay its first product.
    static constexpr bool kFetchesLate = Mainloop::kHasSlack && Epilogue::kFetchesAll;
    static constexpr int kFetchLead = 16;
};

// They take whole tiles of 128 rows in turns, so one's epilogue runs behind the other's main loop.
template <typename Mainloop, typename Epilogue>
struct PingPong {
    static constexpr int kBufferBoxes = Epilogue::kBufferBoxes;

    __device__ static int warps_of_stage(const Scheduler &) { return kConsumerWarps / 2; }

    __device__ __forceinline__ static void consume(const Problem &p, const Stages &stages,
                                                   int block_warp) {
        const Scheduler &s = p.scheduler;
        const int stride = gridDim.y, warp = block_warp % 4;
        const bool is_second = block_warp >= 4;
        Consumer consumer(stages, s, 0);
        const uint32_t buffer = stages.buffer_of(s, block_warp, kBufferBoxes);
        await_previous_kernel();

        const UniformLimits<typename Mainloop::Element> limits(p.a_clip, p.epilogue.clip);
        Epilogue epilogue(p, limits.output);
        const Mainloop mainloop(p, warp, limits.input);
        int number = blockIdx.y + is_second * stride;
        Tile tile = s.at(number);
        epilogue.prefetch(epilogue.output_columns(tile.column), number < s.count);
        while (number < s.count) {
            Handover handover;
            if (number >= stride) {
                consumer.skip(s.k_blocks);
                handover = {0, is_second ? kSecondsTurn : kFirstsTurn};
            }
            if (number + stride < s.count)
                handover.to = is_second ? kFirstsTurn : kSecondsTurn;

            typename Mainloop::Result d;
            epilogue.begin(d[0]);
            d[1] = d[0];
            const int row = tile.row + warp * kWarpRows,
                      column = epilogue.output_columns(tile.column);
            epilogue.fetch_slices(row, kWarpgroupRows, column, buffer);
            tile = s.at(number += 2 * stride);
            if (stages.looks_ahead && number < s.count)
                epilogue.prefetch_slices(tile.row + warp * kWarpRows, kWarpgroupRows, tile.column);
            epilogue.prefetch(epilogue.output_columns(tile.column), number < s.count);
            mainloop(d, consumer, 0, s.k_blocks, handover);
            epilogue.finish(d, row, kWarpgroupRows, column, buffer);
        }
    }
};

} // namespace vo::gemm
