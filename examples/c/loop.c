/* The client side of a closed loop: sends each pair to phasedivd, and steers a mirror by the answer.
 *
 *     cc loop.c $(pkg-config --cflags --libs phasediv-client) -o loop
 *
 * Here the camera is standard input and the mirror is standard output. Put your hardware in grab_pair and set_mirror.
 * telescope.c simulates both, and shows how to run the two. */
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <phasediv/client.h>
#include <phasediv/clock.h>

enum { FIRST_MODE = 4, MODES = 8 }; /* the mirror takes Z4 to Z11, as nm RMS of wavefront */
static const float GAIN = 0.5f;
static const float LEAK = 0.01f; /* the share of a command that each step forgets, so that errors cannot pile up */
static const float STROKE_NM = 1000;

struct loop {
    struct pd_camera *camera;
    struct pd_subscriber *results;
    int wait_ms;
    float command_nm[MODES];
    struct pd_modes unannounced; /* the mirror's change since the last pair that was sent */
};

/* Both frames, as uint16. They must have been exposed after the mirror's last move; if not, set notes.settling. */
static bool grab_pair(uint16_t *pixels, size_t count)
{
    return fread(pixels, sizeof *pixels, count, stdin) == count;
}

static void set_mirror(const float command_nm[MODES], const char *why_held)
{
    for (int i = 0; i < MODES; i++)
        printf("%8.2f ", command_nm[i]);
    printf(" %s%s\n", why_held ? "held: " : "moved", why_held ? why_held : "");
    fflush(stdout);
}

/* Why the mirror may not follow a result, or NULL if it may. */
static const char *objection(const struct pd_coefficients_message *result)
{
    const struct pd_modes *modes = &result->coefficients;
    if (!result->stamp.valid)
        return "invalid";
    if (result->stamp.flags & PD_FLAG_LATE)
        return "late";
    if (modes->basis != PD_BASIS_NOLL || modes->first_mode > FIRST_MODE ||
        modes->first_mode + modes->count < FIRST_MODE + MODES)
        return "not the mirror's modes";
    if (result->output.matrix.name[0]) /* its output is commands, and no longer modes */
        return "the daemon applies a matrix";
    /* Under output.motion such a result has no output, so nothing tells whether there is a reference. */
    if (!result->output.count && result->motion.status != PD_MOTION_OFF && result->motion.status != PD_MOTION_VALID)
        return "image motion is lost";
    return NULL;
}

/* What is to be driven to zero. With a reference that is the output: the coefficients never have it taken off. */
static struct pd_modes residual(const struct pd_coefficients_message *result)
{
    struct pd_modes modes = result->coefficients;
    if (result->output.count == modes.count)
        memcpy(modes.nm, result->output.values, modes.count * sizeof *modes.nm);
    return modes;
}

/* Gets the residual wavefront of this very pair, or says why not. */
static const char *measure(struct loop *loop, const struct pd_pair *pair, struct pd_modes *wavefront)
{
    /* Told of the mirror's change, the daemon starts from the right wavefront, and does not take it for lost lock. */
    const int64_t start_ns = pd_monotonic_ns();
    const struct pd_frame_notes notes = { .tag = (uint64_t)start_ns, .mirror_change = loop->unannounced };
    static struct pd_error err;
    const enum pd_status sent = pd_camera_send(loop->camera, pair, &notes, loop->wait_ms, &err);
    if (sent != PD_OK) /* the change then goes with the next pair */
        return sent == PD_ERR_TIMEOUT ? "no daemon takes the pair" : err.message;
    loop->unannounced.count = 0;

    /* A result with another tag is stale or another sender's: the mirror may have moved since its pair. */
    for (int64_t left_ms; (left_ms = loop->wait_ms - (pd_monotonic_ns() - start_ns) / 1000000) > 0;) {
        struct pd_message message;
        if (pd_subscriber_newest(loop->results, PD_MESSAGE_COEFFICIENTS, (int)left_ms, &message, NULL) == PD_OK &&
            message.coefficients.stamp.tag == notes.tag) {
            *wavefront = residual(&message.coefficients);
            return objection(&message.coefficients);
        }
    }
    return pd_subscriber_daemon(loop->results) ? "no answer in time" : "no daemon";
}

/* One step of a leaky integrator. What is announced is the change that was made, after the limit on stroke. */
static void integrate(struct loop *loop, const struct pd_modes *wavefront)
{
    loop->unannounced = (struct pd_modes){ .basis = PD_BASIS_NOLL, .first_mode = FIRST_MODE, .count = MODES };
    for (int i = 0; i < MODES; i++) {
        float next_nm = (1 - LEAK) * loop->command_nm[i] - GAIN * wavefront->nm[FIRST_MODE - wavefront->first_mode + i];
        next_nm = next_nm > STROKE_NM ? STROKE_NM : next_nm < -STROKE_NM ? -STROKE_NM : next_nm;
        loop->unannounced.nm[i] = next_nm - loop->command_nm[i];
        loop->command_nm[i] = next_nm;
    }
}

static enum pd_status run(struct loop *loop, int side_px, struct pd_error *err)
{
    const size_t frame_px = (size_t)side_px * side_px;
    uint16_t *pixels = calloc(PD_CHANNELS * frame_px, sizeof *pixels);
    if (!pixels)
        return pd_fail(err, PD_ERR_NOMEM, "no memory for a pair");
    struct pd_pair pair;
    for (int channel = 0; channel < PD_CHANNELS; channel++)
        pair.frames[channel] = (struct pd_frame){ pixels + channel * frame_px, PD_PIXEL_U16, side_px, side_px };

    while (grab_pair(pixels, PD_CHANNELS * frame_px)) {
        struct pd_modes wavefront;
        const char *why_held = measure(loop, &pair, &wavefront);
        if (!why_held)
            integrate(loop, &wavefront);
        set_mirror(loop->command_nm, why_held);
    }
    free(pixels);
    return PD_OK;
}

/* 0 for anything but a whole number from 1 to `max`. */
static int whole_number(const char *text, int max)
{
    char *end;
    const long value = strtol(text, &end, 10);
    return *end || value < 1 || value > max ? 0 : (int)value;
}

int main(int argc, char **argv)
{
    const int side_px = argc == 5 ? whole_number(argv[3], PD_MAX_PLANE_PX) : 0;
    struct loop loop = { .wait_ms = argc == 5 ? whole_number(argv[4], 600000) : 0 };
    if (!side_px || !loop.wait_ms) {
        fprintf(stderr, "Usage: loop FRAMES_ENDPOINT COEFFICIENTS_ENDPOINT SIDE_PX WAIT_MS\n");
        return 2;
    }

    struct pd_error err;
    enum pd_status status = pd_subscriber_open(&loop.results, argv[2], &err);
    if (status == PD_OK)
        status = pd_camera_open(&loop.camera, argv[1], &err);
    if (status == PD_OK) {
        pd_subscriber_set_max_age(loop.results, loop.wait_ms);
        /* An answer that is published before the subscription stands is lost. A heartbeat shows that it does. */
        struct pd_message heartbeat;
        pd_subscriber_newest(loop.results, PD_MESSAGE_HEARTBEAT, loop.wait_ms, &heartbeat, NULL);
        status = run(&loop, side_px, &err);
    }
    if (status != PD_OK)
        fprintf(stderr, "loop: %s\n", err.message);
    pd_camera_close(&loop.camera);
    pd_subscriber_close(&loop.results);
    return status == PD_OK ? 0 : 1;
}
