// preprocess: canvases, formats, Pillow's bytes and patches.
#include "tests/ops/resample.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

static void frame_coordinates_stay_exact_above_2_to_the_23(void **state) {
    (void)state;
    check_sparsely("preprocess dtype=f32 n=1 h=1 w=8400001 size=1x1200007 antialias=1");
}

static void a_frame_is_normalised_in_rgb_on_its_canvas(void **state) {
    (void)state;
    check_in_float_dtypes(
        &(kernel_case){.line = "preprocess n=1 h=1 w=1 size=1x1 canvas=1x2 offset=0x1 fill=9 "
                               "order=bgr mean=0.5,0,1 std=0.25,0.1,2",
                       VALUES(RESAMPLE_INPUT, 0, 51, 255),
                       VALUES(RESAMPLE_OUTPUT, 9, 2, 9, 2, 9, -0.5),
                       .tolerance = 1e-6});
}

// Gives the output, which the caller frees. The frames end where their allocation does.
static void *run_pitched(const visops_plan *plan, const vo_fixture *fixture, int row_gap,
                         int image_gap) {
    const vo_device_ops *ops = fixture->device->ops;
    vo_bound_args bound;
    vo_fixture_bind(fixture, 0, NULL, &bound);
    visops_tensor *frames = &bound.tensors[RESAMPLE_INPUT];
    const int64_t h = frames->shape[1], row_bytes = frames->strides[1];
    frames->strides[1] += row_gap;
    frames->strides[0] = h * frames->strides[1] + image_gap;
    const size_t span = (size_t)vo_tensor_span(frames);
    char *spread = memset(malloc(span), 0xa5, span);
    for (int64_t row = 0; row < frames->shape[0] * h; row++)
        memcpy(spread + row / h * frames->strides[0] + row % h * frames->strides[1],
               (char *)fixture->host[RESAMPLE_INPUT].data + row * row_bytes, (size_t)row_bytes);
    assert_ok(ops->allocate((int64_t)span, &frames->data));
    assert_ok(ops->copy(frames->data, spread, (int64_t)span, NULL));
    void *output = run_and_download(plan, fixture, &bound);
    ops->release(frames->data);
    free(spread);
    return output;
}

static void pitches_change_no_bit(void **state) {
    (void)state;
    static const int gaps[][2] = {{1, 0}, {0, 7}, {16, 32}, {1001, 3}};
    for (int w = 44; w <= 45; w++) {
        visops_plan **plans =
            plan_all(format("preprocess dtype=f32 n=2 h=13 w=%d size=7x20 antialias=1", w));
        vo_fixture fixture;
        assert_ok(vo_fixture_create(&test_context->device, &plans[0]->problem, 1, &fixture));
        assert_ok(vo_fixture_place_for_checking(&fixture));
        for (visops_plan **plan = plans; *plan; plan++) {
            void *dense = run_pitched(*plan, &fixture, 0, 0);
            for (int i = 0; i < VO_COUNT(gaps); i++) {
                void *pitched = run_pitched(*plan, &fixture, gaps[i][0], gaps[i][1]);
                assert_memory_equal(pitched, dense, output_bytes(&fixture));
                free(pitched);
            }
            free(dense);
        }
        vo_bound_args bound;
        vo_fixture_bind(&fixture, 0, NULL, &bound);
        bound.tensors[RESAMPLE_INPUT].strides[1]--;
        assert_invalid(
            visops_run(plans[0], &bound.args),
            format("input has a row pitch of %d elements, expected at least %d", 3 * w - 1, 3 * w));
        vo_fixture_destroy(&fixture);
        release_all(plans);
    }
}

static void what_sticks_out_of_the_canvas_is_cropped(void **state) {
    (void)state;
    check_kernels(&(kernel_case){
        .line = "preprocess dtype=u8 format=grey8 n=1 h=2 w=3 size=2x3 canvas=2x2 offset=1x-1 "
                "fill=7,8,9",
        VALUES(RESAMPLE_INPUT, 1, 2, 3, 4, 5, 6),
        VALUES(RESAMPLE_OUTPUT, 7, 7, 2, 3, /**/ 8, 8, 2, 3, /**/ 9, 9, 2, 3)});
    // A tile, or all but one, may lie beside the frame, and the frame may be far larger.
    static const char *const places[] = {
        "size=256x341 canvas=224x224 offset=-16x-58", "size=20x30 canvas=50x2100 offset=45x2090",
        "size=20x30 canvas=50x2100 offset=-19x-29",
        "size=16000000x500000 canvas=40x70 offset=-9000000x-499950"};
    for (int i = 0; i < 2 * VO_COUNT(places); i++)
        check_sparsely(format("preprocess dtype=f32 filter=bicubic round=%s n=2 h=90 w=120 %s",
                              i % 2 ? "pillow" : "none", places[i / 2]));
}

// Of a frame with three pages in each row, only the middle pages of some rows can be read.
static void only_the_pixels_under_the_crop_are_read(void **state) {
    if (on_cuda())
        skip();
    enum { ROWS = 64, FIRST = 20, END = 44 };
    const int page = (int)sysconf(_SC_PAGESIZE), bytes = strstr(*state, "nv12") ? 1 : 3;
    const size_t pitch = 3 * (size_t)page, span = ROWS * pitch;
    char *frame = mmap(NULL, span, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (size_t row = FIRST; row < END; row++)
        assert_int_equal(mprotect(frame + row * pitch + page, (size_t)page, PROT_READ), 0);
    const int w = 3 * page / bytes, third = w / 6, margin = 5;
    visops_plan **plans = plan_all(
        format("preprocess dtype=f32 n=1 h=%d w=%d size=%dx%d canvas=6x%d offset=-13x%d %s", ROWS,
               w, ROWS / 2, w / 2, third - 2 * margin, -third - margin, (const char *)*state));
    vo_fixture fixture;
    assert_ok(vo_fixture_create(&test_context->device, &plans[0]->problem, 1, &fixture));
    memset(fixture.host[RESAMPLE_INPUT].data, 0, span);
    assert_ok(vo_fixture_place_for_checking(&fixture));
    for (visops_plan **plan = plans; *plan; plan++) {
        vo_bound_args bound;
        vo_fixture_bind(&fixture, 0, NULL, &bound);
        void *wanted = run_and_download(*plan, &fixture, &bound);
        bound.tensors[RESAMPLE_INPUT].data = frame;
        void *found = run_and_download(*plan, &fixture, &bound);
        assert_memory_equal(found, wanted, output_bytes(&fixture));
        free(wanted);
        free(found);
    }
    vo_fixture_destroy(&fixture);
    release_all(plans);
    munmap(frame, span);
}

static void alpha_is_ignored(void **state) {
    (void)state;
    check_kernels(&(kernel_case){
        .line = "preprocess dtype=u8 layout=nhwc format=rgba8 order=bgr n=1 h=1 w=2 size=1x2",
        VALUES(RESAMPLE_INPUT, 1, 2, 3, 0, 4, 5, 6, 99),
        VALUES(RESAMPLE_OUTPUT, 3, 2, 1, 6, 5, 4)});
}

// Black, white and mid grey; then each standard's red, and in its block a luma that overflows.
static void nv12_has_the_colours_of_its_standard(void **state) {
    (void)state;
    static const struct {
        const char *keys;
        double black, white, grey, red[3];
    } standards[] = {{"", 16, 235, 126, {81, 90, 240}},
                     {"matrix=bt709", 16, 235, 126, {63, 102, 240}},
                     {"range=full", 0, 255, 128, {76, 85, 255}},
                     {"matrix=bt709 range=full", 0, 255, 128, {54, 99, 255}}};
    for (int i = 0; i < 2 * VO_COUNT(standards); i++) {
        const double *red = standards[i / 2].red;
        check_kernels(&(kernel_case){
            .line = format("preprocess dtype=f32 std=0.00392156862745098 layout=nhwc format=nv12 "
                           "n=1 h=2 w=6 size=2x6 canvas=1x5 round=%s %s",
                           i % 2 ? "pillow" : "none", standards[i / 2].keys),
            VALUES(RESAMPLE_INPUT, standards[i / 2].black, standards[i / 2].white,
                   standards[i / 2].grey, standards[i / 2].grey, red[0]),
            VALUES(FRAME_CHROMA, 128, 128, 128, 128, red[1], red[2]),
            VALUES(RESAMPLE_OUTPUT, 0, 0, 0, 255, 255, 255, 128, 128, 128, 128, 128, 128, 255, 0,
                   0),
            .tolerance = 1.1});
    }
}

// The bytes are those that Pillow 12.3 gives.
static void an_edge_overshoots_as_in_pillow(void **state) {
    (void)state;
    check_kernels(&(kernel_case){
        .line = "preprocess dtype=u8 format=grey8 round=pillow filter=bicubic n=1 h=1 w=4 size=1x9",
        VALUES(RESAMPLE_INPUT, 0, 0, 255, 200),
        VALUES(RESAMPLE_OUTPUT, 0, 0, 0, 8, 131, 248, 251, 209, 195)});
    check_kernels(&(kernel_case){
        .line = "preprocess dtype=u8 format=grey8 round=pillow filter=lanczos n=1 h=4 w=1 size=9x1",
        VALUES(RESAMPLE_INPUT, 0, 0, 255, 200),
        VALUES(RESAMPLE_OUTPUT, 10, 0, 0, 10, 135, 248, 255, 216, 182)});
}

// Each way in which an axis may grow, stay or shrink; a tall frame; and more taps than fit a tile.
static void pillows_bytes_are_exact(void **state) {
    static const char *const formats[] = {"rgb8", "nv12", "rgba8", "grey8"};
    static const char *const sizes[] = {
        "h=40 w=70 size=93x201", "h=40 w=70 size=40x33",   "h=40 w=70 size=17x70",
        "h=40 w=70 size=40x70",  "h=270 w=480 size=56x99", "h=404 w=4 size=50x7",
        "h=404 w=4 size=500x3",  "h=6 w=9000 size=4x3",    "h=3000 w=40 size=2x19"};
    for (int i = 0; i < 2 * VO_COUNT(sizes); i++)
        check_random_line(format("preprocess dtype=u8 round=pillow filter=%s format=%s n=2 %s",
                                 (const char *)*state, formats[i % 2 ? 1 + i / 2 % 3 : 0],
                                 sizes[i / 2]));
}

static void patches_hold_their_features_in_order(void **state) {
    (void)state;
    check_kernels(&(kernel_case){
        .line = "preprocess dtype=u8 n=1 h=2 w=2 size=2 patch=2 repeat=2",
        VALUES(RESAMPLE_INPUT, 1, 11, 21, 2, 12, 22, 3, 13, 23, 4, 14, 24),
        VALUES(RESAMPLE_OUTPUT, 1, 2, 3, 4, 1, 2, 3, 4, 11, 12, 13, 14, 11, 12, 13, 14, 21)});
    check_kernels(&(kernel_case){
        .line = "preprocess dtype=u8 format=grey8 n=1 h=2 w=4 size=2x4 patch=2 patch_order=hwc",
        VALUES(RESAMPLE_INPUT, 1, 2, 3, 4, 5, 6, 7, 8),
        VALUES(RESAMPLE_OUTPUT, 1, 1, 1, 2, 2, 2, 5, 5, 5, 6, 6, 6, 3, 3, 3, 4)});
    check_kernels(&(kernel_case){
        .line = "preprocess dtype=u8 format=grey8 n=1 h=2 w=4 size=2x4 patch=1 merge=2",
        VALUES(RESAMPLE_INPUT, 1, 2, 3, 4, 5, 6, 7, 8),
        VALUES(RESAMPLE_OUTPUT, 1, 1, 1, 2, 2, 2, 5, 5, 5, 6, 6, 6, 3, 3, 3, 4)});
}

static void the_patches_of_models(void **state) {
    (void)state;
    static const char *const keys[] = {"size=112x196 patch=14 merge=2 repeat=2",
                                       "size=96x1104 patch=16 patch_order=hwc",
                                       "size=64x96 canvas=96x96 offset=9x-3 patch=32 fill=1,2,3"};
    for (int i = 0; i < 2 * VO_COUNT(keys); i++)
        check_in_float_dtypes(&(kernel_case){
            .line = format("preprocess filter=bicubic round=%s n=2 h=150 w=250 mean=0.5 std=0.5 %s",
                           i % 2 ? "pillow" : "none", keys[i / 2]),
            .sparse = true});
}

static void each_plane_has_its_own_pitch(void **state) {
    (void)state;
    static const char *const formats[] = {"nv12", "rgba8", "grey8"};
    for (int i = 0; i < 12; i++)
        check_kernels(&(kernel_case){
            .line = format("preprocess dtype=f16 format=%s round=%s n=2 h=38 w=%d size=21x90",
                           formats[i % 3], i / 3 % 2 ? "pillow" : "none", i < 6 ? 128 : 150),
            .gaps = {[RESAMPLE_INPUT] = i < 6 ? 64 : 3, [FRAME_CHROMA] = i < 6 ? 128 : 5},
            .shifts = {[FRAME_CHROMA] = i == 6 || i == 9},
            .sparse = true});
}

static void bad_keys_are_refused(void **state) {
    (void)state;
    static const char *const refusals[][2] = {
        {"std=1,0,1", "std[1] is 0"},
        {"std=1e-40", "std[0]=1e-40 take the output beyond the range of f32"},
        {"std=1e31", "std[0]=1e+31: must be at most 1e30"},
        {"fill=1e300", "fill=1e+300 is beyond the range of f32"},
        {"canvas=0x9", "canvas=0x9 has one side of 0"},
        {"mean=0,0,inf", "mean[2]=inf"},
        {"mean=0.5,0.5", "must be a number, or 3 joined by ','"},
        {"std=1,nan,1", "std=1,nan,1: must be"},
        {"canvas=8x5 offset=0x5", "size=4x6 at offset=0x5 lies wholly off canvas=8x5"},
        {"offset=-4x0", "at offset=-4x0 lies wholly off canvas=4x6"},
        {"format=nv12", "format=nv12 needs an even height and width, but has h=9 w=9"},
        {"matrix=bt709", "matrix=bt709 needs format=nv12"},
        {"format=grey8 order=bgr", "order=bgr needs format=rgb8 or rgba8"},
        {"patch=4", "patch=4 does not divide canvas=4x6"},
        {"patch=2 merge=2", "merge=2 does not divide the 2x3 patches of canvas=4x6"},
        {"repeat=2", "repeat needs a patch"},
        {"patch=2 layout=nhwc", "patches have no layout"},
        {"dtype=u8 mean=0.5", "takes no mean or std"},
        {"dtype=u8 fill=0.5", "must be an integer from 0 to 255"},
        {"order=gbr", "one of rgb, bgr"},
    };
    visops_plan *plan;
    for (int i = 0; i < VO_COUNT(refusals); i++)
        assert_invalid(visops_select(test_context,
                                     format("preprocess n=1 h=9 w=9 size=4x6 %s%s", refusals[i][0],
                                            strstr(refusals[i][0], "dtype") ? "" : " dtype=f32"),
                                     NULL, &plan),
                       refusals[i][1]);
}

// ---- Typed calls

static void preprocess_has_a_canvas_of_its_size_unless_told(void **state) {
    (void)state;
    _Alignas(16) uint8_t frame[] = {0, 51, 255, 9, /**/ 102, 51, 255};
    _Alignas(16) float y[3] = {0};
    visops_plan *plan;
    visops_preprocess_desc desc = VISOPS_PREPROCESS_DESC_INIT;
    desc.n = desc.w = desc.size[0] = desc.size[1] = 1;
    desc.h = 2;
    desc.std[2] = 0.5;
    assert_ok(visops_preprocess_select(test_context, &desc, NULL, &plan));
    assert_string_equal(visops_plan_choice(plan)->problem,
                        "preprocess dtype=f32 n=1 h=2 w=1 size=1x1 std=1,1,0.5");
    const visops_tensor input = visops_frames(frame, VISOPS_U8, 1, 2, 1, 4);
    const visops_tensor output = visops_image(y, VISOPS_F32, VISOPS_NCHW, 1, 3, 1, 1);
    assert_ok(visops_preprocess_run(
        plan, &ARGS(preprocess, PREPROCESS, .input = &input, .output = &output)));
    ASSERT_FLOATS(y, 0.2F, 0.2F, 2);
    visops_plan_release(plan);
}

// The frame has a row pitch, and the output may leave out its first axis or keep it.
static void preprocess_takes_one_frame_without_its_first_axis(void **state) {
    (void)state;
    _Alignas(16) uint8_t frame[] = {0, 51, 255, 9, /**/ 102, 153, 204};
    visops_plan *plan;
    visops_preprocess_desc desc = VISOPS_PREPROCESS_DESC_INIT;
    desc.n = 4;
    desc.h = desc.size[0] = 2;
    desc.w = desc.size[1] = 1;
    assert_ok(visops_preprocess_select(test_context, &desc, NULL, &plan));
    visops_tensor input = visops_dense(frame, VISOPS_U8, 3, (const int64_t[]){2, 1, 3});
    input.strides[0] = 4;
    for (int rank = 3; rank <= 4; rank++) {
        _Alignas(16) float y[6] = {0};
        const visops_tensor output =
            visops_dense(y, VISOPS_F32, rank, (const int64_t[]){1, 3, 2, 1} + 4 - rank);
        assert_ok(visops_preprocess_run(
            plan, &ARGS(preprocess, PREPROCESS, .input = &input, .output = &output)));
        ASSERT_FLOATS(y, 0, 0.4F, 0.2F, 0.6F, 1, 0.8F);
    }
    visops_plan_release(plan);
}

// A program of the first release has a shorter descriptor, with one fill.
static void one_fill_serves_all_channels(void **state) {
    (void)state;
    visops_plan *plan;
    visops_preprocess_desc desc = VISOPS_PREPROCESS_DESC_INIT;
    desc.n = desc.h = desc.w = desc.size[0] = desc.size[1] = 1;
    desc.fill = 0.5;
    desc.fills[1] = 2;
    assert_invalid(visops_preprocess_select(test_context, &desc, NULL, &plan),
                   "fill and fills are both set");
    desc.struct_size = offsetof(visops_preprocess_desc, round);
    assert_ok(visops_preprocess_select(test_context, &desc, NULL, &plan));
    assert_string_equal(visops_plan_choice(plan)->problem,
                        "preprocess dtype=f32 n=1 h=1 w=1 size=1x1 fill=0.5");
    const visops_preprocess_desc *settled = (const void *)&plan->problem.desc;
    assert_memory_equal(settled->fills, ((const double[]){0.5, 0.5, 0.5}), sizeof desc.fills);
    visops_plan_release(plan);
}

// As a decoder leaves it: the chroma follows the luma in one buffer, at the same pitch.
static void nv12_frames_come_in_any_even_size(void **state) {
    (void)state;
    _Alignas(16) uint8_t surface[3][3] = {{16, 235, 9}, {235, 16, 9}, {128, 128, 9}};
    _Alignas(16) float y[3] = {0};
    visops_plan *plan;
    visops_preprocess_desc least = VISOPS_PREPROCESS_DESC_INIT;
    least.format = VISOPS_FORMAT_NV12;
    least.n = least.size[0] = least.size[1] = 1;
    least.h = least.w = 2;
    visops_preprocess_desc most = least;
    most.h = most.w = 64;
    assert_ok(visops_preprocess_select_range(test_context, &least, &most, NULL, &plan));
    visops_tensor luma = visops_matrix(surface, VISOPS_U8, 2, 2);
    luma.strides[0] = 3;
    const visops_tensor chroma = visops_dense(surface[2], VISOPS_U8, 3, (const int64_t[]){1, 1, 2});
    const visops_tensor output = f32_box(y, 3, 1, 1);
    visops_preprocess_args args = ARGS(preprocess, PREPROCESS, .input = &luma, .output = &output);
    assert_invalid(visops_preprocess_run(plan, &args), "chroma is missing");
    args.chroma = &chroma;
    assert_ok(visops_preprocess_run(plan, &args));
    ASSERT_FLOATS(y, 0.5F, 0.5F, 0.5F);
    luma.shape[1] = 3;
    assert_invalid(visops_preprocess_run(plan, &args), "needs an even height and width");
    visops_plan_release(plan);
}

// ---- Record

// The line has its options already.
static void draw_preprocess(vo_random *random, vo_text *line) {
    const int grain = strstr(line->data, "format=nv12") ? 2 : 1;
    put(line, "n", draw_size(random, 2));
    put(line, "h", (int)vo_round_up(draw_size(random, 90), grain));
    put(line, "w", (int)vo_round_up(draw_width(random, 900), grain));
    int block = 1;
    if (strstr(line->data, "layout=nchw") && draw(random, 0, 1)) {
        static const int sides[] = {1, 2, 3, 7, 14, 16, 16, 32};
        block = put(line, "patch", ONE_OF(random, sides));
        block *= put(line, "merge", draw_size(random, 3));
        put(line, "repeat", draw_size(random, 3));
    }
    const int placing = draw(random, 0, 3); // on its own canvas, padded, or anywhere
    int size[2], canvas[2], offset[2];
    for (int k = 0; k < 2; k++) {
        const int margin = k ? 300 : 30;
        size[k] = draw_size(random, k ? 700 : 70);
        offset[k] = placing ? draw_size(random, margin) - 1 : 0;
        canvas[k] = offset[k] + size[k] + (placing ? draw_size(random, margin) - 1 : 0);
        if (placing > 1) {
            canvas[k] = draw(random, 1, canvas[k]);
            offset[k] = draw(random, 1 - size[k], canvas[k] - 1);
        }
        canvas[k] = (int)vo_round_up(canvas[k], block);
    }
    put_pair(line, "size", size);
    put_pair(line, "canvas", canvas);
    put_pair(line, "offset", offset);
    if (strstr(line->data, "dtype=u8"))
        vo_append(line, " fill=114,0,255");
    else if (draw(random, 0, 3))
        vo_append(line, " fill=-0.3%s mean=0.485,0.456,0.406 std=0.229,0.224,-2",
                  draw(random, 0, 1) ? ",0,2" : "");
}

const test_record preprocess_record = {
    .specimens =
        {
            "preprocess dtype=f32 n=2 h=30 w=52 size=16x28 canvas=28x28 antialias=1 mean=0.4 "
            "std=0.2",
            "preprocess dtype=f16 layout=nhwc n=2 h=9 w=11 size=20x25 canvas=23x32 offset=2x3 "
            "order=bgr",
            "preprocess dtype=f16 format=nv12 matrix=bt709 n=2 h=54 w=96 size=22x40 canvas=40x40 "
            "offset=9x0 fill=0.447",
            "preprocess dtype=bf16 filter=bicubic round=pillow n=2 h=108 w=192 size=64x112 "
            "patch=16 patch_order=hwc mean=0.5 std=0.5",
            "preprocess dtype=u8 format=rgba8 filter=lanczos round=pillow n=2 h=40 w=52 size=33x70 "
            "canvas=28x56 offset=-2x-7 patch=14 merge=2 repeat=2",
        },
    .draw_numbers = draw_preprocess,
    .random_lines = 240,
    .mutants = {{"preprocess n=1 h=1080 w=1920 size=576x1024 antialias=1", {{"input", 2}}},
                {"preprocess format=nv12 n=1 h=1080 w=1920 size=432x768",
                 {{"input", 2}, {"chroma", 2}}},
                {"preprocess filter=bicubic round=pillow n=1 h=1080 w=1920 size=576x1056 patch=16",
                 {{"input", 2}}}},
    .typed =
        {
            TEST(preprocess_has_a_canvas_of_its_size_unless_told),
            TEST(preprocess_takes_one_frame_without_its_first_axis),
            TEST(one_fill_serves_all_channels),
            TEST(nv12_frames_come_in_any_even_size),
        },
    .corners =
        {
            TEST(frame_coordinates_stay_exact_above_2_to_the_23),
            TEST(shrinking_by_30_times),
            TEST(a_frame_is_normalised_in_rgb_on_its_canvas),
            TEST(pitches_change_no_bit),
            TEST(what_sticks_out_of_the_canvas_is_cropped),
            TEST_ON(only_the_pixels_under_the_crop_are_read,
                    STRINGS("antialias=0", "filter=lanczos round=pillow", "format=nv12")),
            TEST(alpha_is_ignored),
            TEST(nv12_has_the_colours_of_its_standard),
            TEST(an_edge_overshoots_as_in_pillow),
            TEST_ON(pillows_bytes_are_exact, STRINGS("bilinear", "bicubic", "lanczos")),
            TEST(patches_hold_their_features_in_order),
            TEST(the_patches_of_models),
            TEST(each_plane_has_its_own_pitch),
            TEST_ON(
                workspace_stays_within_the_input_plus_1_mib,
                STRINGS(
                    "preprocess dtype=f32 n=1 h=2160 w=3840 size=72x128 antialias=1",
                    "preprocess dtype=u8 round=pillow filter=lanczos n=1 h=8 w=8 size=9000x90000",
                    "preprocess dtype=u8 round=pillow format=grey8 n=1 h=1 w=900000 size=1x1")),
            TEST_ON(above_32_bit_indices,
                    STRINGS("preprocess dtype=f16 n=1 h=26800 w=26800 size=700x900")),
            TEST(bad_keys_are_refused),
        },
    .extents =
        {
            {"preprocess dtype=%s antialias=1 size=2x3 n=%d h=%d w=%d", 3, .least = 1,
             .resamples = true},
            {"preprocess dtype=%s round=pillow filter=bicubic size=2x3 n=%d h=%d w=%d", 3,
             .least = 1, .resamples = true},
            {"preprocess dtype=%s round=pillow format=nv12 h=6 w=4 n=%d size=%dx%d", 3, .least = 1,
             .resamples = true},
            {"preprocess dtype=%s h=5 w=4 n=%d size=%dx%d", 3, .least = 1, .resamples = true},
        },
    .races = {"preprocess dtype=f16 round=pillow n=2 h=90 w=70 size=70x777 patch=7",
              "preprocess dtype=u8 format=nv12 n=2 h=200 w=300 size=71x53"},
    .defaults =
        {{"preprocess dtype=f16 filter=lanczos round=pillow n=1 h=600 w=600 size=24 canvas=4096",
          "imma", ""},
         {"preprocess dtype=f16 format=nv12 n=8 h=1080 w=1920 size=432x768", "taps", ""},
         {"preprocess dtype=f16 n=1 h=1093 w=630 size=640", "taps", ""},
         {"preprocess dtype=u8 filter=lanczos round=pillow n=1 h=6000 w=8000 size=224", "imma", ""},
         {"preprocess dtype=f32 filter=bicubic round=pillow n=2 h=1080 w=1920 "
          "size=728x1316 patch=14",
          "imma", "columns:32,rows:16"}},
    .other_gpus = {{"preprocess dtype=f32 filter=bicubic round=pillow n=1 h=3000 w=4000 size=112",
                    "imma"}},
    .sm_75_defaults = {"preprocess dtype=f32 n=1 h=180 w=960 size=6x32 antialias=1"},
};
