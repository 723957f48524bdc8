// A box of an implicit GEMM in a planar image of 16 bits, for the output and the addend. ldmatrix
// transposes it, so that a lane has four neighbouring pixels of each eighth channel, and a quad's
// accesses fill a sector.
#pragma once

#include "kernels/gemm/epilogue/store.cuh"

namespace vo::gemm {

// A lane's part of a box.
struct PixelRuns {
    static constexpr int kRun = 4, kChannelsAtOnce = 8, kCount = kBoxColumns / kChannelsAtOnce;
    using Run = Pack<uint16_t, kRun>;

    uint2 runs[kCount] = {};

    __device__ __forceinline__ void load(const Problem &p, Place at) {
        const auto *data = static_cast<const uint16_t *>(p.epilogue.addend.data);
        for_each(
            p, at,
            [&](uint2 &run, int64_t offset) {
                run = *reinterpret_cast<const uint2 *>(data + offset);
            },
            [&](uint2 &run, int i, int64_t offset) {
                (i < 2 ? run.x : run.y) |= uint32_t(data[offset]) << i % 2 * 16;
            });
    }

    __device__ __forceinline__ void store(const Problem &p, Place at) {
        auto *data = reinterpret_cast<uint16_t *>(p.output.data);
        for_each(
            p, at,
            [&](uint2 run, int64_t offset) { *reinterpret_cast<uint2 *>(data + offset) = run; },
            [&](uint2 run, int i, int64_t offset) {
                data[offset] = uint16_t((i < 2 ? run.x : run.y) >> i % 2 * 16);
            });
    }

  private:
    template <typename OfRun, typename OfPixel>
    __device__ __forceinline__ void for_each(const Problem &p, Place at, OfRun of_run,
                                             OfPixel of_pixel) {
        const int lane = threadIdx.x % kWarp, column = at.column + lane / 4;
        const int64_t step = kChannelsAtOnce * p.windows.channel_stride();
        const auto for_channels = [&](int row, auto function) {
            const int64_t first = p.windows.offset_of(row, column, 0);
#pragma unroll
            for (int j = 0; j < kCount; j++)
                if (row < p.m && column + j * kChannelsAtOnce < at.end)
                    function(runs[j], first + j * step);
        };
        const int first_row = at.row + lane % 4 * kRun;
        if (p.planes_have_runs)
            return for_channels(first_row, of_run);
#pragma unroll 1
        for (int i = 0; i < kRun; i++)
            for_channels(first_row + i,
                         [&](uint2 &run, int64_t offset) { of_pixel(run, i, offset); });
    }
};

struct StorePlanes {
    const Problem &p;
    uint32_t buffer;

    __device__ __forceinline__ void operator()(RoundedBox box, Place at) const {
        __syncwarp();
        stage_box(box, buffer);
        __syncwarp();
        // Of two matrices, the first has pixels 0, 1, 4, 5 and so on, and the second the others.
        const int lane = threadIdx.x % kWarp;
        const int row = lane % 8 / 2 * 4 + lane / 8 % 2 * 2 + lane % 2;
        PixelRuns own;
#pragma unroll
        for (int j = 0; j < own.kCount; j += 2) {
            const Fragment words = ldmatrix_trans(buffer + swizzled(row, j + lane / 16));
            own.runs[j] = {words[0], words[1]};
            own.runs[j + 1] = {words[2], words[3]};
        }
        own.store(p, at);
    }
};

// As Lookahead, for an addend alone.
class PlanarAddend {
  public:
    static constexpr int kColumns = kBoxColumns;

    __device__ __forceinline__ void fetch(const Problem &p, Place at) {
        own_ = {};
        if (p.epilogue.add)
            own_.load(p, at);
    }

    // Gives the addend in the accumulator's layout. The buffer has 16 pixels for each channel.
    __device__ __forceinline__ RoundedBox land(const Problem &p, Place, uint32_t buffer) const {
        RoundedBox box = {};
        if (!p.epilogue.add)
            return box;
        const int lane = threadIdx.x % kWarp;
        __syncwarp();
#pragma unroll
        for (int j = 0; j < own_.kCount; j++)
            in_shared<uint2>(buffer)[j * kWarp + lane] = own_.runs[j];
        __syncwarp();
        const int channel = lane / 16 * 8 + lane % 8;
#pragma unroll
        for (int i = 0; i < VO_COUNT(box.steps); i++)
            box.steps[i] = ldmatrix_trans(buffer + (16 * i + channel) * 32 + lane / 8 % 2 * 16);
        return box;
    }

  private:
    PixelRuns own_;
};

} // namespace vo::gemm
