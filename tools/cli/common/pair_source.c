/* Works out which frame of which file is which channel, and reads, splits and sums the pairs. */
#include "tools/cli/common/pair_source.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "lib/pipeline/pairing/coadd.h"
#include "proto/control/json.h"
#include "tools/cli/common/command.h"
#include "tools/cli/common/frame_cursor.h"

enum { OPTION_CUBES = 0x1100, OPTION_PLANES };

static const struct argp_option options[] = {
    { "cubes", OPTION_CUBES, "LAYOUT", 0,
      "How to read files of several frames: 'channels' (the first file is channel 0, the second channel 1, ...) or "
      "'pairs' (the channels alternate within each file)",
      0 },
    { "planes", OPTION_PLANES, "LIST", 0,
      "Take only these planes of each stack, counted from 1 and in this order: 2,5,8, or 3-9, or 1-21-3 for every "
      "third",
      0 },
    { 0 },
};

static error_t parse_option(int key, char *arg, struct argp_state *state)
{
    struct pair_files *files = state->input;
    struct pd_error why;
    switch (key) {
    case OPTION_PLANES:
        if (pd_plane_list_parse(&files->planes, arg, &why) != PD_OK)
            argp_error(state, "--planes: %s", why.message);
        return 0;
    case OPTION_CUBES:
        if (strcmp(arg, "channels") != 0 && strcmp(arg, "pairs") != 0)
            argp_error(state, "--cubes is '%s'; expected 'channels' or 'pairs'", arg);
        files->layout = strcmp(arg, "channels") == 0 ? CUBES_CHANNELS : CUBES_PAIRS;
        return 0;
    case ARGP_KEY_ARGS:
        files->paths = state->argv + state->next;
        files->path_count = state->argc - state->next;
        state->next = state->argc;
        return 0;
    case ARGP_KEY_END:
        if (files->path_count == 0)
            argp_error(state, "no FITS files or TIFFs given");
        return 0;
    default:
        return ARGP_ERR_UNKNOWN;
    }
}

const struct argp pair_files_argp = { .options = options, .parser = parse_option };

struct pair_source {
    const struct pd_settings *settings;
    struct frame_file *files;
    struct pd_plane_list planes;
    int file_count, channel_count;
    bool file_per_channel, is_split;
    int summed_count; /* of the files' pairs, in each that is given */
    struct coadd coadd;
    void *sum;
    struct frame_cursor cursors[PD_MAX_CHANNELS]; /* only the first is used unless each channel has its file */
    int64_t pair_count;
    float *pixels[PD_MAX_CHANNELS];
    size_t capacity_px[PD_MAX_CHANNELS];
    const char *paths[PD_MAX_CHANNELS]; /* of the last pair */
};

static struct frame_cursor *cursor_of(struct pair_source *source, int channel)
{
    return &source->cursors[source->file_per_channel ? channel : 0];
}

static enum pd_status next_frame(struct pair_source *source, int channel, struct pd_frame *frame, struct pd_error *err)
{
    struct frame_cursor *cursor = cursor_of(source, channel);
    if (channel == 0 || !source->is_split)
        PD_TRY(frame_cursor_advance(cursor, err));
    source->paths[channel] = cursor->files[cursor->file].path;
    *frame =
        (struct pd_frame){ source->pixels[channel], PD_PIXEL_F32, cursor->image->width_px, cursor->image->height_px };
    struct pd_error cause;
    if (pd_settings_check_frame(source->settings, channel, frame, &cause) == PD_OK)
        return PD_OK;
    return pd_image_as_tiff(cursor->reader)
               ? pd_fail(err, cause.status, "%s: %s", source->paths[channel], cause.message)
               : pd_fail(err, cause.status, "%s: HDU %d: %s", source->paths[channel], cursor->image->hdu,
                         cause.message);
}

/* Files of one frame each are the planes of one stack. */
static enum pd_status pick_files(struct pair_source *source, const struct pd_plane_list *planes, struct pd_error *err)
{
    if (planes->highest >= source->file_count)
        return pd_fail(err, PD_ERR_INPUT, "--planes names plane %" PRId64 ", but the files are planes 1 to %d",
                       planes->highest + 1, source->file_count);
    struct frame_file *picked = calloc((size_t)planes->count, sizeof *picked);
    if (!picked)
        return pd_fail(err, PD_ERR_NOMEM, "out of memory");
    for (int64_t i = 0; i < planes->count; i++)
        picked[i] = source->files[pd_plane_list_at(planes, i)];
    free(source->files);
    source->files = picked;
    source->file_count = (int)planes->count;
    return PD_OK;
}

static enum pd_status pick_planes(struct pair_source *source, const struct pd_plane_list *planes, struct pd_error *err)
{
    bool are_planes = source->file_count > 1 && !source->file_per_channel;
    for (int f = 0; f < source->file_count; f++)
        are_planes = are_planes && source->files[f].frame_count == 1;
    if (are_planes)
        return pick_files(source, planes, err);
    for (int f = 0; f < source->file_count; f++)
        PD_TRY(frame_file_pick(&source->files[f], planes, err));
    return PD_OK;
}

/* ImageJ's channels may be colours, each with its own stack, or the config's channels, with a slice for each pair. */
static enum pd_status check_hyperstack(const struct frame_file *file, int frames_in_pair, struct pd_error *err)
{
    const int channel_count = file->imagej_channels;
    const int64_t slice_count = file->stack_planes / channel_count;
    if (channel_count != frames_in_pair || slice_count == frames_in_pair)
        return pd_fail(err, PD_ERR_INPUT,
                       "%s is a hyperstack of %d channels and %" PRId64 " slices. Say which planes are meant: --planes "
                       "1-%" PRId64 "-%d takes the slices of its first channel",
                       file->path, channel_count, slice_count, file->stack_planes, channel_count);
    command_note("%s: taking the hyperstack's %d channels as the config's, and each slice as a pair", file->path,
                 channel_count);
    return PD_OK;
}

/* A pair that began in the middle of one stack and ended in the next would have its planes in the wrong channels. */
static enum pd_status check_stacks(const struct pair_source *source, const struct frame_file *file,
                                   struct pd_error *err)
{
    const int needed = source->is_split || source->file_per_channel ? 1 : source->channel_count;
    if (file->imagej_channels > 1 && !file->planes)
        return check_hyperstack(file, needed, err);
    const int64_t count = file->planes ? file->planes->count : file->stack_planes;
    const bool has_other_stacks = source->file_count > 1 || file->frame_count > count;
    if (count % needed == 0 || (needed % count == 0 && has_other_stacks && (file->planes || !file->has_stack_axis)))
        return PD_OK;
    if (file->planes)
        return pd_fail(err, PD_ERR_INPUT,
                       "%s: --planes picks %" PRId64 ", but the config has %d channels; pick a plane for each",
                       file->path, count, needed);
    if (file->has_stack_axis)
        return pd_fail(err, PD_ERR_INPUT, "%s holds stacks of %" PRId64 " planes, but the config has %d channels; %s",
                       file->path, count, needed,
                       count > needed ? "pick a plane for each with --planes" : "give it a channel for each plane");
    return PD_OK;
}

static enum pd_status check_layout(const struct pair_source *source, enum cube_layout layout, struct pd_error *err)
{
    const struct frame_file *files = source->files;
    if (source->is_split && source->file_per_channel)
        return pd_fail(err, PD_ERR_INPUT,
                       "--cubes=channels does not go with pairing.mode \"split\", where each frame has every channel");
    if (source->file_per_channel && source->file_count != source->channel_count)
        return pd_fail(err, PD_ERR_INPUT, "--cubes=channels needs exactly %d files, one for each channel, not %d",
                       source->channel_count, source->file_count);
    bool are_cubes = source->file_count == source->channel_count && source->file_count > 1;
    for (int f = 0; f < source->file_count; f++)
        are_cubes = are_cubes && files[f].is_cube;
    if (!source->is_split && layout == CUBES_UNSTATED && are_cubes)
        return pd_fail(err, PD_ERR_INPUT,
                       "%s %s %s are %s cubes, which is ambiguous. Add --cubes=channels if the first is channel 0 "
                       "and the second channel 1, or --cubes=pairs if the channels alternate within each",
                       files[0].path, source->file_count == 2 ? "and" : "to", files[source->file_count - 1].path,
                       source->file_count == 2 ? "both" : "all");
    for (int f = 1; f < source->file_count && source->file_per_channel; f++)
        if (files[f].frame_count != files[0].frame_count)
            return pd_fail(err, PD_ERR_INPUT,
                           "%s has %" PRId64 " frames and %s has %" PRId64 "; --cubes=channels needs the same number",
                           files[0].path, files[0].frame_count, files[f].path, files[f].frame_count);
    return PD_OK;
}

/* Goes over the headers once more, now that each frame's channel is known. */
static enum pd_status check_frames(struct pair_source *source, struct pd_error *err)
{
    int64_t frame_count = 0;
    for (int f = 0; f < source->file_count; f++)
        frame_count += source->files[f].frame_count * (source->is_split ? source->channel_count : 1);
    for (int64_t i = 0; i < frame_count; i++) {
        struct pd_frame frame;
        PD_TRY(next_frame(source, (int)(i % source->channel_count), &frame, err));
    }
    if (frame_count % source->channel_count != 0 && source->channel_count != 2)
        return pd_fail(err, PD_ERR_INPUT, "%s: %" PRId64 " frame%s%s, but the config has %d channels; %s",
                       source->paths[0], frame_count, frame_count == 1 ? "" : "s",
                       source->file_count > 1 ? " over all the files" : "", source->channel_count,
                       frame_count > source->channel_count ? "pick a plane for each with --planes"
                                                           : "give it a channel for each frame");
    if (frame_count % source->channel_count != 0)
        return pd_fail(err, PD_ERR_INPUT,
                       "%s: an odd number of frames (%" PRId64 "%s), so the last has no partner; frames pair up as "
                       "channel 0, channel 1, channel 0, ... To pick two of a stack, give --planes",
                       source->paths[0], frame_count, source->file_count > 1 ? " over all the files" : "");
    const int64_t pair_count = frame_count / source->channel_count;
    source->pair_count = pair_count / source->summed_count;
    if (source->pair_count == 0)
        return pd_fail(err, PD_ERR_INPUT, "%s: too few pairs (%" PRId64 ") for one sum, since pairing.coadd is %d",
                       source->paths[0], pair_count, source->summed_count);
    if (pair_count % source->summed_count != 0)
        command_warn("leaving out the last %" PRId64 " of %" PRId64 " pairs, too few for a sum of pairing.coadd = %d",
                     pair_count % source->summed_count, pair_count, source->summed_count);
    pair_source_rewind(source);
    return PD_OK;
}

static void announce_channels(const struct pair_source *source)
{
    const struct frame_file *files = source->files;
    if (source->file_count == 1 && source->channel_count > 2 && !source->is_split && !files[0].planes &&
        files[0].imagej_channels == 1 && files[0].stack_planes > source->channel_count)
        command_note("%s: taking its stack of %" PRId64
                     " planes as several of %d; to pick from it instead, give --planes",
                     files[0].path, files[0].stack_planes, source->channel_count);
    if (source->file_count == 1 || source->channel_count == 1 || source->is_split)
        return;
    if (source->file_per_channel || files[0].frame_count == 1)
        command_note("channel 0 is %s, channel 1 is %s%s", files[0].path, files[1].path,
                     source->file_count == 2 ? "" : ", and so on in turn");
    else
        command_note("the channels alternate within each file, starting with channel 0 in %s", files[0].path);
    for (int f = 0; f + 1 < source->file_count && !source->file_per_channel; f++) {
        if (files[f].frame_count > 1 && files[f].frame_count % source->channel_count != 0) {
            command_warn("%s has %" PRId64
                         " frames, which is no multiple of the %d channels, so a pair spans two files",
                         files[f].path, files[f].frame_count, source->channel_count);
            break;
        }
    }
}

static enum pd_status open_source(struct pair_source *source, const struct pair_files *files, struct pd_error *err)
{
    if (source->settings->mirror_is_diversity && !files->mirror_path)
        return pd_fail(err, PD_ERR_INPUT,
                       "under estimator.mirror_frames, frames mean nothing without the mirror's moves; give them to "
                       "`phasediv solve` or `phasediv replay` with --mirror FILE, or give those a recording");
    source->file_count = files->path_count;
    source->channel_count = pd_camera_channels(source->settings);
    source->file_per_channel = files->layout == CUBES_CHANNELS;
    source->is_split = files->is_split;
    source->summed_count = files->coadd > 1 ? files->coadd : 1;
    if (source->summed_count > 1)
        PD_TRY(coadd_init(&source->coadd, source->settings, err));
    source->files = calloc((size_t)files->path_count, sizeof *source->files);
    if (!source->files)
        return pd_fail(err, PD_ERR_NOMEM, "out of memory");
    for (int f = 0; f < files->path_count; f++)
        PD_TRY(frame_file_scan(&source->files[f], files->paths[f], source->settings, err));
    source->planes = files->planes;
    if (files->planes.count)
        PD_TRY(pick_planes(source, &source->planes, err));
    PD_TRY(check_layout(source, files->layout, err));
    for (int f = 0; f < source->file_count; f++)
        PD_TRY(check_stacks(source, &source->files[f], err));
    source->cursors[0] = (struct frame_cursor){ .files = source->files, .file_count = source->file_count };
    for (int c = 0; c < source->channel_count && source->file_per_channel; c++)
        source->cursors[c] = (struct frame_cursor){ .files = &source->files[c], .file_count = 1 };
    PD_TRY(check_frames(source, err));
    announce_channels(source);
    return PD_OK;
}

enum pd_status pair_source_open(struct pair_source **source, const struct pair_files *files,
                                const struct pd_settings *settings, struct pd_error *err)
{
    *source = calloc(1, sizeof **source);
    if (!*source)
        return pd_fail(err, PD_ERR_NOMEM, "out of memory");
    (*source)->settings = settings;
    const enum pd_status status = open_source(*source, files, err);
    if (status != PD_OK)
        pair_source_close(source);
    return status;
}

enum pd_status pair_source_open_configured(struct pair_source **source, const struct pair_files *files,
                                           const struct pd_config *config, struct pd_error *err)
{
    struct pair_files configured = *files;
    configured.is_split = config->pairing.mode == PD_PAIRING_SPLIT;
    configured.coadd = config->pairing.coadd;
    return pair_source_open(source, &configured, &config->settings, err);
}

void pair_source_close(struct pair_source **source)
{
    if (!*source)
        return;
    for (int c = 0; c < PD_MAX_CHANNELS; c++) {
        frame_cursor_close(&(*source)->cursors[c]);
        free((*source)->pixels[c]);
    }
    coadd_free(&(*source)->coadd);
    free((*source)->sum);
    free((*source)->files);
    free(*source);
    *source = NULL;
}

int pair_source_channel_count(const struct pair_source *source)
{
    return source->channel_count;
}

int64_t pair_source_count(const struct pair_source *source)
{
    return source->pair_count;
}

static enum pd_status read_pair(struct pair_source *source, struct pd_pair *pair, struct pd_error *err)
{
    for (int c = 0; c < source->channel_count; c++) {
        struct pd_frame *frame = &pair->frames[c];
        PD_TRY(next_frame(source, c, frame, err));
        if (c > 0 && source->is_split) {
            frame->pixels = source->pixels[0];
            continue;
        }
        const size_t count_px = (size_t)frame->width_px * (size_t)frame->height_px;
        if (count_px > source->capacity_px[c]) {
            float *larger = realloc(source->pixels[c], count_px * sizeof *larger);
            if (!larger)
                return pd_fail(err, PD_ERR_NOMEM, "%s: out of memory for a frame", source->paths[c]);
            source->pixels[c] = larger;
            source->capacity_px[c] = count_px;
        }
        frame->pixels = source->pixels[c];
        const struct frame_cursor *cursor = cursor_of(source, c);
        PD_TRY(pd_image_read_plane(cursor->reader, cursor->plane, source->pixels[c], err));
    }
    return PD_OK;
}

enum pd_status pair_source_next(struct pair_source *source, struct pd_pair *pair, struct pd_error *err)
{
    PD_TRY(read_pair(source, pair, err));
    if (source->summed_count == 1)
        return PD_OK;
    free(source->sum);
    if (!(source->sum = malloc(coadd_bytes(&source->coadd, pair))))
        return pd_fail(err, PD_ERR_NOMEM, "%s: out of memory for a sum", source->paths[0]);
    coadd_begin(&source->coadd, pair, source->sum);
    coadd_add(&source->coadd, pair);
    while (source->coadd.count < source->summed_count) {
        PD_TRY(read_pair(source, pair, err));
        if (!coadd_has_shape_of(&source->coadd, pair))
            return pd_fail(err, PD_ERR_INPUT, "%s: the frames change in size within a sum of pairing.coadd = %d pairs",
                           source->paths[0], source->summed_count);
        coadd_add(&source->coadd, pair);
    }
    *pair = coadd_finish(&source->coadd);
    return PD_OK;
}

const char *pair_source_path(const struct pair_source *source, int channel)
{
    return source->paths[channel];
}

json_t *pair_source_json_paths(const struct pair_source *source)
{
    json_t *paths = json_array();
    for (int c = 0; c < source->channel_count; c++)
        json_array_append_new(paths, json_text(source->paths[c]));
    return paths;
}

void pair_source_rewind(struct pair_source *source)
{
    for (int c = 0; c < source->channel_count; c++)
        frame_cursor_rewind(&source->cursors[c]);
}
