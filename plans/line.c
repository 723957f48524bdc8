#include "plans/line.h"

#include "core/hash.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define BLANKS " \t\r\n\v\f"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define NO_BREAK_SPACE "\xc2\xa0"

const char *const vo_math_names[VISOPS_MATH_SPLIT + 1] = {"full", "tf32", "split"};
const visops_preference vo_default_preference = VISOPS_PREFERENCE_INIT;

const vo_operator *vo_test_operator;

const vo_field vo_preference_fields[] = {
    {VO_FIELD(visops_preference, math, VO_FIELD_CHOICE), .names = vo_math_names,
     .high = VISOPS_MATH_TF32, .help = "tf32 admits kernels that round factors to TF32"},
    {VO_FIELD(visops_preference, deterministic, VO_FIELD_FLAG),
     .help = "0 admits kernels whose bits vary from run to run"},
    {0},
};

static void blank_out(char *text, const char *sequence) {
    while ((text = strstr(text, sequence)))
        memset(text, ' ', strlen(sequence));
}

static bool is_digit(char c) {
    return c >= '0' && c <= '9';
}

// Whether blanks between `before` and `after` lie inside one key=value, as in "pooled = 7 x 7".
static bool joins(const char *before, const char *after) {
    const bool after_times = before[0] == 'x' && is_digit(before[-1]) && is_digit(after[0]);
    const bool before_times =
        is_digit(before[0]) && after[0] == 'x' && is_digit(after[1 + strspn(after + 1, BLANKS)]);
    const bool in_range =
        (before[0] == '.' && before[-1] == '.' && is_digit(after[0])) || !strncmp(after, "..", 2);
    return strchr("=,", *before) || (*after && strchr("=,", *after)) || after_times ||
           before_times || in_range;
}

// Leaves single spaces between words and none inside them. `text` starts with a word.
static void close_gaps(char *text) {
    char *out = text;
    for (const char *in = text; *in;) {
        const size_t gap = *in > ' ' ? 0 : strspn(in, BLANKS);
        in += gap;
        if (!gap)
            *out++ = *in++;
        else if (out - text < 2 || !joins(out - 1, in))
            *out++ = ' ';
    }
    *out = '\0';
}

// Moves `*text` past the label, if there is one.
static visops_status take_label(char **text, char label[VO_MAX_LABEL]) {
    char *start = *text + strspn(*text, BLANKS), *end = start + strcspn(start, ":=");
    label[0] = '\0';
    if (*end != ':')
        return VISOPS_OK;
    *text = end + 1;
    while (end > start && strchr(BLANKS, end[-1]))
        end--;
    if (end - start >= VO_MAX_LABEL)
        return vo_invalid("the label is longer than %d bytes", VO_MAX_LABEL - 1);
    strncat(label, start, (size_t)(end - start));
    return vo_is_utf8(label) ? VISOPS_OK : vo_invalid("the label is not UTF-8 text");
}

static const vo_operator *find_operator(const char *name) {
    for (const vo_operator *const *op = vo_operators; *op; op++)
        if (!strcmp((*op)->name, name))
            return *op;
    return vo_test_operator && !strcmp(vo_test_operator->name, name) ? vo_test_operator : NULL;
}

static visops_status refuse_operator(const char *name) {
    char known[VO_MAX_KEY];
    vo_text text = VO_TEXT(known);
    for (const vo_operator *const *op = vo_operators; *op; op++)
        vo_append(&text, "%s%s", text.length ? ", " : "", (*op)->name);
    return vo_invalid("unknown operator '%.64s': must be one of %s", name, known);
}

static visops_status refuse_key(const vo_operator *op, const char *key) {
    char known[VO_MAX_KEY];
    vo_text text = VO_TEXT(known);
    const vo_field *const tables[] = {op->fields, vo_preference_fields};
    for (int i = 0; i < VO_COUNT(tables); i++)
        for (const vo_field *field = tables[i]; field->name; field++)
            vo_append(&text, " %s", field->name);
    return vo_invalid("unknown key '%.64s': %s takes%s", key, op->name, known);
}

// `preferences` has a bit for each of the preference's fields that the line has given.
static visops_status parse_pair(char *pair, vo_line *line, vo_keys *keys, uint64_t *preferences) {
    const vo_operator *op = line->problem.op;
    const char *key = strsep(&pair, "=");
    if (!pair)
        return vo_invalid("'%.64s' is not of the form key=value", key);
    const bool in_desc = vo_field_find(op->fields, key) != NULL;
    const vo_field *table = in_desc ? op->fields : vo_preference_fields;
    const vo_field *field = vo_field_find(table, key);
    if (!field)
        return refuse_key(op, key);

    uint64_t *mask = in_desc ? &keys->given : preferences;
    if (*mask >> (field - table) & 1)
        return vo_invalid("%s is given twice", key);
    *mask |= UINT64_C(1) << (field - table);
    if (in_desc && strstr(pair, "..")) {
        keys->ranged |= UINT64_C(1) << (field - table);
        return vo_parse_range(field, pair, &keys->least.desc, &line->problem.desc);
    }
    return vo_field_parse(field, pair, in_desc ? (void *)&line->problem.desc : &line->preference);
}

visops_status vo_require_keys(const vo_operator *op, uint64_t given) {
    char missing[VO_MAX_KEY];
    vo_text text = VO_TEXT(missing);
    for (const vo_field *field = op->fields; field->name; field++, given >>= 1)
        if (field->flags & VO_REQUIRED && !(given & 1))
            vo_append(&text, "%s%s", text.length ? ", " : "", field->name);
    return text.length ? vo_invalid("%s needs a value for %s", op->name, missing) : VISOPS_OK;
}

visops_status vo_line_parse_keys(const char *text, const visops_preference *preference,
                                 vo_line *line, vo_keys *keys) {
    char copy[VO_MAX_LINE + 1], *rest = copy;
    const size_t length = strcspn(text, "#");
    if (length > VO_MAX_LINE)
        return vo_invalid("the line is longer than %d bytes", VO_MAX_LINE);
    memcpy(copy, text, length);
    copy[length] = '\0';
    blank_out(copy, BYTE_ORDER_MARK);
    blank_out(copy, NO_BREAK_SPACE);

    *line = (vo_line){.preference = *preference};
    *keys = (vo_keys){0};
    VO_TRY(take_label(&rest, line->label));
    rest += strspn(rest, BLANKS);
    if (!*rest)
        return *line->label ? vo_invalid("no problem follows the label") : VISOPS_OK;
    vo_to_lower_case(rest);
    close_gaps(rest);

    const char *name = strsep(&rest, " ");
    const vo_operator *op = find_operator(name);
    if (!op)
        return refuse_operator(name);
    line->problem.op = op;
    memcpy(&line->problem.desc, op->defaults, ((const vo_desc *)op->defaults)->struct_size);
    uint64_t preferences = 0;
    for (char *pair; (pair = strsep(&rest, " ")) && *pair;)
        VO_TRY(parse_pair(pair, line, keys, &preferences));
    return VISOPS_OK;
}

static void copy_field(const vo_field *field, const void *from, vo_problem *to) {
    memcpy((char *)&to->desc + field->offset, (const char *)from + field->offset, field->size);
}

visops_status vo_line_settle(vo_line *line, const vo_keys *keys) {
    const vo_operator *op = line->problem.op;
    if (!keys->ranged) {
        VO_TRY(vo_problem_settle(&line->problem));
        line->range = vo_counts_of(&line->problem);
        return VISOPS_OK;
    }
    vo_problem least = line->problem;
    for (const vo_field *field = op->fields; field->name; field++) {
        const uint64_t bit = UINT64_C(1) << (field - op->fields);
        if (keys->ranged & bit)
            copy_field(field, &keys->least.desc, &least);
        else if (field->flags & VO_LIVE)
            vo_field_set_entry(field, &least.desc, 0, 0);
        else if (field->kind == VO_FIELD_EXTENTS && field->follows && !(keys->given & bit))
            copy_field(field, op->defaults, &least); // to follow this end's leader
    }
    return vo_range_settle(&least, &line->problem, &line->range);
}

visops_status vo_line_parse(const char *text, const visops_preference *preference, vo_line *line) {
    vo_keys keys;
    VO_TRY(vo_line_parse_keys(text, preference, line, &keys));
    if (!line->problem.op)
        return VISOPS_OK;
    VO_TRY(vo_require_keys(line->problem.op, keys.given));
    return vo_line_settle(line, &keys);
}

vo_line vo_line_at(const vo_line *line, const int64_t *sizes) {
    vo_line step = *line;
    step.problem = vo_problem_at(&line->problem, &line->range, sizes);
    step.range = vo_counts_of(&step.problem);
    return step;
}

visops_status vo_line_read(FILE *file, char text[VO_MAX_LINE_WITH_COMMENT + 1]) {
    size_t length = 0;
    int c;
    while ((c = getc(file)) != EOF && c != '\n' && c != '\r') {
        if (c == '\0')
            return vo_invalid(
                "the file has a zero byte: it must be UTF-8 text, not UTF-16 or a database");
        if (length == VO_MAX_LINE_WITH_COMMENT)
            return vo_invalid("the line is longer than %d bytes", VO_MAX_LINE_WITH_COMMENT);
        text[length++] = (char)c;
    }
    if (c == '\r' && (c = getc(file)) != '\n')
        ungetc(c, file);
    text[length] = '\0';
    return ferror(file) ? vo_invalid("%s", strerror(errno)) : VISOPS_OK;
}

visops_math vo_math_named(const char *name) {
    return strcmp(name, vo_math_names[VISOPS_MATH_TF32]) ? VISOPS_MATH_FULL : VISOPS_MATH_TF32;
}

visops_status vo_line_of_stored(const vo_db_problem *stored, vo_line *line) {
    VO_TRY(vo_line_parse(stored->key, &vo_default_preference, line));
    line->preference.math = vo_math_named(stored->math);
    line->preference.deterministic = stored->deterministic;
    line->label[0] = '\0';
    strncat(line->label, stored->label, VO_MAX_LABEL - 1);
    if (vo_is_bounded(&line->range))
        return vo_invalid("the key has a range");
    return line->problem.op ? VISOPS_OK : vo_invalid("the key is blank");
}

static void print_desc(const vo_problem *problem, unsigned omitted, vo_text *text) {
    vo_append(text, "%s", problem->op->name);
    vo_fields_print(problem->op->fields, problem->op->defaults, &problem->desc, omitted, text);
}

void vo_print_problem(const vo_problem *problem, const visops_preference *preference,
                      char canonical[VO_MAX_KEY]) {
    vo_text text = vo_text_over(canonical, VO_MAX_KEY);
    print_desc(problem, 0, &text);
    vo_fields_print(vo_preference_fields, &vo_default_preference, preference, 0, &text);
}

static void print_line(const vo_line *line, unsigned omitted, vo_text *text) {
    vo_append(text, "%s", line->problem.op->name);
    vo_print_ranges(&line->problem, &line->range, omitted, text);
    vo_fields_print(vo_preference_fields, &vo_default_preference, &line->preference, 0, text);
}

void vo_print_canonical(const vo_line *line, char canonical[VO_MAX_KEY]) {
    vo_text text = vo_text_over(canonical, VO_MAX_KEY);
    print_line(line, 0, &text);
}

void vo_print_key(const vo_problem *problem, char key[VO_MAX_KEY]) {
    vo_text text = vo_text_over(key, VO_MAX_KEY);
    print_desc(problem, VO_NOT_IN_KEY, &text);
}

uint64_t vo_tuning_hash(const vo_problem *problem, const visops_preference *preference) {
    char key[VO_MAX_KEY];
    vo_print_key(problem, key);
    const uint64_t hash = vo_hash_integer(vo_hash_text(VO_HASH_START, key), preference->math);
    return vo_hash_integer(hash, preference->deterministic);
}

uint64_t vo_line_hash(const vo_line *line) {
    char key[VO_MAX_KEY];
    vo_text text = VO_TEXT(key);
    print_line(line, VO_NOT_IN_KEY, &text);
    return vo_hash_text(VO_HASH_START, key);
}

void vo_print_calls(const vo_line *step, int64_t calls, vo_text *text) {
    const int64_t most = INT64_C(999999999999999);
    vo_append(text, VO_CALLS_MARK "%*" PRId64 " ", VO_CALLS_DIGITS, vo_min(calls, most));
    print_line(step, VO_NOT_IN_KEY, text);
}

bool vo_parse_calls(const char *text, vo_line *step, int64_t *calls) {
    if (!strncmp(text, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)))
        text += strlen(BYTE_ORDER_MARK);
    text += strspn(text, BLANKS);
    const size_t mark = strlen(VO_CALLS_MARK) - 1;
    if (strncmp(text, VO_CALLS_MARK, mark) != 0)
        return false;
    text += mark + strspn(text + mark, BLANKS);
    const size_t digits = strspn(text, "0123456789");
    if (!digits || digits > VO_CALLS_DIGITS)
        return false;
    *calls = strtoll(text, NULL, 10);
    return vo_line_parse(text + digits, &vo_default_preference, step) == VISOPS_OK &&
           step->problem.op;
}
