/* The daemon from start to stop. */
#ifndef PD_PHASEDIVD_SERVICE_H
#define PD_PHASEDIVD_SERVICE_H

#include "daemon/common/endpoints.h"

/* Serves until SIGTERM or SIGINT (PD_OK) or a fault. Call it before any other thread exists, and once. *abandoned is
 * set if a thread was left in the middle of a long solve: the process must then end without running exit handlers.
 * With a NULL `backend` no pair is solved. */
enum pd_status service_run(const struct pd_config *config, const struct endpoints *endpoints, const char *backend,
                           bool *abandoned, struct pd_error *err);

#endif
