// Recurrent layers, one after another. The shared GEMM projects the inputs of all steps and both
// directions into f32, and walk.c then takes the steps, so every layer can write to `output`.
// The FMA units limit it, or at a batch of 1 or 2, the cache that holds the recurrent weights.
#include "kernels/cpu/arena.h"
#include "kernels/cpu/gemm.h"
#include "kernels/ops/recurrent/cpu/recurrent.h"

enum { MEETING_CYCLES }; // a knob: the cost of a barrier
enum { GEMM_KC = 768, GEMM_L2_PERCENT = 50, GEMM_LEAST_MC = 64 };
enum { FEW_STEPS = 16 };

typedef struct state {
    vo_gemm_blocks blocks[2]; // of the first layer's projection, and of the others'
} state;

static const state *state_of(const vo_kernel *kernel) {
    return (const state *)kernel->state;
}

static vo_gemm projection_of(const recurrent_shape *s, int64_t layer) {
    return (vo_gemm){.dtype = s->dtype,
                     .weight_dtype = s->weight_dtype,
                     .bias_dtype = s->weight_dtype,
                     .m = s->batch * s->seq,
                     .n = recurrent_rows(s),
                     .k = recurrent_width(s, layer),
                     .input_pitch = recurrent_width(s, layer),
                     .output_pitch = recurrent_rows(s),
                     .output_is_f32 = true};
}

static vo_gemm_blocks block(const vo_gemm *gemm, const vo_device *device) {
    return vo_gemm_block(gemm, device, GEMM_KC, GEMM_L2_PERCENT);
}

// Of a layer.
static int64_t panels_bytes(const recurrent_shape *s, visops_dtype dtype) {
    return s->directions * recurrent_panels(s) * recurrent_panel_bytes(s, dtype);
}

// All in the weights' own type.
typedef struct packed_layer {
    void *w_ih; // the GEMM's panels
    char *panels;
    char *b_ih; // as it is
} packed_layer;

static packed_layer carve_packed(vo_arena *arena, const recurrent_shape *s, int64_t layer) {
    const vo_gemm gemm = projection_of(s, layer);
    packed_layer packed;
    packed.w_ih = vo_carve(arena, vo_gemm_packed_bytes(&gemm));
    packed.panels = vo_carve(arena, panels_bytes(s, s->weight_dtype));
    packed.b_ih = vo_carve(arena, recurrent_rows(s) * vo_element_bytes(s->weight_dtype));
    return packed;
}

static int64_t packed_bytes(const recurrent_shape *s, int64_t layer) {
    vo_arena arena = {0};
    carve_packed(&arena, s, layer);
    return arena.used;
}

typedef struct scratch {
    void *walk, *gemm;
    float *projected;
    char *panels; // one layer's, when the weights are not packed, or are widened
} scratch;

static scratch carve(vo_arena *arena, const recurrent_shape *s, const vo_kernel *kernel) {
    const vo_gemm_blocks *blocks = state_of(kernel)->blocks;
    scratch buffers;
    buffers.walk = vo_carve(arena, vo_recurrent_walk_bytes(s, kernel->device));
    buffers.gemm = vo_carve(arena, vo_max(vo_gemm_workspace_bytes(&blocks[0], kernel->device),
                                          vo_gemm_workspace_bytes(&blocks[1], kernel->device)));
    buffers.projected = VO_CARVE(arena, float, VO_LANES + s->batch * s->seq * recurrent_rows(s));
    buffers.panels = vo_carve(arena, panels_bytes(s, VISOPS_F32));
    return buffers;
}

// NULL for an operand that is left out.
static void *element_of(const vo_call *call, int operand, int64_t index) {
    char *data = call->data[operand];
    return data ? data + index * vo_element_bytes(call->tensors[operand].dtype) : NULL;
}

static void pack_recurrent_weights(const recurrent_shape *s, const vo_kernel *kernel,
                                   const vo_call *call, int64_t layer, recurrent_weights to) {
    const int64_t row = layer * recurrent_rows(s);
    vo_recurrent_pack_panels(s, kernel->device, element_of(call, RECURRENT_W_HH, row * s->hidden),
                             element_of(call, RECURRENT_B_HH, row), to);
}

static visops_status propose(const vo_problem *problem, const vo_device *device,
                             const visops_preference *preference, vo_proposal *proposal) {
    (void)problem, (void)device, (void)preference;
    // Between cores that share an L3 cache and cores that do not.
    proposal->config = (vo_config){{[MEETING_CYCLES] = 1000}};
    return VISOPS_OK;
}

// Widening 16-bit weights at every step pays where fetching them is the limit, or where there are
// too few steps to repay a copy in f32. It takes f16 one instruction, but bf16 two, which is slower
// than the L2 cache.
static visops_dtype steps_dtype(const recurrent_shape *s, const vo_device *device) {
    const bool exceeds_l2 = recurrent_panels(s) * recurrent_panel_bytes(s, VISOPS_F32) >
                            device->identity.cache_bytes[1];
    const bool waits_for_weights =
        s->batch <= FEW_ROWS && (s->weight_dtype == VISOPS_F16 || exceeds_l2);
    return (waits_for_weights || s->seq <= FEW_STEPS) && VO_HAS_F16_CONVERSION ? s->weight_dtype
                                                                               : VISOPS_F32;
}

static visops_status prepare(vo_kernel *kernel) {
    const recurrent_shape s = vo_recurrent_shape(kernel->problem, &kernel->problem->desc);
    state *chosen = (state *)kernel->state;
    for (int operand = RECURRENT_W_IH; operand <= RECURRENT_B_HH; operand++)
        kernel->weight_dtypes[operand] = s.weight_dtype;
    for (int layer = 0; layer < 2; layer++) {
        const vo_gemm gemm = projection_of(&s, layer);
        chosen->blocks[layer] = block(&gemm, kernel->device);
    }
    vo_arena arena = {0};
    carve(&arena, &s, kernel);
    kernel->workspace_bytes = arena.used;
    kernel->guarantee.error_bound = vo_recurrent_error_bound(&s, false);
    kernel->packed_bytes = packed_bytes(&s, 0) + (s.layers - 1) * packed_bytes(&s, 1);
    vo_text layout = VO_TEXT(kernel->packed_layout);
    vo_append(&layout, "%s panels", vo_isa_names[VO_ISA]);
    return VISOPS_OK;
}

static visops_status pack(const vo_kernel *kernel, const vo_call *call, void *packed) {
    const recurrent_shape s = vo_recurrent_shape(kernel->problem, call->desc);
    const size_t bias_bytes = (size_t)(recurrent_rows(&s) * vo_element_bytes(s.weight_dtype));
    vo_arena arena = vo_arena_at(packed);
    for (int64_t layer = 0; layer < s.layers; layer++) {
        const packed_layer to = carve_packed(&arena, &s, layer);
        vo_gemm gemm = projection_of(&s, layer);
        gemm.weight = element_of(call, RECURRENT_W_IH, recurrent_w_ih_offset(&s, layer));
        vo_gemm_pack(&gemm, kernel->device, to.w_ih);
        pack_recurrent_weights(&s, kernel, call, layer,
                               (recurrent_weights){to.panels, s.weight_dtype});
        const void *b_ih = element_of(call, RECURRENT_B_IH, layer * recurrent_rows(&s));
        if (b_ih)
            memcpy(to.b_ih, b_ih, bias_bytes);
        else
            memset(to.b_ih, 0, bias_bytes);
    }
    return VISOPS_OK;
}

// A narrow layer has too few blocks of columns to share evenly, so each thread gets rows of its
// own.
static void project(const vo_kernel *kernel, const vo_gemm *gemm, int64_t layer, void *workspace) {
    vo_gemm_blocks blocks = state_of(kernel)->blocks[layer > 0];
    vo_gemm share = *gemm;
    share.m = vo_max(vo_ceil_div(gemm->m, kernel->device->threads), GEMM_LEAST_MC);
    blocks.mc = vo_min(blocks.mc, block(&share, kernel->device).mc);
    vo_gemm_run(gemm, &blocks, kernel->device, workspace);
}

static visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const recurrent_shape s = vo_recurrent_shape(kernel->problem, call->desc);
    const visops_dtype panel_dtype = steps_dtype(&s, kernel->device);
    const recurrent_split split =
        vo_recurrent_split(&s, panel_dtype, kernel->device, kernel->config.values[MEETING_CYCLES]);
    vo_arena workspace = vo_arena_at(call->workspace), packed = {(char *)call->packed, 0};
    const scratch buffers = carve(&workspace, &s, kernel);
    for (int64_t layer = 0; layer < s.layers; layer++) {
        vo_gemm gemm = projection_of(&s, layer);
        gemm.input = call->data[layer ? RECURRENT_OUTPUT : RECURRENT_INPUT];
        gemm.output = buffers.projected;
        recurrent_weights recurrent = {buffers.panels, panel_dtype};
        if (call->packed) {
            const packed_layer weights = carve_packed(&packed, &s, layer);
            gemm.packed = weights.w_ih;
            gemm.epilogue.bias = weights.b_ih;
            if (panel_dtype == s.weight_dtype)
                recurrent.panels = weights.panels;
            else
                vo_widen_vectors(s.weight_dtype, weights.panels,
                                 panels_bytes(&s, VISOPS_F32) / (int64_t)sizeof(float),
                                 (float *)recurrent.panels);
        } else {
            gemm.weight = element_of(call, RECURRENT_W_IH, recurrent_w_ih_offset(&s, layer));
            gemm.epilogue.bias = element_of(call, RECURRENT_B_IH, layer * recurrent_rows(&s));
            pack_recurrent_weights(&s, kernel, call, layer, recurrent);
        }
        project(kernel, &gemm, layer, buffers.gemm);
        const int64_t carried = layer * s.directions * s.batch * s.hidden;
        const recurrent_layer steps = {.shape = &s,
                                       .projected = buffers.projected,
                                       .weights = recurrent,
                                       .lengths = call->data[RECURRENT_LENGTHS],
                                       .h0 = element_of(call, RECURRENT_H0, carried),
                                       .output = call->data[RECURRENT_OUTPUT],
                                       .hn = element_of(call, RECURRENT_HN, carried)};
        vo_recurrent_walk(&steps, split, kernel->device, buffers.walk);
    }
    return VISOPS_OK;
}

const vo_variant VO_SIMD_NAME(vo_recurrent_panels) = {
    .name = "panels",
    .revision = 1,
    .backend = VISOPS_BACKEND_CPU,
    .isa = VO_ISA,
    .knobs = {{"meeting_cycles", 3, .values = {250, 1000, 4000}}},
    .propose = propose,
    .prepare = prepare,
    .pack = pack,
    .run = run,
};
