// Tuning problems into a database, one transaction each.
#pragma once

#include "tuner/worker.h"

typedef struct vo_tuner {
    vo_worker worker;
    vo_db *db;
    int64_t run_id;
    char started[32];
    char outdated[VO_MAX_MESSAGE]; // why the last line's stored tuning would not do; may be empty
} vo_tuner;

// Opens the device first, so that asking for one that is not there creates no file. Close it even
// if this fails.
visops_status vo_tuner_open(const vo_worker_options *options, const char *path, vo_tuner *tuner);
void vo_tuner_close(vo_tuner *tuner);

// A problem whose stored tuning is current is left as it is; with `force`, only if this tuner
// stored it. Otherwise the worker's board has the trials afterwards.
visops_status vo_tune(vo_tuner *tuner, const vo_line *line, bool force, bool *was_current);

// Visits the stored tuning of one line on the tuner's device, if there is one.
visops_status vo_visit_tuning(const vo_tuner *tuner, const vo_line *line, vo_db_visitor visit,
                              void *user);

// Stores the board's trials, of which the best comes first, within a transaction.
visops_status vo_put_board(vo_db *db, const vo_board *board, int64_t run_id, const char *started);
// A trial as a database would hold it. `config` gets the text that it points to.
vo_db_candidate vo_candidate_of_trial(const vo_trial *trial, char config[VO_MAX_CONFIG_TEXT]);
