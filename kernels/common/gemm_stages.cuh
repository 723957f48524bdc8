// The ring of stages through which a tile's factors pass. A stage holds one slice of the depth: the
// input's rows, then the weight's.
#pragma once

#include "kernels/common/gemm_tiles.cuh"

namespace vo::gemm {

class Stages {
  public:
    __device__ Stages(const Arguments &a, uint32_t memory) : a_(a), memory_(memory) {}

    // For one warp, before a barrier of all blocks that share their loads.
    __device__ void open() const {
        if (const int stage = threadIdx.x % kWarp; stage < a_.stages) {
            filled(stage).open();
            emptied(stage).open(a_.tiling.tile_rows / kWarpRows * a_.tiling.sharers());
        }
    }

    // These three are for the loading thread. A block loads its share of what its neighbours need
    // too.
    __device__ void prefetch(Tile tile, int slice) const {
        a_.input.prefetch(slice * kBoxColumns, tile.row + own_rows());
        a_.weight.prefetch(slice * kBoxColumns, tile.column + own_columns());
    }

    __device__ void fill(Tile tile, int slice) {
        const Tiling &t = a_.tiling;
        emptied(stage_).await_nearby(lap_ + 1);
        filled(stage_).expect(t.stage_bytes());
        const auto load = [&](const TensorMap &map, int box_row, int row, int sharers, int blocks) {
            const uint32_t box = address() + box_row * kBoxRowBytes;
            if (sharers == 1)
                map.load(box, slice * kBoxColumns, row, filled(stage_));
            else
                map.load(box, slice * kBoxColumns, row, filled(stage_), uint16_t(blocks));
        };
        load(a_.input, own_rows(), tile.row + own_rows(), t.across,
             (1 | 1 << t.down) << t.place_down());
        load(a_.weight, t.tile_rows + own_columns(), tile.column + own_columns(), t.down,
             3 << 2 * t.place_across());
        advance();
    }

    // A block must stay while its neighbours may still signal to it.
    __device__ void await_all_emptied() {
        for (int i = 0; i < a_.stages; i++, advance())
            emptied(stage_).await_nearby(lap_ + 1);
    }

    // The rest are for each multiplying warp. This gives the next stage's address.
    __device__ __forceinline__ uint32_t take() {
        filled(stage_).await_nearby(lap_);
        const uint32_t taken = address();
        advance();
        return taken;
    }

    // The oldest one that it holds.
    __device__ __forceinline__ void give_back() {
        const int sharers = a_.tiling.sharers(), lane = threadIdx.x % kWarp;
        if (lane < sharers)
            emptied(held_).arrive_in(sharers == 1 ? blockIdx.x : lane);
        held_ = held_ + 1 < a_.stages ? held_ + 1 : 0;
    }

  private:
    __device__ static Arrivals &filled(int stage) {
        __shared__ Arrivals of_stage[kMostStages];
        return of_stage[stage];
    }

    __device__ static Arrivals &emptied(int stage) {
        __shared__ Arrivals of_stage[kMostStages];
        return of_stage[stage];
    }

    __device__ int own_rows() const { return a_.tiling.place_across() * a_.tiling.tile_rows / 2; }
    __device__ int own_columns() const {
        return a_.tiling.place_down() * a_.tiling.tile_columns / 2;
    }
    __device__ uint32_t address() const { return memory_ + stage_ * a_.tiling.stage_bytes(); }

    __device__ void advance() {
        if (++stage_ == a_.stages) {
            stage_ = 0;
            lap_ ^= 1;
        }
    }

    const Arguments &a_;
    uint32_t memory_;
    int stage_ = 0, lap_ = 0, held_ = 0;
};

} // namespace vo::gemm
