/* Zernike polynomials from the Jacobi recurrence, with no trigonometry. */
#include "lib/optics/zernike.h"

#include <math.h>

#include "kernels/math/simd.h"

int pd_zernike_order(int noll)
{
    int order = 0;
    while (pd_zernike_last_of_order(order) < noll)
        order++;
    return order;
}

/* Method: R(n, m) = rho^m P_k(2 rho^2 - 1), where k = (n - m) / 2 and P is the Jacobi polynomial with alpha = 0 and
 * beta = m. Its three-term recurrence is stable at high order, where the explicit sum cancels. rho^m cos(m theta) and
 * rho^m sin(m theta) are the parts of (x + iy)^m. In an order, even indices take the cosine. */
static inline double next_jacobi(int n, int m, double t, double jacobi, double before)
{
    const int k = (n - m) / 2;
    return n == 0 ? t
                  : ((n + 1.0) * ((n + 2.0) * n * t - m * m) * jacobi - 2.0 * k * (k + m) * (n + 2) * before) /
                        (2.0 * (k + 1) * (k + m + 1) * n);
}

void pd_zernike_values(int last_noll, double x, double y, double *values)
{
    const int last_order = pd_zernike_order(last_noll);
    const double t = 2 * (x * x + y * y) - 1;
    double cosine = 1, sine = 0;

    for (int m = 0; m <= last_order; m++) {
        double jacobi = 1, before = 0;
        for (int n = m; n <= last_order; n += 2) {
            const int first = n * (n + 1) / 2 + (m ? m : 1);
            const double radial = sqrt((m ? 2.0 : 1.0) * (n + 1)) * jacobi;
            for (int noll = first; noll <= first + (m > 0) && noll <= last_noll; noll++)
                values[noll] = radial * (m == 0 || noll % 2 == 0 ? cosine : sine);

            const double next = next_jacobi(n, m, t, jacobi, before);
            before = jacobi;
            jacobi = next;
        }
        const double rotated = cosine * x - sine * y;
        sine = cosine * y + sine * x;
        cosine = rotated;
    }
}

PD_VECTORISED void pd_zernike_sums(int last_noll, const double *coefficients, const double x[PD_ZERNIKE_RUN],
                                   const double y[PD_ZERNIKE_RUN], double sums[PD_ZERNIKE_RUN])
{
    double t[PD_ZERNIKE_RUN], cosine[PD_ZERNIKE_RUN], sine[PD_ZERNIKE_RUN], jacobi[PD_ZERNIKE_RUN],
        before[PD_ZERNIKE_RUN];
    for (int i = 0; i < PD_ZERNIKE_RUN; i++) {
        t[i] = 2 * (x[i] * x[i] + y[i] * y[i]) - 1;
        cosine[i] = jacobi[i] = 1;
        sine[i] = before[i] = sums[i] = 0;
    }
    for (int m = 0, last_order = pd_zernike_order(last_noll); m <= last_order; m++) {
        for (int n = m; n <= last_order; n += 2) {
            const int first = n * (n + 1) / 2 + (m ? m : 1);
            double weights[2] = { 0 }; /* of the cosine and the sine */
            for (int noll = first; n > 0 && noll <= first + (m > 0) && noll <= last_noll; noll++)
                weights[m > 0 && noll % 2] = sqrt((m ? 2.0 : 1.0) * (n + 1)) * coefficients[noll];
            for (int i = 0; i < PD_ZERNIKE_RUN; i++) {
                sums[i] += jacobi[i] * (weights[0] * cosine[i] + weights[1] * sine[i]);
                const double next = next_jacobi(n, m, t[i], jacobi[i], before[i]);
                before[i] = jacobi[i];
                jacobi[i] = next;
            }
        }
        for (int i = 0; i < PD_ZERNIKE_RUN; i++) {
            const double rotated = cosine[i] * x[i] - sine[i] * y[i];
            sine[i] = cosine[i] * y[i] + sine[i] * x[i];
            cosine[i] = rotated;
            jacobi[i] = 1;
            before[i] = 0;
        }
    }
}
