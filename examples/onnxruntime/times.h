// Timing GroupNorm with SiLU through the bridge, beside ONNX Runtime's own.
#pragma once

#include <stdint.h>

void time_shape(const int64_t *shape, int threads);
