// What the variants of attention and window_attention share. Both operators come down to a grid of
// tokens that is cut into windows: a sequence is a grid of one row, which is also its one window.
#pragma once

#include "kernels/operator.h"
#include "visops/attention.h"
#include "visops/window_attention.h"

enum { ATTENTION_Q, ATTENTION_K, ATTENTION_V, ATTENTION_STARTS, ATTENTION_BIAS, ATTENTION_OUTPUT };
enum { WINDOW_PAD_K = ATTENTION_V + 1, WINDOW_PAD_V, WINDOW_REL_H, WINDOW_REL_W, WINDOW_OUTPUT };

// The most queries of a task on the CPU, and the keys that the defaults take at a time.
enum { ATTENTION_TASK_QUERIES = 768, ATTENTION_CPU_KEYS = 64, ATTENTION_CUDA_KEYS = 32 };
enum { ATTENTION_MOST_SPLITS = 32 }; // of the keys, on CUDA

typedef struct attention_shape {
    int64_t batch, heads, width;
    int64_t rows, query_columns, key_columns; // of the grid
    int64_t window_rows, window_columns;      // in queries
    int64_t segments;
    double scale;
    visops_dtype dtype;
    bool is_windowed, fills, has_bias, is_relative;
} attention_shape;

// Strides count elements, and are 0 along an axis that broadcasts.
typedef struct attention_tokens {
    void *data;
    int64_t batch, y, x, head;
} attention_tokens;

// The data of an operand that the problem lacks is NULL.
typedef struct attention_call {
    attention_shape shape;
    attention_tokens q, k, v, output;
    attention_tokens bias; // a query's token is its row of biases
    attention_tokens pad_k, pad_v;
    const void *rel_h, *rel_w;
    const int32_t *starts;
} attention_call;

// Its tokens are numbered row by row.
typedef struct attention_window {
    int64_t top, left, rows, columns;
} attention_window;

// A stretch of a sequence between two starts, or before the first or after the last. It begins as
// zeros.
typedef struct attention_segment {
    int64_t number, begin, end;
} attention_segment;

VO_INLINE int64_t attention_offset(const attention_tokens *tokens, int64_t batch, int64_t y,
                                   int64_t x, int64_t head) {
    return batch * tokens->batch + y * tokens->y + x * tokens->x + head * tokens->head;
}

// The window that holds this query.
VO_INLINE attention_window attention_queries_with(const attention_shape *s, int64_t y, int64_t x) {
    const int64_t top = y - y % s->window_rows, left = x - x % s->window_columns;
    const attention_window window = {top, left, vo_min(s->window_rows, s->rows - top),
                                     vo_min(s->window_columns, s->query_columns - left)};
    return window;
}

// The keys of a window's queries, unless there are segments.
VO_INLINE attention_window attention_keys_of(const attention_shape *s, attention_window window) {
    if (!s->is_windowed) {
        window.columns = s->key_columns;
    } else if (s->fills) {
        window.rows = s->window_rows;
        window.columns = s->window_columns;
    }
    return window;
}

// Moves `segment` on to the one that holds the token, and gives that one's keys.
VO_INLINE attention_window attention_seek_segment(const attention_call *call, int64_t token,
                                                  attention_segment *segment) {
    const int64_t tokens = call->shape.key_columns, starts = call->shape.segments + 1;
    for (; segment->end <= token; segment->number++) {
        segment->begin = segment->end;
        segment->end = segment->number < starts
                           ? vo_clamp(call->starts[segment->number], segment->begin, tokens)
                           : tokens;
    }
    const bool is_inside = segment->number > 1 && segment->number <= starts;
    const attention_window keys = {0, segment->begin, 1,
                                   is_inside ? segment->end - segment->begin : 0};
    return keys;
}

VO_INLINE bool attention_is_padding(const attention_shape *s, int64_t y, int64_t x) {
    return y >= s->rows || x >= s->key_columns;
}

VO_INLINE bool attention_can_split(const attention_shape *s) {
    return !s->is_windowed && !s->segments;
}

// The most queries of a window, and the most keys of a query.
VO_INLINE int64_t attention_most_queries(const attention_shape *s) {
    return vo_min(s->window_rows, s->rows) * vo_min(s->window_columns, s->query_columns);
}

VO_INLINE int64_t attention_most_keys(const attention_shape *s) {
    const attention_window keys = attention_keys_of(s, attention_queries_with(s, 0, 0));
    return keys.rows * keys.columns;
}

VO_BEGIN_C
extern const vo_operator vo_attention, vo_window_attention;

extern const vo_variant vo_attention_wgmma_cuda, vo_attention_windows_cuda, vo_attention_mma_cuda,
    vo_attention_wide_cuda, vo_attention_stream_cuda, vo_attention_direct_cuda;
VO_DECLARE_CPU_VARIANT(vo_attention_panels);

// At the problem's largest counts.
attention_shape vo_attention_shape(const vo_problem *problem);
attention_call vo_attention_call(const vo_kernel *kernel, const vo_call *call);
// For an online softmax that sums in f32, and takes so many keys at a time.
double vo_attention_error_bound(const attention_shape *shape, int64_t keys_in_block);
double vo_attention_tensor_core_error_bound(const attention_shape *shape);
// With split keys, the workspace has a partial result for each split of each query's heads.
int64_t vo_attention_most_partials(const vo_device *device);
int64_t vo_attention_partial_bytes(const attention_shape *shape);
VO_END_C
