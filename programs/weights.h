// A checkpoint in the host's memory, and what programs have made of it on the device.
#pragma once

#include "core/locks.h"
#include "plans/context.h"
#include "visops/program.h"

// The engine's allocator, or without one the device's.
typedef struct vo_heap {
    visops_context *context; // it holds a reference
    visops_allocator allocator;
} vo_heap;

typedef struct vo_named {
    const char *name;
    const visops_tensor *tensor;
} vo_named;

// A packing, or a plain copy of one tensor.
typedef struct vo_resident {
    struct vo_resident *next;
    void *block; // of one program's new residents, if this one is their first
    visops_packed packed;
    int64_t bytes;
    char key[]; // all that its bytes depend on
} vo_resident;

struct visops_weights {
    atomic_long references; // the caller's handle, and one for each program
    vo_heap heap;
    vo_mutex mutex; // guards the residents
    vo_resident *residents;
    int64_t count;
    vo_named entries[]; // sorted by name
};

visops_status vo_heap_open(visops_context *context, const visops_allocator *allocator,
                           vo_heap *heap);
void vo_heap_close(vo_heap *heap);
visops_status vo_heap_allocate(const vo_heap *heap, int64_t bytes, void **memory);
void vo_heap_release(const vo_heap *heap, void *memory);

// NULL if there is none. `weights` may be NULL.
const vo_named *vo_find_named(const visops_weights *weights, const char *name);
// Frees the newest residents, up to `kept`.
void vo_drop_residents(visops_weights *weights, const vo_resident *kept);
