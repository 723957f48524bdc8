// visops-ladders: times each labelled line's plan at the sizes of the lines that follow it, beside
// plans for those very sizes: both without a database, and both with one.
#include "bench/entrant.h"
#include "bench/program.h"

#include <math.h>

enum { UNTUNED, TUNED, CONTEXTS };
enum { WIDE, EXACT, PLANS };
enum { SELECTS = 21, CHOICES = 1000 };

typedef struct figures {
    ratios wide[CONTEXTS];               // over exact
    double select_us, library_select_us; // of own kernels, and with cuBLASLt
    double choice_us, first_choice_us;   // the slowest call's
} figures;

static visops_status time_select(visops_context *context, vo_line line, visops_backend backend,
                                 double *us) {
    line.preference.backend = backend;
    double times[SELECTS];
    for (int i = 0; i < SELECTS; i++) {
        visops_plan *plan;
        const double start = vo_seconds();
        VO_TRY(vo_select(context, &line, &plan));
        times[i] = 1e6 * (vo_seconds() - start);
        visops_plan_release(plan);
    }
    *us = median(times, SELECTS);
    return VISOPS_OK;
}

static visops_status time_selects(visops_context *context, const vo_line *wide, figures *f) {
    if (vo_needs_search(wide->problem.op, &context->device))
        VO_TRY(time_select(context, *wide, VISOPS_BACKEND_ANY, &f->library_select_us));
    const bool is_cpu = context->info.kind == VISOPS_DEVICE_CPU;
    return time_select(context, *wide, is_cpu ? VISOPS_BACKEND_CPU : VISOPS_BACKEND_CUDA,
                       &f->select_us);
}

static visops_status time_choices(const visops_plan *plan, const int64_t *sizes, int count,
                                  double *us) {
    vo_rung storage;
    const vo_rung *rung;
    int step;
    const double start = vo_seconds();
    for (int i = 0; i < count; i++)
        VO_TRY(vo_climb(plan, sizes, &storage, &rung, &step));
    *us = 1e6 * (vo_seconds() - start) / count;
    return VISOPS_OK;
}

static visops_status read_sizes(const vo_line *wide, const vo_line *call, int64_t *sizes) {
    for (int i = 0; i < wide->range.count && call->problem.op == wide->problem.op; i++) {
        const vo_live_size *size = &wide->range.sizes[i];
        sizes[i] = vo_clamp(vo_size_in(&call->problem, size), size->least, size->most);
    }
    const vo_line step = vo_line_at(wide, sizes);
    return vo_line_hash(&step) == vo_line_hash(call)
               ? VISOPS_OK
               : vo_invalid("a line that follows it is no call of its plan");
}

// Each timing has a new plan, which has not met the sizes yet.
static visops_status time_choice(visops_context *context, const vo_line *wide, const vo_line *call,
                                 figures *f) {
    int64_t sizes[VO_MAX_LIVE] = {0};
    VO_TRY(read_sizes(wide, call, sizes));
    double first[SELECTS], later[SELECTS];
    for (int i = 0; i < SELECTS; i++) {
        visops_plan *plan;
        VO_TRY(vo_select(context, wide, &plan));
        visops_status status = time_choices(plan, sizes, 1, &first[i]);
        if (status == VISOPS_OK)
            status = time_choices(plan, sizes, CHOICES, &later[i]);
        visops_plan_release(plan);
        VO_TRY(status);
    }
    f->first_choice_us = fmax(f->first_choice_us, median(first, SELECTS));
    f->choice_us = fmax(f->choice_us, median(later, SELECTS));
    return VISOPS_OK;
}

static visops_status race(visops_context *context, const vo_line *const lines[PLANS],
                          entrant *entrants) {
    for (int i = 0; i < PLANS; i++) {
        entrant *e = &entrants[i];
        VO_TRY(vo_select(context, lines[i], &e->plan));
        if (context->tunings.count && e->plan->choice.source != VISOPS_SOURCE_TUNED)
            return vo_fail(VISOPS_NOT_TUNED, "'%s' is not tuned", e->plan->problem_text);
        VO_TRY(vo_fixture_create(&context->device, &lines[EXACT]->problem, 1, &e->fixture));
        VO_TRY(warm_up(e));
    }
    return run_laps(entrants, PLANS);
}

static visops_status compare(visops_context *const *contexts, const vo_line *wide,
                             const vo_line *call, figures *f) {
    VO_TRY(time_choice(contexts[UNTUNED], wide, call, f));
    char text[VO_MAX_KEY];
    vo_print_canonical(call, text);
    for (int tuned = 0; tuned < CONTEXTS; tuned++) {
        entrant entrants[PLANS] = {0};
        const visops_status status =
            race(contexts[tuned], (const vo_line *[]){wide, call}, entrants);
        for (int i = 0; i < PLANS; i++)
            withdraw(&entrants[i]);
        VO_TRY(status);
        add_ratio(&f->wide[tuned], entrants[WIDE].us / entrants[EXACT].us);
        fprintf(stderr, "%-7s %10.1f us over %10.1f us: %s\n", tuned ? "tuned" : "untuned",
                entrants[WIDE].us, entrants[EXACT].us, text);
    }
    return VISOPS_OK;
}

static void report(const program *p, const vo_line *wide, const figures *f) {
    cJSON *object = add_result(p);
    cJSON_AddStringToObject(object, "label", wide->label);
    cJSON_AddNumberToObject(object, "calls", f->wide[UNTUNED].count);
    add_ratios(object, "untuned", &f->wide[UNTUNED]);
    add_ratios(object, "tuned", &f->wide[TUNED]);
    cJSON_AddNumberToObject(object, "select_us", f->select_us);
    if (f->library_select_us > 0)
        cJSON_AddNumberToObject(object, "library_select_us", f->library_select_us);
    cJSON_AddNumberToObject(object, "choice_us", f->choice_us);
    cJSON_AddNumberToObject(object, "first_choice_us", f->first_choice_us);
    if (p->as_text)
        vo_print_line(stdout, "%-20s %8.2f %6.2f %8.2f %6.2f %9.1f %9.3f %9.2f", wide->label,
                      geometric_mean(&f->wide[UNTUNED]), f->wide[UNTUNED].worst,
                      geometric_mean(&f->wide[TUNED]), f->wide[TUNED].worst, f->select_us,
                      f->choice_us, f->first_choice_us);
}

static visops_status measure_lines(const program *p, visops_context *const *contexts) {
    int previous;
    VO_TRY(vo_device_enter(&contexts[UNTUNED]->device, &previous));
    if (p->as_text)
        printf("%s\n%-20s %8s %6s %8s %6s %9s %9s %9s\n", contexts[UNTUNED]->info.identity,
               "wide / exact", "untuned", "worst", "tuned", "worst", "select us", "choice us",
               "first us");
    const vo_line *end = p->workload.lines + p->workload.count;
    for (const vo_line *wide = p->workload.lines, *call; wide < end; wide = call) {
        figures f = {0};
        visops_status status = time_selects(contexts[UNTUNED], wide, &f);
        for (call = wide + 1; call < end && !*call->label && status == VISOPS_OK; call++)
            status = compare(contexts, wide, call, &f);
        if (status != VISOPS_OK)
            return vo_fail(status, "%s: %s", wide->label, visops_last_error());
        report(p, wide, &f);
    }
    return VISOPS_OK;
}

static visops_status measure(program *p) {
    visops_context *contexts[CONTEXTS] = {NULL};
    visops_status status = visops_context_create(&p->options, &contexts[TUNED]);
    p->options.database_count = 0;
    if (status == VISOPS_OK)
        status = visops_context_create(&p->options, &contexts[UNTUNED]);
    if (status == VISOPS_OK)
        status = measure_lines(p, contexts);
    for (int i = 0; i < CONTEXTS; i++)
        visops_context_release(contexts[i]);
    return status;
}

int main(int count, char **words) {
    return run_program(count, words, true, measure);
}
