/* The log of a loop's moves: writing it, and matching exposures to it. */
#include "tools/bridges/common/moves.h"

#include <libgen.h>
#include <math.h>
#include <string.h>
#include <unistd.h>

#include "phasediv/clock.h"

#define LOGGED_MOVES 64
#define MAX_CHANGE_NM 1e6 /* the daemon refuses a larger one with its pair */

static const struct stream_shape log_shape = { STREAM_F64, sizeof(struct move) / sizeof(double), 1, LOGGED_MOVES,
                                               true };

enum pd_status moves_init(struct moves *moves, const struct link *link, struct pd_error *err)
{
    moves->withholds = link->config.settings.mirror_is_diversity;
    return endpoint_file_beside(moves->path, sizeof moves->path, link->endpoints.of[ENDPOINT_CONTROL],
                                link->run_dir ? link->run_dir : link->config.sockets.run_dir, "-moves", err);
}

void moves_close(struct moves *moves)
{
    stream_close(&moves->log);
}

static bool is_log(const struct stream *log)
{
    return log->header && log->layout.slice_bytes == sizeof(struct move) &&
           log->layout.shape.slice_count == LOGGED_MOVES;
}

static bool is_live_log(const struct stream *log)
{
    return is_log(log) && stream_is_current(log) && stream_is_locked_by_another(log);
}

/* The mirror goes on moving after its loop has ended, and the frames that saw that come later still. The slice after
 * the last has any move in which the loop was killed. A time that is too far ahead is from before a reboot. */
static void leave_log(struct moves *moves)
{
    const int64_t latest_ns = pd_monotonic_ns() + MOVES_MAX_SETTLE_MS * INT64_C(1000000);
    for (uint64_t ahead = 0; ahead < 2 && is_log(&moves->log); ahead++) {
        const struct move *move = stream_slice(&moves->log, (int)((moves->log.header->cnt1 + ahead) % LOGGED_MOVES));
        const double settled_ns = move->settled_ns;
        if (settled_ns > (double)moves->quiet_ns && settled_ns <= (double)latest_ns)
            moves->quiet_ns = (int64_t)settled_ns;
    }
    stream_close(&moves->log);
}

static void follow_log(struct moves *moves)
{
    const int64_t now_ns = pd_monotonic_ns();
    if (moves->checked_ns && now_ns - moves->checked_ns < STREAM_CHECK_NS)
        return;
    moves->checked_ns = now_ns;
    if (is_live_log(&moves->log))
        return;
    moves->has_gap |= moves->log.header != NULL;
    moves->last.mode_count = 0;
    leave_log(moves);
    if (stream_open(&moves->log, moves->path, NULL) == PD_OK && !is_live_log(&moves->log))
        leave_log(moves);
}

/* The last move before the light began. False if the mirror may have moved in that light. */
static bool find_move(const struct stream *log, struct light light, struct move *found)
{
    const double start_ns = (double)light.start_ns, end_ns = (double)light.end_ns;
    struct stream_mark mark;
    if (!stream_look(log, &mark))
        return false;
    for (int age = 0; age < LOGGED_MOVES / 2 && (uint64_t)age < mark.count; age++) {
        const struct move *move = stream_slice(log, (mark.slice + LOGGED_MOVES - age) % LOGGED_MOVES);
        if (move->begun_ns >= end_ns)
            continue;
        memcpy(found, move, offsetof(struct move, sum_nm));
        if (!(found->settled_ns <= start_ns && found->mode_count >= 1 && found->mode_count < PD_MAX_MODE &&
              found->basis >= PD_BASIS_NOLL && found->basis < PD_KNOWN_BASES))
            return false;
        memcpy(found->sum_nm, move->sum_nm, (size_t)found->mode_count * sizeof(double));
        return log->header->cnt0 - mark.count < LOGGED_MOVES / 2 - 1;
    }
    return false;
}

/* False if it cannot be told. */
static bool state_change(struct pd_modes *change, const struct move *from, const struct move *to)
{
    if (from->mode_count != to->mode_count)
        return false;
    bool has_moved = false;
    for (int m = 0; m < (int)to->mode_count; m++) {
        const double step_nm = to->sum_nm[m] - from->sum_nm[m];
        if (!(fabs(step_nm) < MAX_CHANGE_NM))
            return false;
        change->nm[m] = (float)step_nm;
        has_moved |= step_nm != 0;
    }
    change->basis = (uint16_t)to->basis;
    change->first_mode = PD_FIRST_MODE;
    change->count = has_moved ? (uint16_t)to->mode_count : 0;
    return true;
}

/* If not, and there is a log, `seen` is the last move before the light. */
static bool may_have_moved(struct moves *moves, struct light light, struct move *seen)
{
    follow_log(moves);
    return (moves->quiet_ns && light.start_ns < moves->quiet_ns) ||
           (moves->log.header && !find_move(&moves->log, light, seen));
}

bool moves_overlap(struct moves *moves, struct light light)
{
    struct move seen;
    return may_have_moved(moves, light, &seen);
}

enum pd_status moves_commit(struct moves *moves, struct pd_camera *camera, struct pd_frame_notes *notes, int count,
                            struct light light, struct pd_error *err)
{
    struct move seen;
    const bool is_moving = may_have_moved(moves, light, &seen), is_still = moves->log.header && !is_moving;
    for (struct pd_exposure *one = notes->exposures; one < notes->exposures + count; one++)
        one->counter -= one->counter > moves->withheld_count ? moves->withheld_count : 0;
    if (is_moving && moves->withholds) {
        moves->withheld_count++;
        return PD_OK;
    }
    notes->mirror_change.count = 0;
    const bool is_untold = is_still && !state_change(&notes->mirror_change, &moves->last, &seen);
    notes->settling = is_moving || is_untold || moves->has_gap;
    PD_TRY(pd_camera_commit(camera, notes, 0, err));
    moves->has_gap = false;
    if (is_still)
        memcpy(&moves->last, &seen, offsetof(struct move, sum_nm) + (size_t)seen.mode_count * sizeof(double));
    return PD_OK;
}

enum pd_status moves_keep_log(struct moves *moves, enum pd_basis basis, int mode_count, struct pd_error *err)
{
    if (!stream_is_current(&moves->log)) {
        if (stream_open(&moves->log, moves->path, NULL) == PD_OK && stream_is_locked_by_another(&moves->log)) {
            stream_close(&moves->log);
            return pd_fail(err, PD_ERR_SYSTEM, "another loop is steering by this sensor; stop that one first");
        }
        char folder[sizeof moves->path];
        if (access(dirname(memcpy(folder, moves->path, sizeof folder)), F_OK) != 0)
            return pd_fail(err, PD_ERR_TIMEOUT, "the daemon's run directory has gone");
        PD_TRY(stream_create(&moves->log, moves->path, log_shape, err));
        moves->last = (struct move){ .basis = basis, .mode_count = mode_count };
        moves_end(moves, NULL, 0, pd_monotonic_ns()); /* nothing is known of earlier light */
        moves->usable_ns = pd_monotonic_ns() + STREAM_CHECK_NS;
    }
    if (!moves->log.header || pd_monotonic_ns() < moves->usable_ns)
        return pd_fail(err, PD_ERR_TIMEOUT, "the sender has yet to find the log of moves");
    return PD_OK;
}

void moves_begin(struct moves *moves)
{
    struct move *move = stream_begin(&moves->log);
    move->settled_ns = (double)(pd_monotonic_ns() + moves->settle_ns);
}

void moves_end(struct moves *moves, const double *change_nm, int64_t begun_ns, int64_t settled_ns)
{
    struct move *move = &moves->last;
    move->begun_ns = (double)begun_ns;
    move->settled_ns = (double)settled_ns;
    /* A sum that leaps tells the sender that the change cannot be stated. */
    for (int m = 0; m < (int)move->mode_count; m++)
        move->sum_nm[m] += change_nm ? change_nm[m] : m == 0 ? 4 * MAX_CHANGE_NM : 0;
    memcpy(stream_begin(&moves->log), move, offsetof(struct move, sum_nm) + (size_t)move->mode_count * sizeof(double));
    stream_end(&moves->log, 0);
}
