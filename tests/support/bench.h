/* A simulated telescope in front of a sensor.
 *
 * A test changes the fields that it is about; the simulator and the sensor are made from them when first used. */
#ifndef PD_TESTS_BENCH_H
#define PD_TESTS_BENCH_H

#include <math.h>

#include "phasediv/sensor.h"
#include "phasediv/simulate.h"
#include "tests/support/suite.h"

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

#define BENCH_WAVELENGTH_NM 600.0
#define BENCH_NM_PER_RAD (BENCH_WAVELENGTH_NM / (2 * M_PI))
#define BENCH_FRAME_PX 128
#define BENCH_MAX_FRAME_PX 256

extern struct bench {
    struct pd_settings settings;
    struct pd_simulation simulation;
    struct pd_simulated_exposure exposure;
    struct pd_simulator *simulator;
    struct pd_sensor *sensor;
    struct pd_pair pair;
    float pixels[PD_CHANNELS][BENCH_MAX_FRAME_PX * BENCH_MAX_FRAME_PX]; /* the first two channels', to change */
} bench;

/* $PHASEDIV_BACKEND, or cpu. */
const char *bench_backend(void);

/* A case in a new suite. Each of its tests starts with a sunspot through 0.6 rad of Z4 to Z15, a wave of defocus in
 * channel 1, and channels that differ a little in position and gain. */
TCase *bench_case(Suite **suite, const char *name);

/* Replaces the wavefront by a random one. */
void bench_aberrate(double rms_rad, uint64_t seed);
void bench_change_scene(enum pd_scene_kind kind, uint64_t seed);
/* A star of a million electrons in 64 px, fitted as a point. */
void bench_use_star(void);

/* Renders the next pair, with noise of its own. */
void bench_expose(void);

/* Estimates from bench.pair, and asserts what holds of every result. `request` may be NULL. */
struct pd_result bench_estimate(const struct pd_request *request);
/* The same from cold, by a sensor that is told otherwise. */
struct pd_result bench_estimate_as(const struct pd_settings *settings);
/* Exposes and estimates. */
struct pd_result bench_step(const struct pd_request *request);
/* Steps until the sensor tracks. */
void bench_lock(void);

/* Norms over the modes: of a result's error against bench.exposure, and of its error bars. */
double bench_error_nm(const struct pd_result *result);
double bench_sigma_nm(const struct pd_result *result);

/* Valid, close to the truth, and no further from it than the error bars allow. */
#define assert_right(result) bench_assert_right(result, __LINE__)
void bench_assert_right(struct pd_result result, int line);

/* In every bit. */
#define assert_same(first, second) bench_assert_same(first, second, __LINE__)
void bench_assert_same(struct pd_result first, struct pd_result second, int line);

#endif
