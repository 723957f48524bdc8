// Copying a patch into cells, through registers. A thread takes one column of *units*, each a cell
// or else two pixels, and the team as many whole rows in a pass as it has threads for.
#pragma once

#include "kernels/ops/conv/cuda/halo/arguments.cuh"

namespace vo::halo {

// Of 2 or 4 bytes, or else zeros. It takes no branch.
template <int kBytes>
__device__ __forceinline__ uint32_t load_if(bool exists, const void *from) {
    uint32_t bits = 0;
#define VO_LOAD_IF(type)                                                                           \
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %2, 0; @p ld.global." type " %0, [%1]; }"         \
                 : "+r"(bits)                                                                      \
                 : "l"(from), "r"(int(exists))                                                     \
                 : "memory")
    if constexpr (kBytes == 4)
        VO_LOAD_IF("u32");
    else
        VO_LOAD_IF("u16");
#undef VO_LOAD_IF
    return bits;
}

template <typename T, Source kSource>
class CellCopier {
    static constexpr int kPixels = kSource == Source::kElements ? 1 : 2; // of a unit
    static constexpr bool kIsRgb = kSource == Source::kRgbPairs;
    static constexpr int kChannels = kCellBytes / sizeof(T), kLoads = kIsRgb ? 3 : kChannels;

  public:
    // For a whole team. `from` is the first channel of an image, and the patch starts at `top` and
    // `left` in it.
    __device__ __forceinline__ static void copy(const Arguments &a, const char *from, int top,
                                                int left, uint32_t patch) {
        const Tiling &t = a.tiling;
        const int pass_rows = divide(kWarpgroup, a.row_units).quotient;
        const auto [first_row, unit] = divide(threadIdx.x % kWarpgroup, a.row_units);
        const auto [column, cell] =
            kPixels == 1 ? divide(unit, a.pixel_cells) : Division<int>{2 * unit, 0};
        const int x = left + column, end = first_row < pass_rows ? top + t.patch.height : top;
        const unsigned height = a.x.has(x) ? max(min(a.y.input, end), 0) : 0;
        const int loads = kIsRgb ? kLoads : a.weights.inputs - cell * kChannels;
        const int64_t load_stride = kIsRgb ? 4 : a.input.channel;
        from +=
            (top + first_row) * a.input.row + x * a.input.pixel + cell * kChannels * load_stride;
        uint32_t to = patch + first_row * t.layout.row + unit * kPixels * kCellBytes;
#pragma unroll 1
        for (int y = top + first_row; y < end; y += kRoundPasses * pass_rows) {
            uint32_t bits[kRoundPasses][kLoads];
#pragma unroll
            for (int pass = 0; pass < kRoundPasses; pass++, from += pass_rows * a.input.row)
#pragma unroll
                for (int i = 0; i < kLoads; i++)
                    bits[pass][i] = load_if<kPixels * sizeof(T)>(
                        unsigned(y + pass * pass_rows) < height && i < loads,
                        from + i * load_stride);
#pragma unroll
            for (int pass = 0; pass < kRoundPasses; pass++, to += pass_rows * t.layout.row)
                if (y + pass * pass_rows < end)
                    for (int pixel = 0; pixel < kPixels; pixel++)
                        shared_at<uint2>(to)[pixel] = cell_of(bits[pass], pixel);
        }
    }

  private:
    __device__ __forceinline__ static uint2 cell_of(const uint32_t (&bits)[kLoads], int pixel) {
        if constexpr (sizeof(T) == 4) {
            return {bits[0], bits[1]};
        } else if constexpr (kIsRgb) {
            return pixel ? uint2{__byte_perm(bits[1], bits[2], 0x5432), bits[2] >> 16}
                         : uint2{bits[0], bits[1] & 0xffff};
        } else {
            const int halves = pixel ? 0x7632 : 0x5410;
            return {__byte_perm(bits[0], bits[1], halves), __byte_perm(bits[2], bits[3], halves)};
        }
    }
};

} // namespace vo::halo
