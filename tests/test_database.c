// Database files: their format, bad ones, read-only ones, and several writers.
#include "tests/fake.h"

#include <glob.h>
#include <math.h>
#include <signal.h>
#include <sqlite3.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

enum { NOBODY = 65534, CANNOT_DROP_ROOT = 77 };

static int set_up(void **state) {
    FAKE_VARIANTS({.name = "slow", .us = 20}, {.name = "fast", .us = 10});
    return use_new_database(state);
}

static visops_status count_row(void *count, const vo_db_row *row) {
    (void)row;
    ++*(int *)count;
    return VISOPS_OK;
}

static visops_status count_winners(const char *path, int *count) {
    vo_db *db;
    *count = 0;
    VO_TRY(vo_db_open(path, &db));
    const visops_status status =
        vo_db_visit(db, &(vo_db_query){.candidates = VO_DB_WINNERS}, count_row, count);
    vo_db_close(db);
    return status;
}

static void assert_winners(const char *path, int expected) {
    int count;
    assert_ok(count_winners(path, &count));
    assert_int_equal(count, expected);
}

static size_t count_files_starting_with(const char *path) {
    glob_t found;
    glob(format("%s*", path), 0, NULL, &found);
    const size_t count = found.gl_pathc;
    globfree(&found);
    return count;
}

static void the_file_reads_well_in_the_shell(void **state) {
    (void)state;
    vo_line line = fake_line(1000);
    memcpy(line.label, "it's", sizeof "it's");
    tune_into(test_database_path, &line);
    static const char *const answers[][2] = {
        {"PRAGMA application_id", "1984917619"},
        {"PRAGMA user_version", "1"},
        {"PRAGMA journal_mode", "delete"},
        {"SELECT group_concat(name) FROM (SELECT name FROM pragma_table_list WHERE strict ORDER BY "
         "1)",
         "candidates,devices,problems,runs"},
        {"SELECT identity FROM devices", "Fake, portable, 1 threads, L1 16 KiB, L2 32 KiB"},
        {"SELECT library_version FROM runs", VISOPS_VERSION},
        {"SELECT count(*) FROM candidates WHERE error > 0 AND error < error_bound", "2"},
        {"SELECT printf('%s|%s|%s|%.1f|%.1f', label, key, variant, median_us, gain) FROM winners",
         "it's|fake dtype=f32 count=1000|fast|10.0|2.0"},
    };
    for (int i = 0; i < VO_COUNT(answers); i++)
        assert_string_equal(ask_sql(test_database_path, answers[i][0]), answers[i][1]);
    assert_int_equal(count_files_starting_with(test_database_path), 1);
}

// Reader, writer and context must all refuse the file, and leave it as it is.
static void assert_file_refused(const char *words) {
    size_t size, size_after;
    char *before = read_file(test_database_path, &size);
    visops_context_options options = test_options;
    options.databases = (const char *[]){test_database_path};
    options.database_count = 1;
    visops_context *context;
    vo_db *db;
    assert_status(vo_db_open(test_database_path, &db), VISOPS_DATABASE_ERROR, words);
    assert_status(vo_db_open_for_writing(test_database_path, &db), VISOPS_DATABASE_ERROR, words);
    assert_status(visops_context_create(&options, &context), VISOPS_DATABASE_ERROR, words);
    assert_contains(visops_last_error(), strrchr(test_database_path, '/'));

    char *after = read_file(test_database_path, &size_after);
    assert_int_equal(size_after, size);
    assert_memory_equal(after, before, size + 1);
    assert_int_equal(count_files_starting_with(test_database_path), 1);
    free(before);
    free(after);
}

static void a_foreign_file_is_refused_and_kept(void **state) {
    (void)state;
    write_file(test_database_path, "", 0);
    assert_file_refused("the file is empty");
    run_sql(test_database_path, "CREATE TABLE candidates (name)");
    assert_file_refused("not a visops database");
    write_file(test_database_path, format("%200s", "linear dtype=f32"), 200);
    assert_file_refused("not a database");
}

static void a_damaged_or_later_file_is_refused_and_kept(void **state) {
    (void)state;
    const vo_line line = fake_line(8);
    tune_into(test_database_path, &line);
    size_t size;
    char *sound = read_file(test_database_path, &size);
    run_sql(test_database_path, "PRAGMA user_version = 2");
    assert_file_refused("format 2 is from a later visops");
    write_file(test_database_path, sound, size);
    run_sql(test_database_path, "DROP TABLE runs");
    assert_file_refused("no such table: runs");
    write_file(test_database_path, sound, size - 1);
    assert_file_refused("truncated");
    write_file(test_database_path, sound, size / 2);
    assert_file_refused("malformed");
    memset(sound + size - 4096, 0xee, 4096);
    write_file(test_database_path, sound, size);
    assert_file_refused("damaged");
    free(sound);
}

static void any_changed_byte_gives_an_error_or_a_sound_plan(void **state) {
    (void)state;
    const vo_line line = fake_line(8);
    tune_into(test_database_path, &line);
    size_t size;
    char *bytes = read_file(test_database_path, &size);
    vo_random random = {1};
    int refused = 0, loaded = 0;
    for (size_t at = 0; at < size; at++) {
        if (!bytes[at] || vo_random_below(&random, 3))
            continue;
        const char sound = bytes[at];
        bytes[at] = (char)(sound ^ 1 << vo_random_below(&random, 8));
        write_file(test_database_path, bytes, size);
        bytes[at] = sound;
        int count;
        const visops_status status = count_winners(test_database_path, &count);
        if (status != VISOPS_OK) {
            assert_status(status, VISOPS_DATABASE_ERROR, strrchr(test_database_path, '/'));
            refused++;
            continue;
        }
        const char *choice = fake_choice(test_database_path, &line);
        assert_true(strstr(choice, "slow") || strstr(choice, "fast"));
        loaded++;
    }
    assert_true(refused > 20 && loaded > 20);
    free(bytes);
}

static void a_path_that_is_no_file_is_refused(void **state) {
    (void)state;
    vo_db *db;
    assert_status(vo_db_open(test_database_path, &db), VISOPS_DATABASE_ERROR, "No such file");
    assert_int_equal(count_files_starting_with(test_database_path), 0);
    assert_status(vo_db_open_for_writing("", &db), VISOPS_DATABASE_ERROR, "No such file");
    assert_status(vo_db_open_for_writing(scratch_path("absent/a.db"), &db), VISOPS_DATABASE_ERROR,
                  "absent/a.db: No such file");
    assert_status(vo_db_open_for_writing(scratch_path(""), &db), VISOPS_DATABASE_ERROR,
                  "not a regular file");
    assert_int_equal(mkfifo(test_database_path, 0600), 0);
    assert_status(vo_db_open(test_database_path, &db), VISOPS_DATABASE_ERROR, "not a regular file");
}

static void every_name_is_a_plain_file(void **state) {
    (void)state;
    static const char *const names[] = {":memory:", "file:a.db?mode=memory", "a#b %41.db"};
    const vo_line line = fake_line(8);
    char *folder = getcwd(NULL, 0);
    assert_int_equal(chdir(scratch_path("")), 0);
    for (int i = 0; i < VO_COUNT(names); i++) {
        tune_into(names[i], &line);
        assert_winners(scratch_path(names[i]), 1);
    }
    assert_int_equal(chdir(folder), 0);
    free(folder);
}

static int die(const char *path) {
    (void)path;
    return raise(SIGKILL);
}

// Tunes `count` problems in a new process. One that dies does so in its last commit, with the
// database written and the journal not yet deleted.
static pid_t start_tuner(const char *path, int first, int count, bool dies) {
    const pid_t child = fork();
    if (child)
        return child;
    vo_tuner tuner;
    visops_status status = vo_tuner_open(&fake_worker, path, &tuner);
    for (int i = 0; i < count && status == VISOPS_OK; i++) {
        const vo_line line = fake_line(first + i);
        sqlite3_vfs *files = sqlite3_vfs_find(NULL);
        if (dies && i == count - 1)
            files->xSetSystemCall(files, "unlink", (sqlite3_syscall_ptr)die);
        status = vo_tune(&tuner, &line, false, &(bool){false});
    }
    if (status != VISOPS_OK)
        print_error("%s\n", visops_last_error());
    _exit(status);
}

// In the current folder, which gives no write access. The exit status is the step that failed.
static int read_but_fail_to_write(void) {
    if (geteuid() == 0 && setuid(NOBODY))
        return CANNOT_DROP_ROOT;
    int count;
    vo_db *db;
    if (count_winners("locked.db", &count) != VISOPS_OK || count != 1)
        return 1;
    if (vo_db_open_for_writing("locked.db", &db) != VISOPS_DATABASE_ERROR ||
        !strstr(visops_last_error(), "the file is read-only"))
        return 2;
    if (vo_db_open_for_writing("writable.db", &db) != VISOPS_DATABASE_ERROR ||
        !strstr(visops_last_error(), "its folder is read-only"))
        return 3;
    if (vo_db_open("killed.db", &db) != VISOPS_DATABASE_ERROR ||
        !strstr(visops_last_error(), "a tuner was stopped in a commit"))
        return 4;
    return 0;
}

static void reading_needs_no_write_access(void **state) {
    (void)state;
    const vo_line line = fake_line(8);
    // SQLite opens files by their whole path.
    assert_int_equal(chmod(scratch_path(""), 0711) | mkdir(scratch_path("shipped"), 0755), 0);
    tune_into(scratch_path("shipped/locked.db"), &line);
    tune_into(scratch_path("shipped/writable.db"), &line);
    assert_int_equal(await_child(start_tuner(scratch_path("shipped/killed.db"), 1, 1, true)),
                     -SIGKILL);
    assert_int_equal(chmod(scratch_path("shipped/locked.db"), 0444) |
                         chmod(scratch_path("shipped/killed.db"), 0444) |
                         chmod(scratch_path("shipped/writable.db"), 0666) |
                         chmod(scratch_path("shipped"), 0555),
                     0);
    const pid_t child = fork();
    if (child == 0)
        _exit(chdir(scratch_path("shipped")) ? EXIT_FAILURE : read_but_fail_to_write());
    const int status = await_child(child);
    assert_int_equal(chmod(scratch_path("shipped"), 0755) | chmod(scratch_path(""), 0700), 0);
    if (status == CANNOT_DROP_ROOT)
        skip();
    assert_int_equal(status, 0);
    assert_int_equal(count_files_starting_with(scratch_path("shipped/")), 4); // with a journal
}

static void four_tuners_lose_no_update_though_one_is_killed(void **state) {
    (void)state;
    enum { TUNERS = 4, PROBLEMS = 8 };
    pid_t tuners[TUNERS];
    for (int i = 0; i < TUNERS; i++)
        tuners[i] = start_tuner(test_database_path, 100 * (i + 1), i ? PROBLEMS : 1, i == 0);
    for (int i = 0; i < TUNERS; i++)
        assert_int_equal(await_child(tuners[i]), i ? 0 : -SIGKILL);
    assert_winners(test_database_path, (TUNERS - 1) * PROBLEMS);
    assert_string_equal(ask_sql(test_database_path, "PRAGMA integrity_check"), "ok");
    assert_string_equal(ask_sql(test_database_path, "SELECT count(*) FROM runs"), "3");
}

static void a_reader_gets_the_finished_problems_after_a_kill(void **state) {
    (void)state;
    assert_int_equal(await_child(start_tuner(test_database_path, 1, 3, true)), -SIGKILL);
    assert_int_equal(access(format("%s-journal", test_database_path), F_OK), 0);
    const vo_line finished = fake_line(2), unfinished = fake_line(3);
    assert_string_equal(fake_choice(test_database_path, &finished), "tuned fast");
    assert_string_equal(fake_choice(test_database_path, &unfinished), "default slow");
}

static void a_failed_store_keeps_the_earlier_tuning(void **state) {
    (void)state;
    vo_db *db;
    vo_db_run run = {.device = {"chip", "cpu", "model", "isa", 1, {0}},
                     .library_version = "version",
                     .method = "method"};
    const vo_db_problem problem = {"key", "", "full", true, NAN};
    vo_db_candidate candidates[2] = {{"first", "-", 1, true, "passed", "", 0, 1, 0, 0, 0}};
    assert_ok(vo_db_open_for_writing(test_database_path, &db));
    assert_ok(vo_db_store(db, &run, &problem, candidates, 1));
    candidates[0].variant = "second";
    assert_status(vo_db_store(db, &run, &problem, candidates, 2), VISOPS_DATABASE_ERROR, "NULL");
    assert_string_equal(ask_sql(test_database_path, "SELECT variant FROM winners"), "first");
    assert_ok(vo_db_store(db, &run, &problem, candidates, 1));
    assert_string_equal(ask_sql(test_database_path, "SELECT group_concat(variant) FROM candidates"),
                        "second");
    vo_db_close(db);
}

#define TEST(name) cmocka_unit_test_setup(name, set_up)

int test_database(void) {
    const struct CMUnitTest tests[] = {
        TEST(the_file_reads_well_in_the_shell),
        TEST(a_foreign_file_is_refused_and_kept),
        TEST(a_damaged_or_later_file_is_refused_and_kept),
        TEST(any_changed_byte_gives_an_error_or_a_sound_plan),
        TEST(a_path_that_is_no_file_is_refused),
        TEST(every_name_is_a_plain_file),
        TEST(reading_needs_no_write_access),
        TEST(four_tuners_lose_no_update_though_one_is_killed),
        TEST(a_reader_gets_the_finished_problems_after_a_kill),
        TEST(a_failed_store_keeps_the_earlier_tuning),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
