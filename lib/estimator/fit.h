/* The posterior near one state: the normal equations with the prior, a step from them, and the error bars. */
#ifndef PD_ESTIMATOR_FIT_H
#define PD_ESTIMATOR_FIT_H

#include "lib/estimator/budget.h"
#include "lib/estimator/equations.h"
#include "lib/estimator/prior.h"
#include "lib/estimator/weighting.h"

/* The share of the cost above the noise that a final fit takes to be mimicking the wavefront; see pd_noise_scale. */
#define PD_MIMICRY 0.15f

/* What is minimised is the cost, plus the prior's quadratic form times its noise scale. The matrix is never used at
 * another state: a second step with an old one diverges. */
struct pd_linearisation {
    float x[PD_MAX_PARAMETERS];
    int parameters;          /* the state is zero from here on */
    bool is_full;            /* else it has no tail, and only the noise scale is learnt */
    enum pd_pooling pooling; /* with none, `slow` is an input */
    bool may_widen;          /* a slow block */
    float mimicry;
    float expected_cost, rim_cost;
    struct pd_prior prior;
    float prior_mean[PD_MAX_PARAMETERS], prior_excess[PD_MAX_PARAMETERS]; /* the second adds to its variances */
    struct pd_normal normal;
    float *inverse_root; /* NULL, or where learning is to leave that of the matrix; see pd_solve_variances */

    /* The rest follows from those. */
    float remainder[PD_MAX_PARAMETERS]; /* of the gradient, from slow parameters that are not as tabulated */
    float precision[PD_MAX_PARAMETERS];
    int fast_count, indices[PD_MAX_PARAMETERS]; /* the unknowns: the fast parameters, and then the slow */
    bool solvable;
    struct pd_factor factor;

    /* These are from the last time that it learnt. */
    float variance[PD_MAX_PARAMETERS]; /* marginal, over the noise scale */
    float doubt;            /* of their sum over the reported modes, the part that is doubt about the slow parameters */
    struct pd_prior learnt; /* with this pair in its pool */
    struct pd_slow_estimate slow;
};

/* The fits to two pairs of one wavefront differ by this chi-square in each mode, on average. */
#define PD_NOISE_GAIN_PER_MODE 2.0f

/* Nor do their misfits differ by more than this factor. */
#define PD_PLAUSIBLE_MISFIT_FACTOR 1.3f

struct pd_fit {
    float x[PD_MAX_PARAMETERS];
    int parameters;
    float sigma[PD_MAX_PARAMETERS];
    float sigma_rad; /* the norm over the reported modes */
    /* The same without the doubt about the slow parameters, which all pairs share, and then over the tail too. */
    float scatter_rad, spread_rad;
    float tail_rad;           /* the RMS of the fitted tail */
    float step_rad;           /* the length of the step that led here */
    float gain_per_mode;      /* by which that lowers the objective, as a chi-square */
    float misfit;             /* predicted */
    float lit_misfit;         /* where the information lies, at the state that was linearised */
    float variance_inflation; /* by which the error bars have grown; see pd_measure_variance_inflation */
    float error_rad;          /* what stopping early may have left; 0 once converged */
};

/* Sets a linearisation up for a final fit under that prior and weighting. */
void pd_linearisation_set_full(struct pd_linearisation *linearisation, const struct pd_problem *problem,
                               const struct pd_prior *prior, const struct pd_weighting *weighting);

/* Only the rows of that many parameters. */
void pd_copy_normal(struct pd_normal *to, const struct pd_normal *from, int parameters);

/* Computes the normal equations, counts an iteration, and calls pd_linearisation_solve. */
enum pd_status pd_linearise(struct pd_problem *problem, struct pd_linearisation *linearisation, int rounds,
                            struct pd_budget *budget, struct pd_error *err);

/* Factors the normal equations, and learns from them unless `rounds` is 0. With more than one round, what is learnt
 * becomes the linearisation's own prior, until that settles. */
void pd_linearisation_solve(struct pd_linearisation *linearisation, const struct pd_problem *problem, int rounds);

/* The objective of `linearisation`, at the state of `other`. */
double pd_objective(const struct pd_linearisation *linearisation, const struct pd_problem *problem,
                    const struct pd_linearisation *other);

/* What Laplace's approximation to the evidence adds to the chi-square at x, under a prior with that precision: the
 * prior's term, and for each parameter that has one the logarithm of how far the frames narrow it. */
double pd_complexity(const struct pd_linearisation *linearisation, const float *precision, const float *x);

/* Lower for the more likely of two minima on one pair, whatever each has learnt. A `fit` that was cut short counts with
 * the cost that its step leaves, since the linearisation's still holds the wavefront's drift. */
float pd_evidence_score(const struct pd_linearisation *linearisation, const struct pd_fit *fit);

/* One undamped step from a solvable linearisation. With a `gradient`, which is the backend's at that state, the slow
 * parameters are held. */
void pd_fit_step(const struct pd_linearisation *linearisation, const struct pd_problem *problem,
                 const struct pd_gradient *gradient, bool holds_slow, struct pd_fit *fit);

/* What the error bars and the misfit of a step follow from, as in the linearisation that it starts from. */
struct pd_origin {
    const float *x, *variance;
    int parameters;
    float doubt, concentration, mimicry, expected_cost, rim_cost, lit_misfit;
};

/* Fills a fit that has its state, but for the tail's RMS. The step leaves `cost`, and lowers the objective by `drop`.
 */
void pd_fit_complete(const struct pd_origin *origin, const struct pd_problem *problem, double cost, double drop,
                     struct pd_fit *fit);

/* The residual's variance where the Jacobian is large. Photon noise makes it well above the misfit for a bright object
 * on a dark sky. */
static inline float pd_lit_misfit(const struct pd_normal *normal)
{
    return normal->informed_cost / normal->informed_weight;
}

/* Writes the change of state that moves the slow parameters by `slow_change`, and keeps the fit. */
void pd_response_to_slow(const struct pd_linearisation *linearisation, const struct pd_problem *problem,
                         const float *slow_change, float *change);

/* Writes where a damped step ends; false if there is none. `scratch` is overwritten. */
bool pd_damped_step(const struct pd_linearisation *linearisation, const struct pd_problem *problem, double damping,
                    struct pd_factor *scratch, float *to);

/* A scene's Jacobian is made from the frames, so their noise adds to the normal matrix and passes for information: on a
 * faint scene, for much of it. Linearises `scratch` on noise alone, and writes the factor by which the error bars must
 * grow for it: infinite if it is all of some direction. */
enum pd_status pd_measure_variance_inflation(struct pd_problem *problem, const struct pd_linearisation *linearisation,
                                             struct pd_linearisation *scratch, float *variance_inflation,
                                             struct pd_error *err);

void pd_fit_scale_sigma(struct pd_fit *fit, float factor);

#endif
