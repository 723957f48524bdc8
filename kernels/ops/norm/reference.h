// The norms in f64, and inputs to check them with. layer_norm2d's descriptor is the start of
// group_norm's.
#pragma once

#include "kernels/ops/norm/norm.h"

typedef visops_layer_norm2d_desc norm_desc;
_Static_assert(offsetof(visops_group_norm_desc, groups) == VO_SIZE_THROUGH(norm_desc, eps),
               "a common start");

void vo_group_norm_generate(const void *desc, visops_tensor *tensors, vo_random *random);
void vo_group_norm_reference(const void *desc, const visops_tensor *tensors, int operand,
                             vo_expected *elements, int64_t count);
int64_t vo_group_norm_cohort(const void *desc, int operand, int64_t offset);

void vo_layer_norm2d_generate(const void *desc, visops_tensor *tensors, vo_random *random);
void vo_layer_norm2d_reference(const void *desc, const visops_tensor *tensors, int operand,
                               vo_expected *elements, int64_t count);
int64_t vo_layer_norm2d_cohort(const void *desc, int operand, int64_t offset);
