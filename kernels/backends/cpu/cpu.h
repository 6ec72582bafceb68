/* The cpu backend's state, and the steps that its files share. Pupils and spectra are [x][y]; images are [y][x]. */
#ifndef PD_CPU_CPU_H
#define PD_CPU_CPU_H

#include "kernels/backends/backend.h"
#include "kernels/backends/cpu/transform.h"

struct pd_cpu {
    const struct pd_optics *optics;
    struct pd_shape shape;
    struct pd_detector detector;
    struct pd_weights weights;
    float *root_filter;
    struct pd_transform *frame_transform, *grid_transform;

    /* The loaded pair. */
    float *frames, mean_counts[PD_CHANNELS];
    pd_complex *data[PD_CHANNELS]; /* whitened spectra, over the band */
    float sharpness[PD_CHANNELS];
    bool data_is_current; /* for these frames and weights */
    pd_complex *surveyed[PD_CHANNELS];

    /* The last state evaluated. */
    float *phase_rad;
    pd_complex *field[PD_CHANNELS]; /* in the pupil */
    pd_complex *focal[PD_CHANNELS]; /* its transform, on the grid */
    struct pd_scene_bin *bins;      /* over the band */

    /* Scratch. Outside the pupil's square `pupil_plane` stays zero; the others have room for the padded frame. */
    pd_complex *pupil_plane, *spectrum, *image, *second_image;
    pd_complex *band[2];
    float *mask;    /* on the grid */
    float *columns; /* of [e J], each over the grid's pixels inside the mask */
};

/* frames.c */
enum pd_status pd_cpu_load(void *state, const struct pd_cut *cuts, struct pd_tally *tallies, struct pd_error *err);
enum pd_status pd_cpu_survey(void *state, const struct pd_view *view, struct pd_survey *survey, struct pd_error *err);
void pd_cpu_refresh_data(struct pd_cpu *cpu);

/* residual.c */
/* Fills `field`, `focal` and, with the two OTFs packed, `spectrum`. */
void pd_cpu_form_otfs(struct pd_cpu *cpu, const float *at);
/* Fills `bins` too. */
void pd_cpu_form_residual(struct pd_cpu *cpu, const float *at);
/* Leaves in `image` the inverse transform of band[0] as the real part, and of band[1] as the imaginary. */
void pd_cpu_band_to_image(struct pd_cpu *cpu, struct pd_transform *transform, int length);
enum pd_status pd_cpu_gradient(void *state, const struct pd_cut *cuts, struct pd_tally *tallies, const float *at,
                               struct pd_slope *slope, struct pd_error *err);
enum pd_status pd_cpu_restore(void *state, const float *at, float *image, struct pd_error *err);

/* jacobian.c */
enum pd_status pd_cpu_linearise(void *state, const float *at, int slots, struct pd_normal *normal,
                                struct pd_error *err);

/* One of the two real images whose packed transform `spectrum` holds, at a bin of the band. */
PD_SHARED pd_complex pd_cpu_unpack(const pd_complex *spectrum, int length, int kx, int ky, int which)
{
    return pd_unpack(spectrum[kx * length + pd_wrap(ky, length)],
                     spectrum[pd_wrap(-kx, length) * length + pd_wrap(-ky, length)], which);
}

#endif
