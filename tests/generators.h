// Random problems, small enough for the reference and large enough to cross the edges of tiles.
// No call in a generator may have two arguments that draw, as compilers differ on their order.
#pragma once

#include "tests/cases.h"

// The text lasts as that of `format` does.
const char *random_line(const vo_operator *op, vo_random *random);

// The rest is for a record's `draw_numbers`.

// Appends " key=value", and gives the value.
int put(vo_text *line, const char *key, int value);
void put_pair(vo_text *line, const char *key, const int *pair);
// As draw_size, but half are rounded up, to allow wide loads.
int draw_width(vo_random *random, int most);
// The last extent, which keeps a problem within so many elements. One in 16 gets far more room.
int draw_rest(vo_random *random, int elements, int other_extents);
// Appends a norm's `eps`.
void draw_eps(vo_random *random, vo_text *line);
