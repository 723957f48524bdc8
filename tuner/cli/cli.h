// The commands of visops-tune, and the output that they share.
#pragma once

#include "db/db.h"
#include "visops/context.h"

#include <cjson/cJSON.h>

enum { EXIT_DONE = 0, EXIT_FAILED = 1, EXIT_USAGE = 2 };
enum { MAX_DATABASES = 64 };

typedef struct command_line {
    char **arguments;
    int argument_count;
    visops_context_options context; // with the databases
    const char *only;
    double timeout_seconds;
    bool force, json;
} command_line;

int command_tune(const command_line *cli);
int command_list(const command_line *cli);
int command_explain(const command_line *cli);
int command_ops(const command_line *cli);
int command_devices(const command_line *cli);

// Prints to stderr, and returns `exit_status`.
VO_PRINTF(2) int complain(int exit_status, const char *format, ...);

// Reports why a device or database did not open: a bad option is wrong usage.
int fail_to_open(visops_status status);

// Prints the document if `wanted`, and frees it.
void finish_json(cJSON *document, bool wanted);
cJSON *append_object(cJSON *array);
void add_candidate(cJSON *object, const vo_db_candidate *candidate);

void add_winner(cJSON *object, const vo_db_row *row);
void print_winner_heading(void);
void print_winner(const vo_db_row *row);
