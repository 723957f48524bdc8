// The start of a detector's box head through the typed API: RoIAlign, then a linear layer.
// workload.txt has both calls as problem lines, for the tuner.
#include "support.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { CHANNELS = 64, HEIGHT = 100, WIDTH = 168, STRIDE = 8, BINS = 7 };
enum { MAX_BOXES = 200, FEATURES = CHANNELS * BINS * BINS, OUTPUTS = 256 };

// This frame's boxes, as (image, x1, y1, x2, y2). A plan takes any count up to its maximum.
static const float boxes[][5] = {
    {0, 100, 80, 300, 400}, {0, 640, 200, 1000, 700}, {0, 16, 16, 72, 48}};
enum { BOXES = sizeof boxes / sizeof *boxes };

static void print_plan(const visops_plan *plan) {
    const visops_choice *choice = visops_plan_choice(plan);
    const visops_guarantee *guarantee = visops_plan_precision_guarantee(plan);
    printf("\n%s\n", choice->problem);
    printf("  source:    %s\n", choice->source_name);
    printf("  SKU:       %s\n", visops_plan_sku(plan)->text);
    printf("  guarantee: error bound %.2g, sums in %s%s%s\n", guarantee->error_bound,
           visops_dtype_name(guarantee->accumulator),
           guarantee->deterministic ? ", deterministic" : "",
           guarantee->bit_stable_on_same_hardware ? ", bit-stable on the same hardware" : "");
    if (choice->source == VISOPS_SOURCE_TUNED)
        printf("  gain:      %.2fx over the default (%.1f us against %.1f us)\n",
               choice->default_time_us / choice->time_us, choice->time_us, choice->default_time_us);
}

// The SKU and the gain are those of the most boxes. Fewer have a kernel of their own.
static void print_kernel(const visops_plan *plan, int operand, const visops_tensor *tensor) {
    const visops_tensor *tensors[2] = {NULL};
    tensors[operand] = tensor;
    visops_args args = VISOPS_ARGS_INIT;
    args.tensors = tensors;
    args.tensor_count = 2;
    visops_kernel_info info = VISOPS_KERNEL_INFO_INIT;
    require(visops_describe_kernel(plan, &args, &info));
    printf("  %d boxes:   the kernel for %s\n", BOXES, info.problem);
}

static void *upload(const visops_context *context, const void *values, size_t bytes) {
    void *memory = device_allocate(context, bytes);
    device_copy(context, memory, values, bytes);
    return memory;
}

static void pool_boxes(visops_context *context, const void *map, const void *rois, void *pooled) {
    visops_roi_align_desc desc = VISOPS_ROI_ALIGN_DESC_INIT;
    desc.n = 1;
    desc.c = CHANNELS;
    desc.h = HEIGHT;
    desc.w = WIDTH;
    desc.rois = MAX_BOXES;
    desc.pooled[0] = desc.pooled[1] = BINS;
    desc.scale = 1.0 / STRIDE;
    desc.sampling = 2;
    desc.aligned = 1;
    visops_plan *plan;
    require(visops_roi_align_select(context, &desc, NULL, &plan));
    print_plan(plan);

    const visops_tensor input =
        visops_image(map, VISOPS_F32, VISOPS_NCHW, 1, CHANNELS, HEIGHT, WIDTH);
    const visops_tensor corners = visops_matrix(rois, VISOPS_F32, BOXES, 5);
    const visops_tensor output =
        visops_image(pooled, VISOPS_F32, VISOPS_NCHW, BOXES, CHANNELS, BINS, BINS);
    print_kernel(plan, 1, &corners);
    visops_roi_align_args args = VISOPS_ROI_ALIGN_ARGS_INIT;
    args.input = &input;
    args.rois = &corners;
    args.output = &output;
    args.workspace_size = visops_plan_workspace_size(plan);
    args.workspace = device_allocate(context, args.workspace_size);
    require(visops_roi_align_run(plan, &args));

    device_free(context, args.workspace);
    visops_plan_release(plan);
}

static void project(visops_context *context, const void *pooled, const void *weights,
                    void *projected) {
    visops_linear_desc desc = VISOPS_LINEAR_DESC_INIT;
    desc.rows = MAX_BOXES;
    desc.in = FEATURES;
    desc.out = OUTPUTS;
    visops_plan *plan;
    require(visops_linear_select(context, &desc, NULL, &plan));
    print_plan(plan);

    // Once, when the model is loaded.
    const visops_tensor weight = visops_matrix(weights, VISOPS_F32, OUTPUTS, FEATURES);
    const uint64_t packed_size = visops_plan_packed_size(plan);
    void *packed_memory = device_allocate(context, packed_size);
    visops_packed packed = VISOPS_PACKED_INIT;
    visops_linear_args to_pack = VISOPS_LINEAR_ARGS_INIT;
    to_pack.weight = &weight;
    require(visops_linear_pack(plan, &to_pack, packed_memory, packed_size, &packed));

    const visops_tensor input = visops_matrix(pooled, VISOPS_F32, BOXES, FEATURES);
    const visops_tensor output = visops_matrix(projected, VISOPS_F32, BOXES, OUTPUTS);
    print_kernel(plan, 0, &input);
    visops_linear_args args = VISOPS_LINEAR_ARGS_INIT;
    args.input = &input;
    args.packed = &packed;
    args.output = &output;
    args.workspace_size = visops_plan_workspace_size(plan);
    args.workspace = device_allocate(context, args.workspace_size);
    require(visops_linear_run(plan, &args));

    device_free(context, args.workspace);
    device_free(context, packed_memory);
    visops_plan_release(plan);
}

// Each cell of the map holds the x of its centre, so a box's features average to the x of the box's
// centre. Output i is i + 1 times that average.
static float host_map[CHANNELS * HEIGHT * WIDTH], host_weights[OUTPUTS][FEATURES];
static float results[BOXES][OUTPUTS];

static void make_inputs(void) {
    for (int cell = 0; cell < CHANNELS * HEIGHT * WIDTH; cell++)
        host_map[cell] = ((float)(cell % WIDTH) + 0.5F) * STRIDE;
    for (int i = 0; i < OUTPUTS; i++)
        for (int feature = 0; feature < FEATURES; feature++)
            host_weights[i][feature] = (float)(i + 1) / FEATURES;
}

static void check_results(void) {
    for (int box = 0; box < BOXES; box++) {
        for (int i = 0; i < OUTPUTS; i++) {
            const double expected = (i + 1.0) * (boxes[box][1] + boxes[box][3]) / 2;
            if (!(fabs(results[box][i] - expected) <= 1e-3 * expected))
                fail("output %d of box %d is %g, not %g", i, box, results[box][i], expected);
        }
    }
    printf("\nAll %d results are right.\n", BOXES * OUTPUTS);
}

int main(int count, char **words) {
    if (count < 2 || count > 3 || words[1][0] == '-')
        fail("usage: visops-example DATABASE [cpu|cuda[:N]]");
    visops_context_options options = VISOPS_CONTEXT_OPTIONS_INIT;
    options.databases = (const char *[]){words[1]};
    options.database_count = 1;
    options.device = count > 2 ? words[2] : NULL;
    visops_context *context;
    require(visops_context_create(&options, &context));
    printf("%s\n", visops_context_device(context)->identity);

    make_inputs();
    void *map = upload(context, host_map, sizeof host_map);
    void *weights = upload(context, host_weights, sizeof host_weights);
    void *rois = upload(context, boxes, sizeof boxes);
    void *pooled = device_allocate(context, sizeof(float[BOXES][FEATURES]));
    void *projected = device_allocate(context, sizeof results);

    pool_boxes(context, map, rois, pooled);
    project(context, pooled, weights, projected);
    device_copy(context, results, projected, sizeof results);
    check_results();

    device_free(context, projected);
    device_free(context, pooled);
    device_free(context, rois);
    device_free(context, weights);
    device_free(context, map);
    visops_context_release(context);
    return EXIT_SUCCESS;
}
