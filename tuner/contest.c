#include "tuner/contest.h"

#include "tuner/race.h"
#include "tuner/verify.h"

enum { CHECKED_ELEMENTS = 1 << 14, SEED = 1 };

static visops_status judge(vo_trial *trial, vo_fixture *fixture, const visops_plan *plan) {
    vo_finding finding;
    VO_TRY(vo_verify(fixture, plan, &finding));
    trial->error = finding.error;
    trial->rough_seconds = finding.seconds;
    if (!finding.fault[0]) {
        trial->verdict = VO_PASSED;
        return VISOPS_OK;
    }
    vo_disqualify(trial, VO_WRONG, finding.fault);
    // It may have spoiled the inputs for the next one.
    return vo_fixture_place_for_checking(fixture);
}

// A race has no reader of the outputs, who would pay more for such stores than they save.
static void decline_needless_streaming(vo_board *board, const vo_fixture *fixture) {
    int64_t bytes = 0;
    for (int i = 0; i < fixture->operand_count; i++)
        bytes += vo_is_output(fixture, i) ? vo_tensor_bytes(&fixture->host[i]) : 0;
    if (!vo_stays_in_cache(fixture->device, bytes))
        return;
    for (vo_trial *trial = board->trials; trial < board->trials + board->trial_count; trial++) {
        const vo_candidate *c = &trial->candidate;
        for (int i = 0; i < VO_MAX_KNOBS && trial->verdict == VO_PENDING && !trial->is_default; i++)
            if (c->variant->knobs[i].bypasses_caches && c->config.values[i])
                vo_disqualify(trial, VO_DECLINED, "so small an output is better left in the cache");
    }
}

static visops_status hold(vo_board *board, visops_context *context, vo_rates *rates,
                          vo_fixture *fixture, visops_plan **plans) {
    double floor_seconds;
    vo_board_enter(board, VO_MAKING_INPUTS);
    VO_TRY(vo_fixture_create(&context->device, &board->line.problem, SEED, fixture));
    vo_board_enter(board, VO_CHORES);
    decline_needless_streaming(board, fixture);
    VO_TRY(vo_floor_seconds(context, fixture, board->line.preference.math, rates, &floor_seconds));
    board->floor_us = 1e6 * floor_seconds;
    vo_board_enter(board, VO_COMPUTING_REFERENCE);
    VO_TRY(vo_fixture_expect(fixture, CHECKED_ELEMENTS));
    vo_board_enter(board, VO_MAKING_INPUTS);
    VO_TRY(vo_fixture_place_for_checking(fixture));

    for (int i = 0; i < board->trial_count; i++) {
        vo_trial *trial = &board->trials[i];
        if (trial->verdict != VO_PENDING && trial->verdict != VO_PASSED)
            continue;
        vo_board_enter(board, i);
        VO_TRY(vo_board_plan(board, i, context, &plans[i]));
        if (trial->verdict == VO_PENDING)
            VO_TRY(judge(trial, fixture, plans[i]));
    }
    vo_board_enter(board, VO_MAKING_INPUTS);
    VO_TRY(vo_fixture_place_for_timing(fixture));
    vo_board_enter(board, VO_CHORES);
    return vo_race(board, fixture, plans);
}

visops_status vo_contest(vo_board *board, visops_context *context, vo_rates *rates) {
    vo_fixture fixture;
    visops_plan *plans[VO_COUNT(board->trials)] = {NULL};
    const visops_status status = hold(board, context, rates, &fixture, plans);
    for (int i = 0; i < board->trial_count; i++)
        visops_plan_release(plans[i]);
    vo_fixture_destroy(&fixture);
    return status;
}
