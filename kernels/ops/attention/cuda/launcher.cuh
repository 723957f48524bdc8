// What the variants on tensor cores do alike on the host.
#pragma once

#include "kernels/ops/attention/cuda/output.cuh"

// clang-format off
#define ATTENTION_SPLITS_KNOB {"splits", 6, {1, 2, 4, 8, 16, ATTENTION_MOST_SPLITS}}
// clang-format on

namespace vo::attention {

// Declines what none of them takes.
visops_status accept(const vo_problem *problem, int most_width);

// As many splits of the keys as give each multiprocessor a task.
int propose_splits(const attention_shape &shape, double tasks, int least_keys,
                   const vo_device *device);

class Launcher {
  public:
    // Also sets the kernel's workspace and guarantee.
    visops_status prepare(vo_kernel *kernel, const Cut &cut);
    Work work_of(const vo_kernel *kernel, const vo_call *call) const;
    // After the kernel. Joins split keys in a fixed order.
    visops_status join(const Work &work, void *stream) const;

  private:
    Cut cut_;
    Launch<Work> join_;
};

// For a variant that launches a block for each task, and splits no keys.
struct UnsplitState {
    Launch<Work> launch;
    Launcher launcher;
};

visops_status run_unsplit(const vo_kernel *kernel, const vo_call *call);

} // namespace vo::attention
