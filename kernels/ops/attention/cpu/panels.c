// Attention by a blocked online softmax. A task takes some queries of one window and head, as
// panels. It stages each block of keys and values in f32, which all its panels then pass over. The
// FMA pipes limit it, and with few keys or queries the copies do.
#include "kernels/cpu/arena.h"
#include "kernels/cpu/packing.h"
#include "kernels/ops/attention/attention.h"
#include "kernels/ops/attention/cpu/softmax.h"

#include <float.h>

enum { KNOB_PANELS, KNOB_KEYS };
enum { MOST_PANELS = 16 };
_Static_assert(MOST_PANELS *PANEL <= ATTENTION_TASK_QUERIES, "the headroom of a range");

typedef struct attention_job {
    attention_call call;
    int64_t keys_in_block, queries_in_task;
    int64_t tasks_in_window, windows_across, windows; // of one head of one grid
    char *workspace;
    int64_t worker_bytes;
} attention_job;

// What a task works on, in its worker's part of the workspace.
typedef struct attention_task {
    const attention_job *job;
    int64_t batch, head;
    attention_window window, keys;
    int64_t first, count; // of the window's queries
    query_panel panels[MOST_PANELS];
    // For each panel: the relative bias of each row of keys, and then of each column.
    panel_row *relative[MOST_PANELS];
    staged_rows staged_keys, staged_values;
    panel_row *scores;
} attention_task;

// A token of a window, which steps through them without dividing.
typedef struct cursor {
    int64_t y, x;
} cursor;

static cursor cursor_at(attention_window window, int64_t token) {
    return (cursor){window.top + token / window.columns, window.left + token % window.columns};
}

VO_INLINE void advance(attention_window window, cursor *c) {
    if (++c->x == window.left + window.columns)
        *c = (cursor){c->y + 1, window.left};
}

VO_INLINE int64_t offset_of(const attention_task *t, const attention_tokens *tokens, cursor c) {
    return attention_offset(tokens, t->batch, c.y, c.x, t->head);
}

static int64_t lay_out(const attention_job *job, vo_arena arena, attention_task *t) {
    const attention_shape *s = &job->call.shape;
    const int64_t padded = vo_round_up(s->width, VO_LANES), keys = job->keys_in_block;
    for (int64_t i = 0; i * PANEL < job->queries_in_task; i++) {
        t->panels[i].queries = VO_CARVE(&arena, panel_row, padded);
        t->panels[i].sums = VO_CARVE(&arena, panel_row, padded);
        t->panels[i].maximum = VO_CARVE(&arena, panel_row, 1);
        t->panels[i].total = VO_CARVE(&arena, panel_row, 1);
        t->relative[i] =
            VO_CARVE(&arena, panel_row, s->is_relative ? s->window_rows + s->window_columns : 0);
    }
    // A column of V would otherwise fall into few sets of the cache.
    const int64_t stride = padded % 64 ? padded : padded + 16;
    t->staged_keys = (staged_rows){VO_CARVE(&arena, float, keys *stride), 0, s->width, stride};
    t->staged_values = (staged_rows){VO_CARVE(&arena, float, keys *stride), 0, s->width, stride};
    t->scores = VO_CARVE(&arena, panel_row, keys);
    return arena.used;
}

// The last vector overlaps the one before, as a short one would go through a copy.
VO_INLINE void stage_row(visops_dtype dtype, const void *data, int64_t first,
                         const staged_rows *rows, int64_t row) {
    float *to = rows->data + row * rows->stride;
    const int64_t width = rows->width, whole = width - width % VO_LANES;
    for (int64_t i = 0; i < whole; i += VO_LANES)
        vo_vec_store(VISOPS_F32, to, i, vo_vec_load(dtype, data, first + i));
    if (whole == width)
        return;
    vo_vec_store(VISOPS_F32, to, whole,
                 whole ? vo_splat(0) : vo_vec_load_some(dtype, data, first, width));
    if (whole)
        vo_vec_store(VISOPS_F32, to, width - VO_LANES,
                     vo_vec_load(dtype, data, first + width - VO_LANES));
}

static void fill_last_tile(const staged_rows *rows) {
    for (int64_t row = rows->count; row % TILE_ROWS; row++)
        memcpy(rows->data + row * rows->stride, rows->data + (row - 1) * rows->stride,
               (size_t)rows->width * sizeof(float));
}

// A head's tokens lie too far apart for the hardware to fetch them ahead.
VO_INLINE void prefetch_token(visops_dtype dtype, const attention_task *t,
                              const attention_tokens *tokens, cursor c) {
    const int64_t size = vo_element_bytes(dtype), first = offset_of(t, tokens, c) * size;
    for (int64_t i = 0; i < t->staged_keys.width * size; i += VO_CACHE_LINE)
        vo_prefetch(tokens->data, first + i);
}

VO_INLINE void stage_keys(visops_dtype dtype, attention_task *t, int64_t first, int64_t count) {
    const attention_call *call = &t->job->call;
    t->staged_keys.count = t->staged_values.count = count;
    cursor c = cursor_at(t->keys, first);
    for (int64_t row = 0; row < count; row++, advance(t->keys, &c)) {
        const bool is_padding = attention_is_padding(&call->shape, c.y, c.x);
        const attention_tokens *k = is_padding ? &call->pad_k : &call->k,
                               *v = is_padding ? &call->pad_v : &call->v;
        stage_row(dtype, k->data, offset_of(t, k, c), &t->staged_keys, row);
        stage_row(dtype, v->data, offset_of(t, v, c), &t->staged_values, row);
        if (!call->shape.is_windowed && first + row + count < t->keys.columns) {
            prefetch_token(dtype, t, k, (cursor){0, c.x + count});
            prefetch_token(dtype, t, v, (cursor){0, c.x + count});
        }
    }
    fill_last_tile(&t->staged_keys);
}

// Transposes the queries into their panels, a vector's worth at a time by way of the keys' stage.
VO_INLINE void load_queries(visops_dtype dtype, attention_task *t) {
    const attention_tokens *q = &t->job->call.q;
    const staged_rows *stage = &t->staged_keys;
    cursor c = cursor_at(t->window, t->first);
    for (int64_t query = 0; query < t->count; query += VO_LANES) {
        const int64_t count = vo_min(VO_LANES, t->count - query);
        for (int64_t i = 0; i < count; i++, advance(t->window, &c)) {
            stage_row(dtype, q->data, offset_of(t, q, c), stage, i);
            prefetch_token(dtype, t, q, (cursor){c.y, c.x + 2 * (int64_t)VO_LANES});
        }
        vo_pack_b_vectors((vo_panel_source){VISOPS_F32, stage->data, 0, stage->stride, count,
                                            vo_round_up(stage->width, VO_LANES)},
                          true, PANEL, query % PANEL / VO_LANES, VISOPS_F32,
                          t->panels[query / PANEL].queries);
    }
}

static void start_panels(attention_task *t) {
    const size_t rows = (size_t)vo_round_up(t->staged_keys.width, VO_LANES);
    for (int64_t i = 0; i * PANEL < t->count; i++) {
        query_panel *panel = &t->panels[i];
        panel->vectors = (int)vo_min(vo_ceil_div(t->count - i * PANEL, VO_LANES), PANEL_VECTORS);
        memset(panel->sums, 0, rows * sizeof(panel_row));
        memset(panel->total, 0, sizeof(panel_row));
        // A finite maximum makes a masked key's weight 0, and not NaN.
        for (int j = 0; j < PANEL_VECTORS; j++)
            panel->maximum->at[j] = vo_splat(-FLT_MAX);
    }
}

// Hands out the products of a panel's queries with the table's rows from `first` on. Row r is the
// bias of the key that lies r - (side - 1) before the query.
static void spread_distances(const attention_task *t, int64_t panel, bool is_down, int64_t first) {
    const attention_shape *s = &t->job->call.shape;
    const int64_t side = is_down ? s->window_rows : s->window_columns,
                  end = first + t->staged_keys.count;
    float *to = (float *)&t->relative[panel][is_down ? 0 : s->window_rows];
    const float *products = (const float *)t->scores;
    cursor c = cursor_at(t->window, t->first + panel * PANEL);
    for (int64_t i = 0; i < vo_min(PANEL, t->count - panel * PANEL); i++, advance(t->window, &c)) {
        const int64_t own = is_down ? c.y - t->window.top : c.x - t->window.left;
        for (int64_t row = vo_max(first, own); row < vo_min(end, own + side); row++)
            to[(own + side - 1 - row) * PANEL + i] = products[(row - first) * PANEL + i];
    }
}

// The tables go through the microkernel as keys do.
static void measure_distances(attention_task *t, bool is_down) {
    const attention_call *call = &t->job->call;
    const attention_shape *s = &call->shape;
    const int64_t rows = 2 * (is_down ? s->window_rows : s->window_columns) - 1;
    staged_rows *stage = &t->staged_keys;
    for (int64_t first = 0; first < rows; first += stage->count) {
        stage->count = vo_min(t->job->keys_in_block, rows - first);
        for (int64_t row = 0; row < stage->count; row++)
            stage_row(s->dtype, is_down ? call->rel_h : call->rel_w, (first + row) * s->width,
                      stage, row);
        fill_last_tile(stage);
        for (int64_t panel = 0; panel * PANEL < t->count; panel++) {
            vo_panel_multiply(&t->panels[panel], stage, t->scores);
            spread_distances(t, panel, is_down, first);
        }
    }
}

static void prepare_relative_bias(attention_task *t) {
    const attention_shape *s = &t->job->call.shape;
    if (t->count % PANEL)
        memset(t->relative[t->count / PANEL], 0,
               (size_t)(s->window_rows + s->window_columns) * sizeof(panel_row));
    measure_distances(t, true);
    measure_distances(t, false);
}

static void put_relative_bias(const attention_task *t, int64_t panel, int64_t first_key) {
    const panel_row *down = t->relative[panel], *across = down + t->job->call.shape.window_rows;
    const attention_window keys = {0, 0, t->keys.rows, t->keys.columns};
    cursor c = cursor_at(keys, first_key);
    for (int64_t key = 0; key < t->staged_keys.count; key++, advance(keys, &c)) {
        VO_UNROLL for (int j = 0; j < PANEL_VECTORS; j++) {
            t->scores[key].at[j] = down[c.y].at[j] + across[c.x].at[j];
        }
    }
}

VO_INLINE void put_bias(visops_dtype dtype, const attention_task *t, int64_t panel,
                        int64_t first_key) {
    const attention_tokens *bias = &t->job->call.bias;
    for (int64_t j = 0; j < t->panels[panel].vectors; j++) {
        const int64_t query = panel * PANEL + j * VO_LANES;
        const int64_t first =
            offset_of(t, bias, (cursor){0, t->first + query}) + t->keys.left + first_key;
        vo_pack_b_vectors((vo_panel_source){dtype, bias->data, first, bias->x, t->count - query,
                                            t->staged_keys.count},
                          false, PANEL, j, VISOPS_F32, t->scores);
    }
}

// A head's last vector overlaps the one before, if there is one.
VO_INLINE void store_outputs(visops_dtype dtype, const attention_task *t) {
    const attention_tokens *output = &t->job->call.output;
    const int64_t width = t->staged_keys.width;
    cursor c = cursor_at(t->window, t->first);
    for (int64_t query = 0; query < t->count; query += VO_LANES) {
        const query_panel *panel = &t->panels[query / PANEL];
        const int64_t j = query % PANEL / VO_LANES, count = vo_min(VO_LANES, t->count - query);
        const vo_vec total = panel->total->at[j], share = 1 / total;
        int64_t offsets[VO_LANES];
        for (int64_t i = 0; i < count; i++, advance(t->window, &c))
            offsets[i] = offset_of(t, output, c);
        for (int64_t next = 0; next < width; next += VO_LANES) {
            const int64_t column = vo_max(vo_min(next, width - VO_LANES), 0);
            vo_vec square[VO_LANES];
            VO_UNROLL for (int i = 0; i < VO_LANES; i++) {
                square[i] =
                    vo_select(total == 0, vo_splat(0), panel->sums[column + i].at[j] * share);
            }
            vo_transpose(square);
            for (int64_t i = 0; i < count; i++)
                vo_vec_store_some(dtype, output->data, offsets[i] + column, square[i], width);
        }
    }
}

// For queries that share their keys.
static void attend(attention_task *t) {
    const attention_shape *s = &t->job->call.shape;
    const int64_t keys = t->keys.rows * t->keys.columns;
    start_panels(t);
    VO_WITH_CONSTANT_DTYPE(s->dtype, load_queries(DTYPE, t));
    if (s->is_relative)
        prepare_relative_bias(t);
    for (int64_t first = 0; first < keys; first += t->job->keys_in_block) {
        VO_WITH_CONSTANT_DTYPE(
            s->dtype, stage_keys(DTYPE, t, first, vo_min(t->job->keys_in_block, keys - first)));
        for (int64_t panel = 0; panel * PANEL < t->count; panel++) {
            if (s->is_relative)
                put_relative_bias(t, panel, first);
            if (s->has_bias)
                VO_WITH_CONSTANT_DTYPE(s->dtype, put_bias(DTYPE, t, panel, first));
            vo_panel_attend(&t->panels[panel], &t->staged_keys, &t->staged_values, (float)s->scale,
                            s->has_bias || s->is_relative, t->scores);
        }
    }
    VO_WITH_CONSTANT_DTYPE(s->dtype, store_outputs(DTYPE, t));
}

static void run_task(const void *argument, int64_t index, int worker) {
    const attention_job *job = argument;
    const attention_shape *s = &job->call.shape;
    const int64_t head = index / job->tasks_in_window, window = head / s->heads % job->windows;
    attention_task t = {
        .job = job,
        .batch = head / s->heads / job->windows,
        .head = head % s->heads,
        .window = attention_queries_with(s, window / job->windows_across * s->window_rows,
                                         window % job->windows_across * s->window_columns),
        .first = index % job->tasks_in_window * job->queries_in_task};
    lay_out(job, vo_worker_arena(job->workspace, worker, job->worker_bytes), &t);
    const int64_t end = vo_min(t.first + job->queries_in_task, t.window.rows * t.window.columns);
    for (attention_segment segment = {0}; t.first < end; t.first += t.count) {
        t.keys = s->segments ? attention_seek_segment(&job->call, t.first, &segment)
                             : attention_keys_of(s, t.window);
        t.count = (s->segments ? vo_min(segment.end, end) : end) - t.first;
        attend(&t);
    }
}

// A window's tasks get as many queries each, in whole panels.
static attention_job plan_job(const attention_call *call, const vo_config *config) {
    const attention_shape *s = &call->shape;
    const int64_t panels = vo_max(vo_ceil_div(attention_most_queries(s), PANEL), 1);
    attention_job job = {.call = *call,
                         .keys_in_block = config->values[KNOB_KEYS],
                         .tasks_in_window = vo_ceil_div(panels, config->values[KNOB_PANELS]),
                         .windows_across = vo_ceil_div(s->query_columns, s->window_columns)};
    job.queries_in_task = vo_ceil_div(panels, job.tasks_in_window) * PANEL;
    job.windows = job.windows_across * vo_ceil_div(s->rows, s->window_rows);
    job.worker_bytes = lay_out(&job, (vo_arena){0}, &(attention_task){0});
    return job;
}

static int64_t task_count(const attention_job *job) {
    return job->call.shape.batch * job->windows * job->call.shape.heads * job->tasks_in_window;
}

// More panels share the staging of a block, as long as each thread still gets a few tasks.
static visops_status propose(const vo_problem *problem, const vo_device *device,
                             const visops_preference *preference, vo_proposal *proposal) {
    (void)preference;
    const attention_call call = {.shape = vo_attention_shape(problem)};
    vo_config *config = &proposal->config;
    *config = (vo_config){{[KNOB_PANELS] = MOST_PANELS, [KNOB_KEYS] = ATTENTION_CPU_KEYS}};
    for (; config->values[KNOB_PANELS] > 2; config->values[KNOB_PANELS] /= 2) {
        const attention_job job = plan_job(&call, config);
        if (task_count(&job) >= 4 * (int64_t)device->threads &&
            job.worker_bytes <= device->identity.cache_bytes[1])
            break;
    }
    return VISOPS_OK;
}

static visops_status prepare(vo_kernel *kernel) {
    const attention_call call = {.shape = vo_attention_shape(kernel->problem)};
    const attention_job job = plan_job(&call, &kernel->config);
    if (__builtin_mul_overflow(job.worker_bytes, kernel->device->threads,
                               &kernel->workspace_bytes) ||
        kernel->workspace_bytes > VO_MAX_TENSOR_BYTES)
        return vo_decline("its workspace would be above the limit of 2^48 bytes");
    kernel->guarantee.error_bound = vo_attention_error_bound(&call.shape, job.keys_in_block);
    return VISOPS_OK;
}

static visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const attention_call own = vo_attention_call(kernel, call);
    attention_job job = plan_job(&own, &kernel->config);
    job.workspace = call->workspace;
    vo_parallel(kernel->device, kernel->device->threads, task_count(&job), run_task, &job);
    return VISOPS_OK;
}

const vo_variant VO_SIMD_NAME(vo_attention_panels) = {
    .name = "panels",
    .revision = 2,
    .backend = VISOPS_BACKEND_CPU,
    .isa = VO_ISA,
    .knobs = {{"panels", 4, .values = {2, 4, 8, MOST_PANELS}},
              {"keys", 3, .values = {32, 64, 128}}},
    .propose = propose,
    .prepare = prepare,
    .run = run,
};
