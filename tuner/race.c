#include "tuner/race.h"

#include "tuner/stopwatch.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MIN_ROUNDS = 5, MAX_ROUNDS = 21 };
#define BUDGET_SECONDS 1.0 // of timed work, after which the least count of rounds will do
#define LEAST_GAIN 0.01    // over the default, besides the noise
#define HOPELESS 4.0       // times the best: one lap says all there is to say
#define LONG_LAP_SECONDS 0.02

typedef struct runner {
    vo_trial *trial;
    vo_stopwatch watch;
    bool racing;
    int lap_count;
    double laps[MAX_ROUNDS]; // in rising order
    // For one that was dropped: who beat it, and by what factor in the rounds that both ran.
    const struct runner *beaten_by;
    double beaten_by_factor;
} runner;

typedef struct race {
    vo_board *board;
    runner *runners;
    int count;
    double spent_seconds;
} race;

static double quantile(const runner *r, double share) {
    const double position = share * (r->lap_count - 1);
    const int below = (int)position, above = (int)ceil(position);
    return r->laps[below] + (position - below) * (r->laps[above] - r->laps[below]);
}

static void record_lap(runner *r, double seconds) {
    int at = r->lap_count++;
    for (; at > 0 && r->laps[at - 1] > seconds; at--)
        r->laps[at] = r->laps[at - 1];
    r->laps[at] = seconds;
    const double median = quantile(r, 0.5);
    r->trial->median_us = 1e6 * median;
    r->trial->spread = median > 0 ? (quantile(r, 0.75) - quantile(r, 0.25)) / median : 0;
}

static visops_status run_round(race *all, bool counts) {
    for (runner *r = all->runners; r < all->runners + all->count; r++) {
        if (!r->racing)
            continue;
        double seconds;
        vo_board_enter(all->board, (int)(r->trial - all->board->trials));
        VO_TRY(vo_stopwatch_lap(&r->watch, &seconds));
        if (counts) {
            record_lap(r, seconds);
            all->spent_seconds += seconds * r->watch.calls;
        }
    }
    vo_board_enter(all->board, VO_CHORES);
    return VISOPS_OK;
}

// Whether every preference that admits `b` admits `a` too.
static bool asks_no_more(const vo_trial *a, const vo_trial *b) {
    return a->workspace <= b->workspace &&
           vo_needed_math(&a->guarantee) <= vo_needed_math(&b->guarantee) &&
           a->guarantee.deterministic >= b->guarantee.deterministic &&
           a->candidate.variant->backend == b->candidate.variant->backend;
}

// A slower candidate stays in while some preference could still choose it. Its best lap is held
// against the others' medians, so that one disturbed lap does not put it out.
static void drop_losers(race *all, double margin) {
    for (runner *r = all->runners; r < all->runners + all->count; r++) {
        for (const runner *other = all->runners; other < all->runners + all->count; other++) {
            if (!r->racing || r->trial->is_default || !other->racing)
                continue;
            const double ratio = 1e6 * r->laps[0] / other->trial->median_us;
            if (ratio > (asks_no_more(other->trial, r->trial) ? margin : HOPELESS)) {
                r->racing = false;
                r->beaten_by = other;
                r->beaten_by_factor = r->trial->median_us / other->trial->median_us;
            }
        }
    }
}

// The device may have slowed down since a loser left, so its own laps could make it the winner.
static void rescale_losers(race *all) {
    for (runner *r = all->runners; r < all->runners + all->count; r++) {
        const runner *finisher = r;
        double factor = 1;
        for (; finisher->beaten_by; finisher = finisher->beaten_by)
            factor *= finisher->beaten_by_factor;
        r->trial->median_us = factor * finisher->trial->median_us;
    }
}

// A call that was hopeless even while it was checked is not worth a long lap. On a GPU that goes
// through all the sets, and a graph of them takes as long again to capture.
static visops_status line_up(race *all, vo_track *track, visops_plan *const *plans) {
    vo_board *board = all->board;
    const vo_fixture *fixture = track->fixture;
    const int least_calls = fixture->device->identity.kind == VISOPS_DEVICE_CPU ? 1 : fixture->sets;
    double quickest = INFINITY;
    for (int i = 0; i < board->trial_count; i++)
        if (board->trials[i].verdict == VO_PASSED)
            quickest = fmin(quickest, board->trials[i].rough_seconds);
    for (int i = 0; i < board->trial_count; i++) {
        vo_trial *trial = &board->trials[i];
        if (trial->verdict != VO_PASSED)
            continue;
        runner *r = &all->runners[all->count++];
        r->trial = trial;
        r->racing =
            trial->is_default ||
            trial->rough_seconds < fmax(HOPELESS * quickest, LONG_LAP_SECONDS / least_calls);
        vo_board_enter(board, i);
        if (r->racing)
            VO_TRY(vo_stopwatch_open(track, plans[i], quickest, &r->watch));
        else
            record_lap(r, trial->rough_seconds);
    }
    vo_board_enter(board, VO_CHORES);
    return VISOPS_OK;
}

static int compare_trials(const void *left, const void *right) {
    const vo_trial *a = left, *b = right;
    if (a->verdict != b->verdict)
        return (int)a->verdict - (int)b->verdict;
    if (a->verdict == VO_PASSED && a->median_us != b->median_us)
        return a->median_us < b->median_us ? -1 : 1;
    const int order = strcmp(a->candidate.variant->name, b->candidate.variant->name);
    return order ? order : memcmp(&a->candidate.config, &b->candidate.config, sizeof(vo_config));
}

// By time, except that the default goes ahead of all that beat it by no more than the noise.
static void rank(vo_board *board, int rounds) {
    vo_trial *trials = board->trials;
    qsort(trials, (size_t)board->trial_count, sizeof *trials, compare_trials);
    int at = 0;
    while (at < board->trial_count - 1 && !trials[at].is_default)
        at++;
    const vo_trial fallback = trials[at];
    for (; at > 0 && fallback.verdict == VO_PASSED; at--) {
        const double noise =
            fmax(fallback.spread, trials[at - 1].spread) * sqrt((double)MAX_ROUNDS / rounds);
        if (fallback.median_us > trials[at - 1].median_us * (1 + LEAST_GAIN + noise))
            break;
        trials[at] = trials[at - 1];
    }
    trials[at] = fallback;
}

static visops_status run_rounds(race *all, int *rounds) {
    VO_TRY(run_round(all, false));
    while (*rounds < MIN_ROUNDS || (*rounds < MAX_ROUNDS && all->spent_seconds < BUDGET_SECONDS)) {
        VO_TRY(run_round(all, true));
        ++*rounds;
        drop_losers(all, *rounds < 3 ? 1.5 : 1.1);
    }
    rescale_losers(all);
    return VISOPS_OK;
}

visops_status vo_race(vo_board *board, const vo_fixture *fixture, visops_plan *const *plans) {
    int64_t workspace = 0;
    for (int i = 0; i < board->trial_count; i++)
        if (board->trials[i].verdict == VO_PASSED)
            workspace = vo_max(workspace, board->trials[i].workspace);
    race all = {board, calloc(VO_COUNT(board->trials), sizeof(runner)), 0, 0};
    if (!all.runners)
        return vo_out_of_memory();

    vo_track track;
    int rounds = 0;
    visops_status status = vo_track_open(fixture, (uint64_t)workspace, &track);
    if (status == VISOPS_OK)
        status = line_up(&all, &track, plans);
    if (status == VISOPS_OK)
        status = run_rounds(&all, &rounds);
    if (status == VISOPS_OK)
        rank(board, rounds);
    for (int i = 0; i < all.count; i++)
        vo_stopwatch_close(&all.runners[i].watch);
    vo_track_close(&track);
    free(all.runners);
    return status;
}
