// A thread takes one element of a row of the larger image, and the same of the rows below, so that
// it divides only once. The smaller image's sectors are shared through L1, which limits it.
#include "kernels/cuda/launch.cuh"
#include "kernels/ops/pixel_shuffle/pixel_shuffle.h"

namespace vo {
namespace {

constexpr int kThreads = 256, kRows = 16;

// In elements. A plane is an image in NHWC, and one of the larger image's channels in NCHW.
struct Strides {
    int64_t plane, row, pixel;
};

struct Arguments {
    void *large, *small;
    Strides of_large, of_small;
    int64_t channel_stride; // of the smaller image
    int threads, rows;
    ExactDivisor<int> row_length, depth, factor, bands;
};

template <typename T, bool kInverse>
__global__ void __launch_bounds__(kThreads) columns(const Arguments a) {
    const int thread = blockIdx.x * kThreads + threadIdx.x, factor = a.factor.value;
    const auto [stretch, column] = divide(thread, a.row_length);
    const auto [plane, band] = divide(stretch, a.bands);
    const auto [pixel, channel] = divide(column, a.depth);
    const auto [x, across] = divide(pixel, a.factor);
    const auto [y, first_down] = divide(band * kRows, a.factor);
    T *large = static_cast<T *>(a.large) + plane * a.of_large.plane +
               band * kRows * a.of_large.row + pixel * a.of_large.pixel + channel;
    T *small = static_cast<T *>(a.small) + plane * a.of_small.plane + y * a.of_small.row +
               x * a.of_small.pixel +
               ((int64_t(channel) * factor + first_down) * factor + across) * a.channel_stride;
    const int count = thread < a.threads ? a.rows - band * kRows : 0;
    const auto walk_large = [&](auto visit) {
#pragma unroll
        for (int i = 0; i < kRows; i++, large += a.of_large.row)
            if (i < count)
                visit(i, large);
    };
    auto walk_small = [&, down = first_down](auto visit) mutable {
        const int64_t step = factor * a.channel_stride, wrap = a.of_small.row - (factor - 1) * step;
#pragma unroll
        for (int i = 0; i < kRows; i++) {
            if (i < count)
                visit(i, small);
            down = down + 1 == factor ? 0 : down + 1;
            small += down ? step : wrap;
        }
    };
    T values[kRows];
    const auto read = [&](int i, const T *from) { values[i] = *from; };
    const auto write = [&](int i, T *to) { *to = values[i]; };
    await_turn();
    if constexpr (kInverse) {
        walk_large(read);
        walk_small(write);
    } else {
        walk_small(read);
        walk_large(write);
    }
}

// The larger image, as planes of rows.
struct Shape {
    int64_t planes, rows, pixels, depth;

    explicit Shape(const visops_pixel_shuffle_desc *d) {
        const int64_t scale = d->inverse ? 1 : d->factor, channels = d->c / (scale * scale);
        depth = d->layout == VISOPS_NHWC ? channels : 1;
        planes = d->layout == VISOPS_NHWC ? d->n : d->n * channels;
        rows = d->h * scale, pixels = d->w * scale;
    }

    int64_t bands() const { return vo_ceil_div(rows, kRows); }
    int64_t threads() const { return planes * bands() * pixels * depth; }
};

template <typename T>
auto kernel_for(bool is_inverse) {
    return is_inverse ? &columns<T, true> : &columns<T, false>;
}

visops_status prepare(vo_kernel *kernel) {
    const auto *d = reinterpret_cast<const visops_pixel_shuffle_desc *>(&kernel->problem->desc);
    const Shape shape(d);
    if (vo_max(shape.threads(), shape.rows) > INT32_MAX - kThreads)
        return vo_decline("it counts rows and threads in 32 bits");
    kernel->guarantee.error_bound = 0;
    return state_of<Launch<Arguments>>(kernel).load(kernel->device,
                                                    visops_dtype_size(d->dtype) == 2
                                                        ? kernel_for<uint16_t>(d->inverse)
                                                        : kernel_for<uint32_t>(d->inverse),
                                                    kThreads, 0);
}

visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const auto *d = static_cast<const visops_pixel_shuffle_desc *>(call->desc);
    const Shape s(d);
    const bool is_planar = d->layout == VISOPS_NCHW;
    const int large = d->inverse ? SHUFFLE_INPUT : SHUFFLE_OUTPUT,
              small = d->inverse ? SHUFFLE_OUTPUT : SHUFFLE_INPUT;
    const auto strides_of = [&](int operand, int64_t shrink) {
        const int64_t pixel = is_planar ? 1 : vo_pitch(call, operand),
                      row = s.pixels / shrink * pixel;
        return Strides{is_planar ? s.rows * s.pixels : s.rows / shrink * row, row, pixel};
    };
    const auto divisor = [](int64_t value) { return ExactDivisor<int>(int(value)); };
    return state_of<Launch<Arguments>>(kernel)(
        unsigned(vo_ceil_div(s.threads(), kThreads)), call->stream,
        {call->data[large], call->data[small], strides_of(large, 1), strides_of(small, d->factor),
         is_planar ? s.rows * s.pixels / (int64_t(d->factor) * d->factor) : 1, int(s.threads()),
         int(s.rows), divisor(s.pixels * s.depth), divisor(s.depth), divisor(d->factor),
         divisor(s.bands())});
}

} // namespace
} // namespace vo

extern "C" const vo_variant vo_pixel_shuffle_columns_cuda = {
    .name = "columns",
    .revision = 1,
    .backend = VISOPS_BACKEND_CUDA,
    .takes_pitches = true,
    .prepare = vo::prepare,
    .run = vo::run,
};
