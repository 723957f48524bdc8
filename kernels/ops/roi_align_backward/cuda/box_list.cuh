// The boxes over a tile, on their way through shared memory.
#pragma once

#include "kernels/cuda/reduce.cuh"
#include "kernels/ops/roi_align_backward/cuda/staging.cuh"
#include "kernels/ops/roi_align_backward/cuda/tile.cuh"

namespace vo::roi_backward {

constexpr int kMostCellsDown = 2;

// Up to 32 boxes over the tile, in their order. Each warp has its own copy, with a box in each
// lane. In a buffer, a box has its weights down, its weights across, and then its bins.
template <typename T, bool kPlanar>
class BoxList {
    using real = Real<T>;
    using Bins = Staging<T, kPlanar>;

    struct Source {
        uint32_t start : 22, count : 10;
    };
    // The warp's range of an axis: its weights' place among the tile's, and its bins.
    struct Range {
        uint32_t start : 16, first_bin : 8, bins : 8;
    };

    const GatherArguments &a;
    const Tile &tile;
    int box, start = 0, end; // of its bytes, if all boxes were in one buffer
    uint32_t packed_bins = 0;
    Source sources[2] = {};
    Range ranges[2] = {};

    template <typename Value>
    __device__ static Value in_lane(Value value, int lane) {
        return shuffle_words(value, [=](uint32_t word) { return __shfl_sync(~0U, word, lane); });
    }

    __device__ Bins bins_in(int lane) const {
        const uint32_t word = in_lane(packed_bins, lane);
        return {int(word & 0xffff), int(word >> 16)};
    }

  public:
    // -1 in the lanes after the last box.
    __device__ BoxList(const GatherArguments &arguments, const Tile &of, int index)
        : a(arguments), tile(of), box(index) {
        int bytes = 0;
        if (box >= 0) {
#pragma unroll
            for (int side = 0; side < 2; side++) {
                const CellHeader *const headers = a.tables.headers_of(box, side);
                const int last = tile.cells[side].first + tile.cells[side].count;
                const uint32_t first = headers[tile.cells[side].first].start;
                const CellHeader own = headers[min(tile.own[side], last)];
                const uint32_t next = headers[min(tile.own[side] + 1, last)].start;
                sources[side] = {first, headers[last].start - first};
                ranges[side] = {own.start - first, own.first_bin, next - own.start};
            }
            const CellHeader *const headers =
                a.tables.headers_of(box, Tables::DOWN) + tile.cells[0].first;
            int low = kMaxBins, high = 0;
#pragma unroll
            for (int i = 0; i < kMostCellsDown; i++) {
                if (i >= tile.cells[0].count)
                    continue;
                const int first = headers[i].first_bin,
                          count = headers[i + 1].start - headers[i].start;
                low = count ? min(low, first) : low;
                high = count ? max(high, first + count) : high;
            }
            low = min(low, high);
            const Bins bins = Bins::for_rows(a.g.shape, low, high);
            packed_bins = bins.first | bins.count << 16;
            bytes = weight_bytes(sources[0], sources[1]) + bins.bytes(a.g.shape);
        }
        end = sum_through_lane(bytes);
        start = end - bytes;
    }

    __device__ static int weight_bytes(Source down, Source across) {
        return (down.count + across.count) * sizeof(Weights<real>);
    }

    // As many boxes after those of `done` as a buffer holds, as a bit for each lane.
    __device__ unsigned batch_after(unsigned done) const {
        const int base = in_lane(start, __popc(done));
        return __ballot_sync(~0U, box >= 0 && end - base <= a.buffer_bytes) & ~done;
    }

    // For a whole block. Its warps take a box each in turn, or share one if there are few.
    __device__ void start_copies(unsigned batch, char *buffer) const {
        const roi_shape &shape = a.g.shape;
        const int first = __ffs(batch) - 1, count = __popc(batch), base = in_lane(start, first);
        const int shift = max(__clz(count - 1) - __clz(blockDim.x / kWarp - 1), 0);
        const CopyGroup group = {int(threadIdx.x) & ((kWarp << shift) - 1), kWarp << shift};
#pragma unroll 1
        for (int i = tile.warp >> shift; i < count; i += blockDim.x / kWarp) {
            const int lane = first + i, index = in_lane(box, lane);
            auto *weights = reinterpret_cast<Weights<real> *>(buffer + in_lane(start, lane) - base);
#pragma unroll
            for (int side = 0; side < 2; side++) {
                const Source source = in_lane(sources[side], lane);
                group.start_run<uint4>(
                    weights, a.tables.weights_of<real>(index, side) + source.start, source.count);
                weights += source.count;
            }
            const T *const from = static_cast<const T *>(a.g.grad_output) +
                                  index * shape.output_box + tile.channel * shape.output_channel;
            T *const to = reinterpret_cast<T *>(weights);
            if (shape.output_in_vectors)
                bins_in(lane).template start<uint4>(group, shape, from, tile.channels, to);
            else
                bins_in(lane).template start<Bits<sizeof(T)>>(group, shape, from, tile.channels,
                                                              to);
        }
        cp_async_commit_group();
    }

    __device__ __forceinline__ void add(unsigned batch, const char *buffer, Cell<T> &cell) const {
        const roi_shape &shape = a.g.shape;
        const int base = in_lane(start, __ffs(batch) - 1),
                  channel = min(int(threadIdx.x % kWarp), tile.channels - 1);
#pragma unroll 1
        for (batch &= __ballot_sync(~0U, ranges[0].bins && ranges[1].bins); batch;
             batch &= batch - 1) {
            const int lane = __ffs(batch) - 1;
            const Range y = in_lane(ranges[0], lane), x = in_lane(ranges[1], lane);
            const auto *const down =
                reinterpret_cast<const Weights<real> *>(buffer + in_lane(start, lane) - base);
            const auto *const across = down + in_lane(sources[0], lane).count;
            const T *const values =
                reinterpret_cast<const T *>(across + in_lane(sources[1], lane).count);
            const Bins bins = bins_in(lane);
            const int bin = y.first_bin * shape.bins_x + x.first_bin - bins.first;
            cell.add({values + bin * Bins::kBinStride + channel * bins.channel_stride(shape),
                      int(y.bins), int(x.bins), shape.bins_x * Bins::kBinStride, Bins::kBinStride,
                      down + y.start, across + x.start});
        }
    }
};

} // namespace vo::roi_backward
