/* How a loop announces its moves to the sensor when another process sends the frames.
 *
 * The loop keeps a log beside the daemon's control socket: a ring of its last moves, each with when it began, when it
 * had settled, and the wavefront that the mirror has added in all. The sender looks each exposure up there, so a change
 * rides on the first frame that saw it, however late that frame comes. */
#ifndef PD_BRIDGES_MOVES_H
#define PD_BRIDGES_MOVES_H

#include "phasediv/client.h"
#include "tools/bridges/common/link.h"
#include "tools/bridges/common/stream.h"

/* A slice of the ring. It is all doubles, so that tools for streams can show it. */
struct move {
    double begun_ns, settled_ns;
    double basis, mode_count;
    double sum_nm[PD_MAX_MODE]; /* from PD_FIRST_MODE */
};

/* When a frame may have been lit, on CLOCK_MONOTONIC. Where that is in doubt, it is wider than the stated exposure. */
struct light {
    int64_t start_ns, end_ns;
};

static inline struct light light_join(struct light a, struct light b)
{
    return (struct light){ a.start_ns < b.start_ns ? a.start_ns : b.start_ns,
                           a.end_ns > b.end_ns ? a.end_ns : b.end_ns };
}

#define MOVES_MAX_SETTLE_MS 60000

/* Either side's. It starts as zeros. */
struct moves {
    char path[PATH_MAX];
    struct stream log;
    struct move last;   /* that was logged, or announced */
    int64_t settle_ns;  /* the loop's: how long after a write the mirror is still */
    int64_t checked_ns; /* the sender's: when it last looked for a log */
    int64_t quiet_ns;   /* when the last move of a loop that has gone had settled */
    int64_t usable_ns;  /* when every sender will have found a new log */
    bool has_gap;       /* a move may have gone unannounced */
    bool withholds;     /* the frames of a move, which would end a history of frames */
    uint64_t withheld_count;
};

/* Nothing is opened yet, and there need be no loop. */
enum pd_status moves_init(struct moves *moves, const struct link *link, struct pd_error *err);
void moves_close(struct moves *moves);

/* The sender's pd_camera_commit, which never waits. `notes` has `count` exposures, and `light` spans them all. This
 * sets its `mirror_change` and `settling`. */
enum pd_status moves_commit(struct moves *moves, struct pd_camera *camera, struct pd_frame_notes *notes, int count,
                            struct light light, struct pd_error *err);

/* Whether a frame is `settling`, for one whose partner announces the changes. */
bool moves_overlap(struct moves *moves, struct light light);

/* The loop's: makes the log, or makes it anew if it has gone. Call it before each move, which must wait while this
 * gives PD_ERR_TIMEOUT. */
enum pd_status moves_keep_log(struct moves *moves, enum pd_basis basis, int mode_count, struct pd_error *err);

/* Around the write to the mirror. `change_nm` starts at PD_FIRST_MODE, and is NULL if it is not known. The move may
 * have begun as early as `begun_ns`, and has settled at `settled_ns`. */
void moves_begin(struct moves *moves);
void moves_end(struct moves *moves, const double *change_nm, int64_t begun_ns, int64_t settled_ns);

#endif
