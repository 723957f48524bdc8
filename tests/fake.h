// An operator whose variants do as a test says, and a device with a scripted clock.
#pragma once

#include "tests/support.h"
#include "tuner/tuner.h"

// output [count] = input [count] * weight [1], in place too
typedef struct fake_desc {
    uint64_t struct_size;
    visops_dtype dtype;
    int32_t align;
    int64_t count;
    double eps; // not in the tuning key, and not in the descriptor's first release
} fake_desc;

enum { FAKE_INPUT, FAKE_WEIGHT, FAKE_OUTPUT };

typedef struct fake_run {
    float *input, *output, *workspace;
    float weight;
    int64_t count;
    bool has_packed_weights, is_timed;
    int packed_tile; // that the variant's own packing was made for, or 0
} fake_run;

typedef struct fake_variant {
    const char *name; // NULL ends a list
    double us;        // of a call, on the scripted clock
    int revision;
    bool has_tiles; // a knob, "tile", of 8 or 16
    bool packs;     // in a layout for its tile, which is 16 by default above 4096 elements
    bool has_depth; // if it packs: a second knob, which is 2 by default above 4096 elements, or 1
    bool declines, in_tf32, nondeterministic;
    int64_t multiple, most; // of the counts that it takes, unless 0
    int64_t workspace;
    visops_status (*run)(const fake_run *run); // NULL is fake_multiply
} fake_variant;

extern const vo_operator fake_operator;

// Replaces the variants of fake_operator. The operator's own estimate favours earlier ones.
void set_fake_variants(const fake_variant *variants);
#define FAKE_VARIANTS(...) set_fake_variants((const fake_variant[]){__VA_ARGS__, {0}})
visops_status fake_multiply(const fake_run *run);
visops_status fake_fail(const fake_run *run);

vo_line fake_line(int64_t count);
visops_status fake_select(visops_context *context, const vo_line *line, visops_plan **plan);

// Each lap on the scripted clock is off by up to this share, either way.
extern double fake_jitter;
// Each lap makes all later ones slower by this share of their scripted time.
extern double fake_drift;
// The laps that this process has timed.
extern int fake_laps;
extern const vo_worker_options fake_worker;
// The fake device's threads, which tell it from its siblings.
extern int fake_units;
visops_status open_fake_context(const visops_context_options *options, visops_context **context);
// A context on the fake device, with these databases.
visops_context *fake_context(const char *first, const char *second);

// The source and variant that a new context picks, as in "tuned fast". `path` may be NULL.
const char *fake_choice(const char *path, const vo_line *line);

// Why it picks that.
const char *fake_reason(const char *path, const vo_line *line);

// A cmocka set-up: test_database_path names a file that is not there yet.
int use_new_database(void **state);
extern char test_database_path[];
// Tunes one line on the fake device, which must succeed.
void tune_into(const char *path, const vo_line *line);
// Stores tunings for a real device without running anything. Each has one row: its default.
void store_defaults(const char *path, const vo_line *lines, int count, const vo_device *device);
// The problems in a file that have a winner.
visops_status count_winners(const char *path, int *count);
void assert_winners(const char *path, int expected);
// Runs a script on a database, behind visops's back.
void run_sql(const char *path, const char *script);
// The first value that a query gives, as text.
const char *ask_sql(const char *path, const char *query);
