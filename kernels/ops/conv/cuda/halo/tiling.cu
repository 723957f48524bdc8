// A search over the widths of tiles, by a rough model of their time.
#include "kernels/ops/conv/cuda/halo/tiling.cuh"

namespace vo::halo {
namespace {

constexpr int kBankPacks = 8, kBankCells = 16; // across all banks of shared memory
constexpr int kMostStages = 8;                 // of packs
constexpr int kMostSlots = kMostStages * most_teams(1, kFewestColumns); // of their mbarriers
constexpr Extents kSquareSlice = {8, 8};

Access access_of(const visops_conv2d_desc *d) {
    const auto size = int64_t(visops_dtype_size(d->dtype));
    if (d->layout == VISOPS_NHWC)
        return d->align >= 16 && d->out / d->groups * size % 16 == 0 ? Access::kPacks
                                                                     : Access::kElements;
    return size == 2 && d->align >= 4 && vo_conv2d_axis(d, 1).output % 2 == 0 ? Access::kPixelPairs
                                                                              : Access::kElements;
}

Source source_of(const visops_conv2d_desc *d) {
    if (d->dtype == VISOPS_F32 || d->align < 4 || d->w % 2)
        return Source::kElements;
    if (d->layout == VISOPS_NCHW)
        return d->c / d->groups <= 4 ? Source::kPlanarPairs : Source::kElements;
    return d->c == 3 && d->groups == 1 && !d->pitched ? Source::kRgbPairs : Source::kElements;
}

class Planner {
  public:
    Planner(const visops_conv2d_desc *d, const WeightLayout &weights, Choice choice,
            const vo_device *device)
        : d_(d), weights_(weights), choice_(choice), y_(vo_conv2d_axis(d, 0)),
          x_(vo_conv2d_axis(d, 1)), shared_bytes_(device->shared_bytes),
          blocks_(vo_max(device->identity.units / count_column_tiles(weights, choice.columns), 1)) {
    }

    // With as many teams as fit, which may be none. By default, as any image allows.
    Tiling lay_out(Extents slice, int slices = 1, Access access = Access::kElements,
                   Source source = Source::kElements) const {
        Tiling t = {.tile = {slices * slice.height, slice.width},
                    .access = access,
                    .source = source,
                    .has_boxes = choice_.boxes != 0,
                    .slice_height = slice.height,
                    .columns = choice_.columns};
        const int64_t height = conv2d_span(y_, t.tile.height),
                      width = conv2d_span(x_, t.tile.width);
        if (vo_max(height, width) > kMostBoxExtent - kMostBoxStride)
            return t;
        t.patch = {int(height), int(width)};
        if (has_cells())
            lay_out_cells(t);
        else
            lay_out_packs(t);
        if (!has_cells() || t.row_units() <= kWarpgroup)
            share_memory(t, most_teams(weights_.parts, t.columns), kMostStages);
        return t;
    }

    // Of the tallest tiles that fit at each width, the fastest.
    Tiling search() const {
        const int step = has_cells() ? 2 : 1; // for pairs of pixels
        const Access access = access_of(d_);
        Tiling best = {};
        double least = INFINITY;
        for (int width = step; width <= vo_min(kSlicePixels, x_.output + step - 1); width += step) {
            const int lines = kSlicePixels / width;
            Tiling t = {};
            for (int most = lines * choice_.pixels / kSlicePixels; most && !t.teams; most /= 2) {
                const int64_t height = vo_ceil_div(y_.output, vo_ceil_div(y_.output, most));
                const int64_t slices = vo_ceil_div(height, lines);
                t = lay_out({int(vo_ceil_div(height, slices)), width}, int(slices), access,
                            source_of(d_));
            }
            if (const double cycles = t.teams ? estimate_cycles(t) : INFINITY; cycles < least)
                least = cycles, best = t;
        }
        if (!best.teams)
            return best;
        // A small block leaves room for the next kernel's.
        const int64_t block_tiles = vo_ceil_div(count_tiles(best), blocks_);
        share_memory(best, int(vo_min(best.teams, block_tiles)),
                     int(vo_min(kMostStages, block_tiles)));
        return best;
    }

    int64_t count_tiles(const Tiling &t) const {
        return d_->n * vo_ceil_div(y_.output, t.tile.height) * vo_ceil_div(x_.output, t.tile.width);
    }

  private:
    static int aligned(int bytes) { return int(vo_round_up(bytes, kBoxAlignment)); }
    bool has_cells() const { return weights_.form == Form::kCells; }

    // Half a warp reads a step of four pixels at once. Where the step goes on in the window's next
    // row, it goes on in the banks beyond those of all four.
    void lay_out_cells(Tiling &t) const {
        const int cells = weights_.pixel_bytes / kCellBytes;
        if (t.source != Source::kElements) {
            t.layout.margin = x_.padding % 2;
            t.patch.width = int(vo_round_up(t.patch.width + t.layout.margin, 2));
        }
        const int spacing = x_.stride * (t.access == Access::kPixelPairs ? 2 : 1);
        const int padding = (x_.kernel + 3 * spacing - t.patch.width) * cells & (kBankCells - 1);
        t.layout.pixel = weights_.pixel_bytes;
        t.layout.row = (t.patch.width * cells + padding) * kCellBytes;
        t.layout.whole = t.patch.height * t.layout.row;
    }

    // A pixel takes an odd count of packs, so ldmatrix finds eight neighbours in all banks.
    void lay_out_packs(Tiling &t) const {
        PatchLayout &layout = t.layout;
        layout.pixel = weights_.pixel_bytes + 16;
        layout.row = int(vo_ceil_div(t.patch.width, x_.stride)) * layout.pixel;
        layout.planes = int(vo_min(x_.stride, conv2d_span(x_, 1)));
        layout.plane = aligned(t.patch.height * layout.row);
        layout.whole = layout.planes * layout.plane;
    }

    void share_memory(Tiling &t, int teams, int most_stages) const {
        const int notes = has_cells() ? table_steps(weights_) * kTableStepBytes
                                      : kMostSlots * int(sizeof(uint64_t));
        const int boxes =
            t.has_boxes ? kSlicePixels * t.columns * int(visops_dtype_size(d_->dtype)) : 0;
        t.notes_offset = weights_.rows() * t.columns * kStepBytes;
        t.boxes_offset = t.notes_offset + aligned(notes);
        for (t.teams = teams; t.teams; t.teams--) {
            t.patches_offset = t.boxes_offset + t.teams * boxes;
            const int room = (shared_bytes_ - t.patches_offset - kCellBytes) / t.layout.whole;
            t.stages = has_cells() ? 2 * t.teams
                                   : int(vo_clamp(room, t.teams, vo_min(2 * t.teams, most_stages)));
            if (t.stages <= room)
                break;
        }
        t.zeros_offset = t.patches_offset + t.stages * t.layout.whole;
    }

    // Of the busiest multiprocessor, roughly. Teams hide each other's waits.
    double estimate_cycles(const Tiling &t) const {
        constexpr int kEpilogue = 150, kPass = 40, kLatency = 200;
        double products = weights_.steps * weights_.parts * (16 + t.columns / 4);
        if (t.tile.width % (has_cells() ? 4 : kBankPacks) && t.slice_height > 1)
            products *= 1.25; // conflicts in the banks
        double loads = t.layout.whole / 64.0;
        if (has_cells()) {
            const int64_t passes = vo_ceil_div(t.patch.height, kWarpgroup / t.row_units());
            loads = double(passes * kPass + vo_ceil_div(passes, kRoundPasses) * kLatency);
        }
        const bool splits_sectors = d_->layout == VISOPS_NCHW && t.tile.width < x_.output &&
                                    t.tile.width * visops_dtype_size(d_->dtype) % 32;
        const double tiles = double(count_tiles(t)) / double(blocks_);
        const int slices = t.tile.height / t.slice_height;
        return (ceil(tiles) + tiles) * (1 + 1.0 / t.teams) *
               (slices * (products + kEpilogue * (splits_sectors ? 4 : 1)) + loads);
    }

    const visops_conv2d_desc *d_;
    const WeightLayout &weights_;
    Choice choice_;
    conv2d_axis y_, x_;
    int shared_bytes_;
    int64_t blocks_; // with the same columns
};

} // namespace

visops_status plan_tiling(const visops_conv2d_desc *d, const WeightLayout &weights, Choice choice,
                          const vo_device *device, Tiling &tiling) {
    if (choice.boxes && access_of(d) != Access::kPacks)
        return vo_decline("boxes:1 takes NHWC, with output channels in aligned packs");
    const Planner planner(d, weights, choice, device);
    tiling = planner.lay_out(kSquareSlice).teams ? planner.search() : Tiling();
    if (!tiling.teams)
        return vo_decline("the weights and the input of 8x8 pixels do not fit a block");
    if (planner.count_tiles(tiling) > 1 << 30)
        return vo_decline("it takes up to 2^30 tiles");
    return VISOPS_OK;
}

Choice propose_choice(const visops_conv2d_desc *d, const WeightLayout &weights, bool has_tma,
                      const vo_device *device) {
    const auto teams_with = [&](Choice choice) {
        return Planner(d, weights, choice, device)
            .lay_out(kSquareSlice, choice.pixels / kSlicePixels)
            .teams;
    };
    const int64_t units = device->identity.units;
    const int64_t slices = vo_ceil_div(conv2d_output_pixels(d), kSlicePixels) *
                           count_column_tiles(weights, kMostColumns);
    Choice choice = {kMostColumns, kSlicePixels, 0};
    if (weights.outputs <= kFewestColumns || slices <= units || teams_with(choice) < 2)
        choice.columns = kFewestColumns;
    if (weights.form == Form::kPacks)
        return choice;
    // Larger tiles have less halo, but must leave every team its memory and some tiles.
    const int most_pixels = kSlicePixels * (slices >= 12 * units ? 4 : slices >= 3 * units ? 2 : 1);
    const int teams = teams_with(choice);
    while (choice.pixels < most_pixels &&
           teams_with({choice.columns, 2 * choice.pixels, 0}) == teams)
        choice.pixels *= 2;
    choice.boxes = has_tma && access_of(d) == Access::kPacks && slices >= 16 * units &&
                   teams_with({choice.columns, choice.pixels, 1}) == teams;
    return choice;
}

} // namespace vo::halo
