// A program outside visops: it runs a linear layer on the CPU, and prints the version.
#include <visops/visops.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void must(visops_status status) {
    if (status == VISOPS_OK)
        return;
    fprintf(stderr, "%s\n", visops_last_error());
    exit(EXIT_FAILURE);
}

static visops_plan *select_on(const char *device) {
    visops_context_options options = VISOPS_CONTEXT_OPTIONS_INIT;
    options.device = device;
    visops_context *context;
    must(visops_context_create(&options, &context));

    visops_linear_desc desc = VISOPS_LINEAR_DESC_INIT;
    desc.align = 1;
    desc.rows = 1;
    desc.in = desc.out = 2;
    visops_plan *plan;
    must(visops_linear_select(context, &desc, NULL, &plan));
    visops_context_release(context);
    return plan;
}

int main(void) {
    // The default device tries CUDA, which must do no harm without a driver.
    visops_plan_release(select_on(NULL));

    visops_plan *plan = select_on("cpu");
    const float x[] = {1, 2}, w[] = {3, 4, 5, 6};
    float y[2] = {0};
    const visops_tensor input = visops_matrix(x, VISOPS_F32, 1, 2),
                        weight = visops_matrix(w, VISOPS_F32, 2, 2),
                        output = visops_matrix(y, VISOPS_F32, 1, 2);
    visops_linear_args args = VISOPS_LINEAR_ARGS_INIT;
    args.input = &input;
    args.weight = &weight;
    args.output = &output;
    args.workspace_size = visops_plan_workspace_size(plan);
    args.workspace = malloc(args.workspace_size);
    must(visops_linear_run(plan, &args));
    free(args.workspace);
    visops_plan_release(plan);

    puts(visops_version());
    return y[0] != 11 || y[1] != 17 || strcmp(visops_version(), VISOPS_VERSION) != 0;
}
