/* The one way from a pair of frames to its result, for the daemon, `phasediv solve` and the library.
 *
 *     configure; then for each pair: request, estimate, describe, pass the message on, prepare, and perhaps restore.
 *
 * Only configuring and opening the restorer allocate, and nothing takes a lock. One thread estimates, and another may
 * restore meanwhile. */
#ifndef PD_PIPELINE_PIPELINE_H
#define PD_PIPELINE_PIPELINE_H

#include "config/config.h"
#include "lib/pipeline/mirror/history.h"

#define PD_NO_BACKEND_NAME "none"

/* Starts as zeros, and pd_pipeline_close accepts it in any state. */
struct pd_pipeline {
    struct pd_config config;
    const char *backend; /* static; NULL for the null solver, which has no sensor and answers every pair as invalid */
    char backend_name[PD_BACKEND_NAME_BYTES]; /* as messages give it */
    struct pd_sensor *sensor;
    struct frame_history *history; /* where the mirror is the diversity; it goes with the sensor */
    struct pd_restorer *restorer;  /* NULL until it is opened */
    bool is_reset;                 /* the next pair starts from zero, and so does its image motion */
    uint32_t motion_epoch;         /* of the last pair that was estimated */
    struct pd_modes dither;        /* that the last result asks for */
    float output_values[PD_MAX_OUTPUTS];
};

/* The change of wavefront that senders have announced since the last pair, from PD_FIRST_MODE on. */
struct pd_mirror_change {
    float nm[PD_MAX_MODE];
    int count;    /* 0: none */
    bool has_gap; /* more may have happened to the wavefront than that */
};

/* Whether its sensor is the one that this config and backend would make. */
bool pd_pipeline_has_sensor_for(const struct pd_pipeline *pipeline, const struct pd_config *config,
                                const char *backend);

/* Shares `config`, which may replace an earlier one. A sensor that suits it stays, with its lock; the restorer goes.
 * `backend` is a name from pd_backend_choose, or NULL. */
enum pd_status pd_pipeline_configure(struct pd_pipeline *pipeline, const struct pd_config *config, const char *backend,
                                     struct pd_error *err);

/* The same for a new pipeline, while `former` goes on running. The two have one sensor if it suits both. */
enum pd_status pd_pipeline_configure_beside(struct pd_pipeline *pipeline, const struct pd_config *config,
                                            const struct pd_pipeline *former, struct pd_error *err);
/* Then this, on the estimating thread between two pairs: the stream of pairs goes on from where `former` left it. */
void pd_pipeline_take_over(struct pd_pipeline *pipeline, const struct pd_pipeline *former);

/* Spares what it has in common with `survivor`, which may be NULL. */
void pd_pipeline_close(struct pd_pipeline *pipeline, const struct pd_pipeline *survivor);

/* For a pair that has not been through pairing: refuses notes that do not suit the config, and gives their change. */
enum pd_status pd_pipeline_admit(const struct pd_pipeline *pipeline, const struct pd_frame_notes *notes,
                                 struct pd_mirror_change *change, struct pd_error *err);

/* What a pair's notes ask of the sensor. It borrows `change`. The caller adds what is its own, such as a deadline. */
struct pd_request pd_pipeline_request(const struct pd_pipeline *pipeline, const struct pd_frame_notes *notes,
                                      const struct pd_mirror_change *change);

/* The next frame is not to be fitted with those before it. This matters only where the mirror is the diversity. */
void pd_pipeline_forget_frames(struct pd_pipeline *pipeline);

/* As pd_sensor_estimate, for pd_camera_channels() frames. `notes` is NULL for a pair from a file. */
enum pd_status pd_pipeline_estimate(struct pd_pipeline *pipeline, const struct pd_pair *pair,
                                    const struct pd_frame_notes *notes, const struct pd_request *request,
                                    struct pd_result *result, struct pd_error *err);

/* Fills a message, with zeros for the run, generation, sequence, counters and times, which are its publisher's. Modes
 * past the config's last are left as they are. The output values last until the next call. */
void pd_pipeline_describe(struct pd_pipeline *pipeline, const struct pd_frame_notes *notes,
                          const struct pd_result *result, struct pd_coefficients_message *message);

/* Does ahead of time what the next pair needs. Call it once the result has been passed on. */
enum pd_status pd_pipeline_prepare(struct pd_pipeline *pipeline, struct pd_error *err);

/* As the sensor's calls, with the frames that it is yet to be given again. There is a sensor. */
size_t pd_pipeline_state_bytes(const struct pd_pipeline *pipeline);
enum pd_status pd_pipeline_save_state(const struct pd_pipeline *pipeline, void *state, size_t bytes,
                                      struct pd_error *err);
enum pd_status pd_pipeline_load_state(struct pd_pipeline *pipeline, const void *state, size_t bytes,
                                      struct pd_error *err);

/* How many of pd_sensor_residual's frames hold something. */
static inline int pd_residual_planes(const struct pd_settings *settings)
{
    return settings->object == PD_OBJECT_POINT ? settings->channel_count : settings->channel_count - 1;
}

/* Does nothing if it is open. */
enum pd_status pd_pipeline_open_restorer(struct pd_pipeline *pipeline, struct pd_error *err);
/* The size and type of a restored image, at `pixels`. */
struct pd_frame pd_pipeline_image(const struct pd_pipeline *pipeline, const float *pixels);
/* As pd_restorer_restore. The restorer is open. */
enum pd_status pd_pipeline_restore(const struct pd_pipeline *pipeline, const struct pd_pair *pair,
                                   const struct pd_result *result, float *pixels, struct pd_error *err);

#endif
