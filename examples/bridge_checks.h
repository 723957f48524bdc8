// What the tests of the two bridges share. A check that fails ends the program.
#pragma once

#include "support.h"

#include <stdbool.h>

enum { TEST_THREADS = 4 };

#define check(condition)                                                                           \
    ((condition) ? (void)0 : fail("%s:%d: not %s", __FILE__, __LINE__, #condition))
#define RUN_TEST(test) (puts(#test), fflush(stdout), test())

// From -1 to 1, the same for each seed.
void fill_randomly(float *values, int64_t count, uint32_t seed);
void check_close(const float *got, const float *expected, int64_t count);
void check_message(const char *message, const char *words);
// Runs body(argument, index) on several threads at once.
void run_concurrently(void (*body)(void *argument, int index), void *argument);

// Memory in which the first write waits for another thread to write too. So a
// call shows whether it shares its work out, however busy the machine is.
float *watch_writers(size_t bytes);
// Frees that memory. Several threads must have written to it, and none of the process's be
// visops's.
void check_hosts_threads_wrote(void);

// The images [n, c, h, w] of the timings: a UNet's large and small ones, and a VAE's.
enum { TIMED_SHAPES = 3 };
// Nodes that each take the last one's output, and so share the start and the end of a run.
enum { CHAIN = 8 };
extern const int64_t timed_shapes[TIMED_SHAPES][4];
#define GROUP_NORM_LINE "group_norm groups=32 act=silu"

typedef struct contender {
    const char *name;
    void (*run)(void *argument);
    void *argument;
    bool is_chain;
} contender;

// Prints each one's time for a node, and that over the time of direct calls on visops's own
// threads. `data` is the input, gamma, beta and the output.
void time_group_norm(const int64_t *shape, float *const *data, int threads,
                     const contender *contenders, int count);
// The count of threads in "--time THREADS", or 0 without arguments.
int threads_to_time(int argc, char **argv);
