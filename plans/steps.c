#include "plans/steps.h"

#include <math.h>
#include <string.h>

// With no more bytes than this, a call takes about as long as an empty one.
#define TINY_BYTES (16 * VO_KIB)
enum { MOST_DIAGONAL_STEPS = 8, SIGNIFICANT_BITS = 3, SIZE_BITS = 48 };

static bool is_tiny(const vo_problem *problem) {
    visops_tensor tensors[VO_MAX_OPERANDS];
    problem->op->describe(&problem->desc, tensors);
    int64_t bytes = 0;
    for (int i = 0; i < vo_operand_count(problem->op); i++)
        bytes += vo_tensor_bytes(&tensors[i]);
    return bytes <= TINY_BYTES;
}

// A count's maximum, and below it the powers of 2^octaves, which plans with other maxima share.
typedef struct scale {
    int octaves, count;
    int64_t falling[SIZE_BITS + 2];
} scale;

static void mark_scale(vo_problem problem, const vo_live_size *size, scale *s) {
    s->count = 1;
    s->falling[0] = size->most;
    if (!size->has_steps || s->octaves > SIZE_BITS)
        return;
    for (int bit = SIZE_BITS / s->octaves * s->octaves; bit >= 0; bit -= s->octaves) {
        const int64_t value = INT64_C(1) << bit;
        if (4 * value > 3 * size->most)
            continue;
        if (value < size->least || is_tiny(&problem))
            return;
        s->falling[s->count++] = value;
        vo_set_size(&problem, size, value);
    }
}

// Every combination, in an order in which the first step above some sizes is also the nearest.
static void list_grid(const vo_problem *largest, const vo_range *range, vo_steps *steps) {
    scale scales[VO_MAX_LIVE];
    for (int i = 0; i < range->count; i++) {
        scales[i].octaves = 1;
        mark_scale(*largest, &range->sizes[i], &scales[i]);
    }
    for (;;) {
        int64_t cells = 1;
        int longest = 0;
        for (int i = 0; i < range->count; i++) {
            cells *= scales[i].count;
            longest = scales[i].count > scales[longest].count ? i : longest;
        }
        if (cells <= VO_MAX_STEPS) {
            steps->count = (int)cells;
            break;
        }
        scales[longest].octaves++;
        mark_scale(*largest, &range->sizes[longest], &scales[longest]);
    }
    for (int step = 0; step < steps->count; step++)
        for (int i = 0, digits = steps->count - 1 - step; i < range->count; i++) {
            steps->sizes[step][i] = scales[i].falling[digits % scales[i].count];
            digits /= scales[i].count;
        }
}

// The logarithm, linear within each octave. Unlike libm's, it is the same on every machine.
static double octaves_in(int64_t size) {
    int exponent;
    const double fraction = frexp((double)vo_max(size, 1), &exponent);
    return exponent - 2 + 2 * fraction;
}

static double size_at(double octaves) {
    return ldexp(1 + octaves - floor(octaves), (int)octaves);
}

double vo_step_distance(const vo_range *range, const int64_t *step, const int64_t *sizes) {
    double distance = 0;
    for (int i = 0; i < range->count; i++)
        distance += fabs(octaves_in(step[i]) - octaves_in(sizes[i]));
    return distance;
}

void vo_round_counts(const vo_range *range, int64_t *sizes) {
    for (int i = 0; i < range->count; i++)
        if (vo_is_count(&range->sizes[i]))
            sizes[i] = vo_min(vo_power_of_two(sizes[i]), range->sizes[i].most);
}

static int64_t greatest_common_divisor(int64_t a, int64_t b) {
    while (b) {
        const int64_t rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

// Round numbers, as engines' sizes mostly are; or else multiples of whatever divides both ends.
static bool place_step(const vo_problem *largest, const vo_range *range, double share,
                       bool is_round, int64_t *sizes) {
    for (int i = 0; i < range->count; i++) {
        const vo_live_size *size = &range->sizes[i];
        const double low = octaves_in(size->least),
                     octaves = low + share * (octaves_in(size->most) - low);
        const int64_t grain = is_round || vo_is_count(size)
                                  ? INT64_C(1) << vo_max((int)octaves + 1 - SIGNIFICANT_BITS, 0)
                                  : vo_max(greatest_common_divisor(size->most, size->least), 1);
        const int64_t value = share > 0 ? llround(size_at(octaves) / (double)grain) * grain : 1;
        sizes[i] = vo_min(vo_max(value, vo_max(size->least, 1)), size->most);
    }
    vo_round_counts(range, sizes);
    vo_problem problem = vo_problem_at(largest, range, sizes);
    return vo_problem_settle(&problem) == VISOPS_OK;
}

static void keep_unless_repeated(const vo_range *range, vo_steps *steps) {
    const int last = steps->count - 1;
    steps->count += last < 0 || memcmp(steps->sizes[last], steps->sizes[last + 1],
                                       (size_t)range->count * sizeof(int64_t)) != 0;
}

// All sizes grow together, and each step has about four times the elements of the last.
static void list_diagonal(const vo_problem *largest, const vo_range *range, vo_steps *steps) {
    double octaves = 0;
    for (int i = 0; i < range->count; i++)
        octaves += octaves_in(range->sizes[i].most) - octaves_in(range->sizes[i].least);
    const int below = (int)vo_min(llround(octaves / 2), MOST_DIAGONAL_STEPS - 1);
    steps->count = 0;
    for (int step = 0; step < below; step++) {
        const double share = (double)step / below;
        if (place_step(largest, range, share, true, steps->sizes[steps->count]) ||
            place_step(largest, range, share, false, steps->sizes[steps->count]))
            keep_unless_repeated(range, steps);
    }
    for (int i = 0; i < range->count; i++)
        steps->sizes[steps->count][i] = range->sizes[i].most;
    keep_unless_repeated(range, steps);
}

void vo_list_steps(const vo_problem *largest, const vo_range *range, vo_steps *steps) {
    (range->has_extents ? list_diagonal : list_grid)(largest, range, steps);
}
