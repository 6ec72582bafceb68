/* Every operation of each GPU backend against the cpu backend, at every transform length. */
#include <stdlib.h>
#include <string.h>

#include "kernels/solver/weighting.h"
#include "phasediv/sensor.h"
#include "phasediv/simulate.h"
#include "tests/support/suite.h"

static const char *const backends[] = { "fused", "cufft" };

static const struct problem {
    int frame_px;
    double sampling;
    int last_mode;
    enum pd_pixel_type type;
    int psf_window_px; /* 0: whole */
    bool flat;         /* the published metric */
} problems[] = {
    /* The first QUICK_PROBLEMS reach every branch. With the rest, grids and frames take every length. */
    { 256, 3, 36, PD_PIXEL_U16, 0, false },     { 75, 1.9, 4, PD_PIXEL_U8, 0, false },
    { 128, 2.9, 120, PD_PIXEL_F32, 0, false },  { 128, 3, 15, PD_PIXEL_U16, 50, true },
    { 450, 2, 6, PD_PIXEL_U16, 0, false },      { 48, 2, 10, PD_PIXEL_F32, 0, false },
    { 64, 2, 10, PD_PIXEL_U16, 0, false },      { 128, 1.9, 21, PD_PIXEL_U16, 0, false },
    { 170, 4, 28, PD_PIXEL_U16, 0, false },     { 191, 2, 45, PD_PIXEL_U16, 0, false },
    { 200, 2.3, 28, PD_PIXEL_F32, 0, false },   { 256, 3, 36, PD_PIXEL_U16, 0, true },
    { 256, 3, 36, PD_PIXEL_U16, 128, false },   { 352, 2, 15, PD_PIXEL_U8, 0, false },
    { 384, 1.9, 15, PD_PIXEL_U16, 0, false },   { 700, 2, 10, PD_PIXEL_U16, 0, false },
    { 768, 2, 10, PD_PIXEL_U16, 0, false },     { 1024, 3, 36, PD_PIXEL_U16, 0, false },
    { 1024, 1.9, 120, PD_PIXEL_F32, 0, false },
};

#define QUICK_PROBLEMS 5
#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))
#define TOLERANCE 2e-3

/* What one backend makes of a problem. */
struct answers {
    struct pd_tally tallies[PD_CHANNELS], loaded_with_gradient[PD_CHANNELS];
    float noise_power[PD_CHANNELS];
    float *spectra, *image;
    struct pd_slope slope, slope_again, slope_with_load;
    struct pd_normal normal, first_rows;
};

struct setup {
    struct pd_settings settings;
    struct pd_shape shape;
    struct pd_simulator *simulator;
    struct pd_pair pair;
    struct pd_rig cpu;
    struct pd_weighting weighting;
    float at[PD_MAX_SLOTS];
};

static int first_slots(const struct pd_shape *shape)
{
    return shape->slots < 11 ? shape->slots : 11;
}

static void set_up(struct setup *setup, const struct problem *problem)
{
    struct pd_settings *settings = &setup->settings;
    *settings = pd_settings_default();
    settings->wavelength_nm = 630;
    settings->sampling = problem->sampling;
    settings->obscuration = problem->last_mode % 2 ? 0.3 : 0;
    settings->frame_px = problem->frame_px;
    settings->last_mode = problem->last_mode;
    settings->channels[0].zernike_nm[5] = -20;
    settings->channels[1].zernike_nm[4] = 180;
    settings->bias_counts = 10;
    settings->saturation_counts = 200;
    settings->metric = problem->flat ? PD_METRIC_FOURIER : PD_METRIC_MASKED;
    settings->psf_window_px = problem->psf_window_px;
    setup->shape = pd_shape_of(settings);

    struct pd_simulation simulation = pd_simulation_default();
    simulation.pixel_type = problem->type;
    simulation.electrons_per_count = 140;
    simulation.gain = 0.8;
    struct pd_simulated_exposure exposure = { .noise_seed = 1 };
    pd_add_random_aberration(exposure.coefficients_nm, problem->last_mode, 40, 2);
    ck_assert_ok(pd_simulator_create(&setup->simulator, settings, &simulation, &err));
    ck_assert_ok(pd_simulator_render(setup->simulator, &exposure, &setup->pair, &err));

    struct pd_cut cuts[PD_CHANNELS];
    ck_assert_ok(pd_rig_init(&setup->cpu, settings, &setup->shape, "cpu", PD_PURPOSE_SENSING, &err));
    ck_assert_ok(pd_rig_cut(&setup->cpu, &setup->pair, cuts, &err));
    ck_assert_ok(pd_rig_load(&setup->cpu, cuts, &err));
    ck_assert_ok(pd_weigh(&setup->cpu, (struct pd_shift){ 2, -3 }, &setup->weighting, &err));
    for (int slot = 1; slot < setup->shape.slots; slot++)
        setup->at[slot] = 0.3f * sinf(2.0f * (float)slot) / sqrtf((float)slot);
}

static void answer(struct pd_rig *rig, const struct setup *setup, struct answers *answers)
{
    const struct pd_backend *backend = rig->backend;
    const struct pd_shape *shape = &setup->shape;
    const size_t band_floats = 2 * (size_t)pd_band_size(shape);
    answers->spectra = malloc(PD_CHANNELS * band_floats * sizeof(float));
    answers->image = malloc((size_t)pd_frame_pixels(shape) * sizeof(float));
    ck_assert(answers->spectra && answers->image);

    struct pd_cut cuts[PD_CHANNELS];
    struct pd_survey survey;
    ck_assert_ok(pd_rig_cut(rig, &setup->pair, cuts, &err));
    ck_assert_ok(backend->load(rig->state, cuts, answers->tallies, &err));
    ck_assert_ok(backend->survey(rig->state, &setup->weighting.weights.view, &survey, &err));
    for (size_t channel = 0; channel < PD_CHANNELS; channel++) {
        memcpy(answers->spectra + channel * band_floats, survey.spectra[channel], band_floats * sizeof(float));
        answers->noise_power[channel] = survey.noise_power[channel];
    }
    ck_assert_ok(backend->set_weights(rig->state, &setup->weighting.weights, setup->cpu.root_filter, &err));
    ck_assert_ok(backend->linearise(rig->state, setup->at, shape->slots, &answers->normal, &err));
    ck_assert_ok(backend->linearise(rig->state, setup->at, first_slots(shape), &answers->first_rows, &err));
    ck_assert_ok(backend->gradient(rig->state, NULL, NULL, setup->at, &answers->slope, &err));
    ck_assert_ok(backend->gradient(rig->state, NULL, NULL, setup->at, &answers->slope_again, &err));
    ck_assert_ok(backend->restore(rig->state, setup->at, answers->image, &err));

    /* Another pair first, so that a load that is left out shows. */
    const struct pd_cut swapped[PD_CHANNELS] = { cuts[1], cuts[0] };
    struct pd_tally *tallies = answers->loaded_with_gradient;
    ck_assert_ok(backend->gradient(rig->state, swapped, tallies, setup->at, &answers->slope_with_load, &err));
    ck_assert_ok(backend->gradient(rig->state, cuts, tallies, setup->at, &answers->slope_with_load, &err));
}

/* Each comparison below returns its largest error, on a scale where 1 is the value's own size. NaN stays NaN. */
static double worse(double a, double b)
{
    return a > b || isnan(a) ? a : b;
}

static double array_error(const float *got, const float *want, size_t count)
{
    double power = 0, error = 0;
    for (size_t i = 0; i < count; i++)
        power += (double)want[i] * want[i] / (double)count;
    for (size_t i = 0; i < count; i++) /* a value smaller than the RMS is measured against that */
        error = worse(error, fabsf(got[i] - want[i]) / sqrt(fmax(power, (double)want[i] * want[i])));
    return error;
}

/* An entry is measured against the largest that it could be: the root of its two diagonal entries' product. */
static double entry_error(const struct pd_normal *want, int row, int column, float got)
{
    return fabsf(got - want->gram[pd_triangle(row, column)]) /
           sqrt((double)want->gram[pd_triangle(row, row)] * want->gram[pd_triangle(column, column)]);
}

static double normal_error(const struct pd_normal *got, const struct pd_normal *want, int slots)
{
    double error = array_error(got->sharpness, want->sharpness, PD_CHANNELS);
    for (int row = 0; row < slots; row++)
        for (int column = 0; column <= row; column++)
            error = worse(error, entry_error(want, row, column, got->gram[pd_triangle(row, column)]));
    return error;
}

static double slope_error(const struct pd_slope *got, const struct pd_normal *want, int slots)
{
    double error = array_error(got->sharpness, want->sharpness, PD_CHANNELS);
    for (int slot = 0; slot < slots; slot++)
        error = worse(error, entry_error(want, slot, 0, got->slots[slot]));
    return error;
}

static double tally_error(const struct pd_tally *got, const struct pd_tally *want)
{
    double error = 0;
    for (int i = 0; i < PD_CHANNELS; i++) {
        const bool same = got[i].peak_counts == want[i].peak_counts && got[i].at_peak_px == want[i].at_peak_px &&
                          got[i].saturated_px == want[i].saturated_px && got[i].bad_px == want[i].bad_px;
        error = worse(error, same ? array_error(&got[i].sum_counts, &want[i].sum_counts, 1) : 1);
    }
    return error;
}

/* Prints every comparison that fails, since which ones do tells the stage at fault. */
static int count_failures(const char *backend, const struct pd_shape *shape, const struct answers *got,
                          const struct answers *want)
{
    const struct {
        const char *name;
        double error;
    } checks[] = {
        { "tallies", tally_error(got->tallies, want->tallies) },
        { "spectra", array_error(got->spectra, want->spectra, 4 * (size_t)pd_band_size(shape)) },
        { "noise", array_error(got->noise_power, want->noise_power, PD_CHANNELS) },
        { "normal matrix", normal_error(&got->normal, &want->normal, shape->slots) },
        { "informed cost", array_error(&got->normal.informed_cost, &want->normal.informed_cost, 1) },
        { "informed weight", array_error(&got->normal.informed_weight, &want->normal.informed_weight, 1) },
        { "first rows", normal_error(&got->first_rows, &want->normal, first_slots(shape)) },
        { "gradient", slope_error(&got->slope, &want->normal, shape->slots) },
        { "repeat to the bit", array_error(got->slope_again.slots, got->slope.slots, PD_MAX_SLOTS) != 0 },
        { "gradient with load", slope_error(&got->slope_with_load, &want->normal, shape->slots) },
        { "tallies with gradient", tally_error(got->loaded_with_gradient, want->tallies) },
        { "image", array_error(got->image, want->image, (size_t)pd_frame_pixels(shape)) },
    };
    int failures = 0;
    for (int i = 0; i < COUNT(checks); i++) {
        if (checks[i].error <= TOLERANCE)
            continue;
        printf("%s, %d px, grid %d: %s is off by %.2g\n", backend, shape->width_px, shape->grid_px, checks[i].name,
               checks[i].error);
        failures++;
    }
    return failures;
}

static void forget(struct answers *answers)
{
    free(answers->spectra);
    free(answers->image);
}

START_TEST(agrees_with_cpu)
{
    static struct setup setup;
    static struct answers want, got;
    memset(&setup, 0, sizeof setup);
    set_up(&setup, &problems[_i]);
    answer(&setup.cpu, &setup, &want);

    int failures = 0;
    for (int i = 0; i < COUNT(backends); i++) {
        struct pd_rig rig;
        ck_assert_ok(pd_rig_init(&rig, &setup.settings, &setup.shape, backends[i], PD_PURPOSE_SENSING, &err));
        answer(&rig, &setup, &got);
        failures += count_failures(backends[i], &setup.shape, &got, &want);
        forget(&got);
        pd_rig_free(&rig);
    }
    forget(&want);
    pd_rig_free(&setup.cpu);
    pd_simulator_destroy(&setup.simulator);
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
    struct pd_rig rig;
    ck_assert_ok(pd_rig_init(&rig, &settings, &shape, backends[_i], PD_PURPOSE_SENSING, &err));
    ck_assert_ok(rig.backend->share_memory(rig.state, pixels, bytes, &err));

    for (int round = 1; round <= 3; round++) {
        for (size_t i = 0; i < bytes / sizeof *pixels; i++)
            pixels[i] = (float)(i % width * (size_t)round);
        pixels[5 * width + 20] = NAN;
        const struct pd_cut cuts[PD_CHANNELS] = {
            { (unsigned char *)(pixels + 16), width * sizeof *pixels, PD_PIXEL_F32, INFINITY, false },
            { (unsigned char *)(pixels + 3), width * sizeof *pixels, PD_PIXEL_F32, INFINITY, false }
        };
        ck_assert_ok(rig.backend->load(rig.state, cuts, rig.tallies, &err));
        for (int channel = 0; channel < PD_CHANNELS; channel++) {
            const int first = channel ? 3 : 16, last = first + 127;
            ck_assert_float_eq(rig.tallies[channel].sum_counts, (float)(round * (128 * 64 * (first + last) - 20)));
            ck_assert_float_eq(rig.tallies[channel].peak_counts, (float)(round * last));
            ck_assert_int_eq(rig.tallies[channel].at_peak_px, 128);
            ck_assert_int_eq(rig.tallies[channel].bad_px, 1);
        }
    }
    pd_rig_free(&rig);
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
    tcase_add_loop_test(quick, agrees_with_cpu, 0, QUICK_PROBLEMS);
    tcase_add_loop_test(quick, reads_shared_memory, 0, COUNT(backends));
    tcase_add_loop_test(lengths, agrees_with_cpu, QUICK_PROBLEMS, COUNT(problems));
    suite_add_tcase(suite, quick);
    suite_add_tcase(suite, lengths);
    return suite;
}
