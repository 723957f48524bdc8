#include "plans/pins.h"

#include "plans/sku.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define BLANKS " \t\r\n"
#define STEPS_MARK "; steps"
#define TF32_WORD " math=tf32"
#define NONDETERMINISTIC_WORD " deterministic=0"
#define STRICT_WORD " strict=1"
enum { MAX_SIZES_TEXT = 24 * VO_MAX_LIVE, MAX_STEP_TEXT = MAX_SIZES_TEXT + 2 * VO_MAX_CONFIG_TEXT };

bool vo_pins_one_kernel(const visops_preference *preference) {
    return preference->pin && !strstr(preference->pin, STEPS_MARK);
}

// Copies what follows `marker` up to the next blank.
static bool read_value(const char *pin, const char *marker, char value[VO_MAX_CONFIG_TEXT]) {
    const char *start = strstr(pin, marker);
    value[0] = '\0';
    if (start) {
        start += strlen(marker);
        strncat(value, start,
                (size_t)vo_min((int64_t)strcspn(start, BLANKS ";"), VO_MAX_CONFIG_TEXT - 1));
    }
    return value[0] != '\0';
}

static visops_status match_words(const char *pin, const char *actual) {
    const char *steps = strstr(pin, STEPS_MARK), *end = steps ? steps : pin + strlen(pin);
    for (;;) {
        pin += strspn(pin, BLANKS);
        actual += strspn(actual, BLANKS);
        const size_t length = (size_t)vo_min((int64_t)strcspn(pin, BLANKS), end - pin),
                     actual_length = strcspn(actual, BLANKS);
        if (length != actual_length || memcmp(pin, actual, length) != 0)
            return vo_decline("it says '%.*s' where this problem and device have '%.*s'",
                              (int)vo_min((int64_t)length, 64), pin, (int)actual_length, actual);
        if (!length)
            return VISOPS_OK;
        pin += length;
        actual += length;
    }
}

// To name a kernel is to accept its guarantee.
static visops_status accept_named(const vo_request *request, const vo_kernel *kernel) {
    visops_preference lenient = *request->preference;
    lenient.math = vo_needed_math(&kernel->guarantee);
    lenient.deterministic = kernel->guarantee.deterministic;
    return vo_qualify(&(vo_request){request->problem, request->device, &lenient, request->limits},
                      kernel);
}

static visops_status as_pin_failure(visops_status status) {
    if (status != VISOPS_UNSUPPORTED)
        return status;
    return vo_fail(VISOPS_PIN_UNAVAILABLE, "the pin cannot be had: %s", visops_last_error());
}

static visops_status prepare_named(const vo_request *request, const char *variant, int64_t revision,
                                   const char *config, vo_kernel *kernel) {
    vo_candidate candidate;
    vo_sku sku;
    VO_TRY(vo_find_candidate(request, variant, revision, config, &candidate));
    VO_TRY(vo_prepare(request, &candidate, kernel));
    vo_sku_describe(kernel, &sku);
    VO_TRY(match_words(request->preference->pin, sku.text));
    return accept_named(request, kernel);
}

visops_status vo_prepare_pinned(const vo_request *request, vo_kernel *kernel) {
    const char *pin = request->preference->pin;
    char variant[VO_MAX_CONFIG_TEXT], digits[VO_MAX_CONFIG_TEXT], config[VO_MAX_CONFIG_TEXT];
    int64_t revision;
    if (!read_value(pin, " variant=", variant) || !read_value(pin, " config=", config) ||
        !read_value(pin, " revision=", digits) || !vo_parse_integer(digits, &revision))
        return vo_invalid("the pin '%.200s' is not a SKU's text", pin);
    return as_pin_failure(prepare_named(request, variant, revision, config, kernel));
}

static void append_sizes(vo_text *text, const vo_range *range, const int64_t *sizes) {
    vo_append(text, "; ");
    vo_append_extents(text, sizes, range->count);
    vo_append(text, " ");
}

// What follows the step's sizes, or NULL.
static const char *find_step(const char *pin, const vo_range *range, const int64_t *sizes) {
    char marker[MAX_SIZES_TEXT];
    vo_text text = VO_TEXT(marker);
    append_sizes(&text, range, sizes);
    const char *found = strstr(pin, marker);
    return found ? found + text.length : NULL;
}

bool vo_pins_step(const char *pin, const vo_range *range, const int64_t *sizes) {
    return find_step(pin, range, sizes) != NULL;
}

static visops_status prepare_step(const vo_request *request, const char *words, vo_kernel *kernel) {
    char copy[MAX_STEP_TEXT], *rest = copy;
    snprintf(copy, sizeof copy, "%.*s", (int)vo_min((int64_t)strcspn(words, ";"), MAX_STEP_TEXT),
             words);
    const char *variant = strsep(&rest, BLANKS), *digits = strsep(&rest, BLANKS),
               *config = strsep(&rest, BLANKS);
    int64_t revision;
    if (!config || !vo_parse_integer(digits, &revision))
        return vo_invalid("the pin has '%.64s' where a step's kernel should be", words);
    vo_candidate candidate;
    VO_TRY(vo_find_candidate(request, variant, revision, config, &candidate));
    VO_TRY(vo_prepare(request, &candidate, kernel));
    return accept_named(request, kernel);
}

visops_status vo_prepare_pinned_step(const vo_request *request, const vo_range *range,
                                     const int64_t *sizes, vo_kernel *kernel) {
    return as_pin_failure(
        prepare_step(request, find_step(request->preference->pin, range, sizes), kernel));
}

void vo_restore_preference(visops_preference *preference) {
    const char *steps = preference->pin ? strstr(preference->pin, STEPS_MARK) : NULL;
    if (!steps)
        return;
    preference->math = strstr(steps, TF32_WORD) ? VISOPS_MATH_TF32 : VISOPS_MATH_FULL;
    preference->deterministic = !strstr(steps, NONDETERMINISTIC_WORD);
    preference->strict = strstr(steps, STRICT_WORD) != NULL;
}

// With extents, the default's rule chooses between the steps, and so at those without a winner too.
char *vo_make_pin(const char *sku, const visops_preference *preference, const vo_range *range,
                  const vo_ladder *ladder) {
    const size_t room = VO_MAX_SKU_TEXT + (size_t)(ladder->steps.count + 1) * MAX_STEP_TEXT;
    char *draft = malloc(room);
    if (!draft)
        return NULL;
    vo_text text = vo_text_over(draft, room);
    vo_append(&text, "%s" STEPS_MARK, sku);
    if (range->has_extents)
        vo_append(&text, "%s%s%s", preference->math == VISOPS_MATH_TF32 ? TF32_WORD : "",
                  preference->deterministic ? "" : NONDETERMINISTIC_WORD,
                  preference->strict ? STRICT_WORD : "");
    for (int step = ladder->steps.count - 1; step >= 0; step--) {
        const vo_rung *rung = &ladder->rungs[step];
        const vo_variant *variant = rung->kernel.variant;
        if (!variant || (range->has_extents && rung->source == VISOPS_SOURCE_DEFAULT))
            continue;
        char config[VO_MAX_CONFIG_TEXT];
        vo_print_config(&(vo_candidate){variant, rung->kernel.config}, config);
        append_sizes(&text, range, ladder->steps.sizes[step]);
        vo_append(&text, "%s %d %s", variant->name, variant->revision, config);
    }
    char *pin = strdup(draft);
    free(draft);
    return pin;
}
