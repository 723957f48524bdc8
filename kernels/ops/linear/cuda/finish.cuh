// The pass that takes sums in f32 through an epilogue with a gate, a gain or an addend. A thread
// makes one element.
#pragma once

#include "kernels/cuda/divisor.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/matrix.cuh"
#include "kernels/gemm/epilogue/element.cuh"

namespace vo {

struct Finish {
    static constexpr int kThreads = 256;

    Matrix sums; // without data, zeros
    void *output;
    int64_t output_pitch;
    int64_t first_row, rows; // both matrices start at that row of the problem
    WideDivisor columns;
    vo_epilogue epilogue;
};

template <typename T>
__global__ void __launch_bounds__(Finish::kThreads) finish_sums(const Finish a) {
    const auto [row, column] =
        divide(int64_t(blockIdx.x) * Finish::kThreads + threadIdx.x, a.columns);
    await_turn();
    if (row >= a.rows)
        return;
    const auto sum_at = [&, row = row](int64_t index) {
        return a.sums.data ? static_cast<const float *>(a.sums.data)[row * a.sums.pitch + index]
                           : 0;
    };
    const RowEpilogue<T> epilogue(a.epilogue, a.first_row + row, a.columns.value);
    static_cast<T *>(a.output)[row * a.output_pitch + column] =
        epilogue(column, sum_at(column), a.epilogue.gates ? sum_at(a.columns.value + column) : 0);
}

class FinishLaunch {
  public:
    visops_status load(const vo_device *device, visops_dtype dtype) {
        const auto function =
            with_float_type(dtype, [](auto zero) { return &finish_sums<decltype(zero)>; });
        return launch_.load(device, function, Finish::kThreads, 0);
    }

    visops_status operator()(const Finish &a, void *stream) const {
        const int64_t blocks = vo_ceil_div(a.rows * a.columns.value, Finish::kThreads);
        VO_TRY(accept_blocks(blocks));
        return launch_(dim3(unsigned(blocks)), stream, a);
    }

  private:
    Launch<Finish> launch_;
};

} // namespace vo
