/* What the public handle holds. */
#ifndef PD_CONFIG_INSTRUMENT_H
#define PD_CONFIG_INSTRUMENT_H

#include "config/config.h"
#include "phasediv/instrument.h"

struct pd_instrument {
    struct pd_config config;
    char **warnings;
    size_t warning_count;
    bool lost_a_warning; /* for want of memory */
};

#endif
