// A problem's section of the report.
#include "tuner/cli/html.h"

#include "tuner/board.h"
#include "tuner/cli/cli.h"

#include <math.h>
#include <string.h>

enum { LEADERS = 8 };

typedef struct chart {
    FILE *page;
    const vo_db_tuning *tuning;
    double full_us; // the time at the right edge
} chart;

static double percent(const chart *c, double us) {
    return fmin(fmax(100 * us / c->full_us, 0), 100);
}

static void put_mark(const chart *c, const char *kind, double us) {
    if (us > 0 && us <= c->full_us)
        html(c->page, "<i class=\"%s\" style=\"left:%.1f%%\"></i>", kind, percent(c, us));
}

static void put_bar(const chart *c, const vo_db_candidate *row) {
    const vo_db_problem *problem = &c->tuning->problem;
    const bool is_default = vo_db_is_default(c->tuning, row);
    html(c->page, "<tr class=\"%s%s\"><td>", row->rank == 1 ? "best" : "",
         is_default ? " usual" : "");
    html_kernel(c->page, row->variant, row->config);
    html(c->page, "<small>%s%s</small>", row->rank == 1 ? " winner" : "",
         is_default ? " default" : "");
    html(c->page, "<td class=\"chart\"><b class=\"%s\" style=\"width:%.1f%%\"></b>",
         row->median_us > c->full_us ? "cut" : "", percent(c, row->median_us));
    put_mark(c, "floor", problem->floor_us);
    put_mark(c, "usual", problem->default_us);
    html(c->page,
         "<td class=\"n\">%.2f<td class=\"n\">%.1f%%<td class=\"n\">%.2f<td class=\"n\">%.2g"
         "<td class=\"n\">%.2g<td class=\"n\">%.0f\n",
         row->median_us, 100 * row->spread, problem->default_us / row->median_us, row->error,
         row->error_bound, ceil((double)row->workspace / 1024));
}

// The first few, the default, and each variant's best.
static bool stands_out(const vo_db_tuning *tuning, int index) {
    const vo_db_candidate *row = &tuning->candidates[index];
    int first = 0;
    while (strcmp(tuning->candidates[first].variant, row->variant) != 0)
        first++;
    return index < LEADERS || first == index || vo_db_is_default(tuning, row);
}

static void put_bars(const chart *c, bool prominent) {
    int count = 0;
    for (int i = 0; i < c->tuning->count; i++)
        count += vo_db_passed(&c->tuning->candidates[i]) && stands_out(c->tuning, i) == prominent;
    if (!count)
        return;
    if (!prominent)
        html(c->page, "<details><summary>%d slower candidates</summary>\n", count);
    html(c->page,
         "<div class=\"scroll\"><table><tr><th>Candidate<th class=\"wide\">Time"
         "<th class=\"n\">µs<th class=\"n\">Spread<th class=\"n\">Gain<th class=\"n\">Error"
         "<th class=\"n\">Bound<th class=\"n\">KiB\n");
    for (int i = 0; i < c->tuning->count; i++)
        if (vo_db_passed(&c->tuning->candidates[i]) && stands_out(c->tuning, i) == prominent)
            put_bar(c, &c->tuning->candidates[i]);
    fputs(prominent ? "</table></div>\n" : "</table></div></details>\n", c->page);
}

static bool declined(const vo_db_candidate *row) {
    return !strcmp(row->verdict, vo_verdict_names[VO_DECLINED]);
}

static int count_untimed(const vo_db_tuning *tuning, bool faults) {
    int count = 0;
    for (int i = 0; i < tuning->count; i++)
        count +=
            !vo_db_passed(&tuning->candidates[i]) && declined(&tuning->candidates[i]) != faults;
    return count;
}

int count_disqualified(const vo_db_tuning *tuning) {
    return count_untimed(tuning, true);
}

// Declining is no fault, and is folded away.
static void put_untimed(FILE *page, const vo_db_tuning *tuning, bool faults) {
    const vo_db_candidate *first = tuning->candidates, *end = first + tuning->count;
    const int count = count_untimed(tuning, faults);
    if (!count)
        return;
    if (faults)
        html(page, "<details open><summary class=\"bad\">%d disqualified</summary><ul>\n", count);
    else
        html(page, "<details><summary>%d declined</summary><ul>\n", count);
    for (const vo_db_candidate *row = first; row < end; row++) {
        if (vo_db_passed(row) || declined(row) == faults)
            continue;
        html(page, "<li>");
        html_kernel(page, row->variant, row->config);
        html(page, "%s – %s: %s\n", vo_db_is_default(tuning, row) ? " (default)" : "", row->verdict,
             row->reason);
    }
    html(page, "</ul></details>\n");
}

void html_problem(FILE *page, const vo_db_tuning *tuning, int number) {
    const vo_db_problem *problem = &tuning->problem;
    char line[2 * VO_MAX_KEY], run[VO_MAX_MESSAGE];
    vo_text text = VO_TEXT(line);
    append_stored_problem(&text, problem);
    text = VO_TEXT(run);
    append_run(&text, &tuning->run);
    html(page, "<section id=\"p%d\"><h3>%s%s<code>%s</code></h3>\n", number, problem->label,
         *problem->label ? ": " : "", line);
    html(page, "<p class=\"dim\">Floor %.2f µs. Default ", problem->floor_us);
    html_kernel(page, problem->default_variant, problem->default_config);
    html(page, ", %.2f µs.<br>%s; tuned %s.</p>\n", problem->default_us, tuning->device.identity,
         run);
    if (!vo_db_is_intact(tuning))
        html(page, "<p class=\"bad\">These values are not those that the tuner stored.</p>\n");

    const double best_us = has_winner(tuning) ? tuning->candidates[0].median_us : 0;
    const chart c = {page, tuning,
                     fmax(2 * best_us, 1.25 * fmax(problem->default_us, problem->floor_us))};
    put_bars(&c, true);
    put_untimed(page, tuning, true);
    put_bars(&c, false);
    put_untimed(page, tuning, false);
    html(page, "</section>\n");
}
