// rgb_encode and rgb_decode. The encoder's descriptor is the start of the decoder's.
#include "kernels/ops/rgb/rgb.h"

#include "core/dtype.h"

#include <inttypes.h>
#include <math.h>

typedef visops_rgb_encode_desc rgb_desc;
_Static_assert(offsetof(visops_rgb_decode_desc, out) == sizeof(rgb_desc), "a common start");

static const char *const encoding_names[] = {"unit", "symmetric"};

#define EXTENT(member) VO_FIELD(rgb_desc, member, VO_FIELD_INTEGER), .high = INT64_C(1) << 40

// clang-format off
#define SHARED_FIELDS                                                                              \
    VO_COMMON_FIELDS(VO_FLOAT_DTYPES),                                                             \
    {EXTENT(n), .flags = VO_REQUIRED | VO_LIVE, .live_operand = RGB_INPUT,                         \
     .help = "most frames in a call"},                                                             \
    {EXTENT(h), .flags = VO_REQUIRED, .help = "height of a frame"},                                \
    {EXTENT(w), .flags = VO_REQUIRED, .help = "width of a frame"},                                 \
    {VO_FIELD(rgb_desc, factor, VO_FIELD_INTEGER), .low = 1, .high = 256,                          \
     .help = "views along each axis; divides h and w"},                                            \
    {VO_FIELD(rgb_desc, encoding, VO_FIELD_CHOICE), .names = encoding_names,                       \
     .high = VISOPS_ENCODING_SYMMETRIC, .help = "bytes stand for 0 to 1, or for -1 to 1"}
// clang-format on

static const vo_field encode_fields[] = {SHARED_FIELDS, {0}};

static const vo_field decode_fields[] = {
    SHARED_FIELDS,
    {VO_FIELD(visops_rgb_decode_desc, out, VO_FIELD_DTYPE),
     .allowed = 1U << VISOPS_F32 | 1U << VISOPS_U8, .help = "type of the frames"},
    {0},
};

static visops_status settle(void *untyped) {
    const rgb_desc *d = untyped;
    if (d->h % d->factor || d->w % d->factor)
        return vo_invalid("%s=%" PRId64 " is not a multiple of factor=%" PRId32,
                          d->h % d->factor ? "h" : "w", d->h % d->factor ? d->h : d->w, d->factor);
    return VISOPS_OK;
}

static visops_tensor views_of(const rgb_desc *d) {
    return visops_image(NULL, d->dtype, VISOPS_NCHW, d->n * d->factor * d->factor, 3,
                        d->h / d->factor, d->w / d->factor);
}

static visops_tensor frames_of(const rgb_desc *d, visops_dtype dtype) {
    return visops_frames(NULL, dtype, d->n, d->h, d->w, 3 * d->w);
}

static void describe_encode(const void *desc, visops_tensor *tensors) {
    tensors[RGB_INPUT] = frames_of(desc, VISOPS_U8);
    tensors[RGB_OUTPUT] = views_of(desc);
}

static void describe_decode(const void *desc, visops_tensor *tensors) {
    tensors[RGB_INPUT] = views_of(desc);
    tensors[RGB_OUTPUT] = frames_of(desc, ((const visops_rgb_decode_desc *)desc)->out);
}

static void classify_encode(const void *desc, visops_sku *sku) {
    (void)desc;
    sku->auxiliary_dtype = VISOPS_U8;
}

static void classify_decode(const void *desc, visops_sku *sku) {
    sku->auxiliary_dtype = ((const visops_rgb_decode_desc *)desc)->out;
}

static void reference_encode(const void *untyped, const visops_tensor *tensors, int operand,
                             vo_expected *elements, int64_t count) {
    (void)operand;
    const rgb_desc *d = untyped;
    const int64_t f = d->factor;
    for (vo_expected *element = elements; element < elements + count; element++) {
        int64_t at[4];
        vo_tensor_position(&tensors[RGB_OUTPUT], element->offset, at);
        const int64_t frame = at[0] / (f * f), y = at[2] * f + at[0] / f % f,
                      x = at[3] * f + at[0] % f;
        const float byte = (float)vo_load(VISOPS_U8, tensors[RGB_INPUT].data,
                                          ((frame * d->h + y) * d->w + x) * 3 + at[1]);
        float rounded;
        vo_store(d->dtype, &rounded, 0,
                 d->encoding == VISOPS_ENCODING_UNIT ? byte / 255 : byte / 127.5F - 1);
        element->value = vo_load(d->dtype, &rounded, 0);
        element->scale = 1;
    }
}

static void reference_decode(const void *untyped, const visops_tensor *tensors, int operand,
                             vo_expected *elements, int64_t count) {
    (void)operand;
    const visops_rgb_decode_desc *d = untyped;
    const int64_t f = d->factor, *strides = tensors[RGB_INPUT].strides;
    for (vo_expected *element = elements; element < elements + count; element++) {
        int64_t at[4];
        vo_tensor_position(&tensors[RGB_OUTPUT], element->offset, at);
        const int64_t view = (at[0] * f + at[1] % f) * f + at[2] % f;
        const float x = (float)vo_load(d->dtype, tensors[RGB_INPUT].data,
                                       view * strides[0] + at[3] * strides[1] +
                                           at[1] / f * strides[2] + at[2] / f);
        // fmaxf turns NaN into its other argument.
        const float level = d->encoding == VISOPS_ENCODING_UNIT
                                ? x * 255
                                : rintf((fminf(fmaxf(x, -1), 1) + 1) * 127.5F);
        element->value = d->out == VISOPS_U8 ? rintf(fminf(fmaxf(level, 0), 255)) : level;
        element->scale = 1;
    }
}

rgb_shape vo_rgb_shape(const vo_problem *problem, const vo_call *call) {
    const rgb_desc *d = call ? call->desc : &problem->desc;
    const int operand = problem->op == &vo_rgb_encode ? RGB_INPUT : RGB_OUTPUT;
    visops_tensor dense[2];
    if (!call)
        problem->op->describe(d, dense);
    const visops_tensor *frames = call ? &call->tensors[operand] : &dense[operand];
    return (rgb_shape){.frames = d->n,
                       .rows = d->h / d->factor,
                       .cells = d->w / d->factor,
                       .row_pitch = frames->strides[1],
                       .image_pitch = frames->strides[0],
                       .factor = d->factor,
                       .encoding = d->encoding,
                       .view_dtype = d->dtype,
                       .frame_dtype = frames->dtype};
}

static const vo_variant *const encode_variants[] = {
#ifdef VO_WITH_CUDA
    &vo_rgb_tiles_cuda,
#endif
    VO_CPU_VARIANT(vo_rgb_encode_planes),
    NULL,
};

static const vo_variant *const decode_variants[] = {
#ifdef VO_WITH_CUDA
    &vo_rgb_tiles_cuda,
#endif
    VO_CPU_VARIANT(vo_rgb_decode_interleave),
    NULL,
};

const vo_operator vo_rgb_encode = {
    .name = "rgb_encode",
    .category = "conversion",
    .summary = "turns frames of bytes into planar views",
    .defaults = &(const visops_rgb_encode_desc)VISOPS_RGB_ENCODE_DESC_INIT,
    .first_desc_size = VO_SIZE_THROUGH(visops_rgb_encode_desc, encoding),
    .fields = encode_fields,
    .never_borrows = true,
    .operands = {{"input", .role = VISOPS_INPUT, .pitched = true},
                 {"output", .role = VISOPS_OUTPUT}},
    .variants = encode_variants,
    .settle = settle,
    .describe = describe_encode,
    .classify = classify_encode,
    .reference = reference_encode,
};

const vo_operator vo_rgb_decode = {
    .name = "rgb_decode",
    .category = "conversion",
    .summary = "turns planar views back into frames",
    .defaults = &(const visops_rgb_decode_desc)VISOPS_RGB_DECODE_DESC_INIT,
    .first_desc_size = VO_SIZE_THROUGH(visops_rgb_decode_desc, reserved),
    .fields = decode_fields,
    .operands = {{"input", .role = VISOPS_INPUT},
                 {"output", .role = VISOPS_OUTPUT, .pitched = true}},
    .variants = decode_variants,
    .settle = settle,
    .describe = describe_decode,
    .classify = classify_decode,
    .reference = reference_decode,
};
