// What the benchmark's C programs share: their command line, and a median.
#pragma once

#include "tuner/workload.h"

#include <cjson/cJSON.h>

typedef struct program {
    vo_workload workload; // not empty
    visops_context_options options;
    cJSON *results; // an array, which --json prints
    bool as_text;
} program;

// The main() of `NAME WORKLOAD [--device cpu|cuda[:N]] [--db FILE] [--json]`.
int run_program(int count, char **words, bool takes_database, visops_status (*measure)(program *));
cJSON *add_result(const program *p);

// Sorts the values.
double median(double *values, size_t count);

typedef struct ratios {
    int count;
    double log_sum, worst;
} ratios;

void add_ratio(ratios *all, double ratio);
double geometric_mean(const ratios *all);
// As `name`, and NAME_worst.
void add_ratios(cJSON *object, const char *name, const ratios *all);
