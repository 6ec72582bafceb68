/* A segmented mirror, from an image of its segments' numbers. */
#ifndef PD_OPTICS_SEGMENTS_H
#define PD_OPTICS_SEGMENTS_H

#include "kernels/math/complex.h"
#include "lib/optics/pupil.h"

#define PD_MAX_SEGMENTS PD_MAX_BASIS_PLANES
#define PD_MAX_SEGMENTS_IN_SAMPLE 8 /* as at the hub of a pupil with as many spiders */

/* Along x and y, in pupil radii. */
struct pd_segment {
    double centre[2], inverse_rms[2];
    bool is_drawn; /* a number may be left out */
};

/* All zero: there are none. */
struct pd_segments {
    int side_px, count;
    bool has_tilts;
    struct pd_pupil_axes axes;
    int16_t *numbers; /* [row][column]; 0 in gaps */
    struct pd_segment *segments;
};

/* The segments that a square sample of the pupil covers, from 0, and their shares of its open area. */
struct pd_cover {
    float x, y;
    int count;
    int16_t segments[PD_MAX_SEGMENTS_IN_SAMPLE];
    float shares[PD_MAX_SEGMENTS_IN_SAMPLE];
};

/* Fails with PD_ERR_CONFIG, and the cause, if the pixels are not segments' numbers. Else writes the highest. */
enum pd_status pd_segments_count(const float *labels, int side_px, int *count, struct pd_error *err);

/* After a failure pd_segments_free is still due. */
enum pd_status pd_segments_init(struct pd_segments *segments, const struct pd_settings *settings, struct pd_error *err);
void pd_segments_free(struct pd_segments *segments);

static inline int pd_segments_mode_count(const struct pd_segments *segments)
{
    return segments->count * (segments->has_tilts ? 3 : 1);
}

/* Of the sample at (x, y), `width` wide, all in pupil radii. One in a gap or just past the rim has the nearest segment,
 * and one further off has none. */
struct pd_cover pd_segments_cover(const struct pd_segments *segments, double x, double y, double width);

/* Writes each of the segments' modes, averaged over the sample: the pistons, and then any tips and tilts. */
void pd_segments_values(const struct pd_segments *segments, const struct pd_cover *cover, double *values);

/* The sample's mean field, over that of its mean phase. `modes_nm` is laid out as those values are. */
pd_complex pd_segments_edge_factor(const struct pd_segments *segments, const struct pd_cover *cover,
                                   const float *modes_nm, float rad_per_nm);

#endif
