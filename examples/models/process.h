// What a short-lived program needs: memory that is released at once, and a way to fail.
#pragma once

#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>
#include <visops/visops.h>

#define COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))

// Zeroed memory, which lasts until release_since.
void *take(int64_t count, size_t size);
VISOPS_FORMAT(1) char *text(const char *format, ...);
char *text_of(const char *format, va_list arguments);
// A whole file, mapped for as long.
const char *map_file(const char *path, size_t *size);
// Under this name or another.
bool is_mapped(const char *path);
// Releases what was taken and mapped after held_so_far gave this, or with NULL everything.
void release_since(const void *held);
const void *held_so_far(void);

// Without links and dots, also for a file that its folder does not have yet. Paths in /dev and
// /proc stay, as they stand for open files.
const char *resolved(const char *path);

// A file that is being written. One that is there stays whole until the new one is.
typedef struct draft {
    FILE *file;
    const char *path, *partial; // the second is NULL for such as /dev/stdout
} draft;
draft start_file(const char *path);
void finish_file(const draft *d);

// Prints the message as one line that no terminal acts on, and exits with 1.
VISOPS_FORMAT(1) _Noreturn void fail(const char *format, ...);
// Fails with visops's message unless the call succeeded.
void check(visops_status status);
// If it is set, `fail` calls it with the message instead. It must not return.
extern void (*on_failure)(const char *message);
// Puts question marks in place of what the locale cannot print, and returns the string.
char *make_printable(char *string);
