#include "group_norms.h"

#include "bridge_checks.h"

model image_model(void) {
    model m = {0};
    add_input(&m, "x", F32);
    add_output(&m, "y", F32);
    return m;
}

void add_bridge(model *m, const char *problem, const char *const *inputs,
                const char *const *outputs) {
    add_node(m, "Run", inputs, outputs);
    set_text(m, "problem", problem);
}

void add_silu(model *m, const char *input, const char *output) {
    add_node(m, "Sigmoid", NAMES(input), NAMES("gate"));
    add_node(m, "Mul", NAMES(input, "gate"), NAMES(output));
}

model bridged_group_norm(int64_t channels) {
    model m = image_model();
    add_constant(&m, "gamma", random_tensor(1, INTS(channels)));
    add_constant(&m, "beta", random_tensor(2, INTS(channels)));
    add_bridge(&m, GROUP_NORM_LINE, NAMES("x", "gamma", "beta"), NAMES("y"));
    require_ort(open_model(&m));
    return m;
}

static OrtValue *filled(float value, int64_t count) {
    OrtValue *vector = random_tensor(0, INTS(count));
    for (int64_t i = 0; i < count; i++)
        ((float *)data_of(vector))[i] = value;
    return vector;
}

void add_own_group_norm(model *m, const char *x, const char *y, int64_t channels, bool has_gamma) {
    add_constant(m, "by_group", integer_vector(INTS(0, 32, -1)));
    add_constant(m, "ones", filled(1, 32));
    add_constant(m, "zeros", filled(0, 32));
    add_constant(m, "gamma", has_gamma ? random_tensor(1, INTS(channels, 1, 1)) : scalar(1));
    add_constant(m, "beta", random_tensor(2, INTS(channels, 1, 1)));
    add_node(m, "Shape", NAMES(x), NAMES("shape"));
    add_node(m, "Reshape", NAMES(x, "by_group"), NAMES("groups"));
    add_node(m, "InstanceNormalization", NAMES("groups", "ones", "zeros"), NAMES("normal"));
    add_node(m, "Reshape", NAMES("normal", "shape"), NAMES("image"));
    add_node(m, "Mul", NAMES("image", "gamma"), NAMES("scaled"));
    add_node(m, "Add", NAMES("scaled", "beta"), NAMES("shifted"));
    add_silu(m, "shifted", y);
}

model own_group_norm(int64_t channels, bool has_gamma) {
    model m = image_model();
    add_own_group_norm(&m, "x", "y", channels, has_gamma);
    require_ort(open_model(&m));
    return m;
}
