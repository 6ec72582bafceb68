/* The limits on a mirror's commands, through which every step goes. */
#ifndef PD_BRIDGES_LOOP_LIMITS_H
#define PD_BRIDGES_LOOP_LIMITS_H

#include <stdbool.h>

struct limits {
    double low, high; /* the stroke */
    double slew;      /* the most that a command changes in one step */
};

/* The first command that is outside the stroke, or is NaN; else -1. */
int limits_find_excess(const struct limits *limits, const float *commands, int count);

/* One step from `now`, which is within the stroke, towards `wanted`. False, with nothing written, unless all of
 * `wanted` is finite. */
bool limits_step(const struct limits *limits, const float *now, const double *wanted, int count, float *next);

#endif
