#include "plans/candidates.h"

#include "plans/weights.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

const char *const vo_backend_names[VISOPS_BACKEND_CUBLASLT + 1] = {"any", "cpu", "cuda",
                                                                   "cublaslt"};

static int knob_count(const vo_variant *variant) {
    int count = 0;
    while (count < VO_MAX_KNOBS && variant->knobs[count].name)
        count++;
    return count;
}

bool vo_needs_search(const vo_operator *op, const vo_device *device) {
    for (const vo_variant *const *variant = op->variants; *variant; variant++)
        if (vo_variant_serves(*variant, device) && (*variant)->search)
            return true;
    return false;
}

bool vo_same_candidate(const vo_candidate *a, const vo_candidate *b) {
    return a->variant == b->variant && !memcmp(&a->config, &b->config, sizeof a->config);
}

void vo_print_config(const vo_candidate *candidate, char config[VO_MAX_CONFIG_TEXT]) {
    vo_text text = vo_text_over(config, VO_MAX_CONFIG_TEXT);
    for (int i = 0; i < knob_count(candidate->variant); i++)
        vo_append(&text, "%s%s:%" PRId32, i ? "," : "", candidate->variant->knobs[i].name,
                  candidate->config.values[i]);
    if (!text.length)
        vo_append(&text, "-");
}

static bool knob_takes(const vo_knob *knob, int64_t value) {
    for (int i = 0; i < knob->count; i++)
        if (knob->values[i] == value)
            return true;
    return !knob->count && value == (int32_t)value;
}

static bool parse_config(const char *given, vo_candidate *candidate) {
    char copy[VO_MAX_CONFIG_TEXT], *rest = copy;
    vo_text text = VO_TEXT(copy);
    vo_append(&text, "%s", given);
    candidate->config = (vo_config){{0}};
    for (int i = 0; i < knob_count(candidate->variant); i++) {
        char *setting = strsep(&rest, ",");
        int64_t value;
        strsep(&setting, ":");
        if (!setting || !vo_parse_integer(setting, &value) ||
            !knob_takes(&candidate->variant->knobs[i], value))
            return false;
        candidate->config.values[i] = (int32_t)value;
    }
    // Printing it again checks the knobs' names, and that nothing follows them.
    vo_print_config(candidate, copy);
    return !strcmp(copy, given);
}

// NULL if no variant of this name serves the device.
static const vo_variant *find_variant(const vo_request *request, const char *name) {
    const vo_variant *const *entry = request->problem->op->variants;
    while (*entry && !(vo_variant_serves(*entry, request->device) && !strcmp((*entry)->name, name)))
        entry++;
    return *entry;
}

visops_status vo_find_candidate(const vo_request *request, const char *variant, int64_t revision,
                                const char *config, vo_candidate *candidate) {
    const vo_variant *found = find_variant(request, variant);
    if (!found)
        return vo_decline("%s has no variant '%.64s' for %s", request->problem->op->name, variant,
                          request->device->identity.architecture);
    if (found->revision != revision)
        return vo_decline("%s is at revision %d, not %" PRId64, variant, found->revision, revision);
    candidate->variant = found;
    if (!parse_config(config, candidate))
        return vo_decline("%s has no configuration '%.200s'", variant, config);
    return VISOPS_OK;
}

// Every combination of the knobs' values.
static int combine_knobs(const vo_variant *variant, vo_config *configs, int capacity) {
    int combinations = 1;
    for (int knob = 0; knob < knob_count(variant); knob++)
        combinations *= variant->knobs[knob].count;
    combinations = (int)vo_min(combinations, capacity);
    for (int i = 0; i < combinations; i++) {
        configs[i] = (vo_config){{0}};
        for (int k = knob_count(variant) - 1, digits = i; k >= 0; k--) {
            configs[i].values[k] = variant->knobs[k].values[digits % variant->knobs[k].count];
            digits /= variant->knobs[k].count;
        }
    }
    return combinations;
}

static int add_distinct(vo_candidate *candidates, int count, vo_candidate candidate) {
    for (int i = 0; i < count; i++)
        if (vo_same_candidate(&candidates[i], &candidate))
            return count;
    if (count < VO_MAX_CANDIDATES)
        candidates[count++] = candidate;
    return count;
}

int vo_list_candidates(const vo_request *request, vo_candidate *candidates) {
    int count = 0;
    for (const vo_variant *const *entry = request->problem->op->variants; *entry; entry++) {
        const vo_variant *variant = *entry;
        if (!vo_variant_serves(variant, request->device))
            continue;
        vo_config configs[VO_MAX_CANDIDATES / 2];
        const int found = variant->search
                              ? variant->search(request->problem, request->device,
                                                request->preference, configs, VO_COUNT(configs))
                              : combine_knobs(variant, configs, VO_COUNT(configs));
        for (int i = 0; i < found; i++)
            count = add_distinct(candidates, count, (vo_candidate){variant, configs[i]});
    }
    return count;
}

visops_status vo_prepare(const vo_request *request, const vo_candidate *candidate,
                         vo_kernel *kernel) {
    const bool is_f64 = request->problem->desc.common.dtype == VISOPS_F64;
    *kernel = (vo_kernel){.problem = request->problem,
                          .device = request->device,
                          .variant = candidate->variant,
                          .config = candidate->config,
                          .guarantee = {.struct_size = sizeof(visops_guarantee),
                                        .math = VISOPS_MATH_FULL,
                                        .accumulator = is_f64 ? VISOPS_F64 : VISOPS_F32,
                                        .deterministic = 1,
                                        .bit_stable_on_same_hardware = 1}};
    for (int i = 0; i < VO_MAX_OPERANDS; i++)
        kernel->weight_dtypes[i] = request->problem->desc.common.dtype;
    if (!candidate->variant->takes_pitches && vo_is_pitched(request->problem))
        return vo_decline("it needs pitched=0");
    VO_TRY(candidate->variant->prepare(kernel));
    return vo_prepare_widening(kernel);
}

static visops_status admit_backend(const visops_preference *preference, const vo_variant *variant) {
    if (preference->backend != VISOPS_BACKEND_ANY && preference->backend != variant->backend)
        return vo_decline("its backend is %s, not %s", vo_backend_names[variant->backend],
                          vo_backend_names[preference->backend]);
    return VISOPS_OK;
}

visops_status vo_admit(const visops_preference *preference, const vo_kernel *kernel) {
    VO_TRY(admit_backend(preference, kernel->variant));
    const uint64_t workspace = vo_workspace_size(kernel);
    if (workspace > preference->max_workspace)
        return vo_decline("it needs %" PRIu64 " bytes of workspace, above the limit of %" PRIu64,
                          workspace, preference->max_workspace);
    if (vo_needed_math(&kernel->guarantee) > preference->math)
        return vo_decline("it needs math=tf32");
    if (kernel->guarantee.deterministic < preference->deterministic)
        return vo_decline("it needs deterministic=0");
    return VISOPS_OK;
}

visops_status vo_qualify(const vo_request *request, const vo_kernel *kernel) {
    VO_TRY(vo_admit(request->preference, kernel));
    if (!request->limits)
        return VISOPS_OK;
    const visops_guarantee *own = &kernel->guarantee, *weakest = request->limits->weakest;
    if (request->limits->packs_like && !vo_packs_alike(kernel, request->limits->packs_like))
        return vo_decline("it packs the weights unlike the plan's other kernels");
    if (weakest &&
        (own->error_bound > weakest->error_bound || vo_needed_math(own) > vo_needed_math(weakest) ||
         own->deterministic < weakest->deterministic ||
         own->bit_stable_on_same_hardware < weakest->bit_stable_on_same_hardware))
        return vo_decline("its guarantee is weaker than the plan's");
    return VISOPS_OK;
}

void vo_weaken(visops_guarantee *guarantee, const visops_guarantee *other) {
    if (guarantee->math == VISOPS_MATH_FULL || other->math == VISOPS_MATH_TF32)
        guarantee->math = other->math;
    guarantee->deterministic &= other->deterministic;
    guarantee->bit_stable_on_same_hardware &= other->bit_stable_on_same_hardware;
    guarantee->error_bound = fmax(guarantee->error_bound, other->error_bound);
}

// A configuration that is near the proposal is likelier to be fast than a later variant. Mostly one
// knob decides the packing, so this first tries the largest's value for each alone.
static visops_status prepare_to_pack_like(const vo_request *request, const vo_kernel *largest,
                                          vo_config proposal, vo_kernel *kernel) {
    for (int knob = 0; knob < VO_MAX_KNOBS; knob++) {
        vo_candidate near = {largest->variant, proposal};
        near.config.values[knob] = largest->config.values[knob];
        if (near.config.values[knob] != proposal.values[knob] &&
            vo_prepare(request, &near, kernel) == VISOPS_OK && vo_packs_alike(kernel, largest))
            return VISOPS_OK;
    }
    return vo_prepare(request, &(vo_candidate){largest->variant, largest->config}, kernel);
}

static visops_status prepare_proposal(const vo_request *request, const vo_variant *variant,
                                      vo_kernel *kernel) {
    vo_proposal proposal = {0};
    VO_TRY(admit_backend(request->preference, variant));
    if (variant->propose)
        VO_TRY(variant->propose(request->problem, request->device, request->preference, &proposal));
    VO_TRY(vo_prepare(request, &(vo_candidate){variant, proposal.config}, kernel));
    const vo_kernel *largest = request->limits ? request->limits->packs_like : NULL;
    if (largest && largest->variant == variant && !vo_packs_alike(kernel, largest))
        VO_TRY(prepare_to_pack_like(request, largest, proposal.config, kernel));
    return vo_qualify(request, kernel);
}

int vo_default_variants(const vo_request *request, const vo_variant **variants) {
    const vo_operator *op = request->problem->op;
    vo_order order = {0};
    if (op->default_order)
        op->default_order(request->problem, request->device, request->preference, &order);
    for (const vo_variant *const *entry = op->variants; *entry; entry++)
        if (vo_variant_serves(*entry, request->device))
            VO_PREFER(&order, (*entry)->name);
    int count = 0;
    for (int i = 0; i < order.count; i++) // some are preferred on a later GPU
        count += (variants[count] = find_variant(request, order.names[i])) != NULL;
    return count;
}

// Proposing may load cuBLASLt and preparing loads a kernel's code, so this stops at the first fit.
visops_status vo_prepare_default(const vo_request *request, vo_kernel *kernel) {
    const vo_variant *variants[VO_MAX_VARIANTS];
    const int count = vo_default_variants(request, variants);
    char reasons[VO_MAX_MESSAGE];
    vo_text text = VO_TEXT(reasons);
    for (int i = 0; i < count; i++) {
        const vo_variant *variant = variants[i];
        const visops_status status = prepare_proposal(request, variant, kernel);
        if (status != VISOPS_UNSUPPORTED)
            return status;
        vo_append(&text, "; %s: %s", variant->name, visops_last_error());
    }
    return vo_decline("no %s kernel qualifies%s", request->problem->op->name, reasons);
}
