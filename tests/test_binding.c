// Finding weights by their names in a checkpoint.
#include "tests/support.h"

#include "visops/visops.h"

enum { WEIGHTS = 6, MAX_ENTRIES = 16 };

static const char *const spellings[][WEIGHTS] = {
    {"dec.output_upscaling.0.weight", "dec.output_upscaling.0.bias",
     "dec.output_upscaling.1.weight", "dec.output_upscaling.1.bias",
     "dec.output_upscaling.3.weight", "dec.output_upscaling.3.bias"},
    {"dec.upscale_conv1.weight", "dec.upscale_conv1.bias", "dec.upscale_layer_norm.weight",
     "dec.upscale_layer_norm.bias", "dec.upscale_conv2.weight", "dec.upscale_conv2.bias"},
};

static _Alignas(16) float values[256];
static const char *names[MAX_ENTRIES];
static visops_tensor tensors[MAX_ENTRIES];
static visops_checkpoint checkpoint;
static visops_plan *plan;

static void add(const char *name, int rank, const int64_t *shape) {
    names[checkpoint.count] = name;
    tensors[checkpoint.count++] = visops_dense(values, VISOPS_F32, rank, shape);
}

static void start(const char *line) {
    visops_plan_release(plan);
    assert_ok(visops_select(test_context, line, NULL, &plan));
    checkpoint = (visops_checkpoint)VISOPS_CHECKPOINT_INIT;
    checkpoint.names = names;
    checkpoint.tensors = tensors;
}

// Entry i is the plan's weight i.
static void start_with_a_decoder(int spelling) {
    start("mask_upscale dtype=f32 n=1 c=16 h=1 w=1");
    for (int i = 0; i < WEIGHTS; i++) {
        const visops_tensor *wanted = visops_plan_operand(plan, 1 + i)->tensor;
        add(spellings[spelling][i], wanted->rank, wanted->shape);
    }
}

static int release_plan(void **state) {
    (void)state;
    visops_plan_release(plan);
    plan = NULL;
    return 0;
}

static void assert_refused(const char *prefix, const char *words) {
    visops_mask_upscale_args args = VISOPS_MASK_UPSCALE_ARGS_INIT;
    const visops_mask_upscale_args before = args;
    assert_invalid(visops_mask_upscale_bind(plan, &checkpoint, prefix, &args), words);
    assert_memory_equal(&args, &before, sizeof args);
}

static void either_spelling_binds_among_other_tensors(void **state) {
    (void)state;
    for (int i = 0; i < 4; i++) {
        start_with_a_decoder(i / 2);
        add("dec.upscale_conv1.weight_scale", 0, NULL);
        add("dec2.upscale_conv1.weight", 0, NULL);
        tensors[WEIGHTS].dtype = -5;
        const visops_tensor input = {0};
        visops_mask_upscale_args args = VISOPS_MASK_UPSCALE_ARGS_INIT;
        args.input = &input;
        assert_ok(visops_mask_upscale_bind(plan, &checkpoint, i % 2 ? "dec." : "dec", &args));
        const visops_tensor *bound[] = {args.conv1_weight, args.conv1_bias,   args.ln_gamma,
                                        args.ln_beta,      args.conv2_weight, args.conv2_bias};
        for (int k = 0; k < WEIGHTS; k++)
            assert_ptr_equal(bound[k], &tensors[k]);
        assert_ptr_equal(args.input, &input);
    }
}

static void a_missing_weight_is_named_in_the_spelling_of_the_rest(void **state) {
    (void)state;
    for (int i = 0; i < 2 * WEIGHTS; i++) {
        start_with_a_decoder(i / WEIGHTS);
        names[i % WEIGHTS] = "other";
        assert_refused("dec", format("%s is missing: the checkpoint has no '%s'",
                                     visops_plan_operand(plan, 1 + i % WEIGHTS)->name,
                                     spellings[i / WEIGHTS][i % WEIGHTS]));
    }
    assert_refused("de", "has no 'de.output_upscaling.0.weight' or 'de.upscale_conv1.weight'");
    assert_refused(NULL, "has no 'output_upscaling.0.weight' or 'upscale_conv1.weight'");
}

static void a_weight_that_packing_would_refuse_is_named(void **state) {
    (void)state;
    start_with_a_decoder(1);
    tensors[5].dtype = VISOPS_F16;
    assert_refused("dec", "'dec.upscale_conv2.bias': conv2_bias has dtype f16, expected f32");
    tensors[4] = visops_dense(values, VISOPS_F32, 4, (const int64_t[]){2, 4, 2, 2});
    assert_refused("dec", "'dec.upscale_conv2.weight': conv2_weight has shape [2, 4, 2, 2], "
                          "expected [4, 2, 2, 2]");
    tensors[3].data = (char *)values + 2;
    assert_refused("dec", "'dec.upscale_layer_norm.bias': ln_beta has an alignment of 2 bytes");
    tensors[2].rank = 2;
    assert_refused("dec", "'dec.upscale_layer_norm.weight': ln_gamma has rank 2, expected 1");
    add(names[0], 0, NULL);
    assert_refused("dec", "the checkpoint has 'dec.upscale_conv1.weight' twice");
}

static void a_broken_checkpoint_is_refused(void **state) {
    (void)state;
    start_with_a_decoder(0);
    const visops_tensor *few[3];
    assert_invalid(visops_bind(plan, &checkpoint, "dec", few, 3), "ln_gamma is number 4");
    assert_invalid(visops_bind(plan, NULL, "dec", few, 3), "checkpoint is NULL");
    names[2] = NULL;
    assert_refused("dec", "the checkpoint's name 2 is NULL");
    checkpoint.tensors = NULL;
    assert_refused("dec", "the checkpoint's tensors is NULL");
    checkpoint.count = -1;
    assert_refused("dec", "the checkpoint's count is -1");
}

static void a_norm_needs_one_of_its_optional_weights(void **state) {
    (void)state;
    start("group_norm dtype=f32 n=1 c=4 h=1 w=1 groups=2");
    add("norm.weight", 1, (const int64_t[]){4});
    visops_group_norm_args group = VISOPS_GROUP_NORM_ARGS_INIT;
    group.beta = tensors;
    assert_invalid(visops_group_norm_bind(plan, &checkpoint, "nrom", &group), "no 'nrom.weight'");
    assert_ok(visops_group_norm_bind(plan, &checkpoint, "norm", &group));
    assert_true(group.gamma == tensors && !group.beta);

    start("layer_norm2d dtype=f32 n=1 c=4 h=1 w=1");
    add("bias", 1, (const int64_t[]){4});
    visops_layer_norm2d_args layer = VISOPS_LAYER_NORM2D_ARGS_INIT;
    assert_ok(visops_layer_norm2d_bind(plan, &checkpoint, "", &layer));
    assert_true(!layer.gamma && layer.beta == tensors);
    assert_invalid(visops_group_norm_bind(plan, &checkpoint, "", &group), "is for layer_norm2d");
}

// Entries 0 to 5 are a clipped patch embedding's weight, bias and bounds.
static void start_with_a_linear(bool is_wrapped) {
    start("linear dtype=f32 rows=1 in=12 out=5 bias=1 clip=1");
    add(is_wrapped ? "up.linear.weight" : "up.weight", 4, (const int64_t[]){5, 3, 2, 2});
    add(is_wrapped ? "up.linear.bias" : "up.bias", 1, (const int64_t[]){5});
    add("up.input_min", 0, NULL);
    add("up.input_max", 1, (const int64_t[]){12});
    add("up.output_min", 1, (const int64_t[]){5});
    add("up.output_max", 1, (const int64_t[]){1});
}

static void a_linear_is_looked_up_and_bound_in_either_spelling(void **state) {
    (void)state;
    for (int is_wrapped = 0; is_wrapped < 2; is_wrapped++) {
        start_with_a_linear(is_wrapped);
        visops_linear_args args = VISOPS_LINEAR_ARGS_INIT;
        assert_ok(visops_linear_bind(plan, &checkpoint, "up", &args));
        const visops_tensor *bound[] = {args.weight,    args.bias,       args.input_min,
                                        args.input_max, args.output_min, args.output_max};
        for (int k = 0; k < VO_COUNT(bound); k++)
            assert_ptr_equal(bound[k], &tensors[k]);

        static const int counts[] = {6, 2, 1};
        visops_linear_desc desc = VISOPS_LINEAR_DESC_INIT;
        desc.rows = 7;
        tensors[0].dtype = VISOPS_BF16;
        for (int i = 0; i < VO_COUNT(counts); i++) {
            checkpoint.count = counts[i];
            assert_ok(visops_linear_look_up(&checkpoint, "up", &desc));
            assert_true(desc.dtype == VISOPS_BF16 && desc.rows == 7 && desc.in == 12 &&
                        desc.out == 5);
            assert_true(desc.bias == (i < 2) && desc.clip == (i < 1));
        }
    }
}

static void assert_linear_refused(const char *words) {
    visops_linear_args args = VISOPS_LINEAR_ARGS_INIT;
    assert_invalid(visops_linear_bind(plan, &checkpoint, "up", &args), words);
    assert_null(args.weight);
}

static void assert_look_up_refused(const char *prefix, const char *words) {
    visops_linear_desc desc = VISOPS_LINEAR_DESC_INIT;
    assert_invalid(visops_linear_look_up(&checkpoint, prefix, &desc), words);
    assert_int_equal(desc.out, 0);
}

static void a_faulty_linear_is_refused_by_name(void **state) {
    (void)state;
    for (int i = 0; i < 6; i++) {
        start_with_a_linear(true);
        const char *words = format("has no '%s'", names[i]);
        names[i] = "other";
        assert_linear_refused(words);
        if (i != 1)
            assert_look_up_refused("up", words);
    }
    start_with_a_linear(false);
    assert_look_up_refused("down", "has no 'down.linear.weight' or 'down.weight'");
    tensors[5].dtype = VISOPS_F16;
    assert_linear_refused("'up.output_max': output_max has dtype f16, expected f32");
    tensors[3].shape[0] = 5;
    assert_linear_refused("'up.input_max': input_max has shape [5], expected [12], or a first");
    tensors[0] = visops_dense(values, VISOPS_F32, 3, (const int64_t[]){5, 3, 5});
    assert_linear_refused("'up.weight': weight has");
    assert_linear_refused("does not flatten");
    tensors[0].rank = 1;
    assert_look_up_refused("up", "'up.weight' has no shape that flattens to [out, in]");
    tensors[0].dtype = VISOPS_U8;
    assert_look_up_refused("up", "'up.weight' is not of f32, f16 or bf16");
}

// Leaving them out would give other results than the model's, and no sign of it.
static void what_a_plan_switches_off_is_not_dropped(void **state) {
    (void)state;
    static const char *const cases[][2] = {{"clip=1", "'up.bias': bias is given"},
                                           {"bias=1", "'up.input_min': input_min is given"}};
    for (int i = 0; i < VO_COUNT(cases); i++) {
        start_with_a_linear(false);
        visops_plan_release(plan);
        assert_ok(visops_select(test_context,
                                format("linear dtype=f32 rows=1 in=12 out=5 %s", cases[i][0]), NULL,
                                &plan));
        assert_linear_refused(cases[i][1]);
    }
    start_with_a_linear(true);
    names[1] = "up.bias";
    assert_look_up_refused("up", "has no 'up.linear.bias'");
}

int test_binding(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(either_spelling_binds_among_other_tensors),
        cmocka_unit_test(a_missing_weight_is_named_in_the_spelling_of_the_rest),
        cmocka_unit_test(a_weight_that_packing_would_refuse_is_named),
        cmocka_unit_test(a_broken_checkpoint_is_refused),
        cmocka_unit_test(a_norm_needs_one_of_its_optional_weights),
        cmocka_unit_test(a_linear_is_looked_up_and_bound_in_either_spelling),
        cmocka_unit_test(a_faulty_linear_is_refused_by_name),
        cmocka_unit_test(what_a_plan_switches_off_is_not_dropped),
    };
    return cmocka_run_group_tests(tests, NULL, release_plan);
}
