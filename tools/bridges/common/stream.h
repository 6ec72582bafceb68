/* Reads and writes ImageStreamIO streams, in which cacao and MagAO-X pass frames and commands.
 *
 * A `name` with a slash is a path. Any other is NAME.im.shm in $MILK_SHM_DIR, else /milk/shm, else /tmp. Times are on
 * CLOCK_MONOTONIC here, whatever the file holds. A stream starts as zeros, and belongs to one thread. */
#ifndef PD_BRIDGES_STREAM_H
#define PD_BRIDGES_STREAM_H

#include <limits.h>
#include <sys/types.h>

#include "tools/bridges/common/stream_layout.h"

/* Look this often whether a stream is still current. */
#define STREAM_CHECK_NS 50000000

struct stream {
    struct stream_header *header; /* NULL while it is closed */
    struct stream_layout layout;
    struct stream_header opened; /* as it was then */
    char path[PATH_MAX];
    int fd, mapping;
    int semaphore; /* the one that is claimed, or -1 */
    pid_t pid;
};

/* What the header says of the newest write. */
struct stream_mark {
    uint64_t count;
    int slice;
    struct stream_time time; /* of the acquisition, or else of the write. All zero if the writer states neither */
};

/* Closes it first. PD_ERR_TIMEOUT means that it is absent or not yet whole, and PD_ERR_INPUT that it is no stream that
 * can be used. `path` is set whatever the outcome. */
enum pd_status stream_open(struct stream *stream, const char *name, struct pd_error *err);

/* Makes one of zeros, which takes the place of any file of that name only once it is whole. It is locked. */
enum pd_status stream_create(struct stream *stream, const char *name, struct stream_shape shape, struct pd_error *err);
bool stream_was_made_here(const struct stream *stream); /* by stream_create, in any process */

void stream_close(struct stream *stream);

/* False once it is closed, removed, made anew or resized. It takes a system call. */
bool stream_is_current(const struct stream *stream);

/* Keeps other phasediv writers off it until it is closed. Fails with PD_ERR_SYSTEM if there is one. */
enum pd_status stream_lock(struct stream *stream, struct pd_error *err);
bool stream_is_locked_by_another(const struct stream *stream);

static inline void *stream_slice(const struct stream *stream, int slice)
{
    return (char *)stream->header + stream->layout.pixels + (size_t)slice * stream->layout.slice_bytes;
}

static inline int stream_slice_values(const struct stream *stream)
{
    const size_t count = stream->layout.slice_bytes / stream_type_bytes(stream->layout.shape.type);
    return count < INT_MAX ? (int)count : INT_MAX;
}

/* ---- Reading: look, copy from stream_slice, and keep the copy only if the write is still intact. ---- */

/* False during a write. */
bool stream_look(const struct stream *stream, struct stream_mark *mark);
bool stream_is_intact(const struct stream *stream, const struct stream_mark *mark);

/* A slice's values, of any type. */
void stream_convert(const struct stream *stream, int slice, float *values);

/* 0 for no time, or one in the future. The write is known to have come after `after_ns`, which tells a writer that
 * stamps UTC from one that stamps TAI. */
int64_t stream_monotonic_ns(struct stream_time time, int64_t after_ns);

/* Sleeps until a write is posted, or the deadline, and may return early. The first call claims a semaphore. */
void stream_wait(struct stream *stream, int64_t deadline_ns);

/* ---- Writing: begin, fill the slice that it returns, and end. ---- */

void *stream_begin(struct stream *stream);
void stream_end(struct stream *stream, int64_t acquisition_ns);

/* Both, for float32 or float64. */
void stream_write(struct stream *stream, const float *values, int64_t acquisition_ns);

#endif
