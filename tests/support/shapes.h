/* Pairs of every shape and detector that a backend has a branch for, weighed on the cpu, with states to evaluate. */
#ifndef PD_TESTS_SHAPES_H
#define PD_TESTS_SHAPES_H

#include "lib/estimator/weighting.h"

/* The first of them reach every branch. With the rest, grids and frames take every length. */
#define QUICK_SHAPES 11
#define SHAPES 40

/* Where an evaluation ends. */
enum length { FIRST_MODES, SHORT_TAIL, LONGEST_TAIL, LENGTHS };

struct setup {
    struct pd_settings settings;
    float *calibration; /* a dark, a flat and a map */
    struct pd_shape shape;
    unsigned char *pixels[PD_CHANNELS];
    struct pd_pair pair;
    struct pd_problem cpu;
    struct pd_weighting weighting;
    float x[LENGTHS][PD_MAX_PARAMETERS];
};

void set_up(struct setup *setup, int shape);
void tear_down(struct setup *setup);

int parameters_of(const struct pd_shape *shape, enum length length);

/* Each comparison returns its largest error, on a scale where 1 is the value's own size. NaN stays NaN. */
double worse(double a, double b);
double array_error(const float *got, const float *want, size_t count);
/* An entry is measured against the largest that it could be: the root of its two diagonal entries' product. */
double entry_error(const struct pd_normal *scale, int row, int column, float got, float want);
/* Of two channels. */
double stats_error(const struct pd_frame_stats *got, const struct pd_frame_stats *want);

#endif
