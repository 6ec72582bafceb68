/* The simulator against closed forms. */
#include <complex.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "phasediv/simulate.h"
#include "tests/support/suite.h"

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))
#define WAVELENGTH_NM 600.0
#define STAR_ELECTRONS 1e6

static const float one_pixel = 1;

static struct pd_settings settings;
static struct pd_simulation simulation;
static struct pd_simulated_exposure exposure;
static struct pd_simulator *simulator;
static struct pd_pair pair;

/* A noiseless star on the axis of a perfect telescope. */
static void set_up(void)
{
    settings = (struct pd_settings){
        .wavelength_nm = WAVELENGTH_NM, .sampling = 3, .refractive_index = 1, .frame_px = 128, .channel_count = 2
    };
    simulation = pd_simulation_default();
    simulation.scene = (struct pd_scene){ .kind = PD_SCENE_IMAGE,
                                          .image = &one_pixel,
                                          .image_width_px = 1,
                                          .image_height_px = 1,
                                          .on_dark_sky = true,
                                          .peak_electrons = STAR_ELECTRONS };
    simulation.noisy = false;
    exposure = (struct pd_simulated_exposure){ 0 };
}

static void tear_down(void)
{
    pd_simulator_destroy(&simulator);
}

static void render(void)
{
    pd_simulator_destroy(&simulator);
    ck_assert_ok(pd_simulator_create(&simulator, &settings, &simulation, &err));
    ck_assert_ok(pd_simulator_render(simulator, &exposure, &pair, &err));
}

/* Two channels share each transform, and the last of an odd number has one to itself. */
START_TEST(each_channel_of_a_stack_is_what_it_would_be_alone)
{
    enum { SIDE_PX = 32, CHANNELS = 5 };
    static float stack[CHANNELS][SIDE_PX * SIDE_PX];
    settings.frame_px = SIDE_PX;
    settings.channel_count = CHANNELS;
    for (int c = 0; c < CHANNELS; c++)
        settings.channels[c].zernike_nm[4] = 60 * c;
    simulation.scene = (struct pd_scene){ .kind = PD_SCENE_STAR, .total_electrons = STAR_ELECTRONS };
    simulation.shift_x_px = 0.7;
    simulation.gain = 0.9;
    exposure.coefficients_nm[7] = 40;
    render();
    for (int c = 0; c < CHANNELS; c++)
        memcpy(stack[c], pair.frames[c].pixels, sizeof stack[c]);
    settings.channel_count = 1;
    for (int c = 0; c < CHANNELS; c++) {
        settings.channels[0].zernike_nm[4] = 60 * c;
        exposure.scene_x_px = 0.7 * c;
        render();
        double worst = 0;
        for (int i = 0; i < SIDE_PX * SIDE_PX; i++)
            worst += fabs(stack[c][i] - pow(0.9, c) * ((const float *)pair.frames[0].pixels)[i]);
        ck_assert_double_lt(worst, 1e-4 * STAR_ELECTRONS);
    }
}

static void render_flat_field(double electrons)
{
    simulation.scene.on_dark_sky = false;
    simulation.scene.mean_electrons = electrons;
    render();
}

static const float *pixels(int channel)
{
    return pair.frames[channel].pixels;
}

static int pixel_count(void)
{
    return settings.frame_px * settings.frame_px;
}

static double from_axis(const float *image, int x_px, int y_px)
{
    return image[(y_px + settings.frame_px / 2) * settings.frame_px + x_px + settings.frame_px / 2];
}

static double mean_of(const float *image)
{
    double sum = 0;
    for (int i = 0; i < pixel_count(); i++)
        sum += image[i];
    return sum / pixel_count();
}

static double moment(const float *image, int power)
{
    const double mean = mean_of(image);
    double sum = 0;
    for (int i = 0; i < pixel_count(); i++)
        sum += pow(image[i] - mean, power);
    return sum / pixel_count();
}

/* The image's Fourier transform at a frequency along x, in cycles a pixel. */
static double complex transform_at(const float *image, double frequency)
{
    const int axis_px = settings.frame_px / 2;
    double complex sum = 0;
    for (int i = 0; i < pixel_count(); i++)
        sum += image[i] * cexp(-2 * I * M_PI * frequency * (i % settings.frame_px - axis_px));
    return sum;
}

static double airy_peak(void)
{
    return STAR_ELECTRONS * M_PI / (4 * settings.sampling * settings.sampling);
}

/* The pupil's soft rim, a sample wide, costs up to this share of the peak. */
#define AIRY_TOLERANCE 0.01

static void assert_airy_at(const float *image, double x_px, double y_px, double gain)
{
    for (int y = -12; y <= 12; y++) {
        for (int x = -12; x <= 12; x++) {
            const double v = M_PI * hypot(x - x_px, y - y_px) / settings.sampling + 1e-9;
            ck_assert_double_eq_tol(from_axis(image, x, y) / (gain * airy_peak()), pow(2 * j1(v) / v, 2),
                                    AIRY_TOLERANCE);
        }
    }
}

static double airy_mtf(double of_cutoff)
{
    return of_cutoff >= 1 ? 0 : 2 / M_PI * (acos(of_cutoff) - of_cutoff * sqrt(1 - of_cutoff * of_cutoff));
}

static double distance_nm(const double *a, const double *b)
{
    double distance = 0;
    for (int noll = 0; noll <= PD_MAX_MODE; noll++)
        distance = hypot(distance, a[noll] - b[noll]);
    return distance;
}

static const struct {
    int frame_px;
    double sampling;
} shapes[] = { { 64, 1.9 }, { 64, 3 }, { 77, 2 }, { 200, 2.3 }, { 256, 1.9 }, { 1024, 4 } };

START_TEST(a_star_is_an_airy_pattern_on_the_axis)
{
    settings.frame_px = shapes[_i].frame_px;
    settings.sampling = shapes[_i].sampling;
    render();
    assert_airy_at(pixels(0), 0, 0, 1);
    /* Rings beyond a radius of r lambda/D hold 2 / (pi^2 r) of the light, and the frame holds that circle. */
    const double lost = 1 - mean_of(pixels(0)) * pixel_count() / STAR_ELECTRONS;
    ck_assert_double_gt(lost, 0);
    ck_assert_double_lt(lost, 2 / (M_PI * M_PI * settings.frame_px / 2 / settings.sampling));
}
END_TEST

START_TEST(the_transfer_function_is_airy_and_folds_at_nyquist)
{
    static const double samplings[] = { 3, 1.9, 1.5 };
    settings.sampling = samplings[_i];
    render();
    for (int step = 1; step <= 10; step++) {
        const double frequency = step * 0.05;
        const double expected = airy_mtf(frequency * settings.sampling) + airy_mtf((1 - frequency) * settings.sampling);
        ck_assert_double_lt(cabs(transform_at(pixels(0), frequency) / STAR_ELECTRONS - expected), AIRY_TOLERANCE);
    }
}
END_TEST

START_TEST(tilts_shift_and_offset_move_the_image_as_stated)
{
    settings.sampling = _i ? 1.9 : 3;
    const double nm_per_px = WAVELENGTH_NM / (4 * settings.sampling);
    exposure.coefficients_nm[2] = 2.5 * nm_per_px;
    exposure.coefficients_nm[3] = -1.25 * nm_per_px;
    exposure.scene_x_px = 1.5;
    exposure.scene_y_px = -0.75;
    simulation.shift_x_px = -0.3;
    simulation.shift_y_px = 5.6;
    simulation.gain = 0.7;
    render();
    assert_airy_at(pixels(0), 4, -2, 1);
    assert_airy_at(pixels(1), 3.7, 3.6, 0.7);

    static float object[128 * 128];
    pd_simulator_object(simulator, &exposure, object);
    /* A flat spectrum out to the cutoff, or to Nyquist: the peak is its area. */
    const double area = _i ? 0.847 : M_PI / 9;
    ck_assert_double_eq_tol(from_axis(object, 4, -2) / STAR_ELECTRONS, area, 0.02 * area);
}
END_TEST

START_TEST(defocus_dims_the_axis_by_a_squared_sinc)
{
    const double wave_pv_nm = WAVELENGTH_NM / (2 * sqrt(3));
    settings.channels[1].zernike_nm[4] = wave_pv_nm;
    exposure.coefficients_nm[4] = -0.25 * wave_pv_nm;
    render();
    for (int channel = 0; channel < PD_CHANNELS; channel++) {
        const double half_rad = M_PI * (channel - 0.25);
        ck_assert_double_eq_tol(from_axis(pixels(channel), 0, 0) / airy_peak(), pow(sin(half_rad) / half_rad, 2),
                                AIRY_TOLERANCE);
    }
}
END_TEST

START_TEST(a_weak_mode_dims_the_axis_by_its_variance)
{
    static const int modes[] = { 5, 8, 11, 37, 120 };
    render();
    const double perfect = from_axis(pixels(0), 0, 0), phase_rad = 0.15;
    exposure.coefficients_nm[modes[_i]] = phase_rad * WAVELENGTH_NM / (2 * M_PI);
    render();
    ck_assert_double_eq_tol(sqrt(-log(from_axis(pixels(0), 0, 0) / perfect)), phase_rad, 0.03 * phase_rad);
}
END_TEST

START_TEST(an_obscuration_dims_the_axis_by_its_area)
{
    settings.obscuration = 0.4;
    render();
    ck_assert_double_eq_tol(from_axis(pixels(0), 0, 0) / airy_peak(), 1 - 0.4 * 0.4, 2 * AIRY_TOLERANCE);
}
END_TEST

START_TEST(light_enters_from_outside_the_frame_and_does_not_wrap)
{
    static float strip[131];
    strip[65] = 1e-6F; /* on the axis, and sets the scale */
    strip[130] = 1;    /* two pixels past the last column */
    simulation.scene.image = strip;
    simulation.scene.image_width_px = COUNT(strip);
    simulation.scene.peak_electrons = STAR_ELECTRONS * 1e-6;
    render();
    const double v = M_PI * 2 / settings.sampling;
    ck_assert_double_eq_tol(from_axis(pixels(0), 63, 0) / airy_peak(), pow(2 * j1(v) / v, 2), AIRY_TOLERANCE);
    ck_assert_double_lt(from_axis(pixels(0), -63, 0) / airy_peak(), 1e-4);
}
END_TEST

START_TEST(a_flat_field_stays_flat_through_any_aberration)
{
    settings.sampling = _i ? 1.9 : 3;
    settings.bias_counts = 100;
    simulation.electrons_per_count = 4;
    simulation.gain = 0.5;
    pd_add_random_aberration(exposure.coefficients_nm, 36, 200, 1);
    render_flat_field(1000);
    ck_assert_double_eq_tol(mean_of(pixels(0)), 350, 0.01);
    ck_assert_double_eq_tol(mean_of(pixels(1)), 225, 0.01);
    ck_assert_double_lt(sqrt(moment(pixels(0), 2)), 0.01);
}
END_TEST

START_TEST(photon_noise_is_poisson)
{
    static const double means[] = { 0.3, 4, 29, 31, 500, 40000 };
    const double mean = means[_i];
    settings.frame_px = 340;
    simulation.noisy = true;
    simulation.read_noise_electrons = 0;
    render_flat_field(mean);

    /* Every cumulant is the mean. The limits are four standard errors. */
    const double limit = 4 / sqrt(pixel_count());
    ck_assert_double_eq_tol(mean_of(pixels(0)), mean, limit * sqrt(mean));
    ck_assert_double_eq_tol(moment(pixels(0), 2), mean, limit * sqrt(mean + 2 * mean * mean));
    ck_assert_double_eq_tol(moment(pixels(0), 3), mean, limit * sqrt(mean + 18 * mean * mean + 6 * pow(mean, 3)));
    double covariance = 0;
    int fractional = 0;
    for (int i = 0; i < pixel_count(); i++) {
        covariance += (pixels(0)[i] - mean) * (pixels(1)[i] - mean) / pixel_count();
        fractional += pixels(0)[i] != rintf(pixels(0)[i]);
    }
    ck_assert_double_eq_tol(covariance, 0, limit * mean);
    ck_assert_int_eq(fractional, 0);
}
END_TEST

START_TEST(read_noise_adds_in_electrons)
{
    simulation.noisy = true;
    simulation.read_noise_electrons = 10;
    simulation.electrons_per_count = 2;
    render_flat_field(44);
    ck_assert_double_eq_tol(moment(pixels(0), 2), (44 + 100) / 4.0, 1.6);
}
END_TEST

START_TEST(pixels_round_and_clip)
{
    simulation.gain = 1000;
    simulation.pixel_type = PD_PIXEL_U8;
    render_flat_field(99.7);
    ck_assert_int_eq(((const uint8_t *)pair.frames[0].pixels)[77], 100);
    ck_assert_int_eq(((const uint8_t *)pair.frames[1].pixels)[77], UINT8_MAX);

    simulation.pixel_type = PD_PIXEL_U16;
    settings.bias_counts = -200;
    render();
    ck_assert_int_eq(((const uint16_t *)pair.frames[0].pixels)[77], 0);
    ck_assert_int_eq(((const uint16_t *)pair.frames[1].pixels)[77], UINT16_MAX);

    settings.saturation_counts = 4095;
    render();
    ck_assert_int_eq(((const uint16_t *)pair.frames[1].pixels)[77], 4095);
}
END_TEST

START_TEST(generated_scenes_follow_their_seeds)
{
    static float first[128 * 128];
    simulation = pd_simulation_default();
    simulation.scene.kind = (enum pd_scene_kind)_i;
    render();
    memcpy(first, pixels(0), sizeof first);
    render();
    ck_assert_mem_eq(first, pixels(0), sizeof first);

    /* A new noise seed moves each pixel by its noise; a new scene moves it by far more. */
    const double noise_variance = 2 * (mean_of(first) + 9);
    static float change[128 * 128];
    for (int new_scene = 0; new_scene < 2; new_scene++) {
        exposure.noise_seed = 1;
        simulation.scene.seed += new_scene;
        render();
        for (int i = 0; i < pixel_count(); i++)
            change[i] = pixels(0)[i] - first[i];
        if (new_scene)
            ck_assert_double_gt(moment(change, 2), 20 * noise_variance);
        else
            ck_assert_double_eq_tol(moment(change, 2) / noise_variance, 1, 0.15);
    }
}
END_TEST

START_TEST(generated_scenes_have_detail_above_the_noise_at_high_frequency)
{
    simulation = pd_simulation_default();
    simulation.scene.kind = (enum pd_scene_kind)_i;
    simulation.noisy = false;
    render();

    /* Power under a Hann window, round a ring at 60% of the cutoff, against that of photon noise. */
    const int directions = 24, side = settings.frame_px;
    const double mean = mean_of(pixels(0)), rad_per_px = 2 * M_PI * 0.6 / settings.sampling;
    double power = 0, noise_power = 0;
    for (int direction = 0; direction < directions; direction++) {
        const double complex wave = rad_per_px * cexp(I * M_PI * direction / directions);
        double complex sum = 0;
        for (int y = 0; y < side; y++) {
            for (int x = 0; x < side; x++) {
                const double window = pow(sin(M_PI * x / side) * sin(M_PI * y / side), 2);
                sum += (pixels(0)[y * side + x] - mean) * window * cexp(I * (creal(wave) * x + cimag(wave) * y));
                noise_power += pixels(0)[y * side + x] * window * window;
            }
        }
        power += pow(cabs(sum), 2);
    }
    ck_assert_double_gt(power, noise_power);
}
END_TEST

START_TEST(a_random_aberration_has_its_rms_and_a_falling_spectrum)
{
    const double zero[PD_MAX_MODE + 1] = { 0 };
    double low = 0, high = 0;
    for (uint64_t seed = 0; seed < 200; seed++) {
        double nm[PD_MAX_MODE + 1] = { 0 };
        pd_add_random_aberration(nm, 36, 70, seed);
        ck_assert_double_eq_tol(distance_nm(nm, zero), 70, 1e-9);
        ck_assert(nm[2] == 0 && nm[3] == 0 && nm[4] != 0 && nm[36] != 0 && nm[37] == 0);
        low += nm[5] * nm[5];
        high += nm[35] * nm[35];
    }
    ck_assert_double_gt(low, 5 * high);
}
END_TEST

START_TEST(a_drift_closes_with_steps_of_its_size)
{
    static const int pair_counts[] = { 2, 3, 4, 12, 25, 1000 };
    const int last_mode = _i < 7 ? 4 + _i : PD_MAX_MODE;
    const double zero[PD_MAX_MODE + 1] = { 0 }, step_nm = 10;
    for (int i = 0; i < COUNT(pair_counts); i++) {
        double before[PD_MAX_MODE + 1] = { 0 }, mean_square = 0;
        for (int at = 1; at <= pair_counts[i]; at++) {
            double now[PD_MAX_MODE + 1] = { 0 };
            pd_add_drift(now, last_mode, step_nm, at, pair_counts[i], 5);
            if (last_mode > 4)
                ck_assert_double_eq_tol(distance_nm(now, before), step_nm, 1e-9);
            ck_assert_double_lt(distance_nm(now, zero), 6 * step_nm);
            mean_square += pow(distance_nm(now, before), 2) / pair_counts[i];
            memcpy(before, now, sizeof before);
        }
        ck_assert_double_eq_tol(sqrt(mean_square), step_nm, 1e-9);
        ck_assert_double_lt(distance_nm(before, zero), 1e-9);
    }
}
END_TEST

static void assert_refused(enum pd_status status, const char *cause)
{
    struct pd_error err = { 0 };
    ck_assert_int_eq(pd_simulator_create(&simulator, &settings, &simulation, &err), status);
    ck_assert_ptr_null(simulator);
    ck_assert_msg(strstr(err.message, cause), "%s", err.message);
    set_up();
}

START_TEST(what_cannot_be_simulated_is_refused_by_name)
{
    static const float dark = -1, undefined = NAN;
    settings.frame_px = PD_MAX_FRAME_PX + 1;
    assert_refused(PD_ERR_CONFIG, "frame size is 1025");
    settings.sampling = NAN;
    assert_refused(PD_ERR_CONFIG, "sampling");
    simulation.electrons_per_count = 0;
    assert_refused(PD_ERR_CONFIG, "electrons per count");
    simulation.scene.image = NULL;
    assert_refused(PD_ERR_INPUT, "no pixels");
    simulation.scene.image = &dark;
    assert_refused(PD_ERR_INPUT, "no light");
    simulation.scene.image = &undefined;
    assert_refused(PD_ERR_INPUT, "column 0, row 0");

    render();
    exposure.coefficients_nm[9] = INFINITY;
    ck_assert_int_eq(pd_simulator_render(simulator, &exposure, &pair, NULL), PD_ERR_CONFIG);
}
END_TEST

Suite *test_suite(void)
{
    TCase *tests = tcase_create("simulate");
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_set_timeout(tests, 120);
    tcase_add_loop_test(tests, a_star_is_an_airy_pattern_on_the_axis, 0, COUNT(shapes));
    tcase_add_loop_test(tests, the_transfer_function_is_airy_and_folds_at_nyquist, 0, 3);
    tcase_add_loop_test(tests, tilts_shift_and_offset_move_the_image_as_stated, 0, 2);
    tcase_add_test(tests, each_channel_of_a_stack_is_what_it_would_be_alone);
    tcase_add_test(tests, defocus_dims_the_axis_by_a_squared_sinc);
    tcase_add_loop_test(tests, a_weak_mode_dims_the_axis_by_its_variance, 0, 5);
    tcase_add_test(tests, an_obscuration_dims_the_axis_by_its_area);
    tcase_add_test(tests, light_enters_from_outside_the_frame_and_does_not_wrap);
    tcase_add_loop_test(tests, a_flat_field_stays_flat_through_any_aberration, 0, 2);
    tcase_add_loop_test(tests, photon_noise_is_poisson, 0, 6);
    tcase_add_test(tests, read_noise_adds_in_electrons);
    tcase_add_test(tests, pixels_round_and_clip);
    tcase_add_loop_test(tests, generated_scenes_follow_their_seeds, 0, PD_SCENE_IMAGE);
    tcase_add_loop_test(tests, generated_scenes_have_detail_above_the_noise_at_high_frequency, 0, PD_SCENE_IMAGE);
    tcase_add_test(tests, a_random_aberration_has_its_rms_and_a_falling_spectrum);
    tcase_add_loop_test(tests, a_drift_closes_with_steps_of_its_size, 0, 8);
    tcase_add_test(tests, what_cannot_be_simulated_is_refused_by_name);

    Suite *suite = suite_create("simulate");
    suite_add_tcase(suite, tests);
    return suite;
}
