/* phasediv check: loads a config and prints what follows from it, as text or JSON. */
#include "config/keys.h"
#include "kernels/backends/choose.h"
#include "proto/control/endpoints.h"
#include "proto/control/json.h"
#include "tools/cli/check/describe.h"
#include "tools/cli/commands.h"
#include "tools/cli/common/command.h"
#include "tools/cli/common/instrument.h"

enum { OPTION_KEYS = 0x100, OPTION_JSON };

struct arguments {
    const char *config_path, *backend;
    bool keys, json;
};

static error_t parse_option(int key, char *arg, struct argp_state *state)
{
    struct arguments *arguments = state->input;
    switch (key) {
    case ARGP_KEY_INIT:
        state->child_inputs[0] = &arguments->config_path;
        state->child_inputs[1] = &arguments->backend;
        return 0;
    case OPTION_KEYS:
        arguments->keys = true;
        return 0;
    case OPTION_JSON:
        arguments->json = true;
        return 0;
    case ARGP_KEY_ARG:
        argp_error(state, "unexpected argument '%s'; name the config with -c", arg);
        return 0;
    case ARGP_KEY_END:
        if (arguments->keys == (arguments->config_path != NULL))
            argp_error(state, "give either a config file with -c CFG, or --keys");
        return 0;
    default:
        return ARGP_ERR_UNKNOWN;
    }
}

static void add_warning(const char *warning, void *list)
{
    json_array_append_new(list, json_text(warning));
}

static enum pd_status check(struct sheet *sheet, const struct arguments *arguments, struct pd_error *err)
{
    struct instrument instrument;
    const struct pd_config *config = &instrument.config;
    PD_TRY(instrument_load(&instrument, arguments->config_path, arguments->backend, err));
    PD_TRY(endpoints_check_access(&config->sockets, err));
    sheet_enter(sheet, NULL);
    sheet_say(sheet, "%s{config} is valid\n", arguments->config_path);
    sheet_flag(sheet, "valid", true);
    sheet_set(sheet, "warnings", json_array());
    pd_config_list_warnings(config, add_warning, json_object_get(sheet->root, "warnings"));
    if (pd_backend_warning(&instrument.backend))
        add_warning(instrument.backend.reason, json_object_get(sheet->root, "warnings"));
    PD_TRY(describe_config(sheet, config, err));
    sheet_enter(sheet, "backend");
    sheet_line(sheet, "backend", "%s{name} (%s{reason})\n", instrument.backend.name, instrument.backend.reason);
    return PD_OK;
}

/* Shorter than a refusal's words, which have to stand alone. */
static struct pd_key_text list_values(const struct pd_key *key)
{
    struct pd_key_text words = pd_key_expectation(key);
    const char *kind = key->type == PD_KEY_FILE       ? "image"
                       : key->type == PD_KEY_PATH     ? "path"
                       : key->type == PD_KEY_BOOLEAN  ? "boolean"
                       : key->type != PD_KEY_ENDPOINT ? NULL
                       : key->takes_lane              ? "endpoint or lane"
                                                      : "endpoint";
    if (kind)
        snprintf(words.text, sizeof words.text, "%s", kind);
    else if (key->type == PD_KEY_REAL)
        snprintf(words.text, sizeof words.text, "%g to %g", key->min, key->max);
    else if (key->type == PD_KEY_INTEGER)
        snprintf(words.text, sizeof words.text, "whole, %.0f to %.0f", key->min, key->max);
    return words;
}

static enum pd_status list_keys(struct sheet *sheet)
{
    sheet_say(sheet, "| Key | Default | Values | Meaning |\n|---|---|---|---|\n");
    for (const struct pd_key *key = pd_keys; key < pd_keys + pd_key_count; key++) {
        sheet_enter_item(sheet, sheet->root, "keys");
        sheet_say(sheet, "| `%s{group}%s.%s{name}` | %s{default} | %s{values} | %s{meaning} |\n", key->group,
                  key->channel_stride ? "[]" : "", key->name, pd_key_default(key).text, list_values(key).text,
                  key->doc);
    }
    return PD_OK;
}

int command_check(int argc, char **argv)
{
    static const struct argp_option options[] = {
        { "keys", OPTION_KEYS, NULL, 0, "List every config key, as a Markdown table", 0 },
        { "json", OPTION_JSON, NULL, 0, "Print the same as one JSON line, with the warnings", 0 },
        { 0 },
    };
    static const struct argp_child children[] = {
        { .argp = &command_optional_config_argp },
        { .argp = &command_backend_argp },
        { 0 },
    };
    static const struct argp argp = {
        .options = options,
        .parser = parse_option,
        .args_doc = "-c CFG\n--keys",
        .doc = "Checks a config, and prints what follows from it: the sampling, the pupil, the diversity in each unit "
               "and the backend.\v"
               "Examples:\n"
               "  phasediv check -c sensor.cfg\n"
               "  phasediv check -c sensor.cfg --backend fused",
        .children = children,
    };
    struct arguments arguments = { 0 };
    if (argp_parse(&argp, argc, argv, 0, NULL, &arguments) != 0)
        return COMMAND_EXIT_USAGE;
    struct pd_error err = { 0 };
    struct sheet sheet = { .is_json = arguments.json, .root = json_object() };
    const enum pd_status status = arguments.keys ? list_keys(&sheet) : check(&sheet, &arguments, &err);
    if (status == PD_OK && arguments.json) {
        json_dumpf(sheet.root, stdout, JSON_ENSURE_ASCII | JSON_REAL_PRECISION(9));
        putchar('\n');
    }
    json_decref(sheet.root);
    return command_finish(status, &err);
}
