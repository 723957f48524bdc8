// Holding a plan to its guarantee.
#pragma once

#include "tuner/fixture.h"

typedef struct vo_finding {
    char fault[256]; // empty if the plan kept its word
    double error;    // the largest of any checked element, in the error bound's units
    double seconds;  // a rough time for one call
} vo_finding;

// Runs the plan on a fixture that is placed for checking: once with plain weights and once with
// packed ones, over outputs and a workspace that are poisoned differently each time. The fixture's
// sizes may be below the plan's. Fails only if the plan could not be run.
visops_status vo_verify(const vo_fixture *fixture, const visops_plan *plan, vo_finding *finding);
