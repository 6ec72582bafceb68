/* A thread that does one job at a time for its owner. Neither of them allocates or takes a lock for a job. */
#ifndef PD_MATH_HELPER_H
#define PD_MATH_HELPER_H

#include <stdbool.h>
#include <stdint.h>

#include "phasediv/error.h"

struct pd_helper;

/* The thread may run on the cores of the one that creates it. `name` has up to 15 characters. */
enum pd_status pd_helper_create(struct pd_helper **helper, const char *name, struct pd_error *err);
/* Waits for a job in hand. */
void pd_helper_destroy(struct pd_helper **helper);

/* The last job must be known to be done. */
void pd_helper_start(struct pd_helper *helper, void (*job)(void *), void *argument);
/* Once this is true, or the wait has ended, all that the job wrote can be read. */
bool pd_helper_is_done(struct pd_helper *helper);
void pd_helper_wait(struct pd_helper *helper);

/* The processor time that it has used. */
int64_t pd_helper_work_ns(const struct pd_helper *helper);

#endif
