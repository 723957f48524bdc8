// The loader of an implicit GEMM, by TMA's im2col mode. One instruction gathers a k-block of one
// tap for a tile's pixels, across the ends of rows and images, with zeros for the padding. B is a
// plain matrix, and so is the A of a 1x1 convolution.
#pragma once

#include "kernels/gemm/wgmma/loader.cuh"

namespace vo::gemm {

class Im2colLoader : public TmaLoader {
  public:
    // It passes over the rows of an A that is gathered.
    __device__ static void prefetch_first(const Sources &sources, const Problem &p, int thread,
                                          int threads) {
        TmaLoader::prefetch_first(sources, p, thread + sources.gathers * p.scheduler.tile_m,
                                  threads);
    }

    __device__ Im2colLoader(const Sources &sources, const Problem &p, Side side)
        : TmaLoader(sources, p, side), windows_(p.windows), gathers_(sources.gathers && side == A),
          phase_rows_(p.windows.has_phases() ? sources.rows_of_b / 4 : INT32_MAX) {}

    __device__ __forceinline__ void move_to(Tile tile, int k_block) {
        if (!gathers_)
            return;
        const Windows &w = windows_;
        // Without phases it is 0, also in a tile beyond N that only multicasts.
        const int phase = (tile.column >= phase_rows_) + (tile.column / 2 >= phase_rows_) +
                          (tile.column / 3 >= phase_rows_);
        const auto [tap, channel] = divide(k_block * k_block_elements_, w.tap_depth);
        const auto [down, across] = divide(tap, w.x.kernel);
        corner_ = w.corner_of(tile.row + own_row_);
        channel_ = channel;
        left_ = phase % 2;
        across_ = left_ + across * w.x.dilation;
        down_ = phase / 2 + down * w.y.dilation;
    }

    __device__ __forceinline__ void load(Tile tile, int k_block, uint32_t stage, Mbarrier full) {
        if (!gathers_)
            return TmaLoader::load(tile, k_block, stage, full);
        full.arrive_expect_tx(bytes_);
        tma_load_im2col(stage + offset_, map_, {channel_, corner_.x, corner_.y, corner_.image},
                        uint16_t(across_), uint16_t(down_), full, uint16_t(blocks_));
        advance();
    }

  private:
    // Without a division, as narrow tiles leave the producer few cycles for each k-block.
    __device__ __forceinline__ void advance() {
        const Windows &w = windows_;
        if ((channel_ += k_block_elements_) < w.tap_depth.value)
            return;
        channel_ = 0;
        if ((across_ += w.x.dilation) < left_ + w.x.kernel.value * w.x.dilation)
            return;
        across_ = left_;
        down_ += w.y.dilation;
    }

    const Windows &windows_;
    bool gathers_;
    int phase_rows_; // of B
    Windows::Corner corner_ = {};
    int channel_ = 0, left_ = 0, across_ = 0, down_ = 0; // of the next k-block, in the window
};

} // namespace vo::gemm
