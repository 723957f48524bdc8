#include "tests/fake.h"

#include <math.h>
#include <sqlite3.h>
#include <string.h>

enum { MAX_VARIANTS = 24 };

static fake_variant scripts[MAX_VARIANTS];
static vo_variant variants[MAX_VARIANTS];
static const vo_variant *table[MAX_VARIANTS + 1];

double fake_jitter, fake_drift;
int fake_laps, fake_units = 1;
static double clock_seconds;
static bool clock_is_running;

visops_status fake_multiply(const fake_run *run) {
    for (int64_t i = 0; i < run->count; i++)
        run->output[i] = run->input[i] * run->weight;
    return VISOPS_OK;
}

visops_status fake_fail(const fake_run *run) {
    (void)run;
    return vo_fail(VISOPS_DEVICE_ERROR, "the launch failed");
}

static visops_status propose_tile(const vo_problem *problem, const vo_device *device,
                                  const visops_preference *preference, vo_proposal *proposal) {
    proposal->config.values[0] = 8;
    (void)problem, (void)device, (void)preference;
    return VISOPS_OK;
}

static visops_status propose_by_count(const vo_problem *problem, const vo_device *device,
                                      const visops_preference *preference, vo_proposal *proposal) {
    proposal->config.values[0] = ((const fake_desc *)&problem->desc)->count > 4096 ? 16 : 8;
    (void)device, (void)preference;
    return VISOPS_OK;
}

static visops_status propose_depth(const vo_problem *problem, const vo_device *device,
                                   const visops_preference *preference, vo_proposal *proposal) {
    VO_TRY(propose_by_count(problem, device, preference, proposal));
    proposal->config.values[1] = proposal->config.values[0] / 8;
    return VISOPS_OK;
}

typedef struct packing {
    float weight;
    int tile;
} packing;

static visops_status pack(const vo_kernel *kernel, const vo_call *call, void *packed) {
    *(packing *)packed =
        (packing){*(const float *)call->data[FAKE_WEIGHT], kernel->config.values[0]};
    return VISOPS_OK;
}

static visops_status prepare(vo_kernel *kernel) {
    const fake_variant *script = &scripts[kernel->variant - variants];
    if (script->packs) {
        snprintf(kernel->packed_layout, sizeof kernel->packed_layout, "tiles of %d",
                 (int)kernel->config.values[0]);
        kernel->packed_bytes = sizeof(packing);
    }
    kernel->workspace_bytes = script->workspace;
    kernel->guarantee.math = script->in_tf32 ? VISOPS_MATH_TF32 : VISOPS_MATH_FULL;
    kernel->guarantee.deterministic = !script->nondeterministic;
    kernel->guarantee.error_bound = 1e-6;
    const int64_t count = ((const fake_desc *)&kernel->problem->desc)->count;
    if ((script->multiple && count % script->multiple) || (script->most && count > script->most))
        return vo_decline("it does not take this count");
    return script->declines ? vo_decline("it is not in the mood") : VISOPS_OK;
}

static visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const fake_variant *script = &scripts[kernel->variant - variants];
    const float *weight = call->packed ? call->packed : call->data[FAKE_WEIGHT];
    clock_seconds += 1e-6 * script->us;
    return (script->run ? script->run : fake_multiply)(
        &(fake_run){.input = call->data[FAKE_INPUT],
                    .output = call->data[FAKE_OUTPUT],
                    .workspace = call->workspace,
                    .weight = *weight,
                    .count = ((const fake_desc *)call->desc)->count,
                    // The tuner keeps plain weights at 16 bytes past a wider alignment.
                    .has_packed_weights = (uintptr_t)weight % VO_BUFFER_ALIGNMENT == 0,
                    .is_timed = clock_is_running,
                    .packed_tile = call->packed ? ((const packing *)call->packed)->tile : 0});
}

void set_fake_variants(const fake_variant *given) {
    int count = 0;
    for (; given[count].name; count++) {
        assert_true(count < MAX_VARIANTS);
        scripts[count] = given[count];
        variants[count] = (vo_variant){.name = given[count].name,
                                       .revision = given[count].revision,
                                       .backend = VISOPS_BACKEND_CPU,
                                       .isa = VO_ISA_PORTABLE,
                                       .propose = given[count].has_tiles ? propose_tile : NULL,
                                       .prepare = prepare,
                                       .run = run};
        if (given[count].packs) {
            variants[count].propose = propose_by_count;
            variants[count].pack = pack;
        }
        if (given[count].has_tiles || given[count].packs)
            variants[count].knobs[0] = (vo_knob){"tile", 2, .values = {8, 16}};
        if (given[count].has_depth) {
            variants[count].propose = propose_depth;
            variants[count].knobs[1] = (vo_knob){"depth", 2, .values = {1, 2}};
        }
        table[count] = &variants[count];
    }
    table[count] = NULL;
    vo_test_operator = &fake_operator;
}

static void describe(const void *untyped, visops_tensor *tensors) {
    const fake_desc *desc = untyped;
    tensors[FAKE_INPUT] = tensors[FAKE_OUTPUT] = visops_vector(NULL, desc->dtype, desc->count);
    tensors[FAKE_WEIGHT] = visops_vector(NULL, desc->dtype, 1);
}

static void reference(const void *desc, const visops_tensor *tensors, int operand,
                      vo_expected *elements, int64_t count) {
    (void)desc, (void)operand;
    const float *input = tensors[FAKE_INPUT].data, *weight = tensors[FAKE_WEIGHT].data;
    for (vo_expected *element = elements; element < elements + count; element++) {
        element->value = (double)input[element->offset] * *weight;
        element->scale = fabs(element->value);
    }
}

static vo_cost cost(const void *desc, const visops_tensor *tensors) {
    (void)desc;
    return (vo_cost){.bytes = 2 * (double)vo_tensor_bytes(&tensors[FAKE_INPUT])};
}

static const fake_desc defaults = {sizeof(fake_desc), VISOPS_F32, 16, 0, 1e-5};

const vo_operator fake_operator = {
    .name = "fake",
    .category = "test",
    .defaults = &defaults,
    .first_desc_size = VO_SIZE_THROUGH(fake_desc, count),
    .fields =
        (const vo_field[]){VO_COMMON_FIELDS(1U << VISOPS_F32),
                           {VO_FIELD(fake_desc, count, VO_FIELD_INTEGER), .high = INT64_MAX,
                            .flags = VO_REQUIRED | VO_LIVE, .live_operand = FAKE_INPUT},
                           {VO_FIELD(fake_desc, eps, VO_FIELD_POSITIVE), .flags = VO_NOT_IN_KEY},
                           {0}},
    .operands = {{"input", .role = VISOPS_INPUT},
                 {"weight", .role = VISOPS_WEIGHT},
                 {"output", .role = VISOPS_OUTPUT, .in_place_of = "input"}},
    .variants = table,
    .describe = describe,
    .reference = reference,
    .cost = cost,
};

vo_line fake_line(int64_t count) {
    vo_line line = {.problem.op = &fake_operator, .preference = VISOPS_PREFERENCE_INIT};
    fake_desc desc = defaults;
    desc.count = count;
    memcpy(&line.problem.desc, &desc, sizeof desc);
    line.range = vo_counts_of(&line.problem);
    return line;
}

visops_status fake_select(visops_context *context, const vo_line *line, visops_plan **plan) {
    return vo_select_typed(context, line->problem.op, &line->problem.desc, &line->preference, plan);
}

// Work that has no script takes a millisecond.
static visops_status read_scripted_clock(vo_timer *timer, double *seconds) {
    static vo_random random = {1};
    clock_seconds = 0;
    clock_is_running = true;
    const visops_status status = timer->work(timer->argument, NULL);
    clock_is_running = false;
    *seconds = (clock_seconds > 0 ? clock_seconds : 1e-3) * (1 + fake_drift * fake_laps++) *
               (1 + fake_jitter * (2 * vo_random_uniform(&random) - 1));
    return status;
}

static visops_status open_fake_device(const visops_context_options *options, vo_device *device) {
    (void)options;
    static vo_device_ops ops;
    ops = vo_host_ops;
    ops.time = read_scripted_clock;
    *device = (vo_device){.identity = {.kind = VISOPS_DEVICE_CPU,
                                       .model = "Fake",
                                       .architecture = "portable",
                                       .units = fake_units,
                                       .cache_bytes = {16 * VO_KIB, 32 * VO_KIB}},
                          .ops = &ops,
                          .memory_bytes = 256 * VO_MIB,
                          .isa = VO_ISA_PORTABLE,
                          .threads = 1};
    vo_identity_name(&device->identity);
    return VISOPS_OK;
}

const vo_worker_options fake_worker = {VISOPS_CONTEXT_OPTIONS_INIT, open_fake_device, 60};

visops_status open_fake_context(const visops_context_options *options, visops_context **context) {
    vo_device device;
    VO_TRY(open_fake_device(options, &device));
    return vo_context_create(&device, options, context);
}

visops_context *fake_context(const char *first, const char *second) {
    visops_context_options options = VISOPS_CONTEXT_OPTIONS_INIT;
    const char *const paths[] = {first, second};
    options.databases = paths;
    options.database_count = (first != NULL) + (second != NULL);
    visops_context *context;
    assert_ok(open_fake_context(&options, &context));
    return context;
}

static const char *describe_choice(const char *path, const vo_line *line, bool wants_reason) {
    visops_context *context = fake_context(path, NULL);
    visops_plan *plan;
    assert_ok(fake_select(context, line, &plan));
    const char *text = wants_reason
                           ? format("%s", plan->choice.reason)
                           : format("%s %s", plan->choice.source_name, plan->sku.fields.variant);
    visops_plan_release(plan);
    visops_context_release(context);
    return text;
}

const char *fake_choice(const char *path, const vo_line *line) {
    return describe_choice(path, line, false);
}

const char *fake_reason(const char *path, const vo_line *line) {
    return describe_choice(path, line, true);
}

char test_database_path[256];

int use_new_database(void **state) {
    (void)state;
    static int count;
    fake_units = 1;
    vo_text path = VO_TEXT(test_database_path);
    vo_append(&path, "%s", scratch_path(format("%d.db", count++)));
    return 0;
}

void tune_into(const char *path, const vo_line *line) {
    vo_tuner tuner;
    bool was_current;
    assert_ok(vo_tuner_open(&fake_worker, path, &tuner));
    assert_ok(vo_tune(&tuner, line, true, &was_current));
    vo_tuner_close(&tuner);
}

void store_defaults(const char *path, const vo_line *lines, int count, const vo_device *device) {
    static vo_board board;
    vo_db *db;
    assert_ok(vo_db_open_for_writing(path, &db));
    assert_ok(vo_db_begin(db));
    for (int i = 0; i < count; i++) {
        board.identity = device->identity;
        board.line = lines[i];
        assert_ok(vo_board_list(&board, device));
        board.trial_count = 1;
        board.trials[0].verdict = VO_PASSED;
        board.trials[0].median_us = 1;
        assert_ok(vo_put_board(db, &board, 1, "today"));
    }
    assert_ok(vo_db_end(db, VISOPS_OK));
    vo_db_close(db);
}

static visops_status count_winner(void *count, vo_db_tuning *tuning) {
    *(int *)count += tuning->count && vo_db_passed(&tuning->candidates[0]);
    return VISOPS_OK;
}

visops_status count_winners(const char *path, int *count) {
    vo_db *db;
    *count = 0;
    VO_TRY(vo_db_open(path, &db));
    const visops_status status = vo_db_visit(db, &(vo_db_query){0}, count_winner, count);
    vo_db_close(db);
    return status;
}

void assert_winners(const char *path, int expected) {
    int count;
    assert_ok(count_winners(path, &count));
    assert_int_equal(count, expected);
}

static int keep_first_value(void *kept, int count, char **values, char **names) {
    (void)count, (void)names;
    const char **value = kept;
    if (!*value)
        *value = format("%s", values[0] ? values[0] : "NULL");
    return 0;
}

const char *ask_sql(const char *path, const char *query) {
    sqlite3 *db;
    const char *value = NULL;
    assert_int_equal(sqlite3_open(path, &db), SQLITE_OK);
    if (sqlite3_exec(db, query, keep_first_value, &value, NULL) != SQLITE_OK)
        fail_msg("%s: %s", query, sqlite3_errmsg(db));
    sqlite3_close(db);
    return value ? value : "no rows";
}

void run_sql(const char *path, const char *script) {
    ask_sql(path, script);
}
