/* The public face of a config. */
#include "config/instrument.h"

#include <stdlib.h>
#include <string.h>

#include "config/recorded.h"

static void keep_warning(const char *doubt, void *listener)
{
    struct pd_instrument *instrument = listener;
    char **warnings = reallocarray(instrument->warnings, instrument->warning_count + 1, sizeof *warnings);
    if (warnings)
        instrument->warnings = warnings;
    if (warnings && (warnings[instrument->warning_count] = strdup(doubt)))
        instrument->warning_count++;
    else
        instrument->lost_a_warning = true;
}

/* Takes the config over, even on failure. */
static enum pd_status adopt(struct pd_instrument **instrument, struct pd_config *config, struct pd_error *err)
{
    *instrument = calloc(1, sizeof **instrument);
    if (*instrument) {
        pd_config_share(&(*instrument)->config, config);
        pd_config_tell_doubts(config, keep_warning, *instrument);
        if ((*instrument)->lost_a_warning)
            pd_instrument_destroy(instrument);
    }
    pd_config_release(config);
    return *instrument ? PD_OK : pd_fail(err, PD_ERR_NOMEM, "no memory for an instrument");
}

static enum pd_status load_recorded(struct pd_config *config, const char *path, struct pd_error *err)
{
    struct pd_recording_reader *recording;
    PD_TRY(pd_recording_open(&recording, path, err));
    const enum pd_status status = pd_config_from_recording(config, path, recording, err);
    pd_recording_close(&recording);
    return status;
}

enum pd_status pd_instrument_load(struct pd_instrument **instrument, const char *path, struct pd_error *err)
{
    struct pd_config config;
    *instrument = NULL;
    PD_TRY(pd_is_recording(path) ? load_recorded(&config, path, err) : pd_config_load(&config, path, err));
    return adopt(instrument, &config, err);
}

enum pd_status pd_instrument_parse(struct pd_instrument **instrument, const char *name, const char *text,
                                   size_t text_bytes, struct pd_error *err)
{
    struct pd_config config;
    *instrument = NULL;
    PD_TRY(pd_config_parse(&config, name, text, text_bytes, err));
    return adopt(instrument, &config, err);
}

void pd_instrument_destroy(struct pd_instrument **instrument)
{
    if (!*instrument)
        return;
    for (size_t i = 0; i < (*instrument)->warning_count; i++)
        free((*instrument)->warnings[i]);
    free((*instrument)->warnings);
    pd_config_release(&(*instrument)->config);
    free(*instrument);
    *instrument = NULL;
}

const struct pd_settings *pd_instrument_settings(const struct pd_instrument *instrument)
{
    return &instrument->config.settings;
}

const char *pd_instrument_warning(const struct pd_instrument *instrument, size_t index)
{
    return index < instrument->warning_count ? instrument->warnings[index] : NULL;
}

void pd_instrument_summarise(const struct pd_instrument *instrument, struct pd_instrument_summary *summary,
                             size_t summary_bytes)
{
    const struct pd_settings *settings = &instrument->config.settings;
    const struct pd_instrument_summary whole = {
        .wavelength_nm = settings->wavelength_nm,
        .sampling = settings->sampling,
        .obscuration = settings->obscuration,
        .width_px = settings->frame_px,
        .height_px = pd_frame_height_px(settings),
        .last_mode = settings->last_mode,
        .basis = (int32_t)pd_config_basis(&instrument->config),
        .object = (int32_t)settings->object,
        .output_count = instrument->config.output.count,
        .coadd = instrument->config.pairing.coadd,
    };
    memset(summary, 0, summary_bytes);
    memcpy(summary, &whole, summary_bytes < sizeof whole ? summary_bytes : sizeof whole);
}
