// What the two sides of the persistent kernel agree on: its tiles, and the two pipelines that hold
// them. One has a task's queries. The other has the tables of a relative bias, and then keys and
// values:
//
//     rel_w  rel_h  K2  K1 V2  K0 V1  V0
//
// The last tile comes first, so that the loop over the others masks nothing.
#pragma once

#include "kernels/cuda/kept.cuh"
#include "kernels/cuda/pipeline.cuh"
#include "kernels/cuda/ptx/tma.cuh"
#include "kernels/cuda/ptx/wgmma.cuh"
#include "kernels/cuda/swizzle.cuh"
#include "kernels/ops/attention/cuda/output.cuh"
#include "kernels/ops/attention/cuda/relative.cuh"

namespace vo::attention {

constexpr int kMostStages = 8, kMostQueryStages = 2;
// The sums of a wider head fit no warpgroup, so two score the same queries and sum half each.
constexpr int kWidestOfGroup = 256;
// With a relative bias, the rows of the grid are padded to this pitch. A warpgroup then has one row
// of queries, and a tile two rows of keys or a whole table.
constexpr int kGridPitch = 64, kGridKeys = 2 * kGridPitch;
constexpr int kBiasBytes = kGridPitch * AxisBias::kBytesOfKey; // of a warp

// A tile is a swizzled box of all its rows for each 64 columns.
constexpr __host__ __device__ int boxes_of(int width) {
    return (width + kBoxColumns - 1) / kBoxColumns;
}

constexpr __host__ __device__ int tile_bytes(int width, int rows) {
    return boxes_of(width) * rows * kSwizzleBytes;
}

template <int kPaddedWidth, int kGroups, int kKeysOfTile, bool kHasTables = false>
struct Tiling {
    static constexpr int kWidth = kPaddedWidth, kMostGroups = kGroups, kKeys = kKeysOfTile;
    static constexpr bool kIsRelative = kHasTables, kSharesQueries = kWidth > kWidestOfGroup;
};

struct WgmmaArguments {
    CUtensorMap q, k, v; // [batch, head, y, x, column]
    CUtensorMap v_token; // with a box of one token, for segments
    CUtensorMap rel_h, rel_w;
    Work work;
    int groups, stages, query_stages;
};

struct Ring : Pipeline {
    Cursor at = {};

    __device__ void advance() { Pipeline::advance(at); }
};

template <typename Shape>
struct Rings {
    Ring queries, tiles;

    // For a whole warp.
    __device__ explicit Rings(const WgmmaArguments &a) {
        extern __shared__ __align__(1024) uint4 tile_memory[];
        __shared__ Pipeline::Barriers barriers[kMostQueryStages + kMostStages];
        const int query_bytes = tile_bytes(Shape::kWidth, a.work.tasks.cut().queries);
        const uint32_t first = kept(shared_address(barriers)), memory = shared_address(tile_memory);
        queries = {{first, memory, a.query_stages, query_bytes}};
        tiles = {{first + kMostQueryStages * uint32_t(sizeof *barriers),
                  kept(queries.address({a.query_stages})), a.stages,
                  tile_bytes(Shape::kWidth, Shape::kKeys)}};
    }

    // For one warp, before a barrier of the block. The barriers of both rings are adjacent.
    __device__ void init(int consumer_warps) const {
        if (const int stage = threadIdx.x % kWarp; stage < kMostQueryStages + kMostStages)
            queries.init(stage, 1, consumer_warps);
    }

    __device__ uint32_t end() const { return tiles.address({tiles.stages}); }

    // A task without keys has one tile too.
    __device__ static int last_tile_of(const Task &task) {
        return max(task.end_key - task.first_key - 1, 0) / Shape::kKeys;
    }
};

} // namespace vo::attention
