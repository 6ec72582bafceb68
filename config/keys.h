/* The key table: each key's only definition. Loading, error messages and the reference page all walk it. */
#ifndef PD_CONFIG_KEYS_H
#define PD_CONFIG_KEYS_H

#include "config/config.h"

#define PD_CHANNELS_GROUP "channels" /* the one top-level name that is a list of groups */

enum pd_key_type {
    PD_KEY_REAL,     /* double */
    PD_KEY_INTEGER,  /* int */
    PD_KEY_BOOLEAN,  /* bool */
    PD_KEY_TEXT,     /* char[PD_CONFIG_TEXT_BYTES] */
    PD_KEY_ENDPOINT, /* the same, naming a socket */
    PD_KEY_FILE,     /* struct pd_config_file */
    PD_KEY_PATH,     /* char[PATH_MAX]: a file or folder that the loader does not open */
    PD_KEY_SIZE,     /* a side or [width, height], into a struct pd_settings */
    PD_KEY_RANGE,    /* [first, last], into int[2] */
    PD_KEY_ORIGIN,   /* [x, y], into a struct pd_channel */
    PD_KEY_ZERNIKE,  /* ((j, nm), ...), added to double[PD_MAX_MODE + 1] */
};

/* What a running daemon must do to take up a key's new value. */
enum pd_key_change {
    PD_CHANGE_SENSOR = 0, /* build another sensor, which starts from zero */
    PD_CHANGE_LIVE,       /* nothing that the estimator sees */
    PD_CHANGE_RESTART,
};

struct pd_key {
    const char *group, *name;
    size_t offset;         /* in struct pd_config */
    size_t channel_stride; /* from channel 0's field to channel 1's */
    enum pd_key_type type;
    enum pd_key_change change;
    bool required;
    bool takes_lane; /* of an endpoint */
    double min, max;
    double initial;             /* 0 leaves the library's default */
    const char *const *choices; /* of a text, up to a NULL; the first is the default */
    const char *unset;          /* for a key with no default: what leaving it out means */
    const char *order_key;      /* of terms: the key beside them that says how they are numbered */
    const char *doc;
};

extern const struct pd_key pd_keys[];
extern const size_t pd_key_count;

struct pd_config pd_keys_defaults(void);

/* NULL if there is none. A NULL name finds the group's first key. */
const struct pd_key *pd_key_find(const char *group, const char *name);

/* The key that `name` was most likely meant to be. At the top level `group` is NULL, and *is_group tells whether it is
 * the key's group that was meant. */
const struct pd_key *pd_key_nearest(const char *group, const char *name, bool *is_group);

static inline void *pd_key_field(const struct pd_key *key, struct pd_config *config, int channel)
{
    return (char *)config + key->offset + (size_t)channel * key->channel_stride;
}

struct pd_key_text {
    char text[128];
};

/* As messages name it, such as "channels[1].origin". */
struct pd_key_text pd_key_label(const struct pd_key *key, int channel);

/* The values that a key takes, in words. */
struct pd_key_text pd_key_expectation(const struct pd_key *key);

/* What leaving it out means: a value as it would be typed, or words. */
struct pd_key_text pd_key_default(const struct pd_key *key);

/* Calls `report` for each key whose value differs. A FITS file differs by its values, whatever its name. */
void pd_config_list_changes(const struct pd_config *before, const struct pd_config *after,
                            void (*report)(const struct pd_key *key, int channel, void *listener), void *listener);

/* Whether sensors made from the two would give the same results. */
bool pd_config_has_same_sensor(const struct pd_config *one, const struct pd_config *other);

#endif
