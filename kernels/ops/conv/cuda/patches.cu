// A thread takes the same unit of several patches, as wide as the runs of a patch allow. DRAM
// limits it.
#include "kernels/ops/conv/cuda/patches.cuh"

namespace vo {

// All strides and extents of memory are in bytes.
struct PatchCopier::Arguments {
    const char *input;
    char *output;
    int patches, patch_bytes;
    int64_t threads;
    WideDivisor units; // of a padded patch
    ExactDivisor<int> across, down;
    int64_t across_stride, down_stride, image_stride;
    // A patch is [outer, middle, inner], and the last is dense.
    ExactDivisor<int> inner, middle;
    int64_t middle_stride, outer_stride;
};

namespace {

using Arguments = PatchCopier::Arguments;

constexpr int kThreads = 256, kPatchesAtOnce = 4;

template <typename Unit>
__global__ void __launch_bounds__(kThreads) copy_patches(const Arguments a) {
    const int64_t thread = int64_t(blockIdx.x) * kThreads + threadIdx.x;
    const auto [batch, unit] = divide(thread, a.units);
    const int byte = int(unit * sizeof(Unit)), first = int(batch) * kPatchesAtOnce;
    const auto [run, within] = divide(byte, a.inner);
    const auto [outer, middle] = divide(run, a.middle);
    const char *input = a.input + outer * a.outer_stride + middle * a.middle_stride + within;
    await_turn();
    if (thread >= a.threads)
        return;
    Unit values[kPatchesAtOnce] = {};
#pragma unroll
    for (int i = 0; i < kPatchesAtOnce; i++) {
        const auto [line, x] = divide(first + i, a.across);
        const auto [image, y] = divide(line, a.down);
        if (first + i < a.patches && byte < a.patch_bytes)
            values[i] = *reinterpret_cast<const Unit *>(input + image * a.image_stride +
                                                        y * a.down_stride + x * a.across_stride);
    }
#pragma unroll
    for (int i = 0; i < kPatchesAtOnce; i++)
        if (first + i < a.patches)
            reinterpret_cast<Unit *>(a.output)[(first + i) * a.units.value + unit] = values[i];
}

// The widest at which every run starts and ends.
int unit_bytes_of(const Lowering &l) {
    const visops_conv2d_desc *d = l.d;
    const int64_t pixel = l.is_planar() ? l.size() : d->c * l.size();
    const int64_t limits = (d->pitched ? pixel : d->kernel[1] * pixel | d->w * pixel) |
                           vo_max(d->align, l.size()) | 16;
    return int(limits & -limits);
}

int64_t count_threads(const Lowering &l, int unit_bytes) {
    return vo_ceil_div(conv2d_output_pixels(l.d), kPatchesAtOnce) *
           (PatchCopier::pitch(l) * l.size() / unit_bytes);
}

} // namespace

visops_status PatchCopier::load(const vo_device *device, const Lowering &l) {
    if (pitch(l) * l.size() > INT32_MAX)
        return vo_decline("it counts a patch's bytes in 32 bits");
    unit_bytes_ = unit_bytes_of(l);
    VO_TRY(accept_blocks(vo_ceil_div(count_threads(l, unit_bytes_), kThreads)));
    return launch_.load(device,
                        unit_bytes_ == 16  ? copy_patches<Bits<16>>
                        : unit_bytes_ == 8 ? copy_patches<Bits<8>>
                        : unit_bytes_ == 4 ? copy_patches<Bits<4>>
                                           : copy_patches<Bits<2>>,
                        kThreads, 0);
}

visops_status PatchCopier::operator()(const vo_call *call, const Lowering &l, void *to) const {
    const visops_conv2d_desc *d = l.d;
    const conv2d_strides strides = vo_conv2d_strides(call, CONV2D_INPUT);
    const int64_t size = l.size(), pixel = strides.pixel * size, line = d->w * pixel;
    const int64_t threads = count_threads(l, unit_bytes_);
    const auto divisor = [](int64_t value) { return ExactDivisor<int>(int(value)); };
    const bool is_planar = l.is_planar();
    return launch_(dim3(unsigned(vo_ceil_div(threads, kThreads))), call->stream,
                   {.input = static_cast<const char *>(call->data[CONV2D_INPUT]),
                    .output = static_cast<char *>(to),
                    .patches = int(conv2d_output_pixels(d)),
                    .patch_bytes = int(conv2d_depth(d) * size),
                    .threads = threads,
                    .units = WideDivisor(pitch(l) * size / unit_bytes_),
                    .across = divisor(d->w / d->kernel[1]),
                    .down = divisor(d->h / d->kernel[0]),
                    .across_stride = d->kernel[1] * pixel,
                    .down_stride = d->kernel[0] * line,
                    .image_stride = strides.image * size,
                    .inner = divisor((is_planar ? d->kernel[1] : d->c) * size),
                    .middle = divisor(d->kernel[is_planar ? 0 : 1]),
                    .middle_stride = is_planar ? line : pixel,
                    .outer_stride = is_planar ? strides.channel * size : line});
}

} // namespace vo
