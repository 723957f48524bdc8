// Bounded text that reads and prints alike in every locale.
#pragma once

#include "core/sizes.h"

#include <stdarg.h>
#include <stdio.h>

// Builds a string in a fixed buffer, and cuts what does not fit.
typedef struct vo_text {
    char *data;
    size_t capacity, length;
} vo_text;

#define VO_TEXT(array) vo_text_over(array, sizeof(array))

// A long path loses its start, so that a message has room for what follows it.
enum { VO_SHOWN_PATH = 600 };
#define VO_SHORT_PATH(path) vo_shorten_path(path, (char[VO_SHOWN_PATH]){0})

VO_BEGIN_C
vo_text vo_text_over(char *buffer, size_t capacity);
VO_PRINTF(2) void vo_append(vo_text *text, const char *format, ...);
void vo_append_arguments(vo_text *text, const char *format, va_list arguments);
// The fewest digits that read back as `value`.
void vo_append_real(vo_text *text, double value);
// Such as "7x7".
void vo_append_extents(vo_text *text, const int64_t *extents, int count);
// Such as "[7, 7]".
void vo_append_list(vo_text *text, const int64_t *numbers, int count);
// Spells out what a terminal would act on, and bytes that are not UTF-8, as in \x1b and \u202e.
void vo_append_printable(vo_text *text, const char *string);
// Prints one line in that way, whatever its arguments hold.
VO_PRINTF(2) void vo_print_line(FILE *stream, const char *format, ...);

// Each takes the whole string or fails.
bool vo_parse_integer(const char *string, int64_t *value);
bool vo_parse_real(const char *string, double *value);

const char *vo_shorten_path(const char *path, char buffer[VO_SHOWN_PATH]);
void vo_to_lower_case(char *string);
// Moves past a character, and returns its code; for a byte that is not UTF-8, minus its value.
int32_t vo_take_character(const char **string);
// False for such a byte, for controls, and for those that break a line or reorder it.
bool vo_is_printable(int32_t character);
bool vo_is_utf8(const char *string);
VO_END_C
