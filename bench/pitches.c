// visops-pitches: times each line's default plan on dense tensors, and its plan with pitched=1 on
// halves of wider buffers and on rows with a gap of 16 bytes.
#include "bench/entrant.h"
#include "bench/program.h"
#include "core/dtype.h"

enum { DENSE, HALVES, SHORT_GAPS, ARRANGEMENTS };
enum { SHORT_GAP_BYTES = 16 };

static const char *const time_keys[ARRANGEMENTS] = {"dense_us", "halves_us", "short_gaps_us"};

static void ask_for_short_gaps(vo_fixture *fixture) {
    for (int i = 0; i < fixture->operand_count; i++) {
        const visops_tensor *tensor = &fixture->host[i];
        const int64_t length = vo_rows_of(tensor, vo_operand_view(&fixture->problem, i)).length;
        const int64_t step = vo_pitch_step(&fixture->problem, i, tensor->dtype, length);
        fixture->gaps[i] = (int)(SHORT_GAP_BYTES / (step * vo_dtypes[tensor->dtype].size));
    }
}

static visops_status enter(visops_context *context, vo_line line, int arrangement, entrant *e) {
    const vo_field *pitched = vo_field_find(line.problem.op->fields, "pitched");
    if (!pitched)
        return vo_invalid("%s takes no pitches", line.problem.op->name);
    vo_field_set_integer(pitched, &line.problem.desc, arrangement != DENSE);
    VO_TRY(vo_problem_settle(&line.problem));
    VO_TRY(vo_select(context, &line, &e->plan));
    VO_TRY(vo_fixture_create(&context->device, &line.problem, 1, &e->fixture));
    if (arrangement == SHORT_GAPS)
        ask_for_short_gaps(&e->fixture);
    return warm_up(e);
}

static visops_status race(const program *p, visops_context *context, const vo_line *line,
                          entrant *entrants) {
    for (int i = 0; i < ARRANGEMENTS; i++)
        VO_TRY(enter(context, *line, i, &entrants[i]));
    VO_TRY(run_laps(entrants, ARRANGEMENTS));
    cJSON *object = add_result(p);
    cJSON_AddStringToObject(object, "label", line->label);
    double us[ARRANGEMENTS];
    for (int i = 0; i < ARRANGEMENTS; i++)
        cJSON_AddNumberToObject(object, time_keys[i], us[i] = entrants[i].us);
    if (p->as_text)
        vo_print_line(stdout, "%-20s %10.1f %8.2f %10.2f", line->label, us[DENSE],
                      us[HALVES] / us[DENSE], us[SHORT_GAPS] / us[DENSE]);
    return VISOPS_OK;
}

static visops_status measure(program *p) {
    visops_context *context;
    int previous;
    VO_TRY(visops_context_create(&p->options, &context));
    visops_status status = vo_device_enter(&context->device, &previous);
    if (p->as_text)
        printf("%s\n%-20s %10s %8s %10s\n", context->info.identity, "", "dense us", "halves",
               "short gaps");
    for (const vo_line *line = p->workload.lines;
         line < p->workload.lines + p->workload.count && status == VISOPS_OK; line++) {
        entrant entrants[ARRANGEMENTS] = {0};
        status = race(p, context, line, entrants);
        for (int i = 0; i < ARRANGEMENTS; i++)
            withdraw(&entrants[i]);
    }
    visops_context_release(context);
    return status;
}

int main(int count, char **words) {
    return run_program(count, words, false, measure);
}
