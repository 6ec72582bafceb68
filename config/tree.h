/* libconfig's tree of a config, for the files that load it and check it. */
#ifndef PD_CONFIG_TREE_H
#define PD_CONFIG_TREE_H

#include <libconfig.h>

#include "config/config.h"
#include "config/source.h"

struct loader {
    const char *name;
    struct pd_config *config;
    const struct pd_file_store *store; /* that holds the files, or NULL */
    struct pd_error *err;
};

#define REFUSE(loader, setting, ...)                                                                                   \
    pd_source_fail((loader)->err, (loader)->name, (int)config_setting_source_line(setting), __VA_ARGS__)

static const char channels_example[] = "channels = ( { defocus_waves_pv = 0.0; }, { defocus_waves_pv = 1.0; } );";

static inline const config_setting_t *find(const config_setting_t *root, const char *group, const char *name)
{
    const config_setting_t *members = config_setting_get_member(root, group);
    return members ? config_setting_get_member(members, name) : NULL;
}

/* Once every key is loaded: those that are required, and then those that need, or rule out, others. */
enum pd_status pd_config_check_complete(const struct loader *loader, const config_setting_t *root);
enum pd_status pd_config_check_together(const struct loader *loader, const config_setting_t *root);

#endif
