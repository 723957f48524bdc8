// Packs the direct convolution's weights, from [channel][row][column] into the order of the stage's
// lines: [row][column][channel].
#include "kernels/cpu/packing.h"
#include "kernels/ops/conv/cpu/product.h"

// Goes through the weights of a block of K as they were given.
typedef struct cursor {
    int64_t channel, row, column;
    int64_t rows, columns;
} cursor;

static void advance(cursor *c) {
    if (++c->column < c->columns)
        return;
    c->column = 0;
    if (++c->row == c->rows)
        c->row = 0, c->channel++;
}

// For an even output, the last two of three taps share a pixel, and for an odd one the first two.
static int64_t folded_tap(int64_t tap, int64_t parity) {
    return (tap + 1 - parity) / 2;
}

static int64_t step_of(const conv_product *p, const conv_panel *panel, cursor c) {
    const int64_t row = p->folds ? folded_tap(c.row, panel->phase / 2) : c.row;
    const int64_t column = p->folds ? folded_tap(c.column, panel->phase % 2) : c.column;
    return (row * panel->block.columns.count + column) * panel->block.channels.count + c.channel;
}

static void place_dots(const conv_product *p, const conv_panel *panel, const float *weights,
                       int64_t step, visops_dtype dtype, void *to) {
    for (int64_t i = 0; i < panel->outputs.count; i++, step += panel->block.k.count)
        vo_scalar_store(dtype, to, step,
                        p->folds ? weights[i] + vo_scalar_load(dtype, to, step) : weights[i]);
}

void vo_conv_pack_panel(const conv_product *p, const void *weight, const conv_panel *panel,
                        visops_dtype dtype, void *to) {
    const conv_k_block *b = &panel->block;
    const int64_t width = padded_outputs(p, panel->outputs.count);
    const cursor start = {.rows = p->folds ? 3 : b->rows.count,
                          .columns = p->folds ? 3 : b->columns.count};
    const int64_t depth = p->channels * (p->folds ? 9 : p->kernel[0] * p->kernel[1]);
    const span k = p->folds ? (span){b->channels.first * 9, b->channels.count * 9} : b->k;
    if (p->folds)
        memset(to, 0, (size_t)(b->k.count * width) * sizeof(float));
    for (int64_t j = 0; j < panel->outputs.count; j += VO_LANES) {
        const int64_t output = panel->group * p->outputs + panel->outputs.first + j;
        cursor c = start;
        for (int64_t done = 0; done < k.count; done += VO_LANES) {
            const vo_panel_source from = {p->weight_dtype,
                                          weight,
                                          output * depth + k.first + done,
                                          depth,
                                          panel->outputs.count - j,
                                          vo_min(k.count - done, VO_LANES)};
            _Alignas(VO_VECTOR_BYTES) float square[VO_LANES][VO_LANES];
            vo_pack_b_vectors(from, true, VO_LANES, 0, VISOPS_F32, square);
            for (int64_t i = 0; i < from.k; i++, advance(&c)) {
                const int64_t step = step_of(p, panel, c), at = step * width + j;
                const vo_vec x = vo_vec_load(VISOPS_F32, square[i], 0);
                if (p->takes_dots)
                    place_dots(p, panel, square[i], step, dtype, to);
                else
                    vo_vec_store(dtype, to, at, p->folds ? x + vo_vec_load(dtype, to, at) : x);
            }
        }
    }
}
