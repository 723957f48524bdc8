// Hashes (64-bit FNV-1a), which databases hold and so must never change, and a map keyed by them.
#pragma once

#include "core/error.h"

#include <stddef.h>

#define VO_HASH_START UINT64_C(0xcbf29ce484222325)

// With its closing zero byte.
uint64_t vo_hash_text(uint64_t hash, const char *text);
// As eight bytes, the lowest first.
uint64_t vo_hash_integer(uint64_t hash, int64_t value);

// From hashes to numbers above 0. All zeros is an empty map.
typedef struct vo_map {
    struct vo_slot *slots;
    size_t count, capacity;
} vo_map;

// 0 for a key that was never set.
int64_t vo_map_get(const vo_map *map, uint64_t key);
visops_status vo_map_set(vo_map *map, uint64_t key, int64_t value);
void vo_map_clear(vo_map *map);
