/* Puts the daemon's state, config, calibration, counters and latencies into JSON. */
#include "daemon/requests.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/record_commands.h"
#include "daemon/system.h"
#include "kernels/backends/choose.h"
#include "lib/optics/optics.h"
#include "lib/pipeline/findings.h"
#include "phasediv/clock.h"
#include "phasediv/version.h"
#include "proto/client/socket.h"
#include "proto/control/json.h"

#define BARS_AN_OCTAVE 6

/* The map goes row after row, as a mode and the length of its run. */
static json_t *describe_mirror(const struct pd_config *config)
{
    const struct pd_settings *settings = &config->settings;
    if (!pd_has_local_modes(settings))
        return json_null();
    json_t *runs = json_array();
    for (int row = 0; row < PD_BASIS_MAP_PX; row++) {
        const uint16_t *modes = config->shared->basis_map[row];
        for (int first = 0, end = 1; end <= PD_BASIS_MAP_PX; end++) {
            if (end < PD_BASIS_MAP_PX && modes[end] == modes[first])
                continue;
            json_array_append_new(runs, json_integer(modes[first]));
            json_array_append_new(runs, json_integer(end - first));
            first = end;
        }
    }
    return json_pack("{si sb si so}", "segments", settings->segments.count, "segment_tilts",
                     settings->segments.has_tilts, "map_px", PD_BASIS_MAP_PX, "map", runs);
}

static json_t *describe_config(const struct components *components)
{
    const struct pd_config *config = &components->generation->pipeline.config;
    const struct pd_settings *settings = &config->settings;
    return json_pack(
        "{so sI ss s[ii] si ss so si sf sf sf so sb sf sf}", "path", json_text(components->config_path), "generation",
        (json_int_t)components->generation->number, "object", config->object, "frame_px", settings->frame_px,
        pd_frame_height_px(settings), "channel_count", pd_camera_channels(settings), "basis",
        pd_basis_name(pd_config_basis(config)), "mirror", describe_mirror(config), "last_mode", settings->last_mode,
        "wavelength_nm", settings->wavelength_nm, "sampling", settings->sampling, "obscuration", settings->obscuration,
        "budget_us", config->budget_us > 0 ? json_real(config->budget_us) : json_null(), "accept_replayed",
        config->accepts_replayed, "image_rate_hz", config->image_rate_hz, "preview_rate_hz", config->preview.rate_hz);
}

/* A client has its own working directory, and no business with the daemon's key. */
static json_t *describe_endpoint(const char *endpoint)
{
    const char *path = pd_endpoint_path(endpoint);
    char whole[PATH_MAX], text[sizeof "ipc://" + PATH_MAX];
    if (path)
        snprintf(text, sizeof text, "ipc://%s", realpath(path, whole) ? whole : path);
    else
        snprintf(text, sizeof text, "%.*s", (int)strcspn(endpoint, "?"), endpoint);
    return json_text(text);
}

static json_t *describe_endpoints(const struct endpoints *endpoints)
{
    json_t *described = json_object();
    for (int role = 0; role < ENDPOINT_ROLES; role++)
        json_object_set_new(described, endpoint_name(role), describe_endpoint(endpoints->of[role]));
    return described;
}

static json_t *describe_flags(const struct counters *counters)
{
    json_t *flags = json_object();
    for (int bit = 0; pd_flag_text(bit); bit++)
        json_object_set_new(flags, pd_flag_text(bit)->name,
                            json_integer((json_int_t)atomic_load(&counters->flag_counts[bit])));
    return flags;
}

/* Only the bars that hold something. */
static json_t *describe_histogram(const struct latency *latency)
{
    json_t *bars = json_array();
    int64_t below = 0;
    for (int bar = 0; below < latency->count; bar++) {
        const double upper_us = exp2((double)bar / BARS_AN_OCTAVE);
        const int64_t within = latency_count_within(latency, llround(upper_us * 1000));
        if (within > below)
            json_array_append_new(bars, json_pack("[ffI]", bar ? upper_us / exp2(1.0 / BARS_AN_OCTAVE) : 0, upper_us,
                                                  (json_int_t)(within - below)));
        below = within;
    }
    return bars;
}

static json_t *percentile_us(const struct latency *latency, double share)
{
    return latency->count ? json_real((double)latency_percentile_ns(latency, share) / 1e3) : json_null();
}

static json_t *describe_latency(const struct latency *latency)
{
    return json_pack("{sI so so so so so so}", "count", (json_int_t)latency->count, "p50", percentile_us(latency, 0.5),
                     "p90", percentile_us(latency, 0.9), "p99", percentile_us(latency, 0.99), "p999",
                     percentile_us(latency, 0.999), "max", percentile_us(latency, 1), "histogram",
                     describe_histogram(latency));
}

static json_t *describe_traffic(const struct counters *counters, const struct rate_window *window, int64_t now_ns)
{
    struct latency latency = { 0 };
    const struct rate_slice *first = rate_window_sum(window, &latency);
    const double window_s = fmax((double)(now_ns - first->start_ns) / 1e9, 1e-3);
    uint64_t counts[PD_MAX_COUNTERS];
    counters_read(counters, counts);
    json_t *totals = json_object(), *rates = json_object();
    for (int counter = 0; counter < PD_KNOWN_COUNTERS; counter++) {
        const char *name = pd_counter_name(counter);
        json_object_set_new(totals, name, json_integer((json_int_t)(counts[counter] & INT64_MAX)));
        json_object_set_new(rates, name, json_real((double)(counts[counter] - first->counts[counter]) / window_s));
    }
    return json_pack("{so so sf so so}", "counters", totals, "flags", describe_flags(counters), "window_s", window_s,
                     "rates_hz", rates, "latency_us", describe_latency(&latency));
}

static json_t *describe_reference(const struct pd_config_output *output)
{
    const struct pd_label *label = &output->reference;
    return json_pack("{ss so so}", "source",
                     output->is_reference_measured ? "measured"
                     : label->name[0]              ? "config"
                                                   : "none",
                     "name", label->name[0] ? json_text(label->name) : json_null(), "checksum",
                     label->name[0] ? json_integer(label->checksum) : json_null());
}

/* Returns whether they are of a valid result. */
static bool read_findings(const struct components *components, struct pd_findings *findings)
{
    const struct last_fit fit = counters_read_fit(&components->counters);
    pd_findings_of(findings, &fit.calibration, &components->generation->pipeline.config);
    return fit.is_valid;
}

void status_follow(struct status *status, struct components *components)
{
    rate_window_advance(&status->window, &components->counters, pd_monotonic_ns());
    struct pd_findings findings;
    pthread_mutex_lock(&components->generation_lock);
    if (status->logged_generation != components->generation->number)
        memset(status->logged_far, 0, sizeof status->logged_far);
    status->logged_generation = components->generation->number;
    const bool is_valid = read_findings(components, &findings);
    pthread_mutex_unlock(&components->generation_lock);
    if (findings.far & ~(status->logged_far[is_valid] | status->logged_far[true]))
        log_line(LOG_WARNING, "%s", pd_findings_line(&findings, is_valid).text);
    status->logged_far[is_valid] |= findings.far;
}

static json_t *describe_calibration(const struct components *components)
{
    struct pd_findings findings;
    const bool is_valid = read_findings(components, &findings);
    if (findings.count == 0)
        return json_null();
    json_t *parameters = json_array();
    for (const struct pd_finding *item = findings.items; item < findings.items + findings.count; item++)
        json_array_append_new(parameters, json_pack("{ss sf sf sf sb ss}", "name", item->name, "value", item->value,
                                                    "sigma", item->sigma, "configured", item->configured, "far",
                                                    item->is_far, "text", item->text));
    return json_pack("{sb sb ss so}", "valid", is_valid, "far", findings.far != 0, "summary",
                     pd_findings_line(&findings, is_valid).text, "parameters", parameters);
}

void status_describe(const struct status *status, struct components *components, json_t *reply)
{
    const struct counters *counters = &components->counters;
    const struct pd_heartbeat_message *identity = &components->publisher.heartbeat.heartbeat;
    const int64_t receipt_ns = atomic_load(&counters->last_receipt_ns), now_ns = pd_monotonic_ns();
    enum pd_daemon_state state = counters_state(counters, now_ns);
    if (state != PD_STATE_PAUSED && publisher_is_long_lent(&components->publisher))
        state = PD_STATE_BUSY;
    pthread_mutex_lock(&components->generation_lock);
    json_object_update_new(
        reply, json_pack("{ss so sf ss ss ss so so so so}", "version", PD_VERSION, "run_id",
                         json_sprintf("%016" PRIx64, identity->run_id), "uptime_s",
                         (double)(now_ns - identity->started_ns) / 1e9, "backend", identity->backend, "state",
                         pd_daemon_state_name(state), "lock", pd_lock_name(atomic_load(&counters->lock)),
                         "last_pair_age_s", receipt_ns ? json_real((double)(now_ns - receipt_ns) / 1e9) : json_null(),
                         "config", describe_config(components), "endpoints", describe_endpoints(&components->endpoints),
                         "reference", describe_reference(&components->generation->pipeline.config.output)));
    json_object_set_new(reply, "calibration", describe_calibration(components));
    pthread_mutex_unlock(&components->generation_lock);
    const char *warning = pd_backend_warning(&components->choice);
    json_object_set_new(reply, "backend_warning", warning ? json_string(warning) : json_null());
    json_object_set_new(reply, "clock_ns", json_integer(now_ns));
    record_commands_describe(components->sensing.recorder, reply);
    json_object_update_new(reply, describe_traffic(counters, &status->window, now_ns));
}
