// The passes of `staged` over an image in place: the norm, and what follows the second convolution.
// A thread takes runs of kRun elements. In NCHW they are its own pixels, one channel after another.
// In NHWC they are channels of a pixel that it shares with its team.
#pragma once

#include "kernels/cuda/moments.cuh"

namespace vo::passes {

constexpr int kThreads = 256, kWideRun = 4;

struct Arguments {
    void *image, *logits;
    const void *skip, *bias, *gamma, *beta, *hyper;
    int64_t pixels, skip_pitch;
    WideDivisor plane;
    int channels, masks, team;
    Eps eps;
};

template <typename T, bool kChannelsLast, int kRun>
class Share {
  public:
    using Run = Pack<float, kRun>;

    __device__ explicit Share(const Arguments &a) : a_(a) {
        const int64_t thread = int64_t(blockIdx.x) * kThreads + threadIdx.x;
        const int64_t pixel = kChannelsLast ? thread >> (__ffs(a.team) - 1) : thread * kRun;
        const Division<int64_t> at = divide(pixel, a.plane);
        image_ = at.quotient, offset_ = at.remainder, exists_ = pixel < a.pixels;
        member_ = kChannelsLast ? threadIdx.x & (a.team - 1) : 0;
    }

    // Calls visit(first channel) for each of the thread's runs.
    template <typename Visit>
    __device__ void for_each_run(Visit visit) const {
        const int end = exists_ ? a_.channels : 0;
#pragma unroll 4
        for (int channel = member_ * kRun; channel < end; channel += step())
            visit(channel);
    }

    // The statistics of each element's pixel. For whole warps.
    __device__ Pack<Statistics, kRun> measure() const {
        LaneMoments<kRun> lanes;
        for_each_run([&](int channel) { lanes.add(read_with_addends(channel)); });
        Pack<Statistics, kRun> statistics;
        Moments whole = {};
#pragma unroll
        for (int i = 0; i < kRun; i++) {
            const Moments lane = a_.eps.checked(lanes[i], [&](int run) {
                return read_with_addends(member_ * kRun + run * step())[i];
            });
            if (kChannelsLast)
                whole = merge(whole, lane);
            else
                statistics[i] = a_.eps.statistics(lane);
        }
        if (kChannelsLast) {
            const Statistics of_pixel = a_.eps.statistics(reduce_in_warp(whole, a_.team));
#pragma unroll
            for (Statistics &each : statistics.values)
                each = of_pixel;
        }
        return statistics;
    }

    __device__ Run read(int channel) const {
        return read_run(own(channel));
    }

    __device__ Run read_with_addends(int channel) const {
        Run run = read(channel);
        if (a_.bias)
            accumulate(run, 1.F, read_vector(a_.bias, channel));
        if (a_.skip)
            accumulate(run, 1.F,
                       read_run(static_cast<const T *>(a_.skip) + image_ * a_.skip_pitch +
                                place(channel)));
        return run;
    }

    // What a vector with a value for each channel has for a run.
    __device__ static Run read_vector(const void *vector, int64_t channel) {
        const T *at = static_cast<const T *>(vector) + channel;
        return kChannelsLast ? read_run(at) : filled(float(*at));
    }

    __device__ Run read_hyper(int mask, int channel) const {
        return read_vector(a_.hyper, (image_ * a_.masks + mask) * a_.channels + channel);
    }

    __device__ void write(int channel, Run run) const {
        write_run(own(channel), run);
    }

    __device__ void write_logits(int mask, Run run) const {
        T *at = static_cast<T *>(a_.logits) + (image_ * a_.masks + mask) * a_.plane.value + offset_;
        if (exists_ && !kChannelsLast)
            write_run(at, run);
        else if (exists_ && member_ == 0)
            *at = T(run[0]);
    }

    // From the sums of a thread's runs to those of each element's whole pixel. For whole warps.
    __device__ Run over_channels(Run sums) const {
        if (!kChannelsLast)
            return sums;
        float total = 0;
#pragma unroll
        for (float sum : sums.values)
            total += sum;
        for (int distance = 1; distance < a_.team; distance *= 2)
            total += __shfl_xor_sync(~0U, total, distance);
        return filled(total);
    }

    template <typename Value>
    __device__ static Run run_of(Value value) {
        Run run;
#pragma unroll
        for (int i = 0; i < kRun; i++)
            run[i] = value(i);
        return run;
    }

  private:
    using Stored = Pack<T, kRun>;

    __device__ int step() const {
        return kChannelsLast ? a_.team * kRun : 1;
    }

    __device__ static Run filled(float value) {
        return run_of([&](int) { return value; });
    }

    __device__ static Run read_run(const T *at) {
        return convert<float>(load(reinterpret_cast<const Stored *>(at)));
    }

    __device__ static void write_run(T *at, Run run) {
        store(reinterpret_cast<Stored *>(at), convert<T>(run));
    }

    __device__ int64_t place(int channel) const {
        return kChannelsLast ? offset_ * a_.channels + channel : channel * a_.plane.value + offset_;
    }

    __device__ T *own(int channel) const {
        return static_cast<T *>(a_.image) + image_ * a_.plane.value * a_.channels + place(channel);
    }

    const Arguments &a_;
    int64_t image_, offset_;
    int member_;
    bool exists_;
};

template <typename Share>
__global__ void __launch_bounds__(kThreads) normalise(const __grid_constant__ Arguments a) {
    using Run = typename Share::Run;
    await_turn();
    const Share share(a);
    const auto statistics = share.measure();
    share.for_each_run([&](int channel) {
        const Run x = share.read_with_addends(channel),
                  gamma = Share::read_vector(a.gamma, channel),
                  beta = Share::read_vector(a.beta, channel);
        share.write(channel, Share::run_of([&](int i) {
                        return Activation<VISOPS_ACT_GELU>()(
                            fmaf(statistics[i].standardise(x[i]), gamma[i], beta[i]));
                    }));
    });
}

// Without a skip, the convolution has applied GELU.
template <typename Share>
__global__ void __launch_bounds__(kThreads) conclude(const __grid_constant__ Arguments a) {
    using Run = typename Share::Run;
    constexpr int kMasksAtOnce = 4;
    await_turn();
    const Share share(a);
    const auto read_features = [&](int channel) {
        return a.skip ? Activation<VISOPS_ACT_GELU>()(share.read_with_addends(channel))
                      : share.read(channel);
    };
    if (!a.masks)
        share.for_each_run([&](int channel) { share.write(channel, read_features(channel)); });
    for (int first = 0; first < a.masks; first += kMasksAtOnce) {
        Run logits[kMasksAtOnce] = {};
        share.for_each_run([&](int channel) {
            const Run features = read_features(channel);
#pragma unroll
            for (int k = 0; k < kMasksAtOnce; k++) {
                const Run hyper = share.read_hyper(min(first + k, a.masks - 1), channel);
                logits[k] =
                    Share::run_of([&](int i) { return fmaf(features[i], hyper[i], logits[k][i]); });
            }
        });
#pragma unroll
        for (int k = 0; k < kMasksAtOnce; k++)
            if (first + k < a.masks)
                share.write_logits(first + k, share.over_channels(logits[k]));
    }
}

} // namespace vo::passes
