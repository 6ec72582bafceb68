/* Resolves the six endpoints from settings and flags, and locks an ipc path for one daemon. */
#include "proto/control/endpoints.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/client/key_file.h"
#include "proto/shm/lane.h"

enum { OPTION_RUN_DIR = 0x1100, OPTION_KEY, OPTION_SERVER_KEY };

static const struct argp_option run_dir_options[] = {
    { "run-dir", OPTION_RUN_DIR, "DIR", 0,
      "The directory of the daemon's sockets (default: the config's sockets.run_dir, or $XDG_RUNTIME_DIR/phasediv)",
      0 },
    { 0 },
};

static error_t parse_run_dir(int key, char *arg, struct argp_state *state)
{
    if (key != OPTION_RUN_DIR)
        return ARGP_ERR_UNKNOWN;
    if (!arg[0])
        argp_error(state, "--run-dir is empty; expected a directory");
    *(const char **)state->input = arg;
    return 0;
}

const struct argp daemon_run_dir_argp = { .options = run_dir_options, .parser = parse_run_dir };

/* From the command line, of which a process has one. */
static struct {
    const char *own_path, *server_path;
} client_keys;

static const struct argp_option client_key_options[] = {
    { "key", OPTION_KEY, "FILE", 0, "For TCP: this client's NAME.key_secret, from `phasediv keygen`", 0 },
    { "server-key", OPTION_SERVER_KEY, "FILE", 0, "For TCP: the daemon's NAME.key", 0 },
    { 0 },
};

static error_t parse_client_key(int key, char *arg, struct argp_state *state)
{
    if (key == ARGP_KEY_INIT)
        state->child_inputs[0] = state->input;
    if (key == ARGP_KEY_END && !client_keys.own_path != !client_keys.server_path)
        argp_error(state, "--key and --server-key go together");
    if (key != OPTION_KEY && key != OPTION_SERVER_KEY)
        return ARGP_ERR_UNKNOWN;
    *(key == OPTION_KEY ? &client_keys.own_path : &client_keys.server_path) = arg;
    return 0;
}

const struct argp run_dir_argp = {
    .options = client_key_options,
    .parser = parse_client_key,
    .children = (const struct argp_child[]){ { .argp = &daemon_run_dir_argp }, { 0 } },
};

const char *endpoint_name(enum endpoint_role role)
{
    static const char *const names[ENDPOINT_ROLES] = { "frames",   "coefficients", "images",
                                                       "previews", "pairs",        "control" };
    return names[role];
}

/* Anyone may create a name in /tmp, so a directory there is used only if it is the user's own. */
static enum pd_status default_run_dir(char directory[PATH_MAX], struct pd_error *err)
{
    const char *runtime_dir = getenv("XDG_RUNTIME_DIR");
    if (runtime_dir && runtime_dir[0] == '/' && access(runtime_dir, W_OK) == 0) {
        snprintf(directory, PATH_MAX, "%s/phasediv", runtime_dir);
        return PD_OK;
    }
    snprintf(directory, PATH_MAX, "/tmp/phasediv-%u", (unsigned)geteuid());
    struct stat found;
    if ((mkdir(directory, 0700) != 0 && errno != EEXIST) || lstat(directory, &found) != 0 || !S_ISDIR(found.st_mode) ||
        found.st_uid != geteuid())
        return pd_fail(err, PD_ERR_CONFIG, "%s is not a directory of this user's; name another with --run-dir",
                       directory);
    return PD_OK;
}

static enum pd_status in_run_dir(char endpoint[ENDPOINT_BYTES], const char *run_dir, enum endpoint_role role,
                                 struct pd_error *err)
{
    char fallback[PATH_MAX], whole[PATH_MAX + ENDPOINT_BYTES];
    if (!run_dir[0]) {
        PD_TRY(default_run_dir(fallback, err));
        run_dir = fallback;
    }
    snprintf(whole, sizeof whole, "ipc://%s%s/%s", strchr("*@", run_dir[0]) ? "./" : "", run_dir, endpoint_name(role));
    PD_TRY(pd_endpoint_check(whole, err));
    memcpy(endpoint, whole, strlen(whole) + 1);
    return PD_OK;
}

/* One config serves both sides, but ZeroMQ binds to no host name and connects to no wildcard. */
static enum pd_status as_configured(char endpoint[ENDPOINT_BYTES], const char *configured, enum endpoint_role role,
                                    enum endpoint_side side, struct pd_error *err)
{
    static const char *const means_loopback[] = { "tcp://localhost:", "tcp://lo:", "tcp://*:", "tcp://0.0.0.0:" };
    struct pd_error why;
    if (pd_endpoint_check(configured, &why) != PD_OK)
        return pd_fail(err, PD_ERR_CONFIG, "sockets.%s: %s", endpoint_name(role), why.message);
    snprintf(endpoint, ENDPOINT_BYTES, "%s", configured);
    for (int i = 0; i < (side == ENDPOINTS_FOR_CLIENT ? 4 : 2); i++)
        if (strncmp(configured, means_loopback[i], strlen(means_loopback[i])) == 0)
            snprintf(endpoint, ENDPOINT_BYTES, "tcp://127.0.0.1%s", strrchr(configured, ':'));
    return PD_OK;
}

static const char *configured_endpoint(const struct pd_socket_settings *settings, enum endpoint_role role)
{
    const char *const configured[ENDPOINT_ROLES] = { settings->frames_endpoint, settings->coefficients_endpoint,
                                                     settings->images_endpoint, settings->previews_endpoint,
                                                     settings->pairs_endpoint,  settings->control_endpoint };
    return configured[role];
}

enum pd_status endpoints_check_access(const struct pd_socket_settings *settings, struct pd_error *err)
{
    const bool has_key = settings->key_path[0], has_list = settings->allowed_keys_path[0];
    if (has_key != has_list)
        return pd_fail(err, PD_ERR_CONFIG, "sockets.key_file and sockets.allowed_keys go together, and %s is missing",
                       has_key ? "allowed_keys" : "key_file");
    if (has_key && settings->is_insecure)
        return pd_fail(err, PD_ERR_CONFIG, "sockets.insecure contradicts sockets.key_file; remove one of them");
    for (int role = 0; role < ENDPOINT_ROLES && !has_key && !settings->is_insecure; role++) {
        char endpoint[ENDPOINT_BYTES];
        if (!configured_endpoint(settings, role)[0])
            continue;
        PD_TRY(as_configured(endpoint, configured_endpoint(settings, role), role, ENDPOINTS_FOR_DAEMON, err));
        if (!pd_endpoint_is_local(endpoint))
            return pd_fail(err, PD_ERR_CONFIG,
                           "sockets.%s is %s, which other machines may reach; set sockets.key_file and "
                           "sockets.allowed_keys (see `phasediv keygen --help`), or use 127.0.0.1, or set "
                           "sockets.insecure = true",
                           endpoint_name(role), endpoint);
    }
    return PD_OK;
}

enum pd_status endpoint_add_client_keys(char endpoint[ENDPOINT_BYTES], struct pd_error *err)
{
    if (!client_keys.own_path || !pd_endpoint_is_tcp(endpoint) || strchr(endpoint, '?'))
        return PD_OK;
    return pd_credentials_append(endpoint, ENDPOINT_BYTES, client_keys.own_path, client_keys.server_path, err);
}

/* The files are tried here, so that a mistake shows before the backend's warm-up. */
static enum pd_status secure_for_daemon(struct endpoints *endpoints, const struct pd_socket_settings *settings,
                                        struct pd_error *err)
{
    PD_TRY(endpoints_check_access(settings, err));
    if (!settings->key_path[0])
        return PD_OK;
    struct pd_error why;
    if (pd_key_file_read(&(struct pd_curve_keys){ 0 }, settings->key_path, PD_SECRET_KEY, &why) != PD_OK)
        return pd_fail(err, PD_ERR_CONFIG, "sockets.key_file: %s", why.message);
    if (pd_key_folder_search(&(struct pd_key_search){ 0 }, settings->allowed_keys_path, NULL, &why) != PD_OK)
        return pd_fail(err, PD_ERR_CONFIG, "sockets.allowed_keys: %s", why.message);
    for (int role = 0; role < ENDPOINT_ROLES; role++)
        if (pd_endpoint_is_tcp(endpoints->of[role]))
            PD_TRY(pd_credentials_append(endpoints->of[role], ENDPOINT_BYTES, settings->key_path, NULL, err));
    return PD_OK;
}

enum pd_status endpoints_resolve(struct endpoints *endpoints, const struct pd_socket_settings *settings,
                                 const char *run_dir, enum endpoint_side side, struct pd_error *err)
{
    static const struct pd_socket_settings unset;
    settings = settings ? settings : &unset;
    for (int role = 0; role < ENDPOINT_ROLES; role++) {
        const char *configured = configured_endpoint(settings, role);
        if (configured[0])
            PD_TRY(as_configured(endpoints->of[role], configured, role, side, err));
        else
            PD_TRY(in_run_dir(endpoints->of[role], run_dir ? run_dir : settings->run_dir, role, err));
        for (int other = 0; other < role; other++)
            if (strcmp(endpoints->of[other], endpoints->of[role]) == 0)
                return pd_fail(err, PD_ERR_CONFIG, "sockets.%s and sockets.%s are both %s; each needs its own",
                               endpoint_name(other), endpoint_name(role), endpoints->of[role]);
    }
    if (side == ENDPOINTS_FOR_DAEMON)
        return secure_for_daemon(endpoints, settings, err);
    for (int role = 0; role < ENDPOINT_ROLES; role++)
        PD_TRY(endpoint_add_client_keys(endpoints->of[role], err));
    return PD_OK;
}

static enum pd_status create_parents(const char *path, struct pd_error *err)
{
    char parent[ENDPOINT_BYTES];
    for (const char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        snprintf(parent, sizeof parent, "%.*s", (int)(slash - path), path);
        if (mkdir(parent, 0750) != 0 && errno != EEXIST)
            return pd_fail(err, PD_ERR_SYSTEM, "cannot create the directory %s: %s", parent, strerror(errno));
    }
    return PD_OK;
}

enum pd_status endpoint_file_beside(char *path, size_t size, const char *endpoint, const char *run_dir,
                                    const char *ending, struct pd_error *err)
{
    if (pd_endpoint_path(endpoint)) {
        snprintf(path, size, "%s%s", pd_endpoint_path(endpoint), ending);
        return PD_OK;
    }
    char fallback[PATH_MAX];
    if (!run_dir[0])
        PD_TRY(default_run_dir(fallback, err));
    if (snprintf(path, size, "%s/tcp-%d%s", run_dir[0] ? run_dir : fallback, pd_endpoint_port(endpoint), ending) >=
        ENDPOINT_BYTES)
        return pd_fail(err, PD_ERR_CONFIG, "the run directory's name is too long");
    return create_parents(path, err);
}

/* The lock file stays when the daemon goes: were it removed, two daemons could each lock a file of that name. */
static int open_lock(const char *path, int flags)
{
    char lock_path[ENDPOINT_BYTES + sizeof ".lock"];
    snprintf(lock_path, sizeof lock_path, "%s.lock", path);
    return open(lock_path, flags | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, 0660);
}

static enum pd_status lock_and_clear(const char *path, int lock_fd, struct pd_error *err)
{
    if (fcntl(lock_fd, F_OFD_SETLK, &(struct flock){ .l_type = F_WRLCK }) != 0)
        return errno == EAGAIN || errno == EACCES
                   ? pd_fail(err, PD_ERR_SYSTEM,
                             "another phasedivd is already using %s; stop it, or use another --run-dir", path)
                   : pd_fail(err, PD_ERR_SYSTEM, "cannot lock %s.lock: %s", path, strerror(errno));
    struct stat found;
    if (lstat(path, &found) != 0)
        return PD_OK;
    if (!S_ISSOCK(found.st_mode))
        return pd_fail(err, PD_ERR_CONFIG, "%s exists and is not a socket; move it, or put the sockets elsewhere",
                       path);
    if (unlink(path) != 0)
        return pd_fail(err, PD_ERR_SYSTEM, "cannot remove the stale socket %s: %s", path, strerror(errno));
    return PD_OK;
}

enum pd_status endpoint_claim(const char *endpoint, int *lock_fd, struct pd_error *err)
{
    const char *path = pd_endpoint_path(endpoint);
    *lock_fd = -1;
    if (!path)
        return PD_OK;
    PD_TRY(create_parents(path, err));
    const int fd = open_lock(path, O_RDWR | O_CREAT);
    if (fd < 0)
        return pd_fail(err, PD_ERR_SYSTEM, "cannot open %s.lock: %s", path, strerror(errno));
    const enum pd_status status = lock_and_clear(path, fd, err);
    if (status == PD_OK)
        *lock_fd = fd;
    else
        close(fd);
    return status;
}

bool endpoint_is_starting(const char *endpoint)
{
    if (pd_endpoint_lane(endpoint))
        return pd_lane_is_starting(endpoint);
    const char *path = pd_endpoint_path(endpoint);
    const int fd = path && access(path, F_OK) != 0 ? open_lock(path, O_RDONLY) : -1;
    if (fd < 0)
        return false;
    struct flock holder = { .l_type = F_RDLCK };
    const bool held = fcntl(fd, F_OFD_GETLK, &holder) == 0 && holder.l_type != F_UNLCK;
    close(fd);
    return held;
}
