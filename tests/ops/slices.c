#include "tests/ops/slices.h"

#include "core/dtype.h"

#include <stdio.h>
#include <stdlib.h>

enum { INPUT, OUTPUT };

void check_with_gaps(const char *line) {
    char kept[VO_MAX_KEY]; // as `format` reuses its texts
    snprintf(kept, sizeof kept, "%s", line);
    // Steps are up to 16 bytes, so the last gaps let pixels of whole cache lines keep their phase.
    static const int gaps[][2] = {{3, VO_NO_GAP}, {VO_NO_GAP, 1}, {4, 8}};
    for (int i = 0; i < VO_COUNT(gaps); i++) {
        kernel_case c = {.line = kept, .gaps = {gaps[i][INPUT], gaps[i][OUTPUT]}};
        if (!on_cuda()) {
            check_in_float_dtypes(&c);
            continue;
        }
        // A GPU's cases are slow to set up, and its gaps work alike, so each takes one dtype.
        c.line = format("%s dtype=%s", kept, vo_dtypes[VISOPS_F32 + i].name);
        c.sparse = true;
        check_kernels(&c);
    }
}

// Both operands interleave in one buffer, of which only their own pages are ever touched.
enum { PERIOD = 256 };
static const int64_t last_offset = INT64_C(3) << 30;

static visops_tensor spread_out(visops_tensor dense, uint16_t *start) {
    const int64_t pixels = vo_rows_of(&dense, VO_PIXELS).count;
    dense.data = start;
    return with_pixel_pitch(dense, last_offset / (pixels - 1) / PERIOD * PERIOD);
}

static void copy_pixels(const visops_tensor *to, const visops_tensor *from) {
    const vo_rows pixels = vo_rows_of(from, VO_PIXELS);
    for (int64_t i = 0; i < pixels.count; i++)
        assert_ok(test_context->device.ops->copy((uint16_t *)to->data + i * to->strides[3],
                                                 (uint16_t *)from->data + i * pixels.pitch,
                                                 pixels.length * 2, NULL));
}

static void compare_near_and_far(const visops_plan *plan, const vo_fixture *fixture,
                                 uint16_t *buffer) {
    const vo_device_ops *ops = fixture->device->ops;
    vo_bound_args bound;
    vo_fixture_bind(fixture, 0, NULL, &bound);
    void *wanted = run_and_download(plan, fixture, &bound);

    const visops_tensor *input = &bound.tensors[INPUT], *output = &bound.tensors[OUTPUT];
    visops_tensor got = fixture->host[OUTPUT];
    got.data = calloc(output_bytes(fixture), 1);
    bound.tensors[INPUT] = spread_out(*input, buffer);
    bound.tensors[OUTPUT] = spread_out(*output, buffer + PERIOD / 2);
    copy_pixels(input, &fixture->host[INPUT]);
    copy_pixels(output, &got);
    assert_ok(ops->allocate((int64_t)bound.args.workspace_size, &bound.args.workspace));
    assert_ok(visops_run(plan, &bound.args));
    copy_pixels(&got, output);
    assert_memory_equal(got.data, wanted, output_bytes(fixture));
    ops->release(bound.args.workspace);
    free(got.data);
    free(wanted);
}

void offsets_past_2_to_the_31_change_no_bit(void **state) {
    const vo_device *device = &test_context->device;
    void *buffer;
    const visops_status status = device->ops->allocate(2 * (last_offset + PERIOD), &buffer);
    if (status == VISOPS_OUT_OF_MEMORY)
        skip();
    assert_ok(status);
    visops_plan **plans = plan_all(*state);
    vo_fixture fixture;
    assert_ok(vo_fixture_create(device, &plans[0]->problem, 1, &fixture));
    fixture.gaps[INPUT] = fixture.gaps[OUTPUT] = VO_NO_GAP;
    assert_ok(vo_fixture_place_for_checking(&fixture));
    for (int i = 0; plans[i]; i++)
        if (is_first_of_its_variant(plans, i))
            compare_near_and_far(plans[i], &fixture, buffer);
    vo_fixture_destroy(&fixture);
    release_all(plans);
    device->ops->release(buffer);
}
