// The schema, and creating, opening and vetting files.
#include "db/sql.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

enum { APPLICATION_ID = 0x764f7073 /* "vOps" */, FORMAT_VERSION = 1, BUSY_MILLISECONDS = 60000 };

static const char schema[] =
    "CREATE TABLE devices (\n"
    "  id INTEGER PRIMARY KEY, identity TEXT NOT NULL UNIQUE,\n"
    "  kind TEXT NOT NULL, model TEXT NOT NULL, architecture TEXT NOT NULL,\n"
    "  units INTEGER NOT NULL,\n"
    "  l1_bytes INTEGER NOT NULL, l2_bytes INTEGER NOT NULL, l3_bytes INTEGER NOT NULL\n"
    ") STRICT;\n"
    "CREATE TABLE runs (\n"
    "  id INTEGER PRIMARY KEY, started TEXT NOT NULL, library_version TEXT NOT NULL,\n"
    "  driver_version INTEGER, cublaslt_version INTEGER, method TEXT NOT NULL\n"
    ") STRICT;\n"
    "CREATE TABLE problems (\n"
    "  id INTEGER PRIMARY KEY,\n"
    "  device INTEGER NOT NULL REFERENCES devices, run INTEGER NOT NULL REFERENCES runs,\n"
    "  key TEXT NOT NULL, math TEXT NOT NULL, deterministic INTEGER NOT NULL,\n"
    "  label TEXT NOT NULL, floor_us REAL, default_us REAL,\n"
    "  UNIQUE (device, key, math, deterministic)\n"
    ") STRICT;\n"
    "CREATE TABLE candidates (\n"
    "  problem INTEGER NOT NULL REFERENCES problems ON DELETE CASCADE, rank INTEGER NOT NULL,\n"
    "  variant TEXT NOT NULL, revision INTEGER NOT NULL, config TEXT NOT NULL,\n"
    "  is_default INTEGER NOT NULL, verdict TEXT NOT NULL, reason TEXT NOT NULL,\n"
    "  workspace INTEGER NOT NULL, median_us REAL, spread REAL, error REAL, error_bound REAL,\n"
    "  PRIMARY KEY (problem, rank)\n"
    ") STRICT, WITHOUT ROWID;\n"
    "CREATE VIEW winners AS\n"
    "  SELECT identity AS device, label, key, math, deterministic, variant, revision, config,\n"
    "    median_us, default_us / median_us AS gain, median_us / floor_us AS floors\n"
    "  FROM devices JOIN problems ON device = devices.id\n"
    "    JOIN candidates ON problem = problems.id\n"
    "  WHERE rank = 1 AND verdict = 'passed';\n";

static visops_status refuse(const char *path, const char *reason) {
    return vo_fail(VISOPS_DATABASE_ERROR, "%s: %s", path, reason);
}

void vo_db_close(vo_db *db) {
    sqlite3_close(db);
}

// Leaves a handle to close even when it fails.
static visops_status connect(const char *path, int flags, vo_db **db) {
    // With a folder in front, SQLite takes no name for a URI or for ":memory:".
    char plain[PATH_MAX + 2];
    snprintf(plain, sizeof plain, "%s%s", path[0] == '/' ? "" : "./", path);
    if (sqlite3_open_v2(plain, db, flags, NULL) != SQLITE_OK)
        return refuse(path, sqlite3_system_errno(*db) ? strerror(sqlite3_system_errno(*db))
                                                      : sqlite3_errmsg(*db));
    sqlite3_db_config(*db, SQLITE_DBCONFIG_DEFENSIVE, 1, NULL);
    sqlite3_db_config(*db, SQLITE_DBCONFIG_TRUSTED_SCHEMA, 0, NULL);
    sqlite3_db_config(*db, SQLITE_DBCONFIG_ENABLE_TRIGGER, 0, NULL);
    sqlite3_db_config(*db, SQLITE_DBCONFIG_ENABLE_VIEW, 0, NULL);
    sqlite3_db_config(*db, SQLITE_DBCONFIG_ENABLE_FKEY, 1, NULL);
    sqlite3_busy_timeout(*db, BUSY_MILLISECONDS);
    return vo_sql_execute(*db, "PRAGMA cell_size_check = ON");
}

// SQLite itself takes an empty file for a database, and reads zeros past the end of a short one.
static visops_status vet_contents(vo_db *db, const char *path) {
    int64_t application, version, bytes, sound;
    VO_TRY(vo_sql_run(db, &application, "PRAGMA application_id", ""));
    VO_TRY(vo_sql_run(db, &version, "PRAGMA user_version", ""));
    VO_TRY(vo_sql_run(
        db, &bytes, "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size", ""));
    struct stat file;
    if (stat(path, &file))
        return refuse(path, strerror(errno));
    if (file.st_size == 0)
        return refuse(path, "the file is empty, not a visops database");
    if (application != APPLICATION_ID || version < 1)
        return refuse(path, "not a visops database");
    if (version > FORMAT_VERSION)
        return vo_fail(VISOPS_DATABASE_ERROR,
                       "%s: format %" PRId64 " is from a later visops; this one reads format %d",
                       path, version, FORMAT_VERSION);
    if (file.st_size < bytes)
        return refuse(path, "the database is truncated");
    // quick_check would miss an index that has lost rows.
    VO_TRY(
        vo_sql_run(db, &sound, "SELECT integrity_check = 'ok' FROM pragma_integrity_check(1)", ""));
    if (!sound)
        return refuse(path, "the database is damaged");
    return vo_sql_execute(db, "SELECT 1 FROM devices, runs, problems, candidates LIMIT 0");
}

static visops_status vet(vo_db *db, const char *path) {
    // One read transaction, so that no writer changes the file between the checks.
    VO_TRY(vo_sql_execute(db, "BEGIN"));
    VO_TRY(vet_contents(db, path));
    return vo_sql_execute(db, "COMMIT");
}

// A commit also writes a journal beside the file. Better to hear of that before tuning than after.
static visops_status vet_write_access(vo_db *db, const char *path) {
    if (sqlite3_db_readonly(db, "main"))
        return refuse(path, "the file is read-only");
    char resolved[PATH_MAX];
    snprintf(resolved, sizeof resolved, "%s", sqlite3_db_filename(db, "main"));
    if (faccessat(AT_FDCWD, dirname(resolved), W_OK, AT_EACCESS))
        return refuse(path, "its folder is read-only");
    return VISOPS_OK;
}

// `half_committed` tells that a writer died in a commit, which only write access can undo.
static visops_status open_existing(const char *path, int flags, vo_db **db, bool *half_committed) {
    *db = NULL;
    *half_committed = false;
    struct stat file;
    if (stat(path, &file))
        return refuse(path, strerror(errno));
    if (!S_ISREG(file.st_mode))
        return refuse(path, "not a regular file");
    visops_status status = connect(path, flags, db);
    if (status == VISOPS_OK)
        status = vet(*db, path);
    if (status == VISOPS_OK && flags == SQLITE_OPEN_READWRITE)
        status = vet_write_access(*db, path);
    if (status != VISOPS_OK) {
        *half_committed = sqlite3_extended_errcode(*db) == SQLITE_READONLY_ROLLBACK;
        vo_db_close(*db);
        *db = NULL;
    }
    return status;
}

static visops_status write_schema(vo_db *db) {
    char header[128];
    snprintf(header, sizeof header, "BEGIN; PRAGMA application_id = %d; PRAGMA user_version = %d",
             APPLICATION_ID, FORMAT_VERSION);
    VO_TRY(vo_sql_execute(db, header));
    VO_TRY(vo_sql_execute(db, schema));
    return vo_sql_execute(db, "COMMIT");
}

// The file appears whole or not at all, and of several creators the first one wins.
static visops_status create(const char *path) {
    char draft[PATH_MAX + 32];
    uint64_t unique;
    if (getentropy(&unique, sizeof unique))
        return refuse(path, strerror(errno));
    snprintf(draft, sizeof draft, "%s.%016" PRIx64, path, unique);
    const int descriptor = open(draft, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0666);
    if (descriptor < 0)
        return refuse(path, strerror(errno));
    close(descriptor);

    vo_db *db;
    visops_status status = connect(draft, SQLITE_OPEN_READWRITE, &db);
    if (status == VISOPS_OK)
        status = write_schema(db);
    vo_db_close(db);
    // Some file systems lack hard links, and others this kind of renaming.
    if (status == VISOPS_OK && link(draft, path) && errno != EEXIST &&
        renameat2(AT_FDCWD, draft, AT_FDCWD, path, RENAME_NOREPLACE) && errno != EEXIST)
        status = refuse(path, strerror(errno));
    unlink(draft);
    return status;
}

visops_status vo_db_open(const char *path, vo_db **db) {
    bool half_committed;
    const visops_status status = open_existing(path, SQLITE_OPEN_READONLY, db, &half_committed);
    if (!half_committed)
        return status;
    if (open_existing(path, SQLITE_OPEN_READWRITE, db, &half_committed) == VISOPS_OK)
        return VISOPS_OK;
    return refuse(path, "a tuner was stopped in a commit; to undo that, run `visops-tune list` on "
                        "it with write access to the file and its folder");
}

visops_status vo_db_open_for_writing(const char *path, vo_db **db) {
    *db = NULL;
    if (*path && access(path, F_OK) && errno == ENOENT)
        VO_TRY(create(path));
    return open_existing(path, SQLITE_OPEN_READWRITE, db, &(bool){false});
}
