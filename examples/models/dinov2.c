// DINOv2, with or without registers: a vision transformer with a class token and LayerScale.
#include "layers.h"
#include "picture.h"

#include <math.h>
#include <string.h>

typedef struct settings {
    int width, heads, layers, hidden, patch, side, registers;
    bool has_registers, has_qkv_bias, is_gated;
    const char *act;
    double eps;
} settings;

static settings read_settings(config c) {
    settings s = {.width = config_count(c, "hidden_size", 768),
                  .layers = config_count(c, "num_hidden_layers", 12),
                  .has_registers =
                      !strcmp(config_text(c, "model_type", ""), "dinov2_with_registers"),
                  .has_qkv_bias = config_flag(c, "qkv_bias", true),
                  .is_gated = config_flag(c, "use_swiglu_ffn", false),
                  .eps = config_real(c, "layer_norm_eps", 1e-6)};
    s.heads = config_divisor(c, "num_attention_heads", 12, s.width);
    s.patch = config_side(c, "patch_size", s.has_registers ? 16 : 14);
    s.side = config_count(c, "image_size", 224) / s.patch;
    if (s.has_registers && config_real(c, "num_register_tokens", 4) > 0)
        s.registers = config_count(c, "num_register_tokens", 4);
    s.hidden = (int)fmin(s.width * config_real(c, "mlp_ratio", 4), MOST_COUNT);
    s.hidden = s.is_gated ? (s.hidden * 2 / 3 + 7) / 8 * 8 : s.hidden;
    s.act = s.is_gated ? NULL : activation(c, "hidden_act", "gelu");
    return s;
}

// The same tokens in every image of the batch.
static void prepend(const tower *t, visops_value tokens, int count, int width, visops_value to) {
    visops_program *p = t->program;
    visops_step(p, "copy %s output=%s", visops_expand(p, tokens, "batch, %d, %d", count, width),
                to);
}

static visops_value embed(tower *t, const settings *s) {
    visops_program *p = t->program;
    scope(t, "embeddings");
    visops_value patches = patches_of_images(t, s->patch);
    visops_size(p, "tokens = 1 + %d + rows * columns", s->registers);
    visops_value x = visops_buffer(p, t->dtype, "batch, tokens, %d", s->width);

    visops_value table = visops_stored(p, "position_embeddings", VISOPS_F32, "1, 1 + %d * %d, %d",
                                       s->side, s->side, s->width);
    visops_value positions =
        resized_positions(t, visops_slice(p, table, ":, 1:"), s->side, s->width, s->has_registers);
    patches = visops_step(
        p, "linear %s weights=patch_embeddings.projection out=%d bias=1 addend=%s add=after",
        patches, s->width, positions);
    visops_step(p, "copy %s output=%s", patches, visops_slice(p, x, ":, 1 + %d:", s->registers));

    visops_value class = visops_stored(p, "cls_token", VISOPS_F32, "1, 1, %d", s->width);
    class = visops_precompute(p, "combine %s %s", class, visops_slice(p, table, ":, :1"));
    prepend(t, class, 1, s->width, visops_slice(p, x, ":, :1"));
    if (s->registers)
        prepend(t,
                visops_stored(p, "register_tokens", t->dtype, "1, %d, %d", s->registers, s->width),
                s->registers, s->width, visops_slice(p, x, ":, 1:1 + %d", s->registers));
    return x;
}

// x + gain · module(y)
static visops_value add_branch(const tower *t, const settings *s, visops_value x, visops_value y,
                               const char *module, const char *gain) {
    return visops_step(t->program,
                       "linear %s weights=%s out=%d bias=1 gain=%s.lambda1 addend=%s add=after", y,
                       module, s->width, gain, x);
}

static visops_value mlp(const tower *t, const settings *s, visops_value x) {
    if (s->is_gated) {
        visops_value y = layer_norm(t, x, "norm2", s->eps);
        y = visops_step(t->program,
                        "linear %s weights=mlp.weights_in out=%d bias=1 act=silu gate=1", y,
                        s->hidden);
        return add_branch(t, s, x, y, "mlp.weights_out", "layer_scale2");
    }
    const normed_linear up = {"norm2", "mlp.fc1", s->width, s->hidden, true, s->eps};
    return add_branch(t, s, x, apply_normed(t, up, x, text("act=%s", s->act)), "mlp.fc2",
                      "layer_scale2");
}

static visops_value block(const tower *t, const settings *s, visops_value x) {
    const normed_linear qkv = {"norm1",         "attention.attention.{query,key,value}",
                               s->width,        3 * s->width,
                               s->has_qkv_bias, s->eps};
    visops_value y = self_attention(t, apply_normed(t, qkv, x, ""), s->heads);
    return mlp(t, s, add_branch(t, s, x, y, "attention.output.dense", "layer_scale1"));
}

static void describe(tower *t) {
    const settings s = read_settings(t->config);
    stage(t, "embedding");
    visops_value x = embed(t, &s);

    stage(t, "blocks");
    for (int i = 0; i < s.layers; i++) {
        scope(t, "encoder.layer.%d", i);
        x = block(t, &s, x);
    }

    stage(t, "head");
    scope(t, "%s", "");
    x = layer_norm(t, x, "layernorm", s.eps);
    result(t, "last_hidden_state", x);
    result(t, "pooler_output", visops_slice(t->program, x, ":, 0"));
}

static void process(const tower *t, request *r) {
    static const processor_defaults imagenet = {
        256, 224, true, {0.485, 0.456, 0.406}, {0.229, 0.224, 0.225}};
    resize_and_crop(t, &imagenet, r);
}

const model dinov2 = {.types = {"dinov2", "dinov2_with_registers"},
                      .landmark = "embeddings.patch_embeddings.",
                      .process = process,
                      .describe = describe};
