// Weights on their way to a kernel: packed once, or widened in each call that brings them plain.
#pragma once

#include "plans/operands.h"

// Adds room for the weights that need widening to the kernel's workspace, after its own.
visops_status vo_prepare_widening(vo_kernel *kernel);
// Sets where the plan's weights lie when packed and when widened.
void vo_describe_weights(visops_plan *plan);
// These need the device to be current. Widening points the call at the workspace's copies.
visops_status vo_widen_weights(const visops_plan *plan, vo_checked *checked);
visops_status vo_pack_weights(const visops_plan *plan, vo_checked *checked, char *packed);
