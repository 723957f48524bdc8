// Keeping untuned problems, and how often their sizes were called, in a workload file, which
// threads and processes may share.
#pragma once

#include "plans/counters.h"

typedef struct vo_recorder vo_recorder;

// For the file that the options or VISOPS_RECORD name; NULL if they name none.
visops_status vo_recorder_open(const visops_context_options *options, vo_recorder **recorder);
void vo_recorder_close(vo_recorder *recorder);

// Adds a line, unless the file has one that tunes the same, or is full. A failure is a warning.
void vo_record(vo_recorder *recorder, const vo_line *line);
// The counters for a plan's steps, which last until the recorder is closed. It may be NULL.
atomic_ullong *vo_count_calls(vo_recorder *recorder, const vo_counted *wanted);
// Moves the counts to the file, for the lines that it has and those that ran an untuned step.
void vo_record_calls(vo_recorder *recorder);
