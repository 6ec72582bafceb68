/* The threads that share a linearisation. No sum crosses from one item to another, so it does not matter to any bit of
 * the result which thread takes which. */
#include <stdatomic.h>

#include "kernels/backends/cpu/cpu.h"
#include "kernels/math/helper.h"

struct member {
    struct pd_cpu_team *team;
    struct pd_helper *helper;
    struct pd_cpu_work work;
};

struct pd_cpu_team {
    const struct pd_cpu *cpu;
    pd_cpu_task *task;
    int parameters, end;
    atomic_int next;
    int count;
    struct member members[];
};

enum pd_status pd_cpu_start_threads(void *const *states, int state_count, int thread_count, struct pd_error *err)
{
    struct pd_cpu *owner = states[0];
    if (owner->team)
        return PD_OK;
    struct pd_cpu_team *team = calloc(1, sizeof *team + (size_t)thread_count * sizeof *team->members);
    if (!team)
        return pd_fail(err, PD_ERR_NOMEM, "no memory for %d threads", thread_count);
    team->count = thread_count;
    for (struct member *member = team->members; member < team->members + thread_count; member++) {
        member->team = team;
        const enum pd_status status = pd_cpu_open_work(&member->work, &owner->shape, owner->shape.grid_px)
                                          ? pd_helper_create(&member->helper, "columns", err)
                                          : pd_fail(err, PD_ERR_NOMEM, "no memory for %d threads", thread_count);
        if (status != PD_OK) {
            pd_cpu_end_threads(team);
            return status;
        }
    }
    owner->owns_team = true;
    owner->team = team;
    for (int i = 1; i < state_count; i++)
        ((struct pd_cpu *)states[i])->team = team;
    return PD_OK;
}

void pd_cpu_end_threads(struct pd_cpu_team *team)
{
    for (struct member *member = team->members; member < team->members + team->count; member++) {
        pd_helper_destroy(&member->helper);
        pd_cpu_close_work(&member->work);
    }
    free(team);
}

int pd_cpu_thread_count(const struct pd_cpu *cpu)
{
    return 1 + (cpu->team ? cpu->team->count : 0);
}

static void take_items(struct pd_cpu_team *team, struct pd_cpu_work *work)
{
    for (int item; (item = atomic_fetch_add(&team->next, 1)) < team->end;)
        team->task(team->cpu, work, team->parameters, item);
}

static void serve(void *argument)
{
    struct member *member = argument;
    take_items(member->team, &member->work);
}

void pd_cpu_share(struct pd_cpu *cpu, pd_cpu_task *task, int parameters, int first, int end)
{
    struct pd_cpu_team alone = { 0 }, *team = cpu->team ? cpu->team : &alone;
    team->cpu = cpu;
    team->task = task;
    team->parameters = parameters;
    team->end = end;
    atomic_store(&team->next, first);
    for (int i = 0; i < team->count; i++)
        pd_helper_start(team->members[i].helper, serve, &team->members[i]);
    take_items(team, &cpu->work);
    for (int i = 0; i < team->count; i++)
        pd_helper_wait(team->members[i].helper);
}
