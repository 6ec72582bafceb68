/* How two configs differ, and so what it takes to go from one to the other. */
#ifndef PD_CONFIG_CHANGES_H
#define PD_CONFIG_CHANGES_H

#include "config/keys.h"

/* Calls `tell` for each key whose value differs. A FITS file differs by its values, whatever its name. */
void pd_config_tell_changes(const struct pd_config *before, const struct pd_config *after,
                            void (*tell)(const struct pd_key *key, int channel, void *listener), void *listener);

/* Whether sensors made from the two would give the same results. */
bool pd_config_has_same_sensor(const struct pd_config *one, const struct pd_config *other);

#endif
