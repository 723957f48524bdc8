// Messages, JSON and the table of winners.
#include "tuner/cli/cli.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

int complain(int exit_status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fputs("visops-tune: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    return exit_status;
}

void finish_json(cJSON *document, bool wanted) {
    char *text = wanted ? cJSON_Print(document) : NULL;
    if (text)
        puts(text);
    cJSON_free(text);
    cJSON_Delete(document);
}

cJSON *append_object(cJSON *array) {
    cJSON *object = cJSON_CreateObject();
    cJSON_AddItemToArray(array, object);
    return object;
}

// cJSON writes a number that is not finite as null.
void add_candidate(cJSON *object, const vo_db_candidate *candidate) {
    cJSON_AddStringToObject(object, "variant", candidate->variant);
    cJSON_AddNumberToObject(object, "revision", (double)candidate->revision);
    cJSON_AddStringToObject(object, "config", candidate->config);
    cJSON_AddBoolToObject(object, "is_default", candidate->is_default);
    cJSON_AddNumberToObject(object, "workspace", (double)candidate->workspace);
    cJSON_AddNumberToObject(object, "median_us", candidate->median_us);
    cJSON_AddNumberToObject(object, "spread", candidate->spread);
    cJSON_AddNumberToObject(object, "error", candidate->error);
    cJSON_AddNumberToObject(object, "error_bound", candidate->error_bound);
}

void add_winner(cJSON *object, const vo_db_row *row) {
    cJSON_AddStringToObject(object, "device", row->device);
    cJSON_AddStringToObject(object, "key", row->problem.key);
    cJSON_AddStringToObject(object, "math", row->problem.math);
    cJSON_AddBoolToObject(object, "deterministic", row->problem.deterministic);
    add_candidate(object, &row->candidate);
    cJSON_AddNumberToObject(object, "default_us", row->default_us);
    cJSON_AddNumberToObject(object, "floor_us", row->problem.floor_us);
    cJSON_AddNumberToObject(object, "gain", row->default_us / row->candidate.median_us);
    cJSON_AddNumberToObject(object, "floors", row->candidate.median_us / row->problem.floor_us);
}

void print_winner_heading(void) {
    printf("%12s %6s %7s  %s\n", "time (us)", "gain", "floors", "problem and winner");
}

void print_winner(const vo_db_row *row) {
    const vo_db_problem *problem = &row->problem;
    const double time = row->candidate.median_us;
    printf("%12.1f %6.2f %7.2f  %s%s%s", time, row->default_us / time, time / problem->floor_us,
           problem->label, *problem->label ? ": " : "", problem->key);
    if (strcmp(problem->math, "full") != 0)
        printf(" math=%s", problem->math);
    printf("%s\n%31s%s %s\n", problem->deterministic ? "" : " deterministic=0", "",
           row->candidate.variant, row->candidate.config);
}

int fail_to_open(visops_status status) {
    return complain(status == VISOPS_INVALID_ARGUMENT ? EXIT_USAGE : EXIT_FAILED, "%s",
                    visops_last_error());
}
