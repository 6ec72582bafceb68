/* The pupil's samples that lie on more than one segment.
 *
 * A backend gives a sample one phase, the mean of its segments'. The mean of their fields is fainter than that and has
 * another phase, by any amount once the step nears half a wave. The tables of amplitude and diversity make up the
 * difference, for one set of pistons at a time. */
#ifndef PD_OPTICS_EDGES_H
#define PD_OPTICS_EDGES_H

#include "kernels/models/inputs.h"
#include "lib/optics/segments.h"

/* All zero: there are none. */
struct pd_edges {
    const struct pd_segments *segments;
    int count, channels;
    struct pd_edge {
        size_t sample;
        float rad_per_nm; /* at its wavelength */
        struct pd_cover cover;
    } * edges;
    float *plain;                        /* [edge][1 + channel]: the amplitude and the diversities, with no step */
    float modes_nm[PD_MAX_BASIS_PLANES]; /* the segments', for which the tables are made */
};

/* After a failure pd_edges_free is still due. */
enum pd_status pd_edges_init(struct pd_edges *edges, const struct pd_segments *segments, size_t samples, int channels,
                             struct pd_error *err);
void pd_edges_free(struct pd_edges *edges);

/* Lists the sample at (x, y), `width` wide in pupil radii, if it is on an edge. */
void pd_edges_note(struct pd_edges *edges, size_t sample, double x, double y, double width, double rad_per_nm);

/* For tables that have just been made as though there were no steps. */
void pd_edges_correct(struct pd_edges *edges, struct pd_optics *optics);

/* Makes the tables those for these modes of the segments. Returns whether they have changed. */
bool pd_edges_follow(struct pd_edges *edges, const float *modes_nm, struct pd_optics *optics);

#endif
