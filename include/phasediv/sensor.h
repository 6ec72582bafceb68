/* The estimator: frame pairs in, Zernike coefficients and restored images out.
 *
 * An object belongs to one thread at a time. Different objects may be used at once from different threads. After
 * creation only pd_sensor_start_thread allocates. PD_ERR_DEVICE from a running object is fatal to all CUDA work in the
 * process. */
#ifndef PHASEDIV_SENSOR_H
#define PHASEDIV_SENSOR_H

#include "phasediv/settings.h"

#ifdef __cplusplus
extern "C" {
#endif

struct pd_backend_choice {
    const char *name; /* "fused", "cufft" or "cpu"; static */
    char reason[256]; /* for a log: the GPU's name, or why there is none */
};

/* Resolves "auto", and fails for a backend that is unknown, not built, or cannot run on this machine. */
enum pd_status pd_backend_choose(const char *requested, struct pd_backend_choice *choice, struct pd_error *err);

/* How to treat one pair. All zero: follow on from the last pair, and take the time that it needs. */
struct pd_request {
    bool cold;           /* forget earlier pairs and what was learnt from them, but for the reference of image motion */
    uint32_t refusal;    /* flags, such as PD_FLAG_SETTLING, for which to refuse the pair but keep the lock */
    int64_t deadline_ns; /* CLOCK_MONOTONIC; no step after the first starts unless it should end by then */
    int max_iterations;  /* the same limit by count */
    const float *mirror_change_nm; /* expected change of wavefront since the last pair, from PD_FIRST_MODE on */
    int mirror_change_count;
    /* The pair is the field next to the last, in one exposure. A minimum near the last is then taken without the
     * further attempts that a new wavefront needs. */
    bool next_field;
    bool new_reference; /* image motion counts from this pair on, or from the next valid one */
    int64_t cut;        /* a result's, to stop just where its deadline or limit did */
    /* Where the mirror is the diversity: [channel][mode - PD_FIRST_MODE], up to the last mode. It is the known
     * wavefront that each frame had beyond the one that is to be reported. Channel 0 is the newest frame. */
    const float *diversity_nm;
    int64_t anchor_age; /* a result's, to step from the anchor that it did; 1 always waits for the newest */
    /* Pairs that the camera made since the last and that were skipped. The wavefront may have drifted that much
     * further. */
    int64_t just_skipped;
    uint64_t reserved[4];
};

/* Where channel 1 lies against channel 0, as fitted. */
struct pd_registration {
    float shift_x_px, shift_y_px; /* of channel 1's image, towards higher columns and rows */
    float gain;                   /* channel 1's brightness over channel 0's */
};

/* Every number is finite. */
struct pd_result {
    bool valid;
    bool has_tip_tilt; /* false for a scene: Z2 and Z3 are then zero */
    enum pd_lock lock;
    uint32_t flags; /* of enum pd_flag; never 0 when invalid */
    int first_mode, mode_count;
    int channel_count;
    float coefficients_nm[PD_MAX_MODE]; /* [noll - first_mode]; zeros when invalid */
    float sigma_nm[PD_MAX_MODE];        /* zeros when invalid */
    float provisional_nm[PD_MAX_MODE];  /* of an invalid result, the best state that was found; not to steer by */
    float misfit;                       /* near 1 when only noise is left; 0 if nothing was fitted */
    int iterations;
    float flux_counts[PD_MAX_CHANNELS]; /* summed over the frame, above the bias */
    uint32_t saturated_px[PD_MAX_CHANNELS];
    uint32_t bad_px[PD_MAX_CHANNELS];    /* marked bad, or not numbers */
    uint32_t cosmic_px[PD_MAX_CHANNELS]; /* sharper than the optics allow */
    struct pd_registration registration;
    struct pd_registration later_registrations[PD_MAX_CHANNELS - 2]; /* the same for channels 2 and up */
    float strehl;     /* of a point source, halo included and tip and tilt left out; otherwise 0 */
    float halo_share; /* of its light */
    bool has_sharpness;
    float sharpness; /* of channel 0: (mean(gx^2 + gy^2) - 24 noise variance) / mean(I)^2, by Sobel's kernels */
    struct pd_motion motion;
    int64_t cut;       /* which of the solver's looks at its budget, from 1, first found it spent; 0 if none did */
    float tail_rms_nm; /* of the wavefront that was fitted beyond the reported modes */
    struct pd_calibration calibration;
    int64_t anchor_age; /* how many pairs back the linearisation was that it started from; 0 if there was none */
    uint64_t reserved[15];
};

struct pd_sensor;

/* Takes every buffer and runs each kernel once, so that the first pair is as fast as the rest. */
enum pd_status pd_sensor_create(struct pd_sensor **sensor, const struct pd_settings *settings, const char *backend,
                                struct pd_error *err);
void pd_sensor_destroy(struct pd_sensor **sensor);

/* Lets a GPU read frames that lie inside this memory without a copy, if their rows start on 16-byte boundaries. The
 * memory is page-aligned and writable, and stays mapped until the sensor is destroyed or is given other memory, or
 * NULL. Several sensors may share the same memory. After a failure frames are copied as before. */
enum pd_status pd_sensor_share_memory(struct pd_sensor *sensor, void *memory, size_t bytes, struct pd_error *err);

/* An unusable pair is an invalid result, and PD_OK. A frame that is too small is PD_ERR_INPUT, and changes nothing.
 * The pixels are not read again after the call returns. `request` may be NULL. */
enum pd_status pd_sensor_estimate(struct pd_sensor *sensor, const struct pd_pair *pair,
                                  const struct pd_request *request, struct pd_result *result, struct pd_error *err);

/* Does ahead of time what the next estimate needs: call it once the result has been passed on. Left out, the next
 * estimate does the same work first, with the same result. */
enum pd_status pd_sensor_prepare(struct pd_sensor *sensor, struct pd_error *err);

/* From now on that work is only begun by the caller, and done by a thread of the sensor's own. An estimate does not
 * wait for it while an older anchor will do, so results depend on timing. A sensor without a thread repeats them if
 * each request has the anchor_age of its result. A residual, a saved or loaded state and shared memory wait for the
 * thread. On cpu, up to seven more share its work and a search's. They may run on the caller's cores, never at a
 * real-time priority, and end with the sensor. */
enum pd_status pd_sensor_start_thread(struct pd_sensor *sensor, struct pd_error *err);

/* For a caller that spins between pairs: as pd_sensor_prepare, and takes up a finished anchor, or waits for one that
 * the next pair cannot do without. *is_renewing tells whether one is still being made. Call it about every 10 us, which
 * also keeps the caches warm. With `holds_gpu` a kernel waits there for the next pair, which saves its launch. That
 * kernel takes over half of the GPU, shares it with other processes only in time slices, and delays by up to 0.25 s
 * whatever this process allocates or frees there. */
enum pd_status pd_sensor_stand_by(struct pd_sensor *sensor, bool holds_gpu, bool *is_renewing, struct pd_error *err);

/* What the last estimate's fit left of its pair, in units of the noise: a frame of the configured size for each
 * channel. A scene has one residual fewer, each comparing two channels, and then zeros. Call it before the next
 * estimate. Fails with PD_ERR_INPUT if that pair was refused before any fit. */
enum pd_status pd_sensor_residual(struct pd_sensor *sensor, float *frames, struct pd_error *err);

/* The GPU memory that the sensor took for itself, the CUDA context aside. */
size_t pd_sensor_device_bytes(const struct pd_sensor *sensor);

/* All that one pair hands to the next. A sensor with the same settings that loads it goes on as this one would. */
size_t pd_sensor_state_bytes(const struct pd_sensor *sensor);
enum pd_status pd_sensor_save_state(struct pd_sensor *sensor, void *state, size_t bytes, struct pd_error *err);
enum pd_status pd_sensor_load_state(struct pd_sensor *sensor, const void *state, size_t bytes, struct pd_error *err);

/* Restores images apart from the sensor, so that another thread can do it while the sensor takes the next pair. */
struct pd_restorer;

enum pd_status pd_restorer_create(struct pd_restorer **restorer, const struct pd_settings *settings,
                                  const char *backend, struct pd_error *err);
void pd_restorer_destroy(struct pd_restorer **restorer);

/* Writes one frame of the configured size, in channel 0's bias-free counts and position. `result` is the pair's own. If
 * it is invalid, or the object is a point, the image is channel 0, corrected but unsharpened. */
enum pd_status pd_restorer_restore(struct pd_restorer *restorer, const struct pd_pair *pair,
                                   const struct pd_result *result, float *image, struct pd_error *err);

#ifdef __cplusplus
}
#endif
#endif
