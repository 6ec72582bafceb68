/* The linear response of the measured modes to a mirror's commands, and its inverse. */
#ifndef PD_CALIBRATE_RESPONSE_H
#define PD_CALIBRATE_RESPONSE_H

#include "lib/optics/fitted_modes.h"
#include "phasediv/sensor.h"

#define PD_MAX_COMMANDS 2048

/* A least-squares fit of modes = rest + matrix * commands. Modes count from PD_FIRST_MODE. */
struct pd_response {
    int mode_count, command_count;

    /* The results. */
    double *matrix_nm, *sigma_nm; /* [mode][command], for a command of 1 */
    double rest_nm[PD_MAX_MODE];  /* with every command at zero */
    double rest_sigma_nm[PD_MAX_MODE];
    /* Norms over the modes, for one pair: of the error bars, and of what the fit leaves (NaN with no pair to spare). */
    double noise_nm, scatter_nm;

    /* The sums. Term 0 is the rest, and term 1 + k is command k. */
    int64_t pair_count;
    bool is_held[PD_MAX_COMMANDS];
    double *normal, *moments; /* [term][term] and [mode][term] */
    double squares[PD_MAX_MODE], variances[PD_MAX_MODE];
};

/* After a failure pd_response_free is still due. */
enum pd_status pd_response_init(struct pd_response *response, int mode_count, int command_count, struct pd_error *err);
void pd_response_free(struct pd_response *response);

/* Leaves out a command that is zero in every pair. Its response, and its row of the inverse, are zeros. */
void pd_response_hold(struct pd_response *response, int command);

/* Adds a pair's commands and its valid result. */
void pd_response_add(struct pd_response *response, const double *commands, const struct pd_result *result);

/* Once only. Returns -1, or the first command that the pairs do not tell from the others and the wavefront at rest. */
int pd_response_solve(struct pd_response *response);

struct pd_inversion {
    int kept;             /* singular values */
    int lost_in_noise;    /* of those left out */
    double weakest_share; /* the least that is kept, over the largest */
};

/* Writes the pseudo-inverse, as [command][mode], of the singular values that stand clear of their noise and are over
 * `cutoff_share` of the largest. */
enum pd_status pd_response_invert(const struct pd_response *response, double cutoff_share, double *inverse,
                                  struct pd_inversion *inversion, struct pd_error *err);

/* A basis's coefficients may depend on each other, and come in any unit, so a response is fitted and inverted in the
 * fitted modes. This rewrites it, and its inverse, in the basis's. */
void pd_response_to_basis(struct pd_response *response, double *inverse, const struct pd_fitted_modes *modes);

#endif
