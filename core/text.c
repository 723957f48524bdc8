#include "core/text.h"

#include <ctype.h>
#include <errno.h>
#include <float.h>
#include <inttypes.h>
#include <locale.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

static locale_t neutral;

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

void vo_append(vo_text *text, const char *format, ...) {
    const size_t room = text->capacity - text->length;
    const locale_t callers = uselocale(neutral_locale());
    va_list arguments;
    va_start(arguments, format);
    const int wanted = vsnprintf(text->data + text->length, room, format, arguments);
    va_end(arguments);
    uselocale(callers);
    text->length += (size_t)vo_clamp(wanted, 0, (int64_t)room - 1);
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

bool vo_is_utf8(const char *string) {
    while (*string && isascii(*string))
        string++;
    if (!*string)
        return true;
    const locale_t utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0);
    const locale_t callers = uselocale(utf8);
    const bool valid = mbstowcs(NULL, string, 0) != (size_t)-1;
    uselocale(callers);
    if (utf8)
        freelocale(utf8);
    return valid;
}
