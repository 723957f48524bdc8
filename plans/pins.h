// Pins. A SKU's text fixes one kernel for all sizes. A plan's own pin goes on with the kernel of
// each step, as in "SKU; steps; 512 panels 2 depth:384; 256 panels 2 depth:256".
#pragma once

#include "plans/ladder.h"

// Whether the preference has a pin that is a SKU's text alone.
bool vo_pins_one_kernel(const visops_preference *preference);
// Prepares the kernel for a request's largest sizes.
visops_status vo_prepare_pinned(const vo_request *request, vo_kernel *kernel);
bool vo_pins_step(const char *pin, const vo_range *range, const int64_t *sizes);
// For a step that it pins.
visops_status vo_prepare_pinned_step(const vo_request *request, const vo_range *range,
                                     const int64_t *sizes, vo_kernel *kernel);
// A plan's own pin holds the part of the preference that chooses between the steps of extents.
void vo_restore_preference(visops_preference *preference);
// The caller frees it. NULL if memory is short.
char *vo_make_pin(const char *sku, const visops_preference *preference, const vo_range *range,
                  const vo_ladder *ladder);
