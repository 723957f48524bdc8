// What tuning has gained for a whole workload, with each step weighted by its calls.
#pragma once

#include "tuner/workload.h"

enum { SUMMARY_LINES = 5 };

typedef struct weighed {
    double calls, before_us, after_us; // by the default kernels, and by the winners
} weighed;

typedef struct summary {
    bool is_recorded; // or else each step counts as one call
    weighed all;
    struct heavy_line {
        weighed time;
        char name[VO_MAX_KEY];
    } heaviest[SUMMARY_LINES + 1];
    int count;
} summary;

void weigh_step(weighed *line, double calls, const vo_db_tuning *tuning);
void add_to_summary(summary *s, const char *name, weighed line);
void print_summary(const summary *s);
