#pragma once

#include "arch/device.h"
#include "plans/cache.h"
#include "plans/recorder.h"
#include "plans/tunings.h"

#include <stdatomic.h>

struct visops_context {
    atomic_long references; // the caller's handle, and one for each plan
    vo_device device;
    visops_device_info info;
    int reserved_threads;  // in the pool
    vo_recorder *recorder; // NULL if nothing is recorded
    // These two go with the handle. That breaks the cycle through the cache's plans.
    vo_tunings tunings;
    vo_cache *cache;
};

// As visops_context_create, on a device that is open already.
visops_status vo_context_create(const vo_device *device, const visops_context_options *options,
                                visops_context **context);
void vo_context_drop_reference(visops_context *context);
