#include "kernels/ops/pixel_shuffle/pixel_shuffle.h"

#include "core/dtype.h"

#include <inttypes.h>

enum { MAX_FACTOR = 128 }; // so that an extent times its square cannot overflow

#define EXTENT(member) VO_EXTENT(visops_pixel_shuffle_desc, member)

static const vo_field fields[] = {
    VO_COMMON_FIELDS(VO_FLOAT_DTYPES),
    {VO_FIELD(visops_pixel_shuffle_desc, layout, VO_FIELD_CHOICE), VO_LAYOUT_CHOICES,
     .help = "memory order of the images"},
    {EXTENT(n), .flags = VO_REQUIRED | VO_LIVE, .live_operand = SHUFFLE_INPUT,
     .help = "most images in a call"},
    {EXTENT(c), .flags = VO_REQUIRED, .help = "channels of the input"},
    {EXTENT(h), .flags = VO_REQUIRED, .help = "height of the input"},
    {EXTENT(w), .flags = VO_REQUIRED, .help = "width of the input"},
    {VO_FIELD(visops_pixel_shuffle_desc, factor, VO_FIELD_INTEGER), .low = 1, .high = MAX_FACTOR,
     .flags = VO_REQUIRED | VO_NOT_A_SIZE, .help = "by which the height and the width grow"},
    {VO_FIELD(visops_pixel_shuffle_desc, inverse, VO_FIELD_FLAG),
     .help = "1 shrinks them, and moves pixels into channels"},
    VO_PITCHED_FIELD(visops_pixel_shuffle_desc, VO_CHANNEL_SLICES),
    {0},
};

static visops_status settle(void *untyped) {
    const visops_pixel_shuffle_desc *d = untyped;
    if (!d->inverse && d->c % (d->factor * d->factor))
        return vo_invalid("factor=%" PRId64 ": its square does not divide c=%" PRId64, d->factor,
                          d->c);
    if (d->inverse && (d->h % d->factor || d->w % d->factor))
        return vo_invalid("factor=%" PRId64 ": does not divide %s=%" PRId64, d->factor,
                          d->h % d->factor ? "h" : "w", d->h % d->factor ? d->h : d->w);
    return VISOPS_OK;
}

static void describe(const void *untyped, visops_tensor *tensors) {
    const visops_pixel_shuffle_desc *d = untyped;
    const int64_t f = vo_max(d->factor, 1);
    tensors[SHUFFLE_INPUT] = visops_image(NULL, d->dtype, d->layout, d->n, d->c, d->h, d->w);
    tensors[SHUFFLE_OUTPUT] =
        d->inverse
            ? visops_image(NULL, d->dtype, d->layout, d->n, d->c * f * f, d->h / f, d->w / f)
            : visops_image(NULL, d->dtype, d->layout, d->n, d->c / (f * f), d->h * f, d->w * f);
}

static void classify(const void *desc, visops_sku *sku) {
    sku->layout = ((const visops_pixel_shuffle_desc *)desc)->layout;
}

static void reference(const void *untyped, const visops_tensor *tensors, int operand,
                      vo_expected *elements, int64_t count) {
    const visops_pixel_shuffle_desc *d = untyped;
    const visops_tensor *input = &tensors[SHUFFLE_INPUT];
    const int64_t f = d->factor, *strides = input->strides;
    for (vo_expected *element = elements; element < elements + count; element++) {
        int64_t at[4];
        vo_tensor_position(&tensors[operand], element->offset, at);
        const int64_t c = d->inverse ? at[1] / (f * f) : (at[1] * f + at[2] % f) * f + at[3] % f,
                      y = d->inverse ? at[2] * f + at[1] / f % f : at[2] / f,
                      x = d->inverse ? at[3] * f + at[1] % f : at[3] / f;
        element->value =
            vo_load(input->dtype, input->data,
                    at[0] * strides[0] + c * strides[1] + y * strides[2] + x * strides[3]);
        element->scale = 1;
    }
}

weave vo_weave(const void *desc, const vo_call *call) {
    const visops_pixel_shuffle_desc *d = desc;
    const int smaller = d->inverse ? SHUFFLE_OUTPUT : SHUFFLE_INPUT,
              larger = d->inverse ? SHUFFLE_INPUT : SHUFFLE_OUTPUT;
    visops_tensor tensors[2];
    describe(d, tensors);
    const int64_t f = d->factor, c = tensors[larger].shape[1], h = tensors[smaller].shape[2],
                  w = tensors[smaller].shape[3];
    if (d->layout == VISOPS_NCHW)
        return (weave){.axes = {{f, 1, h * w},
                                {w, f, 1},
                                {f, w * f, f * h * w},
                                {h, f * w * f, w},
                                {d->n * c, h * f * w * f, f * f * h * w}},
                       .along = 1,
                       .woven = larger,
                       .strands = smaller};
    const int64_t row = call ? vo_pitch(call, smaller) : c * f * f,
                  strand = call ? vo_pitch(call, larger) : c;
    return (weave){.axes = {{f, 1, strand},
                            {f, f, w * f * strand},
                            {c, f * f, 1},
                            {w, row, f * strand},
                            {d->n * h, w * row, f * w * f * strand}},
                   .along = 2,
                   .woven = smaller,
                   .strands = larger};
}

int64_t vo_pixel_shuffle_bytes(const vo_problem *problem) {
    visops_tensor tensors[2];
    describe(&problem->desc, tensors);
    return vo_tensor_bytes(&tensors[SHUFFLE_INPUT]);
}

// Tiles repay their start only in wide units, and with several for each multiprocessor.
static void default_order(const vo_problem *problem, const vo_device *device,
                          const visops_preference *preference, vo_order *order) {
    (void)preference;
    const vo_desc *d = &problem->desc.common;
    const weave w = vo_weave(d, NULL);
    if (d->align < 8 || w.axes[w.along].extent * (int64_t)visops_dtype_size(d->dtype) % 8 ||
        vo_pixel_shuffle_bytes(problem) < 64 * VO_KIB * device->identity.units)
        VO_PREFER(order, "columns");
}

static const vo_variant *const variants[] = {
#ifdef VO_WITH_CUDA
    &vo_pixel_shuffle_tiles_cuda,
    &vo_pixel_shuffle_columns_cuda,
#endif
    VO_CPU_VARIANT(vo_pixel_shuffle_rows),
    NULL,
};

const vo_operator vo_pixel_shuffle = {
    .name = "pixel_shuffle",
    .category = "movement",
    .summary = "moves channels into blocks of pixels, or back",
    .defaults = &(const visops_pixel_shuffle_desc)VISOPS_PIXEL_SHUFFLE_DESC_INIT,
    .first_desc_size = VO_SIZE_THROUGH(visops_pixel_shuffle_desc, reserved),
    .fields = fields,
    .operands = {{"input", .role = VISOPS_INPUT, .sizes = "n c h w", .view = VO_PIXELS},
                 {"output", .role = VISOPS_OUTPUT, .view = VO_PIXELS}},
    .variants = variants,
    .settle = settle,
    .describe = describe,
    .classify = classify,
    .default_order = default_order,
    .reference = reference,
};
