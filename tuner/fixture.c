#include "tuner/fixture.h"

#include "core/dtype.h"

#include <inttypes.h>
#include <stdlib.h>

enum { FILL_CHUNK = 1 << 16, REFERENCE_CHUNK = 256, CACHE_FLUSHES = 4, MAX_SETS = 256 };

typedef struct fill_job {
    const visops_tensor *tensor;
    uint64_t seed;
} fill_job;

// Integers use all their bits, as far as a double holds them.
static double draw_value(visops_dtype dtype, vo_random *random) {
    if (vo_dtypes[dtype].exponent_bits)
        return vo_random_normal(random);
    if (dtype == VISOPS_U8)
        return (double)vo_random_below(random, 256);
    const int64_t half = INT64_C(1) << (dtype == VISOPS_I32 ? 31 : 53);
    return (double)(vo_random_below(random, 2 * half) - half);
}

static void fill_chunk(const void *argument, int64_t chunk, int worker) {
    (void)worker;
    const fill_job *job = argument;
    const visops_dtype dtype = job->tensor->dtype;
    vo_random random = {vo_mix(job->seed + (uint64_t)chunk)};
    const int64_t end = vo_min((chunk + 1) * FILL_CHUNK, vo_tensor_elements(job->tensor));
    for (int64_t i = chunk * FILL_CHUNK; i < end; i++)
        vo_store(dtype, job->tensor->data, i, draw_value(dtype, &random));
}

// A checked operand has a short gap, which is another than its neighbour's. A timed one is half of
// a buffer. Where no key promises gaps, there are none unless the fixture says so.
static vo_rows choose_rows(const vo_fixture *fixture, int operand, bool is_checked) {
    const visops_tensor *tensor = &fixture->host[operand];
    const vo_view view = vo_operand_view(&fixture->problem, operand);
    const int gap = fixture->gaps[operand];
    if (view == VO_DENSE || gap == VO_NO_GAP || (!gap && vo_needs_no_key(view)) ||
        !vo_tensor_elements(tensor))
        return vo_rows_of(tensor, VO_DENSE);
    vo_rows rows = vo_rows_of(tensor, view);
    const int64_t step = vo_pitch_step(&fixture->problem, operand, tensor->dtype, rows.length);
    rows.pitch = gap || is_checked
                     ? rows.length + step * (gap ? gap : 1 + operand % 4)
                     : vo_round_up(2 * rows.length, 16 / vo_dtypes[tensor->dtype].size);
    return rows.pitch > VO_MAX_PITCH ? vo_rows_of(tensor, VO_DENSE) : rows;
}

int64_t vo_fixture_span(const vo_fixture *fixture, int operand) {
    const vo_rows *rows = &fixture->rows[operand];
    return ((rows->count - 1) * rows->pitch + rows->length) *
           vo_dtypes[fixture->host[operand].dtype].size;
}

// A checked operand has the alignment that the problem promises and no more.
static void lay_out(vo_fixture *fixture, bool is_checked) {
    fixture->set_bytes = VO_GUARD_BYTES;
    for (int i = 0; i < fixture->operand_count; i++) {
        const visops_tensor *tensor = &fixture->host[i];
        const int64_t skew =
            vo_max(fixture->problem.desc.common.align, vo_dtypes[tensor->dtype].size);
        fixture->offsets[i] = fixture->set_bytes + (is_checked ? skew : 0);
        fixture->rows[i] = choose_rows(fixture, i, is_checked);
        fixture->set_bytes = vo_round_up(
            fixture->offsets[i] + vo_fixture_span(fixture, i) + 2 * VO_GUARD_BYTES, VO_GUARD_BYTES);
    }
}

visops_status vo_fixture_create(const vo_device *device, const vo_problem *problem, uint64_t seed,
                                vo_fixture *fixture) {
    const vo_operator *op = problem->op;
    *fixture =
        (vo_fixture){.device = device, .problem = *problem, .operand_count = vo_operand_count(op)};
    op->describe(&problem->desc, fixture->host);
    lay_out(fixture, true);
    // Linux would grant the memory, and end the process once it is touched.
    if (fixture->set_bytes > device->memory_bytes / 10 * 9)
        return vo_fail(VISOPS_OUT_OF_MEMORY,
                       "its operands need %" PRId64 " MiB, and the device has %" PRId64 " MiB",
                       fixture->set_bytes / VO_MIB, device->memory_bytes / VO_MIB);

    vo_random random = {seed};
    for (int i = 0; i < fixture->operand_count; i++) {
        visops_tensor *tensor = &fixture->host[i];
        if (vo_is_output(fixture, i) || vo_operand_role(problem, i) == VISOPS_UNUSED)
            continue;
        VO_TRY(vo_host_ops.allocate(vo_tensor_bytes(tensor), &tensor->data));
        vo_parallel(device, device->threads, vo_ceil_div(vo_tensor_elements(tensor), FILL_CHUNK),
                    fill_chunk, &(fill_job){tensor, vo_random_bits(&random)});
    }
    if (op->generate)
        op->generate(&problem->desc, fixture->host, &random);
    return VISOPS_OK;
}

void vo_fixture_destroy(vo_fixture *fixture) {
    for (int i = 0; i < fixture->operand_count; i++) {
        vo_host_ops.release(fixture->host[i].data);
        free(fixture->expected[i]);
    }
    if (fixture->memory)
        fixture->device->ops->release(fixture->memory);
    *fixture = (vo_fixture){0};
}

// An eighth each from the start and the end of memory, a quarter where some axes end, and the rest
// from anywhere.
static int64_t sample_offset(const visops_tensor *tensor, int64_t sample, vo_random *random) {
    if (sample % 8 < 2)
        return sample % 8 ? vo_tensor_elements(tensor) - 1 - sample / 8 : sample / 8;
    int64_t offset = 0;
    for (int axis = 0; axis < tensor->rank; axis++) {
        const int64_t last = tensor->shape[axis] - 1, edge = vo_random_below(random, 4);
        const bool at_edge = sample % 8 < 4 && edge < 2;
        offset +=
            tensor->strides[axis] * (at_edge ? edge * last : vo_random_below(random, last + 1));
    }
    return offset;
}

typedef struct reference_job {
    const vo_fixture *fixture;
    int operand;
    const int64_t *starts; // of each chunk, and the end of the last
} reference_job;

static int64_t cohort_of(const vo_problem *problem, int operand, const vo_expected *element) {
    return problem->op->cohort ? problem->op->cohort(&problem->desc, operand, element->offset)
                               : element->offset;
}

static int compare_values(const void *left, const void *right) {
    const double a = ((const vo_expected *)left)->value, b = ((const vo_expected *)right)->value;
    return (a > b) - (a < b);
}

// A cohort's number is costly, so it waits in `value` until the reference fills that in.
static void sort_by_cohort(const vo_problem *problem, int operand, vo_expected *elements,
                           int64_t count) {
    for (int64_t i = 0; i < count; i++)
        elements[i].value = (double)cohort_of(problem, operand, &elements[i]);
    qsort(elements, (size_t)count, sizeof *elements, compare_values);
}

// A chunk has at least REFERENCE_CHUNK elements, unless it is the last, and ends with a cohort.
static int64_t cut_chunks(const vo_fixture *fixture, int operand, int64_t *starts) {
    const vo_problem *problem = &fixture->problem;
    const vo_expected *elements = fixture->expected[operand];
    const int64_t count = fixture->expected_count[operand];
    int64_t chunks = 0;
    for (int64_t end = starts[0] = 0; end < count; starts[++chunks] = end) {
        end = vo_min(end + REFERENCE_CHUNK, count);
        const int64_t last = cohort_of(problem, operand, &elements[end - 1]);
        while (end < count && cohort_of(problem, operand, &elements[end]) == last)
            end++;
    }
    return chunks;
}

static void reference_chunk(const void *argument, int64_t chunk, int worker) {
    (void)worker;
    const reference_job *job = argument;
    const vo_fixture *fixture = job->fixture;
    const int64_t first = job->starts[chunk];
    fixture->problem.op->reference(&fixture->problem.desc, fixture->host, job->operand,
                                   fixture->expected[job->operand] + first,
                                   job->starts[chunk + 1] - first);
}

static visops_status run_reference(const vo_fixture *fixture, int operand) {
    const int64_t count = fixture->expected_count[operand];
    int64_t *starts = calloc((size_t)vo_ceil_div(count, REFERENCE_CHUNK) + 1, sizeof *starts);
    if (!starts)
        return vo_out_of_memory();
    vo_parallel(fixture->device, fixture->device->threads, cut_chunks(fixture, operand, starts),
                reference_chunk, &(reference_job){fixture, operand, starts});
    free(starts);
    for (int64_t i = 0; i < count; i++)
        if (fixture->expected[operand][i].scale == VO_SCALE_OUT_OF_MEMORY)
            return vo_out_of_memory();
    return VISOPS_OK;
}

visops_status vo_fixture_expect(vo_fixture *fixture, int64_t limit) {
    vo_random random = {0};
    for (int i = 0; i < fixture->operand_count; i++) {
        if (!vo_is_output(fixture, i))
            continue;
        const int64_t elements = vo_tensor_elements(&fixture->host[i]),
                      count = vo_min(elements, limit);
        free(fixture->expected[i]);
        if (!(fixture->expected[i] = calloc((size_t)count + 1, sizeof(vo_expected))))
            return vo_out_of_memory();
        fixture->expected_count[i] = count;
        for (int64_t k = 0; k < count; k++)
            fixture->expected[i][k].offset =
                count == elements ? k : sample_offset(&fixture->host[i], k, &random);
        if (fixture->problem.op->cohort)
            sort_by_cohort(&fixture->problem, i, fixture->expected[i], count);
        VO_TRY(run_reference(fixture, i));
    }
    return VISOPS_OK;
}

visops_tensor vo_fixture_placed(const vo_fixture *fixture, int set, int operand) {
    visops_tensor tensor = fixture->host[operand];
    tensor.data = fixture->memory + set * fixture->set_bytes + fixture->offsets[operand];
    if (fixture->rows[operand].pitch != fixture->rows[operand].length)
        vo_set_pitch(&tensor, fixture->problem.op->operands[operand].view,
                     fixture->rows[operand].pitch);
    return tensor;
}

visops_status vo_fixture_write(const vo_fixture *fixture, int operand, const void *dense) {
    const vo_rows rows = fixture->rows[operand];
    const int64_t span = vo_fixture_span(fixture, operand),
                  size = vo_dtypes[fixture->host[operand].dtype].size;
    void *to = vo_fixture_placed(fixture, 0, operand).data;
    if (rows.pitch == rows.length)
        return fixture->device->ops->copy(to, dense, span, NULL);
    char *spread;
    VO_TRY(vo_host_ops.allocate(span, (void **)&spread));
    memset(spread, 0xff, (size_t)span);
    for (int64_t i = 0; i < rows.count; i++)
        memcpy(spread + i * rows.pitch * size, (const char *)dense + i * rows.length * size,
               (size_t)(rows.length * size));
    const visops_status status = fixture->device->ops->copy(to, spread, span, NULL);
    vo_host_ops.release(spread);
    return status;
}

visops_status vo_fixture_read(const vo_fixture *fixture, int set, int operand, void *dense) {
    const vo_rows rows = fixture->rows[operand];
    const int64_t span = vo_fixture_span(fixture, operand),
                  size = vo_dtypes[fixture->host[operand].dtype].size;
    const void *from = vo_fixture_placed(fixture, set, operand).data;
    if (rows.pitch == rows.length)
        return fixture->device->ops->copy(dense, from, span, NULL);
    char *spread;
    VO_TRY(vo_host_ops.allocate(span, (void **)&spread));
    const visops_status status = fixture->device->ops->copy(spread, from, span, NULL);
    for (int64_t i = 0; i < rows.count && status == VISOPS_OK; i++)
        memcpy((char *)dense + i * rows.length * size, spread + i * rows.pitch * size,
               (size_t)(rows.length * size));
    vo_host_ops.release(spread);
    return status;
}

static visops_status place(vo_fixture *fixture, int sets) {
    const vo_device_ops *ops = fixture->device->ops;
    if (fixture->memory)
        ops->release(fixture->memory);
    fixture->memory = NULL;
    fixture->sets = sets;
    VO_TRY(ops->allocate(sets * fixture->set_bytes, (void **)&fixture->memory));
    // All ones is NaN in every float type, so reading outside an input spoils the result.
    VO_TRY(ops->fill(fixture->memory, 0xff, fixture->set_bytes));
    for (int i = 0; i < fixture->operand_count; i++)
        if (fixture->host[i].data)
            VO_TRY(vo_fixture_write(fixture, i, fixture->host[i].data));
    for (int set = 1; set < sets; set++)
        VO_TRY(ops->copy(fixture->memory + set * fixture->set_bytes, fixture->memory,
                         fixture->set_bytes, NULL));
    return ops->finish();
}

visops_status vo_fixture_place_for_checking(vo_fixture *fixture) {
    lay_out(fixture, true);
    return place(fixture, 1);
}

visops_status vo_fixture_place_for_timing(vo_fixture *fixture) {
    lay_out(fixture, false);
    const int64_t wanted = CACHE_FLUSHES * vo_last_level_cache(fixture->device);
    return place(fixture, (int)vo_clamp(vo_ceil_div(wanted, fixture->set_bytes), 1, MAX_SETS));
}

void vo_fixture_bind(const vo_fixture *fixture, int set, const visops_packed *packed,
                     vo_bound_args *bound) {
    bound->args = (visops_args){.struct_size = sizeof(visops_args),
                                .stream = fixture->stream,
                                .packed = packed,
                                .tensors = bound->pointers,
                                .tensor_count = fixture->operand_count};
    for (int i = 0; i < fixture->operand_count; i++) {
        bound->tensors[i] = vo_fixture_placed(fixture, set, i);
        const bool is_packed = packed && fixture->problem.op->operands[i].role == VISOPS_WEIGHT;
        const bool is_absent = !vo_is_output(fixture, i) && !fixture->host[i].data;
        bound->pointers[i] = is_packed || is_absent ? NULL : &bound->tensors[i];
    }
}
