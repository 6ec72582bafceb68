/* Reads the frames' size at the start, and writes it whenever it is learnt or forgotten. */
#include "daemon/geometry_file.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

#include "daemon/system.h"
#include "proto/control/endpoints.h"

#define OPEN_FLAGS (O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK)

static bool store(const char *path, const struct frame_geometry *geometry)
{
    if (!geometry->channels[0].width_px)
        return unlink(path) == 0 || errno == ENOENT;
    const int fd = open(path, O_WRONLY | O_CREAT | OPEN_FLAGS, 0660);
    if (fd < 0)
        return false;
    const bool is_whole = write(fd, geometry, sizeof *geometry) == sizeof *geometry;
    return close(fd) == 0 && is_whole;
}

static enum pd_status step(void *state, struct pd_error *err)
{
    (void)err;
    struct geometry_file *file = state;
    poll(&(struct pollfd){ .fd = file->worker.wake_fd, .events = POLLIN }, 1, -1);
    worker_clear_wake(&file->worker);
    if (!atomic_load(&file->is_unwritten))
        return PD_OK;
    if (!store(file->path, &file->geometry))
        log_line(LOG_WARNING, "a restart will not know the frames' size: %.900s: %s", file->path, strerror(errno));
    atomic_store(&file->is_unwritten, false);
    return PD_OK;
}

enum pd_status geometry_file_open(struct geometry_file *file, struct pairing *pairing, const struct pd_config *config,
                                  const char *control_endpoint, const char *run_dir, struct pd_error *err)
{
    if (config->recording.folder[0])
        snprintf(file->path, sizeof file->path, "%s/frame-size", config->recording.folder);
    else
        PD_TRY(endpoint_file_beside(file->path, sizeof file->path, control_endpoint,
                                    run_dir ? run_dir : config->sockets.run_dir, ".frame-size", err));
    const int fd = open(file->path, O_RDONLY | OPEN_FLAGS);
    if (fd >= 0) {
        if (read(fd, &file->geometry, sizeof file->geometry) == sizeof file->geometry)
            pairing_inherit_geometry(pairing, &file->geometry);
        close(fd);
    }
    return worker_init(&file->worker, step, file, err);
}

void geometry_file_follow(struct geometry_file *file, const struct pairing *pairing)
{
    const struct frame_geometry *geometry = pairing_geometry(pairing);
    if (atomic_load(&file->is_unwritten) || memcmp(geometry, &file->geometry, frame_geometry_bytes(geometry)) == 0)
        return;
    file->geometry = *geometry;
    atomic_store(&file->is_unwritten, true);
    worker_wake(&file->worker);
}
