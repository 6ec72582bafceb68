/* Matches single frames by counter, by time or by alternation.
 *
 * Method: counters only propose a pair. A restart, a wrap or a missed trigger makes equal counters of different
 * exposures, and the last leaves no trace in them, so every proposal is checked against a time. Exposure times settle
 * it at once. Sending times are weaker, since a late frame looks like the next one: they count only once several pairs
 * in a row have agreed, with both cameras on schedule. */
#include "lib/pipeline/pairing/matcher.h"

#include <math.h>

#define MIN_INTERVALS 3 /* one may span a restart, and be any length */
#define MIN_AGREEMENTS 3
#define PERIOD_TOLERANCE 0.6   /* of a period */
#define LOST_FRAME_SHARE 0.3   /* of the usual gap: less than the half by which a lost frame must lengthen it */
#define SENDING_JITTER_NS 20e6 /* a camera takes longer than this to restart */

uint64_t counter_advance(const struct pd_config_pairing *rules, uint64_t from, uint64_t to)
{
    const uint64_t mask = counter_mask(rules), step = (to - from) & mask;
    return step <= mask / 2 + 1 ? step : 0;
}

/* Exact for any two times that are close, and free of overflow for any that a sender may state. */
static double ns_between(int64_t from_ns, int64_t to_ns)
{
    return (double)(int64_t)((uint64_t)to_ns - (uint64_t)from_ns);
}

static double between_midpoints_ns(const struct pd_exposure *from, const struct pd_exposure *to)
{
    return ns_between(from->start_ns, to->start_ns) + ns_between(from->duration_ns, to->duration_ns) / 2;
}

double exposure_skew_ns(const struct pd_exposure *exposures, int count)
{
    const struct pd_exposure *origin = NULL;
    double earliest_ns = 0, latest_ns = 0;
    for (const struct pd_exposure *one = exposures; one < exposures + count; one++) {
        if (one->start_ns <= 0)
            continue;
        origin = origin ? origin : one;
        const double ns = between_midpoints_ns(origin, one);
        earliest_ns = ns < earliest_ns ? ns : earliest_ns;
        latest_ns = ns > latest_ns ? ns : latest_ns;
    }
    return latest_ns - earliest_ns;
}

static bool are_stamped(const struct frame_stamp *a, const struct frame_stamp *b)
{
    return a->exposure.start_ns && b->exposure.start_ns && a->clock == b->clock;
}

static double between_sendings_ns(const struct frame_stamp *from, const struct frame_stamp *to)
{
    return from->sent_ns && to->sent_ns ? ns_between(from->sent_ns, to->sent_ns) : NAN;
}

/* For two frames of one camera, whose clock need not be known. NaN if they have no times. */
static double elapsed_ns(const struct frame_stamp *from, const struct frame_stamp *to)
{
    return are_stamped(from, to) ? between_midpoints_ns(&from->exposure, &to->exposure) : between_sendings_ns(from, to);
}

static void add_interval(struct intervals *intervals, double ns)
{
    intervals->latest_ns[intervals->count++ % MATCHER_INTERVALS] = ns;
    intervals->unbroken_count++;
}

/* The shortest, since losses and pauses only ever lengthen one. Infinite if there is none. */
static double shortest_ns(const struct intervals *intervals)
{
    double shortest = INFINITY;
    for (uint64_t i = 0; i < intervals->count && i < MATCHER_INTERVALS; i++)
        shortest = fmin(shortest, intervals->latest_ns[i]);
    return shortest;
}

static void track_period(const struct pd_config_pairing *rules, struct intervals *periods,
                         const struct frame_stamp *previous, struct frame_stamp *stamp)
{
    const uint64_t counted = counter_advance(rules, previous->exposure.counter, stamp->exposure.counter);
    const double frames = rules->mode == PD_PAIRING_TIME ? 1 : (double)counted;
    const double interval_ns = elapsed_ns(previous, stamp), period_ns = shortest_ns(periods);
    if (frames == 0 || !(interval_ns > 0)) {
        periods->unbroken_count = 0;
        return;
    }
    const uint64_t mask = counter_mask(rules);
    const bool may_have_restarted =
        counted > 1 && (stamp->exposure.counter & mask) < (previous->exposure.counter & mask);
    const double slip_ns =
        fmax(fabs(interval_ns - frames * period_ns), fabs(between_sendings_ns(previous, stamp) - frames * period_ns));
    stamp->is_on_schedule =
        periods->unbroken_count > 0 && !may_have_restarted && slip_ns < PERIOD_TOLERANCE * period_ns;
    add_interval(periods, interval_ns / frames);
}

void matcher_admit(struct matcher *matcher, int channel, struct frame_stamp *stamp)
{
    struct matcher_camera *camera = &matcher->cameras[channel];
    stamp->is_on_schedule = false;
    if (camera->has_previous)
        track_period(&matcher->rules, &camera->periods, &camera->previous, stamp);
    for (int c = 0; c < matcher->channel_count && !stamp->is_on_schedule; c++)
        matcher->cameras[c].agreements = 0; /* here too, since this frame's partner may be lost */
    camera->previous = *stamp;
    camera->has_previous = true;
}

/* Frames that are closer than this belong together. Two exposures of one camera cannot overlap, so half of one is
 * always safe; half a period is safe only where counters vouch for the period. */
static double window_ns(const struct matcher *matcher, int channel, const struct frame_stamp *first,
                        const struct frame_stamp *second)
{
    const struct intervals *periods[] = { &matcher->cameras[0].periods, &matcher->cameras[channel].periods };
    const double half_period_ns = fmin(shortest_ns(periods[0]), shortest_ns(periods[1])) / 2;
    const double half_exposure_ns = fmax((double)first->exposure.duration_ns, (double)second->exposure.duration_ns) / 2;
    const bool has_pace = periods[0]->count >= MIN_INTERVALS || periods[1]->count >= MIN_INTERVALS;
    if (matcher->rules.window_us > 0 && !has_pace && half_exposure_ns > 0)
        return fmin(1e3 * matcher->rules.window_us, half_exposure_ns);
    if (matcher->rules.window_us > 0)
        return fmin(1e3 * matcher->rules.window_us, half_period_ns);
    if (matcher->rules.mode == PD_PAIRING_COUNTER && periods[0]->unbroken_count >= MIN_INTERVALS &&
        periods[1]->unbroken_count >= MIN_INTERVALS)
        return half_period_ns;
    return fmin(half_exposure_ns, half_period_ns);
}

static bool share_a_clock(const struct frame_stamp *first, const struct frame_stamp *second)
{
    return are_stamped(first, second) && first->clock != PD_CLOCK_UNKNOWN;
}

static struct match_decision refuse(enum match match, const char *why)
{
    return (struct match_decision){ match, why, 0 };
}

static struct match_decision judge_exposures(const struct matcher *matcher, int channel,
                                             const struct frame_stamp *first, const struct frame_stamp *second,
                                             struct match_decision otherwise)
{
    const double skew_ns = fabs(between_midpoints_ns(&first->exposure, &second->exposure));
    return skew_ns == 0 || skew_ns < window_ns(matcher, channel, first, second)
               ? (struct match_decision){ MATCH_PAIR, NULL, skew_ns }
               : otherwise;
}

static struct match_decision judge_by_time(const struct matcher *matcher, int channel, const struct frame_stamp *first,
                                           const struct frame_stamp *second)
{
    if (!share_a_clock(first, second))
        return refuse(MATCH_NONE, "to be matched by time, both cameras must state each exposure's start, and the same "
                                  "exposure_clock, other than 0");
    return judge_exposures(matcher, channel, first, second,
                           refuse(MATCH_NONE, "no exposure of the other camera was near it in time: a frame was lost, "
                                              "the clocks differ, or pairing.window_us is too narrow"));
}

static struct match_decision judge_sendings(struct matcher *matcher, int channel, const struct frame_stamp *first,
                                            const struct frame_stamp *second)
{
    const double skew_ns = fabs(between_sendings_ns(first, second));
    struct matcher_camera *camera = &matcher->cameras[channel];
    const int agreements = camera->agreements;
    camera->agreements = 0;
    if (isnan(skew_ns))
        return refuse(MATCH_UNPROVED, "nothing shows that equal counters are one exposure, as after a restart they are "
                                      "not; send exposure times on one clock, or sent_ns");
    if (!first->is_on_schedule || !second->is_on_schedule)
        return refuse(MATCH_DISPROVED,
                      "a camera has just started, does not count, or is off its beat, so sending times "
                      "cannot vouch for the counters; exposure times on one clock would");
    if (!(skew_ns < window_ns(matcher, channel, first, second)))
        return refuse(MATCH_DISPROVED,
                      "frames with matching counters were sent too far apart: a camera lags, restarted "
                      "or missed a trigger; restart both, or send exposure times on one clock");
    camera->agreements = agreements + (agreements < MIN_AGREEMENTS && camera->agreed_ns != first->sent_ns);
    camera->agreed_ns = first->sent_ns;
    if (camera->agreements < MIN_AGREEMENTS)
        return refuse(MATCH_UNPROVED, "sending times have not yet vouched for the counters");
    return (struct match_decision){ MATCH_PAIR, NULL, skew_ns };
}

static struct match_decision judge_by_counter(struct matcher *matcher, int channel, const struct frame_stamp *first,
                                              const struct frame_stamp *second)
{
    const uint64_t offset = (uint64_t)(int64_t)matcher->rules.counter_offset;
    if ((second->exposure.counter - first->exposure.counter - offset) & counter_mask(&matcher->rules))
        return refuse(MATCH_NONE, "the other camera sent none with that counter: a frame was lost, one camera "
                                  "restarted, or pairing.counter_offset is wrong");
    if (!share_a_clock(first, second))
        return judge_sendings(matcher, channel, first, second);
    return judge_exposures(matcher, channel, first, second,
                           refuse(MATCH_DISPROVED, "frames with matching counters were exposed at different times: a "
                                                   "camera restarted or missed a trigger, or the clocks differ; "
                                                   "restart both, or match by time"));
}

/* Consecutive counters could hide the loss of a whole wrap, or a restart and the loss of all frames up to the second.
 * Either makes the gap between the two longer than usual by that many frames. */
static struct match_decision judge_alternation(struct matcher *matcher, int channel, const struct frame_stamp *first,
                                               const struct frame_stamp *second)
{
    const struct pd_config_pairing *rules = &matcher->rules;
    const uint64_t mask = counter_mask(rules);
    if (((second->exposure.counter - first->exposure.counter) & mask) != 1)
        return refuse(MATCH_NONE, "the channels must come in order, each with the next counter: a frame was lost, or "
                                  "the camera does not count");
    struct intervals *gaps = &matcher->cameras[channel].gaps;
    const double gap_ns = elapsed_ns(first, second), usual_ns = shortest_ns(gaps);
    const bool is_narrow = rules->counter_bits < MATCHER_MIN_UNPROVED_BITS, is_stamped = are_stamped(first, second);
    /* Frames may be sent or taken in a burst, but one camera's exposures cannot overlap. */
    const double min_skew_ns = (double)(first->exposure.duration_ns + second->exposure.duration_ns) / 2;
    const double seen_ns = isnan(gap_ns) ? ns_between(first->arrival_ns, second->receipt_ns) : gap_ns;
    const struct match_decision pair = { MATCH_PAIR, NULL, is_stamped ? gap_ns : fmax(seen_ns, min_skew_ns) };
    if (isnan(gap_ns))
        return is_narrow
                   ? refuse(MATCH_UNPROVED, "so narrow a counter can hide lost frames; send exposure times, or sent_ns")
                   : pair;
    if (gap_ns < 0 || (gap_ns == 0 && is_stamped))
        return refuse(MATCH_DISPROVED,
                      "the frame is not later than the channel before, though its counter is the next");
    const bool is_usual_known = gaps->count >= MIN_INTERVALS;
    add_interval(gaps, gap_ns);
    if (is_narrow && !is_usual_known)
        return refuse(MATCH_UNPROVED, "so narrow a counter can hide lost frames until the camera's pace is known");
    const double wrapped_ns = usual_ns * (1 + LOST_FRAME_SHARE * ((double)mask + 1));
    const double restarted_ns = usual_ns * (1 + LOST_FRAME_SHARE * fmax((double)(first->exposure.counter & mask), 2)) +
                                (is_stamped ? 0 : SENDING_JITTER_NS);
    if (gap_ns > fmin(wrapped_ns, restarted_ns))
        return refuse(MATCH_UNPROVED, "the two frames are so much further apart than usual that a wrap or a restart "
                                      "may lie between them");
    return pair;
}

static bool outlasts_wait(const struct matcher *matcher, const struct frame_stamp *from, const struct frame_stamp *to)
{
    return ns_between(from->arrival_ns, to->arrival_ns) >
           1e6 * matcher->rules.max_wait_ms + (double)from->exposure.duration_ns;
}

/* A clock that was set back looks like stale frames. It is believed once there has been no pair for a whole wait. */
static bool is_newer_than_last(const struct matcher *matcher, const struct frame_stamp *first)
{
    const struct frame_stamp *last = &matcher->last;
    if (!matcher->has_last)
        return true;
    const double later_ns = elapsed_ns(last, first);
    if (are_stamped(last, first))
        return later_ns > 0 || (later_ns < 0 && outlasts_wait(matcher, last, first));
    const bool counts_on = matcher->rules.counter_bits == 1 ||
                           counter_advance(&matcher->rules, last->exposure.counter, first->exposure.counter) > 0;
    return (counts_on && !(later_ns <= 0)) || outlasts_wait(matcher, last, first);
}

struct match_decision matcher_judge(struct matcher *matcher, int channel, const struct frame_stamp *first,
                                    const struct frame_stamp *second)
{
    const enum pd_pairing_mode mode = matcher->rules.mode;
    const struct match_decision decision =
        mode == PD_PAIRING_COUNTER ? judge_by_counter(matcher, channel, first, second)
        : mode == PD_PAIRING_TIME  ? judge_by_time(matcher, channel, first, second)
                                   : judge_alternation(matcher, channel, first, second);
    if (decision.match != MATCH_PAIR)
        return decision;
    if (outlasts_wait(matcher, first, second) || outlasts_wait(matcher, second, first))
        return refuse(MATCH_UNPROVED, "the two frames came further apart than pairing.max_wait_ms");
    if ((mode != PD_PAIRING_ALTERNATE || channel == 1) && !is_newer_than_last(matcher, first))
        return refuse(MATCH_UNPROVED,
                      "the pair is no newer than the last: stale frames, a restart, or a clock set back");
    return decision;
}

void matcher_pass(struct matcher *matcher, const struct frame_stamp *first)
{
    matcher->last = *first;
    matcher->has_last = true;
}
