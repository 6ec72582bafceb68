/* Zernike modes in Noll's order, with unit RMS over the full disc. */
#ifndef PD_OPTICS_ZERNIKE_H
#define PD_OPTICS_ZERNIKE_H

int pd_zernike_order(int noll);

/* The last Noll index of a radial order. */
static inline int pd_zernike_last_of_order(int order)
{
    return (order + 1) * (order + 2) / 2;
}

/* Writes values[1..last_noll] at (x, y), in pupil radii. */
void pd_zernike_values(int last_noll, double x, double y, double *values);

#define PD_ZERNIKE_RUN 64

/* At each of a run of points, the sum of coefficients[2..last_noll] times the modes: piston is left out. It takes a
 * fraction of the time of their values. */
void pd_zernike_sums(int last_noll, const double *coefficients, const double x[PD_ZERNIKE_RUN],
                     const double y[PD_ZERNIKE_RUN], double sums[PD_ZERNIKE_RUN]);

#endif
