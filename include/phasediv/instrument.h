/* An instrument from its config file, and a solver that answers pairs as phasedivd does, but in this process.
 *
 * The solver takes and gives encoded messages (docs/protocol.md), and every buffer that it writes is its own or comes
 * with its size. So a binding in another language mirrors no struct that may grow. */
#ifndef PHASEDIV_INSTRUMENT_H
#define PHASEDIV_INSTRUMENT_H

#include "phasediv/message.h"
#include "phasediv/settings.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A checked config, with the FITS files that it names. It never changes, so threads may share it. */
struct pd_instrument;

/* From a config file, or from the config and files inside a recording. A failure names the file and, where there is
 * one, the line. */
enum pd_status pd_instrument_load(struct pd_instrument **instrument, const char *path, struct pd_error *err);
/* The same for a file's content. `name` stands for the file in messages, and relative paths start from its folder. */
enum pd_status pd_instrument_parse(struct pd_instrument **instrument, const char *name, const char *text,
                                   size_t text_bytes, struct pd_error *err);
void pd_instrument_destroy(struct pd_instrument **instrument);

/* The name of each key that a config may have, from index 0, and its group; static. NULL past the last. */
const char *pd_instrument_key(size_t index, const char **group);

/* For pd_sensor_create or a simulator. They last as long as the instrument. */
const struct pd_settings *pd_instrument_settings(const struct pd_instrument *instrument);

/* What is doubtful in the config, from index 0; NULL past the last. */
const char *pd_instrument_warning(const struct pd_instrument *instrument, size_t index);

/* Later versions add fields only at the end. */
struct pd_instrument_summary {
    double wavelength_nm, sampling, obscuration;
    int32_t width_px, height_px; /* that are analysed */
    int32_t last_mode;
    int32_t basis;         /* of enum pd_basis */
    int32_t object;        /* of enum pd_object */
    int32_t output_count;  /* 0 if the config has no output */
    int32_t coadd;         /* the exposures of which each frame is the mean */
    int32_t channel_count; /* the frames in one message */
    int32_t history_count; /* where the mirror is the diversity, the frames in one fit; otherwise 0 */
};

/* Writes exactly `summary_bytes`: the fields that fit, then zeros. */
void pd_instrument_summarise(const struct pd_instrument *instrument, struct pd_instrument_summary *summary,
                             size_t summary_bytes);

/* It belongs to one thread at a time, and may outlive its instrument. */
struct pd_solver;

/* A `backend` of NULL is the config's. */
enum pd_status pd_solver_create(struct pd_solver **solver, const struct pd_instrument *instrument, const char *backend,
                                struct pd_error *err);
void pd_solver_destroy(struct pd_solver **solver);

/* "fused", "cufft" or "cpu"; static. */
const char *pd_solver_backend(const struct pd_solver *solver);
/* NULL, unless "auto" came to cpu though the machine has an NVIDIA GPU: then the cause and its remedy. */
const char *pd_solver_warning(const struct pd_solver *solver);

enum pd_solver_option {
    PD_SOLVE_COLD = 1 << 0, /* start from zero; image motion keeps its reference */
};

/* Answers a frame message of all the channels with a coefficient message, which lasts until the next call on the
 * solver. The mirror change, `settling` and `motion_epoch` apply; the config's budget and pairing do not, so `coadded`
 * must be its `pairing.coadd`. The run id is 0. An unusable pair is an invalid result; a message that cannot be read or
 * cut is PD_ERR_INPUT, and changes nothing. */
enum pd_status pd_solver_answer(struct pd_solver *solver, const void *frames, size_t frames_bytes, uint32_t options,
                                const void **answer, size_t *answer_bytes, struct pd_error *err);

/* Restores the pair of a frame message by its answer, which may be a daemon's with the same config. The image message
 * lasts until the next call on the solver. */
enum pd_status pd_solver_restore(struct pd_solver *solver, const void *frames, size_t frames_bytes, const void *answer,
                                 size_t answer_bytes, const void **image, size_t *image_bytes, struct pd_error *err);

enum pd_map {
    PD_MAP_WAVEFRONT, /* the optical path of the modes from 4 on, in nm, where the pupil is sampled; NaN outside it */
    PD_MAP_FRAMES,    /* as they were fitted: cut, turned and corrected, in counts; NaN for a pixel left out */
    PD_MAP_MODEL,     /* a point's frames as the fit models them */
    PD_MAP_RESIDUAL,  /* as pd_sensor_residual, without its zeros */
};

/* One of enum pd_map for the last answer's fit, as [plane][row][column], whose three lengths go to `shape`. It lasts
 * until the next call on the solver. A pair that was refused before any fit has none: PD_ERR_INPUT. */
enum pd_status pd_solver_map(struct pd_solver *solver, int map, const float **values, int32_t *shape,
                             struct pd_error *err);

#ifdef __cplusplus
}
#endif
#endif
