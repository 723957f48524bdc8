// Bounded text that reads and prints alike in every locale.
#pragma once

#include "core/sizes.h"

// Builds a string in a fixed buffer, and cuts what does not fit.
typedef struct vo_text {
    char *data;
    size_t capacity, length;
} vo_text;

#define VO_TEXT(array) vo_text_over(array, sizeof(array))

VO_BEGIN_C
vo_text vo_text_over(char *buffer, size_t capacity);
VO_PRINTF(2) void vo_append(vo_text *text, const char *format, ...);
// The fewest digits that read back as `value`.
void vo_append_real(vo_text *text, double value);
// Such as "7x7".
void vo_append_extents(vo_text *text, const int64_t *extents, int count);

// Each takes the whole string or fails.
bool vo_parse_integer(const char *string, int64_t *value);
bool vo_parse_real(const char *string, double *value);

void vo_to_lower_case(char *string);
bool vo_is_utf8(const char *string);
VO_END_C
