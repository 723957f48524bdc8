// The parts of the `variants` suite. Each returns how many of its tests failed.
#pragma once

#include "tests/cases.h"

int sweep_detection(void);
int sweep_norms(void);
int sweep_gelu(void);
int sweep_movement(void);
int sweep_arg_reduce(void);
int sweep_resample(void);
int sweep_rgb(void);
int sweep_upscale(void);
int sweep_linear(void);
int sweep_recurrent(void);

// What starts a random line's keys: a float dtype, and for a third of the lines align=1.
static inline const char *draw_common_keys(vo_random *random) {
    static const char *const dtypes[] = {"f32", "f16", "bf16"};
    const char *dtype = ONE_OF(random, dtypes);
    return format("dtype=%s align=%d", dtype, draw(random, 0, 2) ? 16 : 1);
}
