// The tilings that the knobs name, and those that run when nothing is tuned.
#include "kernels/gemm/wgmma/tiling.cuh"

namespace vo {
namespace {

using namespace gemm;

constexpr ClusterShape kClusters[] = {{1, 1, 1}, {2, 1, 1}, {1, 2, 1}, {2, 2, 1},
                                      {1, 1, 2}, {1, 1, 4}, {1, 1, 1}};
constexpr int kOneWave = 6; // of those

Tiling cooperative_tiling(const vo_config &config) {
    const int cluster = config.values[CLUSTER];
    return {config.values[TILE_M], config.values[TILE_N], kClusters[cluster], false,
            cluster == kOneWave};
}

// Fitted to timings of an H100 and an H200. It only has to rank the tilings.
double estimate_cycles(const Tiling &t, const GemmShape &shape, const vo_device *device) {
    constexpr double kFmasPerCycle = 2048, kL2BytesPerCycle = 56, kFillBytesPerCycle = 48;
    constexpr double kBlockCycles = 96, kBarrierCycles = 1000;
    const Scheduler s = scheduler_of(t, shape);
    const ClusterShape &c = s.cluster;
    const double outputs = s.tile_m * s.tile_n;
    const double products = shape.dtype == VISOPS_F32 && !t.pairs_parts() ? 1.5 : 1;
    // A row of A that starts within a cache line takes two.
    const int lines = shape.k_bytes() % kSwizzleBytes ? 2 : 1;
    const int fetched = (lines * s.tile_m / c.n + s.tile_n / c.m) * kSwizzleBytes;
    // Clusters that split K lose their gain where they take both multiprocessors of each pair.
    const double crowding = c.k > 1 && 2 * int64_t(s.count) * c.k > device->identity.units ? 2 : 1;
    const double k_block =
        fmax(products * outputs * kSwizzleBytes / 2 / kFmasPerCycle + kBlockCycles,
             crowding * fmax(fetched / kL2BytesPerCycle, stage_bytes(s) / kFillBytesPerCycle));
    const double measuring = shape.normalises_a ? 2 * s.tile_m : 0; // of a k-block's rows
    // Tall tiles of an implicit GEMM measure slower than wide ones.
    const double gathering = shape.is_implicit && s.tile_m > s.tile_n ? kBlockCycles : 0;
    double tile =
        double(vo_ceil_div(s.k_blocks, c.k)) * (k_block + measuring + gathering) + outputs / 16;
    // Lanes store the last box. These tiles also measure much faster where they multicast B.
    if (t.n % 64)
        tile += c.m == 2 && c.n == 1 ? 0 : 1.5 * kBarrierCycles;
    if (s.splits() > 1)
        tile += kBarrierCycles;
    if (c.k > 1)
        tile += 2 * kBarrierCycles + outputs / 2 * (c.k - 1) / c.k;
    // Multiprocessors come in groups, which clusters of four do not fill.
    const int64_t resident = vo_max(device->identity.units / c.blocks() - (c.blocks() == 4), 1);
    const double waves = double(vo_ceil_div(s.count, resident));
    // Over many waves, multicasting A repays the cluster's start by sparing L2.
    const double saved = c.n == 2 && c.m == 1 && waves > 4 ? 0.03 : 0;
    return waves * tile * (1 - saved) + (c.multicast() > 1) * kBarrierCycles;
}

// It measures faster where tiles of 64 rows share wide weights, and keep L2 busy.
bool suits_one_wave(const Tiling &t, const GemmShape &shape, const vo_device *device) {
    const int tiles = scheduler_of(t, shape).count, units = device->identity.units;
    return shape.dtype != VISOPS_F32 && t.cluster.blocks() == 1 && t.m == 64 && shape.m < shape.n &&
           3 * int64_t(tiles) > units && tiles <= units && shape.m > t.m;
}

} // namespace

visops_status CooperativeGemm::propose(const GemmShape &shape, const vo_device *device,
                                       vo_config &config) {
    VO_TRY(accept(shape));
    static constexpr vo_knob of_16_bits[] = VO_COOPERATIVE_KNOBS, of_f32[] = VO_SPLIT_KNOBS;
    static constexpr vo_knob of_implicit[] = VO_IMPLICIT_KNOBS;
    const vo_knob *knobs = shape.dtype == VISOPS_F32 ? of_f32
                           : shape.is_implicit       ? of_implicit
                                                     : of_16_bits;
    double least = INFINITY;
    for (int m = 0; m < knobs[TILE_M].count; m++)
        for (int n = 0; n < knobs[TILE_N].count; n++)
            for (int cluster = 0; cluster < kOneWave; cluster++) {
                const vo_config tried = {
                    {knobs[TILE_M].values[m], knobs[TILE_N].values[n], cluster}};
                const Tiling t = cooperative_tiling(tried);
                const double cycles = estimate_cycles(t, shape, device);
                if (cycles < least && !obstacle_of(t, shape) &&
                    has_room_for_splits(scheduler_of(t, shape))) {
                    least = cycles;
                    config = tried;
                }
            }
    if (suits_one_wave(cooperative_tiling(config), shape, device))
        config.values[CLUSTER] = kOneWave;
    return VISOPS_OK;
}

visops_status CooperativeGemm::prepare(vo_kernel *kernel, const GemmShape &shape) {
    return WgmmaGemm::prepare(kernel, shape, cooperative_tiling(kernel->config));
}

// Multicasting A gains most if B is narrow, or if A's rows do not start on cache lines, as the
// weights' do. Otherwise B is better shared, and a gate's always, as each block then loads one box.
visops_status PingPongGemm::propose(const GemmShape &shape, const vo_device *, vo_config &config) {
    const auto pairs_up = [](int64_t extent) {
        const int64_t tiles = vo_ceil_div(extent, 128);
        return tiles % 2 == 0 || tiles > 32;
    };
    // An implicit GEMM finds most of its A in L2, and gains only where it would be short of
    // requests.
    if (shape.is_implicit) {
        const bool straddles_lines = shape.k_bytes() % kSwizzleBytes && pairs_up(shape.m);
        config = {{straddles_lines ? 1 : shape.has_phases && shape.phases_hold(256) ? 2 : 0}};
        return accept(shape);
    }
    const bool favours_a = shape.n < 1536 || shape.k_bytes() % kSwizzleBytes;
    const bool shares_b = (shape.gates || !favours_a) && pairs_up(shape.m);
    config = {{!shares_b && pairs_up(rows_of_b(shape)) ? 2 : pairs_up(shape.m) ? 1 : 0}};
    return accept(shape);
}

visops_status PingPongGemm::prepare(vo_kernel *kernel, const GemmShape &shape) {
    return WgmmaGemm::prepare(kernel, shape, {128, 128, kClusters[kernel->config.values[0]], true});
}

} // namespace vo
