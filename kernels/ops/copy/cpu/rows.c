// A task takes some rows, or a stretch of a long one. A row is converted in pieces that stay in L1,
// and leaves as a slice, so that a short one costs a vector and two narrow stores. Memory limits
// long rows, and the steps between them short ones.
#include "kernels/cpu/slices.h"
#include "kernels/ops/copy/copy.h"

enum { STRETCH = VO_TASK_BYTES / sizeof(float) };

typedef struct copy_job {
    copy_call call;
    visops_dtype from, to;
    vo_source source;
    int64_t rows, rows_in_task, stretches;
    int64_t ahead; // bytes; what follows a short row in the input may be read many rows later
    bool streams;
} copy_job;

// A row's place along the outer axes, and in each operand.
typedef struct cursor {
    int64_t at[VISOPS_MAX_RANK], input, output;
} cursor;

static cursor cursor_at(const copy_call *call, int64_t row, int64_t column) {
    cursor c = {.input = column, .output = column};
    for (int i = 1; i < call->rank; row /= call->axes[i++].extent) {
        c.at[i] = row % call->axes[i].extent;
        c.input += c.at[i] * call->axes[i].input;
        c.output += c.at[i] * call->axes[i].output;
    }
    return c;
}

VO_INLINE void advance(const copy_call *call, cursor *c) {
    for (int i = 1; i < call->rank; i++) {
        const copy_axis *axis = &call->axes[i];
        c->input += axis->input, c->output += axis->output;
        if (++c->at[i] < axis->extent)
            return;
        c->at[i] = 0;
        c->input -= axis->extent * axis->input, c->output -= axis->extent * axis->output;
    }
}

VO_INLINE void copy_row(visops_dtype from, visops_dtype to, const copy_job *job, int64_t source,
                        char *output, int64_t length) {
    const int64_t size = vo_element_bytes(to);
    if (from == to && job->call.moves_bits) {
        vo_prefetch(job->source.data, source * size + job->ahead);
        vo_put_slice(VISOPS_F32, output, job->source.data + source * size, length * size,
                     VO_LOOKAHEAD, job->streams);
        return;
    }
    const vo_vec scale = vo_splat(job->call.scale), shift = vo_splat(job->call.shift);
    _Alignas(VO_CACHE_LINE) char piece[VO_PIECE_BYTES + VO_VECTOR_BYTES];
    for (int64_t count; length; length -= count, source += count, output += count * size) {
        // A piece ends where a cache line does.
        count =
            vo_min(length, (VO_PIECE_BYTES - (int64_t)((uintptr_t)output % VO_CACHE_LINE)) / size);
        for (int64_t i = 0; i < count; i += VO_LANES) {
            const vo_vec x = vo_read_ahead(from, job->source, source + i, job->ahead);
            vo_vec_store(to, piece, i, vo_fma(x, scale, shift));
        }
        vo_put_slice(VISOPS_F32, output, piece, count * size, VO_LOOKAHEAD, job->streams);
    }
}

VO_INLINE void copy_rows(visops_dtype from, visops_dtype to, const copy_job *job, int64_t task) {
    const int64_t first = task / job->stretches * job->rows_in_task,
                  column = task % job->stretches * STRETCH;
    const int64_t length = vo_min(job->call.axes[0].extent - column, STRETCH);
    cursor c = cursor_at(&job->call, first, column);
    for (int64_t left = vo_min(job->rows - first, job->rows_in_task); left; left--) {
        copy_row(from, to, job, c.input, (char *)job->call.output + c.output * vo_element_bytes(to),
                 length);
        advance(&job->call, &c);
    }
}

VO_INLINE void copy_rows_from(visops_dtype from, const copy_job *job, int64_t task) {
    VO_WITH_CONSTANT_DTYPE(job->to, copy_rows(from, DTYPE, job, task));
}

static void copy_task(const void *argument, int64_t task, int worker) {
    (void)worker;
    const copy_job job = *(const copy_job *)argument;
    VO_WITH_CONSTANT_DTYPE(job.from, copy_rows_from(DTYPE, &job, task));
    if (job.streams)
        vo_stream_fence();
}

static visops_status propose(const vo_problem *problem, const vo_device *device,
                             const visops_preference *preference, vo_proposal *proposal) {
    (void)preference;
    proposal->config.values[VO_STREAM] = vo_should_stream(
        device, vo_copy_elements(problem) * vo_element_bytes(problem->desc.common.dtype));
    return VISOPS_OK;
}

static visops_status prepare(vo_kernel *kernel) {
    kernel->guarantee.error_bound = vo_copy_error_bound(kernel->problem);
    return VISOPS_OK;
}

static visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const visops_tensor *input = &call->tensors[COPY_INPUT];
    const copy_call own = vo_copy_call(call);
    const int64_t length = own.axes[0].extent;
    const copy_job job = {
        .call = own,
        .from = input->dtype,
        .to = call->tensors[COPY_OUTPUT].dtype,
        .source = vo_source_of(input->dtype, own.input,
                               vo_tensor_span(input) / vo_element_bytes(input->dtype)),
        .rows = vo_tensor_elements(input) / length,
        .rows_in_task = vo_max(STRETCH / length, 1),
        .stretches = vo_ceil_div(length, STRETCH),
        .ahead = vo_min(4 * length * vo_element_bytes(input->dtype), VO_LOOKAHEAD),
        .streams = vo_streams(kernel, own.input, own.output)};
    vo_parallel(kernel->device, kernel->device->threads,
                vo_ceil_div(job.rows, job.rows_in_task) * job.stretches, copy_task, &job);
    return VISOPS_OK;
}

const vo_variant VO_SIMD_NAME(vo_copy_rows) = {
    .name = "rows",
    .revision = 1,
    .backend = VISOPS_BACKEND_CPU,
    .isa = VO_ISA,
    .knobs = {VO_STREAM_KNOB},
    .propose = propose,
    .prepare = prepare,
    .run = run,
};
