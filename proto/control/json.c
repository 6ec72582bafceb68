/* Parses and writes control requests, and makes any bytes fit for a JSON string. */
#include "proto/control/json.h"

#include <stdlib.h>
#include <string.h>

static const char *const names[CONTROL_COMMANDS] = {
    "status",           "reload",          "pause",        "resume",      "reset",       "set-reference",
    "cancel-reference", "clear-reference", "record-start", "record-stop", "record-save",
};

const char *control_command_name(enum control_command command)
{
    return names[command];
}

struct control_request control_request_of(enum control_command command)
{
    return (struct control_request){ .command = command, .average_count = 100, .timeout_s = 60 };
}

static enum pd_status find_command(const char *name, enum control_command *command, struct pd_error *err)
{
    char known[256] = "";
    for (*command = 0; *command < CONTROL_COMMANDS; ++*command) {
        if (strcmp(name, names[*command]) == 0)
            return PD_OK;
        snprintf(known + strlen(known), sizeof known - strlen(known), "%s%s", *command ? ", " : "", names[*command]);
    }
    return pd_fail(err, PD_ERR_INPUT, "unknown command '%.80s'; the commands are %s", name, known);
}

static enum pd_status read_averaging(json_t *root, struct control_request *request, struct pd_error *err)
{
    const char *name;
    json_error_t why;
    json_int_t count = request->average_count;
    int takes_replayed = request->takes_replayed;
    if (json_unpack_ex(root, &why, JSON_STRICT, "{ss s?I s?F s?b}", "command", &name, "average", &count, "timeout_s",
                       &request->timeout_s, "replayed", &takes_replayed) != 0)
        return pd_fail(err, PD_ERR_INPUT,
                       "set-reference takes a whole `average`, a number `timeout_s` and a boolean `replayed`: %s",
                       why.text);
    if (count < 1 || count > CONTROL_MAX_AVERAGE)
        return pd_fail(err, PD_ERR_INPUT, "average is %lld; expected 1 to %d", (long long)count, CONTROL_MAX_AVERAGE);
    if (!(request->timeout_s >= CONTROL_MIN_TIMEOUT_S && request->timeout_s <= CONTROL_MAX_TIMEOUT_S))
        return pd_fail(err, PD_ERR_INPUT, "timeout_s is %g; expected %g to %g", request->timeout_s,
                       CONTROL_MIN_TIMEOUT_S, CONTROL_MAX_TIMEOUT_S);
    request->average_count = (int)count;
    request->takes_replayed = takes_replayed;
    return PD_OK;
}

static enum pd_status read_members(json_t *root, struct control_request *request, struct pd_error *err)
{
    const char *name = json_string_value(json_object_get(root, "command"));
    if (!name)
        return pd_fail(err, PD_ERR_INPUT, "no command; expected an object such as {\"command\": \"status\"}");
    enum control_command command;
    PD_TRY(find_command(name, &command, err));
    *request = control_request_of(command);
    const json_t *deadline = json_object_get(root, "deadline_ns");
    request->deadline_ns = json_integer_value(deadline);
    if (deadline && request->deadline_ns <= 0)
        return pd_fail(err, PD_ERR_INPUT, "deadline_ns must be a whole number above 0, on the clock of `clock_ns`");
    json_object_del(root, "deadline_ns");
    if (command == CONTROL_SET_REFERENCE)
        return read_averaging(root, request, err);
    return json_object_size(root) == 1
               ? PD_OK
               : pd_fail(err, PD_ERR_INPUT, "%s takes no other member than `command` and `deadline_ns`", name);
}

enum pd_status control_request_parse(struct control_request *request, const char *text, size_t size,
                                     struct pd_error *err)
{
    if (size > CONTROL_MAX_REQUEST_BYTES)
        return pd_fail(err, PD_ERR_INPUT, "a request of %zu bytes; the limit is %d", size, CONTROL_MAX_REQUEST_BYTES);
    json_error_t why;
    json_t *root = json_loadb(text, size, JSON_REJECT_DUPLICATES, &why);
    if (!root)
        return pd_fail(err, PD_ERR_INPUT, "the request is not a JSON object such as {\"command\": \"status\"}: %s",
                       why.text);
    const enum pd_status status = read_members(root, request, err);
    json_decref(root);
    return status;
}

char *control_request_text(const struct control_request *request)
{
    json_t *root = json_pack("{ss}", "command", names[request->command]);
    if (request->deadline_ns)
        json_object_set_new(root, "deadline_ns", json_integer(request->deadline_ns));
    if (request->command == CONTROL_SET_REFERENCE)
        json_object_update_new(root, json_pack("{si sf sb}", "average", request->average_count, "timeout_s",
                                               request->timeout_s, "replayed", request->takes_replayed));
    char *text = json_dumps(root, JSON_COMPACT);
    json_decref(root);
    return text;
}

json_t *json_text(const char *bytes)
{
    static const char replacement[] = "\uFFFD";
    json_t *whole = json_string(bytes);
    if (whole)
        return whole;
    char *text = calloc(strlen(bytes) + 1, sizeof replacement), *end = text;
    if (!text)
        return NULL;
    while (*bytes) {
        const unsigned char lead = (unsigned char)*bytes;
        const size_t length = strnlen(bytes, lead < 0xC0 ? 1 : lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4);
        json_t *character = json_stringn(bytes, length);
        end = stpcpy(end, character ? json_string_value(character) : replacement);
        bytes += character ? length : 1;
        json_decref(character);
    }
    whole = json_string(text);
    free(text);
    return whole;
}
