// rgb_decode, in the frames' order. A task reads the planes of some rows side by side, and
// interleaves them in registers: three planes by permutes, and more by transposing.
// Memory limits f32 frames, and the shuffles limit bytes.
#include "kernels/cpu/stream.h"
#include "kernels/ops/rgb/rgb.h"

enum { PLANE_LOOKAHEAD = 256 }; // elements

typedef struct decode_job {
    rgb_shape shape;
    vo_source views;
    vo_outlet outlet;
    int64_t task_cells; // counted through all rows of all frames
} decode_job;

// What the inner loops need, by value so that it stays in registers.
typedef struct planes {
    vo_source views;
    int64_t count, distance;
    bool symmetric;
} planes;

VO_INLINE vo_vec decode(planes p, vo_vec x) {
    if (!p.symmetric)
        return x * 255;
    return vo_vec_round((vo_vec_min(vo_vec_max(x, vo_splat(-1)), vo_splat(1)) + 1) * 127.5F);
}

// As 3 is odd, a plane's values all end in different lanes. One permute takes them there, and each
// output selects its lanes from the three results.
VO_INLINE void interleave_three(visops_dtype dtype, planes p, int64_t index, float *to) {
    enum { INVERSE_OF_THREE = 11 }; // modulo 16
    const vo_vec_i32 lane = vo_lane_numbers();
    vo_vec placed[3];
    vo_prefetch_rows(dtype, p.views, index + PLANE_LOOKAHEAD, p.distance, 3);
    vo_read_rows(dtype, p.views, index, p.distance, 3, placed, 3);
    VO_UNROLL for (int plane = 0; plane < 3; plane++) {
        placed[plane] = vo_permute(decode(p, placed[plane]),
                                   (lane - plane) * INVERSE_OF_THREE & (VO_LANES - 1));
    }
    VO_UNROLL for (int first = 0; first < 3 * VO_LANES; first += VO_LANES) {
        const vo_vec_i32 plane = (lane + first) % 3;
        vo_vec_store(VISOPS_F32, to, first,
                     vo_select(plane == 0, placed[0], vo_select(plane == 1, placed[1], placed[2])));
    }
}

// The last planes go first, as a cell's last vector may run into the next cell.
VO_INLINE void interleave_many(visops_dtype dtype, planes p, int64_t index, int64_t cells,
                               float *to) {
    for (int64_t first = (p.count - 1) & -VO_LANES; first >= 0; first -= VO_LANES) {
        const int count = (int)vo_min(p.count - first, VO_LANES);
        vo_vec block[VO_LANES];
        vo_prefetch_rows(dtype, p.views, index + first * p.distance + PLANE_LOOKAHEAD, p.distance,
                         count);
        vo_read_rows(dtype, p.views, index + first * p.distance, p.distance, count, block,
                     VO_LANES);
        VO_UNROLL for (int i = 0; i < VO_LANES; i++) {
            if (i < count)
                block[i] = decode(p, block[i]);
        }
        vo_transpose(block);
        VO_UNROLL for (int cell = 0; cell < VO_LANES; cell++) {
            if (cell < cells)
                vo_vec_store(VISOPS_F32, to, cell * p.count + first, block[cell]);
        }
    }
}

VO_INLINE void decode_run(visops_dtype dtype, planes p, int64_t index, int64_t cells,
                          vo_writer *writer) {
    // Whole vectors of cells, unless the stage has no room for one.
    const int64_t piece = vo_min(vo_round_up(vo_ceil_div(VO_PIECE, p.count), VO_LANES),
                                 VO_STAGE_ROOM / (int64_t)sizeof(float) / p.count);
    for (int64_t count; cells; cells -= count, index += count) {
        count = vo_min(piece, cells);
        float *to = vo_writer_cursor(writer);
        if (p.count == 3)
            for (int64_t i = 0; i < count; i += VO_LANES)
                interleave_three(dtype, p, index + i, to + 3 * i);
        else
            for (int64_t i = 0; i < count; i += VO_LANES)
                interleave_many(dtype, p, index + i, count - i, to + p.count * i);
        vo_writer_advance_floats(writer, count * p.count);
    }
}

static void decode_task(const void *argument, int64_t task, int worker) {
    (void)worker;
    const decode_job *job = argument;
    const rgb_shape *s = &job->shape;
    const int64_t f = s->factor, height = s->rows * f, first = task * job->task_cells;
    const planes p = {job->views, 3 * f, s->rows * s->cells,
                      s->encoding == VISOPS_ENCODING_SYMMETRIC};
    int64_t left = vo_min(job->task_cells, s->frames * height * s->cells - first);

    vo_writer writer;
    vo_writer_open(&writer, &job->outlet, 0);
    for (int64_t row = first / s->cells, x = first % s->cells; left; row++, x = 0) {
        const int64_t frame = row / height, y = row % height, cells = vo_min(s->cells - x, left);
        const int64_t index = (frame * f + y % f) * p.count * p.distance + y / f * s->cells + x;
        vo_writer_seek(&writer, frame * s->image_pitch + y * s->row_pitch + x * p.count);
        VO_WITH_CONSTANT_DTYPE(s->view_dtype, decode_run(DTYPE, p, index, cells, &writer));
        left -= cells;
    }
    vo_writer_close(&writer);
}

static visops_status propose(const vo_problem *problem, const vo_device *device,
                             const visops_preference *preference, vo_proposal *proposal) {
    (void)preference;
    const rgb_shape s = vo_rgb_shape(problem, NULL);
    const int64_t bytes = s.frames * s.image_pitch * vo_dtypes[s.frame_dtype].size;
    proposal->config = (vo_config){{[VO_STREAM] = vo_should_stream(device, bytes)}};
    return VISOPS_OK;
}

static visops_status prepare(vo_kernel *kernel) {
    kernel->guarantee.error_bound = 0;
    return VISOPS_OK;
}

static visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const rgb_shape s = vo_rgb_shape(kernel->problem, call);
    const int64_t cells = s.frames * s.rows * s.factor * s.cells, values = 3 * (int64_t)s.factor;
    const decode_job job = {
        .shape = s,
        .views = vo_source_of(s.view_dtype, call->data[RGB_INPUT], cells * values),
        .outlet = vo_outlet_of(call->data[RGB_OUTPUT], s.frame_dtype, VISOPS_ACT_NONE,
                               kernel->config.values[VO_STREAM]),
        .task_cells = vo_items_per_task(values)};
    vo_parallel(kernel->device, kernel->device->threads, vo_ceil_div(cells, job.task_cells),
                decode_task, &job);
    return VISOPS_OK;
}

const vo_variant VO_SIMD_NAME(vo_rgb_decode_interleave) = {
    .name = "interleave",
    .revision = 1,
    .backend = VISOPS_BACKEND_CPU,
    .isa = VO_ISA,
    .knobs = {VO_STREAM_KNOB},
    .propose = propose,
    .prepare = prepare,
    .run = run,
};
