// The process's one pool of worker threads, which all contexts and callers share.
#pragma once

#include "arch/device.h"
#include "core/error.h"

#include <stdbool.h>

// Makes sure that a call can have `threads` threads, its own included, until they are given back.
visops_status vo_pool_reserve(int threads, const vo_allowance *allowed);
// Ends the workers that no other reservation asks for.
void vo_pool_give_back(int threads);
// Whether no call has a team.
bool vo_pool_is_idle(void);

// The workers that help one call. The caller sets the first three members, and zeros the rest.
typedef struct vo_team {
    // Each worker may call it once, with a seat of its own from 1 to `wanted`, or never.
    void (*work)(void *argument, int32_t seat);
    void *argument;
    int wanted;

    int hired;
    struct vo_pool_worker *latest;
} vo_team;

// `threads` is the device's count. This tries, once, to start workers that the pool lacks: in a
// forked child, or for calls at the same time. A team may stay short, or empty.
void vo_team_form(vo_team *team, int threads);
// Hires workers that have become free since, as far as the team's share of the pool goes.
void vo_team_grow(vo_team *team);
// Waits for the workers that have begun, and for no others.
void vo_team_disband(vo_team *team);
