// Either a task takes whole units through both passes, or the threads share a wave of units: a task
// for each chunk measures, one for each unit merges, and one for each chunk writes.
#include "kernels/ops/norm/cpu/passes.h"

#include "arch/shares.h"

enum { WAVE_WORKSPACE = 512 * 1024, PARALLEL_MERGES = 4096 };

typedef struct passes_job {
    norm_job norm;
    norm_passes passes;
    int64_t task_units; // when threads take whole units

    // When they share a wave:
    int64_t first_unit;
    totals *partials;  // [unit, chunk, set]
    scaling *scalings; // [unit, set]
} passes_job;

static void measure_chunk(const passes_job *job, int64_t unit, int64_t chunk, totals *sets) {
    memset(sets, 0, (size_t)job->passes.sets * sizeof *sets);
    job->passes.measure(&job->norm, unit, chunk, sets);
}

static void whole_task(const void *argument, int64_t task, int worker) {
    (void)worker;
    const passes_job *job = argument;
    const norm_passes *p = &job->passes;
    const int64_t end = vo_min((task + 1) * job->task_units, p->units);
    norm_writer writer;
    norm_open(&writer, &job->norm.outlet);
    for (int64_t unit = task * job->task_units; unit < end; unit++) {
        totals merged[p->sets], more[p->sets];
        scaling scalings[p->sets];
        measure_chunk(job, unit, 0, merged);
        for (int64_t chunk = 1; chunk < p->chunks; chunk++) {
            measure_chunk(job, unit, chunk, more);
            for (int64_t set = 0; set < p->sets; set++)
                totals_merge(&merged[set], more[set]);
        }
        for (int64_t set = 0; set < p->sets; set++)
            scalings[set] = totals_finish(merged[set], job->norm.shape.eps);
        p->write(&job->norm, unit, 0, p->chunks, scalings, &writer);
    }
    norm_close(&writer);
}

static void measure_task(const void *argument, int64_t task, int worker) {
    (void)worker;
    const passes_job *job = argument;
    const norm_passes *p = &job->passes;
    measure_chunk(job, job->first_unit + task / p->chunks, task % p->chunks,
                  job->partials + task * p->sets);
}

static void merge_task(const void *argument, int64_t unit, int worker) {
    (void)worker;
    const passes_job *job = argument;
    const norm_passes *p = &job->passes;
    totals *merged = job->partials + unit * p->chunks * p->sets;
    for (int64_t chunk = 1; chunk < p->chunks; chunk++)
        for (int64_t set = 0; set < p->sets; set++)
            totals_merge(&merged[set], merged[chunk * p->sets + set]);
    for (int64_t set = 0; set < p->sets; set++)
        job->scalings[unit * p->sets + set] = totals_finish(merged[set], job->norm.shape.eps);
}

static void write_task(const void *argument, int64_t task, int worker) {
    (void)worker;
    const passes_job *job = argument;
    const norm_passes *p = &job->passes;
    const int64_t unit = task / p->chunks, chunk = task % p->chunks;
    norm_writer writer;
    norm_open(&writer, &job->norm.outlet);
    p->write(&job->norm, job->first_unit + unit, chunk, chunk + 1, job->scalings + unit * p->sets,
             &writer);
    norm_close(&writer);
}

// Others use the cache too.
static int64_t cache_share(const vo_device *device) {
    return vo_last_level_cache(device) / 4;
}

static int64_t unit_workspace(const norm_passes *p) {
    return p->sets * (p->chunks * (int64_t)sizeof(totals) + (int64_t)sizeof(scaling));
}

vo_config vo_passes_propose(const norm_passes *p, const vo_problem *problem,
                            const vo_device *device) {
    // A barrier after every wave costs about what the cache saves, and far more on a busy machine.
    const bool leaves_threads_idle =
        p->units % device->threads && p->units < 4 * (int64_t)device->threads;
    return (vo_config){{[VO_STREAM] = norm_should_stream(problem, device),
                        [NORM_SHARE] = p->chunks > 1 && leaves_threads_idle}};
}

int64_t vo_passes_workspace_bytes(const norm_passes *p, const vo_kernel *kernel) {
    if (!kernel->config.values[NORM_SHARE] || !p->units || !p->unit_bytes)
        return 0;
    const int64_t wave =
        vo_min(cache_share(kernel->device) / p->unit_bytes, WAVE_WORKSPACE / unit_workspace(p));
    return vo_clamp(wave, 1, p->units) * unit_workspace(p);
}

void vo_passes_run(const norm_passes *p, const vo_kernel *kernel, const vo_call *call) {
    const vo_device *device = kernel->device;
    passes_job job = {.norm = norm_job_of(kernel, call, p->in_whole_pixels), .passes = *p};
    if (!kernel->config.values[NORM_SHARE]) {
        job.task_units = vo_items_per_task(p->unit_bytes);
        vo_parallel(device, device->threads, vo_ceil_div(p->units, job.task_units), whole_task,
                    &job);
        return;
    }
    const int64_t wave = kernel->workspace_bytes / unit_workspace(p);
    job.partials = call->workspace;
    job.scalings = (scaling *)(job.partials + wave * p->chunks * p->sets);
    for (; job.first_unit < p->units; job.first_unit += wave) {
        const int64_t units = vo_min(wave, p->units - job.first_unit);
        vo_parallel_in_shares(device, device->threads, units * p->chunks, measure_task, &job);
        const bool few = units * p->chunks * p->sets < PARALLEL_MERGES;
        vo_parallel(device, few ? 1 : device->threads, units, merge_task, &job);
        vo_parallel_in_shares(device, device->threads, units * p->chunks, write_task, &job);
    }
}
