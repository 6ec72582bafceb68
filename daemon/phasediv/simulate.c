/* phasediv simulate: frame pairs, and the truth about them, in one FITS file. */
#include <jansson.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "config/config.h"
#include "daemon/phasediv/command.h"
#include "daemon/phasediv/instrument.h"
#include "daemon/phasediv/progress.h"
#include "daemon/phasediv/scene_file.h"
#include "daemon/phasediv/simulate_options.h"
#include "kernels/math/random.h"
#include "proto/fits_reader.h"
#include "proto/fits_writer.h"

#define DEFAULT_RMS_WAVES 0.1
#define DEFAULT_FILL 0.7 /* of the detector's range, at most, in the brightest pixel */

struct job {
    struct simulate_options options;
    struct pd_config config;
    struct scene_file image;
    struct pd_simulator *simulator;
    struct pd_fits_writer *writer;
    int truth_count;         /* coefficients, from PD_FIRST_MODE */
    int width_px, height_px; /* of a plane in the file */
    void *plane;
    double full_counts; /* where a pixel clips */
    int64_t clipped_px;
};

static struct pd_simulated_exposure exposure_of(const struct job *job, int pair)
{
    const struct simulate_options *options = &job->options;
    struct pd_random random = pd_random_seeded(pd_scramble(options->seed) + (uint64_t)pair, PD_STREAM_EXPOSURE);
    struct pd_simulated_exposure exposure = { .noise_seed = pd_random_bits(&random) };
    if (options->jitter_px > 0) {
        exposure.scene_x_px = options->jitter_px * (2 * pd_random_uniform(&random) - 1);
        exposure.scene_y_px = options->jitter_px * (2 * pd_random_uniform(&random) - 1);
    }
    memcpy(exposure.coefficients_nm, options->terms_nm, sizeof exposure.coefficients_nm);
    pd_add_random_aberration(exposure.coefficients_nm, options->last_mode, options->rms_nm, options->seed);
    pd_add_drift(exposure.coefficients_nm, options->last_mode, options->drift_nm, pair, options->pair_count,
                 options->seed);
    return exposure;
}

/* Fills in what the options left to the config. */
static enum pd_status apply_config(struct job *job, struct pd_error *err)
{
    struct simulate_options *options = &job->options;
    struct pd_simulation *simulation = &options->simulation;
    const struct pd_settings *settings = &job->config.settings;

    if (options->rms_nm < 0)
        options->rms_nm = options->last_term ? 0 : DEFAULT_RMS_WAVES * settings->wavelength_nm;
    if (!options->last_mode)
        options->last_mode = settings->last_mode;
    job->truth_count = (int)fmax(fmax(options->last_mode, options->last_term), settings->last_mode) - PD_FIRST_MODE + 1;
    if (options->jitter_px > settings->frame_px / 4.0)
        return pd_fail(err, PD_ERR_CONFIG, "--jitter is %g px; expected at most a quarter of the frame, %g px",
                       options->jitter_px, settings->frame_px / 4.0);

    simulation->read_noise_electrons = job->config.settings.read_noise_electrons;
    simulation->electrons_per_count = job->config.settings.electrons_per_count;
    const enum pd_pixel_type type = simulation->pixel_type;
    job->full_counts = type == PD_PIXEL_U8 ? UINT8_MAX : type == PD_PIXEL_U16 ? UINT16_MAX : INFINITY;
    if (settings->saturation_counts > 0)
        job->full_counts = fmin(job->full_counts, settings->saturation_counts);
    if (settings->bias_counts >= job->full_counts)
        return pd_fail(err, PD_ERR_CONFIG,
                       "%s: a bias of %g counts leaves no room for light below %g; try another --type",
                       options->config_path, settings->bias_counts, job->full_counts);
    const double range_electrons = (job->full_counts - settings->bias_counts) * simulation->electrons_per_count;
    simulation->scene.peak_electrons =
        fmin(simulation->scene.peak_electrons, DEFAULT_FILL * range_electrons / fmax(simulation->gain, 1));
    return PD_OK;
}

/* A plane is as large as the channels' origins need, so that the same config cuts the same frames out again. */
static enum pd_status allocate_plane(struct job *job, struct pd_error *err)
{
    const struct pd_settings *settings = &job->config.settings;
    double spare_x_px = 0, spare_y_px = 0;
    for (const struct pd_channel *channel = settings->channels; channel < settings->channels + PD_CHANNELS; channel++) {
        if (channel->has_origin) { /* rounded up to even, so that the plane has one centre */
            spare_x_px = fmax(spare_x_px, 2 * ceil(channel->origin_x_px / 2.0));
            spare_y_px = fmax(spare_y_px, 2 * ceil(channel->origin_y_px / 2.0));
        }
    }
    if (settings->frame_px + fmax(spare_x_px, spare_y_px) > PD_FITS_MAX_SIDE_PX)
        return pd_fail(err, PD_ERR_CONFIG, "%s: a channel's origin needs frames of more than %d px a side",
                       job->options.config_path, PD_FITS_MAX_SIDE_PX);
    job->width_px = settings->frame_px + (int)spare_x_px;
    job->height_px = settings->frame_px + (int)spare_y_px;
    job->plane = malloc((size_t)job->width_px * job->height_px * sizeof(float));
    return job->plane ? PD_OK : pd_fail(err, PD_ERR_NOMEM, "out of memory for a frame");
}

static enum pd_status create_simulator(struct job *job, struct pd_error *err)
{
    const char *path = job->options.image_path;
    const int frame_px = job->config.settings.frame_px;
    struct pd_scene *scene = &job->options.simulation.scene;
    if (path) {
        PD_TRY(scene_file_read(&job->image, path, err));
        scene->image = job->image.pixels;
        scene->image_width_px = job->image.width_px;
        scene->image_height_px = job->image.height_px;
        if (!scene->on_dark_sky && (scene->image_width_px < frame_px || scene->image_height_px < frame_px))
            command_note("%s: %d x %d px is mirrored to fill the %d px frame; --dark-sky would leave it alone", path,
                         scene->image_width_px, scene->image_height_px, frame_px);
    }
    struct pd_error cause;
    const enum pd_status status =
        pd_simulator_create(&job->simulator, &job->config.settings, &job->options.simulation, &cause);
    if (status == PD_ERR_INPUT && path)
        return pd_fail(err, status, "%s: %s", path, cause.message);
    return status == PD_OK ? PD_OK : pd_fail(err, status, "%s", cause.message);
}

static enum pd_status write_header(const struct job *job, struct pd_error *err)
{
    const struct simulate_options *options = &job->options;
    const struct pd_simulation *simulation = &options->simulation;
    const struct pd_settings *settings = &job->config.settings;
    const struct {
        const char *key, *comment;
        double value;
    } reals[] = {
        { "WAVE_NM", "[nm] wavelength", settings->wavelength_nm },
        { "SAMPLING", "pixels per lambda/D", settings->sampling },
        { "DEFOC0", "[nm] RMS defocus of channel 0", job->config.geometry.defocus_nm_rms[0] },
        { "DEFOC1", "[nm] RMS defocus of channel 1", job->config.geometry.defocus_nm_rms[1] },
        { "BIAS", "[counts]", settings->bias_counts },
        { "EGAIN", "electrons per count", simulation->electrons_per_count },
        { "RDNOISE", "[electrons] read noise", simulation->noisy ? simulation->read_noise_electrons : 0 },
        { "SHIFT_X", "[px] of channel 1", simulation->shift_x_px },
        { "SHIFT_Y", "[px] of channel 1", simulation->shift_y_px },
        { "CH1GAIN", "light in channel 1 over channel 0", simulation->gain },
    };
    PD_TRY(pd_fits_key_text(job->writer, "CREATOR", "phasediv simulate", "these frames are simulated", err));
    PD_TRY(pd_fits_key_text(job->writer, "OBJECT", options->scene_name ? options->scene_name : "image", "scene", err));
    PD_TRY(pd_fits_key_integer(job->writer, "SEED", (int64_t)options->seed, "of scene, wavefront and noise", err));
    for (size_t i = 0; i < sizeof reals / sizeof *reals; i++)
        PD_TRY(pd_fits_key_real(job->writer, reals[i].key, reals[i].value, reals[i].comment, err));
    return PD_OK;
}

static double counts_at(const struct pd_frame *frame, size_t at)
{
    return frame->type == PD_PIXEL_U8    ? ((const uint8_t *)frame->pixels)[at]
           : frame->type == PD_PIXEL_U16 ? ((const uint16_t *)frame->pixels)[at]
                                         : ((const float *)frame->pixels)[at];
}

static enum pd_status write_frame(struct job *job, int channel, const struct pd_frame *frame, struct pd_error *err)
{
    const struct pd_channel *known = &job->config.settings.channels[channel];
    const size_t left = known->has_origin ? known->origin_x_px : (job->width_px - frame->width_px) / 2;
    const size_t top = known->has_origin ? known->origin_y_px : (job->height_px - frame->height_px) / 2;
    const size_t pixel_bytes = pd_pixel_bytes(frame->type), row_bytes = frame->width_px * pixel_bytes;
    memset(job->plane, 0, pixel_bytes * job->width_px * job->height_px);
    for (size_t row = 0; row < (size_t)frame->height_px; row++)
        memcpy((char *)job->plane + ((top + row) * job->width_px + left) * pixel_bytes,
               (const char *)frame->pixels + row * row_bytes, row_bytes);

    for (size_t at = 0; at < (size_t)frame->width_px * frame->height_px; at++)
        job->clipped_px += counts_at(frame, at) >= floor(job->full_counts);
    return pd_fits_write_plane(job->writer, job->plane, err);
}

static enum pd_status write_pair(struct job *job, const struct pd_simulated_exposure *exposure, struct pd_error *err)
{
    struct pd_pair pair;
    PD_TRY(pd_simulator_render(job->simulator, exposure, &pair, err));
    for (int channel = 0; channel < PD_CHANNELS; channel++)
        PD_TRY(write_frame(job, channel, &pair.frames[channel], err));
    return PD_OK;
}

static enum pd_status write_object(struct job *job, const struct pd_simulated_exposure *exposure, struct pd_error *err)
{
    pd_simulator_object(job->simulator, exposure, job->plane);
    return pd_fits_write_plane(job->writer, job->plane, err);
}

static enum pd_status write_truth(struct job *job, const struct pd_simulated_exposure *exposure, struct pd_error *err)
{
    double row[2 + PD_MAX_MODE] = { exposure->scene_x_px, exposure->scene_y_px };
    memcpy(row + 2, exposure->coefficients_nm + PD_FIRST_MODE, job->truth_count * sizeof *row);
    return pd_fits_write_row(job->writer, row, err);
}

static enum pd_status for_each_pair(struct job *job, const char *unit,
                                    enum pd_status (*write)(struct job *, const struct pd_simulated_exposure *,
                                                            struct pd_error *),
                                    struct pd_error *err)
{
    struct progress progress = progress_start(unit, job->options.pair_count);
    enum pd_status status = PD_OK;
    for (int pair = 0; pair < job->options.pair_count && status == PD_OK; pair++) {
        const struct pd_simulated_exposure exposure = exposure_of(job, pair);
        status = command_interrupted() ? pd_fail(err, PD_ERR_SYSTEM, "interrupted") : write(job, &exposure, err);
        progress_update(&progress, pair + 1);
    }
    progress_clear(&progress);
    return status;
}

static enum pd_status write_file(struct job *job, struct pd_error *err)
{
    const struct simulate_options *options = &job->options;
    const int64_t frame_axes[] = { job->width_px, job->height_px, PD_CHANNELS, options->pair_count };
    PD_TRY(pd_fits_begin_image(job->writer, NULL, options->simulation.pixel_type, 4, frame_axes, err));
    PD_TRY(write_header(job, err));
    PD_TRY(for_each_pair(job, "pairs", write_pair, err));

    const struct pd_fits_column columns[] = {
        { "SCENE_X_PX", "pixel", 1 },
        { "SCENE_Y_PX", "pixel", 1 },
        { "COEFFICIENTS_NM", "nm", job->truth_count },
    };
    PD_TRY(pd_fits_begin_table(job->writer, "TRUTH", sizeof columns / sizeof *columns, columns, err));
    PD_TRY(pd_fits_key_integer(job->writer, "FIRSTMOD", PD_FIRST_MODE, "Noll index of the first coefficient", err));
    PD_TRY(for_each_pair(job, "rows", write_truth, err));

    if (options->with_object) {
        const int64_t axes[] = { job->config.settings.frame_px, job->config.settings.frame_px, options->pair_count };
        PD_TRY(pd_fits_begin_image(job->writer, "TRUTH_OBJECT", PD_PIXEL_F32, 3, axes, err));
        PD_TRY(for_each_pair(job, "objects", write_object, err));
    }
    return pd_fits_commit(&job->writer, err);
}

static enum pd_status print_truth_line(const struct job *job, int pair, struct pd_error *err)
{
    const struct pd_simulation *simulation = &job->options.simulation;
    const struct pd_simulated_exposure exposure = exposure_of(job, pair);
    json_t *coefficients = json_array();
    for (int i = 0; i < job->truth_count; i++)
        json_array_append_new(coefficients, json_real(exposure.coefficients_nm[PD_FIRST_MODE + i]));
    json_t *line = json_pack("{si si so sf sf sf sf sf sf}", "pair", pair, "first_mode", PD_FIRST_MODE,
                             "coefficients_nm", coefficients, "wavelength_nm", job->config.settings.wavelength_nm,
                             "scene_x_px", exposure.scene_x_px, "scene_y_px", exposure.scene_y_px, "shift_x_px",
                             simulation->shift_x_px, "shift_y_px", simulation->shift_y_px, "gain", simulation->gain);
    const bool written = line && json_dumpf(line, stdout, JSON_REAL_PRECISION(9)) == 0 && putchar('\n') != EOF;
    json_decref(line);
    return written ? PD_OK : pd_fail(err, PD_ERR_SYSTEM, "cannot write to standard output");
}

static void print_summary(const struct job *job)
{
    const struct simulate_options *options = &job->options;
    const struct pd_simulated_exposure first = exposure_of(job, 0);
    double rms_nm = 0;
    for (int noll = 4; noll <= PD_MAX_MODE; noll++)
        rms_nm = hypot(rms_nm, first.coefficients_nm[noll]);

    printf("%s: %d pair%s of %d x %d px, scene %s\n", options->output_path, options->pair_count,
           options->pair_count == 1 ? "" : "s", job->width_px, job->height_px,
           options->scene_name ? options->scene_name : options->image_path);
    printf("pair 0 has %.1f nm RMS from Z4 on", rms_nm);
    if (options->drift_nm > 0)
        printf(", and each pair drifts %.1f nm from the last", options->drift_nm);
    printf("\n\n mode  %-20s %9s\n", "name", "truth, nm");
    for (int noll = PD_FIRST_MODE; noll <= PD_MAX_MODE; noll++)
        if (first.coefficients_nm[noll] != 0)
            printf(" Z%-4d %-20s %9.2f\n", noll, pd_mode_name(noll) ? pd_mode_name(noll) : "",
                   first.coefficients_nm[noll]);
}

static enum pd_status run(struct job *job, struct pd_error *err)
{
    const struct simulate_options *options = &job->options;
    PD_TRY(pd_config_load(&job->config, options->config_path, err));
    PD_TRY(instrument_protect_files(options->output_path, &job->config, options->config_path, err));
    PD_TRY(command_protect_input(options->output_path, options->image_path, err));
    instrument_warn(&job->config, options->config_path);
    PD_TRY(apply_config(job, err));
    PD_TRY(allocate_plane(job, err));
    PD_TRY(create_simulator(job, err));

    command_defer_signals();
    PD_TRY(pd_fits_create(&job->writer, options->output_path, err));
    PD_TRY(write_file(job, err));

    const double frame_px = job->config.settings.frame_px;
    const double clipped = (double)job->clipped_px / (frame_px * frame_px * PD_CHANNELS * options->pair_count);
    if (clipped > 0)
        command_warn("%.3g%% of the pixels saturate at %g counts; lower --electrons to avoid it", 100 * clipped,
                     job->full_counts);
    if (!options->json)
        print_summary(job);
    for (int pair = 0; options->json && pair < options->pair_count && !command_interrupted(); pair++)
        PD_TRY(print_truth_line(job, pair, err));
    return PD_OK;
}

int command_simulate(int argc, char **argv)
{
    struct job job = { .options = simulate_options_parse(argc, argv) };
    struct pd_error err = { 0 };
    const enum pd_status status = run(&job, &err);
    pd_fits_discard(&job.writer);
    pd_simulator_destroy(&job.simulator);
    free(job.image.pixels);
    free(job.plane);
    pd_config_release(&job.config);
    return command_finish(status, &err);
}
