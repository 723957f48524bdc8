// GELU by polynomials. A task widens a stretch of the input into a writer, which does the rest.
// Memory limits f32, and the FMA pipes limit 16-bit types.
#include "kernels/cpu/stream.h"
#include "kernels/ops/gelu/gelu.h"

enum { TASK_ELEMENTS = VO_TASK_BYTES / sizeof(float) };

typedef struct gelu_job {
    vo_source input;
    vo_outlet outlet;
    int64_t count;
} gelu_job;

VO_INLINE void widen(visops_dtype dtype, vo_source input, int64_t first, int64_t end,
                     vo_writer *writer) {
    for (; first < end; first += VO_PIECE) {
        const int64_t count = vo_min(VO_PIECE, end - first);
        float *to = vo_writer_cursor(writer);
        for (int64_t i = 0; i < count; i += VO_LANES)
            vo_vec_store(VISOPS_F32, to, i, vo_read_ahead(dtype, input, first + i, VO_LOOKAHEAD));
        vo_writer_advance_floats(writer, count);
    }
}

static void gelu_task(const void *argument, int64_t task, int worker) {
    (void)worker;
    const gelu_job *job = argument;
    const int64_t first = task * TASK_ELEMENTS, end = vo_min(first + TASK_ELEMENTS, job->count);
    vo_writer writer;
    vo_writer_open(&writer, &job->outlet, first);
    VO_WITH_CONSTANT_DTYPE(job->outlet.dtype, widen(DTYPE, job->input, first, end, &writer));
    vo_writer_close(&writer);
}

static visops_status propose(const vo_problem *problem, const vo_device *device,
                             const visops_preference *preference, vo_proposal *proposal) {
    (void)preference;
    const visops_gelu_desc *desc = gelu_desc_of(problem);
    const int64_t bytes = desc->count * vo_element_bytes(desc->dtype);
    proposal->config = (vo_config){{[VO_STREAM] = vo_should_stream(device, bytes)}};
    return VISOPS_OK;
}

static visops_status prepare(vo_kernel *kernel) {
    kernel->guarantee.error_bound = vo_gelu_error_bound(gelu_desc_of(kernel->problem));
    return VISOPS_OK;
}

static visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const visops_gelu_desc *desc = call->desc;
    void *input = call->data[GELU_INPUT], *output = call->data[GELU_OUTPUT];
    const gelu_job job = {
        vo_source_of(desc->dtype, input, desc->count),
        vo_outlet_of(output, desc->dtype, desc->form, vo_streams(kernel, input, output)),
        desc->count};
    vo_parallel(kernel->device, kernel->device->threads, vo_ceil_div(desc->count, TASK_ELEMENTS),
                gelu_task, &job);
    return VISOPS_OK;
}

const vo_variant VO_SIMD_NAME(vo_gelu_polynomial) = {
    .name = "polynomial",
    .revision = 1,
    .backend = VISOPS_BACKEND_CPU,
    .isa = VO_ISA,
    .knobs = {VO_STREAM_KNOB},
    .propose = propose,
    .prepare = prepare,
    .run = run,
};
