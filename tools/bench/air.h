/* Kolmogorov turbulence that a wind carries over the pupil, as Zernike coefficients. */
#ifndef PD_BENCH_AIR_H
#define PD_BENCH_AIR_H

#include "phasediv/error.h"
#include "phasediv/types.h"

struct air;

/* free() releases it. */
enum pd_status air_create(struct air **air, double d_over_r0, uint64_t seed, struct pd_error *err);

/* Writes phase_rad[4..PD_MAX_ZERNIKE], by Noll index, once the air has moved by so many diameters of the pupil. */
void air_phase(const struct air *air, double moved_diameters, double *phase_rad);

#endif
