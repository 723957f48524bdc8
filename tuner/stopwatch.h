// Timing plans by the method in docs/benchmark.md: packed weights, and calls that rotate through
// a fixture's sets.
#pragma once

#include "tuner/fixture.h"

enum { VO_MAX_PACKINGS = 8 };

// What all the plans that are timed on one fixture share.
typedef struct vo_track {
    const vo_fixture *fixture; // placed for timing
    int next_set;              // on the CPU, where a lap may end before the sets do
    void *workspace;
    uint64_t workspace_size;
    struct {
        void *memory;
        visops_packed *sets;
    } packings[VO_MAX_PACKINGS];
} vo_track;

// It must stay where it is, from its first lap on.
typedef struct vo_stopwatch {
    vo_track *track;
    const visops_plan *plan;
    const visops_packed *packed; // for each set
    int calls;                   // in a lap
    vo_timer timer;
} vo_stopwatch;

// Close it even if this fails.
visops_status vo_track_open(const vo_fixture *fixture, uint64_t workspace_size, vo_track *track);
void vo_track_close(vo_track *track);

// `rough_seconds`, the time of a call, sets how many make a lap.
visops_status vo_stopwatch_open(vo_track *track, const visops_plan *plan, double rough_seconds,
                                vo_stopwatch *watch);
void vo_stopwatch_close(vo_stopwatch *watch);
// The mean time of a call.
visops_status vo_stopwatch_lap(vo_stopwatch *watch, double *seconds);
