/* Prints the daemon's JSON replies for people, with nothing that a terminal would act on. */
#include "tools/cli/ctl/parts.h"

#include <math.h>
#include <stdio.h>

#include "tools/cli/common/command.h"
#include "tools/cli/common/text.h"

struct text {
    char text[1024];
};

/* With nothing that a terminal would act on. */
static struct text printable_text(const json_t *string)
{
    struct text printable;
    snprintf(printable.text, sizeof printable.text, "%s", json_is_string(string) ? json_string_value(string) : "");
    for (char *byte = printable.text; *byte; byte++)
        if ((unsigned char)*byte < ' ' || *byte == 0x7f)
            *byte = '?';
    return printable;
}

#define TEXT(object, name) printable_text(json_object_get(object, name)).text

static double number(const json_t *object, const char *name)
{
    return json_number_value(json_object_get(object, name));
}

static void print_recording(const json_t *recording)
{
    printf("recording  %s", TEXT(recording, "state"));
    if (TEXT(recording, "file")[0])
        printf(", %s", TEXT(recording, "file"));
    if (number(recording, "history_s") > 0)
        printf(", %.1f s in memory", number(recording, "history_s"));
    if (TEXT(recording, "problem")[0])
        printf(": %s", TEXT(recording, "problem"));
    putchar('\n');
}

static void print_latency(const json_t *latency, double budget_us)
{
    static const char *const members[][2] = {
        { "p50", "median" }, { "p90", "90%" }, { "p99", "99%" }, { "p999", "99.9%" }, { "max", "longest" }
    };
    fputs("latency    ", stdout);
    if (number(latency, "count") == 0)
        fputs("no results", stdout);
    for (size_t i = 0; number(latency, "count") > 0 && i < sizeof members / sizeof *members; i++)
        printf("%s%s %s", i ? ", " : "", members[i][1],
               duration_text(llround(number(latency, members[i][0]) * 1000)).text);
    if (budget_us > 0)
        printf("; budget %s", duration_text(llround(budget_us * 1000)).text);
    putchar('\n');
}

/* One line while all is well. */
static void print_calibration(const json_t *calibration)
{
    const json_t *parameters = json_object_get(calibration, "parameters");
    printf("optics     %s\n", parameters ? TEXT(calibration, "summary") : "nothing fitted yet");
    for (size_t i = 0; json_is_true(json_object_get(calibration, "far")) && i < json_array_size(parameters); i++) {
        const json_t *parameter = json_array_get(parameters, i);
        if (!json_is_true(json_object_get(parameter, "far")))
            printf("           %-34s %s\n", TEXT(parameter, "name"), TEXT(parameter, "text"));
    }
}

static void print_counts(const json_t *status)
{
    const char *name;
    json_t *count;
    printf("\n%-22s %12s %10s\n", "counter", "in all", "a second");
    json_object_foreach(json_object_get(status, "counters"), name, count) printf(
        "%-22s %12.0f %10.1f\n", name, json_number_value(count), number(json_object_get(status, "rates_hz"), name));
    json_object_foreach(json_object_get(status, "flags"), name, count) if (json_number_value(count) > 0)
        printf("flag %-17s %12.0f\n", name, json_number_value(count));
    printf("\nRates and latency are of the last %.0f s.\n", number(status, "window_s"));
}

static void print_status(const json_t *status)
{
    const json_t *config = json_object_get(status, "config"), *reference = json_object_get(status, "reference");
    printf("state      %s, lock %s", TEXT(status, "state"), TEXT(status, "lock"));
    if (json_is_number(json_object_get(status, "last_pair_age_s")))
        printf(", last pair %s ago", duration_text(llround(number(status, "last_pair_age_s") * 1e9)).text);
    printf("\ndaemon     %s on %s, up %.0f s\n", TEXT(status, "version"), TEXT(status, "backend"),
           number(status, "uptime_s"));
    if (TEXT(status, "backend_warning")[0])
        printf("WARNING    %s\n", TEXT(status, "backend_warning"));
    printf("config     %s, generation %.0f%s\n", TEXT(config, "path"), number(config, "generation"),
           json_is_true(json_object_get(config, "accept_replayed")) ? ", accepts replayed frames" : "");
    printf("reference  %s", TEXT(reference, "source"));
    if (TEXT(reference, "name")[0])
        printf(" (CRC %08x)", (unsigned)json_integer_value(json_object_get(reference, "checksum")));
    putchar('\n');
    print_recording(json_object_get(status, "recording"));
    print_latency(json_object_get(status, "latency_us"), number(config, "budget_us"));
    print_calibration(json_object_get(status, "calibration"));
    print_counts(status);
}

static void print_reload(const json_t *reply)
{
    const json_t *changed = json_object_get(reply, "changed");
    printf("generation %.0f changes %s", number(reply, "generation"), json_array_size(changed) ? "" : "nothing");
    for (size_t i = 0; i < json_array_size(changed); i++)
        printf("%s%s", i ? ", " : "", printable_text(json_array_get(changed, i)).text);
    puts(json_is_true(json_object_get(reply, "kept_lock")) ? "; the lock is kept" : "; the sensor starts from zero");
}

static void print_reference(const json_t *reply)
{
    const json_t *means = json_object_get(reply, "reference_nm"), *errors = json_object_get(reply, "error_nm");
    printf("generation %.0f has this reference:\n%4s %10s %10s\n", number(reply, "generation"), "mode", "nm", "error");
    for (size_t i = 0; i < json_array_size(means); i++)
        printf("%4.0f %10.2f %10.2f\n", number(reply, "first_mode") + (double)i,
               json_number_value(json_array_get(means, i)), json_number_value(json_array_get(errors, i)));
}

void replies_print(enum control_command command, const json_t *reply)
{
    switch (command) {
    case CONTROL_STATUS:
        print_status(reply);
        break;
    case CONTROL_RELOAD:
        print_reload(reply);
        break;
    case CONTROL_PAUSE:
        puts("paused");
        break;
    case CONTROL_RESUME:
        puts("resumed");
        break;
    case CONTROL_RESET:
        puts("the next pair starts from zero");
        break;
    case CONTROL_SET_REFERENCE:
        print_reference(reply);
        break;
    case CONTROL_CLEAR_REFERENCE:
        printf("generation %.0f has no measured reference\n", number(reply, "generation"));
        break;
    default:
        print_recording(json_object_get(reply, "recording"));
    }
    const json_t *warnings = json_object_get(reply, "warnings");
    for (size_t i = 0; i < json_array_size(warnings); i++)
        command_warn("%s", printable_text(json_array_get(warnings, i)).text);
}
