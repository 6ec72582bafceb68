/* The sensor's state as bytes. The layout is this file's own, in the machine's byte order; `version` tells layouts
 * apart. */
#include <string.h>

#include "kernels/solver/sensor.h"

#define STATE_VERSION 1

/* The root filter follows it. */
struct saved {
    uint32_t version;
    struct pd_shape shape;
    struct pd_memory memory;
    struct pd_normal ahead;
};

static size_t filter_bytes(const struct pd_sensor *sensor)
{
    return (size_t)pd_band_size(&sensor->rig.optics.shape) * sizeof *sensor->rig.root_filter;
}

size_t pd_sensor_state_bytes(const struct pd_sensor *sensor)
{
    return sizeof(struct saved) + filter_bytes(sensor);
}

static enum pd_status check_size(const struct pd_sensor *sensor, size_t bytes, struct pd_error *err)
{
    if (bytes != pd_sensor_state_bytes(sensor))
        return pd_fail(err, PD_ERR_INPUT, "a state of %zu bytes; this sensor's has %zu", bytes,
                       pd_sensor_state_bytes(sensor));
    return PD_OK;
}

enum pd_status pd_sensor_save_state(struct pd_sensor *sensor, void *state, size_t bytes, struct pd_error *err)
{
    PD_TRY(check_size(sensor, bytes, err));
    PD_TRY(pd_sensor_prepare(sensor, err)); /* after which the last pair's pixels no longer matter */
    const struct saved saved = { STATE_VERSION, sensor->rig.optics.shape, sensor->memory, sensor->work[0].normal };
    memcpy(state, &saved, sizeof saved);
    memcpy((char *)state + sizeof saved, sensor->rig.root_filter, filter_bytes(sensor));
    return PD_OK;
}

static bool same_shape(const struct pd_shape *a, const struct pd_shape *b)
{
    return a->frame_px == b->frame_px && a->grid_px == b->grid_px && a->slots == b->slots &&
           a->radius_px == b->radius_px;
}

/* Everything that is used as an index. */
static bool is_in_range(const struct pd_memory *memory, const struct pd_shape *shape)
{
    const struct pd_weights *weights = &memory->weighting.weights;
    const int most_px = shape->frame_px / 4;
    return (unsigned)memory->phase <= PD_PHASE_READY && memory->phase != PD_PHASE_FITTED &&
           pd_search_is_in_range(&memory->search) && weights->reach_bins >= 0 &&
           weights->reach_bins <= shape->band_bins && weights->view.shift_x_px >= -most_px &&
           weights->view.shift_x_px <= most_px && weights->view.shift_y_px >= -most_px &&
           weights->view.shift_y_px <= most_px;
}

enum pd_status pd_sensor_load_state(struct pd_sensor *sensor, const void *state, size_t bytes, struct pd_error *err)
{
    struct pd_rig *rig = &sensor->rig;
    struct saved saved;
    PD_TRY(check_size(sensor, bytes, err));
    memcpy(&saved, state, sizeof saved);
    if (saved.version != STATE_VERSION)
        return pd_fail(err, PD_ERR_INPUT, "a state of version %u; expected %d", saved.version, STATE_VERSION);
    if (!same_shape(&saved.shape, &rig->optics.shape))
        return pd_fail(err, PD_ERR_INPUT, "the state was saved with another frame size, sampling or last mode");
    if (!is_in_range(&saved.memory, &saved.shape))
        return pd_fail(err, PD_ERR_INPUT, "the state is damaged");

    sensor->memory = saved.memory;
    memcpy(rig->root_filter, (const char *)state + sizeof saved, filter_bytes(sensor));
    if (saved.memory.phase != PD_PHASE_READY)
        return PD_OK;

    struct pd_linearisation *ahead = &sensor->work[0];
    memcpy(ahead->at, saved.memory.at, sizeof ahead->at);
    ahead->slots = saved.shape.slots;
    ahead->normal = saved.ahead;
    pd_linearisation_factor(rig, ahead);
    pd_weighting_set_shift(&sensor->memory.weighting, rig, pd_weighting_shift(&saved.memory.weighting));
    return pd_apply_weighting(rig, &sensor->memory.weighting, 0, err);
}
