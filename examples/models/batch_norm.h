// At inference, a batch norm is a factor and a shift for each channel, which the layer before it
// can take into its weights.
#pragma once

#include "model.h"

// Gives each module PARENT.`layer`, which has no bias of its own, the weight and the bias that
// include its sibling PARENT.`norm`. They are in f32.
void fold_batch_norms(tower *t, const char *layer, const char *norm, double eps);
