// Running a prepared tower on its requests.
#pragma once

#include "model.h"

// A request's tensors on the device.
typedef struct run {
    visops_context *context;
    tensor_list ports; // the inputs, and then the outputs
    visops_program_args args;
} run;

// Uploads the request, preprocesses its picture, and makes room for the outputs.
run start_run(visops_context *context, const tower *t, const request *r);
// Runs the program, and returns its outputs in the host's memory.
tensor_list finish_run(const tower *t, const run *started);
// That output of a finished run as frames [n, h, w, 3] of bytes, in the host's memory.
visops_tensor frames_of(const run *finished, const char *name);
void release_run(const run *finished);

// Prints the time of each stage and of the costliest problems, and the device's memory.
void print_times(const tower *t, const run *finished);
