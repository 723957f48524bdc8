// resize_nearest2x and reverse, which move bits whatever they mean.
#include "tests/generators.h"
#include "tests/ops/slices.h"
#include "tests/records.h"
#include "tests/typed.h"

#include "core/dtype.h"
#include "kernels/ops/reverse/reverse.h"

// ---- Sweep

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

// Pixels of one element, of each unit that a GPU loads, around a cache line, and beyond a task.
static void resize_nearest2x_of_channel_slices(void **state) {
    (void)state;
    static const char *const shapes[] = {
        "n=1 c=1 h=1 w=1",          "n=2 c=1 h=3 w=8",
        "n=3 c=2 h=1 w=1",          "n=1 c=3 h=7 w=1",
        "n=1 c=12 h=2 w=1917",      "n=2 c=31 h=3 w=5",
        "n=2 c=32 h=3 w=5",         "n=2 c=33 h=3 w=5",
        "n=2 c=40 h=3 w=5 align=1", "n=2 c=640 h=4 w=5 align=64",
        "n=1 c=17001 h=1 w=2",
    };
    for (int i = 0; i < VO_COUNT(shapes); i++)
        check_with_gaps(format("resize_nearest2x layout=nhwc pitched=1 %s", shapes[i]));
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

// ---- Corners

// A quarter each of -0, NaNs of both kinds with any payload, subnormals, and any bits at all.
static void put_fragile_values(vo_fixture *fixture, const void *detail) {
    (void)detail;
    const visops_tensor *x = &fixture->host[0];
    const int size = vo_dtypes[x->dtype].size;
    const uint64_t exponent = vo_dtypes[x->dtype].exponent_bits;
    vo_random random = {1};
    for (int64_t i = 0, end = vo_tensor_elements(x); i < end; i++) {
        const uint64_t any = vo_random_bits(&random);
        const uint64_t kinds[] = {UINT64_C(1) << (8 * size - 1), any | exponent, any & ~exponent,
                                  any};
        memcpy((char *)x->data + i * size, &ONE_OF(&random, kinds), (size_t)size); // little-endian
    }
}

// The reference goes through f64, which would change a NaN's bits.
static void move_bits(const vo_fixture *fixture, void *output) {
    const visops_tensor *from = &fixture->host[0], *to = &fixture->host[1];
    const visops_reverse_desc *desc = (const visops_reverse_desc *)&fixture->problem.desc;
    const bool reverses = fixture->problem.op == &vo_reverse;
    const int size = vo_dtypes[to->dtype].size;
    for (int64_t i = 0, end = vo_tensor_elements(to); i < end; i++) {
        int64_t at[VISOPS_MAX_RANK], source = 0;
        vo_tensor_position(to, i, at);
        for (int k = 0; reverses && k < desc->axis_count; k++)
            at[desc->axes[k]] = to->shape[desc->axes[k]] - 1 - at[desc->axes[k]];
        for (int axis = 0; axis < to->rank; axis++)
            source += at[axis] / (to->shape[axis] / from->shape[axis]) * from->strides[axis];
        memcpy((char *)output + i * size, (const char *)from->data + source * size, (size_t)size);
    }
}

static void nan_payloads_and_negative_zero_survive(void **state) {
    for (const char *const *line = record_named(*state)->specimens; *line; line++)
        check_kernels(
            &(kernel_case){.line = *line, .arrange = put_fragile_values, .oracle = move_bits});
}

// With a count of 1 the first axis drops out, and its neighbours may merge.
static void reverse_flips_the_live_part_of_the_first_axis(void **state) {
    (void)state;
    static const char *const rests[] = {" axes=0",         "x3 axes=0",     "x3 axes=0,1",
                                        "x640 axes=0",     "x640 axes=1",   "x1x1 axes=0,2",
                                        "x167x3 axes=0,2", "x167x3 axes=1", "x5x7 axes=0,1"};
    static const int counts[] = {1, 2, 77};
    for (int i = 0; i < VO_COUNT(rests); i++) {
        for (int k = 0; k < VO_COUNT(counts); k++) {
            const char *dtype = (i + k) % 2 ? "u8" : "f32";
            check_kernels(&(kernel_case){
                .line = format("reverse dtype=%s shape=4096%s", dtype, rests[i]),
                .live_line = format("reverse dtype=%s shape=%d%s", dtype, counts[k], rests[i])});
        }
    }
}

// ---- Typed calls

static void resize_nearest2x_repeats_pixels(void **state) {
    (void)state;
    _Alignas(16) float x[] = {1, 2}, y[8] = {0};
    visops_plan *plan;
    visops_resize_nearest2x_desc desc = VISOPS_RESIZE_NEAREST2X_DESC_INIT;
    desc.n = desc.c = desc.h = 1;
    desc.w = 2;
    assert_ok(visops_resize_nearest2x_select(test_context, &desc, NULL, &plan));
    const visops_tensor input = visops_image(x, VISOPS_F32, VISOPS_NCHW, 1, 1, 1, 2);
    visops_tensor output = visops_image(y, VISOPS_F32, VISOPS_NCHW, 1, 1, 1, 2);
    const visops_resize_nearest2x_args args =
        ARGS(resize_nearest2x, RESIZE_NEAREST2X, .input = &input, .output = &output);
    assert_invalid(visops_resize_nearest2x_can_implement(plan, &args),
                   "output has shape [1, 1, 1, 2], expected [1, 1, 2, 4]");
    output = visops_image(y, VISOPS_F32, VISOPS_NCHW, 1, 1, 2, 4);
    assert_ok(visops_resize_nearest2x_run(plan, &args));
    ASSERT_FLOATS(y, 1, 1, 2, 2, 1, 1, 2, 2);
    visops_plan_release(plan);
}

// As a U-Net does, which has put a skip connection into the other half.
static void resize_nearest2x_fills_half_of_a_concatenation(void **state) {
    (void)state;
    float x[] = {9, 1, 2, /**/ 9, 3, 4}, y[8 * 4];
    for (int i = 0; i < VO_COUNT(y); i++)
        y[i] = 7;
    const visops_tensor input =
        with_pixel_pitch(visops_image(x + 1, VISOPS_F32, VISOPS_NHWC, 1, 2, 1, 2), 3);
    const visops_tensor output =
        with_pixel_pitch(visops_image(y + 2, VISOPS_F32, VISOPS_NHWC, 1, 2, 2, 4), 4);
    const visops_resize_nearest2x_args args =
        ARGS(resize_nearest2x, RESIZE_NEAREST2X, .input = &input, .output = &output);
    visops_plan *plan;
    visops_resize_nearest2x_desc desc = VISOPS_RESIZE_NEAREST2X_DESC_INIT;
    desc.n = desc.h = desc.align = 1;
    desc.c = desc.w = 2;
    desc.layout = VISOPS_NHWC;
    assert_ok(visops_resize_nearest2x_select(test_context, &desc, NULL, &plan));
    assert_invalid(visops_resize_nearest2x_run(plan, &args), "(pitched=1 takes them)");
    visops_plan_release(plan);
    desc.pitched = 1;
    assert_ok(visops_resize_nearest2x_select(test_context, &desc, NULL, &plan));
    assert_ok(visops_resize_nearest2x_run(plan, &args));
    ASSERT_FLOATS(y, 7, 7, 1, 2, 7, 7, 1, 2, 7, 7, 3, 4, 7, 7, 3, 4, //
                  7, 7, 1, 2, 7, 7, 1, 2, 7, 7, 3, 4, 7, 7, 3, 4);
    visops_plan_release(plan);
}

static void reverse_reads_its_lists_up_to_their_counts(void **state) {
    (void)state;
    _Alignas(16) float x[] = {1, 2, 3, 4, 5, 6}, y[6] = {0};
    visops_plan *plan;
    visops_reverse_desc desc = VISOPS_REVERSE_DESC_INIT;
    memset(desc.shape, 0xee, sizeof desc.shape);
    memset(desc.axes, 0xee, sizeof desc.axes);
    desc.shape[0] = 2;
    desc.shape[1] = 3;
    desc.axes[0] = -1;
    static const int64_t bad_counts[] = {0, -1, 9, INT64_C(1) << 32 | 1};
    for (int i = 0; i < 2 * VO_COUNT(bad_counts); i++) {
        desc.rank = i % 2 ? 2 : bad_counts[i / 2];
        desc.axis_count = i % 2 ? bad_counts[i / 2] : 1;
        assert_invalid(visops_reverse_select(test_context, &desc, NULL, &plan),
                       format("%s=%lld: must be from 1 to 8", i % 2 ? "axis_count" : "rank",
                              (long long)bad_counts[i / 2]));
    }
    desc.axis_count = 1;
    assert_ok(visops_reverse_select(test_context, &desc, NULL, &plan));
    assert_string_equal(visops_plan_choice(plan)->problem, "reverse dtype=f32 shape=2x3 axes=1");
    const visops_tensor input = visops_matrix(x, VISOPS_F32, 2, 3);
    const visops_tensor output = visops_matrix(y, VISOPS_F32, 2, 3);
    assert_invalid(visops_reverse_can_implement(
                       plan, &ARGS(reverse, REVERSE, .input = &input, .output = &input)),
                   "overlaps input");
    assert_ok(
        visops_reverse_run(plan, &ARGS(reverse, REVERSE, .input = &input, .output = &output)));
    ASSERT_FLOATS(y, 3, 2, 1, 6, 5, 4);
    visops_plan_release(plan);
}

// ---- Records

static void draw_resize_nearest2x(vo_random *random, vo_text *line) {
    const int n = put(line, "n", draw_size(random, 4)), c = put(line, "c", draw_width(random, 70));
    const int h = put(line, "h", draw_size(random, 20));
    put(line, "w", draw_rest(random, 20000, n * c * h));
}

const test_record resize_nearest2x_record = {
    .specimens =
        {
            "resize_nearest2x dtype=f32 n=3 c=5 h=7 w=9",
            "resize_nearest2x dtype=f16 n=2 c=16 h=48 w=64",
            "resize_nearest2x dtype=bf16 layout=nhwc n=2 c=3 h=31 w=167",
            "resize_nearest2x dtype=f16 layout=nhwc n=2 c=64 h=24 w=20",
            "resize_nearest2x dtype=f16 layout=nhwc pitched=1 n=2 c=72 h=13 w=21",
        },
    .draw_numbers = draw_resize_nearest2x,
    .random_lines = 50,
    .mutants = {{"resize_nearest2x n=1 c=64 h=64 w=64", {{"input", 3}}}},
    .typed =
        {
            TEST(resize_nearest2x_repeats_pixels),
            TEST(resize_nearest2x_fills_half_of_a_concatenation),
        },
    .corners =
        {
            TEST(nan_payloads_and_negative_zero_survive),
            TEST_ON(offsets_past_2_to_the_31_change_no_bit,
                    STRINGS("resize_nearest2x dtype=f16 layout=nhwc pitched=1 n=2 c=40 h=2 w=3",
                            "resize_nearest2x dtype=f16 layout=nhwc pitched=1 n=1 c=1 h=1 w=4")),
        },
    .sweep =
        {
            TEST(resize_nearest2x_in_every_dtype_and_layout),
            TEST(resize_nearest2x_of_channel_slices),
        },
    .extents =
        {
            {"resize_nearest2x dtype=%s n=%d c=%d h=%d w=%d", 4, .least = 0},
            {"resize_nearest2x dtype=%s layout=nhwc n=%d c=%d h=%d w=%d", 4, .least = 0},
        },
    .large =
        {
            {"resize_nearest2x dtype=f16 n=1 c=1 w=32768 h" GROWS, 3, 10923, ON_THE_CPU},
            {"resize_nearest2x dtype=f16 layout=nhwc c=24 h=5 w=7 n" GROWS, 3, 852200, 0},
        },
    .races = {"resize_nearest2x dtype=f16 layout=nhwc pitched=1 n=1 c=19 h=31 w=67"},
    .defaults =
        {
            {"resize_nearest2x dtype=f16 layout=nhwc pitched=1 n=2 c=640 h=64 w=64", "slices",
             "batch:4"},
            {"resize_nearest2x dtype=f16 layout=nhwc pitched=1 n=1 c=512 h=20 w=20", "slices",
             "batch:1"},
            {"resize_nearest2x dtype=f16 layout=nhwc pitched=1 n=4 c=24 h=256 w=256", "slices",
             "batch:1"},
        },
};

static void draw_reverse(vo_random *random, vo_text *line) {
    const int rank = draw(random, 1, VISOPS_MAX_RANK), first = draw(random, 0, rank - 1);
    int64_t shape[VISOPS_MAX_RANK];
    for (int k = 0, room = 50000; k < rank; k++) {
        const int extent = k ? draw_size(random, (int)vo_min(room, 40)) : draw_width(random, 3000);
        shape[(first + k) % rank] = extent;
        room /= extent;
    }
    vo_append(line, " %s", shape_and_axes(shape, rank, draw(random, 1, (1 << rank) - 1)));
}

const test_record reverse_record = {
    .specimens =
        {
            "reverse dtype=i32 shape=5x3x4x7x2 axes=0,2,4",
            "reverse dtype=u8 shape=2x31x1917x3 axes=2",
            "reverse dtype=u8 shape=2x64x160x3 axes=3",
            "reverse dtype=f32 shape=3x16x64x64 axes=2,3",
            "reverse dtype=f16 shape=3x17x4096 axes=1",
            "reverse dtype=u8 shape=3x101x501 axes=0,1",
            "reverse dtype=f64 shape=40001 axes=0",
        },
    .draw_numbers = draw_reverse,
    .random_lines = 120,
    .mutants = {{"reverse shape=8x128x128 axes=2", {{"input", 2}}}},
    .typed = {TEST(reverse_reads_its_lists_up_to_their_counts)},
    .corners =
        {
            TEST(nan_payloads_and_negative_zero_survive),
            TEST(reverse_flips_the_live_part_of_the_first_axis),
        },
    .sweep =
        {
            TEST(reverse_of_every_subset_of_axes),
            TEST(reverse_in_every_dtype),
            TEST(reverse_of_pixels_of_any_size),
            TEST(reverse_of_frames),
        },
    .extents =
        {
            {"reverse dtype=%s axes=0,2 shape=%dx%dx%d", 3, .least = 0},
            {"reverse dtype=%s axes=1 shape=%dx%dx%d", 3, .least = 0},
        },
    .large =
        {
            {"reverse dtype=u8 axes=0 shape" GROWS, 1001, 4291000, 0},
            {"reverse dtype=u8 axes=0,2 shape" GROWS "x5x1917x3", 3, 24900, ON_THE_CPU},
            {"reverse dtype=f16 axes=1 shape" GROWS "x3x4000", 3, 59700, 0},
        },
};
