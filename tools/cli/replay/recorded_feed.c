/* Rebuilds each recorded pair's camera notes, and the pause that came before it. */
#include "tools/cli/replay/parts.h"

#include <math.h>
#include <string.h>

#define MAX_PAUSE_S 2.0

/* Where the recording does not tell, as from its end to its start, the last pause is repeated. */
static void update_pause(struct recorded_feed *feed, const struct pd_stamp *stamp)
{
    const double sent_s = (double)stamp->receipt_ns / 1e9 - stamp->waited_us / 1e6;
    if (stamp->run_id == feed->last_run_id && sent_s > feed->last_sent_s)
        feed->pause_s = fmin(sent_s - feed->last_sent_s, MAX_PAUSE_S);
    feed->last_run_id = stamp->run_id;
    feed->last_sent_s = sent_s;
}

enum pd_status recorded_feed_next(struct recorded_feed *feed, const struct pd_config *config, struct pd_pair *pair,
                                  struct pd_frame_notes *notes, struct pd_error *err)
{
    const struct pd_recorded_pair *recorded;
    PD_TRY(recordings_next(&feed->recordings, &recorded, err));
    PD_TRY(recordings_check_config(&feed->recordings, recorded, config, err));
    const struct pd_stamp *stamp = &recorded->result.stamp;
    const bool follows_gap = recorded->follows_gap || stamp->sequence != feed->last_sequence + 1;
    feed->last_sequence = stamp->sequence;
    update_pause(feed, stamp);
    feed->reference_count += recorded->new_reference;
    *pair = recorded->pair;
    *notes = (struct pd_frame_notes){ .exposure_clock = stamp->exposure_clock,
                                      .settling = recorded->settling,
                                      .motion_epoch = feed->reference_count,
                                      .coadded = recorded->coadded };
    memcpy(notes->exposures, stamp->exposures, sizeof notes->exposures);
    /* The changes of skipped frames are in the next one's, so only a real gap may show in the counter. */
    if (pd_recording_head(feed->recordings.reader)->history_count)
        notes->exposures[0].counter = feed->counter += 1 + follows_gap;
    bool has_moved = false;
    for (int i = 0; i < recorded->result.coefficients.count; i++)
        has_moved |= recorded->mirror_change_nm[i] != 0;
    if (has_moved) {
        notes->mirror_change = recorded->result.coefficients; /* for its basis and modes */
        memcpy(notes->mirror_change.nm, recorded->mirror_change_nm, sizeof notes->mirror_change.nm);
    }
    return PD_OK;
}
