// Any values in a sound database, which changed bytes seldom give. Each line of the input is a byte
// that picks a column, one that picks rows, and their new value.
#include "tests/fuzz/fuzz.h"

#include <sqlite3.h>
#include <string.h>

#define DEVICE(column) "UPDATE devices SET " #column " = ?1 WHERE id % 2 = ?2 % 2"
#define PROBLEM(column) "UPDATE problems SET " #column " = ?1 WHERE id % 16 = ?2 % 16"
#define ROW(column)                                                                                \
    "UPDATE candidates SET " #column " = ?1 WHERE problem % 16 = ?2 % 16 AND rank <= 1 + ?2 / 64"

static const char *const changes[] = {PROBLEM(key),
                                      PROBLEM(math),
                                      PROBLEM(deterministic),
                                      PROBLEM(label),
                                      PROBLEM(default_us),
                                      PROBLEM(default_variant),
                                      PROBLEM(default_config),
                                      PROBLEM(device),
                                      PROBLEM(run),
                                      ROW(variant),
                                      ROW(config),
                                      ROW(revision),
                                      ROW(median_us),
                                      ROW(verdict),
                                      ROW(rank),
                                      ROW(problem),
                                      DEVICE(identity),
                                      DEVICE(architecture),
                                      DEVICE(units)};

static sqlite3 *copy_golden_file(void) {
    static unsigned char *bytes;
    static sqlite3_int64 size;
    sqlite3 *db;
    if (!bytes) {
        sqlite3_open_v2("tests/golden/format1.db", &db, SQLITE_OPEN_READONLY, NULL);
        REQUIRE((bytes = sqlite3_serialize(db, "main", &size, 0)));
        sqlite3_close(db);
    }
    sqlite3_open(":memory:", &db);
    void *copy = memcpy(sqlite3_malloc64((size_t)size), bytes, (size_t)size);
    REQUIRE(sqlite3_deserialize(db, "main", copy, size, size,
                                SQLITE_DESERIALIZE_FREEONCLOSE | SQLITE_DESERIALIZE_RESIZEABLE) ==
            SQLITE_OK);
    return db;
}

// A value that the column's type refuses changes nothing.
static void change(sqlite3 *db, const uint8_t *line, size_t length) {
    sqlite3_stmt *statement;
    REQUIRE(sqlite3_prepare_v2(db, changes[line[0] % VO_COUNT(changes)], -1, &statement, NULL) ==
            SQLITE_OK);
    if (length > 2)
        sqlite3_bind_text(statement, 1, (const char *)line + 2, (int)length - 2, NULL);
    sqlite3_bind_int(statement, 2, line[1]);
    sqlite3_step(statement);
    sqlite3_finalize(statement);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    sqlite3 *db = copy_golden_file();
    for (size_t at = 0, length; at < size; at += length + 1) {
        const uint8_t *end = memchr(data + at, '\n', size - at);
        length = end ? (size_t)(end - data) - at : size - at;
        if (length >= 2)
            change(db, data + at, length);
    }
    sqlite3_int64 bytes;
    const void *file = sqlite3_serialize(db, "main", &bytes, SQLITE_SERIALIZE_NOCOPY);
    REQUIRE(file);
    exercise_database(file, (size_t)bytes);
    sqlite3_close(db);
    return 0;
}
