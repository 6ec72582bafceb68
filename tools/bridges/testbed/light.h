/* The testbed's optics: the frames that a wavefront gives, and its true Strehl ratio. */
#ifndef PD_BRIDGES_TESTBED_LIGHT_H
#define PD_BRIDGES_TESTBED_LIGHT_H

#include "config/config.h"
#include "phasediv/simulate.h"
#include "tools/cli/common/simulate_plane.h"

/* Starts as zeros. One thread may expose while another measures. */
struct light {
    const struct pd_settings *settings;
    struct pd_simulator *detector, *ideal;
    struct simulate_plane plane; /* uint16 */
    double perfect_peak;
};

/* `config` is borrowed. light_close is due whatever the outcome. */
enum pd_status light_open(struct light *light, const struct pd_config *config, const char *config_path, uint64_t seed,
                          struct pd_error *err);
void light_close(struct light *light);

/* Fills `plane`. */
enum pd_status light_expose(struct light *light, const struct pd_simulated_exposure *exposure, struct pd_error *err);

/* The peak of a star in focus and without noise, over that of a flat wavefront. */
enum pd_status light_strehl(struct light *light, const struct pd_simulated_exposure *exposure, double *strehl,
                            struct pd_error *err);

/* A random aberration that alone leaves this Strehl ratio. */
enum pd_status light_aberration(struct light *light, double strehl, uint64_t seed,
                                struct pd_simulated_exposure *exposure, struct pd_error *err);

#endif
