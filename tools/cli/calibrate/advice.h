/* What a calibration prints: findings as comments, then each group of the config that it changes.
 *
 * A group is printed whole, with the user's other keys, so that it can take the old one's place. */
#ifndef PD_CLI_CALIBRATE_ADVICE_H
#define PD_CLI_CALIBRATE_ADVICE_H

#include <jansson.h>
#include <libconfig.h>
#include <stdbool.h>

#include "phasediv/error.h"
#include "phasediv/settings.h"

/* Starts as zeros, and advice_close accepts it in any state. */
struct advice {
    const char *config_path;
    config_t tree;
    json_t *figures; /* the object that --json prints; a calibration adds its own members */
    json_t *findings;
    bool inconclusive;
};

/* Reads a config that has already loaded. */
enum pd_status advice_open(struct advice *advice, const char *config_path, struct pd_error *err);
void advice_close(struct advice *advice);

/* Adds a paragraph to the findings. */
__attribute__((format(printf, 2, 3))) void advice_add_finding(struct advice *advice, const char *format, ...);

/* A group is made if the config lacks it, and printed only if one of its keys is set or removed. */
config_setting_t *advice_group(struct advice *advice, const char *name);
/* An entry of `channels`, which may stand for several; NULL past the last. */
config_setting_t *advice_entry(struct advice *advice, int index);
/* The group of one channel. It writes out every entry that stands for several, so that earlier pointers lapse. */
config_setting_t *advice_channel(struct advice *advice, int channel);

/* Each returns the setting, for advice_comment. */
config_setting_t *advice_set_number(config_setting_t *group, const char *key, double value);
config_setting_t *advice_set_flag(config_setting_t *group, const char *key, bool value);
config_setting_t *advice_set_text(config_setting_t *group, const char *key, const char *value);
config_setting_t *advice_set_list(config_setting_t *group, const char *key);
void advice_append_pair(config_setting_t *list, double first, double second);
/* `path` is as the command took it, and its folder exists. Fails if a config cannot hold it. */
enum pd_status advice_set_path(struct advice *advice, config_setting_t *group, const char *key, const char *path,
                               struct pd_error *err);
/* Multiplies the key, if the group has it, and notes the uncertainty unless that is 0. */
void advice_scale_number(config_setting_t *group, const char *key, double factor, double relative_sigma);
void advice_remove(config_setting_t *group, const char *key);

__attribute__((format(printf, 2, 3))) void advice_comment(config_setting_t *setting, const char *format, ...);

/* Rounds a value at the second figure of its uncertainty, or at its own seventh if that comes first. */
double advice_round(double value, double sigma);
/* {"value": ..., "sigma": ...} */
json_t *advice_measurement(double value, double sigma);

enum pd_status advice_print(struct advice *advice, bool json, struct pd_error *err);

/* ---- channel_keys.c ---- */

/* Sets the keys that are true, and removes the others. */
void channel_set_orientation(config_setting_t *channel, int orientation);

/* As in the config: "transpose and flip_x", or "no flip". Static. */
const char *channel_orientation_name(int orientation);

/* Multiply every key that gives an entry a defocus or a step of it: those that are distances along the axis, and the
 * others. `relative_sigma` is their uncertainty, or 0 for none. */
void channel_scale_defocus_distance(config_setting_t *channel, double factor, double relative_sigma);
void channel_scale_defocus_path(config_setting_t *channel, double factor, double relative_sigma);

/* Reads the zernike_nm key into terms_nm[0..PD_MAX_MODE], and writes it from there, in Noll's order. */
void channel_get_terms(const config_setting_t *channel, double *terms_nm);
void channel_set_terms(config_setting_t *channel, const double *terms_nm);

#endif
