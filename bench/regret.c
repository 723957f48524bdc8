// visops-regret: replays today's default rules on the times that a database holds, without its
// device, and gives each default's time over the best one's. Lines with one label are one group.
#include "bench/program.h"
#include "tuner/audit.h"

#include <math.h>
#include <string.h>

typedef struct replay {
    const vo_line *line;
    bool was_found, was_replayed;
    double regret, floors;
    char choice[VO_MAX_KEY];
} replay;

static const vo_db_candidate *find_row(const vo_db_tuning *tuning, const char *variant,
                                       const char *config) {
    for (const vo_db_candidate *row = tuning->candidates; row < tuning->candidates + tuning->count;
         row++)
        if (!strcmp(row->variant, variant) && !strcmp(row->config, config))
            return row;
    return NULL;
}

// A vendor library's heuristic and a model of occupancy both need the device.
static bool needs_device(const vo_request *request, const vo_variant *variant,
                         vo_proposal *proposal, visops_status *status) {
    if (variant->search)
        return true;
    *status = variant->propose ? variant->propose(request->problem, request->device,
                                                  request->preference, proposal)
                               : VISOPS_OK;
    return *status != VISOPS_OK && *status != VISOPS_UNSUPPORTED;
}

// The table stands in for `prepare`: a candidate takes the problem if it passed. NULL where the
// rule needs the device.
static visops_status replay_rule(const vo_request *request, const vo_db_tuning *tuning,
                                 const vo_db_candidate **chosen) {
    const vo_variant *variants[VO_MAX_VARIANTS];
    const int count = vo_default_variants(request, variants);
    for (int i = 0; i < count; i++) {
        vo_proposal proposal = {0};
        visops_status status;
        *chosen = NULL;
        if (needs_device(request, variants[i], &proposal, &status))
            return VISOPS_OK;
        if (status != VISOPS_OK)
            continue;
        char config[VO_MAX_CONFIG_TEXT];
        vo_print_config(&(vo_candidate){variants[i], proposal.config}, config);
        *chosen = find_row(tuning, variants[i]->name, config);
        if (!*chosen || (*chosen)->revision != variants[i]->revision)
            return vo_fail(VISOPS_NOT_TUNED, "%s %s has no time at its revision: tune it again",
                           variants[i]->name, config);
        if (vo_db_passed(*chosen))
            return VISOPS_OK;
    }
    return vo_decline("no variant's proposal passed");
}

static visops_status replay_tuning(void *user, vo_db_tuning *tuning) {
    replay *r = user;
    if (r->was_found)
        return vo_invalid("the database has it for several devices or preferences");
    vo_device device = vo_stand_in_for(&tuning->device);
    device.shared_bytes = device.compute_capability == 90 ? 227 * VO_KIB : 99 * VO_KIB;
    if (device.identity.kind == VISOPS_DEVICE_CPU) { // even its proposals use its instructions
        visops_context_options options = VISOPS_CONTEXT_OPTIONS_INIT;
        options.device = "cpu";
        options.isa = tuning->device.architecture;
        VO_TRY(vo_device_open(&options, &(vo_device){0}));
    }
    const vo_db_candidate *row;
    VO_TRY(replay_rule(&(vo_request){&r->line->problem, &device, &r->line->preference, NULL},
                       tuning, &row));
    r->was_found = true;
    r->was_replayed = row != NULL;
    const vo_db_problem *problem = &tuning->problem;
    double best_us = INFINITY;
    for (int i = 0; i < tuning->count; i++)
        best_us = fmin(best_us, tuning->candidates[i].median_us);
    r->regret = (row ? row->median_us : problem->default_us) / best_us;
    r->floors = best_us / problem->floor_us;
    snprintf(r->choice, sizeof r->choice, "%s %s, not %s %s",
             row ? row->variant : problem->default_variant,
             row ? row->config : problem->default_config, tuning->candidates->variant,
             tuning->candidates->config);
    return VISOPS_OK;
}

static visops_status replay_line(vo_db *db, replay *r) {
    char key[VO_MAX_KEY];
    vo_print_key(&r->line->problem, key);
    visops_status status = vo_db_visit(db, &(vo_db_query){.key = key}, replay_tuning, r);
    if (status == VISOPS_OK && !r->was_found)
        status = vo_fail(VISOPS_NOT_TUNED, "the database lacks it");
    if (status != VISOPS_OK)
        return vo_fail(status, "%s: %s", key, visops_last_error());
    vo_print_line(stderr, "%s: regret %.2f, floors %.1f: %s: %s", r->line->label, r->regret,
                  r->floors, key, r->choice);
    return VISOPS_OK;
}

static visops_status replay_group(const program *p, vo_db *db, const vo_line *first) {
    ratios regret = {0};
    int replayed = 0;
    for (const vo_line *line = p->workload.lines; line < p->workload.lines + p->workload.count;
         line++) {
        if (strcmp(line->label, first->label) != 0)
            continue;
        if (line < first)
            return VISOPS_OK;
        replay r = {.line = line};
        VO_TRY(replay_line(db, &r));
        add_ratio(&regret, r.regret);
        replayed += r.was_replayed;
    }
    cJSON *object = add_result(p);
    cJSON_AddStringToObject(object, "label", first->label);
    cJSON_AddNumberToObject(object, "shapes", regret.count);
    cJSON_AddNumberToObject(object, "replayed", replayed);
    add_ratios(object, "regret", &regret);
    if (p->as_text)
        vo_print_line(stdout, "%-12s %6d %8d %7.3f %6.2f", first->label, regret.count, replayed,
                      geometric_mean(&regret), regret.worst);
    return VISOPS_OK;
}

static visops_status measure(program *p) {
    vo_db *db;
    VO_TRY(vo_db_open_snapshot(p->options.databases[0], &db));
    if (p->as_text)
        printf("%-12s %6s %8s %7s %6s\n", "", "shapes", "replayed", "regret", "worst");
    visops_status status = VISOPS_OK;
    for (size_t i = 0; i < p->workload.count && status == VISOPS_OK; i++)
        status = replay_group(p, db, &p->workload.lines[i]);
    vo_db_close(db);
    return status;
}

int main(int count, char **words) {
    return run_program(count, words, true, measure);
}
