// The commands of visops-tune, and what they share.
#pragma once

#include "tuner/workload.h"

#include <cjson/cJSON.h>
#include <regex.h>

enum { EXIT_DONE = 0, EXIT_FAILED = 1, EXIT_USAGE = 2 };
enum { MAX_DATABASES = 64, WINNER_INDENT = 31 };

typedef struct command_line {
    char **arguments;
    int argument_count;
    visops_context_options context; // with the databases
    const regex_t *only;            // NULL matches all
    const char *only_text, *output;
    int64_t shard, shards;
    double timeout_seconds;
    bool force, stored, largest, json;
} command_line;

int command_tune(const command_line *cli);
int command_list(const command_line *cli);
int command_explain(const command_line *cli);
int command_merge(const command_line *cli);
int command_export(const command_line *cli);
int command_check(const command_line *cli);
int command_report(const command_line *cli);
int command_ops(const command_line *cli);
int command_devices(const command_line *cli);

// Prints to stderr, and returns `exit_status`. Any other text from a user or a database is printed
// by vo_print_line.
VO_PRINTF(2) int complain(int exit_status, const char *format, ...);
// Reports the library's last error: a bad option is wrong usage.
int fail_with(visops_status status);

// Reads the arguments as workload files, and returns whether they are sound. If not, it reports
// every bad line, and then the `consequence`.
bool read_workloads(const command_line *cli, vo_workload *workload, const char *consequence);
bool line_matches(const regex_t *only, const char *label, const char *problem);
// What --device means for stored devices, as vo_device_matches takes it: cuda:N is that GPU's
// model.
visops_status find_device_pattern(const command_line *cli, const char **pattern);

// cJSON would leave out what it has no memory for.
void exit_when_json_lacks_memory(void);
// Prints the document if `wanted`, and frees it.
void finish_json(cJSON *document, bool wanted);
cJSON *append_object(cJSON *array);
void add_candidate(cJSON *object, const vo_db_candidate *candidate, bool is_default);
void add_run(cJSON *object, const vo_db_run *run);

// The key with the preference, as a problem line has them.
void append_stored_problem(vo_text *text, const vo_db_problem *problem);
void append_run(vo_text *text, const vo_db_run *run);

bool has_winner(const vo_db_tuning *tuning);
void add_winner(cJSON *object, const vo_db_tuning *tuning);
void print_winner_heading(void);
void print_winner(const vo_db_tuning *tuning);

// Neighbouring steps that have one kernel, as they are printed from the largest down.
typedef struct stretch {
    const vo_range *range;
    int indent;
    const int64_t *top, *bottom; // NULL while it is empty
    char kernel[VO_MAX_KEY];
} stretch;

// Prints the stretch first if the step has another kernel.
void extend_stretch(stretch *s, const int64_t *step, const char *kernel);
void end_stretch(stretch *s);
// Such as "n=1 h=64 w=64".
void append_step(vo_text *text, const vo_range *range, const int64_t *sizes);
