// The epilogue's last step in 16 bits. A box passes through the warp's own buffer in shared memory,
// from which TMA stores it, or else the warp's lanes.
#pragma once

#include "kernels/cuda/ptx/tma.cuh"
#include "kernels/cuda/ptx/warps.cuh"
#include "kernels/gemm/epilogue/steps.cuh"
#include "kernels/gemm/problem.cuh"

namespace vo::gemm {

constexpr int kBoxBytes = kWarpRows * kSwizzleBytes;

__device__ __forceinline__ void stage_box(RoundedBox box, uint32_t buffer) {
#pragma unroll
    for (int i = 0; i < VO_COUNT(box.steps); i++)
        stmatrix(buffer + fragment_offset() ^ i * kStepBytes, box.steps[i]);
}

// For a whole warp: kCount staged boxes that lie side by side, in the buffer and in the output.
template <int kCount>
__device__ __forceinline__ void store_by_tma(const Output &output, Place at, uint32_t buffer) {
    fence_proxy_async();
    __syncwarp();
    const auto [down, y] = divide(at.row, output.panel_m);
    if (!elect_one())
        return;
#pragma unroll
    for (int i = 0; i < kCount; i++) {
        const auto [panel, x] = divide(at.column + i * kBoxColumns, output.panel_n);
        tma_store(output.map,
                  {x, panel & output.pairing, y, down * output.across + (panel >> output.pairing)},
                  buffer + i * kBoxBytes);
    }
    tma_store_commit_group();
}

// With kHasPacks, the output's rows start and end on 16 bytes.
template <bool kUsesTma, bool kHasPacks = false>
struct Store {
    const Problem &p;
    uint32_t buffer;

    __device__ __forceinline__ void operator()(RoundedBox box, Place at) const {
        if (kUsesTma)
            tma_store_wait_read();
        __syncwarp();
        stage_box(box, buffer);
        // TMA cuts a box at the output's edge, but not at a tile's, nor within a pack.
        const bool is_whole =
            at.column + kBoxColumns <= at.end || (at.end == p.n && p.output.grain == 16);
        if (kUsesTma && __builtin_expect(p.output.has_map && is_whole, 1))
            return store_by_tma<1>(p.output, at, buffer);
        __syncwarp();
        if (kHasPacks || p.output.grain == 16)
            copy_box<16>(at);
        else if (p.output.grain == 8)
            copy_box<8>(at);
        else if (p.output.grain == 4)
            copy_box<4>(at);
        else
            copy_box<2>(at);
    }

  private:
    template <int kGrain>
    __device__ __forceinline__ void copy_box(Place at) const {
        constexpr int kLanes = kGrain < 4 ? kWarp : kSwizzleBytes / kGrain; // in a row
        constexpr int kRowsAtOnce = kWarp / kLanes;
        const Output &output = p.output;
        const int height = output.panel_m.value;
        const int lane = threadIdx.x % kWarp, first_row = lane / kLanes;
        const auto offset_of = [&](int row) {
            const int y = divide(at.row + row, output.panel_m).remainder;
            return (int64_t(at.row + row - y) * output.across + y) * output.pitch;
        };
        const bool is_in_one_panel = divide(at.row, output.panel_m).remainder + kWarpRows <= height;
#pragma unroll 1
        for (int own = lane % kLanes * kGrain / 2; own < min(kBoxColumns, at.end - at.column);
             own += kLanes * kGrain / 2) {
            const auto [panel, x] = divide(at.column + own, output.panel_n);
            uint16_t *top = reinterpret_cast<uint16_t *>(output.data) +
                            int64_t(panel >> output.pairing) * height * output.pitch +
                            (panel & output.pairing ? output.pitch >> 1 : 0) + x;
            const auto read = [&](int row) {
                return *in_shared<const Bits<kGrain>>(buffer + swizzled(row, own / 8) +
                                                      own % 8 * 2);
            };
            const auto write = [](uint16_t *to, Bits<kGrain> bits) {
                __stwb(reinterpret_cast<Bits<kGrain> *>(to), bits);
            };
            if (is_in_one_panel) {
                top += offset_of(first_row);
#pragma unroll
                for (int row = 0; row < kWarpRows; row += kRowsAtOnce)
                    write(top + row * output.pitch, read(first_row + row));
            } else {
#pragma unroll 1
                for (int row = first_row; row < min(kWarpRows, p.m - at.row); row += kRowsAtOnce)
                    write(top + offset_of(row), read(row));
            }
        }
    }
};

} // namespace vo::gemm
