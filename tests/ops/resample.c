#include "tests/ops/resample.h"

void shrinking_by_30_times(void **state) {
    for (int i = 0; i < 4; i++)
        check_random_line(format("%s dtype=f32 layout=%s n=1 h=180 w=960 size=6x32 antialias=%d",
                                 (const char *)*state, layouts[i % 2], i / 2));
}

void above_32_bit_indices(void **state) {
    if (!on_cuda())
        skip(); // minutes of work for a CPU
    check_sparsely(*state);
}

void workspace_stays_within_the_input_plus_1_mib(void **state) {
    visops_plan **plans = plan_all(*state);
    for (visops_plan **plan = plans; *plan; plan++)
        assert_true((int64_t)visops_plan_workspace_size(*plan) <=
                    vo_tensor_bytes(&(*plan)->tensors[RESAMPLE_INPUT]) + VO_MIB);
    release_all(plans);
}

void draw_resize(vo_random *random, vo_text *line) {
    static const int channels[] = {1, 2, 3, 4, 5, 8, 19, 40};
    const int c = put(line, "c", ONE_OF(random, channels));
    put(line, "n", draw_size(random, 2));
    put(line, "h", draw_size(random, 90));
    put(line, "w", draw_width(random, 2000 / c));
    const int height = draw_size(random, 90);
    put_pair(line, "size", (const int[]){height, draw_size(random, 2000 / c)});
}
