/* phasediv testbed: a simulated bench. A mirror stream and an aberration make the wavefront that a GigE camera sees. */
#include <math.h>
#include <pthread.h>
#include <signal.h>
#include <time.h>
#include <unistd.h>

#include "phasediv/version.h"
#include "tools/bridges/common/link.h"
#include "tools/bridges/common/stream.h"
#include "tools/bridges/testbed/light.h"
#include "tools/bridges/testbed/loopback.h"
#include "tools/cli/common/command.h"

#define MIN_EXPOSURE_US 10000
#define TOLD_CHANGE 0.005 /* of the Strehl ratio */

const char *argp_program_version = "phasediv " PD_VERSION;

struct testbed {
    struct link link;
    const char *mirror_name;
    double strehl, until;
    uint64_t seed;
    struct light light;
    guint32 exposure_us;  /* half of the period */
    uint64_t frame_count; /* of the camera's thread */

    pthread_mutex_t lock; /* of the rest */
    struct stream mirror;
    float mirror_nm[PD_MAX_MODE]; /* from PD_FIRST_MODE */
    struct pd_simulated_exposure aberration;
    struct pd_error failure;
};

static volatile sig_atomic_t is_knocked;

enum { OPTION_MIRROR = 0x100, OPTION_STREHL, OPTION_SEED, OPTION_UNTIL };

static error_t parse_option(int key, char *arg, struct argp_state *state)
{
    struct testbed *testbed = state->input;
    switch (key) {
    case ARGP_KEY_INIT:
        state->child_inputs[0] = &testbed->link.config_path;
        return 0;
    case OPTION_MIRROR:
        testbed->mirror_name = arg;
        return 0;
    case OPTION_STREHL:
        testbed->strehl = command_parse_real(state, "--strehl", arg, 0.1, 1);
        return 0;
    case OPTION_SEED:
        testbed->seed = (uint64_t)command_parse_integer(state, "--seed", arg, 0, INT32_MAX);
        return 0;
    case OPTION_UNTIL:
        testbed->until = command_parse_real(state, "--until", arg, 0, 1);
        return 0;
    default:
        return ARGP_ERR_UNKNOWN;
    }
}

static const struct argp argp = {
    .options =
        (const struct argp_option[]){
            { "mirror", OPTION_MIRROR, "STREAM", 0,
              "The ImageStreamIO stream whose values, in nm from mode 2 on, add to the wavefront", 0 },
            { "strehl", OPTION_STREHL, "RATIO", 0, "What the aberration leaves (default: 0.3)", 0 },
            { "seed", OPTION_SEED, "N", 0, "Of the aberration and the noise (default: 1)", 0 },
            { "until", OPTION_UNTIL, "RATIO", 0, "End once the Strehl ratio is over this", 0 },
            { 0 } },
    .parser = parse_option,
    .doc = "Simulates the configured instrument as a GigE camera at " LOOPBACK_ADDRESS ", behind a mirror.\v"
           "It prints the true Strehl ratio as that changes. SIGUSR1 adds another aberration.\n\n"
           "Examples:\n"
           "  phasediv testbed -c loop.cfg --mirror dm",
    .children = (const struct argp_child[]){ { .argp = &command_config_argp }, { 0 } },
};

/* Like a real mirror, it keeps its shape while nobody writes to it. */
static enum pd_status read_mirror(struct testbed *testbed, struct pd_error *err)
{
    struct stream *mirror = &testbed->mirror;
    const int count = testbed->link.config.settings.last_mode - PD_FIRST_MODE + 1;
    if (!stream_is_current(mirror)) {
        const enum pd_status status = stream_open(mirror, testbed->mirror_name, err);
        if (status != PD_OK)
            return status == PD_ERR_TIMEOUT ? PD_OK : status;
    }
    if (stream_slice_values(mirror) != count)
        return pd_fail(err, PD_ERR_CONFIG,
                       "%s has %d values, but the testbed's mirror takes one for each of %d modes; remove it, and any "
                       "output.matrix_file",
                       mirror->path, stream_slice_values(mirror), count);
    struct stream_mark mark;
    float values_nm[PD_MAX_MODE];
    if (!stream_look(mirror, &mark))
        return PD_OK;
    stream_convert(mirror, mark.slice, values_nm);
    if (stream_is_intact(mirror, &mark))
        memcpy(testbed->mirror_nm, values_nm, count * sizeof *values_nm);
    return PD_OK;
}

static void note_failure(struct testbed *testbed, const struct pd_error *err)
{
    pthread_mutex_lock(&testbed->lock);
    testbed->failure = *err;
    pthread_mutex_unlock(&testbed->lock);
}

static enum pd_status look(struct testbed *testbed, struct pd_simulated_exposure *exposure, struct pd_error *err)
{
    pthread_mutex_lock(&testbed->lock);
    *err = testbed->failure;
    const enum pd_status status = err->status || !testbed->mirror_name ? err->status : read_mirror(testbed, err);
    *exposure = testbed->aberration;
    for (int mode = PD_FIRST_MODE; mode <= testbed->link.config.settings.last_mode; mode++)
        exposure->coefficients_nm[mode] += testbed->mirror_nm[mode - PD_FIRST_MODE];
    pthread_mutex_unlock(&testbed->lock);
    return status;
}

/* In Aravis's thread. The camera's region is a window on the detector; other formats than Mono16 stay dark. */
static void fill_frame(ArvBuffer *buffer, void *argument, guint32 exposure_us, guint32 gain, ArvPixelFormat format)
{
    (void)exposure_us, (void)gain;
    struct testbed *testbed = argument;
    const struct simulate_plane *plane = &testbed->light.plane;
    int x_px, y_px, width_px, height_px;
    arv_buffer_get_image_region(buffer, &x_px, &y_px, &width_px, &height_px);
    uint16_t *pixels = (uint16_t *)arv_buffer_get_data(buffer, NULL);
    memset(pixels, 0, (size_t)width_px * height_px * ARV_PIXEL_FORMAT_BIT_PER_PIXEL(format) / 8);
    struct pd_simulated_exposure exposure;
    struct pd_error err;
    enum pd_status status = look(testbed, &exposure, &err);
    exposure.noise_seed = ++testbed->frame_count;
    if (status == PD_OK)
        status = light_expose(&testbed->light, &exposure, &err);
    if (status != PD_OK)
        note_failure(testbed, &err);
    if (status != PD_OK || format != ARV_PIXEL_FORMAT_MONO_16 || MIN(x_px, y_px) < 0 || x_px >= plane->width_px)
        return;
    for (int row = 0; row < MIN(height_px, plane->height_px - y_px); row++)
        memcpy(pixels + (size_t)row * width_px,
               (uint16_t *)plane->pixels + (size_t)(y_px + row) * plane->width_px + x_px,
               MIN(width_px, plane->width_px - x_px) * sizeof *pixels);
}

/* The mirror is read when a frame's rendering begins, and that must lie within the exposure that the camera states. */
static enum pd_status choose_exposure(struct testbed *testbed, struct pd_error *err)
{
    const clock_t before = clock();
    PD_TRY(light_expose(&testbed->light, &testbed->aberration, err));
    testbed->exposure_us = (guint32)fmax(MIN_EXPOSURE_US, 2e6 * (double)(clock() - before) / CLOCKS_PER_SEC);
    return PD_OK;
}

static void set_up_camera(struct testbed *testbed, ArvFakeCamera *camera)
{
    const struct simulate_plane *plane = &testbed->light.plane;
    const guint32 registers[][2] = {
        { ARV_FAKE_CAMERA_REGISTER_SENSOR_WIDTH, plane->width_px },
        { ARV_FAKE_CAMERA_REGISTER_SENSOR_HEIGHT, plane->height_px },
        { ARV_FAKE_CAMERA_REGISTER_WIDTH, plane->width_px },
        { ARV_FAKE_CAMERA_REGISTER_HEIGHT, plane->height_px },
        { ARV_FAKE_CAMERA_REGISTER_PIXEL_FORMAT, ARV_PIXEL_FORMAT_MONO_16 },
        { ARV_FAKE_CAMERA_REGISTER_ACQUISITION_FRAME_PERIOD_US, 2 * testbed->exposure_us },
        { ARV_FAKE_CAMERA_REGISTER_EXPOSURE_TIME_US, testbed->exposure_us },
    };
    for (size_t i = 0; i < sizeof registers / sizeof *registers; i++)
        arv_fake_camera_write_register(camera, registers[i][0], registers[i][1]);
    arv_fake_camera_set_fill_pattern(camera, fill_frame, testbed);
}

static void note_knock(int number)
{
    (void)number;
    is_knocked = 1;
}

static enum pd_status knock(struct testbed *testbed, struct pd_error *err)
{
    is_knocked = 0;
    struct pd_simulated_exposure added;
    PD_TRY(light_aberration(&testbed->light, testbed->strehl, testbed->seed++, &added, err));
    pthread_mutex_lock(&testbed->lock);
    for (int mode = PD_FIRST_MODE; mode <= PD_MAX_MODE; mode++)
        testbed->aberration.coefficients_nm[mode] += added.coefficients_nm[mode];
    pthread_mutex_unlock(&testbed->lock);
    return PD_OK;
}

static enum pd_status tell_strehl(struct testbed *testbed, struct pd_error *err)
{
    struct pd_simulated_exposure exposure, before = { .coefficients_nm = { [PD_FIRST_MODE] = NAN } };
    for (double told = -1; !command_interrupted(); usleep(2 * testbed->exposure_us)) {
        if (is_knocked)
            PD_TRY(knock(testbed, err));
        PD_TRY(look(testbed, &exposure, err));
        bool has_changed = false;
        for (int mode = PD_FIRST_MODE; mode <= PD_MAX_MODE; mode++)
            has_changed |= exposure.coefficients_nm[mode] != before.coefficients_nm[mode];
        if (!has_changed)
            continue;
        before = exposure;
        double strehl;
        PD_TRY(light_strehl(&testbed->light, &exposure, &strehl, err));
        if (fabs(strehl - told) >= TOLD_CHANGE || strehl > testbed->until) {
            printf("Strehl ratio %.3f\n", strehl);
            fflush(stdout);
            told = strehl;
        }
        if (strehl > testbed->until)
            break;
    }
    return PD_OK;
}

static enum pd_status run(struct testbed *testbed, struct pd_error *err)
{
    struct link *link = &testbed->link;
    sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = note_knock, .sa_flags = SA_RESTART }, NULL);
    command_defer_signals();
    PD_TRY(pd_config_load(&link->config, link->config_path, err));
    pd_config_set_coadd(&link->config, 1);
    PD_TRY(light_open(&testbed->light, &link->config, link->config_path, testbed->seed, err));
    PD_TRY(knock(testbed, err));
    PD_TRY(choose_exposure(testbed, err));
    g_autoptr(ArvGvFakeCamera) camera = NULL;
    PD_TRY(loopback_camera_open(&camera, NULL, err));
    set_up_camera(testbed, arv_gv_fake_camera_get_fake_camera(camera));
    return tell_strehl(testbed, err);
}

int main(int argc, char **argv)
{
    static struct testbed testbed = { .strehl = 0.3, .until = INFINITY, .seed = 1, .lock = PTHREAD_MUTEX_INITIALIZER };
    argp_err_exit_status = COMMAND_EXIT_USAGE;
    argp_parse(&argp, argc, argv, 0, NULL, &testbed);
    struct pd_error err = { 0 };
    const enum pd_status status = run(&testbed, &err);
    stream_close(&testbed.mirror);
    light_close(&testbed.light);
    return link_finish(&testbed.link, status, &err);
}
