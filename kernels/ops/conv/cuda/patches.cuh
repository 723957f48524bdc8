// Copies images to rows of patches, which do not overlap. A patch is in the order of its image's
// layout, and is padded with zeros to whole packs.
#pragma once

#include "kernels/ops/conv/cuda/lowering.cuh"

namespace vo {

class PatchCopier {
  public:
    static int64_t pitch(const Lowering &l) {
        return vo_round_up(conv2d_depth(l.d), 16 / l.size());
    }
    static int64_t bytes(const Lowering &l) {
        return conv2d_output_pixels(l.d) * pitch(l) * l.size();
    }

    visops_status load(const vo_device *device, const Lowering &l);
    visops_status operator()(const vo_call *call, const Lowering &l, void *to) const;

    struct Arguments;

  private:
    Launch<Arguments> launch_;
    int unit_bytes_;
};

} // namespace vo
