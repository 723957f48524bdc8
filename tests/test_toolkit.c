// The toolkit's wgmma, TMA and row operations, on small integers, whose sums are exact.
#include "tests/support.h"

#ifdef VO_WITH_CUDA
#include "core/dtype.h"
#include "core/random.h"
#include "tests/sm90a_toolkit.h"

#include <math.h>

enum { MOST_VALUES = TOOLKIT_WIDEST * TOOLKIT_ROW_BYTES / 2 };

typedef struct matrix {
    float values[MOST_VALUES];
    int columns;
    void *on_device;
} matrix;

static void draw_matrix(matrix *m, visops_dtype dtype, int columns, uint64_t seed) {
    const vo_device_ops *ops = test_context->device.ops;
    static float typed[MOST_VALUES];
    m->columns = columns;
    for (int i = 0; i < MOST_VALUES; i++) {
        m->values[i] = (float)(vo_mix(seed * MOST_VALUES + (uint64_t)i) % 5) - 2;
        vo_store(dtype, typed, i, m->values[i]);
    }
    assert_ok(ops->allocate(sizeof typed, &m->on_device));
    assert_ok(ops->copy(m->on_device, typed, sizeof typed, NULL));
}

static float dot(const matrix *a, int row, const matrix *b, int column) {
    float sum = 0;
    for (int k = 0; k < a->columns; k++)
        sum += a->values[row * a->columns + k] * b->values[column * b->columns + k];
    return sum;
}

static void wgmma_has_every_width(void **state) {
    (void)state;
    const vo_device *device = &test_context->device;
    static matrix a, b;
    static float products[TOOLKIT_WIDEST / 8][TOOLKIT_ROWS][TOOLKIT_WIDEST];
    void *output;
    assert_ok(device->ops->allocate(sizeof products, &output));
    for (visops_dtype dtype = VISOPS_F32; dtype <= VISOPS_BF16; dtype++) {
        draw_matrix(&a, dtype, TOOLKIT_ROW_BYTES / vo_dtypes[dtype].size, 1);
        draw_matrix(&b, dtype, a.columns, 2);
        for (int in_registers = 0; in_registers < 2; in_registers++) {
            assert_ok(device->ops->fill(output, 0xff, sizeof products));
            assert_ok(multiply_at_every_width(device, dtype, in_registers, a.on_device, b.on_device,
                                              output));
            assert_ok(device->ops->copy(products, output, sizeof products, NULL));
            for (int i = 0; i < TOOLKIT_ROWS * TOOLKIT_WIDEST; i++) {
                const int row = i / TOOLKIT_WIDEST, column = i % TOOLKIT_WIDEST;
                const float wanted = dot(&a, row, &b, column);
                for (int width = column / 8; width < VO_COUNT(products); width++)
                    if (products[width][row][column] != wanted)
                        fail_msg("%s, N=%d, [%d, %d] is %g, not %g", vo_dtypes[dtype].name,
                                 8 * width + 8, row, column, products[width][row][column], wanted);
            }
        }
        device->ops->release(a.on_device);
        device->ops->release(b.on_device);
    }
    device->ops->release(output);
}

static void an_accumulator_is_the_next_products_a(void **state) {
    (void)state;
    const vo_device *device = &test_context->device;
    static matrix q, k, v;
    static float result[TOOLKIT_ROWS][TOOLKIT_VALUE_WIDTH];
    void *output;
    draw_matrix(&q, VISOPS_F16, 64, 3);
    draw_matrix(&k, VISOPS_F16, 64, 4);
    draw_matrix(&v, VISOPS_F16, TOOLKIT_VALUE_WIDTH, 5);
    assert_ok(device->ops->allocate(sizeof result, &output));
    assert_ok(chain_two_products(device, q.on_device, k.on_device, v.on_device, output));
    assert_ok(device->ops->copy(result, output, sizeof result, NULL));
    for (int row = 0; row < TOOLKIT_ROWS; row++) {
        float largest = -INFINITY;
        for (int key = 0; key < TOOLKIT_KEYS; key++)
            largest = fmaxf(largest, dot(&q, row, &k, key));
        for (int column = 0; column < v.columns; column++) {
            float wanted = 0;
            for (int key = 0; key < TOOLKIT_KEYS; key++)
                wanted +=
                    (dot(&q, row, &k, key) - largest) * (v.values[key * v.columns + column] + 1);
            if (result[row][column] != wanted)
                fail_msg("[%d, %d] is %g, not %g", row, column, result[row][column], wanted);
        }
    }
    void *const buffers[] = {q.on_device, k.on_device, v.on_device, output};
    for (int i = 0; i < VO_COUNT(buffers); i++)
        device->ops->release(buffers[i]);
}

int test_toolkit(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(wgmma_has_every_width),
        cmocka_unit_test(an_accumulator_is_the_next_products_a),
    };
    return test_context->device.compute_capability == 90 ? cmocka_run_group_tests(tests, NULL, NULL)
                                                         : EXIT_SKIPPED;
}
#else
int test_toolkit(void) {
    return EXIT_SKIPPED;
}
#endif
