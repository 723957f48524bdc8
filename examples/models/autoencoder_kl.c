// The decoder of diffusers' AutoencoderKL, which turns the latents of Stable Diffusion and its
// successors into pictures: residual blocks around one attention, and then stages that each double
// the height and the width.
#include "layers.h"

#include <string.h>

typedef struct settings {
    int latents, channels, blocks, groups;
    counts widths; // from the largest stage to the smallest, as the encoder has them
    bool has_post_quant_conv, has_attention;
    const char *act;
} settings;

static settings read_settings(config c) {
    settings s = {.latents = config_count(c, "latent_channels", 4),
                  .channels = config_count(c, "out_channels", 3),
                  .blocks = config_count(c, "layers_per_block", 1) + 1,
                  .widths = config_counts(c, "block_out_channels", (counts){1, {64}}),
                  .has_post_quant_conv = config_flag(c, "use_post_quant_conv", true),
                  .has_attention = config_flag(c, "mid_block_add_attention", true),
                  .act = activation(c, "act_fn", "silu")};
    for (int i = 0; i < s.widths.length; i++)
        s.groups = config_divisor(c, "norm_num_groups", 32, s.widths.at[i]);
    const cJSON *kinds = config_item(c, "up_block_types"), *kind;
    int plain = !kinds;
    cJSON_ArrayForEach(kind, kinds) plain +=
        cJSON_IsString(kind) && !strcmp(kind->valuestring, "UpDecoderBlock2D");
    if (plain != s.widths.length || cJSON_GetArraySize(kinds) > plain)
        refuse_option(c, "up_block_types",
                      text("but must list UpDecoderBlock2D %d times", s.widths.length));
    return s;
}

static visops_value conv(const tower *t, visops_value x, const char *module, int out, int kernel,
                         const char *keys) {
    return visops_step(t->program,
                       "conv2d %s weights=%s layout=nhwc out=%d kernel=%d padding=%d bias=1 %s", x,
                       module, out, kernel, kernel / 2, keys);
}

// In place, unless x is needed again.
static visops_value norm(const tower *t, const settings *s, visops_value x, const char *module,
                         const char *act, bool keeps_x) {
    return visops_step(t->program,
                       "group_norm %s gamma=%s.weight beta=%s.bias layout=nhwc groups=%d eps=1e-6 "
                       "act=%s %s",
                       x, module, module, s->groups, act, keeps_x ? "" : text("output=%s", x));
}

// shortcut(x) + conv(act(norm(conv(act(norm(x))))))
static visops_value residual(const tower *t, const settings *s, visops_value x, int in, int out) {
    visops_value shortcut = in == out ? x : conv(t, x, "conv_shortcut", out, 1, "");
    x = conv(t, norm(t, s, x, "norm1", s->act, in == out), "conv1", out, 3, "");
    return conv(t, norm(t, s, x, "norm2", s->act, false), "conv2", out, 3,
                text("addend=%s add=after output=%s", shortcut, shortcut));
}

static visops_value tokens_of(const tower *t, visops_value images) {
    visops_program *p = t->program;
    return visops_reshape(p, visops_permute(p, images, "0, 2, 3, 1"), "batch, tokens, -1");
}

// x += attention(norm(x)), with one head over all pixels.
static void attend(const tower *t, const settings *s, visops_value x, int width) {
    visops_program *p = t->program;
    const bool is_old = is_stored(t, "query.weight") || is_stored(t, "key.weight");
    visops_size(p, "tokens = height * width");
    visops_value y = tokens_of(t, norm(t, s, x, "group_norm", "none", true));
    y = visops_step(p, "linear %s weights=%s out=%d bias=1", y,
                    is_old ? "{query,key,value}" : "to_{q,k,v}", 3 * width);
    y = self_attention(t, y, 1);
    x = tokens_of(t, x);
    visops_step(p, "linear %s weights=%s out=%d bias=1 addend=%s add=after output=%s", y,
                is_old ? "proj_attn" : "to_out.0", width, x, x);
}

static void describe(tower *t) {
    const settings s = read_settings(t->config);
    const int last = s.widths.length - 1;
    int width = s.widths.at[last], scale = 1;
    stage(t, "input");
    visops_value x = input_images(t, "z", s.latents);

    stage(t, "layers");
    scope(t, "%s", "");
    if (s.has_post_quant_conv)
        x = conv(t, x, "post_quant_conv", s.latents, 1, "");
    x = conv(t, x, "decoder.conv_in", width, 3, "");

    scope(t, "decoder.mid_block.resnets.0");
    x = residual(t, &s, x, width, width);
    scope(t, "decoder.mid_block.attentions.0");
    if (s.has_attention)
        attend(t, &s, x, width);
    scope(t, "decoder.mid_block.resnets.1");
    x = residual(t, &s, x, width, width);

    for (int i = 0; i <= last; i++) {
        for (int k = 0; k < s.blocks; k++, width = s.widths.at[last - i]) {
            scope(t, "decoder.up_blocks.%d.resnets.%d", i, k);
            x = residual(t, &s, x, width, s.widths.at[last - i]);
        }
        scope(t, "decoder.up_blocks.%d", i);
        if (i < last) {
            x = conv(t, x, "upsamplers.0.conv", width, 3, "upsample=1");
            scale *= 2;
        }
    }
    scope(t, "decoder");
    x = conv(t, norm(t, &s, x, "conv_norm_out", "silu", false), "conv_out", s.channels, 3, "");

    stage(t, "output");
    result_images(t, "sample", x,
                  text("batch, %d, %d * height, %d * width", s.channels, scale, scale));
}

const model autoencoder_kl = {.types = {"AutoencoderKL"},
                              .landmark = "decoder.conv_in.",
                              .weights = "diffusion_pytorch_model",
                              .picture = "sample",
                              .describe = describe};
