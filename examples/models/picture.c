#include "picture.h"

#include "exif.h"

#include <inttypes.h>
#include <math.h>
#include <stb_image.h>
#include <stb_image_write.h>
#include <stdlib.h>
#include <string.h>

// In formats without compression, stb takes the bytes that a truncated file lacks for zeros.
typedef struct source {
    const char *bytes;
    size_t size, position;
    bool is_truncated;
} source;

// It fills a buffer of 128 bytes on spec, and needs all of any other read.
static int read_bytes(void *user, char *to, int wanted) {
    source *s = user;
    const size_t left = s->size - s->position,
                 count = left < (size_t)wanted ? left : (size_t)wanted;
    s->is_truncated |= wanted == 128 ? !count : count < (size_t)wanted;
    memcpy(to, s->bytes + s->position, count);
    s->position += count;
    return (int)count;
}

static void skip_bytes(void *user, int count) {
    source *s = user;
    s->position = (size_t)count < s->size - s->position ? s->position + (size_t)count : s->size;
}

static int is_at_end(void *user) {
    return ((source *)user)->position == ((source *)user)->size;
}

// stb does not scale a PNM's values by their maximum, and reads 16-bit ones out of bounds.
static bool is_scaled_pnm(const char *bytes, size_t size) {
    if (size < 2 || bytes[0] != 'P' || (bytes[1] != '5' && bytes[1] != '6'))
        return false;
    const char *header = text("%.*s", size < 4096 ? (int)size : 4096, bytes) + 2;
    long number = 0;
    for (int field = 0; field < 3; field++) { // the width, the height and the maximum
        while (*(header += strspn(header, " \t\r\n")) == '#')
            header += strcspn(header, "\r\n");
        number = strtol(header, (char **)&header, 10);
    }
    return number != 255;
}

static visops_tensor upright(const stbi_uc *pixels, int height, int width, int orientation) {
    const bool transposes = orientation >= 5, flips_rows = strchr("3467", '0' + orientation),
               flips_columns = strchr("2378", '0' + orientation);
    visops_tensor frame =
        visops_dense(NULL, VISOPS_U8, 3,
                     (int64_t[]){transposes ? width : height, transposes ? height : width, 3});
    stbi_uc *to = frame.data = take(elements_of(&frame), 1);
    for (int64_t y = 0; y < height; y++)
        for (int64_t x = 0; x < width; x++, pixels += 3) {
            const int64_t row = flips_rows ? height - 1 - y : y;
            const int64_t column = flips_columns ? width - 1 - x : x;
            memcpy(to + 3 * (transposes ? column * height + row : row * width + column), pixels, 3);
        }
    return frame;
}

visops_tensor decode_picture(const char *path, const char *bytes, size_t size) {
    static const stbi_io_callbacks callbacks = {read_bytes, skip_bytes, is_at_end};
    source file = {.bytes = bytes, .size = size};
    if (is_scaled_pnm(file.bytes, file.size))
        fail("%s: it is a PNM picture whose maximum is not 255", path);
    int width, height;
    stbi_uc *pixels = stbi_load_from_callbacks(&callbacks, &file, &width, &height, &(int){0}, 3);
    if (!pixels || file.is_truncated)
        fail("%s: cannot read it as a PNG, JPEG, BMP, GIF or PNM picture: %s", path,
             pixels ? "it is truncated" : stbi_failure_reason());
    if (width < 1 || height < 1)
        fail("%s: it has no pixels", path);
    const visops_tensor frame =
        upright(pixels, height, width, exif_orientation(file.bytes, file.size));
    stbi_image_free(pixels);
    return frame;
}

static void write_bytes(void *file, void *bytes, int size) {
    fwrite(bytes, 1, (size_t)size, file);
}

void write_png(const char *path, const visops_tensor *frames) {
    const int64_t height = frames->shape[0] * frames->shape[1], width = frames->shape[2];
    if (height * (3 * width + 1) > INT32_MAX / 4) // stb counts in int, and doubles its buffers
        fail("%s: %" PRId64 "x%" PRId64 " pixels are too many for a PNG", path, width, height);
    const draft d = start_file(path);
    if (!stbi_write_png_to_func(write_bytes, d.file, (int)width, (int)height, 3, frames->data, 0))
        fail("out of memory");
    finish_file(&d);
}

// `preprocess` divides bytes by 255, so any other factor goes into the mean and the deviation.
static const char *per_channel(config c, const char *key, const double otherwise[3], double scale) {
    const cJSON *item = config_item(c, key);
    double values[3];
    for (int i = 0; i < 3; i++) {
        const cJSON *own = cJSON_GetArraySize(item) == 3 ? cJSON_GetArrayItem(item, i) : item;
        values[i] = (item ? cJSON_GetNumberValue(own) : otherwise[i]) / scale;
        if (!isfinite(values[i]))
            refuse_option(c, key, "but must be a number or three");
    }
    return text("%.9g,%.9g,%.9g", values[0], values[1], values[2]);
}

// These would pad a picture, or cut it into several.
static void refuse_other_steps(config c) {
    static const char *const keys[] = {"pad_size", "do_pan_and_scan", "do_image_splitting",
                                       "image_grid_pinpoints"};
    for (int i = 0; i < COUNT(keys); i++)
        if (config_item(c, keys[i]) && !cJSON_IsFalse(config_item(c, keys[i])))
            refuse_option(c, keys[i], "which is not implemented");
}

void preprocess(const tower *t, const processor_defaults *defaults, request *r, int64_t height,
                int64_t width, const char *keys, int32_t rank, const int64_t *shape) {
    static const char *const filters[] = {NULL, "lanczos", "bilinear", "bicubic"}; // by Pillow
    const config c = t->processor;
    refuse_other_steps(c);
    if (!config_flag(c, "do_resize", true) &&
        (height != r->frame.shape[0] || width != r->frame.shape[1]))
        refuse_option(c, "do_resize", text("but %s needs a resize", r->path));
    const double resample = config_real(c, "resample", 3);
    if (resample != 1 && resample != 2 && resample != 3)
        refuse_option(c, "resample", "which is not implemented");
    const double scale =
        255 * (config_flag(c, "do_rescale", true) ? config_real(c, "rescale_factor", 1. / 255) : 1);
    const char *normalisation =
        config_flag(c, "do_normalize", defaults->normalizes)
            ? text("mean=%s std=%s", per_channel(c, "image_mean", defaults->mean, scale),
                   per_channel(c, "image_std", defaults->std, scale))
            : text("std=%.9g", 1 / scale);
    r->preprocess = text("preprocess dtype=f32 n=1 h=%" PRId64 " w=%" PRId64 " size=%" PRId64
                         "x%" PRId64 " filter=%s round=pillow %s %s",
                         r->frame.shape[0], r->frame.shape[1], height, width,
                         filters[(int)resample], normalisation, keys);
    add_tensor(&r->inputs, "pixel_values", visops_dense(NULL, VISOPS_F32, rank, shape));
}

// From {"height": h, "width": w}, or from one number for both.
static void read_sides(config c, const char *key, int otherwise, int64_t sides[2]) {
    const bool is_object = cJSON_IsObject(config_item(c, key));
    for (int i = 0; i < 2; i++) {
        sides[i] = is_object ? config_count(config_section(c, key), i ? "width" : "height", 0)
                             : config_count(c, key, otherwise);
        if (!sides[i])
            refuse_option(c, key, "which is not implemented");
    }
}

// 0 if the processor gives both sides.
static int short_side_of(config c, const processor_defaults *defaults) {
    if (!cJSON_IsObject(config_item(c, "size")))
        return defaults->short_side ? config_count(c, "size", defaults->short_side) : 0;
    const config size = config_section(c, "size");
    if (config_item(size, "longest_edge"))
        refuse_option(size, "longest_edge", "which is not implemented");
    return config_count(size, "shortest_edge", 0);
}

static void scale_short_side(int64_t size[2], int64_t short_side) {
    const int64_t shorter = size[size[1] < size[0]];
    for (int i = 0; i < 2; i++)
        size[i] = size[i] * short_side / shorter;
}

static void crop_centre(const tower *t, const processor_defaults *defaults, request *r,
                        const int64_t size[2], const int64_t canvas[2]) {
    preprocess(t, defaults, r, size[0], size[1],
               text("canvas=%" PRId64 "x%" PRId64 " offset=%" PRId64 "x%" PRId64, canvas[0],
                    canvas[1], (canvas[0] - size[0]) / 2, (canvas[1] - size[1]) / 2),
               4, (int64_t[]){1, 3, canvas[0], canvas[1]});
}

void resize_and_crop(const tower *t, const processor_defaults *defaults, request *r) {
    const config c = t->processor;
    const int short_side = short_side_of(c, defaults);
    int64_t size[2] = {r->frame.shape[0], r->frame.shape[1]};
    if (config_flag(c, "do_resize", true) && !short_side)
        read_sides(c, "size", defaults->crop, size);
    else if (config_flag(c, "do_resize", true))
        scale_short_side(size, short_side);

    int64_t canvas[2] = {size[0], size[1]};
    // A saved processor lists all its steps, and ViT's has no crop.
    const bool is_saved = config_item(c, "image_processor_type");
    if (config_flag(c, "do_center_crop", defaults->short_side && !is_saved))
        read_sides(c, "crop_size", defaults->crop, canvas);
    if (canvas[0] > size[0] || canvas[1] > size[1])
        refuse_option(c, "crop_size", "which is more than the resized picture");
    crop_centre(t, defaults, r, size, canvas);
}

void resize_and_crop_a_share(const tower *t, request *r) {
    enum { UNCROPPED = 384 };
    static const processor_defaults defaults = {UNCROPPED, 0, true, {.5, .5, .5}, {.5, .5, .5}};
    const config c = t->processor;
    const int side = short_side_of(c, &defaults);
    const double share = config_real(c, "crop_pct", 224. / 256);
    if (!side)
        refuse_option(c, "size", "but must have a shortest_edge");
    if (share < 0.01 || share > 1)
        refuse_option(c, "crop_pct", "but must be from 0.01 to 1");
    if (config_flag(c, "do_center_crop", false))
        refuse_option(c, "do_center_crop", "which is not implemented");
    int64_t size[2] = {r->frame.shape[0], r->frame.shape[1]};
    const int64_t square[2] = {side, side};
    if (!config_flag(c, "do_resize", true)) {
        crop_centre(t, &defaults, r, size, size);
    } else if (side < UNCROPPED) {
        scale_short_side(size, (int64_t)(side / share));
        crop_centre(t, &defaults, r, size, square);
    } else {
        crop_centre(t, &defaults, r, square, square);
    }
}
