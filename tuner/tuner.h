// Tuning problems into a database, one transaction each.
#pragma once

#include "db/db.h"
#include "tuner/worker.h"

typedef struct vo_tuner {
    vo_worker worker;
    vo_db *db;
    vo_db_run run;
} vo_tuner;

// Opens the device first, so that asking for one that is not there creates no file. Close it even
// if this fails.
visops_status vo_tuner_open(const vo_worker_options *options, const char *path, vo_tuner *tuner);
void vo_tuner_close(vo_tuner *tuner);

// Unless `force` is set, a problem that the database holds with exactly today's candidates is left
// as it is. Otherwise the worker's board has the trials afterwards.
visops_status vo_tune(vo_tuner *tuner, const vo_line *line, bool force, bool *was_current);

// Visits the stored rows of one line's tuning on one device.
visops_status vo_visit_tuning(vo_db *db, const char *device, const vo_line *line,
                              visops_status (*visit)(void *user, const vo_db_row *row), void *user);
