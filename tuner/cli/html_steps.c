// The report's chart of a line's time over its steps.
#include "tuner/cli/html.h"

#include "tuner/cli/cli.h"

#include <math.h>

typedef struct step_figures {
    bool is_stored;
    double winner_us, default_us, floor_us;
    char variant[VO_MAX_KEY], config[VO_MAX_KEY];
} step_figures;

// Steps span orders of magnitude, so it is logarithmic.
typedef struct axis {
    double left_us, right_us;
} axis;

static visops_status read_figures(void *user, vo_db_tuning *tuning) {
    step_figures *f = user;
    if (!has_winner(tuning))
        return VISOPS_OK;
    const vo_db_candidate *winner = tuning->candidates;
    *f = (step_figures){.is_stored = true,
                        .winner_us = winner->median_us,
                        .default_us = tuning->problem.default_us,
                        .floor_us = tuning->problem.floor_us};
    snprintf(f->variant, sizeof f->variant, "%s", winner->variant);
    snprintf(f->config, sizeof f->config, "%s", winner->config);
    return VISOPS_OK;
}

static axis axis_for(const step_figures *figures, int count) {
    axis a = {INFINITY, 0};
    for (const step_figures *f = figures; f < figures + count; f++)
        if (f->is_stored)
            a = (axis){
                fmin(a.left_us, f->winner_us / 2),
                fmax(a.right_us, 1.1 * fmax(f->winner_us, fmax(f->default_us, f->floor_us)))};
    return a;
}

static double percent(axis a, double us) {
    return fmax(100 * log(us / a.left_us) / log(a.right_us / a.left_us), 0);
}

static void put_step(FILE *page, const step_figures *f, axis a) {
    if (!f->is_stored) {
        html(page, "<td class=\"dim\" colspan=\"5\">not tuned\n");
        return;
    }
    html(page, "<td>");
    html_kernel(page, f->variant, f->config);
    html(page, "<td class=\"chart\"><b style=\"width:%.1f%%\"></b>", percent(a, f->winner_us));
    if (f->floor_us > a.left_us)
        html(page, "<i class=\"floor\" style=\"left:%.1f%%\"></i>", percent(a, f->floor_us));
    if (f->default_us > a.left_us)
        html(page, "<i style=\"left:%.1f%%\"></i>", percent(a, f->default_us));
    html(page, "<td class=\"n\">%.2f<td class=\"n\">%.2f<td class=\"n\">%.2f\n", f->winner_us,
         f->winner_us / f->floor_us, f->default_us / f->winner_us);
}

visops_status html_steps(FILE *page, vo_db *db, const vo_line *line, const vo_db_tuning *largest) {
    vo_steps steps;
    vo_list_steps(&line->problem, &line->range, &steps);
    if (steps.count == 1)
        return VISOPS_OK;
    step_figures figures[VO_MAX_STEPS] = {0};
    char words[VO_MAX_KEY];
    for (int step = 0; step < steps.count; step++) {
        const vo_line at = vo_line_at(line, steps.sizes[step]);
        vo_print_key(&at.problem, words);
        const vo_db_query query = {
            .identity = largest->device.identity, .key = words, .preference_of = &largest->problem};
        VO_TRY(vo_db_visit(db, &query, read_figures, &figures[step]));
    }

    vo_print_canonical(line, words);
    html(page,
         "<section><h3>%s%s<code>%s</code></h3>\n<p class=\"dim\">%s</p>\n"
         "<div class=\"scroll\"><table><tr><th>Step<th>Winner<th class=\"wide\">Time, logarithmic"
         "<th class=\"n\">µs<th class=\"n\">Floors<th class=\"n\">Gain\n",
         line->label, *line->label ? ": " : "", words, largest->device.identity);
    const axis a = axis_for(figures, steps.count);
    for (int step = 0; step < steps.count; step++) {
        vo_text text = VO_TEXT(words);
        append_step(&text, &line->range, steps.sizes[step]);
        html(page, "<tr class=\"best\"><td><code>%s</code>", words);
        put_step(page, &figures[step], a);
    }
    html(page, "</table></div></section>\n");
    return VISOPS_OK;
}
