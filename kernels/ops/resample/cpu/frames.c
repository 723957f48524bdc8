#include "kernels/ops/resample/cpu/frames.h"

enum { TASKS_FOR_WORKER = 4, TABLE_TASK_WORDS = 1024, NO_TERM = -1 };

// A kernel's state.
typedef struct cut {
    const frame_pass *pass;
    int64_t columns, tiles; // of a tile, and in a row
    int64_t scratch_bytes;
    int workers;
} cut;

typedef struct job {
    resample_job r;
    cut cut;
    term_table down, across;
    int64_t band_rows, bands;
    char *scratch;
    vo_outlet outlet;
} job;

typedef struct scratch {
    canvas_tile canvas;
    frame_band band;
    int32_t *held; // the term in each slot
} scratch;

static void carve_tables(vo_arena *arena, job *work) {
    const resample_job *r = &work->r;
    work->down = carve_terms(arena, r->rounds, r->y, r->top, r->height);
    work->across = carve_terms(arena, r->rounds, r->x, r->left, r->width);
}

static scratch carve(vo_arena *arena, const job *work) {
    const resample_job *r = &work->r;
    const int64_t covered = vo_min(work->cut.columns, r->x.out);
    scratch s = {canvas_carve(arena, r, work->cut.columns), {.job = r}, NULL};
    s.band.slots = work->down.most_terms + work->cut.pass->rows / pixels_in_term(r->rounds) - 1;
    // An odd number of cache lines keeps the slots out of each other's cache sets.
    enum { LINE = VO_CACHE_LINE / VO_VECTOR_BYTES };
    s.band.slot_vectors =
        (vo_ceil_div(vo_ceil_div(covered, GROUP_COLUMNS) * GROUP_VECTORS, LINE) | 1) * LINE;
    s.band.ring = VO_CARVE(arena, vo_vec, s.band.slots * s.band.slot_vectors);
    s.band.scratch = vo_carve(arena, work->cut.pass->scratch_bytes(r, covered));
    s.held = VO_CARVE(arena, int32_t, s.band.slots);
    return s;
}

static int64_t count_entries(const term_table *table) {
    return table->outputs.end - table->outputs.first;
}

static int64_t entries_for_task(const term_table *table) {
    return vo_ceil_div(TABLE_TASK_WORDS, table->pitch);
}

static int64_t count_tasks(const term_table *table) {
    return vo_ceil_div(count_entries(table), entries_for_task(table));
}

static void tabulate_task(const void *argument, int64_t task, int worker) {
    (void)worker;
    const job *work = argument;
    const int64_t tasks_down = count_tasks(&work->down);
    const term_table *table = task < tasks_down ? &work->down : &work->across;
    const int64_t each = entries_for_task(table),
                  first = (task < tasks_down ? task : task - tasks_down) * each;
    vo_tabulate_terms(table, work->r.rounds, first, vo_min(first + each, count_entries(table)));
}

// `skip` is how far the next output's terms lie below.
static void bring_terms(const job *work, const scratch *s, term_range range, int32_t skip) {
    const int32_t at_once = work->cut.pass->rows / pixels_in_term(work->r.rounds);
    const int64_t slots = s->band.slots;
    int64_t slot = range.first % slots;
    for (int32_t term = range.first; term < range.first + range.count; term++) {
        if (s->held[slot] != term) {
            work->cut.pass->resize(&s->band, term, term + (skip > at_once ? skip : at_once));
            for (int64_t i = 0, at = slot; i < at_once; i++, at = at + 1 < slots ? at + 1 : 0)
                s->held[at] = term + (int32_t)i;
        }
        slot = slot + 1 < slots ? slot + 1 : 0;
    }
}

VO_INLINE void sum_down(bool rounds, int colours, const scratch *s, term_range range,
                        const int32_t *words, float *row) {
    const resample_job *r = s->band.job;
    const int64_t stride = s->band.slot_vectors, slot = range.first % s->band.slots;
    const int64_t before_wrap = vo_min(range.count, s->band.slots - slot);
    float *planes[FRAME_CHANNELS], gains[FRAME_CHANNELS], biases[FRAME_CHANNELS];
    for (int byte = 0; byte < FRAME_CHANNELS; byte++) {
        const int c = r->reverses ? FRAME_CHANNELS - 1 - byte : byte;
        planes[byte] = row + c * s->canvas.pitch, gains[byte] = r->gain[c],
        biases[byte] = r->bias[c];
    }
    const vo_vec *group = s->band.ring;
    for (int64_t x = 0, end = s->band.columns; x < end;
         x += GROUP_COLUMNS, group += GROUP_VECTORS) {
        term_sum sums[GROUP_VECTORS];
        start_sums(rounds, 2 * colours, sums);
        add_terms(rounds, 2 * colours, group + slot * stride, stride, words, before_wrap, sums);
        add_terms(rounds, 2 * colours, group, stride, words + before_wrap * pixels_in_term(rounds),
                  range.count - before_wrap, sums);
        VO_UNROLL for (int i = 0; i < GROUP_VECTORS; i++) {
            const term_sum sum = sums[i % (2 * colours)];
            const vo_vec level =
                rounds ? __builtin_convertvector(clamp_to_byte(whole_level(sum)), vo_vec) : sum.low;
            vo_vec_store(VISOPS_F32, planes[i / 2], x + (i % 2 ? VO_LANES : 0),
                         vo_fma(level, vo_splat(gains[i / 2]), vo_splat(biases[i / 2])));
        }
    }
}

static void resize_row(const job *work, const scratch *s, int32_t y) {
    const term_table *down = &work->down;
    const int64_t entry = y - work->r.top - down->outputs.first;
    const term_range range = down->ranges[entry];
    bring_terms(work, s, range,
                down->ranges[vo_min(entry + 1, count_entries(down) - 1)].first - range.first);
    float *row = canvas_row(&s->canvas, y) + s->canvas.inside.first;
    WITH_CONSTANT_KIND(&work->r,
                       sum_down(ROUNDS, COLOURS, s, range, down->words + entry * down->pitch, row));
}

// `rows` are those of the canvas that the frame covers.
static void start_band(const job *work, scratch *s, resample_window rows) {
    const resample_job *r = &work->r;
    const canvas_tile *tile = &s->canvas;
    frame_band *band = &s->band;
    const int32_t x = tile->left + tile->inside.first - r->left;
    const int64_t entry = x - work->across.outputs.first;
    band->frame = (const uint8_t *)r->input + tile->image * r->input_image;
    band->chroma = r->chroma ? r->chroma + tile->image * r->chroma_image : NULL;
    band->columns = tile->inside.end - tile->inside.first;
    band->pixels = resample_window_of(r->x, x, x + (int32_t)band->columns - 1);
    band->rows = resample_window_of(r->y, rows.first - r->top, rows.end - 1 - r->top);
    band->ranges = work->across.ranges + entry;
    band->words = work->across.words + entry * work->across.pitch;
    band->words_pitch = work->across.pitch;
    for (int64_t slot = 0; slot < band->slots; slot++)
        s->held[slot] = NO_TERM;
    if (work->cut.pass->start)
        work->cut.pass->start(band);
}

static void band_task(const void *argument, int64_t task, int worker) {
    const job *work = argument;
    const resample_job *r = &work->r;
    vo_arena arena = vo_worker_arena(work->scratch, worker, work->cut.scratch_bytes);
    scratch s = carve(&arena, work);
    const int64_t tiles = work->cut.tiles, left = task % tiles * work->cut.columns;
    vo_canvas_open(&s.canvas, &work->outlet, task / tiles / work->bands, (int32_t)left,
                   (int32_t)vo_min(work->cut.columns, r->width - left));
    const int32_t top = (int32_t)(task / tiles % work->bands * work->band_rows),
                  end = (int32_t)vo_min(top + work->band_rows, r->height);
    resample_window covered = {(int32_t)vo_max(top, r->top),
                               (int32_t)vo_min(end, r->top + r->y.out)};
    if (s.canvas.inside.first == s.canvas.inside.end)
        covered.end = covered.first;
    if (covered.first < covered.end)
        start_band(work, &s, covered);
    for (int32_t y = top; y < end; y++) {
        const bool is_covered = y >= covered.first && y < covered.end;
        if (is_covered)
            resize_row(work, &s, y);
        vo_canvas_put(&s.canvas, y, is_covered);
    }
    vo_canvas_close(&s.canvas);
}

visops_status vo_frames_propose(const vo_problem *problem, const vo_device *device,
                                const visops_preference *preference, vo_proposal *proposal) {
    proposal->config = (vo_config){{[FRAME_COLUMNS] = 2048}};
    return propose_streaming(problem, device, preference, proposal);
}

static void cut_tiles(job *work, int64_t most_columns) {
    const resample_job *r = &work->r;
    const int64_t even = vo_ceil_div(r->width, vo_ceil_div(r->width, most_columns));
    work->cut.columns = vo_round_up(even, r->patch ? r->patch : GROUP_COLUMNS);
    work->cut.tiles = vo_ceil_div(r->width, work->cut.columns);
    vo_arena arena = {0};
    carve(&arena, work);
    work->cut.scratch_bytes = arena.used;
}

visops_status vo_frames_prepare(const frame_pass *pass, vo_kernel *kernel) {
    job work = {.r = vo_resample_job(kernel->problem, NULL), .cut.pass = pass};
    vo_arena tables = {0};
    carve_tables(&tables, &work);
    // Tiles get narrower until every thread can have one.
    const int64_t threads = kernel->device->threads,
                  budget = vo_resample_budget(kernel->problem) - tables.used;
    int64_t columns = kernel->config.values[FRAME_COLUMNS];
    do
        cut_tiles(&work, columns);
    while (threads * work.cut.scratch_bytes > budget && (columns /= 2) >= GROUP_COLUMNS);
    if (budget < work.cut.scratch_bytes)
        return vo_decline("its scratch would exceed the input's size by over 1 MiB");
    work.cut.workers = (int)vo_min(threads, budget / work.cut.scratch_bytes);
    *(cut *)kernel->state = work.cut;
    kernel->workspace_bytes = tables.used + work.cut.workers * work.cut.scratch_bytes;
    kernel->guarantee.error_bound = vo_resample_error_bound(&work.r);
    return VISOPS_OK;
}

// Each band resizes some rows of its neighbour's again, so there are few unless they are long.
static void cut_bands(job *work) {
    const resample_job *r = &work->r;
    const int64_t workers = work->cut.workers, strips = r->images * work->cut.tiles;
    const int64_t rows = resample_most_span(r->y, count_entries(&work->down)),
                  repeated = resample_most_taps(r->y) + work->cut.pass->rows / 2;
    const int64_t rounds =
        workers == 1 ? 1 : vo_clamp(strips * rows / (16 * repeated * workers), 1, TASKS_FOR_WORKER);
    const int64_t bands = vo_ceil_div(rounds * workers, strips);
    work->band_rows = vo_round_up(vo_ceil_div(r->height, bands), vo_max(r->patch, 1));
    work->bands = vo_ceil_div(r->height, work->band_rows);
}

visops_status vo_frames_run(const vo_kernel *kernel, const vo_call *call) {
    job work = {.r = vo_resample_job(kernel->problem, call), .cut = *(const cut *)kernel->state};
    const resample_job *r = &work.r;
    vo_arena arena = vo_arena_at(call->workspace);
    carve_tables(&arena, &work);
    work.scratch = vo_carve(&arena, 0);
    work.outlet = outlet_for(kernel, r);
    cut_bands(&work);
    const int64_t tasks = count_tasks(&work.down) + count_tasks(&work.across);
    vo_parallel(kernel->device, tasks > 2 ? work.cut.workers : 1, tasks, tabulate_task, &work);
    vo_parallel(kernel->device, work.cut.workers, r->images * work.bands * work.cut.tiles,
                band_task, &work);
    return VISOPS_OK;
}
