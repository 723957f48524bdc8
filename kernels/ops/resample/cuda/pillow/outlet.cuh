// From a tile's levels to the output. The lines of the second pass are the tile's columns and
// channels in the output's own order, so a lane's four are mostly one store.
#pragma once

#include "kernels/ops/resample/cuda/pillow/bands.cuh"

namespace vo::pillow {

// What a block keeps in shared memory about four lines.
struct Targets {
    Pack<int, 4> offsets; // in a row of the output; -1 beyond the canvas
    Pack<float, 4> gains, biases, fills;
};

class Outlet {
  public:
    static __host__ __device__ int lines_of(int columns) {
        return (FRAME_CHANNELS * columns + kLines - 1) & -kLines;
    }

    static __host__ __device__ int bytes(int rows, int columns) {
        return lines_of(columns) / 4 * sizeof(Targets) + rows * sizeof(int);
    }

    __device__ Outlet(const resample_job &job, int columns, void *memory)
        : job_(job), columns_(columns), targets_(static_cast<Targets *>(memory)),
          rows_(reinterpret_cast<int *>(targets_ + lines_of(columns) / 4)) {}

    __device__ int line_of(int column, int c) const {
        return job_.output_channel == 1 ? FRAME_CHANNELS * column + c : c * columns_ + column;
    }

    // For a whole block, before a barrier.
    __device__ __forceinline__ void tabulate(Extent y, Extent x) const {
        for (int line = threadIdx.x; line < lines_of(columns_); line += blockDim.x) {
            const bool is_interleaved = job_.output_channel == 1;
            const int column = is_interleaved ? line / FRAME_CHANNELS : line & (columns_ - 1);
            const int c = is_interleaved ? line % FRAME_CHANNELS : line >> (__ffs(columns_) - 1);
            Targets &own = targets_[line / 4];
            own.offsets[line % 4] = -1;
            if (column >= x.count || c >= FRAME_CHANNELS)
                continue;
            own.offsets[line % 4] =
                int(c * job_.output_channel + resample_column_offset(&job_, x.start + column));
            own.gains[line % 4] = x.holds(column) ? job_.gain[c] : 0;
            own.biases[line % 4] = x.holds(column) ? job_.bias[c] : job_.fill[c];
            own.fills[line % 4] = job_.fill[c];
        }
        for (int row = blockDim.x - 1 - threadIdx.x; row < y.count; row += blockDim.x)
            rows_[row] = int(resample_row_offset(&job_, y.start + row));
    }

    // A row of the tile.
    struct Row {
        int offset; // in an image; -1 beyond the canvas
        bool is_inside;
    };

    __device__ Row row(Extent y, int index) const {
        return {index < y.count ? rows_[index] : -1, y.holds(index)};
    }

    // Of two rows and four lines, whose elements lie side by side in runs of kGrain.
    template <int kGrain, typename T>
    __device__ __forceinline__ void write(T *image, const Row (&rows)[2], int line,
                                          const Levels &levels) const {
        using Run = std::conditional_t<kGrain * sizeof(T) == 1, uint8_t, Bits<kGrain * sizeof(T)>>;
        const Targets &own = targets_[line / 4];
        const auto offsets = load(&own.offsets);
        const auto gains = load(&own.gains), biases = load(&own.biases);
        Pack<Run, 4 / kGrain> runs[2];
#pragma unroll
        for (int i = 0; i < 2; i++) {
            Pack<float, 4> values;
#pragma unroll
            for (int j = 0; j < 4; j++)
                values[j] = fmaf(float(__vimin_s32_relu(levels[i][j], 255)), gains[j], biases[j]);
            if (!rows[i].is_inside)
                values = load(&own.fills);
            runs[i] = bit_cast<Pack<Run, 4 / kGrain>>(narrow_four<T>(values));
        }
        int time = job_.repeat;
#pragma unroll 1
        do {
#pragma unroll
            for (int i = 0; i < 2; i++)
#pragma unroll
                for (int j = 0; j < 4; j += kGrain)
                    if ((rows[i].offset | offsets[j]) >= 0)
                        __stwb(
                            reinterpret_cast<Run *>(image + uint32_t(rows[i].offset + offsets[j])),
                            runs[i][j / kGrain]);
            image += job_.output_time;
        } while (--time);
    }

  private:
    template <typename T>
    __device__ __forceinline__ static Pack<T, 4> narrow_four(Pack<float, 4> values) {
        Pack<uint32_t, sizeof(T)> words;
        if constexpr (sizeof(T) == 1) {
            words[0] =
                word_of_levels({int(values[0]), int(values[1]), int(values[2]), int(values[3])});
        } else {
#pragma unroll
            for (int i = 0; i < int(sizeof(T)); i++)
                words[i] = word_of<T>([&](int j) { return values[j]; }, i);
        }
        return bit_cast<Pack<T, 4>>(words);
    }

    const resample_job &job_;
    int columns_; // a power of two
    Targets *targets_;
    int *rows_; // their offsets in an image
};

} // namespace vo::pillow
