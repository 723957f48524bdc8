// 16-bit GELU from a table of all 65,536 results, which each call first makes in the workspace. The
// bits are those of the polynomials. The load ports limit it, at about an element a cycle.
#include "kernels/cpu/stream.h"
#include "kernels/ops/gelu/gelu.h"

enum { TASK_PATTERNS = 1 << 13, TASK_ELEMENTS = VO_TASK_BYTES / 2 };
enum { LINE_ELEMENTS = VO_CACHE_LINE / 2 };

typedef struct table_job {
    const visops_gelu_desc *desc;
    const uint16_t *input;
    uint16_t *output, *table;
} table_job;

static void tabulate_task(const void *argument, int64_t task, int worker) {
    (void)worker;
    const table_job *job = argument;
    const visops_dtype dtype = job->desc->dtype;
    const vo_outlet outlet = vo_outlet_of(job->table, dtype, job->desc->form, false);
    vo_writer writer;
    vo_writer_open(&writer, &outlet, task * TASK_PATTERNS);
    for (int64_t first = task * TASK_PATTERNS; first < (task + 1) * TASK_PATTERNS;
         first += VO_PIECE) {
        uint16_t patterns[VO_PIECE];
        for (int i = 0; i < VO_PIECE; i++)
            patterns[i] = (uint16_t)(first + i);
        float *to = vo_writer_cursor(&writer);
        for (int i = 0; i < VO_PIECE; i += VO_LANES)
            vo_vec_store(VISOPS_F32, to, i, vo_widen(dtype, patterns + i));
        vo_writer_advance_floats(&writer, VO_PIECE);
    }
    vo_writer_close(&writer);
}

static void look_up_task(const void *argument, int64_t task, int worker) {
    (void)worker;
    const table_job *job = argument;
    const uint16_t *input = job->input, *table = job->table;
    uint16_t *output = job->output;
    int64_t at = task * TASK_ELEMENTS;
    const int64_t end = vo_min(at + TASK_ELEMENTS, job->desc->count);
    for (; at + LINE_ELEMENTS <= end; at += LINE_ELEMENTS) {
        vo_prefetch(input + at, VO_LOOKAHEAD);
        vo_prefetch(output + at, VO_LOOKAHEAD);
        VO_UNROLL for (int i = 0; i < LINE_ELEMENTS; i++) {
            output[at + i] = table[input[at + i]];
        }
    }
    for (; at < end; at++)
        output[at] = table[input[at]];
}

static visops_status prepare(vo_kernel *kernel) {
    const visops_gelu_desc *desc = gelu_desc_of(kernel->problem);
    if (desc->dtype == VISOPS_F32)
        return vo_decline("it needs a 16-bit dtype");
    kernel->workspace_bytes = GELU_TABLE_ENTRIES * (int64_t)sizeof(uint16_t);
    kernel->guarantee.error_bound = vo_gelu_error_bound(desc);
    return VISOPS_OK;
}

static visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const vo_device *device = kernel->device;
    const table_job job = {call->desc, call->data[GELU_INPUT], call->data[GELU_OUTPUT],
                           call->workspace};
    vo_parallel(device, device->threads, GELU_TABLE_ENTRIES / TASK_PATTERNS, tabulate_task, &job);
    vo_parallel(device, device->threads, vo_ceil_div(job.desc->count, TASK_ELEMENTS), look_up_task,
                &job);
    return VISOPS_OK;
}

const vo_variant VO_SIMD_NAME(vo_gelu_table) = {
    .name = "table",
    .revision = 1,
    .backend = VISOPS_BACKEND_CPU,
    .isa = VO_ISA,
    .prepare = prepare,
    .run = run,
};
