// How the plain kernel divides a convolution among threads: into runs of one group's outputs, lines
// of pixels, and parts of the input channels.
#pragma once

#include "kernels/ops/conv/cuda/operands.cuh"

namespace vo::direct {

constexpr int kThreads = 128, kLine = 8, kWide = 4;
constexpr int kMostOutputs = 64, kPadding = 4, kMostWeights = 8192; // of a block, in floats

// An axis with the pixels from one index to the next.
struct Axis : conv2d_axis {
    int64_t input_step, output_step;
};

// A field among the bits of a thread's index.
struct Field {
    int count, shift;

    __device__ int of_thread() const { return int(threadIdx.x >> shift) & (count - 1); }
};

struct Tiling {
    int outputs, inputs; // of a run, and of a load
    bool is_diagonal;    // a run is of depthwise channels, and a load has an input for each
    bool stores_wide, lines_are_rows;
    Axis along, across; // the lines
    int64_t group_outputs, group_inputs, runs, lines;
    WideDivisor group_runs, run_blocks, abreast, in_tandem; // the last two count an image's lines
    Field run, line, part;
    int kernel_rows, kernel_columns;
    int staged_channels, staged_rows, staged_columns; // each is 1 unless the next is whole

    __device__ int taps() const { return kernel_rows * kernel_columns; }
    __host__ __device__ int block_outputs() const { return run.count * outputs; }
    __host__ __device__ int pitch() const { return block_outputs() + kPadding; }
    int64_t blocks() const { return run_blocks.value * vo_ceil_div(lines, line.count); }
};

// Lines run down, so that neighbours are adjacent in NCHW, unless the image is too low for that.
inline void lay_lines(const visops_conv2d_desc *d, Tiling &t) {
    const conv2d_axis y = vo_conv2d_axis(d, 0), x = vo_conv2d_axis(d, 1);
    const Axis down = {y, x.input, x.output}, right = {x, 1, 1};
    t.lines_are_rows =
        3 * y.output * vo_ceil_div(x.output, kLine) < 2 * x.output * vo_ceil_div(y.output, kLine);
    t.along = t.lines_are_rows ? right : down;
    t.across = t.lines_are_rows ? down : right;
    t.abreast = WideDivisor(t.across.output);
    t.in_tandem = WideDivisor(vo_ceil_div(t.along.output, kLine));
    t.lines = d->n * t.abreast.value * t.in_tandem.value;
}

inline void lay_runs(const visops_conv2d_desc *d, Tiling &t) {
    const bool is_nhwc = d->layout == VISOPS_NHWC;
    t.is_diagonal =
        is_nhwc && d->c == d->groups && d->out == d->groups && has_aligned_runs(d, d->c, kWide);
    t.group_inputs = d->c / d->groups;
    t.group_outputs = t.is_diagonal ? kWide : vo_max(d->out / d->groups, 1);
    t.outputs = t.group_outputs > kWide ? 2 * kWide : t.group_outputs > 1 ? kWide : 1;
    t.stores_wide = is_nhwc && has_aligned_runs(d, t.group_outputs, kWide);
    t.group_runs = WideDivisor(vo_ceil_div(t.group_outputs, t.outputs));
    t.runs = d->out / t.group_outputs * t.group_runs.value;
}

// More runs share more inputs, and more lines share more weights.
inline void lay_block(const visops_conv2d_desc *d, int split, Tiling &t) {
    const int threads = kThreads / split;
    const int64_t usual = d->layout == VISOPS_NHWC ? vo_min(threads / 4, 32)
                                                   : vo_min(threads / kWarp, t.group_runs.value);
    const int64_t wanted = vo_max(usual, threads / vo_power_of_two(t.lines));
    const int runs = int(vo_power_of_two(vo_min(vo_min(wanted, t.runs), kMostOutputs / t.outputs)));
    const int lines = threads / runs;
    t.run = {runs, d->layout == VISOPS_NHWC ? 0 : __builtin_ctz(lines)};
    t.line = {lines, d->layout == VISOPS_NHWC ? __builtin_ctz(runs) : 0};
    t.part = {split, __builtin_ctz(threads)};
    t.run_blocks = WideDivisor(vo_max(vo_ceil_div(t.runs, runs), 1));
}

// With few channels at a time, their inputs stay in L1 from tap to tap.
inline void lay_stage(const visops_conv2d_desc *d, int split, Tiling &t) {
    const int room = kMostWeights / t.pitch();
    t.kernel_rows = int(d->kernel[0]), t.kernel_columns = int(d->kernel[1]);
    t.staged_columns = int(vo_min(t.kernel_columns, room));
    t.staged_rows = int(vo_clamp(room / t.kernel_columns, 1, t.kernel_rows));
    const int fit = int(vo_max(room / conv2d_taps(d), 1));
    const bool loads_wide = d->layout == VISOPS_NHWC && has_aligned_runs(d, t.group_inputs, kWide);
    t.inputs = loads_wide && fit >= kWide ? kWide : 1;
    const int round = t.inputs * (fit >= t.inputs * split ? split : 1);
    const int64_t few = conv2d_taps(d) == 1 ? fit : (t.inputs == 1 ? 8 : 16) * split;
    t.staged_channels = int(vo_clamp(t.group_inputs, 1, vo_min(few, fit) / round * round));
}

inline Tiling tiling_of(const visops_conv2d_desc *d, int split) {
    Tiling t;
    lay_lines(d, t);
    lay_runs(d, t);
    lay_block(d, split, t);
    lay_stage(d, split, t);
    return t;
}

} // namespace vo::direct
