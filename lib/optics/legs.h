/* How the channels are shared out among legs. A leg is the two channels that one state of a backend takes. */
#ifndef PD_OPTICS_LEGS_H
#define PD_OPTICS_LEGS_H

#include "lib/optics/pupil.h"

#define PD_MAX_LEGS PD_MAX_CHANNELS

/* What each channel that a later leg brings adds to a state. */
enum pd_channel_parameter {
    PD_CHANNEL_LOG_GAIN, /* a point's flux */
    PD_CHANNEL_LEVEL,    /* its background, or a scene's offset */
    PD_CHANNEL_TILT,     /* Z2, and then Z3 */
    PD_CHANNEL_PARAMETERS = PD_CHANNEL_TILT + 2,
};

/* The count of those in a state. They lie just before pupil_index. */
int pd_later_parameters(const struct pd_settings *settings);

/* Writes each leg's channels, and returns the count of legs. Channel 0 comes first. A leg of a point that has only one
 * channel names it twice. In a scene, each leg after the first starts from a channel of an earlier one. */
int pd_choose_legs(const struct pd_settings *settings, const struct pd_diversity *diversity,
                   int channels[PD_MAX_LEGS][PD_CHANNELS]);

#endif
