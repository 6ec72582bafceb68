/* Writes a config for a throwaway phasedivd, starts and stops it, and removes what it leaves. */
#include "tools/bench/service/private_daemon.h"

#include <errno.h>
#include <fcntl.h>
#include <libconfig.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "config/keys.h"
#include "config/source.h"
#include "proto/client/socket.h"
#include "tools/bench/folder.h"
#include "tools/cli/common/command.h"

#define STOP_TIMEOUT_MS 5000

static config_setting_t *entry_of(config_setting_t *channels, const struct pd_config *config, int channel)
{
    return config_setting_is_group(channels)
               ? channels
               : config_setting_get_elem(channels, (unsigned)config->entries[channel].index);
}

/* The daemon's config is in another folder, so it gets absolute paths. */
static enum pd_status write_absolute_path(config_setting_t *root, const struct pd_config *config,
                                          const struct pd_config_file *file, struct pd_error *err)
{
    struct path absolute;
    if (!realpath(file->path, absolute.text))
        return pd_fail(err, PD_ERR_SYSTEM, "cannot find %s: %s", file->path, strerror(errno));
    config_setting_t *group = config_setting_get_member(root, file->key->group);
    if (file->key->channel_stride)
        group = entry_of(group, config, file->channel);
    config_setting_set_string(config_setting_get_member(group, file->key->name), absolute.text);
    return PD_OK;
}

/* The instrument's config, less the groups that say how it is served: above all, less a real sensor's sockets. */
static enum pd_status write_instrument(const struct served_instrument *instrument, FILE *file, struct pd_error *err)
{
    static const char *const replaced[] = { "sockets", "realtime", "images",  "preview",  "latency",
                                            "service", "compute",  "pairing", "recording" };
    char *text = NULL, *clean = NULL;
    config_t tree;
    config_init(&tree);
    enum pd_status status =
        pd_source_decode(&text, "the config", instrument->config_text, instrument->config_bytes, err);
    if (status == PD_OK)
        status = pd_source_clean(&clean, "the config", text, err);
    if (status == PD_OK && !config_read_string(&tree, clean))
        status = pd_fail(err, PD_ERR_CONFIG, "the config: %s", config_error_text(&tree));
    config_setting_t *root = config_root_setting(&tree), *channels = config_setting_get_member(root, "channels");
    for (int i = 0; i < COUNT(replaced); i++)
        config_setting_remove(root, replaced[i]);
    for (int c = 0; channels && c < instrument->config->settings.channel_count; c++)
        if (!instrument->workload->settings.channels[c].has_origin) /* simulated frames may come cropped */
            config_setting_remove(entry_of(channels, instrument->config, c), "origin");
    for (int role = 0; role < PD_CONFIG_FILES && status == PD_OK; role++)
        if (instrument->config->files[role].path)
            status = write_absolute_path(root, instrument->config, &instrument->config->files[role], err);
    config_write(&tree, file);
    config_destroy(&tree);
    free(clean);
    free(text);
    return status;
}

static int longest_side_px(const struct workload *workload)
{
    const int channel_count = workload->settings.channel_count;
    int longest_px = 0;
    for (int i = 0; i < workload->count * channel_count; i++) {
        const struct pd_frame *frame = &workload->samples[i / channel_count].pair.frames[i % channel_count];
        const int side_px = frame->width_px > frame->height_px ? frame->width_px : frame->height_px;
        longest_px = side_px > longest_px ? side_px : longest_px;
    }
    return longest_px;
}

static enum pd_status write_config(const struct private_daemon *daemon, const struct served_instrument *instrument,
                                   const struct cores *cores, enum lane lane, const char *path, struct pd_error *err)
{
    FILE *file = fopen(path, "we");
    if (!file)
        return pd_fail(err, PD_ERR_SYSTEM, "cannot write %s: %s", path, strerror(errno));
    const enum pd_status status = write_instrument(instrument, file, err);
    const char *unique = strrchr(daemon->directory, '/') + 1;
    if (lane == LANE_SHM)
        fprintf(file,
                "sockets = { frames = \"shm://%s-frames\"; coefficients = \"shm://%s-coefficients\"; shm_frame_px = "
                "%d; };\n",
                unique, unique, longest_side_px(instrument->workload));
    fprintf(file, "images = { rate_hz = %d; };\n", PRIVATE_DAEMON_IMAGE_RATE_HZ);
    if (cores->pinned)
        fprintf(file, "realtime = { wait = \"spin\"; cpu = %d; };\n", cores->of[CORE_DAEMON]);
    else if (cores->spin)
        fputs("realtime = { wait = \"spin\"; };\n", file);
    if (fclose(file) != 0)
        return pd_fail(err, PD_ERR_SYSTEM, "cannot write %s: %s", path, strerror(errno));
    return status;
}

/* The child is in a group of its own, so that Ctrl-C reaches it only through this process, and never outlives it. */
static enum pd_status spawn(const struct private_daemon *daemon, const char *const *arguments, pid_t *pid,
                            struct pd_error *err)
{
    const int log = open(folder_file(daemon->directory, "log").text, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    const pid_t parent = getpid(), child = log < 0 ? -1 : fork();
    if (child == 0) {
        setpgid(0, 0);
        prctl(PR_SET_PDEATHSIG, SIGTERM);
        if (getppid() == parent && dup2(log, STDOUT_FILENO) >= 0 && dup2(log, STDERR_FILENO) >= 0)
            execv(arguments[0], (char *const *)arguments);
        _exit(EXIT_FAILURE);
    }
    const int failure = errno;
    if (log >= 0)
        close(log);
    if (child < 0)
        return pd_fail(err, PD_ERR_SYSTEM, "cannot start %s: %s", arguments[0], strerror(failure));
    *pid = child;
    return PD_OK;
}

enum pd_status private_daemon_serve(struct private_daemon *daemon, const struct served_instrument *instrument,
                                    const struct cores *cores, enum lane lane, const char *backend,
                                    struct pd_error *err)
{
    struct path program;
    struct pd_config config;
    PD_TRY(command_find_program("phasedivd", program.text, err));
    PD_TRY(folder_make(daemon->directory, err));
    const struct path path = folder_file(daemon->directory, "sensor.cfg");
    PD_TRY(write_config(daemon, instrument, cores, lane, path.text, err));
    PD_TRY(pd_config_load(&config, path.text, err));
    pd_config_release(&config); /* only the sockets matter */
    PD_TRY(endpoints_resolve(&daemon->endpoints, &config.sockets, daemon->directory, ENDPOINTS_FOR_CLIENT, err));
    const char *const arguments[] = {
        program.text, "-c", path.text, "--run-dir", daemon->directory, backend ? "--backend" : "--null-solver",
        backend,      NULL,
    };
    return spawn(daemon, arguments, &daemon->pid, err);
}

enum pd_status private_daemon_start(struct private_daemon *daemon, const struct bench *bench, const struct cores *cores,
                                    enum lane lane, const char *backend, struct pd_error *err)
{
    const struct served_instrument input = served_input(bench);
    return private_daemon_serve(daemon, &input, cores, lane, backend, err);
}

enum pd_status private_daemon_start_bridge(struct private_daemon *daemon, const char *const *arguments,
                                           struct pd_error *err)
{
    struct path program;
    PD_TRY(command_find_program("phasediv", program.text, err));
    const struct path path = folder_file(daemon->directory, "sensor.cfg");
    const char *all[2 * PD_MAX_CHANNELS] = { program.text, "bridge", "-c", path.text, "--run-dir", daemon->directory };
    for (int i = 6; i < COUNT(all) - 1 && *arguments; i++)
        all[i] = *arguments++;
    return spawn(daemon, all, &daemon->bridge_pid, err);
}

/* Leaves the last line in `line`. */
static void read_log(const struct private_daemon *daemon, bool pass_warnings_on, char *line, int line_bytes)
{
    FILE *log = fopen(folder_file(daemon->directory, "log").text, "re");
    while (log && fgets(line, line_bytes, log)) {
        line[strcspn(line, "\n")] = '\0';
        if (pass_warnings_on && strstr(line, "warning"))
            command_note("%s", line);
    }
    if (log)
        fclose(log);
}

enum pd_status private_daemon_check(struct private_daemon *daemon, struct pd_error *err)
{
    int how = 0;
    if (waitpid(daemon->pid, &how, WNOHANG) == 0)
        return PD_OK;
    daemon->pid = 0;
    char line[sizeof err->message] = "";
    read_log(daemon, false, line, sizeof line);
    return pd_fail(err, PD_ERR_SYSTEM, "the daemon ended with %s %d; its last words: %.900s",
                   WIFSIGNALED(how) ? "signal" : "status", WIFSIGNALED(how) ? WTERMSIG(how) : WEXITSTATUS(how), line);
}

static void end_process(pid_t pid)
{
    kill(pid, SIGTERM);
    for (int waited_ms = 0; waited_ms < STOP_TIMEOUT_MS; waited_ms++) {
        if (waitpid(pid, NULL, WNOHANG) != 0)
            return;
        usleep(1000);
    }
    kill(pid, SIGKILL);
    while (waitpid(pid, NULL, 0) < 0 && errno == EINTR)
        continue;
}

void private_daemon_stop(struct private_daemon *daemon)
{
    if (daemon->bridge_pid > 0)
        end_process(daemon->bridge_pid);
    if (daemon->pid > 0)
        end_process(daemon->pid);
    for (int role = 0; role < ENDPOINT_ROLES; role++)
        if (pd_endpoint_lane(daemon->endpoints.of[role])) /* a daemon that was killed leaves its segments */
            shm_unlink(pd_endpoint_lane(daemon->endpoints.of[role]) - 1);
    if (daemon->directory[0]) {
        char line[1024];
        read_log(daemon, true, line, sizeof line);
        folder_remove(daemon->directory);
    }
    *daemon = (struct private_daemon){ 0 };
}
