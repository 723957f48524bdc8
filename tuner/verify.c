#include "tuner/verify.h"

#include "core/dtype.h"
#include "tuner/probe.h"
#include "tuner/tolerance.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

// NaN in every float type, then a huge number in every type.
static const int poisons[] = {0xff, 0x7b};

typedef struct guarded {
    const char *name;
    char *data;
    int64_t bytes;
} guarded;

typedef struct inspection {
    const vo_fixture *fixture;
    const visops_plan *plan;
    vo_finding *finding;
    vo_text fault;
    vo_text wrong_value; // reported only if no fault explains it
    // The workspace, the memory to pack into, and the outputs.
    guarded written[VO_MAX_OPERANDS + 2];
    int written_count;
    vo_census censuses[VO_COUNT(poisons)][VO_MAX_OPERANDS];
} inspection;

enum { WORKSPACE, PACKED };

// Keeps the first fault, which tends to explain the others.
#define REPORT(text, ...) ((text).length ? (void)0 : vo_append(&(text), __VA_ARGS__))

static vo_elements elements_of(const vo_fixture *fixture, int operand) {
    const vo_rows rows = fixture->rows[operand];
    return (vo_elements){
        fixture->memory + fixture->offsets[operand], vo_tensor_elements(&fixture->host[operand]),
        vo_dtypes[fixture->host[operand].dtype].size, rows.length, rows.pitch - rows.length};
}

// What lies between the operand's rows.
static vo_elements gaps_of(const vo_fixture *fixture, int operand) {
    const vo_elements e = elements_of(fixture, operand);
    return (vo_elements){(const char *)e.data + e.row * e.size,
                         (fixture->rows[operand].count - 1) * e.gap, e.size, e.gap, e.row};
}

static visops_status take_censuses(const vo_fixture *fixture, int poison, vo_census *censuses) {
    for (int i = 0; i < fixture->operand_count; i++)
        VO_TRY(vo_take_census(fixture->device, elements_of(fixture, i), poison,
                              vo_dtypes[fixture->host[i].dtype].exponent_bits, &censuses[i]));
    return VISOPS_OK;
}

static visops_status check_guards(inspection *in, const guarded *buffer, int poison) {
    for (int after = 0; after < 2; after++) {
        unsigned char band[VO_GUARD_BYTES];
        VO_TRY(in->fixture->device->ops->copy(
            band, after ? buffer->data + buffer->bytes : buffer->data - VO_GUARD_BYTES, sizeof band,
            NULL));
        if (band[0] != poison || memcmp(band, band + 1, sizeof band - 1) != 0)
            REPORT(in->fault, "it wrote %s %s", after ? "past the end of" : "before", buffer->name);
    }
    return VISOPS_OK;
}

// An output's gaps were poisoned with it, and an input's hold the NaN that they were placed with.
static visops_status check_gaps(inspection *in, int poison) {
    for (int i = 0; i < in->fixture->operand_count; i++) {
        const vo_elements gaps = gaps_of(in->fixture, i);
        vo_census census = {0, 0, 0};
        if (gaps.count)
            VO_TRY(vo_take_census(in->fixture->device, gaps,
                                  vo_is_output(in->fixture, i) ? poison : poisons[0], 0, &census));
        if (census.poisoned != (uint64_t)gaps.count)
            REPORT(in->fault, "it wrote between the rows of %s", in->plan->operands[i].name);
    }
    return VISOPS_OK;
}

static visops_status run_poisoned(inspection *in, int round) {
    const vo_device_ops *ops = in->fixture->device->ops;
    for (const guarded *buffer = in->written; buffer < in->written + in->written_count; buffer++)
        if (buffer->data)
            VO_TRY(ops->fill(buffer->data - VO_GUARD_BYTES, poisons[round],
                             buffer->bytes + 2 * VO_GUARD_BYTES));
    vo_bound_args bound;
    visops_packed packed = VISOPS_PACKED_INIT;
    vo_fixture_bind(in->fixture, 0, NULL, &bound);
    if (round && in->written[PACKED].bytes) {
        VO_TRY(ops->finish()); // the fixture's stream need not wait for the fills
        VO_TRY(visops_pack(in->plan, &bound.args, in->written[PACKED].data,
                           (uint64_t)in->written[PACKED].bytes, &packed));
        vo_fixture_bind(in->fixture, 0, &packed, &bound);
    }
    bound.args.workspace = in->written[WORKSPACE].data;
    bound.args.workspace_size = (uint64_t)in->written[WORKSPACE].bytes;

    VO_TRY(ops->finish());
    const double start = vo_seconds();
    VO_TRY(visops_run(in->plan, &bound.args));
    VO_TRY(ops->finish());
    in->finding->seconds = fmin(in->finding->seconds, vo_seconds() - start);

    for (const guarded *buffer = in->written; buffer < in->written + in->written_count; buffer++)
        if (buffer->data)
            VO_TRY(check_guards(in, buffer, poisons[round]));
    VO_TRY(check_gaps(in, poisons[round]));
    return take_censuses(in->fixture, poisons[round], in->censuses[round]);
}

static void compare_censuses(inspection *in, const vo_census *before) {
    for (int i = 0; i < in->fixture->operand_count; i++) {
        const char *name = in->plan->operands[i].name;
        const vo_census *first = &in->censuses[0][i], *second = &in->censuses[1][i];
        if (!vo_is_output(in->fixture, i)) {
            if (first->hash != before[i].hash || second->hash != before[i].hash)
                REPORT(in->fault, "it changed %s", name);
        } else if (first->hash != second->hash && first->poisoned && second->poisoned) {
            REPORT(in->fault, "it left %" PRIu64 " elements of %s unwritten",
                   first->poisoned < second->poisoned ? first->poisoned : second->poisoned, name);
        } else if (first->hash != second->hash && in->plan->guarantee.deterministic) {
            REPORT(in->fault, "%s differs between runs", name);
        }
    }
}

static void compare_picks(inspection *in, int round, int operand, const uint64_t *picks) {
    const vo_fixture *fixture = in->fixture;
    const char *name = in->plan->operands[operand].name;
    const visops_dtype dtype = fixture->host[operand].dtype;
    vo_errors errors = {.dtype = dtype, .bound = in->plan->guarantee.error_bound};
    // The census speaks for the elements that were not picked, if they are like the others.
    bool expects_finite = !fixture->is_arranged &&
                          fixture->expected_count[operand] < elements_of(fixture, operand).count;
    for (int64_t i = 0; i < fixture->expected_count[operand]; i++) {
        const vo_expected *expected = &fixture->expected[operand][i];
        union {
            double aligned;
            unsigned char bytes[sizeof *picks];
        } element;
        memcpy(element.bytes, &picks[i], sizeof element.bytes); // little-endian
        const double value = vo_load(dtype, &element, 0);
        const vo_error error = vo_errors_add(&errors, value, expected);
        expects_finite &= isfinite(expected->value) != 0;
        in->finding->error = fmax(in->finding->error, error.size);
        if (error.size > error.allowed)
            REPORT(in->wrong_value,
                   "%s[%" PRId64
                   "] is %.9g, expected %.9g: an error of %.3g, above its bound of %.3g",
                   name, expected->offset, value, expected->value, error.size, error.allowed);
    }
    if (expects_finite && in->censuses[round][operand].not_finite)
        REPORT(in->wrong_value, "%" PRIu64 " elements of %s are not finite",
               in->censuses[round][operand].not_finite, name);

    char words[sizeof in->finding->fault];
    vo_text together = VO_TEXT(words);
    vo_errors_check_spread(&errors, &together);
    if (!together.length && !fixture->is_arranged)
        vo_errors_check_gain(&errors, &together);
    if (together.length)
        REPORT(in->wrong_value, "%s %s", name, words);
}

static visops_status compare_values(inspection *in, int round, int operand) {
    const vo_fixture *fixture = in->fixture;
    const int64_t count = fixture->expected_count[operand];
    uint64_t *picks = calloc((size_t)count + 1, sizeof *picks);
    if (!picks)
        return vo_out_of_memory();
    for (int64_t i = 0; i < count; i++)
        picks[i] = (uint64_t)fixture->expected[operand][i].offset;
    const visops_status status =
        vo_pick(fixture->device, elements_of(fixture, operand), picks, count);
    if (status == VISOPS_OK)
        compare_picks(in, round, operand, picks);
    free(picks);
    return status;
}

// Runs once more, on a copy of the replaced operand that lies in the output. The operand itself
// stays as it is.
static visops_status check_in_place(inspection *in, int operand, int replaced) {
    const vo_fixture *fixture = in->fixture;
    const vo_device_ops *ops = fixture->device->ops;
    vo_bound_args bound;
    vo_fixture_bind(fixture, 0, NULL, &bound);
    // The outputs still hold the last run's right results.
    for (const guarded *buffer = in->written; buffer < in->written + in->written_count; buffer++)
        if (buffer->data)
            VO_TRY(ops->fill(buffer->data, poisons[0], buffer->bytes));
    VO_TRY(vo_fixture_write(fixture, operand, fixture->host[replaced].data));
    bound.tensors[replaced] = bound.tensors[operand];
    bound.args.workspace = in->written[WORKSPACE].data;
    bound.args.workspace_size = (uint64_t)in->written[WORKSPACE].bytes;
    VO_TRY(ops->finish());
    VO_TRY(visops_run(in->plan, &bound.args));
    VO_TRY(ops->finish());
    VO_TRY(check_gaps(in, poisons[0]));

    // An input at another offset from a boundary may be summed in another order.
    const bool keeps_bits =
        in->plan->guarantee.deterministic &&
        (fixture->rows[operand].pitch == fixture->rows[replaced].pitch ||
         fixture->problem.desc.common.align >= 16) &&
        (fixture->offsets[operand] - fixture->offsets[replaced]) % VO_BUFFER_ALIGNMENT == 0;
    for (int i = 0; i < fixture->operand_count; i++) {
        if (!vo_is_output(fixture, i))
            continue;
        VO_TRY(compare_values(in, 0, i));
        // The samples would miss the few elements that are read after they have been overwritten.
        vo_census census;
        VO_TRY(vo_take_census(fixture->device, elements_of(fixture, i), 0, 0, &census));
        if (keeps_bits && census.hash != in->censuses[0][i].hash)
            REPORT(in->wrong_value, "%s has other bits", in->plan->operands[i].name);
    }
    return VISOPS_OK;
}

static visops_status inspect(inspection *in) {
    vo_census before[VO_MAX_OPERANDS] = {{0, 0, 0}};
    VO_TRY(take_censuses(in->fixture, 0, before));
    for (int round = 0; round < VO_COUNT(poisons); round++) {
        VO_TRY(run_poisoned(in, round));
        for (int i = 0; i < in->fixture->operand_count; i++)
            if (vo_is_output(in->fixture, i))
                VO_TRY(compare_values(in, round, i));
    }
    compare_censuses(in, before);
    REPORT(in->fault, "%s", in->wrong_value.data);
    for (int i = 0; i < in->fixture->operand_count && !in->fault.length; i++) {
        const visops_tensor *host = in->fixture->host;
        for (int k = 0; k < in->fixture->operand_count && !in->wrong_value.length; k++)
            if (vo_is_output(in->fixture, i) && in->plan->replaceable[i] >> k & 1 && host[k].data &&
                vo_tensor_elements(&host[i]) == vo_tensor_elements(&host[k]))
                VO_TRY(check_in_place(in, i, k));
        if (in->wrong_value.length)
            REPORT(in->fault, "in place, %s", in->wrong_value.data);
    }
    return VISOPS_OK;
}

visops_status vo_verify(const vo_fixture *fixture, const visops_plan *plan, vo_finding *finding) {
    *finding = (vo_finding){.seconds = INFINITY};
    char wrong_value[sizeof finding->fault];
    inspection in = {
        .fixture = fixture,
        .plan = plan,
        .finding = finding,
        .fault = VO_TEXT(finding->fault),
        .wrong_value = VO_TEXT(wrong_value),
        .written = {{"the workspace", NULL, (int64_t)visops_plan_workspace_size(plan)},
                    {"the packed weights", NULL, (int64_t)visops_plan_packed_size(plan)}},
        .written_count = 2};
    for (int i = 0; i < fixture->operand_count; i++)
        if (vo_is_output(fixture, i))
            in.written[in.written_count++] =
                (guarded){plan->operands[i].name, fixture->memory + fixture->offsets[i],
                          vo_fixture_span(fixture, i)};

    // One byte past an alignment leaves the least slack at the end.
    void *allocations[2] = {NULL, NULL};
    visops_status status = VISOPS_OK;
    for (int i = 0; i < 2 && status == VISOPS_OK; i++) {
        if (!in.written[i].bytes)
            continue;
        status = fixture->device->ops->allocate(in.written[i].bytes + 2 * VO_GUARD_BYTES + 1,
                                                &allocations[i]);
        if (status == VISOPS_OK)
            in.written[i].data = (char *)allocations[i] + VO_GUARD_BYTES + 1;
    }
    if (status == VISOPS_OK)
        status = inspect(&in);
    fixture->device->ops->release(allocations[0]);
    fixture->device->ops->release(allocations[1]);
    return status;
}
