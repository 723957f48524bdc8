// Writing files so that neither a kill nor a full disk leaves half of one.
#pragma once

#include <stdbool.h>
#include <stddef.h>

// Each returns whether it succeeded, and leaves the cause in errno.
bool vo_write_all(int descriptor, const void *bytes, size_t size);
// The file appears whole or not at all. Without `replace`, one that is there already stays;
// with it, its permissions do.
bool vo_publish_file(const char *path, const void *bytes, size_t size, bool replace);

// Whether both are there, and are one file.
bool vo_same_file(const char *a, const char *b);
