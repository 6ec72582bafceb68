/* The cpu backend's state, and the steps that its files share. Pupils and spectra are [x][y]; images are [y][x]. */
#ifndef PD_CPU_CPU_H
#define PD_CPU_CPU_H

#include "kernels/backends/backend.h"
#include "kernels/backends/cpu/transform.h"
#include "kernels/math/gram.h"

struct pd_cpu_anchor {
    struct pd_weights weights;
    float *root_filter;
    struct pd_balance balance;
    struct pd_star star;
    int parameters;
    float *model;       /* a scene's OTFs, as `otf_bins`, or a point's images of a unit flux */
    float *derivatives; /* for each parameter: pd_scene_cross over the bins in reach, or those images' changes */
};

struct pd_cpu {
    const struct pd_optics *optics;
    struct pd_shape shape;
    struct pd_detector detector;
    struct pd_weights weights;
    struct pd_listener listener;
    float *root_filter;
    struct pd_transform *frame_transform, *grid_transform;

    /* The loaded pair. */
    float *frames, mean_counts[PD_CHANNELS];
    float *marked, *filled;        /* a frame each, between the passes of repair */
    pd_complex *data[PD_CHANNELS]; /* whitened spectra, over the band */
    float sharpness[PD_CHANNELS];
    bool data_is_current; /* for these frames and weights */
    pd_complex *measured_spectra[PD_CHANNELS];

    /* The last state evaluated. */
    float *phase_rad;
    pd_complex *field[PD_CHANNELS]; /* in each wavelength's pupil */
    pd_complex *focal[PD_CHANNELS]; /* their transforms, on the grid */
    struct pd_scene_bin *bins;      /* over the band */
    pd_complex *otf_bins;           /* a scene's, [band][channel] */
    struct pd_star_bin *star_bins;  /* over the band */
    pd_complex *otfs;               /* a point's, packed, on the grid */
    struct pd_star_pixel *pixels;   /* [channel][y][x] */

    /* Scratch. Outside the pupil's square `pupil_plane` stays zero; the others have room for the padded frame. */
    pd_complex *pupil_plane, *spectrum, *image, *second_image;
    pd_complex *band[2];
    float *mask;    /* on the grid */
    float *columns; /* of [e J]: for a scene over the grid's pixels inside the mask, and for a point over the pair's */
    float *column_mask;         /* at those pixels */
    float (*runs)[PD_GRAM_RUN]; /* one a parameter, and the spare ones */
    double *gram;               /* the sums over runs */
    struct pd_normal *repeated; /* where a benchmark's linearisations go */
    float *factors;             /* a point's: what takes the spectrum in hand to its images', on the grid */
    float *residual;            /* a scene's, as a frame */

    struct pd_cpu_anchor anchors[2]; /* a tracker's */
    struct pd_cpu_anchor *kept;      /* that the linearisation in hand fills, or NULL */
};

/* load.c */
enum pd_status pd_cpu_load(void *state, const struct pd_roi *rois, struct pd_frame_stats *frame_stats,
                           struct pd_error *err);

/* spectra.c */
enum pd_status pd_cpu_measure_noise(void *state, const struct pd_view *view, struct pd_noise_measurement *measurement,
                                    struct pd_error *err);
void pd_cpu_refresh_data(struct pd_cpu *cpu);

/* otf.c */
/* Fills `field`, `focal` and, with the two OTFs packed, `spectrum`. */
void pd_cpu_form_otfs(struct pd_cpu *cpu, const float *x);
/* Leaves in `spectrum` both OTFs' derivatives by a parameter of the pupil, packed. */
void pd_cpu_differentiate_otfs(struct pd_cpu *cpu, int parameter);
/* Adds to the phase parameters, from the gradient by both PSFs' pixels in `image`. */
void pd_cpu_adjoint_to_phases(struct pd_cpu *cpu, int parameters, struct pd_gradient *gradient);

/* scene.c and star.c. The columns are written to `columns` and `column_mask`, and their length is returned. */
void pd_cpu_scene_gradient(struct pd_cpu *cpu, const float *x, int parameters, struct pd_gradient *gradient);
size_t pd_cpu_scene_columns(struct pd_cpu *cpu, const float *x, int parameters);
void pd_cpu_scene_residual(const struct pd_cpu *cpu);
/* From `bins`: returns the cost, and leaves in `spectrum` the transform of mask^2 residual, which is half the cost's
 * gradient by bin. */
double pd_cpu_weigh_residual(struct pd_cpu *cpu);
enum pd_status pd_cpu_restore(void *state, const float *x, float *image, struct pd_error *err);
void pd_cpu_star_gradient(struct pd_cpu *cpu, const float *x, int parameters, struct pd_gradient *gradient);
size_t pd_cpu_star_columns(struct pd_cpu *cpu, const float *x, int parameters);

/* tracker.c */
/* False if memory ran out. */
bool pd_cpu_open_anchors(struct pd_cpu *cpu);
void pd_cpu_keep_anchor(void *state, void *tracker);
void pd_cpu_adopt_anchor(void *tracker, struct pd_detector detector);
enum pd_status pd_cpu_track(void *tracker, const struct pd_roi *rois, struct pd_frame_stats *frame_stats,
                            struct pd_gradient *gradient, struct pd_error *err);
enum pd_status pd_cpu_hand_over(void *tracker, void *state, struct pd_error *err);

/* cpu.c */
enum pd_status pd_cpu_set_weights(void *state, const struct pd_weights *weights, const float *root_filter,
                                  struct pd_error *err);

/* gram.c */
void pd_cpu_gram(const struct pd_cpu *cpu, size_t length, int parameters, struct pd_normal *normal);

static inline int pd_cpu_bins_in_reach(const struct pd_cpu *cpu)
{
    return (cpu->weights.reach_bins + 1) * pd_band_width(&cpu->shape);
}

/* One of the two real images whose packed transform `spectrum` holds, at a bin of the band. */
PD_SHARED pd_complex pd_cpu_unpack(const pd_complex *spectrum, int length, int kx, int ky, int which)
{
    return pd_unpack(spectrum[kx * length + pd_wrap(ky, length)],
                     spectrum[pd_wrap(-kx, length) * length + pd_wrap(-ky, length)], which);
}

#endif
