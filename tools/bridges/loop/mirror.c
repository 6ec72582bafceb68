/* Keeps the mirror's stream open, and moves the mirror.
 *
 * The stream is the loop's only state. Each step starts from what it holds, so the limits hold across a restart of
 * either side, and after another program's write. */
#include "tools/bridges/loop/parts.h"

#include <math.h>
#include <string.h>

#include "phasediv/clock.h"

#define ABANDONED_NS 500000000 /* a write that has lasted this long is that of a process that was killed */

static enum pd_status check_stream(struct mirror *mirror, struct pd_error *err)
{
    struct stream *stream = &mirror->stream;
    const struct stream_shape *shape = &stream->layout.shape;
    struct pd_error why;
    mirror->count = stream_slice_values(stream);
    if (shape->type != STREAM_F32 && shape->type != STREAM_F64)
        return pd_fail(err, PD_ERR_CONFIG, "%s: it holds integers; a mirror's stream must be float32 or float64",
                       stream->path);
    if (mirror->count > PD_MAX_OUTPUTS || (shape->slice_count > 1 && !shape->is_ring))
        return pd_fail(err, PD_ERR_CONFIG, "%s: it has %d x %d x %d values; expected one plane of up to %d commands",
                       stream->path, shape->width, shape->height, shape->slice_count, PD_MAX_OUTPUTS);
    if (!mirror->takes_any_size && drive_check_mirror(mirror->drive, mirror->count, &why) != PD_OK)
        return pd_fail(err, why.status, "%s: %s", stream->path, why.message);
    return stream_lock(stream, err);
}

static enum pd_status attach(struct mirror *mirror, struct pd_error *err)
{
    struct stream *stream = &mirror->stream;
    mirror->is_read = false;
    enum pd_status status = stream_open(stream, mirror->name, err);
    if (status == PD_ERR_TIMEOUT && mirror->may_create) {
        const struct stream_shape shape = { STREAM_F32, drive_command_count(mirror->drive), 1, 1, false };
        status = stream_create(stream, mirror->name, shape, err);
    }
    PD_TRY(status);
    mirror->may_create = false; /* if it goes later, its zeros would not be where the mirror is */
    return check_stream(mirror, err);
}

static void finish_move(struct mirror *mirror, const float *commands, bool is_known, int64_t begun_ns)
{
    double change_nm[PD_MAX_MODE];
    is_known = is_known && !mirror->takes_any_size;
    if (is_known)
        drive_find_wavefront(mirror->drive, mirror->commands, commands, mirror->count, change_nm);
    for (int m = 0; is_known && m < mirror->drive->mode_count; m++)
        is_known = isfinite(change_nm[m]);
    memcpy(mirror->commands, commands, (size_t)mirror->count * sizeof *commands);
    mirror->settled_ns = pd_monotonic_ns() + mirror->moves.settle_ns;
    moves_end(&mirror->moves, is_known ? change_nm : NULL, begun_ns, mirror->settled_ns);
}

/* Each value of such a write is an old command or a new one. Ending it tells the mirror which. */
static void end_abandoned_write(struct mirror *mirror, int64_t now_ns)
{
    struct stream *stream = &mirror->stream;
    if (!mirror->unfinished_ns || mirror->write_count != stream->header->cnt0)
        mirror->unfinished_ns = now_ns;
    mirror->write_count = stream->header->cnt0;
    mirror->is_read = false;
    if (now_ns - mirror->unfinished_ns < ABANDONED_NS)
        return;
    float commands[PD_MAX_OUTPUTS];
    stream_convert(stream, (int)(stream->header->cnt1 % (uint64_t)stream->layout.shape.slice_count), commands);
    if (limits_find_excess(&mirror->limits, commands, mirror->count) >= 0)
        return;
    moves_begin(&mirror->moves);
    stream_write(stream, commands, 0);
    finish_move(mirror, commands, false, mirror->read_ns);
}

static enum pd_status read_commands(struct mirror *mirror, int64_t now_ns, struct pd_error *err)
{
    struct stream *stream = &mirror->stream;
    struct stream_mark mark;
    if (!stream_look(stream, &mark)) {
        end_abandoned_write(mirror, now_ns);
        return pd_fail(err, PD_ERR_TIMEOUT, "%s: another program is writing to it", stream->path);
    }
    mirror->unfinished_ns = 0;
    if (!mirror->is_read || mark.count != mirror->write_count) {
        float commands[PD_MAX_OUTPUTS];
        stream_convert(stream, mark.slice, commands);
        if (!stream_is_intact(stream, &mark))
            return pd_fail(err, PD_ERR_TIMEOUT, "%s: another program is writing to it", stream->path);
        moves_begin(&mirror->moves);
        finish_move(mirror, commands, false, mirror->read_ns); /* frames may have seen it already */
        mirror->write_count = mark.count;
        mirror->is_read = true;
    }
    mirror->read_ns = now_ns;
    return PD_OK;
}

enum pd_status mirror_find(struct mirror *mirror, struct pd_error *err)
{
    return stream_is_current(&mirror->stream) ? PD_OK : attach(mirror, err);
}

enum pd_status mirror_follow(struct mirror *mirror, struct pd_error *err)
{
    const int64_t now_ns = pd_monotonic_ns();
    PD_TRY(mirror_find(mirror, err)); /* before every step, since one on a dead stream would be announced in vain */
    PD_TRY(moves_keep_log(&mirror->moves, pd_config_basis(mirror->drive->config), mirror->drive->mode_count, err));
    PD_TRY(read_commands(mirror, now_ns, err));
    /* No step could keep to both limits. */
    const int excess = limits_find_excess(&mirror->limits, mirror->commands, mirror->count);
    if (excess >= 0)
        return pd_fail(err, PD_ERR_TIMEOUT,
                       "%s: command %d (from 0) is %.9g, outside the stroke of %g to %g; flatten the mirror",
                       mirror->stream.path, excess, mirror->commands[excess], mirror->limits.low, mirror->limits.high);
    return PD_OK;
}

bool mirror_step(struct mirror *mirror, const double *wanted)
{
    float next[PD_MAX_OUTPUTS];
    if (!limits_step(&mirror->limits, mirror->commands, wanted, mirror->count, next))
        return false;
    moves_begin(&mirror->moves);
    const int64_t begun_ns = pd_monotonic_ns();
    stream_write(&mirror->stream, next, 0);
    mirror->write_count++;
    finish_move(mirror, next, true, begun_ns);
    return true;
}

void mirror_close(struct mirror *mirror)
{
    moves_close(&mirror->moves);
    stream_close(&mirror->stream);
}
