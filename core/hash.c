#include "core/hash.h"

#include "core/random.h"

#include <stdlib.h>

static uint64_t hash_byte(uint64_t hash, unsigned char byte) {
    return (hash ^ byte) * 0x100000001b3;
}

uint64_t vo_hash_text(uint64_t hash, const char *text) {
    while (*text)
        hash = hash_byte(hash, (unsigned char)*text++);
    return hash_byte(hash, 0);
}

uint64_t vo_hash_integer(uint64_t hash, int64_t value) {
    for (int shift = 0; shift < 64; shift += 8)
        hash = hash_byte(hash, (unsigned char)((uint64_t)value >> shift));
    return hash;
}

typedef struct vo_slot {
    uint64_t key;
    int64_t value; // 0 in a free slot
} vo_slot;

static vo_slot *slot_for(const vo_map *map, uint64_t key) {
    for (uint64_t at = vo_mix(key);; at++) {
        vo_slot *slot = &map->slots[at & (map->capacity - 1)];
        if (!slot->value || slot->key == key)
            return slot;
    }
}

int64_t vo_map_get(const vo_map *map, uint64_t key) {
    return map->count ? slot_for(map, key)->value : 0;
}

static visops_status grow(vo_map *map) {
    vo_map grown = {NULL, map->count, map->capacity ? 2 * map->capacity : 64};
    if (!(grown.slots = calloc(grown.capacity, sizeof *grown.slots)))
        return vo_out_of_memory();
    for (size_t i = 0; i < map->capacity; i++)
        if (map->slots[i].value)
            *slot_for(&grown, map->slots[i].key) = map->slots[i];
    free(map->slots);
    *map = grown;
    return VISOPS_OK;
}

visops_status vo_map_set(vo_map *map, uint64_t key, int64_t value) {
    if (2 * map->count >= map->capacity)
        VO_TRY(grow(map));
    vo_slot *slot = slot_for(map, key);
    map->count += !slot->value;
    *slot = (vo_slot){key, value};
    return VISOPS_OK;
}

void vo_map_clear(vo_map *map) {
    free(map->slots);
    *map = (vo_map){0};
}
