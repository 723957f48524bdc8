// Gemma 4's tower: norms on both sides of each branch, projections between clips, and a mean of
// each block of patches at the end. All images of a request are one sequence, without their
// padding.
#include "layers.h"
#include "picture.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

typedef struct settings {
    int width, heads, head_width, layers, hidden, patch, pool, positions;
    bool clips;
    const char *act;
    double eps;
} settings;

static settings read_settings(config c) {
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

static visops_value project(const tower *t, const settings *s, visops_value x, const char *modules,
                            int out, const char *keys) {
    return visops_step(t->program, "linear %s weights=%s out=%d clip=%d %s", x, modules, out,
                       s->clips, keys);
}

// One product can serve several projections only if they clip its input alike.
static bool clip_alike(const tower *t, const settings *s, const char *a, const char *b) {
    return !s->clips || (are_equal(t, text("%s.input_min", a), text("%s.input_min", b)) &&
                         are_equal(t, text("%s.input_max", a), text("%s.input_max", b)));
}

static visops_value attend(const tower *t, const settings *s, visops_value y, const char *rotary,
                           const char *segments) {
    static const char *const modules[] = {"self_attn.q_proj", "self_attn.k_proj",
                                          "self_attn.v_proj"};
    visops_program *p = t->program;
    const int inner = s->heads * s->head_width;
    visops_value qkv = visops_buffer(p, t->dtype, "tokens, 3 * %d", inner), parts[3];
    if (clip_alike(t, s, modules[0], modules[1]) && clip_alike(t, s, modules[0], modules[2]))
        project(t, s, y, "self_attn.{q,k,v}_proj", 3 * inner, text("output=%s", qkv));
    else
        for (int i = 0; i < 3; i++)
            project(
                t, s, y, modules[i], inner,
                text("output=%s", visops_slice(p, qkv, ":, %d:%d", i * inner, (i + 1) * inner)));

    qkv = visops_reshape(p, qkv, "1, tokens, 3, %d, -1", s->heads);
    for (int i = 0; i < 3; i++) {
        parts[i] = visops_slice(p, qkv, ":, :, %d", i);
        visops_step(p, "rope %s output=%s pairing=quarters norm=1 eps=%.9g %s", parts[i], parts[i],
                    s->eps,
                    i < 2 ? text("%s weights=self_attn.%c_norm", rotary, "qk"[i]) : t->still);
    }
    y = visops_step(p, "attention %s %s %s scale=1 %s", parts[0], parts[1], parts[2], segments);
    return project(t, s, visops_reshape(p, y, "tokens, -1"), "self_attn.o_proj", s->width, "");
}

static visops_value mlp(const tower *t, const settings *s, visops_value y) {
    if (clip_alike(t, s, "mlp.gate_proj", "mlp.up_proj")) {
        y = project(t, s, y, "mlp.{gate,up}_proj", s->hidden, text("gate=1 act=%s", s->act));
    } else {
        visops_value gate = project(t, s, y, "mlp.gate_proj", s->hidden, "");
        visops_value up = project(t, s, y, "mlp.up_proj", s->hidden, "");
        y = visops_step(t->program, "combine %s %s op=multiply act=%s output=%s", gate, up, s->act,
                        up);
    }
    return project(t, s, y, "mlp.down_proj", s->width, "");
}

static visops_value norm(const tower *t, const settings *s, visops_value y, const char *module) {
    return visops_step(t->program, "rms_norm %s weights=%s eps=%.9g", y, module, s->eps);
}

// x + norm(y)
static visops_value add_norm(const tower *t, const settings *s, visops_value x, visops_value y,
                             const char *module) {
    return visops_step(t->program, "rms_norm %s weights=%s eps=%.9g addend=%s add=after output=%s",
                       y, module, s->eps, x, x);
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
    const settings s = read_settings(t->config);
    stage(t, "embedding");
    visops_value x = embed(t, &s);
    const char *rotary = rotary_keys(t, s.head_width), *images = segment_keys(t, "image_starts");
    t->still = text("cos=%s sin=%s", input(t, "one", "1, %d", s.head_width / 2),
                    input(t, "zero", "1, %d", s.head_width / 2));

    stage(t, "blocks");
    for (int i = 0; i < s.layers; i++) {
        scope(t, "encoder.layers.%d", i);
        visops_value y = attend(t, &s, norm(t, &s, x, "input_layernorm"), rotary, images);
        x = add_norm(t, &s, x, y, "post_attention_layernorm");
        y = mlp(t, &s, norm(t, &s, x, "pre_feedforward_layernorm"));
        x = add_norm(t, &s, x, y, "post_feedforward_layernorm");
    }

    stage(t, "head");
    pool(t, &s, x);
}

// Sorts an image's tokens, from `first` to `end`, by their blocks.
static void add_blocks(const settings *s, const request *r, int32_t (*positions)[2], int32_t first,
                       int32_t end, int32_t *members) {
    int64_t columns = 0, rows = 0;
    for (int32_t i = first; i < end; i++) {
        columns = positions[i][0] < columns ? columns : positions[i][0] + 1;
        rows = positions[i][1] < rows ? rows : positions[i][1] + 1;
    }
    if (columns % s->pool || rows % s->pool || rows * columns != end - first)
        fail("%s: an image's 'pixel_position_ids' must fill a grid of whole %d×%d blocks", r->path,
             s->pool, s->pool);
    memset(members, -1, (size_t)(end - first) * sizeof *members);
    for (int32_t i = first; i < end; i++) {
        const int64_t x = positions[i][0], y = positions[i][1];
        const int64_t block = y / s->pool * (columns / s->pool) + x / s->pool;
        int32_t *member = &members[(block * s->pool + y % s->pool) * s->pool + x % s->pool];
        if (*member >= 0)
            fail("%s: an image's 'pixel_position_ids' has a position twice", r->path);
        *member = i;
    }
}

static void tabulate(const tower *t, request *r) {
    const settings s = read_settings(t->config);
    const visops_tensor ids = integer_argument(r, "pixel_position_ids", 3, 2);
    const visops_tensor pixels = argument(r, "pixel_values", 3);
    if (memcmp(ids.shape, pixels.shape, 2 * sizeof *ids.shape) != 0)
        fail("%s: 'pixel_position_ids' is %s, but 'pixel_values' is %s", r->path, shape_of(&ids),
             shape_of(&pixels));
    const int64_t most = ids.shape[0] * ids.shape[1];
    int32_t *patches = take(most, sizeof(int32_t)), *members = take(most, sizeof(int32_t));
    int32_t *xs = take(most, sizeof(int32_t)), *ys = take(most, sizeof(int32_t));
    int32_t(*positions)[2] = take(most, sizeof *positions), tokens = 0;
    int32_t *starts =
        add_table(&r->inputs, "image_starts", VISOPS_I32, 1, &(int64_t){ids.shape[0] + 1});
    for (int64_t image = 0, i = 0; image < ids.shape[0]; image++) {
        for (; i < (image + 1) * ids.shape[1]; i++) {
            const int64_t x = integer_at(&ids, 2 * i), y = integer_at(&ids, 2 * i + 1);
            if (x == -1 && y == -1)
                continue;
            if (x < 0 || y < 0 || x >= s.positions || y >= s.positions)
                fail("%s: 'pixel_position_ids' has a position outside the table of %d", r->path,
                     s.positions);
            positions[tokens][0] = xs[tokens] = (int32_t)x;
            positions[tokens][1] = ys[tokens] = (int32_t)y;
            patches[tokens++] = (int32_t)i;
        }
        starts[image + 1] = tokens;
        add_blocks(&s, r, positions, starts[image], tokens, members + starts[image]);
    }
    if (!tokens)
        fail("%s: 'pixel_position_ids' has only padding", r->path);
    add_tensor(&r->inputs, "patches", visops_vector(patches, VISOPS_I32, tokens));
    add_tensor(&r->inputs, "x", visops_vector(xs, VISOPS_I32, tokens));
    add_tensor(&r->inputs, "y", visops_vector(ys, VISOPS_I32, tokens));
    add_tensor(&r->inputs, "members",
               visops_dense(members, VISOPS_I32, 3,
                            (int64_t[]){tokens / s.pool / s.pool, s.pool, s.pool}));
    add_rotary_tables(r, *positions, tokens, s.head_width, rope_theta(t->config, 100));
    add_table(&r->inputs, "zero", VISOPS_F32, 2, (int64_t[]){1, s.head_width / 2});
    float *one = add_table(&r->inputs, "one", VISOPS_F32, 2, (int64_t[]){1, s.head_width / 2});
    for (int i = 0; i < s.head_width / 2; i++)
        one[i] = 1;
}

// The largest grid of whole blocks within the processor's budget, at the picture's aspect.
static void process(const tower *t, request *r) {
    static const processor_defaults plain = {.std = {1, 1, 1}};
    const settings s = read_settings(t->config);
    const double budget = config_count(t->processor, "max_soft_tokens", 280),
                 unit = s.pool * s.patch;
    const double h = (double)r->frame.shape[0], w = (double)r->frame.shape[1];
    const double factor = sqrt(budget * unit * unit / (h * w));
    double down = floor(factor * h / unit), across = floor(factor * w / unit);
    if (down == 0 || across == 0) {
        down = h > w ? fmin(floor(h / w), budget) : 1;
        across = w > h ? fmin(floor(w / h), budget) : 1;
    }
    const int64_t rows = (int64_t)down * s.pool, columns = (int64_t)across * s.pool;
    int64_t *ids = add_table(&r->inputs, "pixel_position_ids", VISOPS_I64, 3,
                             (int64_t[]){1, rows * columns, 2});
    for (int64_t i = 0; i < rows * columns; i++) {
        ids[2 * i] = i % columns;
        ids[2 * i + 1] = i / columns;
    }
    preprocess(t, &plain, r, rows * s.patch, columns * s.patch,
               text("patch=%d patch_order=hwc", s.patch), 3,
               (int64_t[]){1, rows * columns, (int64_t)3 * s.patch * s.patch});
}

const model gemma4 = {.types = {"gemma4_vision", "gemma4"},
                      .landmark = "patch_embedder.",
                      .process = process,
                      .tabulate = tabulate,
                      .describe = describe};
