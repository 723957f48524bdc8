// The parts of the `variants` suite. Each returns how many of its tests failed.
#pragma once

#include "tests/cases.h"

int sweep_detection(void);
int sweep_norms(void);
int sweep_gelu(void);
int sweep_movement(void);
int sweep_arg_reduce(void);
int sweep_rgb(void);
int sweep_upscale(void);
int sweep_linear(void);
int sweep_recurrent(void);
