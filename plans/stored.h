// Choosing among stored rows: those of the problem itself, or of a neighbour.
#pragma once

#include "plans/candidates.h"
#include "plans/tunings.h"

typedef struct vo_pick {
    const vo_tuning *tuning;
    const vo_row *row;                 // NULL if none serves
    const vo_origin *sibling;          // one that has the key tuned, if there is any
    vo_kernel kernel;                  // the row's
    char obstacle[VO_MAX_MESSAGE / 2]; // the first thing that cost a better row; may be empty
} vo_pick;

// Fails with a reason unless a passed row's time is one that the tuner could have stored.
visops_status vo_check_stored_time(const char *variant, double median_us);
// A row is a hint: this fails with the reason if it is stale or damaged, or declines the problem.
visops_status vo_prepare_row(const vo_request *request, const vo_row *row, vo_kernel *kernel);

// From this device's tunings of `key`. If there is any, pick->tuning is set even if no row serves.
void vo_pick_tuned(const vo_tunings *tunings, const vo_request *request, const char *key,
                   vo_pick *pick);
// From the nearest other tuning whose default was `usual`, the request's own. Where the operator's
// estimate changes between two shapes, their winners seldom carry over.
void vo_pick_borrowed(const vo_tunings *tunings, const vo_request *request, const char *key,
                      const vo_candidate *usual, vo_pick *pick);
