/* Walks libconfig's tree by the key table into a struct pd_config, and words each refusal. */
#include "config/config.h"

#include <errno.h>
#include <locale.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "config/keys.h"
#include "config/source.h"
#include "config/stages.h"
#include "config/tree.h"

/* pd_source_clean has made every number a float. */
static bool get_number(const config_setting_t *setting, double min, double max, double *value)
{
    if (config_setting_type(setting) != CONFIG_TYPE_FLOAT)
        return false;
    *value = config_setting_get_float(setting);
    return *value >= min && *value <= max;
}

static bool get_integer(const config_setting_t *setting, double min, double max, int *value)
{
    double number;
    if (!get_number(setting, min, max, &number) || number != floor(number))
        return false;
    *value = (int)number;
    return true;
}

static bool get_text(const config_setting_t *setting, const char *const *choices, char *value)
{
    const char *text = config_setting_get_string(setting);
    if (!text || !text[0] || snprintf(value, PD_CONFIG_TEXT_BYTES, "%s", text) >= PD_CONFIG_TEXT_BYTES)
        return false;
    while (choices && *choices && strcmp(*choices, text) != 0)
        choices++;
    return !choices || *choices;
}

static bool is_sequence(const config_setting_t *setting)
{
    return config_setting_is_list(setting) || config_setting_is_array(setting);
}

static bool is_couple(const config_setting_t *setting)
{
    return is_sequence(setting) && config_setting_length(setting) == 2;
}

static bool get_integers(const config_setting_t *setting, const struct pd_key *key, int *first, int *second)
{
    return is_couple(setting) && get_integer(config_setting_get_elem(setting, 0), key->min, key->max, first) &&
           get_integer(config_setting_get_elem(setting, 1), key->min, key->max, second);
}

static bool get_size(const config_setting_t *setting, const struct pd_key *key, struct pd_settings *settings)
{
    return get_integer(setting, key->min, key->max, &settings->frame_px) ||
           get_integers(setting, key, &settings->frame_px, &settings->frame_height_px);
}

static bool get_range(const config_setting_t *setting, const struct pd_key *key, int *range)
{
    return get_integers(setting, key, &range[0], &range[1]) && range[0] <= range[1];
}

static bool get_origin(const config_setting_t *setting, const struct pd_key *key, struct pd_channel *channel)
{
    channel->has_origin = true;
    return get_integers(setting, key, &channel->origin_x_px, &channel->origin_y_px);
}

/* The part of the setting that is wrong, or NULL. Lists in the other orders are often copied whole, with a piston,
 * which has no effect. */
static const config_setting_t *add_terms(const config_setting_t *setting, const struct pd_key *key, enum pd_order order,
                                         double *modes_nm)
{
    const int first = order == PD_ORDER_NOLL ? PD_FIRST_MODE : pd_orders[order].piston;
    const int last = order == PD_ORDER_NOLL ? PD_MAX_MODE : pd_orders[order].last;
    if (!is_sequence(setting))
        return setting;
    for (int i = 0; i < config_setting_length(setting); i++) {
        const config_setting_t *term = config_setting_get_elem(setting, (unsigned)i);
        int index;
        double nm;
        if (!is_sequence(term))
            return setting;
        if (!is_couple(term) || !get_integer(config_setting_get_elem(term, 0), first, last, &index) ||
            !get_number(config_setting_get_elem(term, 1), key->min, key->max, &nm))
            return term;
        const int noll = pd_order_to_noll(order, index);
        if (noll >= PD_FIRST_MODE)
            modes_nm[noll] += nm / pd_order_scale(order, noll);
    }
    return NULL;
}

/* A value as a message quotes it. */
static struct pd_key_text describe(const config_setting_t *setting)
{
    struct pd_key_text words = { "a group" };
    char *text = words.text;
    const size_t size = sizeof words.text;
    const char *string = config_setting_get_string(setting);
    if (string && strlen(string) >= PD_CONFIG_TEXT_BYTES) {
        snprintf(text, size, "a text of %zu bytes (the limit is %d, or %d for a path)", strlen(string),
                 PD_CONFIG_TEXT_BYTES - 1, PATH_MAX - 1);
    } else if (string && !string[0]) {
        snprintf(text, size, "an empty text");
    } else if (string) {
        snprintf(text, size, "the text \"%.100s\"", string);
    } else if (config_setting_is_number(setting)) {
        snprintf(text, size, "%.15g", config_setting_get_float(setting));
    } else if (config_setting_is_scalar(setting)) {
        snprintf(text, size, "%s", config_setting_get_bool(setting) ? "true" : "false");
    } else if (is_couple(setting) && config_setting_is_number(config_setting_get_elem(setting, 0)) &&
               config_setting_is_number(config_setting_get_elem(setting, 1))) {
        snprintf(text, size, "(%.15g, %.15g)", config_setting_get_float_elem(setting, 0),
                 config_setting_get_float_elem(setting, 1));
    } else if (is_sequence(setting)) {
        snprintf(text, size, "a list of %d", config_setting_length(setting));
    }
    return words;
}

static enum pd_status check_endpoint(const struct loader *loader, const config_setting_t *setting,
                                     const struct pd_key *key)
{
    const char *endpoint = pd_key_field(key, loader->config, 0);
    struct pd_error cause;
    if (pd_endpoint_check(endpoint, &cause) != PD_OK)
        return REFUSE(loader, setting, "%s.%s: %s", key->group, key->name, cause.message);
    if (pd_endpoint_lane(endpoint) && !key->takes_lane)
        return REFUSE(loader, setting, "%s.%s cannot be a shared-memory lane; expected %s", key->group, key->name,
                      pd_key_expectation(key).text);
    for (const struct pd_key *other = pd_keys; other < pd_keys + pd_key_count; other++)
        if (other != key && other->type == PD_KEY_ENDPOINT &&
            strcmp(pd_key_field(other, loader->config, 0), endpoint) == 0)
            return REFUSE(loader, setting, "%s.%s is the same as %s.%s; each socket needs its own endpoint", key->group,
                          key->name, other->group, other->name);
    return PD_OK;
}

static bool is_path(const char *text)
{
    return text && text[0] && strlen(text) < PATH_MAX;
}

static bool get_path(const config_setting_t *setting, const char *config_path, char *path)
{
    const char *name = config_setting_get_string(setting);
    return is_path(name) &&
           snprintf(path, PATH_MAX, "%.*s%s", pd_config_folder_bytes(config_path, name), config_path, name) < PATH_MAX;
}

__attribute__((nonnull)) static enum pd_status load_value(const struct loader *loader, const config_setting_t *setting,
                                                          const struct pd_key *key, int channel)
{
    void *field = pd_key_field(key, loader->config, channel);
    const config_setting_t *wrong = NULL;
    const config_setting_t *named_order =
        key->order_key ? config_setting_get_member(config_setting_parent(setting), key->order_key) : NULL;
    enum pd_order order = PD_ORDER_NOLL;
    if (named_order) {
        PD_TRY(load_value(loader, named_order, pd_key_find(key->group, key->order_key), channel));
        pd_order_from_name(config_setting_get_string(named_order), &order);
    }
    switch (key->type) {
    case PD_KEY_REAL:
        wrong = get_number(setting, key->min, key->max, field) ? NULL : setting;
        break;
    case PD_KEY_INTEGER:
        wrong = get_integer(setting, key->min, key->max, field) ? NULL : setting;
        break;
    case PD_KEY_BOOLEAN:
        wrong = config_setting_type(setting) == CONFIG_TYPE_BOOL ? NULL : setting;
        *(bool *)field = config_setting_get_bool(setting);
        break;
    case PD_KEY_TEXT:
    case PD_KEY_ENDPOINT:
        wrong = get_text(setting, key->choices, field) ? NULL : setting;
        break;
    case PD_KEY_FILE:
        wrong = is_path(config_setting_get_string(setting)) ? NULL : setting;
        *(struct pd_config_file *)field =
            (struct pd_config_file){ .key = key, .channel = channel, .line = (int)config_setting_source_line(setting) };
        break;
    case PD_KEY_PATH:
        wrong = get_path(setting, loader->name, field) ? NULL : setting;
        break;
    case PD_KEY_SIZE:
        wrong = get_size(setting, key, field) ? NULL : setting;
        break;
    case PD_KEY_RANGE:
        wrong = get_range(setting, key, field) ? NULL : setting;
        break;
    case PD_KEY_ORIGIN:
        wrong = get_origin(setting, key, field) ? NULL : setting;
        break;
    case PD_KEY_ZERNIKE:
        wrong = add_terms(setting, key, order, field);
        break;
    }
    if (!wrong && key->type == PD_KEY_FILE)
        return pd_config_file_locate(field, loader->name, config_setting_get_string(setting), loader->err);
    if (!wrong)
        return key->type == PD_KEY_ENDPOINT ? check_endpoint(loader, setting, key) : PD_OK;
    const bool split_by_comma = key->type == PD_KEY_ZERNIKE && is_sequence(wrong) && config_setting_length(wrong) == 3;
    struct pd_key_text expected = pd_key_expectation(key);
    if (order != PD_ORDER_NOLL)
        snprintf(expected.text, sizeof expected.text, "((j, nm), ...) with %s's j from %d to %d and nm from %g to %g",
                 pd_orders[order].title, pd_orders[order].piston, pd_orders[order].last, key->min, key->max);
    return REFUSE(loader, wrong, "%s %s %s%s; expected %s", pd_key_label(key, channel).text,
                  wrong == setting ? "is" : "has", describe(wrong).text, split_by_comma ? " (a decimal comma?)" : "",
                  expected.text);
}

static enum pd_status refuse_unknown(const struct loader *loader, const config_setting_t *setting, const char *group)
{
    const char *name = config_setting_name(setting);
    /* The nearest key would be in another unit, or be the step in place of the start. */
    if (group && strcmp(group, PD_CHANNELS_GROUP) == 0 &&
        (strncmp(name, "start", 5) == 0 || strncmp(name, "step", 4) == 0))
        return REFUSE(loader, setting,
                      "unknown key '%s.%.80s'; a stack starts at its defocus, as in { count = 7; defocus_um = -3.0; "
                      "step_um = 1.0; }, or the same with _mm, _waves_pv or _nm_rms",
                      group, name);
    bool is_group = false;
    const struct pd_key *key = pd_key_nearest(group, name, &is_group);
    return REFUSE(loader, setting, "unknown key '%s%s%.80s'; the nearest known key is '%s%s%s'%s", group ? group : "",
                  group ? "." : "", name, key->group, is_group ? "" : ".", is_group ? "" : key->name,
                  is_group && group ? ", at the top level" : "");
}

static enum pd_status load_group(const struct loader *loader, const config_setting_t *setting, const char *group,
                                 int channel)
{
    for (int i = 0; i < config_setting_length(setting); i++) {
        const config_setting_t *member = config_setting_get_elem(setting, (unsigned)i);
        const struct pd_key *key = pd_key_find(group, config_setting_name(member));
        PD_TRY(key ? load_value(loader, member, key, channel) : refuse_unknown(loader, member, group));
    }
    return PD_OK;
}

/* Loads an entry once for each channel that it stands for. */
static enum pd_status load_entry(const struct loader *loader, const config_setting_t *setting, int index)
{
    struct pd_config *config = loader->config;
    for (int place = 0, count = 1; place < count; place++) {
        const int c = config->settings.channel_count++;
        if (c == PD_MAX_CHANNELS)
            return REFUSE(
                loader, setting,
                "there are more than %d channels; keep that many, and pick their planes from a stack with --planes",
                PD_MAX_CHANNELS);
        PD_TRY(load_group(loader, setting, PD_CHANNELS_GROUP, c));
        struct pd_config_entry *entry = &config->entries[c];
        entry->index = index;
        count = entry->count;
        const bool has_step =
            entry->step_waves_pv != 0 || entry->step_nm_rms != 0 || entry->step_mm != 0 || entry->step_um != 0;
        if (has_step && !config_setting_get_member(setting, "count"))
            return REFUSE(loader, setting,
                          "channels[%d] has a step of focus; add the number of its planes, as in count = 7", c);
        config->defocus[c].waves_pv += place * entry->step_waves_pv;
        config->defocus[c].nm_rms += place * entry->step_nm_rms;
        config->defocus[c].um += place * entry->step_um;
        config->settings.channels[c].defocus_mm += place * entry->step_mm + config->defocus[c].um / 1000;
    }
    return PD_OK;
}

/* A lone entry needs no list round it. */
static enum pd_status load_channels(const struct loader *loader, const config_setting_t *setting)
{
    loader->config->settings.channel_count = 0;
    if (config_setting_is_group(setting))
        return load_entry(loader, setting, 0);
    const int count = config_setting_is_list(setting) ? config_setting_length(setting) : 0;
    if (count < 1)
        return REFUSE(loader, setting, "channels is %s; expected a list of 1 to %d groups, as in %s",
                      describe(setting).text, PD_MAX_CHANNELS, channels_example);
    for (int index = 0; index < count; index++) {
        const config_setting_t *entry = config_setting_get_elem(setting, (unsigned)index);
        if (!config_setting_is_group(entry))
            return REFUSE(loader, setting, "channels[%d] is %s; expected a group, as in %s", index,
                          describe(entry).text, channels_example);
        PD_TRY(load_entry(loader, entry, index));
    }
    return PD_OK;
}

static enum pd_status load_tree(const struct loader *loader, const config_setting_t *root)
{
    for (int i = 0; i < config_setting_length(root); i++) {
        const config_setting_t *setting = config_setting_get_elem(root, (unsigned)i);
        const char *group = config_setting_name(setting);
        if (!pd_key_find(group, NULL))
            return refuse_unknown(loader, setting, NULL);
        if (strcmp(group, PD_CHANNELS_GROUP) == 0)
            PD_TRY(load_channels(loader, setting));
        else if (config_setting_is_group(setting))
            PD_TRY(load_group(loader, setting, group, 0));
        else
            return REFUSE(loader, setting, "%s is %s; expected a group, as in %s = { %s = ...; };", group,
                          describe(setting).text, group, pd_key_find(group, NULL)->name);
    }
    PD_TRY(pd_config_check_complete(loader, root));
    if (!config_setting_get_member(root, PD_CHANNELS_GROUP)) /* the mirror is the diversity */
        loader->config->settings.channel_count = 1;
    PD_TRY(pd_config_check_together(loader, root));
    if (loader->config->files[PD_FILE_BASIS].path && !find(root, "estimator", "last_mode"))
        loader->config->settings.last_mode = 0; /* the basis decides */
    struct pd_error cause;
    if (pd_config_derive(loader->config, &cause) != PD_OK)
        return pd_fail(loader->err, cause.status, "%s: %s", loader->name, cause.message);
    PD_TRY(pd_config_files_load(loader->config, loader->name, loader->store, loader->err));
    const config_setting_t *terms = find(root, "output", "reference_nm");
    return pd_output_prepare(loader->config, loader->name, terms ? (int)config_setting_source_line(terms) : 0,
                             loader->err);
}

static enum pd_status refuse_syntax(const struct loader *loader, const config_t *tree, const char *text)
{
    for (int line = 1; line < config_error_line(tree) && strchr(text, '\n'); line++)
        text = strchr(text, '\n') + 1;
    text += strspn(text, " \t");
    const size_t length = strcspn(text, "\n");
    return pd_source_fail(loader->err, loader->name, config_error_line(tree), "%s%s%.*s", config_error_text(tree),
                          length ? " in: " : "", length < 160 ? (int)length : 160, text);
}

enum pd_status pd_config_parse(struct pd_config *config, const char *name, const char *bytes, size_t byte_count,
                               struct pd_error *err)
{
    if (byte_count > PD_CONFIG_MAX_FILE_BYTES)
        return pd_source_fail(err, name, 0, "too large for a config, which has at most %d bytes",
                              PD_CONFIG_MAX_FILE_BYTES);
    return pd_config_build(config, name, bytes, byte_count, NULL, err);
}

enum pd_status pd_config_build(struct pd_config *config, const char *name, const char *bytes, size_t byte_count,
                               const struct pd_file_store *store, struct pd_error *err)
{
    struct pd_config loaded = pd_keys_defaults();
    loaded.shared = calloc(1, sizeof *loaded.shared);
    if (!loaded.shared)
        return pd_fail(err, PD_ERR_NOMEM, "%s: out of memory", name);
    atomic_init(&loaded.shared->holder_count, 1);
    const struct loader loader = { name, &loaded, store, err };
    char *clean = NULL;
    enum pd_status status = pd_source_decode(&loaded.shared->text, name, bytes, byte_count, err);
    const char *text = loaded.shared->text;
    if (status == PD_OK)
        status = pd_source_clean(&clean, name, text, err);
    if (status == PD_OK) {
        config_t tree;
        config_init(&tree);
        const locale_t own = uselocale(NULL); /* libconfig leaves the thread with the process's */
        const bool is_read = config_read_string(&tree, clean);
        uselocale(own);
        status = is_read ? load_tree(&loader, config_root_setting(&tree)) : refuse_syntax(&loader, &tree, text);
        config_destroy(&tree);
    }
    free(clean);
    if (status == PD_OK)
        *config = loaded;
    else
        pd_config_release(&loaded);
    return status;
}

enum pd_status pd_config_load(struct pd_config *config, const char *path, struct pd_error *err)
{
    FILE *file = fopen(path, "rbe");
    if (!file)
        return pd_source_fail(err, path, 0, "cannot open the config: %s", strerror(errno));
    const size_t room = PD_CONFIG_MAX_FILE_BYTES + 1; /* one byte more shows a file to be too large */
    char *bytes = malloc(room);
    enum pd_status status;
    if (!bytes) {
        status = pd_fail(err, PD_ERR_NOMEM, "%s: out of memory", path);
    } else {
        const size_t byte_count = fread(bytes, 1, room, file);
        status = ferror(file) ? pd_source_fail(err, path, 0, "cannot read the config: %s", strerror(errno))
                              : pd_config_parse(config, path, bytes, byte_count, err);
    }
    free(bytes);
    fclose(file);
    return status;
}
