#include "bench/program.h"

#include <errno.h>
#include <getopt.h>
#include <math.h>
#include <stdlib.h>

enum { EXIT_USAGE = 2 };

static bool read_options(int count, char **words, bool takes_database, program *p) {
    static const struct option known[] = {{"device", required_argument, NULL, 'd'},
                                          {"db", required_argument, NULL, 'b'},
                                          {"json", no_argument, NULL, 'j'},
                                          {0}};
    static const char *database;
    for (int letter; (letter = getopt_long(count, words, "", known, NULL)) != -1;) {
        if (letter == 'd')
            p->options.device = optarg;
        else if (letter == 'b')
            database = optarg;
        else if (letter == 'j')
            p->as_text = false;
        else
            return false;
    }
    p->options.databases = &database;
    p->options.database_count = database != NULL;
    p->options.record = "";
    return optind == count - 1 && takes_database == (database != NULL);
}

int run_program(int count, char **words, bool takes_database, visops_status (*measure)(program *)) {
    const char *name = program_invocation_short_name;
    program p = {.options = VISOPS_CONTEXT_OPTIONS_INIT, .as_text = true};
    if (!read_options(count, words, takes_database, &p)) {
        fprintf(stderr, "usage: %s WORKLOAD%s [--device cpu|cuda[:N]] [--json]\n", name,
                takes_database ? " --db FILE" : "");
        return EXIT_USAGE;
    }
    p.results = cJSON_CreateArray();
    visops_status status = vo_invalid("the workload has bad lines, or no problem line");
    if (vo_workload_read(words[optind], &p.workload, stderr) && p.workload.count)
        status = measure(&p);
    char *text = status == VISOPS_OK && !p.as_text ? cJSON_Print(p.results) : NULL;
    if (text)
        puts(text);
    if (status != VISOPS_OK)
        fprintf(stderr, "%s: %s\n", name, visops_last_error());
    cJSON_free(text);
    cJSON_Delete(p.results);
    vo_workload_free(&p.workload);
    return status == VISOPS_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}

cJSON *add_result(const program *p) {
    cJSON *object = cJSON_CreateObject();
    cJSON_AddItemToArray(p->results, object);
    return object;
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

double median(double *values, size_t count) {
    qsort(values, count, sizeof *values, ascending);
    return values[count / 2];
}

void add_ratio(ratios *all, double ratio) {
    all->count++;
    all->log_sum += log(ratio);
    all->worst = fmax(all->worst, ratio);
}

double geometric_mean(const ratios *all) {
    return exp(all->log_sum / all->count);
}

void add_ratios(cJSON *object, const char *name, const ratios *all) {
    char worst[64];
    snprintf(worst, sizeof worst, "%s_worst", name);
    cJSON_AddNumberToObject(object, name, geometric_mean(all));
    cJSON_AddNumberToObject(object, worst, all->worst);
}
