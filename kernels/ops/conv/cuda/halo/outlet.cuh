// The epilogue of a slice. As the weights' columns are in the order of channel_of, a lane's sums
// are whole packs, which it stores itself or leaves in the team's boxes for TMA.
#pragma once

#include "kernels/cuda/activation.cuh"
#include "kernels/ops/conv/cuda/halo/arguments.cuh"

namespace vo::halo {

template <typename T, int kN>
class Outlet {
    using Sums = Accumulator<kN>;
    static constexpr int kPacks = Sums::kSlots / kVector<T>; // of a row
    using Words = Operand<2 * kPacks>;

  public:
    __device__ Outlet(const Arguments &a, Team team, Columns columns)
        : a_(a), team_(team), columns_(columns) {
        const float *bias = reinterpret_cast<const float *>(a.packed + a.weights.bias_offset()) +
                            columns.group * a.weights.group_columns() + columns.first;
#pragma unroll
        for (int i = 0; i < VO_COUNT(bias_); i++)
            bias_[i] = widen<float>(__ldcg(
                reinterpret_cast<const uint4 *>(bias + channel_of<T>(4 * i, threadIdx.x % 4))));
        for (int half = 0; half < 2; half++) {
            const auto [y, x] = divide(number_in_slice(a, Sums::row_of(half)), a.tile_width);
            y_[half] = kept_by_lane(y < a.tiling.slice_height ? y : a.y.output);
            x_[half] = kept_by_lane(x);
        }
        if (a.tiling.has_boxes && threadIdx.x == 0)
            prefetch_tensormap(a.output_map);
    }

    // Gives the bias, and has the addend come to L2.
    __device__ __forceinline__ Sums begin(Corner slice) const {
        if (a_.add && a_.tiling.access == Access::kPacks)
            visit<Access::kPacks>(a_.addend, slice, [](const auto *pack, bool exists, int, int) {
                if (exists)
                    prefetch_to_l2(pack);
            });
        Sums d;
#pragma unroll
        for (int slot = 0; slot < Sums::kSlots; slot++)
            d.at(0, slot) = d.at(1, slot) = bias_[slot / 4][slot % 4];
        return d;
    }

    // For a whole team.
    __device__ __forceinline__ void finish(Sums &d, Corner slice) const {
        if (a_.add == VISOPS_ADD_BEFORE)
            add_addend(d, slice);
        Words words;
        if (sizeof(T) == 2 && a_.act == VISOPS_ACT_RELU && a_.add != VISOPS_ADD_AFTER) {
            words = round_with_relu(d);
        } else {
            with_activation<sizeof(T) == 2 ? Precision::k16Bits : Precision::kF32>(
                a_.act, [&](auto activate) {
#pragma unroll
                    for (float &value : d.values)
                        value = activate(value);
                });
            if (a_.add == VISOPS_ADD_AFTER)
                add_addend(d, slice);
            words = as_operand<T, 2 * kPacks>(d);
        }
        if (a_.tiling.has_boxes)
            store_boxes(words, slice);
        else
            store(words, slice);
    }

  private:
    // In one instruction for two values, which keeps NaN.
    __device__ __forceinline__ static Words round_with_relu(Sums &d) {
        Words words = {};
#pragma unroll
        for (int i = 0; i < Sums::kSlots; i++) {
            uint32_t &word = words.at(i % 2, i / 2);
            const float low = d.at(i % 2, i & -2), high = d.at(i % 2, i | 1);
            if constexpr (kArch >= 80 && std::is_same_v<T, __half>)
                asm("cvt.rn.relu.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
            else if constexpr (kArch >= 80)
                asm("cvt.rn.relu.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
            else
                (void)word, (void)low, (void)high;
        }
        return words;
    }

    __device__ __forceinline__ static uint4 pack_at(const Words &words, int half, int slot) {
        const int i = slot / kPerWord<T>;
        return {words.at(half, i), words.at(half, i + 1), words.at(half, i + 2),
                words.at(half, i + 3)};
    }

    // A box has one pack of each lane, so that a quarter of the warp writes 128 bytes in a row.
    __device__ __forceinline__ void store_boxes(const Words &words, Corner slice) const {
        const uint32_t boxes = a_.tiling.boxes_offset + team_.number * kPacks * kBoxBytes;
        const uint32_t own =
            boxes + threadIdx.x / kWarp % 4 * kWarpRows * kBoxRowBytes + threadIdx.x % kWarp * 16;
        tma_store_wait_read();
        team_.meet();
#pragma unroll
        for (int i = 0; i < 2 * kPacks; i++)
            *shared_at<uint4>(own + i / 2 * kBoxBytes + i % 2 * 8 * kBoxRowBytes) =
                pack_at(words, i % 2, i / 2 * kVector<T>);
        fence_proxy_async();
        team_.meet();
        if (!team_.is_leader())
            return;
#pragma unroll
        for (int i = 0; i < kPacks; i++)
            tma_store(a_.output_map,
                      {columns_.first / kPerWord<T> + i * kBoxRowBytes / 4, columns_.group, slice.x,
                       slice.y, slice.image},
                      address_of(boxes + i * kBoxBytes));
        tma_store_commit_group();
    }

    __device__ __forceinline__ void store(const Words &words, Corner slice) const {
        visit_widest(a_.output, slice, [&](auto *to, bool exists, int half, int slot) {
            std::remove_pointer_t<decltype(to)> bits;
            if constexpr (sizeof bits == 16)
                bits = pack_at(words, half, slot);
            else if constexpr (sizeof bits == sizeof(T))
                bits = words.at(half, slot / kPerWord<T>) >> slot % kPerWord<T> * 16;
            else
                bits = __byte_perm(words.at(0, slot / 2), words.at(1, slot / 2),
                                   slot % 2 ? 0x7632 : 0x5410);
            if (exists)
                __stwb(to, bits);
        });
    }

    __device__ __forceinline__ void add_addend(Sums &d, Corner slice) const {
        visit_widest(a_.addend, slice, [&](auto *from, bool exists, int half, int slot) {
            constexpr int kCount = sizeof *from / sizeof(T);
            const auto values = floats_of<T, kCount>(exists ? __ldcg(from) : Bits<sizeof *from>());
#pragma unroll
            for (int i = 0; i < kCount; i++)
                (kCount == 2 ? d.at(i, slot) : d.at(half, slot + i)) += values[i];
        });
    }

    // Calls function(address, exists, half, slot) for each of the lane's accesses, with the place
    // of its first element among the sums.
    template <Access kAccess, typename Function>
    __device__ __forceinline__ void visit(const Images &images, Corner slice,
                                          Function function) const {
        constexpr bool kHasPairs = kAccess == Access::kPixelPairs;
        constexpr int kRun = kAccess == Access::kPacks ? kVector<T> : 1; // of channels
        using Word = Bits<(kHasPairs ? 2 : kRun) * sizeof(T)>;
        const int own = columns_.first + channel_of<T>(0, threadIdx.x % 4);
        const int64_t channel_stride = kRun > 1 ? sizeof(T) : images.channel;
        char *start = images.data + uint32_t(slice.image) * images.image +
                      (columns_.group * a_.weights.outputs + own) * channel_stride;
#pragma unroll
        for (int half = 0; half < (kHasPairs ? 1 : 2); half++) {
            const uint32_t y = slice.y + y_[half], x = slice.x + x_[half];
            const int count = y < a_.y.output && x < a_.x.output ? a_.weights.outputs - own : 0;
            char *address = start + (y * a_.x.output + x) * images.pixel;
#pragma unroll
            for (int slot = 0; slot < Sums::kSlots; slot += kRun) {
                function(reinterpret_cast<Word *>(address), channel_of<T>(slot, 0) < count, half,
                         slot);
                address +=
                    (channel_of<T>(slot + kRun, 0) - channel_of<T>(slot, 0)) * channel_stride;
            }
        }
    }

    template <typename Function>
    __device__ __forceinline__ void visit_widest(const Images &images, Corner slice,
                                                 Function function) const {
        if (a_.tiling.access == Access::kPacks)
            return visit<Access::kPacks>(images, slice, function);
        if constexpr (sizeof(T) == 2)
            if (a_.tiling.access == Access::kPixelPairs)
                return visit<Access::kPixelPairs>(images, slice, function);
        visit<Access::kElements>(images, slice, function);
    }

    const Arguments &a_;
    Team team_;
    Columns columns_;
    Floats<float> bias_[Sums::kSlots / 4];
    uint32_t y_[2], x_[2]; // of the lane's rows in a slice
};

} // namespace vo::halo
