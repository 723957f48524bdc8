// A bounded, thread-safe map from the bytes of a request to its plan. When it is full, the plan
// that was asked for longest ago leaves.
#pragma once

#include "visops/plan.h"

#include <stddef.h>

typedef struct vo_cache vo_cache;

vo_cache *vo_cache_create(int64_t capacity);
void vo_cache_destroy(vo_cache *cache);

// Returns a new reference, or NULL. A key is a whole number of words.
visops_plan *vo_cache_find(vo_cache *cache, const uint64_t *key, size_t words);
// Takes a reference of its own. Does nothing if the key is there already or memory is short.
void vo_cache_insert(vo_cache *cache, const uint64_t *key, size_t words, visops_plan *plan);
