#include "tests/support.h"

#include "core/dtype.h"
#include "tuner/board.h"
#include "tuner/verify.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>

static vo_candidate exercised[4 * VO_MAX_CANDIDATES];
static int exercised_count;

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

int await_child(pid_t child) {
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    return WIFSIGNALED(status) ? -WTERMSIG(status) : WEXITSTATUS(status);
}

bool was_exercised(const vo_candidate *candidate) {
    for (int i = 0; i < exercised_count; i++)
        if (vo_same_candidate(&exercised[i], candidate))
            return true;
    return false;
}

visops_plan **plan_all(const char *line) {
    static vo_board board;
    board.line = parse(line);
    assert_ok(vo_board_list(&board, &test_context->device));
    visops_plan **plans = calloc((size_t)board.trial_count + 1, sizeof(visops_plan *));
    for (int i = 0, count = 0; i < board.trial_count; i++)
        if (board.trials[i].verdict == VO_PENDING)
            assert_ok(vo_board_plan(&board, i, test_context, &plans[count++]));
    assert_non_null(plans[0]);
    return plans;
}

void release_all(visops_plan **plans) {
    for (visops_plan **plan = plans; *plan; plan++)
        visops_plan_release(*plan);
    free(plans);
}

void *download(const vo_fixture *fixture, int set, int operand) {
    const int64_t bytes = vo_tensor_bytes(&fixture->host[operand]);
    void *copy = malloc((size_t)bytes + 1);
    assert_ok(fixture->device->ops->copy(
        copy, fixture->memory + set * fixture->set_bytes + fixture->offsets[operand], bytes, NULL));
    return copy;
}

static void check_values(const kernel_case *c, const vo_fixture *fixture, const visops_plan *plan,
                         int operand) {
    void *output = download(fixture, 0, operand);
    for (int64_t i = 0; i < c->counts[operand]; i++) {
        const double value = vo_load(fixture->host[operand].dtype, output, i),
                     wanted = c->values[operand][i];
        if (!(value == wanted || fabs(value - wanted) <= c->tolerance ||
              (isnan(value) && isnan(wanted))))
            fail_msg("%s\n%s\nelement %lld is %.9g, expected %.9g", c->line, plan->sku.text,
                     (long long)i, value, wanted);
    }
    free(output);
}

static void check_plan(const kernel_case *c, const vo_fixture *fixture, const visops_plan *plan) {
    vo_finding finding;
    if (vo_verify(fixture, plan, &finding) != VISOPS_OK || finding.fault[0])
        fail_msg("%s\n%s\n%s", c->live_line ? c->live_line : c->line, plan->sku.text,
                 finding.fault[0] ? finding.fault : visops_last_error());
    for (int i = 0; i < fixture->operand_count; i++)
        if (vo_is_output(fixture, i) && c->counts[i])
            check_values(c, fixture, plan, i);
    const vo_candidate candidate = {plan->kernel.variant, plan->kernel.config};
    if (!was_exercised(&candidate) && exercised_count < VO_COUNT(exercised))
        exercised[exercised_count++] = candidate;
}

void check_kernels(const kernel_case *c) {
    static uint64_t seed;
    const vo_line live = parse(c->live_line ? c->live_line : c->line);
    vo_fixture fixture;
    assert_ok(vo_fixture_create(&test_context->device, &live.problem, ++seed, &fixture));
    for (int i = 0; i < fixture.operand_count; i++) {
        assert_true(c->counts[i] <= vo_tensor_elements(&fixture.host[i]));
        for (int64_t k = 0; k < c->counts[i] && !vo_is_output(&fixture, i); k++)
            vo_store(fixture.host[i].dtype, fixture.host[i].data, k, c->values[i][k]);
    }
    assert_ok(vo_fixture_expect(&fixture, 1 << 16));
    assert_ok(vo_fixture_place_for_checking(&fixture));
    visops_plan **plans = plan_all(c->line);
    for (visops_plan **plan = plans; *plan; plan++)
        check_plan(c, &fixture, *plan);
    release_all(plans);
    vo_fixture_destroy(&fixture);
}

void check_line(const char *line) {
    check_kernels(&(kernel_case){.line = line});
}
