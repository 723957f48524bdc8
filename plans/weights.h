// Weights on their way to a kernel: packed once, or widened in each call that brings them plain.
#pragma once

#include "plans/operands.h"

// Declines a kernel that reads a weight in a type that it cannot be widened to.
visops_status vo_prepare_widening(const vo_kernel *kernel);
// What a caller provides: the kernel's own workspace, and then room for the widened weights.
uint64_t vo_workspace_size(const vo_kernel *kernel);
// Sets where the plan's weights lie when packed, and whether any is widened.
void vo_describe_weights(visops_plan *plan);
// These need the device to be current. Widening points the call at the workspace's copies.
visops_status vo_widen_weights(const visops_plan *plan, vo_checked *checked);
visops_status vo_pack_weights(const visops_plan *plan, vo_checked *checked, char *packed);
