// Either norm in any form and size, for what the other variants decline. A block takes a set and
// reads it twice, one element at a time.
#include "kernels/ops/norm/cuda/norm.cuh"

namespace vo {
namespace {

constexpr int kThreads = 512;
constexpr int kRun = 64; // steps; after many more, updates of a large mean round away

VO_INLINE int64_t set_count(const norm_shape &s) {
    return s.images * (s.form == NORM_COLUMNS ? s.pixels : s.groups);
}

VO_INLINE int64_t set_length(const norm_shape &s) {
    return s.width * (s.form == NORM_COLUMNS ? 1 : s.pixels);
}

struct Place {
    int64_t offset, gaps; // the elements that lie before it, and the gaps
    int64_t channel;

    template <typename T>
    __device__ T input(const Norm &norm) const {
        return *norm.input_at<T>(offset + gaps * norm.shape.input_gap);
    }

    template <typename T>
    __device__ T &output(const Norm &norm) const {
        return *norm.output_at<T>(offset + gaps * norm.shape.output_gap);
    }
};

__device__ Place locate(const norm_shape &s, int64_t set, int64_t member) {
    if (s.form == NORM_COLUMNS)
        return {(set / s.pixels * s.width + member) * s.pixels + set % s.pixels, 0, member};
    const int64_t first_channel = set % s.groups * s.width;
    if (s.form == NORM_ROWS)
        return {set * set_length(s) + member, set / s.groups, first_channel + member / s.pixels};
    const int64_t channel = first_channel + member % s.width;
    const int64_t pixel = set / s.groups * s.pixels + member / s.width;
    return {pixel * s.groups * s.width + channel, pixel, channel};
}

template <typename T>
__global__ void __launch_bounds__(kThreads) direct(const Norm norm) {
    const norm_shape &shape = norm.shape;
    await_turn();
    for (int64_t set = blockIdx.x; set < set_count(shape); set += gridDim.x) {
        Moments moments = {};
        for (int64_t member = threadIdx.x; member < set_length(shape);) {
            Moments run = {};
            for (int i = 0; i < kRun && member < set_length(shape); i++, member += kThreads)
                run = merge(run, {1, locate(shape, set, member).input<T>(norm), 0});
            moments = merge(moments, run);
        }
        const Statistics statistics = norm.eps.statistics(reduce_in_block(moments, kThreads));
        for (int64_t member = threadIdx.x; member < set_length(shape); member += kThreads) {
            const Place place = locate(shape, set, member);
            float value = place.input<T>(norm);
            with_weight_type<T>(norm.shape.weight_dtype, [&](auto zero) {
                value = normalise(value, statistics, norm.affine<decltype(zero)>(place.channel));
            });
            with_activation(norm.shape.act,
                            [&](auto activate) { place.output<T>(norm) = T(activate(value)); });
        }
    }
}

visops_status prepare(vo_kernel *kernel) {
    vo_norm_ask_for_weights(kernel);
    const int64_t length = set_length(vo_norm_shape(kernel->problem, nullptr));
    kernel->guarantee.error_bound = norm_error_bound(
        kernel->problem, vo_min(length / kThreads, kRun + length / kThreads / kRun));
    const auto function = with_float_type(kernel->problem->desc.common.dtype,
                                          [](auto zero) { return &direct<decltype(zero)>; });
    return state_of<Launch<Norm>>(kernel).load(kernel->device, function, kThreads, 0);
}

visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const Norm norm(kernel, call);
    return state_of<Launch<Norm>>(kernel)(strided_grid(set_count(norm.shape)), call->stream, norm);
}

} // namespace
} // namespace vo

extern "C" const vo_variant vo_norm_direct_cuda = {
    .name = "direct",
    .revision = 2,
    .backend = VISOPS_BACKEND_CUDA,
    .takes_pitches = true,
    .prepare = vo::prepare,
    .run = vo::run,
};
