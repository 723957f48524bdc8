// The architecture being compiled. A wrapper of an instruction that it lacks is empty, so that one
// source serves all; the host must then not launch a kernel that reaches it.
#pragma once

#include <cstdint>

namespace vo {

#ifdef __CUDA_ARCH__
constexpr int kArch = __CUDA_ARCH__ / 10; // 90 for sm_90
#else
constexpr int kArch = 0;
#endif

} // namespace vo
