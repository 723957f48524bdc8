// Copies images to the form that is quickest to read: channels-last pixels that start on 16 bytes,
// padded with zeros.
#pragma once

#include "kernels/cuda/launch.cuh"

namespace vo {

struct Images {
    const void *data;
    int64_t count, channels, pixels;
    bool is_planar;
    int64_t gap; // elements after each pixel, unless it is planar
};

namespace repack {
struct Arguments;
}

class Repacker {
  public:
    // Later calls may have fewer images or pixels.
    visops_status load(const vo_device *device, visops_dtype dtype, const Images &most);
    visops_status operator()(const Images &from, void *to, void *stream) const;

    int64_t packs_in_pixel(int64_t channels) const { return vo_ceil_div(channels * size_, 16); }
    int64_t bytes(const Images &images) const {
        return images.count * images.pixels * packs_in_pixel(images.channels) * 16;
    }

  private:
    int64_t count_blocks(const Images &images) const;

    Launch<repack::Arguments> launch_;
    int size_;
};

} // namespace vo
