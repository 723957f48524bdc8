// What a tuning says of itself. Its checksums find changed values, which SQLite's checks pass.
#include "db/db.h"

#include "core/hash.h"

#include <math.h>
#include <string.h>

bool vo_db_passed(const vo_db_candidate *candidate) {
    return !strcmp(candidate->verdict, "passed");
}

bool vo_db_is_default(const vo_db_tuning *tuning, const vo_db_candidate *candidate) {
    return !strcmp(candidate->variant, tuning->problem.default_variant) &&
           !strcmp(candidate->config, tuning->problem.default_config);
}

// SQLite keeps neither a NaN's bits nor the sign of a zero.
static uint64_t hash_real(uint64_t hash, double value) {
    int64_t bits = isnan(value) ? -1 : 0;
    if (!isnan(value) && value != 0)
        memcpy(&bits, &value, sizeof bits);
    return vo_hash_integer(hash, bits);
}

static uint64_t hash_problem(const vo_db_tuning *tuning) {
    const vo_db_device *d = &tuning->device;
    const vo_db_problem *p = &tuning->problem;
    const char *const texts[] = {d->identity,      d->kind, d->architecture,
                                 p->key,           p->math, p->default_variant,
                                 p->default_config};
    uint64_t hash = VO_HASH_START;
    for (size_t i = 0; i < sizeof texts / sizeof *texts; i++)
        hash = vo_hash_text(hash, texts[i]);
    hash = vo_hash_integer(vo_hash_integer(hash, p->deterministic), p->lineup);
    return hash_real(hash_real(hash, p->floor_us), p->default_us);
}

static int64_t checksum(uint64_t hash, const vo_db_candidate *c) {
    const char *const texts[] = {c->variant, c->config, c->verdict, c->backend, c->math};
    const int64_t integers[] = {c->rank, c->revision, c->deterministic, c->workspace};
    const double reals[] = {c->median_us, c->spread, c->error, c->error_bound};
    for (size_t i = 0; i < sizeof texts / sizeof *texts; i++)
        hash = vo_hash_text(hash, texts[i]);
    for (size_t i = 0; i < sizeof integers / sizeof *integers; i++)
        hash = vo_hash_integer(hash, integers[i]);
    for (size_t i = 0; i < sizeof reals / sizeof *reals; i++)
        hash = hash_real(hash, reals[i]);
    return (int64_t)hash;
}

void vo_db_seal(vo_db_tuning *tuning) {
    const uint64_t hash = hash_problem(tuning);
    for (int i = 0; i < tuning->count; i++) {
        tuning->candidates[i].rank = i + 1;
        tuning->candidates[i].checksum = checksum(hash, &tuning->candidates[i]);
    }
}

bool vo_db_is_intact(const vo_db_tuning *tuning) {
    const uint64_t hash = hash_problem(tuning);
    for (int i = 0; i < tuning->count; i++)
        if (tuning->candidates[i].checksum != checksum(hash, &tuning->candidates[i]))
            return false;
    return tuning->count && tuning->candidates[0].rank == 1;
}
