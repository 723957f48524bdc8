#include "tests/fuzz/fuzz.h"

#include "tuner/audit.h"

#include <string.h>

const vo_device *fuzz_device(void) {
    static vo_device device = {
        .identity = {VISOPS_DEVICE_CPU, "AMD EPYC", "portable", 1,
                     .cache_bytes = {32 * VO_KIB, 512 * VO_KIB, 32 * VO_MIB}},
        .ops = &vo_host_ops,
        .isa = VO_ISA_PORTABLE,
        .threads = 1};
    vo_identity_name(&device.identity);
    return &device;
}

// Whatever a file holds, a problem gets a plan that meets the preference and can be pinned.
static void select_soundly(visops_context *context, const vo_line *line) {
    const vo_request request = {&line->problem, &context->device, &line->preference, NULL};
    vo_kernel usual;
    if (vo_prepare_default(&request, &usual) != VISOPS_OK)
        return;
    visops_plan *plan, *pinned;
    REQUIRE(vo_select(context, line, &plan) == VISOPS_OK);
    REQUIRE(vo_admit(&line->preference, &plan->kernel) == VISOPS_OK);
    REQUIRE(plan->choice.time_us >= 0 && plan->choice.default_time_us >= 0);
    vo_line pin = *line;
    pin.preference.pin = plan->sku.text;
    REQUIRE(vo_select(context, &pin, &pinned) == VISOPS_OK);
    visops_plan_release(pinned);
    visops_plan_release(plan);
}

static visops_status exercise_tuning(void *context, vo_db_tuning *tuning) {
    vo_line line;
    vo_audit(tuning, NULL);
    if (vo_line_of_stored(&tuning->problem, &line) == VISOPS_OK) {
        select_soundly(context, &line);
        line.preference.max_workspace = 0;
        select_soundly(context, &line);
    }
    return VISOPS_OK;
}

void exercise_database(const void *bytes, size_t size) {
    visops_context_options options = VISOPS_CONTEXT_OPTIONS_INIT;
    options.databases = (const char *[]){NULL};
    options.embedded_database = bytes;
    options.embedded_database_size = size;
    options.record = "";
    options.cache_capacity = 0;
    visops_context *context;
    const visops_status status = vo_context_create(fuzz_device(), &options, &context);
    if (status != VISOPS_OK) {
        REQUIRE(status == VISOPS_DATABASE_ERROR);
        REQUIRE(strstr(visops_last_error(), "the embedded database: "));
        return;
    }
    vo_db *db;
    REQUIRE(vo_db_open_bytes("bytes", bytes, size, &db) == VISOPS_OK);
    (void)vo_db_visit(db, &(vo_db_query){0}, exercise_tuning, context);
    vo_db_close(db);
    visops_context_release(context);
}
