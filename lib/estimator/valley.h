/* The valley along which a weak scene's diversity trades with its focus. */
#ifndef PD_ESTIMATOR_VALLEY_H
#define PD_ESTIMATOR_VALLEY_H

#include "lib/estimator/minimiser.h"

/* Measures the valley from the minimum where a descent has ended, outside the budget, and adds that to the pool. If the
 * config's diversity is then unlikely, it moves `descent` to the likeliest point. Otherwise it widens the error bars of
 * `fit` by what is in doubt. */
enum pd_status pd_walk_valley(const struct pd_minimiser *minimiser, struct pd_descent *descent, struct pd_fit *fit,
                              bool *has_moved, struct pd_error *err);

#endif
