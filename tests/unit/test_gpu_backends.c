/* Every operation of each GPU backend against the cpu backend, at every transform length. */
#include <stdlib.h>
#include <string.h>

#include "lib/estimator/calibration.h"
#include "lib/estimator/loading.h"
#include "lib/estimator/setup.h"
#include "phasediv/sensor.h"
#include "tests/support/shapes.h"
#include "tests/support/suite.h"

static const char *const backends[] = { "fused", "cufft" };

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))
#define TOLERANCE 2e-3

/* What the tables are made for. A new radius also changes the modes' planes. */
enum tables { AS_CONFIGURED, ALL_BUT_RADIUS, WITH_RADIUS, TABLES };

/* What one backend makes of a case. */
struct answers {
    struct pd_frame_stats frame_stats[PD_CHANNELS];
    float noise_power[PD_CHANNELS];
    float *spectra, *image, *frames;
    struct evaluation {
        struct pd_normal normal;
        struct pd_gradient gradient, gradient_again;
        float *residual;
    } evaluations[LENGTHS];
};

/* Large frames leave out the short tail, which is slow on the cpu. The longest has all its columns, and fills the
 * buffers. */
static enum length shortest_tail(const struct pd_shape *shape)
{
    return shape->width_px <= 256 ? SHORT_TAIL : LONGEST_TAIL;
}

static bool is_evaluated(const struct pd_shape *shape, enum length length)
{
    return length == FIRST_MODES || length >= shortest_tail(shape);
}

static size_t residual_pixels(const struct pd_shape *shape)
{
    return (shape->is_point ? PD_CHANNELS : 1) * (size_t)pd_frame_pixels(shape);
}

static void tabulate(struct pd_problem *problem, enum tables tables)
{
    float tabulated[PD_MAX_SLOW] = { 0 };
    for (int slow = 0; slow < problem->parameters.slow_count && tables != AS_CONFIGURED; slow++) {
        const struct pd_block *block = pd_slow_block(&problem->parameters, slow);
        if (block->published == PD_SLOW_SAMPLING)
            tabulated[slow] = tables == WITH_RADIUS ? -0.02f : 0;
        else if (block->linear_range > 0)
            tabulated[slow] = (slow % 2 ? -0.3f : 0.4f) * block->wide_sigma;
    }
    ck_assert_ok(pd_tabulate(problem, tabulated, &err));
}

static void evaluate(struct pd_problem *problem, const float *x, int parameters, struct evaluation *evaluation)
{
    const struct pd_backend *backend = problem->backend;
    const size_t bytes = residual_pixels(&problem->optics.shape) * sizeof(float);
    const float *residual = NULL;
    evaluation->residual = malloc(bytes);
    ck_assert_ptr_nonnull(evaluation->residual);
    ck_assert_ok(backend->linearise(problem->legs[0].state, x, parameters, &evaluation->normal, &err));
    ck_assert_ok(backend->read_residual(problem->legs[0].state, &residual, &err));
    memcpy(evaluation->residual, residual, bytes);
    ck_assert_ok(backend->gradient(problem->legs[0].state, x, parameters, &evaluation->gradient, &err));
    ck_assert_ok(backend->gradient(problem->legs[0].state, x, parameters, &evaluation->gradient_again, &err));
}

static void answer(struct pd_problem *problem, const struct setup *setup, struct answers *answers)
{
    const struct pd_backend *backend = problem->backend;
    const struct pd_shape *shape = &setup->shape;
    const size_t band_floats = 2 * (size_t)pd_band_size(shape), pixels = (size_t)pd_frame_pixels(shape);
    struct pd_weights weights = setup->weighting.legs[0].weights;
    for (int axis = 0; axis < 2 && !shape->is_point; axis++)
        weights.view.flat_gradient[axis] = pd_tabulated(problem, PD_PARAM_FLAT_GRADIENT + axis) / pd_edge_px(shape);
    memset(answers, 0, sizeof *answers);
    answers->spectra = calloc(PD_CHANNELS * band_floats, sizeof(float));
    answers->image = calloc(pixels, sizeof(float));
    answers->frames = calloc(PD_CHANNELS * pixels, sizeof(float));
    ck_assert(answers->spectra && answers->image && answers->frames);

    struct pd_roi rois[PD_CHANNELS];
    struct pd_noise_measurement measurement;
    ck_assert_ok(pd_problem_find_rois(problem, &setup->pair, rois, &err));
    rois[0].repair = rois[1].repair = setup->calibration ? PD_REPAIR_ALL : PD_REPAIR_NONE;
    for (int channel = 0; channel < PD_CHANNELS && !shape->is_point && !setup->calibration; channel++)
        rois[channel].saturation_counts = INFINITY;
    ck_assert_ok(backend->load(problem->legs[0].state, rois, answers->frame_stats, &err));
    const float *frames = NULL;
    ck_assert_ok(backend->read_frames(problem->legs[0].state, &frames, &err));
    for (size_t i = 0; i < PD_CHANNELS * pixels; i++)
        answers->frames[i] = pd_is_light(frames[i]) ? frames[i] : -1000;
    if (!shape->is_point)
        ck_assert_ok(backend->measure_noise(problem->legs[0].state, &weights.view, &measurement, &err));
    for (size_t channel = 0; channel < PD_CHANNELS && !shape->is_point; channel++) {
        memcpy(answers->spectra + channel * band_floats, measurement.spectra[channel], band_floats * sizeof(float));
        answers->noise_power[channel] = measurement.noise_power[channel];
    }
    ck_assert_ok(backend->set_weights(problem->legs[0].state, &weights, setup->cpu.root_filters, &err));
    for (int length = LENGTHS - 1; length >= 0; length--) /* the longest first, so that what it leaves behind shows */
        if (is_evaluated(shape, length))
            evaluate(problem, setup->x[length], parameters_of(shape, length), &answers->evaluations[length]);
    if (!shape->is_point)
        ck_assert_ok(backend->restore(problem->legs[0].state, setup->x[LONGEST_TAIL], answers->image, &err));
}

static double normal_error(const struct pd_normal *got, const struct pd_normal *want, int parameters)
{
    double error = array_error(got->sharpness, want->sharpness, PD_CHANNELS);
    for (int row = 0; row < parameters; row++)
        for (int column = 0, i = pd_triangle(row, 0); column <= row; column++, i++)
            error = worse(error, entry_error(want, row, column, got->gram[i], want->gram[i]));
    return error;
}

static double gradient_error(const struct pd_gradient *got, const struct evaluation *want, int parameters)
{
    double error = array_error(got->sharpness, want->gradient.sharpness, PD_CHANNELS);
    for (int i = 0; i < parameters; i++)
        error = worse(error, entry_error(&want->normal, i, 0, got->values[i], want->gradient.values[i]));
    return error;
}

struct check {
    const char *name;
    double error;
};

/* Prints every comparison that fails, since which ones do tells the stage at fault. */
static int count_over(const char *backend, const struct pd_shape *shape, enum tables tables, int parameters,
                      const struct check *checks, int count)
{
    int failures = 0;
    for (int i = 0; i < count; i++) {
        if (checks[i].error <= TOLERANCE)
            continue;
        printf("%s, %d px, grid %d, tables %d, %d parameters: %s is off by %.2g\n", backend, shape->width_px,
               shape->grid_px, (int)tables, parameters, checks[i].name, checks[i].error);
        failures++;
    }
    fflush(stdout);
    return failures;
}

static int count_failures(const char *backend, const struct pd_shape *shape, enum tables tables,
                          const struct answers *got, const struct answers *want)
{
    const enum length tail = shortest_tail(shape);
    const int with_tail = parameters_of(shape, tail);
    const struct check checks[] = {
        { "frame statistics", stats_error(got->frame_stats, want->frame_stats) },
        { "frames", array_error(got->frames, want->frames, PD_CHANNELS * (size_t)pd_frame_pixels(shape)) },
        { "spectra", array_error(got->spectra, want->spectra, 4 * (size_t)pd_band_size(shape)) },
        { "noise", array_error(got->noise_power, want->noise_power, PD_CHANNELS) },
        { "image", array_error(got->image, want->image, (size_t)pd_frame_pixels(shape)) },
    };
    int failures = count_over(backend, shape, tables, with_tail, checks, COUNT(checks));
    for (enum length length = 0; length < LENGTHS; length++) {
        if (!is_evaluated(shape, length))
            continue;
        const struct evaluation *a = &got->evaluations[length], *b = &want->evaluations[length];
        const int parameters = parameters_of(shape, length);
        const struct check of_length[] = {
            { "normal matrix", normal_error(&a->normal, &b->normal, parameters) },
            { "informed cost", array_error(&a->normal.informed_cost, &b->normal.informed_cost, 1) },
            { "informed weight", array_error(&a->normal.informed_weight, &b->normal.informed_weight, 1) },
            { "residual", array_error(a->residual, b->residual, residual_pixels(shape)) },
            { "gradient", gradient_error(&a->gradient, b, parameters) },
            { "repeat to the bit", array_error(a->gradient_again.values, a->gradient.values, (size_t)parameters) != 0 },
        };
        failures += count_over(backend, shape, tables, parameters, of_length, COUNT(of_length));
    }
    return failures;
}

static void assert_finite(const char *name, const float *values, size_t count)
{
    size_t i = 0;
    while (i < count && isfinite(values[i]))
        i++;
    ck_assert_msg(i == count, "the cpu's %s is not finite at index %zu", name, i);
}

/* A fault in the reference would otherwise be laid on both GPU backends. */
static void assert_reference_is_finite(const struct pd_shape *shape, const struct answers *want)
{
    assert_finite("frames", want->frames, PD_CHANNELS * (size_t)pd_frame_pixels(shape));
    assert_finite("spectra", want->spectra, 4 * (size_t)pd_band_size(shape));
    assert_finite("noise", want->noise_power, PD_CHANNELS);
    assert_finite("image", want->image, (size_t)pd_frame_pixels(shape));
    for (enum length length = 0; length < LENGTHS; length++) {
        if (!is_evaluated(shape, length))
            continue;
        const struct evaluation *evaluation = &want->evaluations[length];
        const int parameters = parameters_of(shape, length);
        assert_finite("normal matrix", evaluation->normal.gram, (size_t)pd_triangle(parameters, 0));
        assert_finite("sharpness", evaluation->normal.sharpness, PD_CHANNELS);
        assert_finite("informed cost", &evaluation->normal.informed_cost, 1);
        assert_finite("informed weight", &evaluation->normal.informed_weight, 1);
        assert_finite("residual", evaluation->residual, residual_pixels(shape));
        assert_finite("gradient", evaluation->gradient.values, (size_t)parameters);
    }
}

static void forget(struct answers *answers)
{
    free(answers->spectra);
    free(answers->image);
    free(answers->frames);
    for (enum length length = 0; length < LENGTHS; length++)
        free(answers->evaluations[length].residual);
}

/* Large frames keep to the configured tables, since taking up new ones does not depend on the size. */
START_TEST(agrees_with_cpu)
{
    static struct setup setup;
    static struct answers want[TABLES], got;
    set_up(&setup, _i);
    const enum tables end = setup.shape.width_px <= 256 ? TABLES : AS_CONFIGURED + 1;
    for (enum tables tables = 0; tables < end; tables++) {
        tabulate(&setup.cpu, tables);
        answer(&setup.cpu, &setup, &want[tables]);
        assert_reference_is_finite(&setup.shape, &want[tables]);
    }

    int failures = 0;
    for (int i = 0; i < COUNT(backends); i++) {
        static struct pd_problem problem;
        ck_assert_ok(pd_problem_init(&problem, &setup.settings, &setup.shape, backends[i], PD_PURPOSE_SENSING, &err));
        for (enum tables tables = 0; tables < end; tables++) {
            tabulate(&problem, tables);
            answer(&problem, &setup, &got);
            failures += count_failures(backends[i], &setup.shape, tables, &got, &want[tables]);
            forget(&got);
        }
        pd_problem_free(&problem);
    }
    for (enum tables tables = 0; tables < end; tables++)
        forget(&want[tables]);
    tear_down(&setup);
    ck_assert_int_eq(failures, 0);
}
END_TEST

/* Frames in shared memory are read in place when aligned and copied when not, and a NaN is counted either way. */
START_TEST(reads_shared_memory)
{
    const size_t page = 4096, width = 160, size = 128, bytes = 32 * page;
    float *pixels = aligned_alloc(page, bytes);
    ck_assert_ptr_nonnull(pixels);
    struct pd_settings settings = pd_settings_default();
    settings.wavelength_nm = 630;
    settings.sampling = 2;
    settings.frame_px = (int)size;
    settings.last_mode = 4;
    const struct pd_shape shape = pd_shape_of(&settings);
    struct pd_problem problem;
    ck_assert_ok(pd_problem_init(&problem, &settings, &shape, backends[_i], PD_PURPOSE_SENSING, &err));
    ck_assert_ok(problem.backend->share_memory(problem.legs[0].state, pixels, bytes, &err));

    for (int round = 1; round <= 3; round++) {
        for (size_t i = 0; i < bytes / sizeof *pixels; i++)
            pixels[i] = (float)(i % width * (size_t)round);
        pixels[5 * width + 20] = NAN;
        const struct pd_roi rois[PD_CHANNELS] = {
            { (unsigned char *)(pixels + 16), width * sizeof *pixels, PD_PIXEL_F32, INFINITY, PD_REPAIR_NONE },
            { (unsigned char *)(pixels + 3), width * sizeof *pixels, PD_PIXEL_F32, INFINITY, PD_REPAIR_NONE }
        };
        ck_assert_ok(problem.backend->load(problem.legs[0].state, rois, problem.frame_stats, &err));
        for (int channel = 0; channel < PD_CHANNELS; channel++) {
            const int first = channel ? 3 : 16, last = first + 127;
            ck_assert_float_eq(problem.frame_stats[channel].sum_counts,
                               (float)(round * (128 * 64 * (first + last) - 20)));
            ck_assert_float_eq(problem.frame_stats[channel].peak_counts, (float)(round * last));
            ck_assert_int_eq(problem.frame_stats[channel].at_peak_px, 128);
            ck_assert_int_eq(problem.frame_stats[channel].bad_px, 1);
        }
    }
    pd_problem_free(&problem);
    free(pixels);
}
END_TEST

Suite *test_suite(void)
{
    const char *const needed[] = { "fused", "cufft", "cpu" };
    struct pd_backend_choice choice;
    struct pd_error err;
    for (int i = 0; i < COUNT(needed); i++)
        if (pd_backend_choose(needed[i], &choice, &err) != PD_OK)
            test_skip(err.message);

    Suite *suite = suite_create("gpu backends");
    TCase *quick = tcase_create("quick"), *lengths = tcase_create("lengths");
    tcase_add_loop_test(quick, agrees_with_cpu, 0, QUICK_SHAPES);
    tcase_add_loop_test(quick, reads_shared_memory, 0, COUNT(backends));
    tcase_add_loop_test(lengths, agrees_with_cpu, QUICK_SHAPES, SHAPES);
    tcase_set_timeout(quick, 600);
    tcase_set_timeout(lengths, 600);
    suite_add_tcase(suite, quick);
    suite_add_tcase(suite, lengths);
    return suite;
}
