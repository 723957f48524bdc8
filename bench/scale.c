// visops-scale: what a large exported database costs to open, and an uncached select() on it.
// Its problems are a workload's lines at random sizes, with made-up times.
#include "bench/program.h"
#include "core/hash.h"
#include "tuner/ship.h"
#include "tuner/tuner.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum { OPENINGS = 5, SELECTS = 8000, PATIENCE = 1000 };
enum { TUNED, BORROWED, DEFAULT, SOURCES };
static const char *const source_names[SOURCES] = {"tuned", "borrowed", "default"};

// It is shared with the child processes that measure.
typedef struct study {
    const program *program;
    int problems;
    char full[64], exported[64];
    char identity[256];
    double open_ms, peak_mb;
    double median_us[SOURCES], worst_us[SOURCES]; // over all lines, and of the slowest line
    char message[VO_MAX_MESSAGE];
} study;

// Half of the sizes change, by up to a factor of four either way.
static bool resize(vo_problem *problem, vo_random *random) {
    for (const vo_field *field = problem->op->fields; field->name; field++) {
        int64_t *sizes = (int64_t *)((char *)&problem->desc + field->offset);
        if (!(field->flags & VO_REQUIRED) || field->flags & VO_NOT_A_SIZE ||
            field->size < sizeof *sizes)
            continue;
        const int64_t count = field->kind == VO_FIELD_LIST ? ((vo_list *)sizes)->count : 1;
        for (int64_t i = 0; i < count; i++)
            if (vo_random_below(random, 2))
                sizes[i] =
                    (int64_t)ceil((double)sizes[i] * exp2(4 * vo_random_uniform(random) - 2));
    }
    return vo_problem_settle(problem) == VISOPS_OK;
}

// The same seed gives the same distinct problems.
typedef struct problem_source {
    const vo_workload *workload;
    const vo_device *device;
    vo_random random;
    vo_map drawn;
    size_t origin; // the line that the last one came from
} problem_source;

// A problem that one of visops's own kernels serves by default.
static visops_status draw(problem_source *from, vo_line *line, vo_candidate *usual) {
    for (int attempt = 0; attempt < PATIENCE; attempt++) {
        from->origin = (size_t)vo_random_below(&from->random, (int64_t)from->workload->count);
        *line = from->workload->lines[from->origin];
        line->label[0] = '\0';
        if (vo_needs_search(line->problem.op, from->device) ||
            !resize(&line->problem, &from->random))
            continue;
        // A tuning also serves the same problem under other preferences.
        const uint64_t hash = vo_tuning_hash(&line->problem, &vo_default_preference);
        vo_kernel kernel;
        if (vo_map_get(&from->drawn, hash) ||
            vo_prepare_default(&(vo_request){&line->problem, from->device, &line->preference, NULL},
                               &kernel) != VISOPS_OK)
            continue;
        *usual = (vo_candidate){kernel.variant, kernel.config};
        return vo_map_set(&from->drawn, hash, 1);
    }
    return vo_invalid("the workload gives too few problems for visops's own kernels");
}

// Two rows, which an export both keeps, as the second needs less workspace.
static visops_status put_problem(vo_db *db, problem_source *from) {
    static vo_board board;
    vo_candidate usual;
    VO_TRY(draw(from, &board.line, &usual));
    board.identity = from->device->identity;
    board.floor_us = 8.25;
    board.trial_count = 0;
    for (int i = 0; i < 2; i++) {
        vo_board_add(&board, from->device, &usual, true);
        vo_trial *trial = &board.trials[i];
        trial->verdict = VO_PASSED;
        trial->workspace += i ? 0 : VO_MIB;
        trial->median_us = 10.5;
        trial->spread = trial->error = 1e-3 * vo_random_uniform(&(vo_random){from->random.state});
    }
    return vo_put_board(db, &board, 1, "2000-01-01T00:00:00.000000Z");
}

static visops_status write_database(study *s, visops_context *plain) {
    problem_source from = {.workload = &s->program->workload, .device = &plain->device};
    vo_db *db;
    memcpy(s->identity, plain->device.identity.text, sizeof s->identity);
    VO_TRY(vo_db_open_for_writing(s->full, &db));
    VO_TRY(vo_db_begin(db));
    for (int i = 0; i < s->problems; i++)
        VO_TRY(put_problem(db, &from));
    VO_TRY(vo_db_end(db, VISOPS_OK));
    vo_db_close(db);
    return vo_export(s->full, NULL, s->exported, &(vo_tally){0});
}

static visops_status open_exported(const study *s, visops_context **context) {
    visops_context_options options = s->program->options;
    options.databases = (const char *const[]){s->exported};
    options.database_count = 1;
    options.cache_capacity = 0;
    return visops_context_create(&options, context);
}

static double peak_mb(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return 1024e-6 * (double)usage.ru_maxrss;
}

static visops_status time_opening(study *s, visops_context *plain) {
    (void)plain;
    double ms[OPENINGS];
    const double before = peak_mb();
    for (int i = 0; i < OPENINGS; i++) {
        visops_context *context;
        const double start = vo_seconds();
        VO_TRY(open_exported(s, &context));
        ms[i] = 1e3 * (vo_seconds() - start);
        if (i == 0)
            s->peak_mb = peak_mb() - before;
        visops_context_release(context);
    }
    s->open_ms = median(ms, OPENINGS);
    return VISOPS_OK;
}

typedef struct sample {
    vo_line line;
    size_t origin;
    double us;
} sample;

static visops_status time_source(study *s, visops_context *context, sample *samples, int source) {
    static double us[SELECTS];
    for (sample *each = samples; each < samples + SELECTS; each++) {
        const vo_problem *problem = &each->line.problem;
        visops_plan *plan;
        const double start = vo_seconds();
        VO_TRY(
            vo_select_typed(context, problem->op, &problem->desc, &each->line.preference, &plan));
        const bool was_tuned = plan->choice.source == VISOPS_SOURCE_TUNED;
        visops_plan_release(plan);
        each->us = us[each - samples] = 1e6 * (vo_seconds() - start);
        if (was_tuned != (source == TUNED))
            return vo_invalid("a plan that should be %s is not", source_names[source]);
    }
    s->median_us[source] = median(us, SELECTS);
    s->worst_us[source] = 0;
    for (size_t origin = 0; origin < s->program->workload.count; origin++) {
        size_t count = 0;
        for (const sample *each = samples; each < samples + SELECTS; each++)
            if (each->origin == origin)
                us[count++] = each->us;
        s->worst_us[source] = fmax(s->worst_us[source], count ? median(us, count) : 0);
    }
    return VISOPS_OK;
}

// The database holds the first problems that are drawn, and not those after them.
static visops_status time_selecting(study *s, visops_context *plain) {
    static sample stored[SELECTS], absent[SELECTS];
    problem_source from = {.workload = &s->program->workload, .device = &plain->device};
    for (int i = 0; i < s->problems + SELECTS; i++) {
        sample *each = i < s->problems ? &stored[i % SELECTS] : &absent[i - s->problems];
        VO_TRY(draw(&from, &each->line, &(vo_candidate){0}));
        each->origin = from.origin;
    }
    visops_context *context;
    VO_TRY(open_exported(s, &context));
    VO_TRY(time_source(s, context, stored, TUNED));
    VO_TRY(time_source(s, context, absent, BORROWED));
    return time_source(s, plain, absent, DEFAULT);
}

// A new process has its own peak of memory. It starts the device before the step does anything.
static visops_status in_child(visops_status (*step)(study *s, visops_context *plain), study *s) {
    snprintf(s->message, sizeof s->message, "a measuring process died");
    fflush(stdout);
    const pid_t child = fork();
    if (child == 0) {
        visops_context_options options = s->program->options;
        options.cache_capacity = 0;
        visops_context *plain;
        const bool done = visops_context_create(&options, &plain) == VISOPS_OK &&
                          vo_device_enter(&plain->device, &(int){0}) == VISOPS_OK &&
                          step(s, plain) == VISOPS_OK;
        snprintf(s->message, sizeof s->message, "%s", visops_last_error());
        _exit(!done);
    }
    int status;
    if (child < 0 || waitpid(child, &status, 0) < 0)
        return vo_fail(VISOPS_DEVICE_ERROR, "no process: %s", strerror(errno));
    return status ? vo_fail(VISOPS_DEVICE_ERROR, "%s", s->message) : VISOPS_OK;
}

static void report(const study *s, bool is_first) {
    struct stat file = {0};
    stat(s->exported, &file);
    cJSON *object = add_result(s->program);
    cJSON_AddNumberToObject(object, "problems", s->problems);
    cJSON_AddNumberToObject(object, "file_mb", 1e-6 * (double)file.st_size);
    cJSON_AddNumberToObject(object, "open_ms", s->open_ms);
    cJSON_AddNumberToObject(object, "peak_mb", s->peak_mb);
    cJSON *medians = cJSON_AddObjectToObject(object, "select_us");
    cJSON *worsts = cJSON_AddObjectToObject(object, "slowest_line_select_us");
    for (int source = 0; source < SOURCES; source++) {
        cJSON_AddNumberToObject(medians, source_names[source], s->median_us[source]);
        cJSON_AddNumberToObject(worsts, source_names[source], s->worst_us[source]);
    }
    if (!s->program->as_text)
        return;
    if (is_first)
        printf("%s\n%8s %8s %8s %8s   uncached select in us: median (slowest line)\n", s->identity,
               "problems", "file MB", "open ms", "peak MB");
    printf("%8d %8.1f %8.1f %8.1f", s->problems, 1e-6 * (double)file.st_size, s->open_ms,
           s->peak_mb);
    for (int source = 0; source < SOURCES; source++)
        printf("   %s %.1f (%.1f)", source_names[source], s->median_us[source],
               s->worst_us[source]);
    putchar('\n');
}

static visops_status measure_size(study *s, bool is_first) {
    VO_TRY(in_child(write_database, s));
    VO_TRY(in_child(time_opening, s));
    VO_TRY(in_child(time_selecting, s));
    report(s, is_first);
    return VISOPS_OK;
}

static visops_status measure(program *p) {
    static const int sizes[] = {10000, 100000};
    char folder[] = "/tmp/visops-scale-XXXXXX";
    study *s = mmap(NULL, sizeof *s, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (s == MAP_FAILED || !mkdtemp(folder))
        return vo_fail(VISOPS_DEVICE_ERROR, "%s: %s", folder, strerror(errno));
    s->program = p;
    snprintf(s->full, sizeof s->full, "%s/full.db", folder);
    snprintf(s->exported, sizeof s->exported, "%s/exported.db", folder);
    visops_status status = VISOPS_OK;
    for (int i = 0; i < VO_COUNT(sizes) && status == VISOPS_OK; i++) {
        s->problems = sizes[i];
        status = measure_size(s, i == 0);
        unlink(s->full);
        unlink(s->exported);
    }
    rmdir(folder);
    return status;
}

int main(int count, char **words) {
    return run_program(count, words, false, measure);
}
