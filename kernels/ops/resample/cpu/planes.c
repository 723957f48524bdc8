// Resampling small planes, with a plane in each SIMD lane. A task transposes them in, sums a few
// rows down and then across, and transposes the results back. The transpositions limit it.
#include "kernels/cpu/mean.h"
#include "kernels/ops/resample/cpu/output.h"
#include "kernels/ops/resample/cpu/terms.h"

enum { ABREAST = 4 };           // the columns that are summed down together, and the rows across
enum { MOST_ELEMENTS = 16384 }; // of a plane and its result

typedef struct job {
    resample_job r;
    term_table down, across;
    char *scratch;
    int64_t scratch_bytes, task_planes;
    vo_outlet outlet;
} job;

typedef struct scratch {
    vo_vec *pixels;
    vo_vec *line; // each column's rows lie side by side
    vo_vec *rows;
    float *results;
    int64_t pitch; // of a plane's results
} scratch;

static scratch carve(vo_arena *arena, const resample_job *r) {
    // An odd number of cache lines keeps the planes out of each other's cache sets.
    scratch s = {.pitch = vo_round_up(r->output_image + VO_LANES, 32) + 16};
    s.pixels = VO_CARVE(arena, vo_vec, r->input_image + VO_LANES + ABREAST);
    s.line = VO_CARVE(arena, vo_vec, vo_round_up(r->x.in, ABREAST) * ABREAST);
    s.rows = VO_CARVE(arena, vo_vec, vo_round_up((int64_t)r->width * ABREAST, VO_LANES));
    s.results = VO_CARVE(arena, float, s.pitch *VO_LANES);
    return s;
}

// Gives the bytes of the tables.
static int64_t lay_out(job *work, vo_arena arena) {
    const resample_job *r = &work->r;
    work->down = carve_terms(&arena, false, r->y, 0, r->height);
    work->across = carve_terms(&arena, false, r->x, 0, r->width);
    work->scratch = vo_carve(&arena, 0);
    vo_arena own = {0};
    carve(&own, r);
    work->scratch_bytes = own.used;
    return arena.used;
}

VO_INLINE void transpose_in(visops_dtype dtype, const resample_job *r, int64_t first, int planes,
                            vo_vec *pixels) {
    const int64_t length = r->input_image;
    const vo_source source = vo_source_of(dtype, r->input, r->images * length);
    const float share = vo_mean_share(dtype) * resample_first_share(r);
    for (int64_t i = 0; i < length; i += VO_LANES) {
        vo_vec block[VO_LANES];
        vo_prefetch_rows(dtype, source, (first + VO_LANES) * length + i * VO_LANES, VO_LANES,
                         VO_LANES);
        vo_read_rows(dtype, source, first * length + i, length, planes, block, VO_LANES);
        vo_transpose(block);
        VO_UNROLL for (int k = 0; k < VO_LANES; k++) {
            pixels[i + k] = block[k] * share;
        }
    }
}

VO_INLINE void sum_abreast(const term_table *table, int64_t output, const vo_vec *terms,
                           int64_t stride, vo_vec *to, int64_t step) {
    const term_range range = table->ranges[output];
    term_sum sums[ABREAST];
    start_sums(false, ABREAST, sums);
    add_terms(false, ABREAST, terms + range.first * stride, stride,
              table->words + output * table->pitch, range.count, sums);
    VO_UNROLL for (int i = 0; i < ABREAST; i++) {
        to[i * step] = sums[i].low;
    }
}

VO_INLINE void transpose_out(visops_dtype dtype, const resample_job *r, scratch s, int64_t first,
                             int64_t count) {
    const float gain = 1 / resample_first_share(r);
    for (int64_t i = 0; i < count; i += VO_LANES) {
        vo_vec block[VO_LANES];
        VO_UNROLL for (int k = 0; k < VO_LANES; k++) {
            block[k] =
                dtype == VISOPS_BF16 ? s.rows[i + k] * gain : vo_whole_mean(dtype, s.rows[i + k]);
        }
        vo_transpose(block);
        VO_UNROLL for (int k = 0; k < VO_LANES; k++) {
            vo_vec_store(VISOPS_F32, s.results, k * s.pitch + first + i, block[k]);
        }
    }
}

static void resample_planes(const job *work, scratch s, int64_t first, int planes) {
    const resample_job *r = &work->r;
    const term_table down = work->down, across = work->across;
    const int64_t in = r->x.in, width = r->width;
    VO_WITH_CONSTANT_DTYPE(r->dtype, transpose_in(DTYPE, r, first, planes, s.pixels));
    for (int64_t top = 0; top < r->height; top += ABREAST) {
        const int64_t rows = vo_min(ABREAST, r->height - top);
        for (int64_t y = 0; y < rows; y++)
            for (int64_t x = 0; x < in; x += ABREAST)
                sum_abreast(&down, top + y, s.pixels + x, in, s.line + x * ABREAST + y, ABREAST);
        for (int64_t x = 0; x < width; x++)
            sum_abreast(&across, x, s.line, ABREAST, s.rows + x, width);
        VO_WITH_CONSTANT_DTYPE(r->dtype, transpose_out(DTYPE, r, s, top * width, rows * width));
    }
}

static void write_floats(vo_writer *writer, const float *from, int64_t count) {
    for (int64_t done = 0; done < count; done += VO_PIECE) {
        const int64_t piece = vo_min(VO_PIECE, count - done);
        float *to = vo_writer_cursor(writer);
        for (int64_t i = 0; i < piece; i += VO_LANES)
            vo_vec_store(VISOPS_F32, to, i, vo_vec_load(VISOPS_F32, from, done + i));
        vo_writer_advance_floats(writer, piece);
    }
}

static void planes_task(const void *argument, int64_t task, int worker) {
    const job *work = argument;
    const resample_job *r = &work->r;
    vo_arena arena = vo_worker_arena(work->scratch, worker, work->scratch_bytes);
    const scratch s = carve(&arena, r);
    const int64_t start = task * work->task_planes, length = r->output_image;
    vo_writer writer;
    vo_writer_open(&writer, &work->outlet, start * length);
    for (int64_t first = start; first < vo_min(start + work->task_planes, r->images);
         first += VO_LANES) {
        const int planes = (int)vo_min(VO_LANES, r->images - first);
        resample_planes(work, s, first, planes);
        for (int plane = 0; plane < planes; plane++)
            write_floats(&writer, s.results + plane * s.pitch, length);
    }
    vo_writer_close(&writer);
}

static visops_status prepare(vo_kernel *kernel) {
    job work = {.r = vo_resample_job(kernel->problem, NULL)};
    const resample_job *r = &work.r;
    if (r->channels != 1 || vo_is_pitched(kernel->problem))
        return vo_decline("it takes only planes");
    if (r->input_image + r->output_image > MOST_ELEMENTS)
        return vo_decline("it takes planes of up to %d elements, with their results",
                          MOST_ELEMENTS);
    const int64_t tables = lay_out(&work, (vo_arena){0});
    const int64_t workers =
        vo_min(kernel->device->threads,
               (vo_resample_budget(kernel->problem) - tables) / work.scratch_bytes);
    if (workers < 1)
        return vo_decline("its scratch would exceed the input's size by over 1 MiB");
    *(int *)kernel->state = (int)workers;
    kernel->workspace_bytes = tables + workers * work.scratch_bytes;
    kernel->guarantee.error_bound = vo_resample_error_bound(r);
    return VISOPS_OK;
}

static visops_status run(const vo_kernel *kernel, const vo_call *call) {
    job work = {.r = vo_resample_job(kernel->problem, call)};
    const resample_job *r = &work.r;
    lay_out(&work, vo_arena_at(call->workspace));
    vo_tabulate_terms(&work.down, false, 0, r->height);
    vo_tabulate_terms(&work.across, false, 0, r->width);
    work.outlet = outlet_for(kernel, r);
    work.task_planes = vo_round_up(
        vo_items_per_task((r->input_image + r->output_image) * (int64_t)sizeof(float)), VO_LANES);
    vo_parallel(kernel->device, *(const int *)kernel->state,
                vo_ceil_div(r->images, work.task_planes), planes_task, &work);
    return VISOPS_OK;
}

const vo_variant VO_SIMD_NAME(vo_resample_planes) = {
    .name = "planes",
    .revision = 1,
    .backend = VISOPS_BACKEND_CPU,
    .isa = VO_ISA,
    .knobs = {VO_STREAM_KNOB},
    .propose = propose_streaming,
    .prepare = prepare,
    .run = run,
};
