#include "times.h"

#include "bridge_checks.h"
#include "group_norms.h"

// The standard's own operator, which ONNX Runtime expands into reductions.
static model standard_group_norm(int64_t channels) {
    model m = image_model();
    add_constant(&m, "gamma", random_tensor(1, INTS(channels)));
    add_constant(&m, "beta", random_tensor(2, INTS(channels)));
    add_node(&m, "GroupNormalization", NAMES("x", "gamma", "beta"), NAMES("normal"));
    set_integer(&m, "num_groups", 32);
    add_silu(&m, "normal", "y");
    require_ort(open_model(&m));
    return m;
}

static model bridged_chain(int64_t channels) {
    static const char *const values[CHAIN + 1] = {"x", "1", "2", "3", "4", "5", "6", "7", "y"};
    model m = image_model();
    add_constant(&m, "gamma", random_tensor(1, INTS(channels)));
    add_constant(&m, "beta", random_tensor(2, INTS(channels)));
    for (int i = 0; i < CHAIN; i++) {
        add_bridge(&m, GROUP_NORM_LINE, NAMES(values[i], "gamma", "beta"), NAMES(values[i + 1]));
        if (i)
            add_type(&m, values[i], F32);
    }
    require_ort(open_model(&m));
    return m;
}

// What ONNX Runtime itself takes for a run with one parallel loop.
static model empty_node(void) {
    model m = image_model();
    add_node(&m, "Empty", NAMES("x"), NAMES("y"));
    require_ort(open_model(&m));
    return m;
}

typedef struct timed_run {
    model model;
    OrtValue *x, *y;
} timed_run;

static void run_timed(void *untyped) {
    timed_run *run = untyped;
    require_ort(run_model(&run->model, &run->x, &run->y));
}

void time_shape(const int64_t *shape, int threads) {
    OrtValue *values[] = {random_tensor(3, shape, 4), random_tensor(1, shape + 1, 1),
                          random_tensor(2, shape + 1, 1), random_tensor(4, shape, 4)};
    timed_run runs[] = {{bridged_group_norm(shape[1]), values[0], values[3]},
                        {own_group_norm(shape[1], true), values[0], values[3]},
                        {standard_group_norm(shape[1]), values[0], values[3]},
                        {bridged_chain(shape[1]), values[0], values[3]},
                        {empty_node(), values[0], values[3]}};
    const contender contenders[] = {{"bridge", run_timed, &runs[0], false},
                                    {"bridge chain", run_timed, &runs[3], true},
                                    {"empty node", run_timed, &runs[4], false},
                                    {"InstanceNormalization", run_timed, &runs[1], false},
                                    {"GroupNormalization", run_timed, &runs[2], false}};
    float *data[4];
    for (int i = 0; i < 4; i++)
        data[i] = data_of(values[i]);
    time_group_norm(shape, data, threads, contenders, 5);
    for (int i = 0; i < 5; i++)
        close_model(&runs[i].model);
    for (int i = 0; i < 4; i++)
        ort->ReleaseValue(values[i]);
}
