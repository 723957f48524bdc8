// Hands out memory in whole cache lines. Without a base it only counts the bytes, so one function
// can both size a workspace and divide it.
#pragma once

#include "arch/simd.h"

typedef struct vo_arena {
    char *base;
    int64_t used;
} vo_arena;

static inline vo_arena vo_arena_at(void *memory) {
    if (!memory) // a plan that needs a workspace refuses a call without one
        __builtin_unreachable();
    return (vo_arena){memory, 0};
}

static inline vo_arena vo_worker_arena(void *workspace, int worker, int64_t bytes_each) {
    return vo_arena_at((char *)workspace + worker * bytes_each);
}

#define VO_CARVE(arena, type, count) ((type *)vo_carve(arena, (int64_t)sizeof(type) * (count)))

static inline void *vo_carve(vo_arena *arena, int64_t bytes) {
    char *start = arena->base ? arena->base + arena->used : NULL;
    arena->used += vo_round_up(bytes, VO_CACHE_LINE);
    return start;
}
