// gru and rnn: sizes around those of tiles, blocks, clusters and grids; lengths and carried states;
// and what their error bound tells apart.
#include "tests/extremes.h"
#include "tests/generators.h"
#include "tests/records.h"
#include "tests/typed.h"

#include "core/dtype.h"
#include "kernels/ops/recurrent/recurrent.h"
#include "tuner/verify.h"

#include <math.h>
#include <stdlib.h>

// Most tests take one of these as their state.
static const char *const cells[] = {"gru", "rnn", "rnn act=relu"};

static int index_of(const char *cell) {
    for (int i = 0; i < VO_COUNT(cells); i++)
        if (!strcmp(cells[i], cell))
            return i;
    fail_msg("%s is no cell", cell);
    return 0;
}

// ---- Sweep

static const char *const dtypes[] = {"f32", "f16", "bf16"};

// The cells share out the hidden sizes. The batch passes through all these sizes too, in another
// order.
static void recurrence_of_every_small_size(void **state) {
    enum { MOST = 70 };
    const int cell = index_of(*state);
    for (int hidden = cell ? cell : VO_COUNT(cells); hidden <= MOST; hidden += VO_COUNT(cells))
        check_sparsely(format(
            "%s dtype=%s batch=%d seq=%d input=%d hidden=%d layers=%d bidirectional=%d align=%d",
            cells[cell], dtypes[hidden / 3 % 3], 1 + hidden * 29 % MOST, 2 + hidden % 4,
            1 + hidden * 13 % 37, hidden, 1 + (hidden % 7 < 2), hidden % 5 < 2,
            hidden % 11 ? 16 : 1));
}

// On CUDA the GRU runs in every dtype and configuration. Otherwise each cell takes one dtype.
static void check_shape(const char *cell, const char *shape, int turn) {
    if (on_cuda() && !strcmp(cell, "gru"))
        check_in_float_dtypes(&(kernel_case){.line = format("gru %s", shape)});
    else
        check_random_line(
            format("%s dtype=%s %s", cell, dtypes[(turn + index_of(cell)) % 3], shape));
}

static void recurrence_of_the_usual_sizes(void **state) {
    static const char *const shapes[] = {
        "batch=1 seq=21 input=50 hidden=100 layers=2",
        "batch=17 seq=6 input=64 hidden=128 bidirectional=1",
        "batch=9 seq=5 input=32 hidden=256 layers=2 bidirectional=1",
        "batch=3 seq=9 input=45 hidden=300",
        "batch=33 seq=3 input=24 hidden=384",
        "batch=5 seq=4 input=72 hidden=512 bidirectional=1",
    };
    for (int i = 0; i < VO_COUNT(shapes); i++)
        check_shape(*state, shapes[i], i);
}

static void recurrence_of_wide_layers(void **state) {
    static const char *const shapes[] = {
        "batch=35 seq=4 input=64 hidden=1024",
        "batch=9 seq=3 input=30 hidden=1100 bidirectional=1",
        "batch=12 seq=3 input=16 hidden=2048",
        "batch=3 seq=3 input=9 hidden=2100",
    };
    if (!on_cuda())
        skip();
    for (int i = 0; i < VO_COUNT(shapes); i++)
        check_shape(*state, shapes[i], i);
}

// More sequences than the device holds at once.
static void gru_of_a_large_batch(void **state) {
    (void)state;
    check_random_line("gru dtype=f32 batch=3001 seq=3 input=5 hidden=24 bidirectional=1");
}

static void rnn_of_a_large_batch(void **state) {
    (void)state;
    if (!on_cuda())
        skip();
    check_random_line("rnn dtype=f16 batch=2990 seq=3 input=8 hidden=264 layers=2");
}

// The rings that feed the steps wrap around.
static void recurrence_of_many_steps(void **state) {
    check_shape(*state,
                on_cuda() ? "batch=10 seq=75 input=16 hidden=256 bidirectional=1"
                          : "batch=1 seq=75 input=16 hidden=256",
                0);
}

// On CUDA, an f32 projection of many rows splits its factors.
static void recurrence_of_a_large_projection(void **state) {
    if (!on_cuda())
        skip();
    check_random_line(*state);
}

static void recurrence_in_tf32(void **state) {
    check_random_line(format("%s dtype=f32 batch=11 seq=12 input=96 hidden=72 layers=2 "
                             "math=tf32 deterministic=0",
                             (const char *)*state));
}

// ---- Corners

#define BIASES (1U << RECURRENT_B_IH | 1U << RECURRENT_B_HH)

static recurrent_shape shape_of(const vo_fixture *fixture) {
    return vo_recurrent_shape(&fixture->problem, &fixture->problem.desc);
}

// The case's lines lack the cell and the dtype.
static void check_in_cell(const char *cell, kernel_case c) {
    c.line = format("%s %s", cell, c.line);
    c.live_line = c.live_line ? format("%s %s", cell, c.live_line) : NULL;
    check_in_float_dtypes(&c);
}

static void scale_range(const visops_tensor *tensor, int64_t first, int64_t count, double factor) {
    for (int64_t i = first; i < first + count; i++)
        vo_store(tensor->dtype, tensor->data, i, factor * vo_load(tensor->dtype, tensor->data, i));
}

static void scale_all(const visops_tensor *tensor, double factor) {
    scale_range(tensor, 0, vo_tensor_elements(tensor), factor);
}

// With b_hn outside the reset gate the result would be 0.952574.
static void the_reset_gate_scales_the_state_with_its_bias(void **state) {
    (void)state;
    check_kernels(&(kernel_case){.line = "gru dtype=f32 batch=1 seq=1 input=1 hidden=1",
                                 VALUES(RECURRENT_W_IH, 0, 0, 0),
                                 VALUES(RECURRENT_W_HH, 0, 0, 1),
                                 VALUES(RECURRENT_B_IH, 0, 0, 0),
                                 VALUES(RECURRENT_B_HH, 0, 0, 1),
                                 VALUES(RECURRENT_H0, 1),
                                 VALUES(RECURRENT_OUTPUT, 0.880797),
                                 VALUES(RECURRENT_HN, 0.880797),
                                 .tolerance = 1e-6});
}

// In bf16, 256 + 1 rounds back to 256. A state that is kept in f32 would reach 260.
static void the_state_is_rounded_after_every_step(void **state) {
    (void)state;
    check_kernels(&(kernel_case){.line = "rnn act=relu dtype=bf16 batch=1 seq=4 input=1 hidden=1",
                                 VALUES(RECURRENT_INPUT, 1, 1, 1, 1),
                                 VALUES(RECURRENT_W_IH, 1),
                                 VALUES(RECURRENT_W_HH, 1),
                                 VALUES(RECURRENT_H0, 256),
                                 VALUES(RECURRENT_OUTPUT, 256, 256, 256, 256),
                                 VALUES(RECURRENT_HN, 256),
                                 .absent = BIASES});
}

static void set_lengths_and_spoil_the_padding(vo_fixture *fixture, const void *most) {
    static const int32_t wanted[] = {3, 0, INT32_MAX, -1, 1, 7, INT32_MIN, 8, 6, 2, 5};
    const recurrent_shape s = shape_of(fixture);
    int32_t *lengths = fixture->host[RECURRENT_LENGTHS].data;
    for (int64_t b = 0; b < s.batch; b++) {
        lengths[b] = (int32_t)vo_min(wanted[b % VO_COUNT(wanted)], *(const int32_t *)most);
        const int64_t real = vo_clamp(lengths[b], 0, s.seq);
        scale_range(&fixture->host[RECURRENT_INPUT], (b * s.seq + real) * s.input,
                    (s.seq - real) * s.input, b % 3 ? NAN : INFINITY);
    }
}

static void lengths_are_clamped_and_padding_is_ignored(void **state) {
    check_in_cell(
        *state, (kernel_case){.line = "batch=19 seq=7 input=12 hidden=40 layers=2 bidirectional=1",
                              .arrange = set_lengths_and_spoil_the_padding,
                              .detail = &(const int32_t){INT32_MAX}});
}

static void a_wide_layer_ignores_padding_too(void **state) {
    check_in_cell(*state, (kernel_case){.line = "batch=11 seq=7 input=9 hidden=264 bidirectional=1",
                                        .arrange = set_lengths_and_spoil_the_padding,
                                        .detail = &(const int32_t){INT32_MAX}});
}

static void the_whole_batch_may_end_early_or_never_start(void **state) {
    for (int32_t most = 2; most >= 0; most -= 2)
        check_in_cell(
            *state,
            (kernel_case){.line = "batch=19 seq=7 input=12 hidden=40 layers=2 bidirectional=1",
                          .arrange = set_lengths_and_spoil_the_padding,
                          .detail = &most,
                          .sparse = true});
}

// The reference then allows no error in hn.
static void no_steps_leave_the_state_as_it_is(void **state) {
    static const char empty[] = "batch=5 seq=0 input=8 hidden=33 layers=2 bidirectional=1";
    for (unsigned absent = 0; absent < 2; absent++) {
        check_in_cell(*state, (kernel_case){.line = empty, .absent = absent << RECURRENT_H0});
        check_in_cell(
            *state,
            (kernel_case){.line = "batch=9 seq=4 input=8 hidden=33 layers=2 bidirectional=1",
                          .live_line = empty,
                          .absent = absent << RECURRENT_H0,
                          .sparse = true});
    }
}

static void no_steps_give_the_bits_of_h0_or_zeros(void **state) {
    (void)state;
    check_kernels(&(kernel_case){.line = "gru dtype=f32 batch=1 seq=0 input=1 hidden=2",
                                 VALUES(RECURRENT_H0, 0x1.234568p-40, -3),
                                 VALUES(RECURRENT_HN, 0x1.234568p-40, -3)});
    check_kernels(&(kernel_case){.line = "gru dtype=f32 batch=1 seq=0 input=1 hidden=2",
                                 VALUES(RECURRENT_HN, 0, 0),
                                 .absent = 1U << RECURRENT_H0});
}

// One element of the input of sequence 1, and one of the first state of sequence 4.
static void plant_nans(vo_fixture *fixture, const void *detail) {
    (void)detail;
    const recurrent_shape s = shape_of(fixture);
    scale_range(&fixture->host[RECURRENT_INPUT], (s.seq + 2) * s.input + 3, 1, NAN);
    scale_range(&fixture->host[RECURRENT_H0], 4 * s.hidden + 5, 1, NAN);
}

static void nan_stays_in_its_sequence(void **state) {
    check_in_cell(*state, (kernel_case){.line = "batch=10 seq=6 input=9 hidden=37 layers=2",
                                        .arrange = plant_nans});
    check_in_cell(*state, (kernel_case){.line = "batch=6 seq=5 input=8 hidden=140 bidirectional=1",
                                        .arrange = plant_nans,
                                        .sparse = true});
}

static void scale_the_input(vo_fixture *fixture, const void *factor) {
    const double most = shape_of(fixture).dtype == VISOPS_F16 ? 1e4 : INFINITY;
    scale_all(&fixture->host[RECURRENT_INPUT], fmin(*(const double *)factor, most));
}

// An exponential that overflows must not turn a gate into NaN.
static void gates_saturate(void **state) {
    static const double factors[] = {30, 3000, 1e30};
    for (int i = 0; i < VO_COUNT(factors); i++)
        check_in_cell(*state, (kernel_case){.line = "batch=5 seq=9 input=20 hidden=48 layers=2",
                                            .arrange = scale_the_input,
                                            .detail = &factors[i],
                                            .sparse = true});
}

// As the logarithm of silence is. Every configuration runs, as one on CUDA splits an f32 input.
static void an_infinite_input_saturates(void **state) {
    (void)state;
    for (visops_dtype dtype = VISOPS_F32; dtype <= VISOPS_BF16; dtype++)
        check_kernels(&(kernel_case){
            .line = format("rnn dtype=%s batch=2 seq=64 input=1 hidden=5", vo_dtypes[dtype].name),
            .arrange = scale_the_input,
            .detail = &(const double){INFINITY}});
}

// A kernel's units come in pairs, and the one that pads must not make NaN of it.
static void a_relu_state_may_be_infinite(void **state) {
    (void)state;
    for (int i = 0; i < 2; i++)
        check_kernels(
            &(kernel_case){.line = format("rnn act=relu dtype=%s batch=1 seq=2 input=1 hidden=1",
                                          i ? "bf16" : "f16"),
                           VALUES(RECURRENT_INPUT, 0, 0),
                           VALUES(RECURRENT_W_HH, -1),
                           VALUES(RECURRENT_H0, INFINITY),
                           VALUES(RECURRENT_OUTPUT, 0, 0),
                           .absent = BIASES | 1U << RECURRENT_LENGTHS});
}

static void scale_input_and_state(vo_fixture *fixture, const void *factor) {
    scale_the_input(fixture, factor);
    scale_all(&fixture->host[RECURRENT_H0], *(const double *)factor);
}

// A tanh that is made from an exponential cancels near 0.
static void tiny_activations_keep_their_digits(void **state) {
    static const double factors[] = {0x1p-7, 0x1p-13, 0x1p-20};
    for (int i = 0; i < VO_COUNT(factors); i++)
        check_in_cell(*state, (kernel_case){.line = "batch=5 seq=9 input=20 hidden=48",
                                            .arrange = scale_input_and_state,
                                            .detail = &factors[i],
                                            .absent = BIASES,
                                            .sparse = true});
}

// Unlike a gated state, it has no ceiling that a kernel could count on.
static void a_relu_state_may_outgrow_f16(void **state) {
    (void)state;
    for (int i = 0; i < 2; i++)
        check_kernels(&(kernel_case){
            .line = format("rnn act=relu dtype=%s batch=5 seq=9 input=20 hidden=48 layers=2",
                           i ? "bf16" : "f32"),
            .arrange = scale_input_and_state,
            .detail = &(const double){1e9}});
}

static void two_thousand_steps(void **state) {
    check_in_cell(*state,
                  (kernel_case){.line = "batch=2 seq=2000 input=4 hidden=12 bidirectional=1",
                                .sparse = true});
    if (on_cuda() && !strcmp(*state, "gru"))
        check_sparsely("gru dtype=f32 batch=3 seq=2000 input=16 hidden=256");
}

// Every plan for a line, and a fixture whose sequences all have the full length.
typedef struct trial {
    visops_plan **plans;
    vo_fixture fixture;
} trial;

static void open_trial(const char *line, int64_t expected, trial *t) {
    t->plans = plan_all(line);
    assert_ok(vo_fixture_create(&test_context->device, &t->plans[0]->problem, 5, &t->fixture));
    vo_host_ops.release(t->fixture.host[RECURRENT_LENGTHS].data);
    t->fixture.host[RECURRENT_LENGTHS].data = NULL;
    assert_ok(vo_fixture_expect(&t->fixture, expected));
    assert_ok(vo_fixture_place_for_checking(&t->fixture));
}

static void close_trial(trial *t) {
    vo_fixture_destroy(&t->fixture);
    release_all(t->plans);
}

// Copies `count` steps of each sequence, between tensors with different numbers of steps.
static void copy_steps(const visops_tensor *to, int64_t to_step, const visops_tensor *from,
                       int64_t from_step, int64_t count) {
    const int64_t bytes = to->shape[2] * vo_dtypes[to->dtype].size;
    for (int64_t b = 0; b < to->shape[0]; b++)
        memcpy((char *)to->data + (b * to->shape[1] + to_step) * bytes,
               (const char *)from->data + (b * from->shape[1] + from_step) * bytes,
               (size_t)(count * bytes));
}

// Runs `count` steps from `first` on, with the state in hn. `output` is the whole, on the host.
static void run_piece(const vo_fixture *fixture, const visops_plan *plan, void *workspace,
                      int64_t first, int64_t count, const visops_tensor *output) {
    const vo_device_ops *ops = fixture->device->ops;
    vo_bound_args bound;
    vo_fixture_bind(fixture, 0, NULL, &bound);
    bound.args.workspace = workspace;
    bound.args.workspace_size = visops_plan_workspace_size(plan);
    bound.pointers[RECURRENT_H0] = &bound.tensors[RECURRENT_HN];
    visops_tensor *in = &bound.tensors[RECURRENT_INPUT], *out = &bound.tensors[RECURRENT_OUTPUT];
    *in =
        visops_dense(in->data, in->dtype, 3, (const int64_t[]){in->shape[0], count, in->shape[2]});
    assert_ok(visops_describe_output(plan, &bound.args, RECURRENT_OUTPUT, out));

    visops_tensor given = *in, got = *out;
    given.data = got.data = malloc((size_t)vo_max(vo_tensor_bytes(in), vo_tensor_bytes(out)) + 1);
    copy_steps(&given, 0, &fixture->host[RECURRENT_INPUT], first, count);
    assert_ok(ops->copy(in->data, given.data, vo_tensor_bytes(in), NULL));
    assert_ok(visops_run(plan, &bound.args));
    assert_ok(ops->finish());
    assert_ok(ops->copy(got.data, out->data, vo_tensor_bytes(out), NULL));
    copy_steps(output, first, &got, 0, count);
    free(got.data);
}

// Gives the output and then hn, on the host. The last piece takes the steps that are left.
static char *run_in_pieces(const vo_fixture *fixture, const visops_plan *plan, const int64_t *steps,
                           int count) {
    const vo_device_ops *ops = fixture->device->ops;
    const visops_tensor *h0 = &fixture->host[RECURRENT_H0];
    char *results = malloc(output_bytes(fixture));
    char *hn = fixture->memory + fixture->offsets[RECURRENT_HN];
    visops_tensor output = fixture->host[RECURRENT_OUTPUT];
    output.data = results;
    void *workspace;
    assert_ok(ops->allocate((int64_t)visops_plan_workspace_size(plan), &workspace));
    assert_ok(ops->copy(hn, h0->data, vo_tensor_bytes(h0), NULL));
    int64_t first = 0;
    for (int i = 0; i < count; first += steps[i++])
        run_piece(fixture, plan, workspace, first, steps[i], &output);
    run_piece(fixture, plan, workspace, first, output.shape[1] - first, &output);
    assert_ok(ops->copy(results + vo_tensor_bytes(&output), hn, vo_tensor_bytes(h0), NULL));
    ops->release(workspace);
    return results;
}

static void check_pieces(const char *line, bool in_every_configuration) {
    static const int64_t steps[] = {1, 5, 0, 2};
    trial t;
    open_trial(line, 0, &t);
    for (int i = 0; t.plans[i]; i++) {
        if (!in_every_configuration && !is_first_of_its_variant(t.plans, i))
            continue;
        char *whole = run_in_pieces(&t.fixture, t.plans[i], NULL, 0);
        char *pieces = run_in_pieces(&t.fixture, t.plans[i], steps, VO_COUNT(steps));
        const bool differs = memcmp(whole, pieces, output_bytes(&t.fixture)) != 0;
        free(whole);
        free(pieces);
        if (differs)
            fail_msg("%s\n%s", t.plans[i]->problem_text, t.plans[i]->sku.text);
    }
    close_trial(&t);
}

static void pieces_with_carried_state_give_the_bits_of_the_whole(void **state) {
    const int cell = index_of(*state);
    for (visops_dtype dtype = VISOPS_F32; dtype <= VISOPS_BF16; dtype++)
        check_pieces(format("%s dtype=%s batch=%d seq=19 input=72 hidden=%d layers=2", cells[cell],
                            vo_dtypes[dtype].name, 1 + 4 * cell, 41 + 23 * cell),
                     false);
}

static void so_do_the_pieces_of_larger_layers(void **state) {
    (void)state;
    check_pieces("gru dtype=f32 batch=3 seq=21 input=300 hidden=96", true);
    check_pieces("gru dtype=f16 batch=9 seq=13 input=40 hidden=256", true);
    if (on_cuda()) // only the whole has a projection of over 1 GFLOP
        check_pieces("gru dtype=f32 batch=32 seq=40 input=512 hidden=384", false);
}

static void weights_of_the_wrong_size_are_refused_with_the_right_one(void **state) {
    (void)state;
    static const struct {
        int operand, axis;
        int64_t extent;
        const char *message;
    } cases[] = {
        // As if the second layer had the first one's width.
        {RECURRENT_W_IH, 0, 420, "w_ih has shape [420], expected [510]"},
        {RECURRENT_W_HH, 1, 20, "w_hh has shape [4, 20, 5], expected [4, 15, 5]"},
        {RECURRENT_B_IH, 0, 2, "b_ih has shape [2, 15], expected [4, 15]"},
        {RECURRENT_B_HH, 1, 5, "b_hh has shape [4, 5], expected [4, 15]"},
        {RECURRENT_H0, 1, 2, "h0 has shape [4, 2, 5], expected [4, 3, 5]"},
        {RECURRENT_LENGTHS, 0, 2, "lengths has shape [2], expected [3]"},
        {RECURRENT_INPUT, 1, 5, "the plan is for seq from 0 to 4"},
    };
    trial t;
    vo_bound_args bound;
    open_trial("gru dtype=f32 batch=3 seq=4 input=7 hidden=5 layers=2 bidirectional=1", 0, &t);
    for (int i = 0; i < VO_COUNT(cases); i++) {
        vo_fixture_bind(&t.fixture, 0, NULL, &bound);
        bound.pointers[cases[i].operand] = &bound.tensors[cases[i].operand];
        bound.tensors[cases[i].operand].shape[cases[i].axis] = cases[i].extent;
        assert_invalid(visops_run(t.plans[0], &bound.args), cases[i].message);
    }
    vo_fixture_bind(&t.fixture, 0, NULL, &bound);
    bound.tensors[RECURRENT_W_IH].rank = 2;
    assert_invalid(visops_run(t.plans[0], &bound.args),
                   "w_ih has rank 2, expected 1, with the shape [510]");
    close_trial(&t);
}

static uint64_t default_workspace(int layers) {
    visops_plan *plan;
    assert_ok(visops_select(
        test_context,
        format("gru dtype=f32 batch=16 seq=200 input=128 hidden=256 bidirectional=1 layers=%d",
               layers),
        NULL, &plan));
    const uint64_t bytes = visops_plan_workspace_size(plan);
    visops_plan_release(plan);
    return bytes;
}

static void the_workspace_does_not_grow_with_the_layers(void **state) {
    (void)state;
    assert_true(default_workspace(40) <= default_workspace(3));
}

// Splitting this input would take 400 MB.
static void a_limited_workspace_keeps_the_fast_kernels(void **state) {
    (void)state;
    visops_preference preference = VISOPS_PREFERENCE_INIT;
    preference.max_workspace = 64 * VO_MIB;
    visops_plan *plan;
    assert_ok(visops_select(test_context, "gru dtype=f32 batch=64 seq=256 input=2048 hidden=64",
                            &preference, &plan));
    assert_string_not_equal(visops_plan_sku(plan)->variant, "tiled");
    visops_plan_release(plan);
}

static const char *fault_of(const trial *t) {
    vo_finding finding;
    assert_ok(vo_verify(&t->fixture, t->plans[0], &finding));
    return format("%s", finding.fault);
}

static void swap_ranges(void *left, void *right, int64_t bytes) {
    for (char *a = left, *b = right; bytes--; a++, b++) {
        const char kept = *a;
        *a = *b;
        *b = kept;
    }
}

static void drop_a_term(vo_fixture *fixture) {
    const recurrent_shape s = shape_of(fixture);
    for (int64_t row = 0; row < 3 * s.hidden; row++)
        scale_range(&fixture->host[RECURRENT_W_HH], (row + 1) * s.hidden - 1, 1, 0);
}

// They differ only in what the reset gate scales.
static void swap_the_biases(vo_fixture *fixture) {
    const visops_tensor *biases = &fixture->host[RECURRENT_B_IH];
    swap_ranges(biases[0].data, biases[1].data, vo_tensor_bytes(biases));
}

static void swap_r_and_z(vo_fixture *fixture) {
    for (int i = RECURRENT_W_IH; i <= RECURRENT_B_HH; i++) {
        const int64_t gate = vo_tensor_bytes(&fixture->host[i]) / 3;
        swap_ranges(fixture->host[i].data, (char *)fixture->host[i].data + gate, gate);
    }
}

// A right kernel on wrong weights stands for a wrong kernel.
static void the_bound_catches_the_usual_mistakes(void **state) {
    (void)state;
    static void (*const mistakes[])(vo_fixture *) = {drop_a_term, swap_the_biases, swap_r_and_z};
    for (visops_dtype dtype = VISOPS_F32; dtype <= VISOPS_BF16; dtype++) {
        for (int i = 0; i < VO_COUNT(mistakes); i++) {
            trial t;
            open_trial(
                format("gru dtype=%s batch=2 seq=20 input=64 hidden=256", vo_dtypes[dtype].name),
                INT64_MAX, &t);
            assert_string_equal(fault_of(&t), "");
            mistakes[i](&t.fixture);
            assert_ok(vo_fixture_place_for_checking(&t.fixture));
            assert_contains(fault_of(&t), "above its bound");
            close_trial(&t);
        }
    }
}

static void the_bound_does_not_grow_with_the_steps(void **state) {
    trial t;
    open_trial(
        format("%s dtype=f32 batch=1 seq=2000 input=16 hidden=32 layers=2", (const char *)*state),
        INT64_MAX, &t);
    const recurrent_shape s = shape_of(&t.fixture);
    const double bound = vo_recurrent_error_bound(&s, false);
    for (int64_t i = 0; i < t.fixture.expected_count[RECURRENT_OUTPUT]; i++)
        assert_true(bound * t.fixture.expected[RECURRENT_OUTPUT][i].scale < 2e-5);
    close_trial(&t);
}

static const vo_variant *honest;

static visops_status lose_the_output_in_place(const vo_kernel *kernel, const vo_call *call) {
    vo_kernel real = *kernel;
    real.variant = honest;
    VO_TRY(honest->run(&real, call));
    if (call->data[RECURRENT_H0] != call->data[RECURRENT_HN])
        return VISOPS_OK;
    return kernel->device->ops->fill(call->data[RECURRENT_OUTPUT], 0, sizeof(float));
}

// Every case above relies on this for a state that is carried in one buffer.
static void the_verifier_checks_both_outputs_in_place(void **state) {
    (void)state;
    trial t;
    open_trial("gru dtype=f32 batch=2 seq=3 input=4 hidden=5", INT64_MAX, &t);
    honest = t.plans[0]->kernel.variant;
    vo_variant careless = *honest;
    careless.run = lose_the_output_in_place;
    largest_kernel(t.plans[0])->variant = &careless;
    assert_contains(fault_of(&t), "in place, output[0] is 0,");
    largest_kernel(t.plans[0])->variant = honest;
    assert_string_equal(fault_of(&t), "");
    close_trial(&t);
}

static void a_reference_without_memory_fails(void **state) {
    (void)state;
#ifdef __SANITIZE_ADDRESS__
    skip(); // it ends the process on such a request
#endif
    trial t;
    open_trial("rnn dtype=f32 batch=1 seq=1 input=1 hidden=1", 0, &t);
    t.fixture.problem = parse("rnn dtype=f32 batch=1 seq=2147483647 input=32768 hidden=1").problem;
    assert_status(vo_fixture_expect(&t.fixture, 1), VISOPS_OUT_OF_MEMORY, "");
    close_trial(&t);
}

// A hidden size beyond a grid would take too many weights.
static void any_other_extent_may_be_long(void **state) {
    check_sparsely(*state);
}

// ---- Extremes

static void states_may_be_tiny(void **state) {
    static const double factors[] = {1e-6, 1e-9, 1e-13, 1e-36};
    for (int i = 0; i < VO_COUNT(factors); i++)
        assert_within(
            1e-6, *state,
            CHANGES(TIMES("input", factors[i]), ALL("b_ih", 0), ALL("b_hh", 0), ALL("h0", 0)));
}

static void a_first_state_may_be_huge(void **state) {
    (void)state;
    assert_within(1e-6, "gru dtype=f32 batch=8 seq=16 input=64 hidden=250 layers=2",
                  CHANGES(ONE("h0", 300, 7e4)));
}

static void a_feature_may_dwarf_the_others(void **state) {
    (void)state;
    change changes[2 + 3 * 16] = {ONE("input", 0, 1e12)};
    for (int row = 0; row < 3 * 16; row++)
        changes[1 + row] = ONE("w_ih", row * 64, 1e-12);
    assert_within(1e-6, "gru dtype=f32 batch=8 seq=16 input=64 hidden=16", changes);
}

// ---- Typed calls

// With z at 1/2 and n at 0, each step halves the state.
static void gru_carries_its_state_in_one_buffer(void **state) {
    (void)state;
    _Alignas(16) float x[2] = {0}, w[3] = {0}, h[] = {8}, y[2] = {0};
    visops_plan *plan;
    visops_gru_desc desc = VISOPS_GRU_DESC_INIT;
    desc.batch = 4;
    desc.seq = 9;
    desc.input = desc.hidden = 1;
    assert_ok(visops_gru_select(test_context, &desc, NULL, &plan));
    assert_string_equal(visops_plan_choice(plan)->problem,
                        "gru dtype=f32 batch=4 seq=9 input=1 hidden=1");
    const visops_tensor input = f32_box(x, 1, 2, 1), output = f32_box(y, 1, 2, 1),
                        carried = f32_box(h, 1, 1, 1);
    const visops_tensor w_ih = f32_vector(w, 3), w_hh = f32_box(w, 1, 3, 1);
    visops_gru_args args = ARGS(gru, GRU, .input = &input, .w_ih = &w_ih, .w_hh = &w_hh,
                                .h0 = &carried, .output = &output);
    assert_invalid(visops_gru_can_implement(plan, &args), "hn is missing");
    args.hn = &carried;
    assert_ok(visops_gru_run(plan, &args));
    ASSERT_FLOATS(y, 4, 2);

    static char memory[1 << 16];
    visops_packed packed = VISOPS_PACKED_INIT;
    assert_ok(visops_gru_pack(plan, &args, memory, sizeof memory, &packed));
    args.w_ih = args.w_hh = NULL;
    args.packed = &packed;
    assert_ok(visops_gru_run(plan, &args));
    ASSERT_FLOATS(y, 1, 0.5F);
    ASSERT_FLOATS(h, 0.5F);
    visops_plan_release(plan);
}

// Forwards the state sums the inputs, and backwards it also doubles and gains 1 at each step.
static void rnn_walks_back_from_the_last_real_step(void **state) {
    (void)state;
    _Alignas(16) float x[] = {1, 2, 50}, wi[] = {1, 1}, wh[] = {1, 2}, b[] = {0, 1};
    _Alignas(16) float y[] = {9, 9, 9, 9, 9, 9}, h[2] = {0};
    _Alignas(16) int32_t steps[] = {2};
    visops_plan *plan;
    visops_rnn_desc desc = VISOPS_RNN_DESC_INIT;
    desc.batch = desc.input = desc.hidden = desc.bidirectional = 1;
    desc.seq = 3;
    desc.act = VISOPS_RNN_RELU;
    assert_ok(visops_rnn_select(test_context, &desc, NULL, &plan));
    assert_string_equal(visops_plan_sku(plan)->epilogue, "relu");
    const visops_tensor input = f32_box(x, 1, 3, 1), output = f32_box(y, 1, 3, 2),
                        hn = f32_box(h, 2, 1, 1);
    const visops_tensor w_ih = f32_vector(wi, 2), w_hh = f32_box(wh, 2, 1, 1);
    const visops_tensor bias = visops_matrix(b, VISOPS_F32, 2, 1);
    const visops_tensor lengths = visops_vector(steps, VISOPS_I32, desc.batch);
    static char memory[1 << 16];
    visops_packed packed = VISOPS_PACKED_INIT;
    assert_ok(visops_rnn_pack(plan, &ARGS(rnn, RNN, .w_ih = &w_ih, .w_hh = &w_hh, .b_hh = &bias),
                              memory, sizeof memory, &packed));
    const visops_rnn_args args = ARGS(rnn, RNN, .packed = &packed, .input = &input,
                                      .lengths = &lengths, .output = &output, .hn = &hn);
    assert_ok(visops_rnn_can_implement(plan, &args));
    assert_ok(visops_rnn_run(plan, &args));
    ASSERT_FLOATS(y, 1, 8, 3, 3, 0, 0);
    ASSERT_FLOATS(h, 3, 8);
    assert_invalid(visops_gru_run(plan, &ARGS(gru, GRU, .input = &input)),
                   "the plan is for rnn, not gru");
    visops_plan_release(plan);
}

// ---- Records

static void draw_recurrence(vo_random *random, vo_text *line) {
    put(line, "batch", draw_size(random, 40));
    put(line, "seq", draw_size(random, 12));
    put(line, "input", draw_width(random, 100));
    put(line, "hidden", draw_width(random, 300));
    put(line, "layers", draw_size(random, 3));
}

static const char *const large_gru[] = {
    "gru dtype=f32 batch=24 seq=40 input=512 hidden=256 layers=2 bidirectional=1",
    NULL,
};

static const char *const long_grus[] = {
    "gru dtype=f16 batch=65536 seq=1 input=1 hidden=1 bidirectional=1",
    "gru dtype=f32 batch=1 seq=1 input=65536 hidden=1",
    NULL,
};

const test_record gru_record = {
    .specimens =
        {
            "gru dtype=f32 batch=6 seq=5 input=7 hidden=19 layers=2 bidirectional=1",
            "gru dtype=f16 batch=19 seq=9 input=40 hidden=136",
            "gru dtype=f32 batch=5 seq=18 input=12 hidden=40 layers=2 weight_dtype=bf16",
        },
    .draw_numbers = draw_recurrence,
    .random_lines = 10,
    .mutants = {{"gru batch=8 seq=20 input=512 hidden=512",
                 {{"b_ih", WHOLE}, {"b_hh", WHOLE}, {"input", 2}, {"w_hh", 2}}}},
    .typed = {TEST(gru_carries_its_state_in_one_buffer)},
    .corners =
        {
            TEST(lengths_are_clamped_and_padding_is_ignored),
            TEST(nan_stays_in_its_sequence),
            TEST(tiny_activations_keep_their_digits),
            TEST(two_thousand_steps),
            TEST(pieces_with_carried_state_give_the_bits_of_the_whole),
            TEST(the_bound_does_not_grow_with_the_steps),
            TEST(no_steps_leave_the_state_as_it_is),
            TEST(gates_saturate),
            TEST(the_reset_gate_scales_the_state_with_its_bias),
            TEST(weights_of_the_wrong_size_are_refused_with_the_right_one),
            TEST(the_workspace_does_not_grow_with_the_layers),
            TEST(a_limited_workspace_keeps_the_fast_kernels),
            TEST(the_bound_catches_the_usual_mistakes),
            TEST(the_verifier_checks_both_outputs_in_place),
            TEST(a_wide_layer_ignores_padding_too),
            TEST(the_whole_batch_may_end_early_or_never_start),
            TEST(no_steps_give_the_bits_of_h0_or_zeros),
            TEST(so_do_the_pieces_of_larger_layers),
            TEST_ON(any_other_extent_may_be_long, long_grus),
        },
    .sweep =
        {
            TEST(recurrence_of_every_small_size),
            TEST(recurrence_of_the_usual_sizes),
            TEST(recurrence_of_wide_layers),
            TEST(recurrence_of_many_steps),
            TEST(recurrence_in_tf32),
            TEST(gru_of_a_large_batch),
            TEST_ON(recurrence_of_a_large_projection, large_gru),
        },
    .extremes =
        {
            TEST_ON(states_may_be_tiny,
                    STRINGS("gru dtype=f32 batch=8 seq=16 input=64 hidden=250 layers=2")),
            TEST(a_first_state_may_be_huge),
            TEST(a_feature_may_dwarf_the_others),
        },
    .extents = {{"gru dtype=%s batch=%d seq=%d input=%d hidden=%d layers=2 bidirectional=1", 4,
                 .least = 0, .reach = LEAST_ONLY}},
    .large = {{"gru dtype=f16 seq=4 input=512 hidden=16 batch" GROWS, 1001, 1048, 0}},
    .cohorts =
        {
            "gru dtype=f16 batch=23 seq=4 input=3 hidden=9 layers=2 bidirectional=1",
            "gru dtype=f32 batch=70 seq=3 input=3 hidden=11",
        },
    .green =
        {
            {"gru dtype=f32 batch=64 seq=10 input=16 hidden=256 bidirectional=1", "grid"},
            {"gru dtype=f16 batch=16 seq=10 input=16 hidden=1024", ""},
        },
};

static const char *const rnn_cells[] = {"rnn", "rnn act=relu", NULL};

static const char *const long_rnns[] = {
    "rnn dtype=f32 batch=1 seq=65536 input=1 hidden=1",
    "rnn dtype=f32 batch=1 seq=1 input=1 hidden=1 layers=1024",
    NULL,
};

const test_record rnn_record = {
    .specimens =
        {
            "rnn dtype=bf16 batch=6 seq=5 input=7 hidden=19 layers=3 bidirectional=1 act=relu",
            "rnn dtype=f32 batch=19 seq=9 input=40 hidden=104 bidirectional=1",
        },
    .draw_numbers = draw_recurrence,
    .random_lines = 10,
    .mutants = {{"rnn batch=8 seq=20 input=512 hidden=512",
                 {{"b_ih", WHOLE}, {"b_hh", WHOLE}, {"input", 2}, {"w_hh", 2}}}},
    .typed = {TEST(rnn_walks_back_from_the_last_real_step)},
    .corners =
        {
            TEST_ON(lengths_are_clamped_and_padding_is_ignored, rnn_cells),
            TEST_ON(nan_stays_in_its_sequence, rnn_cells),
            TEST_ON(tiny_activations_keep_their_digits, rnn_cells),
            TEST_ON(two_thousand_steps, rnn_cells),
            TEST_ON(pieces_with_carried_state_give_the_bits_of_the_whole, rnn_cells),
            TEST_ON(the_bound_does_not_grow_with_the_steps, rnn_cells),
            TEST(no_steps_leave_the_state_as_it_is),
            TEST(gates_saturate),
            TEST(the_state_is_rounded_after_every_step),
            TEST(an_infinite_input_saturates),
            TEST(a_relu_state_may_be_infinite),
            TEST(a_relu_state_may_outgrow_f16),
            TEST(a_reference_without_memory_fails),
            TEST_ON(any_other_extent_may_be_long, long_rnns),
        },
    .sweep =
        {
            TEST_ON(recurrence_of_every_small_size, rnn_cells),
            TEST_ON(recurrence_of_the_usual_sizes, rnn_cells),
            TEST_ON(recurrence_of_wide_layers, rnn_cells),
            TEST_ON(recurrence_of_many_steps, rnn_cells),
            TEST_ON(recurrence_in_tf32, rnn_cells),
            TEST(rnn_of_a_large_batch),
            TEST_ON(
                recurrence_of_a_large_projection,
                STRINGS("rnn dtype=f32 batch=37 seq=31 input=1501 hidden=300 act=relu align=1")),
        },
    .extremes = {TEST_ON(
        states_may_be_tiny,
        STRINGS("rnn dtype=f32 batch=8 seq=16 input=64 hidden=100 layers=2",
                "rnn dtype=f32 batch=8 seq=16 input=64 hidden=100 layers=2 act=relu"))},
    .extents = {{"rnn dtype=%s batch=%d seq=%d input=%d hidden=%d", 4, .least = 0,
                 .reach = LEAST_ONLY}},
    .large = {{"rnn dtype=f16 seq=8 input=8 hidden=64 batch" GROWS, 1001, 4200, 0}},
};
