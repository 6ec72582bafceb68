/* Two semaphores. Each side polls before it sleeps, so at a high rate neither makes a system call. */
#include "kernels/math/helper.h"

#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "phasediv/clock.h"

/* For the next job: longer than a pair's period at the rates where a wake would matter. */
#define IDLE_POLLING_NS 200000
/* For a job's end: longer than most take on a GPU. */
#define BUSY_POLLING_NS 2000000

struct pd_helper {
    pthread_t thread;
    sem_t started, ended;
    void (*job)(void *); /* NULL ends the thread */
    void *argument;
    bool is_busy; /* as far as the owner knows */
};

static void take(sem_t *semaphore, int64_t polling_ns)
{
    for (const int64_t end_ns = pd_monotonic_ns() + polling_ns; pd_monotonic_ns() < end_ns;)
        if (sem_trywait(semaphore) == 0)
            return;
    while (sem_wait(semaphore) != 0) { /* a signal's handler has run */
    }
}

static void *serve(void *argument)
{
    struct pd_helper *helper = argument;
    /* Such a thread does not take the core from the one that wakes it. */
    pthread_setschedparam(pthread_self(), SCHED_BATCH, &(struct sched_param){ 0 });
    for (take(&helper->started, 0); helper->job; take(&helper->started, IDLE_POLLING_NS)) {
        helper->job(helper->argument);
        sem_post(&helper->ended);
    }
    return NULL;
}

enum pd_status pd_helper_create(struct pd_helper **helper, const char *name, struct pd_error *err)
{
    struct pd_helper *made = calloc(1, sizeof *made);
    if (!made)
        return pd_fail(err, PD_ERR_NOMEM, "no memory for the %s thread", name);
    sem_init(&made->started, 0, 0);
    sem_init(&made->ended, 0, 0);
    sigset_t all, own;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &own); /* signals are for the program's threads */
    const int failure = pthread_create(&made->thread, NULL, serve, made);
    pthread_sigmask(SIG_SETMASK, &own, NULL);
    if (failure) {
        free(made);
        return pd_fail(err, PD_ERR_SYSTEM, "cannot start the %s thread: %s", name, strerror(failure));
    }
    pthread_setname_np(made->thread, name);
    *helper = made;
    return PD_OK;
}

void pd_helper_destroy(struct pd_helper **helper)
{
    if (!*helper)
        return;
    pd_helper_wait(*helper);
    pd_helper_start(*helper, NULL, NULL);
    pthread_join((*helper)->thread, NULL);
    sem_destroy(&(*helper)->started);
    sem_destroy(&(*helper)->ended);
    free(*helper);
    *helper = NULL;
}

void pd_helper_start(struct pd_helper *helper, void (*job)(void *), void *argument)
{
    helper->job = job;
    helper->argument = argument;
    helper->is_busy = true;
    sem_post(&helper->started);
}

bool pd_helper_is_done(struct pd_helper *helper)
{
    helper->is_busy = helper->is_busy && sem_trywait(&helper->ended) != 0;
    return !helper->is_busy;
}

void pd_helper_wait(struct pd_helper *helper)
{
    if (helper->is_busy)
        take(&helper->ended, BUSY_POLLING_NS);
    helper->is_busy = false;
}

int64_t pd_helper_work_ns(const struct pd_helper *helper)
{
    clockid_t clock;
    struct timespec used = { 0 };
    if (pthread_getcpuclockid(helper->thread, &clock) == 0)
        clock_gettime(clock, &used);
    return used.tv_sec * INT64_C(1000000000) + used.tv_nsec;
}
