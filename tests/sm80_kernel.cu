#include "tests/sm80_kernel.h"

#include "kernels/cuda/launch.cuh"

static __global__ void idle(int) {}

visops_status load_sm80_kernel(const vo_device *device) {
    return vo::Launch<int>().load(device, idle, 1, 0);
}
