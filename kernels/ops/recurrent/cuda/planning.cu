// Teams of the persistent variants. The default is the one with the least estimate, and the tuner
// tries the next ones too.
#include "kernels/ops/recurrent/cuda/planning.cuh"

#include <atomic>

namespace vo::recurrent {
namespace {

enum { STEPS = OWN_KNOBS, TILES, SEQUENCES }; // knobs: of a slice, of a block and of a team

constexpr int kMostHidden = 4096, kMostTiles = 16, kSearched = 12;
constexpr int kLeastCode = 80;

struct State {
    Stack stack;
    FragmentPacker packer;
    Launch<Arguments> launch;
    Team team;
    int teams_in_launch;

    auto packing(const vo_kernel *kernel, const vo_call *call) const {
        const recurrent_shape s = vo_recurrent_shape(kernel->problem, call->desc);
        return
            [=](const void *w_hh, char *packed) { return packer(s, w_hh, packed, call->stream); };
    }
};

visops_status accept(const recurrent_shape &s) {
    if (!s.batch || !s.seq || !s.hidden)
        return vo_decline("it takes no empty problem");
    if (s.hidden > kMostHidden || s.batch * s.seq > 1 << 30)
        return vo_decline("it takes up to %d hidden units and 2^30 rows", kMostHidden);
    return VISOPS_OK;
}

int64_t count_teams(const recurrent_shape &s, const Team &team) {
    return s.directions * vo_ceil_div(s.batch, team.sequences());
}

// False if there is no such team.
bool form_team(const Reach &reach, const recurrent_shape &s, int steps, int tiles, int sequences,
               Team &t) {
    const Fragments f(s);
    if (!reach.kernel_for(s, steps) || tiles < 1 || tiles > kMostTiles || sequences < 1)
        return false;
    t = {.blocks = int(vo_ceil_div(f.tiles, tiles)),
         .tiles = tiles,
         .slices = int(vo_ceil_div(f.steps, steps)),
         .slice_steps = steps,
         .groups = int(vo_ceil_div(sequences, kColumns / f.parts))};
    t.group_size = int(vo_ceil_div(sequences, t.groups));
    t.halves = int(vo_ceil_div(t.group_size, kQuadLanes));
    // A warp owns four sequences at most, so a tile may need more warps than its depth does.
    t.slices = int(vo_max(t.slices, t.owners()));
    if (t.groups > reach.most_groups || t.slices > kMostSlices ||
        t.threads() > most_threads(weight_registers(f.gates, steps)) ||
        t.blocks < reach.least_blocks || t.blocks > reach.most_blocks)
        return false;
    t.chunks = t.blocks * tiles * f.tile_chunks;
    t.columns = t.group_size * f.parts;
    t.group_bytes = int(vo_max(t.chunks, t.slices * steps * kStepChunks)) * kChunkBytes;
    t.partials = kBarrierBytes + kCopies * t.box_bytes();
    t.notes = t.partials + kCopies * partials_bytes(t, f);
    t.shared_bytes = t.notes + t.tiles * t.owners() * notes_bytes(f.gates, f.parts);
    return true;
}

visops_status load(const Reach &reach, const recurrent_shape &s, const Team &team,
                   const vo_device *device, Launch<Arguments> &launch, int &resident_teams) {
    VO_TRY(launch.load(device, reach.kernel_for(s, team.slice_steps), team.threads(),
                       team.shared_bytes));
    VO_TRY(launch.accept_code_from(kLeastCode));
    return reach.gather(launch, device, team.blocks, resident_teams);
}

// How many teams the device holds at once, and how many of them without sharing a multiprocessor.
struct Capacity {
    int resident, unshared;
};

visops_status measure_capacity(const Reach &reach, const recurrent_shape &s, const Team &team,
                               const vo_device *device, Capacity &capacity) {
    Launch<Arguments> launch;
    VO_TRY(load(reach, s, team, device, launch, capacity.resident));
    // One does not follow from the other, as a cluster must fit within a GPC.
    launch.shared_bytes = device->shared_bytes;
    return reach.gather(launch, device, team.blocks, capacity.unshared);
}

// The driver takes microseconds to answer, and each step of a ladder asks about the same teams. So
// a word keeps each answer, beside half of its question's hash. A team that cannot run has none.
visops_status recall_capacity(const Reach &reach, const recurrent_shape &s, const Team &team,
                              const vo_device *device, Capacity &capacity) {
    struct alignas(8) Answer {
        uint32_t question;
        uint16_t resident, unshared;
    };
    static std::atomic<Answer> answers[4096];
    uint64_t hash = reinterpret_cast<uintptr_t>(reach.kernel_for(s, team.slice_steps));
    for (const int part : {team.threads(), team.shared_bytes, team.blocks, device->ordinal,
                           int(device->identity.units), device->shared_bytes})
        hash = vo_mix(hash) + uint64_t(part);
    hash = vo_mix(hash);
    std::atomic<Answer> &kept = answers[hash % VO_COUNT(answers)];
    const uint32_t question = uint32_t(hash >> 32) | 1;
    Answer answer = kept.load(std::memory_order_relaxed);
    if (answer.question != question) {
        const visops_status status = measure_capacity(reach, s, team, device, capacity);
        if (status == VISOPS_UNSUPPORTED)
            capacity = {};
        else
            VO_TRY(status);
        answer = {question, uint16_t(capacity.resident), uint16_t(capacity.unshared)};
        kept.store(answer, std::memory_order_relaxed);
    }
    capacity = {answer.resident, answer.unshared};
    return capacity.resident ? VISOPS_OK : VISOPS_UNSUPPORTED;
}

// Of one layer. Fitted to the timings of sm_90.
double estimate_cycles(const Reach &reach, const recurrent_shape &s, const Fragments &f,
                       const Team &t, Capacity capacity) {
    constexpr double kStartCycles = 8000, kSharingCost = 0.2;
    const auto on_a_scheduler = [](int warps) { return double(vo_ceil_div(warps, 4)); };
    const double products =
        on_a_scheduler(t.tiles * t.slices) * t.slice_steps * (4.8 * f.gates + 2.6);
    const double partials = t.slices > 1 ? 130 + 64 * t.slices : 0;
    const double cells = 210 + on_a_scheduler(t.tiles * t.halves) * 28 * f.gates;
    const double traffic = t.chunks * t.columns * kColumnBytes * reach.cycles_per_byte;
    const int64_t teams = count_teams(s, t);
    const int64_t sharers = vo_ceil_div(vo_min(teams, capacity.resident), capacity.unshared);
    const double step = t.groups * (products + partials + cells + traffic) *
                            (1 + kSharingCost * double(sharers - 1)) +
                        reach.cycles + reach.cycles_per_block * t.blocks;
    return double(vo_ceil_div(teams, capacity.resident)) * (kStartCycles + double(s.seq) * step);
}

// The best teams, the best first.
class Ranking {
  public:
    Ranking(const Reach &reach, const recurrent_shape &s, const vo_device *device)
        : reach_(reach), s_(s), f_(s), device_(device) {
        for (const int steps : kSliceSteps)
            for (int tiles = 1; tiles <= vo_min(kMostTiles, f_.tiles); tiles++)
                if (vo_ceil_div(f_.tiles, vo_ceil_div(f_.tiles, tiles)) == tiles)
                    enter_all(steps, tiles);
    }

    vo_proposal best[kSearched];
    int count = 0;

  private:
    // More sequences are worth a try only where they make fewer teams.
    void enter_all(int steps, int tiles) {
        Team team;
        Capacity capacity;
        if (!form_team(reach_, s_, steps, tiles, 1, team) ||
            recall_capacity(reach_, s_, team, device_, capacity) != VISOPS_OK)
            return;
        for (int64_t teams = s_.batch; teams; teams = vo_ceil_div(s_.batch, team.sequences()) - 1) {
            if (!form_team(reach_, s_, steps, tiles, int(vo_ceil_div(s_.batch, teams)), team) ||
                team.shared_bytes > device_->shared_bytes)
                return;
            enter({{{0, 0, steps, tiles, team.sequences()}},
                   estimate_cycles(reach_, s_, f_, team, capacity)});
        }
    }

    void enter(const vo_proposal &proposal) {
        int at = count;
        count = int(vo_min(count + 1, kSearched));
        for (; at > 0 && best[at - 1].cycles > proposal.cycles; at--)
            if (at < kSearched)
                best[at] = best[at - 1];
        if (at < kSearched)
            best[at] = proposal;
    }

    const Reach &reach_;
    const recurrent_shape &s_;
    const Fragments f_;
    const vo_device *device_;
};

// On so short a K in f32, cuBLASLt's heuristic often takes a kernel that is several times too slow.
visops_status propose_projection(const recurrent_shape &s, const vo_device *device,
                                 const visops_preference *preference, vo_config &config) {
    VO_TRY(propose_route(s, device, preference, config));
    const double sums = double(s.batch) * double(s.seq) * double(recurrent_rows(&s));
    if (s.dtype == VISOPS_F32 && Route(config.values[ROUTE]) == Route::PLAIN && sums <= 1 << 20 &&
        recurrent_width(&s, 0) <= 64 && recurrent_width(&s, s.layers - 1) <= 64)
        config.values[ROUTE] = int32_t(Route::TILES);
    return VISOPS_OK;
}

} // namespace

visops_status propose_team(const Reach &reach, const vo_problem *problem, const vo_device *device,
                           const visops_preference *preference, vo_proposal *proposal) {
    const recurrent_shape s = vo_recurrent_shape(problem, &problem->desc);
    VO_TRY(accept(s));
    const Ranking ranking(reach, s, device);
    if (!ranking.count)
        return vo_decline("none of its teams suits these weights");
    *proposal = ranking.best[0];
    return propose_projection(s, device, preference, proposal->config);
}

int search_teams(const Reach &reach, const vo_problem *problem, const vo_device *device,
                 const visops_preference *preference, vo_config *configs, int capacity) {
    const recurrent_shape s = vo_recurrent_shape(problem, &problem->desc);
    if (accept(s) != VISOPS_OK)
        return 0;
    const Ranking ranking(reach, s, device);
    int count = 0;
    for (; count < vo_min(ranking.count, capacity); count++) {
        configs[count] = ranking.best[count].config;
        if (propose_projection(s, device, preference, configs[count]) != VISOPS_OK)
            return 0;
    }
    return add_other_routes(s, configs, count, capacity);
}

visops_status prepare_team(const Reach &reach, vo_kernel *kernel) {
    const recurrent_shape s = vo_recurrent_shape(kernel->problem, &kernel->problem->desc);
    const int32_t *knobs = kernel->config.values;
    State &state = state_of<State>(kernel);
    Route route;
    int resident_teams;
    VO_TRY(accept(s));
    VO_TRY(accept_route(kernel, route));
    const Fragments f(s);
    if (!form_team(reach, s, knobs[STEPS], knobs[TILES], knobs[SEQUENCES], state.team))
        return vo_decline("it has no such team for these weights");
    VO_TRY(load(reach, s, state.team, kernel->device, state.launch, resident_teams));
    VO_TRY(state.packer.load(kernel->device, s));

    const int64_t scratch_bytes = reach.scratch_bytes ? reach.scratch_bytes(state.team, s.seq) : 0;
    state.teams_in_launch =
        int(vo_min(count_teams(s, state.team),
                   scratch_bytes ? resident_teams : INT32_MAX / state.team.blocks));
    if (s.dtype == VISOPS_F32)
        kernel->guarantee.math = VISOPS_MATH_SPLIT;
    return state.stack.prepare(
        kernel, route,
        {s.dtype == VISOPS_F32 && s.cell == RECURRENT_RELU ? "tf32" : "tiles", f.bytes(),
         WholeStates::bytes(s) + state.teams_in_launch * scratch_bytes});
}

visops_status pack_for_teams(const vo_kernel *kernel, const vo_call *call, void *packed) {
    const State &state = state_of<State>(kernel);
    return state.stack.pack(kernel, call, packed, state.packing(kernel, call));
}

visops_status run_teams(const vo_kernel *kernel, const vo_call *call) {
    const State &state = state_of<State>(kernel);
    const Team &team = state.team;
    int64_t at_once = state.teams_in_launch;
    if (state.launch.cooperates) {
        const int64_t units = vo_cuda_stream_units(kernel->device->identity.units, call->stream);
        if (units < team.blocks)
            return vo_decline(
                "the plan needs %d multiprocessors, and the stream's green context has %d: "
                "create the visops context while that one is current",
                team.blocks, int(units));
        at_once = vo_min(at_once, units / team.blocks);
    }
    return state.stack.run(
        kernel, call, state.packing(kernel, call), [&](const Layer &layer) -> visops_status {
            Arguments a = {layer, Fragments(layer.shape), team, 0};
            const int64_t teams = count_teams(layer.shape, team);
            for (int64_t first = 0; first < teams; first += at_once) {
                a.first_team = int(first);
                VO_TRY(state.launch(dim3(unsigned(vo_min(teams - first, at_once) * team.blocks)),
                                    call->stream, a));
            }
            return VISOPS_OK;
        });
}

} // namespace vo::recurrent
