// The persistent kernel with a cluster for a team. A block stores its new states straight into all
// blocks' shared memory, where a barrier counts the bytes. The hardware starts a cluster's blocks
// together, and clusters never wait for each other, so other work cannot deadlock it.
#include "kernels/recurrent/cuda_planning.cuh"

#include "kernels/common/cluster.cuh"

namespace vo::recurrent {
namespace {

template <typename Arithmetic, int>
class InCluster {
  public:
    __device__ InCluster(const Arguments &a, const Seat &seat)
        : boxes_(a.team), place_(kept(seat.place<Arithmetic>(a))), blocks_(a.team.blocks),
          awaited_bytes_(kept(threadIdx.x ? 0 : a.team.chunks * a.team.columns * kColumnBytes)) {
        for (int turn = 0; turn < kBoxes && awaited_bytes_; turn++) {
            boxes_.arrivals(turn).open();
            boxes_.arrivals(turn).expect(awaited_bytes_);
        }
#if __CUDA_ARCH__ >= 900
        __cluster_barrier_arrive();
        __cluster_barrier_wait();
#endif
    }

    template <int kWords>
    __device__ __forceinline__ void send(int turn, Pack<uint32_t, kWords> words) const {
        const uint32_t place = boxes_.of(turn) + place_, arrivals = boxes_.arrivals(turn).address;
        if (place_ < 0)
            return;
        const auto send_to = [&](int block) {
#pragma unroll
            for (int i = 0; i < kWords; i++)
                store(address_in(block, place) + i * kColumnBytes, words[i],
                      address_in(block, arrivals));
        };
        // These stores take no predicate, and a branch for each would delay the last.
        int block = 0;
#pragma unroll
        for (; block < Cluster::kMaxBlocks && block + 4 <= blocks_; block += 4) {
#pragma unroll
            for (int i = 0; i < 4; i++)
                send_to(block + i);
        }
#pragma unroll 1
        for (; block < blocks_; block++)
            send_to(block);
    }

    __device__ uint32_t receive(int turn) const {
        boxes_.arrivals(turn).await_nearby(turn >> 2);
        static_assert(kBoxes == 1 << 2);
        if (awaited_bytes_)
            boxes_.arrivals(turn).expect(awaited_bytes_);
        return boxes_.of(turn);
    }

  private:
    __device__ static void store([[maybe_unused]] uint32_t address, [[maybe_unused]] uint32_t word,
                                 [[maybe_unused]] uint32_t arrivals) {
#if __CUDA_ARCH__ >= 900
        asm volatile(
            "st.async.shared::cluster.mbarrier::complete_tx::bytes.b32 [%0], %1, [%2];" ::"r"(
                address),
            "r"(word), "r"(arrivals)
            : "memory");
#endif
    }

    Boxes boxes_;
    int place_, blocks_;
    int awaited_bytes_; // in the one thread that tells the barriers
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
    .cycles = 200,
    .cycles_per_byte = 1.0 / 16,
};

} // namespace
} // namespace vo::recurrent

extern "C" const vo_variant vo_recurrent_cluster_cuda =
    vo::recurrent::persistent_variant<vo::recurrent::kReach>("cluster", 90);
