/* The two halves of phasediv bridge. Each runs until it fails, the other ends, or the program is interrupted. */
#ifndef PD_BRIDGES_BRIDGE_PARTS_H
#define PD_BRIDGES_BRIDGE_PARTS_H

#include "tools/bridges/bridge/vigil.h"
#include "tools/bridges/common/link.h"
#include "tools/cli/common/command.h"

struct bridge {
    struct link link;
    const char *inputs[PD_MAX_CHANNELS];
    int input_count;
    int64_t exposure_ns; /* 0: the frame period */
    const char *prefix;  /* of the output streams */
    int max_age_ms;
    enum vigil_policy wait;
    _Atomic bool has_ended;
};

static inline bool bridge_goes_on(const struct bridge *bridge)
{
    return !bridge->has_ended && !command_interrupted();
}

/* Tells of the first time that a direction has to rest. */
static inline void bridge_tell_of_rest(struct notice *notice, const struct vigil *vigil, int64_t now_ns)
{
    if (vigil_is_resting(vigil, now_ns))
        notice_tell(notice, "warning: ", "the cores are busy, so the bridge sleeps between frames until one is free");
}

enum pd_status frames_run(const struct bridge *bridge, struct pd_error *err);
enum pd_status results_run(const struct bridge *bridge, struct pd_error *err);

#endif
