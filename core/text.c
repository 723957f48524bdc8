#include "core/text.h"

#include <ctype.h>
#include <errno.h>
#include <float.h>
#include <inttypes.h>
#include <limits.h>
#include <locale.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>

static locale_t neutral, utf8;

static void create_neutral_locale(void) {
    neutral = newlocale(LC_ALL_MASK, "C", (locale_t)0);
}

static locale_t neutral_locale(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, create_neutral_locale);
    return neutral;
}

vo_text vo_text_over(char *buffer, size_t capacity) {
    buffer[0] = '\0';
    return (vo_text){buffer, capacity, 0};
}

void vo_append_arguments(vo_text *text, const char *format, va_list arguments) {
    const size_t room = text->capacity - text->length;
    const locale_t callers = uselocale(neutral_locale());
    const int wanted = vsnprintf(text->data + text->length, room, format, arguments);
    uselocale(callers);
    text->length += (size_t)vo_clamp(wanted, 0, (int64_t)room - 1);
}

void vo_append(vo_text *text, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vo_append_arguments(text, format, arguments);
    va_end(arguments);
}

void vo_append_real(vo_text *text, double value) {
    char digits[32];
    for (int precision = DBL_DIG; precision <= DBL_DECIMAL_DIG; precision++) {
        vo_text attempt = VO_TEXT(digits);
        vo_append(&attempt, "%.*g", precision, value);
        if (strtod_l(digits, NULL, neutral_locale()) == value)
            break;
    }
    vo_append(text, "%s", digits);
}

void vo_append_extents(vo_text *text, const int64_t *extents, int count) {
    for (int i = 0; i < count; i++)
        vo_append(text, "%s%" PRId64, i ? "x" : "", extents[i]);
}

void vo_append_list(vo_text *text, const int64_t *numbers, int count) {
    vo_append(text, "[");
    for (int i = 0; i < count; i++)
        vo_append(text, "%s%" PRId64, i ? ", " : "", numbers[i]);
    vo_append(text, "]");
}

bool vo_parse_integer(const char *string, int64_t *value) {
    char *end;
    errno = 0;
    *value = strtoll_l(string, &end, 10, neutral_locale());
    return end != string && !*end && !errno;
}

bool vo_parse_real(const char *string, double *value) {
    char *end;
    *value = strtod_l(string, &end, neutral_locale());
    return end != string && !*end;
}

void vo_to_lower_case(char *string) {
    const locale_t locale = neutral_locale();
    for (; *string; string++)
        *string = (char)tolower_l((unsigned char)*string, locale);
}

const char *vo_shorten_path(const char *path, char buffer[VO_SHOWN_PATH]) {
    const size_t length = strlen(path);
    if (length < VO_SHOWN_PATH)
        return path;
    const char *end = path + length - (VO_SHOWN_PATH - sizeof "...");
    while ((*end & 0xc0) == 0x80) // within a character
        end++;
    snprintf(buffer, VO_SHOWN_PATH, "...%s", end);
    return buffer;
}

static void create_utf8_locale(void) {
    utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0);
}

int32_t vo_take_character(const char **string) {
    if (isascii(**string))
        return *(*string)++;
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, create_utf8_locale);
    const locale_t callers = uselocale(utf8);
    wchar_t character;
    const size_t length = mbrtowc(&character, *string, strnlen(*string, 4), &(mbstate_t){0});
    uselocale(callers);
    if (length > 4 || character > 0x10ffff)
        return -(unsigned char)*(*string)++;
    *string += length;
    return (int32_t)character;
}

bool vo_is_printable(int32_t c) {
    return c >= ' ' && !(c >= 0x7f && c <= 0x9f) && !(c >= 0x2028 && c <= 0x202e) &&
           !(c >= 0x2066 && c <= 0x2069);
}

bool vo_is_utf8(const char *string) {
    while (*string)
        if (vo_take_character(&string) < 0)
            return false;
    return true;
}

void vo_append_printable(vo_text *text, const char *string) {
    while (*string && text->length + sizeof "\\u0000" <= text->capacity) {
        const char *start = string;
        const int32_t character = vo_take_character(&string);
        if (vo_is_printable(character))
            vo_append(text, "%.*s", (int)(string - start), start);
        else
            vo_append(text, character < 0x80 ? "\\x%02x" : "\\u%04x", (unsigned)abs(character));
    }
}

void vo_print_line(FILE *stream, const char *format, ...) {
    char raw[2 * PATH_MAX], printable[2 * PATH_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(raw, sizeof raw, format, arguments);
    va_end(arguments);
    vo_text text = VO_TEXT(printable);
    vo_append_printable(&text, raw);
    fprintf(stream, "%s\n", printable);
}
