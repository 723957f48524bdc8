// Photographs of any size become a model's input, by one tuned plan and from one workspace.
#include "support.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { PHOTOGRAPHS = 200, LEAST = 64, MOST_HEIGHT = 1080, MOST_WIDTH = 1920, SIZE = 224 };
enum { CHANNELS = 3 };

static unsigned char pixels[MOST_HEIGHT * MOST_WIDTH * CHANNELS];
static float planes[CHANNELS][SIZE][SIZE];

static visops_plan *select_plan(visops_context *context, int strict) {
    visops_preprocess_desc most = VISOPS_PREPROCESS_DESC_INIT;
    most.n = 1;
    most.h = MOST_HEIGHT;
    most.w = MOST_WIDTH;
    most.size[0] = most.size[1] = SIZE;
    most.antialias = 1;
    visops_preprocess_desc least = most;
    least.h = least.w = LEAST;
    visops_preference preference = VISOPS_PREFERENCE_INIT;
    preference.strict = strict;
    visops_plan *plan;
    require(visops_preprocess_select_range(context, &least, &most, &preference, &plan));
    return plan;
}

// A stand-in for a photograph: its quarters have four shades, and its channels differ.
static int shade(int is_lower, int is_right, int channel) {
    return 120 * is_lower + 60 * is_right + 20 * channel;
}

static void take_photograph(int height, int width) {
    unsigned char *next = pixels;
    for (int y = 0; y < height; y++)
        for (int x = 0; x < width; x++)
            for (int channel = 0; channel < CHANNELS; channel++)
                *next++ = (unsigned char)shade(2 * y >= height, 2 * x >= width, channel);
}

static void check_planes(int height, int width) {
    enum { BLENDED = 6 }; // pixels to each side of the middle
    for (int channel = 0; channel < CHANNELS; channel++)
        for (int y = 0; y < SIZE; y++)
            for (int x = 0; x < SIZE; x++)
                if (abs(y - SIZE / 2) > BLENDED && abs(x - SIZE / 2) > BLENDED &&
                    !(fabs(255.0 * planes[channel][y][x] -
                           shade(2 * y >= SIZE, 2 * x >= SIZE, channel)) < 0.01))
                    fail("pixel (%d, %d) of a photograph of %dx%d is wrong", y, x, height, width);
}

static int draw_side(unsigned *state, int most) {
    *state = *state * 1664525 + 1013904223;
    return LEAST + (int)((*state >> 8) % (unsigned)(most - LEAST + 1));
}

int main(int count, char **words) {
    if (count > 3 || (count > 1 && words[1][0] == '-'))
        fail("usage: visops-photographs [DATABASE [cpu|cuda[:N]]]");
    visops_context_options options = VISOPS_CONTEXT_OPTIONS_INIT;
    options.databases = (const char *[]){words[1]};
    options.database_count = count > 1;
    options.device = count > 2 ? words[2] : NULL;
    visops_context *context;
    require(visops_context_create(&options, &context));
    visops_plan *plan = select_plan(context, options.database_count);

    void *frame = device_allocate(context, sizeof pixels);
    void *image = device_allocate(context, sizeof planes);
    const visops_tensor output =
        visops_image(image, VISOPS_F32, VISOPS_NCHW, 1, CHANNELS, SIZE, SIZE);
    visops_preprocess_args args = VISOPS_PREPROCESS_ARGS_INIT;
    args.output = &output;
    args.workspace_size = visops_plan_workspace_size(plan);
    args.workspace = device_allocate(context, args.workspace_size);

    unsigned state = 1;
    for (int i = 0; i < PHOTOGRAPHS; i++) {
        const int height = draw_side(&state, MOST_HEIGHT), width = draw_side(&state, MOST_WIDTH);
        take_photograph(height, width);
        device_copy(context, frame, pixels, (size_t)height * (size_t)width * CHANNELS);
        const visops_tensor input =
            visops_frames(frame, VISOPS_U8, 1, height, width, (int64_t)width * CHANNELS);
        args.input = &input;
        require(visops_preprocess_run(plan, &args));
        device_copy(context, planes, image, sizeof planes);
        check_planes(height, width);
    }
    printf("%s\n  %s, with %llu bytes of workspace\nAll %d photographs are right.\n",
           visops_plan_choice(plan)->problem, visops_plan_choice(plan)->source_name,
           (unsigned long long)args.workspace_size, PHOTOGRAPHS);

    device_free(context, args.workspace);
    device_free(context, image);
    device_free(context, frame);
    visops_plan_release(plan);
    visops_context_release(context);
    return EXIT_SUCCESS;
}
