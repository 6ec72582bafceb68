/* Takes pairs from the sensing thread through a triple buffer, and times their restoration between solves. */
#include "daemon/imaging.h"

#include <string.h>

#include "lib/pipeline/formats.h"
#include "phasediv/clock.h"
#include "proto/client/socket.h"

#define FRESH 4            /* in `between`, beside the index: nobody has taken this job yet */
#define PAUSED_NS 20000000 /* how long the last pair of a burst waits for a successor */
#define WATCH_NS 2500000   /* how long a due image looks out for an offer before it asks to be woken */
#define POLL_NS 20000
#define RESIDUAL_INTERVAL_NS 1000000000

static bool is_any_wanted(const struct imaging *imaging)
{
    return atomic_load(&imaging->counters->images_wanted) || atomic_load(&imaging->counters->previews_wanted) ||
           atomic_load(&imaging->counters->pairs_wanted);
}

void imaging_announce(struct imaging *imaging, const struct generation *generation)
{
    atomic_store(&imaging->newest, generation);
}

void imaging_offer(struct imaging *imaging, struct arrival *arrival, const struct pd_result *result,
                   const struct pd_stamp *stamp)
{
    if (!is_any_wanted(imaging))
        return;
    struct image_job *job = &imaging->jobs[imaging->offering];
    pixel_buffer_pass(&arrival->buffer, &job->buffer);
    job->pair = arrival->pair;
    job->result = *result;
    job->stamp = *stamp;
    imaging->offering = atomic_exchange(&imaging->between, imaging->offering | FRESH) & ~FRESH;
    atomic_store(&imaging->offered_ns, pd_monotonic_ns());
    if (atomic_load(&imaging->wants_wake) && atomic_exchange(&imaging->wants_wake, false))
        worker_wake(&imaging->worker);
}

enum pd_status imaging_offer_residual(struct imaging *imaging, const struct generation *generation,
                                      const struct pd_result *result, const struct pd_stamp *stamp,
                                      struct pd_error *err)
{
    if (!pd_result_is_refused_fit(result) || !generation->renderer || !atomic_load(&imaging->counters->pairs_wanted) ||
        stamp->publication_ns < imaging->next_residual_ns || atomic_load(&imaging->has_residual))
        return PD_OK;
    PD_TRY(pd_sensor_residual(generation->pipeline.sensor, generation->renderer->residual, err));
    imaging->residual_stamp = *stamp;
    imaging->next_residual_ns = pd_monotonic_ns() + RESIDUAL_INTERVAL_NS;
    atomic_store(&imaging->has_residual, true);
    worker_wake(&imaging->worker);
    return PD_OK;
}

static bool has_fresh_job(struct imaging *imaging)
{
    return atomic_load(&imaging->between) & FRESH;
}

/* Each stream is owed the new job until it has published it. */
static void take_job(struct imaging *imaging, bool is_owed)
{
    imaging->restoring = atomic_exchange(&imaging->between, imaging->restoring) & ~FRESH;
    imaging->is_restored = false;
    for (int s = 0; s < IMAGING_STREAMS; s++)
        imaging->is_owed[s] = is_owed;
}

/* A job of an earlier generation can no longer be restored, and its pixels may be gone. */
static void follow_generation(struct imaging *imaging)
{
    const struct generation *generation = atomic_load(&imaging->newest);
    if (imaging->jobs[imaging->restoring].stamp.config_generation != generation->number)
        memset(imaging->is_owed, 0, sizeof imaging->is_owed);
    if (generation == atomic_load(&imaging->in_use))
        return;
    image_stream_set_rate(&imaging->streams[IMAGING_RESTORED], generation->pipeline.config.image_rate_hz);
    image_stream_set_rate(&imaging->streams[IMAGING_PREVIEWS], generation->pipeline.config.preview.rate_hz);
    image_stream_set_rate(&imaging->streams[IMAGING_PAIRS], generation->pipeline.config.image_rate_hz);
    for (int s = 0; s < IMAGING_STREAMS; s++)
        imaging->streams[s].channel_count = pd_camera_channels(&generation->pipeline.config.settings);
    atomic_store(&imaging->in_use, generation);
}

static void follow_subscriptions(struct imaging *imaging)
{
    atomic_bool *const told[IMAGING_STREAMS] = { &imaging->counters->images_wanted, &imaging->counters->previews_wanted,
                                                 &imaging->counters->pairs_wanted };
    if (!is_any_wanted(imaging) && has_fresh_job(imaging))
        take_job(imaging, false); /* one left over from an earlier subscriber is stale */
    for (int s = 0; s < IMAGING_STREAMS; s++) {
        image_stream_follow_subscriptions(&imaging->streams[s]);
        const bool wanted = image_stream_is_wanted(&imaging->streams[s]);
        if (wanted == atomic_load(told[s]))
            continue;
        imaging->is_owed[s] = false;
        atomic_store(told[s], wanted);
    }
}

/* One restoration serves both the image and the preview. */
static enum pd_status publish(struct imaging *imaging, enum imaging_stream s, struct pd_error *err)
{
    const struct image_job *job = &imaging->jobs[imaging->restoring];
    struct image_stream *stream = &imaging->streams[s];
    imaging->is_owed[s] = false;
    if (s == IMAGING_PAIRS) {
        for (int c = 0; c < stream->channel_count; c++)
            PD_TRY(image_stream_publish(stream, pd_image_kind_of_channel(c), job->pair.frames[c], &job->stamp, err));
        return PD_OK;
    }
    const struct generation *generation = atomic_load(&imaging->in_use);
    struct renderer *renderer = generation->renderer;
    if (!imaging->is_restored)
        PD_TRY(pd_pipeline_restore(&generation->pipeline, &job->pair, &job->result, renderer->restored, err));
    imaging->is_restored = true;
    struct pd_frame image = pd_pipeline_image(&generation->pipeline, renderer->restored);
    const bool is_preview = s == IMAGING_PREVIEWS;
    if (is_preview) {
        PD_TRY(pd_preview_render(renderer->preview, renderer->levels, renderer->restored, err));
        image.pixels = renderer->levels;
        image.type = PD_PIXEL_U8;
    }
    counters_add(imaging->counters, is_preview ? PD_COUNT_PREVIEWS : PD_COUNT_IMAGES, 1);
    return image_stream_publish(stream, is_preview ? PD_IMAGE_PREVIEW : PD_IMAGE_RESTORED, image, &job->stamp, err);
}

/* One of an earlier generation went with its renderer. */
static enum pd_status publish_residual(struct imaging *imaging, struct pd_error *err)
{
    if (!atomic_load(&imaging->has_residual))
        return PD_OK;
    follow_generation(imaging);
    const struct generation *generation = atomic_load(&imaging->in_use);
    if (imaging->residual_stamp.config_generation == generation->number) {
        struct pd_frame image = pd_pipeline_image(&generation->pipeline, generation->renderer->residual);
        const int planes = pd_residual_planes(&generation->pipeline.config.settings);
        image.height_px *= planes * image.height_px <= PD_MAX_PLANE_PX ? planes : PD_MAX_PLANE_PX / image.height_px;
        PD_TRY(image_stream_publish(&imaging->streams[IMAGING_PAIRS], PD_IMAGE_RESIDUAL, image,
                                    &imaging->residual_stamp, err));
    }
    atomic_store(&imaging->has_residual, false);
    return PD_OK;
}

/* A restoration shares the GPU and its driver with the sensor, so it starts just after a pair has been answered, when
 * the next is furthest off. A job that came too soon is restored only if no other follows: the last of a burst. */
static int64_t start_time_ns(struct imaging *imaging, enum imaging_stream s)
{
    const int64_t offered_ns = atomic_load(&imaging->offered_ns), next_ns = imaging->streams[s].next_ns;
    if (!image_stream_is_wanted(&imaging->streams[s]) || !(has_fresh_job(imaging) || imaging->is_owed[s]))
        return INT64_MAX;
    if (offered_ns >= next_ns)
        return offered_ns;
    return offered_ns + PAUSED_NS > next_ns ? offered_ns + PAUSED_NS : next_ns;
}

static int64_t earlier(int64_t a_ns, int64_t b_ns)
{
    return a_ns < b_ns ? a_ns : b_ns;
}

static int64_t first_start_ns(struct imaging *imaging)
{
    int64_t first_ns = INT64_MAX;
    for (int s = 0; s < IMAGING_STREAMS; s++)
        first_ns = earlier(first_ns, start_time_ns(imaging, s));
    return first_ns;
}

/* A wake costs the sensing thread a system call, so in a fast stream this thread watches for the offer instead. */
static enum pd_status wait_for_work(struct imaging *imaging, struct pd_error *err)
{
    zmq_pollitem_t items[1 + IMAGING_STREAMS] = { { .fd = imaging->worker.wake_fd, .events = ZMQ_POLLIN } };
    int item_count = 1;
    int64_t now_ns = pd_monotonic_ns(), watch_end_ns = 0, next_due_ns = INT64_MAX;
    for (const struct image_stream *stream = imaging->streams; stream < imaging->streams + IMAGING_STREAMS; stream++) {
        if (stream->socket)
            items[item_count++] = (zmq_pollitem_t){ .socket = stream->socket, .events = ZMQ_POLLIN };
        if (!image_stream_is_wanted(stream))
            continue;
        if (now_ns < stream->next_ns)
            next_due_ns = earlier(next_due_ns, stream->next_ns);
        else if (stream->next_ns + WATCH_NS > watch_end_ns)
            watch_end_ns = stream->next_ns + WATCH_NS;
    }
    const bool due = watch_end_ns > 0;
    for (; now_ns < earlier(watch_end_ns, first_start_ns(imaging)); now_ns = pd_monotonic_ns())
        nanosleep(&(struct timespec){ .tv_nsec = POLL_NS }, NULL);
    atomic_store(&imaging->wants_wake, due && now_ns < first_start_ns(imaging));
    const enum pd_status status = pd_socket_poll(items, item_count, earlier(first_start_ns(imaging), next_due_ns), err);
    atomic_store(&imaging->wants_wake, false);
    if (items[0].revents)
        worker_clear_wake(&imaging->worker);
    return status == PD_ERR_TIMEOUT ? PD_OK : status;
}

static enum pd_status step(void *state, struct pd_error *err)
{
    struct imaging *imaging = state;
    PD_TRY(wait_for_work(imaging, err));
    follow_generation(imaging);
    follow_subscriptions(imaging);
    PD_TRY(publish_residual(imaging, err));
    const int64_t now_ns = pd_monotonic_ns();
    if (now_ns < first_start_ns(imaging))
        return PD_OK;
    if (has_fresh_job(imaging))
        take_job(imaging, true);
    follow_generation(imaging);
    for (int s = 0; s < IMAGING_STREAMS; s++) {
        struct image_stream *stream = &imaging->streams[s];
        if (!image_stream_is_wanted(stream) || !imaging->is_owed[s] || now_ns < stream->next_ns)
            continue;
        stream->next_ns = now_ns + stream->interval_ns;
        PD_TRY(publish(imaging, s, err));
    }
    return PD_OK;
}

enum pd_status imaging_create(struct imaging *imaging, const struct generation *generation, struct counters *counters,
                              struct pd_error *err)
{
    for (int i = 0; i < INTAKE_SPARE_BUFFERS; i++)
        pixel_buffer_init_spare(&imaging->jobs[i].buffer, i);
    imaging->counters = counters;
    imaging->restoring = 1;
    atomic_store(&imaging->between, 2);
    imaging_announce(imaging, generation);
    follow_generation(imaging);
    return worker_init(&imaging->worker, step, imaging, err);
}

void imaging_close(struct imaging *imaging)
{
    for (int i = 0; imaging->counters && i < INTAKE_SPARE_BUFFERS; i++)
        zmq_msg_close(&imaging->jobs[i].buffer.bytes);
    for (int s = 0; s < IMAGING_STREAMS; s++)
        image_stream_close(&imaging->streams[s]);
    worker_release(&imaging->worker);
}
