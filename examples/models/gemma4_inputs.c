// Gemma 4's inputs: the tables that follow from the patches' positions, and its image processor.
#include "gemma4.h"
#include "layers.h"
#include "picture.h"

#include <math.h>
#include <string.h>

// Sorts an image's tokens, from `first` to `end`, by their blocks.
static void add_blocks(const settings *s, const request *r, int32_t (*positions)[2], int32_t first,
                       int32_t end, int32_t *members) {
    int64_t columns = 0, rows = 0;
    for (int32_t i = first; i < end; i++) {
        columns = positions[i][0] < columns ? columns : positions[i][0] + 1;
        rows = positions[i][1] < rows ? rows : positions[i][1] + 1;
    }
    if (columns % s->pool || rows % s->pool || rows * columns != end - first)
        fail("%s: an image's 'pixel_position_ids' must fill a grid of whole %d×%d blocks", r->path,
             s->pool, s->pool);
    memset(members, -1, (size_t)(end - first) * sizeof *members);
    for (int32_t i = first; i < end; i++) {
        const int64_t x = positions[i][0], y = positions[i][1];
        const int64_t block = y / s->pool * (columns / s->pool) + x / s->pool;
        int32_t *member = &members[(block * s->pool + y % s->pool) * s->pool + x % s->pool];
        if (*member >= 0)
            fail("%s: an image's 'pixel_position_ids' has a position twice", r->path);
        *member = i;
    }
}

void gemma4_tabulate(const tower *t, request *r) {
    const settings s = gemma4_settings(t->config);
    const visops_tensor ids = integer_argument(r, "pixel_position_ids", 3, 2);
    const visops_tensor pixels = argument(r, "pixel_values", 3);
    if (memcmp(ids.shape, pixels.shape, 2 * sizeof *ids.shape) != 0)
        fail("%s: 'pixel_position_ids' is %s, but 'pixel_values' is %s", r->path, shape_of(&ids),
             shape_of(&pixels));
    const int64_t most = ids.shape[0] * ids.shape[1];
    int32_t *patches = take(most, sizeof(int32_t)), *members = take(most, sizeof(int32_t));
    int32_t *xs = take(most, sizeof(int32_t)), *ys = take(most, sizeof(int32_t));
    int32_t(*positions)[2] = take(most, sizeof *positions), tokens = 0;
    int32_t *starts =
        add_table(&r->inputs, "image_starts", VISOPS_I32, 1, &(int64_t){ids.shape[0] + 1});
    for (int64_t image = 0, i = 0; image < ids.shape[0]; image++) {
        for (; i < (image + 1) * ids.shape[1]; i++) {
            const int64_t x = integer_at(&ids, 2 * i), y = integer_at(&ids, 2 * i + 1);
            if (x == -1 && y == -1)
                continue;
            if (x < 0 || y < 0 || x >= s.positions || y >= s.positions)
                fail("%s: 'pixel_position_ids' has a position outside the table of %d", r->path,
                     s.positions);
            positions[tokens][0] = xs[tokens] = (int32_t)x;
            positions[tokens][1] = ys[tokens] = (int32_t)y;
            patches[tokens++] = (int32_t)i;
        }
        starts[image + 1] = tokens;
        add_blocks(&s, r, positions, starts[image], tokens, members + starts[image]);
    }
    if (!tokens)
        fail("%s: 'pixel_position_ids' has only padding", r->path);
    add_tensor(&r->inputs, "patches", visops_vector(patches, VISOPS_I32, tokens));
    add_tensor(&r->inputs, "x", visops_vector(xs, VISOPS_I32, tokens));
    add_tensor(&r->inputs, "y", visops_vector(ys, VISOPS_I32, tokens));
    add_tensor(&r->inputs, "members",
               visops_dense(members, VISOPS_I32, 3,
                            (int64_t[]){tokens / s.pool / s.pool, s.pool, s.pool}));
    add_rotary_tables(r, *positions, tokens, s.head_width, rope_theta(t->config, 100));
}

// The largest grid of whole blocks within the processor's budget, at the picture's aspect.
void gemma4_process(const tower *t, request *r) {
    static const processor_defaults plain = {.std = {1, 1, 1}};
    const settings s = gemma4_settings(t->config);
    const double budget = config_count(t->processor, "max_soft_tokens", 280),
                 unit = s.pool * s.patch;
    const double h = (double)r->frame.shape[0], w = (double)r->frame.shape[1];
    const double factor = sqrt(budget * unit * unit / (h * w));
    double down = floor(factor * h / unit), across = floor(factor * w / unit);
    if (down == 0 || across == 0) {
        down = h > w ? fmin(floor(h / w), budget) : 1;
        across = w > h ? fmin(floor(w / h), budget) : 1;
    }
    const int64_t rows = (int64_t)down * s.pool, columns = (int64_t)across * s.pool;
    int64_t *ids = add_table(&r->inputs, "pixel_position_ids", VISOPS_I64, 3,
                             (int64_t[]){1, rows * columns, 2});
    for (int64_t i = 0; i < rows * columns; i++) {
        ids[2 * i] = i % columns;
        ids[2 * i + 1] = i / columns;
    }
    preprocess(t, &plain, r, rows * s.patch, columns * s.patch,
               text("patch=%d patch_order=hwc", s.patch), 3,
               (int64_t[]){1, rows * columns, (int64_t)3 * s.patch * s.patch});
}
