// group_norm and layer_norm2d, in shapes that reach every variant.
#include "tests/sweeps.h"

#include "kernels/activation.h"

// Activations take turns; the `norms` suite has each of them in each variant.
static void check_shapes(const char *start, const char *const *shapes, int count) {
    for (int i = 0; i < count; i++)
        check_in_float_dtypes(
            &(kernel_case){.line = format("%s %s act=%s", start, shapes[i],
                                          vo_activation_names[i % VO_COUNT(vo_activation_names)])});
}

static void group_norm_in_planes(void **state) {
    (void)state;
    static const char *const shapes[] = {
        // Many tiny groups.
        "n=300 c=32 h=1 w=1 groups=8",
        "n=67 c=32 h=2 w=2 groups=32",
        "n=23 c=15 h=3 w=5 groups=5 align=1",
        "n=9 c=64 h=7 w=7 groups=32",
        "n=5 c=32 h=8 w=16 groups=8",
        "n=2 c=8200 h=1 w=3 groups=4",
        // From 10 KB to 1 MB.
        "n=2 c=40 h=16 w=16 groups=4",
        "n=2 c=9 h=37 w=41 groups=3 align=1",
        "n=1 c=80 h=32 w=32 groups=2",
        "n=2 c=6 h=101 w=167 groups=2",
        "n=1 c=20 h=128 w=128 groups=2",
        "n=1 c=9 h=45 w=1917 groups=3 align=1",
        // More groups than a GPU holds at once.
        "n=20 c=32 h=48 w=48 groups=16",
        // More than a cluster holds.
        "n=1 c=4 h=1024 w=1024 groups=2",
        "n=1 c=3 h=419 w=1917 groups=1",
    };
    check_shapes("group_norm", shapes, VO_COUNT(shapes));
}

static void group_norm_with_channels_last(void **state) {
    (void)state;
    static const char *const shapes[] = {
        "n=300 c=16 h=2 w=2 groups=4",       "n=2 c=32 h=9 w=11 groups=32",
        "n=3 c=96 h=13 w=7 groups=32",       "n=2 c=320 h=12 w=12 groups=32",
        "n=2 c=960 h=8 w=7 groups=32",       "n=2 c=128 h=16 w=16 groups=32 align=1",
        "n=2 c=64 h=17 w=19 groups=1",       "n=3 c=21 h=23 w=29 groups=7",
        "n=2 c=35 h=5 w=3 groups=1 align=1", "n=2 c=2 h=1 w=2 groups=2",
        "n=2 c=8200 h=2 w=3 groups=4",       "n=1 c=8193 h=3 w=3 groups=2731",
        "n=1 c=16384 h=1 w=3 groups=16384",  "n=1 c=20011 h=2 w=1 groups=1",
        "n=2 c=3 h=101 w=167 groups=3",      "n=1 c=30 h=9 w=1917 groups=3",
        "n=150 c=64 h=8 w=8 groups=8",       "n=1 c=512 h=48 w=48 groups=32",
        "n=1 c=8 h=512 w=640 groups=2",
    };
    check_shapes("group_norm layout=nhwc", shapes, VO_COUNT(shapes));
}

static void check_layer_norm2d(const char *start) {
    static const char *const shapes[] = {
        "n=2 c=1 h=5 w=7",
        "n=3 c=2 h=16 w=16",
        "n=1 c=3 h=101 w=167",
        "n=1 c=7 h=3 w=1917 align=1",
        "n=2 c=16 h=24 w=40",
        "n=300 c=24 h=1 w=3",
        "n=2 c=33 h=13 w=11",
        "n=2 c=64 h=16 w=16",
        "n=3 c=96 h=14 w=14 align=1",
        "n=1 c=256 h=16 w=16",
        "n=2 c=257 h=7 w=7",
        "n=1 c=768 h=8 w=8",
        "n=2 c=1023 h=3 w=5",
        "n=1 c=2048 h=4 w=8",
        "n=2 c=4099 h=1 w=5",
        "n=1 c=16384 h=2 w=4",
        "n=1 c=70000 h=1 w=3",
        "n=2 c=70000 h=1 w=1",
        "n=4 c=96 h=56 w=56",
    };
    check_shapes(start, shapes, VO_COUNT(shapes));
}

static void layer_norm2d_in_planes(void **state) {
    (void)state;
    check_layer_norm2d("layer_norm2d");
}

static void layer_norm2d_with_channels_last(void **state) {
    (void)state;
    check_layer_norm2d("layer_norm2d layout=nhwc");
}

int sweep_norms(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(group_norm_in_planes),
        cmocka_unit_test(group_norm_with_channels_last),
        cmocka_unit_test(layer_norm2d_in_planes),
        cmocka_unit_test(layer_norm2d_with_channels_last),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
