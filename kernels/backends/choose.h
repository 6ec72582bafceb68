/* Tells a machine that has no GPU from one whose GPU goes unused. */
#ifndef PD_BACKENDS_CHOOSE_H
#define PD_BACKENDS_CHOOSE_H

#include "phasediv/sensor.h"

/* If "auto" came to cpu though the machine has an NVIDIA GPU, the cause and its remedy, within `choice`; else NULL. */
const char *pd_backend_warning(const struct pd_backend_choice *choice);

#endif
