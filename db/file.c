// Opening, creating and publishing databases.
#include "db/sql.h"

#include "core/files.h"
#include "core/sizes.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { BUSY_MILLISECONDS = 60000, MAX_VALUE_BYTES = 1 << 20 };

void vo_db_close(vo_db *db) {
    if (!db)
        return;
    for (int i = 0; i < VO_COUNT(db->prepared); i++)
        sqlite3_finalize(db->prepared[i].statement);
    sqlite3_close(db->handle);
    free(db);
}

static visops_status close_on_failure(visops_status status, vo_db **db) {
    if (status != VISOPS_OK) {
        vo_db_close(*db);
        *db = NULL;
    }
    return status;
}

// Like the next few, it may leave a handle to close when it fails.
static visops_status connect(const char *name, int flags, vo_db **db) {
    if (!(*db = calloc(1, sizeof **db)))
        return vo_out_of_memory();
    snprintf((*db)->name, sizeof(*db)->name, "%s", name);
    // With a folder in front, SQLite takes no name for a URI or for ":memory:".
    char plain[PATH_MAX + 2];
    snprintf(plain, sizeof plain, "%s%s", name[0] == '/' ? "" : "./", name);
    if (sqlite3_open_v2(flags & SQLITE_OPEN_MEMORY ? ":memory:" : plain, &(*db)->handle,
                        flags | SQLITE_OPEN_NOMUTEX, NULL) != SQLITE_OK)
        return vo_sql_fail(*db);
    sqlite3 *handle = (*db)->handle;
    sqlite3_db_config(handle, SQLITE_DBCONFIG_DEFENSIVE, 1, NULL);
    sqlite3_db_config(handle, SQLITE_DBCONFIG_TRUSTED_SCHEMA, 0, NULL);
    sqlite3_db_config(handle, SQLITE_DBCONFIG_ENABLE_TRIGGER, 0, NULL);
    sqlite3_db_config(handle, SQLITE_DBCONFIG_ENABLE_VIEW, 0, NULL);
    sqlite3_db_config(handle, SQLITE_DBCONFIG_ENABLE_FKEY, 1, NULL);
    sqlite3_limit(handle, SQLITE_LIMIT_LENGTH, MAX_VALUE_BYTES);
    sqlite3_busy_timeout(handle, BUSY_MILLISECONDS);
    return vo_sql_execute(*db, "PRAGMA cell_size_check = ON");
}

static visops_status connect_in_memory(const char *name, vo_db **db) {
    return connect(name, SQLITE_OPEN_READWRITE | SQLITE_OPEN_MEMORY, db);
}

// It looks at the open file, as an export may have replaced the one at the path by now.
static visops_status vet(vo_db *db) {
    sqlite3_file *file;
    unsigned char header[VO_DB_HEADER_BYTES];
    sqlite3_int64 bytes = 0;
    if (sqlite3_file_control(db->handle, "main", SQLITE_FCNTL_FILE_POINTER, &file) != SQLITE_OK)
        return vo_sql_fail(db);
    if (file->pMethods->xRead(file, header, sizeof header, 0) == SQLITE_OK)
        VO_TRY(vo_schema_vet_header(db, header));
    // One read transaction, so that no writer changes the file between the checks.
    VO_TRY(vo_sql_execute(db, "BEGIN; PRAGMA schema_version"));
    file->pMethods->xFileSize(file, &bytes);
    VO_TRY(vo_schema_vet(db, bytes));
    return vo_sql_execute(db, "COMMIT");
}

// A commit also writes a journal beside the file. Better to hear of that before tuning than after.
static visops_status vet_write_access(vo_db *db) {
    if (sqlite3_db_readonly(db->handle, "main"))
        return vo_db_refuse(db->name, "the file is read-only");
    char resolved[PATH_MAX];
    snprintf(resolved, sizeof resolved, "%s", sqlite3_db_filename(db->handle, "main"));
    if (faccessat(AT_FDCWD, dirname(resolved), W_OK, AT_EACCESS))
        return vo_db_refuse(db->name, "its folder is read-only");
    return VISOPS_OK;
}

static visops_status connect_to_file(const char *path, int flags, vo_db **db) {
    *db = NULL;
    struct stat file;
    if (stat(path, &file))
        return vo_db_refuse(path, strerror(errno));
    if (!S_ISREG(file.st_mode))
        return vo_db_refuse(path, "not a regular file");
    VO_TRY(connect(path, flags, db));
    VO_TRY(vet(*db));
    return flags == SQLITE_OPEN_READWRITE ? vet_write_access(*db) : VISOPS_OK;
}

static bool awaits_rollback(const vo_db *db) {
    return db && sqlite3_extended_errcode(db->handle) == SQLITE_READONLY_ROLLBACK;
}

visops_status vo_db_open(const char *path, vo_db **db) {
    visops_status status = connect_to_file(path, SQLITE_OPEN_READONLY, db);
    if (status != VISOPS_OK && awaits_rollback(*db)) {
        vo_db_close(*db);
        if ((status = connect_to_file(path, SQLITE_OPEN_READWRITE, db)) != VISOPS_OK)
            status = vo_db_refuse(path, "a tuner was stopped in a commit; to undo that, run "
                                        "`visops-tune list` on it with write access to the file "
                                        "and its folder");
    }
    return close_on_failure(status, db);
}

static visops_status copy_to_memory(vo_db *source, vo_db **copy) {
    VO_TRY(connect_in_memory(source->name, copy));
    sqlite3_backup *backup = sqlite3_backup_init((*copy)->handle, "main", source->handle, "main");
    if (!backup)
        return vo_sql_fail(*copy);
    const int code = sqlite3_backup_step(backup, -1);
    sqlite3_backup_finish(backup);
    return code == SQLITE_DONE ? VISOPS_OK : vo_db_refuse(source->name, sqlite3_errstr(code));
}

visops_status vo_db_open_snapshot(const char *path, vo_db **db) {
    vo_db *source;
    *db = NULL;
    VO_TRY(vo_db_open(path, &source));
    const visops_status status = copy_to_memory(source, db);
    vo_db_close(source);
    return close_on_failure(status, db);
}

static visops_status connect_to_bytes(const char *name, const void *bytes, int64_t size,
                                      vo_db **db) {
    VO_TRY(connect_in_memory(name, db));
    if (size >= VO_DB_HEADER_BYTES)
        VO_TRY(vo_schema_vet_header(*db, bytes));
    if (size && sqlite3_deserialize((*db)->handle, "main", (unsigned char *)bytes, size, size,
                                    SQLITE_DESERIALIZE_READONLY) != SQLITE_OK)
        return vo_sql_fail(*db);
    return vo_schema_vet(*db, size);
}

visops_status vo_db_open_bytes(const char *name, const void *bytes, size_t size, vo_db **db) {
    return close_on_failure(connect_to_bytes(name, bytes, (int64_t)size, db), db);
}

static bool is_absent(const char *path) {
    return *path && access(path, F_OK) && errno == ENOENT;
}

static visops_status connect_to_draft(const char *path, vo_db **db) {
    // SQLite would play a deleted database's journal into a new file of that name.
    char journal[PATH_MAX + 16];
    snprintf(journal, sizeof journal, "%s-journal", path);
    *db = NULL;
    if (!access(journal, F_OK) && is_absent(path))
        return vo_db_refuse(journal, "its database is gone; delete it too");
    VO_TRY(connect_in_memory(path, db));
    return vo_schema_create(*db);
}

static visops_status write_out(vo_db *draft, bool replace) {
    sqlite3_int64 size;
    unsigned char *bytes = sqlite3_serialize(draft->handle, "main", &size, 0);
    if (!bytes)
        return vo_out_of_memory();
    const visops_status status = vo_publish_file(draft->name, bytes, (size_t)size, replace)
                                     ? VISOPS_OK
                                     : vo_db_refuse(draft->name, strerror(errno));
    sqlite3_free(bytes);
    return status;
}

static visops_status vet_replaced(const char *path, vo_db_visitor may_replace, void *user) {
    vo_db *old;
    VO_TRY(vo_db_open(path, &old));
    const visops_status status =
        may_replace ? vo_db_visit(old, &(vo_db_query){0}, may_replace, user) : VISOPS_OK;
    vo_db_close(old);
    return status;
}

visops_status vo_db_open_draft(const char *path, vo_db_visitor may_replace, void *user,
                               vo_db **db) {
    *db = NULL;
    if (!is_absent(path))
        VO_TRY(vet_replaced(path, may_replace, user));
    return close_on_failure(connect_to_draft(path, db), db);
}

visops_status vo_db_publish(vo_db *draft) {
    return write_out(draft, true);
}

// Of several creators, the first one wins.
static visops_status create(const char *path) {
    vo_db *draft;
    visops_status status = connect_to_draft(path, &draft);
    if (status == VISOPS_OK)
        status = write_out(draft, false);
    vo_db_close(draft);
    return status;
}

visops_status vo_db_open_for_writing(const char *path, vo_db **db) {
    *db = NULL;
    if (is_absent(path))
        VO_TRY(create(path));
    return close_on_failure(connect_to_file(path, SQLITE_OPEN_READWRITE, db), db);
}
