#include "db/sql.h"

#include <stdarg.h>

visops_status vo_sql_fail(vo_db *db) {
    return vo_fail(VISOPS_DATABASE_ERROR, "%s: %s", sqlite3_db_filename(db, "main"),
                   sqlite3_errmsg(db));
}

visops_status vo_sql_execute(vo_db *db, const char *script) {
    return sqlite3_exec(db, script, NULL, NULL, NULL) == SQLITE_OK ? VISOPS_OK : vo_sql_fail(db);
}

static visops_status prepare(vo_db *db, sqlite3_stmt **statement, const char *sql,
                             const char *types, va_list values) {
    int code = sqlite3_prepare_v2(db, sql, -1, statement, NULL);
    for (int i = 0; code == SQLITE_OK && types[i]; i++) {
        if (types[i] == 't')
            code = sqlite3_bind_text(*statement, i + 1, va_arg(values, const char *), -1, NULL);
        else if (types[i] == 'i')
            code = sqlite3_bind_int64(*statement, i + 1, va_arg(values, int64_t));
        else
            code = sqlite3_bind_double(*statement, i + 1, va_arg(values, double));
    }
    if (code == SQLITE_OK)
        return VISOPS_OK;
    const visops_status status = vo_sql_fail(db);
    sqlite3_finalize(*statement);
    return status;
}

visops_status vo_sql_prepare(vo_db *db, sqlite3_stmt **statement, const char *sql,
                             const char *types, ...) {
    va_list values;
    va_start(values, types);
    const visops_status status = prepare(db, statement, sql, types, values);
    va_end(values);
    return status;
}

visops_status vo_sql_run(vo_db *db, int64_t *result, const char *sql, const char *types, ...) {
    sqlite3_stmt *statement;
    va_list values;
    va_start(values, types);
    visops_status status = prepare(db, &statement, sql, types, values);
    va_end(values);
    if (status != VISOPS_OK)
        return status;

    int code = sqlite3_step(statement);
    if (result)
        *result = code == SQLITE_ROW ? sqlite3_column_int64(statement, 0) : 0;
    while (code == SQLITE_ROW)
        code = sqlite3_step(statement);
    if (code != SQLITE_DONE)
        status = vo_sql_fail(db);
    sqlite3_finalize(statement);
    return status;
}
