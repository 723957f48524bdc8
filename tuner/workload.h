// Workload files: a problem line on each line.
#pragma once

#include "plans/line.h"

#include <stdio.h>

typedef struct vo_workload {
    vo_line *lines;
    size_t count, capacity;
} vo_workload;

// Appends a file's problems; "-" is the standard input. Each bad line is reported to `errors` with
// its place. Returns whether there was none.
bool vo_workload_read(const char *path, vo_workload *workload, FILE *errors);
