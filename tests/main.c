// visops-tests SUITE [cuda|cpu|avx512|avx2|portable [PATTERN]]
// SUITE is one of those below, or an operator's name for the `corners` of its record.
// A pattern such as '*rgb*' runs only the tests whose names match.
// `visops-tests --operators` lists the operators, for scripts that share them out.
#include "tests/records.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

visops_context_options test_options = VISOPS_CONTEXT_OPTIONS_INIT;
visops_context *test_context;

typedef struct suite {
    const char *name;
    int (*run)(void);
    bool needs_context; // the suites that fork must not start CUDA
} suite;

static const suite suites[] = {
    {"dtypes", test_dtypes, false},
    {"lines", test_lines, false},
    {"references", test_references, true},
    {"arguments", test_arguments, true},
    {"contexts", test_contexts, false},
    {"database", test_database, false},
    {"selection", test_selection, false},
    {"tuner", test_tuner, false},
    {"borrowing", test_borrowing, false},
    {"recording", test_recording, false},
    {"shipping", test_shipping, false},
    {"durability", test_durability, false},
    {"hosts", test_hosts, false},
    {"threads", test_threads, false},
    {"workers", test_workers, true},
    {"races", test_races, true},
    {"variants", test_variants, true},
    {"random", test_random, true},
    {"ranges", test_ranges, true},
    {"mutants", test_mutants, true},
    {"extremes", test_extremes, true},
    {"places", test_places, true},
    {"other_gpus", test_other_gpus, true},
    {"launches", test_launches, true},
    {"older_code", test_older_code, false},
    {"sharing", test_sharing, true},
    {"capture", test_capture, false},
    {"crowding", test_crowding, false},
    {"defaults", test_defaults, true},
    {"binding", test_binding, true},
    {"operands", test_operands, true},
    {"extents", test_extents, true},
    {"large", test_large, true},
    {"typed", test_typed, true},
    {"toolkit", test_toolkit, true},
    {"views", test_views, true},
    {"steps", test_steps, true},
    {"ladders", test_ladders, true},
    {"deduction", test_deduction, true},
    {"programs", test_programs, true},
    {"mistakes", test_mistakes, true},
};

static char scratch[] = "/tmp/visops-tests-XXXXXX";

const char *scratch_path(const char *name) {
    return format("%s/%s", scratch, name);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *at) {
    (void)status, (void)kind, (void)at;
    return remove(path);
}

static int run_suite(const suite *s) {
    const visops_status status = s->needs_context ? open_test_context() : VISOPS_OK;
    if (status != VISOPS_OK) {
        fprintf(stderr, "%s\n", visops_last_error());
        return status == VISOPS_NO_DEVICE ? EXIT_SKIPPED : EXIT_FAILURE;
    }
    if (!mkdtemp(scratch))
        return EXIT_FAILURE;
    const int result = s->run();
    nftw(scratch, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    visops_context_release(test_context);
    return result;
}

static const vo_operator *named_operator;

static int test_corners(void) {
    return run_record_tests(record_of(named_operator)->corners, named_operator);
}

int main(int count, char **words) {
    if (count == 2 && !strcmp(words[1], "--operators")) {
        for (const vo_operator *const *op = vo_operators; *op; op++)
            puts((*op)->name);
        return EXIT_SUCCESS;
    }
    unsetenv("VISOPS_DB");
    unsetenv("VISOPS_ISA");
    unsetenv("VISOPS_THREADS");
    unsetenv("VISOPS_LOG");
    unsetenv("VISOPS_RECORD");
    const bool on_cuda = count > 2 && !strcmp(words[2], "cuda");
    test_options.device = on_cuda ? "cuda" : "cpu";
    test_options.isa = count > 2 && !on_cuda && strcmp(words[2], "cpu") != 0 ? words[2] : NULL;
    if (count > 3)
        cmocka_set_test_filter(words[3]);
    for (int i = 0; count > 1 && i < VO_COUNT(suites); i++)
        if (!strcmp(words[1], suites[i].name))
            return run_suite(&suites[i]);
    for (const vo_operator *const *op = vo_operators; count > 1 && *op; op++) {
        named_operator = *op;
        if (!strcmp(words[1], named_operator->name))
            return run_suite(&(suite){words[1], test_corners, true});
    }
    fputs("usage: visops-tests SUITE [cuda|cpu|avx512|avx2|portable [PATTERN]]\n", stderr);
    return 2;
}
