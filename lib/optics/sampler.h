/* Samples the pupil, the diversity and the modes for the backends, and again when the slow parameters have moved. */
#ifndef PD_OPTICS_SAMPLER_H
#define PD_OPTICS_SAMPLER_H

#include "kernels/models/inputs.h"
#include "lib/optics/edges.h"
#include "lib/optics/tail.h"

/* It must not move once it is made. */
struct pd_sampler {
    struct pd_settings settings; /* with a copy of the pupil's image, and the last of the fitted modes */
    struct pd_pupil pupil;
    struct pd_diversity diversity;
    struct pd_fitted_modes modes;
    struct pd_edges edges;
    struct pd_tail tail;
    float *open_shares, *known_rad; /* the optics' amplitude and diversity, before the slow parameters */
    float *scratch;
};

/* Chooses the modes to fit, after which the sampler's settings give the shape. After a failure of either of these two,
 * pd_sampler_free is still due. */
enum pd_status pd_sampler_init(struct pd_sampler *sampler, const struct pd_settings *settings, struct pd_error *err);
/* Fills `optics`, as the settings describe them. */
enum pd_status pd_sampler_make_optics(struct pd_sampler *sampler, const struct pd_shape *shape,
                                      struct pd_optics *optics, struct pd_error *err);
void pd_sampler_free(struct pd_sampler *sampler, struct pd_optics *optics);

/* `slow` is by enum pd_pupil_parameter. */
void pd_sample_optics(struct pd_sampler *sampler, const float *slow, enum pd_optics_change change,
                      struct pd_optics *optics);

/* The largest pupil that the arrays hold. */
static inline float pd_max_log_radius(const struct pd_shape *shape)
{
    return logf((float)shape->pupil_px / 2 / shape->blue_radius_px);
}

#endif
