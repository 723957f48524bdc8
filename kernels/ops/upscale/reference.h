// The f64 references of conv_transpose2x2 and mask_upscale.
#pragma once

#include "kernels/ops/upscale/upscale.h"

void vo_conv_reference(const void *desc, const visops_tensor *tensors, int operand,
                       vo_expected *elements, int64_t count);

void vo_mask_reference(const void *desc, const visops_tensor *tensors, int operand,
                       vo_expected *elements, int64_t count);
int64_t vo_mask_cohort(const void *desc, int operand, int64_t offset);
void vo_mask_generate(const void *desc, visops_tensor *tensors, vo_random *random);
