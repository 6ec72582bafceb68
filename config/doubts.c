/* What is allowed in a config, but likely to be a mistake. */
#include <math.h>

#include "config/config.h"

void pd_config_tell_doubts(const struct pd_config *config, void (*tell)(const char *doubt, void *listener),
                           void *listener)
{
    const struct pd_geometry *geometry = &config->geometry;
    char doubt[PATH_MAX + 256];
    if (config->settings.object == PD_OBJECT_EXTENDED && geometry->field_lambda_d < PD_GOOD_FIELD_LAMBDA_D) {
        snprintf(doubt, sizeof doubt,
                 "the frame is only %.1f lambda/D wide. Under %g (%.0f pixels), the errors can be much larger than the "
                 "error bars",
                 geometry->field_lambda_d, PD_GOOD_FIELD_LAMBDA_D,
                 ceil(PD_GOOD_FIELD_LAMBDA_D * config->settings.sampling));
        tell(doubt, listener);
    }
    if (config->files[PD_FILE_PUPIL].path && geometry->pupil_span_share < PD_GOOD_PUPIL_SPAN_SHARE) {
        snprintf(doubt, sizeof doubt,
                 "%s: the open part spans only %.0f%% of the image's width, but the sampling and the modes take the "
                 "whole width as the diameter. Crop the image to the aperture, or they are wrong",
                 config->files[PD_FILE_PUPIL].path, 100 * geometry->pupil_span_share);
        tell(doubt, listener);
    }
    if (config->pairing.mode == PD_PAIRING_ALTERNATE && config->pairing.max_skew_us == 0)
        tell("alternating frames see the wavefront at two times, and a change between them does not show in the "
             "misfit. Set pairing.max_skew_us to the time for which it holds still",
             listener);
    if (config->pairing.parity != PD_PARITY_NONE)
        tell("pairing.parity is right only if the focus follows the camera's counter, also after a restart. Otherwise "
             "the channels change places, and the coefficients are wrong",
             listener);
    for (const struct pd_config_file *file = config->files; file < config->files + PD_CONFIG_FILES; file++) {
        if (!file->other_hdu)
            continue;
        snprintf(doubt, sizeof doubt, "%s: only the first image is used, and not the one in HDU %d", file->path,
                 file->other_hdu);
        tell(doubt, listener);
    }
}
