#include "daemon/phasedivd/imaging.h"

#include <stdlib.h>
#include <string.h>

#include "phasediv/clock.h"
#include "proto/socket.h"

#define FRESH 4 /* in `between`, beside the index: nobody has taken this job yet */
#define QUEUED_IMAGES 4
#define LONGEST_INTERVAL_NS 1e15
#define PAUSED_NS 20000000 /* with no pair for this long, none is about to come */
#define WATCH_NS 2500000   /* how long a due image looks out for an offer before it asks to be woken */
#define NAP_NS 20000

void imaging_offer(struct imaging *imaging, struct arrival *arrival, const struct pd_result *result,
                   const struct pd_stamp *stamp)
{
    if (!atomic_load(&imaging->tally->images_wanted))
        return;
    struct image_job *job = &imaging->jobs[imaging->offering];
    pixel_hold_pass(&arrival->hold, &job->hold);
    job->pair = arrival->pair;
    job->result = *result;
    job->stamp = *stamp;
    imaging->offering = atomic_exchange(&imaging->between, imaging->offering | FRESH) & ~FRESH;
    atomic_store(&imaging->offered_ns, pd_monotonic_ns());
    if (atomic_load(&imaging->wants_ring) && atomic_exchange(&imaging->wants_ring, false))
        worker_ring(&imaging->worker);
}

static struct image_job *take_job(struct imaging *imaging)
{
    if (!(atomic_load(&imaging->between) & FRESH))
        return NULL;
    imaging->restoring = atomic_exchange(&imaging->between, imaging->restoring) & ~FRESH;
    return &imaging->jobs[imaging->restoring];
}

/* XPUB reports each topic's first subscriber (a byte 1, then the topic) and the loss of its last (a byte 0). */
static void follow_subscriptions(struct imaging *imaging)
{
    uint8_t topic[PD_TOPIC_BYTES], event[1 + PD_TOPIC_BYTES];
    pd_message_topic(PD_MESSAGE_IMAGE, topic);
    for (int size; (size = zmq_recv(imaging->socket, event, sizeof event, ZMQ_DONTWAIT)) >= 0;) {
        const size_t kept = (size_t)size < sizeof event ? (size_t)size : sizeof event;
        if (kept == 0 || memcmp(event + 1, topic, kept - 1) != 0)
            continue;
        if (event[0] == 1)
            imaging->topic_count++;
        else if (event[0] == 0 && imaging->topic_count > 0)
            imaging->topic_count--;
    }
    const bool wanted = imaging->restorer && imaging->topic_count > 0;
    if (wanted == atomic_load(&imaging->tally->images_wanted))
        return;
    take_job(imaging); /* one left over from an earlier subscriber is stale */
    atomic_store(&imaging->tally->images_wanted, wanted);
}

static struct pd_message image_message(const struct imaging *imaging)
{
    return (struct pd_message){
        .type = PD_MESSAGE_IMAGE,
        .image = { .kind = PD_IMAGE_RESTORED, .image = { NULL, PD_PIXEL_F32, imaging->width_px, imaging->height_px } },
    };
}

static enum pd_status publish_image(struct imaging *imaging, const struct image_job *job, struct pd_error *err)
{
    struct pd_message message = image_message(imaging);
    float *pixels = (float *)(imaging->message_bytes + pd_message_plane_offset(&message, 0));
    PD_TRY(pd_restorer_restore(imaging->restorer, &job->pair, &job->result, pixels, err));
    message.image.stamp = job->stamp;
    message.image.stamp.publication_ns = pd_monotonic_ns();
    size_t size = 0;
    PD_TRY(pd_message_encode(&message, imaging->message_bytes, imaging->message_capacity, &size, err));
    tally_add(imaging->tally, PD_COUNT_IMAGES, 1);
    if (zmq_send(imaging->socket, imaging->message_bytes, size, ZMQ_DONTWAIT) < 0)
        return pd_socket_fail(err, "publish an image");
    return PD_OK;
}

/* A restoration shares the GPU and its driver with the sensor, so it starts just after a pair has been answered, when
 * the next is furthest off. A job that came too soon is restored only if no other follows: the last of a burst. */
static int64_t start_time_ns(struct imaging *imaging)
{
    const int64_t offered_ns = atomic_load(&imaging->offered_ns);
    if (!(atomic_load(&imaging->between) & FRESH) || !atomic_load(&imaging->tally->images_wanted))
        return INT64_MAX;
    if (offered_ns >= imaging->next_image_ns)
        return offered_ns;
    return offered_ns + PAUSED_NS > imaging->next_image_ns ? offered_ns + PAUSED_NS : imaging->next_image_ns;
}

/* A ring costs the sensing thread a system call, so in a fast stream this thread watches for the offer instead. */
static enum pd_status wait_for_work(struct imaging *imaging, struct pd_error *err)
{
    zmq_pollitem_t items[] = {
        { .socket = imaging->socket, .events = ZMQ_POLLIN },
        { .fd = imaging->worker.bell_fd, .events = ZMQ_POLLIN },
    };
    int64_t now_ns = pd_monotonic_ns();
    const bool due = now_ns >= imaging->next_image_ns;
    for (; due && now_ns < imaging->next_image_ns + WATCH_NS && now_ns < start_time_ns(imaging);
         now_ns = pd_monotonic_ns())
        nanosleep(&(struct timespec){ .tv_nsec = NAP_NS }, NULL);
    atomic_store(&imaging->wants_ring, due && now_ns < start_time_ns(imaging));
    const enum pd_status status = pd_socket_poll(items, 2, due ? start_time_ns(imaging) : imaging->next_image_ns, err);
    atomic_store(&imaging->wants_ring, false);
    if (items[1].revents)
        worker_hush(&imaging->worker);
    return status == PD_ERR_TIMEOUT ? PD_OK : status;
}

static enum pd_status step(void *state, struct pd_error *err)
{
    struct imaging *imaging = state;
    PD_TRY(wait_for_work(imaging, err));
    follow_subscriptions(imaging);
    const int64_t now_ns = pd_monotonic_ns();
    const struct image_job *job = now_ns >= start_time_ns(imaging) ? take_job(imaging) : NULL;
    if (!job)
        return PD_OK;
    imaging->next_image_ns = now_ns + imaging->interval_ns;
    return publish_image(imaging, job, err);
}

enum pd_status imaging_create(struct imaging *imaging, const struct pd_config *config, const char *backend,
                              struct tally *tally, struct pd_error *err)
{
    for (int i = 0; i < INTAKE_SPARE_HOLDS; i++)
        pixel_hold_init_spare(&imaging->jobs[i].hold, i);
    imaging->tally = tally;
    imaging->width_px = config->settings.frame_px;
    imaging->height_px = pd_frame_height_px(&config->settings);
    imaging->restoring = 1;
    atomic_store(&imaging->between, 2);
    PD_TRY(worker_init(&imaging->worker, step, imaging, err));
    if (config->image_rate_hz == 0)
        return PD_OK;

    const double interval_ns = 1e9 / config->image_rate_hz;
    imaging->interval_ns = (int64_t)(interval_ns < LONGEST_INTERVAL_NS ? interval_ns : LONGEST_INTERVAL_NS);
    const struct pd_message message = image_message(imaging);
    PD_TRY(pd_message_measure(&message, &imaging->message_capacity, err));
    imaging->message_bytes = aligned_alloc(PD_PIXEL_ALIGNMENT, imaging->message_capacity);
    if (!imaging->message_bytes)
        return pd_fail(err, PD_ERR_NOMEM, "no memory for an image");
    return pd_restorer_create(&imaging->restorer, &config->settings, backend, err);
}

enum pd_status imaging_bind(struct imaging *imaging, void *context, const char *endpoint, struct pd_error *err)
{
    static const struct pd_socket_option options[] = {
        { ZMQ_SNDHWM, QUEUED_IMAGES },
        { ZMQ_MAXMSGSIZE, PD_MAX_SUBSCRIPTION_BYTES },
        { 0 },
    };
    PD_TRY(pd_socket_open(&imaging->socket, context, ZMQ_XPUB, options, err));
    return pd_socket_bind(imaging->socket, endpoint, err);
}

void imaging_close(struct imaging *imaging)
{
    for (int i = 0; imaging->tally && i < INTAKE_SPARE_HOLDS; i++)
        zmq_msg_close(&imaging->jobs[i].hold.bytes);
    pd_socket_close(&imaging->socket);
    pd_restorer_destroy(&imaging->restorer);
    worker_release(&imaging->worker);
    free(imaging->message_bytes);
}
