// The source `borrowed`: whose choice an untuned problem takes, and when it takes none.
#include "tests/fake.h"

#include "plans/stored.h"
#include "tuner/verify.h"

static void tune_count(int64_t count) {
    const vo_line line = fake_line(count);
    tune_into(test_database_path, &line);
}

static const char *choice_at(int64_t count) {
    const vo_line line = fake_line(count);
    return fake_choice(test_database_path, &line);
}

static visops_status multiply_whole_tiles(const fake_run *run) {
    fake_run whole = *run;
    whole.count -= whole.count % 16;
    return fake_multiply(&whole);
}

static void assert_runs_right(visops_context *context, const vo_line *line) {
    visops_plan *plan;
    vo_fixture fixture;
    vo_finding finding;
    assert_ok(fake_select(context, line, &plan));
    assert_ok(vo_fixture_create(&context->device, &line->problem, 1, &fixture));
    assert_ok(vo_fixture_expect(&fixture, INT64_MAX));
    assert_ok(vo_fixture_place_for_checking(&fixture));
    assert_ok(vo_verify(&fixture, plan, &finding));
    assert_string_equal(finding.fault, "");
    assert_true(plan->choice.database == 0 && plan->choice.time_us == 0);
    vo_fixture_destroy(&fixture);
    visops_plan_release(plan);
}

static void a_neighbours_choice_is_checked_again(void **state) {
    (void)state;
    FAKE_VARIANTS({"usual", .us = 30}, {"second", .us = 20},
                  {"tiles", .us = 10, .multiple = 16, .run = multiply_whole_tiles});
    tune_count(16);
    tune_count(32);
    visops_context *context = fake_context(test_database_path, NULL);
    static const int counts[] = {1, 17, 33, 48};
    for (int i = 0; i < VO_COUNT(counts); i++) {
        const vo_line line = fake_line(counts[i]);
        assert_string_equal(choice_at(counts[i]),
                            counts[i] % 16 ? "borrowed second" : "borrowed tiles");
        assert_runs_right(context, &line);
    }
    visops_context_release(context);
}

static void the_nearest_shape_lends_within_a_factor_of_16(void **state) {
    (void)state;
    FAKE_VARIANTS({"usual", .us = 30}, {"small", .us = 10}, {"large", .us = 20});
    tune_count(100);
    FAKE_VARIANTS({"usual", .us = 30}, {"small", .us = 20}, {"large", .us = 10});
    tune_count(400);
    assert_string_equal(choice_at(190), "borrowed small");
    assert_string_equal(choice_at(210), "borrowed large");
    assert_string_equal(choice_at(6300), "borrowed large");
    assert_string_equal(choice_at(6500), "default usual");

    vo_line line = fake_line(190);
    assert_string_equal(fake_reason(test_database_path, &line),
                        format("tuned for 'fake dtype=f32 count=100' in %s", test_database_path));
    line.problem.desc.common.align = 4;
    assert_string_equal(fake_choice(test_database_path, &line), "default usual");
}

static void a_shape_with_another_default_does_not_lend(void **state) {
    (void)state;
    FAKE_VARIANTS({"small", .us = 30, .most = 100}, {"large", .us = 20}, {"best", .us = 10});
    tune_count(100);
    assert_string_equal(choice_at(99), "borrowed best");
    assert_string_equal(choice_at(101), "default large");
}

static void a_row_that_lost_to_its_default_is_not_lent(void **state) {
    (void)state;
    FAKE_VARIANTS({"usual", .us = 20}, {"crawl", .us = 30});
    tune_count(100);
    assert_string_equal(choice_at(101), "borrowed usual");
    FAKE_VARIANTS({"usual", .revision = 1}, {"crawl", .us = 30});
    assert_string_equal(choice_at(101), "default usual");
}

static void borrowing_keeps_to_the_preference(void **state) {
    (void)state;
    FAKE_VARIANTS({"usual", .us = 30}, {"roomy", .us = 20, .workspace = 8},
                  {"racy", .us = 10, .nondeterministic = true});
    vo_line line = fake_line(100);
    line.preference.deterministic = 0;
    tune_into(test_database_path, &line);
    line = fake_line(101);
    assert_string_equal(fake_choice(test_database_path, &line), "borrowed roomy");
    line.preference.max_workspace = 0;
    assert_string_equal(fake_choice(test_database_path, &line), "borrowed usual");

    line.preference.strict = 1;
    visops_context *context = fake_context(test_database_path, NULL);
    assert_status(fake_select(context, &line, &(visops_plan *){NULL}), VISOPS_NOT_TUNED,
                  "no database holds it");
    visops_context_release(context);
}

static void a_problems_own_tuning_goes_before_any_neighbour(void **state) {
    (void)state;
    FAKE_VARIANTS({"usual", .us = 30}, {"best", .us = 10});
    tune_count(100);
    tune_count(101);
    run_sql(test_database_path, "UPDATE candidates SET verdict = 'wrong' WHERE problem = 2");
    assert_string_equal(choice_at(101), "default usual");

    const vo_line line = fake_line(102);
    tune_into(scratch_path("below.db"), &line);
    visops_context *context = fake_context(test_database_path, scratch_path("below.db"));
    visops_plan *plan;
    assert_ok(fake_select(context, &line, &plan));
    assert_true(plan->choice.source == VISOPS_SOURCE_TUNED && plan->choice.database == 1);
    visops_plan_release(plan);
    visops_context_release(context);
}

static void the_most_similar_sibling_lends(void **state) {
    (void)state;
    FAKE_VARIANTS({"usual", .us = 30}, {"few", .us = 10}, {"many", .us = 20});
    fake_units = 8;
    tune_count(100);
    FAKE_VARIANTS({"usual", .us = 30}, {"few", .us = 20}, {"many", .us = 10});
    fake_units = 32;
    tune_count(100);
    assert_string_equal(choice_at(100), "tuned many");
    fake_units = 24;
    assert_string_equal(choice_at(100), "borrowed many");
    fake_units = 10;
    assert_string_equal(choice_at(120), "borrowed few");
    const vo_line line = fake_line(100);
    assert_contains(fake_reason(test_database_path, &line), "' on Fake, portable, 8 threads");
    vo_line strict = line;
    strict.preference.strict = 1;
    visops_context *context = fake_context(test_database_path, NULL);
    assert_status(fake_select(context, &strict, &(visops_plan *){NULL}), VISOPS_NOT_TUNED,
                  "it is tuned only for other devices, such as Fake");
    visops_context_release(context);
}

static int distance_between(const char *a, const char *b) {
    const vo_line first = parse(a), second = parse(b);
    const vo_position here = vo_position_of(&first.problem),
                      there = vo_position_of(&second.problem);
    return here.family == there.family ? (vo_distance(&here, &there) + VO_OCTAVE / 2) / VO_OCTAVE
                                       : -1;
}

static void only_sizes_may_differ_between_neighbours(void **state) {
    (void)state;
#define ROI "roi_align dtype=f32 n=1 c=64 h=100 w=100 "
    assert_int_equal(distance_between(ROI "rois=100", ROI "rois=400 scale=0.5"), 2);
    assert_int_equal(distance_between(ROI "rois=100", ROI "rois=100 pooled=15x3"), 2);
    assert_int_equal(distance_between(ROI "rois=100", ROI "rois=100 layout=nhwc"), -1);
    assert_int_equal(distance_between("gelu dtype=f32 count=8", "gelu dtype=f16 count=8"), -1);
    assert_int_equal(distance_between("linear dtype=f32 rows=9 in=64 out=8",
                                      "linear dtype=f32 rows=9 in=65 out=8"),
                     -1);
#define FLIP "reverse dtype=u8 shape="
    assert_int_equal(distance_between(FLIP "100x100 axes=0", FLIP "200x50 axes=0"), 2);
    assert_int_equal(distance_between(FLIP "100x100 axes=0", FLIP "100x100 axes=1"), -1);
    assert_int_equal(distance_between(FLIP "100x100 axes=0", FLIP "100x100x1 axes=0"), -1);
}

static vo_line draw_boxes(vo_random *random) {
    return parse(format("roi_align dtype=f32 n=1 c=64 h=%d w=%d rois=%d", draw(random, 20, 200),
                        draw(random, 20, 200), draw(random, 100, 2000)));
}

static void the_search_finds_what_comparing_all_would(void **state) {
    (void)state;
    static vo_line lines[500];
    vo_random random = {1};
    for (int i = 0; i < VO_COUNT(lines); i++)
        lines[i] = draw_boxes(&random);
    vo_device device;
    assert_ok(vo_device_open(&test_options, &device));
    store_defaults(test_database_path, lines, VO_COUNT(lines), &device);
    visops_context_options options = test_options;
    options.databases = (const char *[]){test_database_path};
    options.database_count = 1;
    visops_context *context;
    assert_ok(visops_context_create(&options, &context));

    // Each stored line asks for the nearest other one, in the name of that one's default.
    for (const vo_line *line = lines; line < lines + VO_COUNT(lines); line++) {
        const vo_position here = vo_position_of(&line->problem);
        const vo_entry *nearest = NULL;
        char key[VO_MAX_KEY];
        vo_print_key(&line->problem, key);
        for (size_t i = 0; i < context->tunings.count; i++) {
            const vo_entry *entry = &context->tunings.entries[i];
            if (strcmp(entry->tuning->key, key) != 0 &&
                (!nearest ||
                 vo_distance(&here, &entry->position) < vo_distance(&here, &nearest->position)))
                nearest = entry;
        }
        const vo_request request = {&line->problem, &device, &line->preference, NULL};
        const vo_row *row = &nearest->tuning->rows[0];
        vo_candidate usual;
        vo_pick pick;
        assert_ok(vo_find_candidate(&request, row->variant, row->revision, row->config, &usual));
        vo_pick_borrowed(&context->tunings, &request, key, &usual, &pick);
        assert_non_null(pick.row);
        const vo_line lender = parse(pick.tuning->key);
        const vo_position there = vo_position_of(&lender.problem);
        assert_int_equal(vo_distance(&here, &there), vo_distance(&here, &nearest->position));
    }
    visops_context_release(context);
}

#define TEST(name) cmocka_unit_test_setup(name, use_new_database)

int test_borrowing(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_neighbours_choice_is_checked_again),
        TEST(the_nearest_shape_lends_within_a_factor_of_16),
        TEST(a_shape_with_another_default_does_not_lend),
        TEST(a_row_that_lost_to_its_default_is_not_lent),
        TEST(borrowing_keeps_to_the_preference),
        TEST(a_problems_own_tuning_goes_before_any_neighbour),
        TEST(the_most_similar_sibling_lends),
        TEST(only_sizes_may_differ_between_neighbours),
        TEST(the_search_finds_what_comparing_all_would),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
