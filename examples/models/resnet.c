// ResNet, with basic or bottleneck blocks, as a classifier. Each convolution takes in its batch
// norm and its activation, and the last of a block adds the shortcut in place.
#include "batch_norm.h"
#include "layers.h"
#include "picture.h"

#include <string.h>

typedef struct settings {
    int channels, stem, classes;
    counts widths, depths; // of each stage
    bool has_bottlenecks, strides_first_stage, strides_first_layer;
    const char *act;
} settings;

static settings read_settings(config c) {
    const char *kind = config_text(c, "layer_type", "bottleneck");
    const int labels = cJSON_GetArraySize(config_section(c, "id2label").json);
    const settings s = {.channels = config_count(c, "num_channels", 3),
                        .stem = config_count(c, "embedding_size", 64),
                        .classes = labels ? labels : config_count(c, "num_labels", 2),
                        .widths =
                            config_counts(c, "hidden_sizes", (counts){4, {256, 512, 1024, 2048}}),
                        .depths = config_counts(c, "depths", (counts){4, {3, 4, 6, 3}}),
                        .has_bottlenecks = !strcmp(kind, "bottleneck"),
                        .strides_first_stage = config_flag(c, "downsample_in_first_stage", false),
                        .strides_first_layer = config_flag(c, "downsample_in_bottleneck", false),
                        .act = text("act=%s", activation(c, "hidden_act", "relu"))};
    if (!s.has_bottlenecks && strcmp(kind, "basic") != 0)
        refuse_option(c, "layer_type", "but must be basic or bottleneck");
    if (s.depths.length != s.widths.length)
        refuse_option(c, "depths", text("but hidden_sizes has %d stages", s.widths.length));
    return s;
}

static visops_value conv(const tower *t, visops_value x, const char *module, int out, int kernel,
                         int stride, const char *keys) {
    return visops_step(t->program,
                       "conv2d %s weights=%s.convolution layout=nhwc out=%d kernel=%d stride=%d "
                       "padding=%d bias=1 %s",
                       x, module, out, kernel, stride, kernel / 2, keys);
}

// act(layers(x) + shortcut(x)). Between the layers, transformers has ReLU whatever `act` is.
static visops_value block(const tower *t, const settings *s, visops_value x, int in, int out,
                          int stride) {
    visops_value shortcut =
        in == out && stride == 1 ? x : conv(t, x, "shortcut", out, 1, stride, "");
    const char *onto_shortcut =
        text("addend=%s add=before %s output=%s", shortcut, s->act, shortcut);
    if (!s->has_bottlenecks) {
        x = conv(t, x, "layer.0", out, 3, stride, "act=relu");
        return conv(t, x, "layer.1", out, 3, 1, onto_shortcut);
    }
    x = conv(t, x, "layer.0", out / 4, 1, s->strides_first_layer ? stride : 1, "act=relu");
    x = conv(t, x, "layer.1", out / 4, 3, s->strides_first_layer ? 1 : stride, "act=relu");
    return conv(t, x, "layer.2", out, 1, 1, onto_shortcut);
}

static void describe(tower *t) {
    visops_program *p = t->program;
    const settings s = read_settings(t->config);
    stage(t, "input");
    visops_value x = input_images(t, "pixel_values", s.channels);

    stage(t, "layers");
    scope(t, "resnet.embedder");
    x = conv(t, x, "embedder", s.stem, 7, 2, s.act);
    x = visops_step(p, "pool2d %s layout=nhwc kernel=3 stride=2 padding=1", x);
    for (int i = 0, width = s.stem; i < s.widths.length; i++)
        for (int k = 0; k < s.depths.at[i]; k++, width = s.widths.at[i]) {
            scope(t, "resnet.encoder.stages.%d.layers.%d", i, k);
            const bool strides = !k && (i || s.strides_first_stage);
            x = block(t, &s, x, width, s.widths.at[i], strides ? 2 : 1);
        }
    scope(t, "classifier");
    x = visops_step(p, "pool2d %s layout=nhwc whole=1 mode=mean", x);
    x = visops_step(p, "linear %s weights=1 out=%d bias=1", visops_reshape(p, x, "batch, -1"),
                    s.classes);

    stage(t, "output");
    result(t, "logits", x);
}

static void process(const tower *t, request *r) {
    if (read_settings(t->config).channels != 3)
        refuse_option(t->config, "num_channels", "but a picture has 3; give it an --input");
    resize_and_crop_a_share(t, r);
}

static void load(tower *t) {
    if (find_tensor(&t->checkpoint, "embedder.embedder.convolution.weight"))
        fail("the checkpoint is a ResNetModel, which has no classifier; it takes a "
             "ResNetForImageClassification");
    fold_batch_norms(t, "convolution", "normalization", 1e-5);
}

const model resnet = {.types = {"resnet"},
                      .landmark = "resnet.embedder.",
                      .classes = "logits",
                      .load = load,
                      .process = process,
                      .describe = describe};
