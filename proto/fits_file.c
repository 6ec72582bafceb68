#include "proto/fits_file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <spawn.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static bool has_signature(int fd, const char *signature)
{
    char start[16];
    const size_t length = strlen(signature);
    return pread(fd, start, length, 0) == (ssize_t)length && memcmp(start, signature, length) == 0;
}

static enum pd_status check_is_fits(int fd, const char *path, struct pd_error *err)
{
    static const struct {
        const char *signature, *format;
    } others[] = {
        { "BZh", "a bzip2 archive; unpack it first" },
        { "\xFD\x37zXZ", "an xz archive; unpack it first" },
        { "\x28\xB5\x2F\xFD", "a zstd archive; unpack it first" },
        { "PK\x03\x04", "a zip archive; unpack it first" },
        { "\x89PNG", "a PNG picture" },
        { "\xFF\xD8\xFF", "a JPEG picture" },
        { "II*", "a TIFF picture" },
        { "\x93NUMPY", "a NumPy array" },
    };
    char first;
    if (has_signature(fd, "SIMPLE "))
        return PD_OK;
    if (pread(fd, &first, 1, 0) == 0)
        return pd_fail(err, PD_ERR_INPUT, "%s: the file is empty", path);
    for (size_t i = 0; i < sizeof others / sizeof *others; i++)
        if (has_signature(fd, others[i].signature))
            return pd_fail(err, PD_ERR_INPUT, "%s: not a FITS file, but %s", path, others[i].format);
    return pd_fail(err, PD_ERR_INPUT, "%s: not a FITS file: it does not start with SIMPLE", path);
}

/* Returns an errno value. gzip reads `packed`, and writes to the pipe whose other end is *output. */
static int start_gzip(int packed, pid_t *process, int *output)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return errno;
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, packed, STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
    char *const arguments[] = { "gzip", "-dc", NULL };
    const int failure = posix_spawnp(process, arguments[0], &actions, NULL, arguments, environ);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    if (failure)
        close(ends[0]);
    *output = ends[0];
    return failure;
}

static enum pd_status copy_unpacked(int from, int to, const char *path, const char *folder, struct pd_error *err)
{
    char buffer[1 << 16];
    for (int64_t total_bytes = 0;;) {
        const ssize_t count = TEMP_FAILURE_RETRY(read(from, buffer, sizeof buffer));
        if (count == 0)
            return PD_OK;
        errno = count < 0 ? errno : ENOSPC; /* a short write sets none */
        if (count < 0 || write(to, buffer, (size_t)count) != count)
            return pd_fail(err, PD_ERR_SYSTEM, "%s: cannot unpack it into %s: %s; set TMPDIR to another folder", path,
                           folder, strerror(errno));
        if (total_bytes == 0)
            PD_TRY(check_is_fits(to, path, err));
        total_bytes += count;
        if (total_bytes >> 30 >= PD_FITS_MAX_UNPACKED_GIB)
            return pd_fail(err, PD_ERR_INPUT, "%s: it unpacks to more than %d GiB; gunzip it first", path,
                           PD_FITS_MAX_UNPACKED_GIB);
    }
}

static enum pd_status unpack(int packed, int *plain, const char *path, struct pd_error *err)
{
    const char *folder = getenv("TMPDIR");
    if (!folder || !folder[0])
        folder = P_tmpdir;
    char name[PATH_MAX];
    snprintf(name, sizeof name, "%s/phasediv-XXXXXX", folder);
    *plain = mkostemp(name, O_CLOEXEC);
    if (*plain < 0)
        return pd_fail(err, PD_ERR_SYSTEM, "%s: cannot unpack it into %s: %s; set TMPDIR to another folder", path,
                       folder, strerror(errno));
    unlink(name);

    pid_t process = 0;
    int output = -1, outcome = 0;
    const int failure = start_gzip(packed, &process, &output);
    if (failure)
        return pd_fail(err, PD_ERR_SYSTEM, "%s: cannot run gzip to unpack it: %s", path, strerror(failure));
    const enum pd_status status = copy_unpacked(output, *plain, path, folder, err);
    close(output); /* which ends gzip, if it has more to write */
    TEMP_FAILURE_RETRY(waitpid(process, &outcome, 0));
    /* gzip's status 2 is a warning, such as for padding after the data. */
    if (status == PD_OK && !(WIFEXITED(outcome) && (WEXITSTATUS(outcome) == 0 || WEXITSTATUS(outcome) == 2)))
        return pd_fail(err, PD_ERR_INPUT, "%s: the gzip data is truncated or damaged", path);
    return status;
}

enum pd_status pd_fits_file_open(int *fd, const char *path, struct pd_error *err)
{
    struct stat file;
    *fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* a pipe must not block */
    if (*fd < 0 || fstat(*fd, &file) != 0)
        return pd_fail(err, PD_ERR_INPUT, "%s: cannot open it: %s", path, strerror(errno));
    if (!S_ISREG(file.st_mode))
        return pd_fail(err, PD_ERR_INPUT, "%s: it is %s, not a FITS file", path,
                       S_ISDIR(file.st_mode) ? "a directory" : "a pipe or a device");
    if (has_signature(*fd, "\x1F\x8B")) {
        const int packed = *fd;
        const enum pd_status status = unpack(packed, fd, path, err);
        close(packed);
        PD_TRY(status);
    }
    return check_is_fits(*fd, path, err);
}
