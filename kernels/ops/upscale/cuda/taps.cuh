// The weights of conv_transpose2x2 as those of a linear layer with 4 * out outputs, for NHWC.
// Packed are the weight as [i, j, out][pitch], and then the bias as [i, j, out].
#pragma once

#include "kernels/cuda/launch.cuh"
#include "kernels/ops/upscale/upscale.h"

#include "core/dtype.h"

namespace vo {

class Taps {
  public:
    static int64_t pitch(const conv_desc *d) {
        return vo_round_up(d->c, 128 / vo_dtypes[d->dtype].size);
    }
    static int64_t weight_bytes(const conv_desc *d) {
        return 4 * d->out * pitch(d) * vo_dtypes[d->dtype].size;
    }

    // Sets the packed layout, and adds room at the workspace's start for weights that come
    // unpacked.
    visops_status prepare(vo_kernel *kernel);
    visops_status pack(const vo_call *call, void *packed) const;

    visops_status find(const vo_call *call, const char *&packed) const {
        packed = static_cast<const char *>(call->packed ? call->packed : call->workspace);
        return call->packed ? VISOPS_OK : pack(call, call->workspace);
    }

    struct Arguments;

  private:
    Launch<Arguments> launch_;
};

} // namespace vo
