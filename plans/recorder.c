// The file is the one shared state. Under its lock, a recorder first reads what others have added.
// It is opened anew each time, so it can be moved away while engines run.
#include "plans/recorder.h"

#include "core/files.h"
#include "core/locks.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

enum { PATIENCE_MILLISECONDS = 2000, MAX_WRITTEN_LINE = VO_MAX_KEY + 64 };

struct vo_recorder {
    vo_mutex lock;
    char *path;
    int64_t limit;
    bool is_locked_out; // the last wait for the file's lock was in vain
    vo_map warned;      // hashes of messages
    vo_counters counters;

    // What has been read. Its last bytes tell whether the file is still the same one.
    vo_map problems, lines_of_operator;
    vo_map calls; // from a step to one past the offset of the comment that has its calls
    off_t bytes_read;
    char ending[VO_MAX_KEY];
    char text[VO_MAX_LINE_WITH_COMMENT + 1];
};

static visops_status system_failure(void) {
    return vo_invalid("%s", strerror(errno));
}

// A holder that has stopped must not stop select().
static visops_status lock_file(vo_recorder *r, int descriptor) {
    for (int waited = 0; flock(descriptor, LOCK_EX | LOCK_NB); waited++) {
        if (errno != EWOULDBLOCK)
            return system_failure();
        r->is_locked_out |= waited == PATIENCE_MILLISECONDS;
        if (r->is_locked_out)
            return vo_fail(VISOPS_DEVICE_ERROR, "another process keeps it locked");
        usleep(1000);
    }
    r->is_locked_out = false;
    return VISOPS_OK;
}

// The bytes before `end`, or zeros if the file is shorter.
static void read_ending(int descriptor, off_t end, char ending[VO_MAX_KEY]) {
    const off_t wanted = vo_min(end, VO_MAX_KEY);
    const ssize_t got = pread(descriptor, ending, (size_t)wanted, end - wanted);
    const size_t kept = got == wanted ? (size_t)got : 0;
    memset(ending + kept, 0, VO_MAX_KEY - kept);
}

static uint64_t operator_hash(const vo_problem *problem) {
    return vo_hash_text(VO_HASH_START, problem->op->name);
}

static visops_status remember(vo_recorder *r, const vo_line *line) {
    const uint64_t op = operator_hash(&line->problem);
    VO_TRY(vo_map_set(&r->problems, vo_line_hash(line), 1));
    return vo_map_set(&r->lines_of_operator, op, vo_map_get(&r->lines_of_operator, op) + 1);
}

static void forget(vo_recorder *r) {
    vo_map_clear(&r->problems);
    vo_map_clear(&r->lines_of_operator);
    vo_map_clear(&r->calls);
    r->bytes_read = 0;
}

// A line that does not parse may be a later release's.
static visops_status read_new_lines(vo_recorder *r, FILE *file) {
    if (fseeko(file, r->bytes_read, SEEK_SET))
        return system_failure();
    while (!feof(file)) {
        vo_line line;
        int64_t calls;
        const off_t offset = ftello(file);
        VO_TRY(vo_line_read(file, r->text));
        if (vo_parse_calls(r->text, &line, &calls))
            VO_TRY(vo_map_set(&r->calls, vo_line_hash(&line), offset + 1));
        else if (vo_line_parse(r->text, &vo_default_preference, &line) == VISOPS_OK &&
                 line.problem.op)
            VO_TRY(remember(r, &line));
    }
    r->bytes_read = ftello(file);
    read_ending(fileno(file), r->bytes_read, r->ending);
    return VISOPS_OK;
}

static visops_status catch_up(vo_recorder *r, FILE *file) {
    char ending[VO_MAX_KEY];
    read_ending(fileno(file), r->bytes_read, ending);
    if (memcmp(ending, r->ending, sizeof ending) != 0)
        forget(r);
    const visops_status status = read_new_lines(r, file);
    if (status != VISOPS_OK)
        forget(r);
    return status;
}

// Gives the offset at which the line starts.
static visops_status append_text(vo_recorder *r, int descriptor, const char *words, off_t *offset) {
    char line[MAX_WRITTEN_LINE];
    const bool mid_line = r->bytes_read && r->ending[vo_min(r->bytes_read, VO_MAX_KEY) - 1] != '\n';
    vo_text text = VO_TEXT(line);
    vo_append(&text, "%s%s\n", mid_line ? "\n" : "", words);
    if (!vo_write_all(descriptor, line, text.length)) {
        // Half a line could be another valid one.
        const visops_status status = system_failure();
        return ftruncate(descriptor, r->bytes_read) ? system_failure() : status;
    }
    *offset = r->bytes_read + mid_line;
    r->bytes_read += (off_t)text.length;
    read_ending(descriptor, r->bytes_read, r->ending);
    return VISOPS_OK;
}

static visops_status append_problem(vo_recorder *r, int descriptor, const void *untyped) {
    const vo_line *line = untyped;
    if (vo_map_get(&r->problems, vo_line_hash(line)))
        return VISOPS_OK;
    if (vo_map_get(&r->lines_of_operator, operator_hash(&line->problem)) >= r->limit)
        return vo_invalid("it has reached its limit of %" PRId64 " %s lines", r->limit,
                          line->problem.op->name);
    char canonical[VO_MAX_KEY];
    off_t offset;
    vo_print_canonical(line, canonical);
    VO_TRY(append_text(r, descriptor, canonical, &offset));
    return remember(r, line);
}

// Whether the file has the step's comment there, as a recorder writes it.
static bool read_calls(int descriptor, off_t offset, const vo_line *step, int64_t *calls) {
    char there[MAX_WRITTEN_LINE] = "", expected[MAX_WRITTEN_LINE];
    vo_line same;
    if (offset < 0 || pread(descriptor, there, sizeof there - 1, offset) < 0)
        return false;
    there[strcspn(there, "\r\n")] = '\0';
    if (!vo_parse_calls(there, &same, calls))
        return false;
    vo_text text = VO_TEXT(expected);
    vo_print_calls(step, *calls, &text);
    return !strcmp(there, expected);
}

// Linux's pwrite would append too.
static visops_status overwrite(vo_recorder *r, int descriptor, const vo_text *text, off_t offset) {
    const bool written =
        !fcntl(descriptor, F_SETFL, 0) &&
        pwrite(descriptor, text->data, text->length, offset) == (ssize_t)text->length;
    if (!written || fcntl(descriptor, F_SETFL, O_APPEND))
        return system_failure();
    read_ending(descriptor, r->bytes_read, r->ending);
    return VISOPS_OK;
}

static visops_status add_calls(vo_recorder *r, int descriptor, const vo_line *step, int64_t calls) {
    const uint64_t hash = vo_line_hash(step);
    off_t offset = vo_map_get(&r->calls, hash) - 1;
    int64_t before;
    const bool is_there = read_calls(descriptor, offset, step, &before);
    char comment[MAX_WRITTEN_LINE];
    vo_text text = VO_TEXT(comment);
    vo_print_calls(step, calls + (is_there ? before : 0), &text);
    if (is_there)
        return overwrite(r, descriptor, &text, offset);
    VO_TRY(append_text(r, descriptor, comment, &offset));
    return vo_map_set(&r->calls, hash, offset + 1);
}

static visops_status move_calls(vo_recorder *r, int descriptor, const vo_counted *counted) {
    const visops_status status = vo_has_calls(counted, counted->untuned)
                                     ? append_problem(r, descriptor, &counted->line)
                                     : VISOPS_OK;
    const bool is_recorded = vo_map_get(&r->problems, vo_line_hash(&counted->line));
    vo_steps steps;
    vo_list_steps(&counted->line.problem, &counted->line.range, &steps);
    for (int step = 0; step < steps.count; step++) {
        const int64_t calls = (int64_t)atomic_exchange(&counted->calls[step], 0);
        if (!calls || !is_recorded)
            continue;
        const vo_line line = vo_line_at(&counted->line, steps.sizes[step]);
        VO_TRY(add_calls(r, descriptor, &line, calls));
    }
    return status;
}

// One operator's limit does not stop the others.
static visops_status move_all_calls(vo_recorder *r, int descriptor, const void *unused) {
    (void)unused;
    char failure[VO_MAX_MESSAGE] = "";
    for (size_t i = 0; i < r->counters.count; i++)
        if (vo_has_calls(&r->counters.lines[i], UINT32_MAX) &&
            move_calls(r, descriptor, &r->counters.lines[i]) != VISOPS_OK)
            snprintf(failure, sizeof failure, "%s", visops_last_error());
    return *failure ? vo_invalid("%s", failure) : VISOPS_OK;
}

typedef visops_status (*change)(vo_recorder *r, int descriptor, const void *argument);

// Without a change, it only reads.
static visops_status update(vo_recorder *r, change apply, const void *argument) {
    struct stat there;
    if (!stat(r->path, &there) && !S_ISREG(there.st_mode))
        return vo_invalid("not a regular file");
    vo_reserve_standard_streams();
    FILE *file = fopen(r->path, "a+e");
    if (!file)
        return system_failure();
    visops_status status = lock_file(r, fileno(file));
    if (status == VISOPS_OK)
        status = catch_up(r, file);
    if (status == VISOPS_OK && apply)
        status = apply(r, fileno(file), argument);
    // Closing alone would leave the lock to a child that was spawned meanwhile.
    flock(fileno(file), LOCK_UN);
    fclose(file);
    return status;
}

static void enter(vo_recorder *r) {
    vo_hold_forks();
    vo_lock(&r->lock);
}

// Warns once of each way to fail.
static void leave(vo_recorder *r, visops_status status) {
    bool is_new_failure = false;
    if (status != VISOPS_OK) {
        const uint64_t message = vo_hash_text(VO_HASH_START, visops_last_error());
        is_new_failure = !vo_map_get(&r->warned, message);
        (void)vo_map_set(&r->warned, message, 1);
    }
    vo_unlock(&r->lock);
    vo_allow_forks();
    if (is_new_failure)
        vo_log(VISOPS_LOG_WARNING, "not recording to %s: %s", r->path, visops_last_error());
}

void vo_record(vo_recorder *r, const vo_line *line) {
    enter(r);
    leave(r, update(r, append_problem, line));
}

atomic_ullong *vo_count_calls(vo_recorder *r, const vo_counted *wanted) {
    enter(r);
    atomic_ullong *calls = vo_counters_for(&r->counters, wanted, r->limit);
    leave(r, VISOPS_OK);
    return calls;
}

void vo_record_calls(vo_recorder *r) {
    enter(r);
    bool has_calls = false;
    for (size_t i = 0; i < r->counters.count && !has_calls; i++)
        has_calls = vo_has_calls(&r->counters.lines[i], UINT32_MAX);
    leave(r, has_calls ? update(r, move_all_calls, NULL) : VISOPS_OK);
}

// The engine may change its folder later.
static visops_status start(vo_recorder *r, const char *path) {
    char *folder = path[0] == '/' ? NULL : getcwd(NULL, 0);
    const int length = asprintf(&r->path, "%s%s%s", folder ? folder : "", folder ? "/" : "", path);
    free(folder);
    if (length < 0) {
        r->path = NULL;
        return vo_out_of_memory();
    }
    vo_hold_forks();
    const visops_status status = update(r, NULL, NULL);
    vo_allow_forks();
    return r->is_locked_out ? VISOPS_OK : status;
}

visops_status vo_recorder_open(const visops_context_options *options, vo_recorder **recorder) {
    *recorder = NULL;
    if (options->record_limit < 0)
        return vo_invalid("record_limit is %" PRId32 ": must be 0 or more", options->record_limit);
    const char *path = options->record ? options->record : getenv("VISOPS_RECORD");
    if (!path || !*path)
        return VISOPS_OK;
    vo_recorder *r = calloc(1, sizeof *r);
    if (!r)
        return vo_out_of_memory();
    r->limit = options->record_limit;
    const visops_status status = start(r, path);
    if (status != VISOPS_OK) {
        vo_recorder_close(r);
        return vo_fail(status, "%s: %s: %s", options->record ? "record" : "VISOPS_RECORD", path,
                       visops_last_error());
    }
    *recorder = r;
    return VISOPS_OK;
}

void vo_recorder_close(vo_recorder *r) {
    if (!r)
        return;
    forget(r);
    vo_map_clear(&r->warned);
    vo_counters_free(&r->counters);
    free(r->path);
    free(r);
}
