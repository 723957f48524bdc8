// A and B as the loaders of the wgmma kernel get them: described to TMA.
#pragma once

#include "kernels/gemm/wgmma/stages.cuh"

namespace vo::gemm {

struct Sources {
    CUtensorMap maps[kSides];
    int element_bytes, rows_of_b;
    bool gathers;    // A's map is in im2col mode
    int second_half; // the row of B at which it starts, or 0 without a gate

    visops_status describe(TensorMapEncoder encode, const Problem &p) {
        const Scheduler &s = p.scheduler;
        second_half = p.epilogue.gates ? rows_of_b / 2 : 0;
        const int boxes_of_b = second_half ? 2 : s.cluster.m;
        VO_TRY(describe_a(encode, p, s.tile_m / s.cluster.n));
        return encode(maps[B], p.b.data, element_bytes, p.k,
                      {{rows_of_b, p.b.pitch * element_bytes, s.tile_n / boxes_of_b}});
    }

  private:
    visops_status describe_a(TensorMapEncoder encode, const Problem &p, int box_rows) {
        const int64_t pitch = p.a.pitch * element_bytes;
        if (!gathers)
            return encode(maps[A], p.a.data, element_bytes, p.k, {{p.m, pitch, box_rows}});
        const auto corners_along = [](const WindowAxis &a, int64_t stride) {
            return TensorMapEncoder::PixelAxis{
                a.input, stride, -a.padding, (a.output.value - 1) * a.stride - a.padding, a.stride};
        };
        const Windows &w = p.windows;
        const int64_t line = w.x.input * pitch;
        return encode.im2col(maps[A], p.a.data, element_bytes, w.channels,
                             corners_along(w.x, pitch), corners_along(w.y, line),
                             {w.images, w.y.input * line}, box_rows);
    }
};

} // namespace vo::gemm
