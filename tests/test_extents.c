// Each extent of a problem: empty, of every small size, and beyond a CUDA grid.
#include "tests/records.h"

enum { MAX_EXTENTS = 4, BEYOND_A_GRID = 65536, MAX_WIDTH = 67 };

// Dtypes take turns.
static const char *line_of(const extent_case *c, const int *e, int turn) {
    static const char *const dtypes[] = {"f32", "f16", "f32", "bf16", "f16"};
    return format(c->pattern, dtypes[turn % VO_COUNT(dtypes)], e[0], e[1], e[2], e[3]);
}

static const char *with_one_extent(const extent_case *c, int axis, int extent, int others) {
    int extents[MAX_EXTENTS] = {others, others, others, others};
    extents[axis] = extent;
    return line_of(c, extents, axis + others);
}

// The second extent and the last pass through all widths, each in its own order.
static void every_width(void **state) {
    const extent_case *c = *state;
    for (int width = 1; width <= MAX_WIDTH; width++) {
        int extents[MAX_EXTENTS] = {2 + width % 2, 1 + width * 29 % MAX_WIDTH, 1 + width % 3};
        extents[c->extents - 1] = width;
        check_sparsely(line_of(c, extents, width));
    }
}

// Extents of 1 let a kernel merge axes or give way to another, so the others are 2 as well.
static void any_one_extent_beyond_a_grid(void **state) {
    const extent_case *c = *state;
    for (int axis = 0; axis < c->extents; axis++) {
        check_line(with_one_extent(c, axis, BEYOND_A_GRID, 1));
        if (on_cuda())
            check_sparsely(with_one_extent(c, axis, BEYOND_A_GRID, 2));
    }
}

static void any_one_extent_at_its_least(void **state) {
    const extent_case *c = *state;
    for (int axis = 0; axis < c->extents; axis++)
        check_line(with_one_extent(c, axis, c->least, 3));
}

static void any_one_extent_beyond_a_grid_on_cuda(void **state) {
    const extent_case *c = *state;
    if (!on_cuda())
        skip();
    for (int axis = 0; axis < c->extents; axis++)
        check_sparsely(with_one_extent(c, axis, BEYOND_A_GRID, 1));
}

// Planning alone must not overflow, and the workspace stays within 1 MiB plus 1% of the input,
// or all of it for a resampling.
static void workspaces_stay_small(void **state) {
    const extent_case *c = *state;
    for (int axis = 0; axis < c->extents; axis++) {
        for (int extent = 1 << 10; extent <= 1 << 26; extent <<= 4) {
            visops_plan **plans = plan_all(with_one_extent(c, axis, extent, 24));
            const int64_t limit =
                vo_tensor_bytes(plans[0]->tensors) / (c->resamples ? 1 : 100) + VO_MIB;
            for (visops_plan **plan = plans; *plan; plan++)
                if (visops_plan_workspace_size(*plan) > (uint64_t)limit)
                    fail_msg("%s\n%s\nneeds %llu bytes", (*plan)->problem_text, (*plan)->sku.text,
                             (unsigned long long)visops_plan_workspace_size(*plan));
            release_all(plans);
        }
    }
}

static int shared_bytes;

static int shrink_shared_memory(void **state) {
    (void)state;
    shared_bytes = test_context->device.shared_bytes;
    test_context->device.shared_bytes = 64 * VO_KIB;
    return 0;
}

static int restore_shared_memory(void **state) {
    (void)state;
    test_context->device.shared_bytes = shared_bytes;
    return 0;
}

static void defaults_fit_the_shared_memory_of_sm_75(void **state) {
    (void)state;
    for (const vo_operator *const *op = vo_operators; *op; op++) {
        for (const char *const *line = record_of(*op)->sm_75_defaults; *line; line++) {
            visops_plan *plan;
            assert_ok(visops_select(test_context, *line, NULL, &plan));
            assert_string_not_equal(visops_plan_sku(plan)->variant, "direct");
            visops_plan_release(plan);
            check_sparsely(*line);
        }
    }
}

static int run_case(const extent_case *c) {
    const struct CMUnitTest any[] = {
        cmocka_unit_test(every_width),
        cmocka_unit_test(any_one_extent_beyond_a_grid),
        cmocka_unit_test(any_one_extent_at_its_least),
        cmocka_unit_test(workspaces_stay_small),
    };
    const struct CMUnitTest costly[] = {
        cmocka_unit_test(any_one_extent_at_its_least),
        cmocka_unit_test(any_one_extent_beyond_a_grid_on_cuda),
    };
    if (c->reach == ANY_EXTENT)
        return run_tests_on(any, VO_COUNT(any), c, c->pattern);
    return run_tests_on(costly, c->reach == LEAST_ONLY ? 1 : VO_COUNT(costly), c, c->pattern);
}

int test_extents(void) {
    const struct CMUnitTest once[] = {
        cmocka_unit_test_setup_teardown(defaults_fit_the_shared_memory_of_sm_75,
                                        shrink_shared_memory, restore_shared_memory),
    };
    int failures = cmocka_run_group_tests(once, NULL, NULL);
    for (const vo_operator *const *op = vo_operators; *op; op++)
        for (const extent_case *c = record_of(*op)->extents; c->pattern; c++)
            failures += run_case(c);
    return failures;
}
