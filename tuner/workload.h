// Workload files: a problem line on each line.
#pragma once

#include "core/hash.h"
#include "plans/line.h"
#include "plans/steps.h"

#include <stdio.h>

typedef struct vo_workload {
    vo_line *lines;
    size_t count, capacity;
    vo_map calls;      // by the vo_line_hash of a step
    bool lacks_memory; // so reading has stopped
} vo_workload;

// Appends a file's problems; "-" is the standard input. Each bad line is reported to `errors` with
// its place. Returns whether there was none.
bool vo_workload_read(const char *path, vo_workload *workload, FILE *errors);
visops_status vo_workload_add(vo_workload *workload, const vo_line *line);
void vo_workload_free(vo_workload *workload);

int64_t vo_workload_calls(const vo_workload *workload, const vo_line *step);
// The line's steps that are worth tuning: the largest and those that were called, or all of them if
// none was. Returns whether any was.
bool vo_workload_steps(const vo_workload *workload, const vo_line *line, vo_steps *steps);

// Deals the distinct problems to the shards in turn, from shard 1, so that lines added at the end
// move no others. Shard 0 is the last one.
visops_status vo_workload_keep_shard(vo_workload *workload, int64_t shard, int64_t shards);
