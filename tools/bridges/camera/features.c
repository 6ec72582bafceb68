/* Features go by the names of GenICam's Standard Features Naming Convention, and by its older ones. */
#include "tools/bridges/camera/features.h"

#include <string.h>

/* In an order in which they can be set. The daemon sees only a frame's size, so the rest of its geometry is held here.
 * The others may follow an automatic control, or have been set to six digits. */
static const struct kept_feature {
    const char *name;
    bool must_match;
} features[] = {
    { "DeviceModelName", true },
    { "DeviceSerialNumber", true },
    { "DeviceID", true },
    { "PixelFormat", true },
    { "BinningHorizontal", true },
    { "BinningVertical", true },
    { "DecimationHorizontal", true },
    { "DecimationVertical", true },
    { "ReverseX", true },
    { "ReverseY", true },
    { "Width", true },
    { "Height", true },
    { "OffsetX", true },
    { "OffsetY", true },
    { "GammaEnable", true },
    { "Gamma", false },
    { "ExposureAuto", false },
    { "ExposureTime", false },
    { "ExposureTimeAbs", false },
    { "GainAuto", false },
    { "Gain", false },
    { "GainRaw", false },
    { "BlackLevel", false },
    { "BlackLevelRaw", false },
    { "AcquisitionFrameRateEnable", false },
    { "AcquisitionFrameRate", false },
    { "AcquisitionFrameRateAbs", false },
    { "TriggerSelector", false },
    { "TriggerSource", false },
    { "TriggerActivation", false },
    { "TriggerMode", false },
};
#define FEATURE_COUNT (sizeof features / sizeof *features)
_Static_assert(FEATURE_COUNT <= FEATURES_KEPT, "there is room for each");

enum pd_status aravis_check(GError **error, enum pd_status status, const char *what, struct pd_error *err)
{
    if (!*error)
        return PD_OK;
    pd_fail(err, status, "%s: %s", what, (*error)->message);
    g_clear_error(error);
    return status;
}

static ArvGcFeatureNode *find(ArvDevice *device, const char *name)
{
    ArvGcNode *node = arv_device_get_feature(device, name);
    return ARV_IS_GC_FEATURE_NODE(node) ? ARV_GC_FEATURE_NODE(node) : NULL;
}

enum pd_status features_apply(ArvDevice *device, const char *setting, struct pd_error *err)
{
    g_auto(GStrv) parts = g_strsplit(setting, "=", 2);
    const char *name = parts[0] ? g_strstrip(parts[0]) : "";
    const char *value = parts[0] && parts[1] ? g_strstrip(parts[1]) : "";
    ArvGcFeatureNode *node = find(device, name);
    if (!node)
        return pd_fail(err, PD_ERR_CONFIG, "it has no feature '%s'; `arv-tool-0.8 features` lists those that it has",
                       name);
    if (ARV_IS_GC_COMMAND(node) == (*value != '\0'))
        return pd_fail(err, PD_ERR_CONFIG, *value ? "%s is a command, and takes no value" : "%s needs =VALUE", name);
    GError *error = NULL;
    if (*value)
        arv_gc_feature_node_set_value_from_string(node, value, &error);
    else
        arv_gc_command_execute(ARV_GC_COMMAND(node), &error);
    return aravis_check(&error, PD_ERR_CONFIG, setting, err);
}

/* A camera may list a feature that its model lacks, and refuse to read it. Only silence is an error. */
static enum pd_status read_value(ArvDevice *device, const char *name, char value[FEATURE_VALUE_BYTES],
                                 struct pd_error *err)
{
    ArvGcFeatureNode *node = find(device, name);
    g_autoptr(GError) error = NULL;
    const char *text = node ? arv_gc_feature_node_get_value_as_string(node, &error) : NULL;
    if (g_error_matches(error, ARV_DEVICE_ERROR, ARV_DEVICE_ERROR_TIMEOUT))
        return aravis_check(&error, PD_ERR_SYSTEM, name, err);
    g_strlcpy(value, text && !error ? text : "", FEATURE_VALUE_BYTES);
    return PD_OK;
}

enum pd_status features_keep(struct kept_features *kept, ArvDevice *device, struct pd_error *err)
{
    for (size_t i = 0; i < FEATURE_COUNT && !kept->are_known; i++)
        PD_TRY(read_value(device, features[i].name, kept->values[i], err));
    kept->are_known = true;
    return PD_OK;
}

/* A size may not fit until its offset is back, so there are two passes that set, and a last one that judges. */
enum pd_status features_restore(const struct kept_features *kept, ArvDevice *device, bool is_final,
                                struct pd_error *err)
{
    for (int pass = 0; pass < 2 + is_final && kept->are_known; pass++)
        for (size_t i = 0; i < FEATURE_COUNT; i++) {
            const char *name = features[i].name, *wanted = kept->values[i];
            char value[FEATURE_VALUE_BYTES];
            PD_TRY(read_value(device, name, value, err));
            if (!*wanted || strcmp(value, wanted) == 0)
                continue;
            /* Which camera it is, is not for us to write. */
            const bool is_identity = g_str_has_prefix(name, "Device");
            if (is_identity || (pass == 2 && features[i].must_match))
                return pd_fail(err, PD_ERR_INPUT,
                               "its %s is now '%s', and was '%s'; if the config still holds, restart this program",
                               name, value, wanted);
            if (pass < 2 && find(device, name))
                arv_gc_feature_node_set_value_from_string(find(device, name), wanted, NULL);
        }
    return PD_OK;
}
