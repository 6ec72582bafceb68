/* A camera's GenICam features: those that the user sets, and those that it must have again when it comes back. */
#ifndef PD_BRIDGES_CAMERA_FEATURES_H
#define PD_BRIDGES_CAMERA_FEATURES_H

#include <arv.h>
#include <stdbool.h>

#include "phasediv/error.h"

#define FEATURES_KEPT 32
#define FEATURE_VALUE_BYTES 80

/* Starts as zeros. A value is empty if the camera lacks the feature. */
struct kept_features {
    bool are_known;
    char values[FEATURES_KEPT][FEATURE_VALUE_BYTES];
};

/* `setting` is NAME=VALUE, or the NAME of a command. Fails with PD_ERR_CONFIG. */
enum pd_status features_apply(ArvDevice *device, const char *setting, struct pd_error *err);

/* Reads them, the first time. Fails only if the camera is lost meanwhile. */
enum pd_status features_keep(struct kept_features *kept, ArvDevice *device, struct pd_error *err);

/* Puts back what a loss of power has changed. Fails with PD_ERR_INPUT if it is another camera, or if `is_final` and the
 * frames would not be what they were. */
enum pd_status features_restore(const struct kept_features *kept, ArvDevice *device, bool is_final,
                                struct pd_error *err);

/* Fails with `status`, in the words "WHAT: Aravis's message", if *error is set, and clears it. */
enum pd_status aravis_check(GError **error, enum pd_status status, const char *what, struct pd_error *err);

#endif
