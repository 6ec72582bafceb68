/* An instrument's config file. docs/configuration.md lists the keys. */
#ifndef PD_CONFIG_CONFIG_H
#define PD_CONFIG_CONFIG_H

#include <limits.h>
#include <stdatomic.h>

#include "lib/optics/basis.h"
#include "lib/optics/orders.h"
#include "phasediv/message.h"
#include "phasediv/settings.h"
#include "proto/wire/endpoint.h"

#define PD_CONFIG_MAX_FILE_BYTES (1 << 20)
#define PD_CONFIG_TEXT_BYTES PD_ENDPOINT_SETTING_BYTES /* of every text key, of which endpoints are some */

#define PD_CONFIG_MAX_FILE_VALUES (1 << 27) /* read from one file */

/* Add the channel to those of the detector. */
enum pd_config_file_role {
    PD_FILE_PUPIL,
    PD_FILE_BASIS,
    PD_FILE_SEGMENTS,
    PD_FILE_DARK,
    PD_FILE_FLAT = PD_FILE_DARK + PD_MAX_CHANNELS,
    PD_FILE_BAD_PIXELS = PD_FILE_FLAT + PD_MAX_CHANNELS,
    PD_FILE_REFERENCE = PD_FILE_BAD_PIXELS + PD_MAX_CHANNELS,
    PD_FILE_MATRIX,
    PD_CONFIG_FILES,
};

/* A FITS file or TIFF that the config names. All zero if it names none. */
struct pd_config_file {
    char *path; /* where it was found; owned */
    const struct pd_key *key;
    int channel, line; /* of the key */
    float *values;     /* [plane][row][column]; owned */
    float *mask;       /* of segments: 1 on any of them; owned */
    int width_px, height_px, plane_count;
    int spare_plane_count;               /* of a basis: they follow in `values`, and only show where the mirror is */
    int first_plane, stored_plane_count; /* in the file, from 0 */
    int other_hdu;                       /* of a further image, which is not used; 0 if there is none */
};

static inline size_t pd_config_file_value_count(const struct pd_config_file *file)
{
    return (size_t)file->width_px * (size_t)file->height_px * (size_t)file->plane_count;
}

static inline int pd_config_file_planes_held(const struct pd_config_file *file)
{
    return file->plane_count + file->spare_plane_count;
}

/* One for a config and all its copies. */
struct pd_config_shared {
    atomic_int holder_count;
    char *text;                                           /* as pd_source_decode gives it */
    uint16_t basis_map[PD_BASIS_MAP_PX][PD_BASIS_MAP_PX]; /* of segments or actuators; see pd_basis_map */
};

/* What the pipeline applies to each result. */
struct pd_config_output {
    double terms_nm[PD_MAX_MODE + 1]; /* as typed, but by mode and in nm RMS */
    char reference_order[PD_CONFIG_TEXT_BYTES];
    int first_mode; /* as typed */
    bool has_terms;
    bool takes_motion;                           /* as a scene's tip and tilt */
    int reference_first_mode, matrix_first_mode; /* of each file's entries */

    int count;                       /* of values; 0 if the config asks for none */
    float reference_nm[PD_MAX_MODE]; /* the file's and the terms together, laid out as a result's coefficients */
    float *columns;                  /* the matrix as [mode - PD_FIRST_MODE][output]; owned, or NULL */
    struct pd_label reference, matrix;
    bool is_reference_measured; /* reference_nm is pd_output_set_reference's, and not what the keys give */
};

/* How frames that come one to a message become pairs. In the order of the key's choices. */
enum pd_pairing_mode {
    PD_PAIRING_TOGETHER,
    PD_PAIRING_COUNTER,
    PD_PAIRING_TIME,
    PD_PAIRING_SPLIT,
    PD_PAIRING_ALTERNATE,
};

enum pd_pairing_parity { PD_PARITY_NONE, PD_PARITY_EVEN, PD_PARITY_ODD };

/* A plain copy borrows the files; see pd_config_share. A text that the config leaves unset is empty, and such a number
 * is 0. */
struct pd_config {
    struct pd_settings settings;
    struct pd_geometry geometry; /* what follows from the settings */

    /* As the file gave them. The settings hold what they come to. */
    double diameter_m, pixel_arcsec, f_number, pixel_um;
    double electrons_per_count, read_noise_electrons; /* of one exposure */
    struct pd_config_defocus {
        double waves_pv, nm_rms, um;
    } defocus[PD_MAX_CHANNELS];
    /* An entry of `channels` stands for `count` of them, each a step of focus on from the one before. */
    struct pd_config_entry {
        int index, count;
        double step_waves_pv, step_nm_rms, step_mm, step_um;
        char zernike_order[PD_CONFIG_TEXT_BYTES];
    } entries[PD_MAX_CHANNELS]; /* by channel */
    struct pd_config_orientation {
        bool transpose, flip_x, flip_y;
    } orientation[PD_MAX_CHANNELS];
    bool fits_halo, fills_cosmic_rays;
    int mirror_frames; /* 0: the channels give the diversity */
    double dither_rad;
    int basis_planes[2]; /* the first and the last, from 1 */
    bool searches_waves;
    int last_zernike; /* beside segments; 0 if there are none */
    char object[PD_CONFIG_TEXT_BYTES];
    char metric[PD_CONFIG_TEXT_BYTES];
    char pupil_flip[PD_CONFIG_TEXT_BYTES];
    char noise_estimate[PD_CONFIG_TEXT_BYTES];
    char census_window[PD_CONFIG_TEXT_BYTES];

    struct pd_config_file files[PD_CONFIG_FILES]; /* the settings point to their values */
    struct pd_config_shared *shared;              /* its text, and the count of its holders */
    struct pd_label basis_file;
    struct pd_config_output output;
    char backend[PD_CONFIG_TEXT_BYTES]; /* for pd_backend_choose */

    double budget_us;  /* 0: none */
    double max_age_ms; /* 0: as the bench's pace allows */
    struct pd_socket_settings sockets;
    bool accepts_replayed;
    int shm_frame_px;
    int heartbeat_ms;
    int max_message_bytes;
    double image_rate_hz; /* 0: no images */

    struct pd_config_pairing {
        char mode_name[PD_CONFIG_TEXT_BYTES], parity_name[PD_CONFIG_TEXT_BYTES];
        enum pd_pairing_mode mode;
        enum pd_pairing_parity parity; /* of channel 0's counters */
        int counter_bits, counter_offset;
        double window_us, max_skew_us; /* 0: unset */
        double max_wait_ms;
        int coadd;
    } pairing;

    struct pd_config_recording {
        char folder[PATH_MAX];
        bool starts_at_once, saves_on_lost_lock;
        double history_s; /* 0: none */
        double file_mb, buffer_mb, min_free_mb;
    } recording;

    struct pd_config_preview {
        double rate_hz; /* 0: no previews */
        double gamma;
        bool inverts, flattens;
        double sigma_px, low_gain, high_gain;
    } preview;

    struct pd_config_realtime {
        char wait[PD_CONFIG_TEXT_BYTES];
        int cpu;      /* -1: any */
        int priority; /* 0: the ordinary scheduler */
        bool lock_memory, shares_gpu;
    } realtime;
};

/* Reads the file, and checks the settings as pd_sensor_create would. Every failure is PD_ERR_CONFIG or PD_ERR_NOMEM,
 * names the file and, where there is one, the line, and leaves *config as it was. */
enum pd_status pd_config_load(struct pd_config *config, const char *path, struct pd_error *err);

/* The same for a file's content. `name` stands for the file in messages, and relative paths start from its folder. */
enum pd_status pd_config_parse(struct pd_config *config, const char *name, const char *bytes, size_t byte_count,
                               struct pd_error *err);

/* The values of a config's files as a recording keeps them, to be read in place of their paths. */
struct pd_file_store {
    struct pd_stored_file {
        const char *key; /* as pd_key_label gives it */
        int width_px, height_px, plane_count;
        int first_plane, stored_plane_count;
    } * files;
    int file_count;
    enum pd_status (*read)(void *reader, int index, float *values, struct pd_error *err);
    void *reader;
};

/* pd_config_parse without its limit on size. With a store, which may be NULL, it opens no path. */
enum pd_status pd_config_build(struct pd_config *config, const char *name, const char *bytes, size_t byte_count,
                               const struct pd_file_store *store, struct pd_error *err);

/* A copy that keeps the files until it too is released. Any thread may release one. */
void pd_config_share(struct pd_config *copy, const struct pd_config *config);

/* Frees the files, if no copy shares them. Accepts a zeroed config, and one that is already released. */
void pd_config_release(struct pd_config *config);

/* Calls `report` for each thing that deserves a warning, such as a narrow scene or a pupil image with a margin. */
void pd_config_list_warnings(const struct pd_config *config, void (*report)(const char *warning, void *listener),
                             void *listener);

/* The Z4 between the two channels that are furthest apart in focus: the later one's less the earlier one's. */
static inline double pd_defocus_span_nm(const struct pd_geometry *geometry, int channel_count)
{
    const double *nm = geometry->defocus_nm_rms;
    int low = 0, high = 0;
    for (int c = 1; c < channel_count; c++) {
        low = nm[c] < nm[low] ? c : low;
        high = nm[c] > nm[high] ? c : high;
    }
    return high > low ? nm[high] - nm[low] : nm[low] - nm[high];
}

/* The Z4 that one wave of defocus, peak to valley, stands for. */
double pd_config_nm_rms_per_wave_pv(const struct pd_config *config);

static inline enum pd_basis pd_config_basis(const struct pd_config *config)
{
    const struct pd_settings *settings = &config->settings;
    if (pd_has_noll_modes(settings))
        return PD_BASIS_NOLL;
    return settings->segments.side_px    ? PD_BASIS_SEGMENTS
           : settings->influence_nm != 0 ? PD_BASIS_COMMANDS
                                         : PD_BASIS_FILE;
}

/* Makes the settings those for the mean of `coadd` pairs. With 1 they describe the camera's own frames. */
void pd_config_set_coadd(struct pd_config *config, int coadd);

/* How output.reference_file and output.reference_nm number their modes. */
enum pd_order pd_config_reference_order(const struct pd_config *config);

bool pd_config_spins(const struct pd_config *config);

/* Puts a measured wavefront, laid out as a result's coefficients, in place of the config's reference. NULL
 * puts that back. */
void pd_output_set_reference(struct pd_config *config, const float *measured_nm);

/* Points the settings to these files' values. */
void pd_config_attach_files(struct pd_settings *settings, const struct pd_config_file files[PD_CONFIG_FILES]);

#endif
