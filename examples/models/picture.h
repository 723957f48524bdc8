// Pictures, and what Hugging Face's image processors do to them.
#pragma once

#include "model.h"

// A processor's settings where its file has none.
typedef struct processor_defaults {
    int short_side, crop; // or, without a short side, a square of `crop`
    bool normalizes;
    double mean[3], std[3];
} processor_defaults;

// As RGB bytes [h, w, 3], whatever the file's own channels. A JPEG is turned upright.
visops_tensor decode_picture(const char *path, const char *bytes, size_t size);
// From frames [n, h, w, 3] of bytes, one above the other.
void write_png(const char *path, const visops_tensor *frames);

// Sets the request's line: a resize to height × width with the processor's filter and
// normalisation, and then `keys`. Its output is `pixel_values`, in this shape.
void preprocess(const tower *t, const processor_defaults *defaults, request *r, int64_t height,
                int64_t width, const char *keys, int32_t rank, const int64_t *shape);
// For processors that give whole images: a resize, and perhaps a crop of the centre.
void resize_and_crop(const tower *t, const processor_defaults *defaults, request *r);
// ConvNeXt's: a resize of which the crop takes the share `crop_pct`, or from 384 on to a square.
void resize_and_crop_a_share(const tower *t, request *r);
