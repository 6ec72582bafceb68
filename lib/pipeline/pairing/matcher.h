/* Decides from their stamps alone whether two frames belong together. docs/pairing.md gives the rules. */
#ifndef PD_PIPELINE_PAIRING_MATCHER_H
#define PD_PIPELINE_PAIRING_MATCHER_H

#include "config/config.h"

#define MATCHER_INTERVALS 4
#define MATCHER_MIN_UNPROVED_BITS 8 /* a narrower counter wraps over an ordinary loss */

struct frame_stamp {
    struct pd_exposure exposure;
    uint8_t clock;       /* of the exposure */
    bool is_on_schedule; /* it came when its camera's period predicted; matcher_admit sets it */
    uint64_t sender_id;  /* or 0 */
    int64_t sent_ns;     /* on the sender's clock, or 0 */
    int64_t arrival_ns;  /* on ours: the earliest that it may have come */
    int64_t receipt_ns;  /* and the latest */
};

struct intervals {
    double latest_ns[MATCHER_INTERVALS];
    uint64_t count;
    uint64_t unbroken_count; /* since the last restart; those before it still bound the period */
};

/* Set the first two, and leave the rest zero. */
struct matcher {
    struct pd_config_pairing rules;
    int channel_count;
    struct matcher_camera {
        struct frame_stamp previous;
        bool has_previous;
        struct intervals periods;
        struct intervals gaps; /* under alternation: to this channel from the one before */
        int agreements;        /* of its sending times with channel 0's, in a row */
        int64_t agreed_ns;     /* when channel 0 sent the frame of the last */
    } cameras[PD_MAX_CHANNELS];
    struct frame_stamp last; /* channel 0 of the last pair */
    bool has_last;
};

static inline uint64_t counter_mask(const struct pd_config_pairing *rules)
{
    return UINT64_MAX >> (64 - rules->counter_bits);
}

/* By how many frames the counter went forward. 0 if it stood still or went back. */
uint64_t counter_advance(const struct pd_config_pairing *rules, uint64_t from, uint64_t to);

/* From the first midpoint to the last, of exposures on one clock. Those without a start do not count. */
double exposure_skew_ns(const struct pd_exposure *exposures, int count);

/* Call it once for each new single frame, in the order of arrival. */
void matcher_admit(struct matcher *matcher, int channel, struct frame_stamp *stamp);

enum match {
    MATCH_NONE,      /* not these two, but an older frame may be the partner */
    MATCH_DISPROVED, /* the counters say so, and the times do not */
    MATCH_UNPROVED,  /* they are each other's only partners, and are not to be used */
    MATCH_PAIR,
};

struct match_decision {
    enum match match;
    const char *why; /* static; may be NULL under MATCH_NONE and MATCH_PAIR */
    double skew_ns;
};

/* `second` is of `channel`. `first` is of channel 0, or under alternation of the channel before. The same two may be
 * judged again while a third is awaited. */
struct match_decision matcher_judge(struct matcher *matcher, int channel, const struct frame_stamp *first,
                                    const struct frame_stamp *second);

/* Tells of a pair that was made, or came whole, so that no older one is made after it. */
void matcher_pass(struct matcher *matcher, const struct frame_stamp *first);

#endif
