/* The array work that the solver asks of a backend. Every choice is the solver's; a backend only computes. */
#ifndef PD_BACKENDS_BACKEND_H
#define PD_BACKENDS_BACKEND_H

#include "kernels/models/scene.h"
#include "kernels/models/star.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Where row `row` and column `column` <= row of a symmetric matrix are kept. */
PD_SHARED int pd_triangle(int row, int column)
{
    return row * (row + 1) / 2 + column;
}

/* With e the weighted residual and J its Jacobian: e'e in PD_PARAM_RESIDUAL, and J'e in the others. */
struct pd_gradient {
    float values[PD_MAX_PARAMETERS];
    float sharpness[PD_CHANNELS];
};

struct pd_normal {
    float gram[PD_MAX_PARAMETERS * (PD_MAX_PARAMETERS + 1) / 2]; /* of the columns of [e J], by pd_triangle */
    float sharpness[PD_CHANNELS];
    /* With q the sum of J^2 at a pixel over the modes that were asked for: the sums of q e^2 and of q mask^2. Their
     * ratio is the residual's variance where the information lies. */
    float informed_cost, informed_weight;
};

struct pd_noise_measurement {
    const pd_complex *spectra[PD_CHANNELS]; /* by pd_band_index; the backend's, until its next noise measurement */
    float noise_power[PD_CHANNELS];         /* summed over the noise bins with 0 <= kx < padded_px / 2 */
};

enum pd_purpose {
    PD_PURPOSE_SENSING,
    PD_PURPOSE_RESTORING, /* never linearises, and leaves most of a GPU to the sensor */
    PD_PURPOSE_TRACKING,  /* a tracker: it loads pairs, and evaluates them only at its anchor */
};

enum pd_evaluation { PD_EVALUATION_GRADIENT, PD_EVALUATION_NORMAL };

/* Told of each load as soon as the corrected pair lies in the backend's memory, where it stays until the next. On a GPU
 * that is well before a gradient in the same launch ends. `frame` is channel 0 there, as [y][x], with its statistics.
 */
struct pd_listener {
    enum pd_status (*loaded)(void *context, const float *frame, const struct pd_frame_stats *stats,
                             struct pd_error *err);
    void *context;
};

/* Work for the host while it waits for a GPU. It must not call the backend. `run` may be NULL. */
struct pd_errand {
    void (*run)(void *context);
    void *context;
};

/* Only `create` allocates. `x` is a state: the vector of parameters, zero from `parameters` on. */
struct pd_backend {
    const char *name;

    /* Whether it can run here; on success `device` names the hardware. */
    enum pd_status (*probe)(char *device, size_t device_bytes, struct pd_error *err);
    /* `optics` and the detector's corrections must outlive the state. On failure `*state` may hold what `destroy` has
     * to free. */
    enum pd_status (*create)(void **state, const struct pd_optics *optics, struct pd_detector detector,
                             enum pd_purpose purpose, struct pd_error *err);
    void (*destroy)(void *state);
    size_t (*device_bytes)(const void *state);

    /* Takes up new values in the optics' tables, and new warps. */
    enum pd_status (*set_optics)(void *state, const struct pd_optics *optics, enum pd_optics_change change,
                                 struct pd_detector detector, struct pd_error *err);

    /* Lets later loads read frames inside this memory where they lie. It replaces any earlier region; NULL ends it. */
    enum pd_status (*share_memory)(void *state, void *memory, size_t bytes, struct pd_error *err);

    /* Returns where channel 0 of the loaded pair lies now: on the GPU, if the backend has one. */
    const float *(*listen)(void *state, struct pd_listener listener);

    /* Takes a copy of the pair, which every later call uses. */
    enum pd_status (*load)(void *state, const struct pd_roi *rois, struct pd_frame_stats *frame_stats,
                           struct pd_error *err);
    /* *frames is the loaded pair as [channel][y][x]; the backend's, until its next call. */
    enum pd_status (*read_frames)(void *state, const float **frames, struct pd_error *err);
    /* Only for a scene. */
    enum pd_status (*measure_noise)(void *state, const struct pd_view *view, struct pd_noise_measurement *measurement,
                                    struct pd_error *err);
    /* `root_filter` is by pd_band_index. Both are copied. */
    enum pd_status (*set_weights)(void *state, const struct pd_weights *weights, const float *root_filter,
                                  struct pd_error *err);

    /* By the adjoint, with no Jacobian. */
    enum pd_status (*gradient)(void *state, const float *x, int parameters, struct pd_gradient *gradient,
                               struct pd_error *err);
    /* Fills at least the first `parameters` rows. */
    enum pd_status (*linearise)(void *state, const float *x, int parameters, struct pd_normal *normal,
                                struct pd_error *err);
    /* Straight after `linearise`: its residual at each pixel of the frames, under the mask for a scene, which has one
     * plane. It is the backend's, until its next call. */
    enum pd_status (*read_residual)(void *state, const float **residual, struct pd_error *err);
    /* Only for a scene. `image` is a frame, [y][x]. */
    enum pd_status (*restore)(void *state, const float *x, float *image, struct pd_error *err);

    /* For benchmarks: evaluates `count` times, each queued behind the last, and waits only for the end. */
    enum pd_status (*repeat)(void *state, enum pd_evaluation evaluation, const float *x, int parameters, int count,
                             struct pd_error *err);

    /* NULL where nothing is gained. Begins what the next call, a `linearise` with the same arguments, ends. Several
     * states can so work at once. */
    enum pd_status (*start_linearising)(void *state, const float *x, int parameters, struct pd_error *err);

    /* An anchor is all of a linearisation that does not depend on the frames: the weights, the model and its
     * derivatives. A tracker has two. One thread may track from the first while another has `state` make the second. */

    /* The state's next linearisation also becomes the tracker's second anchor. */
    void (*keep_anchor)(void *state, void *tracker);
    /* The two change places. `detector` has the warps that go with it. */
    void (*adopt_anchor)(void *tracker, struct pd_detector detector);
    /* The gradient at the anchor, in its parameters but the slow ones. `rois` that are not NULL are loaded first. */
    enum pd_status (*track)(void *tracker, const struct pd_roi *rois, struct pd_frame_stats *frame_stats,
                            struct pd_gradient *gradient, struct pd_errand meanwhile, struct pd_error *err);
    /* The tracker's pair becomes the state's. The tracker then has none until its next load. */
    enum pd_status (*hand_over)(void *tracker, void *state, struct pd_error *err);
    /* NULL where nothing is gained. Keeps a kernel waiting for the tracker's pairs for the next tenth of a second, or
     * ends it. Meanwhile `state` can only measure the noise and linearise without delay. On the host each call keeps a
     * little of the anchor in the cache. */
    enum pd_status (*stand_by)(void *tracker, bool waits, struct pd_error *err);

    /* NULL where the host does not compute. From now on that many further threads share each linearisation of these
     * states, which changes no bit of it. The states have one shape and are called one at a time. The threads end with
     * the first. */
    enum pd_status (*start_threads)(void *const *states, int state_count, int thread_count, struct pd_error *err);
};

extern const struct pd_backend pd_backend_fused, pd_backend_cufft, pd_backend_cpu;

/* As pd_backend_choose, but gives the table. `reason` has room for pd_backend_choice's. */
enum pd_status pd_backend_find(const char *requested, const struct pd_backend **backend, char *reason,
                               size_t reason_bytes, struct pd_error *err);

#ifdef __cplusplus
}
#endif
#endif
