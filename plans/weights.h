// Weights on their way to a kernel: packed once, or widened in each call that brings them plain.
#pragma once

#include "plans/operands.h"

// Declines a kernel that reads a weight in a type that it cannot be widened to.
visops_status vo_prepare_widening(const vo_kernel *kernel);
// What a caller provides: the kernel's own workspace, and then room for the widened weights.
uint64_t vo_workspace_size(const vo_kernel *kernel);
// Whether one packing of the weights serves both.
bool vo_packs_alike(const vo_kernel *a, const vo_kernel *b);
// Sets where the plan's weights lie when packed.
void vo_describe_weights(visops_plan *plan);
// For a new plan with extents: makes room for the kernel's packing, if it is the first other one.
void vo_offer_packing(visops_plan *plan, const vo_kernel *kernel);
// These need the device to be current. The first points the call at weights as its kernel reads
// them, which may be copies in the workspace.
visops_status vo_supply_weights(const visops_plan *plan, vo_checked *checked);
visops_status vo_pack_weights(const visops_plan *plan, vo_checked *checked, char *packed);
