// An engine's own tensors: folded axes, pitches, slices of one buffer, and what each refusal says.
#include "tests/cases.h"
#include "tests/typed.h"

#include "kernels/dense.h"
#include "tuner/verify.h"

static _Alignas(256) float x[1024], y[1024], w[64];
static visops_plan *plan;

static int release_plan(void **state) {
    (void)state;
    visops_plan_release(plan);
    plan = NULL;
    return 0;
}

static void start(const char *line) {
    release_plan(NULL);
    assert_ok(visops_select(test_context, line, NULL, &plan));
    for (int i = 0; i < VO_COUNT(x); i++) {
        x[i] = (float)i;
        y[i] = -1;
    }
}

static visops_tensor floats(const void *data, int rank, const int64_t *shape) {
    return visops_dense(data, VISOPS_F32, rank, shape);
}

static int last_output(void) {
    int operand = plan->operand_count - 1;
    while (plan->operands[operand].role != VISOPS_OUTPUT)
        operand--;
    return operand;
}

// The first operand, the last output, and `weight` as the second if there is one.
static visops_status run(visops_tensor first, const visops_tensor *weight, visops_tensor last) {
    const visops_tensor *tensors[VO_MAX_OPERANDS] = {&first, weight};
    tensors[last_output()] = &last;
    return visops_run(plan, &(visops_args){.struct_size = sizeof(visops_args),
                                           .workspace = typed_workspace,
                                           .workspace_size = sizeof typed_workspace,
                                           .tensors = tensors,
                                           .tensor_count = plan->operand_count});
}

// Output j of a row is its input j.
static visops_status run_linear(visops_tensor input, visops_tensor output) {
    for (int i = 0; i < 4 * 8; i++)
        w[i] = (float)(i / 8 == i % 8);
    const visops_tensor weight = floats(w, SHAPE(4, 8));
    return run(input, &weight, output);
}

static void assert_output_for(visops_tensor input, visops_tensor expected) {
    visops_tensor output = VISOPS_TENSOR_INIT;
    const visops_args args = {.struct_size = sizeof args,
                              .tensors = (const visops_tensor *[]){&input},
                              .tensor_count = 1};
    assert_ok(visops_describe_output(plan, &args, last_output(), &output));
    assert_memory_equal(&output, &expected, sizeof output);
}

static void leading_axes_fold(void **state) {
    (void)state;
    start("linear dtype=f32 rows=7 in=8 out=4");
    assert_ok(run_linear(floats(x, SHAPE(2, 1, 3, 8)), floats(y, SHAPE(6, 4))));
    assert_true(y[5] == 9 && y[23] == 43 && y[24] == -1);
    assert_ok(run_linear(floats(x + 16, SHAPE(8)), floats(y, SHAPE(1, 1, 4))));
    assert_true(y[3] == 19 && y[5] == 9);
    assert_ok(run_linear(floats(NULL, SHAPE(9, 0, 8)), floats(NULL, SHAPE(9, 0, 4))));
    assert_output_for(floats(x, SHAPE(2, 3, 8)), floats(NULL, SHAPE(2, 3, 4)));
    assert_output_for(floats(x, SHAPE(8)), floats(NULL, SHAPE(4)));
}

static void what_does_not_fold_is_refused(void **state) {
    (void)state;
    start("linear dtype=f32 rows=7 in=8 out=4 pitched=1");
    const visops_tensor input = floats(x, SHAPE(2, 3, 8)), output = floats(y, SHAPE(2, 3, 4));
    assert_invalid(run_linear(floats(x, SHAPE(2, 4, 8)), output),
                   "input has 8 along its leading axes, but the plan is for rows from 0 to 7");
    assert_invalid(run_linear(floats(x, SHAPE(-2, -3, 8)), output), "input has a negative extent");
    assert_invalid(run_linear(floats(x, SHAPE((INT64_C(1) << 62) + 1, 4, 8)), output),
                   "too many elements");
    assert_invalid(run_linear(input, floats(y, SHAPE(2, 2, 4))),
                   "output has shape [2, 2, 4], which does not fold to [6, 4]");
    assert_invalid(run_linear(floats(x, 0, NULL), output), "input has rank 0, expected 2");
    // All tokens but the first.
    assert_invalid(run_linear(strided(input, SHAPE(32, 8, 1)), output),
                   "input has strides [32, 8, 1], expected [24, 8, 1]");
    assert_true(y[0] == -1);
}

static void an_elementwise_call_takes_any_order_of_axes(void **state) {
    (void)state;
    start("gelu dtype=f32 count=30");
    const visops_tensor input = visops_image(x + 8, VISOPS_F32, VISOPS_NHWC, 2, 3, 2, 2);
    visops_tensor output = input;
    output.data = NULL;
    assert_output_for(input, output);
    output.data = y;
    assert_ok(run(input, NULL, output));
    assert_true(y[0] == 8 && y[23] == 31 && y[24] == -1);
    assert_ok(run(floats(x + 40, 0, NULL), NULL, floats(y, SHAPE(1))));
    assert_true(y[0] == 40 && y[1] == 9);

    const visops_tensor planar = floats(y, SHAPE(2, 3, 2, 2));
    assert_invalid(run(input, NULL, planar),
                   "output has strides [12, 4, 2, 1], expected [12, 1, 6, 3]");
    assert_invalid(run(planar, NULL, input),
                   "output has strides [12, 1, 6, 3], expected [12, 4, 2, 1]");
    assert_invalid(run(input, NULL, floats(y, SHAPE(24))),
                   "output has shape [24], and as the input");
    assert_invalid(run(strided(input, SHAPE(12, 1, 3, 3)), NULL, planar), "input has strides");
}

static void slices_of_one_buffer_need_no_copy(void **state) {
    (void)state;
    start("linear dtype=f32 rows=6 in=8 out=4 pitched=1");
    const visops_tensor input = strided(floats(x + 8, SHAPE(2, 3, 8)), SHAPE(72, 24, 1));
    visops_tensor output = strided(floats(x + 16, SHAPE(6, 4)), SHAPE(24, 1));
    assert_ok(run_linear(input, output));
    for (int i = 0; i < VO_COUNT(x); i++)
        assert_true(x[i] == (float)(i < 6 * 24 && i % 24 / 4 == 4 ? i - 8 : i));
    output.data = x + 12;
    assert_invalid(run_linear(input, output), "overlaps input");
    // Its fourth row falls on the input's.
    assert_invalid(run_linear(input, strided(floats(x + 16, SHAPE(6, 4)), SHAPE(28, 1))),
                   "overlaps input");
}

static void a_bad_pitch_is_refused(void **state) {
    (void)state;
    start("linear dtype=f32 rows=3 in=8 out=4 pitched=1");
    const visops_tensor input = floats(x, SHAPE(3, 8)), output = floats(y, SHAPE(3, 4));
    assert_invalid(run_linear(input, strided(output, SHAPE(0, 1))),
                   "output has a row pitch of 0 elements, expected at least 4");
    assert_invalid(run_linear(strided(input, SHAPE(-8, 1)), output), "a row pitch of -8 elements");
    assert_invalid(run_linear(strided(input, SHAPE(INT64_MAX, 1)), output),
                   "above the limit of 2^30");
    assert_invalid(
        run_linear(strided(input, SHAPE(9, 1)), output),
        "input has a row pitch of 9 elements, expected a multiple of 4 (align=1 takes any)");
    assert_invalid(run_linear(strided(input, SHAPE(1, 3)), output),
                   "input has strides [1, 3], expected [8, 1]");
    start("linear dtype=f32 rows=3 in=8 out=4 pitched=1 align=1");
    assert_ok(run_linear(strided(input, SHAPE(9, 1)), output));
    assert_true(y[8] == 18);
    assert_invalid(visops_select(test_context, "layer_norm2d dtype=f32 n=1 c=4 h=2 w=2 pitched=1",
                                 NULL, &(visops_plan *){0}),
                   "pitched=1 needs layout=nhwc");
}

static void a_refusal_names_the_key_that_would_serve(void **state) {
    (void)state;
    start("linear dtype=f32 rows=3 in=8 out=4");
    const visops_tensor rows = floats(x, SHAPE(1, 3, 8)), result = floats(y, SHAPE(3, 4));
    assert_invalid(run_linear(strided(rows, SHAPE(0, 12, 1)), result),
                   "input has strides [0, 12, 1], expected [24, 8, 1] (pitched=1 takes them)");
    assert_invalid(run_linear(strided(rows, SHAPE(0, 9, 1)), result),
                   "(pitched=1 align=1 takes them)");
    visops_tensor weight = strided(floats(w, SHAPE(4, 8)), SHAPE(1, 4));
    assert_invalid(run(rows, &weight, result),
                   "expected [8, 1] (packing takes any that are not negative)");
    weight.dtype = VISOPS_BF16;
    assert_invalid(run(rows, &weight, result), "expected f32 (weight_dtype=bf16 takes it)");

    const visops_tensor planar = floats(x, SHAPE(1, 4, 2, 3)),
                        output = floats(y, SHAPE(1, 4, 2, 3));
    const visops_tensor slice = strided(planar, SHAPE(48, 1, 24, 8));
    const visops_tensor pixels = strided(output, SHAPE(24, 1, 12, 4));
    start("layer_norm2d dtype=f32 n=1 c=4 h=2 w=3");
    assert_invalid(run(strided(planar, SHAPE(24, 1, 12, 4)), NULL, pixels),
                   "(layout=nhwc takes them)");
    assert_invalid(run(slice, NULL, pixels), "(layout=nhwc pitched=1 takes them)");
    // No key takes a crop, nor two layouts.
    assert_invalid(run(strided(planar, SHAPE(48, 1, 20, 4)), NULL, pixels), "input has strides");
    assert_null(strstr(visops_last_error(), "takes"));
    assert_invalid(run(planar, NULL, pixels), "output has strides");
    assert_null(strstr(visops_last_error(), "takes"));
    start("layer_norm2d dtype=f32 n=1 c=4 h=2 w=3 layout=nhwc");
    assert_invalid(run(planar, NULL, output), "(layout=nchw takes them)");
    assert_invalid(run(slice, NULL, pixels), "(pitched=1 takes them)");

    // In place, the two are one view.
    start("layer_norm2d dtype=f32 n=1 c=4 h=2 w=3 layout=nhwc pitched=1");
    assert_ok(run(slice, NULL, slice));
    assert_invalid(run(slice, NULL, strided(planar, SHAPE(72, 1, 36, 12))), "overlaps input");
}

static void matrices_are_never_rounded(void **state) {
    (void)state;
    assert_invalid(visops_select(test_context,
                                 "linear dtype=bf16 rows=1 in=8 out=4 weight_dtype=f32", NULL,
                                 &plan),
                   "weight_dtype=f32 needs dtype=f32");
    start("linear dtype=f16 rows=1 in=8 out=4 weight_dtype=f16");
    assert_string_equal(visops_plan_choice(plan)->problem, "linear dtype=f16 rows=1 in=8 out=4");
}

static void weights_of_16_bits_are_packed_in_16_bits(void **state) {
    (void)state;
    static const char *const lines[] = {"linear rows=100 in=768 out=768",
                                        "gru batch=8 seq=100 input=192 hidden=192 layers=2"};
    for (int i = 0; i < VO_COUNT(lines); i++) {
        start(format("%s dtype=f32", lines[i]));
        const uint64_t wide = visops_plan_packed_size(plan);
        for (int narrow_data = 0; narrow_data < 2; narrow_data++) {
            start(format("%s dtype=%s weight_dtype=bf16", lines[i], narrow_data ? "bf16" : "f32"));
            assert_in_range(visops_plan_packed_size(plan), wide / 2, wide / 2 + VO_KIB);
        }
    }
}

static vo_footprint draw_footprint(vo_random *random, bool *bytes) {
    vo_footprint f = {.start = (uintptr_t)draw(random, 0, 60),
                      .length = draw_size(random, 12),
                      .count = draw_size(random, 8),
                      .images = draw_size(random, 3)};
    f.pitch = draw(random, 0, 1) ? 24 : f.length + draw(random, 0, 20);
    f.image_pitch = (f.count - 1) * f.pitch + f.length + draw(random, 0, 30);
    for (int64_t i = 0; i < f.images * f.count; i++)
        memset(bytes + f.start + i / f.count * f.image_pitch + i % f.count * f.pitch, true,
               (size_t)f.length);
    return f;
}

static void views_overlap_just_where_they_share_a_byte(void **state) {
    (void)state;
    vo_random random = {1};
    int overlaps = 0;
    for (int trial = 0; trial < 20000; trial++) {
        bool first[1024] = {0}, second[1024] = {0}, share = false;
        const vo_footprint a = draw_footprint(&random, first), b = draw_footprint(&random, second);
        for (int i = 0; i < VO_COUNT(first); i++)
            share |= first[i] && second[i];
        assert_int_equal(vo_overlap(&a, &b), share);
        overlaps += share;
    }
    assert_in_range(overlaps, 4000, 16000);
}

static const vo_variant *sound_variant;

static visops_status run_into_a_gap(const vo_kernel *kernel, const vo_call *call) {
    ((float *)call->data[last_output()])[4] = 0;
    return sound_variant->run(kernel, call);
}

static visops_status run_on_a_gap(const vo_kernel *kernel, const vo_call *call) {
    VO_TRY(sound_variant->run(kernel, call));
    *(float *)call->data[last_output()] += 0 * ((const float *)call->data[0])[8];
    return VISOPS_OK;
}

static visops_tensor draw_strided(vo_random *random) {
    visops_tensor tensor = floats(x + draw(random, 0, 30), SHAPE(1, 1, 1, 1));
    for (int axis = 0; axis < tensor.rank; axis++) {
        tensor.shape[axis] = draw(random, 1, 3);
        tensor.strides[axis] = axis == 3 ? 1 : draw_size(random, 60) - 1;
    }
    return tensor;
}

// Gives whether it met any element twice.
static bool mark_elements(const visops_tensor *tensor, bool *marks) {
    bool repeats = false;
    for (int64_t i = 0; i < vo_tensor_elements(tensor); i++) {
        bool *mark = &marks[(const float *)tensor->data - x + vo_strided_offset(tensor, i)];
        repeats |= *mark;
        *mark = true;
    }
    return repeats;
}

static void a_strided_footprint_holds_every_element(void **state) {
    (void)state;
    vo_random random = {5};
    int exact = 0;
    for (int round = 0; round < 2000; round++) {
        const visops_tensor tensor = draw_strided(&random);
        const vo_footprint footprint = vo_footprint_of(&tensor, VO_STRIDED, tensor.data);
        bool marks[VO_COUNT(x)] = {false}, is_exact = true;
        assert_false(mark_elements(&tensor, marks) && vo_is_nested(&tensor));
        for (int i = 0; i < VO_COUNT(x) / 2; i++) {
            const vo_footprint element = vo_buffer_footprint(x + i, sizeof *x);
            assert_true(vo_overlap(&footprint, &element) >= marks[i]);
            is_exact &= vo_overlap(&footprint, &element) == marks[i];
        }
        const bool has_two_levels =
            tensor.shape[0] == 1 || tensor.shape[1] == 1 || tensor.shape[2] == 1;
        assert_true(is_exact || !has_two_levels || !vo_is_nested(&tensor));
        exact += is_exact;
    }
    assert_true(exact > 500);
}

static void the_verifier_poisons_the_gaps(void **state) {
    (void)state;
    test_call c;
    open_call(test_context, "linear dtype=f32 rows=3 in=8 out=4 pitched=1", &c);
    assert_ok(vo_fixture_expect(&c.fixture, INT64_MAX));
    plan = visops_plan_retain(c.plan);
    vo_variant variant = *(sound_variant = plan->kernel.variant);
    largest_kernel(plan)->variant = &variant;
    vo_finding finding;
    assert_ok(vo_verify(&c.fixture, plan, &finding));
    assert_string_equal(finding.fault, "");
    variant.run = run_into_a_gap;
    assert_ok(vo_verify(&c.fixture, plan, &finding));
    assert_string_equal(finding.fault, "it wrote between the rows of output");
    variant.run = run_on_a_gap;
    assert_ok(vo_verify(&c.fixture, plan, &finding));
    assert_contains(finding.fault, "nan");
    largest_kernel(plan)->variant = sound_variant;
    close_call(&c);
}

#define TEST(name) cmocka_unit_test_teardown(name, release_plan)

int test_views(void) {
    const struct CMUnitTest tests[] = {
        TEST(leading_axes_fold),
        TEST(what_does_not_fold_is_refused),
        TEST(an_elementwise_call_takes_any_order_of_axes),
        TEST(slices_of_one_buffer_need_no_copy),
        TEST(a_bad_pitch_is_refused),
        TEST(a_refusal_names_the_key_that_would_serve),
        TEST(matrices_are_never_rounded),
        TEST(weights_of_16_bits_are_packed_in_16_bits),
        TEST(views_overlap_just_where_they_share_a_byte),
        TEST(a_strided_footprint_holds_every_element),
        TEST(the_verifier_poisons_the_gaps),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
