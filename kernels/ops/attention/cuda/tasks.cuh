// How the kernels on tensor cores cut a call. A task is some queries of one window or segment, in
// some neighbouring heads, with one split of their keys.
#pragma once

#include "kernels/cuda/reduce.cuh"
#include "kernels/ops/attention/attention.h"

namespace vo::attention {

struct Point {
    int y, x;
};

// A window's tokens, numbered row by row with a pitch that may exceed its columns.
struct Raster {
    int top, left, rows, columns;
    Divisor pitch; // without a reciprocal in a sequence

    __device__ int count() const { return rows * pitch.value; }

    // Within the window.
    __device__ Point at(int index) const {
        const auto [y, x] = divide(index, pitch);
        return {y, x};
    }
};

struct Task {
    int batch, head, split;
    Raster queries, keys;
    int first_query, first_key, end_key; // in those rasters

    __device__ bool is_empty() const { return first_query >= queries.count(); }

    template <typename T>
    __device__ T *head_in(const attention_tokens &tokens, int offset = 0) const {
        return static_cast<T *>(tokens.data) + batch * tokens.batch + (head + offset) * tokens.head;
    }
};

// What a kernel's configuration asks of its tasks.
struct Cut {
    int queries, heads, splits;
    int keys_of_tile;                   // a split has whole tiles
    int query_grain = 1, key_grain = 1; // a window's pitches are multiples of these
};

class Tasks {
  public:
    Tasks(const attention_shape &s, const Cut &cut)
        : cut_(cut), tiles_(int(tiles_of(s, cut))), splits_(cut.splits),
          teams_(int(vo_ceil_div(s.heads, cut.heads))),
          across_(int(vo_ceil_div(s.query_columns, s.window_columns))),
          down_(int(vo_ceil_div(s.rows, s.window_rows))),
          keys_of_split_(
              int(vo_round_up(vo_ceil_div(s.key_columns, cut.splits), cut.keys_of_tile))),
          count_(int(count_of(s, cut))) {}

    // Some of them may be empty.
    static double count_of(const attention_shape &s, const Cut &cut) {
        return double(s.batch) * double(vo_ceil_div(s.rows, s.window_rows)) *
               double(vo_ceil_div(s.query_columns, s.window_columns)) *
               double(vo_ceil_div(s.heads, cut.heads)) * double(tiles_of(s, cut)) * cut.splits;
    }

    __host__ __device__ int count() const { return count_; }
    __host__ __device__ const Cut &cut() const { return cut_; }

    // An order for kernels that DRAM limits: L2 still holds the tokens that were written last.
    __device__ int latest_first(const attention_shape &s, int index) const {
        const int count = s.segments ? (int(s.segments) + 2) * teams_.value : count_;
        return index < count ? count - 1 - index : index;
    }

    // For a whole warp.
    __device__ __forceinline__ Task at(const attention_call &call, int number) const {
        if (!call.shape.segments)
            return outside_segments(call.shape, number);
        const auto [tile, team] = divide(number, teams_);
        return in_segments(call, tile, team * cut_.heads);
    }

    // Tasks that share their keys are neighbours.
    __device__ __forceinline__ Task outside_segments(const attention_shape &s, int number) const {
        const auto [part, tile] = divide(number, tiles_);
        const auto [whole, split] = divide(part, splits_);
        const auto [window, team] = divide(whole, teams_);
        Task task = {window, team * cut_.heads, split};
        task.first_query = tile * cut_.queries;
        if (s.is_windowed) {
            place_in_window(s, window, task);
        } else {
            task.queries = sequence(0, int(s.query_columns));
            task.keys = sequence(0, int(s.key_columns));
            task.first_key = min(split * keys_of_split_, task.keys.columns);
            task.end_key = min(task.first_key + keys_of_split_, task.keys.columns);
        }
        return task;
    }

  private:
    static int64_t tiles_of(const attention_shape &s, const Cut &cut) {
        const int64_t columns = vo_min(s.window_columns, s.query_columns);
        const int64_t tiles = vo_ceil_div(
            vo_min(s.window_rows, s.rows) * vo_round_up(columns, cut.query_grain), cut.queries);
        return s.segments ? s.segments + 2 + tiles : tiles;
    }

    __device__ static Raster sequence(int begin, int length) {
        Raster raster = {0, begin, 1, length};
        raster.pitch.value = length;
        return raster;
    }

    __device__ __forceinline__ void place_in_window(const attention_shape &s, int window,
                                                    Task &task) const {
        const auto [band, x] = divide(window, across_);
        const auto [batch, y] = divide(band, down_);
        const int height = int(s.window_rows), width = int(s.window_columns);
        const int top = y * height, left = x * width;
        const auto raster = [&](bool is_whole, int grain) {
            const int rows = is_whole ? height : min(height, int(s.rows) - top);
            const int columns = is_whole ? width : min(width, int(s.query_columns) - left);
            return Raster{top, left, rows, columns, Divisor((columns + grain - 1) & -grain)};
        };
        task.batch = batch;
        task.queries = raster(false, cut_.query_grain);
        task.keys = raster(s.fills, cut_.key_grain);
        task.end_key = task.keys.count();
    }

    // The starts cut the sequence into stretches. Each ends at the start with its number.
    struct Stretch {
        int number, begin, end;
    };

    // For a whole warp: the first stretch for which is_reached(number, start), which must hold for
    // the last and grow with both. A start counts as no less than those before it.
    template <typename IsReached>
    __device__ __forceinline__ static Stretch seek(const attention_call &call,
                                                   IsReached is_reached) {
        const int tokens = int(call.shape.query_columns), lane = threadIdx.x % kWarp;
        const auto start = [&](int number) {
            return number <= int(call.shape.segments) ? min(call.starts[number], tokens) : tokens;
        };
        // A leap's loads are in flight together, and leave the starts in L1 for the steps below.
        constexpr int kLeap = 8 * kWarp;
        int first = 0, begin = 0;
        for (;; first += kLeap) {
            int most = begin;
#pragma unroll
            for (int i = 0; i < kLeap; i += kWarp)
                most = max(most, start(first + i + lane));
            most = max_in_warp(most);
            if (is_reached(first + kLeap - 1, most))
                break;
            begin = most;
        }
        for (;; first += kWarp) {
            const int own = start(first + lane);
            const unsigned reached = __ballot_sync(~0U, is_reached(first + lane, own));
            const int passed = reached ? __ffs(reached) - 1 : kWarp;
            begin = max(begin, max_in_warp(lane < passed ? own : 0));
            if (reached)
                return {first + passed, begin, max(__shfl_sync(~0U, own, passed), begin)};
        }
    }

    // The first tiles are those that begin a stretch. Each later one stands for a tile's worth of
    // tokens, among which at most one further tile begins: that of the stretch with the first of
    // them.
    __device__ __forceinline__ Task in_segments(const attention_call &call, int tile,
                                                int head) const {
        const int stretches = int(call.shape.segments) + 2;
        const bool begins = tile < stretches;
        const int token = max(tile - stretches, 0) * cut_.queries;
        const Stretch own = seek(
            call, [=](int number, int start) { return begins ? number >= tile : start > token; });
        Task task = {0, head};
        if (!begins && token == own.begin)
            return task;
        task.queries = task.keys = sequence(own.begin, own.end - own.begin);
        task.first_query =
            begins ? 0 : (token - own.begin + cut_.queries - 1) / cut_.queries * cut_.queries;
        task.end_key = own.number > 0 && own.number < stretches - 1 ? task.keys.columns : 0;
        return task;
    }

    Cut cut_;
    ExactDivisor<int> tiles_, splits_, teams_, across_, down_;
    int keys_of_split_, count_;
};

} // namespace vo::attention
