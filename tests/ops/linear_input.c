#include "tests/ops/linear_input.h"

#include "tests/cases.h"

#include "core/dtype.h"
#include "kernels/ops/linear/linear.h"

#include <math.h>

void linear_with_a_norm(void **state) {
    (void)state;
    static const char *const shapes[] = {
        "rows=130 in=264 out=137 norm=layer",
        "rows=270 in=456 out=520 bias=1 act=gelu norm=layer pitched=1",
        "rows=70 in=768 out=200 bias=1 clip=1 input_clip=0 norm=rms eps=0",
        "rows=37 in=301 out=45 bias=1 norm=layer eps=0.5",
        "rows=66 in=256 out=72 bias=1 act=silu gate=1 add=after norm=rms",
        "rows=3 in=264 out=20 norm=layer align=1",
    };
    for (int i = 0; i < VO_COUNT(shapes); i++)
        check_in_float_dtypes(&(kernel_case){.line = format("linear %s", shapes[i])});
    if (on_cuda()) // a block takes several tiles
        check_line("linear dtype=bf16 rows=2300 in=680 out=2520 bias=1 act=gelu norm=layer");
}

void linear_clips_only_its_output(void **state) {
    (void)state;
    check_in_float_dtypes(&(kernel_case){.line = "linear rows=1 in=1 out=2 clip=1 input_clip=0",
                                         VALUES(LINEAR_INPUT, 100),
                                         VALUES(LINEAR_WEIGHT, -1, 0.25),
                                         VALUES(LINEAR_OUTPUT_MIN, -50),
                                         VALUES(LINEAR_OUTPUT_MAX, 50),
                                         VALUES(LINEAR_OUTPUT, -50, 25)});
    check_in_float_dtypes(&(kernel_case){
        .line = "linear rows=130 in=264 out=200 clip=1 input_clip=0 act=gelu_tanh gate=1"});
}

#define PAIRS(a, b) a, b, a, b, a, b, a, b

// 3 and 1 have a mean of 2 and a deviation of 1; 7 and 1 have a root mean square of 5.
void a_norm_comes_before_the_product(void **state) {
    (void)state;
    check_in_float_dtypes(&(kernel_case){.line = "linear rows=1 in=8 out=1 bias=1 norm=layer eps=3",
                                         VALUES(LINEAR_INPUT, PAIRS(3, 1)),
                                         VALUES(LINEAR_WEIGHT, PAIRS(2, 1)),
                                         VALUES(LINEAR_BIAS, 10),
                                         VALUES(LINEAR_OUTPUT, 12),
                                         .tolerance = 1e-5});
    check_in_float_dtypes(&(kernel_case){.line = "linear rows=1 in=8 out=1 norm=rms eps=39",
                                         VALUES(LINEAR_INPUT, PAIRS(7, 1)),
                                         VALUES(LINEAR_WEIGHT, PAIRS(2, 2)),
                                         VALUES(LINEAR_OUTPUT, 8),
                                         .tolerance = 1e-5});
}

// Among usual rows: equal values, a large mean, huge and tiny values, and zeros.
static void spoil_some_rows(vo_fixture *fixture, const void *detail) {
    (void)detail;
    visops_tensor *input = &fixture->host[LINEAR_INPUT], *weight = &fixture->host[LINEAR_WEIGHT];
    const int64_t width = input->shape[1];
    const double far = input->dtype == VISOPS_F16 ? 1e3 : 1e30;
    for (int64_t i = 0; i < vo_tensor_elements(input); i++) {
        const double x = vo_load(input->dtype, input->data, i);
        const double spoiled[] = {123.456, 100 + x, far * fmin(fabs(x), 9), x / far, 0};
        if (i / width % 17 == 3)
            vo_store(input->dtype, input->data, i, spoiled[i / width / 17 % VO_COUNT(spoiled)]);
    }
    for (int64_t i = 0; i < vo_tensor_elements(weight); i++)
        vo_store(weight->dtype, weight->data, i,
                 vo_load(weight->dtype, weight->data, i) / sqrt((double)width));
}

// The guarantee's scale grows with a row's mean, and would hide its cancellation. The sums here are
// of about 1.
static double a_few_roundings(const vo_expected *expected, visops_dtype dtype) {
    return (4 * vo_dtypes[dtype].roundoff + 1e-4) * (1 + fabs(expected->value));
}

void a_fused_norm_is_as_right_as_a_plain_one(void **state) {
    (void)state;
    check_in_float_dtypes(&(kernel_case){.line = "linear rows=150 in=768 out=136 bias=1 norm=layer",
                                         .arrange = spoil_some_rows,
                                         .allowance = a_few_roundings});
}
