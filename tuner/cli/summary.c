#include "tuner/cli/summary.h"

#include <math.h>

void weigh_step(weighed *line, double calls, const vo_db_tuning *tuning) {
    const double winner_us = tuning->candidates[0].median_us, usual_us = tuning->problem.default_us;
    line->calls += calls;
    line->before_us += calls * (isfinite(usual_us) ? usual_us : winner_us);
    line->after_us += calls * winner_us;
}

void add_to_summary(summary *s, const char *name, weighed line) {
    if (!(line.after_us > 0))
        return;
    s->all.calls += line.calls;
    s->all.before_us += line.before_us;
    s->all.after_us += line.after_us;
    int at = s->count;
    for (; at > 0 && s->heaviest[at - 1].time.after_us < line.after_us; at--)
        s->heaviest[at] = s->heaviest[at - 1];
    s->heaviest[at].time = line;
    snprintf(s->heaviest[at].name, sizeof s->heaviest[at].name, "%s", name);
    s->count += s->count < SUMMARY_LINES;
}

void print_summary(const summary *s) {
    if (!s->count)
        return;
    if (s->is_recorded)
        printf("\nThe %.0f recorded calls take", s->all.calls);
    else
        printf("\nOne call of each step takes");
    printf(" %.3f ms untuned and %.3f ms tuned, a gain of %.2f.\n", s->all.before_us / 1e3,
           s->all.after_us / 1e3, s->all.before_us / s->all.after_us);
    printf("%12s %6s %7s  %s\n", "time (ms)", "gain", "share", "the lines that take the longest");
    for (const struct heavy_line *line = s->heaviest; line < s->heaviest + s->count; line++)
        vo_print_line(stdout, "%12.3f %6.2f %6.0f%%  %s", line->time.after_us / 1e3,
                      line->time.before_us / line->time.after_us,
                      100 * line->time.after_us / s->all.after_us, line->name);
}
