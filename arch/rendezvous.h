// Makes a parallel-for of workers that an engine calls one by one. The first to arrive leads: it
// runs the serial parts, and offers the others the tasks of each parallel phase. Nobody waits for a
// worker that has not arrived.
#pragma once

#include "visops/workers.h"

#include <stdatomic.h>
#include <stdbool.h>

// All zeros at first.
typedef struct vo_rendezvous {
    atomic_uint present[VISOPS_MAX_WORKERS / 32]; // a bit for each worker that has come to the call
    atomic_uint count;                            // the leader's; 0 between calls
    atomic_uint departed;
    atomic_uint unfinished; // of the phase's tasks

    char message[324]; // here, it keeps the counters above off the line that workers spin on

    // As a signed number: the phase's tasks that are on offer, less the claims that came too late.
    // In the end, far below that.
    atomic_uint unclaimed;
    atomic_uint sleepers;
    struct vo_phase *phase;
    int32_t leader; // its index
    visops_status status;
} vo_rendezvous;

// A visops_parallel_for_fn for the leader, whose user pointer is the rendezvous.
void vo_rendezvous_for(void *rendezvous, int32_t count, void (*task)(void *argument, int32_t index),
                       void *argument);

// The first worker calls `lead`. All give its status and message, once it has returned.
visops_status vo_rendezvous_attend(vo_rendezvous *rendezvous, int32_t index, int32_t count,
                                   visops_status (*lead)(const void *argument),
                                   const void *argument);
