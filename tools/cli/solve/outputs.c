/* What solve keeps of each pair beside its printed result: cubes of restored and residual images, and the calibration.
 */
#include "tools/cli/solve/parts.h"

#include <argp.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "lib/pipeline/formats.h"
#include "tools/cli/common/command.h"

static enum pd_status begin_cube(struct pd_fits_writer *writer, const struct pd_settings *settings, int plane_count,
                                 int64_t pair_count, const char *content, const char *unit, const char *unit_meaning,
                                 struct pd_error *err)
{
    if (!writer)
        return PD_OK;
    const int64_t axes[] = { settings->frame_px, pd_frame_height_px(settings),
                             plane_count > 1 ? plane_count : pair_count, pair_count };
    PD_TRY(pd_fits_begin_image(writer, NULL, PD_PIXEL_F32, plane_count > 1 ? 4 : 3, axes, err));
    PD_TRY(pd_fits_key_text(writer, "CREATOR", argp_program_version, content, err));
    PD_TRY(pd_fits_key_text(writer, "BUNIT", unit, unit_meaning, err));
    PD_TRY(pd_fits_key_real(writer, "WAVELNTH", settings->wavelength_nm, "[nm]", err));
    PD_TRY(pd_fits_key_real(writer, "SAMPLING", settings->sampling, "pixels per lambda/D", err));
    return pd_fits_key_integer(writer, "LASTMODE", settings->last_mode, "highest Noll index fitted", err);
}

static enum pd_status begin(struct outputs *outputs, const struct pd_settings *settings, int64_t pair_count,
                            struct pd_error *err)
{
    outputs->width_px = settings->frame_px;
    outputs->height_px = pd_frame_height_px(settings);
    outputs->channel_count = settings->channel_count;
    outputs->residual_planes = pd_residual_planes(settings);
    PD_TRY(begin_cube(outputs->restored, settings, 1, pair_count, "restored images, one a pair", "count",
                      "of channel 0, above its bias", err));
    PD_TRY(begin_cube(outputs->residuals, settings, outputs->residual_planes, pair_count, "what each fit left", "",
                      "standard deviations of the noise", err));
    outputs->image = malloc(sizeof *outputs->image * settings->channel_count * outputs->width_px * outputs->height_px);
    return outputs->image ? PD_OK : pd_fail(err, PD_ERR_NOMEM, "out of memory");
}

enum pd_status outputs_configure(struct outputs *outputs, struct pd_pipeline *pipeline, int64_t pair_count,
                                 struct pd_error *err)
{
    const struct pd_settings *settings = &pipeline->config.settings;
    if (!outputs->restored && !outputs->residuals)
        return PD_OK;
    if (!outputs->image)
        PD_TRY(begin(outputs, settings, pair_count, err));
    if (settings->frame_px != outputs->width_px || pd_frame_height_px(settings) != outputs->height_px)
        return pd_fail(err, PD_ERR_INPUT,
                       "%s writes one cube, but frame.size changes from %d x %d to %d x %d; solve those files "
                       "separately",
                       outputs->restored ? "--restored" : "--residuals", outputs->width_px, outputs->height_px,
                       settings->frame_px, pd_frame_height_px(settings));
    if (outputs->residuals &&
        (pd_residual_planes(settings) != outputs->residual_planes || settings->channel_count != outputs->channel_count))
        return pd_fail(err, PD_ERR_INPUT,
                       "--residuals writes one cube, but estimator.object or the number of channels changes; solve "
                       "those files separately");
    return outputs->restored ? pd_pipeline_open_restorer(pipeline, err) : PD_OK;
}

static enum pd_status add_residual(struct outputs *outputs, struct pd_sensor *sensor, bool is_fitted,
                                   struct pd_error *err)
{
    const size_t pixels = (size_t)outputs->width_px * (size_t)outputs->height_px;
    if (is_fitted)
        PD_TRY(pd_sensor_residual(sensor, outputs->image, err));
    for (size_t i = 0; !is_fitted && i < (size_t)outputs->residual_planes * pixels; i++)
        outputs->image[i] = NAN;
    for (int plane = 0; plane < outputs->residual_planes; plane++)
        PD_TRY(pd_fits_write_plane(outputs->residuals, outputs->image + (size_t)plane * pixels, err));
    return PD_OK;
}

enum pd_status outputs_finish_pair(struct outputs *outputs, struct pd_pipeline *pipeline, const struct pd_pair *pair,
                                   const struct pd_result *result, struct pd_error *err)
{
    const bool is_refused_fit = pd_result_is_refused_fit(result);
    outputs->refused_fit_count += is_refused_fit;
    if (pd_calibration_is_fitted(&result->calibration) && (result->valid || !outputs->are_findings_valid)) {
        pd_findings_of(&outputs->findings, &result->calibration, &pipeline->config);
        outputs->are_findings_valid = result->valid;
    }
    if (outputs->residuals)
        PD_TRY(add_residual(outputs, pipeline->sensor, result->valid || is_refused_fit, err));
    PD_TRY(pd_pipeline_prepare(pipeline, err));
    if (!outputs->restored)
        return PD_OK;
    PD_TRY(pd_pipeline_restore(pipeline, pair, result, outputs->image, err));
    return pd_fits_write_plane(outputs->restored, outputs->image, err);
}

static void print_findings(const struct pd_findings *findings, bool is_valid)
{
    if (findings->count == 0)
        return;
    (findings->far ? command_warn : command_note)("%s", pd_findings_line(findings, is_valid).text);
    for (int i = 0; findings->far && i < findings->count; i++)
        if (!findings->items[i].is_far)
            command_note("  %-34s %s", findings->items[i].name, findings->items[i].text);
}

enum pd_status outputs_commit(struct outputs *outputs, struct pd_error *err)
{
    print_findings(&outputs->findings, outputs->are_findings_valid);
    if (outputs->refused_fit_count && !outputs->residuals)
        command_note("%" PRId64 " fit%s refused; --residuals OUT.fits shows what the model left unexplained",
                     outputs->refused_fit_count, outputs->refused_fit_count == 1 ? " was" : "s were");
    if (outputs->restored)
        PD_TRY(pd_fits_commit(&outputs->restored, err));
    return outputs->residuals ? pd_fits_commit(&outputs->residuals, err) : PD_OK;
}

void outputs_close(struct outputs *outputs)
{
    pd_fits_discard(&outputs->restored);
    pd_fits_discard(&outputs->residuals);
    free(outputs->image);
    outputs->image = NULL;
}
