// visops-tune tune
#include "tuner/cli/cli.h"

#include "tuner/tuner.h"
#include "tuner/workload.h"

#include <regex.h>
#include <stdlib.h>

static int keep_matching(const char *pattern, vo_workload *workload) {
    regex_t regex;
    const int error = regcomp(&regex, pattern, REG_EXTENDED | REG_NOSUB);
    if (error) {
        char reason[128];
        regerror(error, &regex, reason, sizeof reason);
        return complain(EXIT_USAGE, "--only '%s': %s", pattern, reason);
    }
    size_t kept = 0;
    for (size_t i = 0; i < workload->count; i++) {
        const vo_line *line = &workload->lines[i];
        char problem[VO_MAX_KEY];
        vo_print_problem(&line->problem, &line->preference, problem);
        if (!regexec(&regex, line->label, 0, NULL, 0) || !regexec(&regex, problem, 0, NULL, 0))
            workload->lines[kept++] = *line;
    }
    regfree(&regex);
    workload->count = kept;
    return kept ? EXIT_DONE : complain(EXIT_FAILED, "no line matches --only '%s'", pattern);
}

static int read_workloads(const command_line *cli, vo_workload *workload) {
    bool clean = true;
    for (int i = 0; i < cli->argument_count; i++)
        clean &= vo_workload_read(cli->arguments[i], workload, stderr);
    if (!clean)
        return complain(EXIT_FAILED, "nothing was tuned");
    if (!workload->count)
        return complain(EXIT_FAILED, "the workload has no problem line");
    return cli->only ? keep_matching(cli->only, workload) : EXIT_DONE;
}

typedef struct progress {
    size_t done, total, tuned;
    double tuning_seconds;
} progress;

static void announce(const progress *so_far, const char *name) {
    fprintf(stderr, "[%zu/%zu] %s", so_far->done + 1, so_far->total, name);
    if (so_far->tuned)
        fprintf(stderr, " (about %.0f s left)",
                so_far->tuning_seconds / (double)so_far->tuned *
                    (double)(so_far->total - so_far->done));
    fputc('\n', stderr);
}

static void warn_of_faults(const vo_board *board) {
    for (const vo_trial *trial = board->trials; trial < board->trials + board->trial_count;
         trial++) {
        if (trial->verdict <= VO_DECLINED)
            continue;
        char config[VO_MAX_CONFIG_TEXT];
        vo_print_config(&trial->candidate, config);
        complain(EXIT_DONE, "disqualified %s %s (%s): %s", trial->candidate.variant->name, config,
                 vo_verdict_names[trial->verdict], trial->reason);
    }
}

typedef struct report {
    cJSON *object;
    bool as_text, seen_winner;
} report;

static visops_status report_winner(void *user, const vo_db_row *row) {
    report *to = user;
    if (to->seen_winner)
        return VISOPS_OK;
    to->seen_winner = true;
    add_winner(to->object, row);
    if (to->as_text)
        print_winner(row);
    return VISOPS_OK;
}

static visops_status tune_line(const command_line *cli, vo_tuner *tuner, const vo_line *line,
                               progress *so_far, cJSON *object) {
    char problem[VO_MAX_KEY];
    vo_print_problem(&line->problem, &line->preference, problem);
    const char *name = *line->label ? line->label : problem;
    announce(so_far, name);

    const double start = vo_seconds();
    bool was_current;
    visops_status status = vo_tune(tuner, line, cli->force, &was_current);
    const double seconds = vo_seconds() - start;
    so_far->done++;
    so_far->tuned += !was_current;
    so_far->tuning_seconds += seconds;
    if (was_current)
        fputs("      up to date\n", stderr);
    warn_of_faults(tuner->worker.board);

    cJSON_AddStringToObject(object, "label", line->label);
    cJSON_AddStringToObject(object, "problem", problem);
    cJSON_AddNumberToObject(object, "seconds", seconds);
    if (status == VISOPS_OK)
        status = vo_visit_tuning(tuner->db, tuner->run.device.identity, line, report_winner,
                                 &(report){object, !cli->json, false});
    cJSON_AddStringToObject(object, "status",
                            status != VISOPS_OK ? "failed"
                            : was_current       ? "current"
                                                : "tuned");
    if (status != VISOPS_OK) {
        cJSON_AddStringToObject(object, "message", visops_last_error());
        complain(EXIT_FAILED, "%s: %s", name, visops_last_error());
    }
    fflush(stdout);
    return status;
}

// One problem's failure leaves the rest to go on, but a database's ends the run.
static int tune_all(const command_line *cli, vo_tuner *tuner, const vo_workload *workload) {
    fprintf(stderr, "tuning on %s\n", tuner->run.device.identity);
    if (!cli->json)
        print_winner_heading();
    fflush(stdout);
    cJSON *results = cJSON_CreateArray();
    progress so_far = {.total = workload->count};
    int exit_status = EXIT_DONE;
    visops_status status = VISOPS_OK;
    for (size_t i = 0; i < workload->count && status != VISOPS_DATABASE_ERROR; i++) {
        status = tune_line(cli, tuner, &workload->lines[i], &so_far, append_object(results));
        if (status != VISOPS_OK)
            exit_status = EXIT_FAILED;
    }
    finish_json(results, cli->json);
    return exit_status;
}

int command_tune(const command_line *cli) {
    vo_workload workload = {0};
    int exit_status = read_workloads(cli, &workload);
    if (exit_status == EXIT_DONE) {
        const vo_worker_options options = {cli->context, vo_device_open, cli->timeout_seconds};
        vo_tuner tuner;
        const visops_status status = vo_tuner_open(&options, cli->context.databases[0], &tuner);
        exit_status = status == VISOPS_OK ? tune_all(cli, &tuner, &workload) : fail_to_open(status);
        vo_tuner_close(&tuner);
    }
    free(workload.lines);
    return exit_status;
}
