#include "tuner/ship.h"

#include "core/files.h"
#include "plans/line.h"
#include "plans/stored.h"
#include "tuner/audit.h"
#include "tuner/stop.h"

#include <string.h>

typedef struct transfer {
    vo_db *to;
    const char *device;
    vo_tally *tally;
} transfer;

static visops_status put(const transfer *t, const vo_db_tuning *tuning) {
    t->tally->problems++;
    t->tally->candidates += tuning->count;
    t->tally->damaged += !vo_db_is_intact(tuning);
    return vo_db_put(t->to, tuning);
}

static visops_status visit_file(const char *path, vo_db_visitor visit, transfer *t) {
    vo_db *db;
    VO_TRY(vo_db_open(path, &db));
    const visops_status status =
        visit ? vo_db_visit(db, &(vo_db_query){0}, visit, t) : vo_check_stop();
    vo_db_close(db);
    return status;
}

static int soundness(const vo_db_tuning *tuning) {
    bool is_conclusive = false;
    for (int i = 0; i < tuning->count; i++)
        is_conclusive |= vo_is_conclusive(tuning->candidates[i].verdict);
    return 2 * vo_db_is_intact(tuning) + is_conclusive;
}

// A total order, so that of the inputs makes no difference. Within a run, the full one beats its
// export.
static bool outranks(const vo_db_tuning *a, const vo_db_tuning *b) {
    const int sounder = soundness(a) - soundness(b), newer = strcmp(a->run.started, b->run.started);
    if (sounder || newer)
        return sounder ? sounder > 0 : newer > 0;
    return a->run.id != b->run.id ? a->run.id > b->run.id : a->count > b->count;
}

static visops_status drop_unless_better(void *newcomer, vo_db_tuning *rival) {
    const vo_db_tuning **tuning = newcomer;
    if (!outranks(*tuning, rival))
        *tuning = NULL;
    return VISOPS_OK;
}

static visops_status put_if_better(void *user, vo_db_tuning *tuning) {
    const transfer *t = user;
    const vo_db_tuning *newcomer = tuning;
    VO_TRY(vo_check_stop());
    VO_TRY(vo_db_visit_rival(t->to, tuning, drop_unless_better, &newcomer));
    t->tally->passed_over += !newcomer;
    return newcomer ? put(t, tuning) : VISOPS_OK;
}

static visops_status merge_into(transfer *t, const char *output, char *const *inputs, int count) {
    VO_TRY(vo_db_begin(t->to));
    visops_status status = VISOPS_OK;
    for (int i = 0; i < count && status == VISOPS_OK; i++)
        if (!vo_same_file(inputs[i], output))
            status = visit_file(inputs[i], put_if_better, t);
    return vo_db_end(t->to, status);
}

visops_status vo_merge(const char *output, char *const *inputs, int count, vo_tally *tally) {
    *tally = (vo_tally){0};
    // A bad input is found before the output is created.
    for (int i = 0; i < count; i++)
        VO_TRY(visit_file(inputs[i], NULL, NULL));
    transfer t = {.tally = tally};
    VO_TRY(vo_db_open_for_writing(output, &t.to));
    const visops_status status = merge_into(&t, output, inputs, count);
    if (status == VISOPS_OK)
        vo_db_close(t.to);
    else
        vo_db_abandon(t.to);
    return status;
}

bool vo_device_matches(const vo_db_device *device, const char *pattern) {
    if (pattern && (!strcmp(pattern, "cpu") || !strcmp(pattern, "cuda")))
        return !strcmp(pattern, device->kind);
    return !pattern || strcasestr(device->identity, pattern);
}

// Whether every preference that admits `b` admits `a` too.
static bool asks_no_more(const vo_db_candidate *a, const vo_db_candidate *b) {
    return a->workspace <= b->workspace && vo_math_named(a->math) <= vo_math_named(b->math) &&
           a->deterministic >= b->deterministic && !strcmp(a->backend, b->backend);
}

// A plan's smaller steps can only take rows that pack the weights as its largest does.
static bool has_packing_variants(const vo_db_problem *problem) {
    vo_line line;
    if (vo_line_of_stored(problem, &line) == VISOPS_OK)
        for (const vo_variant *const *variant = line.problem.op->variants; *variant; variant++)
            if ((*variant)->pack)
                return true;
    return false;
}

// A file does not hold the layouts, which mostly follow from these two.
static bool may_pack_alike(const vo_db_candidate *a, const vo_db_candidate *b) {
    return !strcmp(a->variant, b->variant) && !strcmp(a->math, b->math);
}

static void keep_winners(vo_db_tuning *tuning) {
    const bool packs = has_packing_variants(&tuning->problem);
    vo_db_candidate *all = tuning->candidates;
    int kept = 0;
    for (int i = 0; i < tuning->count; i++) {
        bool wins = vo_db_passed(&all[i]) &&
                    vo_check_stored_time(all[i].variant, all[i].median_us) == VISOPS_OK;
        for (int better = 0; wins && better < kept; better++)
            wins = !asks_no_more(&all[better], &all[i]) ||
                   (packs && !may_pack_alike(&all[better], &all[i]));
        if (wins)
            all[kept++] = all[i];
    }
    tuning->count = kept;
}

static visops_status put_winners(void *user, vo_db_tuning *tuning) {
    const transfer *t = user;
    VO_TRY(vo_check_stop());
    if (!vo_device_matches(&tuning->device, t->device))
        return VISOPS_OK;
    keep_winners(tuning);
    t->tally->passed_over += !tuning->count;
    return tuning->count ? put(t, tuning) : VISOPS_OK;
}

// What the tunings of a file are, beside the export that would replace it.
typedef struct census {
    vo_db *draft;
    int64_t tunings, with_losers, trimmed, whole_and_in_draft;
} census;

static visops_status count_rival(void *count, vo_db_tuning *rival) {
    (void)rival;
    ++*(int64_t *)count;
    return VISOPS_OK;
}

static visops_status count_tuning(void *user, vo_db_tuning *tuning) {
    census *c = user;
    c->tunings++;
    if (vo_is_trimmed(tuning))
        c->trimmed++;
    else
        VO_TRY(vo_db_visit_rival(c->draft, tuning, count_rival, &c->whole_and_in_draft));
    const int count = tuning->count;
    keep_winners(tuning);
    c->with_losers += tuning->count != count;
    return VISOPS_OK;
}

// Swapping the two names must not cost the full file, whose problems may well have one candidate
// each. An export that was edited shows by its trimmed tunings, and may have been tuned into.
static visops_status require_export(vo_db *old, vo_db *draft) {
    census c = {.draft = draft};
    VO_TRY(vo_db_visit(old, &(vo_db_query){0}, count_tuning, &c));
    const bool is_edited_export = c.trimmed && c.trimmed + c.whole_and_in_draft == c.tunings;
    if (c.tunings && !c.with_losers && (vo_db_is_as_published(old) || is_edited_export))
        return VISOPS_OK;
    return vo_decline("it is a full database, and an export replaces only another export");
}

static visops_status export_into(transfer *t, const char *input) {
    VO_TRY(vo_db_begin(t->to));
    VO_TRY(vo_db_end(t->to, visit_file(input, put_winners, t)));
    if (!t->tally->problems)
        return vo_fail(VISOPS_NOT_TUNED, "%s holds no tuned problem%s%s", input,
                       t->device ? " for a device that matches " : "", t->device ? t->device : "");
    return vo_db_publish(t->to, require_export);
}

visops_status vo_export(const char *input, const char *device, const char *output,
                        vo_tally *tally) {
    *tally = (vo_tally){0};
    if (vo_same_file(input, output))
        return vo_invalid("%s is the database itself, which would lose its other candidates",
                          output);
    transfer t = {.device = device, .tally = tally};
    VO_TRY(vo_db_open_draft(output, &t.to));
    const visops_status status = export_into(&t, input);
    vo_db_close(t.to);
    return status;
}
