// The loader of plain matrices, by TMA. Blocks that need the same rows load half each, and
// multicast it to both.
#pragma once

#include "kernels/cuda/ptx/tma.cuh"
#include "kernels/gemm/wgmma/stages.cuh"

namespace vo::gemm {

class TmaLoader {
  public:
    struct Arguments {
        CUtensorMap maps[kSides];
        struct {
            const char *data;
            int64_t pitch; // in bytes
            int rows;
        } matrices[kSides];
        int k_block_elements;

        visops_status describe(TensorMapEncoder encode, const Gemm &gemm, int64_t rows_of_b,
                               const Scheduler &s) {
            const int size = int(visops_dtype_size(gemm.shape.dtype));
            k_block_elements = kSwizzleBytes / size;
            matrices[A] = {static_cast<const char *>(gemm.a.data), gemm.a.pitch * size,
                           int(gemm.shape.m)};
            matrices[B] = {static_cast<const char *>(gemm.b.data), gemm.b.pitch * size,
                           int(rows_of_b)};
            const int box_rows[] = {s.tile_m / s.cluster.n, s.tile_n / s.cluster.m};
            for (const Side side : {A, B}) {
                const auto &[data, pitch, rows] = matrices[side];
                VO_TRY(
                    encode(maps[side], data, size, gemm.shape.k, {{rows, pitch, box_rows[side]}}));
            }
            return VISOPS_OK;
        }
    };

    // For idle threads, as the kernel starts. The first k-block then comes from DRAM while TMA
    // still waits for its maps.
    __device__ static void prefetch_first(const Arguments &arguments, const Scheduler &s,
                                          int thread, int threads) {
        const Tile tile = s.at(blockIdx.y);
        const int64_t k_offset = int64_t(s.first_k_block(s.split_of(0))) * kSwizzleBytes;
        for (int i = thread; i < s.tile_m + s.tile_n; i += threads) {
            const auto &matrix = arguments.matrices[i < s.tile_m ? A : B];
            const int row = i < s.tile_m ? tile.row + i : tile.column + i - s.tile_m;
            if (row < matrix.rows)
                prefetch_to_l2(matrix.data + row * matrix.pitch + k_offset);
        }
    }

    // The rest are for one thread.
    __device__ static void prefetch_maps(const Arguments &arguments) {
        for (const CUtensorMap &map : arguments.maps)
            prefetch_tensormap(map);
    }

    __device__ TmaLoader(const Arguments &arguments, const Scheduler &s, Side side)
        : map_(arguments.maps[side]), side_(side), k_block_elements_(arguments.k_block_elements) {
        const ClusterShape &c = s.cluster;
        const int rows = side == A ? s.tile_m : s.tile_n;
        bytes_ = rows * kSwizzleBytes;
        own_row_ = (side == A ? c.own_n() : c.own_m()) * rows / 2;
        offset_ = (own_row_ + (side == A ? 0 : s.tile_m)) * kSwizzleBytes;
        blocks_ =
            side == A ? (c.n - 1) * (1 | 1 << c.m) << c.own_m() : (c.m - 1) * 3 << 2 * c.own_n();
    }

    __device__ __forceinline__ void load(Tile tile, int k_block, uint32_t stage,
                                         Mbarrier full) const {
        const int at[] = {k_block * k_block_elements_,
                          (side_ == A ? tile.row : tile.column) + own_row_};
        full.arrive_expect_tx(bytes_);
        if (blocks_)
            tma_load_multicast(stage + offset_, map_, at, full, uint16_t(blocks_));
        else
            tma_load(stage + offset_, map_, at, full);
    }

  private:
    const CUtensorMap &map_;
    Side side_;
    int k_block_elements_, bytes_, own_row_, offset_, blocks_;
};

} // namespace vo::gemm
