// Reading and writing problems with their candidates.
#include "db/sql.h"

#include <math.h>
#include <stdio.h>

typedef struct cursor {
    sqlite3_stmt *statement;
    int column;
} cursor;

static const char *next_text(cursor *at) {
    const unsigned char *text = sqlite3_column_text(at->statement, at->column++);
    return text ? (const char *)text : "";
}

static int64_t next_integer(cursor *at) {
    return sqlite3_column_int64(at->statement, at->column++);
}

// SQLite stores NaN as NULL.
static double next_real(cursor *at) {
    const int column = at->column++;
    return sqlite3_column_type(at->statement, column) == SQLITE_NULL
               ? NAN
               : sqlite3_column_double(at->statement, column);
}

static vo_db_row read_row(sqlite3_stmt *statement) {
    cursor at = {statement, 0};
    vo_db_row row;
    row.device = next_text(&at);
    row.problem.key = next_text(&at);
    row.problem.label = next_text(&at);
    row.problem.math = next_text(&at);
    row.problem.deterministic = next_integer(&at);
    row.problem.floor_us = next_real(&at);
    row.default_us = next_real(&at);
    row.candidate.variant = next_text(&at);
    row.candidate.config = next_text(&at);
    row.candidate.revision = next_integer(&at);
    row.candidate.is_default = next_integer(&at);
    row.candidate.verdict = next_text(&at);
    row.candidate.reason = next_text(&at);
    row.candidate.workspace = next_integer(&at);
    row.candidate.median_us = next_real(&at);
    row.candidate.spread = next_real(&at);
    row.candidate.error = next_real(&at);
    row.candidate.error_bound = next_real(&at);
    return row;
}

visops_status vo_db_visit(vo_db *db, const vo_db_query *query,
                          visops_status (*visit)(void *user, const vo_db_row *row), void *user) {
    static const char *const filters[] = {
        [VO_DB_ALL] = "true",
        [VO_DB_PASSED] = "verdict = 'passed'",
        [VO_DB_WINNERS] = "verdict = 'passed' AND rank = 1",
    };
    // The conditions are spelled for each query, as "? IS NULL OR" would bypass the index.
    char sql[1024];
    snprintf(sql, sizeof sql,
             "SELECT identity, key, label, math, deterministic, floor_us, default_us,"
             " variant, config, revision, is_default, verdict, reason, workspace,"
             " median_us, spread, error, error_bound"
             " FROM devices JOIN problems ON device = devices.id"
             " JOIN candidates ON problem = problems.id"
             " WHERE %s AND %s AND %s ORDER BY identity, key, math, deterministic, rank",
             query->device ? "identity = ?1" : "?1 IS NULL", query->key ? "key = ?2" : "?2 IS NULL",
             filters[query->candidates]);
    sqlite3_stmt *statement;
    VO_TRY(vo_sql_prepare(db, &statement, sql, "tt", query->device, query->key));

    visops_status status = VISOPS_OK;
    int code = SQLITE_DONE;
    while (status == VISOPS_OK && (code = sqlite3_step(statement)) == SQLITE_ROW) {
        const vo_db_row row = read_row(statement);
        status = visit(user, &row);
    }
    if (status == VISOPS_OK && code != SQLITE_DONE)
        status = vo_sql_fail(db);
    sqlite3_finalize(statement);
    return status;
}

static visops_status store_device(vo_db *db, const vo_db_device *device, int64_t *id) {
    VO_TRY(vo_sql_run(
        db, NULL, "INSERT OR IGNORE INTO devices VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)", "ttttiiii",
        device->identity, device->kind, device->model, device->architecture, device->units,
        device->cache_bytes[0], device->cache_bytes[1], device->cache_bytes[2]));
    return vo_sql_run(db, id, "SELECT id FROM devices WHERE identity = ?", "t", device->identity);
}

// cuBLASLt loads on first use, so a run may learn its version late.
static visops_status store_run(vo_db *db, const vo_db_run *run, int64_t *id) {
    return vo_sql_run(db, id,
                      "INSERT INTO runs VALUES (nullif(?, 0), strftime('%Y-%m-%dT%H:%M:%fZ'), ?,"
                      " nullif(?, 0), nullif(?, 0), ?)"
                      " ON CONFLICT DO UPDATE SET cublaslt_version ="
                      " coalesce(excluded.cublaslt_version, cublaslt_version) RETURNING id",
                      "itiit", run->id, run->library_version, run->driver_version,
                      run->cublaslt_version, run->method);
}

static visops_status store_problem(vo_db *db, int64_t device, int64_t run,
                                   const vo_db_problem *problem, const vo_db_candidate *candidates,
                                   int count) {
    double default_us = NAN;
    for (int i = 0; i < count; i++)
        if (candidates[i].is_default)
            default_us = candidates[i].median_us;

    int64_t id;
    VO_TRY(vo_sql_run(db, NULL,
                      "DELETE FROM problems"
                      " WHERE device = ? AND key = ? AND math = ? AND deterministic = ?",
                      "itti", device, problem->key, problem->math,
                      (int64_t)problem->deterministic));
    VO_TRY(vo_sql_run(
        db, &id, "INSERT INTO problems VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?) RETURNING id",
        "iittitrr", device, run, problem->key, problem->math, (int64_t)problem->deterministic,
        problem->label, problem->floor_us, default_us));
    for (int i = 0; i < count; i++) {
        const vo_db_candidate *c = &candidates[i];
        VO_TRY(vo_sql_run(db, NULL,
                          "INSERT INTO candidates VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                          "iititittirrrr", id, (int64_t)i + 1, c->variant, c->revision, c->config,
                          (int64_t)c->is_default, c->verdict, c->reason, c->workspace, c->median_us,
                          c->spread, c->error, c->error_bound));
    }
    return VISOPS_OK;
}

visops_status vo_db_store(vo_db *db, vo_db_run *run, const vo_db_problem *problem,
                          const vo_db_candidate *candidates, int count) {
    // A read transaction that turns into a write would ignore the busy timeout.
    VO_TRY(vo_sql_execute(db, "BEGIN IMMEDIATE"));
    int64_t device_id = 0, run_id = 0;
    visops_status status = store_device(db, &run->device, &device_id);
    if (status == VISOPS_OK)
        status = store_run(db, run, &run_id);
    if (status == VISOPS_OK)
        status = store_problem(db, device_id, run_id, problem, candidates, count);
    if (status == VISOPS_OK)
        status = vo_sql_execute(db, "COMMIT");
    if (status == VISOPS_OK)
        run->id = run_id;
    else
        sqlite3_exec(db, "ROLLBACK", NULL, NULL, NULL);
    return status;
}
