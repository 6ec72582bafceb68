/* The tail's modes as the backends get them: what they are orthogonal to, their size, and what they hold of turbulence.
 */
#include <stdlib.h>
#include <string.h>

#include "kernels/math/numerics.h"
#include "lib/optics/optics.h"
#include "lib/optics/sampler.h"
#include "tests/support/oracle.h"
#include "tests/support/suite.h"

#define IMAGE_PX 64
#define CUBE_PLANES 9

enum layout { DISC, OBSCURED, PUPIL_IMAGE, BASIS_CUBE, PASSBAND, NEW_RADIUS, LAYOUTS };

static struct pd_sampler sampler;
static struct pd_optics optics;
static const struct pd_shape *const shape = &optics.shape;
static int plane_size;

static void tear_down(void)
{
    pd_sampler_free(&sampler, &optics);
}

/* The pupil's image is a fading beam with a stop off its centre and a vane. The cube holds a mirror's pokes. */
static void sample(enum layout layout, int last_mode)
{
    static float image[IMAGE_PX * IMAGE_PX], cube[CUBE_PLANES][IMAGE_PX * IMAGE_PX];
    for (int i = 0; i < IMAGE_PX * IMAGE_PX; i++) {
        const int row = i / IMAGE_PX;
        const double x = (2 * (i % IMAGE_PX) + 1.0) / IMAGE_PX - 1, y = (2 * row + 1.0) / IMAGE_PX - 1;
        const bool is_open = hypot(x, y) < 1 && hypot(x - 0.1, y) > 0.25 && (x < 0 || fabs(y) > 0.04);
        image[i] = is_open ? (float)exp(-0.4 * (x * x + y * y)) : 0;
        for (int k = 0; k < CUBE_PLANES; k++)
            cube[k][i] = (float)exp(-6 * (pow(x - 0.7 * cos(0.7 * k), 2) + pow(y - 0.7 * sin(0.7 * k), 2)));
    }
    struct pd_settings settings = pd_settings_default();
    settings.wavelength_nm = 600;
    settings.sampling = 2.1;
    settings.frame_px = last_mode > 120 ? 160 : 96;
    settings.last_mode = layout == BASIS_CUBE ? 3 + CUBE_PLANES : last_mode;
    settings.channels[1].zernike_nm[4] = 170;
    settings.obscuration = layout == OBSCURED ? 0.35 : 0;
    settings.bandwidth_nm = layout == PASSBAND ? 50 : 0;
    if (layout == PUPIL_IMAGE)
        settings.pupil = (struct pd_pupil_image){ .amplitude = image, .side_px = IMAGE_PX };
    if (layout == BASIS_CUBE)
        settings.basis = (struct pd_basis_cube){ cube[0], IMAGE_PX, CUBE_PLANES };
    const struct pd_shape sizes = pd_shape_of(&settings);
    ck_assert_ok(pd_sampler_init(&sampler, &settings, &err));
    ck_assert_ok(pd_sampler_make_optics(&sampler, &sizes, &optics, &err));
    if (layout == NEW_RADIUS)
        pd_sample_optics(&sampler, (const float[PD_PUPIL_PARAMETERS]){ [PD_PUPIL_LOG_RADIUS] = 0.03f },
                         PD_CHANGE_RADIUS, &optics);
    ck_assert_int_eq(shape->parameters, (int)fmin(shape->tail_index + PD_MAX_TAIL, PD_MAX_BACKEND_PARAMETERS));
    plane_size = shape->pupil_px * shape->pupil_px;
}

static const float *plane_of(int parameter, int wavelength)
{
    return optics.modes + (ptrdiff_t)(parameter * shape->wavelengths + wavelength) * plane_size;
}

/* Over one wavelength's pupil, where each sample counts by its open share. NULL stands for piston. */
static double mean_product(const float *a, const float *b, int wavelength)
{
    double sum = 0, area = 0;
    for (int i = 0; i < plane_size; i++) {
        const double amplitude = optics.amplitude[wavelength * plane_size + i];
        sum += amplitude * a[i] * (b ? b[i] : 1);
        area += amplitude;
    }
    return sum / area;
}

START_TEST(the_tail_is_orthogonal_to_piston_tilt_and_the_reported_modes)
{
    sample(_i < LAYOUTS ? _i : DISC, _i < LAYOUTS ? 21 : PD_MAX_ZERNIKE);
    for (int wavelength = 0; wavelength < shape->wavelengths; wavelength++) {
        for (int k = shape->tail_index; k < shape->parameters; k++) {
            const float *mode = plane_of(k, wavelength);
            ck_assert_double_gt(mean_product(mode, mode, wavelength), 0.8);
            for (int other = shape->tilt_index - 1; other < shape->tail_index; other++) {
                const double overlap =
                    mean_product(mode, other < shape->tilt_index ? NULL : plane_of(other, wavelength), wavelength);
                if (!(fabs(overlap) < 2e-3))
                    ck_abort_msg("parameters %d and %d overlap by %g", k, other, overlap);
            }
        }
    }
}
END_TEST

START_TEST(each_mode_has_unit_rms_as_a_path)
{
    sample(_i, 21);
    const struct pd_passband band = pd_passband_of(&sampler.settings);
    double shares = 0;
    for (int k = 0; k < PD_MAX_TAIL; k++) {
        for (int wavelength = 0; wavelength < shape->wavelengths; wavelength++) {
            const float *mode = plane_of(shape->tail_index + k, wavelength);
            const double rms = sqrt(mean_product(mode, mode, wavelength)) / band.wavenumbers[wavelength];
            ck_assert_double_eq_tol(rms, 1, 1e-3);
        }
        ck_assert_float_gt(sampler.tail.variance_shares[k], 0);
        shares += sampler.tail.variance_shares[k];
    }
    ck_assert_double_eq_tol(shares, 1, 1e-4);
}
END_TEST

/* The overlaps that it uses are those on the coarse grid. */
START_TEST(the_rms_of_a_sum_is_that_over_the_pupil)
{
    sample(_i, 21);
    const int centre = shape->wavelengths / 2;
    float coefficients[PD_MAX_TAIL], *sum = calloc((size_t)plane_size, sizeof *sum);
    ck_assert_ptr_nonnull(sum);
    unsigned short seed[3] = { 5 };
    double worst = 0;
    for (int k = 0; k < PD_MAX_TAIL; k++) {
        coefficients[k] = (float)(erand48(seed) - 0.5) * sqrtf(sampler.tail.variance_shares[k]);
        for (int i = 0; i < plane_size; i++)
            sum[i] += coefficients[k] * plane_of(shape->tail_index + k, centre)[i];
        const double error = pd_tail_rms(&sampler.tail, coefficients, k + 1) / sqrt(mean_product(sum, sum, centre)) - 1;
        worst = fabs(error) <= worst ? worst : fabs(error);
    }
    free(sum);
    ck_assert_double_lt(worst, 0.01);
    ck_assert_float_eq(pd_tail_rms(&sampler.tail, coefficients, 0), 0);
}
END_TEST

#define NOLL 36
#define FITTED 84

/* Gram-Schmidt over the pupil: piston, the oracle's Zernike modes, and then the tail. Each is left times the root of
 * the intensity, so that plain sums are means. */
static void orthonormalise(double *basis)
{
    for (int k = 0, half = shape->pupil_px / 2; k < NOLL + FITTED; k++) {
        double *mode = basis + (ptrdiff_t)k * plane_size;
        for (int i = 0; i < plane_size; i++) {
            const int x_px = i / shape->pupil_px - half, y_px = i % shape->pupil_px - half;
            mode[i] = optics.amplitude[i] * (k < NOLL ? oracle_zernike(k + 1, x_px / (double)shape->radius_px,
                                                                       y_px / (double)shape->radius_px)
                                                      : plane_of(shape->tail_index + k - NOLL, 0)[i]);
        }
        for (const double *other = basis; other <= mode; other += plane_size) {
            double product = 0;
            for (int i = 0; i < plane_size; i++)
                product += other[i] * mode[i];
            for (int i = 0; i < plane_size; i++)
                mode[i] = other < mode ? mode[i] - product * other[i] : mode[i] / sqrt(product);
        }
    }
}

/* Screens by the FFT method (McGlamery 1976), five pupils wide: the longer waves that they lack lie in the first modes.
 * The shorter ones, past the pupil's sampling, are put back from the spectrum's integral. Karhunen-Loeve modes leave
 * 0.51 of the variance above Z36 after 30 modes, and 0.28 after 84, to two places. These may leave 7% more. */
START_TEST(the_tail_holds_nearly_as_much_turbulence_as_any_modes_can)
{
    enum { SIZE = 256, SCREENS = 8, PUPILS = 5 };
    static float re[SIZE * SIZE], im[SIZE * SIZE];
    sample(DISC, NOLL);
    double *basis = calloc((size_t)(NOLL + FITTED + 1) * (size_t)plane_size, sizeof *basis);
    ck_assert_ptr_nonnull(basis);
    double *phase = basis + (ptrdiff_t)(NOLL + FITTED) * plane_size;
    orthonormalise(basis);

    double power = 0, left[NOLL + FITTED + 1] = { 0 }; /* after that many modes */
    for (int i = 0; i < plane_size; i++)
        power += pow(optics.amplitude[i], 2);
    const double unsampled = power * 2 * M_PI * 0.6 * pow(SIZE / 2.0, -5.0 / 3);
    unsigned short seed[3] = { 11 };
    for (int screen = 0; screen < SCREENS; screen++) {
        for (int i = 0; i < SIZE * SIZE; i++) {
            const int line = i / SIZE;
            const double k = hypot(remainder(line, SIZE), remainder(i, SIZE)), angle = 2 * M_PI * erand48(seed);
            const double amplitude = k > 0 && k < SIZE / 2.0 ? M_SQRT2 * pow(k, -11.0 / 6) : 0;
            re[i] = (float)(amplitude * cos(angle));
            im[i] = (float)(amplitude * sin(angle));
        }
        pd_fft_2d(re, im, SIZE, 1);
        for (int pupil = 0, side = shape->pupil_px; pupil < PUPILS * PUPILS; pupil++) {
            const float *corner = re + (ptrdiff_t)(pupil / PUPILS * SIZE + pupil % PUPILS) * (SIZE / PUPILS);
            double variance = unsampled;
            for (int i = 0; i < plane_size; i++) {
                phase[i] = optics.amplitude[i] * corner[i / side * SIZE + i % side];
                variance += phase[i] * phase[i];
            }
            for (int k = 0; k < NOLL + FITTED; k++) {
                double coefficient = 0;
                for (int i = 0; i < plane_size; i++)
                    coefficient += basis[k * plane_size + i] * phase[i];
                variance -= coefficient * coefficient;
                left[k + 1] += variance;
            }
        }
    }
    free(basis);
    const double after_30 = left[NOLL + 30] / left[NOLL], after_84 = left[NOLL + FITTED] / left[NOLL];
    ck_assert_msg(after_30 > 0.95 * 0.51 && after_30 < 1.07 * 0.515, "30 modes leave %.3f", after_30);
    ck_assert_msg(after_84 > 0.95 * 0.28 && after_84 < 1.07 * 0.285, "84 modes leave %.3f", after_84);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("tail");
    TCase *tests = tcase_create("tail");
    suite_add_tcase(suite, tests);
    tcase_set_timeout(tests, 120);
    tcase_add_checked_fixture(tests, NULL, tear_down);
    tcase_add_loop_test(tests, the_tail_is_orthogonal_to_piston_tilt_and_the_reported_modes, 0, LAYOUTS + 1);
    tcase_add_loop_test(tests, each_mode_has_unit_rms_as_a_path, 0, LAYOUTS);
    tcase_add_loop_test(tests, the_rms_of_a_sum_is_that_over_the_pupil, 0, LAYOUTS);
    tcase_add_test(tests, the_tail_holds_nearly_as_much_turbulence_as_any_modes_can);
    return suite;
}
