// Small kernels over the tensor-core toolkit, for what no operator's sweep reaches. All memory is
// the device's, and they have finished when these return.
#pragma once

#include "arch/device.h"

enum { TOOLKIT_ROWS = 64, TOOLKIT_ROW_BYTES = 128, TOOLKIT_WIDEST = 256 };

VO_BEGIN_C
// For each N that wgmma has: products[N / 8 - 1] [64, 256] starts with a [64] times b [N]^T.
visops_status multiply_at_every_width(const vo_device *device, visops_dtype dtype,
                                      bool a_in_registers, const void *a, const void *b,
                                      float *products);

enum { TOOLKIT_KEYS = 48, TOOLKIT_VALUE_WIDTH = 72 };

// In f16. With s = q [64, 64] times k [48, 64]^T, and p = s less each row's maximum, `output`
// [64, 72] is p times v [48, 72], plus each row's sum of p.
visops_status chain_two_products(const vo_device *device, const void *q, const void *k,
                                 const void *v, float *output);
VO_END_C
