// A device as one call sees it, with the threads that the call brought.
#pragma once

#include "arch/device.h"

// Zeros are the library's threads, without a limit.
typedef struct vo_thread_source {
    visops_parallel_for_fn parallel_for;
    void *user;
    int64_t limit;
} vo_thread_source;

// The device's count of threads stays, as kernels divide their work and their workspace by it. So a
// limit changes no bit: fewer workers take the same tasks. It points into itself.
typedef struct vo_call_device {
    vo_device device;
    vo_thread_source source;
} vo_call_device;

// A source without a parallel_for stands for the device's own.
void vo_call_device_init(vo_call_device *call, const vo_device *device, vo_thread_source source);
