#include "plans/counters.h"

#include <stdlib.h>
#include <sys/mman.h>

enum { CAPACITY = 1 << 20 }; // the first counts those in use

// Forked children share the memory, so that each call is recorded once, by whichever comes first.
static atomic_ullong *reserve(vo_counters *counters, int count) {
    if (!counters->memory) {
        void *memory = mmap(NULL, CAPACITY * sizeof *counters->memory, PROT_READ | PROT_WRITE,
                            MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        if (memory == MAP_FAILED)
            return NULL;
        counters->memory = memory;
    }
    const unsigned long long first = 1 + atomic_fetch_add(counters->memory, (unsigned)count);
    return first + (unsigned)count <= CAPACITY ? counters->memory + first : NULL;
}

static bool make_room(vo_counters *counters) {
    if (counters->count < counters->capacity)
        return true;
    vo_counted *grown = reallocarray(counters->lines, 2 * counters->capacity + 16, sizeof *grown);
    if (!grown)
        return false;
    counters->lines = grown;
    counters->capacity = 2 * counters->capacity + 16;
    return true;
}

atomic_ullong *vo_counters_for(vo_counters *counters, const vo_counted *wanted, int64_t limit) {
    uint64_t hash = vo_line_hash(&wanted->line);
    for (int i = 0; i < wanted->line.range.count; i++)
        hash = vo_hash_integer(hash, wanted->line.range.sizes[i].has_steps);
    const uint64_t op = vo_hash_text(VO_HASH_START, wanted->line.problem.op->name);
    const int64_t place = vo_map_get(&counters->places, hash),
                  others = vo_map_get(&counters->lines_of_operator, op);
    if (place)
        return counters->lines[place - 1].calls;
    vo_counted added = *wanted;
    if (others >= limit || !make_room(counters) ||
        !(added.calls = reserve(counters, added.step_count)) ||
        vo_map_set(&counters->lines_of_operator, op, others + 1) != VISOPS_OK ||
        vo_map_set(&counters->places, hash, (int64_t)counters->count + 1) != VISOPS_OK)
        return NULL;
    counters->lines[counters->count++] = added;
    return added.calls;
}

bool vo_has_calls(const vo_counted *counted, uint32_t steps) {
    for (int step = 0; step < counted->step_count; step++)
        if (steps >> step & 1 && atomic_load_explicit(&counted->calls[step], memory_order_relaxed))
            return true;
    return false;
}

void vo_counters_free(vo_counters *counters) {
    if (counters->memory)
        munmap(counters->memory, CAPACITY * sizeof *counters->memory);
    vo_map_clear(&counters->places);
    vo_map_clear(&counters->lines_of_operator);
    free(counters->lines);
}
