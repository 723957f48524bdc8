// Every operator across the range of each dtype: a guarantee has no conditions on values. The cases
// are seeded, and come from the specimens.
#include "tests/specimens.h"

#include "core/dtype.h"
#include "plans/candidates.h"

#include <math.h>

enum { MOST_INPUTS = 1 << 16, MOST_OUTPUTS = 1 << 14, MIXTURES = 12, MOST_FAILURES = 8 };

typedef enum regime {
    AS_DRAWN,
    ZERO,
    CONSTANT,
    LARGE_MEAN,
    SMALL,
    SQUARES_UNDERFLOW,
    NEAR_UNDERFLOW,
    SUBNORMAL,
    SQUARES_OVERFLOW,
    NEAR_OVERFLOW,
    UP_TO_LARGEST,
    ALL_LARGEST,
    OUTLIER,
    WIDE,
    INFINITE, // the last, as it mixes with no other
    REGIME_COUNT
} regime;

static const char *const regime_names[REGIME_COUNT] = {"as drawn",
                                                       "zero",
                                                       "constant",
                                                       "with a large mean",
                                                       "small",
                                                       "too small to square",
                                                       "near underflow",
                                                       "subnormal",
                                                       "too large to square",
                                                       "near overflow",
                                                       "up to the largest",
                                                       "all the largest",
                                                       "with an outlier",
                                                       "of all magnitudes",
                                                       "with infinities"};

typedef struct setting {
    regime of[VO_MAX_OPERANDS];
} setting;

// `x` is element `index` of `count`, as it was drawn.
static double value_in(regime r, const vo_dtype_info *type, double x, int64_t index, int64_t count,
                       vo_random *random) {
    const double root = sqrt(type->largest);
    switch (r) {
    case ZERO:
        return 0;
    case CONSTANT:
        return 123.456;
    case LARGE_MEAN:
        return x + (type->size == 2 ? 100 : 1e4);
    case SMALL:
        return x / sqrt(root);
    case SQUARES_UNDERFLOW:
        return x / root / 1e3;
    case NEAR_UNDERFLOW:
        return x * 8 * type->smallest_normal;
    case SUBNORMAL:
        return x / 16 * type->smallest_normal;
    case SQUARES_OVERFLOW:
        return x * 8 * root;
    case NEAR_OVERFLOW:
        return x / 1024 * type->largest;
    case UP_TO_LARGEST:
        return (2 * vo_random_uniform(random) - 1) * type->largest;
    case ALL_LARGEST:
        return -type->largest;
    case OUTLIER:
        return index == count / 3 ? 8 * root : x;
    case WIDE:
        return x * pow(root, 2 * vo_random_uniform(random) - 1);
    case INFINITE:
        return index == count / 3 ? INFINITY : index == count - 1 ? -INFINITY : x;
    default:
        return x;
    }
}

static void arrange(vo_fixture *fixture, const void *detail) {
    const setting *s = detail;
    vo_random random = {0};
    for (int i = 0; i < fixture->operand_count; i++) {
        const visops_tensor *t = &fixture->host[i];
        const int64_t count = s->of[i] == AS_DRAWN ? 0 : vo_tensor_elements(t);
        for (int64_t k = 0; k < count; k++)
            vo_store(t->dtype, t->data, k,
                     value_in(s->of[i], &vo_dtypes[t->dtype], vo_load(t->dtype, t->data, k), k,
                              count, &random));
    }
}

// One line on its way through the settings.
typedef struct survey {
    const char *line;
    visops_plan **plans;
    uint64_t turn;
    int failures;
} survey;

static bool holds_floats(const visops_operand *operand) {
    return (operand->role == VISOPS_INPUT || operand->role == VISOPS_WEIGHT) &&
           vo_dtypes[operand->tensor->dtype].exponent_bits;
}

static void check_setting(survey *v, const setting *s) {
    const kernel_case c = {.line = v->line, .arrange = arrange, .detail = s};
    if (v->failures >= MOST_FAILURES || passes_in_turn(v->plans, &c, vo_mix(v->turn++)))
        return;
    v->failures++;
    for (int i = 0; i < VO_MAX_OPERANDS; i++)
        if (s->of[i] != AS_DRAWN)
            print_error("  %s %s\n", v->plans[0]->operands[i].name, regime_names[s->of[i]]);
}

// Without what is added to them, tiny products count.
static setting without_addends(const visops_plan *plan) {
    static const char *const addends[] = {"bias", "beta", "skip", "b_", "h0"};
    setting s = {{AS_DRAWN}};
    for (int i = 0; i < plan->operand_count; i++)
        for (int k = 0; k < VO_COUNT(addends); k++)
            if (holds_floats(&plan->operands[i]) && strstr(plan->operands[i].name, addends[k]))
                s.of[i] = ZERO;
    return s;
}

static void check_each_operand(survey *v) {
    const setting plain = {{AS_DRAWN}}, bare = without_addends(v->plans[0]);
    const bool has_addends = memcmp(&bare, &plain, sizeof bare) != 0;
    for (int i = 0; i < v->plans[0]->operand_count; i++) {
        for (regime r = ZERO; r < REGIME_COUNT && holds_floats(&v->plans[0]->operands[i]); r++) {
            setting s = has_addends && r >= SMALL && r <= SUBNORMAL ? bare : plain;
            s.of[i] = r;
            check_setting(v, &s);
        }
    }
}

// The product of a huge factor and a tiny one is ordinary.
static void check_opposites(survey *v) {
    static const regime pairs[][2] = {{NEAR_OVERFLOW, NEAR_UNDERFLOW},
                                      {NEAR_UNDERFLOW, NEAR_OVERFLOW},
                                      {UP_TO_LARGEST, SUBNORMAL},
                                      {SUBNORMAL, NEAR_OVERFLOW}};
    const visops_plan *plan = v->plans[0];
    for (int i = 1; i < plan->operand_count; i++) {
        const setting bare = without_addends(plan);
        if (plan->operands[i].role != VISOPS_WEIGHT || bare.of[i] == ZERO)
            continue;
        for (int k = 0; k < VO_COUNT(pairs); k++) {
            setting s = bare;
            s.of[0] = pairs[k][0], s.of[i] = pairs[k][1];
            check_setting(v, &s);
        }
    }
}

static void check_mixtures(survey *v) {
    vo_random random = {v->turn};
    for (int mixture = 0; mixture < MIXTURES && v->plans[0]->operand_count > 2; mixture++) {
        setting s = {{AS_DRAWN}};
        for (int i = 0; i < v->plans[0]->operand_count; i++)
            if (holds_floats(&v->plans[0]->operands[i]) && draw(&random, 0, 1))
                s.of[i] = (regime)draw(&random, ZERO, INFINITE - 1);
        check_setting(v, &s);
    }
}

static int count_failures(const char *given, uint64_t turn) {
    char line[VO_MAX_KEY];
    snprintf(line, sizeof line, "%s", given);
    survey v = {line, plan_all(line), turn, 0};
    check_setting(&v, &(setting){{AS_DRAWN}});
    check_each_operand(&v);
    check_opposites(&v);
    check_mixtures(&v);
    release_all(v.plans);
    return v.failures;
}

static bool is_small(const vo_problem *problem) {
    visops_tensor tensors[VO_MAX_OPERANDS];
    problem->op->describe(&problem->desc, tensors);
    for (int i = 0; i < vo_operand_count(problem->op); i++) {
        const bool is_output = problem->op->operands[i].role == VISOPS_OUTPUT;
        if (vo_tensor_elements(&tensors[i]) > (is_output ? MOST_OUTPUTS : MOST_INPUTS))
            return false;
    }
    return true;
}

// At full precision, as TF32 does not promise the whole range.
static const char *in_dtype(const char *line, visops_dtype dtype) {
    const char *key = strstr(line, "dtype="), *rest = strchr(key, ' ');
    if (!strncmp(rest, " math=", strlen(" math=")))
        rest = strchr(rest + 1, ' ');
    return format("%.*sdtype=%s%s", (int)(key - line), line, vo_dtypes[dtype].name, rest);
}

static bool reaches_further(const char *line) {
    visops_plan **plans = plan_all(line);
    bool is_new = false;
    for (visops_plan **plan = plans; *plan; plan++)
        is_new |= !count_exercised((*plan)->kernel.variant);
    release_all(plans);
    return is_new;
}

// A GPU takes each small specimen in every float dtype. The CPU has three instruction sets to get
// through, and does so for the first alone.
static int check_specimen(const vo_operator *op, int index) {
    const char *line = specimen(op, index);
    const vo_problem problem = parse(line).problem;
    const visops_dtype own = problem.desc.common.dtype;
    unsigned dtypes = 1U << own;
    const bool is_mixed = strstr(line, "weight_dtype="); // which may need its own dtype
    if (dtypes & VO_FLOAT_DTYPES && is_small(&problem) && ((on_cuda() && !is_mixed) || !index))
        dtypes = VO_FLOAT_DTYPES & vo_field_find(op->fields, "dtype")->allowed;
    else if (dtypes & VO_FLOAT_DTYPES && !is_small(&problem))
        dtypes = 1U << VISOPS_F32;
    const bool has_open_eps = vo_field_find(op->fields, "eps") && !strstr(line, " eps=");
    int failures = 0;
    for (visops_dtype dtype = VISOPS_F32; dtype < VO_DTYPE_COUNT; dtype++) {
        const uint64_t turn = (uint64_t)(index * VO_DTYPE_COUNT + dtype) << 16;
        if (dtypes >> dtype & 1)
            failures += count_failures(in_dtype(line, dtype), turn);
        if (dtypes >> dtype & 1 && dtype == VISOPS_F32 && has_open_eps)
            failures += count_failures(format("%s eps=0", in_dtype(line, dtype)), turn);
    }
    return failures;
}

static void the_guarantee_holds_for_all_values(void **state) {
    const vo_operator *op = *state;
    int failures = 0;
    forget_runs();
    for (int wants_small = 1; wants_small >= 0; wants_small--) {
        for (int i = 0; specimen(op, i); i++) {
            const vo_problem problem = parse(specimen(op, i)).problem;
            if (is_small(&problem) == wants_small &&
                (wants_small || reaches_further(specimen(op, i))))
                failures += check_specimen(op, i);
        }
    }
    assert_int_equal(failures, 0);
}

int test_ranges(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_guarantee_holds_for_all_values)};
    return run_for_each_operator(tests, VO_COUNT(tests));
}
