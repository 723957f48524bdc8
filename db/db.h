// Tuned databases. This layer knows strings and numbers, and no operator. docs/tuning.md has the
// format.
#pragma once

#include "core/error.h"

#include <stdbool.h>
#include <stddef.h>

typedef struct sqlite3 vo_db;

typedef struct vo_db_device {
    const char *identity, *kind, *model, *architecture;
    int64_t units, cache_bytes[3];
} vo_db_device;

typedef struct vo_db_run {
    int64_t id; // 0 until the run's first problem is stored
    vo_db_device device;
    const char *library_version, *method;
    int64_t driver_version, cublaslt_version;
} vo_db_run;

typedef struct vo_db_problem {
    const char *key, *label;
    // The preference that it was tuned under.
    const char *math;
    bool deterministic;
    double floor_us;
} vo_db_problem;

// Numbers that were not measured are NaN.
typedef struct vo_db_candidate {
    const char *variant, *config;
    int64_t revision;
    bool is_default;
    const char *verdict, *reason;
    int64_t workspace;
    double median_us, spread, error, error_bound;
} vo_db_candidate;

// A candidate with its problem. The strings last until the visitor returns.
typedef struct vo_db_row {
    const char *device;
    vo_db_problem problem;
    vo_db_candidate candidate;
    double default_us;
} vo_db_row;

typedef struct vo_db_query {
    const char *device, *key; // NULL matches all
    enum { VO_DB_ALL, VO_DB_PASSED, VO_DB_WINNERS } candidates;
} vo_db_query;

// Needs no write access and creates nothing. It writes only to undo the commit of a killed tuner.
visops_status vo_db_open(const char *path, vo_db **db);
// Creates the file if there is none. A file that is not a sound visops database stays untouched.
visops_status vo_db_open_for_writing(const char *path, vo_db **db);
void vo_db_close(vo_db *db);

// Visits rows by device and key, and each problem's candidates from the best to the worst.
visops_status vo_db_visit(vo_db *db, const vo_db_query *query,
                          visops_status (*visit)(void *user, const vo_db_row *row), void *user);

// Replaces what is known of one problem, in one transaction. The best candidate comes first.
visops_status vo_db_store(vo_db *db, vo_db_run *run, const vo_db_problem *problem,
                          const vo_db_candidate *candidates, int count);
