/* The way of a pair's pixels into a backend. `frame_stats` is by channel. */
#ifndef PD_ESTIMATOR_LOADING_H
#define PD_ESTIMATOR_LOADING_H

#include "lib/estimator/problem.h"

/* Finds each channel's region of interest. */
enum pd_status pd_problem_find_rois(const struct pd_problem *problem, const struct pd_pair *pair, struct pd_roi *rois,
                                    struct pd_error *err);
/* Gives every channel the one frame, for a warm-up. */
void pd_blank_rois(const struct pd_problem *problem, const float *blank, struct pd_roi *rois);
/* Loads the pair, and repairs its flawed pixels. */
enum pd_status pd_problem_load(struct pd_problem *problem, const struct pd_roi *rois, struct pd_error *err);
/* The same for one leg, into its own state or its tracker. */
enum pd_status pd_leg_load(const struct pd_problem *problem, const struct pd_leg *leg, void *state,
                           const struct pd_roi *rois, struct pd_frame_stats *frame_stats, struct pd_error *err);

/* From all channels to a leg's two sides, and back. */
void pd_leg_rois(const struct pd_leg *leg, const struct pd_roi *rois, enum pd_repair repair, struct pd_roi *own);
void pd_leg_keep_stats(const struct pd_leg *leg, const struct pd_frame_stats *own, struct pd_frame_stats *frame_stats);

/* Whether a channel is saturated at a level that its region of interest does not give. */
bool pd_pair_shows_ceiling(const struct pd_problem *problem, const struct pd_roi *rois,
                           const struct pd_frame_stats *frame_stats);
/* The repair that the flaws in the statistics call for. Spikes show only if they were looked for. */
enum pd_repair pd_repair_for(const struct pd_problem *problem, const struct pd_frame_stats *frame_stats);
struct pd_frame_stats pd_total_stats(const struct pd_problem *problem, const struct pd_frame_stats *frame_stats);

#endif
