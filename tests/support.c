#include "tests/support.h"

#include <glob.h>
#include <malloc.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

void check_status(visops_status got, visops_status status, const char *words, const char *file,
                  int line) {
    if (got == status && (status == VISOPS_OK || strstr(visops_last_error(), words)))
        return;
    print_error("expected '%s' with '%s', got '%s': %s\n", visops_status_name(status), words,
                visops_status_name(got), got == VISOPS_OK ? "" : visops_last_error());
    _fail(file, line);
}

const char *format(const char *pattern, ...) {
    static char texts[16][2048];
    static unsigned next;
    char *text = texts[next++ % VO_COUNT(texts)];
    va_list arguments;
    va_start(arguments, pattern);
    vsnprintf(text, sizeof *texts, pattern, arguments);
    va_end(arguments);
    return text;
}

vo_line parse(const char *line) {
    vo_line parsed;
    assert_ok(vo_line_parse(line, &vo_default_preference, &parsed));
    return parsed;
}

const char *with_count(const char *line, const vo_field *field, int times, int plus) {
    vo_line parsed = parse(line);
    int64_t *count = (int64_t *)((char *)&parsed.problem.desc + field->offset);
    *count = *count * times + plus;
    char text[VO_MAX_KEY];
    vo_print_problem(&parsed.problem, &parsed.preference, text);
    return format("%s", text);
}

const char *shape_and_axes(const int64_t *shape, int rank, int flipped) {
    char keys[256];
    vo_text text = VO_TEXT(keys);
    vo_append(&text, "shape=");
    vo_append_extents(&text, shape, rank);
    for (int axis = 0, count = 0; axis < rank; axis++)
        if (flipped >> axis & 1)
            vo_append(&text, "%s%d", count++ ? "," : " axes=", axis);
    return format("%s", keys);
}

void check_contains(const char *text, const char *words, const char *file, int line) {
    if (strstr(text, words))
        return;
    print_error("expected '%s' in '%s'\n", words, text);
    _fail(file, line);
}

void write_file(const char *path, const void *bytes, size_t size) {
    FILE *file = fopen(path, "wb");
    assert_non_null(file);
    assert_int_equal(fwrite(bytes, 1, size, file), size);
    assert_int_equal(fclose(file), 0);
}

char *read_file(const char *path, size_t *size) {
    struct stat status;
    assert_int_equal(stat(path, &status), 0);
    *size = (size_t)status.st_size;
    char *bytes = calloc(*size + 1, 1);
    FILE *file = fopen(path, "rb");
    assert_non_null(file);
    assert_int_equal(fread(bytes, 1, *size, file), *size);
    fclose(file);
    return bytes;
}

size_t count_files_starting_with(const char *path) {
    glob_t found;
    glob(format("%s*", path), 0, NULL, &found);
    const size_t count = found.gl_pathc;
    globfree(&found);
    return count;
}

#ifdef __SANITIZE_ADDRESS__
size_t __sanitizer_get_current_allocated_bytes(void);
#endif

size_t heap_bytes(void) {
#ifdef __SANITIZE_ADDRESS__
    return __sanitizer_get_current_allocated_bytes();
#else
    const struct mallinfo2 heap = mallinfo2();
    return heap.uordblks + heap.hblkhd;
#endif
}

static char log_buffer[8192];
static vo_text log_text;

static void collect(void *text, visops_log_level level, const char *message) {
    vo_append(text, "%s: %s\n", level == VISOPS_LOG_WARNING ? "warning" : "info", message);
}

void start_log(void) {
    log_text = VO_TEXT(log_buffer);
    visops_set_log_callback(collect, &log_text);
}

const char *stop_log(void) {
    visops_set_log_callback(NULL, NULL);
    return log_buffer;
}

visops_status open_test_context(void) {
    VO_TRY(visops_context_create(&test_options, &test_context));
    if (OLDER_CODE && test_context->info.kind == VISOPS_DEVICE_CUDA) {
        vo_device *device = &test_context->device;
        device->compute_capability = OLDER_CODE;
        device->shared_bytes = (OLDER_CODE == 75 ? 64 : 163) * (int)VO_KIB;
    }
    return VISOPS_OK;
}

pid_t fork_with_context(void) {
    fflush(NULL);
    const pid_t child = fork();
    if (child)
        return child;
    setenv("CMOCKA_TEST_ABORT", "1", 1);
    if (open_test_context() != VISOPS_OK)
        _exit(EXIT_SKIPPED);
    return 0;
}

bool has_device(void) {
    const pid_t child = fork_with_context();
    if (!child)
        _exit(EXIT_SUCCESS);
    return await_child(child) != EXIT_SKIPPED;
}

int await_child(pid_t child) {
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    return WIFSIGNALED(status) ? -WTERMSIG(status) : WEXITSTATUS(status);
}

int draw(vo_random *random, int low, int high) {
    return low + (int)vo_random_below(random, high - low + 1);
}

int draw_size(vo_random *random, int high) {
    return (int)pow(high + 1, vo_random_uniform(random));
}

int run_tests_on(const struct CMUnitTest *tests, int count, const void *subject, const char *name) {
    struct CMUnitTest named[16];
    char names[VO_COUNT(named)][256];
    assert_true(count <= VO_COUNT(named));
    for (int i = 0; i < count; i++) {
        snprintf(names[i], sizeof *names, "%s: %s", tests[i].name, name);
        named[i] = tests[i];
        named[i].name = names[i];
        named[i].initial_state = (void *)subject;
    }
    return _cmocka_run_group_tests(name, named, (size_t)count, NULL, NULL);
}
