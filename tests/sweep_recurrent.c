// GRU and RNN, at sizes around those of tiles, blocks, clusters and grids.
#include "tests/sweeps.h"

static const char *const cells[] = {"gru", "rnn", "rnn act=relu"};
static const char *const dtypes[] = {"f32", "f16", "bf16"};

// The batch passes through all these sizes too, in another order.
static void recurrence_of_every_small_size(void **state) {
    (void)state;
    enum { MOST = 70 };
    for (int hidden = 1; hidden <= MOST; hidden++)
        check_sparsely(format(
            "%s dtype=%s batch=%d seq=%d input=%d hidden=%d layers=%d bidirectional=%d align=%d",
            cells[hidden % 3], dtypes[hidden / 3 % 3], 1 + hidden * 29 % MOST, 2 + hidden % 4,
            1 + hidden * 13 % 37, hidden, 1 + (hidden % 7 < 2), hidden % 5 < 2,
            hidden % 11 ? 16 : 1));
}

// On CUDA the GRU runs in every dtype and configuration. Otherwise each cell takes one dtype.
static void check_cells(const char *shape, int turn) {
    if (on_cuda())
        check_in_float_dtypes(&(kernel_case){.line = format("gru %s", shape)});
    for (int cell = on_cuda(); cell < VO_COUNT(cells); cell++)
        check_random_line(format("%s dtype=%s %s", cells[cell], dtypes[(turn + cell) % 3], shape));
}

static void recurrence_of_the_usual_sizes(void **state) {
    (void)state;
    static const char *const shapes[] = {
        "batch=1 seq=21 input=50 hidden=100 layers=2",
        "batch=17 seq=6 input=64 hidden=128 bidirectional=1",
        "batch=9 seq=5 input=32 hidden=256 layers=2 bidirectional=1",
        "batch=3 seq=9 input=45 hidden=300",
        "batch=33 seq=3 input=24 hidden=384",
        "batch=5 seq=4 input=72 hidden=512 bidirectional=1",
    };
    for (int i = 0; i < VO_COUNT(shapes); i++)
        check_cells(shapes[i], i);
}

static void recurrence_of_wide_layers(void **state) {
    (void)state;
    static const char *const shapes[] = {
        "batch=35 seq=4 input=64 hidden=1024",
        "batch=9 seq=3 input=30 hidden=1100 bidirectional=1",
        "batch=12 seq=3 input=16 hidden=2048",
        "batch=3 seq=3 input=9 hidden=2100",
    };
    if (!on_cuda())
        skip();
    for (int i = 0; i < VO_COUNT(shapes); i++)
        check_cells(shapes[i], i);
}

// More sequences than the device holds at once.
static void recurrence_of_a_large_batch(void **state) {
    (void)state;
    check_random_line("gru dtype=f32 batch=3001 seq=3 input=5 hidden=24 bidirectional=1");
    if (on_cuda())
        check_random_line("rnn dtype=f16 batch=2990 seq=3 input=8 hidden=264 layers=2");
}

// The rings that feed the steps wrap around.
static void recurrence_of_many_steps(void **state) {
    (void)state;
    check_cells(on_cuda() ? "batch=10 seq=75 input=16 hidden=256 bidirectional=1"
                          : "batch=1 seq=75 input=16 hidden=256",
                0);
}

// On CUDA, an f32 projection of many rows splits its factors.
static void recurrence_of_a_large_projection(void **state) {
    (void)state;
    if (!on_cuda())
        skip();
    check_random_line(
        "gru dtype=f32 batch=24 seq=40 input=512 hidden=256 layers=2 bidirectional=1");
    check_random_line("rnn dtype=f32 batch=37 seq=31 input=1501 hidden=300 act=relu align=1");
}

static void recurrence_in_tf32(void **state) {
    (void)state;
    for (int cell = 0; cell < VO_COUNT(cells); cell++)
        check_random_line(format("%s dtype=f32 batch=11 seq=12 input=96 hidden=72 layers=2 "
                                 "math=tf32 deterministic=0",
                                 cells[cell]));
}

int sweep_recurrent(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(recurrence_of_every_small_size),
        cmocka_unit_test(recurrence_of_the_usual_sizes),
        cmocka_unit_test(recurrence_of_wide_layers),
        cmocka_unit_test(recurrence_of_a_large_batch),
        cmocka_unit_test(recurrence_of_many_steps),
        cmocka_unit_test(recurrence_of_a_large_projection),
        cmocka_unit_test(recurrence_in_tf32),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
