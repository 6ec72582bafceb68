/* Every operation of each GPU backend against the cpu backend, at every transform length. */
#include <stdlib.h>
#include <string.h>

#include "lib/estimator/calibration.h"
#include "lib/estimator/object.h"
#include "lib/estimator/setup.h"
#include "phasediv/simulate.h"
#include "tests/support/suite.h"

static const char *const backends[] = { "fused", "cufft" };

enum feature {
    FOURIER = 1 << 0, /* the published metric */
    POINT = 1 << 1,
    NO_HALO = 1 << 2,
    PASSBAND = 1 << 3,
    FLAWS = 1 << 4,      /* unannounced, and a dark, a flat and a map */
    REORIENTED = 1 << 5, /* both channels need orienting */
    WARPED = 1 << 6,     /* channel 1 needs resampling */
    OBLONG = 1 << 7,     /* a fifth less high than wide */
};

static const struct test_case {
    int frame_px;
    double sampling;
    int last_mode;
    enum pd_pixel_type type;
    int psf_window_px; /* 0: whole */
    int features;
} test_cases[] = {
    /* The first QUICK_CASES reach every branch. With the rest, grids and frames take every length. */
    { 256, 3, 36, PD_PIXEL_U16, 0, 0 },
    { 75, 1.9, 4, PD_PIXEL_U8, 0, REORIENTED | OBLONG },
    { 128, 2.9, 120, PD_PIXEL_F32, 0, FLAWS },
    { 128, 3, 15, PD_PIXEL_U16, 50, FOURIER | PASSBAND },
    { 450, 2, 6, PD_PIXEL_U16, 0, 0 },
    { 101, 2.4, 11, PD_PIXEL_U16, 0, PASSBAND | FLAWS | REORIENTED | WARPED | OBLONG },
    { 128, 3, 36, PD_PIXEL_U16, 0, POINT },
    { 45, 2.1, 10, PD_PIXEL_F32, 0, POINT | PASSBAND | FLAWS | REORIENTED | WARPED | OBLONG },
    { 41, 0.9, 10, PD_PIXEL_F32, 0, POINT | FLAWS | REORIENTED | OBLONG }, /* three points of the grid to a pixel */
    { 40, 1.2, 21, PD_PIXEL_U16, 0, POINT | PASSBAND },                    /* two */
    { 160, 2, PD_MAX_ZERNIKE, PD_PIXEL_U16, 0, 0 },                        /* more parameters than a launch carries */
    { 48, 2, 10, PD_PIXEL_F32, 0, 0 },
    { 64, 2, 10, PD_PIXEL_U16, 0, 0 },
    { 128, 1.9, 21, PD_PIXEL_U16, 0, 0 },
    { 170, 4, 28, PD_PIXEL_U16, 0, 0 },
    { 191, 2, 45, PD_PIXEL_U16, 0, 0 },
    { 200, 2.3, 28, PD_PIXEL_F32, 0, WARPED },
    { 256, 3, 36, PD_PIXEL_U16, 0, FOURIER },
    { 256, 3, 36, PD_PIXEL_U16, 128, 0 },
    { 256, 3, 36, PD_PIXEL_U16, 0, PASSBAND },
    { 352, 2, 15, PD_PIXEL_U8, 0, 0 },
    { 384, 1.9, 15, PD_PIXEL_U16, 0, 0 },
    { 700, 2, 10, PD_PIXEL_U16, 0, FLAWS | REORIENTED | OBLONG },
    { 768, 2, 10, PD_PIXEL_U16, 0, 0 },
    { 1024, 3, 36, PD_PIXEL_U16, 0, 0 },
    { 1024, 1.9, 45, PD_PIXEL_F32, 0, 0 },
    { 36, 2, 6, PD_PIXEL_U16, 0, POINT },
    { 64, 1.9, 21, PD_PIXEL_F32, 0, POINT | FLAWS },
    { 96, 2.3, 120, PD_PIXEL_U16, 0, POINT },
    { 140, 3, 15, PD_PIXEL_U16, 0, POINT | NO_HALO | PASSBAND },
    { 190, 2, 11, PD_PIXEL_U16, 0, POINT },
    { 256, 4, 21, PD_PIXEL_U16, 0, POINT | OBLONG },
    { 288, 3, 6, PD_PIXEL_U16, 0, POINT },
    { 380, 2.5, 6, PD_PIXEL_U16, 0, POINT | PASSBAND },
    { 512, 3, 6, PD_PIXEL_U16, 0, POINT },
    { 570, 3, 6, PD_PIXEL_U16, 0, POINT },
    { 1024, 2, 10, PD_PIXEL_U16, 0, POINT },
    { 300, 1, 10, PD_PIXEL_U16, 0, POINT },
    { 120, 2, 231, PD_PIXEL_U16, 0, POINT },
    { 260, 2, PD_MAX_ZERNIKE, PD_PIXEL_U16, 0, POINT },
};

#define QUICK_CASES 11
#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))
#define TOLERANCE 2e-3

/* Where an evaluation ends. */
enum length { FIRST_MODES, SHORT_TAIL, LONGEST_TAIL, LENGTHS };

/* What the tables are made for. A new radius also changes the modes' planes. */
enum tables { AS_CONFIGURED, ALL_BUT_RADIUS, WITH_RADIUS, TABLES };

/* What one backend makes of a case. */
struct answers {
    struct pd_frame_stats frame_stats[PD_CHANNELS], loaded_with_gradient[PD_CHANNELS];
    float noise_power[PD_CHANNELS];
    float *spectra, *image, *frames;
    struct evaluation {
        struct pd_normal normal;
        struct pd_gradient gradient, gradient_again;
        float *residual;
    } evaluations[LENGTHS];
    struct pd_gradient gradient_with_load; /* with the shortest tail that is evaluated */
};

struct setup {
    struct pd_settings settings;
    float *calibration; /* a dark, a flat and a map */
    struct pd_shape shape;
    unsigned char *pixels[PD_CHANNELS];
    struct pd_pair pair;
    struct pd_problem cpu;
    struct pd_weighting weighting;
    float x[LENGTHS][PD_MAX_PARAMETERS];
};

static int parameters_of(const struct pd_shape *shape, enum length length)
{
    if (length == FIRST_MODES)
        return shape->tail_index < shape->mode_index + 6 ? shape->tail_index : shape->mode_index + 6;
    return length == SHORT_TAIL ? pd_parameters_with_tail(shape, 1) : shape->parameters;
}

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

static void describe_detector(struct setup *setup, int features)
{
    struct pd_settings *settings = &setup->settings;
    struct pd_channel *second = &settings->channels[1];
    if (features & REORIENTED) {
        settings->channels[0].orientation = PD_ORIENT_FLIP_Y;
        second->orientation = PD_ORIENT_TRANSPOSE | PD_ORIENT_FLIP_X;
    }
    if (features & WARPED) {
        second->scale = 1.013;
        second->rotation_deg = -1.1;
    }
    if (!(features & FLAWS))
        return;
    const int width_px = pd_cut_width_px(settings, 1), height_px = pd_cut_height_px(settings, 1);
    const size_t pixels = (size_t)width_px * (size_t)height_px;
    float *dark = setup->calibration = calloc(3 * pixels, sizeof *dark);
    ck_assert_ptr_nonnull(dark);
    float *flat = dark + pixels, *map = flat + pixels;
    for (size_t i = 0; i < pixels; i++) {
        dark[i] = 10 + 3 * sinf((float)i);
        flat[i] = 1 + 0.1f * cosf(2.3f * (float)i);
        map[i] = i % 211 < 2 ? 1.0f : 0;
    }
    second->dark = (struct pd_image){ dark, width_px, height_px };
    second->flat = (struct pd_image){ flat, width_px, height_px };
    second->bad_pixels = (struct pd_image){ map, width_px, height_px };
}

/* A large pair is a small one and its mirror images, since simulating it would take far longer than the test. */
static void render(struct setup *setup, const struct pd_simulation *simulation,
                   const struct pd_simulated_exposure *exposure)
{
    struct pd_settings settings = setup->settings;
    if (settings.frame_px > 256) {
        settings.frame_px = settings.frame_height_px = 160;
        settings.channels[1].dark = settings.channels[1].flat = settings.channels[1].bad_pixels =
            (struct pd_image){ 0 };
    }
    struct pd_simulator *simulator = NULL;
    struct pd_pair pair = { 0 };
    ck_assert_ok(pd_simulator_create(&simulator, &settings, simulation, &err));
    ck_assert_ok(pd_simulator_render(simulator, exposure, &pair, &err));
    for (int channel = 0; channel < PD_CHANNELS; channel++) {
        const struct pd_frame *small = &pair.frames[channel];
        const size_t bytes = pd_pixel_bytes(small->type), across = (size_t)small->width_px,
                     down = (size_t)small->height_px;
        const size_t width_px = (size_t)pd_cut_width_px(&setup->settings, channel);
        const size_t height_px = (size_t)pd_cut_height_px(&setup->settings, channel);
        const size_t max_bytes = width_px * height_px * sizeof(float);
        unsigned char *pixels = setup->pixels[channel] = malloc(max_bytes);
        ck_assert_ptr_nonnull(pixels);
        for (size_t y = 0; y < height_px; y++) {
            for (size_t x = 0; x < width_px; x++) {
                const size_t row = y / down % 2 ? down - 1 - y % down : y % down;
                const size_t column = x / across % 2 ? across - 1 - x % across : x % across;
                memcpy(pixels + (y * width_px + x) * bytes,
                       (const unsigned char *)small->pixels + (row * across + column) * bytes, bytes);
            }
        }
        setup->pair.frames[channel] = (struct pd_frame){ pixels, small->type, (int)width_px, (int)height_px };
    }
    pd_simulator_destroy(&simulator);
}

/* Weighs the pair on the cpu, and chooses a state away from the minimum. It has values for the tabulated parameters
 * too, which a backend must ignore. */
static void choose_state(struct setup *setup)
{
    struct pd_roi rois[PD_CHANNELS];
    struct pd_initial_guess guess = { 0 };
    ck_assert_ok(pd_problem_init(&setup->cpu, &setup->settings, &setup->shape, "cpu", PD_PURPOSE_SENSING, &err));
    ck_assert_ok(pd_problem_find_rois(&setup->cpu, &setup->pair, rois, &err));
    ck_assert_ok(pd_problem_load(&setup->cpu, rois, &err));
    if (setup->shape.is_point)
        ck_assert_ok(
            pd_object_model_of(&setup->cpu)->initial_guess(&setup->cpu, false, NULL, &setup->weighting, &guess, &err));
    else
        ck_assert_ok(pd_weigh(&setup->cpu, &(struct pd_shift){ 2, -3 }, &setup->weighting, &err));
    ck_assert_uint_eq(guess.failed, 0);
    for (int parameter = 1; parameter < setup->shape.parameters; parameter++) {
        const float amount = 0.3f * sinf(2.0f * (float)parameter) / sqrtf((float)parameter);
        const float value = guess.start[parameter] + (parameter < setup->shape.tilt_index ? fabsf(amount) : amount);
        for (enum length length = 0; length < LENGTHS; length++)
            setup->x[length][parameter] = parameter < parameters_of(&setup->shape, length) ? value : 0;
    }
}

static void set_up(struct setup *setup, const struct test_case *test_case)
{
    struct pd_settings *settings = &setup->settings;
    *settings = pd_settings_default();
    settings->wavelength_nm = 630;
    settings->sampling = test_case->sampling;
    settings->obscuration = test_case->last_mode % 2 ? 0.3 : 0;
    settings->frame_px = test_case->frame_px;
    settings->last_mode = test_case->last_mode;
    settings->channels[0].zernike_nm[5] = -20;
    settings->channels[1].zernike_nm[4] = 180;
    settings->bias_counts = 10;
    settings->saturation_counts = 200;
    settings->metric = test_case->features & FOURIER ? PD_METRIC_FOURIER : PD_METRIC_MASKED;
    settings->psf_window_px = test_case->psf_window_px;
    settings->frame_height_px = test_case->features & OBLONG ? test_case->frame_px * 4 / 5 : 0;
    settings->bandwidth_nm = test_case->features & PASSBAND ? 60 : 0;
    settings->object = test_case->features & POINT ? PD_OBJECT_POINT : PD_OBJECT_EXTENDED;
    settings->omits_halo = test_case->features & NO_HALO;
    settings->electrons_per_count = 140;
    settings->read_noise_electrons = 100;
    describe_detector(setup, test_case->features);
    setup->shape = pd_shape_of(settings);

    struct pd_simulation simulation = pd_simulation_default();
    simulation.pixel_type = test_case->type;
    simulation.electrons_per_count = settings->electrons_per_count;
    simulation.read_noise_electrons = settings->read_noise_electrons;
    simulation.scene.kind = test_case->features & POINT ? PD_SCENE_STAR : PD_SCENE_SUNSPOT;
    if (test_case->features & FLAWS)
        simulation.flaws = (struct pd_flaws){ .nan_px = test_case->type == PD_PIXEL_F32 ? 9 : 0,
                                              .cosmic_rays = 9,
                                              .electrons = 15000 };
    simulation.gain = 0.8;
    struct pd_simulated_exposure exposure = { .noise_seed = 1 };
    pd_add_random_aberration(exposure.coefficients_nm, test_case->last_mode, 40, 2);
    render(setup, &simulation, &exposure);
    choose_state(setup);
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
    ck_assert_ok(backend->gradient(problem->legs[0].state, NULL, NULL, x, parameters, &evaluation->gradient, &err));
    ck_assert_ok(
        backend->gradient(problem->legs[0].state, NULL, NULL, x, parameters, &evaluation->gradient_again, &err));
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
    /* A pair that can do without repair is loaded inside the gradient's own launch. */
    rois[0].needs_repair |= setup->calibration != NULL;
    for (int channel = 0; channel < PD_CHANNELS && !shape->is_point && !rois[0].needs_repair; channel++)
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

    /* Another pair first, so that a load that is left out shows. */
    struct pd_roi swapped[PD_CHANNELS] = { rois[0], rois[1] };
    swapped[0].first_pixel = rois[1].first_pixel;
    swapped[1].first_pixel = rois[0].first_pixel;
    struct pd_frame_stats *frame_stats = answers->loaded_with_gradient;
    struct pd_gradient *gradient = &answers->gradient_with_load;
    const int parameters = parameters_of(shape, shortest_tail(shape));
    const float *x = setup->x[shortest_tail(shape)];
    ck_assert_ok(backend->gradient(problem->legs[0].state, swapped, frame_stats, x, parameters, gradient, &err));
    ck_assert_ok(backend->gradient(problem->legs[0].state, rois, frame_stats, x, parameters, gradient, &err));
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
        error = worse(error,
                      got[i] == want[i] ? 0 : fabsf(got[i] - want[i]) / sqrt(fmax(power, (double)want[i] * want[i])));
    return error;
}

/* An entry is measured against the largest that it could be: the root of its two diagonal entries' product. */
static double entry_error(const struct pd_normal *scale, int row, int column, float got, float want)
{
    const double product = (double)scale->gram[pd_triangle(row, row)] * scale->gram[pd_triangle(column, column)];
    return got == want ? 0 : fabsf(got - want) / sqrt(product);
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

static double stats_error(const struct pd_frame_stats *got, const struct pd_frame_stats *want)
{
    double error = 0;
    for (int i = 0; i < PD_CHANNELS; i++) {
        const bool same = got[i].peak_counts == want[i].peak_counts && got[i].at_peak_px == want[i].at_peak_px &&
                          got[i].saturated_px == want[i].saturated_px && got[i].bad_px == want[i].bad_px &&
                          got[i].spike_px == want[i].spike_px && got[i].unfilled_px == want[i].unfilled_px;
        error = worse(error, same ? array_error(&got[i].sum_counts, &want[i].sum_counts, 1) : 1);
    }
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
        { "gradient with load", gradient_error(&got->gradient_with_load, &want->evaluations[tail], with_tail) },
        { "frame statistics with gradient", stats_error(got->loaded_with_gradient, want->frame_stats) },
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
    const enum tables end = test_cases[_i].frame_px <= 256 ? TABLES : AS_CONFIGURED + 1;
    memset(&setup, 0, sizeof setup);
    set_up(&setup, &test_cases[_i]);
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
    pd_problem_free(&setup.cpu);
    free(setup.pixels[0]);
    free(setup.pixels[1]);
    free(setup.calibration);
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
            { (unsigned char *)(pixels + 16), width * sizeof *pixels, PD_PIXEL_F32, INFINITY, false },
            { (unsigned char *)(pixels + 3), width * sizeof *pixels, PD_PIXEL_F32, INFINITY, false }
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
    tcase_add_loop_test(quick, agrees_with_cpu, 0, QUICK_CASES);
    tcase_add_loop_test(quick, reads_shared_memory, 0, COUNT(backends));
    tcase_add_loop_test(lengths, agrees_with_cpu, QUICK_CASES, COUNT(test_cases));
    tcase_set_timeout(quick, 600);
    tcase_set_timeout(lengths, 600);
    suite_add_tcase(suite, quick);
    suite_add_tcase(suite, lengths);
    return suite;
}
