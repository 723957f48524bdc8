// SigLIP's vision transformer, whose head pools the tokens by attention from a learned probe.
#include "layers.h"
#include "picture.h"

typedef struct settings {
    int width, heads, layers, hidden, patch, side;
    const char *act;
    double eps;
} settings;

static settings read_settings(config c) {
    settings s = {.width = config_count(c, "hidden_size", 768),
                  .layers = config_count(c, "num_hidden_layers", 12),
                  .hidden = config_count(c, "intermediate_size", 3072),
                  .patch = config_side(c, "patch_size", 16),
                  .act = activation(c, "hidden_act", "gelu_pytorch_tanh"),
                  .eps = config_real(c, "layer_norm_eps", 1e-6)};
    s.heads = config_divisor(c, "num_attention_heads", 12, s.width);
    s.side = config_count(c, "image_size", 224) / s.patch;
    return s;
}

static visops_value embed(tower *t, const settings *s) {
    visops_program *p = t->program;
    scope(t, "embeddings");
    visops_value patches = patches_of_images(t, s->patch);
    visops_size(p, "tokens = rows * columns");
    visops_value table = visops_stored(p, "position_embedding.weight", VISOPS_F32, "%d * %d, %d",
                                       s->side, s->side, s->width);
    visops_value positions = resized_positions(t, table, s->side, s->width, false);
    return visops_step(p, "linear %s weights=patch_embedding out=%d bias=1 addend=%s add=after",
                       patches, s->width, positions);
}

// x + mlp(norm(x)), where x has these leading axes.
static visops_value add_mlp(const tower *t, const settings *s, visops_value x, const char *norm,
                            const char *rows) {
    const normed_linear up = {norm, "mlp.fc1", s->width, s->hidden, true, s->eps};
    visops_value y =
        apply_normed(t, up, x, text("act=%s output=%s", s->act, aligned_rows(t, rows, s->hidden)));
    return visops_step(t->program, "linear %s weights=mlp.fc2 out=%d bias=1 addend=%s add=after", y,
                       s->width, x);
}

static visops_value block(const tower *t, const settings *s, visops_value x) {
    visops_program *p = t->program;
    const normed_linear qkv = {
        "layer_norm1", "self_attn.{q,k,v}_proj", s->width, 3 * s->width, true, s->eps};
    visops_value y = self_attention(t, apply_normed(t, qkv, x, ""), s->heads);
    x = visops_step(p, "linear %s weights=self_attn.out_proj out=%d bias=1 addend=%s add=after", y,
                    s->width, x);
    return add_mlp(t, s, x, "layer_norm2", "batch, tokens");
}

// By the projections from `first` to `end`, of the three that torch.nn.MultiheadAttention stores as
// one.
static visops_value project(const tower *t, const settings *s, visops_value x, int first, int end) {
    visops_program *p = t->program;
    const char *rows = text("%d:%d", first * s->width, end * s->width);
    visops_value weight =
        visops_stored(p, "attention.in_proj_weight", t->dtype, "3 * %d, %d", s->width, s->width);
    visops_value bias = visops_stored(p, "attention.in_proj_bias", t->dtype, "3 * %d", s->width);
    return visops_step(p, "linear %s weight=%s bias=%s", x, visops_slice(p, weight, "%s", rows),
                       visops_slice(p, bias, "%s", rows));
}

static visops_value pool(tower *t, const settings *s, visops_value x) {
    visops_program *p = t->program;
    scope(t, "head");
    visops_value q = project(t, s, visops_stored(p, "probe", t->dtype, "1, 1, %d", s->width), 0, 1);
    q = visops_reshape(p, q, "1, 1, %d, -1", s->heads);
    visops_value kv =
        visops_reshape(p, project(t, s, x, 1, 3), "batch, tokens, 2, %d, -1", s->heads);
    visops_value z = visops_step(p, "attention %s %s %s", q, visops_slice(p, kv, ":, :, 0"),
                                 visops_slice(p, kv, ":, :, 1"));
    z = visops_step(p, "linear %s weights=attention.out_proj out=%d bias=1",
                    visops_reshape(p, z, "batch, -1"), s->width);
    return add_mlp(t, s, z, "layernorm", "batch");
}

static void describe(tower *t) {
    const settings s = read_settings(t->config);
    stage(t, "embedding");
    visops_value x = embed(t, &s);

    stage(t, "blocks");
    for (int i = 0; i < s.layers; i++) {
        scope(t, "encoder.layers.%d", i);
        x = block(t, &s, x);
    }

    stage(t, "head");
    scope(t, "%s", "");
    x = layer_norm(t, x, "post_layernorm", s.eps);
    result(t, "last_hidden_state", x);
    if (config_flag(t->config, "vision_use_head", true))
        result(t, "pooler_output", pool(t, &s, x));
}

static void process(const tower *t, request *r) {
    const processor_defaults square = {
        0, config_count(t->config, "image_size", 224), true, {0.5, 0.5, 0.5}, {0.5, 0.5, 0.5}};
    resize_and_crop(t, &square, r);
}

const model siglip = {.types = {"siglip_vision_model", "siglip"},
                      .landmark = "embeddings.patch_embedding.",
                      .process = process,
                      .describe = describe};
