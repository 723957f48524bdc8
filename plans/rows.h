// One device's tuning rows, held in memory.
#pragma once

#include "db/db.h"
#include "visops/plan.h"

#include <stddef.h>

// A candidate that passed the tuner's checks.
typedef struct vo_row {
    char *key; // owns the other strings
    const char *variant, *config;
    int64_t revision;
    visops_math math; // with `deterministic`, the preference that it was tuned under
    bool deterministic;
    bool is_default;
    int database;
    size_t sequence;
    double median_us, default_us;
} vo_row;

typedef struct vo_rows {
    vo_row *rows; // by key, then database, then preference, then from the best to the worst
    size_t count, capacity;
    char **paths;
    int databases;
} vo_rows;

// Fails with a reason unless a passed row's time is one that the tuner could have stored.
visops_status vo_check_stored_time(const char *variant, double median_us);

// Adds a database, which ranks below those added before.
visops_status vo_rows_load(vo_rows *rows, const char *path, const char *device);
// The first of `*count` rows with this key.
const vo_row *vo_rows_find(const vo_rows *rows, const char *key, size_t *count);
void vo_rows_free(vo_rows *rows);
