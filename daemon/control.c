/* Receives requests on the ROUTER socket, and sends its own replies and those of the command thread. */
#include "daemon/control.h"

#include <string.h>

#include "daemon/system.h"
#include "phasediv/clock.h"
#include "proto/client/socket.h"

#define TICK_MS 50
#define QUEUED_REQUESTS 16

static void pass_on_replies(struct control *control)
{
    zmq_msg_t part;
    zmq_msg_init(&part);
    while (zmq_msg_recv(&part, control->to_queue, ZMQ_DONTWAIT) >= 0)
        zmq_msg_send(&part, control->socket, (zmq_msg_more(&part) ? ZMQ_SNDMORE : 0) | ZMQ_DONTWAIT);
    zmq_msg_close(&part);
}

/* False if nothing was waiting, or if its envelope is none that a reply could be sent in. */
static bool receive(struct control *control, struct envelope *from, zmq_msg_t *text)
{
    bool fits = true;
    for (from->part_count = 0; zmq_msg_recv(text, control->socket, ZMQ_DONTWAIT) >= 0;) {
        if (!zmq_msg_more(text))
            return fits;
        fits &= from->part_count < ENVELOPE_PARTS && zmq_msg_size(text) <= sizeof from->parts->bytes;
        if (fits) {
            from->parts[from->part_count].size = zmq_msg_size(text);
            memcpy(from->parts[from->part_count++].bytes, zmq_msg_data(text), zmq_msg_size(text));
        }
    }
    return false;
}

static enum pd_status pause_or_resume(struct control *control, const struct order *order, json_t *members,
                                      struct pd_error *err)
{
    PD_TRY(order_check(order, err));
    struct pd_error warning;
    if (pause_set(&control->components->pause, order->request.command == CONTROL_PAUSE, &warning) != PD_OK) {
        log_line(LOG_WARNING, "%s", warning.message);
        json_object_set_new(members, "warnings", json_pack("[o]", json_text(warning.message)));
    }
    return PD_OK;
}

static void serve(struct control *control, struct order *order, zmq_msg_t *text)
{
    struct pd_error why;
    json_t *members = json_object();
    enum pd_status status = control_request_parse(&order->request, zmq_msg_data(text), zmq_msg_size(text), &why);
    const enum control_command command = order->request.command;
    if (status == PD_OK)
        order->deadline =
            deadline_of(&order->request, arrival_estimator_earliest_ns(&control->arrivals, pd_monotonic_ns()),
                        zmq_msg_get(text, ZMQ_SRCFD));
    if (status == PD_OK && command == CONTROL_STATUS) {
        status_describe(&control->status, control->components, members);
    } else if (status == PD_OK && (command == CONTROL_PAUSE || command == CONTROL_RESUME)) {
        status = pause_or_resume(control, order, members, &why);
    } else if (status == PD_OK && zmq_send(control->to_queue, order, sizeof *order, ZMQ_DONTWAIT) >= 0) {
        json_decref(members);
        return;
    } else if (status == PD_OK) {
        status = pd_fail(&why, PD_ERR_TIMEOUT, "too many commands are waiting; nothing was changed");
    }
    reply_send(control->socket, &order->from, status, members, &why);
}

static enum pd_status step(void *state, struct pd_error *err)
{
    struct control *control = state;
    zmq_pollitem_t items[] = { { .fd = control->worker.wake_fd, .events = ZMQ_POLLIN },
                               { .socket = control->socket, .events = ZMQ_POLLIN },
                               { .socket = control->to_queue, .events = ZMQ_POLLIN } };
    const int64_t due_ns = pd_deadline_ns(TICK_MS);
    arrival_estimator_observe(&control->arrivals, (struct queue_poll){ pd_monotonic_ns(), 0, due_ns, true });
    const enum pd_status status = pd_socket_poll(items, 3, due_ns, err);
    if (status != PD_OK && status != PD_ERR_TIMEOUT)
        return status;
    if (items[0].revents)
        worker_clear_wake(&control->worker);
    intake_count_disconnects(&control->components->intake);
    status_follow(&control->status, control->components);
    pass_on_replies(control);

    struct order order = { 0 };
    zmq_msg_t text;
    zmq_msg_init(&text);
    if (receive(control, &order.from, &text))
        serve(control, &order, &text);
    zmq_msg_close(&text);
    return PD_OK;
}

enum pd_status control_open(struct control *control, void *context, struct components *components, struct pd_error *err)
{
    static const struct pd_socket_option options[] = {
        { ZMQ_MAXMSGSIZE, CONTROL_DISCONNECTING_BYTES },
        { ZMQ_RCVHWM, QUEUED_REQUESTS },
        { ZMQ_SNDHWM, QUEUED_REQUESTS },
        { 0 },
    };
    control->components = components;
    status_follow(&control->status, components);
    PD_TRY(worker_init(&control->worker, step, control, err));
    PD_TRY(command_queue_open(&control->queue, &control->to_queue, context, components, err));
    PD_TRY(pd_socket_open(&control->socket, context, ZMQ_ROUTER, options, err));
    return pd_socket_bind(control->socket, components->endpoints.of[ENDPOINT_CONTROL], err);
}

void control_close(struct control *control)
{
    if (control->socket)
        pass_on_replies(control);
    pd_socket_close(&control->socket);
    pd_socket_close(&control->to_queue);
    command_queue_close(&control->queue);
    worker_release(&control->worker);
}
