// What the suites of programs share: a small checkpoint, and tensors on the device under test.
#pragma once

#include "tests/support.h"

#include "visops/visops.h"

enum { WIDTH = 24, HIDDEN = 40, MOST_BATCH = 3, MOST_TOKENS = 9 };

// The modules `norm`, `gate`, `up` and `down`, with seeded values in f16 at odd addresses. `gate`
// and `up` clip their input alike and their outputs differently, and `other` clips its input
// otherwise.
visops_weights *open_weights(const visops_allocator *allocator);
// Element `index` of one of its tensors.
double stored_at(const char *name, int64_t index);

// In f32, with the live sizes `batch` and `tokens`, and the input x [batch, tokens, WIDTH] as "$0".
visops_program *start_program(visops_weights *weights, const visops_allocator *allocator);

// A run's input x, with seeded values, and its output y.
typedef struct program_call {
    float x[MOST_BATCH * MOST_TOKENS * WIDTH];
    visops_tensor tensors[2];
    visops_program_args args;
} program_call;

void open_run(visops_program *program, int64_t batch, int64_t tokens, program_call *call);
// Draws x anew, in place.
void redraw_input(program_call *call);
// The caller frees it.
float *download_output(const program_call *call);
void close_run(program_call *call);
