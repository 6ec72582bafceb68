/* Optics from the definitions, slowly and in double precision. It shares no code with the library. */
#ifndef PD_TESTS_ORACLE_H
#define PD_TESTS_ORACLE_H

#include <complex.h>

#define ORACLE_FRAME_PX 128
#define ORACLE_LAST_MODE 11

/* Noll's mode at (x, y), in pupil radii, by the explicit sum. */
double oracle_zernike(int noll, double x, double y);

/* In place on size x size values, by the direct sum along each axis. `sign` is the exponent's. Not scaled. */
void oracle_dft(double complex *values, int size, int sign);

struct oracle_channel {
    double sampling;
    double phase_rad[ORACLE_LAST_MODE + 1]; /* by Noll index */
    double shift_x_px, shift_y_px;          /* of the scene, towards higher columns and rows */
    double gain;
};

/* A noiseless frame, as [y][x], cut from a wider field of blobs that is always the same. */
void oracle_render(const struct oracle_channel *channel, float *frame);

#define ORACLE_MAX_STAR_PX 80

/* A star's share of the light in each square pixel of a frame, as [y][x]. `phase_rad` is by Noll index. */
void oracle_star(const double *phase_rad, int last_mode, double sampling, int size_px, double *frame);

#endif
