#include "tuner/workload.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

visops_status vo_workload_add(vo_workload *workload, const vo_line *line) {
    if (workload->count == workload->capacity) {
        vo_line *grown = reallocarray(workload->lines, 2 * workload->capacity + 64, sizeof *grown);
        if ((workload->lacks_memory = !grown))
            return vo_out_of_memory();
        workload->lines = grown;
        workload->capacity = 2 * workload->capacity + 64;
    }
    workload->lines[workload->count++] = *line;
    return VISOPS_OK;
}

void vo_workload_free(vo_workload *workload) {
    free(workload->lines);
    vo_map_clear(&workload->calls);
}

int64_t vo_workload_calls(const vo_workload *workload, const vo_line *step) {
    return vo_map_get(&workload->calls, vo_line_hash(step));
}

bool vo_workload_steps(const vo_workload *workload, const vo_line *line, vo_steps *steps) {
    vo_list_steps(&line->problem, &line->range, steps);
    vo_steps wanted = {0};
    bool was_called = false;
    for (int i = 0; i < steps->count; i++) {
        const vo_line step = vo_line_at(line, steps->sizes[i]);
        const bool has_calls = vo_workload_calls(workload, &step) > 0;
        was_called |= has_calls;
        if (has_calls || i == steps->count - 1)
            memcpy(wanted.sizes[wanted.count++], steps->sizes[i], sizeof *wanted.sizes);
    }
    if (was_called)
        *steps = wanted;
    return was_called;
}

// Recordings that were joined have several comments for one step.
static visops_status add_calls(vo_workload *workload, const vo_line *step, int64_t calls) {
    const int64_t sum = vo_min(vo_workload_calls(workload, step) + calls, INT64_MAX / 2);
    return sum ? vo_map_set(&workload->calls, vo_line_hash(step), sum) : VISOPS_OK;
}

static visops_status add_line(vo_workload *workload, const char *text) {
    vo_line line;
    int64_t calls;
    if (vo_parse_calls(text, &line, &calls))
        return add_calls(workload, &line, calls);
    VO_TRY(vo_line_parse(text, &vo_default_preference, &line));
    return line.problem.op ? vo_workload_add(workload, &line) : VISOPS_OK;
}

bool vo_workload_read(const char *path, vo_workload *workload, FILE *errors) {
    const bool is_stdin = !strcmp(path, "-");
    FILE *file = is_stdin ? stdin : fopen(path, "re");
    if (!file) {
        vo_print_line(errors, "%s: %s", path, strerror(errno));
        return false;
    }
    bool clean = true, readable = true;
    for (long number = 1; readable && !workload->lacks_memory && !feof(file); number++) {
        char text[VO_MAX_LINE_WITH_COMMENT + 1];
        readable = vo_line_read(file, text) == VISOPS_OK;
        if (readable && add_line(workload, text) == VISOPS_OK)
            continue;
        vo_print_line(errors, "%s:%ld: %s", is_stdin ? "stdin" : path, number, visops_last_error());
        clean = false;
    }
    if (!is_stdin)
        fclose(file);
    return clean;
}

visops_status vo_workload_keep_shard(vo_workload *workload, int64_t shard, int64_t shards) {
    vo_map turns = {0};
    visops_status status = VISOPS_OK;
    size_t kept = 0;
    for (size_t i = 0; i < workload->count && status == VISOPS_OK; i++) {
        const vo_line *line = &workload->lines[i];
        const uint64_t hash = vo_line_hash(line);
        if (!vo_map_get(&turns, hash))
            status = vo_map_set(&turns, hash, (int64_t)turns.count + 1);
        if (vo_map_get(&turns, hash) % shards == shard % shards)
            workload->lines[kept++] = *line;
    }
    workload->count = kept;
    vo_map_clear(&turns);
    return status;
}
