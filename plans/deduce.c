// An operator only says which tensors a descriptor has. This inverts that, by trying descriptors.
#include "plans/deduce.h"

#include "core/dtype.h"
#include "plans/line.h"

#include <inttypes.h>

typedef struct deduction {
    vo_problem *problem;
    const vo_operator *op;
    int operand_count;
    const visops_tensor *const *tensors;
    uint64_t given, known;    // a bit for each field: the line's, and those with the tensors' too
    int entries[VO_MAX_KEYS]; // how many of a field's numbers the tensors have given
    const char *source[VO_MAX_KEYS]; // an operand that would give more of it, but is not there
} deduction;

static int position(const deduction *d, const vo_field *field) {
    return (int)(field - d->op->fields);
}

static uint64_t bit(const deduction *d, const vo_field *field) {
    return UINT64_C(1) << position(d, field);
}

static bool is_open(const deduction *d, const vo_field *field) {
    return field && !(d->given & bit(d, field));
}

static bool is_layout(const vo_field *field) {
    return field->names == vo_layout_names;
}

static bool is_weight(const deduction *d, int operand) {
    return d->op->operands[operand].role == VISOPS_WEIGHT;
}

// One that the line has switched off is for the run to refuse.
static const visops_tensor *tensor_of(const deduction *d, int operand) {
    return vo_operand_role(d->problem, operand) == VISOPS_UNUSED ? NULL : d->tensors[operand];
}

static void note_absence(deduction *d, const vo_field *field, int operand) {
    if (!d->source[position(d, field)] && vo_operand_role(d->problem, operand) != VISOPS_UNUSED)
        d->source[position(d, field)] = d->op->operands[operand].name;
}

// Of a problem whose fields each hold an allowed value, but may not yet fit together.
static void describe_draft(vo_problem draft, visops_tensor *tensors) {
    (void)vo_fields_settle(draft.op->fields, draft.op->defaults, &draft.desc);
    draft.op->describe(&draft.desc, tensors);
}

// How many numbers a field of sizes holds.
static int entry_count(const vo_field *field) {
    return field->kind == VO_FIELD_INTEGER ? 1 : (int)(field->size / sizeof(int64_t));
}

// Required fields have no default, so they stand at some allowed value until they are known.
static void draft_required(deduction *d) {
    for (const vo_field *field = d->op->fields; field->name; field++) {
        if (!is_open(d, field) || !(field->flags & VO_REQUIRED))
            continue;
        if (field->kind == VO_FIELD_DTYPE)
            vo_field_set_integer(field, &d->problem->desc, __builtin_ctz(field->allowed));
        else
            for (int entry = 0; entry < entry_count(field); entry++)
                vo_field_set_entry(field, &d->problem->desc, entry,
                                   vo_clamp(1, field->low, field->high));
    }
}

static void deduce_switches(deduction *d) {
    for (int i = 0; i < d->operand_count; i++) {
        const vo_operand *operand = &d->op->operands[i];
        const vo_field *field =
            operand->switched_by ? vo_field_find(d->op->fields, operand->switched_by) : NULL;
        if (!is_open(d, field))
            continue;
        if (!d->tensors[i]) {
            note_absence(d, field, i);
            // A switch follows another only where the line gives that one.
            if (field->follows && !(d->known & bit(d, field)) &&
                is_open(d, vo_field_find(d->op->fields, field->follows)))
                vo_field_set_integer(field, &d->problem->desc, 0);
            continue;
        }
        vo_field_set_integer(field, &d->problem->desc,
                             vo_max(vo_operand_switch(d->problem, i), operand->unused_up_to + 1));
        d->known |= bit(d, field);
    }
}

// A bit for each operand that has the field's type, whichever that is.
static unsigned operands_typed_by(const deduction *d, const vo_field *field) {
    unsigned typed = ~0U;
    vo_problem draft = *d->problem;
    for (visops_dtype dtype = VISOPS_F32; dtype < VO_DTYPE_COUNT; dtype++) {
        if (!(field->allowed >> dtype & 1))
            continue;
        visops_tensor described[VO_MAX_OPERANDS];
        vo_field_set_integer(field, &draft.desc, dtype);
        describe_draft(draft, described);
        for (int i = 0; i < d->operand_count; i++)
            typed &= ~((unsigned)(described[i].dtype != dtype) << i);
    }
    return typed;
}

static visops_status take_dtype(deduction *d, const vo_field *field, int operand) {
    const visops_dtype dtype = d->tensors[operand]->dtype;
    const char *name = visops_dtype_name(dtype);
    if (!name || !(field->allowed >> dtype & 1)) {
        char allowed[VO_MAX_KEY];
        vo_text text = VO_TEXT(allowed);
        vo_field_print_allowed(field, &text);
        return vo_invalid("%s has dtype %s, but %s must be %s", d->op->operands[operand].name,
                          name ? name : "none", field->name, allowed);
    }
    vo_field_set_integer(field, &d->problem->desc, dtype);
    d->known |= bit(d, field);
    return VISOPS_OK;
}

// Weights come last, as they only have the data's type unless they differ. An operand with a choice
// of types says nothing.
static visops_status deduce_dtype(deduction *d, const vo_field *field) {
    const unsigned typed = operands_typed_by(d, field);
    for (int weights = 0; weights < 2; weights++)
        for (int i = 0; i < d->operand_count; i++) {
            if (!(typed >> i & 1) || is_weight(d, i) != weights || d->op->operands[i].other_dtypes)
                continue;
            if (tensor_of(d, i))
                return take_dtype(d, field, i);
            note_absence(d, field, i);
        }
    return VISOPS_OK;
}

// An input's own type comes first: until that is known, the input would seem to give `dtype`.
static visops_status deduce_dtypes(deduction *d) {
    const vo_field *from = vo_field_find(d->op->fields, "from");
    if (is_open(d, from))
        VO_TRY(deduce_dtype(d, from));
    for (const vo_field *field = d->op->fields; field->name; field++)
        if (is_open(d, field) && field->kind == VO_FIELD_DTYPE && field != from)
            VO_TRY(deduce_dtype(d, field));
    return VISOPS_OK;
}

static bool folds_to(const vo_operand *operand, const visops_tensor *tensor, int rank) {
    return tensor->rank == rank || (operand->folds && tensor->rank >= rank - 1);
}

// Along an axis of the operand's own. A weight matrix may have its rows unflattened.
static visops_status read_extent(const deduction *d, int index, int rank, int axis,
                                 int64_t *extent) {
    const vo_operand *operand = &d->op->operands[index];
    const visops_tensor *tensor = d->tensors[index];
    if (folds_to(operand, tensor, rank)) {
        *extent = vo_folded_extent(tensor, rank, axis);
    } else if (is_weight(d, index) && rank == 2 && tensor->rank > 2) {
        const visops_tensor row =
            visops_dense(NULL, tensor->dtype, tensor->rank - 1, tensor->shape + 1);
        *extent = axis ? vo_folded_extent(&row, 1, 0) : tensor->shape[0];
    } else {
        return vo_invalid("%s has rank %" PRId32 ", expected %d", operand->name, tensor->rank,
                          rank);
    }
    return *extent < 0 ? vo_invalid("%s has a negative extent or too many elements", operand->name)
                       : VISOPS_OK;
}

// An axis of an operand, and the number in a field that it determines.
typedef struct size_link {
    int operand, axis;
    const vo_field *field;
    int entry;
} size_link;

// It leaves the value in the problem.
static int64_t extent_with(deduction *d, const size_link *link, int64_t value) {
    visops_tensor described[VO_MAX_OPERANDS];
    vo_field_set_entry(link->field, &d->problem->desc, link->entry, value);
    describe_draft(*d->problem, described);
    return described[link->operand].shape[link->axis];
}

// Extents never shrink as a key grows, so bisection finds the least value that gives this one.
static visops_status solve(deduction *d, const size_link *link, int64_t extent) {
    int64_t low = link->field->low, high = link->field->high;
    if (extent >= low && extent <= high && extent_with(d, link, extent) == extent)
        return VISOPS_OK;
    while (low < high) {
        const int64_t middle = low + (high - low) / 2;
        if (extent_with(d, link, middle) < extent)
            low = middle + 1;
        else
            high = middle;
    }
    const int64_t nearest = extent_with(d, link, low);
    if (nearest == extent)
        return VISOPS_OK;
    return vo_invalid("%s has %" PRId64 " along axis %d, which no value of %s gives: with %" PRId64
                      " it would have %" PRId64,
                      d->op->operands[link->operand].name, extent, link->axis, link->field->name,
                      low, nearest);
}

static visops_status take_shape(deduction *d, const vo_field *field, int operand) {
    const visops_tensor *tensor = d->tensors[operand];
    if (!tensor->rank)
        return vo_invalid("%s has rank 0, expected at least 1", d->op->operands[operand].name);
    vo_list shape = {.count = tensor->rank};
    memcpy(shape.values, tensor->shape, (size_t)tensor->rank * sizeof *shape.values);
    memcpy((char *)&d->problem->desc + field->offset, &shape, sizeof shape);
    d->entries[position(d, field)] = entry_count(field);
    return VISOPS_OK;
}

static visops_status take_size(deduction *d, const vo_field *field, int operand, int rank,
                               int axis) {
    int *entries = &d->entries[position(d, field)];
    if (*entries == entry_count(field))
        return VISOPS_OK;
    if (!tensor_of(d, operand)) {
        note_absence(d, field, operand);
        return VISOPS_OK;
    }
    d->known |= bit(d, field);
    if (field->kind == VO_FIELD_LIST)
        return take_shape(d, field, operand);
    // Several operands fill in such a field, each after those before it.
    if (field->kind == VO_FIELD_SIZES && d->source[position(d, field)])
        return vo_invalid("%s is missing, and %s needs it", d->source[position(d, field)],
                          field->name);
    int64_t extent;
    VO_TRY(read_extent(d, operand, rank, axis, &extent));
    return solve(d, &(size_link){operand, axis, field, (*entries)++}, extent);
}

// Moves past the next of an operand's `sizes`, and gives the field that it names, if any.
static const vo_field *next_size(const vo_operator *op, const char **sizes) {
    const char *name = *sizes;
    const size_t length = strcspn(name, " ");
    *sizes += length + (name[length] == ' ');
    for (const vo_field *field = op->fields; field->name; field++)
        if (!strncmp(field->name, name, length) && !field->name[length])
            return field;
    return NULL;
}

static visops_status deduce_sizes(deduction *d) {
    visops_tensor described[VO_MAX_OPERANDS];
    describe_draft(*d->problem, described);
    for (int i = 0; i < d->operand_count; i++) {
        const char *sizes = d->op->operands[i].sizes;
        for (int axis = 0; sizes && *sizes; axis++) {
            const vo_field *field = next_size(d->op, &sizes);
            const int shown =
                axis ? i : vo_counting_operand(d->op, i, d->tensors, d->operand_count);
            if (is_open(d, field))
                VO_TRY(
                    take_size(d, field, tensor_of(d, shown) ? shown : i, described[i].rank, axis));
        }
    }
    return VISOPS_OK;
}

static visops_status require_keys(const deduction *d) {
    if (vo_require_keys(d->op, d->known) == VISOPS_OK)
        return VISOPS_OK;
    for (const vo_field *field = d->op->fields; field->name; field++)
        if (field->flags & VO_REQUIRED && !(d->known & bit(d, field)) &&
            d->source[position(d, field)])
            return vo_invalid("%s (%s would give %s)", visops_last_error(),
                              d->source[position(d, field)], field->name);
    return VISOPS_INVALID_ARGUMENT;
}

// Whether `expected`, at the tensor's count and with its pitch if the view has one, lies as it
// does.
static bool takes_strides(const vo_problem *problem, int operand, const visops_tensor *tensor,
                          visops_tensor *expected) {
    if (!folds_to(&problem->op->operands[operand], tensor, expected->rank))
        return false;
    expected->shape[0] = vo_folded_extent(tensor, expected->rank, 0);
    if (expected->shape[0] <= 0 || !vo_tensor_fits(expected) || !vo_tensor_elements(expected))
        return false;
    const vo_view view = vo_operand_view(problem, operand);
    if (view == VO_ROWS || view == VO_PIXELS) {
        const vo_rows rows = vo_rows_of(expected, view);
        const int64_t pitch = vo_given_pitch(tensor, expected, view);
        if (pitch < rows.length || pitch > 2 * VO_MAX_TENSOR_BYTES / rows.count)
            return false;
        vo_set_pitch(expected, view, pitch);
    }
    const visops_tensor unfolded =
        vo_unfolded(expected, tensor->shape, tensor->rank - expected->rank + 1);
    return vo_same_strides(tensor, &unfolded);
}

// Higher where earlier operands fit, so that if not all can, the run refuses the odd one out.
static int fit_of(const deduction *d, vo_problem problem) {
    if (vo_problem_settle(&problem) != VISOPS_OK)
        return -1;
    visops_tensor described[VO_MAX_OPERANDS];
    d->op->describe(&problem.desc, described);
    int fit = 0;
    for (int i = 0; i < d->operand_count; i++)
        fit = 2 * fit + (tensor_of(d, i) && !is_weight(d, i) &&
                         takes_strides(&problem, i, d->tensors[i], &described[i]));
    return fit;
}

static void flip(vo_problem *problem, const vo_field *field) {
    vo_problem settled = *problem;
    (void)vo_fields_settle(problem->op->fields, problem->op->defaults, &settled.desc);
    const int64_t value = vo_field_integer(field, &settled.desc);
    vo_field_set_integer(field, &problem->desc,
                         is_layout(field) ? VISOPS_NCHW + VISOPS_NHWC - value : !value);
}

static bool sets_strides(const vo_field *field) {
    return is_layout(field) || !strcmp(field->name, "pitched");
}

// Tries every combination, and keeps the first of the best: defaults first, and pitches last.
static void deduce_strides(deduction *d) {
    const vo_field *fields[VO_MAX_KEYS];
    int count = 0;
    for (const vo_field *field = d->op->fields; field->name; field++)
        if (is_open(d, field) && sets_strides(field))
            fields[count++] = field;
    const vo_problem start = *d->problem;
    for (int flips = 0, best = -1; count && flips < 1 << count; flips++) {
        vo_problem candidate = start;
        for (int i = 0; i < count; i++)
            if (flips >> i & 1)
                flip(&candidate, fields[i]);
        const int fit = fit_of(d, candidate);
        if (fit > best) {
            best = fit;
            *d->problem = candidate;
        }
    }
}

static bool is_dense(const visops_tensor *tensor) {
    const visops_tensor dense = visops_dense(NULL, tensor->dtype, tensor->rank, tensor->shape);
    return vo_same_strides(tensor, &dense);
}

static void fit_align_to_strides(vo_problem *problem, int operand, visops_dtype dtype,
                                 const visops_tensor *tensor) {
    for (int axis = 0, last = tensor->rank - 1; axis < last; axis++)
        while (tensor->shape[axis] > 1 &&
               tensor->strides[axis] %
                   vo_pitch_step(problem, operand, dtype, tensor->shape[last] % 16))
            problem->desc.common.align /= 2;
}

static void deduce_align(deduction *d) {
    int32_t *align = &d->problem->desc.common.align;
    visops_tensor described[VO_MAX_OPERANDS];
    d->op->describe(&d->problem->desc, described);
    for (int i = 0; i < d->operand_count; i++) {
        const visops_tensor *tensor = tensor_of(d, i);
        if (!tensor || d->op->operands[i].unaligned || !vo_folded_extent(tensor, 1, 0) ||
            (is_weight(d, i) && !is_dense(tensor)))
            continue;
        *align = (int32_t)vo_min(*align, vo_address_align(tensor));
        const vo_view view = vo_operand_view(d->problem, i);
        if (view == VO_STRIDED)
            fit_align_to_strides(d->problem, i, described[i].dtype, tensor);
        if (view == VO_DENSE || view == VO_STRIDED ||
            !takes_strides(d->problem, i, tensor, &described[i]))
            continue;
        const vo_rows rows = vo_rows_of(&described[i], view);
        while (rows.pitch % vo_pitch_step(d->problem, i, described[i].dtype, rows.length))
            *align /= 2;
    }
}

visops_status vo_gather_tensors(const vo_operator *op, const visops_tensor *const *tensors,
                                int64_t count, const visops_tensor **operands) {
    if (count < 0 || count > vo_operand_count(op))
        return vo_invalid("tensor_count is %" PRId64 ", but %s has %d operands", count, op->name,
                          vo_operand_count(op));
    if (count && !tensors)
        return vo_invalid("tensors is NULL");
    for (int i = 0; i < count; i++) {
        const visops_tensor *tensor = operands[i] = tensors[i];
        if (!tensor || vo_is_well_formed(tensor))
            continue;
        if (tensor->struct_size != sizeof *tensor)
            return vo_invalid("%s has struct_size %" PRIu64 ", expected %zu", op->operands[i].name,
                              tensor->struct_size, sizeof *tensor);
        return vo_invalid("%s has rank %" PRId32 ": must be from 0 to %d", op->operands[i].name,
                          tensor->rank, VISOPS_MAX_RANK);
    }
    return VISOPS_OK;
}

bool vo_is_deducible(const vo_operator *op, const vo_field *field) {
    for (int i = 0; i < vo_operand_count(op); i++) {
        const vo_operand *operand = &op->operands[i];
        if (operand->switched_by && !strcmp(operand->switched_by, field->name))
            return true;
        for (const char *sizes = operand->sizes; sizes && *sizes;)
            if (next_size(op, &sizes) == field)
                return true;
    }
    return field->kind == VO_FIELD_DTYPE || sets_strides(field) || !strcmp(field->name, "align");
}

visops_status vo_deduce(vo_problem *problem, uint64_t given, const visops_tensor *const *tensors) {
    deduction d = {.problem = problem,
                   .op = problem->op,
                   .operand_count = vo_operand_count(problem->op),
                   .tensors = tensors,
                   .given = given,
                   .known = given};
    draft_required(&d);
    deduce_switches(&d);
    VO_TRY(deduce_dtypes(&d));
    VO_TRY(deduce_sizes(&d));
    VO_TRY(require_keys(&d));
    deduce_strides(&d);
    VO_TRY(vo_problem_settle(problem));
    if (is_open(&d, vo_field_find(d.op->fields, "align")))
        deduce_align(&d);
    return VISOPS_OK;
}
