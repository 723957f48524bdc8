// The main loop of the tensor-core variants, and its planning. A block keeps one slab of the
// weights and takes tiles of pixels in turn with the slab's other blocks. Its warpgroups never
// meet, so one is in its epilogue while another keeps the tensor cores busy.
#pragma once

#include "kernels/upscale/cuda_packing.cuh"
#include "kernels/upscale/cuda_precision.cuh"
#include "kernels/upscale/cuda_slab.cuh"

#include <algorithm>

namespace vo {

constexpr int kWarpgroup = 4 * kWarp;

struct Product {
    Input input;
    Pixels pixels;
    Slabs slabs;
    int tiles;
    bool prefetch;
};

// Calls finish(sums, spot, slab, constants) for each tile. The constants start with the bias, for
// kSlots. kChannels is 0 unless the input is known to have so many.
template <typename Engine, typename Math, bool kChannelsLast, int kSlots, int kChannels,
          typename Finish>
__device__ __forceinline__ void multiply_tiles(const Product &p, Finish finish) {
    const int turns = gridDim.y, first = blockIdx.y, warp = warp_index();
    const auto spot_in = [&](int tile) {
        return Spot(p.pixels, tile * (blockDim.x / kWarp) + warp);
    };
    Slab<Engine> slab(p.slabs);
    Reader<Element<Math>, kChannelsLast, 2 * kChunkSteps<Math>, !kChannels> reader(p.input,
                                                                                   p.pixels.plane);
    const auto start_tile = [&](int tile) {
        reader.seek(spot_in(tile));
        if constexpr (kChannels)
            if (p.prefetch)
                reader.template prefetch<kChunkChannels<Math>, kChannels>();
    };
    await_turn();
    slab.open((p.tiles - first + turns - 1) / turns);
    start_tile(first);
    reader.ask(0);
    const uint4 *constants = slab.await_constants();

    for (int tile = first; tile < p.tiles; tile += turns) {
        auto sums = load_bias<kSlabColumns, kSlots>(constants);
#pragma unroll 1
        for (int chunk = 0; chunk < p.slabs.chunks; chunk++) {
            const Factors<Math, kChunkSteps<Math>> factors(reader.take());
            const bool is_last = chunk + 1 == p.slabs.chunks;
            if (is_last)
                start_tile(min(tile + turns, p.tiles));
            reader.ask(is_last ? 0 : (chunk + 1) * kChunkChannels<Math>);
            add_product<Engine>(sums, factors, slab.await_chunk());
            slab.leave(chunk);
        }
        finish(sums, spot_in(tile), slab.index(), constants);
    }
}

// The knobs of these variants.
enum { WARPGROUPS, USES_TF32, PREFETCH };
// clang-format off
#define VO_PRODUCT_KNOBS {{"warpgroups", 3, {1, 2, 3}}, {"tf32", 2, {0, 1}}, {"prefetch", 2, {0, 1}}}
// clang-format on

// What a problem asks of the main loop.
struct ProductShape {
    visops_dtype dtype;
    int align;
    visops_layout layout;
    int64_t images, channels, height, width;
    int64_t slabs;
    int scale;       // of the output
    int image_grain; // pixels that each image is padded to a multiple of

    int64_t plane() const { return height * width; }
    int64_t pitch() const { return vo_round_up(plane(), image_grain); }
    int64_t tiles(int warpgroups) const {
        return vo_ceil_div(images * pitch(), 4 * kWarpRows * warpgroups);
    }
    int64_t chunks(bool tf32) const {
        return vo_ceil_div(channels, with_math(dtype, tf32, [](auto math) {
                               return kChunkChannels<decltype(math)>;
                           }));
    }

    // Pairs make 16 bytes of two short runs. With longer runs they would leave gaps in each store.
    bool pairs(bool planar_output) const {
        const int run_bytes = scale * vo_dtypes[dtype].size;
        return planar_output && align >= 16 && plane() % 2 == 0 && run_bytes < 16;
    }

    Enlarged enlarged(void *data, int64_t image_pitch, int64_t image_channels, bool planar,
                      bool paired) const {
        const bool has_runs =
            align >= 16 && (planar || image_channels * vo_dtypes[dtype].size % 16 == 0);
        return {data, image_pitch, int(image_channels),
                !has_runs                            ? Access::kElements
                : planar && paired && width % 2 == 0 ? Access::kPairedRuns
                                                     : Access::kRuns};
    }
};

// Fewer warpgroups spread a small problem over more multiprocessors.
inline vo_config propose_product(const ProductShape &shape, const vo_device *device, bool tf32,
                                 int most_warpgroups) {
    const int64_t warpgroups = vo_ceil_div(shape.tiles(1) * shape.slabs, device->identity.units);
    return {{int(vo_clamp(warpgroups, 1, most_warpgroups)), tf32, 1}};
}

template <typename Arguments>
class ProductLaunch {
  public:
    // Sets the kernel's packed layout and workspace, and the guarantee's math.
    template <typename Engine>
    visops_status prepare(vo_kernel *kernel, const ProductShape &shape, void (*function)(Arguments),
                          int most_warpgroups, int constant_bytes, int constant_pitch) {
        const int warpgroups = kernel->config.values[WARPGROUPS];
        const bool tf32 = kernel->config.values[USES_TF32];
        VO_TRY(accept(shape, tf32, warpgroups, most_warpgroups));
        // One more chunk would take most of L1, through which the input passes.
        const int room = int(vo_min(kernel->device->shared_bytes - VO_KIB / 2, 195 * VO_KIB));
        const int chunks = int(shape.chunks(tf32));
        const int slots = int(vo_clamp((room - constant_bytes) / kChunkBytes, 1, chunks));
        slabs_ = {nullptr, int(shape.slabs), chunks, slots, constant_bytes, constant_pitch};
        prefetch_ = kernel->config.values[PREFETCH];
        chunk_steps_ =
            with_math(shape.dtype, tf32, [](auto math) { return kChunkSteps<decltype(math)>; });
        int resident;
        VO_TRY(launch_.load(kernel->device, function, warpgroups * kWarpgroup,
                            slots * kChunkBytes + constant_bytes));
        VO_TRY(launch_.accept_code_from(Engine::kCapability));
        VO_TRY(launch_.count_resident(kernel->device, resident));
        VO_TRY(packer_.load(kernel->device, shape.dtype, tf32));
        turns_ = choose_turns(shape.tiles(warpgroups), resident);

        if (shape.dtype == VISOPS_F32)
            kernel->guarantee.math = tf32 ? VISOPS_MATH_TF32 : VISOPS_MATH_SPLIT;
        vo_text layout = VO_TEXT(kernel->packed_layout);
        vo_append(&layout, "%sslabs", tf32 ? "tf32 " : "");
        kernel->packed_bytes =
            constants_offset() + constant_bytes + (shape.slabs - 1) * constant_pitch;
        kernel->workspace_bytes = kernel->packed_bytes; // for weights that come unpacked
        return VISOPS_OK;
    }

    const Slabs &slabs() const { return slabs_; }
    const Packer &packer() const { return packer_; }
    int64_t constants_offset() const { return int64_t(slabs_.count) * slabs_.chunks * kChunkBytes; }

    PackedMatrix matrix(const void *weight, int64_t from, int64_t to, int slots) const {
        return {weight,
                int(from),
                int(to),
                slots,
                slabs_.count,
                kSlabColumns,
                slabs_.chunks * chunk_steps_,
                0};
    }

    // The arguments start with a Product, which this fills in.
    visops_status run(const vo_kernel *kernel, const vo_call *call, const ProductShape &shape,
                      bool paired, Arguments arguments) const {
        if (!call->packed)
            VO_TRY(kernel->variant->pack(kernel, call, call->workspace));
        Product &p = arguments.product;
        const bool has_packs =
            shape.align >= 16 && shape.channels * vo_dtypes[shape.dtype].size % 16 == 0;
        p.input = {call->data[0], int(shape.channels),
                   shape.layout == VISOPS_NHWC ? has_packs : paired};
        p.pixels = {ExactDivisor<int>(int(shape.pitch())), ExactDivisor<int>(int(shape.width)),
                    int(shape.images), int(shape.plane()), paired};
        p.slabs = slabs_;
        p.slabs.packed = static_cast<const char *>(call->packed ? call->packed : call->workspace);
        p.tiles = int(shape.tiles(launch_.threads / kWarpgroup));
        p.prefetch = prefetch_;
        return launch_(dim3(slabs_.count, std::min(turns_, p.tiles)), call->stream, arguments);
    }

  private:
    static visops_status accept(const ProductShape &shape, bool tf32, int warpgroups,
                                int most_warpgroups) {
        VO_TRY(accept_tf32(shape.dtype, tf32));
        if (warpgroups > most_warpgroups)
            return vo_decline("the registers hold %d of its warpgroups", most_warpgroups);
        if (!shape.channels || !shape.slabs || !shape.plane())
            return vo_decline("it takes no empty image");
        constexpr int64_t kLimit = INT32_MAX - 4096;
        if (shape.images * shape.pitch() > kLimit ||
            shape.plane() * shape.scale * shape.scale > kLimit || shape.channels > 1 << 24 ||
            shape.slabs > 1 << 19)
            return vo_decline("it counts pixels and channels in 32 bits");
        return VISOPS_OK;
    }

    // The blocks for each slab. One that has to wait for a free multiprocessor loads its slab in
    // about the time of a tile.
    int choose_turns(int64_t tiles, int resident) const {
        int best = 1;
        int64_t least = INT64_MAX;
        for (int turns = 1; turns <= vo_min(tiles, resident); turns++) {
            const int64_t time = vo_ceil_div(int64_t(turns) * slabs_.count, resident) *
                                 (vo_ceil_div(tiles, turns) + 1);
            if (time <= least && (time < least || turns * slabs_.count <= resident)) {
                least = time;
                best = turns;
            }
        }
        return best;
    }

    Launch<Arguments> launch_;
    Packer packer_;
    Slabs slabs_;
    int chunk_steps_, turns_;
    bool prefetch_;
};

} // namespace vo
