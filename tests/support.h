// What the suites share: the device under test, and running every kernel on a case.
#pragma once

#include "tuner/fixture.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>
#include <sys/types.h>

#include <cmocka.h>

// The options of the device that the command line named, and a context on it for suites that ask.
extern visops_context_options test_options;
extern visops_context *test_context;

#define assert_ok(call) assert_status(call, VISOPS_OK, "")
// The call must give `status`, with a message that holds `words`.
#define assert_status(call, status, words) check_status(call, status, words, __FILE__, __LINE__)
#define assert_invalid(call, words) assert_status(call, VISOPS_INVALID_ARGUMENT, words)
void check_status(visops_status got, visops_status status, const char *words, const char *file,
                  int line);

// The text lasts for the next few calls.
VO_PRINTF(1) const char *format(const char *pattern, ...);
// A path in a folder that is removed when the suite ends.
const char *scratch_path(const char *name);
vo_line parse(const char *line);

#define assert_contains(text, words) check_contains(text, words, __FILE__, __LINE__)
void check_contains(const char *text, const char *words, const char *file, int line);

void write_file(const char *path, const void *bytes, size_t size);
// With a zero byte after its `size` bytes. The caller frees it.
char *read_file(const char *path, size_t *size);

// Collects the library's log. Stopping returns it, a message on each line after "warning: " or
// "info: ".
void start_log(void);
const char *stop_log(void);

// The exit status of a child process, or minus the signal that ended it.
int await_child(pid_t child);

typedef struct kernel_case {
    const char *line;
    const char *live_line; // optional: the call's problem, with counts below the plan's
    // Optional: values for the start of each operand. Those of an output are what it must hold.
    const double *values[VO_MAX_OPERANDS];
    int64_t counts[VO_MAX_OPERANDS];
    double tolerance;
} kernel_case;

#define VALUES(operand, ...)                                                                       \
    .values[operand] = (const double[]){__VA_ARGS__},                                              \
    .counts[operand] = VO_COUNT(((const double[]){__VA_ARGS__}))

// Holds every variant and configuration that takes the case to its guarantee.
void check_kernels(const kernel_case *c);
void check_line(const char *line);
// Whether check_kernels has run this candidate.
bool was_exercised(const vo_candidate *candidate);

// A plan for each candidate that takes the line; a NULL ends the list.
visops_plan **plan_all(const char *line);
void release_all(visops_plan **plans);
// An operand of the fixture's first set, on the host. The caller frees it.
void *download(const vo_fixture *fixture, int set, int operand);

int test_dtypes(void);
int test_lines(void);
int test_references(void);
int test_arguments(void);
int test_contexts(void);
int test_database(void);
int test_selection(void);
int test_tuner(void);
int test_variants(void);
int test_roi_align(void);
int test_linear(void);
int test_sharing(void);
int test_capture(void);
