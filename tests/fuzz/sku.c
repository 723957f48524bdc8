// A problem line, then a pin on the next line: it gives the very SKU that it names, or a refusal.
#include "tests/fuzz/fuzz.h"

#include <string.h>

static void remove_blanks(char *text) {
    char *out = text;
    for (; *text; text++)
        if (!strchr(" \t\r\n", *text))
            *out++ = *text;
    *out = '\0';
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static visops_context *context;
    if (!context)
        REQUIRE(vo_context_create(fuzz_device(),
                                  &(visops_context_options)VISOPS_CONTEXT_OPTIONS_INIT,
                                  &context) == VISOPS_OK);
    char *copy = strndup((const char *)data, size), *pin = copy;
    const char *line = strsep(&pin, "\n");
    visops_preference preference = VISOPS_PREFERENCE_INIT;
    preference.pin = pin;
    visops_plan *plan;
    const visops_status status =
        pin ? visops_select(context, line, &preference, &plan) : VISOPS_INVALID_ARGUMENT;
    REQUIRE(status == VISOPS_OK || status == VISOPS_INVALID_ARGUMENT ||
            status == VISOPS_PIN_UNAVAILABLE);
    if (status == VISOPS_OK) {
        char actual[VO_MAX_SKU_TEXT];
        memcpy(actual, plan->sku.text, sizeof actual);
        remove_blanks(actual);
        remove_blanks(pin);
        REQUIRE(plan->choice.source == VISOPS_SOURCE_PINNED && !strcmp(actual, pin));
        visops_plan_release(plan);
    }
    free(copy);
    return 0;
}
