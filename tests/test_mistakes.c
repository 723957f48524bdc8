// What a program says of mistakes in its description and in its runs.
#include "tests/programs.h"

#include <stdlib.h>

static visops_weights *weights;

// Whatever follows the mistake, preparing reports that one.
static void assert_refused(visops_program *p, const char *words) {
    assert_string_equal(visops_step(p, "no such thing"), "$?");
    visops_output(p, "z", visops_reshape(p, NULL, "-1, -1"));
    assert_invalid(visops_program_prepare(p), words);
    visops_program_release(p);
}

static void a_wrong_step_is_named_with_its_cause(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"", "it is blank"},
        {"lineer $1", "step 1 (lineer $1) in block: there is no such operator"},
        {"linear $1 weights=gait",
         "the checkpoint has no 'block.gait.linear.weight' or 'block.gait.weight'"},
        {"linear $1 weights={gate,gait}", "has no 'block.gait.linear.weight'"},
        {"linear $1 weight={gate,up", "does not close its brace"},
        {"linear $1 weights=half", "has no 'block.half.input_max'"},
        {"linear $1 weights=gate bias=1", "has no 'block.gate.linear.bias'"},
        {"linear $1 weights={gate,other}", "only where these are equal: 'block.gate.input_min'"},
        {"linear $1 weight={down,half}.weight", "cannot be stacked: 'block.down.weight' [24, 40]"},
        {"linear $1 weights=down", "expected [24, 24]; weight is 'block.down.weight' [24, 40]"},
        {"linear $1 weights=gate weights=up", "weights is given twice"},
        {"linear $1 input=$1", "input is given twice"},
        {"linear $1", "weight would give out"},
        {"linear $1 weights=gate act=swoosh", "act=swoosh"},
        {"rms_norm $1 weights=nrom", "has no 'block.nrom.weight'"},
        {"rms_norm $1 output=$0", "output would overwrite an input"},
        {"combine $1 $1 $1", "no further input for '$1'"},
        {"combine $1 $1 weights=norm", "no further operand that checkpoints store"},
        {"combine $1 $77", "no value '$77'"},
        {"combine $1 $1.sum", "no step that has the output 'sum'"},
    };
    for (int i = 0; i < VO_COUNT(cases); i++) {
        visops_program *p = start_program(weights, NULL);
        assert_string_equal(visops_step(p, "gelu $0"), "$1");
        visops_step(p, "%s", cases[i][0]);
        assert_refused(p, cases[i][1]);
    }
    visops_program *p = start_program(weights, NULL);
    visops_scope(p, "%s", "");
    visops_step(p, "linear $0 weights=block.gate bias=");
    assert_refused(p, "the checkpoint has no ''");
}

typedef visops_value (*view_function)(visops_program *, visops_value, const char *, ...);

static void a_view_must_hold_at_every_size(void **state) {
    (void)state;
    static const struct {
        view_function view;
        const char *text, *words;
    } cases[] = {
        {visops_reshape, "batch, 5, -1", "the reshaping [batch, 5, -1] of x [3, 9, 24]"},
        {visops_reshape, "27, 24", "it has 48 elements, and that shape 648"},
        {visops_reshape, "-1, -1", "the extent -1"},
        {visops_reshape, "batch / 2, -1", "-1 could be any extent where another is 0"},
        {visops_reshape, "1,1,1,1,1,1,1,1,-1", "at most 8 axes"},
        {visops_reshape, "bach, -1", "no size 'bach'"},
        {visops_reshape, "batch tokens", "cannot read 'tokens'"},
        {visops_reshape, "batch / 0", "divided by 0"},
        {visops_reshape, "99999999999 * 99999999999", "above the limit"},
        {visops_reshape, "99999999999, 99999999999", "above the limit"},
        {visops_slice, ":, 2", "axis 1 has no elements from 2 to 3"},
        {visops_slice, ":, :, 5:4", "from 5 to 4"},
        {visops_slice, ":, :, :, :", "more indices than axes"},
        {visops_slice, ":, , 0", "axis 1 has no index"},
        {visops_slice, "::2", "cannot read ':2'"},
        {visops_permute, "0, 1, 1", "must come once"},
        {visops_permute, "1, 0", "it has 3 axes, not 2"},
        {visops_expand, "3, tokens, 48", "axis 2 has neither 1 element nor 48"},
    };
    for (int i = 0; i < VO_COUNT(cases); i++) {
        visops_program *p = start_program(weights, NULL);
        cases[i].view(p, "$0", "%s", cases[i].text);
        assert_refused(p, cases[i].words);
    }
    visops_program *p = start_program(weights, NULL);
    visops_reshape(p, visops_slice(p, "$0", ":, 1:"), "-1, 24");
    assert_refused(p, "it needs a copy");
}

static void sizes_and_outputs_are_checked(void **state) {
    (void)state;
    static const char *const sizes[][2] = {{"batch = 1..2", "that name already"},
                                           {"h = 5..4", "least size first"},
                                           {"h = 1..batch", "no size 'batch'"},
                                           {"h = tokens - 3", "it comes to -1"},
                                           {"h 4", "expected 'name = least..most'"}};
    visops_program *p;
    for (int i = 0; i < VO_COUNT(sizes); i++) {
        visops_size(p = start_program(NULL, NULL), "%s", sizes[i][0]);
        assert_refused(p, sizes[i][1]);
    }
    visops_output(p = start_program(NULL, NULL), "y", "$0");
    assert_refused(p, "no step makes it");
    p = start_program(NULL, NULL);
    visops_output(p, "y", visops_slice(p, visops_step(p, "gelu $0"), "0"));
    assert_refused(p, "not the whole");
    p = start_program(NULL, NULL);
    visops_step(p, "gelu %s", visops_buffer(p, VISOPS_F32, "8"));
    assert_refused(p, "input is read before any step has written it");

    p = start_program(NULL, NULL);
    visops_size(p, "h = 1..2");
    assert_invalid(visops_program_prepare(p), "no input has the size h");
    visops_program_release(p);
    p = start_program(NULL, NULL);
    visops_output(p, "y", visops_buffer(p, VISOPS_F32, "8"));
    assert_invalid(visops_program_prepare(p), "no step writes the output y");
    visops_program_release(p);
}

// Fills each slice of a buffer [batch, tokens, WIDTH] from x, and returns the buffer.
static visops_value fill_slices(visops_program *p, const char *first, const char *second) {
    visops_value buffer = visops_buffer(p, VISOPS_F32, "batch, tokens, %d", WIDTH);
    for (const char *const *slice = (const char *[]){first, second, NULL}; *slice; slice++)
        visops_step(p, "copy %s output=%s", visops_slice(p, "$0", "%s", *slice),
                    visops_slice(p, buffer, "%s", *slice));
    return buffer;
}

static void only_what_is_written_of_a_buffer_is_read(void **state) {
    (void)state;
    static const struct {
        const char *first, *second, *read;
        bool is_written;
    } cases[] = {
        {":, :, :8", ":, :, 8:", ":", true},
        {":, :, :8", ":, :, 9:", ":", false},
        {":, :, :8", ":, :, 9:", ":, :, 10:", true},
        {":, :, :8", ":, :, 9:", ":, :, 7:9", false},
        {":, :, :12", ":, :, 8:20", ":, :, 4:20", true},
        {":, :, :12", ":, :, 8:20", ":, :, 4:21", false},
        {":, :1", ":, 1:, :8", ":, :, :8", true},
        {":, :1", ":, 1:, :8", ":, :, :9", false},
        {":1", "1:, :1", ":, :1", true},
        {":1", "1:, :1", ":", false},
    };
    for (int i = 0; i < VO_COUNT(cases); i++) {
        visops_program *p = start_program(NULL, NULL);
        visops_value buffer = fill_slices(p, cases[i].first, cases[i].second);
        visops_output(
            p, "y",
            visops_step(p, "copy %s dtype=f32", visops_slice(p, buffer, "%s", cases[i].read)));
        if (cases[i].is_written)
            assert_ok(visops_program_prepare(p));
        else
            assert_invalid(visops_program_prepare(p),
                           "input has elements that no step has written");
        visops_program_release(p);
    }

    visops_program *p = start_program(NULL, NULL);
    visops_output(p, "y", fill_slices(p, ":, :, :8", ":, :, 9:"));
    assert_invalid(visops_program_prepare(p), "y has elements that no step has written");
    visops_program_release(p);
}

// The first slice ends at 9 only with the most tokens.
static void a_gap_at_other_sizes_is_found_by_their_run(void **state) {
    (void)state;
    visops_program *p = start_program(NULL, NULL);
    visops_output(p, "y", fill_slices(p, ":, :, :tokens", format(":, :, %d:", MOST_TOKENS)));
    assert_ok(visops_program_prepare(p));
    program_call call;
    open_run(p, 2, MOST_TOKENS, &call);
    assert_ok(visops_program_run(p, &call.args));
    for (int i = 0; i < 2; i++)
        call.tensors[i] = visops_dense(call.tensors[i].data, VISOPS_F32, 3,
                                       (int64_t[]){2, MOST_TOKENS - 1, WIDTH});
    for (int again = 0; again < 2; again++)
        assert_invalid(visops_program_run(p, &call.args),
                       "y has elements that no step has written");
    close_run(&call);
    visops_program_release(p);
}

static void precomputing_takes_only_stored_values(void **state) {
    (void)state;
    visops_program *p = start_program(weights, NULL);
    visops_precompute(p, "combine $0 norm.weight");
    assert_refused(p,
                   "precomputing for step 0 (combine $0 norm.weight) in block: input is not known");
    visops_precompute(p = start_program(weights, NULL), "gelu norm.weight output=down.bias");
    assert_refused(p, "output cannot be given");
    p = start_program(weights, NULL);
    visops_value v = "norm.weight";
    for (int i = 0; i < 9; i++)
        v = visops_precompute(p, "gelu %s", v);
    assert_refused(p, "it follows 8 others");
    p = start_program(weights, NULL);
    v = "norm.weight";
    for (int i = 0; i < 8; i++)
        v = visops_precompute(p, "combine %s %s", v, v);
    visops_output(p, "y", visops_step(p, "rms_norm $0 gamma=%s", v));
    assert_invalid(visops_program_prepare(p), "in block: its weights are made of too many");
    visops_program_release(p);
    visops_pad(p = start_program(weights, NULL), "norm.weight", "20");
    assert_refused(p, "axis 0 has no elements from 0 to 24");
    visops_pad(p = start_program(weights, NULL), "norm.weight", "24 + batch");
    assert_refused(p, "1 fixed extents");
    visops_stored(p = start_program(weights, NULL), "down.weight", VISOPS_F32, "40, 24");
    assert_refused(p, "down.weight [40, 24]: the checkpoint has 'block.down.weight' [24, 40]");
}

// In the arena, and in the memory of an output, which only a run brings.
static void an_overlap_within_a_step_is_found_by_preparing(void **state) {
    (void)state;
    for (int is_output = 0; is_output < 2; is_output++) {
        visops_program *p = start_program(weights, NULL);
        visops_value y = visops_step(p, "gelu $0");
        visops_step(p, "linear %s weights=half clip=0 output=%s", y, y);
        visops_output(p, "y", is_output ? y : visops_step(p, "gelu %s", y));
        assert_invalid(visops_program_prepare(p), "step 1 (linear $1 weights=half");
        assert_contains(visops_last_error(), "overlaps input");
        visops_program_release(p);
    }
}

static void a_run_checks_its_tensors(void **state) {
    (void)state;
    visops_program *p = start_program(NULL, NULL);
    visops_output(p, "y", visops_step(p, "gelu $0"));
    assert_invalid(visops_program_run(p, &(visops_program_args)VISOPS_PROGRAM_ARGS_INIT),
                   "not prepared");
    assert_ok(visops_program_prepare(p));
    program_call call;
    open_run(p, 2, 4, &call);
    const program_call right = call;
    visops_tensor *x = &call.tensors[0], *y = &call.tensors[1];
#define REFUSE(change, words)                                                                      \
    (change), assert_invalid(visops_program_run(p, &call.args), words), call = right
    REFUSE(x->shape[1] = 10, "tokens is 10, but the program is for 2 to 9");
    REFUSE(x->shape[2] = 8, "x has shape [2, 4, 8], expected [2, 4, 24]");
    REFUSE(x->rank = 2, "x has rank 2, expected [batch, tokens, 24]");
    REFUSE(x->dtype = VISOPS_F16, "x has dtype f16, expected f32");
    REFUSE(x->strides[0] = 100, "x has strides [100, 24, 1], expected [96, 24, 1]");
    REFUSE(x->data = (char *)x->data + 4, "x is not aligned to 16 bytes");
    REFUSE(y->shape[0] = 3, "y has shape [3, 4, 24], expected [2, 4, 24]");
    REFUSE(y->data = NULL, "y has no data");
    REFUSE(y->data = (char *)x->data + 16, "y overlaps x");
    REFUSE(call.args.count = 1, "the output y is missing");
    REFUSE(call.args.count = 0, "the input x is missing");
    REFUSE((call.args.names = (const char *[]){"x", "z"}), "no input or output 'z'");
    REFUSE((call.args.names = (const char *[]){"x", "x"}), "x is given twice");
    assert_ok(visops_program_run(p, &call.args));
    visops_step(p, "gelu $0");
    assert_invalid(visops_program_run(p, &call.args), "after it was prepared");
    close_run(&call);
    visops_program_release(p);
}

// Only the call with two rows shows a pitch, and only the odd one a lower alignment.
static void one_line_takes_several_calls(void **state) {
    (void)state;
    visops_tensor inputs[] = {visops_matrix(NULL, VISOPS_F16, 1, 64),
                              visops_matrix(NULL, VISOPS_F16, 2, 64)};
    visops_tensor outputs[] = {VISOPS_TENSOR_INIT, VISOPS_TENSOR_INIT};
    inputs[1].strides[0] = 66;
    visops_tensor *const tensors[] = {&inputs[0], &inputs[0], &outputs[0],
                                      &inputs[1], &inputs[0], &outputs[1]};
    char line[VISOPS_MAX_PROBLEM];
    assert_ok(visops_problem_for("combine op=multiply", tensors, 3, 2, line));
    assert_string_equal(line, "combine dtype=f16 align=4 rows=1..2 c=64 op=multiply pitched=1");
    assert_true(outputs[1].dtype == VISOPS_F16 && outputs[1].shape[0] == 2);
    assert_ok(visops_problem_for("combine rows=50", tensors, 3, 1, line));
    assert_string_equal(line, "combine dtype=f16 rows=50 c=64");
    inputs[1].dtype = VISOPS_F32;
    assert_invalid(visops_problem_for("combine", tensors, 3, 2, line), "input has dtype f32");
}

int test_mistakes(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_wrong_step_is_named_with_its_cause),
        cmocka_unit_test(a_view_must_hold_at_every_size),
        cmocka_unit_test(sizes_and_outputs_are_checked),
        cmocka_unit_test(only_what_is_written_of_a_buffer_is_read),
        cmocka_unit_test(a_gap_at_other_sizes_is_found_by_their_run),
        cmocka_unit_test(precomputing_takes_only_stored_values),
        cmocka_unit_test(an_overlap_within_a_step_is_found_by_preparing),
        cmocka_unit_test(a_run_checks_its_tensors),
        cmocka_unit_test(one_line_takes_several_calls),
    };
    weights = open_weights(NULL);
    const int failures = cmocka_run_group_tests(tests, NULL, NULL);
    visops_weights_release(weights);
    return failures;
}
