#pragma once

#include <stddef.h>

// A JPEG's orientation, from 1 to 8 as EXIF has them. It is 1, upright, for any other bytes.
int exif_orientation(const char *bytes, size_t size);
