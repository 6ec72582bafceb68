/* The fit of the channels' geometry.
 *
 * How channel 1 lies against channel 0: from the images where they can tell, and otherwise from which orientation the
 * optical model can fit. */
#ifndef PD_CALIBRATE_GEOMETRY_FIT_H
#define PD_CALIBRATE_GEOMETRY_FIT_H

#include "lib/calibrate/align.h"
#include "lib/calibrate/pair_set.h"

struct pd_geometry_fit {
    /* The orientations that fit about as well as the best, as bits by orientation. 0 if none shows the same scene. */
    unsigned candidates;
    struct pd_alignment alignments[PD_ORIENTATIONS]; /* of the region of interest that the settings give */
    double misfits[PD_ORIENTATIONS];                 /* 0 unless the model was tried */
    int best, runner_up;                             /* -1 if there is no other */
    bool looks_swapped;                              /* in the best orientation */

    /* For the best, if it is the only candidate. */
    struct pd_channel channel;
    bool has_moved;                /* its origin */
    double shift_x_px, shift_y_px; /* that is then left, on the sensor's axes */
};

/* The settings and the pairs of two channels alone, as channels 0 and 1. The new set borrows the pixels. */
struct pd_settings pd_settings_of_two(const struct pd_settings *settings, int first, int second);
struct pd_pair_set pd_pair_set_of_two(const struct pd_pair_set *set, int first, int second);

/* For two channels. Channel 1's orientation, scale and rotation in the settings are not used. */
enum pd_status pd_fit_geometry(const struct pd_pair_set *set, const struct pd_settings *settings,
                               struct pd_geometry_fit *fit, struct pd_error *err);

#endif
