/* Takes orders from the control thread and from SIGHUP, and replies at once or when a slow command ends. */
#include "daemon/command_queue.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/system.h"
#include "proto/client/socket.h"

#define ENDPOINT "inproc://commands"
#define TICK_MS 50
#define QUEUED_ORDERS 64

enum pd_status order_check(const struct order *order, struct pd_error *err)
{
    const enum pd_status status = deadline_check(&order->deadline, err);
    if (status != PD_OK)
        log_line(LOG_WARNING, "%s: %s", control_command_name(order->request.command), err->message);
    return status;
}

void reply_send(void *socket, const struct envelope *to, enum pd_status status, json_t *members,
                const struct pd_error *why)
{
    json_t *root = json_pack("{sb}", "ok", status == PD_OK);
    if (status == PD_OK)
        json_object_update(root, members);
    else
        json_object_set_new(root, "error", json_text(why->message));
    char *text = json_dumps(root, JSON_COMPACT | JSON_REAL_PRECISION(9));
    json_decref(root);
    json_decref(members);
    bool is_taken = text != NULL;
    for (int i = 0; is_taken && i < to->part_count; i++)
        is_taken = zmq_send(socket, to->parts[i].bytes, to->parts[i].size, ZMQ_SNDMORE | ZMQ_DONTWAIT) >= 0;
    if (is_taken)
        zmq_send(socket, text, strlen(text), ZMQ_DONTWAIT);
    free(text);
}

/* The reply is left for later if the command `goes_on`. */
static void conclude(struct command_queue *queue, const struct envelope *to, bool goes_on, enum pd_status status,
                     json_t *members, const struct pd_error *why)
{
    if (goes_on)
        json_decref(members);
    else
        reply_send(queue->socket, to, status, members, why);
}

static void serve_order(struct command_queue *queue)
{
    struct order order;
    if (zmq_recv(queue->socket, &order, sizeof order, ZMQ_DONTWAIT) != sizeof order)
        return;
    struct pd_error why;
    json_t *members = json_object();
    const bool was_waiting_for_disk = queue->requests.record.is_waiting;
    enum pd_status status = order_check(&order, &why);
    if (status == PD_OK)
        status = requests_serve(&queue->requests, &order.request, &order.deadline, members, &why);
    const bool averages = status == PD_OK && order.request.command == CONTROL_SET_REFERENCE;
    const bool waits_for_disk = queue->requests.record.is_waiting && !was_waiting_for_disk;
    if (averages || waits_for_disk)
        *(averages ? &queue->waiting : &queue->waiting_for_disk) = order.from;
    conclude(queue, &order.from, averages || waits_for_disk, status, members, &why);
}

static void serve_signal(struct command_queue *queue)
{
    if (!atomic_exchange(&queue->owes_reload, false))
        return;
    log_line(LOG_INFO, "reloading on SIGHUP");
    json_t *unread = json_object();
    reload_config(queue->requests.components, &DEADLINE_NONE, unread, &(struct pd_error){ 0 });
    json_decref(unread);
}

static void follow_slow_commands(struct command_queue *queue)
{
    struct requests *requests = &queue->requests;
    struct pd_error why;
    if (requests->is_averaging) {
        json_t *members = json_object();
        const enum pd_status status = requests_finish(requests, members, &why);
        conclude(queue, &queue->waiting, requests->is_averaging, status, members, &why);
    }
    if (requests->record.is_waiting) {
        json_t *members = json_object();
        const enum pd_status status = record_commands_finish(&requests->record, requests->components, members, &why);
        conclude(queue, &queue->waiting_for_disk, requests->record.is_waiting, status, members, &why);
    }
}

static enum pd_status step(void *state, struct pd_error *err)
{
    struct command_queue *queue = state;
    zmq_pollitem_t items[] = { { .fd = queue->worker.wake_fd, .events = ZMQ_POLLIN },
                               { .socket = queue->socket, .events = ZMQ_POLLIN } };
    const enum pd_status status = pd_socket_poll(items, 2, pd_deadline_ns(TICK_MS), err);
    if (status != PD_OK && status != PD_ERR_TIMEOUT)
        return status;
    if (items[0].revents)
        worker_clear_wake(&queue->worker);
    follow_slow_commands(queue);
    serve_signal(queue);
    serve_order(queue);
    return PD_OK;
}

enum pd_status command_queue_open(struct command_queue *queue, void **other_end, void *context,
                                  struct components *components, struct pd_error *err)
{
    /* A connection within the process holds as many as both ends' marks together. */
    static const struct pd_socket_option receiving[] = { { ZMQ_RCVHWM, QUEUED_ORDERS / 2 }, { 0 } };
    static const struct pd_socket_option sending[] = { { ZMQ_SNDHWM, QUEUED_ORDERS / 2 }, { 0 } };
    queue->requests.components = components;
    queue->requests.record.waiter = &queue->worker;
    PD_TRY(worker_init(&queue->worker, step, queue, err));
    PD_TRY(pd_socket_open(&queue->socket, context, ZMQ_PAIR, receiving, err));
    PD_TRY(pd_socket_open(other_end, context, ZMQ_PAIR, sending, err));
    return zmq_bind(queue->socket, ENDPOINT) == 0 && zmq_connect(*other_end, ENDPOINT) == 0
               ? PD_OK
               : pd_socket_fail(err, "open the queue of commands");
}

void command_queue_close(struct command_queue *queue)
{
    pd_socket_close(&queue->socket);
    worker_release(&queue->worker);
}

void command_queue_ask_reload(struct command_queue *queue)
{
    atomic_store(&queue->owes_reload, true);
    worker_wake(&queue->worker);
}
