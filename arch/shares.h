// For kernels whose tasks go through a tensor in order, as those of the steps around them do.
#pragma once

#include "arch/device.h"

// As vo_parallel, but each worker starts with a stretch of the indices that is its own, and only
// then helps the others. So it mostly reads what its core wrote in the step before, and the task
// after one is mostly its own next.
void vo_parallel_in_shares(const vo_device *device, int workers, int64_t count,
                           void (*task)(const void *argument, int64_t index, int worker),
                           const void *argument);
