// The host's side of the tensor-core variants: dividing a problem among blocks, and launching it.
#pragma once

#include "kernels/cuda/matrix.cuh"
#include "kernels/ops/upscale/cuda/patch.cuh"
#include "kernels/ops/upscale/cuda/precision.cuh"
#include "kernels/ops/upscale/cuda/product.cuh"

namespace vo {

// The knobs of these variants.
enum { WARPGROUPS, USES_TF32, PREFETCH };
// clang-format off
#define VO_PRODUCT_KNOBS(most_warpgroups) {{"warpgroups", most_warpgroups, {1, 2, 3, 4}}, {"tf32", 2, {0, 1}}, {"prefetch", 2, {0, 1}}}
// clang-format on

// What a problem asks of the main loop, in one arithmetic.
struct ProductShape {
    visops_dtype dtype;
    bool tf32;
    int align;
    visops_layout layout;
    int64_t images, channels, height, width;
    int64_t slabs;
    int constant_bytes, constant_pitch;
    int most_warpgroups; // that the registers hold
    bool tiles_stay_in_images;

    int size() const { return vo_dtypes[dtype].size; }
    int64_t plane() const { return height * width; }
    int64_t pitch() const { return vo_round_up(plane(), tiles_stay_in_images ? kTilePixels : 1); }
    int64_t tiles() const { return vo_ceil_div(images * pitch(), kTilePixels); }

    int chunk_steps() const {
        return with_math(dtype, tf32, [](auto math) { return kChunkSteps<decltype(math)>; });
    }
    int64_t chunks() const {
        return vo_ceil_div(channels * size(), chunk_steps() * kStepWords * 4);
    }
    int64_t constants_offset() const { return slabs * chunks() * kChunkBytes; }

    int bytes_besides_slots(int warpgroups) const {
        return warpgroups * kStages * chunk_steps() * kStageBytes<1> + constant_bytes;
    }
    int slots(const vo_device *device, int warpgroups) const {
        const int64_t room =
            device->shared_bytes - kSlabStaticBytes - bytes_besides_slots(warpgroups);
        return int(vo_min(room / kChunkBytes, vo_min(chunks(), kMaxSlots)));
    }

    PackedMatrix matrix(const void *weight, int64_t outputs, int lane_slots) const {
        return {weight,     int(channels), int(outputs), 4 / size(),
                lane_slots, int(slabs),    kSlabColumns, int(chunks()) * chunk_steps(),
                0};
    }

    // Of the input. No pitch makes it smaller.
    int grain() const {
        const int64_t offsets = align | (layout == VISOPS_NHWC ? channels : plane()) * size();
        return offsets % 16 == 0 ? 16 : offsets % 4 == 0 ? 4 : size();
    }

    // That of the input's copy, whose pixels start on 16 bytes.
    ProductShape repacked() const {
        ProductShape copy = *this;
        copy.align = 16;
        copy.layout = VISOPS_NHWC;
        copy.channels = vo_round_up(channels, 16 / size());
        return copy;
    }

    Enlarged enlarged(const vo_call *call, int operand, bool planar) const {
        const int64_t its_channels = call->tensors[operand].shape[1];
        const bool has_runs = align >= 16 && (planar || its_channels * size() % 16 == 0);
        return {call->data[operand], upscale_image_pitch(call, operand), int(its_channels),
                int(vo_pitch(call, operand)),
                !has_runs   ? Access::kElements
                : width % 2 ? Access::kRuns
                            : Access::kPairedRuns};
    }

    // Fewer warpgroups spread a small problem over more multiprocessors, may let the slab stay, and
    // make each round shorter.
    vo_config propose(const vo_device *device) const {
        const int64_t tiles_of_unit = vo_ceil_div(tiles() * slabs, device->identity.units);
        int warpgroups = int(vo_clamp(tiles_of_unit, 1, most_warpgroups));
        while (warpgroups > 1 && slots(device, warpgroups) < vo_clamp(slots(device, 1), 1, 2))
            warpgroups--;
        while (slots(device, 2) == chunks() && slots(device, warpgroups) < chunks())
            warpgroups--;
        while (warpgroups > 1 &&
               vo_ceil_div(tiles_of_unit, warpgroups - 1) == vo_ceil_div(tiles_of_unit, warpgroups))
            warpgroups--;
        const bool waits_for_input = grain() < 4; // no copy so narrow is asynchronous
        return {{warpgroups, tf32, waits_for_input && tiles_of_unit > warpgroups}};
    }

    visops_status accept(int warpgroups) const {
        VO_TRY(accept_tf32(dtype, tf32));
        if (warpgroups > most_warpgroups)
            return vo_decline("the registers hold %d of its warpgroups", most_warpgroups);
        if (!channels || !slabs || !plane())
            return vo_decline("it takes no empty image");
        if (images * pitch() > INT32_MAX - 4096 || plane() >= 1 << 26 || channels > 1 << 24 ||
            slabs > 1 << 19)
            return vo_decline("it counts pixels and channels in 32 bits");
        return VISOPS_OK;
    }
};

template <typename Arguments>
class ProductLaunch {
  public:
    // Sets the kernel's packed layout and workspace, and the guarantee's math.
    visops_status prepare(vo_kernel *kernel, const ProductShape &shape, void (*function)(Arguments),
                          int capability) {
        const int warpgroups = kernel->config.values[WARPGROUPS];
        VO_TRY(shape.accept(warpgroups));
        slots_ = int(vo_max(shape.slots(kernel->device, warpgroups), 1));
        int resident;
        VO_TRY(launch_.load(kernel->device, function, warpgroups * kWarpgroup,
                            slots_ * kChunkBytes + shape.bytes_besides_slots(warpgroups)));
        VO_TRY(launch_.accept_code_from(capability));
        VO_TRY(launch_.count_resident(kernel->device, resident));
        VO_TRY(packer.load(kernel->device, shape.dtype, shape.tf32));
        turns_ = choose_turns(shape.slabs, vo_ceil_div(shape.tiles(), warpgroups), resident);

        if (shape.dtype == VISOPS_F32)
            kernel->guarantee.math = shape.tf32 ? VISOPS_MATH_TF32 : VISOPS_MATH_SPLIT;
        vo_text layout = VO_TEXT(kernel->packed_layout);
        vo_append(&layout, "%sslabs", shape.tf32 ? "tf32 " : "");
        kernel->packed_bytes = shape.constants_offset() + shape.constant_bytes +
                               (shape.slabs - 1) * shape.constant_pitch;
        kernel->workspace_bytes = kernel->packed_bytes; // for weights that come unpacked
        return VISOPS_OK;
    }

    // The arguments start with a Product, which this fills in.
    visops_status run(const vo_kernel *kernel, const vo_call *call, const ProductShape &shape,
                      Matrix input, Arguments arguments) const {
        if (!call->packed)
            VO_TRY(kernel->variant->pack(kernel, call, call->workspace));
        const auto *packed =
            static_cast<const char *>(call->packed ? call->packed : call->workspace);
        const int64_t rounds = vo_ceil_div(shape.tiles(), launch_.threads / kWarpgroup);
        arguments.product = {{input.data, int(shape.channels), int(input.pitch), shape.grain()},
                             {ExactDivisor<int>(int(shape.pitch())),
                              ExactDivisor<int>(int(shape.width)), int(shape.images),
                              int(shape.plane())},
                             {packed, packed + shape.constants_offset(), int(shape.chunks()),
                              slots_, shape.constant_bytes, shape.constant_pitch},
                             int(rounds),
                             bool(kernel->config.values[PREFETCH])};
        return launch_(dim3(unsigned(shape.slabs), unsigned(vo_min(turns_, rounds))), call->stream,
                       arguments);
    }

    Packer packer;

  private:
    // The blocks for each slab. One that has to wait for a free multiprocessor loads its slab in
    // about the time of a round.
    static int choose_turns(int64_t slabs, int64_t rounds, int resident) {
        int best = 1;
        int64_t least = INT64_MAX;
        for (int turns = 1; turns <= vo_min(rounds, resident); turns++) {
            const int64_t waves = vo_ceil_div(turns * slabs, resident);
            const int64_t time = waves * (vo_ceil_div(rounds, turns) + 1);
            if (time < least || (time == least && waves == 1)) {
                least = time;
                best = turns;
            }
        }
        return best;
    }

    Launch<Arguments> launch_;
    int slots_, turns_;
};

} // namespace vo
