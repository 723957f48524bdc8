// linear: sizes around those of packs, slices, tiles and clusters; its sums and workspace.
#include "tests/extremes.h"
#include "tests/generators.h"
#include "tests/ops/linear_input.h"
#include "tests/ops/linear_steps.h"
#include "tests/records.h"
#include "tests/typed.h"

#include "core/dtype.h"
#include "kernels/ops/linear/linear.h"

#include <float.h>
#include <math.h>

// ---- Sweep

static void linear_in_every_dtype(void **state) {
    (void)state;
    static const char *const shapes[] = {
        "rows=130 in=264 out=136",
        "rows=270 in=456 out=520 bias=1 clip=1",
        "rows=37 in=801 out=45 bias=1 clip=1 act=gelu",
        "rows=66 in=256 out=300 bias=1 act=silu",
        "rows=19 in=200 out=74 clip=1 act=relu",
        "rows=1 in=64 out=600 act=gelu_tanh",
        "rows=500 in=24 out=40 bias=1 clip=1 align=1",
        "rows=70 in=128 out=96 bias=1 math=tf32 deterministic=0",
        "rows=270 in=520 out=392 bias=1 add=after gain=1",
        "rows=130 in=301 out=136 bias=1 add=after",
        "rows=130 in=264 out=136 bias=1 add=after",
        "rows=130 in=264 out=136 bias=1 act=gelu add=before",
        "rows=130 in=264 out=328 clip=1 act=quick_gelu add=after",
        "rows=37 in=301 out=135 bias=1 clip=1 act=sigmoid add=before",
        "rows=66 in=256 out=300 gain=1",
        "rows=270 in=520 out=392 bias=1 act=silu gate=1",
        "rows=130 in=264 out=200 bias=1 clip=1 act=gelu_tanh gate=1 add=after gain=1",
        "rows=37 in=301 out=135 bias=1 act=sigmoid gate=1 add=after align=1",
        "rows=66 in=256 out=20 gate=1 math=tf32",
    };
    for (int i = 0; i < VO_COUNT(shapes); i++)
        check_in_float_dtypes(&(kernel_case){.line = format("linear %s", shapes[i])});
}

// The gaps make ragged rows start on 16 bytes, or keep them from it, or leave one operand dense.
static void linear_with_pitches(void **state) {
    (void)state;
    static const struct {
        const char *shape;
        int input_gap, output_gap;
    } cases[] = {
        {"rows=270 in=456 out=520 bias=1", 3, 5},
        {"rows=130 in=264 out=136 clip=1 act=relu", VO_NO_GAP, 1},
        {"rows=130 in=264 out=136 act=silu", 1, VO_NO_GAP},
        {"rows=150 in=588 out=332 bias=1 act=gelu", 1, 1},
        {"rows=150 in=588 out=332 bias=1 clip=1", 1, 2},
        {"rows=37 in=301 out=135 bias=1", 3, 1},
        {"rows=37 in=301 out=135 bias=1 act=gelu", 4, 2},
        {"rows=140 in=256 out=128 clip=1 align=1", 1, 3},
        {"rows=140 in=256 out=128 align=256 math=tf32", 1, 1},
    };
    for (int i = 0; i < VO_COUNT(cases); i++)
        check_in_float_dtypes(&(kernel_case){
            .line = format("linear %s pitched=1", cases[i].shape),
            .gaps = {[LINEAR_INPUT] = cases[i].input_gap, [LINEAR_OUTPUT] = cases[i].output_gap}});
}

// Each count of rows has a kernel for 1, 4 or 8, whose threads take 1,024 inputs at a time.
static void linear_of_few_f32_rows(void **state) {
    (void)state;
    static const char *const shapes[] = {
        "in=768 out=40 bias=1 act=gelu",
        "in=2564 out=19 bias=1 clip=1 act=relu add=before pitched=1",
        "in=1027 out=21 bias=1 clip=1 act=silu gate=1 add=after gain=1",
        "in=256 out=33 gate=1 align=1",
    };
    static const int rows[] = {1, 3, 8};
    for (int i = 0; i < 4 * VO_COUNT(rows); i++)
        check_line(format("linear dtype=f32 rows=%d %s", rows[i / 4], shapes[i % 4]));
    check_kernels(&(kernel_case){.line = format("linear dtype=f32 rows=8 %s", shapes[1]),
                                 .live_line = format("linear dtype=f32 rows=2 %s", shapes[1])});
}

static void widen_the_bias(vo_fixture *fixture, const void *detail) {
    (void)detail;
    visops_tensor *bias = &fixture->host[LINEAR_BIAS];
    vo_host_ops.release(bias->data);
    bias->dtype = VISOPS_F32;
    assert_ok(vo_host_ops.allocate(vo_tensor_bytes(bias), &bias->data));
    for (int64_t i = 0; i < bias->shape[0]; i++)
        ((float *)bias->data)[i] = 1000.1F + (float)i;
}

static void a_narrow_weight_may_have_an_f32_bias(void **state) {
    (void)state;
    check_kernels(
        &(kernel_case){.line = "linear dtype=f32 rows=50 in=260 out=44 bias=1 weight_dtype=bf16",
                       .arrange = widen_the_bias,
                       .sparse = true});
}

// The CPU widens a panel once for many rows, and as it multiplies for few.
static void linear_with_narrow_weights(void **state) {
    (void)state;
    for (int rows = 1; rows < 100; rows = rows * 2 + 1)
        check_sparsely(format("linear dtype=f32 rows=%d in=900 out=70 bias=1 weight_dtype=%s", rows,
                              rows % 3 ? "bf16" : "f16"));
}

// Only here does a block take several tiles and bands, and `cublaslt` several batches.
static void linear_of_many_tiles(void **state) {
    (void)state;
    if (!on_cuda())
        skip();
    check_in_float_dtypes(&(kernel_case){.line = "linear rows=2100 in=200 out=4616 bias=1 clip=1"});
    check_line("linear dtype=f32 rows=1300 in=352 out=4200 bias=1 clip=1");
    check_in_float_dtypes(&(kernel_case){.line = "linear rows=9001 in=70 out=1202 act=gelu"});
    check_line("linear dtype=bf16 rows=9001 in=70 out=1202 clip=1 act=gelu pitched=1");
    // More k-blocks than stages, which staggers the consumers, and an odd count of them.
    check_line("linear dtype=f16 rows=2300 in=680 out=2520 bias=1 act=gelu");
    check_line("linear dtype=bf16 rows=2300 in=680 out=2520 clip=1");
}

static void linear_combines_many_tiles(void **state) {
    (void)state;
    if (!on_cuda())
        skip();
    check_in_float_dtypes(
        &(kernel_case){.line = "linear rows=2300 in=680 out=2520 bias=1 add=after gain=1"});
    check_in_float_dtypes(
        &(kernel_case){.line = "linear rows=2100 in=520 out=2312 bias=1 act=silu gate=1"});
    check_line("linear dtype=bf16 rows=9001 in=72 out=1202 clip=1 act=relu gate=1 add=after");
}

// ---- Corners

// A partial sum of 4097 that is kept in bf16 becomes 4096, and the result 0.
static void partial_sums_stay_in_f32(void **state) {
    (void)state;
    enum { IN = 8192, SIDE = 16 };
    static double input[SIDE * IN], weight[SIDE * IN];
    for (int i = 0; i < SIDE * IN; i++) {
        input[i] = 1;
        weight[i] = i % IN < 4095 ? 1 : i % IN == 4095 ? 2 : -1;
    }
    for (int64_t side = 1; side <= SIDE; side *= SIDE)
        check_kernels(&(kernel_case){
            .line = format("linear dtype=bf16 rows=%d in=%d out=%d", (int)side, IN, (int)side),
            .values = {input, weight, [LINEAR_OUTPUT] = input},
            .counts = {side * IN, side * IN, [LINEAR_OUTPUT] = side * side}});
}

static void make_positive(vo_fixture *fixture, const void *detail) {
    (void)detail;
    for (int operand = LINEAR_INPUT; operand <= LINEAR_WEIGHT; operand++) {
        float *values = fixture->host[operand].data;
        for (int64_t i = 0; i < vo_tensor_elements(&fixture->host[operand]); i++)
            values[i] = fabsf(values[i]);
    }
}

static double a_hundred_roundings(const vo_expected *expected, visops_dtype dtype) {
    (void)dtype;
    return 100 * VO_ROUNDING * expected->scale;
}

// One sum on the tensor cores would lose about 500 roundings here, as they truncate at every step.
static void f32_sums_of_one_sign_do_not_drift(void **state) {
    (void)state;
    check_kernels(&(kernel_case){.line = "linear dtype=f32 rows=20 in=4096 out=20",
                                 .arrange = make_positive,
                                 .allowance = a_hundred_roundings});
}

// Rounded to TF32 or to bf16, these would be infinite.
static void the_largest_f32_factors_stay_finite(void **state) {
    (void)state;
    enum { IN = 256 };
    static const double input[2 * IN] = {FLT_MAX, [IN + 1] = 0.3},
                                  weight[2 * IN] = {-0.3, [IN + 1] = FLT_MAX};
    check_kernels(&(kernel_case){.line = format("linear dtype=f32 rows=2 in=%d out=2", IN),
                                 .values = {input, weight},
                                 .counts = {VO_COUNT(input), VO_COUNT(weight)}});
}

static void any_row_count_up_to_the_maximum(void **state) {
    (void)state;
    static const int rows[] = {0, 1, 17, 33, 299};
    static const char *const shapes[] = {"dtype=f32 in=290 out=72 clip=1",
                                         "dtype=bf16 in=2056 out=64",
                                         "dtype=f16 in=203 out=70 bias=1 clip=1 act=silu",
                                         "dtype=bf16 in=264 out=72 gate=1 add=after"};
    for (int i = 0; i < 4 * VO_COUNT(rows); i++)
        check_kernels(
            &(kernel_case){.line = format("linear %s rows=300", shapes[i % 4]),
                           .live_line = format("linear %s rows=%d", shapes[i % 4], rows[i / 4])});
}

static void every_width(void **state) {
    (void)state;
    for (int size = 1; size <= 67; size++)
        check_random_line(format("linear dtype=%s rows=%d in=%d out=%d bias=1 clip=%d",
                                 size % 3 ? "f16" : "f32", size % 14 + 1, size, 68 - size,
                                 size % 5 > 0));
}

static void any_one_extent_beyond_a_grid(void **state) {
    (void)state;
    check_line("linear dtype=f32 rows=65536 in=1 out=1");
    check_line("linear dtype=f32 rows=1 in=65536 out=1");
    check_line("linear dtype=f32 rows=1 in=1 out=65536");
}

static void an_empty_sum_is_zero(void **state) {
    (void)state;
    check_kernels(&(kernel_case){.line = "linear dtype=f16 rows=2 in=0 out=2",
                                 VALUES(LINEAR_OUTPUT, 0, 0, 0, 0)});
    check_kernels(&(kernel_case){.line = "linear dtype=bf16 rows=2 in=0 out=2 bias=1 clip=1",
                                 VALUES(LINEAR_BIAS, -3, 5),
                                 VALUES(LINEAR_OUTPUT_MIN, -4),
                                 VALUES(LINEAR_OUTPUT_MAX, 4),
                                 VALUES(LINEAR_OUTPUT, -3, 4, -3, 4)});
    check_line("linear dtype=f16 rows=2 in=0 out=3 bias=1 gate=1 add=after gain=1");
    check_line("linear dtype=f32 rows=2 in=3 out=0 bias=1 clip=1");
}

static void nan_and_infinity_stay_in_their_row(void **state) {
    (void)state;
    for (visops_dtype dtype = VISOPS_F32; dtype <= VISOPS_BF16; dtype++)
        check_kernels(&(kernel_case){
            .line = format("linear dtype=%s rows=3 in=2 out=2", vo_dtypes[dtype].name),
            VALUES(LINEAR_INPUT, NAN, 1, INFINITY, 1, 2, 1),
            VALUES(LINEAR_WEIGHT, 1, 1, -1, 1),
            VALUES(LINEAR_OUTPUT, NAN, NAN, INFINITY, -INFINITY, 3, -1)});
}

static void any_alignment_of_each_operand(void **state) {
    (void)state;
    for (int shift = -1; shift < 7; shift++)
        check_kernels(&(kernel_case){
            .line = "linear dtype=bf16 rows=21 in=72 out=80 bias=1 clip=1 align=1",
            .shifts = {shift, (shift + 3) % 7, (shift + 5) % 7, [LINEAR_OUTPUT] = 5 - shift},
            .sparse = true});
}

static void assert_workspace_within_the_matrices(const visops_plan *plan) {
    const visops_linear_desc *d = linear_desc_of(&plan->problem);
    const int64_t elements = d->rows * (d->in + d->out) + d->in * linear_sums(d);
    assert_in_range(visops_plan_workspace_size(plan), 0,
                    elements * vo_dtypes[d->dtype].size + 32 * VO_MIB);
}

static void the_workspace_stays_within_the_matrices(void **state) {
    (void)state;
    static const char *const lines[] = {"rows=100000 in=1177 out=3 act=gelu",
                                        "rows=100000 in=3 out=1177 act=gelu",
                                        "rows=4888 in=1280 out=3420 act=silu",
                                        "rows=100000 in=3 out=1177 gate=1 add=after",
                                        "rows=1 in=9 out=3000001",
                                        "rows=5000000 in=1 out=1"};
    for (int i = 0; i < VO_COUNT(lines); i++) {
        visops_plan **plans = plan_all(format("linear dtype=f16 bias=1 clip=1 %s", lines[i]));
        for (visops_plan **plan = plans; *plan; plan++)
            assert_workspace_within_the_matrices(*plan);
        release_all(plans);
    }
}

static void many_threads_keep_the_workspace_small(void **state) {
    (void)state;
    if (on_cuda())
        skip();
    static const char *const shapes[] = {"in=768 out=768", "in=768 out=3072", "in=3072 out=768"};
    visops_context_options options = VISOPS_CONTEXT_OPTIONS_INIT;
    options.device = "cpu";
    options.threads = 64;
    visops_context *context;
    assert_ok(visops_context_create(&options, &context));
    for (int i = 0; i < VO_COUNT(shapes); i++) {
        visops_plan *plan;
        assert_ok(visops_select(context, format("linear dtype=f32 rows=2520 %s", shapes[i]), NULL,
                                &plan));
        assert_workspace_within_the_matrices(plan);
        visops_plan_release(plan);
    }
    visops_context_release(context);
}

// With in=1 the result is one exact product, so it shows each kernel's own conversions.
static void results_round_to_nearest_even(void **state) {
    (void)state;
    enum { COUNT = 1 << 16 };
    static double weight[COUNT], wanted[COUNT];
    for (visops_dtype dtype = VISOPS_F16; dtype <= VISOPS_BF16; dtype++) {
        for (int bits = 0; bits < COUNT; bits++) {
            uint16_t half = (uint16_t)bits;
            const double value = vo_load(dtype, &half, 0);
            weight[bits] = fabs(value) < 4e4 && fabs(value) > 1e-30 ? value : 0;
            vo_store(dtype, &half, 0, 1.5 * weight[bits]);
            wanted[bits] = vo_load(dtype, &half, 0);
        }
        check_kernels(&(kernel_case){
            .line = format("linear dtype=%s rows=1 in=1 out=%d", vo_dtypes[dtype].name, COUNT),
            .values = {(const double[]){1.5}, weight, [LINEAR_OUTPUT] = wanted},
            .counts = {1, COUNT, [LINEAR_OUTPUT] = COUNT}});
    }
}

static void tf32_needs_asking_for(void **state) {
    (void)state;
    const bool has_tf32 = test_context->device.compute_capability >= 80;
    for (int asked = 0; asked < 2; asked++) {
        visops_plan *plan;
        assert_ok(visops_select(
            test_context,
            format("linear dtype=f32 rows=512 in=512 out=512 math=%s", vo_math_names[asked]), NULL,
            &plan));
        assert_int_equal(vo_needed_math(visops_plan_precision_guarantee(plan)), asked && has_tf32);
        visops_plan_release(plan);
    }
}

// Here cuBLASLt first suggests algorithms that do not serve every use of a plan.
static void cublaslt_is_the_default_for_few_rows(void **state) {
    (void)state;
    if (test_context->info.kind != VISOPS_DEVICE_CUDA)
        skip();
    for (int rows = 1; rows <= 64; rows *= 2) {
        visops_plan *plan;
        assert_ok(visops_select(
            test_context, format("linear dtype=f32 rows=%d in=4096 out=4096", rows), NULL, &plan));
        assert_int_equal(visops_plan_sku(plan)->backend, VISOPS_BACKEND_CUBLASLT);
        visops_plan_release(plan);
    }
}

// The larger plan packs its parts in pairs, and the smaller in TF32.
static void one_row_of_split_weights_needs_no_tiles(void **state) {
    (void)state;
    if (!on_cuda() || test_context->device.compute_capability != 90)
        skip();
    for (int rows = 64; rows <= 2048; rows *= 32) {
        visops_plan *plan;
        assert_ok(visops_select(
            test_context, format("linear dtype=f32 rows=%d in=768 out=768", rows), NULL, &plan));
        const bool pairs = !strcmp(plan->kernel.packed_layout, "rows of parts");
        assert_string_equal(plan->ladder->serving[0]->kernel.variant->name,
                            pairs ? "paired" : "vector");
        visops_plan_release(plan);
    }
}

static void a_damaged_cublaslt_configuration_is_declined(void **state) {
    (void)state;
    if (test_context->info.kind != VISOPS_DEVICE_CUDA)
        skip();
    visops_plan *plan;
    assert_ok(visops_select(test_context, "linear dtype=f32 rows=16 in=512 out=512", NULL, &plan));
    assert_int_equal(visops_plan_sku(plan)->backend, VISOPS_BACKEND_CUBLASLT);
    const vo_request request = {&plan->problem, &test_context->device, &vo_default_preference,
                                NULL};
    vo_candidate candidate = {plan->kernel.variant, plan->kernel.config};
    vo_kernel kernel;
    candidate.config.values[0]--;
    assert_status(vo_prepare(&request, &candidate, &kernel), VISOPS_UNSUPPORTED, "is for cuBLASLt");
    for (int knob = 1; knob <= 4; knob++) {
        candidate.config = plan->kernel.config;
        candidate.config.values[knob] = 1 << 20;
        assert_status(vo_prepare(&request, &candidate, &kernel), VISOPS_UNSUPPORTED, "");
    }
    visops_plan_release(plan);
}

// ---- Extremes

// Paired parts are 7e-7 off on ordinary factors too. So few tiles do not get them by default.
static void huge_factors_may_meet_tiny_ones(void **state) {
    (void)state;
    const char *line = "linear dtype=f32 rows=128 in=512 out=96";
    assert_within(8e-7, line, CHANGES(TIMES("input", 1e30), TIMES("weight", 1e-36)));
    assert_within(8e-7, line, CHANGES(TIMES("input", 1e-36), TIMES("weight", 1e36)));
    if (on_cuda() && test_context->device.compute_capability == 90)
        assert_default_within(3e-7, line, CHANGES(TIMES("input", 1e30), TIMES("weight", 1e-36)));
}

static void an_infinite_weight_gives_infinities(void **state) {
    (void)state;
    assert_within(8e-7, "linear dtype=f32 rows=128 in=512 out=96",
                  CHANGES(ONE("weight", 100, -INFINITY)));
    assert_within(1e-6, "linear dtype=f32 rows=8 in=512 out=96",
                  CHANGES(ONE("weight", 100, -INFINITY)));
}

static void a_gate_keeps_an_infinite_weight_in_its_column(void **state) {
    (void)state;
    assert_within(2e-6, "linear dtype=f32 rows=128 in=512 out=40 bias=1 gate=1",
                  CHANGES(ONE("weight", 45 * 512 + 100, -INFINITY)));
}

// ---- Typed calls

static void linear_keeps_its_bias_with_the_packed_weight(void **state) {
    (void)state;
    _Alignas(16) float x[] = {1, 2}, w[] = {3, 4, -5, 6}, b[] = {10, 20}, y[2] = {0};
    visops_plan *plan;
    visops_linear_desc desc = VISOPS_LINEAR_DESC_INIT;
    desc.rows = desc.bias = 1;
    desc.in = desc.out = 2;
    assert_ok(visops_linear_select(test_context, &desc, NULL, &plan));
    const visops_tensor input = visops_matrix(x, VISOPS_F32, 1, 2);
    const visops_tensor output = visops_matrix(y, VISOPS_F32, 1, 2);
    const visops_tensor weight = visops_matrix(w, VISOPS_F32, 2, 2), bias = f32_vector(b, 2);
    visops_linear_args args =
        ARGS(linear, LINEAR, .input = &input, .weight = &weight, .output = &output);
    assert_invalid(visops_linear_can_implement(plan, &args), "bias is missing");
    args.bias = &bias;

    static char memory[1 << 16];
    visops_packed packed = VISOPS_PACKED_INIT;
    assert_ok(visops_linear_pack(plan, &args, memory, sizeof memory, &packed));
    args.weight = args.bias = NULL;
    args.packed = &packed;
    assert_ok(visops_linear_run(plan, &args));
    ASSERT_FLOATS(y, 21, 27);
    visops_plan_release(plan);
}

static void linear_adds_in_place_and_finds_the_threads(void **state) {
    (void)state;
    enum { OUT = 2 };
    _Alignas(16) static float x[] = {1, 2}, w[OUT * 2], g[OUT], y[OUT];
    w[0] = 3, w[1] = 4, g[0] = 2, y[0] = 10, y[1] = 20;
    visops_plan *plan;
    visops_linear_desc desc = VISOPS_LINEAR_DESC_INIT;
    desc.rows = desc.gain = 1;
    desc.in = 2;
    desc.out = OUT;
    desc.add = VISOPS_ADD_BEFORE;
    assert_invalid(visops_linear_select(test_context, &desc, NULL, &plan),
                   "gain=1 takes add=after");
    desc.add = VISOPS_ADD_AFTER;
    assert_ok(visops_linear_select(test_context, &desc, NULL, &plan));
    const visops_tensor input = visops_matrix(x, VISOPS_F32, 1, 2), gain = f32_vector(g, OUT);
    const visops_tensor weight = visops_matrix(w, VISOPS_F32, OUT, 2),
                        output = visops_matrix(y, VISOPS_F32, 1, OUT);
    visops_threads threads = VISOPS_THREADS_INIT;
    visops_linear_args args =
        ARGS(linear, LINEAR, .input = &input, .weight = &weight, .output = &output,
             .threads = &threads, .addend = &output, .gain = &gain);
    assert_ok(visops_linear_run(plan, &args));
    ASSERT_FLOATS(y, 32, 20);
    threads.count = -1;
    assert_invalid(visops_linear_run(plan, &args), "threads has the count -1");
    args.struct_size = offsetof(visops_linear_args, addend);
    assert_invalid(visops_linear_run(plan, &args), "addend is missing");
    visops_plan_release(plan);
}

// What lies beyond an older caller's descriptor is not read.
static void linear_takes_a_descriptor_without_gain_and_gate(void **state) {
    (void)state;
    visops_plan *plan;
    visops_linear_desc desc = VISOPS_LINEAR_DESC_INIT;
    desc.rows = desc.in = desc.out = desc.gain = desc.gate = 1;
    desc.struct_size = offsetof(visops_linear_desc, gain);
    assert_ok(visops_linear_select(test_context, &desc, NULL, &plan));
    assert_string_equal(visops_plan_choice(plan)->problem, "linear dtype=f32 rows=1 in=1 out=1");
    visops_plan_release(plan);
}

static void a_gate_has_half_the_rows_of_a_stored_weight(void **state) {
    (void)state;
    visops_tensor weight = visops_matrix(NULL, VISOPS_F16, 6, 4);
    visops_checkpoint checkpoint = VISOPS_CHECKPOINT_INIT;
    checkpoint.names = (const char *const[]){"up.weight"};
    checkpoint.tensors = &weight;
    checkpoint.count = 1;
    visops_linear_desc desc = VISOPS_LINEAR_DESC_INIT;
    desc.gate = 1;
    assert_ok(visops_linear_look_up(&checkpoint, "up", &desc));
    assert_int_equal(desc.out, 3);
    weight.shape[0] = 5;
    assert_invalid(visops_linear_look_up(&checkpoint, "up", &desc), "odd count of rows");
}

// ---- Record

static void draw_linear(vo_random *random, vo_text *line) {
    put(line, "rows", draw_size(random, 300));
    put(line, "in", draw_width(random, 600));
    put(line, "out", draw_width(random, 400));
}

// `mma` has no tiles of 64 by 256, or of 128 by 64.
static int count_unreachable(const vo_variant *variant, int configurations) {
    return strcmp(variant->name, "mma") == 0 ? configurations / 3 : 0;
}

const test_record linear_record = {
    .specimens =
        {
            "linear dtype=bf16 rows=100 in=1000 out=264 bias=1 clip=1 add=after gain=1",
            "linear dtype=f16 rows=70 in=520 out=200 bias=1 add=after gain=1",
            "linear dtype=bf16 rows=100 in=1000 out=264 bias=1 clip=1",
            "linear dtype=f32 rows=70 in=300 out=90 bias=1 clip=1",
            "linear dtype=f16 rows=70 in=301 out=90 bias=1 clip=1 act=gelu",
            "linear dtype=f16 rows=150 in=520 out=232 bias=1 act=gelu",
            "linear dtype=bf16 rows=70 in=264 out=200 bias=1 pitched=1",
            "linear dtype=f32 rows=50 in=260 out=44 bias=1 clip=1 pitched=1 weight_dtype=f16",
            "linear dtype=bf16 rows=150 in=520 out=200 bias=1 act=silu add=after gain=1 gate=1",
            "linear dtype=f32 rows=70 in=300 out=90 clip=1 act=sigmoid add=after gain=1 gate=1",
            "linear dtype=f32 rows=7 in=300 out=90 bias=1 clip=1",
            "linear dtype=bf16 rows=70 in=520 out=200 bias=1 act=gelu norm=layer",
            "linear dtype=f16 rows=70 in=264 out=72 clip=1 input_clip=0 norm=rms eps=0",
        },
    .draw_numbers = draw_linear,
    .random_lines = 30,
    .mutants = {{"linear rows=64 in=5120 out=3584 bias=1", {{"bias", WHOLE}, {"input", 1}}},
                {"linear rows=257 in=768 out=768 bias=1 act=silu gate=1",
                 {{"bias", WHOLE}, {"input", 1}}},
                {"linear rows=257 in=3072 out=768 add=after gain=1",
                 {{"addend", WHOLE}, {"input", 1}}},
                {"linear rows=257 in=768 out=768 bias=1 norm=layer", {{"bias", WHOLE}}}},
    .typed = {TEST(linear_keeps_its_bias_with_the_packed_weight),
              TEST(linear_adds_in_place_and_finds_the_threads),
              TEST(linear_takes_a_descriptor_without_gain_and_gate),
              TEST(a_gate_has_half_the_rows_of_a_stored_weight)},
    .corners =
        {
            TEST(an_addend_with_fewer_rows_repeats),
            TEST(an_addend_has_a_pitch_and_an_address_of_its_own),
            TEST(the_addend_comes_before_rounding),
            TEST(an_addend_comes_before_the_activation_or_last),
            TEST(a_gate_clips_each_half_and_activates_the_first),
            TEST(linear_clips_only_its_output),
            TEST(a_norm_comes_before_the_product),
            TEST(a_fused_norm_is_as_right_as_a_plain_one),
            TEST(partial_sums_stay_in_f32),
            TEST(the_bias_comes_before_rounding),
            TEST(f32_sums_of_one_sign_do_not_drift),
            TEST(the_largest_f32_factors_stay_finite),
            TEST(any_row_count_up_to_the_maximum),
            TEST(every_width),
            TEST(any_one_extent_beyond_a_grid),
            TEST(an_empty_sum_is_zero),
            TEST(nan_and_infinity_stay_in_their_row),
            TEST(the_steps_come_in_their_order),
            TEST(clips_keep_nan_and_take_any_bounds),
            TEST(bounds_may_vary_by_column_and_be_f32),
            TEST(any_alignment_of_each_operand),
            TEST(bounds_need_no_alignment),
            TEST(the_workspace_stays_within_the_matrices),
            TEST(many_threads_keep_the_workspace_small),
            TEST(results_round_to_nearest_even),
            TEST(tf32_needs_asking_for),
            TEST(cublaslt_is_the_default_for_few_rows),
            TEST(one_row_of_split_weights_needs_no_tiles),
            TEST(a_damaged_cublaslt_configuration_is_declined),
        },
    .sweep =
        {
            TEST(linear_in_every_dtype),
            TEST(linear_with_pitches),
            TEST(linear_with_a_norm),
            TEST(linear_of_few_f32_rows),
            TEST(linear_with_narrow_weights),
            TEST(a_narrow_weight_may_have_an_f32_bias),
            TEST(linear_of_many_tiles),
            TEST(linear_combines_many_tiles),
        },
    .extremes =
        {
            TEST(huge_factors_may_meet_tiny_ones),
            TEST(an_infinite_weight_gives_infinities),
            TEST(a_gate_keeps_an_infinite_weight_in_its_column),
        },
    .large = {{"linear dtype=bf16 in=24 out=72 bias=1 clip=1 rows" GROWS, 1001, 29800, 0},
              {"linear dtype=f16 in=24 out=72 gate=1 add=after rows" GROWS, 1001, 29800, 0}},
    .count_unreachable = count_unreachable,
    .defaults = {{"linear dtype=bf16 rows=257 in=768 out=2304 bias=1 norm=layer", "wgmma",
                  "rows:64,columns:128"},
                 {"linear dtype=bf16 rows=8224 in=768 out=2304 bias=1", "pingpong", "cluster:1"},
                 {"linear dtype=bf16 rows=4888 in=1280 out=3420 bias=1", "pingpong", ""},
                 {"linear dtype=bf16 rows=729 in=1152 out=4304 bias=1 act=gelu", "wgmma",
                  "rows:128,columns:208"},
                 {"linear dtype=bf16 rows=257 in=768 out=3072 bias=1 act=gelu", "wgmma",
                  "columns:128,cluster:6"},
                 {"linear dtype=bf16 rows=257 in=3072 out=768 bias=1 add=after", "wgmma",
                  "columns:64,cluster:6"},
                 {"linear dtype=bf16 rows=4864 in=1280 out=3424 bias=1 act=silu gate=1", "pingpong",
                  "cluster:1"}},
    .other_gpus = {{"linear dtype=bf16 rows=300 in=520 out=392 bias=1 clip=1 act=gelu", "mma"},
                   {"linear dtype=f32 rows=300 in=520 out=392 bias=1 clip=1 act=gelu", "mma"}},
    .green = {{"linear dtype=bf16 rows=512 in=768 out=768", ""}},
    .tma_stores = {"wgmma", "pingpong"},
};
