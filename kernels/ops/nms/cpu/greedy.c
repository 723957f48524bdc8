// NMS by a radix sort and one pass. Each box's core is compared with those of the boxes kept so
// far, a vector at a time, and those comparisons limit it. Once many are kept, threads first test a
// batch of boxes against them, which leaves to one thread only what the batch itself keeps.
#include "arch/simd.h"
#include "kernels/cpu/arena.h"
#include "kernels/ops/nms/overlap.h"

enum { DIGIT_BITS = 8, DIGITS = 32 / DIGIT_BITS };
enum { BATCH = 512, TASK_BOXES = 32 };
enum { WORTH_THREADS = 512 }; // kept boxes
enum { STEP = 4 };            // groups of cores that are compared without a branch
enum { SUPPRESSED = -1 };     // in place of an index

typedef struct entry {
    uint32_t key;
    int32_t index;
} entry;

typedef struct core_group {
    vo_vec x1, y1, x2, y2;
} core_group;

typedef struct candidate {
    nms_box box;
    uint64_t class_id;
    int32_t index;
} candidate;

typedef struct pass {
    nms_job job;
    entry *order, *spare;
    candidate *survivors; // the kept boxes
    core_group *cores;    // theirs, and then NaN to the end of a step
    int64_t kept;
    candidate *batch;
    int64_t batch_size;
} pass;

static void carve(vo_arena *arena, const visops_nms_desc *desc, pass *p) {
    p->order = VO_CARVE(arena, entry, desc->boxes);
    p->spare = VO_CARVE(arena, entry, desc->boxes);
    p->batch = VO_CARVE(arena, candidate, vo_min(desc->boxes, BATCH));
    const int64_t most_kept = vo_min(desc->boxes, desc->max_keep);
    p->survivors = VO_CARVE(arena, candidate, most_kept);
    p->cores =
        VO_CARVE(arena, core_group, vo_round_up(most_kept, (int64_t)STEP * VO_LANES) / VO_LANES);
}

static uint32_t digit_of(uint32_t key, int digit) {
    return key >> digit * DIGIT_BITS & ((1 << DIGIT_BITS) - 1);
}

VO_INLINE candidate candidate_at(const nms_job *job, int32_t index) {
    const nms_input *boxes = &job->boxes;
    const int64_t at = (int64_t)index * boxes->pitch;
    candidate c = {.class_id = nms_class(job, index), .index = index};
    if (boxes->dtype == VISOPS_F32) {
        memcpy(&c.box, (const float *)boxes->data + at, sizeof c.box);
    } else {
        // Through a register: a vector's load from a shorter copy in memory would stall.
        uint64_t bits;
        memcpy(&bits, (const uint16_t *)boxes->data + at, sizeof bits);
        const uint64_t __attribute__((vector_size(VO_LANES * sizeof(uint16_t)))) halves = {bits};
        const vo_vec corners = vo_widen(boxes->dtype, (const uint16_t *)&halves);
        c.box = (nms_box){corners[0], corners[1], corners[2], corners[3]};
    }
    return c;
}

// Gives how many boxes are not dropped. The sort is stable, so ties stay in their order.
static int64_t sort_boxes(pass *p) {
    int32_t places[DIGITS][1 << DIGIT_BITS] = {{0}}, count = 0;
    const nms_input scores = p->job.scores;
    for (int32_t i = 0; i < p->job.box_count; i++) {
        const uint32_t key =
            nms_key(&p->job, vo_scalar_load(scores.dtype, scores.data, (int64_t)i * scores.pitch));
        if (key == NMS_DROPPED)
            continue;
        p->order[count++] = (entry){key, i};
        VO_UNROLL for (int digit = 0; digit < DIGITS; digit++) {
            places[digit][digit_of(key, digit)]++;
        }
    }
    for (int digit = 0; digit < DIGITS; digit++) {
        int32_t *place = places[digit];
        for (int32_t value = 0, end = 0; value < 1 << DIGIT_BITS; value++) {
            end += place[value];
            place[value] = end - place[value];
        }
        entry *from = p->order, *to = p->spare;
        for (int32_t i = 0; i < count; i++)
            to[place[digit_of(from[i].key, digit)]++] = from[i];
        p->order = to;
        p->spare = from;
    }
    return count;
}

// By a box that was kept, from about the `first` of them on.
static bool is_suppressed(const pass *p, const candidate *c, int64_t first) {
    const nms_job *job = &p->job;
    const nms_box core = nms_core(job, c->box);
    const core_group own = {vo_splat(core.x1), vo_splat(core.y1), vo_splat(core.x2),
                            vo_splat(core.y2)};
    for (int64_t group = first / VO_LANES / STEP * STEP; group * VO_LANES < p->kept;
         group += STEP) {
        uint64_t touching = 0;
        VO_UNROLL for (int i = 0; i < STEP; i++) {
            const core_group *other = &p->cores[group + i];
            touching |= (uint64_t)vo_lane_bits((other->x1 <= own.x2) & (other->x2 >= own.x1) &
                                               (other->y1 <= own.y2) & (other->y2 >= own.y1))
                        << i * VO_LANES;
        }
        for (; touching; touching &= touching - 1) {
            const candidate *other = &p->survivors[group * VO_LANES + __builtin_ctzll(touching)];
            if (other->class_id == c->class_id && nms_overlaps(job, other->box, c->box))
                return true;
        }
    }
    return false;
}

static void keep_box(pass *p, const candidate *c) {
    core_group *group = &p->cores[p->kept / VO_LANES];
    if (p->kept % ((int64_t)STEP * VO_LANES) == 0)
        memset(group, 0xff, STEP * sizeof *group);
    const nms_box core = nms_core(&p->job, c->box);
    const int64_t lane = p->kept % VO_LANES;
    group->x1[lane] = core.x1;
    group->y1[lane] = core.y1;
    group->x2[lane] = core.x2;
    group->y2[lane] = core.y2;
    p->survivors[p->kept] = *c;
    p->job.keep[p->kept++] = c->index;
}

static void screen_task(const void *argument, int64_t task, int worker) {
    (void)worker;
    const pass *p = argument;
    for (int64_t i = task * TASK_BOXES; i < vo_min((task + 1) * TASK_BOXES, p->batch_size); i++)
        if (is_suppressed(p, &p->batch[i], 0))
            p->batch[i].index = SUPPRESSED;
}

static visops_status prepare(vo_kernel *kernel) {
    vo_arena arena = {0};
    carve(&arena, nms_desc_of(kernel->problem), &(pass){0});
    kernel->workspace_bytes = arena.used;
    return VISOPS_OK;
}

static visops_status run(const vo_kernel *kernel, const vo_call *call) {
    pass p = {.job = nms_job_of(call)};
    int64_t count = 0;
    if (p.job.box_count) {
        vo_arena arena = vo_arena_at(call->workspace);
        carve(&arena, call->desc, &p);
        count = sort_boxes(&p);
    }
    for (int64_t first = 0; first < count && p.kept < p.job.max_keep; first += BATCH) {
        p.batch_size = vo_min(BATCH, count - first);
        for (int64_t i = 0; i < p.batch_size; i++)
            p.batch[i] = candidate_at(&p.job, p.order[first + i].index);
        const int64_t screened =
            p.kept >= WORTH_THREADS && kernel->device->threads > 1 ? p.kept : 0;
        if (screened)
            vo_parallel(kernel->device, kernel->device->threads,
                        vo_ceil_div(p.batch_size, TASK_BOXES), screen_task, &p);
        for (int64_t i = 0; i < p.batch_size && p.kept < p.job.max_keep; i++)
            if (p.batch[i].index != SUPPRESSED && !is_suppressed(&p, &p.batch[i], screened))
                keep_box(&p, &p.batch[i]);
    }
    for (int64_t i = p.kept; i < p.job.max_keep; i++)
        p.job.keep[i] = -1;
    *p.job.count = (int32_t)p.kept;
    return VISOPS_OK;
}

const vo_variant VO_SIMD_NAME(vo_nms_greedy) = {
    .name = "greedy",
    .revision = 1,
    .backend = VISOPS_BACKEND_CPU,
    .isa = VO_ISA,
    .takes_pitches = true,
    .prepare = prepare,
    .run = run,
};
