/* The parts of phasediv replay that deal with files: recordings in, and the daemon's images out. */
#ifndef PD_CLI_REPLAY_PARTS_H
#define PD_CLI_REPLAY_PARTS_H

#include "phasediv/message.h"
#include "proto/fits/writer.h"
#include "tools/cli/common/recordings.h"

/* ---- recorded_feed.c ---- */

/* Starts as zeros. */
struct recorded_feed {
    struct recordings recordings;
    uint64_t last_run_id;
    double last_sent_s;
    double pause_s; /* before the last pair, as recorded but never long */
    uint32_t reference_count;
    uint64_t last_sequence, counter;
};

/* notes->motion_epoch counts the new references of image motion. The pixels last until the next call. */
enum pd_status recorded_feed_next(struct recorded_feed *feed, const struct pd_config *config, struct pd_pair *pair,
                                  struct pd_frame_notes *notes, struct pd_error *err);

/* ---- image_file.c ---- */

/* Starts as zeros, and image_file_discard accepts it in any state. */
struct image_file {
    struct pd_fits_writer *writer;
    FILE *planes, *pairs;
    int width_px, height_px;
    int64_t count;
};

enum pd_status image_file_create(struct image_file *file, const char *path, struct pd_error *err);
enum pd_status image_file_add(struct image_file *file, const struct pd_image_message *image, int64_t pair,
                              struct pd_error *err);
/* Writes the cube, and the table PAIRS that says which pair each plane is from. Fails if there is no image. */
enum pd_status image_file_commit(struct image_file *file, struct pd_error *err);
void image_file_discard(struct image_file *file);

#endif
