// No call here has two arguments that draw, as compilers differ on their order.
#include "tests/generators.h"

#include "core/dtype.h"
#include "visops/roi_align_fpn.h"

// Appends " key=value", and gives the value.
static int put(vo_text *line, const char *key, int value) {
    vo_append(line, " %s=%d", key, value);
    return value;
}

static void put_pair(vo_text *line, const char *key, const int *pair) {
    vo_append(line, " %s=%dx%d", key, pair[0], pair[1]);
}

// As draw_size, but half are rounded up, to allow wide loads.
static int draw_width(vo_random *random, int most) {
    static const int multiples[] = {1, 1, 4, 8};
    const int size = draw_size(random, most);
    return (int)vo_round_up(size, ONE_OF(random, multiples));
}

// The last extent, which keeps a problem within so many elements. One in 16 gets far more room.
static int draw_rest(vo_random *random, int elements, int other_extents) {
    const int room = draw(random, 0, 15) ? elements : 16 * elements;
    return draw_width(random, 1 + room / other_extents);
}

static void draw_arg_reduce(vo_random *random, vo_text *line) {
    const int inner = put(line, "inner", draw(random, 0, 1) ? 1 : draw_width(random, 2000));
    const int outer = put(line, "outer", draw_size(random, 50));
    put(line, "reduced", draw_rest(random, 100000, outer * inner));
}

static void draw_gelu(vo_random *random, vo_text *line) {
    put(line, "count", draw_rest(random, 50000, 1));
}

static void draw_linear(vo_random *random, vo_text *line) {
    put(line, "rows", draw_size(random, 300));
    put(line, "in", draw_width(random, 600));
    put(line, "out", draw_width(random, 400));
}

static void draw_recurrence(vo_random *random, vo_text *line) {
    put(line, "batch", draw_size(random, 40));
    put(line, "seq", draw_size(random, 12));
    put(line, "input", draw_width(random, 100));
    put(line, "hidden", draw_width(random, 300));
    put(line, "layers", draw_size(random, 3));
}

static void draw_upscaled_images(vo_random *random, vo_text *line) {
    put(line, "n", draw_size(random, 3));
    put(line, "h", draw_size(random, 7));
    put(line, "w", draw_width(random, 24));
}

static void draw_conv_transpose2x2(vo_random *random, vo_text *line) {
    draw_upscaled_images(random, line);
    put(line, "c", draw_width(random, 300));
    put(line, "out", draw_width(random, 80));
}

static void draw_eps(vo_random *random, vo_text *line) {
    static const char *const epsilons[] = {"1e-12", "1e-5", "0.5"};
    vo_append(line, " eps=%s", ONE_OF(random, epsilons));
}

static void draw_mask_upscale(vo_random *random, vo_text *line) {
    draw_upscaled_images(random, line);
    put(line, "c", draw(random, 0, 1) ? 256 : 8 * draw_size(random, 40));
    put(line, "masks", draw_size(random, 10) - 1);
    draw_eps(random, line);
}

static void draw_norm(vo_random *random, vo_text *line, int channels) {
    const int n = put(line, "n", draw_size(random, 6)), h = put(line, "h", draw_size(random, 30));
    put(line, "w", draw_rest(random, 60000, n * put(line, "c", channels) * h));
    draw_eps(random, line);
}

static void draw_group_norm(vo_random *random, vo_text *line) {
    const int groups = put(line, "groups", draw_size(random, 40));
    draw_norm(random, line, groups * draw_size(random, 40));
}

static void draw_layer_norm2d(vo_random *random, vo_text *line) {
    draw_norm(random, line, draw_width(random, 1500));
}

static void draw_resize_nearest2x(vo_random *random, vo_text *line) {
    const int n = put(line, "n", draw_size(random, 4)), c = put(line, "c", draw_width(random, 70));
    const int h = put(line, "h", draw_size(random, 20));
    put(line, "w", draw_rest(random, 20000, n * c * h));
}

static void draw_reverse(vo_random *random, vo_text *line) {
    const int rank = draw(random, 1, VISOPS_MAX_RANK), first = draw(random, 0, rank - 1);
    int64_t shape[VISOPS_MAX_RANK];
    for (int k = 0, room = 50000; k < rank; k++) {
        const int extent = k ? draw_size(random, (int)vo_min(room, 40)) : draw_width(random, 3000);
        shape[(first + k) % rank] = extent;
        room /= extent;
    }
    vo_append(line, " %s", shape_and_axes(shape, rank, draw(random, 1, (1 << rank) - 1)));
}

static void draw_rgb(vo_random *random, vo_text *line) {
    const int factor = put(line, "factor", draw_size(random, 20));
    const int n = put(line, "n", draw_size(random, 4));
    const int h = put(line, "h", factor * draw_size(random, 12));
    put(line, "w", factor * draw_rest(random, 20000, n * h * factor));
}

static void draw_resize_bilinear(vo_random *random, vo_text *line) {
    static const int channels[] = {1, 2, 3, 4, 5, 8, 19, 40};
    const int c = put(line, "c", ONE_OF(random, channels));
    put(line, "n", draw_size(random, 2));
    put(line, "h", draw_size(random, 90));
    put(line, "w", draw_width(random, 2000 / c));
    const int height = draw_size(random, 90);
    put_pair(line, "size", (const int[]){height, draw_size(random, 2000 / c)});
}

static void draw_preprocess(vo_random *random, vo_text *line) {
    put(line, "n", draw_size(random, 2));
    put(line, "h", draw_size(random, 90));
    put(line, "w", draw_width(random, 900));
    int size[2], canvas[2], offset[2];
    for (int k = 0; k < 2; k++) {
        size[k] = draw_size(random, k ? 700 : 70);
        offset[k] = draw_size(random, k ? 300 : 30) - 1;
        canvas[k] = offset[k] + size[k] + draw_size(random, k ? 300 : 30) - 1;
    }
    put_pair(line, "size", size);
    put_pair(line, "canvas", canvas);
    put_pair(line, "offset", offset);
    if (draw(random, 0, 3))
        vo_append(line, " fill=-0.3 mean=0.485,0.456,0.406 std=0.229,0.224,-2");
}

static void draw_mask_postprocess(vo_random *random, vo_text *line) {
    put(line, "n", draw_size(random, 5));
    put(line, "h", draw_size(random, 200));
    put(line, "w", draw_size(random, 200));
    const bool has_canvas = draw(random, 0, 2);
    int canvas[2], crop[2], size[2];
    for (int k = 0; k < 2; k++) {
        canvas[k] = has_canvas ? draw_size(random, 400) : 0;
        crop[k] = has_canvas ? draw(random, 1, canvas[k]) : 0;
        size[k] = draw_size(random, k ? 2500 : 200);
    }
    put_pair(line, "canvas", canvas);
    put_pair(line, "crop", crop);
    put_pair(line, "size", size);
    vo_append(line, " threshold=%g", 0.6 * draw(random, -1, 3));
    vo_append(line, " margin=%g", 0.3 * draw(random, 0, 3));
}

static void draw_nms(vo_random *random, vo_text *line) {
    const int boxes = put(line, "boxes", draw_size(random, 3000));
    vo_append(line, " iou=%g", draw(random, 0, 20) / 20.0);
    if (draw(random, 0, 1))
        put(line, "max_keep", draw_size(random, 2 * boxes));
    if (!draw(random, 0, 3))
        vo_append(line, " min_score=0.6");
}

// Gives the map's height and width.
static void draw_pooling(vo_random *random, vo_text *line, int *map) {
    static const char *const scales[] = {"1", "0.25", "0.0625", "0.3"};
    put(line, "n", draw(random, 1, 3));
    put(line, "c", draw(random, 0, 1) ? draw(random, 1, 40) : draw_width(random, 140));
    map[0] = put(line, "h", draw(random, 1, 40));
    map[1] = put(line, "w", draw(random, 1, 40));
    put(line, "rois", draw(random, 0, 7) ? draw(random, 1, 12) : draw_size(random, 150));
    const int rows = draw(random, 1, 9);
    put_pair(line, "pooled", (const int[]){rows, draw(random, 1, 9)});
    put(line, "sampling", draw(random, 0, 4));
    vo_append(line, " scale=%s", ONE_OF(random, scales));
}

static void draw_roi_align(vo_random *random, vo_text *line) {
    draw_pooling(random, line, (int[2]){0});
}

static void draw_roi_align_fpn(vo_random *random, vo_text *line) {
    int map[2];
    draw_pooling(random, line, map);
    const int levels = put(line, "levels", draw(random, 1, VISOPS_MAX_LEVELS));
    put(line, "canonical_level", draw(random, 2, 5));
    put(line, "canonical_size", draw(random, 10, 224));
    const bool halves = draw(random, 0, 2);
    for (int level = 1; level < levels && !halves; level++) {
        vo_append(line, "%s%d", level > 1 ? "," : " level_sizes=", draw(random, 1, map[0]));
        vo_append(line, "x%d", draw(random, 1, map[1]));
    }
}

static const generator generators[] = {
    {"arg_reduce", draw_arg_reduce, .swept = 80},
    {"conv_transpose2x2", draw_conv_transpose2x2, .swept = 40},
    {"gelu", draw_gelu, .swept = 30},
    {"group_norm", draw_group_norm, .swept = 80},
    {"gru", draw_recurrence, .swept = 10},
    {"layer_norm2d", draw_layer_norm2d, .swept = 60},
    {"linear", draw_linear, .swept = 30},
    {"mask_postprocess", draw_mask_postprocess, .swept = 90},
    {"mask_upscale", draw_mask_upscale, .swept = 20},
    {"nms", draw_nms, .swept = 60, .swept_wholly = true},
    {"preprocess", draw_preprocess, .swept = 90},
    {"resize_bilinear", draw_resize_bilinear, .swept = 90},
    {"resize_nearest2x", draw_resize_nearest2x, .swept = 50},
    {"reverse", draw_reverse, .swept = 120},
    {"rgb_decode", draw_rgb, .swept = 80},
    {"rgb_encode", draw_rgb, .swept = 40},
    {"rnn", draw_recurrence, .swept = 10},
    {"roi_align", draw_roi_align, .swept = 60, .swept_wholly = true},
    {"roi_align_backward", draw_roi_align, .swept = 60, .swept_wholly = true},
    {"roi_align_fpn", draw_roi_align_fpn, .swept = 60, .swept_wholly = true},
};

const generator *generator_of(const vo_operator *op) {
    for (int i = 0; i < VO_COUNT(generators); i++)
        if (!strcmp(generators[i].operator_name, op->name))
            return &generators[i];
    fail_msg("%s has no generator in " __FILE__, op->name);
    return NULL;
}

static const char *draw_dtype(vo_random *random, unsigned allowed) {
    for (;;) {
        const int dtype = draw(random, 0, VO_DTYPE_COUNT - 1);
        if (allowed >> dtype & 1)
            return vo_dtypes[dtype].name;
    }
}

static void draw_options(const vo_field *fields, vo_random *random, vo_text *line) {
    for (const vo_field *field = fields; field->name; field++) {
        if (field->kind == VO_FIELD_DTYPE)
            vo_append(line, " %s=%s", field->name, draw_dtype(random, field->allowed));
        else if (field->kind == VO_FIELD_CHOICE)
            vo_append(line, " %s=%s", field->name,
                      field->names[draw(random, (int)field->low, (int)field->high)]);
        else if (field->kind == VO_FIELD_FLAG)
            put(line, field->name, draw(random, 0, 1));
    }
}

const char *random_line(const vo_operator *op, vo_random *random) {
    char buffer[VO_MAX_KEY];
    vo_text line = VO_TEXT(buffer);
    vo_append(&line, "%s", op->name);
    draw_options(op->fields, random, &line);
    generator_of(op)->draw_numbers(random, &line);
    const int alignment = draw(random, 0, 5);
    put(&line, "align", alignment < 2 ? 1 : alignment < 5 ? 16 : 2 << draw(random, 0, 7));
    if (!draw(random, 0, 2))
        vo_append(&line, " math=tf32 deterministic=0");
    return format("%s", buffer);
}
