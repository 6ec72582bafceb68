/* The sensor's state as named fields. A loader skips those that it does not know, and needs all that it does. */
#include "lib/estimator/saved_state.h"

#include <limits.h>
#include <string.h>

#include "kernels/math/random.h"
#include "lib/estimator/calibration.h"
#include "lib/estimator/sensor.h"

/* Of the layout, or of a field's meaning under the same name. */
#define STATE_VERSION 15

// NOLINTBEGIN(bugprone-macro-parentheses)
#define MEMBER(name) ((struct pd_memory *)0)->name
#define PLACE(name) #name, offsetof(struct pd_memory, name), sizeof MEMBER(name)
#define FIELD(name)                                                                                                    \
    {                                                                                                                  \
        PLACE(name), _Generic(MEMBER(name), bool : PD_FIELD_BOOL, default : PD_FIELD_ANY), 0, 0, 0                     \
    }
#define RANGED(name, min, max)                                                                                         \
    {                                                                                                                  \
        PLACE(name), PD_FIELD_INT, min, max, 0                                                                         \
    }
#define ARRAY(name, kind)                                                                                              \
    {                                                                                                                  \
        PLACE(name), kind, 0, 0, 0                                                                                     \
    }
#define COUNTER(name) RANGED(name, 0, INT_MAX - 1)
#define WEIGHING(name, kind, max)                                                                                      \
    {                                                                                                                  \
        "leg." #name, offsetof(struct pd_memory, weighting.legs[0].name), sizeof MEMBER(weighting.legs[0].name), kind, \
            0, max, sizeof(struct pd_leg_weighting)                                                                    \
    }
#define WEIGHT(name)                                                                                                   \
    WEIGHING(weights.name,                                                                                             \
             _Generic(MEMBER(weighting.legs[0].weights.name), bool                                                     \
                      : PD_FIELD_BOOL, default                                                                         \
                      : PD_FIELD_ANY),                                                                                 \
             0)
#define TAPER(t) WEIGHT(t.start_px), WEIGHT(t.end_px), WEIGHT(t.inverse_ramp_px)
#define LIKELIHOOD(l) FIELD(l.information), FIELD(l.vector)
#define PRIOR(p)                                                                                                       \
    FIELD(p.mode_variance), FIELD(p.focus_variance), FIELD(p.tail_variance), FIELD(p.noise_scale),                     \
        FIELD(p.concentration), FIELD(p.wide_blocks), FIELD(p.pool.valley.chi2),                                       \
        RANGED(p.pool.valley.pairs, 0, PD_POOLED_PAIRS), LIKELIHOOD(p.pool.all), LIKELIHOOD(p.pool.repeats),           \
        RANGED(p.pool.new_pairs, 0, PD_POOLED_PAIRS), RANGED(p.pool.repeat_pairs, 0, PD_POOLED_PAIRS),                 \
        RANGED(p.tail_step, 0, PD_TAIL_STEPS - 1)
// NOLINTEND(bugprone-macro-parentheses)

const struct pd_state_field pd_memory_fields[] = {
    RANGED(lock_state, 0, PD_LOCK_STATE_READY),
    ARRAY(x, PD_FIELD_BY_PARAMETER),
    FIELD(misfit),
    ARRAY(mirror_rad, PD_FIELD_BY_PARAMETER),
    PRIOR(learning.prior),
    FIELD(learning.slow.mean),
    FIELD(learning.slow.sigma),
    FIELD(learning.slow.doubt),
    FIELD(diagnosed_blocks),
    FIELD(were_swapped),
    FIELD(pooled.fingerprints),
    RANGED(pooled.next, 0, PD_POOLED_PAIRS - 1),
    WEIGHING(weights.reach_bins, PD_FIELD_INT, INT_MAX - 1),
    WEIGHT(view.shift_x_px),
    WEIGHT(view.shift_y_px),
    TAPER(view.window.x),
    TAPER(view.window.y),
    WEIGHT(view.scale),
    WEIGHT(view.keeps_mean),
    WEIGHT(view.flat_gradient),
    TAPER(mask.x),
    TAPER(mask.y),
    WEIGHT(removed_level),
    WEIGHT(mask_is_flat),
    WEIGHT(star.electrons_per_count),
    WEIGHT(star.flux_electrons),
    WEIGHT(star.offset_electrons),
    WEIGHT(star.halo_px2),
    WEIGHING(filter_sum, PD_FIELD_ANY, 0),
    WEIGHING(expected_cost, PD_FIELD_ANY, 0),
    FIELD(weighting.expected_cost),
    FIELD(weighting.max_misfit),
    FIELD(weighting.noise_is_floor),
    FIELD(weighting.extra_margin),
    FIELD(weighting.contrast),
    FIELD(weighting.centroid_rad),
    RANGED(search.attempt, PD_ATTEMPT_REFINE, PD_MAX_ATTEMPTS),
    RANGED(search.stage, 0, PD_MAX_ATTEMPTS - 1),
    COUNTER(search.refinements),
    FIELD(search.has_walked_valley),
    COUNTER(search.wave_moves),
    COUNTER(search.descent.steps),
    ARRAY(search.descent.x, PD_FIELD_BY_PARAMETER),
    FIELD(search.descent.damping),
    FIELD(search.rough_misfit),
    ARRAY(search.start, PD_FIELD_BY_PARAMETER),
    FIELD(search.vouching_misfit),
    PRIOR(search.descent.prior),
    PRIOR(search.first_prior),
    PRIOR(search.best_prior),
    COUNTER(search.acceptance.count),
    COUNTER(search.acceptance.best_votes),
    COUNTER(search.acceptance.best_survived),
    FIELD(search.acceptance.has_best),
    ARRAY(search.acceptance.best_x, PD_FIELD_BY_PARAMETER),
    FIELD(search.acceptance.best_misfit),
    FIELD(search.acceptance.best_rough_misfit),
    FIELD(search.acceptance.best_score),
    FIELD(search.acceptance.is_precise),
    FIELD(search.acceptance.is_direct),
    FIELD(search.acceptance.is_rugged),
    FIELD(search.acceptance.rival_misfit),
    FIELD(lineage.usual_misfit),
    FIELD(lineage.acquired_misfit),
    FIELD(lineage.acquired_tilt_rad),
    PRIOR(lineage.prior),
    ARRAY(lineage.prior_excess, PD_FIELD_BY_PARAMETER),
    ARRAY(lineage.best_x, PD_FIELD_BY_PARAMETER),
    ARRAY(lineage.relearnt, PD_FIELD_BY_PARAMETER),
    FIELD(lineage.variance_inflation),
    COUNTER(lineage.anchors_since_weighing),
    COUNTER(lineage.anchors_since_pooling),
    RANGED(lineage.next_pooling, 0, PD_POOLING_NONE),
    ARRAY(track.mirror_rad, PD_FIELD_BY_PARAMETER),
    ARRAY(track.open_loop_rad2, PD_FIELD_BY_PARAMETER),
    COUNTER(track.open_loop_pairs),
    FIELD(track.has_moved_on),
    FIELD(track.spread_rad),
    FIELD(track.is_unsettled),
    RANGED(track.repair, 0, PD_REPAIR_ALL),
    RANGED(anchor.parameters, 0, PD_MAX_PARAMETERS),
    FIELD(anchor.doubt),
    FIELD(anchor.concentration),
    FIELD(anchor.lit_misfit),
    FIELD(anchor.sharpness),
    FIELD(anchor.misfit),
    FIELD(anchor.usual_misfit),
    FIELD(anchor.unsettled_rad),
    FIELD(anchor.variance_inflation),
    FIELD(anchor.wide_blocks),
    FIELD(anchor.calibration.values),
    FIELD(anchor.calibration.sigmas),
    FIELD(anchor.calibration.differing),
    ARRAY(anchor.x, PD_FIELD_BY_PARAMETER),
    ARRAY(anchor.remainder, PD_FIELD_BY_PARAMETER),
    ARRAY(anchor.variance, PD_FIELD_BY_PARAMETER),
    ARRAY(anchor.prior_weights, PD_FIELD_BY_PARAMETER),
    ARRAY(anchor.tail_overlap, PD_FIELD_BY_PARAMETER),
    COUNTER(anchor_age),
    FIELD(errors.shares),
    FIELD(errors.unseen),
    FIELD(reference.number),
    FIELD(reference.is_held),
    FIELD(reference.is_due),
    FIELD(reference.x_px),
    FIELD(reference.y_px),
    FIELD(reference.first_quality),
    ARRAY(reference.wavefront_nm, PD_FIELD_BY_MODE),
    ARRAY(reference.steady_nm, PD_FIELD_BY_MODE),
    COUNTER(reference.faded_pairs),
    COUNTER(reference.steady_pairs),
    FIELD(slew_limit.has_accepted),
    FIELD(slew_limit.has_rejected),
    ARRAY(slew_limit.accepted_x, PD_FIELD_BY_PARAMETER),
    ARRAY(slew_limit.rejected_x, PD_FIELD_BY_PARAMETER),
};
const size_t pd_memory_field_count = sizeof pd_memory_fields / sizeof *pd_memory_fields;

/* The fields outside the memory, which follow its own. */
enum { TABULATED, INVERSE_ROOT, FILTER, REFERENCE, OUTER_FIELDS };

struct outer_field {
    const char *name;
    void *value; /* NULL if it lies on a device */
    size_t bytes;
};

static struct outer_field outer_field(const struct pd_sensor *sensor, int index)
{
    const struct pd_problem *problem = &sensor->problem;
    const struct pd_shape *shape = &problem->optics.shape;
    const struct outer_field fields[OUTER_FIELDS] = {
        { "tabulated", (void *)problem->tabulated, sizeof problem->tabulated },
        { "anchor.inverse_root", sensor->inverse_root, pd_inverse_root_floats(shape->parameters) * sizeof(float) },
        { "root_filter", problem->root_filters,
          (size_t)problem->leg_count * (size_t)pd_band_size(shape) * sizeof(float) },
        { "reference.codes", NULL, pd_meters_reference_bytes(&sensor->meters) },
    };
    return fields[index];
}

static uint64_t stir(uint64_t lane, uint64_t word)
{
    const uint64_t product = (lane ^ word) * UINT64_C(0x9e3779b97f4a7c15);
    return product << 29 | product >> 35;
}

/* A recording daemon does this between two pairs, so the bulk goes through four lanes that do not wait for each other.
 */
static uint64_t add_to_checksum(uint64_t checksum, const void *data, size_t bytes)
{
    uint64_t lanes[4] = { 1, 2, 3, 4 }, words[4];
    size_t done = 0;
    for (; done + sizeof words <= bytes; done += sizeof words) {
        memcpy(words, (const char *)data + done, sizeof words);
        lanes[0] = stir(lanes[0], words[0]);
        lanes[1] = stir(lanes[1], words[1]);
        lanes[2] = stir(lanes[2], words[2]);
        lanes[3] = stir(lanes[3], words[3]);
    }
    for (int lane = 0; lane < 4; lane++)
        checksum = pd_scramble(checksum + lanes[lane]) + 1;
    for (; done < bytes; done++)
        checksum = pd_scramble(checksum + ((const uint8_t *)data)[done]) + 1;
    return checksum;
}

uint64_t pd_problem_checksum(const struct pd_problem *problem)
{
    const struct pd_settings *settings = &problem->settings;
    const struct pd_optics *optics = &problem->optics;
    const size_t plane_bytes = (size_t)pd_pupil_samples(&optics->shape) * sizeof(float);
    const double rest[] = { settings->wavelength_nm, settings->metric, settings->electrons_per_count,
                            settings->motion.is_tracked ? (double)settings->motion.window : -1 };
    uint64_t checksum = add_to_checksum(0, &optics->shape, sizeof optics->shape);
    checksum = add_to_checksum(checksum, optics->amplitude, plane_bytes);
    checksum = add_to_checksum(checksum, optics->diversity_rad, (size_t)settings->channel_count * plane_bytes);
    checksum = add_to_checksum(checksum, optics->modes, (size_t)optics->shape.tail_index * plane_bytes);
    for (const struct pd_leg *leg = problem->legs; leg < problem->legs + problem->leg_count; leg++) {
        checksum = add_to_checksum(checksum, leg->detector.placements, sizeof leg->detector.placements);
        checksum = add_to_checksum(checksum, leg->detector.warps, sizeof leg->detector.warps);
    }
    return add_to_checksum(checksum, rest, sizeof rest);
}

uint64_t pd_state_checksum(const void *state, size_t bytes)
{
    return add_to_checksum(0, (const char *)state + sizeof(uint64_t), bytes - sizeof(uint64_t));
}

static size_t saved_bytes(const struct pd_problem *problem, const struct pd_state_field *field)
{
    return field->kind == PD_FIELD_BY_PARAMETER ? pd_used_bytes(problem)
           : field->kind == PD_FIELD_BY_MODE    ? (size_t)(problem->settings.last_mode - 1) * sizeof(float)
                                                : field->bytes;
}

static size_t saved_count(const struct pd_problem *problem, const struct pd_state_field *field)
{
    return field->leg_step ? (size_t)problem->leg_count : 1;
}

static size_t label_bytes(const char *name)
{
    return strlen(name) + 1 + sizeof(uint32_t);
}

size_t pd_sensor_state_bytes(const struct pd_sensor *sensor)
{
    size_t bytes = sizeof(struct pd_state_header);
    for (size_t i = 0; i < pd_memory_field_count; i++)
        bytes += label_bytes(pd_memory_fields[i].name) + saved_count(&sensor->problem, &pd_memory_fields[i]) *
                                                             saved_bytes(&sensor->problem, &pd_memory_fields[i]);
    for (int i = 0; i < OUTER_FIELDS; i++) {
        const struct outer_field field = outer_field(sensor, i);
        bytes += label_bytes(field.name) + field.bytes;
    }
    return bytes;
}

static enum pd_status save_reference(const struct pd_meters *meters, void *codes, struct pd_error *err)
{
    if (!meters->motion_device)
        return PD_OK;
    PD_TRY(pd_device_download(meters->motion_device, codes, meters->matcher.d_reference,
                              pd_meters_reference_bytes(meters), err));
    return pd_device_wait(meters->motion_device, err);
}

static enum pd_status load_reference(struct pd_meters *meters, const void *codes, struct pd_error *err)
{
    if (!meters->motion_device)
        return PD_OK;
    PD_TRY(pd_device_upload(meters->motion_device, meters->matcher.d_reference, codes,
                            pd_meters_reference_bytes(meters), err));
    return pd_device_wait(meters->motion_device, err);
}

/* Writes a field's name and size, moves *at past the field, and returns where its value goes. */
static char *add_field(char **at, const char *name, size_t bytes)
{
    const uint32_t size = (uint32_t)bytes;
    char *value = *at + label_bytes(name);
    memcpy(*at, name, strlen(name) + 1);
    memcpy(value - sizeof size, &size, sizeof size);
    *at = value + bytes;
    return value;
}

enum pd_status pd_sensor_save_state(struct pd_sensor *sensor, void *state, size_t bytes, struct pd_error *err)
{
    if (bytes != pd_sensor_state_bytes(sensor))
        return pd_fail(err, PD_ERR_INPUT, "a state of %zu bytes; this sensor's has %zu", bytes,
                       pd_sensor_state_bytes(sensor));
    PD_TRY(pd_sensor_prepare(sensor, err)); /* after which the last pair's pixels no longer matter */
    PD_TRY(pd_renewal_finish(sensor, err));
    char *at = (char *)state + sizeof(struct pd_state_header);
    for (const struct pd_state_field *f = pd_memory_fields; f < pd_memory_fields + pd_memory_field_count; f++) {
        const size_t used = saved_bytes(&sensor->problem, f), count = saved_count(&sensor->problem, f);
        char *values = add_field(&at, f->name, count * used);
        for (size_t i = 0; i < count; i++)
            memcpy(values + i * used, (const char *)&sensor->memory + f->offset + i * f->leg_step, used);
    }

    const int rows = sensor->memory.lock_state == PD_LOCK_STATE_READY
                         ? sensor->memory.anchor.parameters - 1 - sensor->problem.parameters.slow_count
                         : 0;
    for (int i = 0; i < OUTER_FIELDS; i++) {
        const struct outer_field field = outer_field(sensor, i);
        char *value = add_field(&at, field.name, field.bytes);
        const size_t used = i == INVERSE_ROOT ? pd_inverse_root_floats(rows) * sizeof(float) : field.bytes;
        if (i == REFERENCE)
            PD_TRY(save_reference(&sensor->meters, value, err));
        else
            memcpy(value, field.value, used);
        memset(value + used, 0, field.bytes - used);
    }
    struct pd_state_header header = { 0, STATE_VERSION, sensor->problem.checksum };
    memcpy(state, &header, sizeof header);
    header.checksum = pd_state_checksum(state, bytes);
    memcpy(state, &header, sizeof header);
    return PD_OK;
}

static enum pd_status find_field(const char *state, size_t state_bytes, const char *name, size_t bytes,
                                 const char **value, struct pd_error *err)
{
    for (size_t at = sizeof(struct pd_state_header); at < state_bytes;) {
        uint32_t size;
        const size_t left = state_bytes - at, label = strnlen(state + at, left) + 1 + sizeof size;
        if (label > left)
            break;
        *value = state + at + label;
        memcpy(&size, *value - sizeof size, sizeof size);
        if (size > left - label)
            break;
        if (strcmp(state + at, name) == 0)
            return size == bytes ? PD_OK
                                 : pd_fail(err, PD_ERR_INPUT, "the state's %s has %lu bytes; expected %zu", name,
                                           (unsigned long)size, bytes);
        at += label + size;
    }
    return pd_fail(err, PD_ERR_INPUT, "the state lacks %s", name);
}

/* A checksum stops only accidents, so everything that is used as an index or a count is checked. */
static enum pd_status read_memory(const struct pd_problem *problem, const char *state, size_t bytes,
                                  struct pd_memory *memory, struct pd_error *err)
{
    for (const struct pd_state_field *f = pd_memory_fields; f < pd_memory_fields + pd_memory_field_count; f++) {
        const char *value = state;
        const size_t used = saved_bytes(problem, f), count = saved_count(problem, f);
        PD_TRY(find_field(state, bytes, f->name, count * used, &value, err));
        for (size_t i = 0; i < count; i++, value += used) {
            int number = 0;
            if (f->kind == PD_FIELD_INT)
                memcpy(&number, value, sizeof number);
            if (number < f->min || number > f->max || (f->kind == PD_FIELD_BOOL && (unsigned char)*value > 1))
                return pd_fail(err, PD_ERR_INPUT, "the state's %s is out of range", f->name);
            memcpy((char *)memory + f->offset + i * f->leg_step, value, used);
        }
    }
    return PD_OK;
}

static bool suits(const struct pd_problem *problem, const struct pd_memory *memory, const float *tabulated)
{
    const struct pd_shape *shape = &problem->optics.shape;
    const int max_px = pd_shorter_side_px(shape) / 4;
    for (int slow = 0; slow < problem->parameters.slow_count; slow++)
        if (!(fabsf(tabulated[slow]) <= pd_slow_limit(pd_slow_block(&problem->parameters, slow))))
            return false;
    for (int i = 0; i < problem->leg_count; i++) {
        const struct pd_weights *weights = &memory->weighting.legs[i].weights;
        if (weights->reach_bins > shape->band_bins || weights->view.shift_x_px < -max_px ||
            weights->view.shift_x_px > max_px || weights->view.shift_y_px < -max_px ||
            weights->view.shift_y_px > max_px)
            return false;
    }
    if (memory->lock_state == PD_LOCK_STATE_READY &&
        memory->anchor.parameters != pd_parameters_with_tail(shape, memory->lineage.prior.tail_step))
        return false;
    return memory->lock_state != PD_LOCK_STATE_FITTED && !memory->reference.is_due &&
           (memory->search.attempt < PD_MAX_ATTEMPTS || memory->lock_state != PD_LOCK_STATE_SEARCHING);
}

static enum pd_status check_header(const struct pd_problem *problem, const void *state, size_t bytes,
                                   struct pd_error *err)
{
    struct pd_state_header header;
    if (bytes < sizeof header)
        return pd_fail(err, PD_ERR_INPUT, "a state of %zu bytes is too short to be one", bytes);
    memcpy(&header, state, sizeof header);
    if (header.checksum != pd_state_checksum(state, bytes))
        return pd_fail(err, PD_ERR_INPUT, "the state is damaged");
    if (header.version != STATE_VERSION)
        return pd_fail(err, PD_ERR_INPUT, "a state of version %lu; expected %d", (unsigned long)header.version,
                       STATE_VERSION);
    if (header.problem_checksum != problem->checksum)
        return pd_fail(
            err, PD_ERR_INPUT,
            "the state was saved with other optics, another frame size, other modes or another census window");
    return PD_OK;
}

enum pd_status pd_sensor_load_state(struct pd_sensor *sensor, const void *state, size_t bytes, struct pd_error *err)
{
    struct pd_memory memory = { 0 };
    const char *values[OUTER_FIELDS];
    float tabulated[PD_MAX_SLOW];
    PD_TRY(check_header(&sensor->problem, state, bytes, err));
    PD_TRY(read_memory(&sensor->problem, state, bytes, &memory, err));
    for (int i = 0; i < OUTER_FIELDS; i++) {
        const struct outer_field field = outer_field(sensor, i);
        PD_TRY(find_field(state, bytes, field.name, field.bytes, &values[i], err));
    }
    memcpy(tabulated, values[TABULATED], sizeof tabulated);
    if (!suits(&sensor->problem, &memory, tabulated))
        return pd_fail(err, PD_ERR_INPUT, "the state holds a value that is out of range for this sensor");

    sensor->renewal.is_due = false;
    PD_TRY(pd_sensor_claim_problem(sensor, err));
    PD_TRY(pd_tabulate(&sensor->problem, tabulated, err));
    sensor->memory = memory;
    sensor->has_fit = false;
    for (int i = INVERSE_ROOT; i <= FILTER; i++) {
        const struct outer_field field = outer_field(sensor, i); /* the inverse has moved if an anchor was adopted */
        memcpy(field.value, values[i], field.bytes);
    }
    PD_TRY(load_reference(&sensor->meters, values[REFERENCE], err));
    return memory.lock_state == PD_LOCK_STATE_READY ? pd_renewal_resume(sensor, err) : PD_OK;
}
