/* Simulates each pair, and has the cpu backend choose its weights. */
#include "tests/support/shapes.h"

#include <stdlib.h>
#include <string.h>

#include "lib/estimator/loading.h"
#include "lib/estimator/object.h"
#include "lib/estimator/setup.h"
#include "phasediv/simulate.h"
#include "tests/support/suite.h"

enum feature {
    FOURIER = 1 << 0, /* the published metric */
    POINT = 1 << 1,
    NO_HALO = 1 << 2,
    PASSBAND = 1 << 3,
    FLAWS = 1 << 4,      /* unannounced, and a dark, a flat and a map */
    REORIENTED = 1 << 5, /* both channels need orienting */
    WARPED = 1 << 6,     /* channel 1 needs resampling */
    OBLONG = 1 << 7,     /* a fifth less high than wide */
    FLIPPED = 1 << 8,    /* channel 1, along both axes */
};

static const struct test_case {
    int frame_px;
    double sampling;
    int last_mode;
    enum pd_pixel_type type;
    int psf_window_px; /* 0: whole */
    int features;
} test_cases[] = {
    { 256, 3, 36, PD_PIXEL_U16, 0, 0 },
    { 75, 1.9, 4, PD_PIXEL_U8, 0, REORIENTED | OBLONG },
    { 128, 2.9, 120, PD_PIXEL_F32, 0, FLAWS },
    { 128, 3, 15, PD_PIXEL_U16, 50, FOURIER | PASSBAND },
    { 450, 2, 6, PD_PIXEL_U16, 0, FLIPPED },
    { 101, 2.4, 11, PD_PIXEL_U16, 0, PASSBAND | FLAWS | REORIENTED | WARPED | OBLONG },
    { 128, 3, 36, PD_PIXEL_U16, 0, POINT },
    { 45, 2.1, 10, PD_PIXEL_F32, 0, POINT | PASSBAND | FLAWS | REORIENTED | WARPED | OBLONG },
    { 41, 0.9, 10, PD_PIXEL_F32, 0, POINT | FLAWS | REORIENTED | OBLONG }, /* three points of the grid to a pixel */
    { 40, 1.2, 21, PD_PIXEL_U16, 0, POINT | PASSBAND },                    /* two */
    { 160, 2, PD_MAX_ZERNIKE, PD_PIXEL_U16, 0, 0 },                        /* more parameters than a launch carries */
    { 48, 2, 10, PD_PIXEL_F32, 0, 0 },
    { 64, 2, 10, PD_PIXEL_U16, 0, 0 },
    { 128, 1.9, 21, PD_PIXEL_U16, 0, 0 },
    { 170, 4, 28, PD_PIXEL_U16, 0, FLIPPED | FLAWS },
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
_Static_assert(sizeof test_cases / sizeof *test_cases == SHAPES, "every row is run");

int parameters_of(const struct pd_shape *shape, enum length length)
{
    if (length == FIRST_MODES)
        return shape->tail_index < shape->mode_index + 6 ? shape->tail_index : shape->mode_index + 6;
    return length == SHORT_TAIL ? pd_parameters_with_tail(shape, 1) : shape->parameters;
}

static void describe_detector(struct setup *setup, int features)
{
    struct pd_settings *settings = &setup->settings;
    struct pd_channel *second = &settings->channels[1];
    if (features & REORIENTED) {
        settings->channels[0].orientation = PD_ORIENT_FLIP_Y;
        second->orientation = PD_ORIENT_TRANSPOSE | PD_ORIENT_FLIP_X;
    }
    if (features & FLIPPED)
        second->orientation = PD_ORIENT_FLIP_X | PD_ORIENT_FLIP_Y;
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

void set_up(struct setup *setup, int shape)
{
    const struct test_case *test_case = &test_cases[shape];
    memset(setup, 0, sizeof *setup);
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

void tear_down(struct setup *setup)
{
    pd_problem_free(&setup->cpu);
    free(setup->pixels[0]);
    free(setup->pixels[1]);
    free(setup->calibration);
}

double worse(double a, double b)
{
    return a > b || isnan(a) ? a : b;
}

double array_error(const float *got, const float *want, size_t count)
{
    double power = 0, error = 0;
    for (size_t i = 0; i < count; i++)
        power += (double)want[i] * want[i] / (double)count;
    for (size_t i = 0; i < count; i++) /* a value smaller than the RMS is measured against that */
        error = worse(error,
                      got[i] == want[i] ? 0 : fabsf(got[i] - want[i]) / sqrt(fmax(power, (double)want[i] * want[i])));
    return error;
}

double entry_error(const struct pd_normal *scale, int row, int column, float got, float want)
{
    const double product = (double)scale->gram[pd_triangle(row, row)] * scale->gram[pd_triangle(column, column)];
    return got == want ? 0 : fabsf(got - want) / sqrt(product);
}

double stats_error(const struct pd_frame_stats *got, const struct pd_frame_stats *want)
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
