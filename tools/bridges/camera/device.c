/* Opens a camera, takes its frames, and notices when it has gone. */
#include "tools/bridges/camera/device.h"

#include <arpa/inet.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "phasediv/clock.h"

#define BUFFERS 8
#define GVCP_PORT 3956
#define MIN_SOCKET_BYTES (1 << 20)
#define SECOND_NS 1000000000
#define WALL_STEP_NS 1000000
#define SILENCE_NS (SECOND_NS / 4) /* after which the camera is asked whether it is there */

/* Connecting a datagram socket sends nothing, and has the kernel choose the interface. */
static enum pd_status find_interface(struct in_addr camera, struct in_addr *interface, struct pd_error *err)
{
    struct sockaddr_in address = { .sin_family = AF_INET, .sin_port = htons(GVCP_PORT), .sin_addr = camera };
    socklen_t size = sizeof address;
    const int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    const bool is_routed = fd >= 0 && connect(fd, (struct sockaddr *)&address, size) == 0 &&
                           getsockname(fd, (struct sockaddr *)&address, &size) == 0;
    const int cause = errno;
    if (fd >= 0)
        close(fd);
    *interface = address.sin_addr;
    return is_routed ? PD_OK : pd_fail(err, PD_ERR_SYSTEM, "no interface leads to it: %s", g_strerror(cause));
}

/* Aravis looks for a name by a broadcast on every interface. An address is opened without one. */
static enum pd_status connect_camera(struct device *device, struct pd_error *err)
{
    GError *error = NULL;
    struct in_addr address, interface;
    if (inet_pton(AF_INET, device->name, &address) != 1) {
        device->camera = arv_camera_new(device->name, &error);
        return aravis_check(&error, PD_ERR_SYSTEM, "not found among those that `arv-tool-0.8` lists", err);
    }
    PD_TRY(find_interface(address, &interface, err));
    g_autoptr(GInetAddress) ours = g_inet_address_new_from_bytes((guint8 *)&interface, G_SOCKET_FAMILY_IPV4);
    g_autoptr(GInetAddress) theirs = g_inet_address_new_from_bytes((guint8 *)&address, G_SOCKET_FAMILY_IPV4);
    g_autoptr(ArvDevice) opened = arv_gv_device_new(ours, theirs, &error);
    if (!error)
        device->camera = arv_camera_new_with_device(opened, &error);
    return aravis_check(&error, PD_ERR_SYSTEM, "no answer", err);
}

static void note_loss(ArvDevice *source, gpointer device)
{
    (void)source;
    atomic_store(&((struct device *)device)->is_lost, true);
}

/* Reads the exposure time, or from a camera that has none, anything. */
static enum pd_status ask(struct device *device, struct pd_error *err)
{
    GError *error = NULL;
    if (arv_camera_is_exposure_time_available(device->camera, NULL))
        device->duration_ns = (int64_t)(1e3 * CLAMP(arv_camera_get_exposure_time(device->camera, &error), 0, 1e12));
    else
        arv_camera_get_payload(device->camera, &error);
    if (error)
        atomic_store(&device->is_lost, true);
    device->asked_ns = device->heard_ns = pd_monotonic_ns();
    return aravis_check(&error, PD_ERR_SYSTEM, "no answer", err);
}

static enum pd_status read_shape(struct device *device, struct pd_error *err)
{
    GError *error = NULL;
    struct raw_frame *shape = &device->shape;
    arv_camera_get_region(device->camera, &device->x_px, &device->y_px, &shape->width_px, &shape->height_px, &error);
    const ArvPixelFormat code = error ? 0 : arv_camera_get_pixel_format(device->camera, &error);
    PD_TRY(aravis_check(&error, PD_ERR_SYSTEM, "cannot read its region and pixel format", err));
    if (!(shape->format = pixel_format_find(code))) {
        const char *name = arv_camera_get_pixel_format_as_string(device->camera, NULL);
        return pd_fail(err, PD_ERR_CONFIG, "its PixelFormat is %s; with --set PixelFormat=NAME, choose %s",
                       name ? name : "unknown", PIXEL_FORMAT_NAMES);
    }
    if (MIN(shape->width_px, shape->height_px) < 1 || MAX(shape->width_px, shape->height_px) > PD_MAX_PLANE_PX)
        return pd_fail(err, PD_ERR_CONFIG, "its frames are %d x %d pixels; --set a Width and Height of 1 to %d",
                       shape->width_px, shape->height_px, PD_MAX_PLANE_PX);
    return PD_OK;
}

static enum pd_status configure(struct device *device, struct pd_error *err)
{
    ArvDevice *raw = arv_camera_get_device(device->camera);
    if (ARV_IS_GV_DEVICE(raw) && !arv_gv_device_is_controller(ARV_GV_DEVICE(raw)))
        return pd_fail(err, PD_ERR_SYSTEM, "another program controls it, or one that was killed still does");
    g_signal_connect(raw, "control-lost", G_CALLBACK(note_loss), device);
    /* A program that was killed has left it running, with its features locked. */
    arv_camera_stop_acquisition(device->camera, NULL);
    arv_camera_set_range_check_policy(device->camera, ARV_RANGE_CHECK_POLICY_ENABLE);
    /* The settings worked once on the camera as it then was, so that state comes first. They may load another. */
    PD_TRY(features_restore(&device->kept, raw, false, err));
    for (int i = 0; i < device->setting_count; i++)
        PD_TRY(features_apply(raw, device->settings[i], err));
    PD_TRY(features_restore(&device->kept, raw, true, err));
    PD_TRY(read_shape(device, err));
    const char *control = arv_camera_get_string(device->camera, "ExposureAuto", NULL);
    device->has_auto_exposure = control && strcmp(control, "Off") != 0;
    return features_keep(&device->kept, raw, err);
}

static enum pd_status start(struct device *device, struct pd_error *err)
{
    GError *error = NULL;
    const guint payload_bytes = arv_camera_get_payload(device->camera, &error);
    PD_TRY(aravis_check(&error, PD_ERR_SYSTEM, "cannot read its PayloadSize", err));
    if (payload_bytes < raw_frame_bytes(&device->shape) || payload_bytes > INT_MAX / BUFFERS)
        return pd_fail(err, PD_ERR_CONFIG, "its PayloadSize is %u bytes; its region needs %zu, and the limit is %d",
                       payload_bytes, raw_frame_bytes(&device->shape), INT_MAX / BUFFERS);
    /* Aravis would give root a packet socket, whose ring holds packets back for milliseconds. */
    if (arv_camera_is_gv_device(device->camera))
        arv_camera_gv_set_stream_options(device->camera, ARV_GV_STREAM_OPTION_PACKET_SOCKET_DISABLED);
    device->stream = arv_camera_create_stream(device->camera, NULL, NULL, &error);
    PD_TRY(aravis_check(&error, PD_ERR_SYSTEM, "cannot open its stream", err));
    if (ARV_IS_GV_STREAM(device->stream))
        g_object_set(device->stream, "socket-buffer", ARV_GV_STREAM_SOCKET_BUFFER_FIXED, "socket-buffer-size",
                     MAX(MIN_SOCKET_BYTES, 4 * (int)payload_bytes), NULL);
    for (int i = 0; i < BUFFERS; i++)
        arv_stream_push_buffer(device->stream, arv_buffer_new_allocate(payload_bytes));
    arv_camera_set_acquisition_mode(device->camera, ARV_ACQUISITION_MODE_CONTINUOUS, NULL); /* some have no other */
    arv_camera_start_acquisition(device->camera, &error);
    return aravis_check(&error, PD_ERR_SYSTEM, "cannot start it", err);
}

/* From the wall clock to ours. In this order, a delay between the two readings can only make a time later. */
static int64_t wall_offset_ns(void)
{
    const int64_t wall_ns = 1000 * g_get_real_time();
    return pd_monotonic_ns() - wall_ns;
}

enum pd_status device_open(struct device *device, struct pd_error *err)
{
    atomic_store(&device->is_lost, false);
    device->stamps = (struct stamps){ 0 };
    device->incomplete_run = 0;
    device->wall_offset_ns = wall_offset_ns();
    static GMutex parser; /* Aravis reads every camera's XML with one static state */
    g_mutex_lock(&parser);
    const enum pd_status connected = connect_camera(device, err);
    g_mutex_unlock(&parser);
    PD_TRY(connected);
    const enum pd_status status = configure(device, err);
    /* A setting that failed because the camera went is not the user's fault. */
    PD_TRY(ask(device, err));
    return status == PD_OK ? start(device, err) : status;
}

void device_close(struct device *device)
{
    if (device->stream && !atomic_load(&device->is_lost))
        arv_camera_stop_acquisition(device->camera, NULL);
    g_clear_object(&device->lent);
    g_clear_object(&device->stream);
    g_clear_object(&device->camera);
}

/* Aravis notes the wall time of a frame's first packet. One arrival that is too early would age every later frame,
 * while a late one is passed over. So the present serves for the frames that may be from before that clock was set. */
static int64_t arrival_ns(struct device *device, ArvBuffer *buffer)
{
    const int64_t before_ns = device->wall_offset_ns;
    device->wall_offset_ns = wall_offset_ns();
    if (llabs(device->wall_offset_ns - before_ns) > WALL_STEP_NS)
        device->unsure_frames = BUFFERS;
    if (device->unsure_frames == 0)
        return MIN((int64_t)arv_buffer_get_system_timestamp(buffer) + device->wall_offset_ns, device->heard_ns);
    device->unsure_frames--;
    return device->heard_ns;
}

static enum pd_status check_shape(const struct device *device, ArvBuffer *buffer, struct pd_error *err)
{
    const ArvBufferPayloadType type = arv_buffer_get_payload_type(buffer);
    if (type != ARV_BUFFER_PAYLOAD_TYPE_IMAGE && type != ARV_BUFFER_PAYLOAD_TYPE_EXTENDED_CHUNK_DATA)
        return pd_fail(err, PD_ERR_CONFIG, "it sends payloads of type %d, not images; --set ChunkModeActive=false",
                       type);
    int x_px, y_px, width_px, height_px;
    arv_buffer_get_image_region(buffer, &x_px, &y_px, &width_px, &height_px);
    const struct raw_frame *shape = &device->shape;
    /* Makers differ on whether a frame's offset counts binned pixels, so the first frame's is the one to keep. */
    const bool has_moved = device->stamps.has_last && (x_px != device->x_px || y_px != device->y_px);
    if (has_moved || width_px != shape->width_px || height_px != shape->height_px ||
        arv_buffer_get_image_pixel_format(buffer) != shape->format->code)
        return pd_fail(err, PD_ERR_INPUT,
                       "its frames changed from %d x %d pixels at (%d, %d) in format %#x to %d x %d at (%d, %d) in %#x",
                       shape->width_px, shape->height_px, device->x_px, device->y_px, shape->format->code, width_px,
                       height_px, x_px, y_px, arv_buffer_get_image_pixel_format(buffer));
    return PD_OK;
}

static enum pd_status judge(struct device *device, ArvBuffer *buffer, struct device_frame *frame, struct pd_error *err)
{
    *frame = (struct device_frame){ .verdict = FRAME_INCOMPLETE, .raw = device->shape };
    size_t size = 0;
    if (arv_buffer_get_status(buffer) == ARV_BUFFER_STATUS_SUCCESS) {
        PD_TRY(check_shape(device, buffer, err));
        arv_buffer_get_image_region(buffer, &device->x_px, &device->y_px, NULL, NULL);
        frame->raw.bytes = arv_buffer_get_data(buffer, &size);
#if ARAVIS_CHECK_VERSION(0, 8, 23) /* earlier ones, such as Ubuntu 22.04's, do not tell */
        arv_buffer_get_image_padding(buffer, &frame->raw.padding_bytes, NULL);
#endif
    }
    /* A frame that ends early counts as a success, with an older frame's pixels in the rest of the buffer. */
    if (frame->raw.padding_bytes < 0 || size < raw_frame_bytes(&frame->raw)) {
        device->incomplete_run++;
        return PD_OK;
    }
    const struct stamp stamp = { arv_buffer_get_frame_id(buffer),
                                 (int64_t)(arv_buffer_get_timestamp(buffer) % INT64_MAX), arrival_ns(device, buffer),
                                 device->duration_ns };
    uint64_t skipped = 0;
    frame->verdict = stamps_date(&device->stamps, &stamp, &frame->exposure, &skipped) ? FRAME_WHOLE : FRAME_REPEATED;
    frame->missed = skipped - MIN(skipped, device->incomplete_run);
    device->incomplete_run = 0;
    return PD_OK;
}

enum pd_status device_next(struct device *device, int timeout_ms, struct device_frame *frame, struct pd_error *err)
{
    if (device->lent)
        arv_stream_push_buffer(device->stream, g_steal_pointer(&device->lent));
    if (atomic_load(&device->is_lost))
        return pd_fail(err, PD_ERR_SYSTEM, "it was unplugged or restarted");
    const int64_t now_ns = pd_monotonic_ns();
    if (now_ns - device->heard_ns > SILENCE_NS || (device->has_auto_exposure && now_ns - device->asked_ns > SECOND_NS))
        PD_TRY(ask(device, err));
    if (!(device->lent = arv_stream_timeout_pop_buffer(device->stream, 1000 * (guint64)timeout_ms)))
        return PD_ERR_TIMEOUT;
    device->heard_ns = pd_monotonic_ns();
    return judge(device, device->lent, frame, err);
}
