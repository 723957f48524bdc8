// What the suites share: the device under test, assertions, files and the log.
#pragma once

#include "tuner/fixture.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>
#include <sys/types.h>

#include <cmocka.h>

enum { EXIT_SKIPPED = 77 };

// The options of the device that the command line named, and a context on it for suites that ask.
extern visops_context_options test_options;
extern visops_context *test_context;

// The compute capability of the kernels' PTX in a build with VISOPS_OLDER_CODE.
#ifndef OLDER_CODE
#define OLDER_CODE 0
#endif
// Creates test_context. With OLDER_CODE, it plans as for a GPU of that architecture.
visops_status open_test_context(void);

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
// The line with its live count c changed to c * times + plus.
const char *with_count(const char *line, const vo_field *field, int times, int plus);
// The keys of `reverse`. `flipped` has a bit for each axis.
const char *shape_and_axes(const int64_t *shape, int rank, int flipped);

#define assert_contains(text, words) check_contains(text, words, __FILE__, __LINE__)
void check_contains(const char *text, const char *words, const char *file, int line);

void write_file(const char *path, const void *bytes, size_t size);
// With a zero byte after its `size` bytes. The caller frees it.
char *read_file(const char *path, size_t *size);

// How many names start with `path`, itself included.
size_t count_files_starting_with(const char *path);
// The bytes that the process has allocated.
size_t heap_bytes(void);

// Collects the library's log. Stopping returns it, a message on each line after "warning: " or
// "info: ".
void start_log(void);
const char *stop_log(void);

// The exit status of a child process, or minus the signal that ended it.
int await_child(pid_t child);
// As fork, for a suite without a context. The child has one, or ends with EXIT_SKIPPED, and a
// failed assertion aborts it.
pid_t fork_with_context(void);
bool has_device(void);

// From `low` to `high`, both included.
int draw(vo_random *random, int low, int high);
// From 1 to `high`, with every order of magnitude equally likely.
int draw_size(vo_random *random, int high);
#define ONE_OF(random, array) ((array)[draw(random, 0, VO_COUNT(array) - 1)])

// Runs the tests with `subject` as their state and `name` after their names. Returns the failures.
int run_tests_on(const struct CMUnitTest *tests, int count, const void *subject, const char *name);

int test_dtypes(void);
int test_lines(void);
int test_references(void);
int test_arguments(void);
int test_views(void);
int test_contexts(void);
int test_database(void);
int test_selection(void);
int test_tuner(void);
int test_borrowing(void);
int test_recording(void);
int test_shipping(void);
int test_durability(void);
int test_hosts(void);
int test_threads(void);
int test_workers(void);
int test_races(void);
int test_variants(void);
int test_random(void);
int test_ranges(void);
int test_mutants(void);
int test_extremes(void);
int test_places(void);
int test_other_gpus(void);
int test_toolkit(void);
int test_launches(void);
int test_older_code(void);
int test_sharing(void);
int test_capture(void);
int test_crowding(void);
int test_defaults(void);
int test_binding(void);
int test_operands(void);
int test_extents(void);
int test_large(void);
int test_typed(void);
int test_deduction(void);
int test_steps(void);
int test_ladders(void);
int test_programs(void);
int test_mistakes(void);
