// What preprocess's fast CPU kernels share: all but their pass across. A task takes a band of one
// tile of the canvas. It has the source rows that it needs resized across into a ring, and sums
// each row of the output down from there.
#pragma once

#include "kernels/ops/resample/cpu/canvas.h"
#include "kernels/ops/resample/cpu/terms.h"

#define vo_frames_propose VO_ISA_NAME(vo_frames_propose)
#define vo_frames_prepare VO_ISA_NAME(vo_frames_prepare)
#define vo_frames_run VO_ISA_NAME(vo_frames_run)

// A slot of the ring holds one term's row, as groups of columns: two vectors of each channel, in
// the order of a pixel's bytes. Grey uses only the first two.
enum { GROUP_COLUMNS = 2 * VO_LANES, GROUP_VECTORS = 2 * FRAME_CHANNELS };

enum { FRAME_COLUMNS = VO_STREAM + 1 }; // knobs: the most of a tile
// clang-format off
#define FRAME_KNOBS {VO_STREAM_KNOB, {"columns", 2, .values = {512, 2048}}}
// clang-format on

VO_INLINE int count_colours(const resample_job *job) {
    return job->format == VISOPS_FORMAT_GREY8 ? 1 : FRAME_CHANNELS;
}

// Runs `statement` with ROUNDS and COLOURS bound to the job's.
#define WITH_CONSTANT_KIND(job, statement)                                                         \
    do {                                                                                           \
        if (count_colours(job) == 1) {                                                             \
            enum { COLOURS = 1 };                                                                  \
            WITH_CONSTANT_ROUNDING(job, statement);                                                \
        } else {                                                                                   \
            enum { COLOURS = FRAME_CHANNELS };                                                     \
            WITH_CONSTANT_ROUNDING(job, statement);                                                \
        }                                                                                          \
    } while (0)
#define WITH_CONSTANT_ROUNDING(job, statement)                                                     \
    do {                                                                                           \
        if ((job)->rounds) {                                                                       \
            enum { ROUNDS = true };                                                                \
            statement;                                                                             \
        } else {                                                                                   \
            enum { ROUNDS = false };                                                               \
            statement;                                                                             \
        }                                                                                          \
    } while (0)

typedef struct frame_band {
    const resample_job *job;
    const uint8_t *frame, *chroma;
    resample_window pixels, rows; // of the frame; nothing else may be read
    int64_t columns;              // that the frame covers
    const term_range *ranges;     // for each of those
    const int32_t *words;
    int64_t words_pitch;
    vo_vec *ring;
    int64_t slots, slot_vectors;
    void *scratch; // the pass's own
} frame_band;

typedef struct frame_pass {
    int rows; // that it resizes at once
    int64_t (*scratch_bytes)(const resample_job *job, int64_t columns);
    // Optional.
    void (*start)(const frame_band *band);
    // Fills the slots from that of `term` on. It should prefetch for a call with the term `next`.
    void (*resize)(const frame_band *band, int32_t term, int32_t next);
} frame_pass;

visops_status vo_frames_propose(const vo_problem *problem, const vo_device *device,
                                const visops_preference *preference, vo_proposal *proposal);
visops_status vo_frames_prepare(const frame_pass *pass, vo_kernel *kernel);
visops_status vo_frames_run(const vo_kernel *kernel, const vo_call *call);

VO_INLINE vo_ints clamp_to_byte(vo_ints level) {
    return vo_ints_min(false, vo_ints_max(false, level, (vo_ints){0}), vo_ints_splat(false, 255));
}

// A colour of NV12 pixels, from floats.
VO_INLINE vo_vec yuv_levels(const yuv_matrix *m, int colour, vo_vec y, vo_vec u, vo_vec v) {
    vo_vec level = vo_splat(m->bias[colour]);
    level = colour == 0 ? level : vo_fma(vo_splat(m->u[colour]), u, level);
    level = colour == 2 ? level : vo_fma(vo_splat(m->v[colour]), v, level);
    level = vo_fma(vo_splat(m->luma), vo_vec_max(y, vo_splat(m->least_luma)), level);
    return vo_vec_min(vo_vec_max(level, vo_splat(0)), vo_splat(255));
}

// Of some vectors of words, whose lanes each hold bytes in the order of memory.
VO_INLINE vo_ints byte_at(const vo_vec *words, int index) {
    return (vo_ints)((vo_vec_bits)words[index / 4] >> index % 4 * 8 & 255);
}

VO_INLINE vo_vec level_at(const vo_vec *words, int index) {
    return __builtin_convertvector(byte_at(words, index), vo_vec);
}
