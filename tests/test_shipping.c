// Shards, merging, exporting, and auditing what was stored.
#include "tests/fake.h"

#include "core/hash.h"
#include "tuner/audit.h"
#include "tuner/ship.h"
#include "tuner/workload.h"

#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static char first[300], second[300], result[300];

static int set_up(void **state) {
    FAKE_VARIANTS({"usual", .us = 20}, {"best", .us = 10});
    use_new_database(state);
    snprintf(first, sizeof first, "%s.first", test_database_path);
    snprintf(second, sizeof second, "%s.second", test_database_path);
    snprintf(result, sizeof result, "%s.output", test_database_path);
    return 0;
}

static void tune_count(const char *path, int64_t count) {
    const vo_line line = fake_line(count);
    tune_into(path, &line);
}

static const char *winners_of(const char *path) {
    return ask_sql(path, "SELECT group_concat(variant, ' ') FROM"
                         " (SELECT variant FROM winners ORDER BY device, key, math)");
}

static void shards_share_out_every_problem_once_and_evenly(void **state) {
    (void)state;
    enum { DISTINCT = 23 };
    for (int shards = 1; shards <= 30; shards++) {
        int owners[DISTINCT] = {0};
        for (int i = 1; i <= shards; i++) {
            vo_workload workload = {0};
            for (int at = 0; at < 3 * DISTINCT; at++) {
                const vo_line line = fake_line(at / 2 % DISTINCT);
                assert_ok(vo_workload_add(&workload, &line));
            }
            // Even counts of shards are numbered from 0.
            assert_ok(vo_workload_keep_shard(&workload, i - 1 + shards % 2, shards));
            int owned = 0;
            for (size_t at = 0; at < workload.count; at++) {
                int *owner = &owners[((const fake_desc *)&workload.lines[at].problem.desc)->count];
                assert_true(*owner == 0 || *owner == i);
                owned += !*owner;
                *owner = i;
            }
            assert_in_range(owned, DISTINCT / shards, vo_ceil_div(DISTINCT, shards));
            vo_workload_free(&workload);
        }
        for (int at = 0; at < DISTINCT; at++)
            assert_int_not_equal(owners[at], 0);
    }
}

static void a_merge_takes_whole_problems_from_the_newest_run(void **state) {
    (void)state;
    tune_count(first, 1);
    tune_count(first, 2);
    tune_count(second, 3);
    FAKE_VARIANTS({"newer", .us = 50});
    tune_count(second, 2);
    tune_count(first, 3);
    fake_units = 2;
    tune_count(second, 1);

    vo_tally tally;
    assert_ok(vo_merge(result, (char *[]){first, second}, 2, &tally));
    assert_ok(vo_merge(test_database_path, (char *[]){second, first}, 2, &tally));
    assert_string_equal(winners_of(result), "best newer newer newer");
    assert_string_equal(winners_of(test_database_path), "best newer newer newer");
    assert_string_equal(ask_sql(result, "SELECT count(*) FROM candidates"), "5");
    assert_int_equal(tally.damaged, 0);

    assert_ok(vo_merge(result, (char *[]){first, result, second}, 3, &tally));
    assert_true(tally.problems == 0 && tally.passed_over == 6);
    assert_ok(vo_merge(first, (char *[]){second}, 1, &tally));
    assert_string_equal(winners_of(first), "best newer newer newer");
}

static void a_merge_keeps_the_sounder_and_fuller_tuning_in_any_order(void **state) {
    (void)state;
    tune_count(first, 1);
    for (int rival = 0; rival < 3; rival++) {
        unlink(second);
        if (rival == 0) {
            assert_ok(vo_export(first, NULL, second, &(vo_tally){0}));
        } else if (rival == 1) {
            tune_count(second, 1);
            run_sql(second, "UPDATE candidates SET median_us = 1");
        } else {
            FAKE_VARIANTS({"usual", .run = fake_fail});
            const vo_line line = fake_line(1);
            vo_tuner tuner;
            assert_ok(vo_tuner_open(&fake_worker, second, &tuner));
            assert_status(vo_tune(&tuner, &line, false, &(bool){false}), VISOPS_UNSUPPORTED, "");
            vo_tuner_close(&tuner);
        }
        char *const inputs[] = {first, second, first};
        for (int order = 0; order < 2; order++) {
            unlink(result);
            assert_ok(vo_merge(result, inputs + order, 2, &(vo_tally){0}));
            assert_string_equal(ask_sql(result, "SELECT round(sum(median_us)) FROM candidates"),
                                "30.0");
        }
    }
}

static void a_bad_input_leaves_the_output_as_it_was(void **state) {
    (void)state;
    tune_count(first, 1);
    tune_count(second, 2);
    run_sql(second, "PRAGMA user_version = 2");
    char *const inputs[] = {first, second};
    assert_status(vo_merge(result, inputs, 2, &(vo_tally){0}), VISOPS_DATABASE_ERROR,
                  "later visops");
    assert_int_equal(count_files_starting_with(result), 0);

    // This one shows only when it is read.
    run_sql(second, "PRAGMA user_version = 1; ALTER TABLE candidates DROP COLUMN checksum");
    tune_count(test_database_path, 3);
    assert_ok(vo_export(test_database_path, NULL, result, &(vo_tally){0}));
    assert_status(vo_merge(result, inputs, 2, &(vo_tally){0}), VISOPS_DATABASE_ERROR, "checksum");
    const char *absent = scratch_path("absent.db");
    assert_status(vo_merge(absent, inputs, 2, &(vo_tally){0}), VISOPS_DATABASE_ERROR, "checksum");
    assert_int_equal(count_files_starting_with(absent), 0);
    assert_status(vo_export(second, NULL, result, &(vo_tally){0}), VISOPS_DATABASE_ERROR,
                  "checksum");
    assert_string_equal(ask_sql(result, "SELECT group_concat(key) FROM problems"),
                        "fake dtype=f32 count=3");
}

static void draw_variants(vo_random *random) {
    static const char *const names[] = {"a", "b", "c", "d", "e", "f", "g", "h"};
    fake_variant variants[VO_COUNT(names) + 1] = {{"usual", .us = draw(random, 10, 100)}};
    for (int i = 1; i < VO_COUNT(names); i++)
        variants[i] =
            (fake_variant){names[i], .us = draw(random, 10, 100), .in_tf32 = draw(random, 0, 1),
                           .nondeterministic = draw(random, 0, 1),
                           .workspace = INT64_C(1000) * draw(random, 0, 2)};
    set_fake_variants(variants);
}

static void giving_up_on_a_new_file_keeps_what_another_stored(void **state) {
    (void)state;
    vo_db *db;
    assert_ok(vo_db_open_for_writing(result, &db));
    tune_count(result, 1);
    vo_db_abandon(db);
    assert_string_equal(winners_of(result), "best");
}

static void an_export_has_just_what_some_preference_chooses(void **state) {
    (void)state;
    vo_random random = {1};
    for (int attempt = 0; attempt < 20; attempt++) {
        draw_variants(&random);
        vo_line line = fake_line(8);
        line.preference.math = VISOPS_MATH_TF32;
        line.preference.deterministic = 0;
        tune_into(test_database_path, &line);
        vo_tally tally;
        assert_ok(vo_export(test_database_path, NULL, result, &tally));

        vo_map chosen = {0};
        for (int preference = 0; preference < 12; preference++) {
            line.preference.math = preference % 2;
            line.preference.deterministic = preference / 2 % 2;
            line.preference.max_workspace = (uint64_t)(preference / 4) * 1500;
            const char *choice = fake_choice(result, &line);
            assert_string_equal(choice, fake_choice(test_database_path, &line));
            assert_ok(vo_map_set(&chosen, vo_hash_text(VO_HASH_START, choice), 1));
        }
        assert_string_equal(ask_sql(result, "SELECT count(*) FROM candidates"),
                            format("%zu", chosen.count));
        assert_true(tally.candidates == (int64_t)chosen.count && !tally.damaged);
        vo_map_clear(&chosen);
    }
    assert_int_equal(count_files_starting_with(result), 1);
}

static void an_export_keeps_the_best_of_each_variant_that_packs(void **state) {
    (void)state;
    FAKE_VARIANTS({"usual", .us = 20, .packs = true}, {"best", .us = 10});
    tune_count(test_database_path, 8);
    assert_ok(vo_export(test_database_path, NULL, result, &(vo_tally){0}));
    assert_string_equal(ask_sql(result, "SELECT group_concat(variant) FROM candidates"),
                        "best,usual");
}

// The default's own row is not in the export, but its time is.
static void a_stale_export_does_not_fall_to_a_slow_row(void **state) {
    (void)state;
    FAKE_VARIANTS({"usual", .us = 20, .workspace = 8}, {"best", .us = 10, .workspace = 8},
                  {"lean", .us = 90});
    const vo_line line = fake_line(8);
    tune_into(test_database_path, &line);
    assert_ok(vo_export(test_database_path, NULL, result, &(vo_tally){0}));
    assert_string_equal(ask_sql(result, "SELECT group_concat(variant) FROM candidates"),
                        "best,lean");
    FAKE_VARIANTS({"usual", .workspace = 8}, {"best", .revision = 1}, {"lean", .us = 90});
    assert_string_equal(fake_choice(result, &line), "default usual");
}

static void an_export_filters_by_device_and_never_comes_out_empty(void **state) {
    (void)state;
    tune_count(test_database_path, 1);
    fake_units = 2;
    tune_count(test_database_path, 1);
    vo_tally tally;
    assert_ok(vo_export(test_database_path, "cpu", result, &tally));
    assert_winners(result, 2);
    assert_int_equal(symlink(result, first) | chmod(result, 0604), 0);
    assert_ok(vo_export(test_database_path, "2 THREADS", first, &tally));
    assert_string_equal(ask_sql(result, "SELECT group_concat(units) FROM devices"), "2");
    assert_string_equal(ask_sql(result, "SELECT count(*) FROM runs"), "1");
    assert_status(vo_export(test_database_path, "cuda", result, &tally), VISOPS_NOT_TUNED,
                  "no tuned problem for a device that matches cuda");
    assert_invalid(vo_export(result, NULL, first, &tally), "is the database itself");
    assert_status(vo_export(result, NULL, test_database_path, &tally), VISOPS_DATABASE_ERROR,
                  "is a full database");
    assert_winners(result, 1);
    struct stat file;
    assert_true(!stat(result, &file) && (file.st_mode & ACCESSPERMS) == 0604);
}

static void assert_not_replaced(const char *path) {
    const char *before = format("%s", winners_of(path));
    assert_status(vo_export(test_database_path, NULL, path, &(vo_tally){0}), VISOPS_DATABASE_ERROR,
                  "is a full database");
    assert_string_equal(winners_of(path), before);
}

static void an_export_replaces_no_database_that_only_looks_like_one(void **state) {
    (void)state;
    tune_count(test_database_path, 1);
    FAKE_VARIANTS({"only", .us = 20});
    tune_count(first, 2);
    assert_not_replaced(first);
    assert_ok(vo_merge(second, (char *[]){first}, 1, &(vo_tally){0}));
    assert_not_replaced(second);
    unlink(second);
    run_sql(first, format("VACUUM INTO '%s'", second));
    assert_not_replaced(second);

    // An export with the same rows is replaced, until it is tuned into.
    assert_ok(vo_export(first, NULL, result, &(vo_tally){0}));
    assert_ok(vo_export(test_database_path, NULL, result, &(vo_tally){0}));
    tune_count(result, 3);
    assert_not_replaced(result);

    // This tuner has yet to store its first problem.
    unlink(first);
    vo_tuner tuner;
    assert_ok(vo_tuner_open(&fake_worker, first, &tuner));
    assert_not_replaced(first);
    vo_tuner_close(&tuner);
}

static void an_export_replaces_an_edited_one_unless_that_alone_holds_a_tuning(void **state) {
    (void)state;
    tune_count(first, 1);
    FAKE_VARIANTS({"only", .us = 20});
    tune_count(first, 2);
    assert_ok(vo_export(first, NULL, result, &(vo_tally){0}));
    run_sql(result, "UPDATE problems SET label = 'edited'");
    assert_ok(vo_export(first, NULL, result, &(vo_tally){0}));
    assert_string_equal(ask_sql(result, "SELECT max(label) FROM problems"), "");
    tune_count(result, 3);
    assert_status(vo_export(first, NULL, result, &(vo_tally){0}), VISOPS_DATABASE_ERROR,
                  "is a full database");
}

static visops_status describe_standing(void *text, vo_db_tuning *tuning) {
    const vo_standing standing = vo_audit(tuning, NULL);
    *(const char **)text = format("%s: %s", vo_standing_names[standing],
                                  standing == VO_CURRENT ? "" : visops_last_error());
    return VISOPS_OK;
}

static const char *standing_in(const char *path) {
    const char *text = "absent";
    vo_db *db;
    assert_ok(vo_db_open_snapshot(path, &db));
    assert_ok(vo_db_visit(db, &(vo_db_query){0}, describe_standing, &text));
    vo_db_close(db);
    return text;
}

static void an_export_is_current_until_the_kernels_change(void **state) {
    (void)state;
    const vo_line line = fake_line(8);
    tune_into(test_database_path, &line);
    assert_ok(vo_export(test_database_path, NULL, result, &(vo_tally){0}));
    assert_string_equal(standing_in(result), "current: ");
    vo_tuner tuner;
    bool was_current;
    assert_ok(vo_tuner_open(&fake_worker, result, &tuner));
    assert_ok(vo_tune(&tuner, &line, false, &was_current));
    vo_tuner_close(&tuner);
    assert_true(was_current);

    FAKE_VARIANTS({"usual", .us = 1}, {"best", .revision = 1});
    assert_string_equal(standing_in(result), "stale: best is at revision 1, not 0");
    FAKE_VARIANTS({"usual", .us = 1}, {"best", .us = 1}, {"new", .us = 1});
    assert_contains(standing_in(result), "stale: today's candidates are not those");
    FAKE_VARIANTS({"usual", .has_tiles = true}, {"best", .us = 1});
    assert_contains(standing_in(result), "stale: today's candidates are not those");
}

static void any_changed_value_that_could_sway_a_choice_is_damage(void **state) {
    (void)state;
    static const char *const changes[] = {"candidates SET variant = 'usual'",
                                          "candidates SET config = 'tile:8'",
                                          "candidates SET revision = 1",
                                          "candidates SET verdict = 'wrong'",
                                          "candidates SET rank = 3 - 2 * rank",
                                          "candidates SET workspace = 1",
                                          "candidates SET math = 'tf32'",
                                          "candidates SET deterministic = 0",
                                          "candidates SET backend = 'cuda'",
                                          "candidates SET median_us = median_us + 1e-9",
                                          "candidates SET error = NULL",
                                          "problems SET key = 'fake dtype=f32 count=9'",
                                          "problems SET math = 'tf32'",
                                          "problems SET deterministic = 0",
                                          "problems SET lineup = 0",
                                          "problems SET default_us = 1",
                                          "problems SET default_variant = 'best'",
                                          "devices SET architecture = 'avx2'",
                                          "devices SET identity = 'Other'"};
    for (int i = 0; i < VO_COUNT(changes); i++) {
        unlink(test_database_path);
        tune_count(test_database_path, 8);
        run_sql(test_database_path, "UPDATE problems SET label = 'a new name'");
        assert_string_equal(standing_in(test_database_path), "current: ");
        run_sql(test_database_path, format("UPDATE %s", changes[i]));
        assert_contains(standing_in(test_database_path), "damaged: ");
    }
    // Copying does not launder it.
    vo_tally tally;
    assert_ok(vo_merge(first, (char *[]){test_database_path}, 1, &tally));
    assert_ok(vo_export(first, NULL, result, &tally));
    assert_int_equal(tally.damaged, 1);
    assert_contains(standing_in(result), "damaged: ");
}

#define TEST(name) cmocka_unit_test_setup(name, set_up)

int test_shipping(void) {
    const struct CMUnitTest tests[] = {
        TEST(shards_share_out_every_problem_once_and_evenly),
        TEST(a_merge_takes_whole_problems_from_the_newest_run),
        TEST(a_merge_keeps_the_sounder_and_fuller_tuning_in_any_order),
        TEST(a_bad_input_leaves_the_output_as_it_was),
        TEST(giving_up_on_a_new_file_keeps_what_another_stored),
        TEST(an_export_has_just_what_some_preference_chooses),
        TEST(an_export_keeps_the_best_of_each_variant_that_packs),
        TEST(a_stale_export_does_not_fall_to_a_slow_row),
        TEST(an_export_filters_by_device_and_never_comes_out_empty),
        TEST(an_export_replaces_no_database_that_only_looks_like_one),
        TEST(an_export_replaces_an_edited_one_unless_that_alone_holds_a_tuning),
        TEST(an_export_is_current_until_the_kernels_change),
        TEST(any_changed_value_that_could_sway_a_choice_is_damage),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
