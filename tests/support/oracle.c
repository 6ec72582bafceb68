/* Closed-form Zernike modes and a direct DFT, and frames made from them. */
#include "tests/support/oracle.h"

#include <math.h>
#include <stdlib.h>

#define FIELD_PX 192
#define LONGEST_DFT 256

static double factorial(int n)
{
    return tgamma(n + 1);
}

/* Noll counts by radial order n, then by azimuthal order m, and gives the cosine to the even index of a pair. */
double oracle_zernike(int noll, double x, double y)
{
    int n = 0, m = 0;
    for (int last = 1; last < noll; last += m ? 2 : 1)
        m = m < n ? m + 2 : ++n % 2;

    const double rho = hypot(x, y), angle = m * atan2(y, x);
    double radial = 0;
    for (int k = 0; 2 * k <= n - m; k++)
        radial += (k % 2 ? -1 : 1) * factorial(n - k) * pow(rho, n - 2 * k) /
                  (factorial(k) * factorial((n + m) / 2 - k) * factorial((n - m) / 2 - k));
    return sqrt(n + 1) * radial * (m == 0 ? 1 : M_SQRT2 * (noll % 2 ? sin(angle) : cos(angle)));
}

static void transform_lines(double complex *values, int size, int sign, int step, int line_step)
{
    double cosines[LONGEST_DFT], sines[LONGEST_DFT];
    for (int i = 0; i < size; i++) {
        cosines[i] = cos(2 * M_PI * i / size);
        sines[i] = sign * sin(2 * M_PI * i / size);
    }
    for (int line = 0; line < size; line++) {
        double complex input[LONGEST_DFT];
        for (int i = 0; i < size; i++)
            input[i] = values[line * line_step + i * step];
        for (int k = 0; k < size; k++) {
            double re = 0, im = 0;
            for (int i = 0, twiddle = 0; i < size; i++, twiddle += twiddle + k < size ? k : k - size) {
                re += creal(input[i]) * cosines[twiddle] - cimag(input[i]) * sines[twiddle];
                im += creal(input[i]) * sines[twiddle] + cimag(input[i]) * cosines[twiddle];
            }
            values[line * line_step + k * step] = re + I * im;
        }
    }
}

void oracle_dft(double complex *values, int size, int sign)
{
    if (size > LONGEST_DFT)
        abort();
    transform_lines(values, size, sign, 1, size);
    transform_lines(values, size, sign, size, 1);
}

/* Gaussians that are wide enough to be moved by a fraction of a pixel. */
static void draw_scene(const struct oracle_channel *channel, double complex *scene)
{
    unsigned short seed[3] = { 1, 2, 3 };
    for (int i = 0; i < FIELD_PX * FIELD_PX; i++)
        scene[i] = 1000;
    for (int blob = 0; blob < 600; blob++) {
        const double centre_x = FIELD_PX * erand48(seed) + channel->shift_x_px;
        const double centre_y = FIELD_PX * erand48(seed) + channel->shift_y_px;
        const double width_px = 0.9 + 1.5 * pow(erand48(seed), 3), height = 10000 * erand48(seed);
        for (int y = (int)centre_y - 12; y <= (int)centre_y + 12; y++)
            for (int x = (int)centre_x - 12; x <= (int)centre_x + 12; x++)
                scene[(y + FIELD_PX) % FIELD_PX * FIELD_PX + (x + FIELD_PX) % FIELD_PX] +=
                    height * exp(-pow(hypot(x - centre_x, y - centre_y) / width_px, 2) / 2);
    }
}

/* PSF = |DFT(P exp(+i phase))|^2, with the axis at pixel 0. */
static void draw_psf(const struct oracle_channel *channel, double complex *psf)
{
    const double radius_px = FIELD_PX / channel->sampling / 2;
    for (int i = 0; i < FIELD_PX * FIELD_PX; i++) {
        const int x = i % FIELD_PX - FIELD_PX / 2, y = i / FIELD_PX - FIELD_PX / 2;
        const double open = fmin(fmax(radius_px + 0.5 - hypot(x, y), 0), 1);
        double phase_rad = 0;
        for (int noll = 1; open > 0 && noll <= ORACLE_LAST_MODE; noll++)
            if (channel->phase_rad[noll] != 0)
                phase_rad += channel->phase_rad[noll] * oracle_zernike(noll, x / radius_px, y / radius_px);
        psf[i] = open * cexp(I * phase_rad);
    }
    oracle_dft(psf, FIELD_PX, -1);
    for (int i = 0; i < FIELD_PX * FIELD_PX; i++)
        psf[i] *= conj(psf[i]);
}

void oracle_render(const struct oracle_channel *channel, float *frame)
{
    static double complex image[FIELD_PX * FIELD_PX], psf[FIELD_PX * FIELD_PX];
    draw_scene(channel, image);
    draw_psf(channel, psf);
    oracle_dft(image, FIELD_PX, -1);
    oracle_dft(psf, FIELD_PX, -1);
    for (int i = 0; i < FIELD_PX * FIELD_PX; i++)
        image[i] *= psf[i] * (channel->gain / creal(psf[0]) / (FIELD_PX * FIELD_PX));
    oracle_dft(image, FIELD_PX, +1);

    const int margin_px = (FIELD_PX - ORACLE_FRAME_PX) / 2;
    for (int y = 0; y < ORACLE_FRAME_PX; y++)
        for (int x = 0; x < ORACLE_FRAME_PX; x++)
            frame[y * ORACLE_FRAME_PX + x] = (float)creal(image[(y + margin_px) * FIELD_PX + x + margin_px]);
}

#define STAR_PUPIL_PX 160
#define NODES 4

/* The Fraunhofer integral, one axis at a time, at Gauss-Legendre nodes in each pixel. */
void oracle_star(const double *phase_rad, int last_mode, double sampling, int size_px, double *frame)
{
    static const double nodes[NODES] = { -0.4305682, -0.1699905, 0.1699905, 0.4305682 };
    static const double weights[NODES] = { 0.1739274, 0.3260726, 0.3260726, 0.1739274 };
    static double complex pupil[STAR_PUPIL_PX][STAR_PUPIL_PX], waves[NODES * ORACLE_MAX_STAR_PX][STAR_PUPIL_PX];
    if (size_px > ORACLE_MAX_STAR_PX)
        abort();
    const int axis_px = size_px / 2;
    double power = 0;
    for (int i = 0; i < STAR_PUPIL_PX; i++) {
        const double x = (2 * i + 1.0) / STAR_PUPIL_PX - 1;
        for (int j = 0; j < STAR_PUPIL_PX; j++) {
            const double y = (2 * j + 1.0) / STAR_PUPIL_PX - 1;
            const double open = fmin(fmax((1 - hypot(x, y)) * STAR_PUPIL_PX / 2 + 0.5, 0), 1);
            double sum_rad = 0;
            for (int noll = 2; open > 0 && noll <= last_mode; noll++)
                sum_rad += phase_rad[noll] != 0 ? phase_rad[noll] * oracle_zernike(noll, x, y) : 0;
            pupil[i][j] = open * cexp(I * sum_rad);
            power += open * open;
        }
        for (int px = 0; px < size_px; px++)
            for (int node = 0; node < NODES; node++)
                waves[px * NODES + node][i] = cexp(-I * M_PI * x * (px - axis_px + nodes[node]) / sampling);
    }
    for (int i = 0; i < size_px * size_px; i++)
        frame[i] = 0;
    for (int row = 0; row < NODES * size_px; row++) {
        double complex line[STAR_PUPIL_PX] = { 0 };
        for (int i = 0; i < STAR_PUPIL_PX; i++)
            for (int j = 0; j < STAR_PUPIL_PX; j++)
                line[i] += pupil[i][j] * waves[row][j];
        for (int column = 0; column < NODES * size_px; column++) {
            double complex field = 0;
            for (int i = 0; i < STAR_PUPIL_PX; i++)
                field += line[i] * waves[column][i];
            frame[row / NODES * size_px + column / NODES] += weights[row % NODES] * weights[column % NODES] *
                                                             pow(cabs(field) / (STAR_PUPIL_PX * sampling), 2) / power;
        }
    }
}
