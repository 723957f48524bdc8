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

static void a_weight_that_run_would_refuse_is_named(void **state) {
    (void)state;
    start_with_a_decoder(1);
    tensors[5].dtype = VISOPS_F16;
    assert_refused("dec", "'dec.upscale_conv2.bias': conv2_bias has dtype f16, expected f32");
    tensors[4] = visops_dense(values, VISOPS_F32, 4, (const int64_t[]){2, 4, 2, 2});
    assert_refused("dec", "'dec.upscale_conv2.weight': conv2_weight has shape [2, 4, 2, 2], "
                          "expected [4, 2, 2, 2]");
    tensors[3].data = values + 1;
    assert_refused("dec", "'dec.upscale_layer_norm.bias': ln_beta has an alignment of 4 bytes");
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

int test_binding(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(either_spelling_binds_among_other_tensors),
        cmocka_unit_test(a_missing_weight_is_named_in_the_spelling_of_the_rest),
        cmocka_unit_test(a_weight_that_run_would_refuse_is_named),
        cmocka_unit_test(a_broken_checkpoint_is_refused),
        cmocka_unit_test(a_norm_needs_one_of_its_optional_weights),
    };
    return cmocka_run_group_tests(tests, NULL, release_plan);
}
