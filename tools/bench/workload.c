/* Simulates or reads the pairs to time, solves them on the reference backend, and checks results against those. */
#include "tools/bench/workload.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/operators/wavelet/level.h"
#include "phasediv/simulate.h"
#include "tools/bench/timing.h"
#include "tools/cli/common/command.h"
#include "tools/cli/common/pair_source.h"
#include "tools/cli/common/simulate_plane.h"

#define ABERRATION_RAD 0.5
#define STEP_RAD 0.1
#define SEED 1
#define FULLEST_PIXEL 0.8 /* of the detector's range */

/* How far apart two wavefronts may be: so many norms of the error bars, and a little for frames with hardly any noise.
 * Two estimates from one pair share its noise, so they must agree more closely than either does with the truth. */
#define SIGMAS_FROM_TRUTH 3.0
#define SIGMAS_FROM_EXPECTED 1.0
#define SLACK_RAD 0.02
/* A result is off if it is past both of these. */
#define OFF_SIGMAS 4.0
#define OFF_RAD 0.25

static double nm_per_rad(const struct workload *workload)
{
    return workload->settings.wavelength_nm / (2 * M_PI);
}

enum pd_status workload_allocate(struct workload *workload, const struct pd_settings *settings, int count,
                                 struct pd_error *err)
{
    if (settings->mirror_is_diversity)
        return pd_fail(
            err, PD_ERR_CONFIG,
            "the benchmark has no mirror to be the diversity; give it a channel for each frame of the history");
    *workload = (struct workload){ .settings = *settings, .samples = calloc((size_t)count, sizeof(struct sample)) };
    if (!workload->samples)
        return pd_fail(err, PD_ERR_NOMEM, "no memory for %d pairs", count);
    workload->count = count;
    return PD_OK;
}

enum pd_status workload_keep_frame(struct sample *sample, int channel, const struct pd_frame *frame,
                                   struct pd_error *err)
{
    const size_t bytes = workload_frame_bytes(frame);
    sample->pixels[channel] = bytes ? malloc(bytes) : NULL;
    if (!sample->pixels[channel])
        return pd_fail(err, PD_ERR_NOMEM, "no memory for a frame of %zu bytes", bytes);
    sample->pair.frames[channel] = *frame;
    sample->pair.frames[channel].pixels = memcpy(sample->pixels[channel], frame->pixels, bytes);
    return timing_check_interrupt(err);
}

static enum pd_status render_path(struct workload *workload, struct pd_simulator *simulator,
                                  const struct simulate_plane *plane, struct pd_error *err)
{
    const int last_mode = workload->settings.last_mode;
    for (int i = 0; i < workload->count; i++) {
        struct pd_simulated_exposure exposure = { .noise_seed = SEED + (uint64_t)i };
        pd_add_random_aberration(exposure.coefficients_nm, last_mode, ABERRATION_RAD * nm_per_rad(workload), SEED);
        if (i > 0)
            pd_add_drift(exposure.coefficients_nm, last_mode, STEP_RAD * nm_per_rad(workload), i, workload->count,
                         SEED + 1);
        for (int noll = PD_FIRST_MODE; noll <= last_mode; noll++)
            workload->samples[i].truth_nm[noll - PD_FIRST_MODE] = (float)exposure.coefficients_nm[noll];
        struct pd_pair pair;
        PD_TRY(pd_simulator_render(simulator, &exposure, &pair, err));
        for (int channel = 0; channel < workload->settings.channel_count; channel++) {
            simulate_plane_fill(plane, &workload->settings, channel, &pair.frames[channel]);
            const struct pd_frame frame = { plane->pixels, PD_PIXEL_U16, plane->width_px, plane->height_px };
            PD_TRY(workload_keep_frame(&workload->samples[i], channel, &frame, err));
        }
    }
    return PD_OK;
}

enum pd_status workload_simulate(struct workload *workload, const struct pd_config *config, enum workload_scene scene,
                                 int count, struct pd_error *err)
{
    PD_TRY(workload_allocate(workload, &config->settings, count, err));
    workload->simulated = true;
    struct pd_settings *settings = &workload->settings;
    /* Frames come cropped, unless the origin is also a place in one of the detector's files. */
    for (struct pd_channel *channel = settings->channels; channel < settings->channels + settings->channel_count;
         channel++)
        channel->has_origin &= channel->dark.pixels || channel->flat.pixels || channel->bad_pixels.pixels;

    const double top_counts = settings->saturation_counts > 0 ? settings->saturation_counts : UINT16_MAX;
    const double range_electrons =
        (fmin(top_counts, UINT16_MAX) - settings->bias_counts) * settings->electrons_per_count;
    struct pd_simulation simulation = pd_simulation_default();
    simulation.scene.kind = scene == WORKLOAD_SATELLITE ? PD_SCENE_SATELLITE : PD_SCENE_SUNSPOT;
    simulation.scene.peak_electrons = fmin(simulation.scene.peak_electrons, FULLEST_PIXEL * range_electrons);
    if (settings->object == PD_OBJECT_POINT) { /* an Airy pattern peaks at pi / (4 sampling^2) of its sum */
        simulation.scene.kind = PD_SCENE_STAR;
        simulation.scene.total_electrons = simulation.scene.peak_electrons * 4 * pow(settings->sampling, 2) / M_PI;
        if (scene == WORKLOAD_FAINT_STAR)
            simulation.scene.total_electrons = WORKLOAD_FAINT_STAR_ELECTRONS;
    }
    simulation.electrons_per_count = settings->electrons_per_count;
    simulation.read_noise_electrons = settings->read_noise_electrons;
    simulation.pixel_type = PD_PIXEL_U16;

    struct pd_simulator *simulator = NULL;
    struct simulate_plane plane;
    PD_TRY(simulate_plane_init(&plane, settings, "the config", err));
    enum pd_status status = pd_simulator_create(&simulator, settings, &simulation, err);
    if (status == PD_OK)
        status = render_path(workload, simulator, &plane, err);
    free(plane.pixels);
    pd_simulator_destroy(&simulator);
    return status;
}

enum pd_status workload_mirror(struct workload *workload, const struct workload *source, int frame_px,
                               struct pd_error *err)
{
    PD_TRY(workload_allocate(workload, &source->settings, 1, err));
    workload->settings.frame_px = frame_px;
    for (int channel = 0; channel < workload->settings.channel_count; channel++) {
        const struct pd_frame *from = &source->samples[0].pair.frames[channel];
        const uint16_t *counts = from->pixels;
        uint16_t *pixels = malloc((size_t)frame_px * (size_t)frame_px * sizeof *pixels);
        if (!pixels)
            return pd_fail(err, PD_ERR_NOMEM, "no memory for a frame of %d px", frame_px);
        workload->samples[0].pixels[channel] = pixels;
        workload->samples[0].pair.frames[channel] = (struct pd_frame){ pixels, PD_PIXEL_U16, frame_px, frame_px };
        for (int y = 0; y < frame_px; y++)
            for (int x = 0; x < frame_px; x++)
                *pixels++ = counts[pd_mirrored(y, from->height_px) * from->width_px + pd_mirrored(x, from->width_px)];
    }
    return PD_OK;
}

static enum pd_status read_pairs(struct workload *workload, const struct pd_settings *settings,
                                 struct pair_source *source, struct pair_feed **feed, struct pd_error *err)
{
    const int64_t count = pair_source_count(source);
    if (count > WORKLOAD_MAX_PAIRS)
        command_note("using the first %d pairs", WORKLOAD_MAX_PAIRS);
    PD_TRY(workload_allocate(workload, settings, count < WORKLOAD_MAX_PAIRS ? (int)count : WORKLOAD_MAX_PAIRS, err));
    PD_TRY(pair_feed_open(feed, source, false, err));
    for (int i = 0; i < workload->count; i++) {
        struct pd_pair pair;
        PD_TRY(pair_feed_next(*feed, &pair, err));
        for (int channel = 0; channel < workload->settings.channel_count; channel++)
            PD_TRY(workload_keep_frame(&workload->samples[i], channel, &pair.frames[channel], err));
    }
    return PD_OK;
}

enum pd_status workload_read(struct workload *workload, const struct pd_config *config, const struct pair_files *files,
                             struct pd_error *err)
{
    struct pair_source *source = NULL;
    struct pair_feed *feed = NULL;
    PD_TRY(pair_source_open_configured(&source, files, config, err));
    const enum pd_status status = read_pairs(workload, &config->settings, source, &feed, err);
    pair_feed_close(&feed);
    pair_source_close(&source);
    return status;
}

void workload_free(struct workload *workload)
{
    for (int i = 0; i < workload->count; i++)
        for (int channel = 0; channel < PD_MAX_CHANNELS; channel++)
            free(workload->samples[i].pixels[channel]);
    free(workload->samples);
    *workload = (struct workload){ 0 };
}

json_t *workload_figures(const struct workload *workload)
{
    const struct pd_settings *settings = &workload->settings;
    return json_pack("{sb ss si si si ss sf si}", "simulated", workload->simulated, "object",
                     settings->object == PD_OBJECT_POINT ? "point" : "extended", "pairs", workload->count, "frame_px",
                     settings->frame_px, "frame_height_px", pd_frame_height_px(settings), "pixel_type",
                     workload->samples[0].pair.frames[0].type == PD_PIXEL_U16 ? "uint16" : "float32", "sampling",
                     settings->sampling, "last_mode", settings->last_mode);
}

int workload_index(const struct workload *workload, uint64_t step)
{
    if (step < (uint64_t)workload->lead_in)
        return (int)step;
    const int count = workload->count - workload->lead_in;
    const bool is_closed_path = workload->simulated && !workload_is_closed_loop(workload);
    const int period = is_closed_path || count == 1 ? count : 2 * (count - 1);
    const int place = (int)((step - (uint64_t)workload->lead_in) % (uint64_t)period);
    return workload->lead_in + (place < count ? place : period - place);
}

void workload_mirror_change(const struct workload *workload, int index, const float *mirror_nm, struct pd_modes *change)
{
    change->basis = PD_BASIS_NOLL;
    change->first_mode = PD_FIRST_MODE;
    change->count =
        (uint16_t)(workload_is_closed_loop(workload) ? workload->settings.last_mode - PD_FIRST_MODE + 1 : 0);
    for (int i = 0; i < change->count; i++)
        change->nm[i] = workload->samples[index].mirror_nm[i] - mirror_nm[i];
}

double workload_distance_nm(const struct workload *workload, const float *from_nm, const float *to_nm)
{
    double sum = 0;
    for (int i = 4 - PD_FIRST_MODE; i <= workload->settings.last_mode - PD_FIRST_MODE; i++) {
        const double difference = from_nm[i] - (to_nm ? to_nm[i] : 0);
        sum += difference * difference;
    }
    return sqrt(sum);
}

static enum pd_status check_near(const struct workload *workload, int index, const struct pd_result *result,
                                 const char *who, bool to_truth, struct pd_error *err)
{
    if (!result->valid) {
        const struct pd_flag_text *cause = pd_flag_text(ffs((int)result->flags) - 1);
        return pd_fail(err, PD_ERR_INPUT, "%s: pair %d is invalid (%s), and only valid results are timed", who, index,
                       cause ? cause->meaning : "no reason given");
    }
    const struct sample *sample = &workload->samples[index];
    const double sigma_nm = workload_distance_nm(workload, sample->expected.sigma_nm, NULL);
    const double limit_nm =
        (to_truth ? SIGMAS_FROM_TRUTH : SIGMAS_FROM_EXPECTED) * sigma_nm + SLACK_RAD * nm_per_rad(workload);
    const double distance_nm = workload_distance_nm(workload, result->coefficients_nm,
                                                    to_truth ? sample->truth_nm : sample->expected.coefficients_nm);
    if (!(distance_nm <= limit_nm))
        return pd_fail(err, PD_ERR_INPUT, "%s: pair %d is %.3g nm RMS from %s; expected at most %.3g", who, index,
                       distance_nm, to_truth ? "the truth" : "the reference's cold start", limit_nm);
    return PD_OK;
}

enum pd_status workload_check(const struct workload *workload, int index, const struct pd_result *result,
                              const char *who, struct pd_error *err)
{
    if (!workload_is_closed_loop(workload))
        return check_near(workload, index, result, who, false, err);
    const double distance_nm =
        workload_distance_nm(workload, result->coefficients_nm, workload->samples[index].truth_nm);
    const double limit_nm =
        fmax(OFF_SIGMAS * workload_distance_nm(workload, result->sigma_nm, NULL), OFF_RAD * nm_per_rad(workload));
    if (result->valid && !(distance_nm <= limit_nm))
        return pd_fail(err, PD_ERR_INPUT, "%s: pair %d is valid, but %.3g nm RMS from the truth; expected at most %.3g",
                       who, index, distance_nm, limit_nm);
    return PD_OK;
}

static enum pd_status find_expected(struct workload *workload, struct pd_sensor *sensor, const char *backend,
                                    struct pd_error *err)
{
    for (int i = 0; i < workload->count; i++) {
        struct sample *sample = &workload->samples[i];
        PD_TRY(timing_check_interrupt(err));
        PD_TRY(pd_sensor_estimate(sensor, &sample->pair, &(struct pd_request){ .cold = true }, &sample->expected, err));
        PD_TRY(check_near(workload, i, &sample->expected, backend, workload->simulated, err));
    }
    workload->solved = true;
    return PD_OK;
}

enum pd_status workload_solve(struct workload *workload, const char *backend, struct pd_error *err)
{
    if (workload->solved)
        return PD_OK;
    struct pd_sensor *sensor = NULL;
    PD_TRY(pd_sensor_create(&sensor, &workload->settings, backend, err));
    const enum pd_status status = find_expected(workload, sensor, backend, err);
    pd_sensor_destroy(&sensor);
    return status;
}
