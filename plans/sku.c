#include "plans/sku.h"

#include "core/dtype.h"
#include "plans/line.h"

#include <inttypes.h>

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
