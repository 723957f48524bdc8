// resize_bilinear, preprocess and mask_postprocess on random shapes.
#include "tests/sweeps.h"

enum { LINES = 90 };

static const char *const layouts[] = {"nchw", "nhwc"};

// Half of the widths allow wide loads.
static int draw_width(vo_random *random, int most) {
    return (int)vo_round_up(draw_size(random, most), draw(random, 0, 1) ? 4 : 1);
}

static void resize_at_random(void **state) {
    (void)state;
    static const int channels[] = {1, 2, 3, 4, 5, 8, 19, 40};
    vo_random random = {11};
    for (int i = 0; i < LINES; i++) {
        const int c = ONE_OF(&random, channels), h = draw_size(&random, 90),
                  w = draw_width(&random, 2000 / c);
        const int height = draw_size(&random, 90), width = draw_size(&random, 2000 / c);
        check_random_line(
            format("resize_bilinear %s layout=%s n=%d c=%d h=%d w=%d size=%dx%d antialias=%d",
                   draw_common_keys(&random), layouts[i % 2], 1 + i % 3 / 2, c, h, w, height, width,
                   i / 2 % 2));
    }
}

static void preprocess_at_random(void **state) {
    (void)state;
    vo_random random = {12};
    for (int i = 0; i < LINES; i++) {
        const int h = draw_size(&random, 90), w = draw_width(&random, 900);
        int size[2], canvas[2], offset[2];
        for (int k = 0; k < 2; k++) {
            size[k] = draw_size(&random, k ? 700 : 70);
            offset[k] = draw_size(&random, k ? 300 : 30) - 1;
            canvas[k] = offset[k] + size[k] + draw_size(&random, k ? 300 : 30) - 1;
        }
        check_random_line(format(
            "preprocess %s layout=%s n=%d h=%d w=%d size=%dx%d canvas=%dx%d offset=%dx%d "
            "antialias=%d order=%s fill=-0.3 mean=0.485,0.456,0.406 std=0.229,0.224,-2",
            draw_common_keys(&random), layouts[i % 2], 1 + i % 3 / 2, h, w, size[0], size[1],
            canvas[0], canvas[1], offset[0], offset[1], i / 2 % 2, i % 5 < 2 ? "bgr" : "rgb"));
    }
}

static void masks_at_random(void **state) {
    (void)state;
    vo_random random = {13};
    for (int i = 0; i < LINES; i++) {
        int in[2], canvas[2] = {0, 0}, crop[2] = {0, 0}, size[2];
        for (int k = 0; k < 2; k++) {
            in[k] = draw_size(&random, 200);
            canvas[k] = i % 3 ? draw_size(&random, 400) : 0;
            crop[k] = i % 3 ? draw(&random, 1, canvas[k]) : 0;
            size[k] = k ? draw_size(&random, 2500) : draw_size(&random, 200);
        }
        check_random_line(format("mask_postprocess %s n=%d h=%d w=%d canvas=%dx%d crop=%dx%d "
                                 "size=%dx%d out=%s threshold=%g margin=0.3",
                                 draw_common_keys(&random), 1 + i % 4 / 3, in[0], in[1], canvas[0],
                                 canvas[1], crop[0], crop[1], size[0], size[1],
                                 i % 2 ? "bits" : "u8", i % 5 * 0.6 - 0.6));
    }
}

int sweep_resample(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(resize_at_random),
        cmocka_unit_test(preprocess_at_random),
        cmocka_unit_test(masks_at_random),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
