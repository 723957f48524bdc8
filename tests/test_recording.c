// Recording untuned problems: what goes in, its bounds, and sharing the file.
#include "tests/fake.h"

#include "tuner/workload.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

static char recording[300];

static int set_up(void **state) {
    FAKE_VARIANTS({"usual", .us = 20}, {"best", .us = 10});
    use_new_database(state);
    snprintf(recording, sizeof recording, "%s.txt", test_database_path);
    return unsetenv("VISOPS_RECORD");
}

static visops_context_options recording_options(void) {
    visops_context_options options = test_options;
    options.record = recording;
    options.cache_capacity = 0;
    return options;
}

static visops_context *open_recording(void) {
    const visops_context_options options = recording_options();
    visops_context *context;
    assert_ok(open_fake_context(&options, &context));
    return context;
}

static visops_status ask_for(visops_context *context, const vo_line *line) {
    visops_plan *plan;
    const visops_status status = fake_select(context, line, &plan);
    visops_plan_release(plan);
    return status;
}

static void ask_for_count(visops_context *context, int64_t count) {
    const vo_line line = fake_line(count);
    assert_ok(ask_for(context, &line));
}

static void assert_recorded(const char *expected) {
    char *text = read_file(recording, &(size_t){0});
    assert_string_equal(text, expected);
    free(text);
}

// The file must be a valid workload.
static size_t count_recorded(void) {
    vo_workload workload = {0};
    assert_true(vo_workload_read(recording, &workload, stderr));
    vo_workload_free(&workload);
    return workload.count;
}

static void each_distinct_untuned_problem_is_recorded_once(void **state) {
    (void)state;
    vo_line line = fake_line(8);
    tune_into(test_database_path, &line);
    visops_context_options options = recording_options();
    options.databases = (const char *[]){test_database_path};
    options.database_count = 1;
    visops_context *context;
    assert_ok(open_fake_context(&options, &context));
    ask_for_count(context, 8);    // tuned
    ask_for_count(context, 9);    // borrowed
    ask_for_count(context, 9000); // default
    line = fake_line(9);
    ((fake_desc *)&line.problem.desc)->eps = 0.5;
    line.preference.max_workspace = 0;
    assert_ok(ask_for(context, &line));
    line.preference.math = VISOPS_MATH_TF32;
    line.preference.strict = 1;
    assert_status(ask_for(context, &line), VISOPS_NOT_TUNED, "no usable tuned row");

    visops_plan *plan;
    line = fake_line(8);
    assert_ok(fake_select(context, &line, &plan));
    line = fake_line(10);
    line.preference.pin = plan->sku.text;
    assert_ok(ask_for(context, &line));
    visops_plan_release(plan);
    visops_context_release(context);
    assert_recorded("fake dtype=f32 count=9\nfake dtype=f32 count=9000\n"
                    "fake dtype=f32 count=9 eps=0.5 math=tf32\n");
}

static void a_file_that_people_edited_keeps_its_lines(void **state) {
    (void)state;
    static const char edited[] =
        "\xef\xbb\xbf# ours\r\nfuture x=1\r\na: FAKE count=1 dtype=float32";
    write_file(recording, edited, strlen(edited));
    visops_context *context = open_recording();
    ask_for_count(context, 1);
    ask_for_count(context, 2);
    assert_recorded(format("%s\nfake dtype=f32 count=2\n", edited));
    visops_context_release(context);
}

static void a_file_that_is_moved_away_starts_afresh(void **state) {
    (void)state;
    visops_context *context = open_recording(), *other = open_recording();
    ask_for_count(context, 1);
    ask_for_count(context, 1);
    assert_int_equal(unlink(recording), 0);
    ask_for_count(other, 2);
    ask_for_count(other, 3);
    ask_for_count(context, 2);
    ask_for_count(context, 1);
    assert_recorded("fake dtype=f32 count=2\nfake dtype=f32 count=3\nfake dtype=f32 count=1\n");
    visops_context_release(context);
    visops_context_release(other);
}

static void ten_thousand_counts_leave_memory_flat_and_the_file_bounded(void **state) {
    (void)state;
    visops_context *context = open_recording();
    size_t full = 0;
    for (int count = 1; count <= 10000; count++) {
        if (count == test_options.record_limit + 1)
            start_log();
        ask_for_count(context, count);
        if (count == test_options.record_limit + 1) {
            assert_contains(stop_log(), "it has reached its limit of 4096 fake lines");
            full = heap_bytes();
        }
    }
    assert_true(heap_bytes() <= full + 4096);
    assert_int_equal(count_recorded(), 4096);

    // One operator's flood leaves room for the others.
    visops_plan *plan;
    assert_ok(visops_select(context, "gelu dtype=f32 count=1", NULL, &plan));
    assert_int_equal(count_recorded(), 4097);
    visops_plan_release(plan);
    visops_context_release(context);
}

enum { SHARED_COUNTS = 300, THREADS = 4, PROCESSES = 4 };

static void *ask_for_all(void *context) {
    for (int count = 1; count <= SHARED_COUNTS; count++) {
        const vo_line line = fake_line(count);
        if (ask_for(context, &line) != VISOPS_OK)
            _exit(EXIT_FAILURE);
    }
    return NULL;
}

// As in a server that forks its workers after it has opened its context.
static void threads_and_processes_share_one_file(void **state) {
    (void)state;
    visops_context *context = open_recording();
    pid_t children[PROCESSES];
    for (int i = 0; i < PROCESSES; i++) {
        if ((children[i] = fork()))
            continue;
        pthread_t threads[THREADS];
        for (int t = 0; t < THREADS; t++)
            pthread_create(&threads[t], NULL, ask_for_all, t ? context : open_recording());
        for (int t = 0; t < THREADS; t++)
            pthread_join(threads[t], NULL);
        _exit(EXIT_SUCCESS);
    }
    for (int i = 0; i < PROCESSES; i++)
        assert_int_equal(await_child(children[i]), 0);
    assert_int_equal(count_recorded(), SHARED_COUNTS);
    ask_for_all(context); // adds any that is missing
    assert_int_equal(count_recorded(), SHARED_COUNTS);
    visops_context_release(context);
}

static void a_full_disk_leaves_whole_lines_and_fails_no_select(void **state) {
    (void)state;
    visops_context *context = open_recording();
    ask_for_count(context, 1);
    struct rlimit usual;
    getrlimit(RLIMIT_FSIZE, &usual);
    signal(SIGXFSZ, SIG_IGN);
    const vo_line line = fake_line(1000);
    start_log();
    setrlimit(RLIMIT_FSIZE,
              &(struct rlimit){2 * strlen("fake dtype=f32 count=1\n"), usual.rlim_max});
    const visops_status status = ask_for(context, &line);
    setrlimit(RLIMIT_FSIZE, &usual);
    assert_ok(status);
    assert_contains(stop_log(), format("warning: not recording to %s: File too large", recording));
    assert_recorded("fake dtype=f32 count=1\n");
    ask_for_count(context, 1000);
    assert_int_equal(count_recorded(), 2);
    visops_context_release(context);
}

static void a_stuck_holder_of_the_lock_delays_one_select(void **state) {
    (void)state;
    visops_context *context = open_recording();
    const int holder = open(recording, O_RDONLY);
    assert_int_equal(flock(holder, LOCK_EX), 0);
    start_log();
    ask_for_count(context, 1);
    assert_contains(stop_log(), "another process keeps it locked");
    const double start = vo_seconds();
    for (int count = 2; count < 20; count++)
        ask_for_count(context, count);
    assert_true(vo_seconds() - start < 10); // waiting each time would take 36 s
    close(holder);
    ask_for_count(context, 20);
    assert_recorded("fake dtype=f32 count=20\n");
    visops_context_release(context);
}

static void a_path_that_cannot_take_a_recording_is_refused(void **state) {
    (void)state;
    const vo_line line = fake_line(8);
    visops_context_options options = test_options;
    visops_context *context;
    setenv("VISOPS_RECORD", scratch_path("absent/calls.txt"), 1);
    assert_invalid(open_fake_context(&options, &context),
                   format("VISOPS_RECORD: %s: No such file", scratch_path("absent/calls.txt")));
    tune_into(test_database_path, &line); // the tuner records nothing
    options.record = test_database_path;
    assert_invalid(open_fake_context(&options, &context), "the file has a zero byte");
    assert_int_equal(mkfifo(recording, 0600), 0);
    options.record = recording;
    assert_invalid(open_fake_context(&options, &context), "not a regular file");
    options.record = "";
    assert_ok(open_fake_context(&options, &context));
    visops_context_release(context);
}

static void call(const visops_plan *plan, int64_t count, int times) {
    static _Alignas(16) float input[20000], output[20000], weight[1];
    const visops_tensor tensors[] = {visops_vector(input, VISOPS_F32, count),
                                     visops_vector(weight, VISOPS_F32, 1),
                                     visops_vector(output, VISOPS_F32, count)};
    visops_args args = VISOPS_ARGS_INIT;
    args.tensors = (const visops_tensor *[]){&tensors[0], &tensors[1], &tensors[2]};
    args.tensor_count = VO_COUNT(tensors);
    for (int i = 0; i < times; i++)
        assert_ok(visops_run(plan, &args));
}

static visops_plan *plan_for_count(visops_context *context, int64_t count) {
    visops_plan *plan;
    const vo_line line = fake_line(count);
    assert_ok(fake_select(context, &line, &plan));
    return plan;
}

#define WIDE "fake dtype=f32 count=20000\n"
#define CALLS(digits, count) "#calls          " digits " fake dtype=f32 count=" #count "\n"

static void calls_add_up_in_place_for_each_step(void **state) {
    (void)state;
    visops_context *context = open_recording(), *other = open_recording();
    visops_plan *plan = plan_for_count(context, 20000), *same = plan_for_count(other, 20000);
    call(plan, 3000, 7);
    call(plan, 20000, 1);
    call(plan, 0, 1);
    assert_recorded(WIDE);
    visops_context_flush_recording(context);
    assert_recorded(WIDE CALLS("     7", 4096) CALLS("     1", 20000));

    for (int count = 1025; count <= 4096; count++)
        call(same, count, 1);
    visops_context_release(other);
    assert_recorded(WIDE CALLS("  2055", 4096) CALLS("     1", 20000) CALLS("  1024", 2048));
    call(same, 20000, 2); // a plan outlasts its context's handle
    visops_plan_release(same);
    visops_plan_release(plan);
    visops_context_release(context);
    assert_recorded(WIDE CALLS("  2055", 4096) CALLS("     3", 20000) CALLS("  1024", 2048));

    vo_workload workload = {0};
    vo_steps steps;
    assert_true(vo_workload_read(recording, &workload, stderr));
    assert_true(vo_workload_steps(&workload, workload.lines, &steps));
    assert_int_equal(steps.count, 3);
    assert_int_equal(steps.sizes[1][0], 4096);
    vo_workload_free(&workload);
}

static void a_comment_that_was_edited_is_left_as_it_is(void **state) {
    (void)state;
    static const char edited[] = WIDE "#calls 5 fake count=4096 dtype=f32\n";
    write_file(recording, edited, strlen(edited));
    visops_context *context = open_recording();
    visops_plan *plan = plan_for_count(context, 20000);
    for (int flush = 0; flush < 2; flush++) {
        call(plan, 4096, 1);
        visops_context_flush_recording(context);
    }
    assert_recorded(format("%s" CALLS("     2", 4096), edited));
    visops_plan_release(plan);
    visops_context_release(context);

    vo_workload workload = {0};
    const vo_line step = fake_line(4096);
    assert_true(vo_workload_read(recording, &workload, stderr));
    assert_int_equal(vo_workload_calls(&workload, &step), 7);
    vo_workload_free(&workload);
}

static void a_tuned_problem_is_recorded_once_an_untuned_step_runs(void **state) {
    (void)state;
    const vo_line line = fake_line(20000);
    tune_into(test_database_path, &line);
    visops_context_options options = recording_options();
    options.databases = (const char *[]){test_database_path};
    options.database_count = 1;
    visops_context *context;
    assert_ok(open_fake_context(&options, &context));
    visops_plan *plan = plan_for_count(context, 20000);
    call(plan, 19000, 4);
    visops_context_flush_recording(context);
    assert_recorded("");
    call(plan, 5000, 1);
    visops_context_flush_recording(context);
    assert_recorded(WIDE CALLS("     1", 8192));
    visops_plan_release(plan);
    visops_context_release(context);
}

static void calls_around_a_fork_count_once(void **state) {
    (void)state;
    visops_context *context = open_recording();
    visops_plan *plan = plan_for_count(context, 20000);
    call(plan, 20000, 100);
    for (int flushes = 1; flushes >= 0; flushes--) {
        const pid_t child = fork();
        if (!child) {
            call(plan, 20000, 10);
            if (flushes)
                visops_context_flush_recording(context);
            _exit(0);
        }
        assert_int_equal(await_child(child), 0);
    }
    visops_plan_release(plan);
    visops_context_release(context);
    assert_recorded(WIDE CALLS("   120", 20000));
}

#define TEST(name) cmocka_unit_test_setup(name, set_up)

int test_recording(void) {
    const struct CMUnitTest tests[] = {
        TEST(each_distinct_untuned_problem_is_recorded_once),
        TEST(a_file_that_people_edited_keeps_its_lines),
        TEST(a_file_that_is_moved_away_starts_afresh),
        TEST(ten_thousand_counts_leave_memory_flat_and_the_file_bounded),
        TEST(calls_add_up_in_place_for_each_step),
        TEST(a_comment_that_was_edited_is_left_as_it_is),
        TEST(a_tuned_problem_is_recorded_once_an_untuned_step_runs),
        TEST(calls_around_a_fork_count_once),
        TEST(threads_and_processes_share_one_file),
        TEST(a_full_disk_leaves_whole_lines_and_fails_no_select),
        TEST(a_stuck_holder_of_the_lock_delays_one_select),
        TEST(a_path_that_cannot_take_a_recording_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
