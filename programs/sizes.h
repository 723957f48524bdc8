// A program's live sizes, and the expressions in them that shapes are written with.
#pragma once

#include "core/text.h"

enum { VO_MAX_SIZES = 32, VO_MAX_SIZE_NAME = 32 };

// A program is checked at a few points of its sizes' ranges: the most, the least, and odd and even
// ones between, as those decide how well a view is aligned.
enum { VO_LARGEST, VO_PROBES = 6 };

typedef struct vo_size {
    char name[VO_MAX_SIZE_NAME];
    char *formula; // NULL if a run takes it from an input
    int64_t least, most;
    bool is_live;   // it has a range, or follows from one that has
    int port, axis; // of that input; the port is -1 until one shows it
} vo_size;

typedef struct vo_sizes {
    int count;
    vo_size sizes[VO_MAX_SIZES];
    int64_t probes[VO_PROBES][VO_MAX_SIZES];
} vo_sizes;

// The sizes with a value for each.
typedef struct vo_point {
    const vo_sizes *sizes;
    const int64_t *values;
} vo_point;

static inline vo_point vo_probe(const vo_sizes *sizes, int probe) {
    return (vo_point){sizes, sizes->probes[probe]};
}

// From "name = least..most" or "name = expression".
visops_status vo_add_size(vo_sizes *sizes, const char *text);
bool vo_names_live_size(const vo_sizes *sizes, const char *text);
// Notes the sizes that are whole axes of an input's shape.
void vo_show_sizes(vo_sizes *sizes, const char *shape, int port);
// Checks the values that inputs gave, and computes the others.
visops_status vo_complete_sizes(const vo_sizes *sizes, int64_t *values);
void vo_free_sizes(vo_sizes *sizes);

// These move `*text` past what they read, and the blanks before it.
bool vo_take(const char **text, const char *word);
visops_status vo_take_expression(const char **text, vo_point point, int64_t *value);
visops_status vo_expect_end(const char *text);
// Expressions joined by commas, up to VISOPS_MAX_RANK of them.
visops_status vo_read_list(const char *text, vo_point point, int64_t *numbers, int32_t *count);
