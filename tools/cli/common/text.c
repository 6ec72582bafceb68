/* Formats durations, mode names, labels and the one-line remarks on a result. */
#include "tools/cli/common/text.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "phasediv/settings.h"

struct mode_text mode_text(int basis, int mode)
{
    const bool is_zernike = basis == PD_BASIS_NOLL || (pd_basis_name(basis) && mode < PD_FIRST_BASIS_MODE);
    const char *name = is_zernike ? pd_mode_name(mode) : NULL;
    struct mode_text mode_label = { .name = name ? name : "" };
    snprintf(mode_label.index, sizeof mode_label.index, "%c%d", is_zernike ? 'Z' : 'M', mode);
    return mode_label;
}

struct text_line mode_name_in(const struct pd_settings *settings, int mode)
{
    static const char *const kinds[] = { "piston", "tip x", "tilt y" };
    const int segments = settings->segments.count, own = mode - PD_FIRST_BASIS_MODE;
    const int noll = own < 0 ? mode : mode - segments * (settings->segments.has_tilts ? 3 : 1);
    struct text_line name = { "" };
    if (own >= 0 && noll < PD_FIRST_BASIS_MODE && segments > 0)
        snprintf(name.text, sizeof name.text, "segment %d %s", own % segments + 1, kinds[own / segments]);
    else if (own >= 0 && segments > 0)
        snprintf(name.text, sizeof name.text, "Z%d %s", noll, pd_mode_name(noll) ? pd_mode_name(noll) : "");
    else if (own >= 0 && settings->influence_nm != 0)
        snprintf(name.text, sizeof name.text, "actuator %d", own + 1);
    else if ((own < 0 || pd_has_noll_modes(settings)) && pd_mode_name(mode))
        snprintf(name.text, sizeof name.text, "%s", pd_mode_name(mode));
    return name;
}

struct text_line coefficient_text(int basis, double value)
{
    struct text_line line;
    snprintf(line.text, sizeof line.text, basis == PD_BASIS_COMMANDS ? "%.3g" : "%.2f", value);
    return line;
}

__attribute__((format(printf, 1, 2))) static struct text_line formatted(const char *format, ...)
{
    struct text_line line;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line.text, sizeof line.text, format, arguments);
    va_end(arguments);
    return line;
}

struct text_line label_text(const struct pd_label *label)
{
    return label->name[0] ? formatted("%s [%08" PRIx32 "]", label->name, label->checksum) : (struct text_line){ "" };
}

static struct text_line output_text(const struct pd_output *output)
{
    const float *values = output->values;
    float min = values[0], max = values[0];
    for (uint32_t i = 1; i < output->count; i++) {
        min = fminf(min, values[i]);
        max = fmaxf(max, values[i]);
    }
    return formatted("output: %" PRIu32 " from %.4g to %.4g, as %s%s(modes%s%s)", output->count, min, max,
                     label_text(&output->matrix).text, output->matrix.name[0] ? " x " : "",
                     output->reference.name[0] ? " - " : "", label_text(&output->reference).text);
}

struct text_line remark_text(const struct pd_coefficients_message *result, enum result_remark remark)
{
    const uint32_t *saturated = result->saturated_px, *bad = result->bad_px, *cosmic = result->cosmic_px;
    if (remark == REMARK_BASIS && result->basis_file.name[0])
        return formatted("modes from 4 on are those of %s", label_text(&result->basis_file).text);
    if (remark == REMARK_POINT && result->strehl > 0)
        return formatted("Strehl ratio %.3f, with %.1f%% of the light in a halo", result->strehl,
                         100 * result->halo_share);
    if (remark == REMARK_PIXELS && (saturated[0] | saturated[1] | bad[0] | bad[1] | cosmic[0] | cosmic[1]))
        return formatted("pixels by channel: saturated %u and %u, bad %u and %u, cosmic %u and %u", saturated[0],
                         saturated[1], bad[0], bad[1], cosmic[0], cosmic[1]);
    if (remark == REMARK_OUTPUT && result->output.count && result->stamp.valid)
        return output_text(&result->output);
    return (struct text_line){ "" };
}

struct text_line metric_text(const struct pd_coefficients_message *result, enum image_metric metric)
{
    const struct pd_motion *motion = &result->motion;
    struct text_line line = { "" };
    if (metric == METRIC_SHARPNESS && result->has_sharpness)
        snprintf(line.text, sizeof line.text, "sharpness %.4g", result->sharpness);
    else if (metric == METRIC_MOTION && motion->status == PD_MOTION_VALID)
        snprintf(line.text, sizeof line.text,
                 "motion (%+.2f, %+.2f) px = (%+.1f, %+.1f) nm, quality %.2f, reference %u", motion->x_px, motion->y_px,
                 motion->z2_nm, motion->z3_nm, motion->quality, motion->reference);
    else if (metric == METRIC_MOTION && motion->status != PD_MOTION_OFF)
        snprintf(line.text, sizeof line.text, "motion INVALID (%s), quality %.2f, reference %u",
                 pd_motion_status_name(motion->status), motion->quality, motion->reference);
    return line;
}

struct duration_text duration_text(int64_t duration_ns)
{
    struct duration_text made;
    if (duration_ns < 2000000)
        snprintf(made.text, sizeof made.text, "%.0f us", (double)duration_ns / 1e3);
    else if (duration_ns < 1000000000)
        snprintf(made.text, sizeof made.text, "%.1f ms", (double)duration_ns / 1e6);
    else
        snprintf(made.text, sizeof made.text, "%.2f s", (double)duration_ns / 1e9);
    return made;
}
