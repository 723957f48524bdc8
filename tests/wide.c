#include "tests/wide.h"

#include <math.h>

vo_line widen(const char *text, bool with_extents, int most_factor, vo_random *random) {
    vo_line line = parse(text);
    vo_problem least = line.problem, most = line.problem;
    for (const vo_field *field = most.op->fields; field->name; field++) {
        for (int entry = 0; entry < vo_field_entry_count(field, &most.desc); entry++) {
            vo_live_size size = {.field = field, .entry = entry};
            const vo_field *canvas = vo_field_find(most.op->fields, "canvas");
            if (canvas && canvas->follows && !strcmp(canvas->follows, field->name) &&
                vo_field_is_implied(most.op->fields, most.op->defaults, &line.problem.desc, canvas))
                size.follower = canvas;
            const int64_t value = vo_size_in(&most, &size);
            vo_problem low = least, high = most;
            vo_range range;
            vo_set_size(&high, &size, value * (1 + draw_size(random, most_factor)));
            if (vo_is_count(&size))
                vo_set_size(&low, &size, 0);
            if ((with_extents || vo_is_count(&size)) &&
                vo_range_settle(&low, &high, &range) == VISOPS_OK) {
                least = low;
                most = high;
            }
        }
    }
    assert_ok(vo_range_settle(&least, &most, &line.range));
    line.problem = most;
    return line;
}

vo_line draw_call(const vo_line *wide, vo_random *random) {
    int64_t sizes[VO_MAX_LIVE];
    for (int attempt = 0;; attempt++) {
        for (int i = 0; i < wide->range.count; i++) {
            const vo_live_size *size = &wide->range.sizes[i];
            const double low = (double)vo_max(size->least, 1), high = (double)size->most + 1;
            const double share = attempt < 100 ? vo_random_uniform(random) : 0;
            sizes[i] = vo_clamp((int64_t)(low * pow(high / low, share)), size->least, size->most);
        }
        vo_line call = vo_line_at(wide, sizes);
        if (vo_problem_settle(&call.problem) == VISOPS_OK)
            return call;
    }
}

visops_plan *select_line(const vo_line *line, const char *pin) {
    char text[VO_MAX_KEY];
    visops_preference preference = VISOPS_PREFERENCE_INIT;
    visops_plan *plan;
    preference.pin = pin;
    vo_print_canonical(line, text);
    if (visops_select(test_context, text, &preference, &plan) != VISOPS_OK)
        fail_msg("%s: %s", text, visops_last_error());
    assert_string_equal(visops_plan_choice(plan)->problem, text);
    return plan;
}
