// Messages, JSON and the table of winners.
#include "tuner/cli/cli.h"

#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

int complain(int exit_status, const char *format, ...) {
    char message[2 * PATH_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    vo_print_line(stderr, "visops-tune: %s", message);
    return exit_status;
}

int fail_with(visops_status status) {
    return complain(status == VISOPS_INVALID_ARGUMENT ? EXIT_USAGE : EXIT_FAILED, "%s",
                    visops_last_error());
}

static void *allocate_or_exit(size_t bytes) {
    void *memory = malloc(bytes);
    if (!memory)
        exit(fail_with(vo_out_of_memory()));
    return memory;
}

void exit_when_json_lacks_memory(void) {
    cJSON_InitHooks(&(cJSON_Hooks){allocate_or_exit, free});
}

// cJSON escapes the controls below a space in its strings, and passes any other byte.
static void print_json(const char *text) {
    enum { REPLACEMENT_CHARACTER = 0xfffd };
    while (*text) {
        const char *start = text;
        const int32_t character = vo_take_character(&text);
        if (vo_is_printable(character) || character == '\n' || character == '\t')
            fwrite(start, 1, (size_t)(text - start), stdout);
        else
            printf("\\u%04x", (unsigned)(character < 0 ? REPLACEMENT_CHARACTER : character));
    }
    putchar('\n');
}

void finish_json(cJSON *document, bool wanted) {
    char *text = wanted ? cJSON_Print(document) : NULL;
    if (text)
        print_json(text);
    cJSON_free(text);
    cJSON_Delete(document);
}

cJSON *append_object(cJSON *array) {
    cJSON *object = cJSON_CreateObject();
    cJSON_AddItemToArray(array, object);
    return object;
}

// cJSON writes a number that is not finite as null.
void add_candidate(cJSON *object, const vo_db_candidate *candidate, bool is_default) {
    cJSON_AddStringToObject(object, "variant", candidate->variant);
    cJSON_AddNumberToObject(object, "revision", (double)candidate->revision);
    cJSON_AddStringToObject(object, "config", candidate->config);
    cJSON_AddBoolToObject(object, "is_default", is_default);
    cJSON_AddNumberToObject(object, "workspace", (double)candidate->workspace);
    cJSON_AddNumberToObject(object, "median_us", candidate->median_us);
    cJSON_AddNumberToObject(object, "spread", candidate->spread);
    cJSON_AddNumberToObject(object, "error", candidate->error);
    cJSON_AddNumberToObject(object, "error_bound", candidate->error_bound);
}

void add_run(cJSON *object, const vo_db_run *run) {
    cJSON_AddStringToObject(object, "started", run->started);
    cJSON_AddStringToObject(object, "library_version", run->library_version);
    cJSON_AddNumberToObject(object, "driver_version",
                            run->driver_version ? (double)run->driver_version : NAN);
    cJSON_AddNumberToObject(object, "cublaslt_version",
                            run->cublaslt_version ? (double)run->cublaslt_version : NAN);
}

void append_stored_problem(vo_text *text, const vo_db_problem *problem) {
    vo_append(text, "%s%s%s", problem->key, vo_math_named(problem->math) ? " math=tf32" : "",
              problem->deterministic ? "" : " deterministic=0");
}

void append_run(vo_text *text, const vo_db_run *run) {
    vo_append(text, "%.10s with visops %s", run->started, run->library_version);
    if (run->driver_version)
        vo_append(text, ", driver %" PRId64, run->driver_version);
    if (run->cublaslt_version)
        vo_append(text, ", cuBLASLt %" PRId64, run->cublaslt_version);
}

bool has_winner(const vo_db_tuning *tuning) {
    return tuning->count && vo_db_passed(&tuning->candidates[0]);
}

void add_winner(cJSON *object, const vo_db_tuning *tuning) {
    const vo_db_problem *problem = &tuning->problem;
    const vo_db_candidate *winner = &tuning->candidates[0];
    cJSON_AddStringToObject(object, "device", tuning->device.identity);
    cJSON_AddStringToObject(object, "key", problem->key);
    cJSON_AddStringToObject(object, "math", problem->math);
    cJSON_AddBoolToObject(object, "deterministic", problem->deterministic);
    add_candidate(object, winner, vo_db_is_default(tuning, winner));
    cJSON_AddNumberToObject(object, "default_us", problem->default_us);
    cJSON_AddNumberToObject(object, "floor_us", problem->floor_us);
    cJSON_AddNumberToObject(object, "gain", problem->default_us / winner->median_us);
    cJSON_AddNumberToObject(object, "floors", winner->median_us / problem->floor_us);
    add_run(object, &tuning->run);
}

void print_winner_heading(void) {
    printf("%12s %6s %7s  %s\n", "time (us)", "gain", "floors", "problem and winner");
}

void print_winner(const vo_db_tuning *tuning) {
    const vo_db_problem *problem = &tuning->problem;
    const vo_db_candidate *winner = &tuning->candidates[0];
    char line[2 * VO_MAX_KEY];
    vo_text text = VO_TEXT(line);
    append_stored_problem(&text, problem);
    vo_print_line(stdout, "%12.1f %6.2f %7.2f  %s%s%s", winner->median_us,
                  problem->default_us / winner->median_us, winner->median_us / problem->floor_us,
                  problem->label, *problem->label ? ": " : "", line);
    vo_print_line(stdout, "%*s%s %s", WINNER_INDENT, "", winner->variant, winner->config);
}

void append_step(vo_text *text, const vo_range *range, const int64_t *sizes) {
    for (int i = 0; i < range->count; i++) {
        vo_append(text, "%s", i ? " " : "");
        vo_print_size_name(&range->sizes[i], text);
        vo_append(text, "=%" PRId64, sizes[i]);
    }
}

void end_stretch(stretch *s) {
    if (!s->top)
        return;
    char steps[VO_MAX_KEY];
    vo_text text = VO_TEXT(steps);
    append_step(&text, s->range, s->top);
    if (s->bottom != s->top) {
        vo_append(&text, " down to ");
        append_step(&text, s->range, s->bottom);
    }
    vo_print_line(stdout, "%*s%s: %s", s->indent, "", steps, s->kernel);
    s->top = NULL;
}

void extend_stretch(stretch *s, const int64_t *step, const char *kernel) {
    if (strcmp(s->kernel, kernel) != 0)
        end_stretch(s);
    snprintf(s->kernel, sizeof s->kernel, "%s", kernel);
    s->top = s->top ? s->top : step;
    s->bottom = step;
}
