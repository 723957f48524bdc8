// mask_upscale for any number of channels. A task takes a block of pixels through all four steps
// as matrices, which stay in L2. The FMA units limit it.
#include "kernels/cpu/activation.h"
#include "kernels/cpu/arena.h"
#include "kernels/ops/upscale/cpu/blocks.h"
#include "kernels/variance.h"

// Masks in one product; they fill whole panels.
enum { MASK_GROUP = 12 };

typedef struct weights {
    char *conv1, *conv2;
    float *gamma, *beta;
} weights;

// The features take the input's place, and the logits that of the hidden image. The first product
// widens its weights just after the input, where the features have room to spare.
typedef struct scratch {
    float *input, *hidden, *widened;
    char *hyper;
} scratch;

typedef struct state {
    blocking blocks;
    int workers;
} state;

typedef struct job {
    const mask_desc *desc;
    const blocking *blocks;
    picture input, skip1, skip0, output;
    const char *hyper;
    vo_outlet outlet;
    weights packed;
    char *workspace;
    int64_t scratch_bytes;
} job;

static weights carve_weights(vo_arena *arena, const mask_desc *d) {
    const int64_t c = d->c;
    weights packed;
    packed.conv1 = VO_CARVE(arena, char, panel_bytes(d->weight_dtype, c, c));
    packed.conv2 = VO_CARVE(arena, char, panel_bytes(d->weight_dtype, c / 2, c / 4));
    packed.gamma = VO_CARVE(arena, float, c / 4);
    packed.beta = VO_CARVE(arena, float, c / 4);
    return packed;
}

static scratch carve_scratch(vo_arena *arena, const mask_desc *d, const blocking *blocks) {
    const int64_t logit_rows = d->masks ? 16 * MASK_GROUP : 0;
    const int64_t first_floats = d->c * blocks->pitch + widened_floats(d->weight_dtype, d->c);
    scratch buffers;
    buffers.input =
        VO_CARVE(arena, float, vo_max(first_floats, 4 * vo_round_up(d->c / 2, MR) * blocks->pitch));
    buffers.hidden =
        VO_CARVE(arena, float, vo_max(vo_round_up(d->c, MR), logit_rows) * blocks->pitch);
    buffers.widened = VO_CARVE(arena, float, widened_floats(d->weight_dtype, d->c / 4));
    buffers.hyper = VO_CARVE(arena, char, panel_bytes(d->dtype, MASK_GROUP, d->c / 8));
    return buffers;
}

static int64_t scratch_bytes(const mask_desc *d, const blocking *blocks) {
    vo_arena arena = {0};
    carve_scratch(&arena, d, blocks);
    return arena.used;
}

// A batch of vectors is a strip of pixels in each of so many rows of a matrix.
enum { BATCH_ROWS = VO_BATCH / 2 };

VO_INLINE float *vector_in(float *strip, int64_t pitch, int index) {
    return strip + index / 2 * pitch + (int64_t)(index % 2) * VO_LANES;
}

// For one pixel whose variance f32 cannot hold. Its channels lie `step` apart.
__attribute__((cold)) static void normalise_in_f64(float *x, int64_t channels, int64_t step,
                                                   double eps) {
    double mean = 0, variance = 0;
    for (int64_t m = 0; m < channels; m++)
        mean += x[m * step];
    mean /= (double)channels;
    for (int64_t m = 0; m < channels; m++)
        variance += (x[m * step] - mean) * (x[m * step] - mean);
    const double gain = vo_norm_gain(variance / (double)channels, eps);
    for (int64_t m = 0; m < channels; m++)
        x[m * step] = (float)((x[m * step] - mean) * gain);
}

// The layer norm and GELU of a strip, at BATCH_ROWS places of the patch.
static void normalise(const job *work, float *strip) {
    const int64_t channels = work->desc->c / 4, pitch = work->blocks->pitch;
    vo_vec first[VO_BATCH], mean[VO_BATCH] = {{0}}, scale[VO_BATCH] = {{0}}, x[VO_BATCH];
    // Distances from the first channel keep the mean of equal values exact.
    VO_UNROLL for (int i = 0; i < VO_BATCH; i++) {
        first[i] = vo_vec_load(VISOPS_F32, vector_in(strip, pitch, i), 0);
    }
    for (int64_t m = 1; m < channels; m++) {
        VO_UNROLL for (int i = 0; i < VO_BATCH; i++) {
            mean[i] +=
                vo_vec_load(VISOPS_F32, vector_in(strip, pitch, i), 4 * m * pitch) - first[i];
        }
    }
    VO_UNROLL for (int i = 0; i < VO_BATCH; i++) {
        mean[i] = first[i] + mean[i] / (float)channels;
    }
    for (int64_t m = 0; m < channels; m++) {
        VO_UNROLL for (int i = 0; i < VO_BATCH; i++) {
            const vo_vec centred =
                vo_vec_load(VISOPS_F32, vector_in(strip, pitch, i), 4 * m * pitch) - mean[i];
            scale[i] = vo_fma(centred, centred, scale[i]);
        }
    }
    const double eps = work->desc->eps;
    VO_UNROLL for (int i = 0; i < VO_BATCH; i++) {
        const vo_vec widened = scale[i] / (float)channels + (float)(eps < FLT_MAX ? eps : FLT_MAX);
        const vo_vec_i32 fits = (widened >= VO_LEAST_SQUARES) & (widened <= VO_MOST_SQUARES);
        for (uint32_t unfit = vo_lane_bits(~fits); unfit; unfit &= unfit - 1)
            normalise_in_f64(vector_in(strip, pitch, i) + __builtin_ctz(unfit), channels, 4 * pitch,
                             eps);
        mean[i] = vo_select(fits, mean[i], vo_splat(0));
        scale[i] = vo_select(fits, 1 / vo_vec_sqrt(widened), vo_splat(1));
    }
    for (int64_t m = 0; m < channels; m++, strip += 4 * pitch) {
        VO_UNROLL for (int i = 0; i < VO_BATCH; i++) {
            const vo_vec centred = vo_vec_load(VISOPS_F32, vector_in(strip, pitch, i), 0) - mean[i];
            x[i] = vo_fma(centred * scale[i], vo_splat(work->packed.gamma[m]),
                          vo_splat(work->packed.beta[m]));
        }
        vo_gelu_erf(x);
        VO_UNROLL for (int i = 0; i < VO_BATCH; i++) {
            vo_vec_store(VISOPS_F32, vector_in(strip, pitch, i), 0, x[i]);
        }
    }
}

static void apply_gelu(matrix s, int64_t rows, int64_t pixels) {
    for (int64_t row = 0; row < rows; row += BATCH_ROWS) {
        for (float *strip = s.data + row * s.pitch, *end = strip + pixels; strip < end;
             strip += NR) {
            vo_vec x[VO_BATCH];
            VO_UNROLL for (int i = 0; i < VO_BATCH; i++) {
                x[i] = vo_vec_load(VISOPS_F32, vector_in(strip, s.pitch, i), 0);
            }
            vo_gelu_erf(x);
            VO_UNROLL for (int i = 0; i < VO_BATCH; i++) {
                vo_vec_store(VISOPS_F32, vector_in(strip, s.pitch, i), 0, x[i]);
            }
        }
    }
}

// The same product at each place of the patches.
static void multiply_places(int64_t places, panels a, float *from, float *to, const block *b,
                            float *widened) {
    const int64_t pitch = b->all->pitch;
    for (int64_t place = 0; place < places; place++)
        vo_upscale_multiply(a, b->rows * b->columns, (matrix){from + place * pitch, places * pitch},
                            (matrix){to + place * pitch, places * pitch}, widened);
}

static void write_masks(const job *work, const block *b, const scratch *buffers,
                        vo_writer *writer) {
    const mask_desc *d = work->desc;
    const int64_t channels = d->c / 8;
    apply_gelu((matrix){buffers->input, b->all->pitch}, 16 * channels, b->rows * b->columns);
    for (int64_t first = 0; first < d->masks; first += MASK_GROUP) {
        const int64_t count = vo_min(MASK_GROUP, d->masks - first);
        const char *rows =
            work->hyper + (b->image * d->masks + first) * channels * vo_element_bytes(d->dtype);
        const weight_matrix hyper = {
            d->dtype, rows, .m = count, .k = channels, .row_stride = channels, .k_stride = 1};
        vo_upscale_pack(&hyper, buffers->hyper);
        multiply_places(16, (panels){d->dtype, buffers->hyper, count, channels}, buffers->input,
                        buffers->hidden, b, buffers->widened);
        vo_upscale_write(buffers->hidden, first, count, b, &work->output, writer);
    }
}

static void upscale_block(const void *argument, int64_t task, int worker) {
    const job *work = argument;
    const mask_desc *d = work->desc;
    vo_arena arena = vo_worker_arena(work->workspace, worker, work->scratch_bytes);
    const scratch buffers = carve_scratch(&arena, d, work->blocks);
    const block b = block_at(work->blocks, task);
    const panels conv1 = {d->weight_dtype, work->packed.conv1, d->c, d->c};
    const panels conv2 = {d->weight_dtype, work->packed.conv2, d->c / 2, d->c / 4};

    vo_upscale_load(&work->input, &b, buffers.input);
    multiply_places(1, conv1, buffers.input, buffers.hidden, &b,
                    buffers.input + d->c * b.all->pitch);
    if (d->skips)
        vo_upscale_add(&work->skip1, &b, buffers.hidden);
    for (int64_t place = 0; place < 4; place += BATCH_ROWS)
        for (int64_t pixel = 0; pixel < b.rows * b.columns; pixel += NR)
            normalise(work, buffers.hidden + place * work->blocks->pitch + pixel);
    multiply_places(4, conv2, buffers.hidden, buffers.input, &b, buffers.widened);
    if (d->skips)
        vo_upscale_add(&work->skip0, &b, buffers.input);

    // Without masks, the writer applies the last GELU.
    vo_writer writer;
    vo_writer_open(&writer, &work->outlet, 0);
    if (d->masks)
        write_masks(work, &b, &buffers, &writer);
    else
        vo_upscale_write(buffers.input, 0, d->c / 8, &b, &work->output, &writer);
    vo_writer_close(&writer);
}

static visops_status propose(const vo_problem *problem, const vo_device *device,
                             const visops_preference *preference, vo_proposal *proposal) {
    (void)preference;
    const mask_desc *d = mask_desc_of(problem);
    const int64_t elements = 16 * d->n * (d->masks ? d->masks : d->c / 8) * d->h * d->w;
    proposal->config =
        (vo_config){{[VO_STREAM] = vo_should_stream(device, elements * vo_element_bytes(d->dtype)),
                     [BLOCK_PIXELS] = 128}};
    return VISOPS_OK;
}

// Many threads get smaller blocks, and then not all work, so that the workspace for Segment
// Anything's 256 channels stays within 8 MiB.
static state divide_work(const mask_desc *d, int64_t pixels, int threads) {
    const int64_t room = 30 * VO_KIB * vo_max(d->c, 256);
    blocking blocks = blocking_of(d->h, d->w, pixels);
    while (pixels > FEWEST_PIXELS && threads * scratch_bytes(d, &blocks) > room)
        blocks = blocking_of(d->h, d->w, pixels /= 2);
    return (state){blocks, (int)vo_min(threads, room / vo_max(scratch_bytes(d, &blocks), 1))};
}

// The workspace starts with room for weights that come unpacked.
static visops_status prepare(vo_kernel *kernel) {
    const mask_desc *d = mask_desc_of(kernel->problem);
    state *s = (state *)kernel->state;
    *s = divide_work(d, kernel->config.values[BLOCK_PIXELS], kernel->device->threads);
    vo_arena arena = {0};
    carve_weights(&arena, d);
    kernel->packed_bytes = arena.used;
    kernel->workspace_bytes = arena.used + s->workers * scratch_bytes(d, &s->blocks);
    kernel->guarantee.error_bound = vo_mask_error_bound(d, (upscale_losses)UPSCALE_F32_LOSSES);
    take_panels_of(kernel, d->weight_dtype);
    return VISOPS_OK;
}

static visops_status pack(const vo_kernel *kernel, const vo_call *call, void *packed) {
    const mask_desc *d = mask_desc_of(kernel->problem);
    void *const *data = call->data;
    vo_arena arena = vo_arena_at(packed);
    const weights to = carve_weights(&arena, d);
    const weight_matrix first = conv_weights(d->weight_dtype, data[MASK_CONV1_WEIGHT],
                                             data[MASK_CONV1_BIAS], d->c, d->c / 4);
    const weight_matrix second = conv_weights(d->weight_dtype, data[MASK_CONV2_WEIGHT],
                                              data[MASK_CONV2_BIAS], d->c / 4, d->c / 8);
    vo_upscale_pack(&first, to.conv1);
    vo_upscale_pack(&second, to.conv2);
    for (int64_t m = 0; m < d->c / 4; m++) {
        to.gamma[m] = vo_scalar_load(d->weight_dtype, data[MASK_GAMMA], m);
        to.beta[m] = vo_scalar_load(d->weight_dtype, data[MASK_BETA], m);
    }
    return VISOPS_OK;
}

static visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const mask_desc *d = call->desc;
    const state *s = (const state *)kernel->state;
    const blocking *blocks = &s->blocks;
    if (!call->packed)
        VO_TRY(pack(kernel, call, call->workspace));
    vo_arena arena = vo_arena_at(call->packed ? (void *)call->packed : call->workspace);
    const job work = {.desc = d,
                      .blocks = blocks,
                      .input = picture_of(call, MASK_INPUT, d->layout, 1),
                      .skip1 = picture_of(call, MASK_SKIP1, d->layout, 2),
                      .skip0 = picture_of(call, MASK_SKIP0, d->layout, 4),
                      .output =
                          picture_of(call, MASK_OUTPUT, d->masks ? VISOPS_NCHW : d->layout, 4),
                      .hyper = call->data[MASK_HYPER],
                      .outlet = vo_outlet_of(call->data[MASK_OUTPUT], d->dtype,
                                             d->masks ? VISOPS_ACT_NONE : VISOPS_ACT_GELU,
                                             kernel->config.values[VO_STREAM]),
                      .packed = carve_weights(&arena, d),
                      .workspace = (char *)call->workspace + kernel->packed_bytes,
                      .scratch_bytes = scratch_bytes(d, blocks)};
    vo_parallel(kernel->device, s->workers, d->n * blocks->down * blocks->across, upscale_block,
                &work);
    return VISOPS_OK;
}

const vo_variant VO_SIMD_NAME(vo_mask_strips) = {
    .name = "strips",
    .revision = 2,
    .backend = VISOPS_BACKEND_CPU,
    .isa = VO_ISA,
    .knobs = BLOCK_KNOBS,
    .propose = propose,
    .prepare = prepare,
    .pack = pack,
    .run = run,
};
