// RoIAlign's backward without tables, shared memory or workspace, for any layout and size. A warp
// takes a run of pixels in a few channels. Its lanes look through 32 boxes at a time, and then each
// walks the taps on its own pixel. Instructions limit it.
#include "kernels/ops/roi_align/cuda/pooling.cuh"
#include "kernels/ops/roi_align_backward/geometry.h"

namespace vo::roi_backward {
namespace {

constexpr int kThreads = 128, kChannels = 16;

VO_INLINE int64_t run_count(const roi_shape &shape) {
    return shape.n * vo_ceil_div(shape.c, kChannels) * shape.h * vo_ceil_div(shape.w, kWarp);
}

template <typename real>
__device__ bool find_tap(const roi_axis<real> &axis, int bin, roi_span pixel, roi_tap<real> &tap) {
    roi_walk<real> walk = roi_walk_onto(&axis, bin, pixel);
    return roi_next_tap_on(&walk, pixel, &tap);
}

// `pooled` is the box's first bin in the first of `channels` channels.
template <typename T, typename real>
__device__ void add_box(const roi_shape &shape, const roi_box<real> &box, const T *pooled,
                        int channels, roi_span row, roi_span column, Pack<real, kChannels> &sums) {
    const roi_span down = roi_bins_on(&box.y, row), across = roi_bins_on(&box.x, column);
    roi_tap<real> tap_y, tap_x;
    for (int y = down.first; y < down.first + down.count; y++) {
        if (!find_tap(box.y, y, row, tap_y))
            continue;
        Pack<real, kChannels> line = {};
        for (int x = across.first; x < across.first + across.count; x++) {
            if (!find_tap(box.x, x, column, tap_x))
                continue;
            const T *const bin = pooled + (int64_t(y) * shape.bins_x + x) * shape.output_bin;
            Pack<T, kChannels> values;
#pragma unroll
            for (int i = 0; i < kChannels; i++)
                values[i] = bin[i < channels ? i * shape.output_channel : 0];
            accumulate(line, tap_y.weight * tap_x.weight, values);
        }
        accumulate(sums, real(1), line);
    }
}

template <typename T>
__global__ void __launch_bounds__(kThreads) direct(const roi_gradients g) {
    using real = Real<T>;
    const roi_shape &shape = g.shape;
    const real *const boxes = static_cast<const real *>(shape.boxes);
    const int64_t runs_in_row = vo_ceil_div(shape.w, kWarp),
                  groups = vo_ceil_div(shape.c, kChannels);
    const int lane = threadIdx.x % kWarp;
    await_turn();
    for (int64_t run = (int64_t(blockIdx.x) * kThreads + threadIdx.x) / kWarp;
         run < run_count(shape); run += int64_t(gridDim.x) * kThreads / kWarp) {
        const int64_t plane = run / runs_in_row / shape.h, image = plane / groups;
        const int channel = int(plane % groups) * kChannels, channels = shape.c - channel;
        const roi_span row = {int(run / runs_in_row % shape.h), 1},
                       columns = {int(run % runs_in_row) * kWarp, kWarp};
        const roi_span column = {columns.first + lane, 1};
        const auto is_over_run = [&](int index) {
            const roi_box<real> box = roi_box_of(&shape, boxes, index);
            return box.image == image && roi_spans_meet(roi_window(&box.y), row) &&
                   roi_spans_meet(roi_window(&box.x), columns);
        };
        Pack<real, kChannels> sums = {};
        for (int first = 0; first < shape.rois; first += kWarp) {
            for (unsigned hits =
                     __ballot_sync(~0U, first + lane < shape.rois && is_over_run(first + lane));
                 hits; hits &= hits - 1) {
                const int index = first + __ffs(hits) - 1;
                const T *const pooled = static_cast<const T *>(g.grad_output) +
                                        index * shape.output_box + channel * shape.output_channel;
                add_box(shape, roi_box_of(&shape, boxes, index), pooled, channels, row, column,
                        sums);
            }
        }
        const roi_strides strides = roi_strides_of(&shape, shape.levels);
        const int64_t at = image * strides.image + channel * strides.channel +
                           (int64_t(row.first) * shape.w + column.first) * strides.pixel;
        if (column.first < shape.w)
            store_elements(static_cast<T *>(g.grad_input) + at, strides.channel, sums, channels);
    }
}

visops_status prepare(vo_kernel *kernel) {
    const visops_roi_align_desc *desc = roi_desc_of(kernel->problem);
    kernel->guarantee.error_bound = vo_roi_backward_error_bound(desc);
    const auto function = with_type(desc->dtype, [](auto zero) { return &direct<decltype(zero)>; });
    return state_of<Launch<roi_gradients>>(kernel).load(kernel->device, function, kThreads, 0);
}

visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const roi_gradients g = vo_roi_gradients(kernel, call);
    return state_of<Launch<roi_gradients>>(kernel)(
        strided_grid(vo_ceil_div(run_count(g.shape), kThreads / kWarp)), call->stream, g);
}

} // namespace
} // namespace vo::roi_backward

extern "C" const vo_variant vo_roi_backward_direct_cuda = {
    .name = "direct",
    .revision = 2,
    .backend = VISOPS_BACKEND_CUDA,
    .takes_pitches = true,
    .prepare = vo::roi_backward::prepare,
    .run = vo::roi_backward::run,
};
