// Each extent of a problem: empty, of every small size, and beyond a CUDA grid.
#include "tests/cases.h"

enum { MAX_EXTENTS = 4, BEYOND_A_GRID = 65536, MAX_WIDTH = 67 };

typedef struct family {
    const char *pattern; // takes the dtype, then the extents
    int extents;
    int least;      // of every extent
    bool resamples; // its taps may take as much workspace as the input has bytes
} family;

static const family families[] = {
    {"arg_reduce dtype=%s outer=%d reduced=%d inner=%d", 3, .least = 1},
    {"gelu dtype=%s count=%d", 1, .least = 0},
    {"group_norm dtype=%s groups=1 n=%d c=%d h=%d w=%d", 4, .least = 0},
    {"group_norm dtype=%s groups=1 layout=nhwc n=%d c=%d h=%d w=%d", 4, .least = 0},
    {"group_norm dtype=%1$s n=%2$d c=%3$d groups=%3$d h=1 w=%4$d", 3, .least = 1},
    {"group_norm dtype=%1$s layout=nhwc n=%2$d c=%3$d groups=%3$d h=1 w=%4$d", 3, .least = 1},
    {"layer_norm2d dtype=%s n=%d c=%d h=%d w=%d", 4, .least = 0},
    {"layer_norm2d dtype=%s layout=nhwc n=%d c=%d h=%d w=%d", 4, .least = 0},
    {"mask_postprocess dtype=%1$s n=%2$d h=%3$d w=%4$d size=3x%4$d", 3, .least = 1,
     .resamples = true},
    {"mask_postprocess dtype=%s h=3 w=4 canvas=7x9 out=bits n=%d size=%dx%d", 3, .least = 1,
     .resamples = true},
    {"preprocess dtype=%s antialias=1 size=2x3 n=%d h=%d w=%d", 3, .least = 1, .resamples = true},
    {"preprocess dtype=%s h=5 w=4 n=%d size=%dx%d", 3, .least = 1, .resamples = true},
    {"resize_bilinear dtype=%s size=3x2 n=%d c=%d h=%d w=%d", 4, .least = 1, .resamples = true},
    {"resize_bilinear dtype=%s layout=nhwc h=3 w=4 n=%d c=%d size=%dx%d", 4, .least = 1,
     .resamples = true},
    {"resize_nearest2x dtype=%s n=%d c=%d h=%d w=%d", 4, .least = 0},
    {"resize_nearest2x dtype=%s layout=nhwc n=%d c=%d h=%d w=%d", 4, .least = 0},
    {"reverse dtype=%s axes=0,2 shape=%dx%dx%d", 3, .least = 0},
    {"reverse dtype=%s axes=1 shape=%dx%dx%d", 3, .least = 0},
    {"rgb_decode dtype=%s n=%d h=%d w=%d", 3, .least = 0},
    {"rgb_decode dtype=%s out=u8 n=%d h=%d w=%d", 3, .least = 0},
    {"rgb_encode dtype=%s n=%d h=%d w=%d", 3, .least = 0},
};

// Dtypes take turns.
static const char *line_of(const family *f, const int *e, int turn) {
    static const char *const dtypes[] = {"f32", "f16", "f32", "bf16", "f16"};
    return format(f->pattern, dtypes[turn % VO_COUNT(dtypes)], e[0], e[1], e[2], e[3]);
}

static const char *with_one_extent(const family *f, int axis, int extent, int others) {
    int extents[MAX_EXTENTS] = {others, others, others, others};
    extents[axis] = extent;
    return line_of(f, extents, axis + others);
}

// The second extent and the last pass through all widths, each in its own order.
static void every_width(void **state) {
    const family *f = *state;
    for (int width = 1; width <= MAX_WIDTH; width++) {
        int extents[MAX_EXTENTS] = {2 + width % 2, 1 + width * 29 % MAX_WIDTH, 1 + width % 3};
        extents[f->extents - 1] = width;
        check_sparsely(line_of(f, extents, width));
    }
}

// Extents of 1 let a kernel merge axes or give way to another, so the others are 2 as well.
static void any_one_extent_beyond_a_grid(void **state) {
    const family *f = *state;
    for (int axis = 0; axis < f->extents; axis++) {
        check_line(with_one_extent(f, axis, BEYOND_A_GRID, 1));
        if (on_cuda())
            check_sparsely(with_one_extent(f, axis, BEYOND_A_GRID, 2));
    }
}

static void any_one_extent_at_its_least(void **state) {
    const family *f = *state;
    for (int axis = 0; axis < f->extents; axis++)
        check_line(with_one_extent(f, axis, f->least, 3));
}

static void arg_reduce_of_no_slices(void **state) {
    (void)state;
    check_line("arg_reduce dtype=f32 outer=0 reduced=3 inner=3");
    check_line("arg_reduce dtype=f32 outer=3 reduced=3 inner=0");
}

static void upscaling_of_each_extent(void **state) {
    (void)state;
    static const family upscaling[] = {
        {"conv_transpose2x2 dtype=%s n=%d h=%d w=%d out=%d c=8", 4, .least = 0},
        {"conv_transpose2x2 dtype=%s layout=nhwc n=%d h=%d w=%d c=%d out=8", 4, .least = 0},
        {"mask_upscale dtype=%s n=%d h=%d w=%d masks=%d c=8", 4, .least = 0},
        {"mask_upscale dtype=%s layout=nhwc n=%d h=%d w=%d masks=%d c=256", 4, .least = 0},
    };
    for (const family *f = upscaling; f < upscaling + VO_COUNT(upscaling); f++) {
        any_one_extent_at_its_least(&(void *){(void *)f});
        for (int axis = 0; axis < f->extents && on_cuda(); axis++)
            check_sparsely(with_one_extent(f, axis, BEYOND_A_GRID, 1));
    }
}

// A hidden size beyond a grid would take too many weights.
static void recurrence_of_each_extent(void **state) {
    (void)state;
    static const family recurrences[] = {
        {"gru dtype=%s batch=%d seq=%d input=%d hidden=%d layers=2 bidirectional=1", 4, .least = 0},
        {"rnn dtype=%s batch=%d seq=%d input=%d hidden=%d", 4, .least = 0},
    };
    for (const family *f = recurrences; f < recurrences + VO_COUNT(recurrences); f++)
        any_one_extent_at_its_least(&(void *){(void *)f});
    check_sparsely("gru dtype=f16 batch=65536 seq=1 input=1 hidden=1 bidirectional=1");
    check_sparsely("rnn dtype=f32 batch=1 seq=65536 input=1 hidden=1");
    check_sparsely("gru dtype=f32 batch=1 seq=1 input=65536 hidden=1");
    check_sparsely("rnn dtype=f32 batch=1 seq=1 input=1 hidden=1 layers=1024");
}

// Planning alone must not overflow, and the workspace stays within 1 MiB plus 1% of the input,
// or all of it for a resampling.
static void workspaces_stay_small(void **state) {
    const family *f = *state;
    for (int axis = 0; axis < f->extents; axis++) {
        for (int extent = 1 << 10; extent <= 1 << 26; extent <<= 4) {
            visops_plan **plans = plan_all(with_one_extent(f, axis, extent, 24));
            const int64_t limit =
                vo_tensor_bytes(plans[0]->tensors) / (f->resamples ? 1 : 100) + VO_MIB;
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

// With align=1, `grid` does not step in for a default that is too large.
static void defaults_fit_the_shared_memory_of_sm_75(void **state) {
    (void)state;
    static const char *const lines[] = {
        "group_norm dtype=f16 layout=nhwc n=2 c=320 h=64 w=64 groups=32 align=1",
        "layer_norm2d dtype=f16 n=8 c=288 h=16 w=16",
        "layer_norm2d dtype=f16 n=8 c=1152 h=16 w=16",
        "mask_postprocess dtype=f32 n=1 h=256 w=256 size=256",
        "preprocess dtype=f32 n=1 h=180 w=960 size=6x32 antialias=1",
        "rgb_decode dtype=f32 n=16 h=62 w=31 factor=31",
        "rgb_decode dtype=f32 n=1 h=3000 w=3 factor=3",
        "rgb_encode dtype=f16 n=1 h=3000 w=1",
    };
    for (int i = 0; i < VO_COUNT(lines); i++) {
        visops_plan *plan;
        assert_ok(visops_select(test_context, lines[i], NULL, &plan));
        assert_string_not_equal(visops_plan_sku(plan)->variant, "direct");
        visops_plan_release(plan);
        check_sparsely(lines[i]);
    }
}

int test_extents(void) {
    const struct CMUnitTest each[] = {
        cmocka_unit_test(every_width),
        cmocka_unit_test(any_one_extent_beyond_a_grid),
        cmocka_unit_test(any_one_extent_at_its_least),
        cmocka_unit_test(workspaces_stay_small),
    };
    const struct CMUnitTest once[] = {
        cmocka_unit_test(arg_reduce_of_no_slices),
        cmocka_unit_test(upscaling_of_each_extent),
        cmocka_unit_test(recurrence_of_each_extent),
        cmocka_unit_test_setup_teardown(defaults_fit_the_shared_memory_of_sm_75,
                                        shrink_shared_memory, restore_shared_memory),
    };
    int failures = cmocka_run_group_tests(once, NULL, NULL);
    for (int i = 0; i < VO_COUNT(families); i++)
        failures += run_tests_on(each, VO_COUNT(each), &families[i], families[i].pattern);
    return failures;
}
