// Gemma 4's tower: norms on both sides of each branch, projections between clips, and a mean of
// each block of patches at the end. All images of a request are one sequence, without their
// padding.
#include "gemma4.h"
#include "layers.h"

#include <math.h>

settings gemma4_settings(config c) {
    const settings s = {.width = config_count(c, "hidden_size", 768),
                        .heads = config_side(c, "num_attention_heads", 12),
                        .head_width = config_side(c, "head_dim", 64),
                        .layers = config_count(c, "num_hidden_layers", 16),
                        .hidden = config_count(c, "intermediate_size", 3072),
                        .patch = config_side(c, "patch_size", 16),
                        .pool = config_side(c, "pooling_kernel_size", 3),
                        .positions = config_count(c, "position_embedding_size", 10240),
                        .clips = config_flag(c, "use_clipped_linears", false),
                        .act = activation(c, "hidden_activation", "gelu_pytorch_tanh"),
                        .eps = config_real(c, "rms_norm_eps", 1e-6)};
    if (config_count(c, "num_key_value_heads", 12) != s.heads)
        refuse_option(c, "num_key_value_heads", "but grouped heads are not implemented");
    if (config_flag(c, "attention_bias", false))
        refuse_option(c, "attention_bias", "which is not implemented");
    if (s.head_width % 4)
        refuse_option(c, "head_dim", "but must be a multiple of 4");
    return s;
}

// The residual stream is x + norm(branch) * gamma. That sum is left to the next norm.
typedef struct stream {
    visops_value x, branch, gamma;
} stream;

static void add_branch(const tower *t, const settings *s, stream *h, visops_value branch,
                       const char *norm) {
    h->branch = branch;
    h->gamma = visops_stored(t->program, text("%s.weight", norm), t->dtype, "%d", s->width);
}

// With `projection`, it also clips as that one's input would be.
static visops_value norm(const tower *t, const settings *s, const stream *h, const char *module,
                         const char *projection) {
    const char *of =
        h->branch ? text("%s branch_gamma=%s addend=%s sum=%s", h->branch, h->gamma, h->x, h->x)
                  : h->x;
    const char *clip =
        s->clips && projection
            ? text("output_min=%s.input_min output_max=%s.input_max", projection, projection)
            : "";
    return visops_step(t->program, "rms_norm %s weights=%s eps=%.9g %s", of, module, s->eps, clip);
}

static visops_value project(const tower *t, const settings *s, visops_value x, const char *modules,
                            int out, const char *keys) {
    return visops_step(t->program, "linear %s weights=%s out=%d clip=%d %s", x, modules, out,
                       s->clips, keys);
}

// A norm can clip for several projections, which are then one product, only if they clip alike.
static bool clip_alike(const tower *t, const settings *s, const char *a, const char *b) {
    return !s->clips || (are_equal(t, text("%s.input_min", a), text("%s.input_min", b)) &&
                         are_equal(t, text("%s.input_max", a), text("%s.input_max", b)));
}

static visops_value project_qkv(const tower *t, const settings *s, const stream *h) {
    static const char *const modules[] = {"self_attn.q_proj", "self_attn.k_proj",
                                          "self_attn.v_proj"};
    const int inner = s->heads * s->head_width;
    if (clip_alike(t, s, modules[0], modules[1]) && clip_alike(t, s, modules[0], modules[2]))
        return project(t, s, norm(t, s, h, "input_layernorm", modules[0]), "self_attn.{q,k,v}_proj",
                       3 * inner, "input_clip=0");
    visops_value y = norm(t, s, h, "input_layernorm", NULL);
    visops_value qkv = visops_buffer(t->program, t->dtype, "tokens, 3 * %d", inner);
    for (int i = 0; i < 3; i++) {
        visops_value part = visops_slice(t->program, qkv, ":, %d:%d", i * inner, (i + 1) * inner);
        project(t, s, y, modules[i], inner, text("output=%s", part));
    }
    return qkv;
}

// Every head is normalised. Those of q and k also have a gamma, and turn.
static visops_value attend(const tower *t, const settings *s, const stream *h, const char *rotary,
                           const char *segments) {
    visops_program *p = t->program;
    visops_value qkv = visops_reshape(p, project_qkv(t, s, h), "tokens, 3 * %d, -1", s->heads);
    visops_step(p,
                "rope %s %s output=%s parts=3 turned=2 pairing=quarters "
                "weights=self_attn.{q,k}_norm eps=%.9g",
                qkv, rotary, qkv, s->eps);
    qkv = visops_reshape(p, qkv, "1, tokens, 3, %d, -1", s->heads);
    visops_value y =
        visops_step(p, "attention %s %s %s scale=1 %s", visops_slice(p, qkv, ":, :, 0"),
                    visops_slice(p, qkv, ":, :, 1"), visops_slice(p, qkv, ":, :, 2"), segments);
    return project(t, s, visops_reshape(p, y, "tokens, -1"), "self_attn.o_proj", s->width, "");
}

static visops_value mlp(const tower *t, const settings *s, const stream *h) {
    const bool is_joined = clip_alike(t, s, "mlp.gate_proj", "mlp.up_proj");
    visops_value y = norm(t, s, h, "pre_feedforward_layernorm", is_joined ? "mlp.gate_proj" : NULL);
    if (is_joined) {
        y = project(t, s, y, "mlp.{gate,up}_proj", s->hidden,
                    text("input_clip=0 gate=1 act=%s", s->act));
    } else {
        visops_value gate = project(t, s, y, "mlp.gate_proj", s->hidden, "");
        visops_value up = project(t, s, y, "mlp.up_proj", s->hidden, "");
        y = visops_step(t->program, "combine %s %s op=multiply act=%s output=%s", gate, up, s->act,
                        up);
    }
    return project(t, s, y, "mlp.down_proj", s->width, "");
}

static visops_value embed(tower *t, const settings *s) {
    visops_program *p = t->program;
    scope(t, "patch_embedder");
    live_size(t, "batch", "pixel_values", 0);
    live_size(t, "padded", "pixel_values", 1);
    live_size(t, "blocks", "members", 0);
    visops_size(p, "tokens = blocks * %d * %d", s->pool, s->pool);
    visops_value x = input(t, "pixel_values", "batch, padded, 3 * %d * %d", s->patch, s->patch);
    x = visops_step(p, "copy %s dtype=%s scale=2 shift=-1",
                    visops_reshape(p, x, "batch * padded, -1"), visops_dtype_name(t->dtype));
    x = visops_step(p, "gather %s %s", x, input(t, "patches", "tokens"));
    visops_value table =
        visops_stored(p, "position_embedding_table", t->dtype, "2, %d, %d", s->positions, s->width);
    visops_value place =
        visops_step(p, "gather %s %s", visops_slice(p, table, "0"), input(t, "x", "tokens"));
    place = visops_step(p, "gather %s %s addend=%s add=after", visops_slice(p, table, "1"),
                        input(t, "y", "tokens"), place);
    return visops_step(p, "linear %s weights=input_proj out=%d addend=%s add=after", x, s->width,
                       place);
}

// In f32 from the mean on, as the scaled values can be beyond f16.
static void pool(tower *t, const settings *s, visops_value x) {
    visops_program *p = t->program;
    scope(t, "%s", "");
    visops_value members = input(t, "members", "blocks, %d, %d", s->pool, s->pool);
    x = visops_step(p, "gather %s %s", x, visops_reshape(p, members, "-1"));
    x = visops_permute(p, visops_reshape(p, x, "blocks, %d, %d, -1", s->pool, s->pool),
                       "0, 3, 1, 2");
    x = visops_step(p, "pool2d %s layout=nhwc kernel=%d mode=mean", x, s->pool);
    x = visops_step(p, "copy %s dtype=f32 scale=%.9g", visops_reshape(p, x, "blocks, -1"),
                    sqrt(s->width));
    if (config_flag(t->config, "standardize", false)) {
        visops_value bias = visops_stored(p, "std_bias", VISOPS_F32, "%d", s->width);
        x = visops_step(p, "combine %s %s", x,
                        visops_precompute(p, "copy %s dtype=f32 scale=-1", bias));
        x = visops_step(p, "combine %s %s op=multiply", x,
                        visops_stored(p, "std_scale", VISOPS_F32, "%d", s->width));
    }
    result(t, "last_hidden_state", x);
}

static void describe(tower *t) {
    const settings s = gemma4_settings(t->config);
    stage(t, "embedding");
    stream h = {.x = embed(t, &s)};
    const char *rotary = rotary_keys(t, s.head_width), *images = segment_keys(t, "image_starts");

    stage(t, "blocks");
    for (int i = 0; i < s.layers; i++) {
        scope(t, "encoder.layers.%d", i);
        add_branch(t, &s, &h, attend(t, &s, &h, rotary, images), "post_attention_layernorm");
        add_branch(t, &s, &h, mlp(t, &s, &h), "post_feedforward_layernorm");
    }
    visops_value x =
        visops_step(t->program, "rms_norm %s gamma=%s eps=%.9g addend=%s add=after output=%s",
                    h.branch, h.gamma, s.eps, h.x, h.x);

    stage(t, "head");
    pool(t, &s, x);
}

const model gemma4 = {.types = {"gemma4_vision", "gemma4"},
                      .landmark = "patch_embedder.",
                      .process = gemma4_process,
                      .tabulate = gemma4_tabulate,
                      .describe = describe};
