/* Turns FITS files and TIFFs into frame pairs. Frames pair up in the order given, over files, HDUs and planes.
 *
 * Extensions that are not frames are passed over: thumbnails, masks and error maps, and any whose EXTNAME starts with
 * TRUTH. */
#ifndef PD_CLI_COMMON_PAIR_SOURCE_H
#define PD_CLI_COMMON_PAIR_SOURCE_H

#include <argp.h>
#include <jansson.h>

#include "config/config.h"
#include "proto/image/plane_list.h"

enum cube_layout {
    CUBES_UNSTATED,
    CUBES_PAIRS,    /* within each file the channels alternate */
    CUBES_CHANNELS, /* a file for each channel */
};

struct pair_files {
    char **paths;
    int path_count;
    enum cube_layout layout;
    struct pd_plane_list planes; /* of each stack; files of one frame each are one stack together */
    const char *mirror_path;     /* of the commands that take --mirror */
    bool is_split;               /* each frame holds every channel */
    int coadd;                   /* above 1, the source gives the mean of each so many pairs */
};

/* An argp child that takes FILE..., --cubes and --planes, and insists on one file at least. Its input is a zeroed
 * pair_files. */
extern const struct argp pair_files_argp;

struct pair_source;

/* Checks every file's structure, the number of frames and their sizes, and says on standard error which file is which
 * channel. Both arguments must outlive the source. */
enum pd_status pair_source_open(struct pair_source **source, const struct pair_files *files,
                                const struct pd_settings *settings, struct pd_error *err);
/* The same with the config's settings, splitting frames and summing pairs as its daemon would. */
enum pd_status pair_source_open_configured(struct pair_source **source, const struct pair_files *files,
                                           const struct pd_config *config, struct pd_error *err);
void pair_source_close(struct pair_source **source);

int pair_source_channel_count(const struct pair_source *source);

/* At least 1. */
int64_t pair_source_count(const struct pair_source *source);

/* Reads the next pair, of which there must be one. The float32 pixels last until the next call. */
enum pd_status pair_source_next(struct pair_source *source, struct pd_pair *pair, struct pd_error *err);

/* The file that a channel of the last pair came from. */
const char *pair_source_path(const struct pair_source *source, int channel);
/* Those of all channels. */
json_t *pair_source_json_paths(const struct pair_source *source);

/* Goes back to before the first pair. */
void pair_source_rewind(struct pair_source *source);

/* ---- pair_feed.c ---- */

/* Pairs as a camera would send them: uint16 where that loses nothing, and otherwise float32, over and over. */
struct pair_feed;

/* With `preload`, files that fit in memory are read now, so that reading does not disturb the pace. `source` must
 * outlive the feed. */
enum pd_status pair_feed_open(struct pair_feed **feed, struct pair_source *source, bool preload, struct pd_error *err);
void pair_feed_close(struct pair_feed **feed);

/* After the last pair comes the first. The pixels last until the next call. */
enum pd_status pair_feed_next(struct pair_feed *feed, struct pd_pair *pair, struct pd_error *err);

#endif
