/* phasediv simulate: frame pairs, and the truth about them, in one FITS file. */
#include <jansson.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "config/config.h"
#include "kernels/math/random.h"
#include "proto/fits/cards.h"
#include "proto/fits/reader.h"
#include "proto/fits/writer.h"
#include "tools/cli/commands.h"
#include "tools/cli/common/command.h"
#include "tools/cli/common/instrument.h"
#include "tools/cli/common/shown_modes.h"
#include "tools/cli/common/simulate_plane.h"
#include "tools/cli/common/text.h"
#include "tools/cli/simulate/parts.h"

#define DEFAULT_RMS_WAVES 0.1
#define DEFAULT_FILL 0.7 /* of the detector's range, at most, in the brightest pixel */

struct job {
    struct simulate_options options;
    struct pd_config config;
    struct scene_file image;
    struct pd_simulator *simulator;
    struct pd_fits_writer *writer;
    int truth_count; /* coefficients, from PD_FIRST_MODE */
    struct simulate_plane plane;
    double full_counts; /* where a pixel clips */
    int64_t clipped_px;
};

static int channel_count(const struct job *job)
{
    return pd_camera_channels(&job->config.settings);
}

static struct pd_simulated_exposure exposure_of(const struct job *job, int pair)
{
    const struct simulate_options *options = &job->options;
    struct pd_random random =
        pd_random_seeded(pd_scramble((uint64_t)options->noise_seed) + (uint64_t)pair, PD_STREAM_EXPOSURE);
    struct pd_simulated_exposure exposure = { .noise_seed = pd_random_bits(&random) };
    if (options->jitter_px > 0) {
        exposure.scene_x_px = options->jitter_px * (2 * pd_random_uniform(&random) - 1);
        exposure.scene_y_px = options->jitter_px * (2 * pd_random_uniform(&random) - 1);
    }
    memcpy(exposure.coefficients_nm, options->terms_nm, sizeof exposure.coefficients_nm);
    pd_add_random_aberration(exposure.coefficients_nm, options->last_mode, options->rms_nm, options->seed);
    pd_add_drift(exposure.coefficients_nm, options->last_mode, options->drift_nm, pair, options->pair_count,
                 options->seed);
    if (options->scene == PD_SCENE_STAR) { /* the sensor sees its motion as tip and tilt, so the truth says the same */
        const double nm_per_px = job->config.settings.wavelength_nm / (4 * job->config.settings.sampling);
        exposure.coefficients_nm[2] += nm_per_px * exposure.scene_x_px;
        exposure.coefficients_nm[3] += nm_per_px * exposure.scene_y_px;
        exposure.scene_x_px = exposure.scene_y_px = 0;
    }
    return exposure;
}

/* `max_electrons` is what a pixel may gain. */
static void set_light(struct job *job, double max_electrons)
{
    const struct simulate_options *options = &job->options;
    struct pd_simulation *simulation = &job->options.simulation;
    struct pd_scene *scene = &simulation->scene;
    const double sampling = job->config.settings.sampling;
    if (simulation->flaws.electrons == 0) /* a flaw has up to 1.5 times this */
        simulation->flaws.electrons = fmin(pd_simulation_default().flaws.electrons, max_electrons / 1.5);
    scene->kind = options->scene > PD_SCENE_STAR ? PD_SCENE_STAR : (enum pd_scene_kind)options->scene;
    scene->peak_electrons =
        fmin(scene->peak_electrons, max_electrons / pow(fmax(simulation->gain, 1), channel_count(job) - 1));
    scene->mean_electrons = options->electrons;
    scene->total_electrons = 0;
    if (options->scene == PD_SCENE_STAR) /* an Airy pattern peaks at pi / (4 sampling^2) of its sum */
        scene->total_electrons =
            options->electrons > 0 ? options->electrons : scene->peak_electrons * 4 * sampling * sampling / M_PI;
    if (options->scene == SIMULATE_FLAT)
        scene->sky_electrons += options->electrons > 0 ? options->electrons : scene->peak_electrons;
}

static double bias_counts_of(const struct pd_settings *settings, int channel)
{
    const struct pd_image *dark = &settings->channels[channel].dark;
    double sum = 0, count = 0;
    for (size_t i = 0; i < (size_t)dark->width_px * dark->height_px; i++) {
        sum += isfinite(dark->pixels[i]) ? dark->pixels[i] : 0;
        count += isfinite(dark->pixels[i]) ? 1 : 0;
    }
    return count > 0 ? sum / count : settings->bias_counts;
}

/* The path of a coefficient of 1. For a mirror's commands, that at the peak of its strongest actuator. */
static double nm_per_unit(const struct pd_settings *settings)
{
    if (settings->influence_nm == 0)
        return 1;
    const struct pd_basis_cube *cube = &settings->basis;
    float peak = 0;
    for (size_t i = 0; i < (size_t)cube->plane_count * (size_t)cube->side_px * (size_t)cube->side_px; i++)
        peak = fmaxf(peak, fabsf(cube->planes[i]));
    return peak * fabs(settings->influence_nm);
}

/* Fills in what the options left to the config. */
static enum pd_status apply_config(struct job *job, struct pd_error *err)
{
    struct simulate_options *options = &job->options;
    struct pd_simulation *simulation = &options->simulation;
    const struct pd_settings *settings = &job->config.settings;

    if (options->scene == SIMULATE_UNCHOSEN)
        options->scene = settings->object == PD_OBJECT_POINT ? PD_SCENE_STAR : PD_SCENE_SUNSPOT;
    if (simulation->scene.source_lambda_d > 0 && options->scene != PD_SCENE_STAR)
        return pd_fail(err, PD_ERR_CONFIG, "--source-size is a star's, but the scene is %s; add --scene star",
                       simulate_scene_name(options->scene));
    PD_TRY(order_check_basis(pd_config_basis(&job->config), err));
    if (options->rms_nm < 0)
        options->rms_nm = options->last_term || options->scene >= SIMULATE_DARK
                              ? 0
                              : DEFAULT_RMS_WAVES * settings->wavelength_nm / nm_per_unit(settings);
    if (!options->last_mode)
        options->last_mode = settings->last_mode;
    job->truth_count = (int)fmax(fmax(options->last_mode, options->last_term), settings->last_mode) - PD_FIRST_MODE + 1;
    const double max_jitter_px = fmin(settings->frame_px, pd_frame_height_px(settings)) / 4;
    if (options->jitter_px > max_jitter_px)
        return pd_fail(err, PD_ERR_CONFIG, "--jitter is %g px; expected at most a quarter of the frame, %g px",
                       options->jitter_px, max_jitter_px);

    simulation->read_noise_electrons = job->config.settings.read_noise_electrons;
    simulation->electrons_per_count = job->config.settings.electrons_per_count;
    const enum pd_pixel_type type = simulation->pixel_type;
    job->full_counts = type == PD_PIXEL_U8 ? UINT8_MAX : type == PD_PIXEL_U16 ? UINT16_MAX : INFINITY;
    if (settings->saturation_counts > 0)
        job->full_counts = fmin(job->full_counts, settings->saturation_counts);
    double bias_counts = -INFINITY;
    for (int channel = 0; channel < channel_count(job); channel++)
        bias_counts = fmax(bias_counts, bias_counts_of(settings, channel));
    if (bias_counts >= job->full_counts)
        return pd_fail(err, PD_ERR_CONFIG,
                       "%s: a bias of %g counts leaves no room for light below %g; try another --type",
                       options->config_path, bias_counts, job->full_counts);
    set_light(job, DEFAULT_FILL * (job->full_counts - bias_counts) * simulation->electrons_per_count);
    return PD_OK;
}

static enum pd_status create_simulator(struct job *job, struct pd_error *err)
{
    const char *path = job->options.image_path;
    const int width_px = job->config.settings.frame_px, height_px = pd_frame_height_px(&job->config.settings);
    struct pd_scene *scene = &job->options.simulation.scene;
    if (path) {
        PD_TRY(scene_file_read(&job->image, path, err));
        scene->image = job->image.pixels;
        scene->image_width_px = job->image.width_px;
        scene->image_height_px = job->image.height_px;
        if (!scene->on_dark_sky && (scene->image_width_px < width_px || scene->image_height_px < height_px))
            command_note("%s: %d x %d px is mirrored to fill the %d x %d frame; --dark-sky would leave it alone", path,
                         scene->image_width_px, scene->image_height_px, width_px, height_px);
    }
    struct pd_error cause;
    const enum pd_status status =
        pd_simulator_create(&job->simulator, &job->config.settings, &job->options.simulation, &cause);
    if (status == PD_ERR_INPUT && path)
        return pd_fail(err, status, "%s: %s", path, cause.message);
    return status == PD_OK ? PD_OK : pd_fail(err, status, "%s", cause.message);
}

static enum pd_status write_channel_keys(const struct job *job, int channel, struct pd_error *err)
{
    const struct pd_channel *known = &job->config.settings.channels[channel];
    PD_TRY(pd_fits_key_real(job->writer, pd_keyword_numbered("DEFOC", channel).text,
                            job->config.geometry.defocus_nm_rms[channel], "[nm] RMS defocus of this channel", err));
    PD_TRY(pd_fits_key_real(job->writer, pd_keyword_numbered("SCALE", channel).text,
                            known->scale != 0 ? known->scale : 1, "of its image", err));
    PD_TRY(pd_fits_key_real(job->writer, pd_keyword_numbered("ROTATE", channel).text, known->rotation_deg,
                            "[deg] of its image", err));
    return pd_fits_key_integer(job->writer, pd_keyword_numbered("ORIENT", channel).text, known->orientation,
                               "1 flip x + 2 flip y + 4 transpose", err);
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
        { "BAND_NM", "[nm] full width of the passband", settings->bandwidth_nm },
        { "SAMPLING", "pixels per lambda/D", settings->sampling },
        { "BIAS", "[counts]", settings->bias_counts },
        { "EGAIN", "electrons per count", simulation->electrons_per_count },
        { "RDNOISE", "[electrons] read noise", simulation->noisy ? simulation->read_noise_electrons : 0 },
        { "SHIFT_X", "[px] of each channel from the one before", simulation->shift_x_px },
        { "SHIFT_Y", "[px] of each channel from the one before", simulation->shift_y_px },
        { "CH1GAIN", "light in each channel over the one before", simulation->gain },
        { "STARFLUX", "[electrons] of the star, in channel 0", simulation->scene.total_electrons },
        { "STARSIZE", "[lambda/D] diameter of the star", simulation->scene.source_lambda_d },
        { "SKY", "[electrons] even light in a pixel", simulation->scene.sky_electrons },
        { "HALO", "Strehl ratio of the halo alone; 0: none", simulation->halo_strehl },
        { "HALO_CUT", "[lambda/D] radius of the corrected zone", simulation->halo_cutoff_lambda_d },
        { "FLAWFLUX", "[electrons] of a hot or struck pixel", simulation->flaws.electrons },
    };
    const struct {
        const char *key, *comment;
        int64_t value;
    } integers[] = {
        { "SEED", "of scene and wavefront", (int64_t)options->seed },
        { "NOISSEED", "of noise, jitter and rays", options->noise_seed },
        { "NHOT", "hot pixels in a channel", simulation->flaws.hot_px },
        { "NNAN", "NaN pixels in a frame", simulation->flaws.nan_px },
        { "NCOSMIC", "cosmic rays in a frame", simulation->flaws.cosmic_rays },
    };
    PD_TRY(pd_fits_key_text(job->writer, "CREATOR", "phasediv simulate", "these frames are simulated", err));
    PD_TRY(pd_fits_key_text(job->writer, "OBJECT", simulate_scene_name(options->scene), "scene", err));
    for (size_t i = 0; i < sizeof integers / sizeof *integers; i++)
        PD_TRY(pd_fits_key_integer(job->writer, integers[i].key, integers[i].value, integers[i].comment, err));
    for (size_t i = 0; i < sizeof reals / sizeof *reals; i++)
        PD_TRY(pd_fits_key_real(job->writer, reals[i].key, reals[i].value, reals[i].comment, err));
    for (int channel = 0; channel < channel_count(job); channel++)
        PD_TRY(write_channel_keys(job, channel, err));
    return PD_OK;
}

static double counts_at(const struct pd_frame *frame, size_t at)
{
    return frame->type == PD_PIXEL_U8    ? ((const uint8_t *)frame->pixels)[at]
           : frame->type == PD_PIXEL_U16 ? ((const uint16_t *)frame->pixels)[at]
                                         : ((const float *)frame->pixels)[at];
}

static bool is_split(const struct job *job)
{
    return job->config.pairing.mode == PD_PAIRING_SPLIT;
}

static enum pd_status write_frame(struct job *job, int channel, const struct pd_frame *frame, struct pd_error *err)
{
    if (is_split(job) && channel > 0)
        simulate_plane_place(&job->plane, &job->config.settings, channel, frame);
    else
        simulate_plane_fill(&job->plane, &job->config.settings, channel, frame);
    for (size_t at = 0; at < (size_t)frame->width_px * frame->height_px; at++)
        job->clipped_px += counts_at(frame, at) >= floor(job->full_counts);
    return is_split(job) && channel < channel_count(job) - 1 ? PD_OK
                                                             : pd_fits_write_plane(job->writer, job->plane.pixels, err);
}

static enum pd_status write_pair(struct job *job, const struct pd_simulated_exposure *exposure, struct pd_error *err)
{
    struct pd_pair pair;
    PD_TRY(pd_simulator_render(job->simulator, exposure, &pair, err));
    for (int channel = 0; channel < channel_count(job); channel++)
        PD_TRY(write_frame(job, channel, &pair.frames[channel], err));
    return PD_OK;
}

static enum pd_status write_object(struct job *job, const struct pd_simulated_exposure *exposure, struct pd_error *err)
{
    pd_simulator_object(job->simulator, exposure, job->plane.pixels);
    return pd_fits_write_plane(job->writer, job->plane.pixels, err);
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
    const int64_t frame_axes[] = { job->plane.width_px, job->plane.height_px, is_split(job) ? 1 : channel_count(job),
                                   options->pair_count };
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
    PD_TRY(pd_fits_key_text(job->writer, "BASIS",
                            (const char *[PD_KNOWN_BASES]){ NULL, "zernike", "cube", "segments",
                                                            "commands" }[pd_config_basis(&job->config)],
                            "of the modes from 4 on", err));
    PD_TRY(for_each_pair(job, "rows", write_truth, err));

    if (options->with_object) {
        const int64_t axes[] = { job->config.settings.frame_px, pd_frame_height_px(&job->config.settings),
                                 options->pair_count };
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
    float truth_nm[PD_MAX_MODE];
    for (int i = 0; i < job->truth_count; i++)
        truth_nm[i] = (float)exposure.coefficients_nm[PD_FIRST_MODE + i];
    if (order_chosen() != PD_ORDER_NOLL)
        json_object_set_new(line, "zernike", shown_modes_json(PD_FIRST_MODE, truth_nm, NULL, job->truth_count, true));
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
           options->pair_count == 1 ? "" : "s", job->plane.width_px, job->plane.height_px,
           options->image_path ? options->image_path : simulate_scene_name(options->scene));
    if (options->scene >= SIMULATE_DARK)
        return;
    const int basis = pd_config_basis(&job->config);
    const bool has_basis = basis != PD_BASIS_NOLL, is_commands = basis == PD_BASIS_COMMANDS;
    printf(is_commands ? "pair 0 has %.3g %s" : "pair 0 has %.1f nm %s", rms_nm,
           has_basis ? "in the norm of its basis's modes" : "RMS from Z4 on");
    if (options->drift_nm > 0)
        printf(is_commands ? ", and each pair drifts %.3g from the last"
                           : ", and each pair drifts %.1f nm from the last",
               options->drift_nm);
    printf("\n\n mode  %-20s %9s\n", "name", is_commands ? "truth" : "truth, nm");
    for (int mode = PD_FIRST_MODE; mode <= PD_MAX_MODE; mode++) {
        const bool is_zernike = !has_basis || mode < PD_FIRST_BASIS_MODE;
        if (first.coefficients_nm[mode] != 0)
            printf(" %c%-4d %-20s %9s\n", is_zernike ? 'Z' : 'M', mode, mode_name_in(&job->config.settings, mode).text,
                   coefficient_text(basis, first.coefficients_nm[mode]).text);
    }
}

static enum pd_status run(struct job *job, struct pd_error *err)
{
    const struct simulate_options *options = &job->options;
    PD_TRY(pd_config_load(&job->config, options->config_path, err));
    if (options->pair_count % job->config.pairing.coadd != 0)
        command_note(
            "each pair written is one exposure, and the sensor sums pairing.coadd = %d of them; give --pairs a "
            "multiple of that",
            job->config.pairing.coadd);
    pd_config_set_coadd(&job->config, 1); /* it writes what the camera would */
    PD_TRY(instrument_protect_files(options->output_path, &job->config, options->config_path, err));
    PD_TRY(command_protect_input(options->output_path, options->image_path, err));
    instrument_warn(&job->config, options->config_path);
    PD_TRY(apply_config(job, err));
    PD_TRY(simulate_plane_init(&job->plane, &job->config.settings, options->config_path, err));
    PD_TRY(create_simulator(job, err));

    PD_TRY(command_create_fits(&job->writer, options->output_path, err));
    PD_TRY(write_file(job, err));

    const double area_px = job->config.settings.frame_px * pd_frame_height_px(&job->config.settings);
    const double clipped = (double)job->clipped_px / (area_px * channel_count(job) * options->pair_count);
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
    free(job.plane.pixels);
    pd_config_release(&job.config);
    return command_finish(status, &err);
}
