/* Decimation in frequency, in place, in two or three passes whose butterflies fit the registers. The last pass puts
 * each value in its place, and the inverse differs only in that place: frequency k goes to length - k.
 * This is compiled once for each width of vector, since gcc takes one that is too wide apart into single values. */
#ifndef PD_CPU_FFT_PASSES_H
#define PD_CPU_FFT_PASSES_H

#include <math.h>
#include <stdint.h>

#include "kernels/backends/cpu/fft.h"
#include "kernels/backends/cpu/lanes.h"
#include "kernels/math/lengths.h"
#include "kernels/math/simd.h"

/* X(P, Q): a butterfly of P Q points. */
#define FOR_EACH_RADIX(X) X(1, 4) X(2, 4) X(1, 11) X(3, 4) X(4, 4)
#define MAX_RADIX 16
#define MAX_PASSES 3

/* w a = along a + across swap(a), where along = (Re w, Re w) and across = (-Im w, Im w). */
struct twiddle {
    double along, across; /* each holds the bits of two floats, which one load spreads over the lanes */
};

struct pd_fft {
    int length, passes, radices[MAX_PASSES];
    uint16_t places[2][PD_MAX_LENGTH]; /* forward and inverse */
    struct twiddle twiddles[];         /* in the order of their use */
};

#define UNROLLED _Pragma("GCC unroll 16")
#define SIGNS PD_PICK((pd_lanes){ 0 } + 1, 0, (pd_lanes){ 0 } - 1, 1)
#define TIMES_MINUS_I(a) (PD_SWAP(a) * SIGNS)

/* gcc works these out, as every loop below is unrolled. */
#define COS(k, n) ((float)cos(2 * M_PI * (k) / (n)))
#define SIN(k, n) ((float)sin(2 * M_PI * (k) / (n)))

/* Of x[0], x[step] and so on, for n of 2, 4 or any odd number. */
PD_SHARED void small_dft(pd_lanes *x, int n, ptrdiff_t step)
{
    if (n == 2) {
        const pd_lanes a = x[0], b = x[step];
        x[0] = a + b;
        x[step] = a - b;
    } else if (n == 4) {
        const pd_lanes a = x[0] + x[2 * step], b = x[0] - x[2 * step];
        const pd_lanes c = x[step] + x[3 * step], d = x[step] - x[3 * step];
        x[0] = a + c;
        x[step] = b + TIMES_MINUS_I(d);
        x[2 * step] = a - c;
        x[3 * step] = b - TIMES_MINUS_I(d);
    } else {
        const pd_lanes first = x[0];
        pd_lanes sums[MAX_RADIX / 2], differences[MAX_RADIX / 2];
        UNROLLED for (int j = 1; j <= n / 2; j++)
        {
            const pd_lanes difference = x[j * step] - x[(n - j) * step];
            differences[j] = PD_SWAP(difference);
            x[0] += sums[j] = x[j * step] + x[(n - j) * step];
        }
        UNROLLED for (int k = 1; k <= n / 2; k++)
        {
            pd_lanes even = first + sums[1] * COS(k, n), odd = differences[1] * (SIGNS * SIN(k, n));
            UNROLLED for (int j = 2; j <= n / 2; j++)
            {
                even += sums[j] * COS(j * k, n);
                odd += differences[j] * (SIGNS * SIN(j * k, n));
            }
            x[k * step] = even + odd;
            x[(n - k) * step] = even - odd;
        }
    }
}

/* One butterfly, from and to values that are `step` apart. With `places` its results go there instead. An odd p has no
 * factor in common with q, so the Good-Thomas order spares it the inner twiddles. */
PD_SHARED void butterfly(int p, int q, pd_complex *in, ptrdiff_t step, const struct twiddle *twiddles,
                         const uint16_t *places, pd_complex *out)
{
    const int n = p * q;
    pd_lanes x[MAX_RADIX];
    UNROLLED for (int i = 0; i < n; i++) x[i] = PD_LANES_AT(in + step * (p % 2 ? (i / q * q + i % q * p) % n : i));
    UNROLLED for (int column = 0; column < q; column++) small_dft(x + column, p, q);
    UNROLLED for (int i = q; i < n; i++)
    {
        const int turn = p % 2 ? 0 : i / q * (i % q);
        if (4 * turn == n)
            x[i] = TIMES_MINUS_I(x[i]);
        else if (turn > 0)
            x[i] = x[i] * COS(turn, n) + PD_SWAP(x[i]) * (SIGNS * SIN(turn, n));
    }
    UNROLLED for (int row = 0; row < p; row++) small_dft(x + row * q, q, 1);
    UNROLLED for (int k = 0; k < n; k++)
    {
        pd_lanes value = x[k % p * q + (p % 2 ? k % q : k / p)];
        if (twiddles && k > 0)
            value = value * PD_SPREAD(twiddles[k - 1].along) + PD_SWAP(value) * PD_SPREAD(twiddles[k - 1].across);
        PD_LANES_AT(places ? out + places[k] * PD_STRIP : in + k * step) = value;
    }
}

/* Splits each run of `span` positions into p q shorter ones. */
PD_SHARED void pass(int p, int q, ptrdiff_t length, ptrdiff_t span, pd_complex *in, const struct twiddle *twiddles,
                    const uint16_t *places, pd_complex *out)
{
    const ptrdiff_t radix = (ptrdiff_t)p * q, count = span / radix;
    for (ptrdiff_t first = 0; first < length; first += span, in += span * PD_STRIP) {
        for (ptrdiff_t lane = 0; lane < PD_STRIP && count == 1; lane += PD_LANES)
            butterfly(p, q, in + lane, PD_STRIP, NULL, places + first, out + lane);
        for (ptrdiff_t i = 0; i < count * PD_STRIP && count > 1; i += PD_LANES)
            butterfly(p, q, in + i, count * PD_STRIP, twiddles + i / PD_STRIP * (radix - 1), NULL, NULL);
    }
}

PD_SHARED void run_passes(const struct pd_fft *fft, int sign, pd_complex *in, pd_complex *out)
{
    const struct twiddle *twiddles = fft->twiddles;
    for (int i = 0, span = fft->length; i < fft->passes; i++) {
        switch (fft->radices[i]) {
#define CASE(P, Q)                                                                                                     \
    case (P) * (Q):                                                                                                    \
        pass(P, Q, fft->length, span, in, twiddles, fft->places[sign > 0], out);                                       \
        break;
            FOR_EACH_RADIX(CASE)
        }
        twiddles += span - span / fft->radices[i];
        span /= fft->radices[i];
    }
}

#endif
