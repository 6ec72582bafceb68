/* Talking to phasedivd: a camera sends pairs, and a subscriber receives what the daemon publishes.
 *
 * These calls and those of message.h are in libphasediv-client, which needs only ZeroMQ, and also in libphasediv.
 *
 * An endpoint is "ipc://PATH" or "tcp://HOST:PORT" for ZeroMQ, or "shm://NAME" for the shared-memory lane. Opening one
 * does not wait for the daemon: the connection is made, and remade, once there is one. A handle belongs to one thread
 * at a time. A `timeout_ms` of 0 never waits, and a negative one waits for ever; a signal that the program handles ends
 * any wait but a spinning one early, with PD_ERR_TIMEOUT. As with poll(), one that comes while the thread is awake is
 * missed, so a program that must notice it sets a timeout. Over TCP, PD_ERR_CONFIG is a daemon that refuses the
 * client's key (docs/operations.md#access); later calls try again. */
#ifndef PHASEDIV_CLIENT_H
#define PHASEDIV_CLIENT_H

#include "phasediv/message.h"

#ifdef __cplusplus
extern "C" {
#endif

struct pd_camera;

/* A lane takes one camera: a second gets PD_ERR_SYSTEM, here or from the first call that finds the daemon. */
enum pd_status pd_camera_open(struct pd_camera **camera, const char *endpoint, struct pd_error *err);
/* Gives pairs that are on their way up to half a second to leave. */
void pd_camera_close(struct pd_camera **camera);

/* Waits until a pair could be sent. */
enum pd_status pd_camera_wait(struct pd_camera *camera, int timeout_ms, struct pd_error *err);

/* Copies a pair of two frames out, with the time of this call, from which the daemon's budget runs. `notes` may be
 * NULL. PD_ERR_TIMEOUT means that no daemon is there, or that it takes no more. After any failure the pair is not sent,
 * now or later, so its mirror change belongs in the next one. */
enum pd_status pd_camera_send(struct pd_camera *camera, const struct pd_pair *pair, const struct pd_frame_notes *notes,
                              int timeout_ms, struct pd_error *err);

/* The same without the copy. Acquire takes the type and sizes from `shape`, and gives memory for each channel's
 * pixels, aligned to PD_PIXEL_ALIGNMENT. It is the caller's until the next commit (whether or not that succeeds),
 * acquire or send. On a lane it is the memory that the GPU reads, and a pair too large for it is PD_ERR_INPUT.
 * Fill it by DMA or with non-temporal stores: from a core's cache the GPU reads it half as fast. */
enum pd_status pd_camera_acquire(struct pd_camera *camera, const struct pd_pair *shape, void *pixels[PD_CHANNELS],
                                 struct pd_error *err);
enum pd_status pd_camera_commit(struct pd_camera *camera, const struct pd_frame_notes *notes, int timeout_ms,
                                struct pd_error *err);

/* The same for an instrument of 1 to PD_MAX_CHANNELS channels: a frame of each, in the config's order. */
enum pd_status pd_camera_send_frames(struct pd_camera *camera, const struct pd_frame *frames, int count,
                                     const struct pd_frame_notes *notes, int timeout_ms, struct pd_error *err);
/* Sets `count` pointers. pd_camera_commit follows. */
enum pd_status pd_camera_acquire_frames(struct pd_camera *camera, const struct pd_frame *shapes, int count,
                                        void **pixels, struct pd_error *err);

/* The same for one frame, which the daemon pairs as its config says: see docs/pairing.md. Its exposure is
 * notes->exposures[0], whichever the channel, and exposures[1] must be zero. A split detector's whole frame goes as
 * channel 0. */
enum pd_status pd_camera_send_channel(struct pd_camera *camera, int channel, const struct pd_frame *frame,
                                      const struct pd_frame_notes *notes, int timeout_ms, struct pd_error *err);
/* pd_camera_commit follows. */
enum pd_status pd_camera_acquire_channel(struct pd_camera *camera, int channel, const struct pd_frame *shape,
                                         void **pixels, struct pd_error *err);

/* Of the coefficient endpoint, which also carries heartbeats, or of that of images, previews or pairs. */
struct pd_subscriber;

enum pd_status pd_subscriber_open(struct pd_subscriber **subscriber, const char *endpoint, struct pd_error *err);
void pd_subscriber_close(struct pd_subscriber **subscriber);

/* Spinning keeps a core busy, and saves the time that a sleeping thread takes to wake. A camera has no such choice,
 * since it does not wait for a running daemon. */
enum pd_wait { PD_WAIT_BLOCK = 0, PD_WAIT_SPIN = 1 };
void pd_subscriber_set_wait(struct pd_subscriber *subscriber, enum pd_wait wait);

/* Every message in the order of publication, except those of a type that this version does not know. An image's pixels
 * and a result's output values last until the next call on the subscriber. PD_ERR_INPUT is a message that cannot be
 * read; the next one may be. */
enum pd_status pd_subscriber_next(struct pd_subscriber *subscriber, int timeout_ms, struct pd_message *message,
                                  struct pd_error *err);

/* The greatest age of a result or image that pd_subscriber_newest returns; a negative one is no limit. A result's age
 * runs from its exposure's end, or else its sending, and an image's from its publication. Until this is called, a
 * result may be older than the default by its `grace_us`, so that a slow bench is served.
 *
 * Over TCP the daemon's clock is not ours, so publication is put at when a call last found nothing waiting: call at
 * least this often, or with time to wait for the next result. A message that took longer than earlier ones to come is
 * at least that much older. */
#define PD_DEFAULT_MAX_AGE_MS 100
void pd_subscriber_set_max_age(struct pd_subscriber *subscriber, int max_age_ms);

/* pd_subscriber_newest passes over the results of replayed frames, unless `accepts` is not 0. */
void pd_subscriber_accept_replayed(struct pd_subscriber *subscriber, int accepts);

/* The newest message of one type that has not been returned yet: what a control loop wants. Older messages, and those
 * of other types, are discarded. So is one over the greatest age, a heartbeat that no longer proves a daemon, and a
 * backlog so long that its end may be stale; the call then waits for the next. */
enum pd_status pd_subscriber_newest(struct pd_subscriber *subscriber, enum pd_message_type type, int timeout_ms,
                                    struct pd_message *message, struct pd_error *err);

/* The last heartbeat that those two calls came across. NULL means "no daemon": there was none, it said that the daemon
 * was stopping, or the last message read is older than three of its intervals and two seconds. (Over TCP,
 * pd_subscriber_next counts only a delay beyond that of earlier messages.) On a lane, those calls also notice at once a
 * daemon that was killed. */
const struct pd_heartbeat_message *pd_subscriber_daemon(const struct pd_subscriber *subscriber);

#ifdef __cplusplus
}
#endif
#endif
