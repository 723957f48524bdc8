// Ranges in lines and descriptors, their steps, and what chooses each step's kernel.
#include "tests/cases.h"
#include "tests/fake.h"
#include "tuner/verify.h"
#include "visops/visops.h"

#include <stdlib.h>

#define FRAMES "preprocess dtype=f32 n=1 "

static visops_plan *plan_for(const char *line) {
    visops_plan *plan;
    assert_ok(visops_select(test_context, line, NULL, &plan));
    return plan;
}

static void ranges_have_one_spelling(void **state) {
    (void)state;
    static const char *const spellings[][2] = {
        {FRAMES "h = 64 .. 2160 W=64..3840 size=224", FRAMES "h=64..2160 w=64..3840 size=224x224"},
        {FRAMES "h=64..64 w=64 size=28..56", FRAMES "h=64 w=64 size=28..56x28..56"},
        {FRAMES "h=8 w=8 size=4x2..8", FRAMES "h=8 w=8 size=4x2..8"},
        {FRAMES "h=8 w=8 size=4 canvas=4..8", FRAMES "h=8 w=8 size=4x4 canvas=4..8x4..8"},
        {"gelu dtype=f32 count=0..9", "gelu dtype=f32 count=9"},
        {"gelu dtype=f32 count=9..9", "gelu dtype=f32 count=9..9"},
        {"nms dtype=f32 boxes=5..9", "nms dtype=f32 boxes=5..9"},
        {"reverse dtype=u8 shape=4x2..6x3 axes=-1", "reverse dtype=u8 shape=4x2..6x3 axes=2"},
    };
    for (int i = 0; i < VO_COUNT(spellings); i++) {
        char canonical[VO_MAX_KEY];
        const vo_line line = parse(spellings[i][0]);
        vo_print_canonical(&line, canonical);
        assert_string_equal(canonical, spellings[i][1]);
    }
}

static void a_bad_range_names_its_key(void **state) {
    (void)state;
    static const char *const refusals[][2] = {
        {FRAMES "h=2160..64 w=8 size=4", "h=2160..64: a range must have its least size first"},
        {FRAMES "h=8 w=8 size=4x9..8", "size[1]=9..8: a range must have its least size first"},
        {"gelu dtype=f32 count=9..8", "count=9..8: a range must"},
        {FRAMES "h=.. w=8 size=4", "h=..: a range needs both ends"},
        {FRAMES "h=64.. w=8 size=4", "h=64..: a range needs both ends"},
        {FRAMES "w=8 h=..64 size=4", "h=..64: a range needs both ends"},
        {FRAMES "h=1..2..3 w=8 size=4", "h=2..3: must be an integer"},
        {FRAMES "h=0..8 w=8 size=4", "h=0: must be an integer from 1"},
        {FRAMES "h=8 w=8 size=4 fill=0..1", "fill=0..1: it cannot have a range"},
        {FRAMES "h=8 w=8 size=2..4 canvas=4", "size[0]=2..4: it cannot have a range, as no tensor"},
        {FRAMES "h=8 w=8 size=4 align=4..16", "align=4..16: it cannot have a range"},
        {"linear dtype=f32 rows=4 in=4..8 out=4",
         "in=4..8: it cannot have a range, as it is a size of weight"},
        {"mask_postprocess dtype=f32 n=1 h=4 w=4 size=8..64 out=bits", "size[1]=8..64: it cannot"},
        {"mask_upscale dtype=f32 n=1 c=8 h=2 w=2 masks=0..4", "only a part of the range has hyper"},
        {"rgb_encode dtype=f32 n=1 h=3..8 w=4 factor=2", "h=3 is not a multiple of factor=2"},
        {"reverse dtype=u8 shape=4x4 axes=0..1", "axes[0]=0..1: it cannot"},
    };
    for (int i = 0; i < VO_COUNT(refusals); i++) {
        vo_line line;
        assert_invalid(vo_line_parse(refusals[i][0], &vo_default_preference, &line),
                       refusals[i][1]);
    }
}

static void two_descriptors_make_a_range(void **state) {
    (void)state;
    visops_preprocess_desc most = VISOPS_PREPROCESS_DESC_INIT;
    most.n = 2;
    most.h = most.w = 90;
    most.size[0] = most.size[1] = 32;
    visops_preprocess_desc least = most;
    least.h = 10;
    least.size[1] = 16;
    visops_plan *plan;
    assert_ok(visops_preprocess_select_range(test_context, &least, &most, NULL, &plan));
    assert_string_equal(visops_plan_choice(plan)->problem,
                        "preprocess dtype=f32 n=2 h=10..90 w=90 size=32x16..32");
    visops_plan_release(plan);
    assert_invalid(visops_preprocess_select_range(test_context, &most, &least, NULL, &plan),
                   "preprocess: h=90..10: a range must have its least size first");
    assert_invalid(visops_preprocess_select_range(test_context, NULL, &most, NULL, &plan),
                   "the least descriptor");
    least.antialias = !most.antialias;
    assert_invalid(visops_preprocess_select_range(test_context, &least, &most, NULL, &plan),
                   "differ in antialias");
    assert_null(plan);
}

static visops_status describe_output(const visops_plan *plan, visops_tensor input,
                                     visops_tensor *output) {
    visops_args args = VISOPS_ARGS_INIT;
    args.tensors = (const visops_tensor *[]){&input};
    args.tensor_count = 1;
    *output = (visops_tensor)VISOPS_TENSOR_INIT;
    return visops_describe_output(plan, &args, 1, output);
}

static visops_tensor frames(int64_t n, int64_t h, int64_t w) {
    return visops_frames(NULL, VISOPS_U8, n, h, w, 3 * w);
}

static void a_size_outside_its_range_is_refused_with_both(void **state) {
    (void)state;
    visops_tensor output;
    visops_plan *plan = plan_for("rgb_encode dtype=f32 n=1..2 h=4..40 w=8 factor=2");
    assert_ok(describe_output(plan, frames(1, 6, 8), &output));
    assert_int_equal(output.shape[2], 3);
    assert_invalid(describe_output(plan, frames(1, 42, 8), &output),
                   "input has 42 along axis 1, but the plan is for h from 4 to 40");
    assert_invalid(describe_output(plan, frames(1, 2, 8), &output), "has 2 along axis 1, but");
    assert_invalid(describe_output(plan, frames(0, 4, 8), &output), "for n from 1 to 2");
    assert_invalid(describe_output(plan, frames(1, 7, 8), &output), "h=7 is not a multiple");
    visops_plan_release(plan);

    plan = plan_for("rgb_decode dtype=f32 n=1 h=4..40 w=8 factor=2");
    assert_ok(
        describe_output(plan, visops_image(NULL, VISOPS_F32, VISOPS_NCHW, 4, 3, 5, 4), &output));
    assert_int_equal(output.shape[1], 10);
    assert_invalid(
        describe_output(plan, visops_image(NULL, VISOPS_F32, VISOPS_NCHW, 4, 3, 21, 4), &output),
        "has 21 along axis 2, but the plan is for h from 4 to 40, with one for every 2");
    visops_plan_release(plan);
}

static void tensors_within_a_range_share_its_plan(void **state) {
    (void)state;
    const visops_tensor small = frames(1, 20, 30), large = frames(1, 50, 30);
    const char *line = "preprocess dtype=f16 h=16..64 size=8..16";
    visops_plan *first, *second;
    assert_ok(
        visops_select_for(test_context, line, (const visops_tensor *[]){&small}, 1, NULL, &first));
    assert_ok(
        visops_select_for(test_context, line, (const visops_tensor *[]){&large}, 1, NULL, &second));
    assert_ptr_equal(first, second);
    assert_string_equal(first->problem_text,
                        "preprocess dtype=f16 n=1 h=16..64 w=30 size=8..16x8..16");
    visops_plan_release(first);
    visops_plan_release(second);
}

static void only_a_count_that_the_line_gives_has_steps(void **state) {
    (void)state;
    const visops_tensor input = visops_vector(NULL, VISOPS_F32, 10000), *tensors[] = {&input};
    visops_plan *own, *maximum;
    assert_ok(visops_select_for(test_context, "gelu", tensors, 1, NULL, &own));
    assert_ok(visops_select_for(test_context, "gelu count=10000", tensors, 1, NULL, &maximum));
    assert_int_equal(own->ladder->steps.count, 1);
    assert_int_equal(maximum->ladder->steps.count, 3);
    visops_plan_release(own);
    visops_plan_release(maximum);
}

// Databases hold the steps, so these must not change.
static void steps_are_where_they_were_released(void **state) {
    (void)state;
    static const char *const expected[][2] = {
        {"linear dtype=bf16 rows=630 in=3072 out=768", " 1 2 4 8 16 32 64 128 256 630"},
        {"linear dtype=bf16 rows=100..1024 in=3072 out=768", " 128 256 512 1024"},
        {"linear dtype=bf16 rows=8..8 in=3072 out=768", " 8"},
        {"gelu dtype=f32 count=10000", " 2048 4096 10000"},
        {"gelu dtype=f32 count=0", " 0"},
        {"nms dtype=f32 boxes=2000 max_keep=100", " 512x100 1024x100 2000x100"},
        {"gru dtype=f32 batch=2 seq=3 input=64 hidden=64", " 1x1 2x1 1x2 2x2 1x3 2x3"},
        {FRAMES "h=64..2160 w=64..3840 size=224",
         " 1x64x64 1x128x160 1x256x320 1x512x768 1x1024x1792 1x2160x3840"},
        {"rgb_encode dtype=f32 n=1 h=33..330 w=33..330 factor=3",
         " 1x33x33 1x66x66 1x165x165 1x330x330"},
    };
    for (int i = 0; i < VO_COUNT(expected); i++) {
        const vo_line line = parse(expected[i][0]);
        vo_steps steps;
        vo_list_steps(&line.problem, &line.range, &steps);
        char listed[VO_MAX_KEY];
        vo_text text = VO_TEXT(listed);
        for (int step = 0; step < steps.count; step++) {
            vo_append(&text, " ");
            vo_append_extents(&text, steps.sizes[step], line.range.count);
        }
        assert_string_equal(listed, expected[i][1]);
    }
}

// Such as "tuned fast 4096".
static const char *kernel_at(const visops_plan *plan, int64_t count) {
    const visops_tensor input = visops_vector(NULL, VISOPS_F32, count);
    visops_args args = VISOPS_ARGS_INIT;
    args.tensors = (const visops_tensor *[]){&input};
    args.tensor_count = 1;
    visops_kernel_info info = VISOPS_KERNEL_INFO_INIT;
    assert_ok(visops_describe_kernel(plan, &args, &info));
    const char *variant = strstr(info.sku, "variant=") + strlen("variant=");
    return format("%s %.*s %s", vo_source_names[info.source], (int)strcspn(variant, " "), variant,
                  strchr(strstr(info.problem, "count"), '=') + 1);
}

static void each_step_has_its_own_default(void **state) {
    (void)state;
    FAKE_VARIANTS({"few", .most = 4096, .workspace = 1000, .nondeterministic = true},
                  {"many", .us = 1});
    visops_context *context = fake_context(NULL, NULL);
    vo_line line = fake_line(20000);
    line.preference.deterministic = 0;
    visops_plan *plan, *other;
    assert_ok(fake_select(context, &line, &plan));
    assert_string_equal(kernel_at(plan, 20000), "default many 20000");
    assert_string_equal(kernel_at(plan, 4097), "default many 8192");
    assert_string_equal(kernel_at(plan, 4096), "default few 4096");
    assert_string_equal(visops_plan_sku(plan)->variant, "many");
    assert_int_equal(visops_plan_workspace_size(plan), vo_with_slack(1000));
    assert_false(visops_plan_precision_guarantee(plan)->deterministic);

    line.preference.max_workspace = 0;
    assert_ok(fake_select(context, &line, &other));
    assert_string_equal(kernel_at(other, 4096), "default many 4096");
    visops_plan_release(other);

    line = fake_line(20000);
    line.preference.pin = visops_plan_sku(plan)->text;
    assert_ok(fake_select(context, &line, &other));
    assert_string_equal(kernel_at(other, 4096), "pinned many 20000");
    visops_plan_release(other);

    line.preference.pin = visops_plan_pin(plan);
    assert_ok(fake_select(context, &line, &other));
    assert_string_equal(kernel_at(other, 4096), "pinned few 4096");
    visops_plan_release(other);
    visops_context_release(context);

    FAKE_VARIANTS({"few", .revision = 9}, {"many", .us = 1});
    context = fake_context(NULL, NULL);
    assert_status(fake_select(context, &line, &other), VISOPS_PIN_UNAVAILABLE, "few");
    line.preference.pin = format("%s; steps; 4096 few", visops_plan_sku(plan)->text);
    assert_invalid(fake_select(context, &line, &other), "where a step's kernel should be");
    visops_plan_release(plan);
    visops_context_release(context);
}

static void a_step_keeps_its_variant_in_the_layout_of_the_largest(void **state) {
    (void)state;
    FAKE_VARIANTS({"usual", .packs = true, .has_depth = true}, {"last", .packs = true});
    visops_context *context = fake_context(NULL, NULL);
    const vo_line line = fake_line(20000);
    visops_plan *plan;
    assert_ok(fake_select(context, &line, &plan));
    assert_string_equal(kernel_at(plan, 4096), "default usual 4096");
    const vo_config *least = &plan->ladder->rungs[0].kernel.config;
    assert_int_equal(least->values[0], 16);
    assert_int_equal(least->values[1], 1); // its own, as that knob does not change the layout
    visops_plan_release(plan);
    visops_context_release(context);
}

static int packed_tile;

static visops_status note_packed_tile(const fake_run *run) {
    if (run->packed_tile) // the verifier also brings plain weights
        packed_tile = run->packed_tile;
    return fake_multiply(run);
}

static void extents_that_pack_in_two_ways_have_both_packings(void **state) {
    (void)state;
    FAKE_VARIANTS({"usual", .packs = true, .run = note_packed_tile});
    vo_operator op = fake_operator;
    vo_field fields[] = {op.fields[0], op.fields[1], op.fields[2], op.fields[3], {0}};
    fields[2].flags &= ~(unsigned)VO_LIVE; // so that `count` is an extent
    op.fields = fields;
    vo_line wide = fake_line(20000);
    vo_problem least = fake_line(100).problem;
    wide.problem.op = least.op = &op;
    assert_ok(vo_range_settle(&least, &wide.problem, &wide.range));
    visops_context *context = fake_context(NULL, NULL);
    visops_plan *plan;
    assert_ok(vo_select(context, &wide, &plan));
    for (int64_t count = 3001; count < 9000; count += 5000) {
        const vo_line call = vo_line_at(&wide, &count);
        vo_fixture fixture;
        vo_finding finding;
        packed_tile = 0;
        assert_ok(vo_fixture_create(&context->device, &call.problem, 1, &fixture));
        assert_ok(vo_fixture_expect(&fixture, 100));
        assert_ok(vo_fixture_place_for_checking(&fixture));
        assert_ok(vo_verify(&fixture, plan, &finding));
        assert_string_equal(finding.fault, "");
        assert_int_equal(packed_tile, count > 4096 ? 16 : 8);
        vo_fixture_destroy(&fixture);
    }
    visops_plan_release(plan);
    visops_context_release(context);
}

static void a_strict_plan_has_only_its_tuned_steps(void **state) {
    (void)state;
    FAKE_VARIANTS({"usual", .us = 30}, {"few", .us = 10, .most = 4096}, {"many", .us = 20});
    vo_line line = fake_line(1 << 20);
    const vo_line step = fake_line(4096);
    tune_into(test_database_path, &line);
    tune_into(test_database_path, &step);
    visops_context *context = fake_context(test_database_path, NULL);
    visops_plan *plan;
    assert_ok(fake_select(context, &line, &plan));
    assert_string_equal(kernel_at(plan, 3000), "tuned few 4096");
    assert_string_equal(kernel_at(plan, 2000), "borrowed few 2048");
    assert_string_equal(kernel_at(plan, 300000), "borrowed many 524288");
    visops_plan_release(plan);

    line.preference.strict = 1;
    assert_ok(fake_select(context, &line, &plan));
    assert_string_equal(kernel_at(plan, 2000), "tuned few 4096");
    assert_string_equal(kernel_at(plan, 5000), "tuned many 1048576");
    visops_plan_release(plan);
    visops_context_release(context);
}

// At 4096, `plain` wins but packs unlike `usual`, which takes `us` there and 20 at 8192.
static const char *kernel_beside_a_later_step(double us) {
    const vo_line line = fake_line(8192), step = fake_line(4096);
    FAKE_VARIANTS({"usual", .us = us, .packs = true}, {"plain", .us = 15, .most = 4096});
    tune_into(test_database_path, &step);
    FAKE_VARIANTS({"usual", .us = 20, .packs = true}, {"plain", .most = 4096});
    tune_into(test_database_path, &line);
    visops_context *context = fake_context(test_database_path, NULL);
    visops_plan *plan, *again;
    assert_ok(fake_select(context, &line, &plan));
    vo_line pinned = line;
    pinned.preference.pin = visops_plan_pin(plan);
    assert_ok(fake_select(context, &pinned, &again));
    assert_string_equal(visops_plan_pin(again), visops_plan_pin(plan));
    const char *kernel = kernel_at(plan, 4096);
    visops_plan_release(again);
    visops_plan_release(plan);
    visops_context_release(context);
    return kernel;
}

static void a_step_that_loses_its_winner_yields_to_a_faster_one(void **state) {
    (void)state;
    assert_string_equal(kernel_beside_a_later_step(30), "tuned usual 8192");
    assert_string_equal(kernel_beside_a_later_step(21), "tuned usual 4096");
}

int test_steps(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ranges_have_one_spelling),
        cmocka_unit_test(a_bad_range_names_its_key),
        cmocka_unit_test(two_descriptors_make_a_range),
        cmocka_unit_test(a_size_outside_its_range_is_refused_with_both),
        cmocka_unit_test(tensors_within_a_range_share_its_plan),
        cmocka_unit_test(only_a_count_that_the_line_gives_has_steps),
        cmocka_unit_test(steps_are_where_they_were_released),
        cmocka_unit_test(each_step_has_its_own_default),
        cmocka_unit_test(a_step_keeps_its_variant_in_the_layout_of_the_largest),
        cmocka_unit_test(extents_that_pack_in_two_ways_have_both_packings),
        cmocka_unit_test_setup(a_strict_plan_has_only_its_tuned_steps, use_new_database),
        cmocka_unit_test_setup(a_step_that_loses_its_winner_yields_to_a_faster_one,
                               use_new_database),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
