#include "kernels/ops/resample/shared.h"

typedef visops_preprocess_desc frame_desc;

enum { MAX_PATCH = 1 << 14, MAX_REPEAT = 1 << 10 };

static const char *const order_names[] = {"rgb", "bgr"};
static const char *const filter_names[] = {"bilinear", "bicubic", "lanczos"};
static const char *const round_names[] = {"none", "pillow"};
static const char *const format_names[] = {"rgb8", "rgba8", "grey8", "nv12"};
static const char *const matrix_names[] = {"bt601", "bt709"};
static const char *const range_names[] = {"limited", "full"};
static const char *const patch_order_names[] = {"chw", "hwc"};

#define CHOICE(member)                                                                             \
    VO_FIELD(frame_desc, member, VO_FIELD_CHOICE), .names = member##_names,                        \
                                                   .high = VO_COUNT(member##_names) - 1
#define OPTION(member, least, most)                                                                \
    VO_FIELD(frame_desc, member, VO_FIELD_INTEGER), .flags = VO_NOT_A_SIZE, .low = (least),        \
                                                    .high = (most)

static const vo_field fields[] = {
    VO_COMMON_FIELDS(VO_FLOAT_DTYPES | 1U << VISOPS_U8),
    {VO_FIELD(frame_desc, layout, VO_FIELD_CHOICE), VO_LAYOUT_CHOICES,
     .help = "memory order of the output"},
    {VO_EXTENT(frame_desc, n), .flags = VO_REQUIRED | VO_LIVE, .live_operand = RESAMPLE_INPUT,
     .help = "most frames in a call"},
    {RESAMPLE_SIDE(frame_desc, h), .flags = VO_REQUIRED, .help = "height of a frame"},
    {RESAMPLE_SIDE(frame_desc, w), .flags = VO_REQUIRED, .help = "width of a frame"},
    {RESAMPLE_SIDES(frame_desc, size, 1), .flags = VO_REQUIRED,
     .help = "of the resized frame, height first"},
    {RESAMPLE_SIDES(frame_desc, canvas, 0), .follows = "size", .help = "size of the output"},
    {RESAMPLE_SIDES(frame_desc, offset, -RESAMPLE_MAX_SIZE), .flags = VO_NOT_IN_KEY,
     .help = "of the resized frame on the canvas, from the top and the left"},
    {"fill", offsetof(frame_desc, fills), sizeof(double[FRAME_CHANNELS]), VO_FIELD_REAL,
     .flags = VO_NOT_IN_KEY | VO_PRINTS_ONE, .help = "the output's value around the frame"},
    RESAMPLE_ANTIALIAS(frame_desc),
    {CHOICE(order), .flags = VO_NOT_IN_KEY, .help = "of a frame's channels; the output is RGB"},
    {VO_FIELD(frame_desc, mean, VO_FIELD_REAL), .flags = VO_NOT_IN_KEY,
     .help = "of red, green and blue, with bytes scaled to 0 to 1"},
    {VO_FIELD(frame_desc, std, VO_FIELD_REAL), .flags = VO_NOT_IN_KEY, .help = "likewise; not 0"},
    {CHOICE(filter), .help = "of the resizing"},
    {CHOICE(round), .help = "pillow gives the bytes of Pillow's resize, and implies antialias=1"},
    {CHOICE(format), .help = "of a frame"},
    {CHOICE(matrix), .flags = VO_NOT_IN_KEY, .help = "of NV12's colours"},
    {CHOICE(range), .flags = VO_NOT_IN_KEY, .help = "of NV12's bytes"},
    {OPTION(patch, 0, MAX_PATCH), .help = "a patch's side; 0 writes an image"},
    {CHOICE(patch_order), .help = "of a patch's features"},
    {OPTION(merge, 1, MAX_PATCH), .help = "patches go by blocks with so many on a side"},
    {OPTION(repeat, 1, MAX_REPEAT), .help = "the times that a patch holds the frame"},
    {0},
};

static visops_status check_geometry(const frame_desc *d) {
    if (!d->canvas[0] || !d->canvas[1])
        return vo_invalid("canvas=" PAIR " has one side of 0", BOTH(d->canvas));
    for (int i = 0; i < 2; i++)
        if (d->offset[i] >= d->canvas[i] || d->offset[i] + d->size[i] <= 0)
            return vo_invalid("size=" PAIR " at offset=" PAIR " lies wholly off canvas=" PAIR,
                              BOTH(d->size), BOTH(d->offset), BOTH(d->canvas));
    if (d->filter == VISOPS_FILTER_LANCZOS &&
        vo_max(vo_max(d->h, d->w), vo_max(BOTH(d->size))) > LANCZOS_MAX_SIZE)
        return vo_invalid("filter=lanczos takes sides of up to 2^28");
    return VISOPS_OK;
}

static visops_status check_format(const frame_desc *d) {
    const bool is_nv12 = d->format == VISOPS_FORMAT_NV12;
    if (is_nv12 && (d->h | d->w) & 1)
        return vo_invalid("format=nv12 needs an even height and width, but has h=%" PRId64
                          " w=%" PRId64,
                          d->h, d->w);
    if (!is_nv12 && (d->matrix || d->range))
        return vo_invalid("%s needs format=nv12", d->matrix ? "matrix=bt709" : "range=full");
    if (d->order == VISOPS_ORDER_BGR && d->format > VISOPS_FORMAT_RGBA8)
        return vo_invalid("order=bgr needs format=rgb8 or rgba8");
    return VISOPS_OK;
}

static visops_status check_patches(const frame_desc *d) {
    if (!d->patch && (d->patch_order || d->merge > 1 || d->repeat > 1))
        return vo_invalid("%s needs a patch", d->patch_order ? "patch_order=hwc"
                                              : d->merge > 1 ? "merge"
                                                             : "repeat");
    if (!d->patch)
        return VISOPS_OK;
    if (d->layout != VISOPS_NCHW)
        return vo_invalid("patches have no layout; patch_order=hwc puts their channels last");
    if (d->canvas[0] % d->patch || d->canvas[1] % d->patch)
        return vo_invalid("patch=%" PRId32 " does not divide canvas=" PAIR, d->patch,
                          BOTH(d->canvas));
    const int64_t grid[] = {d->canvas[0] / d->patch, d->canvas[1] / d->patch};
    if (grid[0] % d->merge || grid[1] % d->merge)
        return vo_invalid("merge=%" PRId32 " does not divide the " PAIR " patches of canvas=" PAIR,
                          d->merge, BOTH(grid), BOTH(d->canvas));
    return VISOPS_OK;
}

static visops_status check_channel(const frame_desc *d, int i) {
    const double fill = d->fills[i];
    if (isfinite(fill) && !fits_f32(fill))
        return vo_invalid("fill=%g is beyond the range of f32", fill);
    if (d->dtype == VISOPS_U8 && (fill < 0 || fill > 255 || fill != floor(fill)))
        return vo_invalid("fill=%g: with dtype=u8 it must be an integer from 0 to 255", fill);
    if (d->dtype == VISOPS_U8 && (d->mean[i] != 0 || d->std[i] != 1))
        return vo_invalid("dtype=u8 gives the resized bytes, and takes no mean or std");
    if (d->std[i] == 0)
        return vo_invalid("std[%d] is 0, and the output is divided by it", i);
    if (fabs(d->std[i]) > 1e30)
        return vo_invalid("std[%d]=%g: must be at most 1e30", i, d->std[i]);
    if (!fits_f32((1 + fabs(d->mean[i])) / d->std[i]))
        return vo_invalid("mean[%d]=%g and std[%d]=%g take the output beyond the range of f32", i,
                          d->mean[i], i, d->std[i]);
    return VISOPS_OK;
}

// A descriptor has a member for one value too, which the key does without.
static visops_status spread_fill(frame_desc *d) {
    if (d->fill == 0 && !signbit(d->fill))
        return VISOPS_OK;
    if (isnan(d->fill))
        return vo_invalid("fill=nan: must be a number");
    if (d->fills[0] != 0 || d->fills[1] != 0 || d->fills[2] != 0)
        return vo_invalid("fill and fills are both set");
    d->fills[0] = d->fills[1] = d->fills[2] = d->fill;
    d->fill = 0;
    return VISOPS_OK;
}

static visops_status settle(void *untyped) {
    frame_desc *d = untyped;
    d->antialias |= d->round == VISOPS_ROUND_PILLOW;
    VO_TRY(spread_fill(d));
    VO_TRY(check_geometry(d));
    VO_TRY(check_format(d));
    VO_TRY(check_patches(d));
    for (int i = 0; i < FRAME_CHANNELS; i++)
        VO_TRY(check_channel(d, i));
    return VISOPS_OK;
}

static visops_tensor describe_output(const frame_desc *d) {
    const int64_t side = d->patch;
    if (!side)
        return visops_image(NULL, d->dtype, d->layout, d->n, FRAME_CHANNELS, BOTH(d->canvas));
    const int64_t patches = d->canvas[0] / side * (d->canvas[1] / side);
    return visops_dense(NULL, d->dtype, 3,
                        (const int64_t[]){d->n, patches, FRAME_CHANNELS * side * side * d->repeat});
}

static void describe(const void *untyped, visops_tensor *tensors) {
    const frame_desc *d = untyped;
    const int64_t frames[] = {d->n, d->h, d->w, d->format == VISOPS_FORMAT_RGBA8 ? 4 : 3};
    const int64_t blocks[] = {d->format == VISOPS_FORMAT_NV12 ? d->n : 0, d->h / 2, d->w / 2, 2};
    tensors[RESAMPLE_INPUT] =
        visops_dense(NULL, VISOPS_U8, d->format > VISOPS_FORMAT_RGBA8 ? 3 : 4, frames);
    tensors[RESAMPLE_OUTPUT] = describe_output(d);
    tensors[FRAME_CHROMA] = visops_dense(NULL, VISOPS_U8, 4, blocks);
}

static void classify(const void *desc, visops_sku *sku) {
    sku->auxiliary_dtype = VISOPS_U8;
    sku->layout = ((const frame_desc *)desc)->layout;
}

// What a crop leaves out is not read.
static vo_cost cost(const void *desc, const visops_tensor *tensors) {
    const frame_desc *d = desc;
    double share = 1;
    for (int i = 0; i < 2; i++)
        share *=
            (double)(vo_min(d->offset[i] + d->size[i], d->canvas[i]) - vo_max(d->offset[i], 0)) /
            (double)d->size[i];
    const int64_t frames =
        vo_tensor_bytes(&tensors[RESAMPLE_INPUT]) + vo_tensor_bytes(&tensors[FRAME_CHROMA]);
    return (vo_cost){share * (double)frames + (double)vo_tensor_bytes(&tensors[RESAMPLE_OUTPUT]),
                     0};
}

const vo_operator vo_preprocess = {
    .name = "preprocess",
    .category = "conversion",
    .summary = "resizes, crops, pads and normalises frames of bytes, to images or patches",
    .defaults = &(const frame_desc)VISOPS_PREPROCESS_DESC_INIT,
    .first_desc_size = VO_SIZE_THROUGH(frame_desc, filter),
    .operands_after_threads = 1,
    .fields = fields,
    .operands = {{"input", .role = VISOPS_INPUT, .sizes = "n h w", .view = VO_FRAMES,
                  .folds = true},
                 {"output", .role = VISOPS_OUTPUT, .folds = true},
                 {"chroma", .role = VISOPS_INPUT, .view = VO_FRAMES, .folds = true,
                  .unaligned = true, .switched_by = "format", .unused_up_to = VISOPS_FORMAT_GREY8}},
    .variants = vo_preprocess_variants,
    .default_order = vo_resample_default_order,
    .settle = settle,
    .describe = describe,
    .classify = classify,
    .headroom = vo_resample_headroom,
    .reference = vo_preprocess_reference,
    .cost = cost,
};
