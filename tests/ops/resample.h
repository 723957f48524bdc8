// Tests that the resampling operators share. The state of each is a problem line, or its start.
#pragma once

#include "tests/generators.h"
#include "tests/records.h"
#include "tests/typed.h"

#include "core/dtype.h"
#include "kernels/ops/resample/resample.h"

void shrinking_by_30_times(void **state);
void above_32_bit_indices(void **state);
void workspace_stays_within_the_input_plus_1_mib(void **state);

// The numbers of a random resize.
void draw_resize(vo_random *random, vo_text *line);
