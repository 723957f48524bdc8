// What the databases hold for one device and its siblings, in memory and indexed by position.
#pragma once

#include "db/db.h"
#include "plans/position.h"

// A candidate that passed the tuner's checks.
typedef struct vo_row {
    const char *variant, *config;
    int64_t revision;
    double median_us;
} vo_row;

// A device in a database.
typedef struct vo_origin {
    struct vo_origin *next;
    int database;
    int distance; // from the context's device; 0 only for that one
    char identity[];
} vo_origin;

typedef struct vo_tuning {
    const vo_origin *origin;
    const char *key, *default_variant, *default_config;
    double default_us;
    visops_math math; // with `deterministic`, the preference that it was tuned under
    bool deterministic;
    int row_count;
    vo_row rows[]; // from the best to the worst; the strings follow
} vo_tuning;

typedef struct vo_entry {
    vo_position position;
    uint32_t sequence;
    vo_tuning *tuning;
} vo_entry;

typedef struct vo_tunings {
    vo_entry *entries; // by family, then total, then database
    size_t count, capacity;
    vo_origin *origins;
    struct vo_layer {
        char *name;
        bool was_skipped;
    } * layers;
    int layer_count;
} vo_tunings;

// Loads the databases that the options or VISOPS_DB name. Free it even if this fails.
visops_status vo_tunings_load(const visops_context_options *options, const vo_identity *device,
                              vo_tunings *tunings);
void vo_tunings_free(vo_tunings *tunings);

// The index of the first entry whose family and total are not below the position's.
size_t vo_tunings_seek(const vo_tunings *tunings, const vo_position *position);
