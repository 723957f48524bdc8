// Frames with two taps along each axis, straight from global memory. A thread takes all colours of
// one column, and several rows at once. It converts only the pixels of NV12 that are taps, so it
// suits frames that shrink. DRAM limits it, or the count of its loads of single bytes.
#include "kernels/ops/resample/cuda/nv12.cuh"

namespace vo {
namespace {

enum { ROWS }; // the knob: of a block
constexpr int kThreads = 128, kMostRows = 32, kBatch = 4;

struct Arguments {
    resample_job job;
    int rows;
    ExactDivisor<int> tiles_across, tiles_down;
    UnitColours colours;
};

// Two adjacent pixels. A lone tap brings a neighbour with the weight 0, as bytes hold no NaN.
struct alignas(16) Blend {
    uint32_t first;
    float weights[2];
    uint32_t offset; // of a row in the output's image

    __device__ static Blend of(resample_axis axis, int position, float scale) {
        resample_taps taps = triangle_taps_of(axis, position);
        taps.share *= scale;
        const float weight = triangle_weight(axis, taps, 0);
        if (taps.first == axis.in - 1)
            return {uint32_t(taps.first - 1), {0, weight}};
        return {uint32_t(taps.first),
                {weight, taps.count > 1 ? triangle_weight(axis, taps, 1) : 0}};
    }
};

// A usual call has rows that are less than 4 GiB apart, and any chroma in aligned pairs.
template <bool kIsUsual>
__device__ __forceinline__ const uint8_t *in_row(const uint8_t *first, uint32_t row,
                                                 int64_t pitch) {
    return first + (kIsUsual ? uint64_t(row) * uint32_t(pitch) : row * pitch);
}

// A column's two pixels in any row of a frame. Bytes are not converted: their bits are subnormal
// floats, and the weights make up for that.
template <int kPixelBytes, bool kIsUsual>
class Column {
  public:
    static constexpr float kScaleAcross = 0x1p126F, kScaleDown = 0x1p23F;

    struct Taps {
        uint32_t bytes[2][FRAME_CHANNELS];

        // In the order of a pixel's bytes.
        __device__ float colour(const Arguments &, int t, int c) const {
            return __uint_as_float(bytes[t][c]);
        }
    };

    __device__ Column(const resample_job &job, int image, uint32_t x)
        : first_(opaque(static_cast<const uint8_t *>(job.input) + image * job.input_image +
                        int64_t(x) * kPixelBytes)) {}

    __device__ __forceinline__ Taps fetch(const resample_job &job, uint32_t row) const {
        const uint8_t *const from = in_row<kIsUsual>(first_, row, job.input_row);
        Taps taps;
#pragma unroll
        for (int t = 0; t < 2; t++)
#pragma unroll
            for (int c = 0; c < FRAME_CHANNELS; c++)
                taps.bytes[t][c] = __ldg(from + t * kPixelBytes + c);
        return taps;
    }

  private:
    const uint8_t *first_;
};

// Of NV12.
template <bool kIsUsual>
class Column<1, kIsUsual> {
  public:
    static constexpr float kScaleAcross = 1, kScaleDown = 255;

    struct Taps {
        uint32_t lumas[2], chromas[2];

        __device__ float colour(const Arguments &a, int t, int c) const {
            return a.colours.of(lumas[t], chromas[t], 0, c);
        }
    };

    __device__ Column(const resample_job &job, int image, uint32_t x)
        : lumas_(opaque(static_cast<const uint8_t *>(job.input) + image * job.input_image + x)),
          chromas_{opaque(job.chroma + image * job.chroma_image + (x & ~1U)),
                   opaque(job.chroma + image * job.chroma_image + ((x + 1) & ~1U))} {}

    __device__ __forceinline__ Taps fetch(const resample_job &job, uint32_t row) const {
        Taps taps;
#pragma unroll
        for (int t = 0; t < 2; t++) {
            const uint8_t *const pair = in_row<kIsUsual>(chromas_[t], row / 2, job.chroma_row);
            taps.lumas[t] = __ldg(in_row<kIsUsual>(lumas_, row, job.input_row) + t);
            taps.chromas[t] = kIsUsual ? __ldg(reinterpret_cast<const uint16_t *>(pair))
                                       : __ldg(pair) | __ldg(pair + 1) << 8;
        }
        return taps;
    }

  private:
    const uint8_t *lumas_, *chromas_[2];
};

// A pixel's three channels in the output, in the order of the frame's bytes.
template <typename T>
struct Channels {
    T *to[FRAME_CHANNELS];
    float gains[FRAME_CHANNELS], biases[FRAME_CHANNELS], fills[FRAME_CHANNELS];

    __device__ Channels(const resample_job &job, int image, int column) {
        T *const red = static_cast<T *>(job.output) + image * job.output_image +
                       resample_column_offset(&job, column);
#pragma unroll
        for (int i = 0; i < FRAME_CHANNELS; i++) {
            const int c = job.reverses ? FRAME_CHANNELS - 1 - i : i;
            to[i] = opaque(red + c * job.output_channel);
            gains[i] = job.gain[c], biases[i] = job.bias[c], fills[i] = job.fill[c];
        }
    }

    __device__ __forceinline__ void fill(const Blend *row, const Blend *end) const {
#pragma unroll 1
        for (; row < end; row++)
#pragma unroll
            for (int c = 0; c < FRAME_CHANNELS; c++)
                __stcs(to[c] + row->offset, element_of<T>(fills[c]));
    }
};

template <int kPixelBytes, typename T, bool kIsUsual>
__global__ void __launch_bounds__(kThreads, 5) taps(const __grid_constant__ Arguments a) {
    using Own = Column<kPixelBytes, kIsUsual>;
    __shared__ Blend down[kMostRows + kBatch];
    const resample_job &job = a.job;
    const auto [strip, across] = divide(int(blockIdx.x), a.tiles_across);
    const auto [image, band] = divide(strip, a.tiles_down);
    const Extent y(band * a.rows, a.rows, job.height, job.top, job.y.out);
    const int column = across * kThreads + threadIdx.x;
    const bool has_pixels = y.first < y.end && column >= job.left &&
                            column - job.left < job.x.out && column < job.width;
    if (const int row = threadIdx.x; row < a.rows + kBatch) {
        Blend own = {};
        if (y.first < y.end)
            own = Blend::of(job.y, y.start + min(max(row, y.first), y.end - 1) - job.top,
                            Own::kScaleDown);
        own.offset = uint32_t(resample_row_offset(&job, y.start + row));
        store(down + row, own);
    }
    const Blend x = has_pixels ? Blend::of(job.x, column - job.left, Own::kScaleAcross) : Blend();
    __syncthreads();
    await_turn();
    if (column >= job.width)
        return;

    const Channels<T> output(job, image, column);
    const Own source(job, image, x.first);
    const int end = has_pixels ? y.end : y.first;
#pragma unroll 1
    for (int first = y.first; first < end; first += kBatch) {
        Blend rows[kBatch];
        typename Own::Taps taps[kBatch][2];
#pragma unroll
        for (int i = 0; i < kBatch; i++) {
            rows[i] = load(down + first + i);
            taps[i][0] = source.fetch(job, rows[i].first);
            taps[i][1] = source.fetch(job, rows[i].first + (rows[i].weights[1] != 0));
        }
        Pack<T, 4> elements[kBatch];
#pragma unroll
        for (int i = 0; i < kBatch; i++)
#pragma unroll
            for (int c = 0; c < FRAME_CHANNELS; c++) {
                const auto blend = [&](const typename Own::Taps &pair) {
                    return fmaf(x.weights[1], pair.colour(a, 1, c),
                                x.weights[0] * pair.colour(a, 0, c));
                };
                const float sum = fmaf(rows[i].weights[1], blend(taps[i][1]),
                                       rows[i].weights[0] * blend(taps[i][0]));
                elements[i][c] = element_of<T>(fmaf(sum, output.gains[c], output.biases[c]));
            }
#pragma unroll
        for (int i = 0; i < kBatch * FRAME_CHANNELS; i++)
            if (const int row = i / FRAME_CHANNELS, c = i % FRAME_CHANNELS; first + row < end)
                __stcs(output.to[c] + rows[row].offset, elements[row][c]);
    }
    output.fill(down, down + y.first);
    output.fill(down + end, down + y.count);
}

using Kernel = void (*)(Arguments);

template <bool kIsUsual>
Kernel kernel_for(const resample_job &job) {
    const auto in_type = [&](auto zero) {
        using T = decltype(zero);
        return job.input_pixel == 1   ? &taps<1, T, kIsUsual>
               : job.input_pixel == 3 ? &taps<3, T, kIsUsual>
                                      : &taps<4, T, kIsUsual>;
    };
    return job.dtype == VISOPS_U8 ? in_type(uint8_t()) : with_float_type(job.dtype, in_type);
}

struct State {
    Launch<Arguments> usual, rare;
};

int64_t count_blocks(const resample_job &job, int rows) {
    return job.images * vo_ceil_div(job.height, rows) * vo_ceil_div(job.width, kThreads);
}

visops_status propose(const vo_problem *problem, const vo_device *device, const visops_preference *,
                      vo_proposal *proposal) {
    const resample_job job = vo_resample_job(problem, nullptr);
    int rows = kMostRows / 2;
    while (rows > kBatch && count_blocks(job, rows) < 8 * device->identity.units)
        rows /= 2;
    proposal->config = {{rows}};
    return VISOPS_OK;
}

visops_status prepare(vo_kernel *kernel) {
    const resample_job job = vo_resample_job(kernel->problem, nullptr);
    VO_TRY(accept_floats(job));
    VO_TRY(accept_two_taps(job));
    VO_TRY(accept_small_images(job));
    if (job.format == VISOPS_FORMAT_GREY8 || job.repeat > 1 || job.y.in < 2 || job.x.in < 2)
        return vo_decline("it takes frames in colour of at least 2x2, and writes them once");
    VO_TRY(accept_blocks(count_blocks(job, kernel->config.values[ROWS])));
    kernel->guarantee.error_bound = vo_resample_error_bound(&job);
    State &state = state_of<State>(kernel);
    VO_TRY(state.usual.load(kernel->device, kernel_for<true>(job), kThreads, 0));
    return state.rare.load(kernel->device, kernel_for<false>(job), kThreads, 0);
}

visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const resample_job job = vo_resample_job(kernel->problem, call);
    const int rows = kernel->config.values[ROWS];
    const State &state = state_of<State>(kernel);
    const int64_t pairs =
        reinterpret_cast<intptr_t>(job.chroma) | job.chroma_image | job.chroma_row;
    const bool is_usual = vo_max(job.input_row, job.chroma_row) <= UINT32_MAX &&
                          (job.format != VISOPS_FORMAT_NV12 || pairs % 2 == 0);
    return (is_usual ? state.usual : state.rare)(
        dim3(unsigned(count_blocks(job, rows))), call->stream,
        {job, rows, ExactDivisor<int>(int(vo_ceil_div(job.width, kThreads))),
         ExactDivisor<int>(int(vo_ceil_div(job.height, rows))), UnitColours(job.to_levels)});
}

} // namespace
} // namespace vo

extern "C" const vo_variant vo_preprocess_taps_cuda = {
    .name = "taps",
    .revision = 1,
    .backend = VISOPS_BACKEND_CUDA,
    .knobs = {{"rows", 4, {4, 8, 16, vo::kMostRows}}},
    .propose = vo::propose,
    .prepare = vo::prepare,
    .run = vo::run,
};
