/* Maps a stream's file, and follows the rules by which its writer and readers share it. */
#include "tools/bridges/common/stream.h"

#include <errno.h>
#include <fcntl.h>
#include <semaphore.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "phasediv/clock.h"

/* ThreadSanitizer does not model fences. These order what passes between processes, which it does not see either. */
#if defined(__SANITIZE_THREAD__) && !defined(__clang__)
#pragma GCC diagnostic ignored "-Wtsan"
#endif

#define ENDING ".im.shm"
#define SEMAPHORES 10
#define TRACES 10
#define MAX_POSTS 10
#define POLL_NS 200000 /* without a semaphore */
#define SECOND_NS INT64_C(1000000000)
#define MIN_DATE_S 1000000000 /* an earlier time counts from a camera's power-up */
#define MAX_DATE_S 9000000000
#define MAX_MAPPINGS 80 /* both ends of every channel's, and some */

/* The one keyword of a stream that was made here. */
static const struct keyword {
    char name[16], type;
    _Alignas(8) char text[16];
    uint64_t count;
    char comment[80];
} maker = { "CREATOR", 'S', "phasediv", 0, "The program that made this stream" };
_Static_assert(sizeof maker == STREAM_KEYWORD_BYTES, "the keyword is the format's");

/* ---- Writers that make a stream anew in place shorten its file, and touching a lost page raises SIGBUS. ---- */

static struct mapping {
    _Atomic(char *) start;
    atomic_size_t bytes;
    atomic_bool is_cut;
} mappings[MAX_MAPPINGS];

static void replace_lost_pages(int number, siginfo_t *info, void *context)
{
    (void)context;
    for (struct mapping *one = mappings; one < mappings + MAX_MAPPINGS; one++) {
        char *start = one->start;
        if (start && (uintptr_t)info->si_addr - (uintptr_t)start < one->bytes &&
            mmap(start, one->bytes, PROT_READ | PROT_WRITE, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == start) {
            one->is_cut = true;
            return;
        }
    }
    signal(number, SIG_DFL);
    raise(number);
}

/* The stream takes the descriptor, if this succeeds. */
static enum pd_status map(struct stream *stream, int fd, struct pd_error *err)
{
    sigaction(SIGBUS, &(struct sigaction){ .sa_sigaction = replace_lost_pages, .sa_flags = SA_SIGINFO }, NULL);
    const size_t bytes = stream->layout.file_bytes;
    char *start = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (start == MAP_FAILED)
        return pd_fail(err, PD_ERR_SYSTEM, "%s: cannot map it: %s", stream->path, strerror(errno));
    for (int i = 0; i < MAX_MAPPINGS; i++) {
        if (!atomic_compare_exchange_strong(&mappings[i].start, &(char *){ NULL }, start))
            continue;
        mappings[i].bytes = bytes;
        mappings[i].is_cut = false;
        stream->header = (struct stream_header *)start;
        stream->mapping = i;
        stream->fd = fd;
        stream->semaphore = -1;
        stream->pid = getpid();
        return PD_OK;
    }
    munmap(start, bytes);
    return pd_fail(err, PD_ERR_SYSTEM, "%s: more than %d streams are open", stream->path, MAX_MAPPINGS);
}

static void *part(const struct stream *stream, size_t offset)
{
    return (char *)stream->header + offset;
}

static bool is_folder(const char *path)
{
    struct stat file;
    return path && stat(path, &file) == 0 && S_ISDIR(file.st_mode);
}

static size_t stem_length(const char *name)
{
    const size_t length = strlen(name), ending = strlen(ENDING);
    return length > ending && strcmp(name + length - ending, ENDING) == 0 ? length - ending : length;
}

static enum pd_status locate(struct stream *stream, const char *name, struct pd_error *err)
{
    stream_close(stream);
    const char *stated = getenv("MILK_SHM_DIR");
    const char *folder = is_folder(stated) ? stated : is_folder("/milk/shm") ? "/milk/shm" : "/tmp";
    const bool is_path = strchr(name, '/');
    const int length = snprintf(stream->path, sizeof stream->path, "%s%s%.*s" ENDING, is_path ? "" : folder,
                                is_path ? "" : "/", (int)stem_length(name), name);
    const size_t own_length = stem_length(is_path ? strrchr(name, '/') + 1 : name);
    if (own_length < 1 || own_length >= STREAM_NAME_BYTES || length + 8 >= (int)sizeof stream->path)
        return pd_fail(err, PD_ERR_CONFIG, "the stream '%.200s' needs a name of 1 to %d bytes", name,
                       STREAM_NAME_BYTES - 1);
    return PD_OK;
}

static enum pd_status read_header(struct stream *stream, int fd, struct pd_error *err)
{
    struct stat file;
    struct pd_error why;
    if (fstat(fd, &file) != 0 || !S_ISREG(file.st_mode))
        return pd_fail(err, PD_ERR_INPUT, "%s: it is not a plain file", stream->path);
    /* Its maker writes the version last. */
    if (pread(fd, &stream->opened, sizeof stream->opened, 0) != sizeof stream->opened || !stream->opened.version[0])
        return pd_fail(err, file.st_size && file.st_size < (off_t)sizeof stream->opened ? PD_ERR_INPUT : PD_ERR_TIMEOUT,
                       "%s: it has no stream's header", stream->path);
    if (stream_parse(&stream->layout, &stream->opened, (size_t)file.st_size, &why) != PD_OK)
        return pd_fail(err, why.status, "%s: %s", stream->path, why.message);
    return PD_OK;
}

enum pd_status stream_open(struct stream *stream, const char *name, struct pd_error *err)
{
    PD_TRY(locate(stream, name, err));
    const int fd = open(stream->path, O_RDWR | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0 && errno == ENOENT)
        return pd_fail(err, PD_ERR_TIMEOUT, "%s: there is no such stream", stream->path);
    if (fd < 0)
        return pd_fail(err, PD_ERR_SYSTEM, "%s: cannot open it for writing, as even a reader must: %s", stream->path,
                       strerror(errno));
    enum pd_status status = read_header(stream, fd, err);
    if (status == PD_OK)
        status = map(stream, fd, err);
    if (status != PD_OK)
        close(fd);
    return status;
}

/* From CLOCK_MONOTONIC. It is read again if the thread was held up between the two clocks. */
static int64_t offset_ns(clockid_t clock)
{
    for (int64_t allowed_ns = 2000;; allowed_ns *= 2) {
        struct timespec now;
        const int64_t before_ns = pd_monotonic_ns();
        clock_gettime(clock, &now);
        const int64_t taken_ns = pd_monotonic_ns() - before_ns;
        if (taken_ns < allowed_ns)
            return now.tv_sec * SECOND_NS + now.tv_nsec - before_ns - taken_ns / 2;
    }
}

static struct stream_time time_of(int64_t ns)
{
    return (struct stream_time){ ns / SECOND_NS, ns % SECOND_NS };
}

static enum pd_status fill_new_file(struct stream *stream, int fd, const char *draft, struct pd_error *err)
{
    struct stat file;
    const int error = posix_fallocate(fd, 0, (off_t)stream->layout.file_bytes);
    if (error || fstat(fd, &file) != 0)
        return pd_fail(err, PD_ERR_SYSTEM, "%s: cannot make it: %s", stream->path, strerror(error ? error : errno));
    PD_TRY(map(stream, fd, err));
    stream->opened.inode = file.st_ino;
    memcpy(stream->header, &stream->opened, sizeof stream->opened);
    memcpy(part(stream, stream->layout.keywords), &maker, sizeof maker);
    for (int i = 0; i <= SEMAPHORES; i++)
        sem_init((sem_t *)part(stream, stream->layout.semaphores) + i, 1, 0);
    PD_TRY(stream_lock(stream, err));
    if (rename(draft, stream->path) != 0)
        return pd_fail(err, PD_ERR_SYSTEM, "%s: cannot make it: %s", stream->path, strerror(errno));
    return PD_OK;
}

enum pd_status stream_create(struct stream *stream, const char *name, struct stream_shape shape, struct pd_error *err)
{
    PD_TRY(locate(stream, name, err));
    struct stream_header *header = memset(&stream->opened, 0, sizeof stream->opened);
    const char *own_name = strrchr(stream->path, '/') + 1;
    memcpy(header->version, STREAM_VERSION, sizeof STREAM_VERSION);
    memcpy(header->name, own_name, stem_length(own_name));
    header->axis_count = shape.is_ring || shape.slice_count > 1 ? 3 : 2;
    header->size[0] = (uint32_t)shape.width;
    header->size[1] = (uint32_t)shape.height;
    header->size[2] = header->axis_count == 3 ? (uint32_t)shape.slice_count : 0;
    header->element_count = (uint64_t)shape.width * (uint64_t)shape.height * (uint64_t)shape.slice_count;
    header->type = (uint8_t)shape.type;
    header->pixel_bytes = header->element_count * stream_type_bytes(shape.type);
    header->image_type = shape.is_ring ? STREAM_TIMED_RING : 0;
    header->creation = header->access = time_of(pd_monotonic_ns() + offset_ns(CLOCK_TAI));
    header->creator_pid = getpid();
    header->is_shared = 1;
    header->location = -1;
    header->semaphore_count = SEMAPHORES;
    header->trace_count = TRACES;
    header->keyword_count = 1;
    PD_TRY(stream_lay_out(&stream->layout, header, sizeof *header, err));

    char draft[PATH_MAX + 32];
    snprintf(draft, sizeof draft, "%s.%d", stream->path, header->creator_pid);
    unlink(draft); /* of an earlier process with this id */
    const int fd = open(draft, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (fd < 0)
        return pd_fail(err, PD_ERR_SYSTEM, "%s: cannot make it: %s", stream->path, strerror(errno));
    const enum pd_status status = fill_new_file(stream, fd, draft, err);
    if (status != PD_OK) {
        if (!stream->header)
            close(fd);
        stream_close(stream);
        unlink(draft);
    }
    return status;
}

bool stream_was_made_here(const struct stream *stream)
{
    return stream->layout.keyword_count == 1 &&
           memcmp(part(stream, stream->layout.keywords), (const char *)&maker, offsetof(struct keyword, count)) == 0;
}

/* The version, the shape and the time of creation. */
static bool is_as_opened(const struct stream *stream)
{
    const size_t first = offsetof(struct stream_header, axis_count), end = offsetof(struct stream_header, access);
    return stream->header->version[0] &&
           memcmp(part(stream, first), (const char *)&stream->opened + first, end - first) == 0 &&
           !mappings[stream->mapping].is_cut;
}

static _Atomic int32_t *reader_of(const struct stream *stream, int semaphore)
{
    return (_Atomic int32_t *)part(stream, stream->layout.readers) + semaphore;
}

void stream_close(struct stream *stream)
{
    if (!stream->header)
        return;
    if (stream->semaphore >= 0 && is_as_opened(stream))
        atomic_compare_exchange_strong(reader_of(stream, stream->semaphore), &(int32_t){ stream->pid }, 0);
    mappings[stream->mapping].bytes = 0;
    mappings[stream->mapping].start = NULL;
    munmap(stream->header, stream->layout.file_bytes);
    close(stream->fd);
    stream->header = NULL;
}

bool stream_is_current(const struct stream *stream)
{
    struct stat named, own;
    return stream->header && stat(stream->path, &named) == 0 && fstat(stream->fd, &own) == 0 &&
           named.st_dev == own.st_dev && named.st_ino == own.st_ino &&
           (size_t)own.st_size == stream->layout.file_bytes && is_as_opened(stream);
}

enum pd_status stream_lock(struct stream *stream, struct pd_error *err)
{
    if (fcntl(stream->fd, F_OFD_SETLK, &(struct flock){ .l_type = F_WRLCK, .l_len = 1 }) != 0)
        return pd_fail(err, PD_ERR_SYSTEM, "%s: another phasediv is writing to it; stop that one first", stream->path);
    return PD_OK;
}

bool stream_is_locked_by_another(const struct stream *stream)
{
    struct flock lock = { .l_type = F_WRLCK, .l_len = 1 };
    return fcntl(stream->fd, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

/* A writer adds to cnt0 before it clears `write`, so in this order no write escapes both. */
static uint64_t writes_begun_since(const struct stream *stream, uint64_t count)
{
    atomic_thread_fence(memory_order_acquire);
    const bool is_writing = stream->header->write;
    const uint64_t ended = stream->header->cnt0 - count;
    return ended < UINT64_MAX ? ended + is_writing : ended;
}

static bool is_date(struct stream_time time)
{
    return time.s >= MIN_DATE_S && time.s < MAX_DATE_S && time.ns >= 0 && time.ns < SECOND_NS;
}

bool stream_look(const struct stream *stream, struct stream_mark *mark)
{
    const struct stream_header *header = stream->header;
    const uint64_t count = header->cnt0, slices = (uint64_t)stream->layout.shape.slice_count;
    if (header->write)
        return false;
    *mark = (struct stream_mark){ .count = count, .slice = (int)(header->cnt1 % slices) };
    const struct stream_time *own = part(stream, stream->layout.slice_times), none = { 0 };
    const bool has_own = stream->layout.slice_times;
    const struct stream_time times[] = { header->acquisition, has_own ? own[mark->slice] : none, header->written,
                                         has_own ? own[slices + (size_t)mark->slice] : none };
    for (size_t i = sizeof times / sizeof *times; i-- > 0;)
        mark->time = is_date(times[i]) ? times[i] : mark->time;
    return writes_begun_since(stream, count) == 0;
}

/* A ring's slice lasts until the writer comes round. A frame grabber may be filling one more than it has announced. */
bool stream_is_intact(const struct stream *stream, const struct stream_mark *mark)
{
    const struct stream_shape *shape = &stream->layout.shape;
    const int spare_count = shape->is_ring && shape->slice_count > 2 ? shape->slice_count - 2 : 0;
    return writes_begun_since(stream, mark->count) <= (uint64_t)spare_count && is_as_opened(stream);
}

void stream_convert(const struct stream *stream, int slice, float *restrict values)
{
    const void *pixels = stream_slice(stream, slice);
    const int count = stream_slice_values(stream);
#define CONVERT(name, type)                                                                                            \
    case name:                                                                                                         \
        for (int i = 0; i < count; i++)                                                                                \
            values[i] = (float)((const type *)pixels)[i];                                                              \
        break
    switch (stream->layout.shape.type) {
        CONVERT(STREAM_U8, uint8_t);
        CONVERT(STREAM_I8, int8_t);
        CONVERT(STREAM_U16, uint16_t);
        CONVERT(STREAM_I16, int16_t);
        CONVERT(STREAM_U32, uint32_t);
        CONVERT(STREAM_I32, int32_t);
        CONVERT(STREAM_U64, uint64_t);
        CONVERT(STREAM_I64, int64_t);
        CONVERT(STREAM_F32, float);
        CONVERT(STREAM_F64, double);
    }
#undef CONVERT
}

int64_t stream_monotonic_ns(struct stream_time time, int64_t after_ns)
{
    if (!is_date(time))
        return 0;
    const int64_t stated_ns = time.s * SECOND_NS + time.ns, tai_ns = stated_ns - offset_ns(CLOCK_TAI);
    const int64_t now_ns = pd_monotonic_ns();
    if (tai_ns >= after_ns - SECOND_NS) /* a little ahead is the jitter of the conversion, or of a camera's clock */
        return tai_ns <= now_ns ? tai_ns : tai_ns < now_ns + POLL_NS ? now_ns : 0;
    const int64_t utc_ns = stated_ns - offset_ns(CLOCK_REALTIME);
    if (utc_ns >= after_ns - SECOND_NS && utc_ns < now_ns + POLL_NS)
        return utc_ns <= now_ns ? utc_ns : now_ns;
    return tai_ns > 0 ? tai_ns : 1;
}

/* From the last, since readers that claim none use the first few.
 *
 * A sem_t counts its sleepers. One whose wait ends after the file was made anew in place takes that count below zero,
 * and no later post wakes anybody. So it starts afresh, with one post that stands for any that it had. */
static void claim_semaphore(struct stream *stream)
{
    for (int i = stream->layout.semaphore_count - 1; i >= 0 && stream->semaphore < 0; i--) {
        int32_t holder = *reader_of(stream, i);
        if ((holder <= 0 || getpgid(holder) < 0) &&
            atomic_compare_exchange_strong(reader_of(stream, i), &holder, stream->pid))
            stream->semaphore = i;
    }
    if (stream->semaphore >= 0)
        sem_init((sem_t *)part(stream, stream->layout.semaphores) + stream->semaphore, 1, 1);
}

void stream_wait(struct stream *stream, int64_t deadline_ns)
{
    if (stream->header && stream->semaphore < 0 && is_as_opened(stream))
        claim_semaphore(stream);
    const bool is_posted = stream->header && stream->semaphore >= 0 && is_as_opened(stream);
    const int64_t poll_ns = stream->header && !is_posted ? pd_monotonic_ns() + POLL_NS : deadline_ns;
    const struct stream_time end = time_of(poll_ns < deadline_ns ? poll_ns : deadline_ns);
    const struct timespec deadline = { end.s, end.ns };
    if (!is_posted) {
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &deadline, NULL);
        return;
    }
    sem_t *semaphore = (sem_t *)part(stream, stream->layout.semaphores) + stream->semaphore;
    if (sem_clockwait(semaphore, CLOCK_MONOTONIC, &deadline) == 0)
        for (int i = 0; i < MAX_POSTS && sem_trywait(semaphore) == 0;)
            i++;
}

static int next_slice(const struct stream *stream)
{
    return (int)((stream->header->cnt1 + 1) % (uint64_t)stream->layout.shape.slice_count);
}

void *stream_begin(struct stream *stream)
{
    stream->header->write = 1;
    atomic_thread_fence(memory_order_seq_cst);
    return stream_slice(stream, next_slice(stream));
}

void stream_end(struct stream *stream, int64_t acquisition_ns)
{
    struct stream_header *header = stream->header;
    const struct stream_layout *layout = &stream->layout;
    const int64_t to_tai_ns = offset_ns(CLOCK_TAI);
    const size_t slice = (size_t)next_slice(stream), slices = (size_t)layout->shape.slice_count;
    header->written = time_of(pd_monotonic_ns() + to_tai_ns);
    header->acquisition = acquisition_ns > 0 ? time_of(acquisition_ns + to_tai_ns) : header->written;
    if (layout->slice_times) {
        struct stream_time *times = part(stream, layout->slice_times);
        times[slice] = header->acquisition;
        times[slices + slice] = header->written;
        ((uint64_t *)(times + 2 * slices))[slice] = header->cnt0 + 1;
    }
    header->cnt1 = slice;
    header->cnt0++;
    header->write = 0;
    if (!is_as_opened(stream))
        return;
    sem_t *semaphores = part(stream, layout->semaphores);
    for (int i = 0; i <= layout->semaphore_count; i++) {
        int posts;
        if (sem_getvalue(&semaphores[i], &posts) == 0 && posts < MAX_POSTS && sem_post(&semaphores[i]) == 0 &&
            i < layout->semaphore_count)
            ((int32_t *)part(stream, layout->writers))[i] = stream->pid;
    }
}

void stream_write(struct stream *stream, const float *values, int64_t acquisition_ns)
{
    if (!is_as_opened(stream))
        return;
    void *slice = stream_begin(stream);
    if (stream->layout.shape.type == STREAM_F32)
        memcpy(slice, values, stream->layout.slice_bytes);
    for (int i = 0; stream->layout.shape.type == STREAM_F64 && i < stream_slice_values(stream); i++)
        ((double *)slice)[i] = values[i];
    stream_end(stream, acquisition_ns);
}
