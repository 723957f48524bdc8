// Plans that are timed in turns, each on operands of its own.
#pragma once

#include "tuner/stopwatch.h"

enum { LAPS = 21 };

typedef struct entrant {
    visops_plan *plan;
    vo_fixture fixture;
    vo_track track;
    vo_stopwatch watch;
    double laps[LAPS], us; // the median
} entrant;

// For one that has its plan and its fixture.
visops_status warm_up(entrant *e);
visops_status run_laps(entrant *entrants, int count);
// Releases whatever it has.
void withdraw(entrant *e);
