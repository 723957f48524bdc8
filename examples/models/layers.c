#include "layers.h"

#include <inttypes.h>
#include <math.h>

enum { FEW_ROWS = 1500 };

visops_value layer_norm(const tower *t, visops_value x, const char *module, double eps) {
    return visops_step(t->program, "layer_norm %s gamma=%s.weight beta=%s.bias eps=%.9g", x, module,
                       module, eps);
}

// With few rows, a norm's own launch costs more than its work. Its gamma and beta then fold into
// the weights, in f32, and the product takes the rest.
visops_value apply_normed(const tower *t, normed_linear l, visops_value x, const char *keys) {
    visops_program *p = t->program;
    if (t->dtype == VISOPS_F32 || t->most_patches > FEW_ROWS)
        return visops_step(p, "linear %s weights=%s out=%d bias=%d %s",
                           layer_norm(t, x, l.norm, l.eps), l.linear, l.out, l.has_bias, keys);
    const char *dtype = visops_dtype_name(t->dtype);
    visops_value gamma = visops_stored(p, text("%s.weight", l.norm), VISOPS_F32, "%d", l.in);
    visops_value beta = visops_stored(p, text("%s.bias", l.norm), VISOPS_F32, "%d", l.in);
    visops_value weight =
        visops_stored(p, text("%s.weight", l.linear), VISOPS_F32, "%d, %d", l.out, l.in);
    visops_value bias =
        l.has_bias ? visops_stored(p, text("%s.bias", l.linear), VISOPS_F32, "%d", l.out) : "0";
    bias = visops_precompute(p, "linear %s weight=%s bias=%s", beta, weight, bias);
    bias = visops_precompute(p, "copy %s dtype=%s", bias, dtype);
    weight = visops_precompute(p, "combine %s %s op=multiply", weight, gamma);
    weight = visops_precompute(p, "copy %s dtype=%s", weight, dtype);
    return visops_step(p, "linear %s weight=%s bias=%s norm=layer eps=%.9g %s", x, weight, bias,
                       l.eps, keys);
}

visops_value aligned_rows(const tower *t, const char *leading, int64_t width) {
    visops_program *p = t->program;
    const int64_t size = (int64_t)visops_dtype_size(t->dtype), line = 128 / size;
    const int64_t pitch = (width + line - 1) / line * line;
    visops_value rows = visops_reshape(
        p, visops_buffer(p, t->dtype, "%s, %" PRId64, leading, pitch), "-1, %" PRId64, pitch);
    return visops_reshape(p, visops_slice(p, rows, ":, :%" PRId64, width), "%s, -1", leading);
}

visops_value self_attention(const tower *t, visops_value qkv, int heads) {
    visops_program *p = t->program;
    qkv = visops_reshape(p, qkv, "batch, tokens, 3, %d, -1", heads);
    visops_value y = visops_step(p, "attention %s %s %s", visops_slice(p, qkv, ":, :, 0"),
                                 visops_slice(p, qkv, ":, :, 1"), visops_slice(p, qkv, ":, :, 2"));
    return visops_reshape(p, y, "batch, tokens, -1");
}

static visops_value planar_input(tower *t, const char *name, int channels) {
    live_size(t, "batch", name, 0);
    live_size(t, "height", name, 2);
    live_size(t, "width", name, 3);
    return input(t, name, "batch, %d, height, width", channels);
}

// The last axis of a copy's operands is dense, so a transposition adds one of a single element.
static void transpose(const tower *t, visops_value from, visops_value to, const char *shape) {
    visops_program *p = t->program;
    visops_step(p, "copy %s output=%s", visops_reshape(p, from, "%s, 1", shape),
                visops_reshape(p, to, "%s, 1", shape));
}

visops_value input_images(tower *t, const char *name, int channels) {
    visops_program *p = t->program;
    for (const request *r = t->requests; r < t->requests + t->request_count; r++)
        argument(r, name, 4);
    visops_value planar = planar_input(t, name, channels);
    visops_value pixels = visops_buffer(p, t->dtype, "batch, height, width, %d", channels);
    pixels = visops_permute(p, pixels, "0, 3, 1, 2");
    transpose(t, planar, pixels, text("batch, %d, height, width", channels));
    return pixels;
}

void result_images(tower *t, const char *name, visops_value images, const char *shape) {
    visops_value planar = visops_buffer(t->program, VISOPS_F32, "%s", shape);
    transpose(t, images, planar, shape);
    output(t, name, planar);
}

visops_value patches_of_images(tower *t, int patch) {
    visops_program *p = t->program;
    const int channels = config_count(t->config, "num_channels", 3);
    for (const request *r = t->requests; r < t->requests + t->request_count; r++) {
        const visops_tensor images = argument(r, "pixel_values", 4);
        if (images.shape[2] < patch || images.shape[3] < patch)
            fail("%s: 'pixel_values' is %s, less than a patch of %d", r->path, shape_of(&images),
                 patch);
        const int64_t patches =
            images.shape[0] * (images.shape[2] / patch) * (images.shape[3] / patch);
        t->most_patches = patches > t->most_patches ? patches : t->most_patches;
    }
    visops_value pixels = planar_input(t, "pixel_values", channels);
    visops_size(p, "patch = %d", patch);
    visops_size(p, "rows = height / patch");
    visops_size(p, "columns = width / patch");

    pixels = visops_slice(p, pixels, ":, :, :rows * patch, :columns * patch");
    pixels = visops_reshape(p, pixels, "batch, -1, rows, patch, columns, patch");
    visops_value patches =
        aligned_rows(t, "batch, rows * columns", (int64_t)channels * patch * patch);
    visops_step(p, "copy %s output=%s", visops_permute(p, pixels, "0, 2, 4, 1, 3, 5"),
                visops_reshape(p, patches, "batch, rows, columns, -1, patch, patch"));
    return patches;
}

visops_value resized_positions(const tower *t, visops_value table, int side, int width,
                               bool antialias) {
    visops_program *p = t->program;
    table = visops_reshape(p, table, "1, %d, %d, %d", side, side, width);
    visops_value resized = visops_buffer(p, VISOPS_F32, "1, rows, columns, %d", width);
    visops_step(p, "resize_bicubic %s output=%s layout=nhwc antialias=%d",
                visops_permute(p, table, "0, 3, 1, 2"), visops_permute(p, resized, "0, 3, 1, 2"),
                antialias);
    resized = visops_reshape(p, resized, "rows * columns, -1");
    return t->dtype == VISOPS_F32
               ? resized
               : visops_step(p, "copy %s dtype=%s", resized, visops_dtype_name(t->dtype));
}

void add_rotary_tables(request *r, const int32_t *positions, int64_t tokens, int width,
                       double theta) {
    const int frequencies = width / 4;
    const int64_t shape[] = {tokens, width / 2};
    float *cosines = add_table(&r->inputs, "cos", VISOPS_F32, 2, shape);
    float *sines = add_table(&r->inputs, "sin", VISOPS_F32, 2, shape);
    for (int j = 0; j < frequencies; j++) {
        const double frequency = pow(theta, -(double)j / frequencies);
        for (int64_t i = 0; i < 2 * tokens; i++) {
            const double angle = positions[i] * frequency;
            cosines[i * frequencies + j] = (float)cos(angle);
            sines[i * frequencies + j] = (float)sin(angle);
        }
    }
}

const char *rotary_keys(tower *t, int width) {
    visops_value cosines = input(t, "cos", "tokens, %d", width / 2);
    return text("cos=%s sin=%s", cosines, input(t, "sin", "tokens, %d", width / 2));
}
