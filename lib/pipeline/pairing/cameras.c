/* Tells new frames from a stuck camera's repeats, by their counters, times and pixels. */
#include "lib/pipeline/pairing/cameras.h"

#include <string.h>

#include "proto/wire/wire.h"

#define FINGERPRINT_WORDS 64

uint64_t frame_fingerprint(const struct pd_frame *frame)
{
    uint64_t words[FINGERPRINT_WORDS], hash = 0;
    const size_t bytes = pd_wire_plane_bytes(frame), row_bytes = bytes / (size_t)frame->height_px;
    if (bytes < 2 * sizeof words)
        return 0;
    const size_t middle = (size_t)(frame->height_px - 1) / 2 * row_bytes + row_bytes / 2;
    memcpy(words, (const uint8_t *)frame->pixels + middle - sizeof words / 2, sizeof words);
    int change_count = 0;
    for (int i = 0; i < FINGERPRINT_WORDS; i++) {
        hash = (hash ^ hash >> 32 ^ words[i]) * UINT64_C(0x9e3779b97f4a7c15);
        change_count += i > 0 && words[i] != words[i - 1];
    }
    return change_count >= FINGERPRINT_WORDS / 2 ? hash : 0;
}

static const struct frame_mark *last_of(const struct camera_history *camera)
{
    return &camera->recent[(camera->frame_count - 1) % CAMERA_REMEMBERED_FRAMES];
}

/* Another sender's counters and times say nothing of this one's. */
static bool is_same_camera(const struct camera_history *camera, const struct frame_stamp *frame)
{
    return camera->frame_count && camera->sender_id == frame->sender_id && camera->clock == frame->clock;
}

/* A counter that stays at 0 is none. Nor is one that has never changed while the times go on. */
static bool stands_still(const struct camera_history *camera, const struct pd_config_pairing *rules,
                         const struct pd_exposure *exposure)
{
    return exposure->counter && exposure->counter == last_of(camera)->counter &&
           rules->counter_bits >= MATCHER_MIN_UNPROVED_BITS && (camera->has_counted || !exposure->start_ns);
}

static bool is_unseen(const struct camera_history *camera, uint64_t fingerprint)
{
    for (int i = 0; i < CAMERA_REMEMBERED_FRAMES; i++)
        if (camera->recent[i].fingerprint == fingerprint)
            return false;
    return fingerprint != 0;
}

enum novelty camera_judge(const struct camera_history *camera, const struct pd_config_pairing *rules,
                          const struct frame_stamp *frame, uint64_t fingerprint)
{
    const struct pd_exposure *exposure = &frame->exposure;
    if (!is_same_camera(camera, frame))
        return FRAME_NEW;
    const bool has_new_pixels = is_unseen(camera, fingerprint);
    for (uint64_t i = 0; i < camera->frame_count && i < CAMERA_REMEMBERED_FRAMES; i++) {
        const struct frame_mark *mark = &camera->recent[i];
        if (mark->start_ns != exposure->start_ns)
            continue;
        if (mark->counter == exposure->counter && mark->sent_ns == frame->sent_ns && (mark->start_ns || mark->sent_ns))
            return FRAME_COPY;
        if (mark->start_ns && !(has_new_pixels && mark->counter != exposure->counter)) /* else the clock is coarse */
            return FRAME_STUCK;
    }
    /* Only a frame that states its start claims to be a new exposure. Others may be sent again, to be solved again. */
    const bool is_frozen = exposure->start_ns && fingerprint && fingerprint == last_of(camera)->fingerprint;
    if (is_frozen || (!has_new_pixels && stands_still(camera, rules, exposure)))
        return FRAME_STUCK;
    /* A clock that was set back is believed once nothing newer has come for a whole wait. */
    const bool goes_back = exposure->start_ns && exposure->start_ns < last_of(camera)->start_ns;
    return goes_back && (double)(frame->arrival_ns - camera->arrival_ns) <= 1e6 * rules->max_wait_ms ? FRAME_OLDER
                                                                                                     : FRAME_NEW;
}

void camera_note(struct camera_history *camera, const struct frame_stamp *frame, uint64_t fingerprint)
{
    const struct pd_exposure *exposure = &frame->exposure;
    if (is_same_camera(camera, frame)) {
        const struct frame_mark *last = last_of(camera);
        const bool are_timed = last->start_ns > 0 && exposure->start_ns > last->start_ns;
        const int64_t exposed_ns = are_timed ? exposure->start_ns - last->start_ns : 0;
        const int64_t arrived_ns = frame->arrival_ns - camera->arrival_ns;
        camera->intervals_ns[camera->frame_count % 2] = exposed_ns < arrived_ns ? exposed_ns : arrived_ns;
        camera->has_counted |= exposure->counter != last->counter;
    } else {
        *camera = (struct camera_history){ .sender_id = frame->sender_id, .clock = frame->clock };
    }
    camera->arrival_ns = frame->arrival_ns;
    camera->recent[camera->frame_count++ % CAMERA_REMEMBERED_FRAMES] =
        (struct frame_mark){ exposure->counter, fingerprint, exposure->start_ns, frame->sent_ns };
}

int64_t camera_period_ns(const struct camera_history *camera)
{
    return camera->intervals_ns[0] < camera->intervals_ns[1] ? camera->intervals_ns[0] : camera->intervals_ns[1];
}
