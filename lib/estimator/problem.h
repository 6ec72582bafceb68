/* One estimation problem: a backend with its optics, a leg for each two channels, the loaded pair and the solver's
 * scratch. */
#ifndef PD_ESTIMATOR_PROBLEM_H
#define PD_ESTIMATOR_PROBLEM_H

#include "kernels/backends/backend.h"
#include "lib/estimator/leg.h"
#include "lib/estimator/parameters.h"
#include "lib/optics/detector.h"
#include "lib/optics/moments.h"
#include "lib/optics/sampler.h"

/* What the fit and the search need to know of the kind of object. */
struct pd_object_traits {
    /* The cost is built from the frames themselves. Their weights then need renewing, their noise adds to the normal
     * matrix, their sharpness tells one object from another, and two that merely match can pass for a fit. */
    bool is_self_referenced;
    float max_tail_rad;          /* above this RMS the tail's own minima are too many to stay in the right one */
    float max_searched_tail_rad; /* above this, wrong ones fit down to the noise, and a search cannot tell them */
    /* What a tracked pair's last step may leave, over the fit's spread. A further step would make the result late. But
     * a scene's loop follows the errors of its weakest modes, and must have less than a point's. */
    float max_error_share;
    int min_votes;         /* descents that must agree on a minimum at the noise */
    int hopeless_attempts; /* after which a search whose best misfit is still too high gives up */
};

struct pd_problem {
    struct pd_settings settings; /* without the pixels that they borrowed, and with the last of the fitted modes */
    struct pd_diversity diversity;
    struct pd_parameters parameters;
    struct pd_sampler sampler;
    struct pd_optics optics;      /* with a plane of diversity for each channel, and the whole state's indices */
    float tabulated[PD_MAX_SLOW]; /* the slow parameters that the optics, the detector and the view are made for */
    uint64_t checksum;            /* pd_problem_checksum, from before any were tabulated */
    struct pd_moments *moments;
    const struct pd_object_traits *traits;
    const struct pd_backend *backend;
    int leg_count;
    struct pd_leg legs[PD_MAX_LEGS];
    float *root_filters;          /* the legs', one after another */
    struct pd_normal *leg_normal; /* scratch, if there are several */
    float mirror_gain;            /* where the mirror is the diversity: the diversity's scale, as tabulated */

    struct pd_frame_stats frame_stats[PD_MAX_CHANNELS]; /* of the loaded pair */
    int noise_bins;                                     /* how many a noise measurement sums */
    float *scratch[2];                                  /* for the filter, and for finding the shift or the point */
    double noise_shares[PD_MAX_CHANNELS]; /* what resampling leaves of the noise's power, where that is measured */
    double margin_px;                     /* at the frame's edges, that it spoils */
    int *pending_bins;
    double noise_discount; /* the share of the noise's power that the filter leaves to a denoiser */
};

/* Of all that gives a saved state its meaning. The gates may differ. */
uint64_t pd_problem_checksum(const struct pd_problem *problem);

/* Hands the problem's optics and the legs' detectors to the backend. */
enum pd_status pd_problem_set_optics(struct pd_problem *problem, enum pd_optics_change change, struct pd_error *err);

/* Makes the tables hold the steps between segments that a state has. The two operations below do so themselves. */
enum pd_status pd_problem_follow_edges(struct pd_problem *problem, const float *x, struct pd_error *err);

/* The backend's operations, summed over the legs. The informed weight includes the filter's sum. */
enum pd_status pd_problem_gradient(struct pd_problem *problem, const float *x, int parameters,
                                   struct pd_gradient *gradient, struct pd_error *err);
enum pd_status pd_problem_linearise(struct pd_problem *problem, const float *x, int parameters,
                                    struct pd_normal *normal, struct pd_error *err);
/* Straight after that: a frame for each channel of a point, or for each leg of a scene, in units of the noise. */
enum pd_status pd_problem_read_residual(const struct pd_problem *problem, float *frames, struct pd_error *err);

/* Of the part of a state that this problem uses. The rest stays zero, and a tracked pair has no time to copy it. */
static inline size_t pd_used_bytes(const struct pd_problem *problem)
{
    return (size_t)problem->optics.shape.parameters * sizeof(float);
}

/* Whether a wavefront's twin may fit nearly as well; see twin.h. */
static inline bool pd_has_near_twin(const struct pd_problem *problem)
{
    return problem->settings.channel_count == 1 || problem->settings.mirror_is_diversity;
}

/* Whether it is a point in three planes or more, over a wave of defocus or the like. */
static inline bool pd_is_stack(const struct pd_problem *problem)
{
    return problem->optics.shape.is_point && problem->settings.channel_count > PD_CHANNELS &&
           !pd_has_near_twin(problem) && problem->diversity.even_difference_nm > problem->settings.wavelength_nm / 4;
}

/* Euclidean, over the reported modes from 4 on. `from` may be NULL for zero. */
float pd_modes_distance_rad(const struct pd_problem *problem, const float *from, const float *to);

static inline float pd_tail_rms_rad(const struct pd_problem *problem, const float *x, int parameters)
{
    const int first = problem->optics.shape.tail_index;
    return pd_tail_rms(&problem->sampler.tail, x + first, parameters - first);
}

/* The value in the tables of the slow parameter with that index in a state. */
static inline float pd_tabulated(const struct pd_problem *problem, int index)
{
    for (int slow = 0; slow < problem->parameters.slow_count; slow++)
        if (problem->parameters.slow_indices[slow] == index)
            return problem->tabulated[slow];
    return 0;
}

static inline double pd_problem_mean_counts(const struct pd_problem *problem, int channel)
{
    return problem->frame_stats[channel].sum_counts / (double)pd_frame_pixels(&problem->optics.shape);
}

static inline double pd_problem_nm_per_rad(const struct pd_problem *problem)
{
    return problem->settings.wavelength_nm / (2 * M_PI);
}

/* Of Z2 or Z3, for a pixel of image motion. */
static inline double pd_problem_tilt_rad_per_px(const struct pd_problem *problem)
{
    return M_PI / (2 * problem->settings.sampling);
}

#endif
