/* The pairs of the recordings on a command line, one file after another. */
#ifndef PD_PHASEDIV_RECORDINGS_H
#define PD_PHASEDIV_RECORDINGS_H

#include "daemon/phasediv/pair_source.h"
#include "proto/recording_reader.h"

/* Starts as zeros, and recordings_close accepts it in any state. */
struct recordings {
    const struct pair_files *files;
    int64_t pair_count;
    int next_file;
    /* Of the last pair. */
    struct pd_recording_reader *reader;
    const char *path;
    bool began_file;
};

/* For ARGP_KEY_END: a usage error if there is no config, and no recording to stand for one. */
void recordings_require_config(const struct argp_state *state, const char *config_path, const struct pair_files *files);

/* Leaves pair_count 0 if none of the files is a recording, and fails if only some are. Checks every file's structure.
 */
enum pd_status recordings_open(struct recordings *recordings, const struct pair_files *files, struct pd_error *err);
void recordings_close(struct recordings *recordings);

/* After the last pair comes the first. It lasts until the next call. */
enum pd_status recordings_next(struct recordings *recordings, const struct pd_recorded_pair **pair,
                               struct pd_error *err);

#endif
