#include "tuner/tuner.h"

#include <stdlib.h>
#include <string.h>

static vo_db_run describe_run(const vo_identity *identity) {
    const bool is_cuda = identity->kind == VISOPS_DEVICE_CUDA;
    vo_db_run run = {.device = {identity->text,
                                is_cuda ? "cuda" : "cpu",
                                identity->model,
                                identity->architecture,
                                identity->units,
                                {0}},
                     .library_version = VISOPS_VERSION,
                     .method = is_cuda ? "median of interleaved graph replays over rotating sets"
                                       : "median of interleaved calls over rotating sets",
                     .driver_version = identity->driver_version};
    memcpy(run.device.cache_bytes, identity->cache_bytes, sizeof identity->cache_bytes);
    return run;
}

visops_status vo_tuner_open(const vo_worker_options *options, const char *path, vo_tuner *tuner) {
    tuner->db = NULL;
    VO_TRY(vo_worker_open(options, &tuner->worker));
    tuner->run = describe_run(&tuner->worker.board->identity);
    return vo_db_open_for_writing(path, &tuner->db);
}

void vo_tuner_close(vo_tuner *tuner) {
    vo_db_close(tuner->db);
    vo_worker_close(&tuner->worker);
}

typedef struct tuning_filter {
    const visops_preference *preference;
    visops_status (*visit)(void *user, const vo_db_row *row);
    void *user;
} tuning_filter;

static visops_status visit_if_same_preference(void *user, const vo_db_row *row) {
    const tuning_filter *filter = user;
    if (strcmp(row->problem.math, vo_math_names[filter->preference->math]) != 0 ||
        row->problem.deterministic != filter->preference->deterministic)
        return VISOPS_OK;
    return filter->visit(filter->user, row);
}

visops_status vo_visit_tuning(vo_db *db, const char *device, const vo_line *line,
                              visops_status (*visit)(void *user, const vo_db_row *row),
                              void *user) {
    char key[VO_MAX_KEY];
    vo_print_key(&line->problem, key);
    return vo_db_visit(db, &(vo_db_query){device, key, VO_DB_ALL}, visit_if_same_preference,
                       &(tuning_filter){&line->preference, visit, user});
}

// The board's trials as the database holds them.
typedef struct listing {
    vo_db_candidate candidates[VO_MAX_CANDIDATES + 1];
    char configs[VO_MAX_CANDIDATES + 1][VO_MAX_CONFIG_TEXT];
    int count;
    int stored, matched;
    bool has_winner;
} listing;

static void list_trials(const vo_board *board, listing *list) {
    list->count = board->trial_count;
    for (int i = 0; i < list->count; i++) {
        const vo_trial *trial = &board->trials[i];
        vo_print_config(&trial->candidate, list->configs[i]);
        list->candidates[i] = (vo_db_candidate){.variant = trial->candidate.variant->name,
                                                .config = list->configs[i],
                                                .revision = trial->candidate.variant->revision,
                                                .is_default = trial->is_default,
                                                .verdict = vo_verdict_names[trial->verdict],
                                                .reason = trial->reason,
                                                .workspace = trial->workspace,
                                                .median_us = trial->median_us,
                                                .spread = trial->spread,
                                                .error = trial->error,
                                                .error_bound = trial->guarantee.error_bound};
    }
}

static visops_status match_stored(void *user, const vo_db_row *row) {
    listing *list = user;
    const vo_db_candidate *stored = &row->candidate;
    list->stored++;
    if (!strcmp(stored->verdict, vo_verdict_names[VO_PASSED])) {
        if (vo_check_stored_time(stored->variant, stored->median_us) != VISOPS_OK)
            return VISOPS_OK;
        list->has_winner = true;
    }
    for (const vo_db_candidate *c = list->candidates; c < list->candidates + list->count; c++)
        list->matched += c->revision == stored->revision && !strcmp(c->variant, stored->variant) &&
                         !strcmp(c->config, stored->config);
    return VISOPS_OK;
}

static visops_status tune_listed(vo_tuner *tuner, listing *list, bool force, bool *was_current) {
    const vo_board *board = tuner->worker.board;
    const vo_line *line = &board->line;
    list_trials(board, list);
    VO_TRY(vo_visit_tuning(tuner->db, board->identity.text, line, match_stored, list));
    *was_current =
        !force && list->has_winner && list->stored == list->count && list->matched == list->count;
    if (*was_current)
        return VISOPS_OK;

    VO_TRY(vo_worker_contest(&tuner->worker));
    char key[VO_MAX_KEY];
    vo_print_key(&line->problem, key);
    const vo_db_problem problem = {key, line->label, vo_math_names[line->preference.math],
                                   line->preference.deterministic, board->floor_us};
    list_trials(board, list);
    tuner->run.cublaslt_version = board->cublaslt_version;
    VO_TRY(vo_db_store(tuner->db, &tuner->run, &problem, list->candidates, list->count));
    if (board->trials[0].verdict != VO_PASSED)
        return vo_fail(VISOPS_UNSUPPORTED, "no candidate passed; `visops-tune explain` says why");
    return VISOPS_OK;
}

visops_status vo_tune(vo_tuner *tuner, const vo_line *line, bool force, bool *was_current) {
    *was_current = false;
    tuner->worker.board->line = *line;
    tuner->worker.board->trial_count = 0;
    VO_TRY(vo_worker_list(&tuner->worker));
    listing *list = calloc(1, sizeof *list);
    if (!list)
        return vo_out_of_memory();
    const visops_status status = tune_listed(tuner, list, force, was_current);
    free(list);
    return status;
}
