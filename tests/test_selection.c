// What select picks: pins, tuned rows and defaults, under preferences and with stale rows.
#include "tests/fake.h"

#include <math.h>

enum { COUNT = 64 };

static const char *choice_for(const vo_line *line) {
    return fake_choice(test_database_path, line);
}

static void assert_line_refused(const vo_line *line, visops_status status, const char *words) {
    visops_context *context = fake_context(NULL, NULL);
    visops_plan *plan;
    assert_status(fake_select(context, line, &plan), status, words);
    assert_null(plan);
    visops_context_release(context);
}

static const char *default_sku(const vo_line *line) {
    static char text[VO_MAX_SKU_TEXT];
    visops_context *context = fake_context(NULL, NULL);
    visops_plan *plan;
    assert_ok(fake_select(context, line, &plan));
    memcpy(text, plan->sku.text, sizeof text);
    visops_plan_release(plan);
    visops_context_release(context);
    return text;
}

static void a_pin_goes_before_a_row_and_a_row_before_the_default(void **state) {
    (void)state;
    FAKE_VARIANTS({.name = "usual", .us = 30}, {.name = "best", .us = 10});
    vo_line line = fake_line(COUNT), other = fake_line(COUNT + 1);
    tune_into(test_database_path, &line);
    assert_string_equal(fake_choice(NULL, &line), "default usual");
    assert_string_equal(choice_for(&line), "tuned best");
    assert_string_equal(choice_for(&other), "borrowed best");
    ((fake_desc *)&line.problem.desc)->eps = 0.5;
    assert_string_equal(choice_for(&line), "tuned best");
    line.preference.pin = other.preference.pin = default_sku(&line);
    assert_string_equal(choice_for(&line), "pinned usual");
    assert_string_equal(choice_for(&other), "pinned usual");
}

static void a_context_reads_its_rows_once(void **state) {
    (void)state;
    FAKE_VARIANTS({.name = "usual", .us = 30}, {.name = "best", .us = 10});
    const vo_line line = fake_line(COUNT);
    tune_into(test_database_path, &line);
    visops_context *context = fake_context(test_database_path, NULL);
    write_file(test_database_path, "", 0);
    visops_plan *plan;
    assert_ok(fake_select(context, &line, &plan));
    const visops_choice *choice = visops_plan_choice(plan);
    assert_int_equal(choice->source, VISOPS_SOURCE_TUNED);
    assert_true(fabs(choice->time_us - 10) < 1e-6 && fabs(choice->default_time_us - 30) < 1e-6);
    visops_plan_release(plan);
    visops_context_release(context);
}

static void earlier_databases_win_while_their_rows_are_usable(void **state) {
    (void)state;
    const vo_line lines[] = {fake_line(1), fake_line(2), fake_line(3), fake_line(400)};
    FAKE_VARIANTS({.name = "a", .us = 30}, {.name = "b", .us = 20});
    tune_into(test_database_path, &lines[1]);
    tune_into(test_database_path, &lines[2]);
    run_sql(test_database_path, "UPDATE candidates SET revision = 9 WHERE problem = 2");
    FAKE_VARIANTS({.name = "a", .us = 1}, {.name = "b", .us = 20});
    for (int i = 0; i < 3; i++)
        tune_into(scratch_path("later.db"), &lines[i]);

    static const char *const expected[] = {"a from 1", "b from 0", "a from 1", "a from -1"};
    visops_context *context = fake_context(test_database_path, scratch_path("later.db"));
    for (int i = 0; i < VO_COUNT(lines); i++) {
        visops_plan *plan;
        assert_ok(fake_select(context, &lines[i], &plan));
        assert_string_equal(format("%s from %d", visops_plan_sku(plan)->variant,
                                   visops_plan_choice(plan)->database),
                            expected[i]);
        visops_plan_release(plan);
    }
    visops_context_release(context);
}

static void rows_of_another_architecture_are_not_used(void **state) {
    (void)state;
    FAKE_VARIANTS({.name = "usual", .us = 30}, {.name = "best", .us = 10});
    const vo_line line = fake_line(COUNT);
    tune_into(test_database_path, &line);
    run_sql(test_database_path, "UPDATE devices SET identity = 'Other', architecture = 'other'");
    start_log();
    assert_string_equal(choice_for(&line), "default usual");
    assert_contains(stop_log(), "holds nothing for Fake, portable, 1 threads");
}

static void the_fastest_row_that_meets_the_preference_wins(void **state) {
    (void)state;
    FAKE_VARIANTS({.name = "usual", .us = 50}, {.name = "lean", .us = 40},
                  {.name = "roomy", .us = 30, .workspace = 1000},
                  {.name = "racy", .us = 20, .nondeterministic = true},
                  {.name = "rough", .us = 15, .in_tf32 = true});
    vo_line line = fake_line(COUNT);
    line.preference.math = VISOPS_MATH_TF32;
    line.preference.deterministic = 0;
    tune_into(test_database_path, &line);
    assert_string_equal(choice_for(&line), "tuned rough");
    line.preference.math = VISOPS_MATH_FULL;
    assert_string_equal(choice_for(&line), "tuned racy");
    line.preference.deterministic = 1;
    line.preference.max_workspace = 1000 + VO_BUFFER_ALIGNMENT;
    assert_string_equal(choice_for(&line), "tuned roomy");
    line.preference.max_workspace--;
    assert_string_equal(choice_for(&line), "tuned lean");
}

static void a_narrow_tuning_does_not_hide_a_wider_default(void **state) {
    (void)state;
    FAKE_VARIANTS({.name = "rough", .us = 5, .in_tf32 = true}, {.name = "usual", .us = 30},
                  {.name = "best", .us = 10});
    vo_line line = fake_line(COUNT);
    tune_into(test_database_path, &line);
    line.preference.deterministic = 0;
    assert_string_equal(choice_for(&line), "tuned best");
    line.preference.math = VISOPS_MATH_TF32;
    assert_string_equal(choice_for(&line), "default rough");
    tune_into(test_database_path, &line);
    assert_string_equal(choice_for(&line), "tuned rough");
}

static void a_request_that_nothing_meets_gets_every_reason(void **state) {
    (void)state;
    FAKE_VARIANTS({.name = "moody", .declines = true}, {.name = "rough", .in_tf32 = true},
                  {.name = "racy", .nondeterministic = true}, {.name = "roomy", .workspace = 256});
    vo_line line = fake_line(COUNT);
    line.preference.max_workspace = 100;
    assert_line_refused(&line, VISOPS_UNSUPPORTED,
                        "moody: it is not in the mood; rough: it needs math=tf32; racy: it needs "
                        "deterministic=0; roomy: it needs 512 bytes of workspace, above the limit "
                        "of 100");
    line.preference.backend = VISOPS_BACKEND_CUBLASLT;
    assert_line_refused(&line, VISOPS_UNSUPPORTED, "its backend is cpu, not cublaslt");
}

static void a_strict_preference_makes_a_miss_an_error(void **state) {
    (void)state;
    FAKE_VARIANTS({.name = "usual", .us = 30});
    vo_line line = fake_line(COUNT);
    line.preference.strict = 1;
    assert_line_refused(&line, VISOPS_NOT_TUNED, "'fake dtype=f32 count=64' on Fake");
    tune_into(test_database_path, &line);
    assert_string_equal(choice_for(&line), "tuned usual");
}

static void a_pin_accepts_its_guarantee_but_keeps_the_limits(void **state) {
    (void)state;
    FAKE_VARIANTS({.name = "wild", .in_tf32 = true, .nondeterministic = true, .workspace = 8});
    vo_line wide = fake_line(COUNT), line = wide;
    wide.preference.math = VISOPS_MATH_TF32;
    wide.preference.deterministic = 0;
    line.preference.pin = default_sku(&wide);
    line.preference.strict = 1;
    assert_string_equal(fake_choice(NULL, &line), "pinned wild");
    line.preference.max_workspace = 0;
    assert_line_refused(&line, VISOPS_PIN_UNAVAILABLE, "above the limit of 0");
}

static void a_pin_that_is_gone_has_its_own_status(void **state) {
    (void)state;
    FAKE_VARIANTS({.name = "old", .revision = 1});
    vo_line line = fake_line(COUNT);
    line.preference.pin = default_sku(&line);
    FAKE_VARIANTS({.name = "new", .revision = 1});
    assert_line_refused(&line, VISOPS_PIN_UNAVAILABLE, "fake has no variant 'old'");
    FAKE_VARIANTS({.name = "old", .revision = 2});
    assert_line_refused(&line, VISOPS_PIN_UNAVAILABLE, "old is at revision 2, not 1");
    FAKE_VARIANTS({.name = "old", .revision = 1, .has_tiles = true});
    assert_line_refused(&line, VISOPS_PIN_UNAVAILABLE, "old has no configuration '-'");
    FAKE_VARIANTS({.name = "old", .revision = 1, .declines = true});
    assert_line_refused(&line, VISOPS_PIN_UNAVAILABLE, "not in the mood");
    FAKE_VARIANTS({.name = "old", .revision = 1, .nondeterministic = true});
    assert_line_refused(&line, VISOPS_PIN_UNAVAILABLE, "it says 'deterministic=1'");

    line.preference.pin = "";
    assert_line_refused(&line, VISOPS_INVALID_ARGUMENT, "is not a SKU's text");
    line.preference.pin = format("%2000s", "");
    assert_line_refused(&line, VISOPS_INVALID_ARGUMENT, "the pin is longer");
}

static void a_bad_row_is_skipped_with_its_reason(void **state) {
    (void)state;
    FAKE_VARIANTS({.name = "usual", .us = 12}, {.name = "second", .us = 10.5},
                  {.name = "best", .us = 10, .has_tiles = true});
    static const char *const damages[][2] = {
        {"config = 'tile:0'", "best has no configuration 'tile:0'"},
        {"config = 'tile:-1'", "no configuration 'tile:-1'"},
        {"config = 'tile:1099511627776'", "no configuration 'tile:1099511627776'"},
        {"config = 'tile:4294967304'", "no configuration 'tile:4294967304'"},
        {"config = 'tile:eight'", "no configuration 'tile:eight'"},
        {"config = 'warp:8'", "no configuration 'warp:8'"},
        {"config = 'tile:8,warp:1'", "no configuration 'tile:8,warp:1'"},
        {"config = ''", "no configuration ''"},
        {"config = hex(zeroblob(5000))", "no configuration '0000"},
        {"variant = '%s%n'", "fake has no variant '%s%n'"},
        {"revision = 4294967296", "best is at revision 0, not 4294967296"},
        {"median_us = NULL", "has no valid time"},
        {"median_us = -1", "has no valid time"},
        {"median_us = 1e999", "has no valid time"},
    };
    const vo_line line = fake_line(COUNT);
    for (int i = 0; i < VO_COUNT(damages); i++) {
        tune_into(test_database_path, &line);
        run_sql(test_database_path,
                format("UPDATE candidates SET %s WHERE variant = 'best'", damages[i][0]));
        start_log();
        assert_string_equal(choice_for(&line), "tuned second");
        assert_contains(stop_log(), "warning: skipping a row of 'fake dtype=f32 count=64': ");
        assert_contains(stop_log(), damages[i][1]);
    }
}

static void choices_are_stored_by_name(void **state) {
    (void)state;
    FAKE_VARIANTS({.name = "a", .us = 30}, {.name = "b", .us = 10}, {.name = "c", .us = 20});
    const vo_line line = fake_line(COUNT);
    tune_into(test_database_path, &line);
    FAKE_VARIANTS({.name = "new"}, {.name = "c"}, {.name = "a"}, {.name = "b"});
    assert_string_equal(choice_for(&line), "tuned b");
    FAKE_VARIANTS({.name = "a"}, {.name = "b", .revision = 1}, {.name = "c"});
    assert_string_equal(choice_for(&line), "tuned c");
    FAKE_VARIANTS({.name = "a"}, {.name = "b", .declines = true}, {.name = "c"});
    assert_string_equal(choice_for(&line), "tuned c");
}

static void a_slow_row_does_not_replace_a_revised_default(void **state) {
    (void)state;
    FAKE_VARIANTS({.name = "usual", .us = 10}, {.name = "crawl", .us = 30});
    const vo_line line = fake_line(COUNT);
    tune_into(test_database_path, &line);
    FAKE_VARIANTS({.name = "usual", .revision = 1}, {.name = "crawl"});
    assert_string_equal(choice_for(&line), "default usual");
}

static void every_plan_says_why_it_was_picked(void **state) {
    (void)state;
    FAKE_VARIANTS({.name = "usual", .us = 30}, {.name = "best", .us = 10, .workspace = 8});
    vo_line line = fake_line(COUNT);
    const vo_line far = fake_line(1 << 20);
    const char *path = test_database_path;
    tune_into(path, &line);
    assert_string_equal(fake_reason(NULL, &line), "the context has no database");
    assert_string_equal(fake_reason(path, &line), format("the best usable row in %s", path));
    assert_string_equal(fake_reason(path, &far),
                        "no database holds it for this device; no neighbour's choice suits it");
    line.preference.max_workspace = 0;
    assert_contains(fake_reason(path, &line),
                    "; the preference excludes a row: it needs 264 bytes");
    FAKE_VARIANTS({.name = "usual", .revision = 1}, {.name = "best", .revision = 1});
    assert_contains(fake_reason(path, &line),
                    "holds it, but a row is stale: best is at revision 1, not 0");
    line.preference.pin = default_sku(&line);
    assert_string_equal(fake_reason(path, &line), "the caller named its SKU");
}

static void a_later_releases_problem_costs_only_itself(void **state) {
    (void)state;
    FAKE_VARIANTS({.name = "usual", .us = 30}, {.name = "best", .us = 10});
    const vo_line lines[] = {fake_line(1), fake_line(COUNT)};
    tune_into(test_database_path, &lines[0]);
    tune_into(test_database_path, &lines[1]);
    run_sql(test_database_path, "UPDATE problems SET key = key || ' novelty=1' WHERE id = 1");
    start_log();
    assert_string_equal(choice_for(&lines[1]), "tuned best");
    assert_contains(stop_log(), "and any like it: unknown key 'novelty'");
}

#define TEST(name) cmocka_unit_test_setup(name, use_new_database)

int test_selection(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_pin_goes_before_a_row_and_a_row_before_the_default),
        TEST(a_context_reads_its_rows_once),
        TEST(earlier_databases_win_while_their_rows_are_usable),
        TEST(rows_of_another_architecture_are_not_used),
        TEST(the_fastest_row_that_meets_the_preference_wins),
        TEST(a_narrow_tuning_does_not_hide_a_wider_default),
        TEST(a_request_that_nothing_meets_gets_every_reason),
        TEST(a_strict_preference_makes_a_miss_an_error),
        TEST(a_pin_accepts_its_guarantee_but_keeps_the_limits),
        TEST(a_pin_that_is_gone_has_its_own_status),
        TEST(a_bad_row_is_skipped_with_its_reason),
        TEST(choices_are_stored_by_name),
        TEST(a_slow_row_does_not_replace_a_revised_default),
        TEST(every_plan_says_why_it_was_picked),
        TEST(a_later_releases_problem_costs_only_itself),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
