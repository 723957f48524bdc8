// visops-borrowing: leaves each line of a tuned workload out in turn, then checks and times the
// kernel that it would borrow beside its default and its tuned one. Operators that never borrow
// are measured as if they did.
#include "bench/program.h"
#include "plans/stored.h"
#include "tuner/contest.h"

enum { TUNED, BORROWED, DEFAULT, CONTENDERS };

typedef struct outcome {
    double us[CONTENDERS]; // all 1 where they are the same kernel, which is not timed
    const char *lender;    // NULL if there is none, and the default stands in
} outcome;

static visops_status name_contenders(const visops_context *context, const vo_line *line,
                                     vo_candidate contenders[CONTENDERS], outcome *result) {
    const vo_request request = {&line->problem, &context->device, &line->preference, NULL};
    char key[VO_MAX_KEY];
    vo_pick pick;
    vo_print_key(&line->problem, key);
    vo_pick_tuned(&context->tunings, &request, key, &pick);
    if (!pick.row)
        return vo_fail(VISOPS_NOT_TUNED, "'%s' is not tuned", key);
    contenders[TUNED] = (vo_candidate){pick.kernel.variant, pick.kernel.config};
    VO_TRY(vo_prepare_default(&request, &pick.kernel));
    contenders[BORROWED] = contenders[DEFAULT] =
        (vo_candidate){pick.kernel.variant, pick.kernel.config};
    vo_pick_borrowed(&context->tunings, &request, key, &contenders[DEFAULT], &pick);
    result->lender = pick.row ? pick.tuning->key : NULL;
    if (pick.row)
        contenders[BORROWED] = (vo_candidate){pick.kernel.variant, pick.kernel.config};
    return VISOPS_OK;
}

static visops_status compare(visops_context *context, const vo_line *line, outcome *result) {
    static vo_board board;
    static vo_rates rates;
    vo_candidate contenders[CONTENDERS];
    VO_TRY(name_contenders(context, line, contenders, result));
    board.line = *line;
    board.trial_count = 0;
    // As defaults, all stay in the race to its end.
    for (int i = 0; i < CONTENDERS; i++)
        if (!vo_board_find(&board, &contenders[i]))
            vo_board_add(&board, &context->device, &contenders[i], true);
    if (board.trial_count > 1)
        VO_TRY(vo_contest(&board, context, &rates));
    for (int i = 0; i < CONTENDERS; i++) {
        const vo_trial *trial = vo_board_find(&board, &contenders[i]);
        if (trial->verdict > VO_PASSED)
            return vo_fail(VISOPS_DEVICE_ERROR, "%s is %s: %s", trial->candidate.variant->name,
                           vo_verdict_names[trial->verdict], trial->reason);
        result->us[i] = board.trial_count > 1 ? trial->median_us : 1;
    }
    return VISOPS_OK;
}

static visops_status compare_operator(const program *p, visops_context *context,
                                      const vo_operator *op) {
    ratios borrowed = {0}, usual = {0};
    int count = 0, lent = 0;
    for (const vo_line *line = p->workload.lines; line < p->workload.lines + p->workload.count;
         line++) {
        if (line->problem.op != op)
            continue;
        char problem[VO_MAX_KEY];
        outcome result;
        vo_print_problem(&line->problem, &line->preference, problem);
        const visops_status status = compare(context, line, &result);
        if (status != VISOPS_OK)
            return vo_fail(status, "%s: %s", problem, visops_last_error());
        const double *us = result.us;
        fprintf(stderr, "borrowed %.3f, default %.3f: %s <- %s\n", us[BORROWED] / us[TUNED],
                us[DEFAULT] / us[TUNED], problem, result.lender ? result.lender : "nothing");
        add_ratio(&borrowed, us[BORROWED] / us[TUNED]);
        add_ratio(&usual, us[DEFAULT] / us[TUNED]);
        count++;
        lent += result.lender != NULL;
    }
    if (!count)
        return VISOPS_OK;
    cJSON *object = add_result(p);
    cJSON_AddStringToObject(object, "operator", op->name);
    cJSON_AddNumberToObject(object, "shapes", count);
    cJSON_AddNumberToObject(object, "lent", lent);
    add_ratios(object, "borrowed", &borrowed);
    add_ratios(object, "default", &usual);
    if (p->as_text)
        printf("%-18s %6d %6d %9.3f %6.2f %9.3f %6.2f\n", op->name, count, lent,
               geometric_mean(&borrowed), borrowed.worst, geometric_mean(&usual), usual.worst);
    fflush(stdout);
    return VISOPS_OK;
}

static visops_status measure(program *p) {
    visops_context *context;
    int previous;
    VO_TRY(visops_context_create(&p->options, &context));
    visops_status status = vo_device_enter(&context->device, &previous);
    if (p->as_text)
        printf(
            "%s\ntimes the tuned time, geometric mean and worst:\n%-18s %6s %6s %9s %6s %9s %6s\n",
            context->info.identity, "operator", "shapes", "lent", "borrowed", "worst", "default",
            "worst");
    for (const vo_operator *const *op = vo_operators; *op && status == VISOPS_OK; op++)
        status = compare_operator(p, context, *op);
    visops_context_release(context);
    return status;
}

int main(int count, char **words) {
    return run_program(count, words, true, measure);
}
