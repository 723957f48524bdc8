// Writing tunings.
#include "db/sql.h"

visops_status vo_db_begin(vo_db *db) {
    // A read transaction that turns into a write would ignore the busy timeout.
    return vo_sql_execute(db, "BEGIN IMMEDIATE");
}

visops_status vo_db_end(vo_db *db, visops_status status) {
    if (status == VISOPS_OK)
        status = vo_sql_execute(db, "COMMIT");
    if (status != VISOPS_OK) {
        sqlite3_exec(db->handle, "ROLLBACK", NULL, NULL, NULL);
        // After a failed write, SQLite leaves the undoing to the next read.
        sqlite3_exec(db->handle, "PRAGMA schema_version", NULL, NULL, NULL);
    }
    return status;
}

static visops_status put_device(vo_db *db, const vo_db_device *device, int64_t *id) {
    VO_TRY(vo_sql_run(
        db, NULL, "INSERT OR IGNORE INTO devices VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)", "ttttiiii",
        device->identity, device->kind, device->model, device->architecture, device->units,
        device->cache_bytes[0], device->cache_bytes[1], device->cache_bytes[2]));
    return vo_sql_run(db, id, "SELECT id FROM devices WHERE identity = ?", "t", device->identity);
}

// cuBLASLt loads on first use, so a run may learn its version late.
static visops_status put_run(vo_db *db, const vo_db_run *run) {
    return vo_sql_run(db, NULL,
                      "INSERT INTO runs VALUES (?, ?, ?, nullif(?, 0), nullif(?, 0), ?)"
                      " ON CONFLICT DO UPDATE SET"
                      " cublaslt_version = coalesce(excluded.cublaslt_version, cublaslt_version)",
                      "ittiit", run->id, run->started, run->library_version, run->driver_version,
                      run->cublaslt_version, run->method);
}

static visops_status put_problem(vo_db *db, int64_t device, int64_t run, const vo_db_problem *p,
                                 int64_t *id) {
    VO_TRY(vo_sql_run(db, NULL,
                      "DELETE FROM problems"
                      " WHERE device = ? AND key = ? AND math = ? AND deterministic = ?",
                      "itti", device, p->key, p->math, (int64_t)p->deterministic));
    VO_TRY(vo_sql_run(db, id,
                      "INSERT INTO problems VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
                      " RETURNING id",
                      "iittitirttr", device, run, p->key, p->math, (int64_t)p->deterministic,
                      p->label, p->lineup, p->floor_us, p->default_variant, p->default_config,
                      p->default_us));
    // The sqlite3 shell does not cascade, so a problem deleted there leaves its candidates.
    return vo_sql_run(db, NULL, "DELETE FROM candidates WHERE problem = ?", "i", *id);
}

static visops_status put_candidate(vo_db *db, int64_t problem, const vo_db_candidate *c) {
    return vo_sql_run(
        db, NULL, "INSERT INTO candidates VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        "iititttttiirrrri", problem, c->rank, c->variant, c->revision, c->config, c->verdict,
        c->reason, c->backend, c->math, (int64_t)c->deterministic, c->workspace, c->median_us,
        c->spread, c->error, c->error_bound, c->checksum);
}

visops_status vo_db_put(vo_db *db, const vo_db_tuning *tuning) {
    int64_t device, problem;
    VO_TRY(put_device(db, &tuning->device, &device));
    VO_TRY(put_run(db, &tuning->run));
    VO_TRY(put_problem(db, device, tuning->run.id, &tuning->problem, &problem));
    for (int i = 0; i < tuning->count; i++)
        VO_TRY(put_candidate(db, problem, &tuning->candidates[i]));
    return VISOPS_OK;
}
