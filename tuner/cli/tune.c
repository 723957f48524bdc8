// visops-tune tune
#include "tuner/cli/cli.h"

#include "tuner/cli/summary.h"
#include "tuner/stop.h"
#include "tuner/tuner.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// A shard may come out empty, and still makes its file.
static int narrow_down(const command_line *cli, vo_workload *workload) {
    if (!workload->count)
        return complain(EXIT_FAILED, "the workload has no problem line%s",
                        cli->stored ? ", and the database none for this device" : "");
    size_t kept = 0;
    for (size_t i = 0; i < workload->count; i++) {
        const vo_line *line = &workload->lines[i];
        char problem[VO_MAX_KEY];
        vo_print_canonical(line, problem);
        if (line_matches(cli->only, line->label, problem))
            workload->lines[kept++] = *line;
    }
    if (!(workload->count = kept))
        return complain(EXIT_FAILED, "no line matches --only '%s'", cli->only_text);
    const visops_status status = vo_workload_keep_shard(workload, cli->shard, cli->shards);
    return status == VISOPS_OK ? EXIT_DONE : fail_with(status);
}

static visops_status add_stored_line(void *workload, vo_db_tuning *tuning) {
    vo_line line;
    if (vo_line_of_stored(&tuning->problem, &line) == VISOPS_OK) {
        line.range.count = 0; // it is a step, and has none of its own
        return vo_workload_add(workload, &line);
    }
    complain(EXIT_DONE, "passing over '%s': %s", tuning->problem.key, visops_last_error());
    return VISOPS_OK;
}

static int add_stored_lines(const command_line *cli, const vo_tuner *tuner, vo_workload *workload) {
    const vo_db_query query = {.identity = tuner->worker.board->identity.text};
    const visops_status status = vo_db_visit(tuner->db, &query, add_stored_line, workload);
    return status == VISOPS_OK ? narrow_down(cli, workload) : fail_with(status);
}

typedef struct progress {
    size_t done, total, tuned;
    double tuning_seconds;
} progress;

static void announce(const progress *so_far, const char *name) {
    char estimate[64];
    vo_text text = VO_TEXT(estimate);
    if (so_far->tuned)
        vo_append(&text, " (about %.0f s left)",
                  so_far->tuning_seconds / (double)so_far->tuned *
                      (double)(so_far->total - so_far->done));
    vo_print_line(stderr, "[%zu/%zu] %s%s", so_far->done + 1, so_far->total, name, estimate);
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

typedef struct tuning_run {
    const command_line *cli;
    vo_tuner *tuner;
    const vo_workload *workload;
    progress so_far;
    summary summary;
    vo_map weighed; // the steps that the summary has, as lines may share some
} tuning_run;

// One line's steps as they are tuned, from the largest down.
typedef struct report {
    tuning_run *run;
    cJSON *line, *step;
    vo_steps steps;
    int at;
    double calls;
    weighed time;
    stretch winners;
    bool was_current;
} report;

static visops_status report_winner(void *user, vo_db_tuning *tuning) {
    report *r = user;
    if (!has_winner(tuning))
        return VISOPS_OK;
    const bool is_largest = r->at == r->steps.count - 1, as_text = !r->run->cli->json;
    weigh_step(&r->time, r->calls, tuning);
    add_winner(r->step, tuning);
    if (is_largest)
        add_winner(r->line, tuning);
    if (is_largest && as_text)
        print_winner(tuning);
    char kernel[VO_MAX_KEY];
    snprintf(kernel, sizeof kernel, "%s %s", tuning->candidates->variant,
             tuning->candidates->config);
    if (r->steps.count > 1 && as_text)
        extend_stretch(&r->winners, r->steps.sizes[r->at], kernel);
    return VISOPS_OK;
}

static visops_status count_calls(tuning_run *s, const vo_line *step, double *calls) {
    const uint64_t hash = vo_line_hash(step);
    *calls = s->summary.is_recorded ? (double)vo_workload_calls(s->workload, step) : 1;
    if (vo_map_get(&s->weighed, hash))
        *calls = 0;
    return vo_map_set(&s->weighed, hash, 1);
}

static visops_status tune_step(report *r, const vo_line *line) {
    vo_tuner *tuner = r->run->tuner;
    const vo_line step = vo_line_at(line, r->steps.sizes[r->at]);
    char where[VO_MAX_KEY];
    vo_text text = VO_TEXT(where);
    if (r->at < r->steps.count - 1) {
        append_step(&text, &line->range, r->steps.sizes[r->at]);
        vo_append(&text, ": ");
    }
    bool was_current;
    const visops_status status = vo_tune(tuner, &step, r->run->cli->force, &was_current);
    r->was_current &= was_current;
    if (tuner->outdated[0])
        vo_print_line(stderr, "      %swas %s", where, tuner->outdated);
    warn_of_faults(tuner->worker.board);
    if (status != VISOPS_OK)
        return vo_fail(status, "%s%s", where, visops_last_error());
    VO_TRY(count_calls(r->run, &step, &r->calls));
    r->step = append_object(cJSON_GetObjectItem(r->line, "steps"));
    cJSON_AddNumberToObject(r->step, "calls", r->calls);
    return vo_visit_tuning(tuner, &step, report_winner, r);
}

static visops_status tune_steps(report *r, const vo_line *line) {
    vo_workload_steps(r->run->workload, line, &r->steps);
    if (r->run->cli->largest) {
        memmove(r->steps.sizes[0], r->steps.sizes[r->steps.count - 1], sizeof *r->steps.sizes);
        r->steps.count = 1;
    }
    cJSON_AddArrayToObject(r->line, "steps");
    for (r->at = r->steps.count - 1; r->at >= 0; r->at--) {
        if (r->at < r->steps.count - 1)
            VO_TRY(vo_check_stop());
        VO_TRY(tune_step(r, line));
    }
    return VISOPS_OK;
}

static visops_status tune_line(tuning_run *s, const vo_line *line, cJSON *object) {
    char problem[VO_MAX_KEY];
    vo_print_canonical(line, problem);
    const char *name = *line->label ? line->label : problem;
    announce(&s->so_far, name);

    const double start = vo_seconds();
    report r = {.run = s,
                .line = object,
                .winners = {.range = &line->range, .indent = WINNER_INDENT + 2},
                .was_current = true};
    const visops_status status = tune_steps(&r, line);
    const double seconds = vo_seconds() - start;
    const bool was_stopped = status != VISOPS_OK && vo_check_stop() != VISOPS_OK;
    end_stretch(&r.winners);
    add_to_summary(&s->summary, name, r.time);
    s->so_far.done += !was_stopped;
    s->so_far.tuned += !r.was_current;
    s->so_far.tuning_seconds += seconds;
    if (r.was_current && status == VISOPS_OK)
        fputs("      up to date\n", stderr);

    cJSON_AddStringToObject(object, "label", line->label);
    cJSON_AddStringToObject(object, "problem", problem);
    cJSON_AddNumberToObject(object, "seconds", seconds);
    cJSON_AddNumberToObject(object, "calls", r.time.calls);
    cJSON_AddNumberToObject(object, "untuned_us", r.time.before_us);
    cJSON_AddNumberToObject(object, "tuned_us", r.time.after_us);
    const char *success = r.was_current ? "current" : "tuned";
    const char *failure = was_stopped ? "interrupted" : "failed";
    cJSON_AddStringToObject(object, "status", status == VISOPS_OK ? success : failure);
    if (status != VISOPS_OK && !was_stopped) {
        cJSON_AddStringToObject(object, "message", visops_last_error());
        complain(EXIT_FAILED, "%s: %s", name, visops_last_error());
    }
    fflush(stdout);
    return status;
}

// One problem's failure leaves the rest to go on, but a database's ends the run.
static int tune_all(const command_line *cli, vo_tuner *tuner, const vo_workload *workload) {
    vo_print_line(stderr, "tuning on %s", tuner->worker.board->identity.text);
    if (!cli->json)
        print_winner_heading();
    fflush(stdout);
    cJSON *results = cJSON_CreateArray();
    tuning_run s = {.cli = cli,
                    .tuner = tuner,
                    .workload = workload,
                    .so_far.total = workload->count,
                    .summary.is_recorded = workload->calls.count > 0};
    int exit_status = EXIT_DONE;
    visops_status status = VISOPS_OK;
    vo_stop_on_signals();
    for (size_t i = 0;
         i < workload->count && status != VISOPS_DATABASE_ERROR && vo_check_stop() == VISOPS_OK;
         i++) {
        status = tune_line(&s, &workload->lines[i], append_object(results));
        if (status != VISOPS_OK)
            exit_status = EXIT_FAILED;
    }
    vo_map_clear(&s.weighed);
    finish_json(results, cli->json);
    if (vo_check_stop() != VISOPS_OK)
        return complain(EXIT_FAILED, "interrupted after %zu of %zu lines, which are stored%s",
                        s.so_far.done, s.so_far.total, cli->force ? "" : "; tune again to go on");
    if (!cli->json)
        print_summary(&s.summary);
    return exit_status;
}

// All that can be refused is refused before the file is created.
static int tune(const command_line *cli, vo_workload *workload) {
    const char *path = cli->context.databases[0];
    if (!cli->argument_count && !cli->stored)
        return complain(EXIT_USAGE, "usage: visops-tune tune WORKLOAD... --db FILE");
    if (!read_workloads(cli, workload, "nothing was tuned"))
        return EXIT_FAILED;
    if (cli->stored && access(path, F_OK))
        return complain(EXIT_FAILED, "%s: %s", path, strerror(errno));
    if (!cli->stored && narrow_down(cli, workload) != EXIT_DONE)
        return EXIT_FAILED;

    const vo_worker_options options = {cli->context, vo_device_open, cli->timeout_seconds};
    vo_tuner tuner;
    const visops_status status = vo_tuner_open(&options, path, &tuner);
    int exit_status = status == VISOPS_OK ? EXIT_DONE : fail_with(status);
    if (exit_status == EXIT_DONE && cli->stored)
        exit_status = add_stored_lines(cli, &tuner, workload);
    if (exit_status == EXIT_DONE)
        exit_status = tune_all(cli, &tuner, workload);
    vo_tuner_close(&tuner);
    return exit_status;
}

int command_tune(const command_line *cli) {
    vo_workload workload = {0};
    const int exit_status = tune(cli, &workload);
    vo_workload_free(&workload);
    return exit_status;
}
