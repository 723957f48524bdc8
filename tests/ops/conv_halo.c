#include "tests/ops/conv_halo.h"

#include "tests/extremes.h"
#include "tests/records.h"

#include <math.h>

void patches_of_packs_take_any_window(void **state) {
    (void)state;
    static const char *const shapes[] = {
        "n=2 c=64 h=19 w=27 out=64 kernel=3 padding=1 bias=1 act=relu add=before",
        "n=1 c=32 h=37 w=41 out=96 kernel=3 stride=2 padding=1 bias=1 act=silu pitched=1",
        "n=2 c=24 h=14 w=30 out=20 kernel=5x3 stride=1x3 dilation=2x2 padding=4x1 add=after",
        "n=3 c=48 h=9 w=7 out=80 groups=2 kernel=2x7 padding=0x3 padding_end=2x4 bias=1",
        "n=1 c=16 h=70 w=3 out=136 kernel=1 add=after act=gelu pitched=1",
    };
    if (!on_cuda())
        skip();
    for (int i = 0; i < VO_COUNT(shapes); i++)
        check_line(format("conv2d dtype=%s layout=nhwc %s", i % 2 ? "bf16" : "f16", shapes[i]));
}

void patches_of_cells_take_any_window(void **state) {
    (void)state;
    static const char *const shapes[] = {
        "n=2 c=3 h=37 w=44 out=64 kernel=7 stride=2 padding=3 bias=1 act=relu",
        "n=1 c=4 h=13 w=18 out=136 kernel=3 padding=1 bias=1 add=before act=silu",
        "n=2 c=1 h=31 w=9 out=7 kernel=4x1 dilation=3x1 padding=2x0 add=after align=1",
        "n=1 c=3 h=55 w=63 out=48 kernel=11 stride=4 padding=2 bias=1",
        "n=1 c=3 h=9 w=10 out=24 kernel=3x2 act=relu add=after",
        "n=2 c=14 h=8 w=21 out=48 groups=2 kernel=2x3 stride=1x2 dilation=1x2 bias=1 add=after",
    };
    if (!on_cuda())
        skip();
    for (int i = 0; i < 2 * VO_COUNT(shapes); i++)
        check_in_float_dtypes(
            &(kernel_case){.line = format("conv2d layout=%s pitched=%d %s", layouts[i % 2],
                                          i == 3 || i == 7, shapes[i / 2])});
}

// Many groups leave each few blocks, so that each team uses its stages several times.
void teams_take_one_tile_after_another(void **state) {
    (void)state;
    if (!on_cuda())
        skip();
    check_line("conv2d dtype=f16 layout=nhwc n=3 c=560 h=33 w=95 out=560 groups=70 kernel=2");
}

// Each pixel pads its channels, and the last step its taps, with weights of 0.
void an_infinity_stays_within_its_windows(void **state) {
    (void)state;
    static const char *const shapes[] = {"dtype=f32 c=3 kernel=7", "dtype=f16 c=3 kernel=7",
                                         "dtype=f16 c=24 kernel=3"};
    for (int i = 0; i < VO_COUNT(shapes); i++)
        assert_within(
            i ? 1e-3 : 1e-6,
            format("conv2d layout=nhwc n=1 h=20 w=20 out=32 stride=2 padding=1 %s", shapes[i]),
            CHANGES(ONE("input", 3 * 210, INFINITY)));
}
