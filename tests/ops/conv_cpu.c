#include "tests/ops/conv_cpu.h"

#include "tests/extremes.h"
#include "tests/records.h"

#include "kernels/ops/conv/conv.h"

#include <math.h>
#include <stdlib.h>

// ---- Sweep

// NHWC is dense and pitched by turns, and the types take turns too.
static void check_on_the_cpu(const char *const *shapes) {
    static const char *const types[] = {"f32", "f16", "f32 weight_dtype=bf16", "bf16", "f32"};
    static const char *const forms[] = {"nchw", "nhwc", "nhwc pitched=1"};
    if (on_cuda())
        skip();
    for (int i = 0; shapes[i / VO_COUNT(forms)]; i++)
        check_line(format("conv2d dtype=%s layout=%s %s", types[i % VO_COUNT(types)],
                          forms[i % VO_COUNT(forms)], shapes[i / VO_COUNT(forms)]));
}

void conv2d_crosses_the_cpus_blocks(void **state) {
    (void)state;
    check_on_the_cpu(STRINGS(
        "n=1 c=150 h=9 w=87 out=35 kernel=3 padding=1 bias=1 act=silu add=before",
        "n=1 c=80 h=17 w=14 out=300 kernel=3 padding=1 bias=1 act=relu add=after",
        "n=3 c=1300 h=9 w=11 out=49 kernel=1 bias=1 add=before",
        "n=1 c=32 h=40 w=84 out=20 kernel=3 padding=5x2 dilation=5x2 bias=1",
        "n=1 c=16 h=50 w=61 out=17 kernel=5x3 stride=2 dilation=3x1 padding=2",
        "n=1 c=16 h=61 w=50 out=17 kernel=5x2 stride=4x3 dilation=2x1 act=gelu_tanh add=after",
        "n=1 c=3 h=61 w=131 out=64 kernel=7 stride=2 padding=3 bias=1 act=relu",
        "n=1 c=3 h=64 w=96 out=40 kernel=32 stride=32 bias=1",
        "n=1 c=16 h=1 w=700 out=33 kernel=1x9 padding=0x4",
        "n=1 c=16 h=700 w=1 out=33 kernel=9x1 padding=4x0",
        "n=1 c=144 h=11 w=61 out=3 kernel=3 padding=1 bias=1 add=after act=sigmoid",
        "n=2 c=138 h=5 w=9 out=14 groups=2 kernel=3 padding=1 bias=1",
        "n=1 c=160 h=9 w=45 out=34 kernel=3 padding=1 upsample=1 bias=1 act=silu add=before",
        "n=2 c=80 h=3 w=14 out=4 groups=2 kernel=3 padding=1 upsample=1 bias=1 add=after",
        "n=1 c=16 h=9 w=29 out=16 kernel=3 upsample=1",
        "n=2 c=0 h=3 w=4 out=35 kernel=3 padding=1 bias=1 add=after"));
}

void conv2d_takes_huge_windows(void **state) {
    (void)state;
    check_on_the_cpu(STRINGS("n=1 c=2 h=2 w=5020 out=18 kernel=1x5000 bias=1",
                             "n=1 c=2 h=1100 w=3 out=18 kernel=1090x1 bias=1",
                             "n=1 c=2 h=72 w=73 out=2 groups=2 kernel=70 padding=1 bias=1",
                             "n=1 c=7 h=41 w=43 out=17 kernel=40",
                             "n=1 c=4 h=3 w=5 out=4 groups=4 kernel=3 dilation=900 padding=900",
                             "n=1 c=4 h=3 w=5 out=4 groups=4 kernel=2 stride=32768 padding=32768"));
}

void depthwise_crosses_the_cpus_blocks(void **state) {
    (void)state;
    check_on_the_cpu(STRINGS(
        "n=2 c=300 out=300 groups=300 h=11 w=23 kernel=3 padding=1 bias=1 act=silu add=before",
        "n=1 c=19 out=19 groups=19 h=75 w=123 kernel=7 padding=3 bias=1 add=after",
        "n=1 c=40 out=40 groups=40 h=61 w=70 kernel=5 stride=2 padding=2 act=relu",
        "n=1 c=20 out=20 groups=20 h=40 w=40 kernel=31 padding=15",
        "n=1 c=20 out=20 groups=20 h=30 w=33 kernel=3 dilation=24 padding=24",
        "n=1 c=111 out=333 groups=111 h=9 w=12 kernel=3 padding=1 bias=1",
        "n=1 c=24 out=24 groups=24 h=9 w=40 kernel=3 padding=1 upsample=1"));
}

// ---- Corners

static void *results_with(int threads, const char *line, size_t *bytes) {
    visops_context_options options = test_options;
    options.threads = threads;
    visops_context *context;
    assert_ok(visops_context_create(&options, &context));
    test_call call;
    open_call(context, line, &call);
    void *results = run_and_download(call.plan, &call.fixture, &call.bound);
    *bytes = output_bytes(&call.fixture);
    assert_true(visops_plan_workspace_size(call.plan) <=
                (uint64_t)vo_conv2d_most_workspace(conv2d_desc_of(&call.plan->problem)));
    close_call(&call);
    visops_context_release(context);
    return results;
}

// Many threads take smaller blocks, which are also staged in other ways.
void the_count_of_threads_changes_no_bit_of_conv2d(void **state) {
    if (on_cuda())
        skip();
    size_t bytes;
    void *alone = results_with(1, *state, &bytes), *shared = results_with(150, *state, &bytes);
    assert_memory_equal(alone, shared, bytes);
    free(alone);
    free(shared);
}

// ---- Extremes

static const char *enlarging(const char *layout, const char *keys) {
    return format("conv2d dtype=f32 layout=%s n=2 c=40 h=5 w=6 out=40 kernel=3 padding=1 "
                  "upsample=1 %s",
                  layout, keys);
}

void weights_that_share_a_pixel_may_overflow_together(void **state) {
    (void)state;
    for (int i = 0; i < VO_COUNT(layouts); i++)
        assert_within(1e-6, enlarging(layouts[i], i ? "bias=1" : "bias=1 groups=2"),
                      CHANGES(TIMES("input", 1e-37), ALL("weight", 3e38)));
}

// Weights of both signs make NaN of it, where their sum would keep it, and ReLU might make that 0.
void an_infinity_meets_each_weight_of_its_window(void **state) {
    (void)state;
    for (int i = 0; i < VO_COUNT(layouts); i++)
        assert_within(1e-6, enlarging(layouts[i], "act=relu"),
                      CHANGES(ONE("input", 583, INFINITY), ONE("input", 2399, -INFINITY)));
}

void huge_inputs_of_conv2d_may_meet_tiny_weights(void **state) {
    (void)state;
    assert_within(1e-6, "conv2d dtype=f32 layout=nhwc n=1 c=128 h=8 w=9 out=24 kernel=3 padding=1",
                  CHANGES(TIMES("input", 1e30), TIMES("weight", 1e-34)));
}
