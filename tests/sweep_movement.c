// resize_nearest2x and reverse, in shapes that reach every variant.
#include "tests/sweeps.h"

#include "core/dtype.h"

static const char *const layouts[] = {"nchw", "nhwc"};
static const char *const dtypes_by_size[] = {"u8", "f16", "f32", "i64"};

static void resize_nearest2x_in_every_dtype_and_layout(void **state) {
    (void)state;
    static const char *const shapes[] = {
        "n=1 c=1 h=1 w=1",    "n=2 c=8 h=16 w=32",        "n=1 c=3 h=101 w=167",
        "n=1 c=2 h=3 w=1917", "n=2 c=10 h=9 w=6 align=1", "n=300 c=4 h=2 w=3",
        "n=2 c=640 h=4 w=5",  "n=1 c=4099 h=2 w=3",       "n=1 c=1 h=2 w=20001",
        "n=1 c=40 h=64 w=84",
    };
    for (int layout = 0; layout < VO_COUNT(layouts); layout++)
        for (int i = 0; i < VO_COUNT(shapes); i++)
            check_in_float_dtypes(&(kernel_case){
                .line = format("resize_nearest2x layout=%s %s", layouts[layout], shapes[i])});
}

static void reverse_of_every_subset_of_axes(void **state) {
    (void)state;
    static const int64_t extents[VISOPS_MAX_RANK] = {2, 3, 2, 2, 3, 2, 5, 3};
    for (int rank = 1; rank <= VISOPS_MAX_RANK; rank++)
        for (int flipped = 1; flipped < 1 << rank; flipped++)
            check_sparsely(format("reverse dtype=%s %s",
                                  dtypes_by_size[vo_mix((uint64_t)flipped) % 4],
                                  shape_and_axes(extents + VISOPS_MAX_RANK - rank, rank, flipped)));
}

static void reverse_in_every_dtype(void **state) {
    (void)state;
    static const char *const shapes[] = {
        "shape=1 axes=0",           "shape=5x1x7 axes=1",       "shape=20011 axes=0",
        "shape=2x4x32x64 axes=2,3", "shape=2x101x167 axes=2",   "shape=2x101x167 axes=1 align=1",
        "shape=3x5x1917 axes=0,2",  "shape=2x9x256x4 axes=1,3",
    };
    for (visops_dtype dtype = VISOPS_F32; dtype < VO_DTYPE_COUNT; dtype++)
        for (int i = 0; i < VO_COUNT(shapes); i++)
            check_line(format("reverse dtype=%s %s", vo_dtypes[dtype].name, shapes[i]));
}

static void reverse_of_pixels_of_any_size(void **state) {
    (void)state;
    for (int bytes = 1; bytes <= 20; bytes++) {
        check_line(format("reverse dtype=u8 shape=3x%dx%d axes=1", bytes % 2 ? 1917 : 640, bytes));
        check_line(format("reverse dtype=u8 shape=2x701x%d axes=2", bytes));
        check_sparsely(format("reverse dtype=u8 shape=50x3x7x%d axes=0,2 align=1", bytes));
    }
    static const int sizes[] = {31, 48, 100, 255, 1000, 4096, 5751, 40001, 70000};
    for (int i = 0; i < VO_COUNT(sizes); i++)
        check_line(format("reverse dtype=u8 shape=2x5x%d axes=1", sizes[i]));
}

static void reverse_of_frames(void **state) {
    (void)state;
    static const char *const shapes[] = {"2x24x1920x3", "2x23x1917x3", "2x101x167x3 align=1",
                                         "1x2x30001x3"};
    static const char *const axes[] = {"1", "2", "3", "1,2", "2,3", "1,3"};
    for (int i = 0; i < VO_COUNT(shapes); i++)
        for (int k = 0; k < VO_COUNT(axes); k++)
            check_line(format("reverse dtype=u8 shape=%s axes=%s", shapes[i], axes[k]));
}

int sweep_movement(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(resize_nearest2x_in_every_dtype_and_layout),
        cmocka_unit_test(reverse_of_every_subset_of_axes),
        cmocka_unit_test(reverse_in_every_dtype),
        cmocka_unit_test(reverse_of_pixels_of_any_size),
        cmocka_unit_test(reverse_of_frames),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
