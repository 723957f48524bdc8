// RoIAlign without tables, shared memory or workspace, for any layout and size. A thread takes a
// few channels of one bin and walks its taps on the way. Instructions and scattered loads limit it.
#include "kernels/ops/roi_align/cuda/pooling.cuh"

namespace vo {
namespace {

constexpr int kThreads = 128, kChannels = 4;

VO_INLINE int64_t item_count(const roi_shape &shape) {
    return shape.rois * vo_ceil_div(shape.c, kChannels) * shape.bins_y * shape.bins_x;
}

template <typename T>
__device__ auto pool_bin(const roi_shape &shape, int64_t index, int channel, int64_t bin) {
    using real = Real<T>;
    const roi_box<real> box = roi_box_of(&shape, static_cast<const real *>(shape.boxes), index);
    const roi_level &level = shape.levels[box.level];
    const roi_strides strides = roi_strides_of(&shape, &level);
    const T *input =
        static_cast<const T *>(level.data) + box.image * strides.image + channel * strides.channel;
    roi_walk<real> first_column = roi_walk_bin(&box.x, int(bin % shape.bins_x));
    first_column.share *= kMeanShare<T>;
    roi_walk<real> rows = roi_walk_bin(&box.y, int(bin / shape.bins_x));
    Pack<real, kChannels> sums = {};
    for (roi_tap<real> y, x; roi_next_tap(&rows, &y);) {
        Pack<real, kChannels> across = {};
        for (roi_walk<real> columns = first_column; roi_next_tap(&columns, &x);) {
            const T *pixel = input + (int64_t(y.pixel) * level.w + x.pixel) * strides.pixel;
            Pack<T, kChannels> values;
#pragma unroll
            for (int i = 0; i < kChannels; i++)
                values[i] = pixel[channel + i < shape.c ? i * strides.channel : 0];
            accumulate(across, x.weight, values);
        }
        accumulate(sums, y.weight, across);
    }
    return whole_mean<T>(sums);
}

template <typename T>
__global__ void __launch_bounds__(kThreads) direct(const roi_shape shape) {
    const int64_t bins = int64_t(shape.bins_y) * shape.bins_x;
    const int64_t groups = vo_ceil_div(shape.c, kChannels);
    await_turn();
    for (int64_t item = int64_t(blockIdx.x) * kThreads + threadIdx.x; item < item_count(shape);
         item += int64_t(gridDim.x) * kThreads) {
        // Neighbouring threads read neighbouring memory: channels if those come last, else bins.
        const int64_t box = item / (groups * bins), within = item % (groups * bins);
        const bool channels_last = !shape.is_planar;
        const int64_t inner = channels_last ? groups : bins;
        const int64_t slow = within / inner, fast = within % inner;
        const int channel = int(channels_last ? fast : slow) * kChannels;
        const int64_t bin = channels_last ? slow : fast;
        store_elements(output_at<T>(shape, box, channel, bin), shape.output_channel,
                       pool_bin<T>(shape, box, channel, bin), shape.c - channel);
    }
}

struct State {
    Launch<roi_shape> launch;
    roi_shape shape;
};

visops_status prepare(vo_kernel *kernel) {
    const visops_roi_align_desc *desc = roi_desc_of(kernel->problem);
    kernel->guarantee.error_bound = vo_roi_error_bound(desc);
    const auto function = with_type(desc->dtype, [](auto zero) { return &direct<decltype(zero)>; });
    State &state = state_of<State>(kernel);
    state.shape = vo_roi_shape(kernel->problem);
    return state.launch.load(kernel->device, function, kThreads, 0);
}

visops_status run(const vo_kernel *kernel, const vo_call *call) {
    auto [launch, shape] = state_of<State>(kernel);
    vo_roi_bind(&shape, kernel, call);
    return launch(strided_grid(vo_ceil_div(item_count(shape), kThreads)), call->stream, shape);
}

} // namespace
} // namespace vo

extern "C" const vo_variant vo_roi_align_direct_cuda = {
    .name = "direct",
    .revision = 2,
    .backend = VISOPS_BACKEND_CUDA,
    .takes_pitches = true,
    .prepare = vo::prepare,
    .run = vo::run,
};
