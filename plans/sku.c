#include "plans/sku.h"

#include "core/dtype.h"
#include "plans/line.h"

#include <inttypes.h>

#define BLANKS " \t\r\n"

void vo_sku_describe(const vo_kernel *kernel, vo_sku *sku) {
    const vo_operator *op = kernel->problem->op;
    const visops_guarantee *guarantee = &kernel->guarantee;
    visops_sku *fields = &sku->fields;
    *fields = (visops_sku){.struct_size = sizeof *fields,
                           .text = sku->text,
                           .op = op->name,
                           .category = op->category,
                           .dtype = kernel->problem->desc.common.dtype,
                           .backend = kernel->variant->backend,
                           .epilogue = "none",
                           .architecture = kernel->device->identity.architecture,
                           .variant = kernel->variant->name,
                           .revision = kernel->variant->revision,
                           .configuration = sku->configuration,
                           .guarantee = guarantee};
    if (op->classify)
        op->classify(&kernel->problem->desc, fields);
    vo_print_config(&(vo_candidate){kernel->variant, kernel->config}, sku->configuration);

    // The error bound depends on the shape and stays out, so that a pin serves other shapes too.
    vo_text text = VO_TEXT(sku->text);
    vo_append(&text, "%s category=%s dtype=%s aux=%s layout=%s epilogue=%s", op->name, op->category,
              vo_dtypes[fields->dtype].name, vo_dtypes[fields->auxiliary_dtype].name,
              vo_layout_names[fields->layout], fields->epilogue);
    vo_append(&text, " arch=%s backend=%s variant=%s revision=%" PRId64 " config=%s",
              fields->architecture, vo_backend_names[fields->backend], fields->variant,
              fields->revision, sku->configuration);
    vo_append(&text, " math=%s accumulator=%s deterministic=%" PRId32 " bit_stable=%" PRId32,
              vo_math_names[guarantee->math], vo_dtypes[guarantee->accumulator].name,
              guarantee->deterministic, guarantee->bit_stable_on_same_hardware);
}

// Copies what follows `marker` up to the next blank.
static bool read_value(const char *pin, const char *marker, char value[VO_MAX_CONFIG_TEXT]) {
    const char *start = strstr(pin, marker);
    value[0] = '\0';
    if (start) {
        start += strlen(marker);
        strncat(value, start,
                (size_t)vo_min((int64_t)strcspn(start, BLANKS), VO_MAX_CONFIG_TEXT - 1));
    }
    return value[0] != '\0';
}

static visops_status match_words(const char *pin, const char *actual) {
    while (*(pin += strspn(pin, BLANKS)) | *(actual += strspn(actual, BLANKS))) {
        const size_t length = strcspn(pin, BLANKS), actual_length = strcspn(actual, BLANKS);
        if (length != actual_length || memcmp(pin, actual, length) != 0)
            return vo_decline("it says '%.*s' where this problem and device have '%.*s'",
                              (int)vo_min((int64_t)length, 64), pin, (int)actual_length, actual);
        pin += length;
        actual += length;
    }
    return VISOPS_OK;
}

static visops_status prepare_named(const vo_request *request, const char *variant, int64_t revision,
                                   const char *config, vo_kernel *kernel) {
    vo_candidate candidate;
    vo_sku sku;
    VO_TRY(vo_find_candidate(request, variant, revision, config, &candidate));
    VO_TRY(vo_prepare(request, &candidate, kernel));
    vo_sku_describe(kernel, &sku);
    VO_TRY(match_words(request->preference->pin, sku.text));

    // To name a SKU is to accept its guarantee.
    visops_preference limits = *request->preference;
    limits.math = vo_needed_math(&kernel->guarantee);
    limits.deterministic = kernel->guarantee.deterministic;
    return vo_admit(&limits, kernel);
}

visops_status vo_prepare_pinned(const vo_request *request, vo_kernel *kernel) {
    const char *pin = request->preference->pin;
    char variant[VO_MAX_CONFIG_TEXT], digits[VO_MAX_CONFIG_TEXT], config[VO_MAX_CONFIG_TEXT];
    int64_t revision;
    if (!read_value(pin, " variant=", variant) || !read_value(pin, " config=", config) ||
        !read_value(pin, " revision=", digits) || !vo_parse_integer(digits, &revision))
        return vo_invalid("the pin '%.200s' is not a SKU's text", pin);

    const visops_status status = prepare_named(request, variant, revision, config, kernel);
    if (status != VISOPS_UNSUPPORTED)
        return status;
    return vo_fail(VISOPS_PIN_UNAVAILABLE, "the pin cannot be had: %s", visops_last_error());
}
