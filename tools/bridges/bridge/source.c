/* A stream states only one time for a frame, which is taken as the end of its light. */
#include "tools/bridges/bridge/source.h"

#include <string.h>

#include "phasediv/clock.h"

#define BRIEF_NS 1000000          /* between looks at a stream that states no times, or that is in mid-write */
#define FIRST_PERIOD_NS 100000000 /* stands in until two frames have been seen */

static enum pd_status attach(struct source *source, struct pd_error *err)
{
    source->has_mark = source->has_frame = source->is_stuck = false;
    source->end_ns = source->period_ns = 0;
    const enum pd_status status = stream_open(&source->stream, source->name, err);
    if (status == PD_ERR_TIMEOUT)
        source->seen_ns = source->checked_ns;
    if (status != PD_OK && status != PD_ERR_CONFIG)
        notice_tell(&source->notice, "waiting: ", err->message);
    return status == PD_ERR_CONFIG ? status : PD_OK;
}

static void tell_shape(struct source *source)
{
    const struct stream_shape *shape = &source->stream.layout.shape;
    char text[sizeof source->notice.text];
    snprintf(text, sizeof text, "%.900s, of %d x %d px", source->stream.path, shape->width, shape->height);
    notice_tell(&source->notice, "reading ", text);
}

/* A pause is not a long exposure, so the period at most doubles from one frame to the next. */
static void date_frame(struct source *source, const struct stream_mark *mark, int64_t end_ns)
{
    const bool follows = source->end_ns && end_ns > source->end_ns && mark->count > source->mark.count;
    const int64_t period_ns =
        follows ? (int64_t)((uint64_t)(end_ns - source->end_ns) / (mark->count - source->mark.count)) : 0;
    if (period_ns)
        source->period_ns = source->period_ns && period_ns > 2 * source->period_ns ? 2 * source->period_ns : period_ns;
    int64_t span_ns = source->exposure_ns ? source->exposure_ns
                      : source->period_ns ? source->period_ns
                                          : FIRST_PERIOD_NS;
    /* Starts must rise, or the daemon takes the frame for an old one. */
    if (follows && source->exposure.start_ns && end_ns - span_ns <= source->exposure.start_ns)
        span_ns = end_ns - source->exposure.start_ns - 1;
    span_ns = span_ns < end_ns ? span_ns : end_ns - 1;
    source->exposure = (struct pd_exposure){ mark->count, end_ns - span_ns, span_ns };
}

/* For all that a stream tells, a frame was lit since the one before had ended, however long ago that was. */
static void bound_light(struct source *source, const struct stream_mark *mark, int64_t earliest_end_ns,
                        int64_t latest_end_ns)
{
    int64_t span_ns = source->exposure_ns ? source->exposure_ns : earliest_end_ns;
    if (!source->exposure_ns && source->end_ns && earliest_end_ns >= source->earliest_end_ns &&
        mark->count > source->mark.count)
        span_ns = (int64_t)((uint64_t)(earliest_end_ns - source->earliest_end_ns) / (mark->count - source->mark.count));
    source->light = (struct light){ earliest_end_ns - span_ns, latest_end_ns };
    source->earliest_end_ns = earliest_end_ns;
}

static void take_mark(struct source *source, const struct stream_mark *mark, int64_t now_ns)
{
    const int64_t stated_ns = stream_monotonic_ns(mark->time, source->seen_ns);
    source->is_timed = stated_ns != 0;
    /* Without a time, a frame that was not awaited may be as old as the last look. */
    const int64_t end_ns = stated_ns ? stated_ns : now_ns - source->seen_ns < 2 * BRIEF_NS ? now_ns : source->seen_ns;
    /* The frame that a stream holds when it is opened may have been sent before, by an earlier bridge. */
    const bool is_new = source->has_mark ? !stated_ns || memcmp(&mark->time, &source->mark.time, sizeof mark->time) != 0
                                         : stated_ns > source->seen_ns;
    source->has_frame = is_new && mark->count != 0;
    source->is_stuck = !is_new && source->has_mark && mark->count != 0;
    if (source->has_frame) {
        date_frame(source, mark, end_ns);
        bound_light(source, mark, stated_ns ? stated_ns : source->seen_ns, stated_ns ? stated_ns : pd_monotonic_ns());
    }
    if (source->is_stuck) {
        char text[sizeof source->notice.text];
        snprintf(text, sizeof text, "%.900s: its counter goes on, but its time stands still", source->stream.path);
        notice_tell(&source->notice, "dropping frames: ", text);
    }
    source->end_ns = source->has_frame ? end_ns : 0;
    source->mark = *mark;
    source->has_mark = true;
}

enum pd_status source_poll(struct source *source, struct pd_error *err)
{
    const int64_t now_ns = pd_monotonic_ns();
    source->seen_ns = source->seen_ns ? source->seen_ns : now_ns;
    if (!source->checked_ns || now_ns - source->checked_ns >= STREAM_CHECK_NS) {
        source->checked_ns = now_ns;
        if (!stream_is_current(&source->stream))
            PD_TRY(attach(source, err));
        if (source->stream.header && !source->is_stuck)
            tell_shape(source);
    }
    struct stream_mark mark;
    if (!source->stream.header || !stream_look(&source->stream, &mark))
        return PD_OK;
    if (!source->has_mark || mark.count != source->mark.count)
        take_mark(source, &mark, now_ns);
    source->seen_ns = now_ns;
    return PD_OK;
}

void source_wait(struct source *source, int64_t deadline_ns)
{
    const bool is_brief = source->stream.header && (!source->is_timed || source->stream.header->write);
    const int64_t look_ns = is_brief ? pd_monotonic_ns() + BRIEF_NS : source->checked_ns + STREAM_CHECK_NS;
    stream_wait(&source->stream, look_ns < deadline_ns ? look_ns : deadline_ns);
}
