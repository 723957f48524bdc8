// Programs that are right: their results at live sizes, their memory, graphs and workloads.
#include "tests/programs.h"

#include "arch/stream.h"
#include "plans/context.h"

#include <math.h>
#include <stdlib.h>

// y = x + down(relu(gate(n)) * up(n)), where n is x's norm.
static visops_program *prepare_block(visops_weights *weights, const visops_allocator *allocator) {
    visops_program *p = start_program(weights, allocator);
    visops_value y = visops_step(p, "rms_norm $0 weights=norm eps=%g", 0.25);
    y = visops_step(p, "linear %s weights={gate,up} gate=1 act=relu", y);
    visops_output(p, "y", visops_step(p, "linear %s weights=down addend=$0 add=after", y));
    assert_ok(visops_program_prepare(p));
    return p;
}

static double clip(double value, double bound) {
    return fmax(-bound, fmin(value, bound));
}

static void check_row(const float *x, const float *y) {
    double squares = 0, hidden[HIDDEN];
    for (int i = 0; i < WIDTH; i++)
        squares += (double)x[i] * x[i];
    for (int j = 0; j < HIDDEN; j++) {
        double gate = 0, up = 0;
        for (int i = 0; i < WIDTH; i++) {
            const double n =
                clip(x[i] / sqrt(squares / WIDTH + 0.25) * stored_at("norm.weight", i), 1);
            gate += n * stored_at("gate.linear.weight", j * WIDTH + i);
            up += n * stored_at("up.linear.weight", j * WIDTH + i);
        }
        hidden[j] = fmax(clip(gate, 2), 0) * clip(up, 0.5);
    }
    for (int i = 0; i < WIDTH; i++) {
        double sum = x[i] + stored_at("down.bias", i);
        for (int j = 0; j < HIDDEN; j++)
            sum += hidden[j] * stored_at("down.weight", i * HIDDEN + j);
        assert_true(fabs(y[i] - sum) < 2e-5);
    }
}

static void check_block(const program_call *call) {
    float *y = download_output(call);
    assert_memory_equal(call->tensors[1].shape, call->tensors[0].shape, 3 * sizeof(int64_t));
    for (int64_t i = 0; i < vo_tensor_elements(&call->tensors[0]); i += WIDTH)
        check_row(call->x + i, y + i);
    free(y);
}

// On a GPU, these take turns at the graphs: launched, captured, replayed and dropped.
static void runs_are_right_at_every_size_in_any_order(void **state) {
    (void)state;
    enum { CALLS = 12 };
    visops_weights *weights = open_weights(NULL);
    visops_program *program = prepare_block(weights, NULL);
    visops_weights_release(weights);
    program_call *calls = calloc(CALLS, sizeof *calls);
    for (int i = 0; i < CALLS; i++)
        open_run(program, 1 + i % MOST_BATCH, 2 + i / 2 * 7 % 8, &calls[i]);
    vo_random random = {0};
    for (int run = 0; run < 200; run++) {
        program_call *call = &calls[draw_size(&random, CALLS) - 1];
        redraw_input(call);
        assert_ok(visops_program_run(program, &call->args));
        check_block(call);
    }
    for (int i = 0; i < CALLS; i++)
        close_run(&calls[i]);
    free(calls);
    visops_program_release(program);
}

static int allocations, held;

static void *count_allocation(void *user, uint64_t size) {
    void *memory;
    if (user && ++allocations == *(int *)user)
        return NULL;
    held++;
    assert_ok(visops_memory_allocate(test_context, size, &memory));
    return memory;
}

static void count_release(void *user, void *memory) {
    (void)user;
    held--;
    visops_memory_release(test_context, memory);
}

static void programs_share_packings_and_runs_allocate_nothing(void **state) {
    (void)state;
    int never = -1;
    const visops_allocator allocator = {sizeof allocator, count_allocation, count_release, &never};
    visops_weights *weights = open_weights(&allocator);
    visops_program *first = prepare_block(weights, &allocator);
    assert_int_equal(held, 2); // the weights and the arena
    visops_program *second = prepare_block(weights, &allocator);
    assert_int_equal(held, 3);
    assert_int_equal(visops_program_memory_use(second)->weights,
                     visops_program_memory_use(first)->weights);
    visops_weights_release(weights);
    visops_program_release(first);

    program_call call;
    open_run(second, 2, 5, &call);
    allocations = 0;
    const size_t heap = heap_bytes();
    assert_ok(visops_program_run(second, &call.args));
    assert_true(vo_streams_of(&test_context->device) || heap_bytes() == heap);
    assert_int_equal(allocations, 0);
    check_block(&call);
    close_run(&call);
    visops_program_release(second);
    assert_int_equal(held, 0);
}

static void a_failed_allocation_leaves_the_weights_usable(void **state) {
    (void)state;
    for (int failing = 1; failing <= 4; failing++) {
        const visops_allocator allocator = {sizeof allocator, count_allocation, count_release,
                                            &failing};
        allocations = 0;
        visops_weights *weights = open_weights(&allocator);
        visops_program *p = start_program(weights, &allocator);
        visops_output(p, "y", visops_step(p, "rms_norm $0 weights=norm"));
        assert_status(visops_program_prepare(p), VISOPS_OUT_OF_MEMORY, "the allocator has no");
        visops_program_release(p);
        program_call call;
        open_run(p = prepare_block(weights, &allocator), 1, 2, &call);
        assert_ok(visops_program_run(p, &call.args));
        check_block(&call);
        close_run(&call);
        visops_program_release(p);
        visops_weights_release(weights);
        assert_int_equal(held, 0);
    }
}

// Each step adds two earlier values, which are multiples of x in buffers of several widths.
static void values_that_live_together_never_share_memory(void **state) {
    (void)state;
    enum { STEPS = 40 };
    vo_random random = {0};
    for (int round = 0; round < 20; round++) {
        visops_program *p = start_program(NULL, NULL);
        visops_value values[STEPS + 1] = {"$0"};
        double factors[STEPS + 1] = {1};
        for (int i = 1; i <= STEPS; i++) {
            const int other = i - draw_size(&random, i);
            visops_value wide =
                visops_buffer(p, VISOPS_F32, "batch, tokens, %d", WIDTH * draw(&random, 1, 4));
            values[i] = visops_step(p, "combine %s %s output=%s", values[i - 1], values[other],
                                    visops_slice(p, wide, ":, :, -%d:", WIDTH));
            factors[i] = factors[i - 1] + factors[other];
        }
        visops_output(p, "y", visops_step(p, "copy %s dtype=f32", values[STEPS]));
        assert_ok(visops_program_prepare(p));
        const visops_program_memory *memory = visops_program_memory_use(p);
        assert_in_range(memory->arena, memory->live, memory->live * 3 / 2);
        program_call call;
        open_run(p, MOST_BATCH - round % 2, MOST_TOKENS, &call);
        assert_ok(visops_program_run(p, &call.args));
        float *y = download_output(&call);
        for (int64_t i = 0; i < vo_tensor_elements(&call.tensors[1]); i++)
            assert_true(fabs(y[i] / factors[STEPS] - call.x[i]) < 1e-5);
        free(y);
        close_run(&call);
        visops_program_release(p);
    }
}

static void views_pick_what_numpys_would(void **state) {
    (void)state;
    visops_program *p = start_program(NULL, NULL);
    visops_size(p, "rest = tokens - 1");
    visops_value v = visops_reshape(p, visops_slice(p, "$0", ":, -rest:"), "batch, rest, 2, -1, 4");
    v = visops_permute(p, visops_slice(p, v, ":, :, 1, 1:"), "2, 0, 1, 3");
    v = visops_expand(p, visops_reshape(p, v, "2, 1, batch, rest, 4"), "2, 3, batch, rest, 4");
    visops_output(p, "y", visops_reshape(p, visops_step(p, "copy %s dtype=f32", v), "-1"));
    assert_ok(visops_program_prepare(p));
    program_call call;
    open_run(p, 2, 4, &call);
    assert_int_equal(call.tensors[1].shape[0], 2 * 3 * 2 * 3 * 4);
    assert_ok(visops_program_run(p, &call.args));
    float *y = download_output(&call);
    for (int i = 0; i < call.tensors[1].shape[0]; i++) {
        const int row = i / 12 % 2 * 4 + 1 + i / 4 % 3;
        assert_true(y[i] == call.x[row * WIDTH + 12 + (1 + i / 72) * 4 + i % 4]);
    }
    free(y);
    close_run(&call);
    visops_program_release(p);
}

static void a_step_may_compute_weights_and_have_several_outputs(void **state) {
    (void)state;
    visops_weights *weights = open_weights(NULL);
    visops_program *p = start_program(weights, NULL);
    visops_value zeros = visops_step(p, "copy norm.weight dtype=f32 scale=0");
    visops_value y =
        visops_step(p, "layer_norm $0 addend=$0 add=before sum=1 gamma=%s beta=down.bias", zeros);
    visops_output(p, "y", visops_step(p, "combine %s %s.sum", y, y));
    assert_ok(visops_program_prepare(p));
    program_call call;
    open_run(p, 3, 3, &call);
    assert_ok(visops_program_run(p, &call.args));
    float *result = download_output(&call);
    for (int i = 0; i < 9 * WIDTH; i++)
        assert_true(fabs(result[i] - 2 * call.x[i] - stored_at("down.bias", i % WIDTH)) < 1e-6);
    free(result);
    close_run(&call);
    visops_program_release(p);
    visops_weights_release(weights);
}

// `row` is the same wherever both sizes are equally far along their ranges.
static void a_weight_may_be_a_view_that_moves_with_the_sizes(void **state) {
    (void)state;
    visops_weights *weights = open_weights(NULL);
    visops_program_options options = VISOPS_PROGRAM_OPTIONS_INIT;
    options.weights = weights;
    visops_program *p;
    assert_ok(visops_program_create(test_context, &options, &p));
    visops_size(p, "height = 1..3");
    visops_size(p, "width = 1..3");
    visops_size(p, "row = 2 + height - width");
    visops_value x = visops_input(p, "x", VISOPS_F32, "height, width, %d", WIDTH);
    visops_value bias = visops_reshape(p, visops_slice(p, "block.half.weight", "row"), "-1");
    x = visops_step(p, "copy %s dtype=f32 scale=0", x);
    visops_output(p, "y", visops_step(p, "linear %s weight=block.half.weight bias=%s", x, bias));
    assert_ok(visops_program_prepare(p));
    for (int64_t height = 1; height <= 3; height++) {
        program_call call;
        open_run(p, height, 2, &call);
        assert_ok(visops_program_run(p, &call.args));
        float *y = download_output(&call);
        for (int i = 0; i < WIDTH; i++)
            assert_true(y[i] == stored_at("half.weight", height * WIDTH + i));
        free(y);
        close_run(&call);
    }
    visops_program_release(p);
    visops_weights_release(weights);
}

// The steps stay out of the runs and the workload. Each round has other weights.
static void precomputed_weights_are_told_apart(void **state) {
    (void)state;
    visops_weights *weights = open_weights(NULL);
    for (int factor = 1; factor <= 3; factor++) {
        visops_program *p = start_program(weights, NULL);
        visops_value w = visops_stored(p, "half.weight", VISOPS_F32, "%d, %d", WIDTH, WIDTH);
        w = visops_precompute(p, "combine %s norm.weight op=multiply", w);
        w = visops_precompute(p, "copy %s dtype=f32 scale=%d", w, factor % 2 + 1);
        w = visops_pad(p, visops_slice(p, w, "1:, :-2"), "%d, %d", WIDTH + factor, WIDTH);
        visops_output(p, "y", visops_step(p, "linear $0 weight=%s", w));
        assert_ok(visops_program_prepare(p));
        assert_string_equal(visops_program_workload(p),
                            format("linear dtype=f32 rows=2..27 in=24 out=%d\n", WIDTH + factor));
        program_call call;
        open_run(p, 1, 2, &call);
        assert_ok(visops_program_run(p, &call.args));
        float *y = download_output(&call);
        for (int j = 0; j < WIDTH + factor; j++) {
            double sum = 0;
            for (int i = 0; j < WIDTH - 1 && i < WIDTH - 2; i++)
                sum += call.x[i] * stored_at("half.weight", (j + 1) * WIDTH + i) *
                       stored_at("norm.weight", i);
            assert_true(fabs(y[j] - (factor % 2 + 1) * sum) < 1e-5);
        }
        free(y);
        close_run(&call);
        visops_program_release(p);
    }
    visops_weights_release(weights);
}

static void it_lists_and_times_its_steps(void **state) {
    (void)state;
    visops_weights *weights = open_weights(NULL);
    visops_program *p = prepare_block(weights, NULL);
    assert_string_equal(visops_program_workload(p),
                        "rms_norm dtype=f32 rows=2..27 c=24 eps=0.25\n"
                        "linear dtype=f32 rows=2..27 in=24 out=40 clip=1 act=relu gate=1\n"
                        "linear dtype=f32 rows=2..27 in=40 out=24 bias=1 add=after\n");
    const visops_step_info *last = visops_program_step(p, visops_program_step_count(p) - 1);
    assert_string_equal(last->scope, "block");
    assert_string_equal(last->problem, visops_plan_choice(last->plan)->problem);
    assert_null(visops_program_step(p, 3));

    program_call call;
    open_run(p, 3, 9, &call);
    int32_t steps[200] = {1};
    double one, many;
    assert_ok(visops_program_time(p, &call.args, steps, 1, 9, &one));
    assert_ok(visops_program_time(p, &call.args, steps, VO_COUNT(steps), 9, &many));
    assert_true(one > 0 && many > 3 * one);
    assert_invalid(visops_program_time(p, &call.args, &(int32_t){3}, 1, 1, &one), "no step 3");
    close_run(&call);
    visops_program_release(p);
    visops_weights_release(weights);
}

static visops_status run_twice(void *argument, void *stream) {
    void **both = argument;
    program_call *call = both[1];
    call->args.stream = stream;
    VO_TRY(visops_program_run(both[0], &call->args));
    return visops_program_run(both[0], &call->args);
}

static void an_engine_can_capture_it_before_and_after_it_has_a_graph(void **state) {
    (void)state;
    const vo_stream_ops *streams = vo_streams_of(&test_context->device);
    visops_weights *weights = open_weights(NULL);
    visops_program *program = prepare_block(weights, NULL);
    program_call call;
    void *stream, *graph;
    open_run(program, 2, 7, &call);
    assert_ok(streams->create(&stream));
    for (int round = 0; round < 2; round++) {
        assert_ok(streams->capture(run_twice, (void *[]){program, &call}, stream, &graph));
        redraw_input(&call);
        assert_ok(streams->launch(graph, stream));
        check_block(&call);
        streams->release_graph(graph);
        redraw_input(&call);
        assert_ok(run_twice((void *[]){program, &call}, stream));
        check_block(&call);
    }
    visops_tensor *x = &call.tensors[0], on_device = *x;
    x->data = vo_align_up(call.x, 16);
    assert_invalid(visops_program_run(program, &call.args), "x is in the host's memory");
    *x = on_device;
    streams->release(stream);
    close_run(&call);
    visops_program_release(program);
    visops_weights_release(weights);
}

int test_programs(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(runs_are_right_at_every_size_in_any_order),
        cmocka_unit_test(programs_share_packings_and_runs_allocate_nothing),
        cmocka_unit_test(a_failed_allocation_leaves_the_weights_usable),
        cmocka_unit_test(values_that_live_together_never_share_memory),
        cmocka_unit_test(views_pick_what_numpys_would),
        cmocka_unit_test(a_step_may_compute_weights_and_have_several_outputs),
        cmocka_unit_test(a_weight_may_be_a_view_that_moves_with_the_sizes),
        cmocka_unit_test(precomputed_weights_are_told_apart),
        cmocka_unit_test(it_lists_and_times_its_steps),
    };
    const struct CMUnitTest on_gpus[] = {
        cmocka_unit_test(an_engine_can_capture_it_before_and_after_it_has_a_graph),
    };
    const int failures = cmocka_run_group_tests(tests, NULL, NULL);
    return failures +
           (vo_streams_of(&test_context->device) ? cmocka_run_group_tests(on_gpus, NULL, NULL) : 0);
}
