/* What every command uses: options, messages, files, signals, menus and the progress line. */
#ifndef PD_CLI_COMMON_COMMAND_H
#define PD_CLI_COMMON_COMMAND_H

#include <argp.h>
#include <limits.h>
#include <stdbool.h>
#include <stdint.h>

#include "phasediv/error.h"
#include "proto/fits/writer.h"

enum command_exit {
    COMMAND_EXIT_OK = 0,
    COMMAND_EXIT_FAILURE = 1,
    COMMAND_EXIT_USAGE = 2, /* also what argp_error exits with */
};

/* argp children for -c, --config. Their input is a `const char **`. The first insists on the option. */
extern const struct argp command_config_argp, command_optional_config_argp;

/* An argp child for --backend. Its input is a `const char **`, left as it is when the option is not given. */
extern const struct argp command_backend_argp;

/* An argp child for --overwrite, for every command that writes a file. It takes no input. */
extern const struct argp command_overwrite_argp;
bool command_may_overwrite(void);

/* An option's value. Anything but a plain decimal number from min to max ends the program with a usage error.
 * `option` is its name, such as "--rate". */
double command_parse_real(const struct argp_state *state, const char *option, const char *text, double min, double max);
int64_t command_parse_integer(const struct argp_state *state, const char *option, const char *text, int64_t min,
                              int64_t max);

/* One line on standard error, after "phasediv: " or "phasediv: warning: ". */
__attribute__((format(printf, 1, 2))) void command_note(const char *format, ...);
__attribute__((format(printf, 1, 2))) void command_warn(const char *format, ...);

/* Fails if `output` is the file `input`, under any name, even with --overwrite. `input` may be NULL. */
enum pd_status command_protect_input(const char *output, const char *input, struct pd_error *err);

/* pd_fits_create as --overwrite allows. It defers signals, so that an interrupted run removes its unfinished file. */
enum pd_status command_create_fits(struct pd_fits_writer **writer, const char *path, struct pd_error *err);

/* Reads a whole text file, however an editor saved it, as pd_source_decode does. The caller frees *text. */
enum pd_status command_read_text(char **text, const char *path, size_t max_bytes, struct pd_error *err);

/* The path of another program in this one's folder. Fails unless it can be run. */
enum pd_status command_find_program(const char *name, char path[PATH_MAX], struct pd_error *err);

/* For a command with something to clean up: from now on SIGINT, SIGTERM, SIGHUP and SIGPIPE only interrupt system
 * calls and make command_interrupted() true. */
void command_defer_signals(void);
bool command_interrupted(void);

/* A command's last call. Ends the program by a deferred signal if one came. Otherwise flushes standard output, prints
 * the error if there is one, and gives the exit status. */
int command_finish(enum pd_status status, const struct pd_error *err);

/* ---- menu.c ---- */

#define MENU_MAX_ITEMS 16

/* Picks one of several commands by the first argument, and hands it the rest. */
struct menu {
    const char *program; /* as the user types it, such as "phasediv calibrate" */
    const char *help;    /* as argp's `doc` */
    struct menu_item {
        const char *name, *summary;
        int (*run)(int argc, char **argv); /* argv[0] is the program and the name */
    } items[MENU_MAX_ITEMS + 1];           /* ends with an empty one */
};

/* Returns the exit status. */
int menu_run(const struct menu *menu, int argc, char **argv);

/* ---- progress.c ---- */

/* A line on standard error. It appears only at a terminal, and only once the work has proved long. */
struct progress {
    const char *unit;
    int64_t total, start_ns, drawn_ns;
    bool at_terminal, on_screen;
};

/* `unit` is a plural, such as "pairs". A total of 0 means that the end is not known. */
struct progress progress_start(const char *unit, int64_t total);
void progress_update(struct progress *progress, int64_t done);

/* Takes the line off the screen: call it before printing anything else, and at the end. */
void progress_clear(struct progress *progress);

#endif
