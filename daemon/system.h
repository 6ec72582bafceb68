/* What the daemon asks of the operating system: a log, real-time scheduling, and a folder to write in. */
#ifndef PD_DAEMON_SYSTEM_H
#define PD_DAEMON_SYSTEM_H

#include <pthread.h>
#include <syslog.h>

#include "config/config.h"

/* ---- log.c: lines on standard error. Any thread but the sensing one may write them. ---- */

/* `priority` is LOG_ERR, LOG_WARNING or LOG_INFO. It waits a moment for the line to be written, and no longer: a log
 * that nobody reads loses lines, and holds nothing up. */
__attribute__((format(printf, 2, 3))) void log_line(int priority, const char *format, ...);
/* Before the process ends: gives a slow reader a second more. */
void log_flush(void);

/* ---- realtime.c, for the main thread. A setting that is not permitted is a warning in the log. ---- */

/* Call it before any other thread exists: all inherit the result, those of ZeroMQ and CUDA too. */
void realtime_vacate_cpu(const struct pd_config *config);
void realtime_lock_memory(const struct pd_config *config);
/* Gives the sensing thread its core and its priority. */
void realtime_promote(const struct pd_config *config, pthread_t thread);

/* ---- folder.c: the recording folder, the one place where commands make the daemon write. ---- */

/* Creates the folder, if the config names one, and keeps other daemons out of it until *lock_fd is closed: each would
 * take the other's reference for its own. Without a folder *lock_fd is -1. */
enum pd_status folder_claim(const struct pd_config *config, int *lock_fd, struct pd_error *err);

/* Fails, with advice, if the config names none. */
enum pd_status folder_require(const struct pd_config *config, struct pd_error *err);

/* Waits for the disk to have the folder's names, which the sync of a file does not promise. Some file systems cannot,
 * so a failure is no error. */
void folder_sync(const char *folder);

#endif
