// What the persistent variants share on the host: forming teams, choosing among them, and running.
#pragma once

#include "kernels/ops/recurrent/cuda/resident.cuh"

namespace vo::recurrent {

// How the blocks of a team reach each other.
struct Reach {
    Kernel (*kernel_for)(const recurrent_shape &s, int steps);
    int least_blocks, most_blocks, most_groups;
    // Sets up the launch, and gives how many teams the device holds at once.
    visops_status (*gather)(Launch<Arguments> &launch, const vo_device *device, int blocks,
                            int &resident);
    // For each team of a launch. With it, a launch has no more teams than the device holds.
    int64_t (*scratch_bytes)(const Team &team, int64_t seq);
    // The time that a step's states travel, and what each block and each byte of a group add to it.
    double cycles, cycles_per_block, cycles_per_byte;
};

visops_status propose_team(const Reach &reach, const vo_problem *problem, const vo_device *device,
                           const visops_preference *preference, vo_proposal *proposal);
int search_teams(const Reach &reach, const vo_problem *problem, const vo_device *device,
                 const visops_preference *preference, vo_config *configs, int capacity);
visops_status prepare_team(const Reach &reach, vo_kernel *kernel);
visops_status pack_for_teams(const vo_kernel *kernel, const vo_call *call, void *packed);
visops_status run_teams(const vo_kernel *kernel, const vo_call *call);

template <const Reach &kReach>
constexpr vo_variant persistent_variant(const char *name, int least_capability) {
    return {.name = name,
            .revision = 2,
            .backend = VISOPS_BACKEND_CUBLASLT,
            .least_capability = least_capability,
            .knobs = {{.name = "version"},
                      {.name = "route"},
                      {.name = "steps"},
                      {.name = "tiles"},
                      {.name = "sequences"}},
            .propose = [](auto... all) { return propose_team(kReach, all...); },
            .search = [](auto... all) { return search_teams(kReach, all...); },
            .prepare = [](vo_kernel *kernel) { return prepare_team(kReach, kernel); },
            .pack = pack_for_teams,
            .run = run_teams};
}

} // namespace vo::recurrent
