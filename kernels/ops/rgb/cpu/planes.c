// rgb_encode, plane by plane. A task takes a band of a frame's rows that stays in the cache, and
// for each plane gathers its bytes with shuffles, so the output is one long stream at a time.
// Writing to memory limits it.
#include "arch/simd_bytes.h"
#include "kernels/cpu/stream.h"
#include "kernels/ops/rgb/rgb.h"

enum { BAND_BYTES = 24 * 1024, TASK_BANDS = 8 };

// A band is rows of the views, or a piece of one row, for one of the `factor` rows of a cell.
typedef struct encode_job {
    rgb_shape shape;
    const uint8_t *frames;
    vo_outlet outlet;
    int64_t band_rows, band_cells;
    int64_t bands_down, bands_across, bands, task_bands;
} encode_job;

typedef struct band {
    int64_t input, output; // of the first element
    int64_t rows, cells;
} band;

VO_INLINE vo_vec encode(vo_vec_i32 bytes, vo_vec scale, vo_vec offset) {
    const vo_vec level = __builtin_convertvector(bytes, vo_vec);
    const vo_vec unit =
        VO_FMA_IS_FUSED ? vo_fma(level, vo_splat(RGB_RECIPROCAL_HIGH), level * RGB_RECIPROCAL_LOW)
                        : level / 255;
    return vo_fma(unit, scale, offset); // doubling is exact, so this rounds once
}

// Stages `count` bytes from `from` on, of the `available` ones that may be read.
VO_INLINE void encode_run(int windows, const encode_job *job, const uint8_t *from, int64_t count,
                          int64_t available, int64_t ahead, vo_writer *writer) {
    const int stride = 3 * job->shape.factor;
    const bool symmetric = job->shape.encoding == VISOPS_ENCODING_SYMMETRIC;
    const vo_vec scale = vo_splat(symmetric ? 2 : 1), offset = vo_splat(symmetric ? -1 : 0);
    const int64_t last_whole = available - (int64_t)(VO_LANES - 1) * stride - VO_WINDOW;
    for (int64_t first = 0; first < count; first += VO_PIECE) {
        const int64_t end = vo_min(first + VO_PIECE, count);
        float *to = vo_writer_cursor(writer);
        int64_t i = first;
        for (; i < end && i * stride <= last_whole; i += VO_LANES) {
            vo_prefetch(from, i * stride + ahead);
            const vo_vec_i32 bytes = vo_gather_bytes(from + i * stride, stride, windows);
            vo_vec_store(VISOPS_F32, to, i - first, encode(bytes, scale, offset));
        }
        for (; i < end; i++)
            to[i - first] = encode((vo_vec_i32){from[i * stride]}, scale, offset)[0];
        vo_writer_advance_floats(writer, end - first);
    }
}

static band band_at(const encode_job *job, int64_t index) {
    const rgb_shape *s = &job->shape;
    const int64_t f = s->factor, planes = 3 * f, down = index / job->bands_across;
    const int64_t x = index % job->bands_across * job->band_cells, dy = down % f;
    const int64_t y = down / f % job->bands_down * job->band_rows,
                  frame = down / f / job->bands_down;
    return (band){.input = frame * s->image_pitch + (y * f + dy) * s->row_pitch + x * planes,
                  .output = ((frame * f + dy) * planes * s->rows + y) * s->cells + x,
                  .rows = vo_min(job->band_rows, s->rows - y),
                  .cells = vo_min(job->band_cells, s->cells - x)};
}

// Meanwhile each plane prefetches its share of the band that starts at `next`.
VO_INLINE void encode_band(int windows, const encode_job *job, band b, int64_t next,
                           vo_writer *writer) {
    const rgb_shape *s = &job->shape;
    const int64_t planes = 3 * (int64_t)s->factor, plane_size = s->rows * s->cells;
    const int64_t row_step = s->factor * s->row_pitch;
    const int64_t end =
        (s->frames - 1) * s->image_pitch + s->rows * row_step - s->row_pitch + s->cells * planes;
    if (row_step == b.cells * planes) // no gaps
        b.cells *= b.rows, b.rows = 1;
    for (int64_t plane = 0; plane < planes; plane++, b.output += plane_size) {
        vo_writer_seek(writer, b.output);
        vo_writer_expect(writer, b.output + plane_size, b.rows * b.cells);
        for (int64_t row = 0; row < b.rows; row++) {
            const int64_t at = b.input + row * row_step + plane;
            encode_run(windows, job, job->frames + at, b.cells, end - at,
                       next - b.input + plane * (VO_LANES - 1), writer);
        }
    }
}

static void encode_task(const void *argument, int64_t task, int worker) {
    (void)worker;
    const encode_job *job = argument;
    const int windows = vo_gather_windows(3 * job->shape.factor);
    const int64_t first = task * job->task_bands, end = vo_min(first + job->task_bands, job->bands);
    band next = band_at(job, first);
    vo_writer writer;
    vo_writer_open(&writer, &job->outlet, next.output);
    for (int64_t index = first; index < end; index++) {
        const band b = next;
        next = band_at(job, vo_min(index + 1, end - 1));
        if (windows == 1)
            encode_band(1, job, b, next.input, &writer);
        else if (windows == 2)
            encode_band(2, job, b, next.input, &writer);
        else
            encode_band(4, job, b, next.input, &writer);
    }
    vo_writer_close(&writer);
}

static visops_status propose(const vo_problem *problem, const vo_device *device,
                             const visops_preference *preference, vo_proposal *proposal) {
    (void)preference;
    const rgb_shape s = vo_rgb_shape(problem, NULL);
    const int64_t bytes = s.frames * s.image_pitch * vo_element_bytes(s.view_dtype);
    proposal->config = (vo_config){{[VO_STREAM] = vo_should_stream(device, bytes)}};
    return VISOPS_OK;
}

static visops_status prepare(vo_kernel *kernel) {
    kernel->guarantee.error_bound = 0;
    return VISOPS_OK;
}

static visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const rgb_shape s = vo_rgb_shape(kernel->problem, call);
    encode_job job = {.shape = s,
                      .frames = call->data[RGB_INPUT],
                      .outlet = vo_outlet_of(call->data[RGB_OUTPUT], s.view_dtype, VISOPS_ACT_NONE,
                                             kernel->config.values[VO_STREAM])};
    const int64_t cells = BAND_BYTES / (3 * s.factor);
    job.band_cells = vo_min(cells, s.cells);
    job.band_rows = cells / job.band_cells;
    job.bands_down = vo_ceil_div(s.rows, job.band_rows);
    job.bands_across = vo_ceil_div(s.cells, job.band_cells);
    job.bands = s.frames * job.bands_down * s.factor * job.bands_across;
    const int threads = kernel->device->threads;
    job.task_bands = vo_clamp(job.bands / threads / 4, 1, TASK_BANDS);
    vo_parallel(kernel->device, threads, vo_ceil_div(job.bands, job.task_bands), encode_task, &job);
    return VISOPS_OK;
}

const vo_variant VO_SIMD_NAME(vo_rgb_encode_planes) = {
    .name = "planes",
    .revision = 1,
    .backend = VISOPS_BACKEND_CPU,
    .isa = VO_ISA,
    .knobs = {VO_STREAM_KNOB},
    .propose = propose,
    .prepare = prepare,
    .run = run,
};
