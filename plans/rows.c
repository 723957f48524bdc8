#include "plans/rows.h"

#include "plans/line.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

visops_status vo_check_stored_time(const char *variant, double median_us) {
    return isfinite(median_us) && median_us >= 0 ? VISOPS_OK
                                                 : vo_decline("%.64s has no valid time", variant);
}

static visops_status add_row(void *user, const vo_db_row *stored) {
    vo_rows *rows = user;
    if (rows->count == rows->capacity) {
        const size_t capacity = 2 * rows->capacity + 64;
        vo_row *grown = realloc(rows->rows, capacity * sizeof *grown);
        if (!grown)
            return vo_out_of_memory();
        rows->rows = grown;
        rows->capacity = capacity;
    }
    const vo_db_problem *problem = &stored->problem;
    const vo_db_candidate *candidate = &stored->candidate;
    char *key =
        malloc(strlen(problem->key) + strlen(candidate->variant) + strlen(candidate->config) + 3);
    if (!key)
        return vo_out_of_memory();
    char *variant = stpcpy(key, problem->key) + 1;
    char *config = stpcpy(variant, candidate->variant) + 1;
    stpcpy(config, candidate->config);

    const bool is_tf32 = !strcmp(problem->math, vo_math_names[VISOPS_MATH_TF32]);
    rows->rows[rows->count] = (vo_row){.key = key,
                                       .variant = variant,
                                       .config = config,
                                       .revision = candidate->revision,
                                       .math = is_tf32 ? VISOPS_MATH_TF32 : VISOPS_MATH_FULL,
                                       .deterministic = problem->deterministic,
                                       .is_default = candidate->is_default,
                                       .database = rows->databases,
                                       .sequence = rows->count,
                                       .median_us = candidate->median_us,
                                       .default_us = stored->default_us};
    rows->count++;
    return VISOPS_OK;
}

static int compare_rows(const void *left, const void *right) {
    const vo_row *a = left, *b = right;
    const int order = strcmp(a->key, b->key);
    return order ? order : (a->sequence > b->sequence) - (a->sequence < b->sequence);
}

visops_status vo_rows_load(vo_rows *rows, const char *path, const char *device) {
    vo_db *db;
    const size_t before = rows->count;
    char **paths = reallocarray(rows->paths, (size_t)rows->databases + 1, sizeof *paths);
    if (!paths)
        return vo_out_of_memory();
    rows->paths = paths;
    VO_TRY(vo_db_open(path, &db));
    const visops_status status =
        vo_db_visit(db, &(vo_db_query){device, NULL, VO_DB_PASSED}, add_row, rows);
    vo_db_close(db);
    VO_TRY(status);
    if (!(paths[rows->databases++] = strdup(path)))
        return vo_out_of_memory();
    if (rows->count == before)
        vo_log(VISOPS_LOG_WARNING, "%s holds nothing for %s", path, device);
    else if (before)
        qsort(rows->rows, rows->count, sizeof *rows->rows, compare_rows);
    return VISOPS_OK;
}

const vo_row *vo_rows_find(const vo_rows *rows, const char *key, size_t *count) {
    size_t first = 0;
    for (size_t end = rows->count; first < end;) {
        const size_t middle = first + (end - first) / 2;
        if (strcmp(rows->rows[middle].key, key) < 0)
            first = middle + 1;
        else
            end = middle;
    }
    for (*count = 0; first + *count < rows->count && !strcmp(rows->rows[first + *count].key, key);)
        ++*count;
    return *count ? &rows->rows[first] : NULL;
}

void vo_rows_free(vo_rows *rows) {
    for (size_t i = 0; i < rows->count; i++)
        free(rows->rows[i].key);
    for (int i = 0; i < rows->databases; i++)
        free(rows->paths[i]);
    free(rows->rows);
    free(rows->paths);
}
