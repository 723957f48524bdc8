// visops-tune check
#include "tuner/cli/cli.h"

#include "core/hash.h"
#include "tuner/audit.h"
#include "tuner/ship.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { ANY = -1 }; // math and determinism

typedef struct checker {
    vo_device here;
    const char *pattern; // of the stored devices that the workload is for; NULL for `here`
    bool holds_here;
    vo_board board;
    vo_map served;             // by hash_request
    cJSON *devices, *findings; // arrays
} checker;

static uint64_t hash_request(const char *identity, const char *key, int math, int deterministic) {
    const uint64_t hash = vo_hash_text(vo_hash_text(VO_HASH_START, identity), key);
    return vo_hash_integer(vo_hash_integer(hash, math), deterministic);
}

static const char *text_of(const cJSON *object, const char *name) {
    return cJSON_GetStringValue(cJSON_GetObjectItem(object, name));
}

static double number_of(const cJSON *object, const char *name) {
    return cJSON_GetNumberValue(cJSON_GetObjectItem(object, name));
}

static void count(cJSON *object, const char *name) {
    cJSON_SetNumberHelper(cJSON_GetObjectItem(object, name), number_of(object, name) + 1);
}

static void add_finding(checker *c, const char *kind, const char *device, const char *label,
                        const char *problem, const char *reason) {
    cJSON *finding = append_object(c->findings);
    cJSON_AddStringToObject(finding, "kind", kind);
    cJSON_AddStringToObject(finding, "device", device);
    cJSON_AddStringToObject(finding, "label", label);
    cJSON_AddStringToObject(finding, "problem", problem);
    cJSON_AddStringToObject(finding, "reason", reason);
}

// Tunings come device by device, and cJSON keeps an array's last item before its first.
static cJSON *summary_of(checker *c, const vo_db_device *device) {
    cJSON *summary = c->devices->child ? c->devices->child->prev : NULL;
    if (summary && !strcmp(text_of(summary, "device"), device->identity))
        return summary;
    summary = append_object(c->devices);
    cJSON_AddStringToObject(summary, "device", device->identity);
    cJSON_AddBoolToObject(summary, "is_here", !strcmp(device->identity, c->here.identity.text));
    cJSON_AddBoolToObject(summary, "matches", c->pattern && vo_device_matches(device, c->pattern));
    static const char *const counts[] = {"problems", "current", "unchecked", "aged"};
    for (int i = 0; i < VO_COUNT(counts); i++)
        cJSON_AddNumberToObject(summary, counts[i], 0);
    return summary;
}

// A tuning serves its own preference, and a narrower one that a candidate meets.
static visops_status note_requests_served(checker *c, const vo_db_tuning *tuning) {
    const vo_db_problem *problem = &tuning->problem;
    const char *identity = tuning->device.identity;
    VO_TRY(vo_map_set(&c->served, hash_request(identity, problem->key, ANY, ANY), 1));
    VO_TRY(vo_map_set(
        &c->served,
        hash_request(identity, problem->key, vo_math_named(problem->math), problem->deterministic),
        1));
    for (const vo_db_candidate *row = tuning->candidates; row < tuning->candidates + tuning->count;
         row++)
        for (int math = vo_math_named(row->math);
             vo_db_passed(row) && math <= vo_math_named(problem->math); math++)
            for (int strictness = problem->deterministic; strictness <= row->deterministic;
                 strictness++)
                VO_TRY(vo_map_set(&c->served,
                                  hash_request(identity, problem->key, math, strictness), 1));
    return VISOPS_OK;
}

static vo_standing audit_here(checker *c, const vo_db_tuning *tuning) {
    if (!vo_db_is_intact(tuning))
        return vo_audit(tuning, NULL);
    if (vo_line_of_stored(&tuning->problem, &c->board.line) != VISOPS_OK ||
        vo_board_list(&c->board, &c->here) != VISOPS_OK)
        return VO_STALE;
    c->board.identity = c->here.identity;
    c->board.cublaslt_version = vo_cublaslt_loaded_version();
    return vo_audit(tuning, &c->board);
}

static visops_status check_tuning(void *user, vo_db_tuning *tuning) {
    checker *c = user;
    const bool is_here = !strcmp(tuning->device.identity, c->here.identity.text);
    const vo_standing standing = is_here ? audit_here(c, tuning) : vo_audit(tuning, NULL);
    cJSON *summary = summary_of(c, &tuning->device);
    count(summary, "problems");
    c->holds_here |= is_here;
    if (standing <= VO_UNCHECKED) {
        count(summary, vo_standing_names[standing]);
    } else {
        char problem[2 * VO_MAX_KEY];
        vo_text text = VO_TEXT(problem);
        append_stored_problem(&text, &tuning->problem);
        add_finding(c, vo_standing_names[standing], tuning->device.identity, tuning->problem.label,
                    problem, visops_last_error());
    }
    return note_requests_served(c, tuning);
}

static void check_step(checker *c, const char *identity, const vo_line *step) {
    char text[VO_MAX_KEY];
    vo_print_key(&step->problem, text);
    if (vo_map_get(&c->served, hash_request(identity, text, step->preference.math,
                                            step->preference.deterministic)))
        return;
    const bool has_key = vo_map_get(&c->served, hash_request(identity, text, ANY, ANY));
    vo_print_canonical(step, text);
    add_finding(c, "not tuned", identity, step->label, text,
                has_key ? "it is tuned only under another preference"
                        : "the database has no row for it");
}

// Of a maximum, nothing says that smaller counts ever come, unless they were recorded.
static void check_lines_on(checker *c, const char *identity, const vo_workload *workload) {
    for (size_t at = 0; at < workload->count; at++) {
        const vo_line *line = &workload->lines[at];
        vo_steps steps;
        const bool wants_all =
            vo_workload_steps(workload, line, &steps) || vo_is_bounded(&line->range);
        for (int i = wants_all ? 0 : steps.count - 1; i < steps.count; i++) {
            const vo_line step = vo_line_at(line, steps.sizes[i]);
            check_step(c, identity, &step);
        }
    }
}

static visops_status check_lines(checker *c, const vo_workload *workload) {
    if (!c->pattern) {
        check_lines_on(c, c->here.identity.text, workload);
        return VISOPS_OK;
    }
    int matches = 0;
    const cJSON *summary;
    cJSON_ArrayForEach(summary, c->devices) {
        if (!cJSON_IsTrue(cJSON_GetObjectItem(summary, "matches")))
            continue;
        matches++;
        check_lines_on(c, text_of(summary, "device"), workload);
    }
    return matches
               ? VISOPS_OK
               : vo_fail(VISOPS_NOT_TUNED, "no device in the database matches '%s'", c->pattern);
}

static void print_results(const checker *c) {
    const cJSON *item;
    cJSON_ArrayForEach(item, c->findings) {
        const char *label = text_of(item, "label");
        vo_print_line(stdout, "%s: %s%s%s", text_of(item, "kind"), label, *label ? ": " : "",
                      text_of(item, "problem"));
        vo_print_line(stdout, "  on %s: %s", text_of(item, "device"), text_of(item, "reason"));
    }
    cJSON_ArrayForEach(item, c->devices) {
        vo_print_line(stdout, "%s: %.0f of %.0f problems are current", text_of(item, "device"),
                      number_of(item, "current"), number_of(item, "problems"));
        if (number_of(item, "unchecked") > 0)
            puts("  only checked for damage, as this build has no kernels for the device");
        else if (!cJSON_IsTrue(cJSON_GetObjectItem(item, "is_here")))
            puts("  checked without the device, so not against its libraries");
        if (number_of(item, "aged") > 0)
            printf("  %.0f more serve, but were timed under another driver; `tune` renews them\n",
                   number_of(item, "aged"));
    }
}

static visops_status check_file(checker *c, const char *path) {
    vo_db *db;
    VO_TRY(vo_db_open_snapshot(path, &db));
    const visops_status status = vo_db_visit(db, &(vo_db_query){0}, check_tuning, c);
    vo_db_close(db);
    return status;
}

static bool names_own_device(const char *name) {
    return !name || !strcmp(name, "cpu") || !strncmp(name, "cuda:", strlen("cuda:")) ||
           (!strcmp(name, "cuda") && vo_cuda_device_count());
}

static visops_status check(const command_line *cli, checker *c, const vo_workload *workload) {
    visops_context_options options = cli->context;
    if (!names_own_device(options.device)) {
        c->pattern = options.device;
        options.device = NULL;
    }
    int previous;
    VO_TRY(vo_device_open(&options, &c->here));
    VO_TRY(vo_device_enter(&c->here, &previous));
    for (int i = 0; i < options.database_count; i++)
        VO_TRY(check_file(c, options.databases[i]));
    VO_TRY(check_lines(c, workload));
    if (c->findings->child || c->pattern || c->holds_here)
        return VISOPS_OK;
    vo_set_error("the database holds nothing for %s", c->here.identity.text);
    if (!c->devices->child || options.device || options.threads || options.isa)
        return VISOPS_NOT_TUNED;
    complain(EXIT_DONE, "warning: %s", visops_last_error());
    return VISOPS_OK;
}

int command_check(const command_line *cli) {
    static checker c;
    vo_workload workload = {0};
    if (!read_workloads(cli, &workload, "nothing was checked")) {
        vo_workload_free(&workload);
        return EXIT_FAILED;
    }
    if (cli->argument_count && !workload.count) {
        vo_workload_free(&workload);
        return complain(EXIT_FAILED, "the workload has no problem line");
    }
    cJSON *document = cJSON_CreateObject();
    c.devices = cJSON_AddArrayToObject(document, "devices");
    c.findings = cJSON_AddArrayToObject(document, "findings");
    const visops_status status = check(cli, &c, &workload);
    const int findings = cJSON_GetArraySize(c.findings);
    if (status == VISOPS_OK && !cli->json)
        print_results(&c);
    finish_json(document, cli->json && status == VISOPS_OK);
    vo_map_clear(&c.served);
    vo_workload_free(&workload);
    if (status != VISOPS_OK)
        return fail_with(status);
    fflush(stdout);
    return findings ? complain(EXIT_FAILED, "the check fails, with %d finding%s", findings,
                               findings > 1 ? "s" : "")
                    : EXIT_DONE;
}
