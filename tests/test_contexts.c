// Opening devices, the lifetime of plans, the plan cache, errors and the log.
#include "tests/fake.h"

#include "visops/visops.h"

#include <pthread.h>
#include <stdlib.h>

#define LINEAR "linear dtype=f32 rows=2 in=3 out=4"

static void assert_options_refused(const visops_context_options *options, visops_status status,
                                   const char *words) {
    visops_context *context = (visops_context *)&context;
    assert_status(visops_context_create(options, &context), status, words);
    assert_null(context);
}

static visops_context *open_cpu(int64_t cache_capacity) {
    visops_context_options options = test_options;
    options.cache_capacity = cache_capacity;
    visops_context *context;
    assert_ok(visops_context_create(&options, &context));
    return context;
}

static visops_plan *select_boxes(visops_context *context, int64_t rois) {
    visops_roi_align_desc desc = VISOPS_ROI_ALIGN_DESC_INIT;
    desc.n = desc.c = desc.h = desc.w = 1;
    desc.rois = rois;
    visops_plan *plan;
    assert_ok(visops_roi_align_select(context, &desc, NULL, &plan));
    return plan;
}

static void a_bad_option_is_refused_by_name(void **state) {
    (void)state;
    visops_context_options options;
#define ASSERT_OPTION_REFUSED(field, value, words)                                                 \
    (options = test_options, options.field = (value),                                              \
     assert_options_refused(&options, VISOPS_INVALID_ARGUMENT, words))
    static const char *const devices[] = {"",       "gpu",     "cuda:",          "cuda:-1",
                                          "cuda:x", "cuda:0x", "cuda:4294967296"};
    for (int i = 0; i < VO_COUNT(devices); i++)
        ASSERT_OPTION_REFUSED(device, devices[i], "must be cpu, cuda or cuda:N");
    ASSERT_OPTION_REFUSED(isa, "sse", "isa 'sse'");
    ASSERT_OPTION_REFUSED(threads, -1, "threads");
    ASSERT_OPTION_REFUSED(threads, INT32_MAX, "must be from 0 to 4096");
    ASSERT_OPTION_REFUSED(cache_capacity, -1, "cache_capacity is -1");
    ASSERT_OPTION_REFUSED(cache_capacity, INT64_MAX, "cache_capacity is 9223372036854775807");
    ASSERT_OPTION_REFUSED(embedded_database_size, 8, "embedded_database is NULL");
    ASSERT_OPTION_REFUSED(skip_bad_databases, 2, "skip_bad_databases is 2");
    ASSERT_OPTION_REFUSED(record_limit, -1, "record_limit is -1");
    ASSERT_OPTION_REFUSED(database_count, -1, "database_count is -1");
    ASSERT_OPTION_REFUSED(database_count, 1, "databases is NULL");
    options.databases = (const char *[]){NULL};
    assert_options_refused(&options, VISOPS_INVALID_ARGUMENT, "databases[0] is NULL");
}

static void asking_for_cuda_where_there_is_none_says_so(void **state) {
    (void)state;
    const int count = vo_cuda_device_count();
    visops_context_options options = test_options;
    options.device = count ? format("cuda:%d", count) : "cuda";
    assert_options_refused(&options, VISOPS_NO_DEVICE, "no CUDA device");

    visops_context *context;
    assert_ok(visops_context_create(NULL, &context));
    assert_int_equal(visops_context_device(context)->kind,
                     count ? VISOPS_DEVICE_CUDA : VISOPS_DEVICE_CPU);
    visops_context_release(context);
}

static void options_go_before_the_environment(void **state) {
    (void)state;
    visops_context_options options = test_options;
    visops_context *context;
    setenv("VISOPS_ISA", "portable", 1);
    setenv("VISOPS_THREADS", "3", 1);
    assert_ok(visops_context_create(&options, &context));
    assert_contains(visops_context_device(context)->identity, ", portable, 3 threads");
    visops_context_release(context);

    setenv("VISOPS_ISA", "mmx", 1);
    setenv("VISOPS_THREADS", "many", 1);
    setenv("VISOPS_DB", format(":%s", scratch_path("absent.db")), 1);
    assert_options_refused(&options, VISOPS_INVALID_ARGUMENT, "VISOPS_ISA");
    options.isa = "portable";
    assert_options_refused(&options, VISOPS_INVALID_ARGUMENT, "VISOPS_THREADS");
    options.threads = 5;
    assert_options_refused(&options, VISOPS_DATABASE_ERROR,
                           format("VISOPS_DB: %s: No such file", scratch_path("absent.db")));
    options.databases = (const char *[]){NULL};
    assert_ok(visops_context_create(&options, &context));
    assert_string_equal(visops_context_device(context)->architecture, "portable");
    assert_int_equal(visops_context_device(context)->units, 5);
    visops_context_release(context);
}

static int clear_environment(void **state) {
    (void)state;
    return unsetenv("VISOPS_ISA") | unsetenv("VISOPS_THREADS") | unsetenv("VISOPS_DB");
}

static void a_plan_outlives_its_context_and_its_place_in_the_cache(void **state) {
    (void)state;
    visops_context *context = open_cpu(1);
    const visops_device_info *device = visops_context_device(context);
    visops_plan *plan = select_boxes(context, 1);
    assert_ptr_equal(visops_plan_retain(plan), plan);
    visops_plan_release(plan);
    visops_plan_release(select_boxes(context, 2));
    visops_context_release(context);

    _Alignas(16) float map[4] = {5}, box[8] = {0, 0, 0, 1, 1}, bins[49] = {0};
    const visops_tensor input = visops_image(map, VISOPS_F32, VISOPS_NCHW, 1, 1, 1, 1),
                        rois = visops_matrix(box, VISOPS_F32, 1, 5),
                        output = visops_image(bins, VISOPS_F32, VISOPS_NCHW, 1, 1, 7, 7);
    const uint64_t size = visops_plan_workspace_size(plan);
    const visops_roi_align_args args = {sizeof args, malloc(size + 1), size, NULL, NULL, &input,
                                        &rois,       &output,          NULL};
    assert_ok(visops_roi_align_run(plan, &args));
    assert_true(bins[48] == 5);
    assert_string_equal(visops_plan_sku(plan)->architecture, device->architecture);
    free(args.workspace);
    visops_plan_release(plan);
}

static void a_plan_describes_itself(void **state) {
    (void)state;
    visops_context *context = open_cpu(1);
    visops_plan *plan;
    assert_ok(visops_select(
        context, "box: roi_align rois=3 n=1 c=2 h=4 w=5 dtype=float16 layout=nhwc", NULL, &plan));
    assert_string_equal(visops_plan_choice(plan)->problem,
                        "roi_align dtype=f16 layout=nhwc n=1 c=2 h=4 w=5 rois=3");
    const visops_sku *sku = visops_plan_sku(plan);
    assert_string_equal(
        sku->text, format("roi_align category=pooling dtype=f16 aux=f32 layout=nhwc "
                          "epilogue=none arch=%s backend=cpu variant=%s revision=%d config=%s "
                          "math=full accumulator=f32 deterministic=1 bit_stable=1",
                          sku->architecture, sku->variant, (int)sku->revision, sku->configuration));
    assert_ptr_equal(sku->guarantee, visops_plan_precision_guarantee(plan));

    const visops_operand *output = visops_plan_operand(plan, 2);
    const visops_tensor expected = visops_image(NULL, VISOPS_F16, VISOPS_NHWC, 3, 2, 7, 7);
    assert_string_equal(output->name, "output");
    assert_int_equal(output->role, VISOPS_OUTPUT);
    assert_memory_equal(output->tensor, &expected, sizeof expected);
    assert_null(visops_plan_operand(plan, 3));
    assert_null(visops_plan_operand(plan, -1));
    visops_plan_release(plan);
    visops_context_release(context);
}

// `held` keeps its address from being used again.
static bool is_cached(visops_context *context, int64_t rois, const visops_plan *held) {
    visops_plan *again = select_boxes(context, rois);
    const bool same = again == held;
    visops_plan_release(again);
    return same;
}

static void the_plan_asked_for_longest_ago_leaves_the_cache(void **state) {
    (void)state;
    visops_context *context = open_cpu(2), *uncached = open_cpu(0);
    visops_plan *plans[] = {select_boxes(context, 1), select_boxes(context, 2),
                            select_boxes(uncached, 1)};
    assert_true(is_cached(context, 1, plans[0]));
    visops_plan_release(select_boxes(context, 3));
    assert_true(is_cached(context, 1, plans[0]));
    assert_false(is_cached(context, 2, plans[1]));
    assert_false(is_cached(uncached, 1, plans[2]));
    for (int i = 0; i < VO_COUNT(plans); i++)
        visops_plan_release(plans[i]);
    visops_context_release(context);
    visops_context_release(uncached);
}

static void the_cache_compares_the_whole_request(void **state) {
    (void)state;
    FAKE_VARIANTS({.name = "plain"});
    visops_context *context = fake_context(NULL, NULL);
    vo_line lines[7];
    visops_plan *plans[VO_COUNT(lines)], *again;
    for (int i = 0; i < VO_COUNT(lines); i++)
        lines[i] = fake_line(8);
    assert_ok(fake_select(context, &lines[0], &plans[0]));
    char pin[VO_MAX_SKU_TEXT];
    memcpy(pin, plans[0]->sku.text, sizeof pin);
    ((fake_desc *)&lines[1].problem.desc)->eps = 0.5; // the tuning key is the same
    lines[2].preference.max_workspace = 0;
    lines[3].preference.backend = VISOPS_BACKEND_CPU;
    lines[4].preference.math = VISOPS_MATH_TF32;
    lines[5].preference.deterministic = 0;
    lines[6].preference.pin = pin;
    for (int i = 1; i < VO_COUNT(lines); i++) {
        assert_ok(fake_select(context, &lines[i], &plans[i]));
        for (int j = 0; j < i; j++)
            assert_ptr_not_equal(plans[i], plans[j]);
    }

    // A pin counts by its text, not by its address.
    pin[0] = 'l';
    assert_status(fake_select(context, &lines[6], &again), VISOPS_PIN_UNAVAILABLE, "'lake'");
    lines[6].preference.pin = plans[0]->sku.text;
    for (int i = 0; i < VO_COUNT(lines); i++) {
        assert_ok(fake_select(context, &lines[i], &again));
        assert_ptr_equal(again, plans[i]);
        visops_plan_release(again);
        visops_plan_release(plans[i]);
    }
    lines[0].preference.strict = 1;
    assert_status(fake_select(context, &lines[0], &again), VISOPS_NOT_TUNED, "");
    visops_context_release(context);
}

static void memory_stays_flat_over_many_shapes(void **state) {
    (void)state;
    enum { CAPACITY = 100 };
    visops_context *context = open_cpu(CAPACITY);
    const size_t empty = heap_bytes();
    size_t full = 0;
    for (int i = 1; i <= 10000; i++) {
        visops_plan_release(select_boxes(context, 24000 + i)); // these have as many steps
        if (i == CAPACITY)
            full = heap_bytes();
    }
    assert_true(full >= empty + CAPACITY / 2 * sizeof(visops_plan));
    assert_true(heap_bytes() <= full + 4 * sizeof(visops_plan));
    visops_context_release(context);
}

static void *fail_otherwise(void *message) {
    visops_select(NULL, LINEAR, NULL, &(visops_plan *){NULL});
    return memcpy(message, visops_last_error(), VO_MAX_MESSAGE);
}

static void each_thread_has_its_own_message(void **state) {
    (void)state;
    char others[VO_MAX_MESSAGE];
    pthread_t thread;
    assert_invalid(visops_run(NULL, NULL), "the plan is NULL");
    assert_int_equal(pthread_create(&thread, NULL, fail_otherwise, others), 0);
    assert_int_equal(pthread_join(thread, NULL), 0);
    assert_string_equal(others, "the context is NULL");
    assert_string_equal(visops_last_error(), "the plan is NULL");
}

static void each_new_plan_is_logged_once(void **state) {
    (void)state;
    visops_context *context = open_cpu(1);
    visops_plan *first, *second;
    start_log();
    assert_ok(visops_select(context, LINEAR, NULL, &first));
    assert_ok(visops_select(context, LINEAR, NULL, &second));
    assert_string_equal(
        stop_log(),
        format("info: " LINEAR " -> default (the context has no database): %s\n", first->sku.text));
    visops_plan_release(first);
    visops_plan_release(second);
    visops_context_release(context);
}

int test_contexts(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_bad_option_is_refused_by_name),
        cmocka_unit_test(asking_for_cuda_where_there_is_none_says_so),
        cmocka_unit_test_teardown(options_go_before_the_environment, clear_environment),
        cmocka_unit_test(a_plan_outlives_its_context_and_its_place_in_the_cache),
        cmocka_unit_test(a_plan_describes_itself),
        cmocka_unit_test(the_plan_asked_for_longest_ago_leaves_the_cache),
        cmocka_unit_test(the_cache_compares_the_whole_request),
        cmocka_unit_test(memory_stays_flat_over_many_shapes),
        cmocka_unit_test(each_thread_has_its_own_message),
        cmocka_unit_test(each_new_plan_is_logged_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
