/* Loops over a source's pairs as a camera would send them: uint16 where that loses nothing, preloaded if they fit. */
#include "tools/cli/common/pair_source.h"

#include <stdlib.h>
#include <string.h>

#define PRELOAD_BYTES ((size_t)512 << 20)
#define PRELOAD_PAIRS 65536

struct packed_pair {
    struct pd_pair pair;
    void *pixels;
    size_t bytes;
};

struct pair_feed {
    struct pair_source *source;
    int64_t position;
    struct packed_pair streamed;
    struct packed_pair *preloaded; /* one a pair, or NULL */
};

static size_t pixel_count(const struct pd_frame *frame)
{
    return (size_t)frame->width_px * (size_t)frame->height_px;
}

static bool fits_uint16(const struct pd_frame *frame)
{
    const float *pixels = frame->pixels;
    for (size_t i = 0; i < pixel_count(frame); i++)
        if (!(pixels[i] >= 0 && pixels[i] <= UINT16_MAX) || pixels[i] != (float)(uint16_t)pixels[i])
            return false;
    return true;
}

static enum pd_status read_packed(struct pair_source *source, struct packed_pair *packed, struct pd_error *err)
{
    struct pd_pair floats;
    PD_TRY(pair_source_next(source, &floats, err));
    const int channel_count = pair_source_channel_count(source);
    bool whole = true;
    size_t count_px = 0;
    for (int channel = 0; channel < channel_count; channel++) {
        whole = whole && fits_uint16(&floats.frames[channel]);
        count_px += pixel_count(&floats.frames[channel]);
    }
    const enum pd_pixel_type type = whole ? PD_PIXEL_U16 : PD_PIXEL_F32;
    const size_t bytes = count_px * pd_pixel_bytes(type);
    if (!packed->pixels || bytes > packed->bytes) {
        free(packed->pixels);
        packed->pixels = malloc(bytes); // NOLINT(clang-analyzer-optin.portability.UnixAPI): there is a channel
        packed->bytes = bytes;
        if (!packed->pixels)
            return pd_fail(err, PD_ERR_NOMEM, "no memory for a pair of %zu bytes", bytes);
    }
    char *plane = packed->pixels;
    for (int channel = 0; channel < channel_count; channel++) {
        const struct pd_frame *frame = &floats.frames[channel];
        const float *values = frame->pixels;
        packed->pair.frames[channel] = (struct pd_frame){ plane, type, frame->width_px, frame->height_px };
        if (whole)
            for (size_t i = 0; i < pixel_count(frame); i++)
                ((uint16_t *)plane)[i] = (uint16_t)values[i];
        else
            memcpy(plane, values, pixel_count(frame) * sizeof(float));
        plane += pixel_count(frame) * pd_pixel_bytes(type);
    }
    return PD_OK;
}

static void forget_preloaded(struct pair_feed *feed)
{
    for (int64_t i = 0; feed->preloaded && i < pair_source_count(feed->source); i++)
        free(feed->preloaded[i].pixels);
    free(feed->preloaded);
    feed->preloaded = NULL;
}

/* Gives up as soon as the pairs read so far suggest that all of them will not fit. */
static enum pd_status try_preloading(struct pair_feed *feed, struct pd_error *err)
{
    const int64_t count = pair_source_count(feed->source);
    feed->preloaded = count <= PRELOAD_PAIRS ? calloc((size_t)count, sizeof *feed->preloaded) : NULL;
    size_t bytes = 0;
    for (int64_t i = 0; feed->preloaded && i < count; i++) {
        PD_TRY(read_packed(feed->source, &feed->preloaded[i], err));
        bytes += feed->preloaded[i].bytes;
        if (bytes / (size_t)(i + 1) > PRELOAD_BYTES / (size_t)count)
            forget_preloaded(feed);
    }
    return PD_OK;
}

enum pd_status pair_feed_open(struct pair_feed **feed, struct pair_source *source, bool preload, struct pd_error *err)
{
    *feed = calloc(1, sizeof **feed);
    if (!*feed)
        return pd_fail(err, PD_ERR_NOMEM, "out of memory");
    (*feed)->source = source;
    const enum pd_status status = preload ? try_preloading(*feed, err) : PD_OK;
    if (status != PD_OK)
        pair_feed_close(feed);
    return status;
}

void pair_feed_close(struct pair_feed **feed)
{
    if (!*feed)
        return;
    forget_preloaded(*feed);
    free((*feed)->streamed.pixels);
    free(*feed);
    *feed = NULL;
}

enum pd_status pair_feed_next(struct pair_feed *feed, struct pd_pair *pair, struct pd_error *err)
{
    const int64_t position = feed->position;
    feed->position = (position + 1) % pair_source_count(feed->source);
    if (feed->preloaded) {
        *pair = feed->preloaded[position].pair;
        return PD_OK;
    }
    if (position == 0)
        pair_source_rewind(feed->source);
    PD_TRY(read_packed(feed->source, &feed->streamed, err));
    *pair = feed->streamed.pair;
    return PD_OK;
}
