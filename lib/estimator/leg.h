/* A leg: two channels on one state of the backend, and where its parameters lie in the whole problem's state.
 *
 * The legs share the wavefront, the pupil and a point's blur. Each has its own gains, levels and positions. The first
 * leg's keep their places, and the later ones' follow the object model's, so the pupil's and the modes move up. */
#ifndef PD_ESTIMATOR_LEG_H
#define PD_ESTIMATOR_LEG_H

#include "kernels/backends/backend.h"
#include "lib/estimator/wavelet_noise.h"
#include "lib/optics/legs.h"

#define PD_NO_PARAMETER (-1)
/* Those before the modes. */
#define PD_LEG_HEAD (PD_STAR_PARAMETERS + PD_PUPIL_PARAMETERS + 4)

/* It must not move once it is made. */
struct pd_leg {
    int channels[PD_CHANNELS];
    int planes[PD_CHANNELS]; /* the channels whose diversity those have; others only for a rival's fit */
    int sides;               /* how many of those count; the other has no weight */
    struct pd_optics optics; /* a view of the problem's, with planes of its own for the diversity */
    struct pd_detector detector;
    void *state;
    int indices[PD_LEG_HEAD]; /* in the problem's state, or PD_NO_PARAMETER */
    int later_parameters;     /* by which the modes' are higher there */
    /* A scene's slow parameters are channel 1's, and the backend's columns are its second channel's. To change the
     * first is to change the second the other way, so this is 1, -1 or 0. */
    float frame_sign;
    float *mirror_rad; /* by its own parameters: the wavefront that the mirror added to its frame; NULL without one */

    float *root_filter;                     /* over the band; the problem's */
    struct pd_wavelet_noise *wavelet_noise; /* NULL where only the spectrum gives the noise */
    float filter_sum;                       /* of the weighting in force */
    float cost;                             /* at the last linearisation */
};

/* Lays out leg `number`. `later` is the next free index for a later leg's own parameters, and moves on. After a failure
 * pd_leg_free is still due. */
enum pd_status pd_leg_init(struct pd_leg *leg, int number, const int *channels, const struct pd_settings *settings,
                           const struct pd_diversity *diversity, const struct pd_optics *optics, int *later,
                           struct pd_error *err);
/* All but the backend's state. */
void pd_leg_free(struct pd_leg *leg);

/* Takes its channels' planes from the problem's diversity. */
void pd_leg_follow_optics(struct pd_leg *leg, const struct pd_optics *optics);

static inline int pd_leg_index(const struct pd_leg *leg, int parameter)
{
    return parameter < leg->optics.shape.mode_index ? leg->indices[parameter] : parameter + leg->later_parameters;
}

struct pd_position {
    float rad[2]; /* as Z2 and Z3 */
};

/* Of a point in one side's frame, at the problem's state. */
struct pd_position pd_point_position(const struct pd_leg *leg, int side, const float *x);

/* The leg's state that the problem's stands for, with that multiple of what the mirror added. */
void pd_leg_state(const struct pd_leg *leg, const float *x, float mirror_gain, float *own);

/* How many of its parameters an evaluation of the problem's first `parameters` needs. */
int pd_leg_parameters(const struct pd_leg *leg, int parameters);

/* These add what the leg has found to the problem's first `parameters`. `own` may be changed. */
void pd_leg_add_gradient(const struct pd_leg *leg, const struct pd_gradient *own, int parameters,
                         struct pd_gradient *sum);
void pd_leg_add_normal(const struct pd_leg *leg, struct pd_normal *own, int parameters, struct pd_normal *sum);

#endif
