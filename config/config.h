/* An instrument's config file. docs/configuration.md lists the keys. */
#ifndef PD_CONFIG_CONFIG_H
#define PD_CONFIG_CONFIG_H

#include <limits.h>

#include "phasediv/settings.h"

#define PD_CONFIG_MAX_FILE_BYTES (1 << 20)
#define PD_CONFIG_TEXT_BYTES 256

/* A copy shares the pupil image, until pd_config_release of the original. A text that the file leaves unset is empty,
 * and such a number is 0. */
struct pd_config {
    struct pd_settings settings;
    struct pd_geometry geometry; /* what follows from the settings */

    /* As the file gave them. The settings hold what they come to. */
    double diameter_m, pixel_arcsec, f_number, pixel_um;
    struct pd_config_defocus {
        double waves_pv, nm_rms;
    } defocus[PD_CHANNELS];

    double electrons_per_count;
    double read_noise_electrons;
    char object[PD_CONFIG_TEXT_BYTES];
    char metric[PD_CONFIG_TEXT_BYTES];
    char pupil_file[PD_CONFIG_TEXT_BYTES];
    char pupil_flip[PD_CONFIG_TEXT_BYTES];
    char pupil_path[PATH_MAX];          /* where pupil_file was found */
    float *pupil_pixels;                /* owned; the settings point to them */
    char backend[PD_CONFIG_TEXT_BYTES]; /* for pd_backend_choose */

    double budget_us; /* 0: none */
    /* Empty: an ipc file in the run directory. */
    char frames_endpoint[PD_CONFIG_TEXT_BYTES];
    char coefficients_endpoint[PD_CONFIG_TEXT_BYTES];
    char images_endpoint[PD_CONFIG_TEXT_BYTES];
    char run_dir[PD_CONFIG_TEXT_BYTES];
    int shm_frame_px;
    int heartbeat_ms;
    int max_message_bytes;
    double image_rate_hz; /* 0: no images */

    struct pd_config_realtime {
        char wait[PD_CONFIG_TEXT_BYTES];
        int cpu;      /* -1: any */
        int priority; /* 0: the ordinary scheduler */
        bool lock_memory;
    } realtime;
};

/* Reads the file, and checks the settings as pd_sensor_create would. Every failure is PD_ERR_CONFIG or PD_ERR_NOMEM,
 * names the file and, where there is one, the line, and leaves *config as it was. */
enum pd_status pd_config_load(struct pd_config *config, const char *path, struct pd_error *err);

/* The same for a file's content. `name` stands for the file in messages, and its folder is where a
 * relative pupil_file is. */
enum pd_status pd_config_parse(struct pd_config *config, const char *name, const char *bytes, size_t byte_count,
                               struct pd_error *err);

/* Frees the pupil image. Accepts a zeroed config, and one that is already released. */
void pd_config_release(struct pd_config *config);

/* True, with the words in *warning, if the pupil image has a margin that makes the sampling doubtful. */
bool pd_config_pupil_warning(const struct pd_config *config, struct pd_error *warning);

/* The Z4 that one wave of defocus, peak to valley, stands for. */
double pd_config_nm_rms_per_wave_pv(const struct pd_config *config);

bool pd_config_spins(const struct pd_config *config);

/* Writes every key with its default, range and meaning, as a Markdown table. */
void pd_config_print_keys(FILE *out);

#endif
