#include "tests/ops/linear_steps.h"

#include "tests/cases.h"

#include "core/dtype.h"
#include "kernels/ops/linear/linear.h"

#include <math.h>

static void keep_rows_of_the_addend(vo_fixture *fixture, const void *count) {
    fixture->host[LINEAR_ADDEND].shape[0] = *(const int *)count;
}

void an_addend_with_fewer_rows_repeats(void **state) {
    (void)state;
    static const int counts[] = {1, 3, 50};
    static const char *const shapes[] = {"out=136 add=after", "out=75 act=relu add=before",
                                         "out=72 gate=1 add=after pitched=1"};
    for (int i = 0; i < 3 * VO_COUNT(counts); i++)
        check_in_float_dtypes(
            &(kernel_case){.line = format("linear rows=150 in=256 %s", shapes[i % 3]),
                           .arrange = keep_rows_of_the_addend,
                           .detail = &counts[i / 3],
                           .sparse = true});
}

// With the output's pitch it also runs in place.
void an_addend_has_a_pitch_and_an_address_of_its_own(void **state) {
    (void)state;
    static const int gaps[] = {VO_NO_GAP, 1, 8};
    for (int i = 0; i < 2 * VO_COUNT(gaps); i++) {
        check_in_float_dtypes(&(kernel_case){
            .line = format("linear rows=70 in=264 out=136 add=after gain=%d pitched=1 align=%d",
                           i % 2, i % 2 ? 1 : 16),
            .gaps = {[LINEAR_OUTPUT] = 1, [LINEAR_ADDEND] = gaps[i / 2]},
            .shifts = {[LINEAR_ADDEND] = i % 2 * (i - 2), [LINEAR_GAIN] = i % 2},
            .sparse = true});
    }
}

#define SUMS_OF_MINUS_2_AND_6                                                                      \
    VALUES(LINEAR_INPUT, 2), VALUES(LINEAR_WEIGHT, -1, 3), VALUES(LINEAR_INPUT_MIN, -9),           \
        VALUES(LINEAR_INPUT_MAX, 9)

void an_addend_comes_before_the_activation_or_last(void **state) {
    (void)state;
    check_in_float_dtypes(
        &(kernel_case){.line = "linear rows=1 in=1 out=2 clip=1 act=relu add=before",
                       SUMS_OF_MINUS_2_AND_6,
                       VALUES(LINEAR_OUTPUT_MIN, -9),
                       VALUES(LINEAR_OUTPUT_MAX, 5),
                       VALUES(LINEAR_ADDEND, 3, 1),
                       VALUES(LINEAR_OUTPUT, 1, 5)});
    check_in_float_dtypes(
        &(kernel_case){.line = "linear rows=1 in=1 out=2 clip=1 act=relu add=after gain=1",
                       SUMS_OF_MINUS_2_AND_6,
                       VALUES(LINEAR_OUTPUT_MIN, -9),
                       VALUES(LINEAR_OUTPUT_MAX, 5),
                       VALUES(LINEAR_GAIN, 7, -2),
                       VALUES(LINEAR_ADDEND, 3, 1),
                       VALUES(LINEAR_OUTPUT, 3, -9)});
}

// Clipped after the activation, the second case's first half would be 0.12.
void a_gate_clips_each_half_and_activates_the_first(void **state) {
    (void)state;
    check_in_float_dtypes(
        &(kernel_case){.line = "linear rows=1 in=1 out=1 bias=1 clip=1 act=relu gate=1",
                       SUMS_OF_MINUS_2_AND_6,
                       VALUES(LINEAR_BIAS, 6, -13),
                       VALUES(LINEAR_OUTPUT_MIN, -5),
                       VALUES(LINEAR_OUTPUT_MAX, 3),
                       VALUES(LINEAR_OUTPUT, -15)});
    check_in_float_dtypes(
        &(kernel_case){.line = "linear rows=1 in=1 out=1 clip=1 act=sigmoid gate=1",
                       SUMS_OF_MINUS_2_AND_6,
                       VALUES(LINEAR_OUTPUT_MIN, 0),
                       VALUES(LINEAR_OUTPUT_MAX, 9),
                       VALUES(LINEAR_OUTPUT, 3),
                       .tolerance = 1e-6});
}

// The sum is 2049 or 257, which the dtype cannot hold, and the bias or the addend takes away all
// but 1.
static void check_against_rounding(const char *keys, int rows, int in, int out) {
    enum { MOST_ROWS = 98, MOST_IN = 4096, MOST_OUT = 24 };
    static double ones[MOST_ROWS * MOST_IN], weight[MOST_OUT * MOST_IN],
        terms[MOST_ROWS * MOST_OUT];
    const bool has_bias = strstr(keys, "bias"), adds = strstr(keys, "add");
    const bool is_f16 = in == 64;
    const double large = is_f16 ? 2048 : 256;
    for (int i = 0; i < VO_COUNT(ones); i++)
        ones[i] = 1;
    for (int i = 0; i < out * in; i++)
        weight[i] = i % in == 0 ? large : i % in == in - 1;
    for (int i = 0; i < VO_COUNT(terms); i++)
        terms[i] = -large / (has_bias + adds);
    check_kernels(&(kernel_case){
        .line = format("linear dtype=%s rows=%d in=%d out=%d %s", is_f16 ? "f16" : "bf16", rows, in,
                       out, keys),
        .values = {ones, weight, terms, [LINEAR_OUTPUT] = ones, terms},
        .counts = {(int64_t)rows * in, (int64_t)out * in,
                   has_bias ? out : 0, [LINEAR_OUTPUT] = (int64_t)rows * out,
                   adds ? (int64_t)rows * out : 0},
    });
}

// Few rows and a deep `in` make cuBLASLt split its sums, by other algorithms if `out` is ragged.
void the_bias_comes_before_rounding(void **state) {
    (void)state;
    for (int in = 8; in <= 4096; in *= 8) {
        check_against_rounding("bias=1", 98, in, 24);
        check_against_rounding("bias=1", 98, in, 20);
        check_against_rounding("bias=1", 8, in, 24);
    }
    check_line("linear dtype=bf16 rows=98 in=8 out=20 bias=1 act=relu");
}

void the_addend_comes_before_rounding(void **state) {
    (void)state;
    for (int in = 8; in <= 4096; in *= 8) {
        check_against_rounding("add=before", 98, in, 20);
        check_against_rounding("add=after", 8, in, 24);
        check_against_rounding("bias=1 add=after", in == 512 ? 1 : 98, in, 24);
    }
}

void the_steps_come_in_their_order(void **state) {
    (void)state;
    check_in_float_dtypes(&(kernel_case){.line = "linear rows=2 in=2 out=3 bias=1 clip=1 act=relu",
                                         VALUES(LINEAR_INPUT, -9, 2, 9, 1),
                                         VALUES(LINEAR_WEIGHT, 1, 1, -1, 0, 2, 4),
                                         VALUES(LINEAR_BIAS, 0.5, 1, -1),
                                         VALUES(LINEAR_INPUT_MIN, -1),
                                         VALUES(LINEAR_INPUT_MAX, 3),
                                         VALUES(LINEAR_OUTPUT_MIN, 0.25),
                                         VALUES(LINEAR_OUTPUT_MAX, 8),
                                         VALUES(LINEAR_OUTPUT, 1.5, 2, 5, 4.5, 0.25, 8)});
}

// Bounds of infinity and NaN must not reach the zeros that pad a row.
void clips_keep_nan_and_take_any_bounds(void **state) {
    (void)state;
    static const struct {
        double bounds[4], output[3];
    } cases[] = {
        {{-INFINITY, INFINITY, -INFINITY, INFINITY}, {NAN, INFINITY, -3}},
        {{-2, 2, -INFINITY, INFINITY}, {NAN, 2, -2}},
        {{-INFINITY, INFINITY, -1, 1}, {NAN, 1, -1}},
        {{5, 4, -INFINITY, INFINITY}, {NAN, 4, 4}},
        {{-9, 9, 7, 6}, {NAN, 6, 6}},
        {{INFINITY, INFINITY, -9, 9}, {NAN, 9, 9}},
        {{-9, NAN, -9, 9}, {NAN, NAN, NAN}},
        {{-9, 9, NAN, 9}, {NAN, NAN, NAN}},
    };
    for (int i = 0; i < 2 * VO_COUNT(cases); i++) {
        const double *bounds = cases[i / 2].bounds, ends[] = {NAN, INFINITY, -3};
        const int64_t in = i % 2 ? 8 : 1;
        double input[3 * 8], mean[8];
        for (int k = 0; k < 3 * in; k++) {
            input[k] = ends[k / in];
            mean[k % in] = 1 / (double)in;
        }
        check_in_float_dtypes(
            &(kernel_case){.line = format("linear rows=3 in=%d out=1 clip=1", (int)in),
                           .values = {input, mean, NULL, bounds, bounds + 1, bounds + 2, bounds + 3,
                                      cases[i / 2].output},
                           .counts = {3 * in, in, 0, 1, 1, 1, 1, 3}});
    }
}

// `detail` has a bit for each bound that is to vary by column, and above those one for each in f32.
static void vary_the_bounds(vo_fixture *fixture, const void *detail) {
    const int forms = *(const int *)detail;
    const visops_linear_desc *desc = linear_desc_of(&fixture->problem);
    for (int i = 0; i < 4; i++) {
        visops_tensor *bound = &fixture->host[LINEAR_INPUT_MIN + i];
        const double usual = vo_load(bound->dtype, bound->data, 0);
        bound->shape[0] = !(forms >> i & 1) ? 1 : i < 2 ? desc->in : linear_sums(desc);
        bound->dtype = forms >> (4 + i) & 1 ? VISOPS_F32 : bound->dtype;
        vo_host_ops.release(bound->data);
        assert_ok(vo_host_ops.allocate(vo_tensor_bytes(bound), &bound->data));
        for (int64_t k = 0; k < bound->shape[0]; k++)
            vo_store(bound->dtype, bound->data, k,
                     k % 11 == 5 ? usual * INFINITY : usual * cos((double)k + 1));
    }
}

void bounds_may_vary_by_column_and_be_f32(void **state) {
    (void)state;
    static const int forms[] = {0x0f, 0xff, 0xf0, 0x69, 0x36};
    static const char *const shapes[] = {
        "rows=70 in=264 out=328 bias=1", "rows=9 in=131 out=67 act=gelu align=1",
        "rows=70 in=264 out=168 act=silu gate=1", "rows=9 in=256 out=139 add=after"};
    for (int i = 0; i < 4 * VO_COUNT(forms); i++)
        check_in_float_dtypes(&(kernel_case){.line = format("linear clip=1 %s", shapes[i % 4]),
                                             .arrange = vary_the_bounds,
                                             .detail = &forms[i / 4],
                                             .sparse = i % 4 >= 2});
}

// As when a layer's four bounds are neighbours in one array.
void bounds_need_no_alignment(void **state) {
    (void)state;
    for (int forms = 0; forms <= 0x0f; forms += 0x0f)
        check_in_float_dtypes(&(kernel_case){.line = "linear rows=21 in=72 out=80 clip=1",
                                             .shifts = {[LINEAR_INPUT_MIN] = 1, 2, 3, 5},
                                             .arrange = vary_the_bounds,
                                             .detail = &forms,
                                             .sparse = true});
}
