// Patches of pixels with few channels, in either layout and at any address. A pixel is padded to
// *cells* of 8 bytes, which is what a lane gives to a step for each of its rows. So a step takes
// any four cells of a window, and a table says which.
//
// A team copies its own patches, into two stages by turns, while other teams multiply.
#pragma once

#include "kernels/ops/conv/cuda/halo/cell_copier.cuh"

namespace vo::halo {

// Its members are those of PackPatches.
template <typename T>
class CellPatches {
  public:
    __device__ CellPatches(const Arguments &a, Team team, int group)
        : a_(a), team_(team), input_(a.input.data + group * a.weights.inputs * a.input.channel),
          stage_(2 * team.number) {
        const PatchLayout &layout = a.tiling.layout;
        write_table();
        // With one row for all of a matrix, ldmatrix gives a lane its own entry for each step.
        table_ = kept_by_lane(
            address_of(a.tiling.notes_offset + threadIdx.x % kWarp / 8 * kTableStepBytes));
        for (int half = 0; half < 2; half++) {
            const auto [y, x] = place_in_slice(a, Accumulator<8>::row_of(half));
            windows_[half] = kept_by_lane(y * a.y.stride * layout.row +
                                          (x * a.x.stride + layout.margin) * layout.pixel);
        }
    }

    __device__ __forceinline__ void start() const {
        prefetch(blockIdx.x + team_.number * gridDim.x);
    }
    __device__ __forceinline__ void go_on() const {}

    __device__ __forceinline__ uint32_t acquire(int tile, Corner at) const {
        const Tiling &t = a_.tiling;
        const uint32_t patch = t.patches_offset + stage_ * t.layout.whole;
        const char *image = input_ + at.image * a_.input.image;
        const int top = a_.y.input_of(at.y), left = a_.x.input_of(at.x) - t.layout.margin;
        if constexpr (sizeof(T) == 4)
            CellCopier<T, Source::kElements>::copy(a_, image, top, left, patch);
        else if (t.source == Source::kRgbPairs)
            CellCopier<T, Source::kRgbPairs>::copy(a_, image, top, left, patch);
        else if (t.source == Source::kPlanarPairs)
            CellCopier<T, Source::kPlanarPairs>::copy(a_, image, top, left, patch);
        else
            CellCopier<T, Source::kElements>::copy(a_, image, top, left, patch);
        team_.meet();
        prefetch(tile + t.teams * gridDim.x);
        return patch;
    }

    __device__ __forceinline__ void release(int) { stage_ ^= 1; }

    template <int kSteps>
    __device__ __forceinline__ void read(uint32_t slice, int step, Operand<kSteps> &a) const {
        const Fragment offsets = ldmatrix(table_ + step * kTableStepBytes);
#pragma unroll
        for (int i = 0; i < 2 * kSteps; i++) {
            const uint2 cell = *shared_at<const uint2>(
                min(slice + windows_[i % 2] + offsets[i / 2], a_.tiling.zeros_offset));
            a.at(i % 2, i / 2 * 2) = cell.x, a.at(i % 2, i / 2 * 2 + 1) = cell.y;
        }
    }

  private:
    // Cells beyond the window lie beyond the patches, and `min` turns them into the cell of zeros.
    __device__ void write_table() const {
        const Tiling &t = a_.tiling;
        for (int i = threadIdx.x; i < table_steps(a_.weights) * kStepCells; i += blockDim.x) {
            const auto [tap, cell] = divide(i, a_.pixel_cells);
            const int offset = tap / a_.x.kernel * a_.y.dilation * t.layout.row +
                               tap % a_.x.kernel * a_.x.dilation * t.layout.pixel +
                               cell * kCellBytes;
            shared_at<int>(t.notes_offset)[i] = tap < a_.weights.taps ? offset : t.zeros_offset;
        }
        if (threadIdx.x == 0)
            *shared_at<uint2>(t.zeros_offset) = {};
    }

    // Brings most of a patch to L2: three elements of each row, which differ in column and channel.
    __device__ __forceinline__ void prefetch(int tile) const {
        const Extents patch = a_.tiling.patch;
        const Corner at = corner_of(a_, tile);
        const int row = threadIdx.x % kWarpgroup / 3, third = threadIdx.x % kWarpgroup % 3;
        const int y = a_.y.input_of(at.y) + row;
        const int x = a_.x.input_of(at.x) + (3 * third + 1) * patch.width / 8;
        if (tile < a_.tiles && row < patch.height && a_.y.has(y) && a_.x.has(x))
            prefetch_to_l2(input_ + at.image * a_.input.image + y * a_.input.row +
                           x * a_.input.pixel +
                           min(third, a_.weights.inputs - 1) * a_.input.channel);
    }

    const Arguments &a_;
    Team team_;
    const char *input_;
    int stage_;
    uint32_t table_, windows_[2];
};

} // namespace vo::halo
