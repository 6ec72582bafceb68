/* Writes each log message as one line, with its priority in front if the journal is reading.
 *
 * A thread of its own does the writing, since a pipe, a terminal or a disk can block it for good. */
#include "daemon/system.h"

#include <signal.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "phasediv/clock.h"

#define TEXT_BYTES 2048
#define QUEUED_LINES 64
#define WAIT_NS 250000000
#define FLUSH_NS 1000000000

static struct {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct line {
        int priority;
        char text[TEXT_BYTES];
    } lines[QUEUED_LINES];
    uint64_t queued_count, written_count;
    unsigned lost_count;
    bool has_thread, is_blocked;
} backlog = { .lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER };

/* systemd names the journal's stream, since a child may inherit the variable and not the stream. */
static bool writes_to_journal(void)
{
    const char *named = getenv("JOURNAL_STREAM");
    struct stat ours;
    char own_name[48];
    if (!named || fstat(STDERR_FILENO, &ours) != 0)
        return false;
    snprintf(own_name, sizeof own_name, "%ju:%ju", (uintmax_t)ours.st_dev, (uintmax_t)ours.st_ino);
    return strcmp(named, own_name) == 0;
}

/* Past stdio, whose lock a blocked writer would hold against exit(). */
static void write_line(const struct line *line)
{
    const char *kind = line->priority == LOG_ERR ? "error: " : line->priority == LOG_WARNING ? "warning: " : "";
    char whole[TEXT_BYTES + 32];
    const int length = writes_to_journal()
                           ? snprintf(whole, sizeof whole, "<%d>%s%s\n", line->priority, kind, line->text)
                           : snprintf(whole, sizeof whole, "phasedivd: %s%s\n", kind, line->text);
    for (ssize_t done = 0, written = 1; done < length && written > 0; done += written)
        written = write(STDERR_FILENO, whole + done, (size_t)(length - done));
}

static void *write_lines(void *unused)
{
    pthread_mutex_lock(&backlog.lock);
    for (;;) {
        struct line line = { .priority = LOG_WARNING };
        const bool has_line = backlog.written_count < backlog.queued_count;
        if (has_line) {
            line = backlog.lines[backlog.written_count % QUEUED_LINES];
        } else if (backlog.lost_count) {
            snprintf(line.text, sizeof line.text, "%u lines were lost while the log was blocked", backlog.lost_count);
            backlog.lost_count = 0;
        } else {
            backlog.is_blocked = false;
            pthread_cond_wait(&backlog.changed, &backlog.lock);
            continue;
        }
        pthread_mutex_unlock(&backlog.lock);
        write_line(&line);
        pthread_mutex_lock(&backlog.lock);
        backlog.written_count += has_line;
        pthread_cond_broadcast(&backlog.changed);
    }
    return unused;
}

/* With the lock held, here and below. The thread takes no signal, and runs until the process ends. */
static bool start_thread(void)
{
    sigset_t all, before;
    pthread_t thread;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    const bool has_started = pthread_create(&thread, NULL, write_lines, NULL) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (has_started) {
        pthread_setname_np(thread, "log");
        pthread_detach(thread);
    }
    return has_started;
}

static void await_writing(int64_t wait_ns)
{
    const int64_t due_ns = pd_monotonic_ns() + wait_ns;
    const struct timespec due = { due_ns / 1000000000, due_ns % 1000000000 };
    const uint64_t count = backlog.queued_count;
    while (backlog.written_count < count && !backlog.is_blocked)
        if (pthread_cond_clockwait(&backlog.changed, &backlog.lock, CLOCK_MONOTONIC, &due) != 0)
            backlog.is_blocked = backlog.written_count < count;
}

void log_line(int priority, const char *format, ...)
{
    struct line line = { .priority = priority };
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line.text, sizeof line.text, format, arguments);
    va_end(arguments);
    for (char *byte = line.text; *byte; byte++) /* so that no name or request can add a line of its own */
        if ((unsigned char)*byte < ' ' || *byte == 0x7f)
            *byte = ' ';
    pthread_mutex_lock(&backlog.lock);
    backlog.has_thread = backlog.has_thread || start_thread();
    if (!backlog.has_thread) {
        write_line(&line);
    } else if (backlog.queued_count - backlog.written_count == QUEUED_LINES) {
        backlog.lost_count++;
    } else {
        backlog.lines[backlog.queued_count++ % QUEUED_LINES] = line;
        pthread_cond_broadcast(&backlog.changed);
        await_writing(WAIT_NS);
    }
    pthread_mutex_unlock(&backlog.lock);
}

void log_flush(void)
{
    pthread_mutex_lock(&backlog.lock);
    backlog.is_blocked = false;
    await_writing(FLUSH_NS);
    pthread_mutex_unlock(&backlog.lock);
}
