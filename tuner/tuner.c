#include "tuner/tuner.h"

#include "tuner/audit.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <time.h>

static visops_status name_run(vo_tuner *tuner) {
    if (getentropy(&tuner->run_id, sizeof tuner->run_id))
        return vo_fail(VISOPS_DEVICE_ERROR, "getentropy: %s", strerror(errno));
    tuner->run_id &= (INT64_C(1) << 48) - 1;
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    vo_text text = VO_TEXT(tuner->started);
    text.length =
        strftime(text.data, text.capacity, "%FT%T", gmtime_r(&now.tv_sec, &(struct tm){0}));
    vo_append(&text, ".%06ldZ", now.tv_nsec / 1000);
    return VISOPS_OK;
}

visops_status vo_tuner_open(const vo_worker_options *options, const char *path, vo_tuner *tuner) {
    tuner->db = NULL;
    VO_TRY(vo_worker_open(options, &tuner->worker));
    VO_TRY(name_run(tuner));
    return vo_db_open_for_writing(path, &tuner->db);
}

void vo_tuner_close(vo_tuner *tuner) {
    vo_db_close(tuner->db);
    vo_worker_close(&tuner->worker);
}

visops_status vo_visit_tuning(const vo_tuner *tuner, const vo_line *line, vo_db_visitor visit,
                              void *user) {
    char key[VO_MAX_KEY];
    vo_print_key(&line->problem, key);
    const vo_db_tuning wanted = {.device.identity = tuner->worker.board->identity.text,
                                 .problem = {.key = key,
                                             .math = vo_math_names[line->preference.math],
                                             .deterministic = line->preference.deterministic}};
    return vo_db_visit_rival(tuner->db, &wanted, visit, user);
}

vo_db_candidate vo_candidate_of_trial(const vo_trial *trial, char config[VO_MAX_CONFIG_TEXT]) {
    const vo_variant *variant = trial->candidate.variant;
    vo_print_config(&trial->candidate, config);
    return (vo_db_candidate){.variant = variant->name,
                             .config = config,
                             .revision = variant->revision,
                             .verdict = vo_verdict_names[trial->verdict],
                             .reason = trial->reason,
                             .backend = vo_backend_names[variant->backend],
                             .math = vo_math_names[trial->guarantee.math],
                             .deterministic = trial->guarantee.deterministic,
                             .workspace = trial->workspace,
                             .median_us = trial->median_us,
                             .spread = trial->spread,
                             .error = trial->error,
                             .error_bound = trial->guarantee.error_bound};
}

// What a tuning that is made from a board points to.
typedef struct listing {
    char key[VO_MAX_KEY];
    vo_db_candidate candidates[VO_MAX_CANDIDATES + 1];
    char configs[VO_MAX_CANDIDATES + 1][VO_MAX_CONFIG_TEXT];
} listing;

static vo_db_problem list_board(const vo_board *board, listing *list) {
    const vo_line *line = &board->line;
    vo_print_key(&line->problem, list->key);
    vo_db_problem problem = {.key = list->key,
                             .label = line->label,
                             .math = vo_math_names[line->preference.math],
                             .deterministic = line->preference.deterministic,
                             .lineup = vo_lineup(board),
                             .floor_us = board->floor_us,
                             .default_variant = "",
                             .default_config = "",
                             .default_us = NAN};
    for (int i = 0; i < board->trial_count; i++) {
        list->candidates[i] = vo_candidate_of_trial(&board->trials[i], list->configs[i]);
        if (board->trials[i].is_default) {
            problem.default_variant = list->candidates[i].variant;
            problem.default_config = list->candidates[i].config;
            problem.default_us = list->candidates[i].median_us;
        }
    }
    return problem;
}

visops_status vo_put_board(vo_db *db, const vo_board *board, int64_t run_id, const char *started) {
    listing *list = malloc(sizeof *list);
    if (!list)
        return vo_out_of_memory();
    const vo_identity *identity = &board->identity;
    const bool is_cuda = identity->kind == VISOPS_DEVICE_CUDA;
    vo_db_tuning tuning = {
        .device = {.identity = identity->text,
                   .kind = is_cuda ? "cuda" : "cpu",
                   .model = identity->model,
                   .architecture = identity->architecture,
                   .units = identity->units},
        .run = {.id = run_id,
                .started = started,
                .library_version = VISOPS_VERSION,
                .method = is_cuda ? "median of interleaved graph replays over rotating sets"
                                  : "median of interleaved calls over rotating sets",
                .driver_version = identity->driver_version,
                .cublaslt_version = board->cublaslt_version},
        .problem = list_board(board, list),
        .candidates = list->candidates,
        .count = board->trial_count};
    memcpy(tuning.device.cache_bytes, identity->cache_bytes, sizeof identity->cache_bytes);
    vo_db_seal(&tuning);
    const visops_status status = vo_db_put(db, &tuning);
    free(list);
    return status;
}

typedef struct inquiry {
    vo_tuner *tuner;
    vo_standing standing;
    bool is_of_this_run;
} inquiry;

static visops_status audit_stored(void *user, vo_db_tuning *tuning) {
    inquiry *asked = user;
    asked->standing = vo_audit(tuning, asked->tuner->worker.board);
    asked->is_of_this_run = tuning->run.id == asked->tuner->run_id;
    vo_text text = VO_TEXT(asked->tuner->outdated);
    if (asked->standing != VO_CURRENT)
        vo_append(&text, "%s: %s", vo_standing_names[asked->standing], visops_last_error());
    return VISOPS_OK;
}

static bool is_conclusive(const vo_board *board) {
    for (int i = 0; i < board->trial_count; i++)
        if (vo_is_conclusive(vo_verdict_names[board->trials[i].verdict]))
            return true;
    return false;
}

visops_status vo_tune(vo_tuner *tuner, const vo_line *line, bool force, bool *was_current) {
    vo_board *board = tuner->worker.board;
    *was_current = false;
    tuner->outdated[0] = '\0';
    board->line = *line;
    board->trial_count = 0;
    VO_TRY(vo_worker_list(&tuner->worker));
    inquiry asked = {tuner, VO_STALE, false};
    VO_TRY(vo_visit_tuning(tuner, line, audit_stored, &asked));
    if ((*was_current = asked.standing == VO_CURRENT && (!force || asked.is_of_this_run)))
        return VISOPS_OK;

    VO_TRY(vo_worker_contest(&tuner->worker));
    if (asked.standing <= VO_AGED && !is_conclusive(board))
        return vo_fail(VISOPS_DEVICE_ERROR,
                       "no candidate ran to its end, so the stored tuning stays");
    VO_TRY(vo_db_begin(tuner->db));
    VO_TRY(vo_db_end(tuner->db, vo_put_board(tuner->db, board, tuner->run_id, tuner->started)));
    if (board->trials[0].verdict != VO_PASSED)
        return vo_fail(VISOPS_UNSUPPORTED, "no candidate passed; `visops-tune explain` says why");
    return VISOPS_OK;
}
