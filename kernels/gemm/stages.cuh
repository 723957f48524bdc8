// The ring of stages through which a tile's factors pass. A stage holds one slice of the depth: the
// input's rows, then the weight's.
#pragma once

#include "kernels/gemm/tiles.cuh"

namespace vo::gemm {

enum Factor { INPUT, WEIGHT, kFactors }; // each has a loading warp on each track

class Ring {
  public:
    // For one warp, before a barrier of all blocks that share their loads.
    __device__ static void open(const Arguments &a) {
        if (const int stage = threadIdx.x % kWarp; stage < a.tiling.tracks * a.stages) {
            Mbarrier{gates() + stage * kGateBytes}.open(kFactors);
            Mbarrier{gates() + stage * kGateBytes + kEmptied}.open(a.tiling.tile_rows / kWarpRows *
                                                                   a.tiling.sharers());
        }
    }

  protected:
    // A stage's gate is a barrier that tells when it is filled, and then one for when it is
    // emptied.
    static constexpr int kGateBytes = 16, kEmptied = 8;

    __device__ Ring(const Arguments &a, uint32_t memory, int track)
        : gates_(kept(gates() + track * a.stages * kGateBytes)),
          memory_(kept(memory + track * a.stages * a.tiling.stage_bytes())),
          stages_(kept(a.stages)), stage_bytes_(kept(a.tiling.stage_bytes())) {}

    __device__ static uint32_t gates() {
        __shared__ uint4 of_stage[kMostStages];
        return shared_address(of_stage);
    }

    __device__ Mbarrier filled() const { return {gates_ + stage_ * kGateBytes}; }
    __device__ Mbarrier emptied() const { return {filled().address + kEmptied}; }
    __device__ uint32_t address() const { return memory_ + stage_ * stage_bytes_; }

    __device__ void advance() {
        const bool wraps = stage_ + 1 == stages_;
        stage_ = wraps ? 0 : stage_ + 1;
        lap_ ^= wraps;
    }

    uint32_t gates_, memory_;
    int stages_, stage_bytes_, stage_ = 0, lap_ = 0;
};

// A loading warp's side. Blocks that need the same rows load half each, for both.
class Filler : Ring {
  public:
    __device__ Filler(const Arguments &a, uint32_t memory, int track, Factor factor)
        : Ring(a, memory, track), map_(factor == INPUT ? a.input : a.weight) {
        const Tiling &t = a.tiling;
        const int rows = factor == INPUT ? t.tile_rows : t.tile_columns;
        bytes_ = rows * kBoxRowBytes;
        own_rows_ = (factor == INPUT ? t.place_across() : t.place_down()) * rows / 2;
        memory_ += (own_rows_ + (factor == INPUT ? 0 : t.tile_rows)) * kBoxRowBytes;
        blocks_ = factor == INPUT ? (t.across - 1) * (1 | 1 << t.down) << t.place_down()
                                  : (t.down - 1) * 3 << 2 * t.place_across();
    }

    // The rest are for one of its threads.
    __device__ void fill(int row, int slice) {
        emptied().await_nearby(lap_ + 1);
        filled().expect(bytes_);
        if (blocks_)
            map_.load(address(), slice * kBoxColumns, row + own_rows_, filled(), uint16_t(blocks_));
        else
            map_.load(address(), slice * kBoxColumns, row + own_rows_, filled());
        advance();
    }

    // A block must stay while its neighbours may still signal to it.
    __device__ void await_all_emptied() {
        for (int i = 0; i < stages_; i++, advance())
            emptied().await_nearby(lap_ + 1);
    }

  private:
    const TensorMap &map_;
    int bytes_, own_rows_, blocks_;
};

// A multiplying warp's side. It has a lane to tell each block that fills its stages.
class Taker : Ring {
  public:
    struct Stage {
        uint32_t address;
        Mbarrier emptied;
    };

    __device__ Taker(const Arguments &a, uint32_t memory, int track) : Ring(a, memory, track) {
        const int sharers = a.tiling.sharers(), lane = threadIdx.x % kWarp;
        told_ = kept_by_lane(
            lane < sharers ? mapa(sharers == 1 ? blockIdx.x : lane, gates_ + kEmptied) : 0);
    }

    __device__ __forceinline__ Stage take() {
        filled().await_nearby(lap_);
        const Stage taken = {address(), {told_ + stage_ * kGateBytes}};
        advance();
        return taken;
    }

    __device__ __forceinline__ void give_back(Stage stage) const {
        if (told_)
            stage.emptied.arrive();
    }

  private:
    uint32_t told_;
};

} // namespace vo::gemm
