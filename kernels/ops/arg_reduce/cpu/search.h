// What arg-reduce's CPU variants share. They compare integer keys, which gives 16-bit types
// twice the lanes. The largest key wins: NaN has it, and both zeros have the same.
#pragma once

#include "arch/simd_integers.h"
#include "kernels/cpu/stream.h"
#include "kernels/ops/arg_reduce/arg_reduce.h"

enum {
    STREAMS = 4,      // read side by side, which keeps more loads in flight than one does
    SEGMENT = 1 << 14 // the most positions in one search, so that they fit 16-bit lanes
};

// Without padding, as a tile of them lies on the stack.
typedef struct __attribute__((packed, aligned(4))) candidate {
    int64_t index;
    int32_t key;
} candidate;

#define NO_CANDIDATE ((candidate){INT64_MAX, INT32_MIN})

typedef struct key_maker {
    vo_ints magnitude_bits, flip, bias, nan;
} key_maker;

// With too few outputs for the threads, the reduced axis is cut into chunks. Each leaves its
// partial results in the workspace.
typedef struct search_job {
    key_maker maker;
    visops_arg_reduce_desc desc;
    vo_source input;
    void *output;
    int64_t chunks, chunk_length;
    candidate *partials; // [output, chunk]
} search_job;

// Each lane's largest key, and where it first came.
typedef struct running_max {
    vo_ints key, position;
} running_max;

VO_INLINE int32_t lowest_key(bool narrow) {
    return narrow ? INT16_MIN : INT32_MIN;
}

static inline key_maker key_maker_of(visops_dtype dtype, visops_arg_mode mode) {
    const bool narrow = dtype != VISOPS_F32;
    const int32_t all = ~lowest_key(narrow), infinity = (int32_t)vo_dtypes[dtype].exponent_bits;
    const int32_t bias = all - infinity + 1;
    return (key_maker){vo_ints_splat(narrow, all),
                       vo_ints_splat(narrow, mode == VISOPS_ARG_MIN ? -1 : 0),
                       vo_ints_splat(narrow, bias), vo_ints_splat(narrow, infinity - bias + 1)};
}

// The bias makes the losing infinity the lowest key, so the NaNs below it wrap around to the top.
VO_INLINE vo_ints keys_of(bool narrow, const key_maker *maker, vo_ints bits) {
    const vo_ints negative = vo_ints_greater(narrow, (vo_ints){0}, bits ^ maker->flip);
    const vo_ints value =
        vo_ints_subtract(narrow, (bits & maker->magnitude_bits) ^ negative, negative);
    return vo_ints_min(narrow, vo_ints_subtract(narrow, value, maker->bias), maker->nan);
}

VO_INLINE vo_ints read_keys(bool narrow, const key_maker *maker, vo_source input, int64_t index,
                            int64_t ahead) {
    const vo_source rest = {input.data + index * (narrow ? 2 : 4), input.end, false};
    return keys_of(narrow, maker, (vo_ints)vo_read_ahead(VISOPS_F32, rest, 0, ahead));
}

VO_INLINE running_max empty_max(bool narrow) {
    return (running_max){vo_ints_splat(narrow, lowest_key(narrow)), {0}};
}

// Positions must not fall from call to call.
VO_INLINE void update_max(bool narrow, running_max *l, vo_ints keys, vo_ints position) {
    const vo_ints wins = vo_ints_greater(narrow, keys, l->key);
    l->key = vo_ints_max(narrow, l->key, keys);
    l->position = vo_ints_max(narrow, l->position, wins & position);
}

VO_INLINE candidate better(candidate a, candidate b) {
    return b.key > a.key || (b.key == a.key && b.index < a.index) ? b : a;
}

// A loop for each type, so that it is vectorised.
VO_INLINE void store_positions(bool narrow, visops_dtype index, void *output, int64_t first,
                               const vo_ints *restrict positions, int64_t count) {
    if (index == VISOPS_I64)
        for (int64_t i = 0; i < count; i++)
            arg_store(VISOPS_I64, output, first + i, vo_ints_at(narrow, positions, i));
    else if (index == VISOPS_I32)
        for (int64_t i = 0; i < count; i++)
            arg_store(VISOPS_I32, output, first + i, vo_ints_at(narrow, positions, i));
    else
        for (int64_t i = 0; i < count; i++)
            arg_store(VISOPS_F32, output, first + i, vo_ints_at(narrow, positions, i));
}

VO_INLINE void store_winner(const search_job *job, int64_t output, int64_t chunk,
                            candidate winner) {
    if (job->chunks == 1)
        arg_store(job->desc.index, job->output, output, winner.index);
    else
        job->partials[output * job->chunks + chunk] = winner;
}

static inline int64_t enough_tasks(const vo_device *device) {
    return device->threads > 1 ? 4 * (int64_t)device->threads : 1;
}

// The most chunks that are worth a task each, for tasks that search this many outputs.
static inline int64_t most_chunks(const visops_arg_reduce_desc *desc, const vo_device *device,
                                  int64_t task_outputs) {
    const int64_t bytes = desc->reduced * task_outputs * vo_element_bytes(desc->dtype);
    return vo_min(bytes / VO_TASK_BYTES, enough_tasks(device));
}

// Enough for any live count.
static inline void reserve_partials(vo_kernel *kernel, int64_t task_outputs) {
    const visops_arg_reduce_desc *desc = arg_desc_of(kernel->problem);
    const int64_t chunks = most_chunks(desc, kernel->device, task_outputs);
    const int64_t enough_outputs = enough_tasks(kernel->device) * task_outputs;
    if (chunks <= 1 || desc->inner >= enough_outputs)
        return;
    const int64_t winners = vo_min(desc->outer * desc->inner, enough_outputs) * chunks;
    kernel->workspace_bytes =
        vo_min(winners * (int64_t)sizeof(candidate), VO_MIB - VO_BUFFER_ALIGNMENT);
}

// `tasks` is their number without chunks.
static inline search_job search_job_of(const vo_kernel *kernel, const vo_call *call, int64_t tasks,
                                       int64_t task_outputs) {
    const visops_arg_reduce_desc *desc = call->desc;
    const int64_t outputs = desc->outer * desc->inner;
    const int64_t room = kernel->workspace_bytes / (int64_t)sizeof(candidate) / outputs;
    const int64_t wanted = vo_ceil_div(enough_tasks(kernel->device), tasks);
    const int64_t chunks =
        vo_clamp(wanted, 1, vo_min(room, most_chunks(desc, kernel->device, task_outputs)));
    const int64_t length = vo_ceil_div(desc->reduced, chunks);
    return (search_job){
        .desc = *desc,
        .maker = key_maker_of(desc->dtype, desc->mode),
        .input = vo_source_of(desc->dtype, call->data[ARG_INPUT], outputs * desc->reduced),
        .output = call->data[ARG_OUTPUT],
        .chunks = vo_ceil_div(desc->reduced, length),
        .chunk_length = length,
        .partials = call->workspace};
}

static inline void merge_partials(const search_job *job) {
    for (int64_t output = 0; job->chunks > 1 && output < job->desc.outer * job->desc.inner;
         output++) {
        candidate winner = NO_CANDIDATE;
        for (int64_t chunk = 0; chunk < job->chunks; chunk++)
            winner = better(winner, job->partials[output * job->chunks + chunk]);
        arg_store(job->desc.index, job->output, output, winner.index);
    }
}
