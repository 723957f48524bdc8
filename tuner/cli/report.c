// visops-tune report
#include "tuner/cli/cli.h"

#include "core/files.h"
#include "tuner/cli/html.h"
#include "tuner/ship.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define FULL_FLOORS 4.0 // at the right edge of the overview's bars

typedef struct reporter {
    FILE *page;
    vo_db *db;
    vo_workload workload;
    const vo_line *line; // of it, whose steps are being drawn
    const char *pattern;
    const regex_t *only;
    char *device; // of the overview's open table
    int number;
} reporter;

static bool is_wanted(const reporter *r, const vo_db_tuning *tuning, char line[2 * VO_MAX_KEY]) {
    vo_text text = vo_text_over(line, (size_t)2 * VO_MAX_KEY);
    append_stored_problem(&text, &tuning->problem);
    return vo_device_matches(&tuning->device, r->pattern) &&
           line_matches(r->only, tuning->problem.label, line);
}

static visops_status start_device(reporter *r, const char *identity) {
    if (r->device)
        html(r->page, "</table></div>\n");
    html(
        r->page,
        "<h2>%s</h2>\n<div class=\"scroll\"><table><tr><th>Problem<th class=\"wide\">Time in floors"
        "<th class=\"n\">µs<th class=\"n\">Floors<th class=\"n\">Gain<th "
        "class=\"n\">Faults\n",
        identity);
    free(r->device);
    r->device = strdup(identity);
    return r->device ? VISOPS_OK : vo_out_of_memory();
}

static double share_of_bar(double floors) {
    return 100 * fmin(fmax(floors / FULL_FLOORS, 0), 1);
}

static visops_status put_overview_row(void *user, vo_db_tuning *tuning) {
    reporter *r = user;
    const vo_db_problem *problem = &tuning->problem;
    char line[2 * VO_MAX_KEY];
    if (!is_wanted(r, tuning, line))
        return VISOPS_OK;
    if (!r->device || strcmp(r->device, tuning->device.identity) != 0)
        VO_TRY(start_device(r, tuning->device.identity));
    const int faults = count_disqualified(tuning);
    const double us = has_winner(tuning) ? tuning->candidates[0].median_us : NAN;
    const double floors = us / problem->floor_us, usual = problem->default_us / problem->floor_us;

    html(r->page, "<tr class=\"best\"><td><a href=\"#p%d\" title=\"%s\">%s</a>", ++r->number, line,
         *problem->label ? problem->label : line);
    html(r->page,
         "<td class=\"chart\"><b class=\"%s\" style=\"width:%.1f%%\"></b>"
         "<i class=\"floor\" style=\"left:%.1f%%\"></i>",
         floors > FULL_FLOORS ? "cut" : "", share_of_bar(floors), share_of_bar(1));
    if (usual <= FULL_FLOORS)
        html(r->page, "<i style=\"left:%.1f%%\"></i>", share_of_bar(usual));
    html(r->page,
         "<td class=\"n\">%.2f<td class=\"n\">%.2f<td class=\"n\">%.2f<td class=\"n %s\">%d\n", us,
         floors, problem->default_us / us, faults ? "bad" : "dim", faults);
    return VISOPS_OK;
}

static visops_status put_section(void *user, vo_db_tuning *tuning) {
    reporter *r = user;
    char line[2 * VO_MAX_KEY];
    if (is_wanted(r, tuning, line))
        html_problem(r->page, tuning, ++r->number);
    return VISOPS_OK;
}

static visops_status put_steps(void *user, vo_db_tuning *largest) {
    const reporter *r = user;
    const visops_preference *preference = &r->line->preference;
    const bool is_its_own = !strcmp(largest->problem.math, vo_math_names[preference->math]) &&
                            largest->problem.deterministic == (bool)preference->deterministic;
    return is_its_own && vo_device_matches(&largest->device, r->pattern)
               ? html_steps(r->page, r->db, r->line, largest)
               : VISOPS_OK;
}

static visops_status put_lines(reporter *r) {
    for (size_t i = 0; i < r->workload.count; i++) {
        r->line = &r->workload.lines[i];
        char text[VO_MAX_KEY], key[VO_MAX_KEY];
        vo_print_canonical(r->line, text);
        vo_print_key(&r->line->problem, key);
        if (line_matches(r->only, r->line->label, text))
            VO_TRY(vo_db_visit(r->db, &(vo_db_query){.key = key}, put_steps, r));
    }
    return VISOPS_OK;
}

static visops_status write_page(reporter *r, const char *name) {
    html_head(r->page, name);
    html(
        r->page,
        "<h1>Tuning report: %s</h1>\n<p>"
        "<span class=\"key\" style=\"border-color:var(--best)\">winner</span> "
        "<span class=\"key\" style=\"border-color:var(--usual)\">default</span> "
        "<span class=\"key\" style=\"border-color:var(--floor)\">floor</span></p>\n"
        "<p class=\"dim\">Shorter bars are faster. The floor is the time to move a problem's bytes "
        "or do its arithmetic. Gain is the default's time over a candidate's; a default that loses "
        "only within the noise stays the winner. "
        "Error is the largest that was measured, and the bound is the kernel's guarantee for it. "
        "KiB is the workspace. Faults are disqualified candidates.</p>\n",
        name);
    VO_TRY(vo_db_visit(r->db, &(vo_db_query){0}, put_overview_row, r));
    if (!r->number)
        return vo_fail(VISOPS_NOT_TUNED, "%s holds no problem%s", name,
                       r->pattern || r->only ? " that matches" : "");
    html(r->page, "</table></div>\n");
    VO_TRY(put_lines(r));
    r->number = 0;
    VO_TRY(vo_db_visit(r->db, &(vo_db_query){0}, put_section, r));
    html(r->page, "</body>\n</html>\n");
    return VISOPS_OK;
}

static visops_status vet_output(const char *path) {
    static const char database_start[] = "SQLite format 3";
    struct stat there;
    if (!strcmp(path, "-") || stat(path, &there))
        return VISOPS_OK;
    if (!S_ISREG(there.st_mode))
        return vo_invalid("%s: not a regular file", VO_SHORT_PATH(path));
    char start[sizeof database_start];
    FILE *file = fopen(path, "re");
    const bool is_database = file && fread(start, sizeof start, 1, file) == 1 &&
                             !memcmp(start, database_start, sizeof start);
    if (file)
        fclose(file);
    return is_database
               ? vo_invalid("%s is a database, which a page must not replace", VO_SHORT_PATH(path))
               : VISOPS_OK;
}

static visops_status report(const command_line *cli, reporter *r, char **page, size_t *size) {
    VO_TRY(vet_output(cli->output));
    VO_TRY(find_device_pattern(cli, &r->pattern));
    VO_TRY(vo_db_open_snapshot(cli->context.databases[0], &r->db));
    const char *name = basename(cli->context.databases[0]);
    r->page = open_memstream(page, size);
    visops_status status = r->page ? write_page(r, name) : vo_out_of_memory();
    if (r->page && (ferror(r->page) | fclose(r->page) || !*page))
        status = vo_out_of_memory();
    vo_db_close(r->db);
    VO_TRY(status);
    if (!strcmp(cli->output, "-"))
        fwrite(*page, 1, *size, stdout);
    else if (!vo_publish_file(cli->output, *page, *size, true))
        return vo_fail(VISOPS_DEVICE_ERROR, "%s: %s", VO_SHORT_PATH(cli->output), strerror(errno));
    return VISOPS_OK;
}

int command_report(const command_line *cli) {
    if (!cli->output)
        return complain(EXIT_USAGE,
                        "usage: visops-tune report --db FILE -o OUT.html [WORKLOAD...]");
    reporter r = {.only = cli->only};
    if (!read_workloads(cli, &r.workload, "no report was written")) {
        vo_workload_free(&r.workload);
        return EXIT_FAILED;
    }
    char *page = NULL;
    size_t size = 0;
    const visops_status status = report(cli, &r, &page, &size);
    free(page);
    free(r.device);
    vo_workload_free(&r.workload);
    return status == VISOPS_OK ? EXIT_DONE : fail_with(status);
}
