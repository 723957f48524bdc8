// Kernels for extents that vary. Tiles, templates and even the variants that apply depend on an
// extent's divisors, so no ladder of prepared kernels could hold the right one for each. A run
// prepares one for its very sizes instead, within what select has set aside, and the plan keeps the
// latest.
#pragma once

#include "plans/plan.h"

// Widens the plan's workspace and guarantee to serve all its sizes, and has their code loaded.
visops_status vo_prepare_fitting(visops_plan *plan, const visops_preference *preference);
// Its result depends on the plan and the sizes alone. It neither allocates nor waits.
visops_status vo_fit(const visops_plan *plan, const int64_t *sizes, vo_rung *rung);
