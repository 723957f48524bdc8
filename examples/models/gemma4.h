// What Gemma 4's tower and its inputs share.
#pragma once

#include "model.h"

typedef struct settings {
    int width, heads, head_width, layers, hidden, patch, pool, positions;
    bool clips;
    const char *act;
    double eps;
} settings;

settings gemma4_settings(config c);
// Its `process` and `tabulate`.
void gemma4_process(const tower *t, request *r);
void gemma4_tabulate(const tower *t, request *r);
