// visops_select_for, and the catalogue that says which keys it can deduce.
#include "tests/generators.h"
#include "tests/specimens.h"

#include "core/dtype.h"
#include "kernels/addend.h"
#include "visops/preprocess.h"
#include "visops/visops.h"

enum { RANDOM_LINES = 150 };

#define TENSORS(...)                                                                               \
    (const visops_tensor *const[]){__VA_ARGS__},                                                   \
        VO_COUNT(((const visops_tensor *const[]){__VA_ARGS__}))
#define SHAPE(dtype, ...)                                                                          \
    visops_dense(NULL, dtype, VO_COUNT(((const int64_t[]){__VA_ARGS__})),                          \
                 (const int64_t[]){__VA_ARGS__})

// Addresses far apart, which nothing reads.
static void *address(int index, int64_t offset) {
    return (void *)(((intptr_t)(index + 1) << 40) + offset); // NOLINT(performance-no-int-to-ptr)
}

static void assert_deduces(const char *line, const visops_tensor *const *tensors, int count,
                           const char *expected) {
    visops_plan *plan;
    char canonical[VO_MAX_KEY];
    const vo_line whole = parse(expected);
    vo_print_problem(&whole.problem, &whole.preference, canonical);
    assert_ok(visops_select_for(test_context, line, tensors, count, NULL, &plan));
    assert_string_equal(visops_plan_choice(plan)->problem, canonical);
    visops_plan_release(plan);
}

static void assert_refuses(const char *line, const visops_tensor *const *tensors, int count,
                           const char *words) {
    visops_plan *plan = address(0, 0);
    assert_invalid(visops_select_for(test_context, line, tensors, count, NULL, &plan), words);
    assert_null(plan);
}

static const visops_key_info *key_named(const char *op, const char *name) {
    const visops_key_info *key;
    for (int i = 0; (key = visops_catalogue_key(op, i)); i++)
        if (!strcmp(key->name, name))
            return key;
    fail_msg("%s has no key %s", op, name);
    return NULL;
}

// An addend alone means add=before, and frames without chroma mean format=rgb8.
static bool needs_saying(const vo_problem *problem, const vo_field *field) {
    if (field->names == vo_add_names)
        return vo_field_integer(field, &problem->desc) == VISOPS_ADD_AFTER;
    return !strcmp(field->name, "format") &&
           vo_field_integer(field, &problem->desc) != VISOPS_FORMAT_NV12;
}

static const char *without_deducible_keys(const vo_problem *problem) {
    char line[VO_MAX_LINE];
    vo_text text = VO_TEXT(line);
    vo_append(&text, "%s", problem->op->name);
    for (const vo_field *field = problem->op->fields; field->name; field++) {
        if (key_named(problem->op->name, field->name)->from_tensors &&
            !needs_saying(problem, field))
            continue;
        vo_append(&text, " %s=", field->name);
        vo_field_print(field, &problem->desc, &text);
    }
    return format("%s", line);
}

// As little aligned as the problem allows, and with gaps if it takes any.
static void place(const vo_problem *problem, int index, visops_tensor *tensor) {
    const vo_view view = vo_operand_view(problem, index);
    tensor->data =
        address(index, vo_max(problem->desc.common.align, vo_dtypes[tensor->dtype].size));
    if (view == VO_DENSE)
        return;
    const int64_t length = vo_rows_of(tensor, view).length;
    vo_set_pitch(tensor, view, length + vo_pitch_step(problem, index, tensor->dtype, length));
}

// The tensors may leave these open, and the same ones then mean the same under either value.
static bool only_places_elements(const vo_field *field) {
    return field->names == vo_layout_names || !strcmp(field->name, "pitched") ||
           !strcmp(field->name, "align");
}

static void assert_same_meaning(const vo_problem *whole, const visops_plan *plan) {
    for (const vo_field *field = whole->op->fields; field->name; field++)
        if (!only_places_elements(field) &&
            memcmp((const char *)&whole->desc + field->offset,
                   (const char *)&plan->problem.desc + field->offset, field->size) != 0)
            fail_msg("%s is wrong in %s", field->name, plan->problem_text);
    assert_true(plan->problem.desc.common.align >= vo_min(whole->desc.common.align, 16));
    assert_true(vo_is_pitched(&plan->problem) <= vo_is_pitched(whole));
}

static void check_round_trip(const char *line) {
    const vo_problem whole = parse(line).problem;
    visops_tensor tensors[VO_MAX_OPERANDS];
    const visops_tensor *pointers[VO_MAX_OPERANDS] = {0};
    visops_args args = VISOPS_ARGS_INIT;
    args.tensors = pointers;
    args.tensor_count = vo_operand_count(whole.op);
    whole.op->describe(&whole.desc, tensors);
    for (int i = 0; i < args.tensor_count; i++) {
        place(&whole, i, &tensors[i]);
        pointers[i] = vo_operand_role(&whole, i) == VISOPS_UNUSED ? NULL : &tensors[i];
    }
    visops_plan *plan;
    if (visops_select_for(test_context, without_deducible_keys(&whole), pointers, args.tensor_count,
                          NULL, &plan) != VISOPS_OK)
        fail_msg("%s: %s", line, visops_last_error());
    assert_same_meaning(&whole, plan);
    args.workspace = address(VO_MAX_OPERANDS, 0);
    args.workspace_size = visops_plan_workspace_size(plan);
    if (visops_can_implement(plan, &args) != VISOPS_OK)
        fail_msg("%s became %s: %s", line, plan->problem_text, visops_last_error());
    visops_plan_release(plan);
}

static void tensors_give_back_their_problem(void **state) {
    const vo_operator *op = *state;
    vo_random random = {1};
    for (int i = 0; specimen(op, i); i++)
        check_round_trip(specimen(op, i));
    for (int i = 0; i < RANDOM_LINES; i++)
        check_round_trip(random_line(op, &random));
}

static void spoil(visops_tensor *tensor, vo_random *random) {
    static const int64_t numbers[] = {INT64_MIN, -1, 0, 1, 3, 1 << 30, INT64_C(1) << 47, INT64_MAX};
    const int part = draw(random, 0, 7), axis = draw(random, 0, 3);
    if (part == 0)
        tensor->rank = draw(random, 0, VISOPS_MAX_RANK);
    else if (part == 1)
        tensor->dtype = draw(random, -1, VO_DTYPE_COUNT);
    else
        (part % 2 ? tensor->shape : tensor->strides)[axis] = ONE_OF(random, numbers);
}

// The sanitizers watch the arithmetic.
static void bad_tensors_give_a_plan_or_a_cause(void **state) {
    const vo_operator *op = *state;
    const int count = vo_operand_count(op);
    vo_random random = {2};
    int refused = 0;
    for (int round = 0; round < 4 * RANDOM_LINES; round++) {
        const vo_problem whole = parse(random_line(op, &random)).problem;
        visops_tensor tensors[VO_MAX_OPERANDS];
        const visops_tensor *pointers[VO_MAX_OPERANDS];
        op->describe(&whole.desc, tensors);
        for (int i = 0; i < count; i++) {
            place(&whole, i, &tensors[i]);
            while (!draw(&random, 0, 2))
                spoil(&tensors[i], &random);
            pointers[i] = vo_operand_role(&whole, i) != VISOPS_UNUSED && draw(&random, 0, 7)
                              ? &tensors[i]
                              : NULL;
        }
        visops_plan *plan;
        vo_set_error("%s", "");
        const visops_status status = visops_select_for(test_context, without_deducible_keys(&whole),
                                                       pointers, count, NULL, &plan);
        assert_true(status == VISOPS_OK ? plan != NULL : !plan && *visops_last_error());
        refused += status == VISOPS_INVALID_ARGUMENT;
        visops_plan_release(plan);
    }
    assert_true(refused > 0);
}

static void sizes_name_keys_and_axes(void **state) {
    const vo_operator *op = *state;
    const vo_problem problem = parse(specimen(op, 0)).problem;
    visops_tensor tensors[VO_MAX_OPERANDS];
    op->describe(&problem.desc, tensors);
    for (int i = 0; i < vo_operand_count(op); i++) {
        char sizes[VO_MAX_KEY], *rest = sizes;
        vo_text text = VO_TEXT(sizes);
        vo_append(&text, "%s", op->operands[i].sizes ? op->operands[i].sizes : "-");
        int axes = 0;
        for (const char *name; (name = strsep(&rest, " ")); axes++)
            assert_true(!strcmp(name, "-") || key_named(op->name, name)->from_tensors);
        assert_true(axes <= tensors[i].rank);
    }
}

static void a_slice_gives_its_layout_pitches_and_types(void **state) {
    (void)state;
    visops_tensor slice = visops_image(NULL, VISOPS_F16, VISOPS_NHWC, 2, 128, 5, 7);
    slice.shape[1] = 64;
    const visops_tensor gamma = visops_vector(NULL, VISOPS_F32, 64);
    const char *whole = "group_norm dtype=f16 layout=nhwc n=2 c=64 h=5 w=7 groups=32 act=silu "
                        "pitched=1 weight_dtype=f32";
    assert_deduces("group_norm groups=32 act=silu", TENSORS(&slice, &gamma), whole);
    slice = visops_image(NULL, VISOPS_F16, VISOPS_NHWC, 2, 66, 5, 7);
    slice.shape[1] = 64;
    assert_deduces("group_norm groups=32 act=silu", TENSORS(&slice, &gamma),
                   format("%s align=4", whole));
}

static void operands_that_are_there_are_switched_on(void **state) {
    (void)state;
    const visops_tensor input = SHAPE(VISOPS_BF16, 2, 5, 12), bias = SHAPE(VISOPS_BF16, 8),
                        weight = SHAPE(VISOPS_BF16, 8, 3, 2, 2),
                        bound = visops_dense(NULL, VISOPS_F32, 0, NULL);
    const char *plain = "linear dtype=bf16 rows=10 in=12 out=8";
    assert_deduces("linear", TENSORS(&input, &weight), plain);
    assert_deduces("linear", TENSORS(&input, &weight, &bias, &bound, &bound, &bound, &bound),
                   format("%s bias=1 clip=1", plain));
    assert_deduces("linear bias=0", TENSORS(&input, &weight, &bias), plain);

    const visops_tensor fine = SHAPE(VISOPS_F32, 1, 4, 9, 9), half = SHAPE(VISOPS_F32, 1, 4, 5, 5),
                        other = SHAPE(VISOPS_F32, 1, 4, 4, 3), rois = SHAPE(VISOPS_F32, 6, 5);
    const char *pyramid = "roi_align_fpn dtype=f32 n=1 c=4 h=9 w=9 rois=6";
    assert_deduces("roi_align_fpn rois=6", TENSORS(&fine, &half), format("%s levels=2", pyramid));
    assert_deduces("roi_align_fpn", TENSORS(&fine, &half, &other, 0, 0, 0, 0, 0, &rois),
                   format("%s levels=3 level_sizes=5x5,4x3", pyramid));
    assert_refuses("roi_align_fpn rois=6", TENSORS(&fine, NULL, &other), "level1 is missing");
}

static void sizes_are_solved_for(void **state) {
    (void)state;
    const visops_tensor views = SHAPE(VISOPS_F16, 18, 3, 4, 5), frame = SHAPE(VISOPS_U8, 6, 8, 3);
    assert_deduces("rgb_decode factor=3", TENSORS(&views),
                   "rgb_decode dtype=f16 n=2 h=12 w=15 factor=3");
    assert_refuses("rgb_decode factor=2", TENSORS(&views),
                   "input has 18 along axis 0, which no value of n gives: with 5 it would have 20");
    assert_deduces("preprocess dtype=f16 size=4", TENSORS(&frame),
                   "preprocess dtype=f16 n=1 h=6 w=8 size=4x4");

    const visops_tensor steps = SHAPE(VISOPS_F32, 2, 9, 5), w_hh = SHAPE(VISOPS_F32, 4, 21, 7);
    assert_deduces("gru bidirectional=1", TENSORS(&steps, NULL, &w_hh),
                   "gru dtype=f32 batch=2 seq=9 input=5 hidden=7 layers=2 bidirectional=1");
}

static void the_line_wins_and_the_rest_takes_defaults(void **state) {
    (void)state;
    const visops_tensor image = visops_image(NULL, VISOPS_F16, VISOPS_NHWC, 2, 8, 3, 3),
                        pixel = visops_image(NULL, VISOPS_F16, VISOPS_NHWC, 2, 8, 1, 1),
                        pooled = SHAPE(VISOPS_F16, 4, 8, 2, 3);
    assert_deduces("resize_nearest2x n=16 dtype=f32 layout=nchw deterministic=0", TENSORS(&image),
                   "resize_nearest2x dtype=f32 n=16 c=8 h=3 w=3 deterministic=0");
    assert_deduces("resize_nearest2x", TENSORS(&pixel),
                   "resize_nearest2x dtype=f16 n=2 c=8 h=1 w=1");
    assert_deduces("roi_align rois=4", TENSORS(&image),
                   "roi_align dtype=f16 layout=nhwc n=2 c=8 h=3 w=3 rois=4");
    assert_deduces("roi_align rois=4", TENSORS(&image, NULL, &pooled),
                   "roi_align dtype=f16 layout=nhwc out_layout=nchw n=2 c=8 h=3 w=3 rois=4 "
                   "pooled=2x3");
    assert_deduces("gelu dtype=f32 count=3", NULL, 0, "gelu dtype=f32 count=3");
}

static void addresses_lower_the_alignment_where_that_helps(void **state) {
    (void)state;
    const char *line = "linear dtype=f32 rows=3 in=4 out=8";
    visops_tensor input = SHAPE(VISOPS_F32, 3, 4), weight = SHAPE(VISOPS_F32, 8, 4);
    assert_deduces("linear", TENSORS(&input, &weight), line);
    input.data = address(0, 8);
    assert_deduces("linear", TENSORS(&input, &weight), format("%s align=8", line));
    assert_deduces("linear align=16", TENSORS(&input, &weight), line);
    weight.data = address(1, 4);
    assert_deduces("linear", TENSORS(&input, &weight), format("%s align=4", line));
    weight.strides[0] = 1;
    weight.strides[1] = 8;
    assert_deduces("linear", TENSORS(&input, &weight), format("%s align=8", line));
}

static void tensors_of_one_problem_share_its_plan(void **state) {
    (void)state;
    const visops_tensor tensors[] = {SHAPE(VISOPS_F32, 6, 4), SHAPE(VISOPS_F32, 24),
                                     SHAPE(VISOPS_F32, 6, 4), SHAPE(VISOPS_F16, 6, 4)};
    visops_plan *plans[VO_COUNT(tensors)];
    for (int i = 0; i < VO_COUNT(tensors); i++)
        assert_ok(visops_select_for(test_context, "gelu", TENSORS(&tensors[i]), NULL, &plans[i]));
    assert_ptr_equal(plans[0], plans[1]);
    assert_ptr_equal(plans[0], plans[2]);
    assert_ptr_not_equal(plans[0], plans[3]);
    for (int i = 0; i < VO_COUNT(tensors); i++)
        visops_plan_release(plans[i]);
}

static void errors_name_the_key_or_the_operand(void **state) {
    (void)state;
    const visops_tensor image = SHAPE(VISOPS_F32, 1, 6, 3, 3), frame = SHAPE(VISOPS_U8, 6, 8, 3);
    assert_refuses("group_norm", TENSORS(&image), "group_norm needs a value for groups");
    assert_refuses("group_norm groups=4", TENSORS(&image), "c=6 is not a multiple of groups=4");
    assert_refuses("resize_bilinear", TENSORS(&image), "for size (output would give size)");
    assert_refuses("rgb_encode", TENSORS(&frame), "for dtype (output would give dtype)");
    assert_refuses("gelu", TENSORS(&frame), "input has dtype u8, but dtype must be one of f32");
    assert_refuses("arg_reduce", TENSORS(&image), "input has rank 4, expected 3");
    assert_refuses("gelu", TENSORS(&image, NULL, NULL), "tensor_count is 3, but gelu has 2");
    assert_refuses("gelu", NULL, 1, "tensors is NULL");
    assert_refuses("gelu", NULL, -1, "tensor_count is -1");
    assert_refuses(" ", TENSORS(&image), "the problem line is blank");
    assert_refuses(NULL, TENSORS(&image), "the problem line is NULL");

    visops_tensor bad = image;
    bad.shape[1] = -6;
    assert_refuses("gelu", TENSORS(&bad), "input has a negative extent");
    bad.shape[1] = INT64_MAX;
    assert_refuses("layer_norm2d", TENSORS(&bad), "which no value of c gives");
    bad.rank = 9;
    assert_refuses("gelu", TENSORS(&image, &bad), "output has rank 9");
    bad.struct_size = 8;
    assert_refuses("gelu", TENSORS(&bad), "input has struct_size 8");
}

static void the_catalogue_lists_what_plans_have(void **state) {
    (void)state;
    int count = 0;
    for (const visops_operator_info *op; (op = visops_catalogue_operator(count)); count++) {
        visops_plan *plan;
        assert_ok(visops_select(test_context, specimen(vo_operators[count], 0), NULL, &plan));
        assert_string_equal(op->name, visops_plan_sku(plan)->op);
        assert_string_equal(op->category, visops_plan_sku(plan)->category);
        for (int i = 0; i < plan->operand_count; i++)
            assert_string_equal(visops_catalogue_operand(op->name, i)->name,
                                visops_plan_operand(plan, i)->name);
        assert_null(visops_catalogue_operand(op->name, plan->operand_count));
        visops_plan_release(plan);
    }
    assert_null(vo_operators[count]);
    assert_null(visops_catalogue_operator(-1));
    assert_null(visops_catalogue_operand("conv", 0));
    assert_null(visops_catalogue_key(NULL, 0));
    assert_null(visops_catalogue_key("gelu", -1));
}

static void the_catalogue_describes_operands_and_keys(void **state) {
    (void)state;
    const visops_operand_info *level = visops_catalogue_operand("roi_align_fpn", 2),
                              *gamma = visops_catalogue_operand("group_norm", 1);
    assert_string_equal(level->switched_by, "levels");
    assert_true(level->switched_from == 3 && level->role == VISOPS_INPUT && !level->optional);
    assert_true(!gamma->switched_by && gamma->role == VISOPS_WEIGHT && gamma->optional);

    const visops_key_info *groups = key_named("group_norm", "groups"),
                          *layout = key_named("group_norm", "layout"),
                          *weights = key_named("group_norm", "weight_dtype");
    assert_true(groups->required && !groups->from_tensors && !groups->default_value);
    assert_true(!layout->required && layout->from_tensors && layout->affects_speed);
    assert_string_equal(layout->allowed, "one of nchw, nhwc");
    assert_string_equal(layout->default_value, "nchw");
    assert_string_equal(weights->follows, "dtype");
    assert_false(key_named("group_norm", "eps")->affects_speed);
    assert_string_equal(key_named("group_norm", "math")->default_value, "full");
}

int test_deduction(void) {
    const struct CMUnitTest for_each[] = {
        cmocka_unit_test(tensors_give_back_their_problem),
        cmocka_unit_test(bad_tensors_give_a_plan_or_a_cause),
        cmocka_unit_test(sizes_name_keys_and_axes),
    };
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_slice_gives_its_layout_pitches_and_types),
        cmocka_unit_test(operands_that_are_there_are_switched_on),
        cmocka_unit_test(sizes_are_solved_for),
        cmocka_unit_test(the_line_wins_and_the_rest_takes_defaults),
        cmocka_unit_test(addresses_lower_the_alignment_where_that_helps),
        cmocka_unit_test(tensors_of_one_problem_share_its_plan),
        cmocka_unit_test(errors_name_the_key_or_the_operand),
        cmocka_unit_test(the_catalogue_lists_what_plans_have),
        cmocka_unit_test(the_catalogue_describes_operands_and_keys),
    };
    return run_for_each_operator(for_each, VO_COUNT(for_each)) +
           cmocka_run_group_tests(tests, NULL, NULL);
}
