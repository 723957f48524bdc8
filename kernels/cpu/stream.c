// The writers' epilogue: one loop for each dtype and activation, shared by all streaming kernels.
#include "kernels/cpu/stream.h"

#include "kernels/cpu/activation.h"

_Static_assert(VO_STAGE_BLOCK % (VO_BATCH * VO_VECTOR_BYTES) == 0, "blocks hold whole batches");

void vo_read_last(const char *at, int64_t stride, int rows, const char *end, vo_vec *bits) {
    for (int row = 0; row < rows; row++) {
        bits[row] = vo_splat(0);
        memcpy(&bits[row], at + row * stride,
               (size_t)vo_min(end - at - row * stride, VO_VECTOR_BYTES));
    }
}

VO_INLINE void convert(visops_dtype dtype, visops_activation act, char *to, const char *staged,
                       int64_t blocks, bool streams) {
    const int packed_together = dtype == VISOPS_U8 ? 4 : dtype == VISOPS_F32 ? 1 : 2;
    const vo_vec *from = (const vo_vec *)staged;
    for (int64_t at = 0; at < blocks * (VO_STAGE_BLOCK / VO_VECTOR_BYTES); at += VO_BATCH) {
        vo_vec x[VO_BATCH];
        VO_UNROLL for (int i = 0; i < VO_BATCH; i++) {
            x[i] = from[at + i];
        }
        vo_activate(act, x);
        VO_UNROLL for (int i = 0; i < VO_BATCH; i += packed_together) {
            vo_put(to, vo_pack(dtype, &x[i]), streams);
            to += VO_VECTOR_BYTES;
        }
    }
}

VO_INLINE void convert_to(visops_dtype dtype, visops_activation act, char *to, const char *staged,
                          int64_t blocks, bool streams) {
    if (act == VISOPS_ACT_NONE)
        convert(dtype, VISOPS_ACT_NONE, to, staged, blocks, streams);
    else if (act == VISOPS_ACT_RELU)
        convert(dtype, VISOPS_ACT_RELU, to, staged, blocks, streams);
    else if (act == VISOPS_ACT_SILU)
        convert(dtype, VISOPS_ACT_SILU, to, staged, blocks, streams);
    else if (act == VISOPS_ACT_GELU)
        convert(dtype, VISOPS_ACT_GELU, to, staged, blocks, streams);
    else if (act == VISOPS_ACT_GELU_TANH)
        convert(dtype, VISOPS_ACT_GELU_TANH, to, staged, blocks, streams);
    else if (act == VISOPS_ACT_SIGMOID)
        convert(dtype, VISOPS_ACT_SIGMOID, to, staged, blocks, streams);
    else
        convert(dtype, VISOPS_ACT_QUICK_GELU, to, staged, blocks, streams);
}

static void convert_blocks(const vo_outlet *outlet, char *to, const char *staged, int64_t blocks,
                           bool streams) {
    if (outlet->dtype == VISOPS_U8)
        convert(VISOPS_U8, VISOPS_ACT_NONE, to, staged, blocks, streams);
    else
        VO_WITH_CONSTANT_DTYPE(outlet->dtype,
                               convert_to(DTYPE, outlet->act, to, staged, blocks, streams));
}

// The output's bytes for so many staged ones.
static int64_t narrowed(const vo_outlet *outlet, int64_t staged_bytes) {
    return staged_bytes >> (outlet->staged_shift - outlet->element_shift);
}

static char *destination(const vo_writer *writer, int64_t staged_byte) {
    const vo_outlet *outlet = &writer->outlet;
    return outlet->output +
           ((writer->origin + (staged_byte >> outlet->staged_shift)) << outlet->element_shift);
}

// Writes the staged bytes from `first` to `end`, which lie in one block.
static void write_partial_block(const vo_writer *writer, int64_t first, int64_t end) {
    const vo_outlet *outlet = &writer->outlet;
    const int64_t block = first / VO_STAGE_BLOCK * VO_STAGE_BLOCK;
    vo_vec converted[VO_STAGE_BLOCK / VO_VECTOR_BYTES];
    convert_blocks(outlet, (char *)converted, writer->stage + block, 1, false);

    char *to = destination(writer, first);
    const int64_t last = narrowed(outlet, end - block);
    for (int64_t at = narrowed(outlet, first - block), bytes; at < last; at += bytes, to += bytes) {
        bytes = vo_min(VO_CACHE_LINE - at % VO_CACHE_LINE, last - at);
        if (bytes < VO_CACHE_LINE)
            memcpy(to, (char *)converted + at, (size_t)bytes);
        else
            for (int64_t i = 0; i < VO_CACHE_LINE; i += VO_VECTOR_BYTES)
                vo_put(to + i, converted[(at + i) / VO_VECTOR_BYTES], outlet->streams);
    }
}

// Returns how many staged bytes the whole blocks have.
static int64_t write_blocks(vo_writer *writer) {
    const int64_t end = writer->fill & -VO_STAGE_BLOCK, start = writer->first ? VO_STAGE_BLOCK : 0;
    if (!end)
        return 0;
    if (start)
        write_partial_block(writer, writer->first, start);
    convert_blocks(&writer->outlet, destination(writer, start), writer->stage + start,
                   (end - start) / VO_STAGE_BLOCK, writer->outlet.streams);
    writer->first = 0;
    return end;
}

void vo_writer_drain(vo_writer *writer) {
    const int64_t written = write_blocks(writer);
    writer->origin += written >> writer->outlet.staged_shift;
    writer->fill -= written;
    // Stores retire in order, so one that had to wait for its line would hold up the staging too.
    if (!writer->outlet.streams)
        for (int64_t at = 0; at < narrowed(&writer->outlet, written); at += VO_CACHE_LINE)
            vo_prefetch(destination(writer, 0), at);
    vo_vec *stage = (vo_vec *)writer->stage;
    const vo_vec *rest = (const vo_vec *)(writer->stage + written);
    if (writer->fill) {
        VO_UNROLL for (int i = 0; i < VO_STAGE_BLOCK / VO_VECTOR_BYTES; i++) {
            stage[i] = rest[i];
        }
    }
}

void vo_writer_move(vo_writer *writer, int64_t index) {
    const vo_outlet *outlet = &writer->outlet;
    const int64_t written = write_blocks(writer), rest = vo_max(written, writer->first);
    if (rest < writer->fill)
        write_partial_block(writer, rest, writer->fill);

    const uintptr_t address =
        (uintptr_t)outlet->output + (uintptr_t)(index << outlet->element_shift);
    const int64_t into_line = (int64_t)(address % VO_CACHE_LINE) >> outlet->element_shift;
    writer->origin = index - into_line;
    writer->first = writer->fill = into_line << outlet->staged_shift;
}
