/* Edits a copy of the user's config, and prints the findings and the changed groups as text or JSON. */
#include "tools/cli/calibrate/advice.h"

#include <errno.h>
#include <libgen.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "config/config.h"
#include "config/keys.h"
#include "config/source.h"
#include "proto/control/json.h"
#include "tools/cli/common/command.h"
#include "tools/cli/common/report.h"

#define COMMENT_COLUMNS 100

enum pd_status advice_open(struct advice *advice, const char *config_path, struct pd_error *err)
{
    *advice = (struct advice){ .config_path = config_path, .figures = json_object(), .findings = json_array() };
    config_init(&advice->tree);
    config_set_destructor(&advice->tree, free); /* a setting's hook is its comment */
    char *text = NULL, *clean = NULL;
    enum pd_status status = command_read_text(&text, config_path, PD_CONFIG_MAX_FILE_BYTES, err);
    if (status == PD_OK)
        status = pd_source_clean(&clean, config_path, text, err);
    if (status == PD_OK && !(config_read_string(&advice->tree, clean) && config_lookup(&advice->tree, "optics")))
        status = pd_fail(err, PD_ERR_CONFIG, "%s: cannot be read a second time; give a file, not a pipe", config_path);
    if (status == PD_OK && !config_lookup(&advice->tree, PD_CHANNELS_GROUP)) /* one camera may go unmentioned */
        config_setting_add(config_setting_add(config_root_setting(&advice->tree), PD_CHANNELS_GROUP, CONFIG_TYPE_LIST),
                           NULL, CONFIG_TYPE_GROUP);
    free(clean);
    free(text);
    return status;
}

void advice_close(struct advice *advice)
{
    if (advice->config_path)
        config_destroy(&advice->tree);
    json_decref(advice->figures);
    json_decref(advice->findings);
    *advice = (struct advice){ 0 };
}

/* A file's name may hold a line break, which would end the comment. */
__attribute__((format(printf, 1, 0))) static char *one_line(const char *format, va_list arguments)
{
    char *line;
    if (vasprintf(&line, format, arguments) < 0)
        return NULL;
    for (char *at = line; *at; at++)
        *at = (unsigned char)*at < ' ' ? '?' : *at;
    return line;
}

void advice_add_finding(struct advice *advice, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *line = one_line(format, arguments);
    va_end(arguments);
    json_array_append_new(advice->findings, json_text(line ? line : ""));
    free(line);
}

void advice_comment(config_setting_t *setting, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    free(config_setting_get_hook(setting));
    config_setting_set_hook(setting, one_line(format, arguments));
    va_end(arguments);
}

config_setting_t *advice_group(struct advice *advice, const char *name)
{
    config_setting_t *root = config_root_setting(&advice->tree), *group = config_setting_get_member(root, name);
    return group ? group : config_setting_add(root, name, CONFIG_TYPE_GROUP);
}

config_setting_t *advice_entry(struct advice *advice, int index)
{
    config_setting_t *channels = advice_group(advice, PD_CHANNELS_GROUP);
    if (config_setting_is_group(channels))
        return index == 0 ? channels : NULL;
    return config_setting_get_elem(channels, (unsigned)index);
}

/* Adds a copy of a setting, with its comments, to `parent`. */
static config_setting_t *copy(config_setting_t *parent, const char *name, const config_setting_t *from)
{
    const int type = config_setting_type(from);
    config_setting_t *to = config_setting_add(parent, name, type);
    if (type == CONFIG_TYPE_FLOAT)
        config_setting_set_float(to, config_setting_get_float(from));
    if (type == CONFIG_TYPE_BOOL)
        config_setting_set_bool(to, config_setting_get_bool(from));
    if (type == CONFIG_TYPE_STRING)
        config_setting_set_string(to, config_setting_get_string(from));
    for (int i = 0; i < config_setting_length(from); i++) {
        const config_setting_t *member = config_setting_get_elem(from, (unsigned)i);
        copy(to, config_setting_name(member), member);
    }
    if (config_setting_get_hook(from))
        advice_comment(to, "%s", (const char *)config_setting_get_hook(from));
    return to;
}

/* Adds the channels that an entry stands for to a list. */
static void write_out(config_setting_t *list, const config_setting_t *entry)
{
    static const char *const keys[][2] = { { "defocus_waves_pv", "step_waves_pv" },
                                           { "defocus_nm_rms", "step_nm_rms" },
                                           { "defocus_mm", "step_mm" },
                                           { "defocus_um", "step_um" } };
    double count = 1;
    config_setting_lookup_float(entry, "count", &count);
    for (int place = 0; place < (int)count; place++) {
        config_setting_t *channel = copy(list, NULL, entry);
        config_setting_remove(channel, "count");
        for (size_t i = 0; i < sizeof keys / sizeof *keys; i++) {
            double start = 0, step;
            if (!config_setting_lookup_float(entry, keys[i][1], &step))
                continue;
            config_setting_lookup_float(entry, keys[i][0], &start);
            config_setting_remove(channel, keys[i][0]);
            config_setting_remove(channel, keys[i][1]);
            config_setting_set_float(config_setting_add(channel, keys[i][0], CONFIG_TYPE_FLOAT), start + place * step);
        }
    }
}

config_setting_t *advice_channel(struct advice *advice, int channel)
{
    config_setting_t *root = config_root_setting(&advice->tree);
    bool is_plain = config_setting_is_list(advice_group(advice, PD_CHANNELS_GROUP));
    for (int index = 0; advice_entry(advice, index); index++)
        is_plain = is_plain && !config_setting_get_member(advice_entry(advice, index), "count");
    if (is_plain)
        return advice_entry(advice, channel);

    config_setting_t *list = config_setting_add(root, "draft", CONFIG_TYPE_LIST);
    for (int index = 0; advice_entry(advice, index); index++)
        write_out(list, advice_entry(advice, index));
    const char *mark = config_setting_get_hook(advice_group(advice, PD_CHANNELS_GROUP));
    if (mark)
        advice_comment(list, "%s", mark);
    config_setting_remove(root, PD_CHANNELS_GROUP);
    copy(root, PD_CHANNELS_GROUP, list); /* libconfig cannot rename */
    config_setting_remove(root, "draft");
    return advice_entry(advice, channel);
}

/* A comment on an outermost group is the mark that it has changed. */
static void mark_changed(config_setting_t *group)
{
    while (!config_setting_is_root(config_setting_parent(group)))
        group = config_setting_parent(group);
    advice_comment(group, "In place of the config's %s:", config_setting_name(group));
}

void advice_remove(config_setting_t *group, const char *key)
{
    if (config_setting_remove(group, key))
        mark_changed(group);
}

/* A single value keeps its place among the keys. */
static config_setting_t *replace(config_setting_t *group, const char *key, int type)
{
    mark_changed(group);
    config_setting_t *setting = config_setting_get_member(group, key);
    if (setting && config_setting_type(setting) == type && config_setting_is_scalar(setting))
        return setting;
    config_setting_remove(group, key);
    return config_setting_add(group, key, type);
}

config_setting_t *advice_set_number(config_setting_t *group, const char *key, double value)
{
    config_setting_t *setting = replace(group, key, CONFIG_TYPE_FLOAT);
    config_setting_set_float(setting, value);
    return setting;
}

void advice_scale_number(config_setting_t *group, const char *key, double factor, double relative_sigma)
{
    double value;
    if (!config_setting_lookup_float(group, key, &value) || value == 0 || (factor == 1 && relative_sigma == 0))
        return;
    const double sigma = fabs(factor * value) * relative_sigma;
    config_setting_t *setting = advice_set_number(group, key, advice_round(factor * value, sigma));
    if (sigma > 0)
        advice_comment(setting, "+- %.2g; was %.15g", sigma, value);
}

config_setting_t *advice_set_flag(config_setting_t *group, const char *key, bool value)
{
    config_setting_t *setting = replace(group, key, CONFIG_TYPE_BOOL);
    config_setting_set_bool(setting, value);
    return setting;
}

config_setting_t *advice_set_text(config_setting_t *group, const char *key, const char *value)
{
    config_setting_t *setting = replace(group, key, CONFIG_TYPE_STRING);
    config_setting_set_string(setting, value);
    return setting;
}

config_setting_t *advice_set_list(config_setting_t *group, const char *key)
{
    return replace(group, key, CONFIG_TYPE_LIST);
}

void advice_append_pair(config_setting_t *list, double first, double second)
{
    config_setting_set_float_elem(list, -1, first);
    config_setting_set_float_elem(list, -1, second);
}

/* The absolute path of the folder that `path` is in, ending in a slash. */
static enum pd_status find_folder(char folder[PATH_MAX + 1], const char *path, struct pd_error *err)
{
    char copy[PATH_MAX];
    snprintf(copy, sizeof copy, "%s", path);
    if (!realpath(dirname(copy), folder))
        return pd_fail(err, PD_ERR_INPUT, "%s: cannot find its folder: %s", path, strerror(errno));
    if (strcmp(folder, "/") != 0)
        memcpy(folder + strlen(folder), "/", 2);
    return PD_OK;
}

enum pd_status advice_set_path(struct advice *advice, config_setting_t *group, const char *key, const char *path,
                               struct pd_error *err)
{
    char home[PATH_MAX + 1], folder[PATH_MAX + 1], text[PD_CONFIG_TEXT_BYTES];
    PD_TRY(find_folder(home, advice->config_path, err));
    PD_TRY(find_folder(folder, path, err));
    const char *from_home = strncmp(folder, home, strlen(home)) == 0 ? folder + strlen(home) : folder;
    const char *slash = strrchr(path, '/');
    if (snprintf(text, sizeof text, "%s%s", from_home, slash ? slash + 1 : path) >= (int)sizeof text)
        return pd_fail(err, PD_ERR_INPUT, "%s: a config holds a path of at most %d bytes; choose a shorter --prefix",
                       path, PD_CONFIG_TEXT_BYTES - 1);
    advice_set_text(group, key, text);
    return PD_OK;
}

double advice_round(double value, double sigma)
{
    const double resolution = fmax(sigma, 1e-5 * fabs(value));
    if (!(resolution > 0 && isfinite(resolution)))
        return value;
    const double per_step = pow(10, 1 - floor(log10(resolution)));
    return round(value * per_step) / per_step;
}

json_t *advice_measurement(double value, double sigma)
{
    return json_pack("{so? so?}", "value", json_real(value), "sigma", json_real(sigma));
}

static void print_text(FILE *out, const char *text)
{
    json_t *as_utf8 = json_text(text);
    const bool is_utf8 = as_utf8 && strcmp(json_string_value(as_utf8), text) == 0;
    json_decref(as_utf8);
    fputc('"', out);
    for (const unsigned char *at = (const unsigned char *)text; *at; at++) {
        if (*at < ' ' || (*at > '~' && !is_utf8))
            fprintf(out, "\\x%02x", *at);
        else
            fprintf(out, "%s%c", strchr("\"\\", *at) ? "\\" : "", *at);
    }
    fputc('"', out);
}

/* libconfig's own writer has no comments, and keeps only ten figures of a number. */
static void print_value(FILE *out, const config_setting_t *setting, int indent)
{
    const int type = config_setting_type(setting), count = config_setting_length(setting);
    if (type == CONFIG_TYPE_STRING) {
        print_text(out, config_setting_get_string(setting));
    } else if (type == CONFIG_TYPE_BOOL) {
        fputs(config_setting_get_bool(setting) ? "true" : "false", out);
    } else if (type == CONFIG_TYPE_FLOAT) {
        const double value = config_setting_get_float(setting) + 0.0; /* never -0 */
        fprintf(out, fabs(value) <= INT_MAX ? "%.15g" : "%.15e", value);
    } else if (type == CONFIG_TYPE_GROUP) {
        fputs("{\n", out);
        for (int i = 0; i < count; i++) {
            const config_setting_t *member = config_setting_get_elem(setting, (unsigned)i);
            const char *comment = config_setting_get_hook(member);
            fprintf(out, "%*s%s = ", indent + 4, "", config_setting_name(member));
            print_value(out, member, indent + 4);
            fprintf(out, ";%s%s\n", comment ? "  # " : "", comment ? comment : "");
        }
        fprintf(out, "%*s}", indent, "");
    } else { /* as a list, which unlike an array may mix whole numbers with others */
        fputc('(', out);
        for (int i = 0; i < count; i++) {
            fputs(i ? ", " : "", out);
            print_value(out, config_setting_get_elem(setting, (unsigned)i), indent);
        }
        fputc(')', out);
    }
}

static void print_paragraph(FILE *out, const char *text)
{
    while (*text) {
        size_t length = strlen(text);
        const char *space = length > COMMENT_COLUMNS ? memrchr(text, ' ', COMMENT_COLUMNS) : NULL;
        length = space ? (size_t)(space - text) : length;
        fprintf(out, "# %.*s\n", (int)length, text);
        text += length + (space != NULL);
    }
}

static void print_groups(FILE *out, const struct advice *advice)
{
    const config_setting_t *root = config_root_setting(&advice->tree);
    for (int i = 0; i < config_setting_length(root); i++) {
        const config_setting_t *group = config_setting_get_elem(root, (unsigned)i);
        if (!config_setting_get_hook(group))
            continue;
        fprintf(out, "\n# %s\n%s = ", (const char *)config_setting_get_hook(group), config_setting_name(group));
        print_value(out, group, 0);
        fputs(";\n", out);
    }
}

enum pd_status advice_print(struct advice *advice, bool json, struct pd_error *err)
{
    if (!json) {
        for (size_t i = 0; i < json_array_size(advice->findings); i++)
            print_paragraph(stdout, json_string_value(json_array_get(advice->findings, i)));
        print_groups(stdout, advice);
        return PD_OK;
    }
    char *groups = NULL;
    size_t bytes;
    FILE *memory = open_memstream(&groups, &bytes);
    if (!memory)
        return pd_fail(err, PD_ERR_NOMEM, "out of memory");
    print_groups(memory, advice);
    fclose(memory);
    json_object_update_new(advice->figures, json_pack("{sb sO so}", "conclusive", !advice->inconclusive, "findings",
                                                      advice->findings, "config", json_text(groups)));
    free(groups);
    json_dumpf(advice->figures, stdout, JSON_REAL_PRECISION(9));
    putchar('\n');
    return PD_OK;
}
