// Norms of many short, contiguous sets: layer_norm2d's pixels in NHWC, and small planar groups. A
// block loads some rows into shared memory as one stretch, and a team of its threads normalises
// each. DRAM limits it, and instructions where rows are not whole packs.
#include "kernels/cuda/sectors.cuh"
#include "kernels/cuda/tile.cuh"
#include "kernels/ops/norm/cuda/norm.cuh"

namespace vo {
namespace {

enum { THREADS, PACKS }; // knobs; the most packs for each thread, until a row has the whole block

constexpr int kLongestGroup = 64 * VO_KIB; // as far as a Divisor reaches

struct Rows {
    int length;       // in elements
    int count;        // in a block
    int weight_packs; // of shared memory
    // For tensors with gaps:
    int word_bytes;     // the widest access that every row is aligned to
    Divisor words;      // of a row
    Divisor image_rows; // the groups, but no more than a block has rows
};

struct Arguments {
    Norm norm;
    Rows rows;
    WideDivisor groups;
    Divisor width, pixels;
    bool prefetches; // the sectors that the output shares with its gaps
};

template <bool kAligned, typename T>
__device__ __forceinline__ Floats<T> read_shared(const T *address) {
    const int phase = kAligned ? 0 : phase_of(address);
    const uint4 *packs =
        reinterpret_cast<const uint4 *>(reinterpret_cast<const char *>(address) - phase);
    return widen<T>(kAligned ? packs[0] : realign(packs[0], packs[1], phase));
}

// The weights of rows that all have the same channels, one for each element.
template <typename T, typename W, bool kAligned>
struct ChannelWeights {
    static constexpr bool kHasGroups = false;

    W *gamma, *beta;

    __device__ ChannelWeights(const Arguments &a, uint4 *shared, int64_t, int)
        : gamma(reinterpret_cast<W *>(shared)),
          beta(reinterpret_cast<W *>(shared + a.rows.weight_packs / 2)) {
        stage(gamma, a.norm.gamma, a.rows.length, 1);
        stage(beta, a.norm.beta, a.rows.length, 0);
    }

    __device__ __forceinline__ Floats<T> apply(const Arguments &, Floats<T> values,
                                               Statistics statistics, int at) const {
#pragma unroll
        for (int part = 0; part < kVector<T>; part += kVector<W>) {
            const Floats<W> gammas = read_shared<true>(gamma + (place(at) ^ part)),
                            betas = read_shared<true>(beta + (place(at) ^ part));
#pragma unroll
            for (int i = 0; i < kVector<W>; i++)
                values[part + i] = normalise(values[part + i], statistics, {gammas[i], betas[i]});
        }
        return values;
    }

  private:
    // Where a pack of T has two packs of W, adjacent threads read every other one. So the two
    // change places in every other line, which avoids bank conflicts. They must stay side by side,
    // or cp.async asks L2 for each pack apart, and all blocks queue for the same few lines.
    __device__ static int place(int channel) {
        return sizeof(W) == sizeof(T) ? channel : channel ^ (channel / kLinePacks & kVector<W>);
    }

    __device__ static void stage(W *to, const void *weights, int length, float absent) {
        const W *from = static_cast<const W *>(weights);
        if (kAligned && from) {
#pragma unroll 1
            for (int at = threadIdx.x * kVector<W>; at < length; at += blockDim.x * kVector<W>)
                cp_async_word(reinterpret_cast<uint4 *>(to + place(at)),
                              reinterpret_cast<const uint4 *>(from + at));
        } else {
#pragma unroll 2
            for (int at = threadIdx.x; at < length; at += blockDim.x)
                to[place(at)] = from ? from[at] : W(absent);
        }
    }
};

// The weights of rows that are groups, one for each plane.
template <typename T>
struct PlaneWeights {
    static constexpr bool kHasGroups = true;

    const Affine *own;

    __device__ PlaneWeights(const Arguments &a, uint4 *shared, int64_t first_row, int row) {
        Affine *table = reinterpret_cast<Affine *>(shared);
        own = table + row * a.width.value;
        with_weight_type<T>(a.norm.shape.weight_dtype, [&](auto zero) {
#pragma unroll 1
            for (int i = threadIdx.x; i < a.rows.count * a.width.value; i += blockDim.x) {
                const auto [offset, within] = divide(i, a.width);
                table[i] = a.norm.affine<decltype(zero)>(
                    divide(first_row + offset, a.groups).remainder * a.width.value + within);
            }
        });
    }

    __device__ __forceinline__ Floats<T> apply(const Arguments &a, Floats<T> values,
                                               Statistics statistics, int at) const {
        const auto [plane, pixel] = divide(at, a.pixels);
        return normalise_planar(values, statistics, own + plane, a.pixels.value - pixel,
                                a.pixels.value);
    }
};

// A block's rows, which are adjacent in shared memory. In a tensor, a gap follows each image.
template <typename T, bool kAligned, bool kHasGroups>
class Stretch {
  public:
    __device__ Stretch(const Arguments &a, uint4 *memory, const T *tensor, int64_t gap,
                       int64_t first, int count)
        : Stretch(a, memory, tensor + first * a.rows.length, gap,
                  kHasGroups ? divide(first, a.groups) : Division<int64_t>{first, 0}, count) {}

    __device__ T *data() const { return tile().row(0); }

    // For rows without groups.
    __device__ T *in_tensor(int row) const {
        return reinterpret_cast<T *>(reinterpret_cast<char *>(global_ + row * a_.rows.length) +
                                     uint64_t(row) * gap_bytes_);
    }

    // These are as a Tile's.
    __device__ __forceinline__ void fetch() const {
        if (!gap_bytes_)
            return tile().fetch(a_.norm.input);
        for_each_word([](auto *held, auto *global) { cp_async_word(held, global); });
    }

    __device__ __forceinline__ void store() const {
        if (!gap_bytes_)
            return tile().store();
        __syncthreads();
        for_each_word([](auto *held, auto *global) { *global = *held; });
    }

  private:
    __device__ Stretch(const Arguments &a, uint4 *memory, const T *without_gaps, int64_t gap,
                       Division<int64_t> image, int count)
        : a_(a), memory_(memory), global_(const_cast<T *>(without_gaps) + image.quotient * gap),
          gap_bytes_(uint32_t(gap * sizeof(T))), count_(count),
          lead_(int(vo_max(image.remainder - (a.groups.value - a.rows.image_rows.value), 0))) {}

    __device__ Tile<T> tile() const { return {memory_, global_, count_ * a_.rows.length}; }

    template <typename Word, typename Move>
    __device__ __forceinline__ void for_each(Move move) const {
        const Divisor words = a_.rows.words;
#pragma unroll 1
        for (int word = threadIdx.x; word < count_ * words.value; word += blockDim.x) {
            const int row = divide(word, words).quotient;
            const uint32_t gaps =
                kHasGroups ? divide(lead_ + row, a_.rows.image_rows).quotient : row;
            char *start = reinterpret_cast<char *>(global_) + uint64_t(gaps) * gap_bytes_;
            move(reinterpret_cast<Word *>(data()) + word, reinterpret_cast<Word *>(start) + word);
        }
    }

    template <typename Move>
    __device__ __forceinline__ void for_each_word(Move move) const {
        if constexpr (kAligned)
            for_each<uint4>(move);
        else
            with_word<T>(a_.rows.word_bytes, [&](auto word) { for_each<decltype(word)>(move); });
    }

    const Arguments &a_;
    uint4 *memory_;
    T *global_;
    uint32_t gap_bytes_;
    int count_;
    int lead_; // of the first image's `image_rows`, those before the block's
};

// kAligned: the tensors, the weights and the rows are whole packs. kStoresDirectly: results go from
// registers to the output, and not through shared memory.
template <typename T, typename Weights, bool kAligned, bool kStoresDirectly = false>
__global__ void __launch_bounds__(256) rows(const Arguments a) {
    constexpr int N = kVector<T>;
    extern __shared__ uint4 shared[];
    const Norm &norm = a.norm;
    const int64_t first = int64_t(blockIdx.x) * a.rows.count;
    const int length = a.rows.length,
              count = int(vo_min(a.rows.count, norm.shape.images * a.groups.value - first));
    uint4 *memory = shared + a.rows.weight_packs;
    using Held = Stretch<T, kAligned, Weights::kHasGroups>;
    const Held from(a, memory, norm.input_at<T>(0), norm.shape.input_gap, first, count);
    const Held to(a, memory + (kAligned ? 0 : row_room(count * length * sizeof(T))),
                  norm.output_at<T>(0), norm.shape.output_gap, first, count);
    const Teams teams(a.rows.count, 1);
    const int end = teams.own < count ? length : 0;
    const T *input = from.data() + teams.own * length;
    T *output = kStoresDirectly ? to.in_tensor(teams.own) : to.data() + teams.own * length;

    await_turn();
    from.fetch();
    if (kStoresDirectly && a.prefetches && end && teams.lane < 2) {
        const T *edge = output + teams.lane * length;
        if (reinterpret_cast<uintptr_t>(edge) % kSectorBytes)
            prefetch_sector(edge - teams.lane);
    }
    const Weights weights(a, shared, first, teams.own);
    await_tile();
    Moments moments = {};
    int at = teams.lane * N;
    for (; at + N <= end; at += teams.lanes * N)
        add_values(moments, read_shared<kAligned>(input + at));
    if (!kAligned && at < end)
        add_values(moments, read_shared<kAligned>(input + at), end - at);
    moments = norm.eps.checked(
        moments, [&](unsigned i) { return input[(teams.lane + i / N * teams.lanes) * N + i % N]; });
    const Statistics statistics = norm.eps.statistics(reduce_in_block(moments, teams.lanes));

    with_activation(norm.shape.act, [&](auto activate) {
#pragma unroll 1
        for (at = teams.lane * N; at < end; at += teams.lanes * N) {
            const uint4 bits = narrow<T>(
                activate(weights.apply(a, read_shared<kAligned>(input + at), statistics, at)));
            if (kAligned)
                *reinterpret_cast<uint4 *>(output + at) = bits;
            else
                store_part(output + at, bits, 0, end - at);
        }
    });
    if (!kStoresDirectly)
        to.store();
}

struct State {
    Launch<Arguments> launch;
    Rows rows;
};

int64_t row_bytes(const vo_problem *problem, const norm_shape &shape) {
    return shape.width * shape.pixels * element_bytes(problem);
}

visops_status propose(const vo_problem *problem, const vo_device *device, const visops_preference *,
                      vo_proposal *proposal) {
    const norm_shape shape = vo_norm_shape(problem, nullptr);
    const int64_t bytes = row_bytes(problem, shape);
    const bool is_scarce =
        shape.images * shape.groups * bytes < device->identity.units * 16 * VO_KIB;
    // Small teams on rows of an even number of packs would have bank conflicts.
    const bool is_short = bytes % (2 * kPackBytes) == 0 && bytes <= 16 * kPackBytes;
    proposal->config = {{bytes > 8 * VO_KIB ? 256 : 128, is_scarce ? 2 : is_short ? 4 : 8}};
    return VISOPS_OK;
}

visops_status prepare(vo_kernel *kernel) {
    const norm_shape shape = vo_norm_shape(kernel->problem, nullptr);
    VO_TRY(vo_norm_accept(&shape, NORM_ROWS));
    const int64_t bytes = row_bytes(kernel->problem, shape);
    const bool per_element = shape.pixels == 1 && shape.groups == 1;
    if (bytes > (per_element ? kernel->device->shared_bytes : kLongestGroup))
        return vo_decline("what is normalised together is too large for it");
    const int threads = kernel->config.values[THREADS], packs = packs_for(bytes);
    const int lanes =
        int(vo_min(vo_power_of_two(vo_ceil_div(packs, kernel->config.values[PACKS])), threads));
    State &state = state_of<State>(kernel);
    vo_norm_ask_for_weights(kernel);
    const int size = element_bytes(kernel->problem);
    const int widening = int(visops_dtype_size(shape.weight_dtype)) / size;
    const int word_bytes = widest_word(kernel->problem, bytes);
    // The stray values in a row's last pack may look up weights past the last.
    const int64_t table_bytes = (threads / lanes * shape.width + kPackBytes) * sizeof(Affine);
    state.rows = {int(shape.width * shape.pixels),
                  threads / lanes,
                  per_element ? 2 * widening * packs : packs_for(table_bytes),

                  word_bytes,
                  Divisor(int(vo_max(bytes / word_bytes, 1))),
                  Divisor(int(vo_min(shape.groups, threads / lanes)))};
    VO_TRY(accept_blocks(vo_ceil_div(shape.images * shape.groups, state.rows.count)));
    kernel->guarantee.error_bound = norm_error_bound(kernel->problem, packs / lanes);
    const bool aligned = word_bytes == kPackBytes;
    // A team's stores must be runs of whole sectors.
    const bool stores_directly = per_element && aligned && lanes >= 4 && packs % 2 == 0;
    const auto function = with_float_type(kernel->problem->desc.common.dtype, [&](auto zero) {
        using T = decltype(zero);
        if (stores_directly)
            return widening > 1 ? rows<T, ChannelWeights<T, float, true>, true, true>
                                : rows<T, ChannelWeights<T, T, true>, true, true>;
        if (per_element && widening > 1)
            return aligned ? rows<T, ChannelWeights<T, float, true>, true>
                           : rows<T, ChannelWeights<T, float, false>, false>;
        if (per_element)
            return aligned ? rows<T, ChannelWeights<T, T, true>, true>
                           : rows<T, ChannelWeights<T, T, false>, false>;
        return aligned ? rows<T, PlaneWeights<T>, true> : rows<T, PlaneWeights<T>, false>;
    });
    return state.launch.load(
        kernel->device, function, threads,
        (state.rows.weight_packs + (aligned ? 1 : 2) * row_room(state.rows.count * bytes)) *
            kPackBytes);
}

visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const State &state = state_of<State>(kernel);
    const Norm norm(kernel, call);
    const int64_t size = element_bytes(kernel->problem), bytes = state.rows.length * size;
    const bool prefetches =
        shares_many_sectors(norm.output, bytes, bytes + norm.shape.output_gap * size);
    return state.launch(
        vo_ceil_div(norm.shape.images * norm.shape.groups, state.rows.count), call->stream,
        {norm, state.rows, WideDivisor(norm.shape.groups), Divisor(int(norm.shape.width)),
         Divisor(int(norm.shape.pixels)), prefetches});
}

} // namespace
} // namespace vo

extern "C" const vo_variant vo_norm_rows_cuda = {
    .name = "rows",
    .revision = 2,
    .backend = VISOPS_BACKEND_CUDA,
    .takes_pitches = true,
    .knobs = {{"threads", 3, {64, 128, 256}}, {"packs", 4, {2, 4, 8, 16}}},
    .propose = vo::propose,
    .prepare = vo::prepare,
    .run = vo::run,
};
