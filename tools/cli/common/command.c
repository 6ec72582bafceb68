/* Shared options, checked numbers, messages, deferred signals and the exit status of every command. */
#include "tools/cli/common/command.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#include "config/source.h"

enum { OPTION_BACKEND = 0x1000, OPTION_OVERWRITE };

static const struct argp_option config_options[] = {
    { "config", 'c', "CFG", 0, "The instrument's config file", 0 },
    { 0 },
};

static error_t parse_optional_config(int key, char *arg, struct argp_state *state)
{
    const char **path = state->input;
    if (key != 'c')
        return ARGP_ERR_UNKNOWN;
    *path = arg;
    return 0;
}

static error_t parse_config(int key, char *arg, struct argp_state *state)
{
    const char **path = state->input;
    if (key == ARGP_KEY_END && !*path)
        argp_error(state, "no config file; name one with -c CFG");
    return parse_optional_config(key, arg, state);
}

const struct argp command_config_argp = { .options = config_options, .parser = parse_config };
const struct argp command_optional_config_argp = { .options = config_options, .parser = parse_optional_config };

static const struct argp_option backend_options[] = {
    { "backend", OPTION_BACKEND, "NAME", 0, "auto, fused, cufft or cpu (default: the config's compute.backend)", 0 },
    { 0 },
};

static error_t parse_backend(int key, char *arg, struct argp_state *state)
{
    const char **backend = state->input;
    if (key != OPTION_BACKEND)
        return ARGP_ERR_UNKNOWN;
    *backend = arg;
    return 0;
}

const struct argp command_backend_argp = { .options = backend_options, .parser = parse_backend };

static bool may_overwrite; /* from the command line, of which a process has one */

static const struct argp_option overwrite_options[] = {
    { "overwrite", OPTION_OVERWRITE, NULL, 0, "Replace an output file that exists", 0 },
    { 0 },
};

static error_t parse_overwrite(int key, char *arg, struct argp_state *state)
{
    (void)arg;
    (void)state;
    if (key != OPTION_OVERWRITE)
        return ARGP_ERR_UNKNOWN;
    may_overwrite = true;
    return 0;
}

const struct argp command_overwrite_argp = { .options = overwrite_options, .parser = parse_overwrite };

bool command_may_overwrite(void)
{
    return may_overwrite;
}

enum pd_status command_create_fits(struct pd_fits_writer **writer, const char *path, struct pd_error *err)
{
    const char *suffix = strrchr(path, '.');
    if (suffix && (strcasecmp(suffix, ".tif") == 0 || strcasecmp(suffix, ".tiff") == 0))
        return pd_fail(err, PD_ERR_INPUT, "%s: it would be written as FITS, not as a TIFF; name it .fits", path);
    command_defer_signals();
    return pd_fits_create(writer, path, may_overwrite, err);
}

/* Keeps out what strtod and strtoll would take besides: spaces, hexadecimal, "nan" and "inf". */
static bool is_made_of(const char *text, const char *allowed)
{
    return text[0] && strspn(text, allowed) == strlen(text);
}

double command_parse_real(const struct argp_state *state, const char *option, const char *text, double min, double max)
{
    char *end;
    const double value = strtod(text, &end);
    if (!is_made_of(text, "0123456789+-.eE") || *end || !(value >= min && value <= max))
        argp_error(state, "%s is '%s'; expected a number from %g to %g", option, text, min, max);
    return value;
}

int64_t command_parse_integer(const struct argp_state *state, const char *option, const char *text, int64_t min,
                              int64_t max)
{
    char *end;
    errno = 0;
    const int64_t value = strtoll(text, &end, 10);
    if (errno || !is_made_of(text, "0123456789+-") || *end || value < min || value > max)
        argp_error(state, "%s is '%s'; expected a whole number from %" PRId64 " to %" PRId64, option, text, min, max);
    return value;
}

__attribute__((format(printf, 2, 0))) static void print_line(const char *prefix, const char *format, va_list arguments)
{
    fputs(prefix, stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
}

void command_note(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    print_line("phasediv: ", format, arguments);
    va_end(arguments);
}

void command_warn(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    print_line("phasediv: warning: ", format, arguments);
    va_end(arguments);
}

enum pd_status command_protect_input(const char *output, const char *input, struct pd_error *err)
{
    struct stat out, in;
    if (input && stat(output, &out) == 0 && stat(input, &in) == 0 && out.st_dev == in.st_dev && out.st_ino == in.st_ino)
        return pd_fail(err, PD_ERR_INPUT, "%s: writing it would overwrite the input %s; choose another name", output,
                       input);
    return PD_OK;
}

enum pd_status command_find_program(const char *name, char path[PATH_MAX], struct pd_error *err)
{
    char own[PATH_MAX];
    if (!realpath("/proc/self/exe", own))
        return pd_fail(err, PD_ERR_SYSTEM, "cannot find this program's directory: %s", strerror(errno));
    snprintf(path, PATH_MAX, "%.*s/%s", (int)(strrchr(own, '/') - own), own, name);
    if (access(path, X_OK) != 0)
        return pd_fail(err, PD_ERR_SYSTEM, "cannot run %s: %s", path, strerror(errno));
    return PD_OK;
}

static _Atomic int deferred_signal; /* any thread may ask */

static void defer_signal(int number)
{
    deferred_signal = number;
}

void command_defer_signals(void)
{
    static const int numbers[] = { SIGINT, SIGTERM, SIGHUP, SIGPIPE };
    const struct sigaction deferring = { .sa_handler = defer_signal };
    for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++) {
        struct sigaction inherited;
        sigaction(numbers[i], NULL, &inherited);
        if (inherited.sa_handler != SIG_IGN) /* as under nohup */
            sigaction(numbers[i], &deferring, NULL);
    }
}

bool command_interrupted(void)
{
    return deferred_signal != 0;
}

int command_finish(enum pd_status status, const struct pd_error *err)
{
    const bool written = fflush(stdout) == 0 && !ferror(stdout);
    if (deferred_signal) {
        signal(deferred_signal, SIG_DFL);
        raise(deferred_signal);
    }
    if (status != PD_OK)
        command_note("error: %s", err->message);
    else if (!written)
        command_note("error: cannot write to standard output");
    return status == PD_OK && written ? COMMAND_EXIT_OK : COMMAND_EXIT_FAILURE;
}

enum pd_status command_read_text(char **text, const char *path, size_t max_bytes, struct pd_error *err)
{
    FILE *file = fopen(path, "rbe");
    if (!file)
        return pd_fail(err, PD_ERR_INPUT, "%s: cannot open it: %s", path, strerror(errno));
    char *bytes = malloc(max_bytes + 1);
    const size_t count = bytes ? fread(bytes, 1, max_bytes + 1, file) : 0;
    enum pd_status status;
    if (!bytes)
        status = pd_fail(err, PD_ERR_NOMEM, "%s: out of memory", path);
    else if (ferror(file))
        status = pd_fail(err, PD_ERR_INPUT, "%s: cannot read it: %s", path, strerror(errno));
    else if (count > max_bytes)
        status =
            pd_fail(err, PD_ERR_INPUT, "%s: too large; a text of this kind has at most %zu bytes", path, max_bytes);
    else
        status = pd_source_decode(text, path, bytes, count, err);
    free(bytes);
    fclose(file);
    return status;
}
