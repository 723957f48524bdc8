// A GPU's streams and graphs. Its device must be current for all of these.
#pragma once

#include "arch/device.h"

// Queues work on a stream.
typedef visops_status (*vo_work)(void *argument, void *stream);

typedef struct vo_stream_ops {
    visops_status (*create)(void **stream); // it does not synchronise with the legacy one
    void (*release)(void *stream);          // after waiting for its work
    visops_status (*wait)(void *stream);
    visops_status (*is_capturing)(void *stream, bool *answer);
    // Records the work as a graph, which any stream can then launch.
    visops_status (*capture)(vo_work work, void *argument, void *stream, void **graph);
    visops_status (*launch)(void *graph, void *stream);
    visops_status (*time)(void *graph, void *stream, double *seconds); // launches it, and waits
    void (*release_graph)(void *graph); // it may be NULL, or still be running
} vo_stream_ops;

extern const vo_stream_ops vo_cuda_streams;

// NULL for a CPU, which does a call's work at once.
const vo_stream_ops *vo_streams_of(const vo_device *device);
