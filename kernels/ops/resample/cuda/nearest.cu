// resize_nearest. A thread walks down a band of the output with one word of each row, which it
// gathers anew only when the source's row changes. DRAM limits it, or with narrow words the stores'
// count.
#include "kernels/cuda/launch.cuh"
#include "kernels/ops/resample/nearest.h"

namespace vo {
namespace {

enum { ROWS }; // the knob: of a band
constexpr int kThreads = 256;

// A unit is the widest piece of a pixel that one load can take, and a word is some units.
struct Arguments {
    nearest_job job;
    int rows;
    int64_t items;                   // words of all bands
    WideDivisor words, bands, units; // of a row, an image and a pixel
};

template <typename Unit, int kUnits>
__global__ void __launch_bounds__(kThreads) gather(const __grid_constant__ Arguments a) {
    using Word = std::conditional_t<kUnits == 1, Unit, Bits<kUnits * sizeof(Unit)>>;
    const nearest_job &job = a.job;
    await_turn();
    for (int64_t item = int64_t(blockIdx.x) * kThreads + threadIdx.x; item < a.items;
         item += int64_t(gridDim.x) * kThreads) {
        const auto [strip, word] = divide(item, a.words);
        const auto [image, band] = divide(strip, a.bands);
        auto [x, unit] = divide(word * kUnits, a.units);
        const int64_t row_units = job.x.in * a.units.value;
        const Unit *const input =
            static_cast<const Unit *>(job.input) + image * job.y.in * row_units;
        // Words of several units lie in rows of under 2^31.
        std::conditional_t<kUnits == 1, int64_t, int> sources[kUnits];
#pragma unroll
        for (auto &source : sources) {
            source = nearest_pixel(job.x, int(x)) * a.units.value + unit;
            if (++unit == a.units.value)
                unit = 0, x++;
        }
        const int top = int(band) * a.rows, end = min(top + a.rows, job.y.out);
        Word *to =
            static_cast<Word *>(job.output) + (image * job.y.out + top) * a.words.value + word;
        Pack<Unit, kUnits> units;
#pragma unroll 1
        for (int y = top, held = -1; y < end; y++, to += a.words.value) {
            if (const int row = nearest_pixel(job.y, y); row != held) {
                const Unit *const from = input + (held = row) * row_units;
#pragma unroll
                for (int i = 0; i < kUnits; i++)
                    units[i] = __ldg(from + sources[i]);
            }
            __stcs(to, bit_cast<Word>(units));
        }
    }
}

struct Words {
    void (*function)(Arguments);
    int64_t in_row, units_in_pixel;
};

template <typename Unit, int kUnits, int... kFewer>
Words words_of(const nearest_job &job, int align) {
    constexpr int64_t kBytes = kUnits * sizeof(Unit);
    const int64_t pixel = job.channels * job.element_bytes;
    if constexpr (sizeof...(kFewer) > 0) {
        if ((job.x.out * pixel | align) % kBytes || job.x.in * pixel > INT32_MAX)
            return words_of<Unit, kFewer...>(job, align);
    }
    return {gather<Unit, kUnits>, job.x.out * pixel / kBytes, pixel / int64_t(sizeof(Unit))};
}

Words words_for(const vo_problem *problem, const nearest_job &job) {
    const int align = int(vo_max(problem->desc.common.align, job.element_bytes));
    const int64_t starts = job.channels * job.element_bytes | align;
    return starts % 16 == 0  ? words_of<uint4, 1>(job, align)
           : starts % 4 == 0 ? words_of<uint32_t, 4, 2, 1>(job, align)
           : starts % 2 == 0 ? words_of<uint16_t, 8, 2, 1>(job, align)
                             : words_of<uint8_t, 8, 4, 1>(job, align);
}

// Long walks repay their columns' arithmetic, but there must be threads enough.
visops_status propose(const vo_problem *problem, const vo_device *device, const visops_preference *,
                      vo_proposal *proposal) {
    const nearest_job job = vo_nearest_job(problem, nullptr);
    const double words = double(job.images) * job.y.out * double(words_for(problem, job).in_row);
    int rows = 16;
    while (rows > 1 && words < double(rows * device->identity.units * kMaxThreads))
        rows /= 2;
    proposal->config = {{rows}};
    return VISOPS_OK;
}

visops_status prepare(vo_kernel *kernel) {
    const Words words = words_for(kernel->problem, vo_nearest_job(kernel->problem, nullptr));
    return state_of<Launch<Arguments>>(kernel).load(kernel->device, words.function, kThreads, 0);
}

visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const nearest_job job = vo_nearest_job(kernel->problem, call);
    const Words words = words_for(kernel->problem, job);
    const int rows = kernel->config.values[ROWS];
    const int64_t bands = vo_ceil_div(job.y.out, rows), items = job.images * bands * words.in_row;
    return state_of<Launch<Arguments>>(kernel)(
        strided_grid(vo_ceil_div(items, kThreads)), call->stream,
        {job, rows, items, WideDivisor(words.in_row), WideDivisor(bands),
         WideDivisor(words.units_in_pixel)});
}

} // namespace
} // namespace vo

extern "C" const vo_variant vo_nearest_gather_cuda = {
    .name = "gather",
    .revision = 1,
    .backend = VISOPS_BACKEND_CUDA,
    .knobs = {{"rows", 5, {1, 2, 4, 8, 16}}},
    .propose = vo::propose,
    .prepare = vo::prepare,
    .run = vo::run,
};
