// A convolution with one group for each input channel, whose vectors go along the channels in both
// layouts. It stages the input under a rectangle of outputs once, and each tap is then one load
// and one FMA. Memory limits small kernels, and the loads from L1 large ones.
#include "arch/shares.h"
#include "kernels/cpu/arena.h"
#include "kernels/cpu/packing.h"
#include "kernels/ops/conv/cpu/depthwise_tiles.h"

enum { USUAL_ROWS = 8, USUAL_COLUMNS = 2 * TILE_PIXELS };
enum { MOST_COLUMNS = 8 * TILE_PIXELS, MOST_CHANNELS = 256, LEAST_BLOCKS_EACH = 4 };
enum { STAGE_VECTORS = 256 * VO_KIB / VO_VECTOR_BYTES, MOST_TAPS = 1024 };
enum { MOST_SUMS = TILE_ROWS * MOST_COLUMNS * MOST_CHANNELS };

typedef struct scratch {
    float *stage;
    float *weights; // of the task's channels, unless they are packed
    float *sums;    // [row][column][channel]
} scratch;

// A slice is VO_LANES channels. Its packed weights are a vector of bias, and one for each tap.
static int64_t slice_floats(const visops_conv2d_desc *d) {
    return (1 + conv2d_taps(d)) * VO_LANES;
}

static int64_t most_channels(const visops_conv2d_desc *d) {
    return vo_min(MOST_CHANNELS, STAGE_VECTORS / 2 / conv2d_taps(d) * VO_LANES);
}

static scratch carve(vo_arena *arena, const visops_conv2d_desc *d) {
    scratch buffers;
    // A last tile may read past its pixels.
    buffers.stage = VO_CARVE(arena, float, (STAGE_VECTORS + TILE_PIXELS * d->stride[1]) * VO_LANES);
    buffers.weights = VO_CARVE(arena, float, most_channels(d) / VO_LANES * slice_floats(d));
    buffers.sums = VO_CARVE(arena, float, MOST_SUMS);
    return buffers;
}

static int64_t scratch_bytes(const visops_conv2d_desc *d) {
    vo_arena arena = {0};
    carve(&arena, d);
    return arena.used;
}

static int workers_for(const visops_conv2d_desc *d, const vo_device *device) {
    return (int)vo_min(device->threads, MOST_WORKSPACE / scratch_bytes(d));
}

static void pack_slices(const vo_call *call, span channels, float *to) {
    const visops_conv2d_desc *d = call->desc;
    const int64_t taps = conv2d_taps(d), end = channels.first + channels.count;
    for (int64_t c = channels.first; c < end; c += VO_LANES, to += slice_floats(d)) {
        vo_vec_store(
            VISOPS_F32, to, 0,
            vo_vec_load_some(d->weight_dtype, call->data[CONV2D_BIAS], c, d->bias ? end - c : 0));
        const vo_panel_source from = {
            d->weight_dtype, call->data[CONV2D_WEIGHT], c * taps, taps, end - c, taps};
        vo_pack_b_vectors(from, false, VO_LANES, 0, VISOPS_F32, to + VO_LANES);
    }
}

// ---- Tasks

typedef struct job {
    const vo_call *call;
    conv2d_axis y, x;
    int64_t multiplier;              // outputs of each input channel
    int64_t rows, columns, channels; // the most of a block
    int64_t blocks, blocks_each;     // in all, and of a task
    bool prefetches;                 // which slows an input that is in the caches
    conv_input input;
    conv_output output;
} job;

static int64_t outputs_within(const conv2d_axis *a, int64_t extent) {
    return (extent - conv2d_span(*a, 1)) / a->stride + 1;
}

static walk staged_walk(const conv2d_axis *a, span outputs) {
    return (walk){outputs.first * a->stride - a->padding, conv2d_span(*a, outputs.count), 1};
}

typedef struct block {
    conv_patch input, results;
} block;

static block block_at(const job *work, int64_t number) {
    const visops_conv2d_desc *d = work->call->desc;
    const span columns = take_piece(&number, work->x.output, work->columns);
    const span rows = take_piece(&number, work->y.output, work->rows);
    const span channels = take_piece(&number, d->out, work->channels);
    const int64_t first = channels.first / work->multiplier / VO_LANES * VO_LANES;
    const span inputs = {first,
                         vo_ceil_div(channels.first + channels.count, work->multiplier) - first};
    return (block){{number, inputs, staged_walk(&work->y, rows), staged_walk(&work->x, columns),
                    .taps = 1, .dilation = 1},
                   {number, channels, .rows = {rows.first, rows.count, 1},
                    .columns = {columns.first, columns.count, 1}}};
}

// Gives each output channel a lane of its own. A slice of them reads one of inputs, which is no
// later in the stage.
static void repeat_channels(const block *b, int64_t multiplier, float *stage,
                            int64_t slice_stride) {
    const span outputs = b->results.channels;
    const int64_t pixels = b->input.rows.count * b->input.columns.count;
    for (int64_t slice = vo_ceil_div(outputs.count, VO_LANES) - 1; slice >= 0; slice--) {
        const int64_t first = outputs.first + slice * VO_LANES;
        const float *from =
            stage + (first / multiplier - b->input.channels.first) / VO_LANES * slice_stride;
        vo_vec_i32 lanes = {0};
        for (int lane = 0; lane < VO_LANES; lane++)
            lanes[lane] = (int32_t)((first + lane) / multiplier % VO_LANES);
        for (int64_t at = 0; at < pixels * VO_LANES; at += VO_LANES)
            vo_vec_store(VISOPS_F32, stage, slice * slice_stride + at,
                         vo_permute(vo_vec_load(VISOPS_F32, from, at), lanes));
    }
}

static const float *weights_of(const vo_call *call, span channels, float *buffer) {
    if (call->packed)
        return (const float *)call->packed + channels.first / VO_LANES * slice_floats(call->desc);
    pack_slices(call, channels, buffer);
    return buffer;
}

static void write_rows(const job *work, const conv_patch *to, span rows, float *sums,
                       int64_t stride) {
    const int64_t joined = to->columns.count == work->x.output ? rows.count : 1;
    for (int64_t i = 0; i < rows.count; i += joined) {
        const int64_t first =
            (to->rows.first + rows.first + i) * work->x.output + to->columns.first;
        const conv_results results = {
            to->image, to->channels, {first, joined * to->columns.count, 1}};
        vo_conv_write(&work->output, &results, sums + i * to->columns.count * stride, stride);
    }
}

static void convolve_block(const job *work, const block *b, const block *next, scratch buffers) {
    const int64_t rows = b->results.rows.count, columns = b->results.columns.count;
    const int64_t slices = vo_ceil_div(b->results.channels.count, VO_LANES);
    const int64_t row_floats = b->input.columns.count * VO_LANES;
    const int64_t slice_stride = (b->input.rows.count * b->input.columns.count | 1) * VO_LANES;
    vo_conv_stage(&work->input, &b->input, buffers.stage, slice_stride);
    if (work->multiplier > 1)
        repeat_channels(b, work->multiplier, buffers.stage, slice_stride);
    const float *weights = weights_of(work->call, b->results.channels, buffers.weights);
    const int64_t tiles = slices * vo_ceil_div(rows, TILE_ROWS) * vo_ceil_div(columns, TILE_PIXELS);
    prefetcher next_input = {0};
    if (work->prefetches)
        next_input = input_prefetcher(&work->input, next->input, tiles);
    strip s = {.pixels = columns,
               .kh = work->y.kernel,
               .kw = work->x.kernel,
               .pixel = (int64_t)work->x.stride * VO_LANES,
               .row = work->y.stride * row_floats,
               .tap = (int64_t)work->x.dilation * VO_LANES,
               .row_of_taps = work->y.dilation * row_floats,
               .sums_pixel = slices * VO_LANES,
               .next_input = &next_input};
    for (int64_t row = 0; row < rows; row += TILE_ROWS) {
        s.rows = vo_min(rows - row, TILE_ROWS);
        for (int64_t i = 0; i < slices; i++) {
            s.stage = buffers.stage + i * slice_stride + row * s.row;
            s.weights = weights + i * slice_floats(work->call->desc);
            s.sums = buffers.sums + i * VO_LANES;
            convolve_strip(&s);
        }
        write_rows(work, &b->results, (span){row, s.rows}, buffers.sums, s.sums_pixel);
    }
}

static void convolve_blocks(const void *argument, int64_t task, int worker) {
    const job *work = argument;
    const visops_conv2d_desc *d = work->call->desc;
    vo_arena arena = vo_worker_arena(work->call->workspace, worker, scratch_bytes(d));
    const scratch buffers = carve(&arena, d);
    const span blocks = piece_of(work->blocks, work->blocks_each, task);
    for (int64_t i = blocks.first; i < blocks.first + blocks.count; i++) {
        const block b = block_at(work, i), next = block_at(work, vo_min(i + 1, work->blocks - 1));
        convolve_block(work, &b, &next, buffers);
    }
}

static int64_t count_blocks(const job *work) {
    const visops_conv2d_desc *d = work->call->desc;
    return d->n * vo_ceil_div(d->out, work->channels) * vo_ceil_div(work->y.output, work->rows) *
           vo_ceil_div(work->x.output, work->columns);
}

// Equal pieces of at most `most`, in whole tiles if one fits.
static int64_t whole_tiles(int64_t total, int64_t most, int64_t tile) {
    return most < tile ? most : even_piece(total, most / tile * tile, tile);
}

// NHWC takes as many channels as leave room for a block that is large beside its halo, so that it
// moves long runs. NCHW has those with one slice.
static void fill_the_stage(job *work) {
    const visops_conv2d_desc *d = work->call->desc;
    const conv2d_axis *y = &work->y, *x = &work->x;
    const int64_t usual_height = conv2d_span(*y, vo_min(y->output, USUAL_ROWS));
    const int64_t usual = usual_height * conv2d_span(*x, vo_min(x->output, USUAL_COLUMNS));
    const int64_t slices = d->layout == VISOPS_NCHW ? 1 : STAGE_VECTORS / (usual + 1);
    work->channels = even_piece(d->out, vo_min(slices * VO_LANES, most_channels(d)), VO_LANES);

    const int64_t room = STAGE_VECTORS / (work->channels / VO_LANES) - 1; // in pixels
    const int64_t height = usual <= room ? usual_height : conv2d_span(*y, 1);
    const int64_t columns = vo_min(outputs_within(x, room / height), MOST_COLUMNS);
    work->columns = vo_min(whole_tiles(x->output, columns, TILE_PIXELS), x->output);
    const int64_t rows = outputs_within(y, room / conv2d_span(*x, work->columns));
    work->rows = whole_tiles(y->output, rows, TILE_ROWS);
}

static void share_among(int workers, job *work) {
    while (workers > 1 && count_blocks(work) < (int64_t)LEAST_BLOCKS_EACH * workers) {
        if (work->channels / 2 > VO_LANES)
            work->channels = vo_round_up(work->channels / 2, VO_LANES);
        else if (work->rows / 2 > TILE_ROWS)
            work->rows = vo_round_up(work->rows / 2, TILE_ROWS);
        else
            break;
    }
    work->blocks = count_blocks(work);
    work->blocks_each = blocks_of_a_task(work->blocks, workers);
}

// ---- The variant

static visops_status prepare(vo_kernel *kernel) {
    const visops_conv2d_desc *d = conv2d_desc_of(kernel->problem);
    const conv2d_axis y = vo_conv2d_axis(d, 0), x = vo_conv2d_axis(d, 1);
    if (d->groups != d->c)
        return vo_decline("it needs a group for each input channel");
    if (d->out / d->c >= VO_LANES)
        return vo_decline("each group has a whole vector of outputs");
    if (conv2d_taps(d) > MOST_TAPS ||
        conv2d_span(y, 1) * conv2d_span(x, TILE_PIXELS) >= STAGE_VECTORS)
        return vo_decline("the window is too large for its stage");
    kernel->workspace_bytes = workers_for(d, kernel->device) * scratch_bytes(d);
    kernel->packed_bytes = vo_ceil_div(d->out, VO_LANES) * slice_floats(d) * (int64_t)sizeof(float);
    kernel->weight_dtypes[CONV2D_WEIGHT] = kernel->weight_dtypes[CONV2D_BIAS] = d->weight_dtype;
    kernel->guarantee.error_bound =
        vo_conv2d_error_bound(d, (double)(conv2d_taps(d) + 2) * VO_ROUNDING);
    vo_text layout = VO_TEXT(kernel->packed_layout);
    vo_append(&layout, "%s depthwise", vo_isa_names[VO_ISA]);
    return VISOPS_OK;
}

static visops_status pack(const vo_kernel *kernel, const vo_call *call, void *packed) {
    pack_slices(call, (span){0, conv2d_desc_of(kernel->problem)->out}, packed);
    return VISOPS_OK;
}

static visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const visops_conv2d_desc *d = call->desc;
    const int workers = workers_for(d, kernel->device);
    job work = {call,
                vo_conv2d_axis(d, 0),
                vo_conv2d_axis(d, 1),
                .multiplier = d->out / d->c,
                .input = conv_input_of(call),
                .output = conv_output_of(call)};
    work.prefetches =
        vo_tensor_bytes(&call->tensors[CONV2D_INPUT]) > vo_last_level_cache(kernel->device) / 4;
    fill_the_stage(&work);
    share_among(workers, &work);
    vo_parallel_in_shares(kernel->device, workers, vo_ceil_div(work.blocks, work.blocks_each),
                          convolve_blocks, &work);
    return VISOPS_OK;
}

const vo_variant VO_SIMD_NAME(vo_conv2d_depthwise) = {
    .name = "depthwise",
    .revision = 1,
    .backend = VISOPS_BACKEND_CPU,
    .isa = VO_ISA,
    .takes_pitches = true,
    .prepare = prepare,
    .pack = pack,
    .run = run,
};
