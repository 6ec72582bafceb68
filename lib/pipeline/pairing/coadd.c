/* The arithmetic of a mean of exposures, which keeps saturated and undefined pixels recognisable. */
#include "lib/pipeline/pairing/coadd.h"

#include <stdlib.h>
#include <string.h>

#include "kernels/math/simd.h"
#include "lib/optics/detector.h"
#include "phasediv/message.h"

static size_t roi_pixels(const struct pd_settings *settings)
{
    return (size_t)settings->frame_px * (size_t)pd_frame_height_px(settings);
}

enum pd_status coadd_init(struct coadd *coadd, const struct pd_settings *settings, struct pd_error *err)
{
    coadd->settings = *settings;
    for (int c = 0; c < pd_camera_channels(&coadd->settings); c++)
        if (!(coadd->ceilings[c].reached = malloc(roi_pixels(settings))))
            return pd_fail(err, PD_ERR_NOMEM, "no memory to sum frames");
    return PD_OK;
}

void coadd_free(struct coadd *coadd)
{
    for (int c = 0; c < PD_MAX_CHANNELS; c++) {
        free(coadd->ceilings[c].reached);
        coadd->ceilings[c].reached = NULL;
    }
}

static int plane_count(const struct coadd *coadd, const struct pd_pair *pair)
{
    const int count = pd_camera_channels(&coadd->settings);
    return count > 1 && pair->frames[0].pixels == pair->frames[1].pixels ? 1 : count;
}

static size_t frame_pixels(const struct pd_frame *frame)
{
    return (size_t)frame->width_px * (size_t)frame->height_px;
}

static size_t plane_bytes(const struct pd_frame *frame)
{
    return (frame_pixels(frame) * sizeof(float) + PD_PIXEL_ALIGNMENT - 1) / PD_PIXEL_ALIGNMENT * PD_PIXEL_ALIGNMENT;
}

size_t coadd_bytes(const struct coadd *coadd, const struct pd_pair *pair)
{
    size_t bytes = 0;
    for (int c = 0; c < plane_count(coadd, pair); c++)
        bytes += plane_bytes(&pair->frames[c]);
    return bytes;
}

void coadd_begin(struct coadd *coadd, const struct pd_pair *pair, void *memory)
{
    const bool is_level_known = coadd->settings.saturation_counts > 0;
    memset(memory, 0, coadd_bytes(coadd, pair));
    size_t offset = 0;
    coadd->count = 0;
    for (int c = 0; c < pd_camera_channels(&coadd->settings); c++) {
        const struct pd_frame *frame = &pair->frames[c];
        coadd->mean.frames[c] =
            (struct pd_frame){ (char *)memory + offset, PD_PIXEL_F32, frame->width_px, frame->height_px };
        offset += plane_count(coadd, pair) > 1 ? plane_bytes(frame) : 0;
        coadd->types[c] = frame->type;
        coadd->ceilings[c].counts = is_level_known ? (float)coadd->settings.saturation_counts : -FLT_MAX;
        coadd->ceilings[c].is_real = is_level_known;
        memset(coadd->ceilings[c].reached, 0, roi_pixels(&coadd->settings));
    }
}

bool coadd_has_shape_of(const struct coadd *coadd, const struct pd_pair *pair)
{
    for (int c = 0; c < pd_camera_channels(&coadd->settings); c++) {
        const struct pd_frame *frame = &pair->frames[c], *sum = &coadd->mean.frames[c];
        if (frame->type != coadd->types[c] || frame->width_px != sum->width_px || frame->height_px != sum->height_px)
            return false;
    }
    return plane_count(coadd, pair) == plane_count(coadd, &coadd->mean);
}

/* A value that is too large to be light becomes NaN, or the division could make light of it. */
PD_VECTORISED static void read_pixels(const struct pd_frame *frame, size_t first, int count, float *counts)
{
    const uint8_t *bytes = (const uint8_t *)frame->pixels + first * pd_pixel_bytes(frame->type);
    if (frame->type == PD_PIXEL_U8) {
        for (int i = 0; i < count; i++)
            counts[i] = bytes[i];
    } else if (frame->type == PD_PIXEL_U16) {
        uint16_t words[PD_MAX_FRAME_PX];
        memcpy(words, bytes, (size_t)count * sizeof *words);
        for (int i = 0; i < count; i++)
            counts[i] = words[i];
    } else {
        memcpy(counts, bytes, (size_t)count * sizeof *counts);
        for (int i = 0; i < count; i++)
            counts[i] = pd_is_light(counts[i]) ? counts[i] : NAN;
    }
}

PD_VECTORISED static void add_plane(float *sum, const struct pd_frame *frame)
{
    float counts[PD_MAX_FRAME_PX];
    for (size_t first = 0; first < frame_pixels(frame); first += PD_MAX_FRAME_PX) {
        const size_t left = frame_pixels(frame) - first;
        const int count = left < PD_MAX_FRAME_PX ? (int)left : PD_MAX_FRAME_PX;
        read_pixels(frame, first, count, counts);
        for (int i = 0; i < count; i++)
            sum[first + (size_t)i] += counts[i];
    }
}

static size_t roi_row_start(const struct pd_settings *settings, int channel, const struct pd_frame *frame, int y)
{
    const struct pd_corner corner = pd_roi_corner(settings, channel, frame->width_px, frame->height_px);
    return (size_t)(corner.y_px + y) * (size_t)frame->width_px + (size_t)corner.x_px;
}

/* Where the level is unknown, only the highest value of the whole sum can be it. In faint light single exposures often
 * have a plateau at their own highest value, by chance. */
PD_VECTORISED static void note_ceiling(struct coadd *coadd, int channel, const struct pd_frame *frame)
{
    const struct pd_settings *settings = &coadd->settings;
    struct coadd_ceiling *ceiling = &coadd->ceilings[channel];
    const int width_px = pd_cut_width_px(settings, channel), height_px = pd_cut_height_px(settings, channel);
    const bool is_level_known = settings->saturation_counts > 0;
    int plateau_px = 0;
    for (int y = 0; y < height_px; y++) {
        float counts[PD_MAX_FRAME_PX];
        read_pixels(frame, roi_row_start(settings, channel, frame, y), width_px, counts);
        int reaching_px = 0;
        for (int x = 0; x < width_px; x++)
            reaching_px += counts[x] >= ceiling->counts;
        if (!reaching_px)
            continue;
        float peak = ceiling->counts;
        for (int x = 0; x < width_px && !is_level_known; x++)
            peak = counts[x] > peak ? counts[x] : peak;
        if (peak > ceiling->counts) {
            memset(ceiling->reached, 0, roi_pixels(settings));
            *ceiling = (struct coadd_ceiling){ ceiling->reached, peak, false };
            plateau_px = 0;
        }
        for (int x = 0; x < width_px; x++) {
            ceiling->reached[y * width_px + x] |= counts[x] >= peak;
            plateau_px += counts[x] >= peak;
        }
    }
    ceiling->is_real |=
        plateau_px >= (settings->object == PD_OBJECT_POINT ? PD_MIN_POINT_PLATEAU_PX : PD_MIN_PLATEAU_PX);
}

void coadd_add(struct coadd *coadd, const struct pd_pair *pair)
{
    for (int c = 0; c < plane_count(coadd, pair); c++)
        add_plane((float *)coadd->mean.frames[c].pixels, &pair->frames[c]);
    for (int c = 0; c < pd_camera_channels(&coadd->settings); c++)
        note_ceiling(coadd, c, &pair->frames[c]);
    coadd->count++;
}

PD_VECTORISED static void divide_plane(const struct pd_frame *sum, float count)
{
    float *counts = (float *)sum->pixels;
    for (size_t i = 0; i < frame_pixels(sum); i++)
        counts[i] /= count;
}

PD_VECTORISED static void restore_saturation(const struct coadd *coadd, int channel)
{
    const struct pd_settings *settings = &coadd->settings;
    const struct pd_frame *mean = &coadd->mean.frames[channel];
    const uint8_t *reached = coadd->ceilings[channel].reached;
    const float level = coadd->ceilings[channel].counts;
    const int width_px = pd_cut_width_px(settings, channel);
    for (int y = 0; y < pd_cut_height_px(settings, channel); y++) {
        float *row = (float *)mean->pixels + roi_row_start(settings, channel, mean, y);
        for (int x = 0; x < width_px; x++)
            row[x] = (reached[y * width_px + x] & !isnan(row[x])) ? level : row[x];
    }
}

struct pd_pair coadd_finish(struct coadd *coadd)
{
    for (int c = 0; c < plane_count(coadd, &coadd->mean); c++)
        divide_plane(&coadd->mean.frames[c], (float)coadd->count);
    for (int c = 0; c < pd_camera_channels(&coadd->settings); c++)
        if (coadd->ceilings[c].is_real)
            restore_saturation(coadd, c);
    coadd->count = 0;
    return coadd->mean;
}
