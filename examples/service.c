// A stand-in for a service whose shapes depend on its requests. It names no file: VISOPS_RECORD
// learns its shapes, and VISOPS_DB tunes it. With --strict, an untuned shape is an error.
#include "support.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { CHANNELS = 8 };

typedef struct service {
    visops_context *context;
    visops_preference preference;
} service;

static void *workspace_for(const service *s, const visops_plan *plan) {
    const visops_choice *choice = visops_plan_choice(plan);
    printf("%-8s %s: %s\n", choice->source_name, choice->problem, choice->reason);
    return device_allocate(s->context, visops_plan_workspace_size(plan));
}

static void upscale(const service *s, const visops_tensor *small, const visops_tensor *large) {
    visops_resize_nearest2x_desc desc = VISOPS_RESIZE_NEAREST2X_DESC_INIT;
    desc.n = 1;
    desc.c = CHANNELS;
    desc.h = small->shape[2];
    desc.w = small->shape[3];
    visops_plan *plan;
    require(visops_resize_nearest2x_select(s->context, &desc, &s->preference, &plan));
    visops_resize_nearest2x_args args = VISOPS_RESIZE_NEAREST2X_ARGS_INIT;
    args.input = small;
    args.output = large;
    args.workspace = workspace_for(s, plan);
    args.workspace_size = visops_plan_workspace_size(plan);
    require(visops_resize_nearest2x_run(plan, &args));
    device_free(s->context, args.workspace);
    visops_plan_release(plan);
}

static void normalise(const service *s, const visops_tensor *image) {
    visops_group_norm_desc desc = VISOPS_GROUP_NORM_DESC_INIT;
    desc.n = 1;
    desc.c = CHANNELS;
    desc.groups = CHANNELS / 2;
    desc.h = image->shape[2];
    desc.w = image->shape[3];
    visops_plan *plan;
    require(visops_group_norm_select(s->context, &desc, &s->preference, &plan));
    visops_group_norm_args args = VISOPS_GROUP_NORM_ARGS_INIT;
    args.input = args.output = image;
    args.workspace = workspace_for(s, plan);
    args.workspace_size = visops_plan_workspace_size(plan);
    require(visops_group_norm_run(plan, &args));
    device_free(s->context, args.workspace);
    visops_plan_release(plan);
}

// Each channel holds its own number, so each group of two comes out as -1 and 1.
static void serve(const service *s, int h, int w) {
    const size_t pixels = (size_t)h * (size_t)w, bytes = CHANNELS * pixels * sizeof(float);
    float *host = host_allocate(4 * bytes);
    for (size_t channel = 0; channel < CHANNELS; channel++)
        for (size_t i = 0; i < pixels; i++)
            host[channel * pixels + i] = (float)channel;
    const visops_tensor small = visops_image(device_allocate(s->context, bytes), VISOPS_F32,
                                             VISOPS_NCHW, 1, CHANNELS, h, w);
    const visops_tensor large = visops_image(device_allocate(s->context, 4 * bytes), VISOPS_F32,
                                             VISOPS_NCHW, 1, CHANNELS, 2L * h, 2L * w);
    device_copy(s->context, small.data, host, bytes);
    upscale(s, &small, &large);
    normalise(s, &large);
    device_copy(s->context, host, large.data, 4 * bytes);
    for (size_t i = 0; i < 4 * pixels * CHANNELS; i++)
        if (!(fabsf(host[i] - (i / (4 * pixels) % 2 ? 1.0F : -1.0F)) < 1e-3F))
            fail("element %zu of the %dx%d request is %g", i, h, w, host[i]);
    device_free(s->context, large.data);
    device_free(s->context, small.data);
    free(host);
}

int main(int count, char **words) {
    service s = {.preference = VISOPS_PREFERENCE_INIT};
    s.preference.strict = count == 2 && !strcmp(words[1], "--strict");
    if (count > 1 + s.preference.strict)
        fail("usage: visops-service [--strict]");
    visops_context_options options = VISOPS_CONTEXT_OPTIONS_INIT;
    options.skip_bad_databases = !s.preference.strict;
    require(visops_context_create(&options, &s.context));

    static const int requests[][2] = {{24, 32}, {45, 80}, {24, 32}, {32, 32}};
    for (size_t i = 0; i < sizeof requests / sizeof *requests; i++)
        serve(&s, requests[i][0], requests[i][1]);
    puts("All results are right.");
    visops_context_release(s.context);
    return EXIT_SUCCESS;
}
