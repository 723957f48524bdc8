// The persistent kernel with a cluster for a team. A block stores its new states straight into all
// blocks' shared memory, where an mbarrier counts the bytes. The hardware starts a cluster's blocks
// together, and clusters never wait for each other, so other work cannot deadlock it. The latency
// of a step limits it, to which each block adds a store.
#include "kernels/ops/recurrent/cuda/planning.cuh"

#include "kernels/cuda/cluster.cuh"

namespace vo::recurrent {
namespace {

template <typename Arithmetic, int>
class InCluster {
  public:
    static constexpr bool kPolls = false;

    __device__ InCluster(const Arguments &a, const Seat &seat)
        : team_(a.team), place_(in_boxes(team_, seat.place<Arithmetic>(a))),
          mbarriers_(shared_memory(), kMostGroups * Mbarrier::kBytes),
          own_mbarrier_(kept_by_lane(seat.sends ? seat.group * Mbarrier::kBytes : -1)),
          awaited_bytes_(kept_by_lane(seat.own_tile || seat.member || own_quad()
                                          ? 0
                                          : team_.chunks * team_.columns * kColumnBytes)) {
        if (threadIdx.x < kCopies * kMostGroups)
            Mbarrier{shared_memory() + threadIdx.x * Mbarrier::kBytes}.init();
        cluster_arrive();
        cluster_wait();
    }

    template <int kWords>
    __device__ __forceinline__ void send(int step, Pack<uint32_t, kWords> words) const {
        const uint32_t place = place_.at(step), mbarrier = mbarriers_.at(step) + own_mbarrier_;
        if (own_mbarrier_ < 0)
            return;
        const auto send_to = [&](int block) {
#pragma unroll
            for (int i = 0; i < kWords; i++)
                st_async(mapa(block, place) + i * kColumnBytes, words[i], {mapa(block, mbarrier)});
        };
        // These stores take no predicate, and a branch for each would delay the last.
        int block = 0;
#pragma unroll
        for (; block < Cluster::kMaxBlocks && block + 4 <= team_.blocks; block += 4) {
#pragma unroll
            for (int i = 0; i < 4; i++)
                send_to(block + i);
        }
#pragma unroll 1
        for (; block < team_.blocks; block++)
            send_to(block);
        if (awaited_bytes_)
            Mbarrier{mbarrier}.arrive_expect_tx(awaited_bytes_);
    }

    __device__ void anticipate(int, int) const {}

    // The states are in this block's own memory when the mbarrier has counted them.
    __device__ void receive(int step, int group) const {
        Mbarrier{mbarriers_.at(step) + group * Mbarrier::kBytes}.wait(step >> 1);
    }

    // A block must outlive the stores to it.
    __device__ void close(int step) const {
        for (int group = 0; group < team_.groups; group++)
            receive(step, group);
    }

  private:
    const Team &team_;
    Alternating place_, mbarriers_;
    int own_mbarrier_;  // or -1 in a thread that sends nothing
    int awaited_bytes_; // in the one thread of each group that tells its mbarriers
};

visops_status gather(Launch<Arguments> &launch, const vo_device *device, int blocks,
                     int &resident) {
    return launch.form_clusters(device, blocks, resident);
}

constexpr Reach kReach = {
    .kernel_for = kernel_for<InCluster>,
    .least_blocks = 2,
    .most_blocks = Cluster::kMaxBlocks,
    .most_groups = kMostGroups,
    .gather = gather,
    .cycles = 136,
    .cycles_per_block = 6,
    .cycles_per_byte = 0.037,
};

} // namespace
} // namespace vo::recurrent

extern "C" const vo_variant vo_recurrent_cluster_cuda =
    vo::recurrent::persistent_variant<vo::recurrent::kReach>("cluster", 90);
