// Suppression without a serial pass or a matrix of pairs. A block takes a chunk of 32 boxes, and
// lists the earlier boxes that overlap them, its blockers. It then polls only those, and publishes
// whether each of its boxes is kept as soon as that follows from their status. So the time is that
// of testing the pairs, and then one trip to L2 for each link in the longest chain of overlaps.
#include "kernels/cuda/reduce.cuh"
#include "kernels/ops/nms/cuda/queue.cuh"

namespace vo {
namespace {

constexpr int kMaxBlockers = 2048, kHalf = kWarp / 2;

__device__ __forceinline__ Status poll(const Status *from) {
    return bit_cast<Status>(*reinterpret_cast<const volatile uint64_t *>(from));
}

__device__ __forceinline__ void publish(Status *to, Status status) {
    *reinterpret_cast<volatile uint64_t *>(to) = bit_cast<uint64_t>(status);
}

// For a whole warp.
__device__ __forceinline__ void atomic_or_of_warp(uint32_t *word, uint32_t bits) {
    if ((bits = any_lane(bits)) && threadIdx.x % kWarp == 0)
        atomicOr(word, bits);
}

// Two boxes' cores in f16, which takes half the instructions to compare.
struct alignas(16) Cores {
    __half2 x1, y1, x2, y2;

    Cores() = default;
    __device__ Cores(nms_box a, nms_box b)
        : x1(__floats2half2_rn(a.x1, b.x1)), y1(__floats2half2_rn(a.y1, b.y1)),
          x2(__floats2half2_rn(a.x2, b.x2)), y2(__floats2half2_rn(a.y2, b.y2)) {}

    // All ones in each half whose cores touch.
    __device__ uint32_t touch(const Cores &other) const {
        return __hle2_mask(x1, other.x2) & __hge2_mask(x2, other.x1) & __hle2_mask(y1, other.y2) &
               __hge2_mask(y2, other.y1);
    }
};

// An earlier chunk's box, and the boxes of this chunk that it suppresses if it is kept.
struct alignas(8) Blocker {
    int place;
    uint32_t targets;
};

// A block's shared memory. Words have a bit for each box of the chunk.
struct Chunk {
    Cores cores[kHalf]; // of boxes i and i + 16
    float4 boxes[kWarp];
    uint64_t classes[kWarp];
    uint32_t inner_targets[kWarp]; // what each box suppresses in its own chunk
    Blocker blockers[kMaxBlockers];
    int blocker_count, kept_before;
    uint32_t present;    // not dropped by its score
    uint32_t suppressed; // by a blocker
    uint32_t blocked;    // by a blocker that is not decided, in this round
    Status status;
};

// For the first warp. Gives the lane's box's index.
template <typename Class>
__device__ int open_chunk(const Queue &q, int first, Chunk &c) {
    const int lane = threadIdx.x, place = min(first + lane, q.job.box_count - 1);
    const int index = q.indices()[place];
    c.classes[lane] = q.classes<Class>()[place];
    const nms_box core = nms_core(&q.job, bit_cast<nms_box>(c.boxes[lane] = q.boxes[place]));
    const nms_box partner =
        shuffle_words(core, [](uint32_t word) { return __shfl_down_sync(~0U, word, kHalf); });
    if (lane < kHalf)
        store(&c.cores[lane], Cores(core, partner));
    const uint32_t present = __ballot_sync(~0U, first + lane == place && index >= 0);
    if (lane == 0) {
        c.present = present;
        c.blocker_count = c.kept_before = c.suppressed = c.blocked = 0;
    }
    return index;
}

// Those among `candidates` that a box overlaps.
template <typename Class>
__device__ __forceinline__ uint32_t find_targets(const nms_job &job, const Chunk &c, nms_box box,
                                                 Class class_id, uint32_t candidates) {
    const nms_box core = nms_core(&job, box);
    const Cores twice(core, core);
    uint32_t touching = 0, targets = 0;
#pragma unroll
    for (int i = 0; i < kHalf; i++)
        touching |= twice.touch(load(&c.cores[i])) & 0x10001U << i;
    for (touching &= candidates; touching; touching &= touching - 1) {
        const int i = __ffs(touching) - 1;
        if (Class(c.classes[i]) == class_id &&
            nms_overlaps(&job, box, bit_cast<nms_box>(c.boxes[i])))
            targets |= 1U << i;
    }
    return targets;
}

// The nearest come first. Those that find the list full are awaited on the spot, and being far
// ahead, they are the likeliest to be decided.
template <typename Class>
__device__ void list_blockers(const Queue &q, int first, Chunk &c) {
    const auto clamped = [&](int place) { return min(max(place, 0), q.job.box_count - 1); };
    const uint32_t present = c.present;
    int place = first + kWarp - 1 - threadIdx.x;
    float4 box = q.boxes[clamped(place)];
    Class class_id = q.classes<Class>()[clamped(place)];
    for (; place >= 0; place -= blockDim.x) {
        const float4 next_box = q.boxes[clamped(place - blockDim.x)];
        const Class next_class_id = q.classes<Class>()[clamped(place - blockDim.x)];
        const uint32_t later = place < first ? ~0U : ~1U << (place - first);
        const uint32_t targets =
            find_targets(q.job, c, bit_cast<nms_box>(box), class_id, present & later);
        if (place >= first) {
            c.inner_targets[place - first] = targets;
        } else if (targets) {
            if (const int slot = atomicAdd(&c.blocker_count, 1); slot < kMaxBlockers) {
                c.blockers[slot] = {place, targets};
            } else {
                Status v;
                do
                    v = poll(q.status + place / kWarp);
                while (!(v.decided >> place % kWarp & 1));
                if (v.kept >> place % kWarp & 1)
                    atomicOr(&c.suppressed, targets);
            }
        }
        box = next_box;
        class_id = next_class_id;
    }
}

// One poll of the blockers that are not yet decided.
__device__ void poll_blockers(const Queue &q, Chunk &c) {
    const int count = min(c.blocker_count, kMaxBlockers);
    if (int(threadIdx.x / kWarp * kWarp) >= count)
        return;
    uint32_t suppressed = 0, blocked = 0;
    for (int i = threadIdx.x; i < count; i += blockDim.x) {
        const Blocker blocker = c.blockers[i];
        if (!blocker.targets)
            continue;
        const Status v = poll(q.status + blocker.place / kWarp);
        if (v.decided >> blocker.place % kWarp & 1)
            c.blockers[i].targets = 0;
        else
            blocked |= blocker.targets;
        suppressed |= v.kept >> blocker.place % kWarp & 1 ? blocker.targets : 0;
    }
    atomic_or_of_warp(&c.suppressed, suppressed);
    atomic_or_of_warp(&c.blocked, blocked);
}

// For the first warp, with a box in each lane: propagates decisions within the chunk.
__device__ Status decide(const Chunk &c, Status v) {
    const uint32_t own = 1U << threadIdx.x, targets = c.inner_targets[threadIdx.x];
    v.decided |= c.suppressed;
    for (;;) {
        const uint32_t waiting = any_lane(v.decided & own ? 0 : targets) | c.blocked;
        const uint32_t safe = ~(v.decided | waiting);
        if (!safe)
            return v;
        v.kept |= safe;
        v.decided |= safe | any_lane(safe & own ? targets : 0);
    }
}

__device__ uint32_t settle_chunk(const Queue &q, int chunk, Chunk &c) {
    Status v = {~c.present, 0};
    do {
        poll_blockers(q, c);
        __syncthreads();
        if (threadIdx.x < kWarp) {
            const Status known = decide(c, v);
            __syncwarp();
            if (threadIdx.x == 0) {
                publish(q.status + chunk, known);
                c.status = known;
                c.blocked = 0;
            }
        }
        __syncthreads();
        v = c.status;
    } while (~v.decided);
    return v.kept;
}

// How many boxes the chunks from `first` to `end` keep.
__device__ int count_kept(const Queue &q, int first, int end, Chunk &c) {
    for (int chunk = first + threadIdx.x; chunk < end; chunk += blockDim.x) {
        Status v;
        do
            v = poll(q.status + chunk);
        while (~v.decided);
        atomicAdd(&c.kept_before, __popc(v.kept));
    }
    __syncthreads();
    return c.kept_before;
}

// A block leaves when enough boxes are kept. That cannot deadlock the others: any that has started
// on a later chunk than its next one had counted fewer, over more chunks.
template <typename Class>
__global__ void __launch_bounds__(kMaxThreads) suppress(const __grid_constant__ Queue q) {
    __shared__ Chunk c;
    await_turn();
    int total = 0;
    for (int chunk = blockIdx.x; chunk < q.chunks() && total < q.job.max_keep; chunk += gridDim.x) {
        __syncthreads();
        const int index = threadIdx.x < kWarp ? open_chunk<Class>(q, chunk * kWarp, c) : -1;
        __syncthreads();
        if (c.present)
            list_blockers<Class>(q, chunk * kWarp, c);
        __syncthreads();
        const uint32_t kept = settle_chunk(q, chunk, c);
        const int before = total + count_kept(q, max(chunk + 1 - int(gridDim.x), 0), chunk, c);
        total = before + __popc(kept);
        if (threadIdx.x < kWarp && kept >> threadIdx.x & 1)
            if (const int place = before + __popc(kept & ~(~0U << threadIdx.x));
                place < q.job.max_keep)
                q.job.keep[place] = index;
        if (threadIdx.x == 0 && before < q.job.max_keep &&
            (total >= q.job.max_keep || chunk == q.chunks() - 1))
            *q.job.count = min(total, q.job.max_keep);
    }
}

} // namespace

visops_status Suppression::load(const vo_kernel *kernel, int threads) {
    device = kernel->device;
    VO_TRY(launches[0].load(device, suppress<uint32_t>, threads, 0));
    VO_TRY(launches[1].load(device, suppress<uint64_t>, threads, 0));
    for (int wide = 0; wide < 2; wide++) {
        VO_TRY(launches[wide].count_resident(device, blocks[wide]));
        VO_TRY(launches[wide].cooperate(device, blocks[wide]));
    }
    return VISOPS_OK;
}

visops_status Suppression::operator()(const Queue &queue, void *stream) const {
    const bool wide = queue.has_wide_classes();
    const int64_t grid = vo_min(queue.chunks(), share_of_stream(blocks[wide], device, stream));
    return grid ? launches[wide](dim3(unsigned(grid)), stream, queue) : VISOPS_OK;
}

} // namespace vo
