/* Which pairs go into a sum, and what ends one. coadd.c has the arithmetic. */
#include "lib/pipeline/pairing/state.h"

void summing_abandon(struct pairing *pairing, struct pairing_context *context, enum pd_counter counter, const char *why)
{
    if (!pairing->coadd.count)
        return;
    char reason[256];
    snprintf(reason, sizeof reason, "a sum was given up at %d of %d pairs: %s", pairing->coadd.count,
             pairing->matcher.rules.coadd, why);
    context->count(context->listener, counter, (uint64_t)pairing->coadd.count, reason);
    pairing->coadd.count = 0;
    pixel_buffer_empty(&context->sum);
}

void summing_expire(struct pairing *pairing, struct pairing_context *context, int64_t now_ns)
{
    if (now_ns > pairing->sum_due_ns)
        summing_abandon(pairing, context, PD_COUNT_DROPPED_UNPAIRED, "no pair came within pairing.max_wait_ms");
}

/* What the daemon has not seen may have told of a move. */
bool has_counter_gap(const struct pairing *pairing, const struct pairing_context *context,
                     const struct pd_exposure *exposures)
{
    const struct pd_config_pairing *rules = &pairing->matcher.rules;
    const uint64_t mask = counter_mask(rules);
    const bool counts_all =
        rules->mode == PD_PAIRING_ALTERNATE && ((exposures[1].counter - exposures[0].counter) & mask) == 1;
    const uint64_t expected = (counts_all ? (uint64_t)pairing->channel_count : 1) + context->overtaken_count;
    for (int c = 0; c < pairing->channel_count; c++) {
        const uint64_t advance = (exposures[c].counter - pairing->last_exposures[c].counter) & mask;
        if (advance && advance != (expected & mask))
            return true;
    }
    return false;
}

/* A camera that does not count can show no gap but in time. */
static const char *gap_before(const struct pairing *pairing, const struct pairing_context *context,
                              const struct pd_exposure *exposures)
{
    if (has_counter_gap(pairing, context, exposures))
        return "the counter did not rise by one frame, and the mirror may have moved unseen";
    const int steps = pairing->channel_count > 1 ? pairing->channel_count - 1 : 1;
    for (int c = 0; c < pairing->channel_count; c++) {
        const struct pd_exposure *last = &pairing->last_exposures[c];
        const double longest_ns = 1e6 * pairing->matcher.rules.max_wait_ms + 2 * (double)bounded_duration_ns(last);
        if (last->start_ns && (double)exposures[c].start_ns - (double)last->start_ns > steps * longest_ns)
            return "the exposures are further apart than pairing.max_wait_ms";
    }
    return NULL;
}

/* NULL if the pair may join the sum. */
static const char *break_in_sum(const struct pairing *pairing, const struct pairing_context *context,
                                const struct arrival *pair)
{
    const struct pd_frame_notes *so_far = &pairing->sum_notes;
    if (pair->refusal)
        return pair->refusal & PD_FLAG_SETTLING ? "the mirror was settling" : "a pair was skewed";
    if (context->moves.has_moved)
        return "the mirror moved, or may have";
    if (is_mean(&pair->notes))
        return "a pair came already coadded";
    if (!coadd_has_shape_of(&pairing->coadd, &pair->pair))
        return "the frames changed in size or type";
    if (pair->notes.motion_epoch != so_far->motion_epoch)
        return "motion_epoch changed";
    if (pair->notes.exposure_clock != so_far->exposure_clock ||
        pair->notes.exposures[0].start_ns < so_far->exposures[0].start_ns)
        return "the exposures' clock changed, or went back";
    return gap_before(pairing, context, pair->notes.exposures);
}

static bool begin_sum(struct pairing *pairing, struct pairing_context *context, const struct arrival *pair)
{
    const size_t bytes = coadd_bytes(&pairing->coadd, &pair->pair);
    if (context->lane && bytes > pd_lane_capacity(context->lane))
        return drop(context, PD_COUNT_DROPPED_FRAME_SIZE, slot_too_small);
    if (!context->lane && zmq_msg_init_size(&context->sum.bytes, bytes) != 0) {
        zmq_msg_init(&context->sum.bytes);
        return drop(context, PD_COUNT_DROPPED_FRAME_SIZE, "no memory to sum such frames");
    }
    coadd_begin(&pairing->coadd, &pair->pair,
                context->lane ? slot_bytes(context->lane, &context->sum) : zmq_msg_data(&context->sum.bytes));
    copy_notes(&pairing->sum_notes, &pair->notes, pairing->channel_count);
    return true;
}

static void extend_notes(struct pd_frame_notes *sum, const struct pd_frame_notes *notes, int channel_count)
{
    sum->tag = notes->tag;
    for (int c = 0; c < channel_count; c++) {
        const struct pd_exposure *last = &notes->exposures[c];
        struct pd_exposure *whole = &sum->exposures[c];
        const uint64_t before_ns = whole->start_ns && last->start_ns
                                       ? (uint64_t)last->start_ns - (uint64_t)whole->start_ns
                                       : (uint64_t)whole->duration_ns;
        whole->duration_ns = (int64_t)(before_ns + (uint64_t)last->duration_ns);
    }
}

bool summing_add(struct pairing *pairing, struct pairing_context *context, struct arrival *pair,
                 struct arrival *arrival)
{
    const char *why = pairing->coadd.count ? break_in_sum(pairing, context, pair) : NULL;
    if (why)
        summing_abandon(pairing, context, PD_COUNT_DROPPED_UNPAIRED, why);
    context->moves.has_moved = false;
    if (pair->refusal || is_mean(&pair->notes)) {
        if (pair == arrival)
            return true;
        pixel_buffer_pass(&pair->buffer, &arrival->buffer);
        arrival->pair = pair->pair;
        copy_notes(&arrival->notes, &pair->notes, pairing->channel_count);
        arrival->refusal = pair->refusal;
        return true;
    }
    if (pairing->coadd.count)
        extend_notes(&pairing->sum_notes, &pair->notes, pairing->channel_count);
    else if (!begin_sum(pairing, context, pair))
        return false;
    coadd_add(&pairing->coadd, &pair->pair);
    const int wanted = pairing->matcher.rules.coadd;
    if (pairing->coadd.count < wanted)
        return false;
    context->count(context->listener, PD_COUNT_MERGED, (uint64_t)wanted - 1, NULL);
    pixel_buffer_pass(&context->sum, &arrival->buffer);
    arrival->pair = coadd_finish(&pairing->coadd);
    copy_notes(&arrival->notes, &pairing->sum_notes, pairing->channel_count);
    arrival->notes.coadded = (uint32_t)wanted;
    arrival->refusal = 0;
    return true;
}
