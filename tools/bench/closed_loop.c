/* Describes the instrument, closes an ideal modal mirror's loop on the truth, and renders what the cameras saw. */
#include "tools/bench/closed_loop.h"

#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "phasediv/simulate.h"
#include "proto/fits/writer.h"
#include "tools/bench/air.h"
#include "tools/bench/detector.h"

#define SEED 1
#define BIAS_COUNTS 100.0
#define SCENE_ELECTRONS 3e4 /* a pixel */
#define STAR_ELECTRONS 1e5  /* a channel */
#define WIND_DIAMETERS_PER_S 10.0
#define GAIN 0.4
#define DELAY_PAIRS 2
#define FIRST_MIRROR_MODE 4

/* The turbulence rises, so that the sensor meets it locked. The loop then needs a few pairs to catch up. */
#define RISING_PAIRS 20
#define LEAD_IN_PAIRS 30
/* What is played to and fro has variety, and lasts several times as long as an anchor, whatever the rate. */
#define MIN_PLAYED_PAIRS 120
#define MIN_PLAYED_SECONDS 0.008
#define MAX_THREADS 32

static const struct instrument {
    const char *name;
    bool is_star;
    int frame_px;
    double sampling, defocus_waves, d_over_r0;
    int map_count; /* the first of enum detector_map */
} instruments[] = {
    [LOOP_SCENE] = { "scene", false, 256, 3, 1, 4, DETECTOR_BAD },
    [LOOP_STAR] = { "star", true, 64, 2, 2, 6, DETECTOR_BAD },
    [LOOP_BARE_SCENE] = { "bare scene", false, 256, 3, 1, 4, 0 },
    [LOOP_FLAWED_SCENE] = { "flawed scene", false, 256, 3, 1, 4, DETECTOR_MAPS },
};

const char *closed_loop_name(enum loop_kind kind)
{
    return instruments[kind].name;
}

static enum pd_status write_map(const char *path, enum detector_map map, int channel, int side_px, struct pd_error *err)
{
    const size_t count = (size_t)side_px * (size_t)side_px;
    float *values = malloc(count * sizeof *values);
    if (!values)
        return pd_fail(err, PD_ERR_NOMEM, "no memory for a detector's map");
    detector_fill(map, channel, BIAS_COUNTS, values, count);
    struct pd_fits_writer *writer = NULL;
    enum pd_status status = pd_fits_create(&writer, path, false, err);
    if (status == PD_OK)
        status = pd_fits_begin_image(writer, NULL, PD_PIXEL_F32, 2, (const int64_t[]){ side_px, side_px }, err);
    if (status == PD_OK)
        status = pd_fits_write_plane(writer, values, err);
    if (status == PD_OK)
        status = pd_fits_commit(&writer, err);
    pd_fits_discard(&writer);
    free(values);
    return status;
}

/* As a user would: by a config and its files, in which every setting of the estimator keeps its default. */
static enum pd_status describe(struct closed_loop *loop, const struct instrument *instrument, struct pd_error *err)
{
    static const char *const keys[DETECTOR_MAPS] = { "dark_file", "flat_file", "bad_pixel_file" };
    char files[PD_CHANNELS][256] = { "" };
    PD_TRY(folder_make(loop->folder, err));
    for (int channel = 0; channel < PD_CHANNELS; channel++) {
        for (int map = 0; map < DETECTOR_MAPS && map < instrument->map_count; map++) {
            char name[32], *end = strchr(files[channel], '\0');
            snprintf(name, sizeof name, "%s_%d.fits", keys[map], channel);
            snprintf(end, sizeof files[channel] / DETECTOR_MAPS, "%s = \"%s\"; ", keys[map], name);
            PD_TRY(write_map(folder_file(loop->folder, name).text, map, channel, instrument->frame_px, err));
        }
    }
    snprintf(loop->config_text, sizeof loop->config_text,
             "optics = { wavelength_nm = 630.0; sampling = %.1f; };\n"
             "frame = { size = %d; };\n"
             "channels = ( { defocus_waves_pv = 0.0; %s}, { defocus_waves_pv = %.1f; %s} );\n"
             "detector = { bias = %.1f; electrons_per_count = 1.0; read_noise = 3.0; saturation = 65535.0; };\n"
             "estimator = { object = \"%s\"; last_mode = 36; };\n",
             instrument->sampling, instrument->frame_px, files[0], instrument->defocus_waves, files[1], BIAS_COUNTS,
             instrument->is_star ? "point" : "extended");
    return pd_config_parse(&loop->config, folder_file(loop->folder, "instrument.cfg").text, loop->config_text,
                           strlen(loop->config_text), err);
}

/* Gives each sample its mirror, and as its truth the air beyond that. Tip and tilt are left to a tracker. */
static enum pd_status close_loop(struct workload *workload, double d_over_r0, double rate_hz, struct pd_error *err)
{
    struct air *air = NULL;
    PD_TRY(air_create(&air, d_over_r0, SEED, err));
    for (int i = 0; i < workload->count; i++) {
        struct sample *sample = &workload->samples[i], *later = sample + DELAY_PAIRS;
        const double nm_per_rad = fmin((i + 1.0) / RISING_PAIRS, 1) * workload->settings.wavelength_nm / (2 * M_PI);
        double phase_rad[PD_MAX_ZERNIKE + 1];
        air_phase(air, WIND_DIAMETERS_PER_S * i / rate_hz, phase_rad);
        for (int noll = FIRST_MIRROR_MODE; noll <= PD_MAX_ZERNIKE; noll++) {
            const int mode = noll - PD_FIRST_MODE;
            sample->truth_nm[mode] = (float)(nm_per_rad * phase_rad[noll]) + sample->mirror_nm[mode];
            if (noll <= workload->settings.last_mode && i + DELAY_PAIRS < workload->count)
                later->mirror_nm[mode] = later[-1].mirror_nm[mode] - (float)GAIN * sample->truth_nm[mode];
        }
    }
    free(air);
    return PD_OK;
}

struct renderer {
    struct workload *workload;
    atomic_int *next_sample;
    pthread_t thread;
    bool has_thread;
    struct pd_error failure;
};

static enum pd_status render_samples(struct renderer *renderer, struct pd_simulator *simulator, struct pd_error *err)
{
    for (int i; (i = (*renderer->next_sample)++) < renderer->workload->count;) {
        struct sample *sample = &renderer->workload->samples[i];
        struct pd_simulated_exposure exposure = { .noise_seed = SEED + (uint64_t)i };
        for (int noll = PD_FIRST_MODE; noll <= PD_MAX_ZERNIKE; noll++)
            exposure.coefficients_nm[noll] = sample->truth_nm[noll - PD_FIRST_MODE];
        struct pd_pair pair;
        PD_TRY(pd_simulator_render(simulator, &exposure, &pair, err));
        for (int channel = 0; channel < PD_CHANNELS; channel++)
            PD_TRY(workload_keep_frame(sample, channel, &pair.frames[channel], err));
    }
    return PD_OK;
}

static void *run_renderer(void *argument)
{
    struct renderer *renderer = argument;
    const struct pd_settings *settings = &renderer->workload->settings;
    struct pd_simulation simulation = pd_simulation_default();
    simulation.scene.kind = settings->object == PD_OBJECT_POINT ? PD_SCENE_STAR : PD_SCENE_GRANULATION;
    simulation.scene.mean_electrons = SCENE_ELECTRONS;
    simulation.scene.total_electrons = STAR_ELECTRONS;
    simulation.read_noise_electrons = settings->read_noise_electrons;
    simulation.pixel_type = PD_PIXEL_U16;
    struct pd_simulator *simulator = NULL;
    renderer->failure.status = pd_simulator_create(&simulator, settings, &simulation, &renderer->failure);
    if (renderer->failure.status == PD_OK)
        renderer->failure.status = render_samples(renderer, simulator, &renderer->failure);
    pd_simulator_destroy(&simulator);
    return NULL;
}

static enum pd_status render(struct workload *workload, struct pd_error *err)
{
    cpu_set_t allowed;
    const int cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
    const int count = cores < 1 ? 1 : cores < MAX_THREADS ? cores : MAX_THREADS;
    struct renderer renderers[MAX_THREADS];
    atomic_int next_sample = 0;
    for (int i = count - 1; i >= 0; i--) { /* the first is this thread, which takes what the others leave */
        renderers[i] = (struct renderer){ .workload = workload, .next_sample = &next_sample };
        renderers[i].has_thread = i > 0 && pthread_create(&renderers[i].thread, NULL, run_renderer, &renderers[i]) == 0;
    }
    run_renderer(&renderers[0]);
    enum pd_status status = PD_OK;
    for (int i = 0; i < count; i++) {
        if (renderers[i].has_thread)
            pthread_join(renderers[i].thread, NULL);
        if (renderers[i].failure.status != PD_OK)
            status = pd_fail(err, renderers[i].failure.status, "%s", renderers[i].failure.message);
    }
    return status;
}

enum pd_status closed_loop_record(struct closed_loop *loop, enum loop_kind kind, double rate_hz, double seconds,
                                  struct pd_error *err)
{
    const double played = fmin(fmax(MIN_PLAYED_PAIRS, MIN_PLAYED_SECONDS * rate_hz), fmax(seconds * rate_hz, 2));
    const int count = LEAD_IN_PAIRS + (int)ceil(played);
    if (loop->kind == kind && loop->rate_hz == rate_hz && loop->workload.count >= count)
        return PD_OK;
    if (loop->kind != kind || loop->rate_hz == 0) {
        closed_loop_free(loop);
        PD_TRY(describe(loop, &instruments[kind], err));
    }
    loop->kind = kind;
    loop->rate_hz = 0;
    workload_free(&loop->workload);
    PD_TRY(workload_allocate(&loop->workload, &loop->config.settings, count, err));
    loop->workload.simulated = true;
    loop->workload.lead_in = LEAD_IN_PAIRS;
    PD_TRY(close_loop(&loop->workload, instruments[kind].d_over_r0, rate_hz, err));
    PD_TRY(render(&loop->workload, err));
    loop->rate_hz = rate_hz;
    return PD_OK;
}

void closed_loop_free(struct closed_loop *loop)
{
    workload_free(&loop->workload);
    pd_config_release(&loop->config);
    folder_remove(loop->folder);
    memset(loop, 0, sizeof *loop);
}
