/* Checks the recordings on a command line, and reads their pairs as one endless sequence. */
#include "tools/cli/common/recordings.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "tools/cli/common/command.h"

void recordings_require_config(const struct argp_state *state, const char *config_path, const struct pair_files *files)
{
    for (int f = 0; f < files->path_count && !config_path; f++)
        if (pd_is_recording(files->paths[f]))
            return;
    if (!config_path)
        argp_error(state, "no config file; name one with -c CFG. Only a recording needs none, and %s %s",
                   files->paths[0], access(files->paths[0], R_OK) == 0 ? "is not one" : "cannot be opened");
}

static enum pd_status open_next_file(struct recordings *recordings, struct pd_error *err)
{
    pd_recording_close(&recordings->reader);
    recordings->pairs_left = recordings->file_pair_counts[recordings->next_file];
    recordings->path = recordings->files->paths[recordings->next_file];
    recordings->next_file = (recordings->next_file + 1) % recordings->files->path_count;
    return pd_recording_open(&recordings->reader, recordings->path, err);
}

enum pd_status recordings_open(struct recordings *recordings, const struct pair_files *files, struct pd_error *err)
{
    const char *recording = NULL, *other = NULL;
    for (int f = 0; f < files->path_count; f++) {
        if (pd_is_recording(files->paths[f]))
            recording = files->paths[f];
        else if (access(files->paths[f], R_OK) == 0) /* opening it will say what is wrong with any other */
            other = files->paths[f];
    }
    if (!recording)
        return PD_OK;
    if (other)
        return pd_fail(err, PD_ERR_INPUT, "%s is a recording and %s is not; give them separately", recording, other);
    if (files->layout != CUBES_UNSTATED || files->planes.count)
        return pd_fail(err, PD_ERR_INPUT, "%s is a recording, which knows its channels; leave out %s", recording,
                       files->planes.count ? "--planes" : "--cubes");
    if (files->mirror_path)
        return pd_fail(err, PD_ERR_INPUT, "%s is a recording, which has the mirror's moves; leave out --mirror",
                       recording);
    recordings->files = files;
    recordings->file_pair_counts = calloc((size_t)files->path_count, sizeof *recordings->file_pair_counts);
    if (!recordings->file_pair_counts)
        return pd_fail(err, PD_ERR_NOMEM, "no memory for %d files", files->path_count);
    for (int f = 0; f < files->path_count; f++) {
        PD_TRY(open_next_file(recordings, err));
        const int64_t count = pd_recording_pair_count(recordings->reader);
        if (pd_recording_is_cut_short(recordings->reader))
            command_warn("%s is truncated or damaged after %" PRId64 " pair%s", recordings->path, count,
                         count == 1 ? "" : "s");
        recordings->file_pair_counts[f] = count;
        recordings->pair_count += count;
    }
    pd_recording_close(&recordings->reader);
    return recordings->pair_count ? PD_OK : pd_fail(err, PD_ERR_INPUT, "%s: it holds no pair", recordings->path);
}

void recordings_close(struct recordings *recordings)
{
    pd_recording_close(&recordings->reader);
    free(recordings->file_pair_counts);
    recordings->file_pair_counts = NULL;
}

enum pd_status recordings_next(struct recordings *recordings, const struct pd_recorded_pair **pair,
                               struct pd_error *err)
{
    recordings->began_file = recordings->pairs_left == 0;
    while (recordings->pairs_left == 0)
        PD_TRY(open_next_file(recordings, err));
    recordings->pairs_left--;
    PD_TRY(pd_recording_next(recordings->reader, pair, err));
    return *pair ? PD_OK : pd_fail(err, PD_ERR_INPUT, "%s: it has changed while it was read", recordings->path);
}

/* A pair that the sensor was to refuse joined no sum. */
enum pd_status recordings_check_config(const struct recordings *recordings, const struct pd_recorded_pair *pair,
                                       const struct pd_config *config, struct pd_error *err)
{
    const int channel_count = pair->result.channel_count;
    if (config && channel_count != pd_camera_channels(&config->settings))
        return pd_fail(err, PD_ERR_INPUT, "%s was recorded with %d channel%s, and the config of -c has %d",
                       recordings->path, channel_count, channel_count == 1 ? "" : "s",
                       pd_camera_channels(&config->settings));
    const uint32_t coadded = pair->coadded ? pair->coadded : 1;
    if (!config || pair->refusal || coadded == (uint32_t)config->pairing.coadd)
        return PD_OK;
    return pd_fail(err, PD_ERR_INPUT, "%s was recorded with pairing.coadd = %" PRIu32 ", and the config of -c has %d",
                   recordings->path, coadded, config->pairing.coadd);
}
