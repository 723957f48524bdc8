// Models of GroupNorm with SiLU, and their parts, for the checks and the times.
#pragma once

#include "model.h"

model image_model(void);
void add_bridge(model *m, const char *problem, const char *const *inputs,
                const char *const *outputs);
void add_silu(model *m, const char *input, const char *output);
model bridged_group_norm(int64_t channels);
// As PyTorch exports it.
void add_own_group_norm(model *m, const char *x, const char *y, int64_t channels, bool has_gamma);
model own_group_norm(int64_t channels, bool has_gamma);
