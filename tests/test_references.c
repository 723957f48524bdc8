// The f64 references against PyTorch's and torchvision's results; tests/golden/make.py writes them.
#include "tests/records.h"

#include "core/dtype.h"

#include <cjson/cJSON.h>
#include <math.h>
#include <stdlib.h>

// The golden value of the element at `offset` in the tensor's memory.
static double golden_at(const cJSON *values, const visops_tensor *tensor, int64_t offset) {
    int64_t position[VISOPS_MAX_RANK], index = 0;
    assert_int_equal(cJSON_GetArraySize(values), vo_tensor_elements(tensor));
    vo_tensor_position(tensor, offset, position);
    for (int axis = 0; axis < tensor->rank; axis++)
        index = index * tensor->shape[axis] + position[axis];
    const cJSON *value = cJSON_GetArrayItem(values, (int)index);
    return cJSON_IsString(value) ? strtod(value->valuestring, NULL) : cJSON_GetNumberValue(value);
}

static bool agree(double ours, double golden, double tolerance) {
    return ours == golden || fabs(ours - golden) <= tolerance || (isnan(ours) && isnan(golden));
}

static void check_output(const cJSON *golden, const vo_fixture *fixture, int operand) {
    const visops_tensor *tensor = &fixture->host[operand];
    const cJSON *values = cJSON_GetObjectItem(golden, fixture->problem.op->operands[operand].name);
    const cJSON *scales = cJSON_GetObjectItem(golden, "scale");
    const bool any_scale = cJSON_IsTrue(cJSON_GetObjectItem(golden, "any_scale"));
    const double tolerance = cJSON_GetNumberValue(cJSON_GetObjectItem(golden, "tolerance"));
    for (int64_t i = 0; i < vo_tensor_elements(tensor); i++) {
        const vo_expected *ours = &fixture->expected[operand][i];
        const double value = golden_at(values, tensor, ours->offset);
        const double scale = scales ? golden_at(scales, tensor, ours->offset) : 1;
        if (!agree(ours->value, value, tolerance * scale) ||
            !(any_scale || agree(ours->scale, scale, tolerance * scale)))
            fail_msg("%s\nelement %d is %.17g at a scale of %.17g, expected %.17g and %.17g",
                     cJSON_GetStringValue(cJSON_GetObjectItem(golden, "line")), (int)ours->offset,
                     ours->value, ours->scale, value, scale);
    }
}

static void check_case(const cJSON *golden, const vo_problem *problem) {
    vo_fixture fixture;
    assert_ok(vo_fixture_create(&test_context->device, problem, 0, &fixture));
    for (int i = 0; i < fixture.operand_count; i++) {
        visops_tensor *tensor = &fixture.host[i];
        const cJSON *values = cJSON_GetObjectItem(golden, problem->op->operands[i].name);
        if (!values && problem->op->operands[i].optional) {
            vo_host_ops.release(tensor->data);
            tensor->data = NULL;
        }
        for (int64_t k = 0; tensor->data && k < vo_tensor_elements(tensor); k++)
            vo_store(tensor->dtype, tensor->data, k, golden_at(values, tensor, k));
    }
    assert_ok(vo_fixture_expect(&fixture, INT64_MAX));
    for (int i = 0; i < fixture.operand_count; i++)
        if (vo_is_output(&fixture, i))
            check_output(golden, &fixture, i);
    vo_fixture_destroy(&fixture);
}

static void every_reference_matches_its_golden_vectors(void **state) {
    (void)state;
    size_t size;
    char *text = read_file("tests/golden/vectors.json", &size);
    cJSON *document = cJSON_Parse(text);
    const cJSON *cases = cJSON_GetObjectItem(document, "cases"), *golden;
    for (const vo_operator *const *op = vo_operators; *op; op++) {
        int checked = 0;
        cJSON_ArrayForEach(golden, cases) {
            const vo_line line = parse(cJSON_GetStringValue(cJSON_GetObjectItem(golden, "line")));
            if (line.problem.op == *op) {
                check_case(golden, &line.problem);
                checked++;
            }
        }
        if (!checked)
            fail_msg("%s has no golden vectors", (*op)->name);
    }
    cJSON_Delete(document);
    free(text);
}

enum { FEWEST_ELEMENTS = 700 };

static void check_chunks(const char *line, int64_t elements) {
    const vo_problem problem = parse(line).problem;
    vo_fixture fixture;
    assert_ok(vo_fixture_create(&test_context->device, &problem, 1, &fixture));
    assert_ok(vo_fixture_expect(&fixture, elements));
    for (int output = 0; output < fixture.operand_count; output++) {
        assert_true(!vo_is_output(&fixture, output) ||
                    fixture.expected_count[output] >= FEWEST_ELEMENTS);
        for (int64_t k = 0; k < fixture.expected_count[output]; k++) {
            vo_expected alone = {.offset = fixture.expected[output][k].offset};
            problem.op->reference(&problem.desc, fixture.host, output, &alone, 1);
            assert_true(alone.value == fixture.expected[output][k].value);
        }
    }
    vo_fixture_destroy(&fixture);
}

// The fixture shares the reference among threads, in chunks that follow the cohorts.
static void chunks_give_what_single_elements_do(void **state) {
    (void)state;
    for (const vo_operator *const *op = vo_operators; *op; op++) {
        for (const char *const *line = record_of(*op)->cohorts; *line; line++) {
            check_chunks(*line, INT64_MAX);
            check_chunks(*line, FEWEST_ELEMENTS);
        }
    }
}

int test_references(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_reference_matches_its_golden_vectors),
        cmocka_unit_test(chunks_give_what_single_elements_do),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
