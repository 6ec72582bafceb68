/* The pairs of the recordings on a command line, one file after another. */
#ifndef PD_CLI_COMMON_RECORDINGS_H
#define PD_CLI_COMMON_RECORDINGS_H

#include "config/config.h"
#include "proto/recording/reader.h"
#include "tools/cli/common/pair_source.h"

/* Starts as zeros, and recordings_close accepts it in any state. */
struct recordings {
    const struct pair_files *files;
    int64_t pair_count;
    int64_t *file_pair_counts; /* as at the start, since a daemon may still be writing */
    int next_file;
    int64_t pairs_left; /* in the open file */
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

/* Fails if the last pair is the mean of another number of exposures than `config` expects, which would misjudge its
 * noise, or has other channels. Accepts a NULL config. */
enum pd_status recordings_check_config(const struct recordings *recordings, const struct pd_recorded_pair *pair,
                                       const struct pd_config *config, struct pd_error *err);

#endif
