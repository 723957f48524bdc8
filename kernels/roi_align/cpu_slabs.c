// RoIAlign from a planar map. A task takes a few channels of one image, transposes the pixels that
// its boxes touch into a channels-last slab, and pools the boxes from there. The input is read at
// most once and the slab stays in cache, so memory and the pooling's loads limit it about equally.
#include "kernels/roi_align/cpu_pool.h"

enum { VECTORS };               // knobs
enum { PREFETCH_DISTANCE = 6 }; // in runs

// A run is VO_LANES pixels of a plane, whatever rows they lie in.
typedef struct slab_scratch {
    pool_scratch pool;
    int64_t run_count;
    bool *touched;
    int32_t *runs;
    vo_vec *slab;
} slab_scratch;

static slab_scratch carve(vo_arena *arena, const roi_shape *shape, int vectors) {
    slab_scratch scratch = {.pool = carve_pool_scratch(arena, shape, vectors),
                            .run_count = vo_ceil_div((int64_t)shape->h * shape->w, VO_LANES)};
    scratch.touched = VO_CARVE(arena, bool, scratch.run_count);
    scratch.runs = VO_CARVE(arena, int32_t, scratch.run_count + 1);
    scratch.slab = VO_CARVE(arena, vo_vec, scratch.run_count * VO_LANES * vectors);
    return scratch;
}

typedef struct task {
    int64_t image, channel, first_box, end_box;
} task;

// Lists the runs under the task's boxes, in memory order.
static int64_t list_runs(const pool_job *job, const task *at, const slab_scratch *scratch) {
    memset(scratch->touched, 0, (size_t)scratch->run_count);
    for (int64_t index = at->first_box; index < at->end_box; index++) {
        const struct roi_box box = roi_box_of(&job->shape, job->call->data[ROI_BOXES], index);
        if (box.image != at->image)
            continue;
        const roi_span rows = roi_window(&box.y), columns = roi_window(&box.x);
        for (int64_t y = rows.first; y < rows.first + rows.count; y++) {
            const int64_t first = y * job->shape.w + columns.first;
            for (int64_t run = first / VO_LANES; run * VO_LANES < first + columns.count; run++)
                scratch->touched[run] = true;
        }
    }
    int64_t count = 0;
    for (int32_t run = 0; run < scratch->run_count; run++) {
        scratch->runs[count] = run;
        count += scratch->touched[run];
    }
    return count;
}

VO_INLINE void transpose_runs(visops_dtype dtype, const pool_job *job, const task *at,
                              const slab_scratch *scratch, int64_t count) {
    const int64_t plane = job->shape.input_channel, vectors = job->vectors;
    const char *input = job->call->data[ROI_INPUT];
    for (int64_t i = 0; i < count; i++) {
        const int64_t pixel = (int64_t)scratch->runs[i] * VO_LANES;
        const int64_t ahead =
            (int64_t)scratch->runs[vo_min(i + PREFETCH_DISTANCE, count - 1)] * VO_LANES;
        for (int64_t v = 0; v < vectors; v++) {
            vo_vec block[VO_LANES];
            VO_UNROLL for (int lane = 0; lane < VO_LANES; lane++) {
                // Lanes past the last channel repeat it, and are never written.
                const int64_t channel = vo_min(at->channel + v * VO_LANES + lane, job->shape.c - 1);
                const int64_t first = at->image * job->shape.input_image + channel * plane;
                __builtin_prefetch(input + (first + ahead) * vo_element_bytes(dtype), 0, 2);
                block[lane] = vo_vec_load_some(dtype, input, first + pixel, plane - pixel);
            }
            vo_transpose(block);
            VO_UNROLL for (int lane = 0; lane < VO_LANES; lane++) {
                scratch->slab[(pixel + lane) * vectors + v] = block[lane];
            }
        }
    }
}

VO_INLINE void pool_from_slab(int vectors, const roi_shape *shape, const slab_scratch *scratch) {
    const int64_t channels = (int64_t)vectors * VO_LANES;
    pool_box((pool_source){VO_REAL, scratch->slab, 0, channels, channels}, vectors, shape,
             &scratch->pool);
}

static int64_t slab_count(const roi_shape *shape, int vectors) {
    return vo_ceil_div(shape->c, (int64_t)vectors * VO_LANES);
}

static void pool_task(const void *argument, int64_t number, int worker) {
    const pool_job *job = argument;
    const roi_shape *shape = &job->shape;
    vo_arena arena = arena_of(job, worker);
    slab_scratch scratch = carve(&arena, shape, job->vectors);
    const int64_t part = number % job->parts, slab = number / job->parts;
    const int64_t slabs = slab_count(shape, job->vectors);
    const task at = {slab / slabs, slab % slabs * job->vectors * VO_LANES,
                     shape->rois * part / job->parts, shape->rois * (part + 1) / job->parts};

    const int64_t runs = list_runs(job, &at, &scratch);
    VO_WITH_CONSTANT_DTYPE(job->dtype, DTYPE, transpose_runs(DTYPE, job, &at, &scratch, runs));
    for (int64_t index = at.first_box; index < at.end_box; index++) {
        const struct roi_box box = roi_box_of(shape, job->call->data[ROI_BOXES], index);
        if (box.image != at.image)
            continue;
        tabulate(&box, &scratch.pool);
        if (job->vectors == 1)
            pool_from_slab(1, shape, &scratch);
        else if (job->vectors == 2)
            pool_from_slab(2, shape, &scratch);
        else
            pool_from_slab(MAX_VECTORS, shape, &scratch);
        write_tile(job->dtype, shape, scratch.pool.tile, job->vectors, index, at.channel,
                   job->call->data[ROI_OUTPUT]);
    }
}

static int64_t scratch_bytes(const roi_shape *shape, int vectors) {
    vo_arena arena = {0};
    carve(&arena, shape, vectors);
    return arena.used;
}

// Wide slabs spread the cost of a box's taps, as long as every thread gets a slab of its own.
static visops_status propose(const vo_problem *problem, const vo_device *device,
                             const visops_preference *preference, vo_proposal *proposal) {
    (void)preference;
    const roi_shape shape = vo_roi_shape(roi_desc_of(problem));
    int vectors = MAX_VECTORS;
    while (vectors > 1 && (shape.c <= vectors / 2 * VO_LANES ||
                           shape.n * slab_count(&shape, vectors) < device->threads ||
                           device->threads * scratch_bytes(&shape, vectors) >
                               vo_roi_workspace_budget(roi_desc_of(problem))))
        vectors /= 2;
    *proposal = (vo_proposal){{{[VECTORS] = vectors}}, 3};
    return VISOPS_OK;
}

static visops_status prepare(vo_kernel *kernel) {
    const visops_roi_align_desc *desc = roi_desc_of(kernel->problem);
    const roi_shape shape = vo_roi_shape(desc);
    VO_TRY(vo_accept_real(desc->dtype));
    VO_TRY(vo_roi_accept_tables(desc, VISOPS_NCHW));
    if (desc->h * desc->w > INT32_MAX)
        return vo_decline("it takes planes of under 2^31 pixels");
    return prepare_workers(kernel, scratch_bytes(&shape, kernel->config.values[VECTORS]));
}

static visops_status run(const vo_kernel *kernel, const vo_call *call) {
    pool_job job = {.shape = vo_roi_shape(call->desc),
                    .dtype = kernel->problem->desc.common.dtype,
                    .call = call,
                    .vectors = kernel->config.values[VECTORS]};
    job.scratch_bytes = scratch_bytes(&job.shape, job.vectors);
    const int workers = (int)(kernel->workspace_bytes / job.scratch_bytes);
    // Image 0's tasks also write the zeros of bad boxes, so they run even without an image.
    const int64_t slabs = vo_max(job.shape.n, 1) * slab_count(&job.shape, job.vectors);
    job.parts = vo_clamp(workers / slabs, 1, job.shape.rois);
    vo_parallel(kernel->device, workers, slabs * job.parts, pool_task, &job);
    return VISOPS_OK;
}

const vo_variant VO_SIMD_NAME(vo_roi_align_slabs) = {
    .name = "slabs" VO_REAL_SUFFIX,
    .revision = 1,
    .backend = VISOPS_BACKEND_CPU,
    .isa = VO_ISA,
    .knobs = {{"vectors", 3, {1, 2, MAX_VECTORS}}},
    .propose = propose,
    .prepare = prepare,
    .run = run,
};
