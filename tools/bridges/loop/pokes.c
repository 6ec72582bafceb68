/* Pokes each command both ways, and saves the frames and the commands for phasediv calibrate response. */
#include "tools/bridges/loop/parts.h"

#include <stdlib.h>
#include <string.h>

#include "lib/calibrate/response.h"
#include "phasediv/clock.h"
#include "tools/cli/common/command.h"

#define MIN_STEP_NS 2000000 /* between the steps of a ramp, so that the mirror's driver sees each */

enum { FRAMES, COMMANDS, FILES };

struct pokes {
    struct loop *loop;
    struct pd_subscriber *pairs;
    struct pd_fits_writer *files[FILES];
    char paths[FILES][PATH_MAX];
    int count, frame_count; /* of commands, and of frames in a row */
    double rest[PD_MAX_COMMANDS];
    uint64_t write_count; /* of the mirror's stream after the last step */
    int64_t receipt_ns;   /* of the last pair */
};

/* Reads the daemon's heartbeats for a while. PD_ERR_TIMEOUT says why the mirror may not move now. */
static enum pd_status look_around(struct loop *loop, int wait_ms, struct pd_error *err)
{
    struct pd_message message;
    pd_subscriber_newest(loop->results, PD_MESSAGE_HEARTBEAT, wait_ms, &message, NULL);
    if (!link_is_serving(loop->results))
        return pd_fail(err, PD_ERR_TIMEOUT, "%s", link_objection(loop->results, NULL));
    return mirror_follow(&loop->mirror, err);
}

static enum pd_status await_mirror(struct loop *loop, struct pd_error *err)
{
    const int64_t start_ns = pd_monotonic_ns();
    enum pd_status status = look_around(loop, 0, err);
    while (status == PD_ERR_TIMEOUT && !command_interrupted()) {
        if (pd_monotonic_ns() - start_ns > 10 * STREAM_CHECK_NS)
            notice_tell(&loop->notice, "waiting: ", err->message);
        status = look_around(loop, LOOP_WAIT_MS, err);
    }
    return status;
}

static enum pd_status check_alone(const struct pokes *pokes, struct pd_error *err)
{
    const struct mirror *mirror = &pokes->loop->mirror;
    if (mirror->write_count != pokes->write_count || mirror->count != pokes->count)
        return pd_fail(err, PD_ERR_INPUT, "%s: another program has moved the mirror; stop it, and poke again",
                       mirror->stream.path);
    return PD_OK;
}

/* In as many steps as the slew asks for. */
static enum pd_status ramp(struct pokes *pokes, const double *wanted, struct pd_error *err)
{
    struct mirror *mirror = &pokes->loop->mirror;
    for (;;) {
        PD_TRY(await_mirror(pokes->loop, err));
        PD_TRY(check_alone(pokes, err));
        float next[PD_MAX_COMMANDS];
        if (!limits_step(&mirror->limits, mirror->commands, wanted, mirror->count, next) ||
            memcmp(next, mirror->commands, (size_t)mirror->count * sizeof *next) == 0)
            return PD_OK;
        mirror_step(mirror, wanted);
        pokes->write_count++;
        for (const int64_t end_ns = mirror->settled_ns + MIN_STEP_NS; pd_monotonic_ns() < end_ns;)
            stream_wait(&(struct stream){ 0 }, end_ns);
    }
}

/* A sender that states no exposure on our clock may have begun one just after the last pair that was published. */
static bool is_after_move(const struct pokes *pokes, const struct pd_stamp *stamp, int64_t last_receipt_ns)
{
    const int64_t settled_ns = pokes->loop->mirror.settled_ns;
    const struct pd_exposure *exposures = stamp->exposures;
    if (stamp->replayed || (stamp->flags & (PD_FLAG_SETTLING | PD_FLAG_STALE | PD_FLAG_SKEWED)))
        return false;
    if (stamp->exposure_clock != PD_CLOCK_MONOTONIC || exposures[0].start_ns <= 0 || exposures[0].duration_ns <= 0)
        return last_receipt_ns >= settled_ns;
    return exposures[0].start_ns >= settled_ns && (exposures[1].start_ns <= 0 || exposures[1].start_ns >= settled_ns);
}

static enum pd_status write_frame(struct pokes *pokes, const struct pd_frame *frame, struct pd_error *err)
{
    const int64_t axes[] = { frame->width_px, frame->height_px };
    PD_TRY(pd_fits_begin_image(pokes->files[FRAMES], NULL, frame->type, 2, axes, err));
    const size_t bytes = (size_t)frame->width_px * (size_t)frame->height_px * pd_pixel_bytes(frame->type);
    void *aligned = malloc(bytes);
    if (!aligned)
        return pd_fail(err, PD_ERR_NOMEM, "no memory for a frame");
    const enum pd_status status = pd_fits_write_plane(pokes->files[FRAMES], memcpy(aligned, frame->pixels, bytes), err);
    free(aligned);
    return status;
}

/* A pair's frames come one after another, so the first decides for all. */
static enum pd_status save_pair(struct pokes *pokes, struct pd_error *err)
{
    uint64_t sequence = 0;
    for (int saved = 0; saved < pokes->frame_count;) {
        if (command_interrupted())
            return pd_fail(err, PD_ERR_TIMEOUT, "interrupted");
        PD_TRY(await_mirror(pokes->loop, err));
        PD_TRY(check_alone(pokes, err));
        struct pd_message message;
        const enum pd_status status = pd_subscriber_next(pokes->pairs, LOOP_WAIT_MS, &message, err);
        if (status == PD_ERR_TIMEOUT && pd_subscriber_daemon(pokes->loop->results) &&
            pd_subscriber_daemon(pokes->loop->results)->state == PD_STATE_NO_FRAMES)
            notice_tell(&pokes->loop->notice, "waiting: ", link_objection(pokes->loop->results, NULL));
        if (status != PD_OK && status != PD_ERR_TIMEOUT)
            return status;
        const struct pd_image_message *image = &message.image;
        if (status != PD_OK || message.type != PD_MESSAGE_IMAGE || image->kind == PD_IMAGE_RESIDUAL)
            continue;
        if (saved && (image->stamp.sequence != sequence || image->kind != pd_image_kind_of_channel(saved)))
            return pd_fail(err, PD_ERR_INPUT, "a frame was lost on its way from the daemon; poke again");
        if (!saved) {
            if (image->kind != PD_IMAGE_CHANNEL_0)
                continue;
            const int64_t last_receipt_ns = pokes->receipt_ns;
            pokes->receipt_ns = image->stamp.receipt_ns - 1000 * (int64_t)image->stamp.waited_us;
            if (!is_after_move(pokes, &image->stamp, last_receipt_ns))
                continue;
        }
        sequence = image->stamp.sequence;
        PD_TRY(write_frame(pokes, &image->image, err));
        saved++;
    }
    return PD_OK;
}

/* The mirror at rest, then each command up and down. The table has what was really written. */
static enum pd_status take_rows(struct pokes *pokes, float *table, struct pd_error *err)
{
    struct progress progress = progress_start("pokes", 2 * (int64_t)pokes->count);
    enum pd_status status = PD_OK;
    for (int row = 0; row <= 2 * pokes->count && status == PD_OK; row++) {
        double wanted[PD_MAX_COMMANDS];
        memcpy(wanted, pokes->rest, sizeof wanted);
        if (row)
            wanted[(row - 1) / 2] += row % 2 ? pokes->loop->poke : -pokes->loop->poke;
        status = ramp(pokes, wanted, err);
        if (status == PD_OK)
            status = save_pair(pokes, err);
        memcpy(table + (size_t)row * (size_t)pokes->count, pokes->loop->mirror.commands,
               (size_t)pokes->count * sizeof *table);
        progress_update(&progress, row);
    }
    progress_clear(&progress);
    const enum pd_status returned = ramp(pokes, pokes->rest, status == PD_OK ? err : &(struct pd_error){ 0 });
    if (returned != PD_OK)
        command_warn("the mirror is not back where it was");
    return status == PD_OK ? returned : status;
}

static enum pd_status prepare(struct pokes *pokes, struct pd_error *err)
{
    struct loop *loop = pokes->loop;
    const struct pd_config *config = &loop->link.config;
    if (config->image_rate_hz == 0)
        return pd_fail(err, PD_ERR_CONFIG, "pokes need the daemon's frames; set images.rate_hz above 0");
    if (config->pairing.coadd > 1 || config->settings.mirror_is_diversity)
        return pd_fail(err, PD_ERR_CONFIG, "a response is measured on single pairs; poke with a config that has no %s",
                       config->pairing.coadd > 1 ? "pairing.coadd" : "estimator.mirror_frames");
    pokes->frame_count = config->pairing.mode == PD_PAIRING_SPLIT ? 1 : config->settings.channel_count;
    for (int i = 0; i < FILES; i++) {
        snprintf(pokes->paths[i], PATH_MAX, "%s-%s.fits", loop->poke_prefix, i == FRAMES ? "frames" : "commands");
        PD_TRY(command_create_fits(&pokes->files[i], pokes->paths[i], err));
    }
    PD_TRY(pd_subscriber_open(&pokes->pairs, loop->link.endpoints.of[ENDPOINT_PAIRS], err));
    PD_TRY(await_mirror(loop, err));
    pokes->count = loop->mirror.count;
    pokes->write_count = loop->mirror.write_count;
    if (pokes->count > PD_MAX_COMMANDS)
        return pd_fail(err, PD_ERR_CONFIG, "%s: it has %d commands, and a response at most %d",
                       loop->mirror.stream.path, pokes->count, PD_MAX_COMMANDS);
    for (int k = 0; k < pokes->count; k++)
        pokes->rest[k] = loop->mirror.commands[k];
    return PD_OK;
}

static enum pd_status measure(struct pokes *pokes, float **table, struct pd_error *err)
{
    PD_TRY(prepare(pokes, err));
    const int64_t axes[] = { pokes->count, 2 * pokes->count + 1 };
    *table = calloc((size_t)(axes[0] * axes[1]) + 1, sizeof **table);
    if (!*table)
        return pd_fail(err, PD_ERR_NOMEM, "no memory for the table of pokes");
    PD_TRY(take_rows(pokes, *table, err));
    PD_TRY(pd_fits_begin_image(pokes->files[COMMANDS], NULL, PD_PIXEL_F32, 2, axes, err));
    PD_TRY(pd_fits_write_plane(pokes->files[COMMANDS], *table, err));
    for (int i = 0; i < FILES; i++)
        PD_TRY(pd_fits_commit(&pokes->files[i], err));
    printf("Poked %d commands. For their matrix, run:\n  phasediv calibrate response -c %s --pokes %s %s\n",
           pokes->count, pokes->loop->link.config_path, pokes->paths[COMMANDS], pokes->paths[FRAMES]);
    return PD_OK;
}

enum pd_status pokes_run(struct loop *loop, struct pd_error *err)
{
    struct pokes pokes = { .loop = loop };
    float *table = NULL;
    const enum pd_status status = measure(&pokes, &table, err);
    for (int i = 0; i < FILES; i++)
        pd_fits_discard(&pokes.files[i]);
    pd_subscriber_close(&pokes.pairs);
    free(table);
    return status;
}
