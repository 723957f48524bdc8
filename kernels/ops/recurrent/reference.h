// The f64 reference of gru and rnn.
#pragma once

#include "kernels/ops/recurrent/recurrent.h"

void vo_recurrent_reference(const recurrent_shape *shape, const visops_tensor *tensors, int operand,
                            vo_expected *elements, int64_t count);
// A cohort is one sequence, or a few of a large batch.
int64_t vo_recurrent_cohort(const recurrent_shape *shape, int operand, int64_t offset);
