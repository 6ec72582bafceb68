/* Prints a result, from a sensor or from the daemon, as a table of modes or as a JSON line. */
#include "tools/cli/common/report.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "lib/pipeline/findings.h"
#include "lib/pipeline/formats.h"
#include "proto/control/json.h"
#include "tools/cli/common/command.h"
#include "tools/cli/common/shown_modes.h"
#include "tools/cli/common/text.h"

#define FLAG_BITS 32
#define OUTPUTS_IN_LINE 8
#define PROVISIONAL_IN_LINE 6
#define FLOAT_DIGITS 9 /* enough to give the same float back */

/* JSON has no NaN, and a result off the wire may hold anything. */
static json_t *json_finite(double value)
{
    return isfinite(value) ? json_real(value) : json_null();
}

static json_t *json_floats(const float *values, int count)
{
    json_t *array = json_array();
    for (int i = 0; i < count; i++)
        json_array_append_new(array, json_finite(values[i]));
    return array;
}

static json_t *json_flags(uint32_t flags)
{
    json_t *array = json_array();
    for (int bit = 0; bit < FLAG_BITS; bit++) {
        const struct pd_flag_text *text = pd_flag_text(bit);
        if (flags >> bit & 1)
            json_array_append_new(array, text ? json_string(text->name) : json_sprintf("flag_%d", bit));
    }
    return array;
}

static json_t *json_counts(const uint32_t *counts, int channel_count)
{
    json_t *array = json_array();
    for (int c = 0; c < channel_count; c++)
        json_array_append_new(array, json_integer(counts[c]));
    return array;
}

static json_t *json_label(const struct pd_label *label)
{
    if (!label->name[0])
        return json_null();
    return json_pack("{soso}", "name", json_text(label->name), "checksum", json_sprintf("%08" PRIx32, label->checksum));
}

static json_t *json_basis(int basis)
{
    return pd_basis_name(basis) ? json_string(pd_basis_name(basis)) : json_sprintf("basis_%d", basis);
}

static json_t *json_output(const struct pd_output *output)
{
    if (output->count == 0)
        return json_null();
    return json_pack("{sososbso}", "reference", json_label(&output->reference), "matrix", json_label(&output->matrix),
                     "takes_motion", output->takes_motion, "values", json_floats(output->values, (int)output->count));
}

static const struct pd_registration *registration_of(const struct pd_result *result, int channel)
{
    return channel == 1 ? &result->registration : &result->later_registrations[channel - 2];
}

static json_t *json_registration(const struct pd_registration *registration)
{
    return json_pack("{sososo}", "shift_x_px", json_finite(registration->shift_x_px), "shift_y_px",
                     json_finite(registration->shift_y_px), "gain", json_finite(registration->gain));
}

/* A distance that was not found is null, so that it cannot be taken for none. */
static json_t *json_motion(const struct pd_motion *motion)
{
    if (motion->status == PD_MOTION_OFF)
        return json_null();
    const bool valid = motion->status == PD_MOTION_VALID;
    return json_pack("{sb ss so so so so so sI}", "valid", valid, "status", pd_motion_status_name(motion->status),
                     "x_px", json_finite(valid ? motion->x_px : NAN), "y_px", json_finite(valid ? motion->y_px : NAN),
                     "z2_nm", json_finite(valid ? motion->z2_nm : NAN), "z3_nm",
                     json_finite(valid ? motion->z3_nm : NAN), "quality", json_finite(motion->quality), "reference",
                     (json_int_t)motion->reference);
}

/* Only the parameters that this kind of object has. */
static json_t *json_calibration(const struct pd_calibration *calibration)
{
    static const char *const names[PD_SLOW_COUNT] = {
        "diversity_scale", "sampling", "amplitude_z2", "amplitude_z3", "amplitude_z4", "amplitude_z5", "amplitude_z6",
        "amplitude_z11",   "scale",    "rotation_deg", "flat_x",       "flat_y",       "blur_x_px2",   "blur_xy_px2",
    };
    if (!pd_calibration_is_fitted(calibration))
        return json_null();
    json_t *values = json_object(), *sigmas = json_object(), *differing = json_array();
    for (int slow = 0; slow < PD_SLOW_COUNT; slow++) {
        if (calibration->sigmas[slow] == 0)
            continue;
        json_object_set_new(values, names[slow], json_finite(calibration->values[slow]));
        json_object_set_new(sigmas, names[slow], json_finite(calibration->sigmas[slow]));
        if (calibration->differing >> slow & 1)
            json_array_append_new(differing, json_string(names[slow]));
    }
    return json_pack("{sososo}", "values", values, "sigmas", sigmas, "differing", differing);
}

static enum pd_status print_json(const struct pd_result *result, const struct pd_coefficients_message *message,
                                 const struct report_context *context, struct pd_error *err)
{
    json_t *registrations = json_array();
    for (int c = 1; c < message->channel_count; c++)
        json_array_append_new(registrations, json_registration(registration_of(result, c)));
    const struct {
        const char *name;
        json_t *value;
    } members[] = {
        { "pair", json_integer(context->pair) },
        { "valid", json_boolean(result->valid) },
        { "flags", json_flags(result->flags) },
        { "lock", json_string(pd_lock_name(result->lock)) },
        { "basis", json_basis(message->coefficients.basis) },
        { "basis_file", json_label(&message->basis_file) },
        { "first_mode", json_integer(result->first_mode) },
        { "coefficients_nm", json_floats(result->coefficients_nm, result->mode_count) },
        { "sigma_nm", json_floats(result->sigma_nm, result->mode_count) },
        { "zernike", shown_modes_json(result->first_mode, result->coefficients_nm, result->sigma_nm, result->mode_count,
                                      result->has_tip_tilt) },
        { "provisional_nm",
          message->provisional.count ? json_floats(result->provisional_nm, result->mode_count) : json_null() },
        { "dither_nm", message->dither.count ? json_floats(message->dither.nm, message->dither.count) : json_null() },
        { "tail_rms_nm",
          pd_calibration_is_fitted(&result->calibration) ? json_finite(result->tail_rms_nm) : json_null() },
        { "calibration", json_calibration(&result->calibration) },
        { "has_tip_tilt", json_boolean(result->has_tip_tilt) },
        { "strehl", json_finite(result->strehl) },
        { "halo_share", json_finite(result->halo_share) },
        { "sharpness", result->has_sharpness ? json_finite(result->sharpness) : json_null() },
        { "motion", json_motion(&result->motion) },
        { "misfit", json_finite(result->misfit) },
        { "iterations", json_integer(result->iterations) },
        { "flux_counts", json_floats(result->flux_counts, message->channel_count) },
        { "saturated_px", json_counts(result->saturated_px, message->channel_count) },
        { "bad_px", json_counts(result->bad_px, message->channel_count) },
        { "cosmic_px", json_counts(result->cosmic_px, message->channel_count) },
        { "registration", json_registration(&result->registration) },
        { "registrations", registrations },
        { "wavelength_nm", json_finite(context->wavelength_nm) },
        { "backend", json_text(context->backend) },
        { "output", json_output(&message->output) },
    };
    json_t *line = json_object();
    int failed = 0;
    for (size_t i = 0; i < sizeof members / sizeof *members; i++)
        failed |= json_object_set_new(line, members[i].name, members[i].value);
    if (context->fields)
        failed |= json_object_update(line, context->fields);
    char *text = failed ? NULL : json_dumps(line, JSON_ENSURE_ASCII | JSON_REAL_PRECISION(FLOAT_DIGITS));
    json_decref(line);
    if (!text)
        return pd_fail(err, PD_ERR_NOMEM, "out of memory");
    puts(text);
    free(text);
    return PD_OK;
}

static void print_modes(const struct pd_result *result, int basis, const struct report_context *context)
{
    double variance_nm2 = 0, error_nm2 = 0;
    struct shown_modes shown;
    shown_modes_list(&shown, basis, result->first_mode, result->mode_count, result->has_tip_tilt);
    const bool is_noll = order_chosen() == PD_ORDER_NOLL;
    char heading[32];
    snprintf(heading, sizeof heading, "name, in %s order", pd_orders[order_chosen()].title);
    printf("  %-5s %-26s %9s %8s\n", "mode", is_noll ? "name" : heading, shown.unit, "+/-");
    for (const struct shown_mode *row = shown.modes; row < shown.modes + shown.count; row++)
        printf("  %-5s %-26s %9s %8s\n", row->text.index,
               context->config ? mode_name_in(&context->config->settings, result->first_mode + row->slot).text
                               : row->text.name,
               coefficient_text(basis, row->scale * result->coefficients_nm[row->slot]).text,
               coefficient_text(basis, row->scale * result->sigma_nm[row->slot]).text);
    const double rest_nm = shown_modes_rest_nm(&shown, result->first_mode, result->coefficients_nm, result->mode_count);
    if (rest_nm > 0)
        printf("  %-32s %9.2f\n", "RMS of modes outside that set", rest_nm);
    for (int i = 0; i < result->mode_count; i++) {
        const int noll = result->first_mode + i;
        const double value_nm = result->coefficients_nm[i], sigma_nm = result->sigma_nm[i];
        if (noll >= 4) {
            variance_nm2 += value_nm * value_nm;
            error_nm2 += sigma_nm * sigma_nm;
        }
    }
    if (basis == PD_BASIS_NOLL || basis == PD_BASIS_FILE) /* the others' modes have no unit RMS */
        printf("  %-32s %9.2f %8.2f   (%.3f rad)\n",
               !is_noll                 ? "total RMS, less tip and tilt"
               : basis == PD_BASIS_NOLL ? "total, Z4 and up"
                                        : "root sum of squares, M4 and up",
               sqrt(variance_nm2), sqrt(error_nm2), 2 * M_PI * sqrt(variance_nm2) / context->wavelength_nm);
    if (pd_calibration_is_fitted(&result->calibration))
        printf("  %-32s %9.2f\n", "tail, beyond the last mode", result->tail_rms_nm);
    for (int c = 1; c < result->channel_count; c++)
        printf("  channel %d against channel 0: shift (%+.2f, %+.2f) px, gain %.3f\n", c,
               registration_of(result, c)->shift_x_px, registration_of(result, c)->shift_y_px,
               registration_of(result, c)->gain);
}

/* In another layout than a valid result's table, so that neither a reader nor a script takes it for one. */
static void print_provisional(const struct pd_result *result, int basis)
{
    const bool is_commands = basis == PD_BASIS_COMMANDS;
    struct shown_modes shown;
    shown_modes_list(&shown, basis, result->first_mode, result->mode_count, result->has_tip_tilt);
    printf("  fitted in %s, NOT to steer by:", shown.unit);
    for (int i = 0; i < shown.count; i++)
        printf(is_commands ? "%s %4s=%+-9.3g" : "%s %4s=%+-7.1f", i % PROVISIONAL_IN_LINE ? "" : "\n   ",
               shown.modes[i].text.index, shown.modes[i].scale * result->provisional_nm[shown.modes[i].slot]);
    putchar('\n');
}

static void print_far_findings(const struct pd_result *result, const struct pd_config *config)
{
    struct pd_findings findings;
    pd_findings_of(&findings, &result->calibration, config);
    if (findings.far)
        printf("  %s\n", pd_findings_line(&findings, false).text);
}

static void print_output_values(const struct pd_output *output)
{
    const float *values = output->values;
    for (uint32_t first = 0; first < output->count; first += OUTPUTS_IN_LINE) {
        printf("  %4" PRIu32 ":", first);
        for (uint32_t i = first; i < output->count && i < first + OUTPUTS_IN_LINE; i++)
            printf(" %10.4g", values[i]);
        putchar('\n');
    }
}

static void print_table(const struct pd_result *result, const struct pd_coefficients_message *message,
                        const struct report_context *context)
{
    printf("pair %" PRId64 ": %s", context->pair, result->valid ? "valid" : "INVALID");
    if (result->lock != PD_LOCK_NONE)
        printf(", %s", pd_lock_name(result->lock));
    if (result->iterations > 0)
        printf(", misfit %.2f, %d iteration%s", result->misfit, result->iterations, result->iterations == 1 ? "" : "s");
    printf(", backend %s%s%s\n", context->backend, context->remark ? ", " : "", context->remark ? context->remark : "");
    for (int bit = 0; bit < FLAG_BITS; bit++) {
        const struct pd_flag_text *text = pd_flag_text(bit);
        if (!(result->flags >> bit & 1))
            continue;
        if (text)
            printf("  %s: %s\n", text->name, text->meaning);
        else
            printf("  flag_%d: not known to this version\n", bit);
    }
    if (!result->valid && context->config)
        print_far_findings(result, context->config);
    if (result->valid)
        print_modes(result, message->coefficients.basis, context);
    else if (message->provisional.count)
        print_provisional(result, message->coefficients.basis);
    for (enum image_metric metric = 0; metric < IMAGE_METRICS; metric++) {
        const struct text_line line = metric_text(message, metric);
        if (line.text[0])
            printf("  %s\n", line.text);
    }
    for (enum result_remark remark = 0; remark < RESULT_REMARKS; remark++) {
        const struct text_line line = remark_text(message, remark);
        if (line.text[0])
            printf("  %s\n", line.text);
    }
    if (result->valid)
        print_output_values(&message->output);
}

enum pd_status report_print(struct report *report, const struct pd_result *result, const struct report_context *context,
                            struct pd_error *err)
{
    struct pd_coefficients_message own = { 0 };
    float output_values[PD_MAX_OUTPUTS];
    if (!context->received)
        pd_result_to_message(result, context->config, output_values, &own);
    const struct pd_coefficients_message *message = context->received ? context->received : &own;
    enum pd_status status = order_check_basis(message->coefficients.basis, err);
    if (status == PD_OK && report->json) {
        status = print_json(result, message, context, err);
    } else if (status == PD_OK) {
        if (report->printed_count > 0)
            putchar('\n');
        print_table(result, message, context);
    }
    json_decref(context->fields);
    report->printed_count++;
    if (fflush(stdout) != 0 || ferror(stdout))
        return pd_fail(err, PD_ERR_SYSTEM, "cannot write to standard output: %s", strerror(errno));
    if ((result->flags & PD_FLAG_CHANNELS_SWAPPED) && !report->warned_of_swap) {
        report->warned_of_swap = true;
        command_warn("pair %" PRId64 " was refused because its channels may be swapped: check the order of the frames",
                     context->pair);
    }
    return status;
}

/* The run id and the tag are text, since many JSON readers round a number of more than 53 bits. */
static json_t *service_fields(const struct pd_coefficients_message *received, int64_t round_trip_ns)
{
    const struct pd_stamp *stamp = &received->stamp;
    json_t *fields =
        json_pack("{sf sI sI so so sb sI sI}", "latency_us", (double)report_latency_ns(received) / 1e3, "waited_us",
                  (json_int_t)stamp->waited_us, "sequence", (json_int_t)stamp->sequence, "run_id",
                  json_sprintf("%016" PRIx64, stamp->run_id), "tag", json_sprintf("%" PRIu64, stamp->tag), "replayed",
                  stamp->replayed, "skipped", (json_int_t)received->skipped, "dropped", (json_int_t)received->dropped);
    if (round_trip_ns)
        json_object_set_new(fields, "round_trip_us", json_real((double)round_trip_ns / 1e3));
    return fields;
}

enum pd_status report_print_message(struct report *report, const struct pd_coefficients_message *received, int64_t pair,
                                    int64_t round_trip_ns, struct pd_error *err)
{
    char remark[64];
    snprintf(remark, sizeof remark, "latency %s", duration_text(report_latency_ns(received)).text);
    const struct pd_result result = pd_result_from_message(received);
    const struct report_context context = {
        .pair = pair,
        .backend = received->backend,
        .wavelength_nm = received->wavelength_nm,
        .received = received,
        .remark = remark,
        .fields = report->json ? service_fields(received, round_trip_ns) : NULL,
    };
    return report_print(report, &result, &context, err);
}
