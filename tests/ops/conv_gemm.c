// conv2d as an implicit GEMM: its tilings, and the forms in which it takes an input.
#include "tests/ops/conv_gemm.h"

#include "tests/records.h"

#include "core/dtype.h"
#include "kernels/ops/conv/conv.h"

#include <math.h>

// Tiles cross rows and images, and K splits eight ways within a tap.
void conv2d_in_every_tiling(void **state) {
    (void)state;
    static const char *const kinds[] = {"dtype=f16 layout=nhwc act=silu",
                                        "dtype=bf16 layout=nhwc act=relu add=before",
                                        "dtype=f16 add=after", "dtype=f32 layout=nhwc add=before"};
    for (int i = 0; i < (on_cuda() ? VO_COUNT(kinds) : 1); i++)
        check_line(
            format("conv2d %s n=3 c=136 h=12 w=9 out=264 kernel=3 padding=1 bias=1", kinds[i]));
}

void conv2d_of_patches(void **state) {
    (void)state;
    check_in_both_layouts("conv2d",
                          STRINGS("n=2 c=3 h=48 w=80 out=72 kernel=16 stride=16 bias=1",
                                  "n=2 c=3 h=50 w=83 out=40 kernel=16 stride=16 add=after",
                                  "n=3 c=3 h=42 w=28 out=64 kernel=14 stride=14 bias=1 act=gelu",
                                  "n=2 c=24 h=12 w=18 out=16 kernel=3x2 stride=3x2 align=1",
                                  "n=2 c=72 h=9 w=20 out=24 kernel=1x10 stride=1x10"),
                          (kernel_case){0});
}

void conv2d_of_enlargements(void **state) {
    (void)state;
    check_in_both_layouts(
        "conv2d",
        STRINGS("n=2 c=72 h=5 w=16 out=256 kernel=3 padding=1 upsample=1 bias=1",
                "n=3 c=36 h=7 w=5 out=128 kernel=3 padding=1 upsample=1 act=silu add=after",
                "n=2 c=40 h=1 w=1 out=64 kernel=3 padding=1 upsample=1 bias=1 act=relu"),
        (kernel_case){0});
}

void conv2d_of_channel_slices(void **state) {
    (void)state;
    static const char *const shapes[] = {
        "c=64 out=64 kernel=3 padding=1 add=after", "c=72 out=40 kernel=1 add=before act=relu",
        "c=37 out=21 kernel=3 stride=2 add=after",  "c=40 out=64 kernel=3 padding=1 upsample=1",
        "c=6 out=24 kernel=8 stride=8 add=after",
    };
    for (int i = 0; i < VO_COUNT(shapes); i++)
        check_in_float_dtypes(&(kernel_case){
            .line = format("conv2d layout=nhwc pitched=1 n=2 h=8 w=16 bias=1 %s", shapes[i]),
            .gaps = {[CONV2D_INPUT] = 1, [CONV2D_ADDEND] = 2, [CONV2D_OUTPUT] = 3}});
}

static void fill(const visops_tensor *tensor, double value) {
    for (int64_t i = 0; i < vo_tensor_elements(tensor); i++)
        vo_store(tensor->dtype, tensor->data, i, value);
}

static void put_largest_weights(vo_fixture *fixture, const void *detail) {
    (void)detail;
    const double largest = vo_dtypes[fixture->host[CONV2D_WEIGHT].dtype].largest;
    fill(&fixture->host[CONV2D_WEIGHT], largest);
    fill(&fixture->host[CONV2D_INPUT], 0x1p-12);
}

// Each is the largest number, and every result is finite.
void summed_weights_do_not_overflow(void **state) {
    (void)state;
    for (int i = 0; i < VO_COUNT(layouts); i++)
        check_in_float_dtypes(&(kernel_case){
            .line =
                format("conv2d layout=%s n=1 c=32 h=3 w=4 out=128 kernel=3 padding=1 upsample=1",
                       layouts[i]),
            .arrange = put_largest_weights});
}

static void put_in_the_middle(vo_fixture *fixture, const void *value) {
    const visops_tensor *x = &fixture->host[CONV2D_INPUT];
    vo_store(x->dtype, x->data, x->shape[2] / 2 * x->strides[2] + x->shape[3] / 2 * x->strides[3],
             *(const double *)value);
}

// Under weights of both signs it gives NaN, though their sum has one sign.
void an_infinity_meets_each_weight_of_an_enlargement(void **state) {
    (void)state;
    for (int i = 0; i < VO_COUNT(layouts); i++)
        check_in_float_dtypes(&(kernel_case){
            .line = format(
                "conv2d layout=%s n=1 c=32 h=3 w=4 out=128 kernel=3 padding=1 upsample=1 bias=1",
                layouts[i]),
            .arrange = put_in_the_middle,
            .detail = &(const double){INFINITY}});
}

void a_nan_reaches_only_the_windows_that_hold_it(void **state) {
    (void)state;
    static const char *const windows[] = {"c=40 kernel=3 padding=1",
                                          "c=3 kernel=7 stride=2 padding=3",
                                          "c=3 kernel=16 stride=16", "c=72 kernel=2 dilation=3"};
    for (int i = 0; i < 2 * VO_COUNT(windows); i++)
        check_in_float_dtypes(
            &(kernel_case){.line = format("conv2d layout=%s n=1 h=16 w=32 out=8 %s", layouts[i % 2],
                                          windows[i / 2]),
                           .arrange = put_in_the_middle,
                           .detail = &(const double){NAN}});
}

// The line has no h and w, which both go from `least` to `most`. The last 32 of them are tried.
static void assert_all_sizes_take(const char *variant, const char *line, int least, int most) {
    visops_plan *plan;
    assert_ok(visops_select(
        test_context, format("%s h=%d..%d w=%d..%d", line, least, most, least, most), NULL, &plan));
    vo_problem call = plan->problem;
    visops_conv2d_desc *d = (visops_conv2d_desc *)&call.desc;
    for (d->h = most - 31; d->h <= most; d->h++)
        for (d->w = most - 31; d->w <= most; d->w++)
            if (!strstr(kernel_for(plan, &call).sku, variant))
                fail_msg("%s at %dx%d lacks %s", line, (int)d->h, (int)d->w, variant);
    visops_plan_release(plan);
}

// Tilings differ in their rounding, and only patches that leave a rest are copied.
void sizes_within_a_range_keep_their_kernels(void **state) {
    (void)state;
    if (!on_cuda() || test_context->device.compute_capability != 90)
        skip();
    assert_all_sizes_take("variant=split", "conv2d dtype=f32 n=1 c=1536 out=320 kernel=3 padding=1",
                          1, 48);
    assert_all_sizes_take("variant=split", "conv2d dtype=f32 n=1 c=512 out=512 kernel=3 padding=1",
                          1, 40);
    assert_all_sizes_take("variant=pingpong",
                          "conv2d dtype=f16 layout=nhwc n=8 c=3 out=768 kernel=16 stride=16", 16,
                          1024);
}
