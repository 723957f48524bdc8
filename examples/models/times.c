// What --time prints.
#include "runner.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { SHOWN_PROBLEMS = 32 };

// The steps that have one problem, such as a projection of every layer.
typedef struct group {
    const visops_step_info *info;
    int32_t *steps, count;
    double time_us;
} group;

typedef struct stopwatch {
    visops_program *program;
    const visops_program_args *args;
    double whole_us; // roughly
} stopwatch;

// The median of as many samples as fit in about a second, up to `most`.
static double time_of(const stopwatch *w, const int32_t *steps, int32_t count, double most) {
    const int32_t samples = (int32_t)fmin(most, 1e6 / w->whole_us) | 1;
    double time_us;
    check(visops_program_time(w->program, w->args, steps, count, samples, &time_us));
    return time_us;
}

// Each starts from rest: a GPU slows down after some 50 ms at full power, and a later stage would
// pay.
static void print_stage(const stopwatch *w, const char *name, const int32_t *steps, int32_t count) {
    nanosleep(&(struct timespec){.tv_nsec = (long)fmin(4e4 * w->whole_us, 4e8)}, NULL);
    printf("%-10s %6" PRId32 " %12.1f\n", name, count, time_of(w, steps, count, 15));
}

static int costlier_first(const void *a, const void *b) {
    const double x = ((const group *)a)->time_us, y = ((const group *)b)->time_us;
    return (x < y) - (x > y);
}

static void print_problems(const stopwatch *w) {
    const int32_t step_count = visops_program_step_count(w->program);
    group *groups = take(step_count, sizeof *groups), *end = groups;
    for (int32_t i = 0; i < step_count; i++) {
        const visops_step_info *info = visops_program_step(w->program, i);
        group *g = groups;
        while (g < end && strcmp(g->info->problem, info->problem) != 0)
            g++;
        if (g == end)
            *end++ = (group){.info = info, .steps = take(step_count, sizeof(int32_t))};
        g->steps[g->count++] = i;
    }
    for (group *g = groups; g < end; g++)
        g->time_us = time_of(w, g->steps, g->count, 5);
    qsort(groups, (size_t)(end - groups), sizeof *groups, costlier_first);
    printf("\n%6s %12s %10s  %-8s  %-10s  %s\n", "steps", "us", "us each", "source", "variant",
           "problem");
    for (const group *g = groups; g < end && g < groups + SHOWN_PROBLEMS; g++)
        printf("%6" PRId32 " %12.1f %10.1f  %-8s  %-10s  %s\n", g->count, g->time_us,
               g->time_us / g->count, visops_plan_choice(g->info->plan)->source_name,
               visops_plan_sku(g->info->plan)->variant, g->info->problem);
}

void print_times(const tower *t, const run *r) {
    const int32_t count = visops_program_step_count(t->program);
    int32_t *steps = take(count, sizeof *steps);
    for (int32_t i = 0; i < count; i++)
        steps[i] = i;
    stopwatch w = {t->program, &r->args, INFINITY};
    w.whole_us = time_of(&w, steps, count, 1);

    printf("\n%-10s %6s %12s\n", "stage", "steps", "us");
    for (const struct stage *s = t->stages, *end = s + t->stage_count; s < end; s++)
        print_stage(&w, s->name, steps + s->first_step,
                    (s + 1 < end ? s[1].first_step : count) - s->first_step);
    print_stage(&w, "whole", steps, count);
    print_problems(&w);
    const visops_program_memory *memory = visops_program_memory_use(t->program);
    printf("\nbytes on %s: weights %" PRIu64 ", arena %" PRIu64 ", live values %" PRIu64 "\n",
           visops_context_device(r->context)->model, memory->weights, memory->arena, memory->live);
}
