/* The pairs that are timed, held in memory, and the results that a timed one must agree with. */
#ifndef PD_BENCH_WORKLOAD_H
#define PD_BENCH_WORKLOAD_H

#include <jansson.h>

#include "config/config.h"
#include "phasediv/message.h"
#include "phasediv/sensor.h"
#include "tools/cli/common/pair_source.h"

#define WORKLOAD_MAX_PAIRS 64

struct sample {
    struct pd_pair pair;
    void *pixels[PD_MAX_CHANNELS];
    float truth_nm[PD_MAX_MODE];  /* laid out as a result's; only if simulated */
    float mirror_nm[PD_MAX_MODE]; /* the part of that which is a closed loop's mirror's */
    struct pd_result expected;    /* only once solved */
};

/* Starts as zeros, and workload_free accepts it in any state. */
struct workload {
    struct pd_settings settings;
    struct sample *samples;
    int count;
    int lead_in; /* of a closed loop: its first pairs, which are played once, untimed, and none skipped */
    bool simulated, solved;
};

static inline bool workload_is_closed_loop(const struct workload *workload)
{
    return workload->lead_in > 0;
}

static inline size_t workload_frame_bytes(const struct pd_frame *frame)
{
    return (size_t)frame->width_px * (size_t)frame->height_px * pd_pixel_bytes(frame->type);
}

/* Samples of zeros, and a copy of a frame for one of them. */
enum pd_status workload_allocate(struct workload *workload, const struct pd_settings *settings, int count,
                                 struct pd_error *err);
enum pd_status workload_keep_frame(struct sample *sample, int channel, const struct pd_frame *frame,
                                   struct pd_error *err);

#define WORKLOAD_FAINT_STAR_ELECTRONS 35000

enum workload_scene { WORKLOAD_SUNSPOT, WORKLOAD_SATELLITE, WORKLOAD_FAINT_STAR };

/* uint16 pairs of 0.5 rad, on a closed path of 0.1 rad steps. A config for a point gets a star in the scene's place,
 * which nearly fills a pixel unless it is to be faint. */
enum pd_status workload_simulate(struct workload *workload, const struct pd_config *config, enum workload_scene scene,
                                 int count, struct pd_error *err);
/* The files' first pairs, in the pixel type that replay would send. */
enum pd_status workload_read(struct workload *workload, const struct pd_config *config, const struct pair_files *files,
                             struct pd_error *err);
/* The first pair of a simulated workload, cropped or mirrored out to a square of another size. It has no truth. */
enum pd_status workload_mirror(struct workload *workload, const struct workload *source, int frame_px,
                               struct pd_error *err);
void workload_free(struct workload *workload);

/* What the input is, for the report. */
json_t *workload_figures(const struct workload *workload);

/* Which sample is due at a step of an endless run without jumps: round a closed path, or to and fro through files or,
 * after its lead-in, a closed loop. */
int workload_index(const struct workload *workload, uint64_t step);

/* The change of wavefront by which a closed loop's mirror gets from `mirror_nm` to its shape in a sample. It has no
 * modes if the workload is of another kind. */
void workload_mirror_change(const struct workload *workload, int index, const float *mirror_nm,
                            struct pd_modes *change);

/* Finds the expected results by cold starts, unless it has them. Each must be valid, and near the truth if that is
 * known. */
enum pd_status workload_solve(struct workload *workload, const char *backend, struct pd_error *err);

/* Fails, naming `who`, unless the result is valid and near the sample's expected one. A closed loop's may be invalid,
 * as after a gap, but must not be valid and off the truth. */
enum pd_status workload_check(const struct workload *workload, int index, const struct pd_result *result,
                              const char *who, struct pd_error *err);

/* The RMS of the difference of two wavefronts, over Z4 and up. `to_nm` may be NULL for zero. */
double workload_distance_nm(const struct workload *workload, const float *from_nm, const float *to_nm);

#endif
