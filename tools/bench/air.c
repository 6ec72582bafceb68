/* Method: the phase is a sum of plane waves of random direction and offset, each with the power of its ring of
 * Kolmogorov's spectrum, 0.023 (D/r0)^(5/3) k^(-11/3) at k cycles a diameter. By the Fourier transform of a Zernike
 * mode (Noll 1976), a wave cos(2 pi k.x + offset) has in mode j, of radial order n, the coefficient
 *     Z_j(on the rim, along k) 2 J_(n+1)(pi k) / (pi k) cos(offset + n pi / 2).
 * Frozen flow only advances each wave's offset, so any instant is exact, and needs no screen. */
#include "tools/bench/air.h"

#include <math.h>
#include <stdlib.h>

#include "kernels/math/random.h"
#include "lib/optics/zernike.h"

#define WAVES 2048
#define FIRST_MODE 4
/* Longer waves are all but a tilt, and shorter ones have nothing in the modes that the simulator renders. */
#define MIN_CYCLES 0.04
#define MAX_CYCLES 12.0
#define WIND_HEADING_RAD 0.6 /* along no axis of the pixels */

struct air {
    struct wave {
        double offset_rad, rad_per_diameter;
        float modes_rad[PD_MAX_ZERNIKE + 1];
    } waves[WAVES];
};

static void draw_wave(struct wave *wave, double cycles, double amplitude_rad, struct pd_random *random)
{
    const double heading_rad = 2 * M_PI * pd_random_uniform(random);
    wave->offset_rad = 2 * M_PI * pd_random_uniform(random);
    wave->rad_per_diameter = 2 * M_PI * cycles * cos(heading_rad - WIND_HEADING_RAD);
    double rim[PD_MAX_ZERNIKE + 1];
    pd_zernike_values(PD_MAX_ZERNIKE, cos(heading_rad), sin(heading_rad), rim);
    for (int noll = FIRST_MODE, order = pd_zernike_order(noll); noll <= PD_MAX_ZERNIKE; order++) {
        const double radial = 2 * jn(order + 1, M_PI * cycles) / (M_PI * cycles);
        for (; noll <= pd_zernike_last_of_order(order); noll++)
            wave->modes_rad[noll] = (float)(amplitude_rad * radial * rim[noll]);
    }
}

enum pd_status air_create(struct air **air, double d_over_r0, uint64_t seed, struct pd_error *err)
{
    *air = calloc(1, sizeof **air);
    if (!*air)
        return pd_fail(err, PD_ERR_NOMEM, "no memory for the turbulence");
    struct pd_random random = pd_random_seeded(seed, PD_STREAM_ABERRATION);
    const double log_step = log(MAX_CYCLES / MIN_CYCLES) / WAVES;
    for (int i = 0; i < WAVES; i++) {
        const double cycles = MIN_CYCLES * exp((i + 0.5) * log_step);
        const double ring_rad2 = 0.023 * pow(d_over_r0 / cycles, 5.0 / 3) * 2 * M_PI * log_step;
        draw_wave(&(*air)->waves[i], cycles, sqrt(2 * ring_rad2), &random);
    }
    return PD_OK;
}

void air_phase(const struct air *air, double moved_diameters, double *phase_rad)
{
    for (int noll = FIRST_MODE; noll <= PD_MAX_ZERNIKE; noll++)
        phase_rad[noll] = 0;
    for (const struct wave *wave = air->waves; wave < air->waves + WAVES; wave++) {
        const double offset_rad = wave->offset_rad + wave->rad_per_diameter * moved_diameters;
        const double by_order[4] = { cos(offset_rad), -sin(offset_rad), -cos(offset_rad), sin(offset_rad) };
        for (int noll = FIRST_MODE, order = pd_zernike_order(noll); noll <= PD_MAX_ZERNIKE; order++)
            for (const int last = pd_zernike_last_of_order(order); noll <= last; noll++)
                phase_rad[noll] += by_order[order % 4] * wave->modes_rad[noll];
    }
}
