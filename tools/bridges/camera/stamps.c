/* Counters that do not wrap, and exposure times from a clock that is not ours.
 *
 * Method: a camera starts to send a frame when its exposure has ended. So the quickest arrival, set against the
 * camera's own stamp, ties its clock to ours, and a frame that was held up on the way or in a queue shows its age. That
 * needs no latch register, whose name and unit differ from maker to maker, and holds whichever moment the camera
 * stamps. */
#include "tools/bridges/camera/stamps.h"

#define LAST_SHORT_ID 65535

/* How many frames on `id` is. One that falls without having wrapped is of a camera that has begun again: a gap. */
static uint64_t id_step(const struct stamps *stamps, uint64_t id, bool clock_fell)
{
    const uint64_t last = stamps->last.id;
    if (id > last)
        return clock_fell && id == last + 1 ? 2 : id - last;
    const uint64_t wrapped = id + LAST_SHORT_ID + stamps->has_id_zero - last;
    return !clock_fell && last <= LAST_SHORT_ID && wrapped <= LAST_SHORT_ID / 2 ? wrapped : 2;
}

bool stamps_date(struct stamps *stamps, const struct stamp *stamp, struct pd_exposure *exposure, uint64_t *skipped)
{
    const struct stamp *last = &stamps->last;
    if (stamps->has_last && stamp->id == last->id)
        return false;
    const bool clock_fell = stamps->has_last && stamp->camera_ns < last->camera_ns;
    stamps->has_id_zero |= stamps->has_last && stamp->id == 0;
    const uint64_t step = stamps->has_last ? id_step(stamps, stamp->id, clock_fell) : 1;
    stamps->counter = stamps->has_last ? stamps->counter + step : stamp->id;
    /* A stamp of the exposure's start lies further before the arrival once the exposure is longer. */
    if (!stamps->has_last || clock_fell || stamp->duration_ns != last->duration_ns)
        stamps->clock_id++;
    const int64_t end_ns =
        pd_remote_clock_local_ns(&stamps->clocks, stamps->clock_id, stamp->camera_ns, stamp->arrival_ns);
    /* The daemon would take a start that falls, as the offset improves, for a repeat. */
    const int64_t start_ns = end_ns - stamp->duration_ns;
    stamps->start_ns = stamps->has_last && start_ns <= stamps->start_ns ? stamps->start_ns + 1 : start_ns;
    stamps->last = *stamp;
    stamps->has_last = true;
    *exposure = (struct pd_exposure){ stamps->counter, stamps->start_ns, stamp->duration_ns };
    *skipped = step - 1;
    /* Either the clock was set back or this is an old frame again, and only the next one can tell. */
    return !clock_fell;
}
