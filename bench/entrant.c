#include "bench/entrant.h"

#include "bench/program.h"

visops_status warm_up(entrant *e) {
    VO_TRY(vo_fixture_place_for_timing(&e->fixture));
    VO_TRY(vo_track_open(&e->fixture, visops_plan_workspace_size(e->plan), &e->track));
    double seconds = 1;
    for (int guess = 0; guess < 2; guess++) {
        VO_TRY(vo_stopwatch_open(&e->track, e->plan, seconds, &e->watch));
        VO_TRY(vo_stopwatch_lap(&e->watch, &seconds));
        vo_stopwatch_close(&e->watch);
    }
    return vo_stopwatch_open(&e->track, e->plan, seconds, &e->watch);
}

visops_status run_laps(entrant *entrants, int count) {
    for (int lap = 0; lap < LAPS; lap++)
        for (entrant *e = entrants; e < entrants + count; e++)
            VO_TRY(vo_stopwatch_lap(&e->watch, &e->laps[lap]));
    for (entrant *e = entrants; e < entrants + count; e++)
        e->us = 1e6 * median(e->laps, LAPS);
    return VISOPS_OK;
}

void withdraw(entrant *e) {
    vo_stopwatch_close(&e->watch);
    if (e->track.fixture)
        vo_track_close(&e->track);
    vo_fixture_destroy(&e->fixture);
    visops_plan_release(e->plan);
}
