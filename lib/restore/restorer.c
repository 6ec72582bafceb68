/* Restores and denoises an image from a pair and its result alone, so that it needs nothing of the sensor. */
#include <stdlib.h>
#include <string.h>

#include "kernels/math/random.h"
#include "kernels/operators/wavelet/denoise.h"
#include "lib/estimator/calibration.h"
#include "lib/estimator/loading.h"
#include "lib/estimator/setup.h"
#include "lib/restore/combine.h"
#include "phasediv/sensor.h"

/* A restored image's noise is coloured by the OTFs and the filter, and has nothing past the cutoff, so none of its
 * bands tells of another's. Restoration is linear, though: a pair of seeded noise that takes the same path, through the
 * detector's corrections too, shows each band's share. */
struct denoising {
    struct pd_device *device;
    struct pd_denoiser *denoiser;
    float *unit_noise, *noise_pair; /* each [channel][pixel] */
    float *restored_noise;
    float *d_image, *d_noise, *d_out;
};

/* That pair is this much louder than the real noise, so that the bias and dark that loading takes off it are as
 * nothing.
 */
#define LOUDNESS 1e6
#define NOISE_SEED UINT64_MAX
/* The filter alone drops more detail than it leaves noise. Shrinkage can tell the two apart by place as well, so the
 * filter passes more of both. Past 0.3, chance peaks of noise join its passband. */
#define NOISE_DISCOUNT 0.2

static size_t frame_bytes(const struct pd_problem *problem)
{
    return (size_t)pd_frame_pixels(&problem->optics.shape) * sizeof(float);
}

static enum pd_status denoise(struct denoising *denoising, const struct pd_problem *problem, float *image,
                              struct pd_error *err)
{
    PD_TRY(pd_device_upload(denoising->device, denoising->d_image, image, frame_bytes(problem), err));
    PD_TRY(
        pd_device_upload(denoising->device, denoising->d_noise, denoising->restored_noise, frame_bytes(problem), err));
    PD_TRY(pd_denoise(denoising->denoiser, denoising->d_image, denoising->d_noise,
                      (float)(problem->settings.denoise_sigmas / LOUDNESS), denoising->d_out, err));
    PD_TRY(pd_device_download(denoising->device, image, denoising->d_out, frame_bytes(problem), err));
    return pd_device_wait(denoising->device, err);
}

/* Also widens the problem's filter. After a failure denoising_free is still due. */
static enum pd_status denoising_init(struct denoising *denoising, struct pd_problem *problem, struct pd_error *err)
{
    const struct pd_shape *shape = &problem->optics.shape;
    const size_t bytes = frame_bytes(problem);
    *denoising = (struct denoising){
        .unit_noise = malloc((size_t)problem->settings.channel_count * bytes),
        .noise_pair = calloc((size_t)problem->settings.channel_count, bytes),
        .restored_noise = calloc(1, bytes),
    };
    if (!denoising->unit_noise || !denoising->noise_pair || !denoising->restored_noise)
        return pd_fail(err, PD_ERR_NOMEM, "no memory for denoising");
    problem->noise_discount = NOISE_DISCOUNT;
    struct pd_random random = pd_random_seeded(NOISE_SEED, PD_STREAM_NOISE);
    for (int i = 0; i < problem->settings.channel_count * pd_frame_pixels(shape); i++)
        denoising->unit_noise[i] = (float)pd_random_normal(&random);

    const struct pd_wavelet_options options = { .kind = PD_WAVELET_CDF97, .levels = PD_DENOISE_DEFAULT_LEVELS };
    PD_TRY(pd_device_open(&denoising->device, problem->backend->name, PD_PRIORITY_BACKGROUND, err));
    PD_TRY(
        pd_denoiser_create(&denoising->denoiser, denoising->device, shape->width_px, shape->height_px, &options, err));
    PD_TRY(pd_device_allocate(denoising->device, &denoising->d_image, bytes, err));
    PD_TRY(pd_device_allocate(denoising->device, &denoising->d_noise, bytes, err));
    PD_TRY(pd_device_allocate(denoising->device, &denoising->d_out, bytes, err));
    return denoise(denoising, problem, denoising->noise_pair, err); /* loads the kernels */
}

static void denoising_free(struct denoising *denoising)
{
    pd_denoiser_destroy(&denoising->denoiser);
    pd_device_close(&denoising->device);
    free(denoising->unit_noise);
    free(denoising->noise_pair);
    free(denoising->restored_noise);
    *denoising = (struct denoising){ 0 };
}

/* `image` is what the combination has just restored. The loaded pair is replaced. */
static enum pd_status denoise_restored(struct denoising *denoising, struct pd_problem *problem,
                                       const struct pd_combination *combination, float *image, struct pd_error *err)
{
    const struct pd_shape *shape = &problem->optics.shape;
    const ptrdiff_t pixels = pd_frame_pixels(shape);
    struct pd_roi rois[PD_MAX_CHANNELS];
    for (int leg = 0; leg < problem->leg_count; leg++) {
        for (int side = leg > 0; side < PD_CHANNELS; side++) {
            const int channel = problem->legs[leg].channels[side];
            const double scale = combination->weighting.legs[leg].weights.view.scale[side];
            const float noise_counts = (float)(LOUDNESS / (scale * shape->padded_px));
            float *noise = denoising->noise_pair + channel * pixels;
            for (ptrdiff_t i = 0; i < pixels; i++)
                noise[i] = noise_counts * denoising->unit_noise[channel * pixels + i];
            rois[channel] = (struct pd_roi){
                (const unsigned char *)noise,
                (size_t)pd_cut_width_px(&problem->settings, channel) * sizeof *noise,
                PD_PIXEL_F32,
                INFINITY,
                PD_REPAIR_ALL,
            };
        }
    }
    PD_TRY(pd_problem_load(problem, rois, err));
    PD_TRY(pd_combination_restore(combination, problem, denoising->restored_noise, err));
    return denoise(denoising, problem, image, err);
}

struct pd_restorer {
    struct pd_problem problem;
    struct pd_combination combination;
    struct denoising denoising;
};

static bool denoises(const struct pd_problem *problem)
{
    return problem->settings.denoise_sigmas > 0 && !problem->optics.shape.is_point;
}

enum pd_status pd_restorer_create(struct pd_restorer **restorer, const struct pd_settings *settings,
                                  const char *backend, struct pd_error *err)
{
    *restorer = NULL;
    PD_TRY(pd_settings_check(settings, NULL, err));
    *restorer = calloc(1, sizeof **restorer);
    if (!*restorer)
        return pd_fail(err, PD_ERR_NOMEM, "no memory for a restorer");
    enum pd_status status = pd_problem_init(&(*restorer)->problem, settings, NULL, backend, PD_PURPOSE_RESTORING, err);
    if (status == PD_OK)
        status = pd_combination_init(&(*restorer)->combination, &(*restorer)->problem, err);
    if (status == PD_OK && denoises(&(*restorer)->problem))
        status = denoising_init(&(*restorer)->denoising, &(*restorer)->problem, err);
    if (status != PD_OK)
        pd_restorer_destroy(restorer);
    return status;
}

void pd_restorer_destroy(struct pd_restorer **restorer)
{
    if (!*restorer)
        return;
    denoising_free(&(*restorer)->denoising);
    pd_combination_free(&(*restorer)->combination);
    pd_problem_free(&(*restorer)->problem);
    free(*restorer);
    *restorer = NULL;
}

enum pd_status pd_restorer_restore(struct pd_restorer *restorer, const struct pd_pair *pair,
                                   const struct pd_result *result, float *image, struct pd_error *err)
{
    struct pd_problem *problem = &restorer->problem;
    struct pd_roi rois[PD_MAX_CHANNELS];
    PD_TRY(pd_problem_find_rois(problem, pair, rois, err));
    float tabulated[PD_MAX_SLOW];
    pd_tabulated_for(problem, &result->calibration, tabulated);
    if (result->valid && !problem->optics.shape.is_point)
        PD_TRY(pd_tabulate(problem, tabulated, err));
    PD_TRY(pd_problem_load(problem, rois, err));

    if (!result->valid || problem->optics.shape.is_point) {
        const float *frames = NULL;
        PD_TRY(problem->backend->read_frames(problem->legs[0].state, &frames, err));
        memcpy(image, frames, (size_t)pd_frame_pixels(&problem->optics.shape) * sizeof *image);
        return PD_OK;
    }
    PD_TRY(pd_combination_take_result(&restorer->combination, problem, result, err));
    PD_TRY(pd_combination_restore(&restorer->combination, problem, image, err));
    return denoises(problem) ? denoise_restored(&restorer->denoising, problem, &restorer->combination, image, err)
                             : PD_OK;
}
