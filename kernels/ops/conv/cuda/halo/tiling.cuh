// Cutting the output into tiles, and sharing a block's memory among the teams that compute them.
//
// A *tile* is a rectangle of output pixels, and its *patch* the input pixels under their windows. A
// *team* is a warpgroup, which takes a tile in *slices* of whole lines and up to 64 pixels.
#pragma once

#include "kernels/ops/conv/cuda/halo/weights.cuh"

namespace vo::halo {

constexpr int kSlicePixels = kWarpgroupRows;
constexpr int kGroupSteps = 4;  // that are read and multiplied together
constexpr int kMostSteps = 192; // of K
constexpr int kRoundPasses = 7; // over a patch of cells, whose loads are in flight together
constexpr int kTableStepBytes = kStepCells * sizeof(int);
constexpr int kBoxAlignment = 128, kMostBoxExtent = 256, kMostBoxStride = 8; // of TMA
// Of the output: a pack from each lane of a quad, for each pixel of a slice.
constexpr int kBoxRowBytes = 64, kBoxBytes = kSlicePixels * kBoxRowBytes;

// As their registers allow.
constexpr int most_teams(int parts, int columns) {
    return (parts == 1 ? 4 : 3) + (columns == kFewestColumns);
}

// A group is read from any step on.
__host__ __device__ inline int table_steps(const WeightLayout &weights) {
    return weights.steps + kGroupSteps - 1;
}

// A block keeps one tile of columns, which lies in one group.
inline int count_column_tiles(const WeightLayout &weights, int columns) {
    return weights.groups * int(vo_ceil_div(weights.outputs, columns));
}

// The knobs' values.
struct Choice {
    int columns, pixels, boxes;
};

// The widest access to the output and the addend. For pairs, a lane's two rows are neighbours.
enum class Access { kPacks, kPixelPairs, kElements };
// And to the input of cells. Words of two pixels take fewer loads.
enum class Source { kElements, kPlanarPairs, kRgbPairs };

struct Extents {
    int height, width;
};

// A patch in shared memory, in bytes.
struct PatchLayout {
    int pixel, row, whole;
    // In packs, each remainder of the stride has a plane, so that a tap's pixels are neighbours.
    int planes, plane;
    int margin; // in pairs, the pixel on the left that makes a row start on a word
};

// A block's shared memory has the weights, the notes, the boxes, the stages and a cell of zeros.
// The notes are the table of cells, or the mbarriers of packs.
struct Tiling {
    Extents tile, patch;
    PatchLayout layout;
    Access access;
    Source source;
    bool has_boxes;
    int slice_height, columns, stages, teams;
    int notes_offset, boxes_offset, patches_offset, zeros_offset;

    int shared_bytes() const { return zeros_offset + kCellBytes; }
    // What the threads of a team share in a row of cells.
    int row_units() const {
        return source == Source::kElements ? patch.width * layout.pixel / kCellBytes
                                           : patch.width / 2;
    }
};

// Whether it declines does not depend on the image's size, unless that has too many tiles.
visops_status plan_tiling(const visops_conv2d_desc *d, const WeightLayout &weights, Choice choice,
                          const vo_device *device, Tiling &tiling);
Choice propose_choice(const visops_conv2d_desc *d, const WeightLayout &weights, bool has_tma,
                      const vo_device *device);

} // namespace vo::halo
