// How the streaming kernels read and write. Both ways they move whole vectors, whatever the
// lengths and alignments, so no kernel has a loop for heads or tails.
//
// A source lets a load run past the end of a row, and guards only the end of the tensor. In place,
// what lies there may be another task's to write, and vo_source_before keeps off it.
//
// A writer collects results in its stage, a buffer in L1, where a store may run past their end too.
// Its epilogue activates them, rounds them to the output's dtype and writes whole aligned cache
// lines.
#pragma once

#include "arch/simd_lanes.h"
#include "kernels/activation.h"
#include "kernels/operator.h"

#define vo_read_last VO_ISA_NAME(vo_read_last)
#define vo_writer_drain VO_ISA_NAME(vo_writer_drain)
#define vo_writer_move VO_ISA_NAME(vo_writer_move)

enum {
    VO_MOST_ROWS = 16,
    VO_TASK_BYTES = 128 * 1024, // enough to hide a task's start and its ragged ends
    VO_LOOKAHEAD = 2048,        // bytes from a load to its prefetch
    VO_PIECE_BYTES = 1024,      // staged between drains; longer bursts would starve the loads
    VO_PIECE = VO_PIECE_BYTES / sizeof(float),
    VO_STAGE_ROOM = 4096, // the most bytes for one vo_writer_advance
    VO_STAGE_BLOCK = 256  // staged bytes that make whole lines of any dtype
};

typedef struct vo_source {
    const char *data, *end;
    bool is_output; // as the call works in place
} vo_source;

// For each of `rows` rows that lie `stride` bytes apart: its bytes up to `end`, then zeros.
__attribute__((cold)) void vo_read_last(const char *at, int64_t stride, int rows, const char *end,
                                        vo_vec *bits);

VO_INLINE vo_source vo_source_of(visops_dtype dtype, const void *data, int64_t count) {
    return (vo_source){data, (const char *)data + count * vo_element_bytes(dtype), false};
}

// For a task whose own elements end at `end`.
VO_INLINE vo_source vo_source_before(visops_dtype dtype, vo_source source, int64_t end) {
    if (source.is_output)
        source.end = source.data + end * vo_element_bytes(dtype);
    return source;
}

// Fills x[capacity] with a vector from each of `rows` rows, then zeros. The rows must start within
// the tensor. A constant capacity, of at most VO_MOST_ROWS, keeps x in registers.
VO_INLINE void vo_read_rows(visops_dtype dtype, vo_source source, int64_t index, int64_t stride,
                            int rows, vo_vec *x, int capacity) {
    const int64_t bytes = vo_element_bytes(dtype);
    const char *at = source.data + index * bytes;
    if (__builtin_expect(source.end - at >= ((rows - 1) * stride + VO_LANES) * bytes, 1)) {
        VO_UNROLL for (int row = 0; row < capacity; row++) {
            x[row] = row < rows ? vo_vec_load(dtype, at, row * stride) : vo_splat(0);
        }
        return;
    }
    vo_vec last[VO_MOST_ROWS];
    vo_read_last(at, stride * bytes, rows, source.end, last);
    VO_UNROLL for (int row = 0; row < capacity; row++) {
        x[row] = row < rows ? vo_vec_load(dtype, &last[row], 0) : vo_splat(0);
    }
}

VO_INLINE vo_vec vo_read(visops_dtype dtype, vo_source source, int64_t index) {
    vo_vec x;
    vo_read_rows(dtype, source, index, 0, 1, &x, 1);
    return x;
}

VO_INLINE void vo_prefetch_rows(visops_dtype dtype, vo_source source, int64_t index, int64_t stride,
                                int rows) {
    for (int row = 0; row < rows; row++)
        vo_prefetch(source.data, (index + row * stride) * vo_element_bytes(dtype));
}

// Also asks for what lies `ahead` bytes further on.
VO_INLINE vo_vec vo_read_ahead(visops_dtype dtype, vo_source source, int64_t index, int64_t ahead) {
    vo_prefetch(source.data, index * vo_element_bytes(dtype) + ahead);
    return vo_read(dtype, source, index);
}

// How far to prefetch in a walk along several rows at once, which then goes on `step` further.
// Straight below would share the loads' cache sets wherever the stride is a power of two.
typedef struct vo_lookahead {
    int64_t turn;        // the first column that looks into the next rows
    int64_t along, down; // elements
} vo_lookahead;

VO_INLINE vo_lookahead vo_lookahead_of(int64_t element_bytes, int64_t columns, int64_t step) {
    const int64_t reach = VO_LOOKAHEAD / 2 / element_bytes;
    if (columns <= reach)
        return (vo_lookahead){0, 0, step * vo_ceil_div(reach, columns)};
    return (vo_lookahead){columns - reach, reach, step + reach - columns};
}

VO_INLINE int64_t vo_ahead_of(vo_lookahead ahead, int64_t column) {
    return column < ahead.turn ? ahead.along : ahead.down;
}

// A writer's output, and the epilogue on the way there.
typedef struct vo_outlet {
    char *output;
    visops_dtype dtype;
    visops_activation act;
    int element_shift; // log2 of an output element's bytes
    int staged_shift;  // and of a staged one's
    bool streams;
} vo_outlet;

// For staged floats. `dtype` may also be u8, without an activation.
static inline vo_outlet vo_outlet_of(void *output, visops_dtype dtype, visops_activation act,
                                     bool streams) {
    return (vo_outlet){output, dtype,  act, __builtin_ctz((unsigned)vo_dtypes[dtype].size),
                       2,      streams};
}

// For staged bytes, which leave as they are.
static inline vo_outlet vo_byte_outlet(void *output, bool streams) {
    return (vo_outlet){output, VISOPS_F32, VISOPS_ACT_NONE, 0, 0, streams};
}

typedef struct vo_writer {
    _Alignas(VO_CACHE_LINE) char stage[VO_PIECE_BYTES + VO_STAGE_ROOM + VO_STAGE_BLOCK];
    vo_outlet outlet;
    int64_t origin;      // the output element at the stage's start, which begins a cache line
    int64_t first, fill; // the staged bytes that count lie between these
} vo_writer;

// Writes the stage's whole blocks.
void vo_writer_drain(vo_writer *writer);
// Writes all that is staged, and goes on at output element `index`.
void vo_writer_move(vo_writer *writer, int64_t index);

VO_INLINE void vo_writer_open(vo_writer *writer, const vo_outlet *outlet, int64_t index) {
    writer->outlet = *outlet;
    writer->first = writer->fill = 0;
    vo_writer_move(writer, index);
}

// Costs nothing if the writer is there already.
VO_INLINE void vo_writer_seek(vo_writer *writer, int64_t index) {
    if (index != writer->origin + (writer->fill >> writer->outlet.staged_shift))
        vo_writer_move(writer, index);
}

// Announces `count` elements from `index` on, for a seek to come. A line that is written in part
// has to be read first, and until it arrives it would hold up every later store.
VO_INLINE void vo_writer_expect(const vo_writer *writer, int64_t index, int64_t count) {
    VO_UNROLL for (int end = 0; end < 2; end++) {
        const int64_t offset = (index + end * count) << writer->outlet.element_shift;
        if (((uintptr_t)writer->outlet.output + (uintptr_t)offset) % VO_CACHE_LINE)
            vo_prefetch(writer->outlet.output, offset);
    }
}

// Where the next results go. A vector's worth of rubbish may follow them.
VO_INLINE void *vo_writer_cursor(vo_writer *writer) {
    return writer->stage + writer->fill;
}

VO_INLINE void vo_writer_advance(vo_writer *writer, int64_t bytes) {
    writer->fill += bytes;
    if (writer->fill >= VO_PIECE_BYTES)
        vo_writer_drain(writer);
}

VO_INLINE void vo_writer_advance_floats(vo_writer *writer, int64_t count) {
    vo_writer_advance(writer, count * (int64_t)sizeof(float));
}

VO_INLINE void vo_writer_close(vo_writer *writer) {
    vo_writer_move(writer, 0);
    if (writer->outlet.streams)
        vo_stream_fence();
}

// The first knob of every variant with a writer: whether it uses non-temporal stores.
enum { VO_STREAM };
// clang-format off
#define VO_STREAM_KNOB {"stream", 1 + VO_CAN_STREAM, {0, 1}, .bypasses_caches = true}
// clang-format on

static inline int32_t vo_should_stream(const vo_device *device, int64_t output_bytes) {
    return VO_CAN_STREAM && !vo_stays_in_cache(device, output_bytes);
}

// In place, the lines are in the cache already.
static inline bool vo_streams(const vo_kernel *kernel, const void *input, const void *output) {
    return kernel->config.values[VO_STREAM] && input != output;
}

// How many items of `bytes` each make a task.
static inline int64_t vo_items_per_task(int64_t bytes) {
    return vo_ceil_div(VO_TASK_BYTES, vo_max(bytes, 1));
}
