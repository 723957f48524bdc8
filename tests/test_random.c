// Seeded random calls of every operator, in one configuration of each variant that takes them.
// VISOPS_TESTS_PROBLEMS=FIRST-LAST gives their numbers, and each depends on its number alone.
#include "tests/generators.h"
#include "tests/specimens.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { MOST_FAILURES = 10 }; // of one operator

#ifdef __SANITIZE_ADDRESS__
static int64_t first = 1, last = 100;
#else
static int64_t first = 1, last = 400;
#endif

// The plan may allow more than the call brings.
static const char *draw_maxima(const vo_operator *op, const char *line, vo_random *random) {
    for (const vo_field *field = op->fields; field->name; field++) {
        if (!(field->flags & VO_LIVE) || draw(random, 0, 2))
            continue;
        const int times = draw_size(random, 20);
        const char *wider = with_count(line, field, times, draw(random, 1, 9));
        vo_line parsed;
        if (vo_line_parse(wider, &vo_default_preference, &parsed) == VISOPS_OK)
            line = wider;
    }
    return line;
}

static void draw_operands(const vo_problem *problem, vo_random *random, kernel_case *c) {
    for (int i = 0; i < vo_operand_count(problem->op); i++) {
        const vo_operand *operand = &problem->op->operands[i];
        if (vo_operand_role(problem, i) == VISOPS_UNUSED)
            continue;
        c->absent |= (unsigned)(operand->optional && !draw(random, 0, 2)) << i;
        c->shared |= (unsigned)((operand->broadcasts || operand->repeats) && draw(random, 0, 1))
                     << i;
        c->shifts[i] = problem->desc.common.align == 1 ? draw(random, -1, 14) : 0;
        c->gaps[i] = draw(random, 0, 3) ? draw_size(random, 40) : VO_NO_GAP;
    }
}

static bool problem_passes(const vo_operator *op, int64_t number) {
    vo_random random = {vo_mix((uint64_t)number)};
    char line[VO_MAX_KEY], live_line[VO_MAX_KEY];
    snprintf(live_line, sizeof live_line, "%s", random_line(op, &random));
    snprintf(line, sizeof line, "%s", draw_maxima(op, live_line, &random));
    kernel_case c = {.line = line, .live_line = strcmp(line, live_line) != 0 ? live_line : NULL};
    const vo_problem problem = parse(live_line).problem;
    draw_operands(&problem, &random, &c);
    visops_plan **plans = plan_all(line);
    const bool passes = passes_in_turn(plans, &c, vo_random_bits(&random));
    release_all(plans);
    if (!passes)
        print_error("That is VISOPS_TESTS_PROBLEMS=%" PRId64 "\n", number);
    return passes;
}

// The operators take the numbers in turns.
static bool has_number(const vo_operator *op, int64_t number) {
    int64_t operators = 1;
    while (vo_operators[operators])
        operators++;
    return vo_operators[number % operators] == op;
}

static void problems_meet_their_guarantees(void **state) {
    const vo_operator *op = *state;
    int problems = 0, failures = 0;
    forget_runs();
    for (int64_t number = first; number <= last && failures < MOST_FAILURES; number++) {
        if (!has_number(op, number))
            continue;
        problems++;
        failures += !problem_passes(op, number);
    }
    if (!problems)
        skip();
    print_runs(op, problems);
    assert_int_equal(failures, 0);
}

// One number stands for both ends.
static bool parse_range(const char *range) {
    char *rest;
    first = last = strtoll(range, &rest, 10);
    if (*rest == '-')
        last = strtoll(rest + 1, &rest, 10);
    return !*rest && 0 < first && first <= last && last < INT32_MAX;
}

int test_random(void) {
    const char *range = getenv("VISOPS_TESTS_PROBLEMS");
    if (range && !parse_range(range)) {
        fputs("VISOPS_TESTS_PROBLEMS must be a number from 1, or FIRST-LAST\n", stderr);
        return EXIT_FAILURE;
    }
    const struct CMUnitTest tests[] = {cmocka_unit_test(problems_meet_their_guarantees)};
    return run_for_each_operator(tests, VO_COUNT(tests));
}
