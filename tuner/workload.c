#include "tuner/workload.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_LINE_WITH_COMMENT = 65536 };

// Reads up to an LF, a CR or both. A failure means that the rest of the file is not worth reading.
static visops_status read_line(FILE *file, char text[MAX_LINE_WITH_COMMENT + 1]) {
    size_t length = 0;
    int c;
    while ((c = getc(file)) != EOF && c != '\n' && c != '\r') {
        if (c == '\0')
            return vo_invalid("the file has a zero byte: save it as UTF-8 text, not UTF-16");
        if (length == MAX_LINE_WITH_COMMENT)
            return vo_invalid("the line is longer than %d bytes", MAX_LINE_WITH_COMMENT);
        text[length++] = (char)c;
    }
    if (c == '\r' && (c = getc(file)) != '\n')
        ungetc(c, file);
    text[length] = '\0';
    return ferror(file) ? vo_invalid("%s", strerror(errno)) : VISOPS_OK;
}

static visops_status add_line(vo_workload *workload, const char *text) {
    if (workload->count == workload->capacity) {
        vo_line *grown = reallocarray(workload->lines, 2 * workload->capacity + 64, sizeof *grown);
        if (!grown)
            return vo_out_of_memory();
        workload->lines = grown;
        workload->capacity = 2 * workload->capacity + 64;
    }
    vo_line *line = &workload->lines[workload->count];
    VO_TRY(vo_line_parse(text, &vo_default_preference, line));
    workload->count += line->problem.op != NULL;
    return VISOPS_OK;
}

bool vo_workload_read(const char *path, vo_workload *workload, FILE *errors) {
    const bool is_stdin = !strcmp(path, "-");
    FILE *file = is_stdin ? stdin : fopen(path, "re");
    if (!file) {
        fprintf(errors, "%s: %s\n", path, strerror(errno));
        return false;
    }
    bool clean = true, readable = true;
    for (long number = 1; readable && !feof(file); number++) {
        char text[MAX_LINE_WITH_COMMENT + 1];
        readable = read_line(file, text) == VISOPS_OK;
        if (readable && add_line(workload, text) == VISOPS_OK)
            continue;
        fprintf(errors, "%s:%ld: %s\n", is_stdin ? "stdin" : path, number, visops_last_error());
        clean = false;
    }
    if (!is_stdin)
        fclose(file);
    return clean;
}
