/* The parts of phasediv solve: its outputs, recordings, and tiles. */
#ifndef PD_CLI_SOLVE_PARTS_H
#define PD_CLI_SOLVE_PARTS_H

#include "lib/pipeline/findings.h"
#include "lib/pipeline/pipeline.h"
#include "proto/fits/writer.h"
#include "tools/cli/common/instrument.h"
#include "tools/cli/common/pair_source.h"
#include "tools/cli/common/recordings.h"
#include "tools/cli/common/report.h"

/* ---- outputs.c ---- */

/* Starts as zeros. The caller creates the writers that are wanted. */
struct outputs {
    struct pd_fits_writer *restored, *residuals;
    float *image;
    int width_px, height_px, channel_count, residual_planes;
    struct pd_findings findings; /* of the last valid result, or without one, of the last fit */
    bool are_findings_valid;
    int64_t refused_fit_count;
};

/* Call it each time that the pipeline is configured. The first call begins the cubes, and later ones must keep their
 * frame size. */
enum pd_status outputs_configure(struct outputs *outputs, struct pd_pipeline *pipeline, int64_t pair_count,
                                 struct pd_error *err);
/* All that follows a pair's estimate and its printing, the pipeline's preparation for the next included. */
enum pd_status outputs_finish_pair(struct outputs *outputs, struct pd_pipeline *pipeline, const struct pd_pair *pair,
                                   const struct pd_result *result, struct pd_error *err);
/* Prints the calibration on standard error, and gives the files their names. */
enum pd_status outputs_commit(struct outputs *outputs, struct pd_error *err);
/* Discards the files, unless they were committed. */
void outputs_close(struct outputs *outputs);

/* ---- recorded.c ---- */

struct recordings_job {
    struct recordings *recordings;
    const struct pd_config *config; /* NULL: each file's own */
    const char *backend;            /* NULL: the config's, or for "auto" or none, the recorded one if it can run */
    bool cold;
    struct report *report;
    struct outputs *outputs;
};

/* Solves and prints every pair. Returns early, with PD_OK, once the command is interrupted. */
enum pd_status solve_recordings(const struct recordings_job *job, struct pd_error *err);

/* ---- tiles/tiles.c: a wavefront for each part of a large field, and the mosaic of the restored parts ---- */

struct tiles_job {
    const struct instrument *instrument;
    struct pair_source *source;
    struct report *report;
    struct pd_fits_writer *writer; /* newly created, and the caller's to commit; NULL: nothing is restored */
    int tile_px;
    bool cold;             /* no tile starts from its neighbour */
    bool file_per_channel; /* the first file holds nothing but channel 0 */
};

/* Solves and prints every pair of the source. Returns early, with PD_OK, once the command is interrupted. */
enum pd_status tiles_solve(const struct tiles_job *job, struct pd_error *err);

#endif
