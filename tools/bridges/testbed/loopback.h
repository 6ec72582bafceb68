/* Aravis's fake GigE Vision camera, within reach of this machine alone. */
#ifndef PD_BRIDGES_TESTBED_LOOPBACK_H
#define PD_BRIDGES_TESTBED_LOOPBACK_H

#include <arv.h>

#include "phasediv/error.h"

#define LOOPBACK_ADDRESS "127.0.0.1"

/* GigE Vision has one port, so there can be one at a time. `genicam_path` is NULL for Aravis's own features. The caller
 * unrefs the camera. */
enum pd_status loopback_camera_open(ArvGvFakeCamera **camera, const char *genicam_path, struct pd_error *err);

#endif
