#include "db/sql.h"

#include "core/sizes.h"

#include <stdarg.h>
#include <string.h>

visops_status vo_sql_fail(vo_db *db) {
    const int code = sqlite3_errcode(db->handle), cause = sqlite3_system_errno(db->handle);
    if (code == SQLITE_NOMEM)
        return vo_fail(VISOPS_OUT_OF_MEMORY, "%s: out of host memory", db->name);
    if ((code == SQLITE_IOERR || code == SQLITE_CANTOPEN) && cause)
        return vo_db_refuse(db->name, strerror(cause));
    return vo_db_refuse(db->name, sqlite3_errmsg(db->handle));
}

visops_status vo_sql_execute(vo_db *db, const char *script) {
    return sqlite3_exec(db->handle, script, NULL, NULL, NULL) == SQLITE_OK ? VISOPS_OK
                                                                           : vo_sql_fail(db);
}

static int bind(sqlite3_stmt *statement, const char *types, va_list values) {
    int code = SQLITE_OK;
    for (int i = 0; code == SQLITE_OK && types[i]; i++) {
        if (types[i] == 't')
            code = sqlite3_bind_text(statement, i + 1, va_arg(values, const char *), -1, NULL);
        else if (types[i] == 'i')
            code = sqlite3_bind_int64(statement, i + 1, va_arg(values, int64_t));
        else
            code = sqlite3_bind_double(statement, i + 1, va_arg(values, double));
    }
    return code;
}

visops_status vo_sql_prepare(vo_db *db, sqlite3_stmt **statement, const char *sql,
                             const char *types, ...) {
    if (sqlite3_prepare_v2(db->handle, sql, -1, statement, NULL) != SQLITE_OK)
        return vo_sql_fail(db);
    va_list values;
    va_start(values, types);
    const int code = bind(*statement, types, values);
    va_end(values);
    return code == SQLITE_OK ? VISOPS_OK : vo_sql_fail(db);
}

// The last slot serves all statements that find no other.
static visops_status recall(vo_db *db, const char *sql, sqlite3_stmt **statement) {
    int slot = 0;
    while (slot < VO_COUNT(db->prepared) - 1 && db->prepared[slot].sql &&
           db->prepared[slot].sql != sql)
        slot++;
    if (db->prepared[slot].sql != sql) {
        sqlite3_finalize(db->prepared[slot].statement);
        db->prepared[slot].sql = NULL;
        VO_TRY(vo_sql_prepare(db, &db->prepared[slot].statement, sql, ""));
        db->prepared[slot].sql = sql;
    }
    *statement = db->prepared[slot].statement;
    return VISOPS_OK;
}

visops_status vo_sql_run(vo_db *db, int64_t *result, const char *sql, const char *types, ...) {
    sqlite3_stmt *statement;
    VO_TRY(recall(db, sql, &statement));
    va_list values;
    va_start(values, types);
    int code = bind(statement, types, values);
    va_end(values);

    if (code == SQLITE_OK)
        code = sqlite3_step(statement);
    if (result)
        *result = code == SQLITE_ROW ? sqlite3_column_int64(statement, 0) : 0;
    while (code == SQLITE_ROW)
        code = sqlite3_step(statement);
    const visops_status status = code == SQLITE_DONE ? VISOPS_OK : vo_sql_fail(db);
    sqlite3_reset(statement);
    sqlite3_clear_bindings(statement);
    return status;
}
