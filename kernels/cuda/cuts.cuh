// Dividing rows of any length among blocks.
#pragma once

#include "kernels/cuda/divisor.cuh"
#include "kernels/cuda/ragged.cuh"

namespace vo {

// Cuts rows into pieces of at most `capacity` entries: several whole rows, or some of one.
struct RowCuts {
    int64_t rows, length;
    int piece_rows, piece_length;
    WideDivisor pieces_in_row;

    struct Piece {
        int64_t row, start;
        int rows, length;
    };

    RowCuts() = default;
    // Pieces of a row are multiples of `grain`. Where they can, pieces hold whole cache lines.
    RowCuts(int64_t row_count, int64_t row_length, int capacity, int grain)
        : rows(row_count), length(vo_max(row_length, 1)) {
        constexpr int kLine = 128;
        int step = int(vo_max(grain, 1));
        for (int doublings = 1; doublings < kLine && 8 * step <= capacity; doublings *= 2)
            step *= 2;
        const int64_t pieces = vo_ceil_div(length, capacity / step * step);
        piece_length =
            int(length <= capacity ? length : vo_round_up(vo_ceil_div(length, pieces), step));
        piece_rows = int(vo_max(capacity / length, 1));
        piece_rows &= piece_rows >= 4 * kLine        ? -kLine
                      : piece_rows >= 4 * kPackBytes ? -kPackBytes
                                                     : -1;
        pieces_in_row = WideDivisor(vo_ceil_div(length, piece_length));
    }

    int64_t count() const { return vo_ceil_div(rows, piece_rows) * pieces_in_row.value; }

    __device__ Piece piece(int64_t index) const {
        const auto [down, across] = divide(index, pieces_in_row);
        const int64_t row = down * piece_rows, start = across * piece_length;
        return {row, start, int(vo_min(piece_rows, rows - row)),
                int(vo_min(piece_length, length - start))};
    }
};

} // namespace vo
