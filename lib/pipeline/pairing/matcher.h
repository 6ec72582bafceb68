/* Decides from their stamps alone whether two frames make a pair. docs/pairing.md gives the rules. */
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

/* Set `rules`, and leave the rest zero. */
struct matcher {
    struct pd_config_pairing rules;
    struct matcher_camera {
        struct frame_stamp previous;
        bool has_previous;
        struct intervals periods;
    } cameras[PD_CHANNELS];
    struct intervals gaps;   /* from an alternating camera's channel 0 to its channel 1 */
    int agreements;          /* of sending times, in a row */
    struct frame_stamp last; /* channel 0 of the last pair */
    bool has_last;
};

static inline uint64_t counter_mask(const struct pd_config_pairing *rules)
{
    return UINT64_MAX >> (64 - rules->counter_bits);
}

/* By how many frames the counter went forward. 0 if it stood still or went back. */
uint64_t counter_advance(const struct pd_config_pairing *rules, uint64_t from, uint64_t to);

/* Between the midpoints, of two exposures on one clock. 0 if either has no start. */
double exposure_skew_ns(const struct pd_exposure exposures[PD_CHANNELS]);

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

struct match_decision matcher_judge(struct matcher *matcher, const struct frame_stamp *first,
                                    const struct frame_stamp *second);

/* Tells of a pair that came whole, so that no older one is made after it. */
void matcher_pass(struct matcher *matcher, const struct frame_stamp *first);

#endif
