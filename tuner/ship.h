// Joining databases, and cutting one down to ship it. Each does all of its work or none.
#pragma once

#include "db/db.h"

typedef struct vo_tally {
    int64_t problems, candidates; // that were written
    int64_t passed_over;          // problems
    int64_t damaged;              // problems that were written as they were found
} vo_tally;

// Each problem of `output` and the inputs ends up with the tuning of its newest run, except that
// one that is damaged, or in which no kernel ran to its end, yields to a sound one.
visops_status vo_merge(const char *output, char *const *inputs, int count, vo_tally *tally);

// Writes the candidates that some preference would choose, for the devices that match.
visops_status vo_export(const char *input, const char *device, const char *output, vo_tally *tally);

// `pattern` is "cpu", "cuda", or a part of an identity in any letter case. NULL matches all.
bool vo_device_matches(const vo_db_device *device, const char *pattern);
