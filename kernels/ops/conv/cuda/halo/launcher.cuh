// The host's side of the halo kernels, which makes a variant of some instances of `convolve`.
#pragma once

#include "kernels/ops/conv/cuda/halo/arguments.cuh"

// A block's output channels, the most pixels of a tile, and whether TMA stores them. Packs have
// only the first, as tiles of one slice and plain stores were as fast on all that was measured.
// clang-format off
#define VO_HALO_COLUMNS {"columns", 2, {32, 64}}
#define VO_HALO_PIXELS {"pixels", 3, {64, 128, 256}}
#define VO_HALO_BOXES {"boxes", 2, {0, 1}}
// clang-format on

namespace vo::halo {

using Function = void (*)(Arguments);

// What the variants differ in.
struct Kind {
    Form form;
    int capability;
    bool pairs_parts; // in f32
    Function (*function_for)(visops_dtype dtype, int columns);
};

visops_status propose(const Kind &kind, const vo_problem *problem, const vo_device *device,
                      vo_config &config);
visops_status prepare(const Kind &kind, vo_kernel *kernel);
visops_status pack(const vo_kernel *kernel, const vo_call *call, void *packed);
visops_status run(const vo_kernel *kernel, const vo_call *call);

template <const Kind &kKind>
constexpr vo_variant complete(vo_variant variant) {
    variant.backend = VISOPS_BACKEND_CUDA;
    variant.least_capability = kKind.capability;
    variant.takes_pitches = true;
    variant.propose = [](const vo_problem *problem, const vo_device *device,
                         const visops_preference *, vo_proposal *proposal) {
        return propose(kKind, problem, device, proposal->config);
    };
    variant.prepare = [](vo_kernel *kernel) { return prepare(kKind, kernel); };
    variant.pack = pack;
    variant.run = run;
    return variant;
}

} // namespace vo::halo
