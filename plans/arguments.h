// Checking a caller's arguments against a plan.
#pragma once

#include "plans/operands.h"

// Imports the arguments and reads the live sizes from the tensors that are there.
visops_status vo_check_sizes(const visops_plan *plan, const visops_args *args, vo_checked *checked);
// Everything that a run needs. Leaves the call without a descriptor if all outputs are empty.
visops_status vo_check_call(const visops_plan *plan, const visops_args *args, vo_checked *checked);
// Asks where the call's memory lies, which a run has no time for. The device must be current.
visops_status vo_check_places(const visops_plan *plan, const vo_call *call);

visops_status vo_check_buffer(const char *name, const void *buffer, uint64_t size, uint64_t needed);
visops_status vo_check_apart(const char *name, const vo_footprint *footprint,
                             const char *other_name, const vo_footprint *other);
