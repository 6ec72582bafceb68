/* Refuses and cuts ZeroMQ's connections at their limits.
 *
 * ZeroMQ has no option for any of these, and aborts if an ipc socket cannot accept for want of a descriptor. Its
 * monitor tells of a connection only afterwards, and of a message's parts not at all. So the daemon defines the two C
 * library calls through which every client and every byte comes in, and the dynamic linker gives them to ZeroMQ. Both
 * run on ZeroMQ's one I/O thread, and cost the sensing thread nothing. */
#include "daemon/connections.h"

#include <errno.h>
#include <netinet/in.h>
#include <pthread.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include "daemon/intake.h"
#include "phasediv/clock.h"
#include "proto/control/json.h"
#include "proto/control/zmtp_meter.h"

#define MAX_SENDERS 64
#define MAX_CLIENTS 1024 /* of each other socket */
#define MAX_DESCRIPTORS 8192
#define OWN_DESCRIPTORS 128 /* for ZeroMQ itself, the GPU's driver and files */
#define MAX_SUBSCRIBER_BYTES (64 << 10)
#define SWEEP_INTERVAL_NS 100000000

struct connection {
    ino_t inode; /* 0 while there is none */
    enum endpoint_role role;
    uint64_t heard_at; /* in the order of all events */
    struct zmtp_meter meter;
};

static struct {
    const struct endpoints *endpoints;
    bool is_keyed[ENDPOINT_ROLES];
    uint64_t max_message_bytes;
    const _Atomic int64_t *drained_ns;
    struct counters *counters;

    pthread_mutex_t lock; /* held to change a connection's inode or role, and by another thread to read them */
    struct connection by_fd[MAX_DESCRIPTORS];
    int counts[ENDPOINT_ROLES];
    uint64_t event_count, unread_bytes;
    int64_t unread_since_ns, swept_ns;
} guard = { .lock = PTHREAD_MUTEX_INITIALIZER };

static _Thread_local bool is_io_thread;

ino_t socket_inode(int fd)
{
    struct stat file;
    return fstat(fd, &file) == 0 && S_ISSOCK(file.st_mode) ? file.st_ino : 0;
}

void connections_limit(const struct endpoints *endpoints, int max_message_bytes, const _Atomic int64_t *drained_ns,
                       struct counters *counters)
{
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){ files.rlim_max, files.rlim_max });
    for (int role = 0; role < ENDPOINT_ROLES; role++)
        guard.is_keyed[role] = pd_endpoint_is_tcp(endpoints->of[role]) && strchr(endpoints->of[role], '?');
    guard.max_message_bytes = (uint64_t)max_message_bytes;
    guard.drained_ns = drained_ns;
    guard.counters = counters;
    guard.endpoints = endpoints;
}

static void count_refusal(enum endpoint_role role, const char *reason)
{
    char text[160];
    snprintf(text, sizeof text, "a client of the socket '%s' %s", endpoint_name(role), reason);
    counters_add_logged(guard.counters, PD_COUNT_REFUSED_CLIENTS, text);
}

static void replace(int fd, struct connection next)
{
    struct connection *connection = &guard.by_fd[fd];
    pthread_mutex_lock(&guard.lock);
    guard.counts[connection->role] -= connection->inode != 0;
    guard.counts[next.role] += next.inode != 0;
    *connection = next;
    pthread_mutex_unlock(&guard.lock);
}

/* ZeroMQ closes the descriptor when it finds the connection ended. */
static void cut(int fd)
{
    if (socket_inode(fd) == guard.by_fd[fd].inode)
        shutdown(fd, SHUT_RDWR);
}

void connections_cut_keyed(void)
{
    pthread_mutex_lock(&guard.lock);
    for (int fd = 0; fd < MAX_DESCRIPTORS; fd++)
        if (guard.by_fd[fd].inode && guard.is_keyed[guard.by_fd[fd].role])
            cut(fd);
    pthread_mutex_unlock(&guard.lock);
}

/* Finds the connections that ZeroMQ has closed without reading their end. */
static void sweep(void)
{
    if (pd_monotonic_ns() - guard.swept_ns < SWEEP_INTERVAL_NS)
        return;
    for (int fd = 0; fd < MAX_DESCRIPTORS; fd++)
        if (guard.by_fd[fd].inode && socket_inode(fd) != guard.by_fd[fd].inode)
            replace(fd, (struct connection){ 0 });
    guard.swept_ns = pd_monotonic_ns();
}

/* Each socket has a share of the descriptors, so that a leak on one leaves the others open. */
static int max_connections(enum endpoint_role role)
{
    struct rlimit files = { MAX_DESCRIPTORS, MAX_DESCRIPTORS };
    getrlimit(RLIMIT_NOFILE, &files);
    const int descriptors = files.rlim_cur < MAX_DESCRIPTORS ? (int)files.rlim_cur : MAX_DESCRIPTORS;
    const int own = descriptors / 2 < OWN_DESCRIPTORS ? descriptors / 2 : OWN_DESCRIPTORS;
    const int share = (descriptors - own) / ENDPOINT_ROLES, max = role == ENDPOINT_FRAMES ? MAX_SENDERS : MAX_CLIENTS;
    return share < max ? share : max;
}

static void cut_longest_silent(enum endpoint_role role)
{
    const struct connection *found = NULL;
    for (const struct connection *one = guard.by_fd; one < guard.by_fd + MAX_DESCRIPTORS; one++)
        if (one->inode && one->role == role && (!found || one->heard_at < found->heard_at))
            found = one;
    if (!found)
        return;
    cut((int)(found - guard.by_fd));
    replace((int)(found - guard.by_fd), (struct connection){ 0 });
}

/* An operator has to get in to pause, so on the control socket it is an idle client that gives way. */
static bool admit(int fd, enum endpoint_role role)
{
    const int max = max_connections(role);
    if (fd < MAX_DESCRIPTORS)
        replace(fd, (struct connection){ 0 });
    if (guard.counts[role] >= max)
        sweep();
    const bool is_full = guard.counts[role] >= max;
    if (is_full || fd >= MAX_DESCRIPTORS) {
        char reason[96];
        snprintf(reason, sizeof reason, "was turned away at its limit of %d connections; does a program leak them?",
                 max);
        count_refusal(role, reason);
    }
    if (fd >= MAX_DESCRIPTORS || (is_full && role != ENDPOINT_CONTROL))
        return false;
    if (is_full)
        cut_longest_silent(role);
    replace(fd, (struct connection){ .inode = socket_inode(fd), .role = role, .heard_at = ++guard.event_count });
    return true;
}

/* ENDPOINT_ROLES for a listener that is not one of the daemon's. */
static enum endpoint_role role_of(int listener)
{
    union {
        struct sockaddr any;
        struct sockaddr_un file;
        struct sockaddr_in port; /* which IPv6 has in the same place */
    } own = { .file = { 0 } };
    if (!guard.endpoints || getsockname(listener, &own.any, &(socklen_t){ sizeof own }) != 0)
        return ENDPOINT_ROLES;
    enum endpoint_role role = 0;
    for (; role < ENDPOINT_ROLES; role++) {
        const char *endpoint = guard.endpoints->of[role], *path = pd_endpoint_path(endpoint);
        if (own.any.sa_family == AF_UNIX ? path && strncmp(path, own.file.sun_path, sizeof own.file.sun_path) == 0
                                         : pd_endpoint_port(endpoint) == ntohs(own.port.sin_port))
            break;
    }
    return role;
}

int connections_accept(int listener, struct sockaddr *address, socklen_t *length, int flags) __asm__("accept4");

/* ZeroMQ passes over ENFILE and ECONNABORTED. */
int connections_accept(int listener, struct sockaddr *address, socklen_t *length, int flags)
{
    const enum endpoint_role role = role_of(listener);
    const int fd = (int)syscall(SYS_accept4, listener, address, length, flags);
    if (role == ENDPOINT_ROLES)
        return fd;
    is_io_thread = true;
    if (fd < 0) {
        errno = errno == EAGAIN ? EAGAIN : ENFILE;
        return -1;
    }
    if (admit(fd, role))
        return fd;
    close(fd);
    errno = ECONNABORTED;
    return -1;
}

/* The queue is bounded by a count of messages, which may be far larger than those that it was sized for. */
static bool overfills_queue(size_t count)
{
    const int64_t drained_ns = atomic_load_explicit(guard.drained_ns, memory_order_relaxed);
    guard.unread_bytes = count + (drained_ns == guard.unread_since_ns ? guard.unread_bytes : 0);
    guard.unread_since_ns = drained_ns;
    return guard.unread_bytes > 2 * (uint64_t)INTAKE_QUEUE_BYTES + guard.max_message_bytes;
}

/* NULL, or why the client is to be cut off. */
static const char *excess_of(struct connection *connection, const uint8_t *bytes, size_t count)
{
    const enum endpoint_role role = connection->role;
    const struct zmtp_meter *meter = &connection->meter;
    if (role == ENDPOINT_FRAMES && overfills_queue(count))
        return "was cut off, as frames piled up during a long solve";
    if (guard.is_keyed[role])
        return NULL;
    zmtp_meter_feed(&connection->meter, bytes, count);
    if (meter->is_unreadable)
        return "was cut off, as it does not speak ZMTP 2 or 3";
    if (role != ENDPOINT_FRAMES && role != ENDPOINT_CONTROL)
        return meter->total_bytes > MAX_SUBSCRIBER_BYTES ? "was cut off for too many subscriptions" : NULL;
    return meter->multipart_bytes >
                   (role == ENDPOINT_FRAMES ? INTAKE_MIN_DISCONNECTING_BYTES : CONTROL_DISCONNECTING_BYTES)
               ? "was cut off for a long message of many parts"
               : NULL;
}

ssize_t connections_receive(int fd, void *bytes, size_t room, int flags) __asm__("recv");

ssize_t connections_receive(int fd, void *bytes, size_t room, int flags)
{
    const ssize_t count = syscall(SYS_recvfrom, fd, bytes, room, flags, NULL, NULL);
    if (!is_io_thread || count < 0 || fd >= MAX_DESCRIPTORS || !guard.by_fd[fd].inode)
        return count;
    struct connection *connection = &guard.by_fd[fd];
    connection->heard_at = ++guard.event_count;
    const char *excess = count ? excess_of(connection, bytes, (size_t)count) : NULL;
    if (count && !excess)
        return count;
    if (excess)
        count_refusal(connection->role, excess);
    replace(fd, (struct connection){ 0 });
    return 0; /* the end of the stream */
}
