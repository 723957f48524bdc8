// conv_transpose2x2. A task loads a block of pixels as a matrix, and then multiplies and writes one
// group of output channels after another. The FMA units limit it.
#include "kernels/cpu/arena.h"
#include "kernels/ops/upscale/cpu/blocks.h"

// Output channels in a group, whose rows fill whole panels. In NHWC they make whole cache lines
// too.
enum { PLANAR_GROUP = 12, INTERLEAVED_GROUP = 96, TASKS_PER_THREAD = 4 };

typedef struct scratch {
    float *input, *output, *widened;
} scratch;

typedef struct job {
    const conv_desc *desc;
    const blocking *blocks;
    picture input, output;
    vo_outlet outlet;
    panels weights;
    char *workspace;
    int64_t scratch_bytes;
    int64_t tasks_per_block; // which share its groups
} job;

static int64_t group_of(const conv_desc *d) {
    return d->layout == VISOPS_NCHW ? PLANAR_GROUP : INTERLEAVED_GROUP;
}

static scratch carve(vo_arena *arena, const conv_desc *d, const blocking *blocks) {
    scratch buffers;
    buffers.input = VO_CARVE(arena, float, d->c * blocks->pitch);
    buffers.output = VO_CARVE(arena, float, 4 * group_of(d) * blocks->pitch);
    buffers.widened = VO_CARVE(arena, float, widened_floats(d->weight_dtype, d->c));
    return buffers;
}

static int64_t scratch_bytes(const conv_desc *d, const blocking *blocks) {
    vo_arena arena = {0};
    carve(&arena, d, blocks);
    return arena.used;
}

static void convolve_block(const void *argument, int64_t task, int worker) {
    const job *work = argument;
    const conv_desc *d = work->desc;
    vo_arena arena = vo_worker_arena(work->workspace, worker, work->scratch_bytes);
    const scratch buffers = carve(&arena, d, work->blocks);
    const block b = block_at(work->blocks, task / work->tasks_per_block);
    const int64_t group = group_of(d), pitch = work->blocks->pitch;
    vo_writer writer;
    vo_writer_open(&writer, &work->outlet, 0);
    vo_upscale_load(&work->input, &b, buffers.input);
    for (int64_t first = task % work->tasks_per_block * group; first < d->out;
         first += work->tasks_per_block * group) {
        const int64_t count = vo_min(group, d->out - first);
        vo_upscale_multiply(rows_of(work->weights, 4 * first, 4 * count), b.rows * b.columns,
                            (matrix){buffers.input, pitch}, (matrix){buffers.output, pitch},
                            buffers.widened);
        vo_upscale_write(buffers.output, first, count, &b, &work->output, &writer);
    }
    vo_writer_close(&writer);
}

static visops_status propose(const vo_problem *problem, const vo_device *device,
                             const visops_preference *preference, vo_proposal *proposal) {
    (void)preference;
    const conv_desc *d = conv_desc_of(problem);
    const int64_t output_bytes = 4 * d->n * d->out * d->h * d->w * vo_element_bytes(d->dtype);
    const bool has_blocks = d->n * d->h * d->w >= 256 * (int64_t)device->threads;
    proposal->config = (vo_config){{[VO_STREAM] = vo_should_stream(device, output_bytes),
                                    [BLOCK_PIXELS] = d->c <= 256 && has_blocks ? 256 : 128}};
    return VISOPS_OK;
}

// The workspace starts with room for weights that come unpacked.
static visops_status prepare(vo_kernel *kernel) {
    const conv_desc *d = conv_desc_of(kernel->problem);
    blocking *blocks = (blocking *)kernel->state;
    *blocks = blocking_of(d->h, d->w, kernel->config.values[BLOCK_PIXELS]);
    kernel->packed_bytes =
        vo_round_up(panel_bytes(d->weight_dtype, 4 * d->out, d->c), VO_CACHE_LINE);
    kernel->workspace_bytes =
        kernel->packed_bytes + kernel->device->threads * scratch_bytes(d, blocks);
    kernel->guarantee.error_bound = vo_conv_error_bound(d, (upscale_losses)UPSCALE_F32_LOSSES);
    take_panels_of(kernel, d->weight_dtype);
    return VISOPS_OK;
}

static visops_status pack(const vo_kernel *kernel, const vo_call *call, void *packed) {
    const conv_desc *d = conv_desc_of(kernel->problem);
    const weight_matrix w =
        conv_weights(d->weight_dtype, call->data[CONV_WEIGHT], call->data[CONV_BIAS], d->c, d->out);
    vo_upscale_pack(&w, packed);
    return VISOPS_OK;
}

static visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const conv_desc *d = call->desc;
    const blocking *blocks = (const blocking *)kernel->state;
    if (!call->packed)
        VO_TRY(pack(kernel, call, call->workspace));
    const int threads = kernel->device->threads;
    const int64_t count = d->n * blocks->down * blocks->across;
    const job work = {.desc = d,
                      .blocks = blocks,
                      .input = picture_of(call, CONV_INPUT, d->layout, 1),
                      .output = picture_of(call, CONV_OUTPUT, d->layout, 2),
                      .outlet = vo_outlet_of(call->data[CONV_OUTPUT], d->dtype, d->act,
                                             kernel->config.values[VO_STREAM]),
                      .weights = {d->weight_dtype, call->packed ? call->packed : call->workspace,
                                  4 * d->out, d->c},
                      .workspace = (char *)call->workspace + kernel->packed_bytes,
                      .scratch_bytes = scratch_bytes(d, blocks),
                      .tasks_per_block =
                          vo_min(vo_ceil_div((int64_t)TASKS_PER_THREAD * (threads - 1) + 1, count),
                                 vo_ceil_div(d->out, group_of(d)))};
    vo_parallel(kernel->device, threads, count * work.tasks_per_block, convolve_block, &work);
    return VISOPS_OK;
}

const vo_variant VO_SIMD_NAME(vo_conv_strips) = {
    .name = "strips",
    .revision = 1,
    .backend = VISOPS_BACKEND_CPU,
    .isa = VO_ISA,
    .takes_pitches = true,
    .knobs = BLOCK_KNOBS,
    .propose = propose,
    .prepare = prepare,
    .pack = pack,
    .run = run,
};
