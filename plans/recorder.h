// Appending untuned problems to a workload file, which threads and processes may share.
#pragma once

#include "kernels/operator.h"

typedef struct vo_recorder vo_recorder;

// For the file that the options or VISOPS_RECORD name; NULL if they name none.
visops_status vo_recorder_open(const visops_context_options *options, vo_recorder **recorder);
void vo_recorder_close(vo_recorder *recorder);

// Adds a line, unless the file has one that tunes the same, or is full. A failure is a warning.
void vo_record(vo_recorder *recorder, const vo_problem *problem,
               const visops_preference *preference);
