/* Checks a stream's header, and works out where each part of its file is. */
#include "tools/bridges/common/stream_layout.h"

#include <inttypes.h>
#include <semaphore.h>
#include <string.h>

#define DAO_HEADER_BYTES 4496 /* of a build with DAO_COMPAT, which states the same version */
#define TRACE_BYTES 64
#define HISTORY_ENTRY_BYTES 48
#define MAX_SIDE (1 << 24)
#define MAX_BYTES 1e12 /* so that no sum overflows */

size_t stream_type_bytes(enum stream_type type)
{
    static const uint8_t bytes[] = { 0, 1, 1, 2, 2, 4, 4, 8, 8, 4, 8 };
    return (size_t)type < sizeof bytes ? bytes[type] : 0;
}

static size_t append(struct stream_layout *layout, size_t count, size_t each_bytes)
{
    const size_t at = layout->file_bytes;
    layout->file_bytes += (count * each_bytes + 7) / 8 * 8;
    return at;
}

static enum pd_status read_shape(struct stream_shape *shape, const struct stream_header *header, struct pd_error *err)
{
    if (header->axis_count < 1 || header->axis_count > 3)
        return pd_fail(err, PD_ERR_INPUT, "it has %d axes; expected 1 to 3", header->axis_count);
    int sides[3] = { 1, 1, 1 };
    for (int i = 0; i < header->axis_count; i++) {
        if (header->size[i] < 1 || header->size[i] > MAX_SIDE)
            return pd_fail(err, PD_ERR_INPUT, "axis %d has %" PRIu32 " values; expected 1 to %d", i, header->size[i],
                           MAX_SIDE);
        sides[i] = (int)header->size[i];
    }
    if (!stream_type_bytes(header->type))
        return pd_fail(err, PD_ERR_INPUT, "its datatype is %d; expected integers, float32 or float64 (1 to 10)",
                       header->type);
    *shape = (struct stream_shape){ header->type, sides[0], sides[1], sides[2],
                                    header->axis_count == 3 && (header->image_type & STREAM_RING) };
    return PD_OK;
}

enum pd_status stream_lay_out(struct stream_layout *layout, const struct stream_header *header, size_t pixels,
                              struct pd_error *err)
{
    *layout = (struct stream_layout){ .semaphore_count = header->semaphore_count,
                                      .keyword_count = header->keyword_count,
                                      .file_bytes = pixels };
    const struct stream_shape *shape = &layout->shape;
    PD_TRY(read_shape(&layout->shape, header, err));
    layout->slice_bytes = (size_t)shape->width * (size_t)shape->height * stream_type_bytes(shape->type);
    const size_t slices = (size_t)shape->slice_count, semaphores = header->semaphore_count;
    if ((double)layout->slice_bytes * (double)slices * (1.0 + header->history_count) > MAX_BYTES)
        return pd_fail(err, PD_ERR_INPUT, "its header states more than %g bytes of pixels", MAX_BYTES);
    layout->pixels = append(layout, slices, layout->slice_bytes);
    layout->keywords = append(layout, header->keyword_count, STREAM_KEYWORD_BYTES);
    layout->semaphores = append(layout, semaphores + 1, sizeof(sem_t)); /* the last is for loggers */
    layout->readers = append(layout, semaphores, sizeof(int32_t));
    layout->writers = append(layout, semaphores, sizeof(int32_t));
    append(layout, semaphores, sizeof(uint32_t)); /* control words */
    append(layout, semaphores, sizeof(uint32_t)); /* status words */
    layout->traces = append(layout, header->trace_count, TRACE_BYTES);
    if ((header->image_type & 0xF000F) == STREAM_TIMED_RING && header->axis_count == 3)
        layout->slice_times = append(layout, slices, 2 * sizeof(struct stream_time) + sizeof(uint64_t));
    append(layout, header->history_count, HISTORY_ENTRY_BYTES);
    append(layout, header->history_count, slices * layout->slice_bytes);
    return PD_OK;
}

enum pd_status stream_parse(struct stream_layout *layout, const struct stream_header *header, size_t file_bytes,
                            struct pd_error *err)
{
    if (memcmp(header->version, STREAM_VERSION, sizeof STREAM_VERSION) != 0)
        return pd_fail(err, PD_ERR_INPUT, "it is not an ImageStreamIO stream of version " STREAM_VERSION);
    if (header->location != -1)
        return pd_fail(err, PD_ERR_INPUT, "its pixels are on GPU %d; have its writer keep them in host memory",
                       header->location);
    PD_TRY(stream_lay_out(layout, header, sizeof *header, err));
    const size_t plain_bytes = layout->file_bytes;
    if (file_bytes == plain_bytes + DAO_HEADER_BYTES - sizeof *header)
        return stream_lay_out(layout, header, DAO_HEADER_BYTES, err);
    if (file_bytes != plain_bytes)
        return pd_fail(err, PD_ERR_INPUT,
                       "it has %zu bytes, where its header implies %zu; have its writer make it anew, with the "
                       "library's default build options",
                       file_bytes, plain_bytes);
    return PD_OK;
}
