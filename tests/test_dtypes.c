// Element types, checked sizes and bounded text.
#include "tests/support.h"

#include "core/dtype.h"

#include <float.h>
#include <math.h>

static const struct half_format {
    int fraction_bits, bias;
    uint16_t infinity;
    float (*widen)(uint16_t);
    uint16_t (*narrow)(float);
} halves[] = {{10, 15, 0x7c00, vo_f16_to_float, vo_float_to_f16},
              {7, 127, 0x7f80, vo_bf16_to_float, vo_float_to_bf16}};

// By the definition of the format. Infinity's pattern gives the first power of two out of range.
static double magnitude_of(const struct half_format *half, int bits) {
    const int one = 1 << half->fraction_bits, exponent = bits / one, fraction = bits % one;
    return ldexp(exponent ? one + fraction : fraction,
                 (exponent ? exponent : 1) - half->bias - half->fraction_bits);
}

static void every_16_bit_pattern_widens_exactly_and_comes_back(void **state) {
    (void)state;
    for (const struct half_format *half = halves; half < halves + VO_COUNT(halves); half++) {
        for (int bits = 0; bits <= UINT16_MAX; bits++) {
            const int magnitude = bits & 0x7fff;
            const float wide = half->widen((uint16_t)bits);
            assert_int_equal(signbit(wide) != 0, bits >> 15);
            if (magnitude > half->infinity) {
                assert_true(isnan(wide) && isnan(half->widen(half->narrow(wide))));
                continue;
            }
            assert_true(fabsf(wide) ==
                        (magnitude == half->infinity ? INFINITY : magnitude_of(half, magnitude)));
            assert_int_equal(half->narrow(wide), bits);
        }
    }
}

static void every_midpoint_rounds_to_even_and_its_neighbours_to_the_nearest(void **state) {
    (void)state;
    for (const struct half_format *half = halves; half < halves + VO_COUNT(halves); half++) {
        for (int bits = 0; bits < half->infinity; bits++) {
            const float middle =
                (float)((magnitude_of(half, bits) + magnitude_of(half, bits + 1)) / 2);
            assert_int_equal(half->narrow(middle), bits + bits % 2);
            assert_int_equal(half->narrow(-middle), 0x8000 + bits + bits % 2);
            assert_int_equal(half->narrow(nextafterf(middle, 0)), bits);
            assert_int_equal(half->narrow(nextafterf(middle, INFINITY)), bits + 1);
        }
        assert_int_equal(half->narrow(FLT_MAX), half->infinity);
        assert_int_equal(half->narrow(FLT_TRUE_MIN), 0);
    }
}

// Cutting such a payload off would leave infinity, and rounding it up would leave zero.
static void nan_stays_nan_whatever_its_payload(void **state) {
    (void)state;
    static const uint32_t patterns[] = {0x7f800001, 0xff800001, 0x7fffffff, 0xffffffff};
    for (const struct half_format *half = halves; half < halves + VO_COUNT(halves); half++)
        for (int i = 0; i < VO_COUNT(patterns); i++)
            assert_true(isnan(half->widen(half->narrow(vo_bits_float(patterns[i])))));
}

static void each_dtype_touches_its_own_element_alone(void **state) {
    (void)state;
    static const uint64_t sizes[VO_DTYPE_COUNT] = {0, 4, 2, 2, 8, 1, 4, 8};
    for (visops_dtype dtype = VISOPS_F32; dtype < VO_DTYPE_COUNT; dtype++) {
        double memory[3] = {0};
        vo_store(dtype, memory, 1, 200);
        assert_true(vo_load(dtype, memory, 0) == 0 && vo_load(dtype, memory, 2) == 0);
        assert_true(vo_load(dtype, (char *)memory + sizes[dtype], 0) == 200);
        assert_int_equal(visops_dtype_size(dtype), sizes[dtype]);
    }
}

static void roundoff_is_half_a_unit_in_the_last_place(void **state) {
    (void)state;
    for (visops_dtype dtype = VISOPS_F32; dtype <= VISOPS_F64; dtype++) {
        double memory;
        const double roundoff = vo_dtypes[dtype].roundoff;
        vo_store(dtype, &memory, 0, 1 + roundoff);
        assert_true(vo_load(dtype, &memory, 0) == 1);
        vo_store(dtype, &memory, 0, 1 + 2 * roundoff);
        assert_true(vo_load(dtype, &memory, 0) > 1);
    }
}

static void values_outside_the_enums_have_no_name(void **state) {
    (void)state;
    static const int32_t strangers[] = {INT32_MIN, -1, 99, INT32_MAX};
    for (int i = 0; i < VO_COUNT(strangers); i++) {
        assert_null(visops_dtype_name(strangers[i]));
        assert_int_equal(visops_dtype_size(strangers[i]), 0);
        assert_string_equal(visops_status_name(strangers[i]), "unknown status");
    }
    assert_null(visops_dtype_name(VISOPS_DTYPE_NONE));
    assert_string_equal(visops_dtype_name(VISOPS_BF16), "bf16");
    assert_string_equal(visops_status_name(VISOPS_PIN_UNAVAILABLE), "pin unavailable");
}

static bool image_fits(int64_t n, int64_t c, int64_t h, int64_t w) {
    const visops_tensor image = visops_image(NULL, VISOPS_F32, VISOPS_NHWC, n, c, h, w);
    return vo_tensor_fits(&image);
}

static void sizes_are_checked_without_overflow(void **state) {
    (void)state;
    const int64_t big = 1 << 20;
    assert_true(image_fits(1, 64, big, big));
    assert_false(image_fits(1, 64, big, big + 1));
    assert_false(image_fits(big, big, big, big)); // a multiple of 2^64
    assert_false(image_fits(0, big, big, big));   // empty, but its strides are not
    assert_false(image_fits(INT64_MAX, INT64_MAX, INT64_MAX, INT64_MAX));

    const visops_tensor image = visops_image(NULL, VISOPS_F16, VISOPS_NCHW, 1, 1, 65538, 65536);
    assert_int_equal(vo_tensor_elements(&image), INT64_C(4295098368));
    assert_int_equal(vo_tensor_bytes(&image), INT64_C(8590196736));
}

static void layouts_place_elements_as_pytorch_does(void **state) {
    (void)state;
    const visops_tensor planar = visops_image(NULL, VISOPS_F32, VISOPS_NCHW, 2, 3, 4, 5);
    const visops_tensor packed = visops_image(NULL, VISOPS_F32, VISOPS_NHWC, 2, 3, 4, 5);
    int64_t at[4];
    assert_memory_equal(planar.strides, ((const int64_t[]){60, 20, 5, 1}), sizeof at);
    assert_memory_equal(packed.strides, ((const int64_t[]){60, 1, 15, 3}), sizeof at);
    vo_tensor_position(&packed, 60 + 2 + 15 + 4 * 3, at);
    assert_memory_equal(at, ((const int64_t[]){1, 2, 1, 4}), sizeof at);
}

static void text_is_cut_at_its_buffers_end(void **state) {
    (void)state;
    char buffer[8];
    vo_text text = VO_TEXT(buffer);
    vo_append(&text, "%s", "abcde");
    vo_append(&text, "%d", 12345);
    vo_append(&text, "more");
    assert_string_equal(buffer, "abcde12");
    assert_int_equal(text.length, 7);
}

int test_dtypes(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_16_bit_pattern_widens_exactly_and_comes_back),
        cmocka_unit_test(every_midpoint_rounds_to_even_and_its_neighbours_to_the_nearest),
        cmocka_unit_test(nan_stays_nan_whatever_its_payload),
        cmocka_unit_test(each_dtype_touches_its_own_element_alone),
        cmocka_unit_test(roundoff_is_half_a_unit_in_the_last_place),
        cmocka_unit_test(values_outside_the_enums_have_no_name),
        cmocka_unit_test(sizes_are_checked_without_overflow),
        cmocka_unit_test(layouts_place_elements_as_pytorch_does),
        cmocka_unit_test(text_is_cut_at_its_buffers_end),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
