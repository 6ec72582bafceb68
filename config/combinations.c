/* Refuses a config whose keys are each right, but incomplete or at odds together. */
#include <string.h>

#include "config/keys.h"
#include "config/tree.h"

enum pd_status pd_config_check_complete(const struct loader *loader, const config_setting_t *root)
{
    if (config_setting_length(root) == 0)
        return pd_source_fail(loader->err, loader->name, 0, "the config is empty");
    for (const struct pd_key *key = pd_keys; key < pd_keys + pd_key_count; key++)
        if (key->required && !find(root, key->group, key->name))
            return pd_source_fail(loader->err, loader->name, 0, "%s.%s is missing; expected %s", key->group, key->name,
                                  pd_key_expectation(key).text);
    if (!config_setting_get_member(root, PD_CHANNELS_GROUP) && !loader->config->mirror_frames)
        return pd_source_fail(loader->err, loader->name, 0, "channels is missing; add a line such as %s",
                              channels_example);
    return PD_OK;
}

static enum pd_status check_segments(const struct loader *loader, const config_setting_t *root)
{
    static const char *const dependents[] = { "segment_tilts", "last_zernike", "whole_waves" };
    const struct pd_config *config = loader->config;
    const config_setting_t *segments = find(root, "estimator", "segments_file");
    for (size_t i = 0; i < sizeof dependents / sizeof *dependents; i++)
        if (!segments && find(root, "estimator", dependents[i]))
            return REFUSE(loader, find(root, "estimator", dependents[i]), "estimator.%s needs estimator.segments_file",
                          dependents[i]);
    if (segments && config->files[PD_FILE_BASIS].path)
        return REFUSE(loader, segments,
                      "estimator.segments_file and estimator.basis_file both give the modes; keep one");
    if (segments && config->settings.obscuration != 0)
        return REFUSE(loader, segments,
                      "estimator.segments_file and optics.obscuration both describe the pupil; remove the obscuration, "
                      "and have it as 0 in the image");
    if (segments && find(root, "estimator", "last_mode"))
        return REFUSE(loader, find(root, "estimator", "last_mode"),
                      "the segments decide the last mode; remove estimator.last_mode, and give estimator.last_zernike "
                      "for Zernike modes beside them");
    return PD_OK;
}

enum pd_status pd_config_check_together(const struct loader *loader, const config_setting_t *root)
{
    const struct pd_config *config = loader->config;
    const struct pd_config_file *pupil = &config->files[PD_FILE_PUPIL], *basis = &config->files[PD_FILE_BASIS];
    const char *turn = config->settings.pupil.rotation_deg != 0  ? "pupil_rotation_deg"
                       : strcmp(config->pupil_flip, "none") != 0 ? "pupil_flip"
                                                                 : NULL;
    PD_TRY(check_segments(loader, root));
    if (turn && !pupil->path && !basis->path && !config->files[PD_FILE_SEGMENTS].path)
        return REFUSE(loader, find(root, "optics", turn),
                      "optics.%s needs optics.pupil_file or estimator.basis_file or segments_file", turn);
    if (pupil->path && config->settings.obscuration != 0)
        return REFUSE(loader, find(root, "optics", "pupil_file"),
                      "optics.pupil_file and optics.obscuration both describe the pupil; keep one");
    if (config->basis_planes[0] && !basis->path)
        return REFUSE(loader, find(root, "estimator", "basis_planes"),
                      "estimator.basis_planes needs estimator.basis_file");
    for (int c = 0; c < config->settings.channel_count; c++)
        if ((config->defocus[c].um != 0 || config->entries[c].step_um != 0) && config->f_number == 0 &&
            config->settings.numerical_aperture == 0)
            return REFUSE(loader, config_setting_get_member(root, PD_CHANNELS_GROUP),
                          "a defocus in micrometres needs optics.numerical_aperture or optics.f_number");
    const config_setting_t *influence = find(root, "estimator", "influence_nm");
    if (influence && !basis->path)
        return REFUSE(loader, influence,
                      "estimator.influence_nm needs the influence functions as estimator.basis_file");
    if (influence && config->settings.influence_nm == 0)
        return REFUSE(loader, influence, "estimator.influence_nm is 0; give the optical path in nm for a value of 1");
    if (config->settings.gates.min_sharpness > 0 && !config->settings.measures_sharpness)
        return REFUSE(loader, find(root, "validity", "min_sharpness"),
                      "validity.min_sharpness needs estimator.sharpness = true");
    if (config->output.takes_motion && !config->settings.motion.is_tracked)
        return REFUSE(loader, find(root, "output", "motion"), "output.motion needs motion.track = true");
    if (config->settings.motion.is_tracked && strcmp(config->object, "point") == 0)
        return REFUSE(loader, find(root, "motion", "track"),
                      "motion.track is only for a scene; a point has its tip and tilt in Z2 and Z3");
    if (find(root, "estimator", "dither_rad") && !config->mirror_frames)
        return REFUSE(loader, find(root, "estimator", "dither_rad"),
                      "estimator.dither_rad needs estimator.mirror_frames");
    if (config->mirror_frames && strcmp(config->object, "point") != 0)
        return REFUSE(loader, find(root, "estimator", "mirror_frames"),
                      "estimator.mirror_frames is only for a star, fibre or bead; set estimator.object = \"point\"");
    if (config->mirror_frames && config->settings.channel_count > 1)
        return REFUSE(
            loader, find(root, "estimator", "mirror_frames"),
            "estimator.mirror_frames takes the frames of one camera, and channels has %d; keep only the first",
            config->settings.channel_count);
    const bool has_gain = find(root, "detector", "electrons_per_count"),
               has_noise = find(root, "detector", "read_noise");
    if (strcmp(config->object, "point") == 0 && !(has_gain && has_noise))
        return REFUSE(loader, find(root, "estimator", "object"),
                      "a point's pixels are weighted by their noise, so it needs %s%s%s",
                      has_gain ? "" : "detector.electrons_per_count", has_gain || has_noise ? "" : " and ",
                      has_noise ? "" : "detector.read_noise");
    return PD_OK;
}
