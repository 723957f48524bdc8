// Checks the bridge against ONNX Runtime's own operators. With --time THREADS, times GroupNorm with
// SiLU.
#include "bridge_checks.h"
#include "group_norms.h"
#include "times.h"

#include <stdio.h>

enum { CHANNELS = 64 };

typedef struct pair {
    model ours, theirs;
} pair;

static void close_pair(pair *p) {
    close_model(&p->ours);
    close_model(&p->theirs);
}

// It releases the inputs and our output, which may be NULL.
static void check_same(const pair *p, OrtValue *const *inputs, OrtValue *ours) {
    OrtValue *theirs = NULL;
    int64_t our_shape[8], their_shape[8];
    require_ort(run_model(&p->ours, inputs, &ours));
    require_ort(run_model(&p->theirs, inputs, &theirs));
    shape_of(ours, our_shape);
    const int64_t count = shape_of(theirs, their_shape);
    check(!memcmp(our_shape, their_shape, sizeof our_shape));
    check_close(data_of(ours), data_of(theirs), count);
    for (size_t i = 0; i < p->ours.input_count; i++)
        ort->ReleaseValue(inputs[i]);
    ort->ReleaseValue(ours);
    ort->ReleaseValue(theirs);
}

static void check_on_random(const pair *p, const int64_t *shape, size_t rank) {
    check_same(p, (OrtValue *[]){random_tensor(3, shape, rank)}, NULL);
}

static pair group_norms(void) {
    return (pair){bridged_group_norm(CHANNELS), own_group_norm(CHANNELS, true)};
}

static void check_sizes(void *p, int index) {
    for (int64_t i = 0; i < 3; i++)
        check_on_random(p, INTS(1 + i, CHANNELS, 40 - 17 * i, 31 + index));
}

static void group_norm_at_several_sizes(void) {
    pair p = group_norms();
    check_sizes(&p, 0);
    check_sizes(&p, 1);
    close_pair(&p);
}

// From the session's very first, which pack the weights.
static void runs_at_the_same_time(void) {
    pair p = group_norms();
    run_concurrently(check_sizes, &p);
    close_pair(&p);
}

static void a_callers_tensors_at_odd_addresses(void) {
    enum { COUNT = CHANNELS * 16 * 16 };
    pair p = group_norms();
    float *x = host_allocate((COUNT + 1) * sizeof *x), *y = host_allocate((COUNT + 1) * sizeof *y);
    fill_randomly(x, COUNT + 1, 4);
    for (int odd = 1; odd < 4; odd++)
        check_same(&p, (OrtValue *[]){tensor_at(x + odd % 2, INTS(1, CHANNELS, 16, 16))},
                   tensor_at(y + odd / 2, INTS(1, CHANNELS, 16, 16)));
    free(x);
    free(y);
    close_pair(&p);
}

static void an_optional_input_left_out(void) {
    pair p = {image_model(), own_group_norm(CHANNELS, false)};
    add_constant(&p.ours, "beta", random_tensor(2, INTS(CHANNELS)));
    add_bridge(&p.ours, GROUP_NORM_LINE, NAMES("x", "", "beta"), NAMES("y"));
    require_ort(open_model(&p.ours));
    check_sizes(&p, 0);
    close_pair(&p);
}

static void channels_last(void) {
    pair p = {image_model(), image_model()};
    add_constant(&p.ours, "gamma", random_tensor(1, INTS(CHANNELS)));
    add_constant(&p.ours, "beta", random_tensor(2, INTS(CHANNELS)));
    add_node(&p.ours, "Run", NAMES("x", "gamma", "beta"), NAMES("y"));
    set_text(&p.ours, "problem", GROUP_NORM_LINE);
    set_integers(&p.ours, "channels_last", INTS(0, 3));
    add_node(&p.theirs, "Transpose", NAMES("x"), NAMES("planar_x"));
    set_integers(&p.theirs, "perm", INTS(0, 3, 1, 2));
    add_own_group_norm(&p.theirs, "planar_x", "planar_y", CHANNELS, true);
    add_node(&p.theirs, "Transpose", NAMES("planar_y"), NAMES("y"));
    set_integers(&p.theirs, "perm", INTS(0, 2, 3, 1));
    require_ort(open_model(&p.ours));
    require_ort(open_model(&p.theirs));
    check_on_random(&p, INTS(2, 10, 20, CHANNELS));
    close_pair(&p);
}

static model linear_model(bool is_ours, bool has_constant_weight) {
    model m = {0};
    add_input(&m, "x", F32);
    add_output(&m, "y", F32);
    if (has_constant_weight)
        add_constant(&m, "weight", random_tensor(1, INTS(100, 48)));
    else
        add_input(&m, "weight", F32);
    add_constant(&m, "bias", random_tensor(2, INTS(100)));
    if (is_ours) {
        add_bridge(&m, "linear", NAMES("x", "weight", "bias"), NAMES("y"));
    } else {
        add_node(&m, "Transpose", NAMES("weight"), NAMES("transposed"));
        add_node(&m, "MatMul", NAMES("x", "transposed"), NAMES("product"));
        add_node(&m, "Add", NAMES("product", "bias"), NAMES("y"));
    }
    require_ort(open_model(&m));
    return m;
}

static void linear_on_batches_of_tokens(void) {
    pair p = {linear_model(true, true), linear_model(false, true)};
    check_on_random(&p, INTS(1, 1, 48));
    check_on_random(&p, INTS(3, 197, 48));
    check_on_random(&p, INTS(2, 0, 48));
    close_pair(&p);
}

static void an_addend_follows_the_outputs_place(void) {
    pair p = {0};
    for (model *m = &p.ours; m; m = m == &p.ours ? &p.theirs : NULL) {
        add_input(m, "x", F32);
        add_output(m, "y", F32);
        add_constant(m, "weight", random_tensor(1, INTS(48, 48)));
    }
    add_bridge(&p.ours, "linear add=after", NAMES("x", "weight", "", "", "", "", "", "", "x"),
               NAMES("y"));
    add_node(&p.theirs, "Transpose", NAMES("weight"), NAMES("transposed"));
    add_node(&p.theirs, "MatMul", NAMES("x", "transposed"), NAMES("product"));
    add_node(&p.theirs, "Add", NAMES("product", "x"), NAMES("y"));
    require_ort(open_model(&p.ours));
    require_ort(open_model(&p.theirs));
    check_on_random(&p, INTS(3, 19, 48));
    close_pair(&p);
}

static void weights_that_change_between_runs(void) {
    pair p = {linear_model(true, false), linear_model(false, false)};
    for (uint32_t seed = 5; seed < 7; seed++)
        check_same(
            &p,
            (OrtValue *[]){random_tensor(3, INTS(2, 9, 48)), random_tensor(seed, INTS(100, 48))},
            NULL);
    close_pair(&p);
}

static void nodes_within_a_graph(void) {
    pair p = {image_model(), image_model()};
    add_bridge(&p.ours, "gelu", NAMES("x"), NAMES("first"));
    add_type(&p.ours, "first", F32);
    add_node(&p.ours, "Neg", NAMES("first"), NAMES("second"));
    add_bridge(&p.ours, "gelu form=tanh", NAMES("second"), NAMES("y"));
    add_node(&p.theirs, "Gelu", NAMES("x"), NAMES("first"));
    add_node(&p.theirs, "Neg", NAMES("first"), NAMES("second"));
    add_node(&p.theirs, "Gelu", NAMES("second"), NAMES("y"));
    set_text(&p.theirs, "approximate", "tanh");
    require_ort(open_model(&p.ours));
    require_ort(open_model(&p.theirs));
    check_sizes(&p, 0);
    close_pair(&p);
}

static void check_nms(const model *m, int64_t count) {
    OrtValue *inputs[] = {random_tensor(1, INTS(count, 4)), random_tensor(2, INTS(count))};
    float *boxes = data_of(inputs[0]);
    for (int64_t i = 0; i < 4 * count; i++)
        if (i % 4 >= 2)
            boxes[i] = boxes[i - 2] + 0.5F + 0.2F * boxes[i];
    OrtValue *outputs[3] = {0};
    require_ort(run_model(m, inputs, outputs));
    const int32_t *keep = data_of(outputs[0]), kept = *(int32_t *)data_of(outputs[1]);
    const int64_t *selected = data_of(outputs[2]); // rows of batch, class and box
    int64_t shape[8];
    check(shape_of(outputs[0], shape) == count);
    check(shape_of(outputs[2], shape) == 3 * (int64_t)kept && kept > 1 && kept < count);
    for (int64_t i = 0; i < count; i++)
        check(keep[i] == (i < kept ? selected[3 * i + 2] : -1));
    for (int i = 0; i < 2; i++)
        ort->ReleaseValue(inputs[i]);
    for (int i = 0; i < 3; i++)
        ort->ReleaseValue(outputs[i]);
}

static void nms_with_two_outputs_of_another_type(void) {
    model m = {0};
    add_input(&m, "boxes", F32);
    add_input(&m, "scores", F32);
    add_output(&m, "keep", I32);
    add_output(&m, "count", I32);
    add_output(&m, "selected", I64);
    add_bridge(&m, "nms iou=0.4", NAMES("boxes", "scores"), NAMES("keep", "count"));
    add_constant(&m, "box_shape", integer_vector(INTS(1, -1, 4)));
    add_constant(&m, "score_shape", integer_vector(INTS(1, 1, -1)));
    add_constant(&m, "most", integer_vector(INTS(1000000)));
    add_constant(&m, "iou", scalar(0.4F));
    add_node(&m, "Reshape", NAMES("boxes", "box_shape"), NAMES("all_boxes"));
    add_node(&m, "Reshape", NAMES("scores", "score_shape"), NAMES("all_scores"));
    add_node(&m, "NonMaxSuppression", NAMES("all_boxes", "all_scores", "most", "iou"),
             NAMES("selected"));
    require_ort(open_model(&m));
    check_nms(&m, 100);
    check_nms(&m, 1500);
    close_model(&m);
}

// A node with all of a plan's operands, and the direct call that must give the same bits.
typedef struct twin_calls {
    model model;
    OrtValue *inputs[MAX_ENDS];
    visops_tensor tensors[MAX_ENDS];
    const visops_tensor *operands[MAX_ENDS];
    const char *input_names[MAX_ENDS];
} twin_calls;

static void add_operand(twin_calls *t, int32_t index, const visops_operand *operand) {
    static const ONNXTensorElementDataType types[] = {[VISOPS_F32] = F32,
                                                      [VISOPS_U8] =
                                                          ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8,
                                                      [VISOPS_I32] = I32,
                                                      [VISOPS_I64] = I64};
    visops_tensor *tensor = &t->tensors[index];
    *tensor = *operand->tensor;
    t->operands[index] = tensor;
    const size_t bytes =
        (size_t)(tensor->shape[0] * tensor->strides[0]) * visops_dtype_size(tensor->dtype);
    if (operand->role == VISOPS_OUTPUT) {
        add_output(&t->model, operand->name, types[tensor->dtype]);
        tensor->data = host_allocate(bytes);
        return;
    }
    OrtValue *value = new_tensor(types[tensor->dtype], tensor->shape, (size_t)tensor->rank);
    tensor->data = memset(data_of(value), 1, bytes);
    if (tensor->dtype != VISOPS_I32)
        fill_randomly(tensor->data, (int64_t)(bytes / sizeof(float)), (uint32_t)index);
    t->inputs[t->model.input_count] = value;
    add_input(&t->model, operand->name, types[tensor->dtype]);
}

static void check_against_direct_call(visops_context *context, const char *line) {
    twin_calls t = {0};
    visops_plan *plan;
    visops_args args = VISOPS_ARGS_INIT;
    require(visops_select(context, line, NULL, &plan));
    const visops_operand *operand;
    for (int32_t i = 0; (operand = visops_plan_operand(plan, i)); i++, args.tensor_count++) {
        if (operand->role != VISOPS_UNUSED)
            add_operand(&t, i, operand);
        if (!t.model.output_count)
            t.input_names[i] = t.operands[i] ? operand->name : "";
    }
    args.tensors = t.operands;
    args.workspace_size = visops_plan_workspace_size(plan);
    args.workspace = host_allocate(args.workspace_size);
    require(visops_run(plan, &args));

    OrtValue *outputs[MAX_ENDS] = {0}, **output = outputs;
    add_bridge(&t.model, line, t.input_names, t.model.outputs);
    require_ort(open_model(&t.model));
    require_ort(run_model(&t.model, t.inputs, outputs));
    for (int32_t i = 0; i < args.tensor_count; i++) {
        ort->ReleaseValue(t.inputs[i]);
        if (visops_plan_operand(plan, i)->role != VISOPS_OUTPUT)
            continue;
        int64_t shape[8];
        const size_t count = (size_t)shape_of(*output, shape);
        check(!memcmp(shape, t.tensors[i].shape, (size_t)t.tensors[i].rank * sizeof *shape));
        if (memcmp(data_of(*output), t.tensors[i].data,
                   count * visops_dtype_size(t.tensors[i].dtype)) != 0)
            fail("%s: the bridge's result is not a direct call's", line);
        free(t.tensors[i].data);
        ort->ReleaseValue(*output++);
    }
    close_model(&t.model);
    free(args.workspace);
    visops_plan_release(plan);
}

static void other_operators_give_a_direct_calls_bits(void) {
    static const char *const lines[] = {
        "arg_reduce dtype=f32 outer=70 reduced=19 inner=3",
        "conv2d dtype=f32 n=3 c=6 h=7 w=9 out=10 kernel=3 stride=2 padding=1 groups=2 bias=1",
        "conv_transpose2x2 dtype=f32 n=3 c=19 h=3 w=6 out=5 act=relu",
        "gru dtype=f32 batch=6 seq=5 input=7 hidden=19 layers=2 bidirectional=1",
        "layer_norm2d dtype=f32 n=3 c=19 h=7 w=9",
        "mask_postprocess dtype=f32 n=3 h=8 w=9 canvas=32x36 crop=19x36 size=70x45",
        "mask_upscale dtype=f32 n=2 c=16 h=2 w=3 skips=1 masks=2",
        "preprocess dtype=f32 n=2 h=30 w=52 size=16x28 canvas=28x28",
        "resize_bilinear dtype=f32 n=2 c=3 h=12 w=16 size=30x45",
        "reverse dtype=u8 shape=5x3x4x7x2 axes=0,2,4",
        "rgb_encode dtype=f32 n=3 h=6 w=21 factor=3",
        "roi_align_fpn dtype=f32 n=2 c=24 h=20 w=24 rois=30 levels=2 scale=0.25",
    };
    visops_context_options options = VISOPS_CONTEXT_OPTIONS_INIT;
    options.device = "cpu";
    options.parallel_for = visops_serial_for;
    visops_context *context;
    require(visops_context_create(&options, &context));
    for (size_t i = 0; i < sizeof lines / sizeof *lines; i++)
        check_against_direct_call(context, lines[i]);
    visops_context_release(context);
}

static void the_work_is_on_the_sessions_threads(void) {
    model m = bridged_group_norm(128);
    OrtValue *x = random_tensor(3, INTS(1, 128, 64, 64));
    OrtValue *y = tensor_at(watch_writers(sizeof(float[128][64][64])), INTS(1, 128, 64, 64));
    require_ort(run_model(&m, &x, &y));
    check_hosts_threads_wrote();
    ort->ReleaseValue(x);
    ort->ReleaseValue(y);
    close_model(&m);
}

static void check_failure(OrtStatus *status, const char *words) {
    check_message(status ? ort->GetErrorMessage(status) : NULL, words);
    ort->ReleaseStatus(status);
}

static void check_run_fails(const model *m, int64_t channels, const char *words) {
    OrtValue *x = random_tensor(3, INTS(1, channels, 8, 8)), *outputs[MAX_ENDS] = {0};
    check_failure(run_model(m, &x, outputs), words);
    ort->ReleaseValue(x);
}

static void a_session_goes_on_after_errors(void) {
    pair p = group_norms();
    for (int i = 0; i < 2; i++) {
        check_run_fails(&p.ours, 33, "groups");
        check_run_fails(&p.ours, 96, "gamma has shape [64]");
        check_sizes(&p, 0);
    }
    close_pair(&p);
}

static void check_node_fails(const char *problem, const char *const *inputs,
                             ONNXTensorElementDataType type, bool has_two_outputs,
                             const char *words) {
    model m = {0};
    add_input(&m, "x", F32);
    add_output(&m, "y", type);
    if (has_two_outputs)
        add_output(&m, "z", type);
    add_bridge(&m, problem, inputs, has_two_outputs ? NAMES("y", "z") : NAMES("y"));
    require_ort(open_model(&m));
    check_run_fails(&m, 32, words);
    close_model(&m);
}

static void bad_nodes(void) {
    check_node_fails("grup_norm", NAMES("x"), F32, false, "grup_norm");
    check_node_fails("gelu", NAMES("x"), I32, false, "output has dtype i32");
    check_node_fails("gelu", NAMES("x"), ONNX_TENSOR_ELEMENT_DATA_TYPE_INT8, false, "visops takes");
    check_node_fails("gelu", NAMES("x"), F32, true, "more outputs");
    check_node_fails("gelu", NAMES("x", "x"), F32, false, "more inputs");
    model m = image_model();
    add_node(&m, "Run", NAMES("x"), NAMES("y"));
    check_failure(open_model(&m), "problem");
    m = image_model();
    add_node(&m, "Run", NAMES("x"), NAMES("y"));
    set_text(&m, "problem", "gelu");
    set_integers(&m, "channels_last", INTS(-1));
    check_failure(open_model(&m), "channels_last");
}

int main(int argc, char **argv) {
    const int timed_threads = threads_to_time(argc, argv);
    const int threads = timed_threads ? timed_threads : TEST_THREADS;
    char count[16];
    snprintf(count, sizeof count, "%d", threads);
    setenv("VISOPS_THREADS", count, 1);
    start_onnxruntime(threads, timed_threads);
    printf("ONNX Runtime %s\n", OrtGetApiBase()->GetVersionString());
    if (timed_threads) {
        for (int i = 0; i < TIMED_SHAPES; i++)
            time_shape(timed_shapes[i], threads);
    } else {
        RUN_TEST(group_norm_at_several_sizes);
        RUN_TEST(runs_at_the_same_time);
        RUN_TEST(a_callers_tensors_at_odd_addresses);
        RUN_TEST(an_optional_input_left_out);
        RUN_TEST(channels_last);
        RUN_TEST(linear_on_batches_of_tokens);
        RUN_TEST(an_addend_follows_the_outputs_place);
        RUN_TEST(weights_that_change_between_runs);
        RUN_TEST(nodes_within_a_graph);
        RUN_TEST(nms_with_two_outputs_of_another_type);
        RUN_TEST(other_operators_give_a_direct_calls_bits);
        RUN_TEST(the_work_is_on_the_sessions_threads);
        RUN_TEST(a_session_goes_on_after_errors);
        RUN_TEST(bad_nodes);
    }
    stop_onnxruntime();
    return EXIT_SUCCESS;
}
