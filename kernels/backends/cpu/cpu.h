/* The cpu backend's state, and the steps that its files share. Pupils and spectra are [x][y]; images are [y][x]. */
#ifndef PD_CPU_CPU_H
#define PD_CPU_CPU_H

#include "kernels/backends/backend.h"
#include "kernels/backends/cpu/table.h"
#include "kernels/backends/cpu/transform.h"
#include "kernels/math/gram.h"
#include "kernels/math/lengths.h"
#include "kernels/math/warmth.h"

/* What a state gives without the frames. */
struct pd_cpu_model {
    pd_complex *field[PD_CHANNELS]; /* in each wavelength's pupil */
    pd_complex *focal[PD_CHANNELS]; /* their transforms, in strips of the grid */

    struct pd_balance balance;
    pd_complex *otfs[PD_CHANNELS]; /* a scene's, over the band */

    struct pd_star star;
    float *transfer; /* takes a point's OTFs to its images' spectra, in strips */
    float *images;   /* of a unit flux, [channel][y][x] */
};

/* Even or odd, along x and along y. */
#define PD_CPU_PARITIES 4

struct pd_cpu_anchor {
    struct pd_weights weights;
    float *root_filter;
    int parameters;
    struct pd_cpu_model model; /* a scene's has no field */
    /* A scene's: pd_scene_cross on the chords, by each phase. A point's: its images, by the blur and the halo. */
    struct pd_table derivatives;
    /* A point's modes on a quarter of the pupil: the phases of channel 1 alone, and those of both. */
    struct pd_table modes[2][PD_CPU_PARITIES];
    int *chords; /* of that quarter: outside them no mode has a value */
    uint64_t modes_version;
};

/* One thread's scratch. */
struct pd_cpu_work {
    struct pd_transform *transform, *by_channel[PD_CHANNELS]; /* of the grid */
    pd_complex *spectrum, *image, *strips[PD_CHANNELS];
    pd_complex *band[2];
    float *vector; /* with room for a row of any table */
};

struct pd_cpu {
    const struct pd_optics *optics;
    uint64_t modes_version; /* counts their changes, from 1 */
    struct pd_shape shape;
    struct pd_detector detector;
    struct pd_listener listener;
    struct pd_transform *frame_transform;
    struct pd_cpu_work work;  /* the caller's; its `spectrum` and `image` have room for the padded frame */
    struct pd_cpu_team *team; /* or NULL */
    bool owns_team;

    struct pd_weights weights;
    float *root_filter;
    /* For each kx in reach, the filter is zero past this |ky|. Arrays over the band are kept only on these chords, but
     * for the frames' spectra. */
    int chords[PD_MAX_LENGTH / 2];
    struct pd_lines kys;                                /* within the longest chord, or for a point within the band */
    float mask_x[PD_MAX_LENGTH], mask_y[PD_MAX_LENGTH]; /* the mask is their product */
    struct pd_span xs, ys;                              /* where they are not zero */

    /* The loaded pair. */
    float *frames, mean_counts[PD_CHANNELS];
    float *marked, *filled;        /* a frame each, between the passes of repair */
    int *marks;                    /* where a frame has them */
    pd_complex *data[PD_CHANNELS]; /* whitened spectra, over the band */
    float sharpness[PD_CHANNELS];
    bool data_is_current; /* for these frames and weights */
    pd_complex *measured_spectra[PD_CHANNELS];

    /* The last state evaluated. */
    struct pd_cpu_model model;
    float *phases[PD_CHANNELS];           /* a plane of the pupil each: phases, or the gradient by them */
    pd_complex *residual_bins, *by_cross; /* a scene's, over the band */
    struct pd_star_bin *star_bins;        /* over the band */
    pd_complex *otfs;                     /* a point's, packed, on the grid */
    float *factors;                       /* what takes them to a derivative's spectra */
    float *by_image;                      /* a point's residual's derivative, [channel][y][x] */

    /* Of [e J]: for a scene over the grid's pixels inside the mask, and for a point over the pair's. */
    float *columns;
    size_t column_length, column_pitch;
    float *column_mask;         /* at those pixels */
    double *gram;               /* the sums over runs */
    double (*informed)[2];      /* each run's share of the informed cost and weight */
    struct pd_normal *repeated; /* where a benchmark's linearisations go */
    float *residual;            /* a scene's, as a frame */

    struct pd_cpu_anchor anchors[2]; /* a tracker's */
    struct pd_warmth warmth;
    struct pd_cpu_anchor *kept; /* that the linearisation in hand fills, or NULL */
};

/* cpu.c. Those that open are false if memory ran out. */
bool pd_cpu_open_work(struct pd_cpu_work *work, const struct pd_shape *shape, int side_px);
void pd_cpu_close_work(struct pd_cpu_work *work);
bool pd_cpu_open_model(struct pd_cpu_model *model, const struct pd_shape *shape, bool has_field);
void pd_cpu_close_model(struct pd_cpu_model *model);
enum pd_status pd_cpu_set_weights(void *state, const struct pd_weights *weights, const float *root_filter,
                                  struct pd_error *err);

/* team.c */
enum pd_status pd_cpu_start_threads(void *const *states, int state_count, int thread_count, struct pd_error *err);
void pd_cpu_end_threads(struct pd_cpu_team *team);
/* With the caller's. */
int pd_cpu_thread_count(const struct pd_cpu *cpu);
/* Runs `task` for the items from `first` up to `end`, in any order and on any thread. */
typedef void pd_cpu_task(const struct pd_cpu *cpu, struct pd_cpu_work *work, int parameters, int item);
void pd_cpu_share(struct pd_cpu *cpu, pd_cpu_task *task, int parameters, int first, int end);

/* load.c */
enum pd_status pd_cpu_load(void *state, const struct pd_roi *rois, struct pd_frame_stats *frame_stats,
                           struct pd_error *err);

/* spectra.c */
/* The two real images whose packed transform `spectrum` holds, at kx and |ky| <= chord. Both point at ky = 0. */
void pd_cpu_unpack_line(const pd_complex *spectrum, int length, int kx, int chord, pd_complex *first,
                        pd_complex *second);
/* The reverse, which writes the whole lines kx and -kx. */
void pd_cpu_pack_line(const pd_complex *first, const pd_complex *second, int length, int kx, int chord,
                      pd_complex *spectrum);
enum pd_status pd_cpu_measure_noise(void *state, const struct pd_view *view, struct pd_noise_measurement *measurement,
                                    struct pd_error *err);
void pd_cpu_refresh_data(struct pd_cpu *cpu);

/* mask.c */
/* Returns the cost of `residual_bins`, and replaces them by the transform of mask^2 residual, which is half the cost's
 * gradient by bin. */
double pd_cpu_weigh_residual(struct pd_cpu *cpu);

/* otf.c */
/* Fills the model's `field` and `focal` and, with the two OTFs packed, `spectrum`. */
void pd_cpu_form_otfs(struct pd_cpu *cpu, const float *x);
/* Leaves `transform` ready to give both OTFs' derivatives by a parameter of the pupil, packed. */
void pd_cpu_differentiate_otfs(const struct pd_cpu *cpu, struct pd_cpu_work *work, int parameter);
/* From the gradient by both PSFs' pixels, which by_channel[0] is ready to give, fills `phases` with that by the phase
 * of channel 1 alone, and by the phase of both. */
void pd_cpu_adjoint_to_pupil(struct pd_cpu *cpu, const struct pd_cpu_model *model);
/* And from those sets the phase parameters. */
void pd_cpu_project_on_modes(const struct pd_cpu *cpu, int parameters, struct pd_gradient *gradient);

/* scene.c and star.c. The columns are written to `columns` and `column_mask`. */
void pd_cpu_scene_gradient(struct pd_cpu *cpu, const float *x, int parameters, struct pd_gradient *gradient);
void pd_cpu_scene_track(struct pd_cpu *cpu, const struct pd_cpu_anchor *anchor, struct pd_gradient *gradient);
void pd_cpu_scene_columns(struct pd_cpu *cpu, const float *x, int parameters);
void pd_cpu_scene_residual(const struct pd_cpu *cpu);
enum pd_status pd_cpu_restore(void *state, const float *x, float *image, struct pd_error *err);
void pd_cpu_star_gradient(struct pd_cpu *cpu, const float *x, int parameters, struct pd_gradient *gradient);
/* Leaves the phases' gradient in `phases`. */
void pd_cpu_star_track(struct pd_cpu *cpu, const struct pd_cpu_anchor *anchor, struct pd_gradient *gradient);
void pd_cpu_star_columns(struct pd_cpu *cpu, const float *x, int parameters);

/* tracker.c */
bool pd_cpu_open_anchors(struct pd_cpu *cpu);
void pd_cpu_close_anchors(struct pd_cpu *cpu);
void pd_cpu_keep_anchor(void *state, void *tracker);
/* Gives `kept` all of the linearisation but its derivatives, which come with the columns. */
void pd_cpu_finish_anchor(struct pd_cpu *cpu, int parameters);
void pd_cpu_adopt_anchor(void *tracker, struct pd_detector detector);
enum pd_status pd_cpu_track(void *tracker, const struct pd_roi *rois, struct pd_frame_stats *frame_stats,
                            struct pd_gradient *gradient, struct pd_errand meanwhile, struct pd_error *err);
enum pd_status pd_cpu_hand_over(void *tracker, void *state, struct pd_error *err);
enum pd_status pd_cpu_stand_by(void *tracker, bool waits, struct pd_error *err);

/* gram.c */
void pd_cpu_gram(struct pd_cpu *cpu, int parameters, struct pd_normal *normal);

/* Whole runs, and an odd number, so that the same run of two columns does not share its place in a cache. */
static inline size_t pd_cpu_column_pitch(size_t length)
{
    return ((length + PD_GRAM_RUN - 1) / PD_GRAM_RUN | 1) * PD_GRAM_RUN;
}

/* For writing its `column_length` values. The rest is cleared. */
static inline float *pd_cpu_begin_column(const struct pd_cpu *cpu, int parameter)
{
    float *column = cpu->columns + (size_t)parameter * cpu->column_pitch;
    memset(column + cpu->column_length, 0, (cpu->column_pitch - cpu->column_length) * sizeof *column);
    return column;
}

/* Lays out the bins |ky| <= chord round `centre` as a whole line of a transform. */
static inline void pd_cpu_wrap_chord(const pd_complex *centre, int chord, int length, pd_complex *line)
{
    memcpy(line, centre, (size_t)(chord + 1) * sizeof *line);
    memset(line + chord + 1, 0, (size_t)(length - 2 * chord - 1) * sizeof *line);
    memcpy(line + length - chord, centre - chord, (size_t)chord * sizeof *line);
}

/* gcc vectorises a loop over complex values only if it reads and writes their parts. */
PD_SHARED pd_complex pd_cpu_get(const pd_complex *from)
{
    return pd_cx(from->re, from->im);
}

PD_SHARED void pd_cpu_put(pd_complex *to, pd_complex value)
{
    to->re = value.re;
    to->im = value.im;
}

#endif
