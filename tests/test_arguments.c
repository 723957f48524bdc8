// Descriptors, preferences and arguments: each bad one is refused by name, and nothing runs.

// Public structs have no implicit padding, which the plan cache would compare.
#pragma GCC diagnostic push
#pragma GCC diagnostic error "-Wpadded"
#include "visops/visops.h"
#pragma GCC diagnostic pop

#include "tests/fake.h"

#include <math.h>
#include <stdlib.h>

enum { ROWS = 3, IN = 4, OUT = 2, UNTOUCHED = -7 };

// A sound call of a linear plan, for a test to spoil.
static struct {
    _Alignas(64) float x[16], w[16], y[16];
    visops_tensor input, weight, output;
    visops_linear_args args;
    visops_plan *plan;
} call;

static visops_linear_desc linear_desc(void) {
    visops_linear_desc desc = VISOPS_LINEAR_DESC_INIT;
    desc.rows = ROWS;
    desc.in = IN;
    desc.out = OUT;
    return desc;
}

static visops_plan *select_line(const char *line) {
    visops_plan *plan;
    assert_ok(visops_select(test_context, line, NULL, &plan));
    return plan;
}

static void reset_call(void) {
    static char workspace[1 << 20];
    for (int i = 0; i < VO_COUNT(call.x); i++) {
        call.x[i] = (float)i;
        call.w[i] = i < IN ? 1 : 2;
        call.y[i] = UNTOUCHED;
    }
    call.input = visops_matrix(call.x, VISOPS_F32, ROWS, IN);
    call.weight = visops_matrix(call.w, VISOPS_F32, OUT, IN);
    call.output = visops_matrix(call.y, VISOPS_F32, ROWS, OUT);
    call.args = (visops_linear_args){.struct_size = sizeof call.args,
                                     .workspace = workspace,
                                     .workspace_size = sizeof workspace,
                                     .input = &call.input,
                                     .weight = &call.weight,
                                     .output = &call.output};
}

static int set_up(void **state) {
    (void)state;
    const visops_linear_desc desc = linear_desc();
    reset_call();
    return visops_linear_select(test_context, &desc, NULL, &call.plan);
}

static int tear_down(void **state) {
    (void)state;
    visops_plan_release(call.plan);
    return 0;
}

static void assert_call_refused(const char *words) {
    assert_invalid(visops_linear_can_implement(call.plan, &call.args), words);
    assert_invalid(visops_linear_run(call.plan, &call.args), words);
    for (int i = 0; i < VO_COUNT(call.y); i++)
        assert_true(call.y[i] == UNTOUCHED);
    reset_call();
}

static void assert_call_gives_rows(int rows) {
    static const float product[ROWS * OUT] = {6, 12, 22, 44, 38, 76};
    assert_ok(visops_linear_can_implement(call.plan, &call.args));
    assert_true(call.y[0] == UNTOUCHED);
    assert_ok(visops_linear_run(call.plan, &call.args));
    for (int i = 0; i < VO_COUNT(call.y); i++)
        assert_true(call.y[i] == (i < rows * OUT ? product[i] : UNTOUCHED));
    reset_call();
}

static void assert_desc_refused(const visops_roi_align_desc *desc, const char *words) {
    visops_plan *plan = call.plan;
    assert_invalid(visops_roi_align_select(test_context, desc, NULL, &plan), words);
    assert_null(plan);
}

static void a_bad_descriptor_is_refused_by_field(void **state) {
    (void)state;
    visops_roi_align_desc sound = VISOPS_ROI_ALIGN_DESC_INIT, desc;
    assert_desc_refused(&sound, "roi_align: h=0: must be an integer from 1");
    sound.n = sound.c = sound.h = sound.w = sound.rois = 1;
#define ASSERT_FIELD_REFUSED(field, value, words)                                                  \
    (desc = sound, desc.field = (value), assert_desc_refused(&desc, words))
    ASSERT_FIELD_REFUSED(dtype, VISOPS_U8, "dtype=u8: must be one of f32, f16, bf16, f64");
    ASSERT_FIELD_REFUSED(dtype, 99, "dtype=99: must be");
    ASSERT_FIELD_REFUSED(dtype, -1, "dtype=-1: must be");
    ASSERT_FIELD_REFUSED(align, 0, "align=0: must be a power of two");
    ASSERT_FIELD_REFUSED(layout, VISOPS_LAYOUT_NONE, "layout=0: must be one of nchw, nhwc");
    ASSERT_FIELD_REFUSED(out_layout, 3, "out_layout=3: must be");
    ASSERT_FIELD_REFUSED(n, INT64_MIN, "n=-9223372036854775808: must be");
    ASSERT_FIELD_REFUSED(rois, INT64_MAX, "rois=9223372036854775807: must be");
    ASSERT_FIELD_REFUSED(pooled[1], 0, "pooled=7x0: must be");
    ASSERT_FIELD_REFUSED(scale, NAN, "scale=nan: must be a finite number above 0");
    ASSERT_FIELD_REFUSED(sampling, -1, "sampling=-1: must be");
    ASSERT_FIELD_REFUSED(aligned, 2, "aligned=2: must be 0 or 1");
    desc.aligned = 0;
    desc.n = desc.c = desc.h = desc.w = 1 << 20;
    assert_desc_refused(&desc, "input would be 1048576x1048576x1048576x1048576, above the limit");
}

static void a_bad_preference_is_refused_by_field(void **state) {
    (void)state;
    const visops_linear_desc desc = linear_desc();
    visops_preference bad[] = {VISOPS_PREFERENCE_INIT, VISOPS_PREFERENCE_INIT,
                               VISOPS_PREFERENCE_INIT, VISOPS_PREFERENCE_INIT};
    const char *const words[] = {"backend=4", "math=-1", "deterministic=2", "strict=2"};
    bad[0].backend = 4;
    bad[1].math = -1;
    bad[2].deterministic = 2;
    bad[3].strict = 2;
    visops_plan *plan;
    for (int i = 0; i < VO_COUNT(bad); i++)
        assert_invalid(visops_linear_select(test_context, &desc, &bad[i], &plan), words[i]);
}

static void null_is_refused_everywhere(void **state) {
    (void)state;
    const visops_linear_desc desc = linear_desc();
    visops_args args = VISOPS_ARGS_INIT;
    visops_plan *plan;
    assert_invalid(visops_context_create(NULL, NULL), "the address for the context is NULL");
    assert_invalid(visops_linear_select(NULL, &desc, NULL, &plan), "the context is NULL");
    assert_invalid(visops_linear_select(test_context, NULL, NULL, &plan), "descriptor is NULL");
    assert_invalid(visops_linear_select(test_context, &desc, NULL, NULL), "the plan is NULL");
    assert_invalid(visops_select(test_context, NULL, NULL, &plan), "the problem line is NULL");
    assert_invalid(visops_select(test_context, " # note", NULL, &plan), "line is blank");
    assert_invalid(visops_linear_run(NULL, &call.args), "the plan is NULL");
    assert_invalid(visops_linear_run(call.plan, NULL), "args is NULL");
    assert_invalid(visops_run(NULL, &args), "the plan is NULL");
    assert_invalid(visops_run(call.plan, NULL), "args is NULL");
    assert_invalid(visops_describe_output(call.plan, &args, 7, NULL), "VISOPS_TENSOR_INIT");
    assert_invalid(visops_pack(call.plan, &args, NULL, 0, NULL), "VISOPS_PACKED_INIT");

    assert_int_equal(visops_plan_workspace_size(NULL) + visops_plan_packed_size(NULL), 0);
    assert_true(!visops_plan_sku(NULL) && !visops_plan_choice(NULL) && !visops_plan_retain(NULL) &&
                !visops_plan_precision_guarantee(NULL) && !visops_plan_operand(NULL, 0) &&
                !visops_context_device(NULL));
    visops_plan_release(NULL);
    visops_context_release(NULL);
}

static void a_struct_of_an_unknown_size_is_refused(void **state) {
    (void)state;
    static const uint64_t sizes[] = {0, 8, 41, 4096, UINT64_MAX};
    for (const uint64_t *size = sizes; size < sizes + VO_COUNT(sizes); size++) {
        const visops_linear_desc desc = linear_desc();
        visops_context *context;
        visops_plan *plan;
        assert_invalid(
            visops_context_create(&(visops_context_options){.struct_size = *size}, &context),
            "options has struct_size");
        assert_desc_refused(&(visops_roi_align_desc){.struct_size = *size},
                            "the descriptor has struct_size");
        assert_invalid(visops_linear_select(test_context, &desc,
                                            &(visops_preference){.struct_size = *size}, &plan),
                       "preference has struct_size");
        assert_invalid(visops_run(call.plan, &(visops_args){.struct_size = *size}),
                       "args has struct_size");
        call.args.struct_size = *size;
        assert_call_refused("args has struct_size");
        call.weight.struct_size = *size;
        assert_call_refused("weight has struct_size");
        call.args.weight = NULL;
        call.args.packed = &(visops_packed){.struct_size = *size};
        assert_call_refused("packed has struct_size");
    }
}

static void fields_beyond_an_older_callers_size_take_their_defaults(void **state) {
    (void)state;
    FAKE_VARIANTS({.name = "plain"});
    visops_context *context = fake_context(NULL, NULL);
    fake_desc desc = {offsetof(fake_desc, eps), VISOPS_F32, 16, 8, -1};
    visops_plan *plan;
    assert_ok(vo_select_typed(context, &fake_operator, &desc, NULL, &plan));
    assert_string_equal(visops_plan_choice(plan)->problem, "fake dtype=f32 count=8");
    visops_plan_release(plan);
    desc.struct_size = sizeof desc;
    assert_invalid(vo_select_typed(context, &fake_operator, &desc, NULL, &plan), "eps=-1");
    visops_context_release(context);

    call.args.struct_size = offsetof(visops_linear_args, output);
    assert_call_refused("output is missing");
}

static void a_bad_tensor_is_refused_with_both_values(void **state) {
    (void)state;
    call.args.input = NULL;
    assert_call_refused("input is missing");
    call.weight.data = NULL;
    assert_call_refused("weight has no data");
    call.weight.dtype = VISOPS_F16;
    assert_call_refused("weight has dtype f16, expected f32");
    call.input.dtype = 1000;
    assert_call_refused("input has dtype none, expected f32");
    call.input.rank = INT32_MAX;
    assert_call_refused("input has rank 2147483647, expected 2");
    call.input.shape[1] = 5;
    assert_call_refused("input has shape [3, 5], expected [3, 4]");
    call.input.shape[0] = 2;
    assert_call_refused("output has shape [3, 2], expected [2, 2]");
    call.input.shape[0] = call.output.shape[0] = ROWS + 1;
    assert_call_refused("input has 4 along axis 0, but the plan is for rows from 0 to 3");
    call.input.shape[0] = call.output.shape[0] = -1;
    assert_call_refused("input has -1 along axis 0");
    call.output.strides[0] = 3;
    assert_call_refused("output has strides [3, 1], expected [2, 1]");
    assert_call_gives_rows(ROWS);
}

static void each_offset_pointer_needs_align_1(void **state) {
    (void)state;
    visops_tensor *const tensors[] = {&call.input, &call.weight, &call.output};
    visops_plan *lenient = select_line("linear dtype=f32 rows=3 in=4 out=2 align=1");
    for (int i = 0; i < VO_COUNT(tensors); i++) {
        const char *name = (const char *[]){"input", "weight", "output"}[i];
        tensors[i]->data = (char *)tensors[i]->data + 2;
        assert_invalid(visops_linear_run(lenient, &call.args),
                       format("%s has an alignment of 2 bytes, expected 4", name));
        tensors[i]->data = (char *)tensors[i]->data + 2;
        assert_ok(visops_linear_can_implement(lenient, &call.args));
        assert_call_refused(format("%s has an alignment of 4 bytes, expected 16", name));
    }
    visops_plan_release(lenient);
}

static void nothing_written_may_overlap(void **state) {
    (void)state;
    call.input.data = call.y + 4;
    assert_call_refused("overlaps input");
    call.weight.data = call.y;
    assert_call_refused("overlaps weight");
    call.args.workspace = call.y;
    assert_call_refused("overlaps workspace");

    call.weight.data = call.x;
    assert_ok(visops_linear_can_implement(call.plan, &call.args));
    call.output.data = call.x + (ptrdiff_t)ROWS * IN;
    assert_ok(visops_linear_can_implement(call.plan, &call.args));
}

static void the_workspace_must_be_whole_at_any_alignment(void **state) {
    (void)state;
    const unsigned long needed = visops_plan_workspace_size(call.plan);
    call.args.workspace_size = needed - 1;
    assert_call_refused(format("workspace has %lu bytes, expected %lu", needed - 1, needed));
    call.args.workspace = NULL;
    assert_call_refused("workspace is NULL");
    call.args.workspace = (char *)call.args.workspace + 1;
    call.args.workspace_size = needed;
    assert_call_gives_rows(ROWS);
}

static void the_tensors_give_the_live_count(void **state) {
    (void)state;
    call.input.shape[0] = call.output.shape[0] = 1;
    call.input.strides[0] = 99; // frameworks leave the stride of a single row arbitrary
    assert_call_gives_rows(1);

    call.input = visops_matrix(NULL, VISOPS_F32, 0, IN);
    call.output = visops_matrix(NULL, VISOPS_F32, 0, OUT);
    call.args.workspace = NULL;
    assert_call_gives_rows(0);
}

static void a_weight_of_more_axes_is_taken_flattened(void **state) {
    (void)state;
    call.weight = visops_image(call.w, VISOPS_F32, VISOPS_NCHW, OUT, 2, 1, 2);
    assert_call_gives_rows(ROWS);
    call.weight = visops_image(call.w, VISOPS_F32, VISOPS_NHWC, OUT, 2, 1, 2);
    assert_call_refused("weight has strides [4, 1, 4, 2], expected [4, 2, 2, 1]");
    call.weight = visops_image(call.w, VISOPS_F32, VISOPS_NCHW, OUT, 3, 1, 2);
    assert_call_refused("weight has shape [2, 3, 1, 2], which does not flatten to [2, 4]");
    call.weight = visops_image(call.w, VISOPS_F32, VISOPS_NCHW, 1, 2, 1, 2);
    assert_call_refused("does not flatten");
    call.weight = visops_image(call.w, VISOPS_F32, VISOPS_NCHW, OUT, -2, 1, -2);
    assert_call_refused("does not flatten");
    call.weight = visops_image(call.w, VISOPS_F32, VISOPS_NCHW, OUT, (INT64_C(1) << 62) + 1, 1, 4);
    assert_call_refused("does not flatten");
    call.weight.rank = VISOPS_MAX_RANK + 1;
    assert_call_refused("weight has rank 9, expected 2");
    call.input = visops_image(call.x, VISOPS_F32, VISOPS_NCHW, ROWS, 1, 1, 2);
    assert_call_refused("input has shape [3, 1, 1, 2], which does not fold to [3, 4]");
}

static void the_generic_entry_checks_its_list(void **state) {
    (void)state;
    visops_args args = VISOPS_ARGS_INIT;
    args.tensor_count = 11;
    assert_invalid(visops_run(call.plan, &args), "tensor_count is 11, but linear has 10 operands");
    args.tensor_count = -1;
    assert_invalid(visops_run(call.plan, &args), "tensor_count is -1");
    args.tensor_count = 1;
    assert_invalid(visops_run(call.plan, &args), "tensors is NULL");
    args.tensors = (const visops_tensor *[]){&call.input};
    assert_invalid(visops_run(call.plan, &args), "weight is missing");

    visops_tensor output = VISOPS_TENSOR_INIT;
    call.input.shape[0] = 2;
    assert_ok(visops_describe_output(call.plan, &args, 7, &output));
    const visops_tensor expected = visops_matrix(NULL, VISOPS_F32, 2, OUT);
    assert_memory_equal(&output, &expected, sizeof output);
    assert_invalid(visops_describe_output(call.plan, &args, 1, &output),
                   "1 of linear is no output");
    assert_invalid(visops_describe_output(call.plan, &args, 8, &output),
                   "8 of linear is no output");
    assert_invalid(
        visops_roi_align_run(call.plan, &(visops_roi_align_args)VISOPS_ROI_ALIGN_ARGS_INIT),
        "the plan is for linear, not roi_align");
}

static void packed_weights_serve_only_their_layout(void **state) {
    (void)state;
    const uint64_t size = visops_plan_packed_size(call.plan);
    char *memory = malloc(size + 1);
    visops_packed packed = VISOPS_PACKED_INIT;
    assert_invalid(visops_linear_pack(call.plan, &call.args, memory, size - 1, &packed),
                   "the memory to pack into has");
    assert_invalid(visops_linear_pack(call.plan, &call.args, call.w, size, &packed),
                   "overlaps weight");
    call.args.weight = NULL;
    assert_invalid(visops_linear_pack(call.plan, &call.args, memory, size, &packed),
                   "weight is missing");
    call.args.packed = &packed;
    assert_call_refused("packed has the layout ''");

    assert_ok(visops_linear_pack(call.plan, &call.args, memory + 1, size, &packed));
    call.args.packed = &packed;
    assert_call_refused("weight is given as a tensor and packed too");

    visops_plan *taller = select_line("linear dtype=f32 rows=9 in=4 out=2");
    visops_plan *narrower = select_line("linear dtype=f32 rows=3 in=4 out=1");
    call.args.packed = &packed;
    call.args.weight = NULL;
    memset(call.w, 0, sizeof call.w);
    assert_ok(visops_linear_can_implement(taller, &call.args));
    visops_linear_args other = call.args;
    const visops_tensor column = visops_matrix(call.y, VISOPS_F32, ROWS, 1);
    other.output = &column;
    assert_invalid(visops_linear_run(narrower, &other), "f32 2x4', expected");
    assert_call_gives_rows(ROWS);
    visops_plan_release(taller);
    visops_plan_release(narrower);
    free(memory);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int test_arguments(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_bad_descriptor_is_refused_by_field),
        TEST(a_bad_preference_is_refused_by_field),
        TEST(null_is_refused_everywhere),
        TEST(a_struct_of_an_unknown_size_is_refused),
        TEST(fields_beyond_an_older_callers_size_take_their_defaults),
        TEST(a_bad_tensor_is_refused_with_both_values),
        TEST(each_offset_pointer_needs_align_1),
        TEST(nothing_written_may_overlap),
        TEST(the_workspace_must_be_whole_at_any_alignment),
        TEST(the_tensors_give_the_live_count),
        TEST(a_weight_of_more_axes_is_taken_flattened),
        TEST(the_generic_entry_checks_its_list),
        TEST(packed_weights_serve_only_their_layout),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
