// group_norm in NHWC, with a channel in each lane, so a group's width does not matter. The first
// pass sums columns down the pixels and only then merges them into groups. The second has a table
// of each column's scaling. Memory limits f32, and an activation limits 16-bit types.
#include "kernels/ops/norm/cpu/passes.h"

enum {
    STRIP = 1024,      // the most columns that have their state in L1 at once
    BAND_GROUPS = 128, // the most whose totals fit on the stack beside a strip
    SHORT_ROW = 256, // columns; below that, a row takes in several pixels unless gaps may part them
    CHUNK_ROWS = 128 // enough to hide the work for each column
};

// A unit is a band of an image's groups, and a chunk is some of its pixels.
typedef struct banding {
    int64_t channels;
    int64_t band_groups, bands;
    int64_t row_pixels, chunk_pixels;
} banding;

// Rows of `columns` adjacent elements, in which the band's channels come round and round.
typedef struct band_rows {
    int64_t first, rows, columns, stride;
    int64_t output_first, output_stride;
    int64_t first_channel, groups;
} band_rows;

static banding banding_of(const norm_shape *shape, visops_dtype dtype) {
    const int64_t width = vo_max(shape->width, 1);
    banding b = {.channels = shape->groups * width, .row_pixels = 1};
    b.bands = vo_ceil_div(shape->groups, vo_clamp(STRIP / width, 1, BAND_GROUPS));
    b.band_groups = vo_ceil_div(shape->groups, b.bands);
    if (b.bands == 1 && !shape->pitched)
        b.row_pixels = vo_max(vo_min(SHORT_ROW / b.channels, shape->pixels / 32), 1);
    const int64_t rows_for_workspace =
        vo_ceil_div(CHUNK_BYTES_PER_SET, b.row_pixels * width * vo_element_bytes(dtype));
    b.chunk_pixels =
        b.row_pixels * vo_round_up(vo_max(rows_for_workspace, CHUNK_ROWS), MOMENT_BLOCK);
    return b;
}

// The chunks from `first` to `end`: their whole rows, then the pixels that are left over.
static void locate(const norm_job *job, int64_t unit, int64_t first, int64_t end,
                   band_rows found[2]) {
    const norm_shape *shape = &job->shape;
    const banding b = banding_of(shape, job->dtype);
    const int64_t group = unit % b.bands * b.band_groups, channel = group * shape->width;
    const int64_t groups = vo_min(b.band_groups, shape->groups - group);
    const int64_t pixel = first * b.chunk_pixels;
    const int64_t pixels = vo_min(end * b.chunk_pixels, shape->pixels) - pixel;
    const int64_t earlier_pixels = unit / b.bands * shape->pixels + pixel;
    const int64_t pitch = b.channels + shape->input_gap,
                  output_pitch = b.channels + shape->output_gap;
    found[0] = (band_rows){.first = earlier_pixels * pitch + channel,
                           .rows = pixels / b.row_pixels,
                           .columns = b.row_pixels * groups * shape->width,
                           .stride = b.row_pixels * pitch,
                           .output_first = earlier_pixels * output_pitch + channel,
                           .output_stride = b.row_pixels * output_pitch,
                           .first_channel = channel,
                           .groups = groups};
    found[1] = found[0];
    found[1].first += found[0].rows * found[0].stride;
    found[1].output_first += found[0].rows * found[0].output_stride;
    found[1].rows = 1;
    found[1].columns = pixels % b.row_pixels * b.channels;
}

static void measure_strip(const norm_job *job, const band_rows *band, int64_t start, totals *sets) {
    const int64_t width = job->shape.width, columns = vo_min(STRIP, band->columns - start);
    const column_grid grid = column_matrix(band->first + start, band->rows, columns, band->stride);
    moments measured[STRIP / VO_LANES];
    vo_measure_columns(job->dtype, job->input, &grid, measured);
    const measured_grid of = measured_in(job, grid);
    // Only a band of one group has several strips, so a strip starts in the first group.
    for (int64_t column = 0, group = 0; column < columns; column += width) {
        totals_merge_columns(&sets[group], &of, measured, column, vo_min(column + width, columns));
        group = group + 1 < band->groups ? group + 1 : 0;
    }
}

static void measure(const norm_job *job, int64_t unit, int64_t chunk, totals *sets) {
    band_rows found[2];
    locate(job, unit, chunk, chunk + 1, found);
    for (const band_rows *band = found; band < found + VO_COUNT(found); band++)
        for (int64_t start = 0; band->rows && start < band->columns; start += STRIP)
            measure_strip(job, band, start, sets);
}

// Gives each column its set's scaling, with its channel's gamma and beta folded in. False if such
// a product leaves the normal range of f32.
VO_INLINE bool tabulate(visops_dtype dtype, const norm_job *job, const band_rows *band,
                        int64_t start, int64_t columns, const scaling *sets, lane_scaling *table) {
    const int64_t width = job->shape.width;
    bool fits = true;
    table[(columns - 1) / VO_LANES] = spread((scaling){0, 0, 0});
    for (int64_t i = 0, group = 0, entry = start; i < columns; i++) {
        const int64_t channel = band->first_channel + group * width + entry;
        const float gamma = weight_of(dtype, job, job->gamma, channel, 1),
                    gain = sets[group].gain * gamma;
        fits &= isnormal(gain) || gamma == 0 || isnan(sets[group].gain);
        set_column(
            table, i,
            (scaling){sets[group].centre, gain,
                      sets[group].shift * gamma + weight_of(dtype, job, job->beta, channel, 0)});
        if (++entry == width)
            entry = 0, group = group + 1 < band->groups ? group + 1 : 0;
    }
    return fits;
}

// Without the table, a group's channels of one pixel at a time.
__attribute__((cold)) static void write_unfolded(const norm_job *job, const band_rows *band,
                                                 int64_t start, int64_t columns,
                                                 const scaling *sets, norm_writer *writer) {
    const int64_t width = job->shape.width;
    norm_job own = *job;
    for (int64_t row = 0; row < band->rows; row++) {
        for (int64_t column = 0; column < columns; column += width) {
            const int64_t group = column / width % band->groups;
            const norm_span span = {band->first + row * band->stride + start + column,
                                    vo_min(width, columns - column), 0};
            own.input = vo_source_before(job->dtype, job->input, span.first + span.count);
            norm_start_run(writer, band->output_first + row * band->output_stride + start + column,
                           span.count, span.count);
            write_channels(job->dtype, &own, span, band->first_channel + group * width + start,
                           spread(sets[group]), writer);
        }
    }
}

// For a writer that skips gaps, and pixels so narrow that several make a piece.
VO_INLINE void write_narrow_pixels(visops_dtype dtype, vo_source input, column_grid grid,
                                   int64_t ahead, const lane_scaling *table, norm_writer *writer) {
    const int64_t piece = VO_PIECE / grid.columns;
    for (int64_t row = 0, first = grid.first; row < grid.rows; row += piece) {
        const int64_t count = vo_min(piece, grid.rows - row) * grid.columns;
        float *to = norm_cursor(writer);
        for (const float *end = to + count; to < end;
             to += grid.columns, first += grid.row_stride) {
            const vo_source pixel = vo_source_before(dtype, input, first + grid.columns);
            const lane_scaling *s = table;
            for (int64_t i = 0; i < grid.columns; i += VO_LANES) {
                const vo_vec x = vo_read_ahead(dtype, pixel, first + i, ahead);
                // Zeros get the sign that write_columns gives them.
                vo_vec_store(VISOPS_F32, to, i, normalise(x, *s++) + vo_splat(0));
            }
        }
        norm_advance(writer, count);
    }
}

VO_INLINE void write_strip(visops_dtype dtype, const norm_job *job, const band_rows *band,
                           int64_t start, const scaling *sets, norm_writer *writer) {
    const int64_t columns = vo_min(STRIP, band->columns - start);
    lane_scaling table[STRIP / VO_LANES];
    if (!tabulate(dtype, job, band, start, columns, sets, table)) {
        write_unfolded(job, band, start, columns, sets, writer);
        return;
    }
    const int64_t bytes = vo_element_bytes(dtype);
    const int64_t ahead = columns == band->stride
                              ? VO_LOOKAHEAD
                              : vo_ceil_div(VO_LOOKAHEAD, columns * bytes) * band->stride * bytes;
    const column_grid grid = column_matrix(band->first + start, band->rows, columns, band->stride);
    if (skips_gaps(writer) && columns <= VO_PIECE / 2) {
        write_narrow_pixels(dtype, job->input, grid, ahead, table, writer);
        return;
    }
    const int64_t output_first = band->output_first + start, output_stride = band->output_stride;
    for (int64_t row = 0; row < grid.rows; row++) {
        const norm_span span = {grid.first + row * grid.row_stride, columns, ahead};
        norm_start_run(writer, output_first + row * output_stride, columns, output_stride);
        write_columns(dtype, row_source(dtype, job->input, &grid, span.first), span, table, 1, 0,
                      writer);
    }
}

static void write_chunks(const norm_job *job, int64_t unit, int64_t first, int64_t end,
                         const scaling *sets, norm_writer *writer) {
    band_rows found[2];
    locate(job, unit, first, end, found);
    norm_seek(writer, found->output_first);
    for (const band_rows *band = found; band < found + VO_COUNT(found); band++)
        for (int64_t start = 0; start < band->columns; start += STRIP)
            VO_WITH_CONSTANT_DTYPE(job->dtype, write_strip(DTYPE, job, band, start, sets, writer));
}

static norm_passes passes_of(const vo_problem *problem, const vo_call *call) {
    const norm_shape shape = vo_norm_shape(problem, call);
    const visops_dtype dtype = problem->desc.common.dtype;
    const banding b = banding_of(&shape, dtype);
    return (norm_passes){.units = shape.images * b.bands,
                         .unit_bytes =
                             shape.pixels * b.band_groups * shape.width * vo_element_bytes(dtype),
                         .chunks = vo_ceil_div(shape.pixels, b.chunk_pixels),
                         .sets = b.band_groups,
                         .in_whole_pixels = b.bands == 1 && b.channels <= STRIP,
                         .measure = measure,
                         .write = write_chunks};
}

static visops_status propose(const vo_problem *problem, const vo_device *device,
                             const visops_preference *preference, vo_proposal *proposal) {
    (void)preference;
    const norm_passes passes = passes_of(problem, NULL);
    proposal->config = vo_passes_propose(&passes, problem, device);
    return VISOPS_OK;
}

static visops_status prepare(vo_kernel *kernel) {
    const norm_shape shape = vo_norm_shape(kernel->problem, NULL);
    VO_TRY(vo_norm_accept(&shape, NORM_INTERLEAVED));
    vo_norm_ask_for_weights(kernel);
    const banding b = banding_of(&shape, kernel->problem->desc.common.dtype);
    const norm_passes passes = passes_of(kernel->problem, NULL);
    kernel->workspace_bytes = vo_passes_workspace_bytes(&passes, kernel);
    kernel->guarantee.error_bound = vo_norm_error_bound(
        kernel->problem, moment_steps(vo_min(b.chunk_pixels, shape.pixels) / b.row_pixels));
    return VISOPS_OK;
}

static visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const norm_passes passes = passes_of(kernel->problem, call);
    vo_passes_run(&passes, kernel, call);
    return VISOPS_OK;
}

const vo_variant VO_SIMD_NAME(vo_norm_interleaved) = {
    .name = "interleaved",
    .revision = 2,
    .backend = VISOPS_BACKEND_CPU,
    .isa = VO_ISA,
    .takes_pitches = true,
    .knobs = {NORM_PASSES_KNOBS},
    .propose = propose,
    .prepare = prepare,
    .run = run,
};
