// A thread's end destroys its cudaStreamPerThread. If that still holds a programmatic dependent
// launch, driver 580.178 can hang, and cuBLASLt makes such launches unasked.
#pragma once

#include "arch/cuda.h"

VO_BEGIN_C
// If it is the thread's own stream, on the current device, the thread's end will wait for it.
visops_status vo_drain_at_thread_end(void *stream);
VO_END_C
