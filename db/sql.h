// Running statements, for the files of this folder.
#pragma once

#include "db/db.h"

#include <sqlite3.h>

// Fails with the file's name and SQLite's message.
visops_status vo_sql_fail(vo_db *db);
visops_status vo_sql_execute(vo_db *db, const char *script);

// `types` has a letter for each parameter: t for a string or NULL, i for int64_t, r for double.
// Strings must outlive the statement.
visops_status vo_sql_prepare(vo_db *db, sqlite3_stmt **statement, const char *sql,
                             const char *types, ...);
// Runs one statement to its end. `result`, unless NULL, gets the first column of its first row.
visops_status vo_sql_run(vo_db *db, int64_t *result, const char *sql, const char *types, ...);
