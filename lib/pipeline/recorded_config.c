/* Puts a config's text, files and measured reference into a recording's head, and loads it back from there. */
#include "lib/pipeline/formats.h"

#include <math.h>
#include <string.h>

#include "config/keys.h"
#include "config/source.h"

_Static_assert(PD_CONFIG_FILES <= PD_RECORDING_MAX_FILES, "a recording must hold every file");

static int mode_count_of(const struct pd_config *config)
{
    return config->settings.last_mode - PD_FIRST_MODE + 1;
}

void pd_config_describe(const struct pd_config *config, struct pd_recording_head *head)
{
    head->wavelength_nm = config->settings.wavelength_nm;
    head->basis = pd_config_basis(config);
    head->mode_count = mode_count_of(config);
    head->channel_count = pd_camera_channels(&config->settings);
    head->history_count = config->settings.mirror_is_diversity ? config->settings.channel_count : 0;
    head->output_count = config->output.count;
    head->config_text = config->shared->text;
    head->config_bytes = strlen(config->shared->text) - 1; /* the last line break is the decoder's */
    head->file_count = 0;
    for (const struct pd_config_file *file = config->files; file < config->files + PD_CONFIG_FILES; file++) {
        if (!file->path)
            continue;
        struct pd_recorded_file *recorded = &head->files[head->file_count++];
        *recorded = (struct pd_recorded_file){ .width_px = file->width_px,
                                               .height_px = file->height_px,
                                               .plane_count = pd_config_file_planes_held(file),
                                               .first_plane = file->first_plane,
                                               .stored_plane_count = file->stored_plane_count,
                                               .values = file->values };
        snprintf(recorded->key, sizeof recorded->key, "%.70s", pd_key_label(file->key, file->channel).text);
    }
    head->has_reference = config->output.is_reference_measured;
    memcpy(head->reference_nm, config->output.reference_nm, sizeof head->reference_nm);
}

static bool fits_head(const struct pd_config *config, const struct pd_recording_head *head)
{
    for (int i = 0; head->has_reference && i < head->mode_count; i++)
        if (!isfinite(head->reference_nm[i]))
            return false;
    return mode_count_of(config) == head->mode_count;
}

static enum pd_status read_file(void *recording, int index, float *values, struct pd_error *err)
{
    return pd_recording_read_file(recording, index, values, err);
}

enum pd_status pd_config_from_recording(struct pd_config *config, const char *name,
                                        struct pd_recording_reader *recording, struct pd_error *err)
{
    const struct pd_recording_head *head = pd_recording_head(recording);
    struct pd_stored_file files[PD_RECORDING_MAX_FILES];
    for (int i = 0; i < head->file_count; i++) {
        const struct pd_recorded_file *file = &head->files[i];
        files[i] = (struct pd_stored_file){ file->key,         file->width_px,    file->height_px,
                                            file->plane_count, file->first_plane, file->stored_plane_count };
    }
    const struct pd_file_store store = { files, head->file_count, read_file, recording };
    struct pd_config loaded;
    PD_TRY(pd_config_build(&loaded, name, head->config_text, head->config_bytes, &store, err));
    if (!fits_head(&loaded, head)) {
        pd_config_release(&loaded);
        return pd_source_fail(err, name, 0, "the recorded modes or reference do not fit it; the file is damaged");
    }
    if (head->has_reference)
        pd_output_set_reference(&loaded, head->reference_nm);
    *config = loaded;
    return PD_OK;
}
