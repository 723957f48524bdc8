// Schedules the two passes over sets that can be large.
//
// A unit is one set, or several that are mixed in memory. It is cut into chunks by its shape alone,
// and their totals are merged in order, so neither the schedule nor the threads change a bit.
#pragma once

#include "kernels/ops/norm/cpu/norm.h"

#define vo_passes_propose VO_ISA_NAME(vo_passes_propose)
#define vo_passes_workspace_bytes VO_ISA_NAME(vo_passes_workspace_bytes)
#define vo_passes_run VO_ISA_NAME(vo_passes_run)

// The knob after VO_STREAM. With 0, a thread takes a unit through both passes. With 1, all threads
// share a wave of units that fits the last-level cache, with a barrier between the passes.
enum { NORM_SHARE = VO_STREAM + 1 };
// clang-format off
#define NORM_PASSES_KNOBS VO_STREAM_KNOB, {"share", 2, .values = {0, 1}}
// clang-format on

// A chunk with this many bytes for each set keeps the workspace within 1% of the input.
enum { CHUNK_BYTES_PER_SET = 100 * sizeof(totals) };

typedef struct norm_passes {
    int64_t units, unit_bytes;
    int64_t chunks, sets; // of a unit; the sets' totals lie on the stack
    bool in_whole_pixels; // as for norm_job_of
    // Adds to the totals of the unit's sets.
    void (*measure)(const norm_job *job, int64_t unit, int64_t chunk, totals *sets);
    // Writes the chunks from `first` to `end`.
    void (*write)(const norm_job *job, int64_t unit, int64_t first, int64_t end,
                  const scaling *sets, norm_writer *writer);
} norm_passes;

vo_config vo_passes_propose(const norm_passes *passes, const vo_problem *problem,
                            const vo_device *device);
int64_t vo_passes_workspace_bytes(const norm_passes *passes, const vo_kernel *kernel);
void vo_passes_run(const norm_passes *passes, const vo_kernel *kernel, const vo_call *call);
