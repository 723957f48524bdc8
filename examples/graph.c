// Segment Anything's mask upscaling as an engine runs it: weights found by name, all device memory
// from one arena, and the call captured once in a CUDA graph. A plan on the CPU checks each replay.
#include "support.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { PROMPTS = 4, CHANNELS = 256, SIDE = 64, MASKS = 4, REPLAYS = 3 };
enum { HIDDEN = CHANNELS / 4, FEATURES = CHANNELS / 8 };
enum { WEIGHTS = 6, INPUT = WEIGHTS, HYPER, LOGITS, TENSORS };
enum { EXIT_NO_GPU = 77 };

static const char *const weight_names[WEIGHTS] = {
    "mask_decoder.output_upscaling.0.weight", "mask_decoder.output_upscaling.0.bias",
    "mask_decoder.output_upscaling.1.weight", "mask_decoder.output_upscaling.1.bias",
    "mask_decoder.output_upscaling.3.weight", "mask_decoder.output_upscaling.3.bias"};

typedef struct upscaler {
    visops_context *context;
    visops_plan *plan;
    void *arena;
    visops_tensor tensors[TENSORS];
    void *packed_memory;
    visops_packed packed;
    visops_mask_upscale_args args;
} upscaler;

static size_t count_elements(const visops_tensor *tensor) {
    return (size_t)(tensor->shape[0] * tensor->strides[0]);
}

static void describe_tensors(visops_tensor *tensors) {
    const visops_dtype f32 = VISOPS_F32;
    tensors[0] = visops_dense(NULL, f32, 4, (int64_t[]){CHANNELS, HIDDEN, 2, 2});
    tensors[1] = tensors[2] = tensors[3] = visops_vector(NULL, f32, HIDDEN);
    tensors[4] = visops_dense(NULL, f32, 4, (int64_t[]){HIDDEN, FEATURES, 2, 2});
    tensors[5] = visops_vector(NULL, f32, FEATURES);
    tensors[INPUT] = visops_image(NULL, f32, VISOPS_NHWC, PROMPTS, CHANNELS, SIDE, SIDE);
    tensors[HYPER] = visops_dense(NULL, f32, 3, (int64_t[]){PROMPTS, MASKS, FEATURES});
    tensors[LOGITS] = visops_image(NULL, f32, VISOPS_NCHW, PROMPTS, MASKS, 4L * SIDE, 4L * SIDE);
}

static void *take(char *arena, size_t *used, size_t bytes) {
    enum { ALIGNMENT = 256 }; // as cudaMalloc's; the tensors need 16, and the rest none
    const size_t start = *used;
    *used += (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    return arena ? arena + start : NULL;
}

// Returns the arena's size, which is all that it does until there is one.
static size_t divide_arena(upscaler *u) {
    size_t used = 0;
    for (visops_tensor *tensor = u->tensors; tensor < u->tensors + TENSORS; tensor++)
        tensor->data = take(u->arena, &used, count_elements(tensor) * sizeof(float));
    u->packed_memory = take(u->arena, &used, visops_plan_packed_size(u->plan));
    u->args.workspace_size = visops_plan_workspace_size(u->plan);
    u->args.workspace = take(u->arena, &used, u->args.workspace_size);
    return used;
}

// Seeded values stand in for a model's file and for the decoder's transformer.
static void fill(const upscaler *u, int index, uint32_t seed) {
    const size_t count = count_elements(&u->tensors[index]);
    float *values = host_allocate(count * sizeof *values);
    for (size_t i = 0; i < count; i++) {
        seed = seed * 1664525U + 1013904223U;
        values[i] = (float)seed * 0x1p-32F - 0.5F;
    }
    device_copy(u->context, u->tensors[index].data, values, count * sizeof *values);
    free(values);
}

static void load_weights(upscaler *u) {
    for (int i = 0; i < WEIGHTS; i++)
        fill(u, i, (uint32_t)i);
    visops_checkpoint checkpoint = VISOPS_CHECKPOINT_INIT;
    checkpoint.names = weight_names;
    checkpoint.tensors = u->tensors;
    checkpoint.count = WEIGHTS;
    visops_mask_upscale_args weights = VISOPS_MASK_UPSCALE_ARGS_INIT;
    require(visops_mask_upscale_bind(u->plan, &checkpoint, "mask_decoder", &weights));
    require(visops_mask_upscale_pack(u->plan, &weights, u->packed_memory,
                                     visops_plan_packed_size(u->plan), &u->packed));
}

static void create(upscaler *u, visops_context *context) {
    *u = (upscaler){
        .context = context, .packed = VISOPS_PACKED_INIT, .args = VISOPS_MASK_UPSCALE_ARGS_INIT};
    visops_mask_upscale_desc desc = VISOPS_MASK_UPSCALE_DESC_INIT;
    desc.layout = VISOPS_NHWC;
    desc.n = PROMPTS;
    desc.c = CHANNELS;
    desc.h = desc.w = SIDE;
    desc.masks = MASKS;
    require(visops_mask_upscale_select(context, &desc, NULL, &u->plan));

    describe_tensors(u->tensors);
    u->arena = device_allocate(context, divide_arena(u));
    divide_arena(u);
    load_weights(u);
    u->args.packed = &u->packed;
    u->args.input = &u->tensors[INPUT];
    u->args.hyper = &u->tensors[HYPER];
    u->args.output = &u->tensors[LOGITS];
}

static void destroy(upscaler *u) {
    device_free(u->context, u->arena);
    visops_plan_release(u->plan);
    visops_context_release(u->context);
}

// A run neither allocates nor waits, so even the first one can be captured.
static cudaGraphExec_t capture(upscaler *u, cudaStream_t stream) {
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    u->args.stream = stream;
    require_cuda(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    require(visops_mask_upscale_run(u->plan, &u->args));
    require_cuda(cudaStreamEndCapture(stream, &graph));
    require_cuda(cudaGraphInstantiate(&executable, graph, 0));
    require_cuda(cudaGraphDestroy(graph));
    return executable;
}

static void compare_logits(const upscaler *gpu, const upscaler *cpu) {
    const size_t count = count_elements(&gpu->tensors[LOGITS]);
    const float *expected = cpu->tensors[LOGITS].data;
    float *logits = host_allocate(count * sizeof *logits);
    device_copy(gpu->context, logits, gpu->tensors[LOGITS].data, count * sizeof *logits);
    for (size_t i = 0; i < count; i++)
        if (!(fabsf(logits[i] - expected[i]) <= 1e-5F))
            fail("logit %zu is %g on the GPU and %g on the CPU", i, logits[i], expected[i]);
    printf("All %zu logits agree with the CPU's.\n", count);
    free(logits);
}

// NULL is CUDA if there is a GPU, else the CPU.
static visops_context *open_device(const char *device) {
    visops_context_options options = VISOPS_CONTEXT_OPTIONS_INIT;
    options.device = device;
    visops_context *context;
    require(visops_context_create(&options, &context));
    return context;
}

int main(void) {
    visops_context *context = open_device(NULL);
    if (visops_context_device(context)->kind != VISOPS_DEVICE_CUDA) {
        fputs("visops-graph needs a GPU\n", stderr);
        visops_context_release(context);
        return EXIT_NO_GPU;
    }
    upscaler gpu, cpu;
    create(&gpu, context);
    create(&cpu, open_device("cpu"));
    printf("%s\nArena: %zu bytes\n", visops_plan_sku(gpu.plan)->text, divide_arena(&gpu));

    // This stream waits for the default one, on which the packing and the copies run.
    cudaStream_t stream;
    require_cuda(cudaStreamCreate(&stream));
    cudaGraphExec_t graph = capture(&gpu, stream);
    for (uint32_t replay = 0; replay < REPLAYS; replay++) {
        for (int i = INPUT; i <= HYPER; i++) {
            fill(&gpu, i, replay * TENSORS + (uint32_t)i);
            fill(&cpu, i, replay * TENSORS + (uint32_t)i);
        }
        require_cuda(cudaGraphLaunch(graph, stream));
        require(visops_mask_upscale_run(cpu.plan, &cpu.args));
        compare_logits(&gpu, &cpu);
    }

    require_cuda(cudaGraphExecDestroy(graph));
    require_cuda(cudaStreamDestroy(stream));
    destroy(&cpu);
    destroy(&gpu);
    return EXIT_SUCCESS;
}
