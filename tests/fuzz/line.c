// Workload text: a line parses or is refused with a cause, its canonical form means the same, and
// selecting for it overflows nothing.
#include "tests/fuzz/fuzz.h"

#include "plans/position.h"
#include "plans/steps.h"

#include <string.h>

static void exercise_line(const char *text) {
    vo_line line, again;
    char canonical[VO_MAX_KEY];
    vo_set_error("%s", "");
    const visops_status status = vo_line_parse(text, &vo_default_preference, &line);
    REQUIRE(status == VISOPS_OK || (status == VISOPS_INVALID_ARGUMENT && *visops_last_error()));
    if (status != VISOPS_OK || !line.problem.op)
        return;
    vo_print_canonical(&line, canonical);
    REQUIRE(vo_line_parse(canonical, &vo_default_preference, &again) == VISOPS_OK);
    REQUIRE(!memcmp(line.problem.desc.words, again.problem.desc.words, VO_MAX_DESC_BYTES));
    REQUIRE(vo_line_hash(&line) == vo_line_hash(&again));
    vo_steps steps;
    vo_list_steps(&line.problem, &line.range, &steps);
    for (int i = 0; i < steps.count; i++) {
        vo_line step = vo_line_at(&line, steps.sizes[i]);
        REQUIRE(vo_problem_settle(&step.problem) == VISOPS_OK);
    }
    REQUIRE(vo_position_of(&line.problem).total >= 0);

    vo_kernel kernel;
    const visops_status prepared = vo_prepare_default(
        &(vo_request){&line.problem, fuzz_device(), &line.preference, NULL}, &kernel);
    REQUIRE(prepared == VISOPS_UNSUPPORTED ||
            (prepared == VISOPS_OK && kernel.workspace_bytes >= 0));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static char text[VO_MAX_LINE_WITH_COMMENT + 1];
    FILE *file = fmemopen((void *)data, size, "r");
    REQUIRE(file);
    while (!feof(file) && vo_line_read(file, text) == VISOPS_OK)
        exercise_line(text);
    fclose(file);
    return 0;
}
