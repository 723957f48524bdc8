#include "tests/ops/conv_thin.h"

#include "tests/records.h"

#include "core/dtype.h"
#include "kernels/ops/conv/conv.h"

#include <math.h>

void depthwise_strips_of_every_height(void **state) {
    (void)state;
    static const char *const rests[] = {"bias=1 act=silu", "add=before act=relu", "add=after"};
    for (int i = 0; i < 6; i++) {
        const int side = 3 + i / 2 * 2, stride = 1 + i % 2;
        check_in_both_layouts(
            "conv2d",
            STRINGS(format("n=2 c=6 out=6 groups=6 h=%d w=%d kernel=%d stride=%d padding=%d %s",
                           35 * stride, 13 + i % 3 * 3 / 2, side, stride, side / 2, rests[i % 3])),
            (kernel_case){0});
    }
    check_in_both_layouts(
        "conv2d",
        STRINGS("n=3 c=268 out=268 groups=268 h=3 w=4 kernel=7 padding=3 bias=1 add=after",
                "n=2 c=12 out=12 groups=12 h=9 w=7 kernel=3 padding=1 bias=1 add=before",
                "n=2 c=10 out=10 groups=10 h=9 w=8 kernel=3 stride=2 padding=0 padding_end=1",
                "n=1 c=2 out=2 groups=2 h=4 w=3 kernel=5 stride=2 padding=9 bias=1",
                "n=2 c=7 out=7 groups=7 h=11 w=12 kernel=5 align=1 add=after"),
        (kernel_case){0});
}

void few_outputs_in_tiles_of_every_size(void **state) {
    (void)state;
    check_in_both_layouts(
        "conv2d",
        STRINGS("n=2 c=40 h=33 w=37 out=3 kernel=3 padding=1 bias=1 add=after",
                "n=1 c=168 h=9 w=20 out=4 kernel=3 padding=1 act=sigmoid add=before",
                "n=1 c=16 h=21 w=35 out=8 kernel=3 stride=2 padding=1 bias=1",
                "n=2 c=8 h=19 w=14 out=1 kernel=7 padding=3",
                "n=1 c=24 h=17 w=15 out=2 kernel=2x3 stride=3x1 dilation=2x1 padding=4",
                "n=2 c=7 h=1 w=300 out=1 kernel=1x5 dilation=1x3 padding=0x6 align=1"),
        (kernel_case){0});
}

void groups_of_every_width(void **state) {
    (void)state;
    check_in_both_layouts(
        "conv2d",
        STRINGS("n=2 c=96 out=96 groups=24 h=9 w=7 kernel=3 padding=1 bias=1 act=relu",
                "n=1 c=200 out=24 groups=2 h=5 w=6 kernel=3 padding=1 bias=1 add=before",
                "n=1 c=130 out=2 groups=2 h=2 w=21 kernel=2x3 padding=1 add=after",
                "n=1 c=64 out=4 groups=4 h=9 w=4 kernel=1",
                "n=2 c=10 out=30 groups=10 h=10 w=9 kernel=3 stride=2 padding=1 bias=1",
                "n=2 c=20 out=20 groups=20 h=10 w=9 kernel=3 dilation=2 padding=2 add=after",
                "n=1 c=4 out=64 h=6 w=5 kernel=13x11 padding=6x5"),
        (kernel_case){0});
}

static void spoil_a_few_inputs(vo_fixture *fixture, const void *detail) {
    (void)detail;
    const visops_tensor *input = &fixture->host[CONV2D_INPUT];
    const int64_t count = vo_tensor_elements(input);
    for (int i = 0; i < 5; i++)
        vo_store(input->dtype, input->data, (count - 1) * i / 4, i % 2 ? INFINITY : NAN);
}

void a_nan_reaches_only_its_own_windows_and_group(void **state) {
    (void)state;
    check_in_both_layouts("conv2d",
                          STRINGS("n=2 c=4 out=4 groups=4 h=17 w=18 kernel=3 stride=2 padding=1",
                                  "n=2 c=4 out=4 groups=4 h=17 w=18 kernel=7 padding=3",
                                  "n=2 c=12 out=9 groups=3 h=17 w=9 kernel=3 padding=1",
                                  "n=2 c=8 out=3 h=17 w=18 kernel=3 padding=1"),
                          (kernel_case){.arrange = spoil_a_few_inputs, .sparse = true});
}
