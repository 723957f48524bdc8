// round=pillow at any size, without workspace. A warp takes a pixel, and each lane some lines of
// its first pass. Working out the coefficients for every pixel limits it.
#include "kernels/cuda/reduce.cuh"
#include "kernels/ops/resample/cuda/pillow/filter.cuh"

namespace vo::pillow {
namespace {

constexpr int kWarps = 4;

// For a whole warp. Gives each of the first three lanes one colour.
__device__ int resize_pixel(const resample_job &job, int64_t image, int y, int x) {
    const int lane = threadIdx.x % kWarp;
    const bool is_down_first = pillow_goes_down_first(job.y, job.x);
    const Filter first(is_down_first ? job.y : job.x, is_down_first ? y : x),
        second(is_down_first ? job.x : job.y, is_down_first ? x : y);
    int32_t totals[FRAME_CHANNELS] = {};
    for (int lines = second.first(); lines < second.end(); lines += kWarp) {
        const int line = min(lines + lane, second.end() - 1);
        int32_t sums[FRAME_CHANNELS] = {PILLOW_HALF, PILLOW_HALF, PILLOW_HALF};
        for (int start = first.first(); start < first.end(); start += kWarp) {
            const int32_t own = first.coefficient(start + lane);
            for (int pixel = start; pixel < min(start + kWarp, first.end()); pixel++) {
                const int32_t coefficient = __shfl_sync(~0U, own, pixel - start);
#pragma unroll
                for (int c = 0; c < FRAME_CHANNELS; c++)
                    sums[c] += coefficient *
                               int32_t(frame_colour(&job, image, is_down_first ? pixel : line,
                                                    is_down_first ? line : pixel, c));
            }
        }
        const int32_t coefficient = second.coefficient(lines + lane);
#pragma unroll
        for (int c = 0; c < FRAME_CHANNELS; c++)
            totals[c] += coefficient * pillow_byte(sums[c]);
    }
    int32_t own = 0;
#pragma unroll
    for (int c = 0; c < FRAME_CHANNELS; c++) {
        const int32_t total = sum_in_warp(totals[c]);
        own = c == lane ? total : own;
    }
    return pillow_byte(own + PILLOW_HALF);
}

__global__ void __launch_bounds__(kWarps *kWarp) warps(const __grid_constant__ resample_job job) {
    const int c = threadIdx.x % kWarp;
    await_turn();
    for (int64_t pixel = int64_t(blockIdx.x) * kWarps + threadIdx.x / kWarp;
         pixel < job.images * job.height * job.width; pixel += int64_t(gridDim.x) * kWarps) {
        const int64_t image = pixel / job.width / job.height;
        const int row = int(pixel / job.width % job.height), column = int(pixel % job.width);
        const int y = row - job.top, x = column - job.left;
        const bool is_inside = y >= 0 && y < job.y.out && x >= 0 && x < job.x.out;
        const int level = is_inside ? resize_pixel(job, image, y, x) : 0;
        if (c < FRAME_CHANNELS)
            scatter<1, int64_t>(
                job, image * job.output_image + c * job.output_channel,
                {resample_row_offset(&job, row) + resample_column_offset(&job, column)},
                {Channel<uint8_t>(job, c, is_inside).finish(float(level))});
    }
}

visops_status prepare(vo_kernel *kernel) {
    const resample_job job = vo_resample_job(kernel->problem, nullptr);
    VO_TRY(accept(job));
    kernel->guarantee.error_bound = vo_resample_error_bound(&job);
    return state_of<Launch<resample_job>>(kernel).load(kernel->device, warps, kWarps * kWarp, 0);
}

visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const resample_job job = vo_resample_job(kernel->problem, call);
    return state_of<Launch<resample_job>>(kernel)(
        strided_grid(vo_ceil_div(job.images * job.height * job.width, kWarps)), call->stream, job);
}

} // namespace
} // namespace vo::pillow

extern "C" const vo_variant vo_preprocess_warps_cuda = {
    .name = "warps",
    .revision = 1,
    .backend = VISOPS_BACKEND_CUDA,
    .prepare = vo::pillow::prepare,
    .run = vo::pillow::run,
};
