/* Compares two configs key by key, a FITS file by its values. */
#include "config/keys.h"

#include <string.h>

static bool is_same_file(const struct pd_config_file *one, const struct pd_config_file *other)
{
    if (one->width_px != other->width_px || one->height_px != other->height_px ||
        one->plane_count != other->plane_count)
        return false;
    const size_t bytes = pd_config_file_value_count(one) * sizeof *one->values;
    return bytes == 0 || memcmp(one->values, other->values, bytes) == 0;
}

static bool is_same_size(const struct pd_settings *one, const struct pd_settings *other)
{
    return one->frame_px == other->frame_px && pd_frame_height_px(one) == pd_frame_height_px(other);
}

static bool is_same_origin(const struct pd_channel *one, const struct pd_channel *other)
{
    return one->has_origin == other->has_origin && one->origin_x_px == other->origin_x_px &&
           one->origin_y_px == other->origin_y_px;
}

static bool is_same_value(enum pd_key_type type, const void *one, const void *other)
{
    switch (type) {
    case PD_KEY_REAL:
        return memcmp(one, other, sizeof(double)) == 0;
    case PD_KEY_INTEGER:
        return memcmp(one, other, sizeof(int)) == 0;
    case PD_KEY_BOOLEAN:
        return memcmp(one, other, sizeof(bool)) == 0;
    case PD_KEY_RANGE:
        return memcmp(one, other, sizeof(int[2])) == 0;
    case PD_KEY_ZERNIKE:
        return memcmp(one, other, sizeof(double[PD_MAX_MODE + 1])) == 0;
    case PD_KEY_TEXT:
    case PD_KEY_ENDPOINT:
    case PD_KEY_PATH:
        return strcmp(one, other) == 0;
    case PD_KEY_FILE:
        return is_same_file(one, other);
    case PD_KEY_SIZE:
        return is_same_size(one, other);
    case PD_KEY_ORIGIN:
        return is_same_origin(one, other);
    }
    return false;
}

void pd_config_list_changes(const struct pd_config *before, const struct pd_config *after,
                            void (*report)(const struct pd_key *key, int channel, void *listener), void *listener)
{
    const int was = pd_camera_channels(&before->settings), is = pd_camera_channels(&after->settings);
    const int common_count = was < is ? was : is;
    if (was != is) /* the first channel that only one of them has */
        report(pd_key_find(PD_CHANNELS_GROUP, NULL), common_count, listener);
    for (const struct pd_key *key = pd_keys; key < pd_keys + pd_key_count; key++)
        for (int channel = 0; channel < (key->channel_stride ? common_count : 1); channel++)
            if (!is_same_value(key->type, pd_key_field(key, (struct pd_config *)before, channel),
                               pd_key_field(key, (struct pd_config *)after, channel)))
                report(key, channel, listener);
}

static void note_sensor_change(const struct pd_key *key, int channel, void *is_same)
{
    (void)channel;
    *(bool *)is_same &= key->change != PD_CHANGE_SENSOR;
}

bool pd_config_has_same_sensor(const struct pd_config *one, const struct pd_config *other)
{
    bool is_same = true;
    pd_config_list_changes(one, other, note_sensor_change, &is_same);
    return is_same;
}
