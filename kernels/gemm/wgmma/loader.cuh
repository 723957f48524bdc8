// The loader of plain matrices, by TMA. Blocks that need the same rows load half each, and
// multicast it to both. With a gate, each half of a tile's B comes from that half of the matrix.
#pragma once

#include "kernels/cuda/ptx/tma.cuh"
#include "kernels/gemm/wgmma/sources.cuh"

namespace vo::gemm {

class TmaLoader {
  public:
    // For idle threads, as the kernel starts. The first k-block then comes from DRAM while TMA
    // still waits for its maps.
    __device__ static void prefetch_first(const Sources &sources, const Problem &p, int thread,
                                          int threads) {
        const Scheduler &s = p.scheduler;
        const Tile tile = s.at(blockIdx.y);
        const int64_t k_offset = int64_t(s.first_k_block(s.split_of(0))) * kSwizzleBytes;
        for (int i = thread; i < s.tile_m + s.tile_n; i += threads) {
            const bool is_of_a = i < s.tile_m;
            const Matrix &matrix = is_of_a ? p.a : p.b;
            int row = is_of_a ? tile.row + i : (tile.column >> p.epilogue.gates) + i - s.tile_m;
            if (sources.second_half && i >= s.tile_m + s.tile_n / 2)
                row += sources.second_half - s.tile_n / 2;
            if (row < (is_of_a ? p.m : sources.rows_of_b))
                prefetch_to_l2(static_cast<const char *>(matrix.data) +
                               row * matrix.pitch * sources.element_bytes + k_offset);
        }
    }

    // The rest are for one thread.
    __device__ static void prefetch_maps(const Sources &sources) {
        for (const CUtensorMap &map : sources.maps)
            prefetch_tensormap(map);
    }

    __device__ TmaLoader(const Sources &sources, const Problem &p, Side side)
        : map_(sources.maps[side]), side_(side), second_half_(side == B ? sources.second_half : 0),
          k_block_elements_(sources.element_bytes == 2 ? kSwizzleBytes / 2 : kSwizzleBytes / 4) {
        const Scheduler &s = p.scheduler;
        const ClusterShape &c = s.cluster;
        const int rows = side == A ? s.tile_m : s.tile_n;
        bytes_ = rows * kSwizzleBytes;
        const int own_half = side == A ? c.own_n() : c.own_m();
        own_row_ = own_half * (second_half_ ? second_half_ : rows / 2);
        offset_ = (own_half * rows / 2 + (side == A ? 0 : s.tile_m)) * kSwizzleBytes;
        blocks_ =
            side == A ? (c.n - 1) * (1 | 1 << c.m) << c.own_m() : (c.m - 1) * 3 << 2 * c.own_n();
    }

    // Before a tile's k-blocks, which come in order from this one on.
    __device__ void move_to(Tile, int) {}

    __device__ __forceinline__ void load(Tile tile, int k_block, uint32_t stage,
                                         Mbarrier full) const {
        const int at[] = {k_block * k_block_elements_,
                          (side_ == A ? tile.row : tile.column >> (second_half_ != 0)) + own_row_};
        full.arrive_expect_tx(bytes_);
        if (blocks_)
            return tma_load_multicast(stage + offset_, map_, at, full, uint16_t(blocks_));
        tma_load(stage + offset_, map_, at, full);
        if (second_half_)
            tma_load(stage + offset_ + bytes_ / 2, map_, {at[0], at[1] + second_half_}, full);
    }

  protected:
    const CUtensorMap &map_;
    Side side_;
    int second_half_, k_block_elements_, bytes_, own_row_, offset_, blocks_;
};

} // namespace vo::gemm
