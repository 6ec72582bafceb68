/* What every calibration does: its common options, sampling the frames, naming its files and finishing. */
#include "tools/cli/calibrate/calibration.h"

#include <string.h>

#include "tools/cli/common/command.h"

/* A set of pairs stops short of this many pixels of its regions of interest: more add time and little else. */
#define MAX_RECORDED_PX (8 << 20)
#define MIN_RECORDED_PAIRS 4

enum { OPTION_JSON = 0x200, OPTION_PREFIX };

static error_t parse_option(int key, char *arg, struct argp_state *state)
{
    struct calibration *calibration = state->input;
    if (key == OPTION_JSON)
        calibration->json = true;
    else if (key == OPTION_PREFIX)
        calibration->prefix = arg;
    else
        return ARGP_ERR_UNKNOWN;
    return 0;
}

static error_t parse_with_children(int key, char *arg, struct argp_state *state)
{
    struct calibration *calibration = state->input;
    if (key != ARGP_KEY_INIT)
        return parse_option(key, arg, state);
    state->child_inputs[0] = &calibration->config_path;
    state->child_inputs[1] = &calibration->backend;
    state->child_inputs[2] = &calibration->files;
    return 0;
}

static const struct argp_option options[] = {
    { "json", OPTION_JSON, NULL, 0, "Print one JSON line, with the figures, the findings and the config's lines", 0 },
    { 0 },
};
static const struct argp_child children[] = {
    { .argp = &command_config_argp },
    { .argp = &command_backend_argp },
    { .argp = &pair_files_argp },
    { 0 },
};
const struct argp calibration_argp = { .options = options, .parser = parse_with_children, .children = children };

static const struct argp_option prefix_options[] = {
    { "prefix", OPTION_PREFIX, "PATH", 0,
      "What the names of the files written start with (default: the config's, less its ending)", 0 },
    { 0 },
};
static const struct argp_child prefix_children[] = { { .argp = &command_overwrite_argp }, { 0 } };
const struct argp calibration_prefix_argp = { .options = prefix_options,
                                              .parser = parse_option,
                                              .children = prefix_children };

enum pd_status calibration_begin(struct calibration *calibration, struct pd_error *err)
{
    PD_TRY(instrument_load(&calibration->instrument, calibration->config_path, calibration->backend, err));
    struct pd_config *config = &calibration->instrument.config;
    if (config->pairing.coadd > 1) /* a sum would mix pokes, or places of the source */
        command_note("pairing.coadd does not apply here: each pair is taken as one exposure");
    pd_config_set_coadd(config, 1);
    calibration->files.is_split = config->pairing.mode == PD_PAIRING_SPLIT;
    return advice_open(&calibration->advice, calibration->config_path, err);
}

struct pd_settings calibration_any_frames(const struct calibration *calibration)
{
    struct pd_settings settings = calibration->instrument.config.settings;
    const int height_px = pd_frame_height_px(&settings);
    settings.frame_px = settings.frame_height_px = height_px < settings.frame_px ? height_px : settings.frame_px;
    memset(settings.channels, 0, sizeof settings.channels);
    settings.channel_count = pd_camera_channels(&settings);
    settings.mirror_is_diversity = false;
    return settings;
}

static void show_fit(void *context)
{
    struct calibration *calibration = context;
    progress_update(&calibration->progress, ++calibration->fit_count);
}

enum pd_status calibration_record(struct calibration *calibration, const struct pd_settings *settings,
                                  struct pd_error *err)
{
    struct pd_pair_set *pair_set = &calibration->pair_set;
    *pair_set = (struct pd_pair_set){ .backend = calibration->instrument.backend.name,
                                      .on_progress = show_fit,
                                      .progress_context = calibration };
    if (settings->mirror_is_diversity)
        return pd_fail(err, PD_ERR_CONFIG,
                       "%s: the mirror is the diversity, and files do not say how it moved; calibrate with a config "
                       "that has a channel for each of its shapes",
                       calibration->config_path);
    PD_TRY(pair_source_open(&calibration->source, &calibration->files, settings, err));
    const int channel_count = settings->channel_count;
    const int64_t total = pair_source_count(calibration->source);
    int64_t wanted = MAX_RECORDED_PX / (channel_count * settings->frame_px * pd_frame_height_px(settings));
    wanted = wanted > MIN_RECORDED_PAIRS ? wanted : MIN_RECORDED_PAIRS;
    wanted = wanted < PD_MAX_SET_PAIRS ? wanted : PD_MAX_SET_PAIRS;
    wanted = wanted < total ? wanted : total;

    calibration->progress = progress_start("pairs", total);
    for (int64_t index = 0; pair_set->pair_count < wanted; index++) {
        struct pd_pair pair;
        PD_TRY(pair_source_next(calibration->source, &pair, err));
        if (index == pair_set->pair_count * total / wanted)
            PD_TRY(pd_pair_set_add(pair_set, &pair, channel_count, err));
        progress_update(&calibration->progress, index + 1);
    }
    progress_clear(&calibration->progress);
    calibration->progress = progress_start("fits", 0);
    return PD_OK;
}

static enum pd_status protect_inputs(const struct calibration *calibration, const char *output, struct pd_error *err)
{
    for (int f = 0; f < calibration->files.path_count; f++)
        PD_TRY(command_protect_input(output, calibration->files.paths[f], err));
    PD_TRY(command_protect_input(output, calibration->pokes_path, err));
    return instrument_protect_files(output, &calibration->instrument.config, calibration->config_path, err);
}

enum pd_status calibration_create(const struct calibration *calibration, const char *name,
                                  struct calibration_file *file, struct pd_error *err)
{
    const char *prefix = calibration->prefix ? calibration->prefix : calibration->config_path;
    const char *dot = strrchr(prefix, '.');
    const bool has_ending = !calibration->prefix && dot && !strchr(dot, '/');
    const int length = (int)(has_ending ? (size_t)(dot - prefix) : strlen(prefix));
    const char *joint = length == 0 || prefix[length - 1] == '/' ? "" : "-";
    if (snprintf(file->path, sizeof file->path, "%.*s%s%s.fits", length, prefix, joint, name) >= (int)sizeof file->path)
        return pd_fail(err, PD_ERR_INPUT, "--prefix is too long for a file's name");

    struct pd_error cause;
    if (protect_inputs(calibration, file->path, &cause) != PD_OK)
        return pd_fail(err, cause.status, "%s with --prefix", cause.message);
    return command_create_fits(&file->writer, file->path, err);
}

enum pd_status calibration_write(struct calibration_file *file, const char *extension, const char *content,
                                 const struct pd_frame *image, struct pd_error *err)
{
    const int64_t axes[] = { image->width_px, image->height_px };
    PD_TRY(pd_fits_begin_image(file->writer, extension, image->type, 2, axes, err));
    PD_TRY(pd_fits_key_text(file->writer, "CREATOR", argp_program_version, NULL, err));
    PD_TRY(pd_fits_key_text(file->writer, "CONTENT", content, NULL, err));
    return pd_fits_write_plane(file->writer, image->pixels, err);
}

struct flag_list calibration_flag_list(uint32_t flags)
{
    struct flag_list list = { "" };
    for (int bit = 0; pd_flag_text(bit); bit++) {
        const size_t length = strlen(list.text);
        if (flags >> bit & 1)
            snprintf(list.text + length, sizeof list.text - length, "%s%s (%s)", length ? "; " : "",
                     pd_flag_text(bit)->meaning, pd_flag_text(bit)->name);
    }
    return list;
}

void calibration_report_swap(struct advice *advice)
{
    advice->inconclusive = true;
    advice_add_finding(advice, "The channels look swapped: the one that the config gives less defocus is the blurrier "
                               "(channels_swapped). Give the frames in the config's order, or reverse its channels. If "
                               "the order is right, a real defocus cancels the diversity: refocus, or poke less.");
}

int calibration_finish(struct calibration *calibration, enum pd_status status, struct pd_error *err)
{
    progress_clear(&calibration->progress);
    if (status == PD_OK && !command_interrupted())
        status = advice_print(&calibration->advice, calibration->json, err);
    if (status == PD_OK && calibration->advice.inconclusive)
        status = pd_fail(err, PD_ERR_INPUT, "these frames do not settle it; the findings say why");
    advice_close(&calibration->advice);
    pd_pair_set_free(&calibration->pair_set);
    pair_source_close(&calibration->source);
    return command_finish(status, err);
}
