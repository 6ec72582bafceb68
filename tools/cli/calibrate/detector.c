/* phasediv calibrate detector: master frames, and the figures of the config's detector group. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "lib/calibrate/camera.h"
#include "tools/cli/calibrate/calibration.h"
#include "tools/cli/common/command.h"

/* A noisier master flat adds more to a bright scene than it takes out. */
#define GOOD_FLAT_RELATIVE_NOISE 0.003

enum { OPTION_FLATS = 0x100 };
enum master { MASTER_DARK, MASTER_FLAT, MASTER_BAD, MASTERS };

static const struct {
    const char *name, *key, *content;
} masters[MASTERS] = {
    { "dark", "dark_file", "master dark, in counts, with the bias" },
    { "flat", "flat_file", "master flat, free of the dark, median 1" },
    { "bad", "bad_pixel_file", "0 good, 1 erratic, 2 hot, 3 noisy, 4 dead" },
};

struct job {
    struct calibration calibration; /* its files are the darks and then the flats */
    int first_flat;                 /* 0 without flats */
    struct pd_settings any_frames;
    /* Each entry of the config's channels is one camera, however many planes it stands for. */
    int camera_count;
    int first_channels[PD_MAX_CHANNELS]; /* of each */
    struct pd_stack darks[PD_MAX_CHANNELS], flats[PD_MAX_CHANNELS];
    struct pd_camera cameras[PD_MAX_CHANNELS];
    struct calibration_file files[PD_MAX_CHANNELS][MASTERS];
};

static error_t parse_option(int key, char *arg, struct argp_state *state)
{
    struct job *job = state->input;
    struct pair_files *files = &job->calibration.files;
    switch (key) {
    case ARGP_KEY_INIT:
        state->child_inputs[0] = state->child_inputs[1] = &job->calibration;
        files->paths = calloc((size_t)state->argc, sizeof *files->paths);
        return files->paths ? 0 : ENOMEM;
    case OPTION_FLATS:
        if (files->path_count == 0)
            argp_error(state, "the files of darks come before --flats");
        job->first_flat = job->first_flat ? job->first_flat : files->path_count;
        __attribute__((fallthrough));
    case ARGP_KEY_ARG:
        files->paths[files->path_count++] = arg;
        return 0;
    default:
        return ARGP_ERR_UNKNOWN;
    }
}

typedef enum pd_status stack_pass(struct pd_stack *stack, const float *pixels, struct pd_error *err);

/* `darks` are the finished stacks if these are flats, and otherwise NULL. */
static enum pd_status run_pass(struct job *job, struct pd_stack *stacks, const struct pd_stack *darks, stack_pass *pass,
                               int64_t *done, struct pd_error *err)
{
    struct calibration *calibration = &job->calibration;
    pair_source_rewind(calibration->source);
    for (int64_t index = 0; index < pair_source_count(calibration->source); index++) {
        struct pd_pair pair;
        PD_TRY(pair_source_next(calibration->source, &pair, err));
        for (int channel = 0; channel < pair_source_channel_count(calibration->source); channel++) {
            const int c = calibration->instrument.config.entries[channel].index;
            const struct pd_frame *frame = &pair.frames[channel];
            const char *path = pair_source_path(calibration->source, channel);
            const struct pd_stack *first = darks ? &darks[c] : &stacks[c];
            if (first->count_px && (frame->width_px != first->width_px || frame->height_px != first->height_px))
                return pd_fail(err, PD_ERR_INPUT,
                               "%s: a frame of channel %d is %d x %d px, but its first dark is %d x %d", path, channel,
                               frame->width_px, frame->height_px, first->width_px, first->height_px);
            if (!stacks[c].count_px)
                PD_TRY(pd_stack_init(&stacks[c], frame->width_px, frame->height_px, darks ? darks[c].mean_counts : NULL,
                                     err));
            struct pd_error cause;
            if (pass(&stacks[c], frame->pixels, &cause) != PD_OK)
                return pd_fail(err, cause.status, "%s: pair %" PRId64 ": %s", path, index, cause.message);
        }
        progress_update(&calibration->progress, ++*done);
        if (command_interrupted())
            return pd_fail(err, PD_ERR_SYSTEM, "interrupted");
    }
    return PD_OK;
}

static enum pd_status stack_files(struct job *job, const struct pair_files *files, struct pd_stack *stacks,
                                  const struct pd_stack *darks, struct pd_error *err)
{
    struct calibration *calibration = &job->calibration;
    const char *kind = darks ? "flats" : "darks";
    if (files->layout == CUBES_CHANNELS && files->path_count != job->any_frames.channel_count)
        return pd_fail(err, PD_ERR_INPUT, "--cubes=channels needs exactly %d files of %s, not %d",
                       job->any_frames.channel_count, kind, files->path_count);
    pair_source_close(&calibration->source);
    PD_TRY(pair_source_open(&calibration->source, files, &job->any_frames, err));
    const int64_t count = pair_source_count(calibration->source);
    if (count < PD_MIN_STACKED_FRAMES)
        return pd_fail(err, PD_ERR_INPUT,
                       "%s: too few %s: %" PRId64
                       " for each channel, where it takes %d to tell a cosmic ray from a bad pixel",
                       files->paths[0], kind, count, PD_MIN_STACKED_FRAMES);

    int64_t done = 0;
    calibration->progress = progress_start(darks ? "readings of flats" : "readings of darks", 2 * count);
    PD_TRY(run_pass(job, stacks, darks, pd_stack_scan, &done, err));
    for (int c = 0; c < job->camera_count; c++)
        pd_stack_set_limits(&stacks[c]);
    PD_TRY(run_pass(job, stacks, darks, pd_stack_add, &done, err));
    for (int c = 0; c < job->camera_count; c++)
        pd_stack_finish(&stacks[c]);
    progress_clear(&calibration->progress);
    return PD_OK;
}

static void describe_camera(struct job *job, int index, json_t *list)
{
    const int first = job->first_channels[index], count = job->calibration.instrument.config.entries[first].count;
    char name[48];
    if (count > 1)
        snprintf(name, sizeof name, "Channels %d to %d", first, first + count - 1);
    else
        snprintf(name, sizeof name, "Channel %d", first);
    struct advice *advice = &job->calibration.advice;
    const struct pd_camera *camera = &job->cameras[index];
    const int64_t *defects = camera->defect_counts, all_px = (int64_t)job->darks[index].count_px;
    const int64_t bad_px = all_px - defects[PD_DEFECT_NONE];
    advice_add_finding(advice,
                       "%s: bias %.6g counts and read noise %.3g counts, from %" PRId64 " darks. %" PRId64
                       " bad pixels: %" PRId64 " hot, %" PRId64 " noisy, %" PRId64 " dead, %" PRId64
                       " erratic. %" PRId64 " values were left out as cosmic rays.",
                       name, advice_round(camera->bias_counts, camera->bias_sigma_counts), camera->read_noise_counts,
                       job->darks[index].frame_count, bad_px, defects[PD_DEFECT_HOT], defects[PD_DEFECT_NOISY],
                       defects[PD_DEFECT_DEAD], defects[PD_DEFECT_ERRATIC], camera->rejected_count);
    if ((double)bad_px > job->any_frames.gates.max_bad * (double)all_px)
        advice_add_finding(
            advice, "That is %.0f%% of the frame. If it is as much of the cut, validity.max_bad refuses every pair.",
            100 * (double)bad_px / (double)all_px);
    if (camera->glow_counts > 0)
        advice_add_finding(
            advice,
            "WARNING: a patch of its darks is %.0f counts above the rest. Unless that is the camera's own glow, "
            "light reached it, and would be taken off every frame: block the source, and record them again.",
            camera->glow_counts);
    if (camera->read_noise_counts == 0)
        advice_add_finding(advice,
                           "The darks do not vary: they are copies, or the camera clips them. Raise its black level.");
    if (camera->flat)
        advice_add_finding(
            advice, "Its %" PRId64 " flats have %.0f counts of light, and leave %.2g%% of noise in the master.%s",
            job->flats[index].frame_count, camera->flat_counts, 100 * camera->flat_noise_share,
            camera->flat_noise_share > GOOD_FLAT_RELATIVE_NOISE ? " For a bright scene, take more." : "");
    if (camera->gain_status == PD_GAIN_TOO_FAINT)
        advice_add_finding(advice, "They give no electrons per count: their photon noise is under the read noise.");
    if (camera->gain_status == PD_GAIN_CORRELATED)
        advice_add_finding(advice,
                           "They give no electrons per count: neighbouring pixels change together, so the light's "
                           "pattern moves, or the frames have been processed.");

    json_array_append_new(
        list,
        json_pack("{so so so? so? sI sI}", "bias_counts",
                  advice_measurement(camera->bias_counts, camera->bias_sigma_counts), "read_noise_counts",
                  advice_measurement(camera->read_noise_counts, camera->read_noise_sigma_counts), "electrons_per_count",
                  camera->gain_status == PD_GAIN_MEASURED
                      ? advice_measurement(camera->electrons_per_count, camera->electrons_per_count_sigma)
                      : NULL,
                  "flat_noise_share", camera->flat ? json_real(camera->flat_noise_share) : NULL, "bad_px",
                  (json_int_t)bad_px, "rejected_values", (json_int_t)camera->rejected_count));
}

/* The config has one figure for all cameras. */
static void set_shared(struct job *job, const char *key, const double *values, const double *sigmas)
{
    double mean = 0, sigma = 0;
    int low = 0, high = 0;
    for (int c = 0; c < job->camera_count; c++) {
        mean += values[c] / job->camera_count;
        sigma = hypot(sigma, sigmas[c] / job->camera_count);
        low = values[c] < values[low] ? c : low;
        high = values[c] > values[high] ? c : high;
    }
    config_setting_t *setting =
        advice_set_number(advice_group(&job->calibration.advice, "detector"), key, advice_round(mean, sigma));
    if (values[high] - values[low] > 3 * hypot(sigmas[low], sigmas[high]))
        advice_comment(setting, "the mean of %.6g +- %.2g %s %.6g +- %.2g", advice_round(values[low], sigmas[low]),
                       sigmas[low], job->camera_count == 2 ? "and" : "to", advice_round(values[high], sigmas[high]),
                       sigmas[high]);
    else
        advice_comment(setting, "+- %.2g", sigma);
}

static void advise(struct job *job)
{
    struct advice *advice = &job->calibration.advice;
    json_t *list = json_array();
    json_object_set_new(advice->figures, "channels", list);
    const struct pd_camera *cameras = job->cameras;
    bool has_gain = true;
    for (int c = 0; c < job->camera_count; c++)
        has_gain = has_gain && cameras[c].gain_status == PD_GAIN_MEASURED;
    const double configured_gain = job->any_frames.electrons_per_count;

    double bias[PD_MAX_CHANNELS] = { 0 }, bias_sigma[PD_MAX_CHANNELS] = { 0 }, gain[PD_MAX_CHANNELS] = { 0 };
    double gain_sigma[PD_MAX_CHANNELS] = { 0 }, noise[PD_MAX_CHANNELS] = { 0 }, noise_sigma[PD_MAX_CHANNELS] = { 0 };
    for (int c = 0; c < job->camera_count; c++) {
        describe_camera(job, c, list);
        bias[c] = cameras[c].bias_counts;
        bias_sigma[c] = cameras[c].bias_sigma_counts;
        gain[c] = has_gain ? cameras[c].electrons_per_count : configured_gain;
        gain_sigma[c] = has_gain ? cameras[c].electrons_per_count_sigma : 0;
        noise[c] = gain[c] * cameras[c].read_noise_counts;
        noise_sigma[c] =
            hypot(gain[c] * cameras[c].read_noise_sigma_counts, gain_sigma[c] * cameras[c].read_noise_counts);
    }
    set_shared(job, "bias", bias, bias_sigma);
    if (has_gain)
        set_shared(job, "electrons_per_count", gain, gain_sigma);
    else
        advice_add_finding(advice, "The read noise below takes %g electrons per count, as the config does.",
                           configured_gain);
    set_shared(job, "read_noise", noise, noise_sigma);
}

static enum pd_status create_files(struct job *job, struct pd_error *err)
{
    struct advice *advice = &job->calibration.advice;
    for (int c = 0; c < job->camera_count; c++) {
        for (int m = 0; m < MASTERS; m++) {
            if (m == MASTER_FLAT && !job->first_flat)
                continue;
            char name[16];
            snprintf(name, sizeof name, "%s%d", masters[m].name, job->first_channels[c]);
            PD_TRY(calibration_create(&job->calibration, name, &job->files[c][m], err));
            PD_TRY(advice_set_path(advice, advice_entry(advice, c), masters[m].key, job->files[c][m].path, err));
        }
    }
    return PD_OK;
}

static enum pd_status measure_camera(struct job *job, int index, struct pd_error *err)
{
    struct pd_camera *camera = &job->cameras[index];
    const struct pd_stack *darks = &job->darks[index];
    struct pd_error cause;
    if (pd_camera_measure(camera, darks, job->first_flat ? &job->flats[index] : NULL, &cause) != PD_OK)
        return pd_fail(err, cause.status, "channel %d: %s", job->first_channels[index], cause.message);
    const void *pixels[MASTERS] = { camera->dark_counts, camera->flat, camera->defects };
    for (int m = 0; m < MASTERS; m++) {
        const struct pd_frame image = { pixels[m], m == MASTER_BAD ? PD_PIXEL_U8 : PD_PIXEL_F32, darks->width_px,
                                        darks->height_px };
        if (pixels[m])
            PD_TRY(calibration_write(&job->files[index][m], NULL, masters[m].content, &image, err));
    }
    return PD_OK;
}

static enum pd_status run(struct job *job, struct pd_error *err)
{
    struct calibration *calibration = &job->calibration;
    PD_TRY(calibration_begin(calibration, err));
    job->any_frames = calibration_any_frames(calibration);
    const struct pd_config *config = &calibration->instrument.config;
    for (int c = 0; c < pd_camera_channels(&config->settings); c += config->entries[c].count)
        job->first_channels[job->camera_count++] = c;
    if (job->camera_count == 1 && calibration->files.layout != CUBES_CHANNELS) /* then any number of frames will do */
        job->any_frames.channel_count = 1;
    PD_TRY(create_files(job, err));

    struct pair_files darks = calibration->files, flats = darks;
    darks.path_count = job->first_flat ? job->first_flat : darks.path_count;
    flats.paths += darks.path_count;
    flats.path_count -= darks.path_count;
    PD_TRY(stack_files(job, &darks, job->darks, NULL, err));
    if (job->first_flat)
        PD_TRY(stack_files(job, &flats, job->flats, job->darks, err));
    for (int c = 0; c < job->camera_count; c++)
        PD_TRY(measure_camera(job, c, err));
    for (int c = 0; c < job->camera_count; c++)
        for (int m = 0; m < MASTERS; m++)
            if (job->files[c][m].writer)
                PD_TRY(pd_fits_commit(&job->files[c][m].writer, err));
    advise(job);
    return PD_OK;
}

int calibrate_detector(int argc, char **argv)
{
    static const struct argp_option options[] = {
        { "flats", OPTION_FLATS, "FILE", 0, "This file, and all that follow it, hold flats", 0 },
        { 0 },
    };
    static const struct argp_child children[] = { { .argp = &calibration_argp },
                                                  { .argp = &calibration_prefix_argp },
                                                  { 0 } };
    static const struct argp argp = {
        .options = options,
        .parser = parse_option,
        .args_doc = "-c CFG DARKS... [--flats FLATS...]",
        .doc = "Writes each channel's master dark, flat and bad-pixel map, and measures the bias, the read noise and "
               "the electrons per count.\v"
               "Frames pair up as for solve. Take darks and flats at the exposure time of the sensor's own frames. The "
               "files written are PREFIX-dark0.fits, PREFIX-flat0.fits, PREFIX-bad0.fits, and the same for each other "
               "channel. An entry of the config's channels that has a count is one camera, and gets one set. If it is "
               "the only entry, any number of frames will do.\n\n"
               "Examples:\n"
               "  phasediv calibrate detector -c sensor.cfg darks.fits --flats flats.fits\n"
               "  phasediv calibrate detector -c sensor.cfg --cubes=channels d0.fits d1.fits",
        .children = children,
    };
    struct job job = { 0 };
    if (argp_parse(&argp, argc, argv, ARGP_IN_ORDER, NULL, &job) != 0)
        return COMMAND_EXIT_USAGE;

    struct pd_error err = { 0 };
    const enum pd_status status = run(&job, &err);
    for (int c = 0; c < job.camera_count; c++) {
        for (int m = 0; m < MASTERS; m++)
            pd_fits_discard(&job.files[c][m].writer);
        pd_camera_free(&job.cameras[c]);
        pd_stack_free(&job.darks[c]);
        pd_stack_free(&job.flats[c]);
    }
    free(job.calibration.files.paths);
    return calibration_finish(&job.calibration, status, &err);
}
