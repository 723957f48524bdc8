// Layers that several models have.
#pragma once

#include "tower.h"

// Of the module's `weight` and `bias`.
visops_value layer_norm(const tower *t, visops_value x, const char *module, double eps);
// linear(layer_norm(x)), with further keys such as an activation.
typedef struct normed_linear {
    const char *norm, *linear; // modules
    int in, out;
    bool has_bias;
    double eps;
} normed_linear;
visops_value apply_normed(const tower *t, normed_linear layer, visops_value x, const char *keys);
// Memory for [leading axes, width] whose rows start on cache lines, as products load those fastest.
visops_value aligned_rows(const tower *t, const char *leading, int64_t width);
// Of a fused projection [batch, tokens, 3 · heads · width], as [batch, tokens, heads · width].
visops_value self_attention(const tower *t, visops_value qkv, int heads);

// An input [batch, channels, height, width], in the tower's type and with its channels last in
// memory. It declares the three sizes.
visops_value input_images(tower *t, const char *name, int channels);
// The way back for such a value, to an output in f32.
void result_images(tower *t, const char *name, visops_value images, const char *shape);

// The input `pixel_values` as rows of patches [batch, rows · columns, features]. It declares those
// three sizes. Pixels beyond the last whole patch are left out.
visops_value patches_of_images(tower *t, int patch);
// An f32 table of side × side positions, resized to [rows · columns, width].
visops_value resized_positions(const tower *t, visops_value table, int side, int width,
                               bool antialias);

// Adds `cos` and `sin` [tokens, width / 2] for a position of two coordinates for each token. The
// first half of the angles are of the first coordinate.
void add_rotary_tables(request *r, const int32_t *positions, int64_t tokens, int width,
                       double theta);
// Those two as inputs, and as the keys of a `rope` step.
const char *rotary_keys(tower *t, int width);
