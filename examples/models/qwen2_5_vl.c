// Qwen2.5-VL's tower: attention within windows but for a few layers, and a merger that makes one
// token of each block of patches. All images of a request are one sequence.
#include "layers.h"
#include "picture.h"

#include <inttypes.h>
#include <math.h>

typedef struct settings {
    int width, heads, layers, hidden, out, patch, times, merge;
    int window; // in blocks
    const char *act;
} settings;

static settings read_settings(config c) {
    settings s = {.width = config_count(c, "hidden_size", 3584),
                  .layers = config_count(c, "depth", 32),
                  .hidden = config_count(c, "intermediate_size", 3420),
                  .out = config_count(c, "out_hidden_size", 3584),
                  .patch = config_side(c, "patch_size", 14),
                  .times = config_side(c, "temporal_patch_size", 2),
                  .merge = config_side(c, "spatial_merge_size", 2),
                  .act = activation(c, "hidden_act", "silu")};
    s.heads = config_divisor(c, "num_heads", 16, s.width);
    if (s.width / s.heads % 4)
        refuse_option(c, "num_heads", "but a head's width must be a multiple of 4");
    if (!(s.window = config_count(c, "window_size", 112) / s.merge / s.patch))
        refuse_option(c, "window_size", "which is less than a block of patches");
    return s;
}

static bool attends_to_all(config c, int layer) {
    const cJSON *layers = config_item(c, "fullatt_block_indexes"), *item;
    bool is_listed = !layers && layer % 8 == 7 && layer < 32;
    if (layers && !cJSON_IsArray(layers))
        refuse_option(c, "fullatt_block_indexes", "but must be a list");
    cJSON_ArrayForEach(item, layers) is_listed |= cJSON_GetNumberValue(item) == layer;
    return is_listed;
}

// The hidden features are padded with zeros to whole cache lines, as 3,420 are not even whole
// packs.
static visops_value add_mlp(const tower *t, const settings *s, visops_value x) {
    visops_program *p = t->program;
    const int width = s->width, hidden = s->hidden, padded = (hidden + 63) / 64 * 64;
    visops_value up =
        visops_stored(p, "mlp.{gate,up}_proj.weight", t->dtype, "2 * %d, %d", hidden, width);
    visops_value bias = visops_stored(p, "mlp.{gate,up}_proj.bias", t->dtype, "2 * %d", hidden);
    visops_value down = visops_stored(p, "mlp.down_proj.weight", t->dtype, "%d, %d", width, hidden);
    up = visops_pad(p, visops_reshape(p, up, "2, -1, %d", width), "2, %d, %d", padded, width);
    bias = visops_pad(p, visops_reshape(p, bias, "2, -1"), "2, %d", padded);

    visops_value y = visops_step(p, "rms_norm %s weights=norm2", x);
    y = visops_step(p, "linear %s weight=%s bias=%s gate=1 act=%s", y,
                    visops_reshape(p, up, "-1, %d", width), visops_reshape(p, bias, "-1"), s->act);
    return visops_step(p, "linear %s weight=%s bias=mlp.down_proj.bias addend=%s add=after", y,
                       visops_pad(p, down, "%d, %d", width, padded), x);
}

static visops_value block(const tower *t, const settings *s, visops_value x, const char *rotary,
                          const char *segments) {
    visops_program *p = t->program;
    visops_value y = visops_step(p, "rms_norm %s weights=norm1", x);
    y = visops_step(p, "linear %s weights=attn.qkv out=%d bias=1", y, 3 * s->width);
    y = visops_reshape(p, y, "1, tokens, 3 * heads, -1");
    visops_value qk = visops_slice(p, y, ":, :, :2 * heads");
    visops_step(p, "rope %s %s output=%s", qk, rotary, qk);
    y = visops_step(p, "attention %s %s %s %s", visops_slice(p, qk, ":, :, :heads"),
                    visops_slice(p, qk, ":, :, heads:"), visops_slice(p, y, ":, :, 2 * heads:"),
                    segments);
    x = visops_step(p, "linear %s weights=attn.proj out=%d bias=1 addend=%s add=after",
                    visops_reshape(p, y, "tokens, -1"), s->width, x);
    return add_mlp(t, s, x);
}

static void describe(tower *t) {
    const settings s = read_settings(t->config);
    visops_program *p = t->program;
    live_size(t, "blocks", "by_window", 0);
    visops_size(p, "tokens = blocks * %d * %d", s.merge, s.merge);
    visops_size(p, "heads = %d", s.heads);
    visops_value x = input(t, "pixel_values", "tokens, %d * %d * %d * %d",
                           config_count(t->config, "in_channels", 3), s.times, s.patch, s.patch);
    const char *rotary = rotary_keys(t, s.width / s.heads);
    const char *windows = segment_keys(t, "window_starts"),
               *frames = segment_keys(t, "frame_starts");

    stage(t, "embedding");
    scope(t, "patch_embed");
    x = visops_step(p, "copy %s dtype=%s", x, visops_dtype_name(t->dtype));
    x = visops_step(p, "linear %s weights=proj out=%d", x, s.width);
    x = visops_step(p, "gather %s %s", visops_reshape(p, x, "blocks, -1"),
                    input(t, "by_window", "blocks"));
    x = visops_reshape(p, x, "tokens, -1");

    stage(t, "blocks");
    for (int i = 0; i < s.layers; i++) {
        scope(t, "blocks.%d", i);
        x = block(t, &s, x, rotary, attends_to_all(t->config, i) ? frames : windows);
    }

    stage(t, "head");
    scope(t, "merger");
    x = visops_reshape(p, visops_step(p, "rms_norm %s weights=ln_q", x), "blocks, -1");
    x = visops_step(p, "linear %s weights=mlp.0 out=%" PRId64 " bias=1 act=gelu", x,
                    (int64_t)s.width * s.merge * s.merge);
    x = visops_step(p, "linear %s weights=mlp.2 out=%d bias=1", x, s.out);
    result(t, "pooler_output", visops_step(p, "gather %s %s", x, input(t, "by_row", "blocks")));
}

// The blocks, as they are being sorted by window.
typedef struct order {
    int32_t *by_window, *by_row, *window_starts, *frame_starts, (*positions)[2];
    int32_t blocks, tokens;
    int64_t windows, frames;
} order;

// Windows at the bottom and the right are smaller.
static void add_frame(const settings *s, int rows, int columns, order *o) {
    const int32_t first = o->blocks;
    for (int top = 0; top < rows; top += s->window)
        for (int left = 0; left < columns; left += s->window) {
            for (int y = top; y < rows && y < top + s->window; y++)
                for (int x = left; x < columns && x < left + s->window; x++) {
                    o->by_window[o->blocks] = first + y * columns + x;
                    o->by_row[first + y * columns + x] = o->blocks++;
                    for (int i = 0; i < s->merge * s->merge; i++, o->tokens++) {
                        o->positions[o->tokens][0] = y * s->merge + i / s->merge;
                        o->positions[o->tokens][1] = x * s->merge + i % s->merge;
                    }
                }
            o->window_starts[++o->windows] = o->tokens;
        }
    o->frame_starts[++o->frames] = o->tokens;
}

static void tabulate(const tower *t, request *r) {
    const settings s = read_settings(t->config);
    const visops_tensor grids = integer_argument(r, "image_grid_thw", 2, 3);
    const int64_t tokens = argument(r, "pixel_values", 2).shape[0];
    const int64_t blocks = tokens / s.merge / s.merge;
    order o = {add_table(&r->inputs, "by_window", VISOPS_I32, 1, &blocks),
               add_table(&r->inputs, "by_row", VISOPS_I32, 1, &blocks),
               take(blocks + 1, sizeof(int32_t)),
               take(blocks + 1, sizeof(int32_t)),
               take(tokens, sizeof *o.positions),
               0,
               0,
               0,
               0};
    for (int64_t i = 0; i < elements_of(&grids); i += 3) {
        const int64_t times = integer_at(&grids, i), h = integer_at(&grids, i + 1),
                      w = integer_at(&grids, i + 2);
        if (times < 1 || h < 1 || w < 1 || h % s.merge || w % s.merge)
            fail("%s: 'image_grid_thw' must have times from 1, and sides that are multiples of %d",
                 r->path, s.merge);
        if ((double)times * (double)h * (double)w > (double)(tokens - o.tokens))
            fail("%s: 'image_grid_thw' has more patches than 'pixel_values'", r->path);
        for (int64_t time = 0; time < times; time++)
            add_frame(&s, (int)h / s.merge, (int)w / s.merge, &o);
    }
    if (o.tokens != tokens)
        fail("%s: 'image_grid_thw' has fewer patches than 'pixel_values'", r->path);
    add_tensor(&r->inputs, "window_starts",
               visops_vector(o.window_starts, VISOPS_I32, o.windows + 1));
    add_tensor(&r->inputs, "frame_starts", visops_vector(o.frame_starts, VISOPS_I32, o.frames + 1));
    add_rotary_tables(r, *o.positions, tokens, s.width / s.heads, rope_theta(t->config, 10000));
}

// The nearest whole blocks, scaled to within the processor's bounds on the pixels.
static void process(const tower *t, request *r) {
    static const processor_defaults clip = {.normalizes = true,
                                            .mean = {0.48145466, 0.4578275, 0.40821073},
                                            .std = {0.26862954, 0.26130258, 0.27577711}};
    const settings s = read_settings(t->config);
    const config c = t->processor, size = config_section(c, "size");
    const double least = config_count(c, "min_pixels", config_count(size, "shortest_edge", 3136));
    const double most = config_count(c, "max_pixels", config_count(size, "longest_edge", 1003520));
    const double h = (double)r->frame.shape[0], w = (double)r->frame.shape[1];
    const double unit = s.patch * s.merge, area = rint(h / unit) * rint(w / unit) * unit * unit;
    int64_t *grid = add_table(&r->inputs, "image_grid_thw", VISOPS_I64, 2, (int64_t[]){1, 3});
    grid[0] = 1;
    for (int i = 1; i < 3; i++) {
        const double side = i == 1 ? h : w;
        grid[i] = s.merge * (int64_t)(area > most ? fmax(floor(side / sqrt(h * w / most) / unit), 1)
                                      : area < least ? ceil(side * sqrt(least / (h * w)) / unit)
                                                     : rint(side / unit));
    }
    preprocess(t, &clip, r, grid[1] * s.patch, grid[2] * s.patch,
               text("patch=%d merge=%d repeat=%d", s.patch, s.merge, s.times), 2,
               (int64_t[]){grid[1] * grid[2], (int64_t)3 * s.times * s.patch * s.patch});
}

const model qwen2_5_vl = {.types = {"qwen2_5_vl", "qwen2_5_vl_vision"},
                          .landmark = "merger.",
                          .process = process,
                          .tabulate = tabulate,
                          .describe = describe};
