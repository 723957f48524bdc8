// What the files of the variant `direct` share. Each group is a matrix product, whose M is the
// output's pixels, N its channels and K the weights of one of them.
#pragma once

#include "kernels/cpu/microkernel.h"
#include "kernels/ops/conv/cpu/prefetch.h"

#define vo_conv_product VO_ISA_NAME(vo_conv_product)
#define vo_conv_k_block VO_ISA_NAME(vo_conv_k_block)
#define vo_conv_room VO_ISA_NAME(vo_conv_room)
#define vo_conv_block VO_ISA_NAME(vo_conv_block)
#define vo_conv_planes VO_ISA_NAME(vo_conv_planes)
#define vo_conv_pack_panel VO_ISA_NAME(vo_conv_pack_panel)
#define vo_conv_multiply VO_ISA_NAME(vo_conv_multiply)
#define vo_conv_scratch_bytes VO_ISA_NAME(vo_conv_scratch_bytes)
#define vo_conv_run VO_ISA_NAME(vo_conv_run)
#define vo_conv_mend VO_ISA_NAME(vo_conv_mend)

// The tile is 14 pixels by 2 vectors of channels with 32 registers, and 6 by 2 with 16.
enum { NR_VECTORS = 2, NR = NR_VECTORS * VO_LANES, MR = VO_MOST_TILE_ROWS(NR_VECTORS) };
enum { PHASES = 4 }; // of a folded product: the parities of an output's row and column

// All that the packed weights and the result's bits depend on. It holds for any images.
typedef struct conv_product {
    int64_t groups, channels, outputs; // the last two of one group
    int64_t kernel[2];
    // A 3x3 window on an enlargement covers 2x2 of the input's pixels. Each phase is then a
    // convolution of the input itself, with the sums of the weights that share a pixel.
    bool folds;
    bool takes_dots; // few outputs would leave most lanes idle, so the vectors go along K
    visops_dtype weight_dtype, panel_dtype;
    int64_t block_channels, block_rows, block_columns; // the most of one block of K
    int64_t k_blocks;
} conv_product;

// Some channels of some taps, which follow each other in the weights. The product takes them by
// rows of taps, each of which is one line of the stage.
typedef struct conv_k_block {
    span channels, rows, columns;
    span k;
} conv_k_block;

conv_product vo_conv_product(const visops_conv2d_desc *d);
conv_k_block vo_conv_k_block(const conv_product *product, int64_t index);

static inline int64_t phases_of(const conv_product *product) {
    return product->folds ? PHASES : 1;
}

static inline int64_t most_k(const conv_product *product) {
    return product->block_channels * product->block_rows * product->block_columns;
}

// ---- Blocks of the output

// What a worker's buffers hold, whatever the images' size.
typedef struct conv_room {
    int64_t slices, staged_pixels; // of the stage
    int64_t sums;
} conv_room;

// The most rows, columns and output channels of a block.
typedef struct conv_block {
    int64_t rows, columns, outputs;
} conv_block;

// The stage has planes of rows that are a stride apart. Row i of the taps starts in plane
// i % count, at its row i / count * lag, so the taps of one plane share most of their input.
typedef struct conv_planes {
    int64_t count, lag, rows;
} conv_planes;

static inline int64_t count_blocks(const conv_product *product, const conv2d_axis axes[2],
                                   conv_block block, int64_t images) {
    return images * product->groups * phases_of(product) * vo_ceil_div(axes[0].output, block.rows) *
           vo_ceil_div(axes[1].output, block.columns) *
           vo_ceil_div(product->outputs, block.outputs);
}

conv_room vo_conv_room(const conv_product *product, const vo_device *device);
conv_block vo_conv_block(const conv_product *product, const conv_room *room,
                         const conv2d_axis axes[2], int64_t images, int threads);
conv_planes vo_conv_planes(const conv2d_axis *y, int64_t tap_rows, int64_t output_rows);

// ---- Weights

// A panel is one block of K for up to NR outputs: [K][outputs], or for dots [outputs][K].
typedef struct conv_panel {
    int64_t group, phase;
    span outputs; // within the group
    conv_k_block block;
} conv_panel;

static inline int64_t padded_outputs(const conv_product *product, int64_t outputs) {
    return product->takes_dots ? outputs : vo_round_up(outputs, VO_LANES);
}

// In the packed weights, which are [group][phase][block of K][panel]. It counts bytes.
static inline int64_t panel_offset(const conv_product *p, const conv_panel *panel) {
    const int64_t depth = p->channels * p->kernel[0] * p->kernel[1];
    const span k = panel->block.k;
    const int64_t row = (panel->group * phases_of(p) + panel->phase) * depth + k.first;
    return (row * padded_outputs(p, p->outputs) + panel->outputs.first * k.count) *
           vo_element_bytes(p->panel_dtype);
}

// `dtype` is f32 or the product's panel_dtype.
void vo_conv_pack_panel(const conv_product *product, const void *weight, const conv_panel *panel,
                        visops_dtype dtype, void *to);

// ---- Tiles

// Up to MR pixels that follow each other in the stage, times a panel in f32.
typedef struct conv_tile {
    int64_t pixels, outputs;
    bool takes_dots;
    const float *stage;
    const int64_t *line_starts;
    int64_t lines, line_length, slice_stride;
    const float *panel;
    const float *bias;       // [NR]; NULL adds to the sums that are there
    float *sums;             // [MR][NR]
    prefetcher *prefetchers; // which take a turn for each whole slice
} conv_tile;

void vo_conv_multiply(const conv_tile *tile);

// Computes those of a folded product's sums[pixel][NR] again that are not finite, from the weights
// as they were given. The results' channels lie in one group.
void vo_conv_mend(const conv_product *product, const conv_input *input, const void *weight,
                  const float *bias, const conv_results *results, float *sums);

// ---- Calls

typedef struct conv_job {
    const conv_product *product;
    const conv_room *room;
    int64_t images;
    conv2d_axis axes[2]; // of one phase, with the padding of the first
    conv_input input;
    conv_output output;
    const char *panels; // or NULL, and then each is packed when it is needed
    const void *weight, *bias;
    char *workspace;
} conv_job;

// For each worker.
int64_t vo_conv_scratch_bytes(const conv_product *product, const conv_room *room);
void vo_conv_run(const conv_job *work, const vo_device *device, int workers);
