/* Aligns the images in all eight orientations, and breaks a tie by the optical model's misfit. */
#include "lib/calibrate/geometry_fit.h"

#include <math.h>
#include <stdlib.h>

#include "lib/calibrate/isometry.h"
#include "lib/calibrate/optics_fit.h"
#include "lib/optics/detector.h"
#include "lib/optics/optics.h"

/* Unrelated scenes come between these by chance, and so does a strong aberration. The model tells which it is. */
#define SURE_UNEXPLAINED_SHARE 0.03
#define MAX_UNEXPLAINED_SHARE 0.5
#define DECISIVE_ODDS 4.0 /* by which an orientation must leave more unexplained than the best */
#define MIN_BLUR_LAMBDA_D 8.0
#define MODELLED_PAIRS 2
#define SWAP_VOTES 3 /* pairs, so that one can be outvoted */
/* A misfit rules an orientation out if it is above the best by this share, and by as much as the best is above 1. */
#define DECISIVE_MISFIT_SHARE 0.1

struct pd_settings pd_settings_of_two(const struct pd_settings *settings, int first, int second)
{
    struct pd_settings two = *settings;
    two.channel_count = 2;
    two.channels[0] = settings->channels[first];
    two.channels[1] = settings->channels[second];
    return two;
}

struct pd_pair_set pd_pair_set_of_two(const struct pd_pair_set *set, int first, int second)
{
    struct pd_pair_set two = *set;
    for (int index = 0; index < set->pair_count; index++)
        two.pairs[index] = (struct pd_pair){ { set->pairs[index].frames[first], set->pairs[index].frames[second] } };
    return two;
}

static struct pd_settings plainly_oriented(const struct pd_settings *settings, int orientation)
{
    struct pd_settings oriented = *settings;
    oriented.channels[1].orientation = orientation;
    oriented.channels[1].scale = oriented.channels[1].rotation_deg = 0;
    return oriented;
}

/* Writes each pair's region of interest in one channel, corrected and repaired. A restorer does that for channel 0. */
static enum pd_status correct(const struct pd_pair_set *set, struct pd_settings settings, int channel, float *pixels,
                              struct pd_error *err)
{
    const struct pd_channel wanted = settings.channels[channel];
    settings.channels[1] = settings.channels[!channel];
    settings.channels[0] = wanted;
    struct pd_restorer *restorer;
    enum pd_status status = pd_restorer_create(&restorer, &settings, set->backend, err);
    for (int index = 0; status == PD_OK && index < set->pair_count; index++) {
        const struct pd_frame *frames = set->pairs[index].frames;
        const struct pd_pair pair = { { frames[channel], frames[!channel] } };
        status = pd_restorer_restore(restorer, &pair, &(struct pd_result){ .valid = false },
                                     pixels + (size_t)index * settings.frame_px * pd_frame_height_px(&settings), err);
    }
    pd_restorer_destroy(&restorer);
    return status;
}

static enum pd_status check_frames(const struct pd_pair_set *set, const struct pd_settings *settings,
                                   struct pd_error *err)
{
    for (int index = 0; index < set->pair_count; index++)
        for (int channel = 0; channel < PD_CHANNELS; channel++)
            PD_TRY(pd_settings_check_frame(settings, channel, &set->pairs[index].frames[channel], err));
    return pd_settings_check(settings, NULL, err);
}

/* A frame that is not square may have room for its region of interest only one way round. */
static enum pd_status align_all(const struct pd_pair_set *set, const struct pd_settings *settings, float *pixels,
                                struct pd_geometry_fit *fit, struct pd_error *err)
{
    const int width_px = settings->frame_px, height_px = pd_frame_height_px(settings);
    float *second = pixels + (size_t)set->pair_count * width_px * height_px;
    const struct pd_diversity diversity = pd_diversity_of(settings);
    const struct pd_alignment_images images = {
        .pair_count = set->pair_count,
        .channels = { { pixels, width_px, height_px }, { second, width_px, height_px } },
        .blur_px = fmax(diversity.blur_share * fmin(width_px, height_px), MIN_BLUR_LAMBDA_D * settings->sampling),
        .blurrier = diversity.blurrier,
        .on_dark_sky = settings->object == PD_OBJECT_POINT,
    };
    bool has_first = false;
    for (int orientation = 0; orientation < PD_ORIENTATIONS; orientation++) {
        const struct pd_settings oriented = plainly_oriented(settings, orientation);
        fit->alignments[orientation].unexplained_share = 1;
        if (check_frames(set, &oriented, NULL) != PD_OK)
            continue;
        if (!has_first)
            PD_TRY(correct(set, oriented, 0, pixels, err));
        has_first = true;
        PD_TRY(correct(set, oriented, 1, second, err));
        PD_TRY(pd_align(&images, &fit->alignments[orientation], err));
        pd_pair_set_report_progress(set);
    }
    return has_first ? PD_OK : check_frames(set, settings, err);
}

static bool maps_cover(const struct pd_channel *channel, const struct pd_frame *frame)
{
    const struct pd_image maps[] = { channel->dark, channel->flat, channel->bad_pixels };
    for (size_t i = 0; i < sizeof maps / sizeof *maps; i++)
        if (maps[i].pixels && (maps[i].width_px != frame->width_px || maps[i].height_px != frame->height_px))
            return false;
    return true;
}

/* Sets channel 1 up for an orientation, with its region of interest moved as far towards the image as there is room. */
static void adopt(const struct pd_pair_set *set, const struct pd_settings *settings, int orientation,
                  struct pd_geometry_fit *fit)
{
    const struct pd_alignment *alignment = &fit->alignments[orientation];
    const struct pd_settings oriented = plainly_oriented(settings, orientation);
    const struct pd_frame *frame = &set->pairs[0].frames[1];
    const struct pd_corner from = pd_roi_corner(&oriented, 1, frame->width_px, frame->height_px);
    const struct pd_isometry isometry = pd_isometry_of_orientation(orientation);
    struct pd_channel *channel = &fit->channel;
    *channel = oriented.channels[1];

    double x_px = alignment->shift_x_px, y_px = alignment->shift_y_px;
    pd_isometry_apply(pd_isometry_inverse(isometry), &x_px, &y_px);
    channel->origin_x_px = (int)fmax(0, fmin(from.x_px + round(x_px), frame->width_px - pd_cut_width_px(&oriented, 1)));
    channel->origin_y_px =
        (int)fmax(0, fmin(from.y_px + round(y_px), frame->height_px - pd_cut_height_px(&oriented, 1)));
    if (!maps_cover(channel, frame)) {
        channel->origin_x_px = from.x_px;
        channel->origin_y_px = from.y_px;
    }
    fit->has_moved = channel->origin_x_px != from.x_px || channel->origin_y_px != from.y_px;
    channel->has_origin |= fit->has_moved;
    fit->shift_x_px = x_px - (channel->origin_x_px - from.x_px);
    fit->shift_y_px = y_px - (channel->origin_y_px - from.y_px);
    pd_isometry_apply(isometry, &fit->shift_x_px, &fit->shift_y_px);
    if (alignment->spans_field && pd_subsamples_of(settings) == 1) { /* aliased frames cannot be resampled */
        channel->scale = 1 + fmax(-PD_MAX_SCALE_ERROR, fmin(alignment->scale - 1, PD_MAX_SCALE_ERROR));
        channel->rotation_deg = fmax(-PD_MAX_ROTATION_DEG, fmin(alignment->rotation_deg, PD_MAX_ROTATION_DEG));
    }
}

static enum pd_status try_orientation(const struct pd_pair_set *set, int pair_count, enum pd_trial_kind kind,
                                      const struct pd_settings *settings, int orientation, struct pd_geometry_fit *fit,
                                      struct pd_trial_solution *trial, struct pd_error *err)
{
    adopt(set, settings, orientation, fit);
    struct pd_settings tried = *settings;
    tried.channels[1] = fit->channel;
    return pd_pair_set_solve(set, pair_count, &tried, kind, 0, trial, err);
}

/* Picks the best and the runner-up among the orientations whose score is finite. */
static void rank(struct pd_geometry_fit *fit, const double *scores)
{
    fit->best = fit->runner_up = -1;
    for (int orientation = 0; orientation < PD_ORIENTATIONS; orientation++) {
        if (!isfinite(scores[orientation]))
            continue;
        if (fit->best < 0 || scores[orientation] < scores[fit->best]) {
            fit->runner_up = fit->best;
            fit->best = orientation;
        } else if (fit->runner_up < 0 || scores[orientation] < scores[fit->runner_up]) {
            fit->runner_up = orientation;
        }
    }
}

static void choose_by_images(struct pd_geometry_fit *fit)
{
    double odds[PD_ORIENTATIONS];
    for (int orientation = 0; orientation < PD_ORIENTATIONS; orientation++)
        odds[orientation] = 1 / (1 / fit->alignments[orientation].unexplained_share - 1);
    rank(fit, odds);
    if (fit->best < 0 || fit->alignments[fit->best].unexplained_share > MAX_UNEXPLAINED_SHARE)
        return;
    const bool can_tell = fit->alignments[fit->best].spans_field;
    for (int orientation = 0; orientation < PD_ORIENTATIONS; orientation++)
        if (isfinite(odds[orientation]) && (!can_tell || odds[orientation] <= DECISIVE_ODDS * odds[fit->best]))
            fit->candidates |= 1u << orientation;
}

/* Decides nothing unless the model can be tried on every candidate. */
static enum pd_status choose_by_model(const struct pd_pair_set *set, const struct pd_settings *settings,
                                      struct pd_geometry_fit *fit, struct pd_error *err)
{
    double misfits[PD_ORIENTATIONS];
    for (int orientation = 0; orientation < PD_ORIENTATIONS; orientation++) {
        misfits[orientation] = INFINITY;
        if (!(fit->candidates >> orientation & 1))
            continue;
        struct pd_trial_solution trial;
        PD_TRY(try_orientation(set, set->pair_count, PD_TRIAL_LENIENT, settings, orientation, fit, &trial, err));
        if (trial.fitted_count != set->pair_count)
            return PD_OK;
        misfits[orientation] = trial.misfit;
    }
    rank(fit, misfits);
    const double min_misfit = misfits[fit->best],
                 margin = fmax(DECISIVE_MISFIT_SHARE * fmax(min_misfit, 1), min_misfit - 1);
    for (int orientation = 0; orientation < PD_ORIENTATIONS; orientation++) {
        fit->misfits[orientation] = isfinite(misfits[orientation]) ? misfits[orientation] : 0;
        if (misfits[orientation] > min_misfit + margin)
            fit->candidates &= ~(1u << orientation);
    }
    return PD_OK;
}

/* Coma pulls the images' shift by a pixel or two, and the model's not at all. */
static void refine_shift(const struct pd_pair_set *set, const struct pd_settings *settings,
                         const struct pd_registration *fitted, struct pd_geometry_fit *fit)
{
    struct pd_alignment *alignment = &fit->alignments[fit->best];
    double x_px = fitted->shift_x_px, y_px = fitted->shift_y_px;
    pd_isometry_apply((struct pd_isometry){ false, alignment->rotation_deg }, &x_px, &y_px);
    alignment->shift_x_px += alignment->scale * x_px - fit->shift_x_px;
    alignment->shift_y_px += alignment->scale * y_px - fit->shift_y_px;
    adopt(set, settings, fit->best, fit);
}

static bool is_undecided(const struct pd_geometry_fit *fit)
{
    return __builtin_popcount(fit->candidates) > 1;
}

/* A defocus or sampling that is too wrong for the sensor to follow raises every misfit, and may leave it open. */
static enum pd_status break_tie(const struct pd_pair_set *set, const struct pd_settings *settings,
                                struct pd_geometry_fit *fit, struct pd_error *err)
{
    struct pd_pair_set few = *set;
    few.pair_count = set->pair_count < MODELLED_PAIRS ? set->pair_count : MODELLED_PAIRS;
    PD_TRY(choose_by_model(&few, settings, fit, err));
    if (!is_undecided(fit) || fit->misfits[fit->best] <= settings->gates.trusted_misfit)
        return PD_OK;

    adopt(&few, settings, fit->best, fit);
    struct pd_settings best = *settings;
    best.channels[1] = fit->channel;
    struct pd_optics_fit optics = { .is_free = { true, true } };
    PD_TRY(pd_fit_optics(&few, &best, &optics, err));
    const struct pd_settings fitted = pd_scaled_settings(settings, optics.factors, false);
    return optics.converged ? choose_by_model(&few, &fitted, fit, err) : PD_OK;
}

enum pd_status pd_fit_geometry(const struct pd_pair_set *set, const struct pd_settings *settings,
                               struct pd_geometry_fit *fit, struct pd_error *err)
{
    *fit = (struct pd_geometry_fit){ 0 };
    float *pixels =
        malloc(sizeof *pixels * PD_CHANNELS * set->pair_count * settings->frame_px * pd_frame_height_px(settings));
    if (!pixels)
        return pd_fail(err, PD_ERR_NOMEM, "no memory for the corrected frames");
    const enum pd_status status = align_all(set, settings, pixels, fit, err);
    free(pixels);
    PD_TRY(status);
    choose_by_images(fit);
    if (fit->candidates && settings->object != PD_OBJECT_POINT &&
        fit->alignments[fit->best].unexplained_share > SURE_UNEXPLAINED_SHARE) {
        struct pd_trial_solution trial;
        PD_TRY(try_orientation(set, 1, PD_TRIAL_POOLED, settings, fit->best, fit, &trial, err));
        fit->candidates = trial.valid_count ? fit->candidates : 0;
    }
    if (is_undecided(fit))
        PD_TRY(break_tie(set, settings, fit, err));
    if (fit->best < 0)
        return PD_OK;

    /* Swapped channels may be why nothing matched, so the best is tried even then. */
    struct pd_trial_solution trial;
    PD_TRY(try_orientation(set, 1, PD_TRIAL_LENIENT, settings, fit->best, fit, &trial, err));
    if (trial.swapped_count && set->pair_count > 1)
        PD_TRY(try_orientation(set, SWAP_VOTES, PD_TRIAL_LENIENT, settings, fit->best, fit, &trial, err));
    fit->looks_swapped = pd_looks_swapped(trial.swapped_count, trial.valid_count);
    if (trial.valid_count && fit->candidates && !is_undecided(fit))
        refine_shift(set, settings, &trial.registration, fit);
    return PD_OK;
}
