// Problem lines, workload files, tuning keys and SKU texts.
#include "tests/cases.h"
#include "tests/fake.h"

#include "core/dtype.h"
#include "kernels/ops/list.h"
#include "tuner/workload.h"

#include <locale.h>
#include <math.h>
#include <spawn.h>
#include <stdlib.h>
#include <unistd.h>

#define ROI "roi_align dtype=f32 n=1 c=8 h=6 w=4 rois=3"
#define REVERSE "reverse dtype=u8 shape=2x3x4"
#define NORM "group_norm dtype=f32 n=1 c=6 h=1 w=1"
#define LINEAR "linear dtype=f32 rows=1 in=2 out=3"

static const char *print(const vo_line *line) {
    char text[VO_MAX_KEY];
    vo_print_problem(&line->problem, &line->preference, text);
    return format("%s", text);
}

static const char *canonical(const char *text) {
    const vo_line line = parse(text);
    return print(&line);
}

static const char *key_of(const vo_problem *problem) {
    char key[VO_MAX_KEY];
    vo_print_key(problem, key);
    return format("%s", key);
}

static visops_status try_line(const char *text) {
    vo_line line;
    return vo_line_parse(text, &vo_default_preference, &line);
}

static void spelling_makes_no_difference(void **state) {
    (void)state;
    static const char wanted[] =
        "roi_align dtype=bf16 layout=nhwc n=1 c=8 h=6 w=4 rois=3 pooled=5x5 scale=0.25 aligned=1";
    static const char *const patterns[] = {
        "roi_align aligned=1 scale=0.25 pooled=5x5 %s layout=nhwc dtype=bf16",
        "ROI_Align DTYPE=BF16 Layout=NHWC %s POOLED=5X5 scale=2.5E-1 aligned=True",
        "\troi_align\tdtype=bfloat16\t\tlayout=nhwc %s pooled=5 scale=.25 aligned=1\r\n",
        "\xef\xbb\xbfroi_align dtype=torch.bfloat16 layout=nhwc %s pooled=5 scale=.25 aligned=1",
        "box: roi_align dtype = bf16 layout= nhwc %s pooled = 5 x 5 scale =0.250 aligned=1 # c=9",
        "roi_align\xc2\xa0layout=nhwc dtype=bf16 %s pooled=05x5 scale=0.25 aligned=1#:",
        ("roi_align dtype=bf16 layout=nhwc out_layout=nhwc %s pooled=5x5 scale=0.25 aligned=1 "
         "sampling=0 align=16 math=full deterministic=1"),
    };
    for (int i = 0; i < VO_COUNT(patterns); i++)
        assert_string_equal(canonical(format(patterns[i], "rois=3 w=4 h=6 c=8 n=1")), wanted);
}

static void pytorch_names_every_dtype(void **state) {
    (void)state;
    static const char *const names[] = {[VISOPS_F32] = "float32",
                                        [VISOPS_F16] = "float16",
                                        [VISOPS_BF16] = "bfloat16",
                                        [VISOPS_F64] = "float64"};
    for (visops_dtype dtype = VISOPS_F32; dtype <= VISOPS_F64; dtype++) {
        const vo_line line =
            parse(format("roi_align dtype=%s n=1 c=1 h=1 w=1 rois=1", names[dtype]));
        assert_int_equal(line.problem.desc.common.dtype, dtype);
    }
}

static void labels_are_kept_as_written(void **state) {
    (void)state;
    assert_string_equal(parse("  Box Head/\xc3\xa9 \t:" LINEAR).label, "Box Head/\xc3\xa9");
    assert_string_equal(parse(LINEAR " # note: none").label, "");
    assert_null(parse(" \t\r\n").problem.op);
    assert_null(parse("\xef\xbb\xbf# label: " LINEAR).problem.op);
}

static void a_line_sets_the_preference(void **state) {
    (void)state;
    const vo_line line = parse(LINEAR " deterministic=0 math=tf32");
    assert_int_equal(line.preference.math, VISOPS_MATH_TF32);
    assert_int_equal(line.preference.deterministic, 0);
    assert_string_equal(print(&line), LINEAR " math=tf32 deterministic=0");
    assert_string_equal(key_of(&line.problem), LINEAR);
}

static void errors_name_the_key_and_what_is_allowed(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"conv n=1", "unknown operator 'conv': must be one of arg_reduce, attention, "},
        {LINEAR " bais=1",
         "unknown key 'bais': linear takes dtype align rows in out bias clip act"},
        {LINEAR " align", "'align' is not of the form key=value"},
        {LINEAR " in=2", "in is given twice"},
        {LINEAR " math=tf32 math=tf32", "math is given twice"},
        {"linear in=2", "linear needs a value for dtype, rows, out"},
        {"linear dtype=f64", "dtype=f64: must be one of f32, f16, bf16"},
        {"linear dtype=none", "dtype=none: must be one of"},
        {"linear rows=-1", "rows=-1: must be an integer from 0 to"},
        {"linear rows=1.5", "rows=1.5: must be an integer"},
        {"linear rows=1e3", "rows=1e3: must be an integer"},
        {"linear rows=", "rows=: must be an integer"},
        {"linear rows=18446744073709551617", "rows=18446744073709551617: must be an integer"},
        {LINEAR " align=24", "align=24: must be a power of two from 1 to 256"},
        {LINEAR " align=0", "align=0: must be a power of two"},
        {LINEAR " math=fast", "math=fast: must be one of full, tf32"},
        {ROI " layout=none", "layout=none: must be one of nchw, nhwc"},
        {ROI " aligned=2", "aligned=2: must be 0 or 1"},
        {ROI " sampling=-1", "sampling=-1: must be an integer from 0 to"},
        {ROI " sampling=4294967298", "sampling=4294967298: must be an integer"},
        {ROI " pooled=7x0", "pooled=7x0: must be 2 numbers joined by x, each an integer from 1"},
        {ROI " pooled=7x", "pooled=7x: must be"},
        {ROI " pooled=7x7x7", "pooled=7x7x7: must be"},
        {ROI " scale=0", "scale=0: must be a finite number above 0"},
        {ROI " scale=nan", "scale=nan: must be"},
        {ROI " scale=1e999", "scale=1e999: must be"},
        {ROI " scale=0,25", "scale=0,25: must be"},
        {"box:", "no problem follows the label"},
        {"caf\xe9: " LINEAR, "the label is not UTF-8"},
    };
    for (int i = 0; i < VO_COUNT(cases); i++)
        assert_invalid(try_line(cases[i][0]), cases[i][1]);
}

static void lists_have_one_canonical_form(void **state) {
    (void)state;
    static const char *const spellings[] = {
        REVERSE " axes=2,0",
        REVERSE " axes=-1,-3",
        "REVERSE axes = 0 , -1 shape = 2 X 3 x 04 dtype=torch.uint8",
        "reverse axes=0, 2 shape=2x3 x4 dtype=u8 # axes=1",
    };
    for (int i = 0; i < VO_COUNT(spellings); i++)
        assert_string_equal(canonical(spellings[i]), REVERSE " axes=0,2");
    static const char *const unchanged[] = {
        "reverse dtype=f64 shape=7 axes=0",
        "reverse dtype=i32 shape=0x16 axes=1",
        "reverse dtype=i64 shape=1x2x3x4x5x6x7x8 axes=0,1,2,3,4,5,6,7",
    };
    for (int i = 0; i < VO_COUNT(unchanged); i++)
        assert_string_equal(canonical(unchanged[i]), unchanged[i]);
}

static void a_problem_that_means_nothing_is_refused_with_its_cause(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {REVERSE, "reverse needs a value for axes"},
        {REVERSE " axes=", "axes=: must be 1 to 8 numbers joined by ','"},
        {REVERSE " axes=1,,2", "axes=1,,2: must be"},
        {REVERSE " axes=1,", "axes=1,: must be"},
        {REVERSE " axes=1x2", "axes=1x2: must be"},
        {REVERSE " axes=8", "each an integer from -8 to 7"},
        {REVERSE " axes=3", "axes: 3 is out of range for a shape of rank 3"},
        {REVERSE " axes=-4", "axes: -4 is out of range for a shape of rank 3"},
        {REVERSE " axes=1,1", "axis 1 is repeated"},
        {REVERSE " axes=2,-1", "axis 2 is repeated"},
        {REVERSE "x5x6x7x8x9x10", "shape=2x3x4x5x6x7x8x9x10: must be 1 to 8 numbers joined by 'x'"},
        {REVERSE "x-1", "shape=2x3x4x-1: must be"},
        {REVERSE "x", "shape=2x3x4x: must be"},
        {NORM " groups=0", "groups=0: must be an integer from 1"},
        {NORM " groups=4", "c=6 is not a multiple of groups=4"},
        {NORM " groups=12", "c=6 is not a multiple of groups=12"},
        {NORM " eps=-1e-5", "eps=-1e-5: must be a finite number from 0"},
        {NORM " eps=inf", "eps=inf: must be"},
        {NORM " act=tanh",
         "act=tanh: must be one of none, relu, silu, gelu, gelu_tanh, sigmoid, quick_gelu"},
        {"layer_norm2d groups=1", "unknown key 'groups'"},
        {"gelu form=sigmoid", "form=sigmoid: must be one of erf, tanh"},
        {"gelu dtype=u8", "dtype=u8: must be one of f32, f16, bf16"},
        {"arg_reduce dtype=f32 outer=0 reduced=0 inner=1", "an empty axis has no maximum"},
        {"arg_reduce dtype=f32 outer=1 reduced=16777217 inner=1 index=f32",
         "index=f32 cannot hold every position of reduced=16777217"},
        {"arg_reduce dtype=f16 outer=1 reduced=2147483649 inner=1 index=i32",
         "index=i32 cannot hold every position of reduced=2147483649"},
        {"arg_reduce index=u8", "index=u8: must be one of f32, i32, i64"},
        {"rgb_encode dtype=f32 n=1 h=7 w=6 factor=3", "h=7 is not a multiple of factor=3"},
        {"rgb_decode dtype=f32 n=1 h=6 w=7 factor=3", "w=7 is not a multiple of factor=3"},
        {"rgb_encode factor=0", "factor=0: must be an integer from 1 to 256"},
        {"rgb_encode out=u8", "unknown key 'out'"},
        {"gru layers=0", "layers=0: must be an integer from 1 to 1024"},
        {"gru hidden=1048577", "hidden=1048577: must be an integer from 0 to 1048576"},
        {"gru act=relu", "unknown key 'act'"},
        {"rnn seq=2147483648", "seq=2147483648: must be an integer from 0 to 2147483647"},
        {"rnn act=none", "act=none: must be one of tanh, relu"},
        {"rgb_decode out=f16", "out=f16: must be one of f32, u8"},
    };
    for (int i = 0; i < VO_COUNT(cases); i++)
        assert_invalid(try_line(cases[i][0]), cases[i][1]);
}

// Their products wrap around to 0 or to something small in 64 bits.
static void extents_that_overflow_together_are_refused(void **state) {
    (void)state;
    static const char *const patterns[] = {
        "arg_reduce dtype=f32 outer=%1$ld reduced=%1$ld inner=%1$ld",
        "group_norm dtype=f32 groups=1 n=%1$ld c=%1$ld h=%1$ld w=%1$ld",
        "layer_norm2d dtype=f32 layout=nhwc n=0 c=%1$ld h=%1$ld w=%1$ld",
        "resize_nearest2x dtype=f16 n=%1$ld c=%1$ld h=%1$ld w=%1$ld",
        "reverse dtype=u8 axes=0 shape=%1$ldx%1$ldx%1$ldx%1$ld",
        "rgb_decode dtype=f16 factor=256 n=%1$ld h=%1$ld w=%1$ld",
        "rgb_encode dtype=f16 factor=256 n=%1$ld h=%1$ld w=%1$ld",
    };
    for (int i = 0; i < VO_COUNT(patterns); i++)
        for (int bits = 20; bits <= 40; bits += 4)
            assert_invalid(try_line(format(patterns[i], 1L << bits)), "above the limit of 2^48");
    assert_invalid(try_line("resize_nearest2x dtype=f16 n=1 c=1 h=8388608 w=8388608"),
                   "output would be 1x1x16777216x16777216");
    assert_invalid(try_line("gru dtype=f32 batch=0 seq=0 input=1073741824 hidden=1048576 "
                            "layers=1024 bidirectional=1"),
                   "w_ih would be 20253004183633920, above the limit");
    assert_invalid(try_line("rnn dtype=f32 batch=2147483647 seq=2147483647 input=0 hidden=1024"),
                   "input would be 2147483647x2147483647x0, above the limit");
}

static void lines_and_labels_have_a_limit(void **state) {
    (void)state;
    char line[VO_MAX_LINE + 2];
    snprintf(line, sizeof line, "%*s", VO_MAX_LINE, LINEAR);
    assert_string_equal(canonical(line), LINEAR);
    snprintf(line, sizeof line, "%*s", VO_MAX_LINE + 1, LINEAR);
    assert_invalid(try_line(line), "longer than 4096 bytes");
    assert_int_equal(strlen(parse(format("%0255d: " LINEAR, 0)).label), 255);
    assert_invalid(try_line(format("%0256d: " LINEAR, 0)), "the label is longer than 255 bytes");
}

static void the_locale_makes_no_difference(void **state) {
    (void)state;
    static const char charmap[] = "<code_set_name> ANSI_X3.4-1968\n"
                                  "CHARMAP\n<U0000>..<U007F> \\x00\nEND CHARMAP\n";
    static const char source[] = "LC_NUMERIC\ndecimal_point \",\"\nthousands_sep \".\"\n"
                                 "grouping 3\nEND LC_NUMERIC\n";
    write_file(scratch_path("charmap"), charmap, strlen(charmap));
    write_file(scratch_path("source"), source, strlen(source));
    const char *const command[] = {"localedef",
                                   "--quiet",
                                   "--force",
                                   "-f",
                                   scratch_path("charmap"),
                                   "-i",
                                   scratch_path("source"),
                                   scratch_path("comma"),
                                   NULL};
    pid_t child;
    assert_int_equal(posix_spawnp(&child, command[0], NULL, NULL, (char **)command, environ), 0);
    await_child(child); // 1, for the categories that the source leaves out
    setenv("LOCPATH", scratch_path(""), 1);
    assert_non_null(setlocale(LC_NUMERIC, "comma"));
    unsetenv("LOCPATH");

    const char *line = canonical(ROI " scale=0.25"), *hosts_number = format("%.2f", 0.25);
    const visops_status with_comma = try_line(ROI " scale=0,25");
    setlocale(LC_NUMERIC, "C");
    assert_string_equal(hosts_number, "0,25");
    assert_string_equal(line, ROI " scale=0.25");
    assert_invalid(with_comma, "scale=0,25");
}

static const char *draw_list(const vo_field *field, vo_random *random) {
    const char *list = "";
    for (int count = draw_size(random, VISOPS_MAX_RANK); count--;)
        list = format("%s%d%s", list, draw(random, (int)field->low / 2, 4),
                      count ? field->separator : "");
    return list;
}

// Any text that might be a value of the field.
static const char *draw_word(const vo_field *field, vo_random *random) {
    const int small = (int)vo_random_below(random, 20);
    switch (field->kind) {
    case VO_FIELD_DTYPE:
        return vo_dtypes[small % VO_DTYPE_COUNT].name;
    case VO_FIELD_CHOICE:
        return field->names[small % (field->high + 1)];
    case VO_FIELD_POSITIVE:
        return format("%a", ldexp(vo_random_uniform(random), 9 * small - 90));
    case VO_FIELD_REAL:
        return small ? format("%a", vo_random_normal(random)) : "-inf";
    case VO_FIELD_SIZES:
        return small % 2 ? "auto" : format("%dx%d", small / 4, (int)vo_random_below(random, 5));
    case VO_FIELD_EXTENTS:
        return format("%dx%d", small, (int)vo_random_below(random, 20));
    case VO_FIELD_LIST:
        return draw_list(field, random);
    default:
        return format("%d", small);
    }
}

static void draw_field(const vo_field *field, void *record, vo_random *random) {
    char word[64];
    do
        snprintf(word, sizeof word, "%s", draw_word(field, random));
    while (vo_field_parse(field, word, record) != VISOPS_OK);
}

static vo_line draw_line(const vo_operator *op, vo_random *random) {
    vo_line line = {.problem.op = op, .preference = VISOPS_PREFERENCE_INIT};
    do {
        memcpy(&line.problem.desc, op->defaults, ((const vo_desc *)op->defaults)->struct_size);
        for (const vo_field *field = op->fields; field->name; field++)
            if (field->flags & VO_REQUIRED || vo_random_below(random, 2))
                draw_field(field, &line.problem.desc, random);
    } while (vo_problem_settle(&line.problem) != VISOPS_OK);
    for (const vo_field *field = vo_preference_fields; field->name; field++)
        draw_field(field, &line.preference, random);
    return line;
}

static void the_canonical_form_reads_back_bit_for_bit(void **state) {
    (void)state;
    vo_random random = {1};
    for (const vo_operator *const *op = vo_operators; *op; op++) {
        for (int i = 0; i < 1000; i++) {
            const vo_line drawn = draw_line(*op, &random), read = parse(print(&drawn));
            assert_memory_equal(&read.problem, &drawn.problem, sizeof read.problem);
            assert_memory_equal(&read.preference, &drawn.preference, sizeof read.preference);
        }
    }
}

static void a_damaged_line_is_refused_or_has_a_canonical_form(void **state) {
    (void)state;
    static const char alphabet[] = " \t\r=:x#.-019e\xef\xbb\xbf\xc2\xa0";
    vo_random random = {2};
    int accepted = 0;
    for (int i = 0; i < 5000; i++) {
        char text[] = "a: " ROI " pooled = 7 x 3  scale=0.25 math=tf32  ";
        for (int edits = 1 + i % 3; edits--;)
            text[vo_random_below(&random, sizeof text - 1)] =
                alphabet[vo_random_below(&random, sizeof alphabet - 1)];
        vo_line line;
        const visops_status status = vo_line_parse(text, &vo_default_preference, &line);
        assert_true(status == VISOPS_OK || status == VISOPS_INVALID_ARGUMENT);
        if (status == VISOPS_OK && line.problem.op) {
            assert_string_equal(canonical(print(&line)), print(&line));
            accepted++;
        }
    }
    assert_true(accepted > 100);
}

// preprocess's one `fill`, and the `reserved` after which mask_postprocess's descriptor grew.
static size_t bytes_without_a_key(const vo_operator *op) {
    return op == &vo_preprocess ? sizeof(double) : op == &vo_mask_postprocess ? sizeof(int32_t) : 0;
}

static void check_key_follows_fields(const vo_operator *op, vo_random *random) {
    size_t covered = sizeof(uint64_t) + bytes_without_a_key(op);
    for (const vo_field *field = op->fields; field->name; field++) {
        covered += field->size;
        int changes = 0;
        // Some keys can change only in a few lines, such as one whose patches tile its canvas.
        for (int attempt = 0; attempt < (changes ? 300 : 20000); attempt++) {
            const vo_problem before = draw_line(op, random).problem;
            vo_problem after = before;
            draw_field(field, &after.desc, random);
            if (vo_problem_settle(&after) != VISOPS_OK ||
                !memcmp(before.desc.words, after.desc.words, sizeof after.desc.words))
                continue;
            changes++;
            if (!strcmp(key_of(&before), key_of(&after)) != !!(field->flags & VO_NOT_IN_KEY))
                fail_msg("%s changed: '%s' became '%s'", field->name, key_of(&before),
                         key_of(&after));
        }
        assert_true(changes > 0 || __builtin_popcount(field->allowed) == 1);
    }
    // No member of the descriptor is missing from the table, but for a `reserved` at its end.
    for (const vo_field *field = op->fields; field->name; field++)
        assert_true(field->offset + field->size <= covered);
    assert_int_equal(vo_round_up((int64_t)covered, 8),
                     ((const vo_desc *)op->defaults)->struct_size);
}

static void the_key_changes_with_each_field_that_affects_speed(void **state) {
    (void)state;
    vo_random random = {3};
    for (const vo_operator *const *op = vo_operators; *op; op++)
        check_key_follows_fields(*op, &random);
}

static void the_key_leaves_out_fields_that_cannot_affect_speed(void **state) {
    (void)state;
    vo_line line = fake_line(8);
    ((fake_desc *)&line.problem.desc)->eps = 0.5;
    assert_string_equal(print(&line), "fake dtype=f32 count=8 eps=0.5");
    assert_string_equal(key_of(&line.problem), "fake dtype=f32 count=8");
    line = parse(NORM " groups=2 eps=0 act=silu");
    assert_string_equal(print(&line), NORM " groups=2 eps=0 act=silu");
    assert_string_equal(key_of(&line.problem), NORM " groups=2 act=silu");
}

// Returns what was reported.
static const char *read_workload(const char *text, size_t size, vo_workload *workload) {
    char report[1024] = "";
    write_file(scratch_path("lines.txt"), text, size);
    FILE *errors = fmemopen(report, sizeof report, "w");
    const bool clean = vo_workload_read(scratch_path("lines.txt"), workload, errors);
    fclose(errors);
    assert_int_equal(clean, !*report);
    return format("%s", report);
}

static void workloads_take_any_line_ending(void **state) {
    (void)state;
    static const char text[] =
        "\xef\xbb\xbf# models\r\n\r\na: " LINEAR "\r\nb: " ROI "\r \t\nc: " LINEAR "\nd: " ROI;
    vo_workload workload = {0};
    assert_string_equal(read_workload(text, strlen(text), &workload), "");
    assert_int_equal(workload.count, 4);
    for (int i = 0; i < 4; i++) {
        assert_string_equal(workload.lines[i].label, format("%c", 'a' + i));
        assert_string_equal(print(&workload.lines[i]), i % 2 ? ROI : LINEAR);
    }
    vo_workload_free(&workload);
}

static void every_bad_line_is_reported_with_its_place(void **state) {
    (void)state;
    static const char text[] = "# one\r\n" ROI " layout=chwn\r\n\r\n" LINEAR "\nlinear\n";
    vo_workload workload = {0};
    const char *report = read_workload(text, strlen(text), &workload);
    assert_contains(report, "/lines.txt:2: layout=chwn: must be one of nchw, nhwc\n");
    assert_contains(report, "/lines.txt:5: linear needs a value for");
    assert_contains(read_workload("\xff\xfel\0i\0", 6, &workload), "not UTF-16");
    vo_workload_free(&workload);
}

static void every_sku_text_pins_its_own_kernel(void **state) {
    (void)state;
    vo_random random = {4};
    assert_ok(visops_context_create(&test_options, &test_context));
    for (const vo_operator *const *op = vo_operators; *op; op++) {
        for (int i = 0; i < 20; i++) {
            const vo_line line = draw_line(*op, &random);
            visops_plan **plans = plan_all(print(&line));
            for (visops_plan **plan = plans; *plan; plan++) {
                visops_preference preference = VISOPS_PREFERENCE_INIT;
                visops_plan *pinned;
                preference.pin = format("%s\r\n", visops_plan_sku(*plan)->text);
                assert_ok(visops_select(test_context, print(&line), &preference, &pinned));
                assert_ptr_equal(pinned->kernel.variant, (*plan)->kernel.variant);
                assert_memory_equal(&pinned->kernel.config, &(*plan)->kernel.config,
                                    sizeof(vo_config));
                assert_string_equal(visops_plan_sku(pinned)->text, visops_plan_sku(*plan)->text);
                visops_plan_release(pinned);
            }
            release_all(plans);
        }
    }
}

int test_lines(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(spelling_makes_no_difference),
        cmocka_unit_test(pytorch_names_every_dtype),
        cmocka_unit_test(labels_are_kept_as_written),
        cmocka_unit_test(a_line_sets_the_preference),
        cmocka_unit_test(errors_name_the_key_and_what_is_allowed),
        cmocka_unit_test(lists_have_one_canonical_form),
        cmocka_unit_test(a_problem_that_means_nothing_is_refused_with_its_cause),
        cmocka_unit_test(extents_that_overflow_together_are_refused),
        cmocka_unit_test(lines_and_labels_have_a_limit),
        cmocka_unit_test(the_locale_makes_no_difference),
        cmocka_unit_test(the_canonical_form_reads_back_bit_for_bit),
        cmocka_unit_test(a_damaged_line_is_refused_or_has_a_canonical_form),
        cmocka_unit_test(the_key_changes_with_each_field_that_affects_speed),
        cmocka_unit_test(the_key_leaves_out_fields_that_cannot_affect_speed),
        cmocka_unit_test(workloads_take_any_line_ending),
        cmocka_unit_test(every_bad_line_is_reported_with_its_place),
        cmocka_unit_test(every_sku_text_pins_its_own_kernel),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
