#include "exif.h"

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

typedef struct span {
    const char *bytes;
    size_t size;
    bool is_little_endian;
} span;

// 0 past the end.
static size_t number_at(span s, size_t at, size_t width) {
    size_t number = 0;
    for (size_t i = 0; i < width && at + width <= s.size; i++)
        number = number << 8 | (uint8_t)s.bytes[at + (s.is_little_endian ? width - 1 - i : i)];
    return number;
}

// Its first directory is a count, and entries of a tag, a type, a count and a value.
static int orientation_in(span tiff) {
    enum { ORIENTATION = 0x112, ENTRY_BYTES = 12 };
    const size_t directory = number_at(tiff, 4, 4);
    for (size_t i = 0; i < number_at(tiff, directory, 2); i++) {
        const size_t entry = directory + 2 + i * ENTRY_BYTES, value = number_at(tiff, entry + 8, 2);
        if (number_at(tiff, entry, 2) == ORIENTATION && value >= 1 && value <= 8)
            return (int)value;
    }
    return 1;
}

int exif_orientation(const char *bytes, size_t size) {
    enum { START = 0xffd8, SCAN = 0xffda, APP1 = 0xffe1 };
    const span jpeg = {bytes, size, false};
    for (size_t at = 2; number_at(jpeg, 0, 2) == START; at += 2 + number_at(jpeg, at + 2, 2)) {
        const size_t marker = number_at(jpeg, at, 2), length = number_at(jpeg, at + 2, 2);
        if (marker >> 8 != 0xff || marker == SCAN || at + 2 + length > size)
            break;
        if (marker == APP1 && length > 8 && !memcmp(bytes + at + 4, "Exif\0", 6))
            return orientation_in((span){bytes + at + 10, length - 8, bytes[at + 10] == 'I'});
    }
    return 1;
}
