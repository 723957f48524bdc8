#include "tuner/board.h"

#include "plans/weights.h"

#include <math.h>
#include <string.h>

const char *const vo_verdict_names[VO_HUNG + 1] = {"pending", "passed",  "declined", "wrong",
                                                   "failed",  "crashed", "hung"};

bool vo_is_conclusive(const char *verdict) {
    return !strcmp(verdict, vo_verdict_names[VO_PASSED]) ||
           !strcmp(verdict, vo_verdict_names[VO_WRONG]);
}

void vo_disqualify(vo_trial *trial, vo_verdict verdict, const char *reason) {
    vo_text text = VO_TEXT(trial->reason);
    vo_append(&text, "%s", reason);
    trial->verdict = verdict;
    trial->median_us = trial->spread = NAN;
}

const vo_trial *vo_board_find(const vo_board *board, const vo_candidate *candidate) {
    for (int i = 0; i < board->trial_count; i++)
        if (vo_same_candidate(&board->trials[i].candidate, candidate))
            return &board->trials[i];
    return NULL;
}

void vo_board_add(vo_board *board, const vo_device *device, const vo_candidate *candidate,
                  bool is_default) {
    const vo_request request = {&board->line.problem, device, &board->line.preference, NULL};
    vo_trial *trial = &board->trials[board->trial_count++];
    *trial = (vo_trial){.candidate = *candidate,
                        .is_default = is_default,
                        .guarantee.error_bound = NAN,
                        .median_us = NAN,
                        .spread = NAN,
                        .error = NAN};
    vo_kernel kernel;
    if (vo_prepare(&request, candidate, &kernel) != VISOPS_OK ||
        vo_admit(request.preference, &kernel) != VISOPS_OK) {
        vo_disqualify(trial, VO_DECLINED, visops_last_error());
        return;
    }
    trial->guarantee = kernel.guarantee;
    trial->workspace = (int64_t)vo_workspace_size(&kernel);
}

visops_status vo_board_list(vo_board *board, const vo_device *device) {
    const vo_request request = {&board->line.problem, device, &board->line.preference, NULL};
    board->trial_count = 0;
    board->floor_us = NAN;
    vo_kernel kernel;
    VO_TRY(vo_prepare_default(&request, &kernel));
    const vo_candidate fallback = {kernel.variant, kernel.config};
    vo_board_add(board, device, &fallback, true);

    vo_candidate candidates[VO_MAX_CANDIDATES];
    const int count = vo_list_candidates(&request, candidates);
    for (int i = 0; i < count; i++)
        if (!vo_same_candidate(&candidates[i], &fallback))
            vo_board_add(board, device, &candidates[i], false);
    return VISOPS_OK;
}

visops_status vo_board_plan(const vo_board *board, int trial, visops_context *context,
                            visops_plan **plan) {
    const vo_request request = {&board->line.problem, &context->device, &board->line.preference,
                                NULL};
    vo_kernel kernel;
    VO_TRY(vo_prepare(&request, &board->trials[trial].candidate, &kernel));
    return vo_plan_create(context, &board->line, &kernel, &vo_pinned_choice, plan);
}
