/* Two simulators: the configured instrument, and a perfect camera in focus by which the loop is judged. */
#include "tools/bridges/testbed/light.h"

#include <math.h>
#include <stdlib.h>

#define FILL 0.5 /* of the detector's range, at the peak of a perfect image */
#define IDEAL_ELECTRONS 1e6
#define BISECTIONS 12

static enum pd_status ideal_peak(struct light *light, const struct pd_simulated_exposure *exposure, double *peak,
                                 struct pd_error *err)
{
    struct pd_pair pair;
    PD_TRY(pd_simulator_render(light->ideal, exposure, &pair, err));
    const struct pd_frame *frame = &pair.frames[0];
    *peak = 0;
    for (size_t at = 0; at < (size_t)frame->width_px * frame->height_px; at++)
        *peak = fmax(*peak, ((const float *)frame->pixels)[at]);
    return PD_OK;
}

static enum pd_status open_ideal(struct light *light, struct pd_error *err)
{
    struct pd_settings settings = *light->settings;
    settings.mirror_is_diversity = false;
    settings.channel_count = 1;
    settings.channels[0] = pd_settings_default().channels[0];
    settings.bias_counts = settings.saturation_counts = 0;
    struct pd_simulation simulation = pd_simulation_default();
    simulation.scene.kind = PD_SCENE_STAR;
    simulation.scene.total_electrons = IDEAL_ELECTRONS;
    simulation.noisy = false;
    PD_TRY(pd_simulator_create(&light->ideal, &settings, &simulation, err));
    return ideal_peak(light, &(struct pd_simulated_exposure){ 0 }, &light->perfect_peak, err);
}

enum pd_status light_open(struct light *light, const struct pd_config *config, const char *config_path, uint64_t seed,
                          struct pd_error *err)
{
    const struct pd_settings *settings = light->settings = &config->settings;
    if (pd_camera_channels(settings) > 1 && config->pairing.mode != PD_PAIRING_SPLIT)
        return pd_fail(err, PD_ERR_CONFIG,
                       "%s: the testbed has one camera; set pairing.mode = \"split\", and give each channel an origin",
                       config_path);
    PD_TRY(simulate_plane_init(&light->plane, settings, config_path, err));
    PD_TRY(open_ideal(light, err));
    const double full_counts =
        settings->saturation_counts > 0 ? fmin(settings->saturation_counts, UINT16_MAX) : UINT16_MAX;
    struct pd_simulation simulation = pd_simulation_default();
    simulation.scene.kind = settings->object == PD_OBJECT_POINT ? PD_SCENE_STAR : PD_SCENE_SUNSPOT;
    simulation.scene.seed = seed;
    simulation.scene.peak_electrons = FILL * (full_counts - settings->bias_counts) * settings->electrons_per_count;
    simulation.scene.total_electrons = simulation.scene.peak_electrons * IDEAL_ELECTRONS / light->perfect_peak;
    simulation.read_noise_electrons = settings->read_noise_electrons;
    simulation.electrons_per_count = settings->electrons_per_count;
    simulation.pixel_type = PD_PIXEL_U16;
    return pd_simulator_create(&light->detector, settings, &simulation, err);
}

void light_close(struct light *light)
{
    pd_simulator_destroy(&light->detector);
    pd_simulator_destroy(&light->ideal);
    free(light->plane.pixels);
    light->plane.pixels = NULL;
}

enum pd_status light_expose(struct light *light, const struct pd_simulated_exposure *exposure, struct pd_error *err)
{
    struct pd_pair pair;
    PD_TRY(pd_simulator_render(light->detector, exposure, &pair, err));
    simulate_plane_fill(&light->plane, light->settings, 0, &pair.frames[0]);
    for (int channel = 1; channel < pd_camera_channels(light->settings); channel++)
        simulate_plane_place(&light->plane, light->settings, channel, &pair.frames[channel]);
    return PD_OK;
}

enum pd_status light_strehl(struct light *light, const struct pd_simulated_exposure *exposure, double *strehl,
                            struct pd_error *err)
{
    PD_TRY(ideal_peak(light, exposure, strehl, err));
    *strehl /= light->perfect_peak;
    return PD_OK;
}

enum pd_status light_aberration(struct light *light, double strehl, uint64_t seed,
                                struct pd_simulated_exposure *exposure, struct pd_error *err)
{
    double low_nm = 0, high_nm = light->settings->wavelength_nm;
    for (int step = 0; step < BISECTIONS; step++) {
        const double rms_nm = (low_nm + high_nm) / 2;
        *exposure = (struct pd_simulated_exposure){ 0 };
        pd_add_random_aberration(exposure->coefficients_nm, light->settings->last_mode, rms_nm, seed);
        double found;
        PD_TRY(light_strehl(light, exposure, &found, err));
        *(found > strehl ? &low_nm : &high_nm) = rms_nm;
    }
    return PD_OK;
}
